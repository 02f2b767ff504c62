"""The GaussianMixture estimator."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
import scipy.sparse
from scipy.linalg import solve_triangular
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from gpuclust.algorithms.base import Estimator, like_input, require_rows
from gpuclust.algorithms.mixture.components import MATRIX_TYPES, Components, parameter_count, precisions_of
from gpuclust.algorithms.mixture.em import Fitter, Run
from gpuclust.algorithms.mixture.rounding import float32_error
from gpuclust.algorithms.mixture.starts import Given, checked, first_components
from gpuclust.backend.arrays import result_dtype
from gpuclust.backend.gaussian_protocol import Mixture
from gpuclust.backend.protocol import Array
from gpuclust.config import require_memory
from gpuclust.data.binding import open_executor
from gpuclust.data.executor import Chunk, Executor
from gpuclust.data.inputs import as_weights
from gpuclust.data.seeds import generator
from gpuclust.persistence.state import saved
from gpuclust.progress import progress_bar
from gpuclust.sklearn_private import NON_NEGATIVE, POSITIVE_INTEGER, Interval, StrOptions, check_parameters

# The first, old and new covariances and factors, and the moments.
COPIES_OF_COVARIANCES = 7

Step = Callable[[Mixture, np.dtype[Any], Chunk], tuple[Array, ...]]


class GaussianMixture(DensityMixin, Estimator):
    """A mixture of Gaussians, fitted by EM in memory that does not grow with the rows.

    Parameters
    ----------
    n_components : int, default=1
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    tol : float, default=1e-3
        EM ends when the mean log-likelihood changes by less than this.
    reg_covar : float, default=1e-6
        Added to every variance. With 0, a component that collapses is an error.
    max_iter : int, default=100
    n_init : int, default=1
        Runs, of which the likeliest is kept.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
    weights_init, means_init, precisions_init : arrays, default=None
        The start, in the shapes of `weights_`, `means_` and `precisions_`. `init_params` gives the rest.
    random_state : int, RandomState or None, default=None
    warm_start : bool, default=False
        Go on from the last fit.
    device : str, default="auto"
        "auto", "cpu", "cuda" or "cuda:N".
    verbose : bool or int, default=0
        Show a progress bar.
    verbose_interval : int, default=10
        Accepted for scikit-learn's sake. The bar moves at every iteration.

    Attributes
    ----------
    weights_ : array of shape (k,)
    means_ : array of shape (k, d)
    covariances_, precisions_, precisions_cholesky_ : arrays
        Of shape (k, d, d) if "full", (d, d) if "tied", (k, d) if "diag" and (k,) if "spherical".
    labels_ : array of shape (n,)
        Equal to `predict(X)`.
    converged_ : bool
    n_iter_ : int
    lower_bound_ : float
        The mean log-likelihood that the last iteration started from. `lower_bounds_` lists every iteration's.
    device_ : str

    Examples
    --------
    >>> from gpuclust import GaussianMixture
    >>> sorted(GaussianMixture(2, random_state=0).fit([[0], [2], [10], [12]]).means_.ravel().round(6).tolist())
    [1.0, 11.0]
    """

    _saved = saved(
        "weights_",
        "means_",
        "covariances_",
        "precisions_",
        "precisions_cholesky_",
        "converged_",
        "n_iter_",
        "lower_bound_",
        "lower_bounds_",
        covariance_type="_trained_type",
    )
    _parameter_constraints = {
        **Estimator._parameter_constraints,
        "n_components": [POSITIVE_INTEGER],
        "covariance_type": [StrOptions({"full", "tied", "diag", "spherical"})],
        "tol": [NON_NEGATIVE],
        "reg_covar": [NON_NEGATIVE],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "n_init": [POSITIVE_INTEGER],
        "init_params": [StrOptions({"kmeans", "k-means++", "random", "random_from_data"})],
        "weights_init": ["array-like", None],
        "means_init": ["array-like", None],
        "precisions_init": ["array-like", None],
        "random_state": ["random_state"],
        "warm_start": ["boolean"],
        "verbose_interval": [POSITIVE_INTEGER],
    }

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "full",
        *,
        tol: float = 1e-3,
        reg_covar: float = 1e-6,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        device: str = "auto",
        verbose: bool | int = 0,
        verbose_interval: int = 10,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.device = device
        self.verbose = verbose
        self.verbose_interval = verbose_interval

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Estimate the components from X, of shape (n, d), and label its rows."""
        self._fit(X, sample_weight, _label)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_table(self, X: Any, y: Any = None, **options: Any) -> dict[str, np.ndarray]:
        return _table(*self._fit(X, options.get("sample_weight"), _describe))

    def fit_executor(self, executor: Executor) -> float:
        """`fit` for callers that have prepared the rows, to fit many times. Returns the BIC of those rows."""
        check_parameters(self)
        _, _, log_density = self._train(executor, self._checked_start(*executor.shape), _describe)
        return self._criterion(log_density, math.log(len(log_density)))

    def predict(self, X: Any) -> Array:
        """The likeliest component of each row, exactly as float64 finds it, with ties to the lower label."""
        return like_input(self._map(X, _label)[0], X)

    def predict_table(self, X: Any) -> dict[str, np.ndarray]:
        return _table(*self._map(X, _describe))

    def predict_proba(self, X: Any) -> Array:
        """The (n, n_components) responsibilities."""
        if scipy.sparse.issparse(X):
            # scikit-learn's class refuses too, and its check_estimator takes any that does not for a classifier.
            raise TypeError("predict_proba takes no sparse matrix; pass X.toarray(), or use predict_table.")
        return like_input(self._map(X, _probabilities)[0], X)

    def score_samples(self, X: Any) -> Array:
        """The log of the density at each row, as float64."""
        return like_input(self._map(X, _describe)[2], X)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood of X."""
        return float(self._map(X, _describe)[2].mean())

    def bic(self, X: Any) -> float:
        """The Bayesian information criterion on X. Lower is better."""
        log_density = self._map(X, _describe)[2]
        return self._criterion(log_density, math.log(len(log_density)))

    def aic(self, X: Any) -> float:
        """Akaike's information criterion on X. Lower is better."""
        return self._criterion(self._map(X, _describe)[2], 2)

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows from the mixture with `random_state`. Returns them and their components, in order of those."""
        check_is_fitted(self)
        if not isinstance(n_samples, Integral) or n_samples < 1:
            raise ValueError(f"Invalid value for 'n_samples': {n_samples!r}. It must be a whole number of at least 1.")
        random, weights = check_random_state(self.random_state), self.weights_.astype(np.float64)
        counts = random.multinomial(n_samples, weights / weights.sum())
        rows = random.standard_normal((n_samples, self.means_.shape[1]))
        for j, part in enumerate(np.split(rows, np.cumsum(counts)[:-1])):
            factor = self.precisions_cholesky_ if self._fitted_type == "tied" else self.precisions_cholesky_[j]
            is_matrix = self._fitted_type in MATRIX_TYPES
            part[...] = self.means_[j] + (solve_triangular(factor, part.T, "T").T if is_matrix else part / factor)
        return rows, np.repeat(np.arange(len(counts)), counts)

    @property
    def _fitted_type(self) -> str:
        """The covariance type of the fitted or assigned arrays, which `set_params` does not change."""
        return vars(self).get("_trained_type", self.covariance_type)

    @property
    def _components(self) -> Components:
        return Components(self.weights_, self.means_, self.covariances_, self.precisions_cholesky_)

    @property
    def _is_warm(self) -> bool:
        return self.warm_start and hasattr(self, "converged_")

    def _fit(self, X: Any, sample_weight: Any, step: Step) -> tuple[np.ndarray, ...]:
        with self._fitting() as backend:
            dataset = self._dataset(X, reset=not self._is_warm)
            given, weights = self._checked_start(*dataset.shape), as_weights(sample_weight, len(dataset))
            weights = None if weights is None else weights / weights.mean()
            return self._train(open_executor(dataset, backend, weights=weights), given, step)

    def _checked_start(self, n: int, d: int) -> Given:
        k, kind = self.n_components, self.covariance_type
        require_rows(n, k, "n_components")
        if n < 2:
            raise ValueError("A mixture needs a minimum of 2 rows, but the input has 1 sample.")
        if self._is_warm and (len(self.means_), self._fitted_type) != (k, kind):
            raise ValueError("warm_start needs the n_components and covariance_type of the last fit.")
        require_memory(
            8 * COPIES_OF_COVARIANCES * (k * d + {"full": k, "tied": 1}.get(kind, 0) * d * d),
            f"A mixture of {k:,} {kind} components in {d:,} dimensions",
            "use covariance_type='diag', fewer components or fewer dimensions",
        )
        return checked(Given(self.weights_init, self.means_init, self.precisions_init), kind, k, d)

    def _train(self, executor: Executor, given: Given, step: Step) -> tuple[np.ndarray, ...]:
        """Fit, and return the columns of `step` for the fitted model."""
        fitter = Fitter(executor, self.covariance_type, self.reg_covar)
        # A seed gives scikit-learn's draws. One that is drawn here must be the same when a fit resumes.
        seed = int(generator(None).integers(2**32)) if self.random_state is None else self.random_state
        random = check_random_state(seed)

        def run(number: int) -> Run:
            # As in scikit-learn, the first start is the result of KMeans with the same seed.
            source = seed if self.init_params == "kmeans" and not number else random
            with progress_bar("Gaussian mixture", self.max_iter, self.verbose) as progress:
                if self._is_warm:
                    start, bound = (
                        Components(*(part.astype(np.float64) for part in self._components)),
                        self.lower_bound_,
                    )
                else:
                    start, bound = (
                        first_components(fitter, self.init_params, self.n_components, given, source),
                        -math.inf,
                    )
                return fitter.run(start, bound, self.max_iter, self.tol, progress)

        runs = (run(number) for number in range(1 if self._is_warm else self.n_init))
        self._adopt(max(runs, key=lambda run: run.lower_bounds[-1:]), fitter.dtype)
        self.n_features_in_, self.device_ = executor.shape[1], executor.backend.name
        columns = self._run_step(executor, step)
        self.labels_ = columns[0]
        return columns

    def _adopt(self, run: Run, dtype: np.dtype[Any]) -> None:
        if self.max_iter and not run.converged:
            message = f"EM did not converge in max_iter={self.max_iter} iterations; raise max_iter or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=5)
        arrays = *run.components, precisions_of(run.components.factors, self.covariance_type)
        # Squares of float32 values need not fit in float32.
        dtype = dtype if max(np.abs(array).max() for array in arrays) < 1e36 else np.dtype(np.float64)
        self.weights_, self.means_, self.covariances_, self.precisions_cholesky_, self.precisions_ = (
            array.astype(dtype) for array in arrays
        )
        self.converged_, self.n_iter_, self.lower_bounds_ = run.converged, len(run.lower_bounds), run.lower_bounds
        self.lower_bound_: float = run.lower_bounds[-1] if run.lower_bounds else -math.inf
        self._trained_type = self.covariance_type

    def _map(self, X: Any, step: Step) -> tuple[np.ndarray, ...]:
        with self._predicting() as backend:
            return self._run_step(self._executor(X, backend, reset=False), step)

    def _run_step(self, executor: Executor, step: Step) -> tuple[np.ndarray, ...]:
        dtype = np.result_type(result_dtype(executor.dtype), self.means_, self.precisions_cholesky_)
        if step is _probabilities:
            n, k = executor.shape[0], len(self.means_)
            require_memory(n * k * dtype.itemsize, f"A table of {n:,} x {k:,} probabilities", "predict it in parts")
        return executor.map(partial(step, self._components.on_device(self._fitted_type, executor.backend), dtype))

    def _n_parameters(self) -> int:
        return parameter_count(len(self.means_), self.means_.shape[1], self._fitted_type)

    def _criterion(self, log_density: np.ndarray, cost_of_a_parameter: float) -> float:
        return float(-2 * log_density.sum() + cost_of_a_parameter * self._n_parameters())


def _label(mixture: Mixture, dtype: np.dtype[Any], chunk: Chunk) -> tuple[Array, ...]:
    """Exact labels. Where float32's error has a simple bound, only near ties are refined in float64."""
    xp, posterior = chunk.backend.xp, chunk.backend.gaussian.posterior
    bound = float32_error(mixture, chunk.backend, chunk.points.shape[0], rounds=dtype != np.float32)
    if bound is None:
        return (posterior(chunk.points, mixture).labels,)
    found = posterior(chunk.points, mixture, float32=True)
    error = bound.fraction * (2 * mixture.constants.max() - found.best - found.runner_up) + bound.floor + 1e-9
    # With the factors that have a bound, a sum that overflowed belongs to a score below -1e18.
    to_refine = xp.flatnonzero((found.best - found.runner_up <= error) | (found.best < -1e17))
    if len(to_refine):
        found.labels[to_refine] = posterior(chunk.points, mixture, to_refine).labels
    return (found.labels,)


def _describe(mixture: Mixture, _dtype: np.dtype[Any], chunk: Chunk) -> tuple[Array, ...]:
    found = chunk.backend.gaussian.posterior(chunk.points, mixture)
    return found.labels, found.best, found.log_density


def _probabilities(mixture: Mixture, dtype: np.dtype[Any], chunk: Chunk) -> tuple[Array, ...]:
    return (chunk.backend.gaussian.posterior(chunk.points, mixture, dtype=dtype).probabilities,)


def _table(labels: np.ndarray, best: np.ndarray, log_density: np.ndarray) -> dict[str, np.ndarray]:
    return {"label": labels, "probability": np.exp(best - log_density)}
