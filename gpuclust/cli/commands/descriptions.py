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


def file_units(out: Output, n_features: int) -> tuple[list[float], list[float]]:
    """For each of the model's columns, the mean and the scale that undo --standardize: value * scale + mean."""
    import numpy as np

    assert out.source is not None
    mean, scale = np.zeros(n_features), np.ones(n_features)
    if out.source.scaling is not None:
        is_numeric = ~out.source.is_category()
        mean[is_numeric], scale[is_numeric] = out.source.scaling
    return mean.tolist(), scale.tolist()


def write_descriptions(out: Output, name: str, clusters: list[dict[str, Any]]) -> None:
    from gpuclust.cli.output import to_json

    out.path(name).write_bytes(to_json([{"label": label, **facts} for label, facts in enumerate(clusters)]))
