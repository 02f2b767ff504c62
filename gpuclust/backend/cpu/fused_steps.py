"""`FusedSteps` on the CPU: the kernels of the k-means primitives, as the phases of host/phases.py.

Small sums of unquantized rows are kept for each block of a batch, by the task that has just searched it, and then
merged in order. Otherwise the batch is grouped by cluster, and each sum takes its rows in order. The blocks depend on
the shape alone, so the bits do not depend on the threads.
"""

from typing import NamedTuple, Self

import numpy as np

from gpuclust.backend.cpu import code_sums, nearest_ivf, shortlists, tuning
from gpuclust.backend.cpu.points import CpuPoints, CpuQuantizedPoints
from gpuclust.backend.cpu.rows import keeps_codes
from gpuclust.backend.cpu.searchers import Searcher, search, searchers, set_centres
from gpuclust.backend.cpu.subclusters import (
    NO_SUMS,
    GroupedBatch,
    add_clusters,
    add_in_order,
    fill_penalties,
    merge_blocks,
    move,
    tally,
    turn_planes,
    update_clusters,
)
from gpuclust.backend.cpu.tile import PANEL
from gpuclust.backend.move_rule import Ranking, pair_up, rank_candidates
from gpuclust.backend.protocol import Assignment
from gpuclust.backend.routes import take_route
from gpuclust.backend.subcluster_protocol import MASS, TALLIES, Closing, Clusters, Schedule, Subclusters
from gpuclust.config import thread_count
from gpuclust.host.grouping import counting_sort
from gpuclust.host.jit import kernel
from gpuclust.host.memory import aligned_zeros, scratch_row
from gpuclust.host.phases import INTERRUPTIBLE, Phases, claim, run_phases
from gpuclust.host.rows import Rows, rows_of
from gpuclust.host.threads import MAX_TASK, MIN_TASK

# The phases of a step. Those from RANK on are the moves, which search the centres in place of a batch.
PENALTIES, SET_CENTRES, SEARCH, GROUP, ADD, RANK, SET_CENTRES_AGAIN, SEARCH_CENTRES, MOVE, PHASES = range(10)
# In rough cycles. Threads wait for the last task of a phase, so tasks are short, but long enough to repay their claim.
SHORT_TASK, LONG_TASK, TASKS_PER_THREAD = 20_000, 8_000_000, 8
SEARCH_ROWS = 48  # A task's rows are a multiple of this, which fills every search's tiles.
MAX_BLOCKS, BLOCK_ROWS_PER_CLUSTER = 64, 6  # Merging a block costs about as much as adding 2 rows for each cluster.
NO_CLOSING = Closing(*NO_SUMS, np.empty((2, 0), np.int32), shortlists.NO_SHORTLISTS)
CANDIDATES, MOVED = 0, 1


class _Moves(NamedTuple):
    survey: np.ndarray
    ranking: Ranking
    moves: np.ndarray
    counts: np.ndarray  # of CANDIDATES, and of those MOVED


class _Scratch(NamedTuple):
    row: np.ndarray
    other_row: np.ndarray
    sides: np.ndarray


