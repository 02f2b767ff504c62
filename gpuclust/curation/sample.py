"""Choosing a given number of rows that stand for the rest."""

from functools import partial
from typing import Any

import numpy as np

from gpuclust.backend import get_backend
from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array
from gpuclust.curation.concepts import concept_labels
from gpuclust.curation.quotas import even_quotas, filled_up, split_by
from gpuclust.curation.representatives import Sampler
from gpuclust.data.binding import open_executor
from gpuclust.data.executor import Chunk
from gpuclust.data.inputs import as_dataset
from gpuclust.data.seeds import generator
from gpuclust.neighbors.copies import copy_signatures
from gpuclust.progress import progress_bar
from gpuclust.sklearn_private import POSITIVE_INTEGER, StrOptions, validate_params


@validate_params(
    {
        "n": [POSITIVE_INTEGER],
        "method": [StrOptions({"representative", "balanced"})],
        "by": ["array-like", None],
        "metric": [StrOptions({"euclidean", "cosine"})],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    },
    prefer_skip_nested_validation=False,
)
def sample(
    X: Any,
    n: int,
    method: str = "representative",
    by: Any = None,
    *,
    metric: str = "euclidean",
    random_state: Any = 0,
    device: str = "auto",
    verbose: bool | int = 0,
) -> np.ndarray:
    """The numbers of n distinct rows of X, ascending, as a NumPy array of int64.

    Exact copies of a row count as one, and a second is taken only if there are too few other rows.

    Parameters
    ----------
    X : array or Dataset of shape (rows, d)
    n : int
    method : {"representative", "balanced"}, default="representative"
        "representative" covers the data in proportion, with the rows nearest to k-means centres.
        "balanced" gives rare and common concepts even shares, where a concept is a group of a certain extent.
    by : array of shape (rows,), default=None
        A class for each row. Each class gets an even share, or all its rows if they are fewer, and `method`
        chooses within it.
    metric : {"euclidean", "cosine"}, default="euclidean"
        They agree on rows of unit length.
    random_state : int, RandomState or None, default=0
    device : str, default="auto"
    verbose : bool or int, default=0

    Examples
    --------
    >>> from gpuclust import sample
    >>> sample([[0], [1], [2], [10], [11], [12]], 2).tolist()
    [1, 4]
    """
    dataset = as_dataset(X)
    if n > len(dataset):
        raise ValueError(f"Cannot sample n={n} distinct rows from {len(dataset)}.")
    classes = np.zeros(len(dataset), np.int64) if by is None else _class_numbers(by, len(dataset))
    backend, random = get_backend(device), generator(random_state)
    with backend.active(), progress_bar("Sampling", n, verbose) as progress:
        executor = open_executor(dataset, backend, unit_rows=metric == "cosine")
        typical = executor.take(np.linspace(0, len(dataset) - 1, 9).astype(np.int64))
        # This pass also refuses a bad row, whether or not it would have been drawn.
        (signatures,) = executor.map(partial(_signatures, typical))
        sampler, chosen = Sampler(executor, int(n), random, progress), []
        for members, quota in _even_shares(np.arange(len(dataset)), classes, int(n), random):
            distinct = members[np.sort(np.unique(signatures[members], return_index=True)[1])]
            rows = filled_up(distinct, members, quota, random)
            shares = [(rows, quota)]
            if method == "balanced":
                shares = _even_shares(rows, concept_labels(sampler, rows, quota), quota, random)
            chosen += [sampler.representatives(*share) for share in shares]
        return np.sort(np.concatenate(chosen))


def _signatures(typical: Array, chunk: Chunk) -> tuple[Array]:
    return (copy_signatures(chunk.backend, chunk.points, typical),)


def _even_shares(
    rows: np.ndarray, labels: np.ndarray, n: int, random: np.random.Generator
) -> list[tuple[np.ndarray, int]]:
    """The rows and the quota of each label that gets any."""
    return split_by(rows, labels, even_quotas(np.bincount(labels), n, random))


def _class_numbers(by: Any, rows: int) -> np.ndarray:
    values = np.asarray(to_host(by))
    if values.shape != (rows,):
        raise ValueError(f"by must have a class for each of the {rows:,} rows, but its shape is {values.shape}.")
    try:
        classes, numbers = np.unique(values, return_inverse=True)
    except TypeError:
        raise ValueError("by has missing values, or classes of several types; give each row a class.") from None
    if any(value is None or value != value for value in classes[-1:]):
        raise ValueError("by has missing values; give each row a class.")
    return numbers
