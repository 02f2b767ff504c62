"""The report of a clustering."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from gpuclust.backend import get_backend
from gpuclust.backend.metric import Metric
from gpuclust.data.sampling import take_rows
from gpuclust.data.seeds import generator
from gpuclust.metrics.earth import EARTH_RADIUS_METRES, locate_groups
from gpuclust.metrics.groups import Groups, distance_to_means
from gpuclust.naming.name_clusters import name_clusters
from gpuclust.plot.report import places
from gpuclust.plot.report.colours import COLOURS, Colouring
from gpuclust.plot.report.excerpt import DATA_BYTES, Excerpt, Reader, take_excerpt
from gpuclust.plot.report.levels import Level, Names, describe, example_rows, listed_levels, parents_of
from gpuclust.plot.report.quality import quality_figures
from gpuclust.plot.report.render import Figure, Heading, count_of, render

SAMPLE_ROWS = 150_000
# Of the rows that a page may hold: the most that are examples, and the most clusters that it lists.
EXAMPLE_FRACTION, CLUSTER_FRACTION = 1 / 4, 1 / 10
CLUSTER_BYTES = 200


@dataclass
class Clustering:
    """What a report is made from. Arrays have an entry for each row."""

    rows: Any  # a Dataset, an array of objects if some columns are nominal, or a sparse matrix of pairs
    metric: Metric
    levels: np.ndarray  # (levels, n) labels, from coarse to fine
    chosen: int  # the level that is the result
    ids: Reader
    texts: Reader | None = None
    names: Sequence[Names] | None = None  # for each level; by default they are found from the texts
    has_noise: bool = True
    is_similarity: bool = False  # whether a precomputed matrix holds similarities
    distances: np.ndarray | None = None  # to the centres of the chosen level; by default, to its means
    probabilities: np.ndarray | None = None  # to rank rows by, where clusters have no mean
    embedding: np.ndarray | None = None  # (n, 2)
    graph: Any = None  # the neighbours of all rows, which spare the map a search
    columns: Sequence[str] = ()


def clustering_page(
    clustering: Clustering,
    heading: Heading,
    *,
    examples: int = 5,
    map_rows: int | None = None,
    indices: bool = True,
    seed: Any = 0,
    device: str = "auto",
    verbose: bool = False,
) -> bytes:
    """The page holds a random sample in random order, so that any part of it is fair, and then the examples."""
    get_backend(device)
    metric, (n, d), random = clustering.metric, clustering.rows.shape, generator(seed)
    most = places.max_rows(clustering.rows, metric, clustering.embedding is None)
    every = [Groups.of(labels, clustering.has_noise) for labels in clustering.levels]
    levels = listed_levels(every, clustering.chosen, int(most * CLUSTER_FRACTION))
    chosen = levels[clustering.chosen].groups
    parents = {at: parents_of(every[at], every[at - 1]) for at in levels if at - 1 in levels}

    distances = clustering.distances
    if distances is None:
        distances = _distances(clustering.rows, every[clustering.chosen], metric, device)
    ranks = distances if distances is not None or clustering.probabilities is None else -clustering.probabilities
    count = int(np.clip(most * EXAMPLE_FRACTION / (2 * len(chosen.labels)), 1, examples))
    ranked = example_rows(chosen, ranks, count)
    # A cluster without ranks, or a little noise, might otherwise have no row in the sample.
    required = np.concatenate([*ranked, _some_of_each(chosen, ranks is None, count, random)])
    size = min(map_rows or SAMPLE_ROWS, n if n <= most else most - len(required), n)
    room = DATA_BYTES - CLUSTER_BYTES * sum(len(level.groups.labels) for level in levels.values())
    rows, sampled, excerpt = _page_rows(clustering, random.choice(n, size, replace=False), required, room)

    order = np.argsort(rows)
    ascending, place_of = rows[order], np.empty(n, np.int32)
    place_of[rows] = np.arange(len(rows))
    values: Any = _values(clustering, ascending) if clustering.embedding is None or len(levels) > 1 else None
    if clustering.embedding is None:
        guide = np.array([level.codes(ascending) for level in levels.values()])
        options = {"random_state": seed, "device": device, "verbose": verbose}
        options["graph"] = clustering.graph if len(rows) == n else None
        found, axes = places.map_rows(values, ascending, metric, clustering.columns, guide, **options)
        points = found[np.argsort(order)]
    else:
        points, axes = clustering.embedding[rows], places.LAYOUT_AXES

    names = _names(clustering, levels, rows, excerpt)
    described = []
    colouring = Colouring(points)
    for number, level in levels.items():
        if number == clustering.chosen:
            shown, spread = ranked, _spread(chosen.codes, distances, len(chosen.labels))
        else:
            shown, spread = _from_sample(level.groups, ascending, values, metric, count, device)
        entry = describe(level, rows, colouring, [place_of[part] for part in shown], spread, names[number])
        entry["clusters"]["parent"] = parents[number].tolist() if number in parents else None
        if metric.name == "haversine":
            located = locate_groups(clustering.rows, level.groups)
            entry["clusters"] |= {name: _nullable(np.round(column, 5)) for name, column in located.items()}
        described.append({"number": number, **entry})

    data = {
        "total": n,
        "sampled": sampled,
        "cut": excerpt.cut,
        "rows": {
            **{name: column.to_pylist() for name, column in excerpt.columns.items()},
            "cluster": levels[max(levels)].groups.codes[rows].tolist(),
            "x": places.coordinates(points[:, 0]),
            "y": places.coordinates(points[:, 1]),
        },
        "levels": described,
        "chosen": list(levels).index(clustering.chosen),
        "axes": axes._asdict(),
        "metric": metric.name,
        "colours": COLOURS,
    }
    result = every[clustering.chosen]
    has_distances = not (clustering.is_similarity or _is_sparse(clustering) or clustering.rows.dtype == object)
    quality = quality_figures(clustering.rows, result, metric, seed, device) if indices and has_distances else []
    return render("clusters.html", heading, _counts(result, d, len(every)), data, quality=quality)


def _is_sparse(clustering: Clustering) -> bool:
    return bool(scipy.sparse.issparse(clustering.rows))


def _distances(rows: Any, groups: Groups, metric: Metric, device: str) -> np.ndarray | None:
    found = distance_to_means(rows, groups, metric.name, device)
    return found * EARTH_RADIUS_METRES if found is not None and metric.name == "haversine" else found


def _some_of_each(groups: Groups, of_clusters: bool, count: int, random: np.random.Generator) -> np.ndarray:
    """Random rows of each group that is no cluster and, if `of_clusters`, of each cluster."""
    wanted = groups._replace(is_cluster=~groups.is_cluster | of_clusters)
    return example_rows(wanted, random.random(len(groups.codes)) if wanted.is_cluster.any() else None, count)[0]


def _page_rows(
    clustering: Clustering, sample: np.ndarray, required: np.ndarray, room: int
) -> tuple[np.ndarray, int, Excerpt]:
    """The page's rows; how many of them are the sample, which is shortened to fit; and their ids and texts."""
    offered = np.concatenate([required, sample])
    readers = {"id": clustering.ids} | ({"text": clustering.texts} if clustering.texts else {})
    excerpt = take_excerpt({name: read(offered) for name, read in readers.items()}, len(required), room)
    in_sample = np.arange(len(required), excerpt.size)
    kept = np.concatenate([in_sample, np.flatnonzero(~np.isin(required, offered[in_sample]))])
    columns = {name: column.take(kept) for name, column in excerpt.columns.items()}
    return offered[kept], len(in_sample), excerpt._replace(columns=columns)


