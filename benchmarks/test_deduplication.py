import time

import faiss
import numpy as np
import pytest

from benchmarks.real_sets import FOLDER, load
from gpuclust import deduplicate, neighbor_graph

THRESHOLD = 0.95


def faiss_pairs(X, threshold):
    index = faiss.IndexFlatIP(X.shape[1])
    index.add(X)
    edges, _, others = index.range_search(X, threshold)
    rows = np.repeat(np.arange(len(X)), np.diff(edges).astype(np.int64))
    return rows[others < rows], others[others < rows]


def keep_by_rule(n, rows, earlier):
    keep = np.ones(n, bool)
    for row, other in zip(rows.tolist(), earlier.tolist(), strict=True):
        keep[row] &= not keep[other]
    return keep


@pytest.mark.parametrize(("name", "rows", "target"), [("glosses", None, 4), ("fashion", 20_000, None)])
def test_exact(compare, name, rows, target):
    X = load(name, rows)
    X = X / np.linalg.norm(X, axis=1, keepdims=True)

    def peer():
        # The margin is far wider than float32's error, so float64 can decide among these pairs.
        pairs = faiss_pairs(X, THRESHOLD - 1e-4)
        keep_by_rule(len(X), *pairs)
        return pairs

    def quality(found, pairs):
        wide = X.astype(np.float64)
        wide /= np.linalg.norm(wide, axis=1, keepdims=True)
        close = np.array([wide[row] @ wide[other] for row, other in zip(*pairs, strict=True)]) >= THRESHOLD
        np.testing.assert_array_equal(found.keep, keep_by_rule(len(X), pairs[0][close], pairs[1][close]))
        return f"drops float64's {np.count_nonzero(~found.keep):,} rows"

    job = f"Exact deduplication, {len(X):,} {name}"
    compare(job, lambda: deduplicate(X, THRESHOLD, device="cpu"), "Faiss range search", peer, quality, target)


def test_exact_with_half_copies(compare):
    X = load("glosses").copy()
    X[1::2] = X[1]

    def quality(found, _none):
        assert not found.keep[3::2].any()
        return "every copy is dropped"

    job = "Exact deduplication, glosses, half of them one row"
    compare(job, lambda: deduplicate(X, THRESHOLD, device="cpu"), None, None, quality)


def noisy_glosses(n):
    """Glosses with noise, about 0.75 alike if of one gloss. A tenth are copies of other rows, 0.9 to 1 alike.

    Returns the rows, and the later row of each planted pair that meets the threshold.
    """
    glosses, random = load("glosses"), np.random.default_rng(0)

    def turned(rows, similarity):
        noise = random.standard_normal(rows.shape, np.float32)
        noise -= rows * (rows * noise).sum(axis=1, keepdims=True)
        return similarity * rows + np.sqrt(1 - similarity**2) * noise / np.linalg.norm(noise, axis=1, keepdims=True)

    X = np.empty((n, glosses.shape[1]), np.float32)
    for part in np.array_split(np.arange(n), 50):
        X[part] = turned(glosses[part % len(glosses)], 0.87)
    pairs = random.permutation(n)[: n // 10 * 2].reshape(-1, 2)
    similarity = random.uniform(0.9, 1, (len(pairs), 1)).astype(np.float32)
    X[pairs[:, 0]] = turned(X[pairs[:, 1]], similarity)
    return X, pairs[similarity[:, 0] > THRESHOLD + 1e-5].max(axis=1)


def test_approximate(compare, n=1_000_000):
    X, duplicates = noisy_glosses(n)

    def approximate():
        return deduplicate(X, THRESHOLD, mode="approximate", device="cpu")

    def seconds(job):
        start = time.perf_counter()
        job()
        return time.perf_counter() - start

    def quality(found, _none):
        recall = np.mean(~found.keep[duplicates])
        assert recall >= 0.99
        exact = 16 * seconds(lambda: deduplicate(X[: n // 4], THRESHOLD, device="cpu"))
        return (
            f"recall {recall:.4f}, reported as {found.recall:.4f}; {exact / seconds(approximate):.1f}x (target 20x) "
            f"the exact mode's {exact:.0f} s, which is 16 times its time on {n // 4:,} rows"
        )

    compare(f"Approximate deduplication, {n:,} x 384", approximate, None, None, quality)


def test_against(compare, n=1_000_000, m=20_000):
    X = noisy_glosses(n + m)[0]
    X, test = X[:n], X[n:]

    def peer():
        index = faiss.IndexFlatIP(X.shape[1])
        index.add(test)
        edges, _, others = index.range_search(X, THRESHOLD - 1e-4)
        return np.repeat(np.arange(n), np.diff(edges).astype(np.int64)), others

    def quality(found, pairs):
        ends = X[pairs[0]].astype(np.float64), test[pairs[1]].astype(np.float64)
        similarity = (ends[0] * ends[1]).sum(axis=1) / np.prod(np.linalg.norm(ends, axis=2), axis=0)
        np.testing.assert_array_equal(np.flatnonzero(~found.keep), np.unique(pairs[0][similarity >= THRESHOLD]))
        return f"drops float64's {np.count_nonzero(~found.keep):,} rows"

    def ours():
        return deduplicate(X, THRESHOLD, against=test, within=False, device="cpu")

    compare(f"Matching {n:,} x 384 against {m:,}", ours, "Faiss range search", peer, quality, 5)


@pytest.mark.parametrize("others", [(), (0.98, 0.99, 1)], ids=["one threshold", "four thresholds"])
def test_tokens_beside_the_neighbor_graph(compare, others, rows=None):
    if not (FOLDER / "tokens.npy").exists():
        pytest.skip(f"{FOLDER} has no tokens.npy")
    X = load("tokens", rows)

    def ours():
        return deduplicate(X, THRESHOLD, recall=0.99, other_thresholds=others, device="cpu")

    def quality(found, graph):
        # Nearly every close pair is in the graph, so it shows the duplicates that were left.
        close = graph.distances <= 1 - THRESHOLD
        earlier = graph.indices < np.arange(len(X))[:, None]
        missed = np.count_nonzero(found.keep & (close & earlier & found.keep[graph.indices]).any(axis=1))
        recall = 1 - missed / (missed + np.count_nonzero(~found.keep))
        assert recall >= 0.99
        return f"recall {recall:.4f} by the graph, reported as {found.recall:.4f}"

    job = f"Deduplication at recall 0.99 and {1 + len(others)} thresholds, {len(X):,} tokens"
    compare(job, ours, "Our 15-neighbour graph", lambda: neighbor_graph(X, 15, "cosine", device="cpu"), quality, 1)


@pytest.mark.parametrize("fraction", [0.9, 0.5])
def test_target_size(compare, fraction, rows=None):
    X = load("glosses", rows)
    size = round(fraction * len(X))

    def quality(found, _none):
        assert abs(found.keep.sum() - size) <= size / 100
        return f"keeps {found.keep.sum():,} at {found.threshold:.4f}"

    job = f"Deduplicating {len(X):,} glosses to {size:,}"
    compare(job, lambda: deduplicate(X, target_size=size, device="cpu"), None, None, quality)
