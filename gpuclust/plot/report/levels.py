"""The clusters of each level, as the page lists them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuclust.metrics.groups import Groups, lowest_rows
from gpuclust.plot.report.colours import Colouring
from gpuclust.plot.report.render import rounded

KEYWORDS, MAX_NAME_LENGTH = 8, 100

Names = Mapping[Any, tuple[str, Sequence[str]]]  # from a label to its name and keywords


class Level(NamedTuple):
    """Groups that are no cluster are noise or, if there are too many clusters to list, the smallest of them."""

    groups: Groups
    others: int = 0  # how many clusters the last group stands for

    def codes(self, rows: np.ndarray) -> np.ndarray:
        """The place of each row's cluster, or -1."""
        codes = self.groups.codes[rows]
        return np.where(self.groups.is_cluster[codes], codes, -1)


def listed_levels(levels: list[Groups], chosen: int, most: int) -> dict[int, Level]:
    """By their numbers, the chosen level and as many others as keep the clusters of all to `most`."""
    counts = np.cumsum([len(groups.labels) for groups in levels])
    if counts[chosen] <= most:
        return {number: Level(groups) for number, groups in enumerate(levels) if counts[number] <= most}
    groups = levels[chosen]
    if len(groups.labels) <= most:
        return {chosen: Level(groups)}
    kept = np.sort(np.lexsort((-groups.sizes, groups.is_cluster))[:most])  # Noise first, then the largest.
    places = np.full(len(groups.labels), most, np.int32)
    places[kept] = np.arange(most)
    codes, is_cluster = places[groups.codes], np.append(groups.is_cluster[kept], False)
    merged = Groups(groups.labels[[*kept, 0]], codes, np.bincount(codes), is_cluster)
    return {chosen: Level(merged, len(groups.labels) - most)}


def parents_of(fine: Groups, coarse: Groups) -> np.ndarray:
    parents = np.empty(len(fine.labels), np.int32)
    parents[fine.codes] = coarse.codes
    if (parents[fine.codes] != coarse.codes).any():
        raise ValueError("The levels must go from coarse to fine, with each cluster inside one of the level before.")
    return parents


def example_rows(groups: Groups, ranks: np.ndarray | None, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of lowest rank in each cluster, and other rows of highest rank. Noise has neither."""
    if ranks is None:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    typical, reversed_ranks = lowest_rows(groups, ranks, count), -ranks
    reversed_ranks[typical] = np.inf
    return typical, lowest_rows(groups, reversed_ranks, count)


def describe(
    level: Level,
    rows: np.ndarray,
    colouring: Colouring,
    examples: Sequence[np.ndarray],
    spread: np.ndarray,
    names: Names,
) -> dict[str, Any]:
    """A level's columns in the page. `examples` are the typical and the outlying, as places in the page's `rows`."""
    groups = level.groups
    labels, count = groups.labels.tolist(), len(groups.labels)
    found = [
        names.get(label) if is_cluster else None for label, is_cluster in zip(labels, groups.is_cluster, strict=True)
    ]

    def by_cluster(chosen: np.ndarray) -> list[list[int]]:
        lists: list[list[int]] = [[] for _ in labels]
        for place, code in zip(chosen.tolist(), groups.codes[rows[chosen]].tolist(), strict=True):
            lists[code].append(place)
        return lists

    kinds = np.where(groups.is_cluster, "", "noise").tolist()
    if level.others:
        kinds[-1] = "others"
    return {
        "others": level.others,
        "clusters": {
            "label": [str(label)[:MAX_NAME_LENGTH] for label in labels],
            "kind": kinds,
            "size": groups.sizes.tolist(),
            "spread": rounded(np.where(groups.is_cluster, spread, np.nan)),
            "colour": colouring(level.codes(rows), count).tolist(),
            # Labels that are text name their clusters already.
            "name": [
                label[:MAX_NAME_LENGTH] if isinstance(label, str) else entry[0] if entry and entry[1] else None
                for label, entry in zip(labels, found, strict=True)
            ],
            "keywords": [list(entry[1][:KEYWORDS]) if entry else [] for entry in found],
            "typical": by_cluster(examples[0]),
            "outlying": by_cluster(examples[1]),
        },
    }
