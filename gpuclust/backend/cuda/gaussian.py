"""`GaussianPrimitives` on a GPU, batch by batch. See kernels/gaussian_scores.cu and gaussian_moments.cu."""

from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np

from gpuclust.backend.cuda.launch import LANES, Kernel, Struct, round_up
from gpuclust.backend.cuda.memory import contiguous, scratch_bytes
from gpuclust.backend.cuda.points import CudaPoints
from gpuclust.backend.cuda.tuning import ENOUGH_WARPS
from gpuclust.backend.gaussian_protocol import Mixture, Moments, Posterior, negligible
from gpuclust.backend.protocol import Array

# As in the kernels. A batch is padded to whole blocks of rows.
BLOCK_ROWS, SCORING_THREADS, GROUP, STRIP = 256, 64, 8, 16


class _Kernels:
    def __init__(self, name: str) -> None:
        self.stage = Kernel("gaussian_scores.cu", f"stage_rows<{name}>")
        self.score_diagonal = Kernel("gaussian_scores.cu", f"score_rows<{name}, false>", SCORING_THREADS)
        self.score_full = Kernel("gaussian_scores.cu", f"score_rows<{name}, true>", SCORING_THREADS)
        self.rank = Kernel("gaussian_scores.cu", f"rank_scores<{name}>", 64)
        self.responsibilities = Kernel("gaussian_scores.cu", f"responsibilities<{name}>")
        self.sum_columns = Kernel("gaussian_moments.cu", f"sum_columns<{name}>", 128)
        self.sum_products = Kernel("gaussian_moments.cu", f"sum_products<{name}>", 128)


FLOAT32, FLOAT64 = _Kernels("float"), _Kernels("double")


def expect(points: CudaPoints, mixture: Mixture, total: Moments, weights: Array | None, float32: bool) -> None:
    run = _Pass(points, mixture.means, float32)
    score = _Scorer(run, mixture)
    for part, numbers in run.batches(None):
        lines, columns = run.stage(numbers, lines=True, columns=True)
        own_weights = None if weights is None else contiguous(weights[part], np.float64)
        ranks, resps = score(columns, len(numbers), own_weights, with_resp=True)
        run.add_moments(lines, resps, total)
        log_density = ranks[0] + cupy.log(ranks[3])
        total.log_likelihood[...] += (log_density if weights is None else log_density * own_weights).sum()


def add_labelled(points: CudaPoints, means: Array, labels: Array, total: Moments, weights: Array | None) -> None:
    run = _Pass(points, means, float32=False)
    for part, numbers in run.batches(None):
        lines, _ = run.stage(numbers, lines=True, columns=False)
        resps = cupy.zeros((len(means), len(lines)))
        resps[labels[part], cupy.arange(len(numbers))] = 1.0 if weights is None else weights[part]
        run.add_moments(lines, resps, total)


def posterior(
    points: CudaPoints, mixture: Mixture, rows: Array | None = None, float32: bool = False, dtype: Any = None
) -> Posterior:
    run, n = _Pass(points, mixture.means, float32), points.count(rows)
    score, probabilities = _Scorer(run, mixture), None if dtype is None else cupy.empty((n, run.k), dtype)
    out = Posterior(cupy.empty(n, np.int32), cupy.empty(n), cupy.empty(n), cupy.empty(n), probabilities)
    for part, numbers in run.batches(rows):
        _, columns = run.stage(numbers, lines=False, columns=True)
        ranks, resps = score(columns, len(numbers), None, with_resp=dtype is not None)
        out.best[part], out.runner_up[part], out.labels[part] = ranks[0], ranks[1], ranks[2].astype(np.int32)
        out.log_density[part] = ranks[0] + cupy.log(ranks[3])
        if dtype is not None:
            out.probabilities[part] = resps[:, : len(numbers)].T
    return out