class CpuFusedSteps:
    @classmethod
    def of(
        cls, points: CpuPoints, weights: np.ndarray | None, centres: np.ndarray, batch_rows: int, slack: float
    ) -> Self | None:
        n, (k, d) = points.shape[0], centres.shape
        route = "int8" if keeps_codes(d) else tuning.nearest_route(batch_rows, k, d)
        if route not in ("int8", "direct", "lanes") or batch_rows >= 2**31:
            return None
        by_ivf = (
            isinstance(points, CpuQuantizedPoints)
            and slack > 0
            and tuning.estimate_route(batch_rows, k) == "ivf"
            and nearest_ivf.pays(points, points.coarse_quantizer(k), centres, slack)
        )
        fuses = take_route("kmeans_steps", tuning.steps_route(n, d, by_ivf), ("fused", "separate")) == "fused"
        return cls(route, points, weights, k, batch_rows) if fuses else None

    def __init__(self, route: str, points: CpuPoints, weights: np.ndarray | None, k: int, batch_rows: int) -> None:
        self.points, d, size = points, points.shape[1], max(batch_rows, k)
        self.weights = np.empty(0) if weights is None else np.require(weights, np.float64, ["C", "W"])
        found = Assignment(*(np.empty(size, kind) for kind in "iddi"))
        rows = np.empty(size, np.int64), np.ones(size)
        # Members past a batch's end are prefetched, so they must be places too.
        groups = np.zeros(size, np.int32), np.empty(k + 2, np.int64)
        self.batch = GroupedBatch(points.rows, points.code_parts, *rows, found, np.empty(k), *groups)
        self.moves = _Moves(np.empty((4, k)), Ranking.empty(k), np.empty((3, k), np.int64), np.zeros(2, np.int64))
        self.shortlist_length = shortlists.LENGTH * (points.is_quantized and tuning.keeps_shortlists(k, d))
        self.new_searcher = searchers(route, points, k, size)
        self.threads: dict[int, tuple[Searcher, _Scratch]] = {}
        cycles = _cycles(route, batch_rows, k, d)
        private = not points.is_quantized and 2 * k * d <= tuning.MAX_PRIVATE_SUMS
        blocks = _block_count(cycles, batch_rows, k) if private else 0
        self.blocks = Subclusters(*(aligned_zeros(np.float64, blocks, 2 * k, width) for width in (d, TALLIES)))
        self.tasks, self.step_cycles = _task_counts(cycles, blocks, batch_rows, k, d), cycles[:RANK].sum()
        self.tasks_per_call = int(MAX_TASK / (cycles / np.maximum(self.tasks, 1)).max()) + 1

    def __call__(self, clusters: Clusters, schedule: Schedule, closing: Closing | None = None) -> int:
        d, centres = self.points.shape[1], rows_of(clusters.centres)
        shared = schedule, clusters, centres, closing or NO_CLOSING, self.batch, self.weights, self.blocks, self.moves

        def work(phases: Phases) -> int:
            if (thread := phases.thread) not in self.threads:
                scratch = _Scratch(scratch_row(d), scratch_row(d), code_sums.scratch(d))
                self.threads[thread] = self.new_searcher(), scratch
            return _work(phases, self.tasks_per_call, self.points.shape[0], *shared, *self.threads[thread])

        tasks = self.tasks * (schedule.moves[:, None] | (np.arange(PHASES) < RANK))
        threads = min(thread_count(), int(self.tasks.max()), 1 + int(len(tasks) * self.step_cycles / MIN_TASK))
        self.moves.counts[MOVED] = 0
        run_phases(work, tasks.ravel(), threads)
        return int(self.moves.counts[MOVED])

    def shortlist_search(self, closing: Closing, spherical: bool) -> shortlists.ShortlistSearch:
        return shortlists.ShortlistSearch(self.points, closing.shortlists, closing.rows, closing.mass, spherical)


def _cycles(route: str, batch_rows: int, k: int, d: int) -> np.ndarray:
    """Of each phase that threads can share."""
    cycles, searching = np.zeros(PHASES), tuning.nearest_cycles(route, k, d)
    cycles[[SET_CENTRES, SET_CENTRES_AGAIN]] = 0 if route == "direct" else 2 * k * d
    cycles[SEARCH] = batch_rows * searching
    cycles[ADD] = batch_rows * (d / 2 + 30) + 4 * k * d
    cycles[SEARCH_CENTRES] = k * searching / 2
    return cycles


