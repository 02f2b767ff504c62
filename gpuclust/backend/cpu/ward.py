"""`WardPrimitives` on the CPU: by a filter, by a k-d tree, or directly."""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.cpu import tuning
from gpuclust.backend.cpu.filters import Filter, lower_bounds
from gpuclust.backend.cpu.int8_filter import Int8Filter
from gpuclust.backend.cpu.kd_tree import CHILD, MAX_DEPTH, START, STOP, Tree, build_tree, least_by_node
from gpuclust.backend.cpu.rows import CpuRows
from gpuclust.backend.cpu.tile import PANEL, ROWS, Workspace, panel_at_most, top_two, workspace
from gpuclust.backend.metric import Metric
from gpuclust.backend.protocol import Backend
from gpuclust.backend.routes import take_route
from gpuclust.backend.ward_cost import offer
from gpuclust.backend.ward_protocol import MergeSearch
from gpuclust.host.jit import kernel
from gpuclust.host.simd import lowest_bit
from gpuclust.host.threads import map_rows

TILE_COLUMNS = 1024
SHORTLIST = 256
# Covers the rounding of a bound and of the cost that it is compared with.
FLOAT32_SLACK, FLOAT64_SLACK = 1 + 2.0**-20, 1 + 2.0**-40


def cheapest_merges(backend: Backend, search: MergeSearch, rows: np.ndarray) -> None:
    m, d = search.centres.shape
    route = take_route("ward", tuning.ward_route(len(rows), m, d), ["direct", "tree", "filter"])
    if route == "direct":
        map_rows(lambda start, stop: _scan(search, rows[start:stop]), len(rows), m * (d / 2 + 8))
    elif route == "tree":
        _search_tree(search, rows)
    else:
        _search_filter(search, rows)


@kernel(allocates=False)
def _scan(search: MergeSearch, rows: np.ndarray) -> None:
    centres = search.centres
    for i in rows:
        # Outward from i, since sorted data would otherwise improve the best at every step.
        for step in range(1, len(centres)):
            j = i - step if step <= i else step
            # No cluster is smaller than one row, and the first column alone rules out most in few dimensions.
            if (centres[i, 0] - centres[j, 0]) ** 2 <= 2 * FLOAT64_SLACK * search.costs[i]:
                offer(search, i, j)


def _search_tree(search: MergeSearch, rows: np.ndarray) -> None:
    tree = build_tree(CpuRows(search.centres), Metric())
    sizes = search.sizes[tree.order]
    inverses, node_inverses = 1 / sizes, 1 / least_by_node(tree.nodes, sizes)
    wanted = np.zeros(len(sizes), bool)
    wanted[rows] = True
    in_order = tree.order[wanted[tree.order]]

    def descend(start: int, stop: int) -> None:
        scratch = np.empty(MAX_DEPTH + 2, np.int64), np.empty(MAX_DEPTH + 2)
        _descend(search, tree, inverses, node_inverses, in_order[start:stop], *scratch)

    map_rows(descend, len(rows), 500 * search.centres.shape[1] ** 2)


@kernel(allocates=False)
def _descend(
    search: MergeSearch,
    tree: Tree,
    inverses: np.ndarray,
    node_inverses: np.ndarray,
    rows: np.ndarray,
    stack: np.ndarray,
    floors: np.ndarray,
) -> None:
    """Depth first, nearer child first. A node's floor comes from its box and its smallest cluster."""
    nodes, boxes = tree.nodes, tree.boxes
    for i in rows:
        centre, own = search.centres[i], 1 / search.sizes[i]
        stack[0], floors[0], height = 0, 0.0, 1
        while height:
            height -= 1
            node, limit = stack[height], search.costs[i] * FLOAT64_SLACK
            child = nodes[node, CHILD]
            if floors[height] > limit:
                continue
            if child:
                left = right = 0.0
                for u in range(len(centre)):
                    left += max(max(boxes[child, 0, u] - centre[u], centre[u] - boxes[child, 1, u]), 0.0) ** 2
                    right += max(max(boxes[child + 1, 0, u] - centre[u], centre[u] - boxes[child + 1, 1, u]), 0.0) ** 2
                left, right = left / (own + node_inverses[child]), right / (own + node_inverses[child + 1])
                stack[height], floors[height] = child + (left <= right), max(left, right)
                stack[height + 1], floors[height + 1] = child + (left > right), min(left, right)
                height += 2
                continue
            for position in range(nodes[node, START], nodes[node, STOP]):
                squared = 0.0
                for u in range(len(centre)):
                    squared += (tree.coordinates[u, position] - centre[u]) ** 2
                if squared <= limit * (own + inverses[position]):
                    offer(search, i, tree.order[position])
                    limit = search.costs[i] * FLOAT64_SLACK


