"""`gpuclust agglomerative`, `diana`, `cure` and `cut`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

import gpuclust
from gpuclust.cli.mechanism import command, estimator_command
from gpuclust.cli.options import (
    ClusterCount,
    LabelsFormat,
    Metric,
    Power,
    Quiet,
    Recall,
    Text,
    TextFile,
    parse_distance,
)

if TYPE_CHECKING:
    from gpuclust.cli.output import Output
    from gpuclust.cli.runs import Run

Count = Annotated[int | None, Option("-k", "--clusters", "--n-clusters", min=1, help="Cut into this many clusters.")]
Height = Annotated[
    str | None, Option("--height", "--distance-threshold", help="Cut at this height; with a unit under haversine.")
]


def _cut_options(k: int | None, height: str | None, metric: str) -> dict[str, Any]:
    if (k is None) == (height is None):
        raise ValueError("Say where to cut the tree, with either -k or --height.")
    return {
        "n_clusters": k,
        "distance_threshold": None if height is None else parse_distance(height, metric, "--height"),
    }


def _write_tree(model: Any, out: Output) -> None:
    out.write_array("linkage.npy", model.linkage_matrix_)


@estimator_command("agglomerative", graph=True, extras=_write_tree)
def agglomerative(
    k: Count = None,
    height: Height = None,
    linkage: Annotated[
        Literal["ward", "single", "complete", "average", "centroid", "hausdorff"],
        Option(help="ward and single take linear memory; the others keep all distances."),
    ] = "ward",
    metric: Metric = "euclidean",
    p: Power = None,
    recall: Recall = 1.0,
) -> Any:
    """Bottom-up hierarchical clustering, cut by count or height. linkage.npy holds the tree in SciPy's form."""
    where = _cut_options(k, height, metric)
    return gpuclust.AgglomerativeClustering(linkage=linkage, metric=metric, p=p, recall=recall, **where)


@estimator_command("diana", extras=_write_tree)
def diana(k: Count = None, height: Height = None, metric: Metric = "euclidean", p: Power = None) -> Any:
    """DIANA: top-down hierarchical clustering, cut by count or diameter. It keeps all distances."""
    return gpuclust.DIANA(metric=metric, p=p, **_cut_options(k, height, metric))


@command("cut", fits=True)
def cut(
    run: Run,
    out: Output,
    k: Count = None,
    height: Height = None,
    level: Annotated[int | None, Option(min=0, help="Take this level of an auto run; 0 is the coarsest.")] = None,
    text: Text = None,
    text_file: TextFile = None,
    labels_format: LabelsFormat = "parquet",
    quiet: Quiet = False,
) -> str:
    """Cut the tree of an agglomerative, diana or auto run at another count, height or level, without fitting again."""
    from gpuclust.cli.fitting import set_known_parameters
    from gpuclust.cli.results import reserve_results, write_results

    if run.record["command"] == "predict":
        raise ValueError(f"{run.folder} holds the results of predict; cut needs the folder of the fit.")
    model = run.model
    set_known_parameters(model, verbose=not quiet)
    has_levels = hasattr(model, "levels_")
    if not has_levels and not hasattr(model, "cut"):
        raise ValueError(f"{run.folder} holds a {type(model).__name__} model; cut needs agglomerative, diana or auto.")
    if has_levels and (height is not None or (k is None) == (level is None)):
        raise ValueError("Say which level of this run to take, with either -k or --level.")
    if not has_levels and level is not None:
        raise ValueError("--level needs a run of auto; cut this tree with either -k or --height.")
    where = {"n_clusters": k, "level": level} if has_levels else _cut_options(k, height, run.metric)
    out.source = run.source_with_texts(text, text_file)
    reserve_results(out, labels_format)
    with out.timing("fit"):
        model.recut(**where)
    if not has_levels:
        _write_tree(model, out)
    table = model.table() if has_levels else {"label": model.labels_}
    if has_levels and len(model.labels_) < len(run.source):  # It was fitted under --sample.
        table = model.predict_table(run.rows, unknown=False)
    table |= {name: run.labels[name].to_numpy() for name in ("x", "y") if name in run.labels.column_names}
    return write_results(model, run.rows, table, run.source, out, labels_format)


@estimator_command("cure")
def cure(
    k: ClusterCount,
    representatives: Annotated[int, Option(min=1, help="Scattered rows that stand for each cluster.")] = 10,
    shrink: Annotated[float, Option(min=0, max=1, help="How far they move toward the cluster's mean.")] = 0.3,
    sample_size: Annotated[int | None, Option(min=1, help="Rows to merge. [default: 2500, or 50 a cluster]")] = None,
    remove_outliers: Annotated[bool, Option(help="Set aside clusters that stay tiny.")] = True,
    metric: Annotated[Literal["euclidean", "cosine"], Option(help="cosine compares directions.")] = "euclidean",
) -> Any:
    """CURE: long or uneven clusters among outliers, from a sample of data of any size."""
    return gpuclust.CURE(
        k,
        n_representatives=representatives,
        shrink=shrink,
        sample_size=sample_size or "auto",
        remove_outliers=remove_outliers,
        metric=metric,
    )
