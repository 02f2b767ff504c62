"""CLARANS (Ng and Han, 2002): k-medoids by randomised search."""

from typing import Any

import numpy as np

from gpuclust.algorithms.prototype.medoid_base import MedoidEstimator
from gpuclust.algorithms.prototype.space import Space
from gpuclust.algorithms.prototype.swaps import swap_eagerly
from gpuclust.backend.routes import take_route
from gpuclust.progress import progress_bar
from gpuclust.sklearn_private import POSITIVE_INTEGER

# Ng and Han's advice: try this fraction of the k (n - k) swaps, and at least this many.
FRACTION_OF_SWAPS, MIN_NEIGHBORS = 0.0125, 250
# Up to this many rows, the whole matrix is kept if the searches are likely to ask for all of it.
MATRIX_ROWS = 6000


class CLARANS(MedoidEstimator):
    """k-medoids by random swaps from random starts, in memory for n x k distances unless the rows are few.

    A search ends once `maxneighbor` random rows in succession have failed to improve on any medoid. The paper
    tries a row against one random medoid; trying it against all k costs the same (Schubert and Rousseeuw's
    FastCLARANS). `KMedoids` usually finds a lower loss sooner.

    Parameters
    ----------
    n_clusters : int, default=8
    metric : str or callable, default="euclidean"
    numlocal : int, default=2
        Searches, of which the best is kept.
    maxneighbor : int, default=None
        None is 1.25% of the other rows, and at least 250. With n or more, no single swap improves the result.
    p : float, default=2
    metric_params : dict, default=None
    random_state : int, RandomState or None, default=None
    device : str, default="auto"
    verbose : bool or int, default=0

    Attributes
    ----------
    medoid_indices_, cluster_centers_, labels_, inertia_, device_
        As in `KMedoids`.
    n_iter_ : int
        Rows tried in the search that was kept.

    Examples
    --------
    >>> from gpuclust import CLARANS
    >>> CLARANS(2, random_state=0).fit([[0], [1], [3], [10], [11], [14]]).inertia_
    7.0
    """

    _parameter_constraints = {
        **MedoidEstimator._parameter_constraints,
        "numlocal": [POSITIVE_INTEGER],
        "maxneighbor": [POSITIVE_INTEGER, None],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: Any = "euclidean",
        numlocal: int = 2,
        maxneighbor: int | None = None,
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        random_state: Any = None,
        device: str = "auto",
        verbose: bool | int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.numlocal = numlocal
        self.maxneighbor = maxneighbor
        self.p = p
        self.metric_params = metric_params
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def _find_medoids(self, space: Space, random: np.random.Generator) -> tuple[np.ndarray, int]:
        n, k = space.size, self.n_clusters
        patience = min(n, int(self.maxneighbor or max(MIN_NEIGHBORS, FRACTION_OF_SWAPS * (n - k))))
        # A search was measured to try about (2 + k / 2) times its patience in rows.
        reused = n <= min(MATRIX_ROWS, self.numlocal * patience * (2 + k / 2))
        affordable = n * n * space.dtype.itemsize <= space.budget / 4
        route = take_route("clarans", "matrix" if reused and affordable else "blocks", ("matrix", "blocks"))
        matrix = space.distances(None, None) if route == "matrix" else None
        runs = []
        with progress_bar("CLARANS", None, self.verbose) as progress:
            for _ in range(self.numlocal):
                # Going round one random order tries no row twice between swaps.
                order = random.permutation(n)
                state, tried, idle = space.serve(order[:k], None, "use KMedoids, which needs less"), 0, 0
                while idle < patience:
                    count = min(patience - idle, space.block_rows(n))
                    candidates = order[(k + tried + np.arange(count)) % n]
                    if matrix is None:
                        idle = space.try_candidates(state, candidates, None, idle, patience)
                    else:
                        idle = swap_eagerly(state, matrix, candidates, candidates, idle, patience)
                    tried += count
                    progress(count)
                runs.append((state.loss, state.ids, tried))
                del state
        return min(runs, key=lambda run: run[0])[1:]