def _search_filter(search: MergeSearch, rows: np.ndarray) -> None:
    (m, d), points = search.centres.shape, CpuRows(search.centres)
    prefilter, inverses = points.make_filter(None), np.ones(m + PANEL, np.float32)
    inverses[:m] = 1 / search.sizes

    def search_rows(chosen: np.ndarray) -> int:
        work = workspace(min(8 * ROWS if isinstance(prefilter, Int8Filter) else 192, len(chosen)), TILE_COLUMNS, d)
        shape = len(work.bounds), SHORTLIST
        lists = _Shortlists(
            np.empty(shape, np.int64), np.empty(shape), np.empty(shape[0], np.int64), np.empty(shape[0])
        )
        return _filter_and_refine(search, prefilter, points.scaling[1] ** 2, inverses, chosen, work, lists)

    possible = ["int8", "float32"] if points.has_codes else ["float32"]
    preferred = possible[0]
    if preferred == "int8" and tuning.probes_ward(len(rows)):
        probed = np.linspace(0, len(rows) - 1, tuning.WARD_PROBES).astype(np.int64)
        preferred = tuning.ward_filter(m, search_rows(rows[probed]))
        rows = np.delete(rows, probed)
    kind = take_route("filter", preferred, possible)
    if kind != possible[0]:
        prefilter = points.make_filter(None, kind)
    cycles = m * tuning.pair_cycles(kind, d)
    map_rows(lambda start, stop: search_rows(rows[start:stop]), len(rows), cycles, align=8 * ROWS)


class _Shortlists(NamedTuple):
    """For each row of a tile, the columns that wait to be refined until its best cost is nearly final."""

    columns: np.ndarray
    floors: np.ndarray
    counts: np.ndarray
    least: np.ndarray  # the least floor seen so far


@kernel(allocates=False)
def _filter_and_refine(
    search: MergeSearch,
    prefilter: Filter,
    squared_scale: float,
    inverses: np.ndarray,
    rows: np.ndarray,
    work: Workspace,
    lists: _Shortlists,
) -> int:
    """Turn the filter's bounds into floors under costs, and refine the candidates. Returns how many that was."""
    m, refined, cost_scale = len(search.centres), 0, squared_scale * FLOAT32_SLACK
    for start in range(0, len(rows), len(work.bounds)):
        chosen = rows[start : start + len(work.bounds)]
        for r in range(len(chosen)):
            lists.counts[r], lists.least[r] = 0, np.inf
        for first in range(0, m, TILE_COLUMNS):
            count, others = min(TILE_COLUMNS, m - first), inverses[first:]
            lower_bounds(prefilter, chosen, first, first + count, work)
            for r in range(len(chosen)):
                i, line = chosen[r], work.bounds[r]
                own = inverses[i]
                for j in range(count):
                    line[j] /= own + others[j]
                for j in range(count, -(-count // PANEL) * PANEL):
                    line[j] = np.inf
                if first <= i < first + count:
                    line[i - first] = np.inf
                place, least, _ = top_two(line, count)
                if least < lists.least[r]:
                    lists.least[r] = least
                    offer(search, i, first + place)
                limit = search.costs[i] * cost_scale
                if not least <= limit:
                    continue
                for panel in range(0, count, PANEL):
                    candidates = panel_at_most(line, panel, limit)
                    while candidates:
                        j = panel + lowest_bit(candidates)
                        candidates &= candidates - 1
                        if j < count and lists.counts[r] < lists.columns.shape[1]:
                            lists.columns[r, lists.counts[r]], lists.floors[r, lists.counts[r]] = first + j, line[j]
                            lists.counts[r] += 1
                        elif j < count:
                            offer(search, i, first + j)
                            refined += 1
        for r in range(len(chosen)):
            for place in range(lists.counts[r]):
                if lists.floors[r, place] <= search.costs[chosen[r]] * cost_scale:
                    offer(search, chosen[r], lists.columns[r, place])
                    refined += 1
    return refined
