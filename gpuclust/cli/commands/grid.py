"""`gpuclust sting`, `clique` and `wavecluster`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

import gpuclust
from gpuclust.cli.commands.descriptions import column_names, file_units, write_descriptions
from gpuclust.cli.mechanism import estimator_command

if TYPE_CHECKING:
    from gpuclust.cli.output import Output

Cells = Annotated[int | None, Option("--n-cells", "--cells", min=1, help="Intervals on each axis. [default: auto]")]
MinClusterSize = Annotated[int | None, Option(min=1, help="Regions with fewer rows are noise. [default: auto]")]
Borders = Annotated[bool, Option(help="Whether the sparser cells that touch a cluster join it.")]


@estimator_command("sting")
def sting(
    n_cells: Cells = None,
    min_count: Annotated[int | None, Option(min=1, help="The rows that make a cell dense. [default: auto]")] = None,
    min_cluster_size: MinClusterSize = None,
    borders: Borders = True,
) -> Any:
    """STING: regions of dense grid cells, for very many rows in a few dimensions."""
    return gpuclust.STING(
        n_cells or "auto", min_count=min_count or "auto", min_cluster_size=min_cluster_size or "auto", borders=borders
    )


@estimator_command("wavecluster")
def wavecluster(
    n_cells: Cells = None,
    wavelet: Annotated[Literal["cdf22", "cdf42", "db2", "haar"], Option(help="The wavelet.")] = "cdf22",
    level: Annotated[int, Option(min=0, help="The resolution: each level halves the cells on each axis.")] = 1,
    threshold: Annotated[
        float | None, Option(min=0, help="The least density, as a share of the typical row's. [default: auto]")
    ] = None,
    min_cluster_size: MinClusterSize = None,
    borders: Borders = True,
) -> Any:
    """WaveCluster: shapes amid noise, from a wavelet transform of a grid, in a few dimensions."""
    return gpuclust.WaveCluster(
        n_cells or "auto",
        wavelet=wavelet,
        level=level,
        threshold="auto" if threshold is None else threshold,
        min_cluster_size=min_cluster_size or "auto",
        borders=borders,
    )


def _write_subspaces(model: Any, out: Output) -> None:
    """subspaces.json: each cluster's columns, size, boxes and overlaps."""
    names = column_names(out, model.n_features_in_)
    mean, scale = file_units(out, model.n_features_in_)
    described = []
    for label, subspace in enumerate(model.subspaces_):
        row = model.overlaps_[[label]]
        shared = dict(zip(row.indices.tolist(), row.data.tolist(), strict=True))
        boxes = [
            {names[column]: [end * scale[column] + mean[column] for end in ends] for column, ends in box.items()}
            for box in model.describe(label)
        ]
        columns = [names[column] for column in subspace]
        described.append({"columns": columns, "size": shared.pop(label), "boxes": boxes, "overlaps": shared})
    write_descriptions(out, "subspaces.json", described)


@estimator_command("clique", extras=_write_subspaces)
def clique(
    n_cells: Cells = None,
    threshold: Annotated[
        float | None, Option(min=0, help="A dense unit holds more than this share of the rows. [default: auto]")
    ] = None,
    keep: Annotated[Literal["distinct", "all"], Option(help="all also lists every projection.")] = "distinct",
    prune: Annotated[bool, Option("--prune", help="Drop subspaces that cover few rows.")] = False,
    max_dimensions: Annotated[int | None, Option(min=1, help="The largest subspaces to search.")] = None,
    max_candidates: Annotated[int, Option(min=1, help="Stop where there are more units than this to try.")] = 1_000_000,
) -> Any:
    """CLIQUE: clusters that exist in some of the columns only; subspaces.json describes them."""
    return gpuclust.CLIQUE(
        n_cells or "auto",
        threshold="auto" if threshold is None else threshold,
        keep=keep,
        prune=prune,
        max_dimensions=max_dimensions,
        max_candidates=max_candidates,
    )