class _Pass:
    """One pass over the points, in one precision."""

    def __init__(self, points: CudaPoints, means: Array, float32: bool) -> None:
        self.points, self.float32, (self.k, self.d) = points, float32, means.shape
        self.kernels, self.dtype = FLOAT32 if float32 else FLOAT64, np.dtype("f4" if float32 else "f8")
        self.padded_d = round_up(self.d, LANES)
        self.means = cupy.zeros((self.k, self.padded_d), self.dtype)
        self.means[:, : self.d] = means

    def batches(self, rows: Array | None) -> Iterator[tuple[slice, Array]]:
        """Slices of `rows`, with their row numbers."""
        # Lines, columns and their whitened copies; scores and responsibilities; ranks.
        row_bytes = self.dtype.itemsize * (self.padded_d + 3 * self.d + self.k) + 8 * (self.k + 8)
        size, n = round_up(scratch_bytes() // row_bytes + 1, BLOCK_ROWS), self.points.count(rows)
        for start in range(0, n, size):
            part = slice(start, min(start + size, n))
            yield part, cupy.arange(start, part.stop) if rows is None else contiguous(rows[part], np.int64)

    def stage(self, numbers: Array, *, lines: bool, columns: bool) -> tuple[Array, Array]:
        """The padded rows in this precision, as they are and transposed; None for what is not asked for."""
        pitch = round_up(len(numbers), BLOCK_ROWS)
        shapes = ((pitch, self.padded_d) if lines else None), ((self.d, pitch) if columns else None)
        plain, transposed = (shape and cupy.empty(shape, self.dtype) for shape in shapes)
        tiles = pitch * self.padded_d // LANES**2
        self.kernels.stage.launch(
            tiles, self.points.rows, numbers, len(numbers), pitch, self.padded_d, plain, transposed
        )
        return plain, transposed

    def add_moments(self, lines: Array, resps: Array, total: Moments) -> None:
        (relative_floor, floor), k, d = negligible(self.float32), self.k, self.d
        floors = cupy.maximum(resps.max(axis=1) * relative_floor, floor)
        fields = {"lines": lines, "means": self.means, "resps": resps, "floors": floors, "pitch": len(lines)}

        def summed(kernel: Kernel, tiles: int, size: int) -> Array:
            # Sums are split over segments of the batch until there are enough warps to fill the card.
            affordable = scratch_bytes() // (8 * k * size)
            segments = max(1, min(ENOUGH_WARPS // (k * tiles), len(lines) // BLOCK_ROWS, affordable))
            sums = cupy.zeros((segments, k, size))
            batch = Struct(**fields, width=self.padded_d, d=d, k=k, segments=segments)
            kernel.over_warps(segments * k * tiles, batch, tiles, sums)
            return sums.sum(axis=0) if segments > 1 else sums[0]

        sums = summed(self.kernels.sum_columns, -(-d // (4 * LANES)), 2 * d + 1)
        total.first[...] += sums[:, :d]
        total.squares[...] += sums[:, d : 2 * d]
        total.mass[...] += sums[:, 2 * d]
        if total.products.size:
            tiles = (self.padded_d // LANES) ** 2
            total.products[...] += summed(self.kernels.sum_products, tiles, d * d).reshape(k, d, d)


class _Scorer:
    """A Mixture in the order that `score_rows` reads it. Tied components are spherical once rows are whitened."""

    def __init__(self, run: _Pass, mixture: Mixture) -> None:
        self.run, self.kind, self.constants = run, mixture.covariance_type, contiguous(mixture.constants, np.float64)
        k, d, centres = run.k, run.d, mixture.means
        if self.kind == "full":
            padded = cupy.zeros((k, d, round_up(d, STRIP)), run.dtype)
            padded[:, :, :d] = mixture.factors
            self.terms = cupy.ascontiguousarray(padded.reshape(k, d, -1, STRIP).transpose(0, 2, 1, 3))
            return
        if self.kind == "tied":
            self.origin = run.means[int(mixture.constants.argmax()), :d]
            self.whitening, centres = mixture.factors.T.astype(run.dtype), (centres - self.origin) @ mixture.factors
        padded = cupy.zeros((2, round_up(k, GROUP), d), run.dtype)
        padded[0, :k], padded[1, :k] = centres, 1.0 if self.kind == "tied" else mixture.factors.reshape(k, -1)
        self.terms = cupy.ascontiguousarray(padded.reshape(2, -1, GROUP, d).transpose(1, 3, 0, 2))

    def __call__(self, columns: Array, count: int, weights: Array | None, with_resp: bool) -> tuple[Array, Array]:
        """The (4, count) ranks of `rank_scores`, and the (k, pitch) weighted responsibilities or None."""
        run, (d, pitch) = self.run, columns.shape
        if self.kind == "tied":
            columns = cupy.ascontiguousarray(self.whitening @ (columns - self.origin[:, None]))
        ranks, scores, resps = cupy.empty((4, pitch)), cupy.empty((run.k, pitch)), None
        full, model = self.kind == "full", (run.k, run.means, run.padded_d, self.terms, self.constants)
        kernel, parts = (run.kernels.score_full, run.k) if full else (run.kernels.score_diagonal, -(-run.k // GROUP))
        kernel.over_threads(pitch * run.dtype.itemsize // 16 * parts, columns, pitch, d, *model, scores)
        run.kernels.rank.over_threads(pitch, scores, run.k, pitch, ranks)
        if with_resp:
            resps = cupy.empty((run.k, pitch), run.dtype)
            run.kernels.responsibilities.over_threads(run.k * pitch, scores, ranks, weights, count, pitch, resps)
        return ranks[:, :count], resps
