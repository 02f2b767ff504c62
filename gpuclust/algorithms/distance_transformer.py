"""`transform` for the estimators whose model is a set of centres."""

from typing import Any

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from gpuclust.algorithms.base import like_input
from gpuclust.backend.protocol import Array


class DistanceTransformerMixin(ClassNamePrefixFeaturesOutMixin, TransformerMixin):
    """For an `Estimator` whose `_centres_and_metric()` returns its (k, d) centres and their metric."""

    def transform(self: Any, X: Any) -> Array:
        """The (n, k) distances from each row to each centre, in the model's metric."""
        # Imported here, so that a fit does not load the searches.
        from gpuclust.neighbors.pairwise import pairwise_distances

        with self._predicting():
            dataset = self._dataset(X, reset=False)
            return like_input(pairwise_distances(dataset, *self._centres_and_metric(), device=self.device), X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self: Any) -> int:
        return len(self._centres_and_metric()[0])
