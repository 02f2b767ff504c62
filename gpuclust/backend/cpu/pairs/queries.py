"""The queries of `PairIndex`, each set up once for both traversals. See reductions.py for the terms."""

import math

import numpy as np

from gpuclust.backend.cpu import tuning
from gpuclust.backend.cpu.pairs import brute_force_components, tree_components
from gpuclust.backend.cpu.pairs.brute_force_search import BruteForceSearch
from gpuclust.backend.cpu.pairs.reductions import LowestLabel, RadiusSums, TopK
from gpuclust.backend.cpu.pairs.tree_search import TreeSearch
from gpuclust.backend.pairs_protocol import Components, Found, Progress, quiet
from gpuclust.backend.routes import take_route
from gpuclust.config import memory_budget
from gpuclust.host.top_k import NO_ROW

# Both have `order` (the row at each position), `slots` (the caller's place for each query), and a method for each
# reduction.
Search = TreeSearch | BruteForceSearch
NO_ROWS = np.empty(0, np.int64)


def neighbors(search: Search, k: int, own: np.ndarray = NO_ROWS, progress: Progress = quiet) -> Found:
    """The k nearest rows of each query, in the caller's order. `own` goes by query."""
    shape = len(search.slots), k
    found = Found(np.empty(shape), np.empty(shape, np.int64))
    search.top_k(TopK(found.reduced, found.rows, search.slots, own), progress)
    return found


def radius_sums(
    search: Search, limit: float, weights: np.ndarray | None, decay: float = 0, moments: int = 0, enough: float = np.inf
) -> np.ndarray:
    """By query, the mass within `limit`, and then `moments` columns: none, or one for each feature."""
    placed = np.empty(0) if weights is None else np.append(weights[search.order], np.zeros(4))
    job = RadiusSums(limit, float(decay), enough, placed, np.zeros((len(search.slots), 1 + moments)))
    search.radius_sums(job)
    return job.out


def lowest_label(
    search: Search, limit: float, labels: np.ndarray, wanted: np.ndarray, own: np.ndarray, progress: Progress = quiet
) -> np.ndarray:
    """For each query that is `wanted`, the least of `labels` (by position, negative if left out) in reach; else -1."""
    labels = np.where(labels < 0, NO_ROW, labels.astype(np.int64, copy=False))
    job = LowestLabel(limit, labels, search.least_by_region(labels), own, np.where(wanted, NO_ROW, -1))
    search.lowest_label(job, progress)
    job.best[job.best == NO_ROW] = -1
    return job.best


def components(
    search: Search, limit: float, least: float, weights: np.ndarray | None, progress: Progress
) -> Components:
    """DBSCAN, on a search of all rows against themselves: find the core rows, unite them, then label the border."""
    n = len(search.order)
    if isinstance(search, BruteForceSearch) and weights is None and n < 2**32:
        need = max(math.ceil(min(least, n + 1)) - 1, 0)
        preferred = tuning.components_route(n, need, memory_budget())
        if take_route("components", preferred, ["one_pass", "three_passes"]) == "one_pass":
            roots, core = brute_force_components.in_one_pass(search.brute, limit, need, progress)
            return Components(in_callers_order(search, roots), in_callers_order(search, core))
    all_core = least <= (1 if weights is None else 0)
    core = np.ones(n, bool) if all_core else radius_sums(search, limit, weights, enough=least)[:, 0] >= least
    progress(0.4)
    if isinstance(search, TreeSearch):
        roots = tree_components.core_roots(search.tree, limit, core, lambda fraction: progress(fraction / 2))
    else:
        roots = brute_force_components.core_roots(search.brute, limit, core, lambda fraction: progress(fraction / 2))
    if not core.all():
        np.copyto(roots, lowest_label(search, limit, roots, ~core, NO_ROWS), where=~core)
    progress(0.1)
    return Components(in_callers_order(search, roots), in_callers_order(search, core))


def in_callers_order(search: Search, by_query: np.ndarray) -> np.ndarray:
    out = np.empty_like(by_query)
    out[search.slots] = by_query
    return out