def _block_count(cycles: np.ndarray, batch_rows: int, k: int) -> int:
    """A power of two, which most thread counts divide."""
    most = min((cycles[SEARCH] + cycles[ADD]) // SHORT_TASK, batch_rows // (BLOCK_ROWS_PER_CLUSTER * k), MAX_BLOCKS)
    return int(2 ** int(np.log2(max(most, 1))))


def _task_counts(cycles: np.ndarray, blocks: int, batch_rows: int, k: int, d: int) -> np.ndarray:
    most = np.ones(PHASES)
    most[[SET_CENTRES, SET_CENTRES_AGAIN]] = -(-k // PANEL)
    most[SEARCH] = -(-batch_rows // SEARCH_ROWS)
    most[ADD] = k
    most[SEARCH_CENTRES] = -(-k // SEARCH_ROWS)
    tasks = np.maximum(np.minimum(cycles // SHORT_TASK, TASKS_PER_THREAD * thread_count()), cycles // LONG_TASK)
    tasks = np.clip(tasks, 1, most).astype(np.int64)
    if blocks:
        tasks[SEARCH], tasks[GROUP] = blocks, 0
        tasks[ADD] = np.clip(2 * k * (d + 12) * blocks // SHORT_TASK, 1, tasks[ADD])
    return tasks


@kernel(allocates=False)
def _work(
    phases: Phases,
    tasks_per_call: int,
    n: int,
    schedule: Schedule,
    clusters: Clusters,
    centre_rows: Rows,
    closing: Closing,
    batch: GroupedBatch,
    weights: np.ndarray,
    blocks: Subclusters,
    moves: _Moves,
    searcher: Searcher,
    work: _Scratch,
) -> int:
    k, penalties, count = len(clusters.centres), batch.penalties, schedule.batches
    for _ in range(tasks_per_call):
        number, task, tasks = claim(phases)
        if number < 0:
            return number
        step, phase = number // PHASES, number % PHASES
        size = (n + count - 1) // count
        if len(schedule.offsets):  # The last stratum may be too short to give this batch a row.
            size -= (size - 1) * count + (schedule.offsets[-1] + schedule.numbers[step]) % count >= n

        if phase == PENALTIES:
            fill_penalties(clusters, schedule.noise_weight, penalties)
        elif phase in (SET_CENTRES, SET_CENTRES_AGAIN):
            start, stop = _part(k, PANEL, task, tasks)
            set_centres(searcher, centre_rows, clusters.centres, penalties, start, stop)
        elif phase in (SEARCH, SEARCH_CENTRES):
            of_centres = phase == SEARCH_CENTRES
            start, stop = _part(moves.counts[CANDIDATES] if of_centres else size, SEARCH_ROWS, task, tasks)
            rows = (moves.ranking.by_removal if of_centres else batch.rows)[start:stop]
            found = _slice(batch.found, start, stop)
            closes, points = schedule.closes[step] and not of_centres, centre_rows if of_centres else batch.points
            lists = closing.shortlists[: len(closing.shortlists) if closes else 0]
            if not of_centres:
                _draw(schedule, step, weights, batch, start, stop)
            search(searcher, points, of_centres, rows, clusters.centres, penalties, found, lists)
            if closes and closing.choices.shape[1]:
                for i in range(len(rows)):
                    closing.choices[0, rows[i]], closing.choices[1, rows[i]] = found.labels[i], found.second[i]
            if len(blocks.rows) and not of_centres:
                sums, tallies, chosen = blocks.rows[task], blocks.tallies[task], batch.weights[start:stop]
                _clear(sums)
                _clear(tallies)
                entries = rows, found.labels, chosen
                add_in_order(batch.points, entries, clusters.planes, np.int64(0), k, sums, tallies[:, MASS], work.row)
                tally(found, chosen, penalties, tallies)
        elif phase == GROUP:
            for j in range(k + 2):
                batch.starts[j] = 0
            counting_sort(batch.found.labels[:size, None], batch.starts, batch.members)
        elif phase == ADD:
            start, stop = _part(k, np.int64(1), task, tasks)
            plain = closing.rows, closing.mass[: k if schedule.closes[step] else 0]
            for j in range(start, stop):
                gain, total = schedule.gains[step], clusters.subclusters
                if len(blocks.rows):
                    merge_blocks(blocks, j, gain, total, plain)
                else:
                    add_clusters(batch, j, j + 1, gain, clusters.planes, total, plain, work.row, work.sides)
                if len(blocks.rows) or batch.starts[j] < batch.starts[j + 1]:
                    update_clusters(clusters, j, j + 1)
                if schedule.moves[step]:
                    turn_planes(clusters, j, j + 1, work.row, work.other_row, moves.survey)
        elif phase == RANK:
            moves.counts[CANDIDATES] = rank_candidates(moves.survey, schedule.trust, moves.ranking)
            for j in range(k):
                penalties[j] = 0
        else:
            near = _slice(batch.found, np.int64(0), moves.counts[CANDIDATES])
            moves.counts[MOVED] = pair_up(moves.survey, schedule.trust, moves.ranking, near, moves.moves)
            move(clusters, moves.moves, moves.survey[3], schedule.normals[step])
    return INTERRUPTIBLE


@kernel(allocates=False, no_cpython_wrapper=True)
def _part(n: int, align: int, task: int, tasks: int) -> tuple[int, int]:
    """The task's share of n items, from a multiple of `align` on."""
    units = (n + align - 1) // align
    return min(units * task // tasks * align, n), min(units * (task + 1) // tasks * align, n)


@kernel(allocates=False, no_cpython_wrapper=True)
def _clear(values: np.ndarray) -> None:
    for line in values:
        for u in range(len(line)):
            line[u] = 0


@kernel(allocates=False, no_cpython_wrapper=True)
def _slice(found: Assignment, start: int, stop: int) -> Assignment:
    return Assignment(
        found.labels[start:stop], found.squared[start:stop], found.runner_up[start:stop], found.second[start:stop]
    )


@kernel(allocates=False, no_cpython_wrapper=True)
def _draw(schedule: Schedule, step: int, weights: np.ndarray, batch: GroupedBatch, start: int, stop: int) -> None:
    """Write the batch's rows start..stop, and their weights."""
    for i in range(start, stop):
        within = schedule.offsets[i] + schedule.numbers[step] if len(schedule.offsets) else 0
        batch.rows[i] = i * schedule.batches + (within - schedule.batches if within >= schedule.batches else within)
        if len(weights):
            batch.weights[i] = weights[batch.rows[i]]
