"""`gpuclust choose-k`, `evaluate` and `outliers`."""

from __future__ import annotations

import re
import warnings
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

import gpuclust
from gpuclust.cli.mechanism import command
from gpuclust.cli.options import Device, Quiet, Seed

if TYPE_CHECKING:
    from gpuclust.cli.inputs import Input
    from gpuclust.cli.output import Output
    from gpuclust.cli.runs import Run

Criterion = Literal[
    "silhouette", "calinski-harabasz", "davies-bouldin", "elbow", "bic", "calinski_harabasz", "davies_bouldin"
]
MAX_COUNTS = 100_000


@command("choose-k")
def choose_k(
    source: Input,
    k: Annotated[
        str | None,
        Option(
            "-k", "--clusters", metavar="KS", help="2:50 (both ends), 10:200:10 or 8,16,32. [default: from the data]"
        ),
    ] = None,
    criterion: Annotated[
        Criterion, Option(metavar="NAME", help="silhouette, calinski-harabasz, davies-bouldin, elbow or bic.")
    ] = "silhouette",
    metric: Annotated[Literal["euclidean", "cosine"], Option(help="cosine compares directions.")] = "euclidean",
    covariance_type: Annotated[
        Literal["full", "tied", "diag", "spherical"] | None,
        Option("--covariance-type", "--covariance", help="With bic, judge Gaussian mixtures instead of k-means."),
    ] = None,
    sample: Annotated[int | None, Option(min=3, metavar="N", help="Rows of the silhouette. [default: 10000]")] = None,
    n_init: Annotated[int, Option(min=1, help="Runs for each k, of which the best is scored.")] = 1,
    out: Output | None = None,
    seed: Seed = 0,
    device: Device = "auto",
    quiet: Quiet = False,
) -> str:
    """Try several numbers of clusters, and pick the best."""
    import numpy as np

    counts = None if k is None else _parse_counts(k)
    settings: dict[str, Any] = {
        "metric": metric,
        "covariance_type": covariance_type,
        "sample_size": sample,
        "n_init": n_init,
    }
    if out is not None:
        out.reserve("scores.csv")
    rows = source.rows(metric)
    choice = gpuclust.choose_k(rows, counts, criterion, **settings, random_state=seed, device=device, verbose=not quiet)
    lines = [f"{'k':>7}  {'inertia' if criterion == 'elbow' else criterion}"]
    lines += [f"{count:>7}  {score:.6g}{'  *' * (count == choice.best_k)}" for count, score in choice.scores.items()]
    lines += [f"Best k: {choice.best_k}"]
    if len(choice.scores) > 1 and choice.best_k == max(choice.scores):
        lines += ["That is the greatest k that was tried, so a greater one may be better."]
    if out is not None:
        out.write_table("scores.csv", {"k": np.array([*choice.scores]), "score": np.array([*choice.scores.values()])})
        parameters = {"ks": list(choice.scores), "criterion": choice.criterion, **settings}
        out.record.update(parameters=parameters, seed=seed, device=choice.device, quality={"best_k": choice.best_k})
        lines += [f"Results are in {out.folder}."]
    return "\n".join(lines)


@command("evaluate")
def evaluate(
    run: Run,
    truth: Annotated[
        str | None, Option("--truth", "--target", metavar="NAME", help="A column of the input with the true classes.")
    ] = None,
    sample: Annotated[
        int, Option(min=2, metavar="N", help="Rows whose silhouettes estimate the mean, in a large set.")
    ] = 2000,
    exact: Annotated[
        bool, Option("--exact", help="Use every pair of rows: the exact silhouette, and Dunn's index, at any size.")
    ] = False,
    noise: Annotated[
        Literal["exclude", "cluster"], Option(help="Leave out the rows of noise, or count them as one cluster.")
    ] = "exclude",
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    seed: Seed = 0,
    device: Device = "auto",
    quiet: Quiet = False,
) -> str:
    """Measure how good a run's clusters are. The figures are also written to OUT/evaluation.json."""
    from gpuclust.cli.evaluation import Evaluation, as_text
    from gpuclust.cli.output import to_json

    figures = Evaluation(run, noise, device).figures(truth, None if exact else sample, seed, verbose=not quiet)
    run.add_file("evaluation.json", to_json(figures))
    return to_json(figures).decode().rstrip() if as_json else as_text(figures)


@command("outliers")
def outliers(
    run: Run,
    quantile: Annotated[float, Option(min=0, max=1, help="Rows that score above this quantile are outliers.")] = 0.95,
    top: Annotated[int, Option(min=0, help="How many of the oddest rows to print.")] = 10,
    device: Device = "auto",
) -> str:
    """Score each row of a run by how odd its model finds it. OUT/outliers.parquet gets id, score and outlier."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    from gpuclust.cli.inputs import naming_files
    from gpuclust.cli.options import EARTH_RADIUS_METRES
    from gpuclust.io.write_tables import parquet_options
    from gpuclust.metrics.groups import Groups, lowest_rows

    run.path("labels.parquet")  # Refuses a run that has no clusters, such as a map.
    with naming_files(run.source):
        scores = _outlier_scores(run, device)
    scores *= EARTH_RADIUS_METRES if run.metric == "haversine" else 1
    marked = gpuclust.outliers.quantile_mask(scores, 0, quantile)
    table = pa.concat_tables(run.source.tables({"score": scores, "outlier": marked}))
    contents = pa.BufferOutputStream()
    pq.write_table(table, contents, **parquet_options(table.schema))
    path = run.add_file("outliers.parquet", contents.getvalue().to_pybytes())
    oddest = lowest_rows(Groups.of(np.zeros(len(scores), np.int8)), -scores, max(top, 1))[:top]
    lines = [f"{marked.sum():,} of {len(scores):,} rows score above the {quantile:g} quantile."]
    # Ids are users' text, so their control codes are escaped.
    ids = table["id"].take(run.source.among_all(oddest)).to_pylist()
    lines += [f"  {score:<12.6g} {name!r}" for score, name in zip(scores[oddest], ids, strict=True)]
    return "\n".join([*lines, f"Scores are in {path}."])


def _outlier_scores(run: Run, device: str) -> Any:
    if run.model_path is not None or run.rows.dtype == object or run.metric == "precomputed":
        return gpuclust.outliers.scores(run.model.set_params(device=device), run.rows)
    from gpuclust.outliers.scoring import NEIGHBORS

    warnings.warn(
        f"{run.record['model']} has been moved or replaced, so rows are scored by their distance to one another.",
        stacklevel=2,
    )
    return gpuclust.k_distances(run.rows, min(NEIGHBORS, len(run.rows)), run.parsed_metric, device=device)


def _parse_counts(text: str) -> list[int]:
    counts: list[int] = []
    for part in text.split(","):
        found = re.fullmatch(r"\s*(\d+)(?:[:-](\d+)(?::(0*[1-9]\d*))?)?\s*", part)
        span = range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1)) if found else range(0)
        if not span or span[MAX_COUNTS:]:
            raise ValueError(
                f"-k must be a rising range such as 2:50 or 10:200:10, or a list such as 8,16, not {text!r}."
            )
        counts += span
    return counts
