"""How well two labellings of the same rows agree.

Each function takes `noise`, which says what the label -1 means in either labelling:

    "cluster"      one more cluster, as in scikit-learn
    "exclude"      the row is left out
    "singletons"   a cluster of that row alone
"""

import math
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils import check_array

from gpuclust.metrics.contingency import Contingency, mutual_information

AVERAGES: dict[str, Any] = {
    "arithmetic": lambda a, b: (a + b) / 2,
    "geometric": lambda a, b: math.sqrt(a * b),
    "min": min,
    "max": max,
}


def rand_score(labels_true: Any, labels_pred: Any, *, noise: str = "cluster") -> float:
    """The fraction of pairs of rows that both labellings put together, or both apart."""
    both, true, pred, pairs = Contingency(labels_true, labels_pred, noise).pairs()
    return (pairs - true - pred + 2 * both) / pairs if pairs else 1.0


def adjusted_rand_score(labels_true: Any, labels_pred: Any, *, noise: str = "cluster") -> float:
    """The Rand index, rescaled so that chance gives 0 and full agreement 1."""
    both, true, pred, pairs = Contingency(labels_true, labels_pred, noise).pairs()
    if both == true == pred:
        return 1.0
    return 2 * (both * pairs - true * pred) / ((true + pred) * pairs - 2 * true * pred)


def fowlkes_mallows_score(labels_true: Any, labels_pred: Any, *, noise: str = "cluster") -> float:
    """The geometric mean of the precision and the recall of the pairs that are put together."""
    both, true, pred, _ = Contingency(labels_true, labels_pred, noise).pairs()
    return math.sqrt(both * both / (true * pred)) if both else 0.0


def pair_jaccard_score(labels_true: Any, labels_pred: Any, *, noise: str = "cluster") -> float:
    """The pairs that both labellings put together, as a fraction of those that either does; 1 if there are none."""
    both, true, pred, _ = Contingency(labels_true, labels_pred, noise).pairs()
    return both / (true + pred - both) if true + pred else 1.0


def mutual_info_score(labels_true: Any, labels_pred: Any, *, contingency: Any = None, noise: str = "cluster") -> float:
    """The mutual information, in nats. A dense or sparse `contingency` matrix of counts replaces the labels."""
    if contingency is None:
        return Contingency(labels_true, labels_pred, noise).mutual_information()
    if noise != "cluster":
        raise ValueError(f"noise={noise!r} needs the labels: a contingency matrix does not say which rows are noise.")
    counts = check_array(contingency, accept_sparse="csr", dtype=np.float64, ensure_non_negative=True)
    rows, columns, cells = scipy.sparse.find(counts)
    return mutual_information(cells, np.bincount(rows, cells)[rows], np.bincount(columns, cells)[columns])


def homogeneity_completeness_v_measure(
    labels_true: Any, labels_pred: Any, *, beta: float = 1.0, noise: str = "cluster"
) -> tuple[float, float, float]:
    """`homogeneity_score`, `completeness_score` and `v_measure_score` at once (Rosenberg and Hirschberg, 2007)."""
    if not 0 <= beta < math.inf:
        raise ValueError(f"beta must be finite and not negative, not {beta!r}.")
    table = Contingency(labels_true, labels_pred, noise)
    information = table.mutual_information()
    homogeneity, completeness = (min(information / entropy, 1.0) if entropy else 1.0 for entropy in table.entropies())
    weighted = beta * homogeneity + completeness
    return homogeneity, completeness, (1 + beta) * homogeneity * completeness / weighted if weighted else 0.0


def homogeneity_score(labels_true: Any, labels_pred: Any, *, noise: str = "cluster") -> float:
    """The mutual information over the entropy of the true labels: 1 if each cluster holds one class."""
    return homogeneity_completeness_v_measure(labels_true, labels_pred, noise=noise)[0]


def completeness_score(labels_true: Any, labels_pred: Any, *, noise: str = "cluster") -> float:
    """The mutual information over the entropy of the clusters: 1 if each class lies in one cluster."""
    return homogeneity_completeness_v_measure(labels_true, labels_pred, noise=noise)[1]


def v_measure_score(labels_true: Any, labels_pred: Any, *, beta: float = 1.0, noise: str = "cluster") -> float:
    """The harmonic mean of homogeneity and completeness, in which completeness has the weight `beta`."""
    return homogeneity_completeness_v_measure(labels_true, labels_pred, beta=beta, noise=noise)[2]


def normalized_mutual_info_score(
    labels_true: Any, labels_pred: Any, *, average_method: str = "arithmetic", noise: str = "cluster"
) -> float:
    """The mutual information over the "arithmetic" or "geometric" mean, the "min" or the "max" of the entropies."""
    return _normalised(Contingency(labels_true, labels_pred, noise), average_method, adjusted=False)


def adjusted_mutual_info_score(
    labels_true: Any, labels_pred: Any, *, average_method: str = "arithmetic", noise: str = "cluster"
) -> float:
    """The normalised mutual information, rescaled so that chance gives 0."""
    return _normalised(Contingency(labels_true, labels_pred, noise), average_method, adjusted=True)


def _normalised(table: Contingency, average_method: str, adjusted: bool) -> float:
    if average_method not in AVERAGES:
        raise ValueError(f"average_method must be one of {', '.join(map(repr, AVERAGES))}, not {average_method!r}.")
    if len(table.cells) == len(table.true) == len(table.pred):
        return 1.0
    information, greatest = table.mutual_information(), AVERAGES[average_method](*table.entropies())
    chance = table.expected_information() if adjusted else 0.0
    # Against one cluster, or when chance already gives all there is to give, the ratio would be 0 / 0.
    return (information - chance) / (greatest - chance) if greatest - chance > 1e-12 * greatest else 0.0