def _values(clustering: Clustering, rows: np.ndarray) -> Any:
    if clustering.metric.name == "precomputed":
        return places.distances_among(clustering.rows, rows, clustering.is_similarity)
    return take_rows(clustering.rows, rows)


def _names(clustering: Clustering, levels: dict[int, Level], rows: np.ndarray, excerpt: Excerpt) -> dict[int, Names]:
    if clustering.names is not None:
        return {number: clustering.names[number] for number in levels}
    if clustering.texts is None:
        return {number: {} for number in levels}
    codes = np.array([level.codes(rows) for level in levels.values()])
    order = np.argsort(rows)  # as in the input, so that the names are those that name_clusters gives for it
    found = name_clusters(excerpt.columns["text"].take(order).to_pylist(), codes[:, order])
    return {
        number: {level.groups.labels.item(code): entry for code, entry in names.items()}
        for (number, level), names in zip(levels.items(), found, strict=True)
    }


def _from_sample(
    groups: Groups, rows: np.ndarray, values: Any, metric: Metric, count: int, device: str
) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
    """Examples and spreads among the page's rows alone, which spares two passes over all rows for each level."""
    codes = groups.codes[rows]
    present = Groups.of(np.where(groups.is_cluster[codes], codes, -1))
    distances = _distances(values, present, metric, device)
    typical, outlying = example_rows(present, distances, count)
    return (rows[typical], rows[outlying]), _spread(codes, distances, len(groups.labels))


def _spread(codes: np.ndarray, distances: np.ndarray | None, count: int) -> np.ndarray:
    if distances is None:
        return np.full(count, np.nan)
    with np.errstate(invalid="ignore"):
        return np.bincount(codes, distances, count) / np.bincount(codes, minlength=count)


def _nullable(values: np.ndarray) -> list[float | None]:
    return [None if np.isnan(value) else value for value in values.tolist()]


def _counts(groups: Groups, width: int, levels: int) -> list[Figure]:
    n = len(groups.codes)
    counts = [
        count_of(n, "row", f"of {width:,} column{'s' * (width != 1)}"),
        count_of(groups.clusters, "cluster", f"at one of {levels} levels" if levels > 1 else ""),
    ]
    return counts + [Figure("noise", f"{groups.noise:,}", f"{groups.noise / n:.1%}")] * bool(groups.noise)
