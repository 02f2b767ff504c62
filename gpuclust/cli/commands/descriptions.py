"""For subcommands that describe each cluster in a JSON file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuclust.cli.output import Output


def column_names(out: Output, n_features: int) -> Sequence[str | int]:
    """The input's names if each is one of the model's `n_features` columns, else their numbers."""
    assert out.source is not None
    names = out.source.features
    return names if len(names) == n_features and all(names) else range(n_features)


def in_file_units(out: Output, column: int, value: float, is_spread: bool = False) -> float:
    """A place or a spread in one of the model's columns, as it was before --standardize."""
    source = out.source
    assert source is not None
    if source.scaling is None:
        return value
    # Categorical columns, which are one wide, are not standardized.
    start = 0
    for name in source.features:
        if start >= column:
            break
        if name in source.categorical:
            column -= 1
        else:
            start += source.shards.column(name).width
    return float(value * source.scaling.scale[column] + (0 if is_spread else source.scaling.mean[column]))


def write_descriptions(out: Output, name: str, clusters: list[dict[str, Any]]) -> None:
    from gpuclust.cli.output import to_json

    out.path(name).write_bytes(to_json([{"label": label, **facts} for label, facts in enumerate(clusters)]))
