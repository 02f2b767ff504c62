"""`gpuclust cobweb`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import gpuclust
from gpuclust.cli.commands.descriptions import column_names, file_units, write_descriptions
from gpuclust.cli.mechanism import estimator_command

if TYPE_CHECKING:
    from gpuclust.cli.output import Output


def _write_concepts(model: Any, out: Output) -> None:
    """concepts.json: what the rows of each cluster are like."""
    names = column_names(out, model.n_features_in_)
    offset, scale = file_units(out, model.n_features_in_)

    def describe(concept: Any) -> dict[str, Any]:
        numeric = {
            column: {"mean": mean * scale[column] + offset[column], "std": std * scale[column]}
            for column, (mean, std) in concept.numeric.items()
        }
        columns = {names[column]: value for column, value in sorted((concept.nominal | numeric).items())}
        return {"size": concept.size, "columns": columns}

    write_descriptions(out, "concepts.json", list(map(describe, model.clusters_)))


@estimator_command("cobweb", categorical="strings", extras=_write_concepts)
def cobweb(
    k: Annotated[
        int | None,
        Option("-k", "--clusters", "--n-clusters", min=1, help="Cut the tree into this many. [default: by utility]"),
    ] = None,
    acuity: Annotated[float, Option(help="The least spread that counts, in a column's standard deviations.")] = 0.5,
    cutoff: Annotated[float, Option(min=0, help="The category utility that a new leaf must exceed.")] = 0.0,
) -> Any:
    """COBWEB: a hierarchy of concepts, from text and numeric columns."""
    return gpuclust.Cobweb(k, acuity=acuity, cutoff=cutoff)
