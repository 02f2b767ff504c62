"""The report of a run."""

from pathlib import PurePosixPath
from typing import Any

import numpy as np

from gpuclust.backend import get_backend
from gpuclust.cli.clusters import Groups, lowest_rows
from gpuclust.cli.evaluation import LINES, Evaluation
from gpuclust.cli.report.places import map_places
from gpuclust.cli.report.texts import open_texts, shortened, strings
from gpuclust.cli.runs import Run
from gpuclust.io.urls import redact
from gpuclust.plot.report import chart_library, render

# The silhouette's sample is measured against all rows: as many as about this many multiply-adds allow, within limits.
SILHOUETTE_WORK, SILHOUETTE_ROWS = 2e10, (100, 2000)
# A distance costs about this many multiply-adds besides those of its columns.
DISTANCE_WORK = 100


def report_page(
    run: Run, text: str | None, text_file: str | None, examples: int, map_rows: int, seed: int, device: str
) -> bytes:
    chart_library()
    get_backend(device)
    table, n = run.labels, len(run.source)
    if len(table) != n:
        raise ValueError(f"{run.folder / 'labels.parquet'} has {len(table):,} rows, but the input has {n:,}.")
    run.require_same_ids(run.source)
    read_texts = open_texts(run, text, text_file)
    evaluation = Evaluation(run, "exclude", device)
    groups = evaluation.groups
    value_name = next((name for name in ("distance", "probability") if name in table.column_names), None)
    values = np.full(n, np.nan) if value_name is None else table[value_name].to_numpy().astype(np.float64)
    typical, outlying = _examples(groups, -values if value_name == "probability" else values, examples)
    sample = np.sort(np.random.default_rng(seed).choice(n, min(map_rows, n), replace=False))
    wanted = np.unique(np.concatenate([typical, outlying, sample]))
    texts = shortened(read_texts(wanted)) if read_texts else None
    places, axes = map_places(run, wanted, sample)

    def by_cluster(rows: np.ndarray) -> list[list[int]]:
        ends = np.searchsorted(groups.codes[rows], np.arange(1, len(groups.labels)))
        return [part.tolist() for part in np.split(np.searchsorted(wanted, rows), ends)]

    data = {
        "clusters": {
            "label": [str(label) for label in groups.labels.tolist()],
            "size": groups.sizes.tolist(),
            "spread": _rounded(run.clusters["spread"].to_numpy()),
            "isNoise": (~groups.is_cluster).tolist(),
            "typical": by_cluster(typical),
            "outlying": by_cluster(outlying),
        },
        "rows": {
            "id": strings(table["id"].take(wanted)),
            "text": texts,
            "cluster": groups.codes[wanted].tolist(),
            "value": _rounded(values[wanted]),
            "x": _rounded_places(places[:, 0]),
            "y": _rounded_places(places[:, 1]),
        },
        "sample": np.searchsorted(wanted, sample).tolist(),
        "valueName": "metres" if value_name == "distance" and run.metric == "haversine" else value_name,
        "axes": axes,
    }
    files = [redact(file["path"]) for file in run.record["input"]["files"]]
    more = f" and {len(files) - 1:,} more" * (len(files) > 1)
    title = f"{run.record['estimator']} on {PurePosixPath(files[0]).name}{more}"
    return render(title, _facts(run.record), _counts(run, groups) + _quality(evaluation, seed), data)


def _examples(groups: Groups, ranks: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of lowest rank in each group, and other rows of highest rank. Rows with no rank count as tied."""
    unranked = np.isnan(ranks) | ~groups.is_cluster[groups.codes]
    every = groups._replace(is_cluster=np.ones(len(groups.labels), bool))
    typical = lowest_rows(every, np.nan_to_num(np.where(unranked, 0, ranks)), count)
    unranked[typical] = True
    return typical, lowest_rows(groups, np.where(unranked, np.inf, -ranks), count)


def _rounded(values: np.ndarray, digits: int = 4) -> list[float | None]:
    return [float(f"{value:.{digits}g}") if abs(value) < np.inf else None for value in values.tolist()]


def _rounded_places(values: np.ndarray) -> list[float | None]:
    """With digits enough to tell rows apart, even if they lie far from the origin or from an outlier."""
    low, middle, high = np.quantile(values, [0.25, 0.5, 0.75])
    return _rounded(values, min(5 + int(np.log10(1 + abs(middle) / (high - low))), 17) if high > low else 17)


def _facts(record: dict[str, Any]) -> dict[str, str]:
    def listed(values: dict[str, Any]) -> str:
        return ", ".join(f"{k}={v:.6g}" if isinstance(v, float) else f"{k}={v}" for k, v in values.items())

    parameters = {name: value for name, value in record["parameters"].items() if name not in ("verbose", "device")}
    return {
        "Run": f"gpuclust {record['version']}, {record['command']}, on {record['device']}, {record['finished']}",
        "Parameters": listed(parameters),
        "Figures": listed(record["quality"]),
        "Seconds": listed(record["timings"]),
    }


def _counts(run: Run, groups: Groups) -> list[tuple[str, str, str]]:
    n, sizes = len(groups.codes), groups.sizes[groups.is_cluster]
    spread = f"of {sizes.min():,} to {sizes.max():,} rows, median {np.median(sizes):,.0f}" if len(sizes) else ""
    counts = [("Rows", f"{n:,}", f"of {run.rows.shape[1]:,} columns"), ("Clusters", f"{len(sizes):,}", spread)]
    if run.source.skipped:
        counts.append(("Invalid", f"{len(run.source.skipped):,}", "more rows, left out"))
    return counts + [("Noise", f"{groups.noise:,}", f"{groups.noise / n:.1%} of the rows")] * bool(groups.noise)


def _quality(evaluation: Evaluation, seed: int) -> list[tuple[str, str, str]]:
    """The validity indices that are defined for the run, without its noise."""
    groups, (n, d) = evaluation.groups, evaluation.run.rows.shape
    if not evaluation.has_distances() or not 2 <= groups.clusters < n - groups.noise:
        return []
    size = int(np.clip(SILHOUETTE_WORK / (n * (d + DISTANCE_WORK)), *SILHOUETTE_ROWS))
    found = evaluation.figures(None, size, seed, verbose=False)
    error = found["silhouette_standard_error"]
    shown = {
        name: f"{found[name]:,.0f}" if found[name] >= 1000 else f"{found[name]:.3g}" for name in found.keys() & LINES
    }
    shown["silhouette"] = f"{found['silhouette']:.3f}" + f" ± {error:.3f}" * bool(error)
    titles = {name: line.rstrip(")").partition(" (") for name, line in LINES.items() if name in shown}
    return [(title, shown[name], remark) for name, (title, _, remark) in titles.items()]
