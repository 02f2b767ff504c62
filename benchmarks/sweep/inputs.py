"""Synthetic rows of every kind that the sweep tries."""

import numpy as np
import scipy.sparse
from sklearn.feature_extraction.text import TfidfTransformer

WIDTHS = (2, 16, 128, 768, 1536)
DTYPES = ("float64", "float32", "float16", "uint8")
KINDS = ("clustered", "structureless", "far", "uneven", "sorted", "duplicates")
# As far from the origin as each dtype can go and still tell the rows apart.
OFFSETS = {"float64": 1e6, "float32": 1e3, "float16": 30, "uint8": 0}


def make_rows(kind, n, d, dtype, random):
    """Clusters have unequal sizes and spreads, and overlap somewhat. As in embeddings, variance decays by column."""
    classes = random.choice(40, n, p=random.dirichlet(np.ones(40)))
    if kind == "sorted":
        classes.sort()
    X = random.standard_normal((n, d), np.float32)
    if kind != "structureless":
        X *= random.uniform(0.5, 1.2, 40).astype(np.float32)[classes, None]
        X += random.normal(0, 12 / d**0.45 + 0.4, (40, d)).astype(np.float32)[classes]
        X *= random.permutation(np.arange(1, d + 1, dtype=np.float32) ** -0.3)
    if kind == "uneven":
        X *= random.lognormal(0, 1, (n, 1)).astype(np.float32)
    if kind == "duplicates":
        X = X[random.zipf(1.3, n) % (n // 3)]
    if dtype == "uint8":
        return np.clip(X * (30 / X[:2000].std()) + 128, 1, 255).astype(np.uint8)
    return X.astype(dtype) + np.array(OFFSETS[dtype] if kind == "far" else 0, dtype)


def as_tf_idf(X, vocabulary=30_000, length=16):
    """A short text for each row. Words follow Zipf's law, and half of them depend on the row's largest column."""
    random, n = np.random.default_rng(len(X)), len(X)
    words = random.zipf(1.2, (n, length)) % vocabulary
    words[:, ::2] = (words[:, ::2] + 997 * (1 + X.argmax(axis=1)[:, None])) % vocabulary
    places = np.repeat(np.arange(n, dtype=np.int32), length), words.ravel().astype(np.int32)
    counts = scipy.sparse.csr_matrix((np.ones(words.size, np.float32), places), (n, vocabulary))
    return TfidfTransformer().fit_transform(counts).astype(np.float64 if X.itemsize == 8 else np.float32)
