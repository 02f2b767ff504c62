"""The promises that hold for every estimator."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.utils._test_common.instance_generator import PER_ESTIMATOR_XFAIL_CHECKS
from sklearn.utils.estimator_checks import check_estimator

import gpuclust
from gpuclust.catalogue import ESTIMATORS

CLUSTERERS = [name for name in ESTIMATORS if name != "ValueDifferenceEncoder"]
pytestmark = pytest.mark.filterwarnings("ignore:Affinity propagation did not converge", "ignore:A grid .* too coarse")
X, Y = make_blobs(600, 3, centers=4, cluster_std=0.4, random_state=1)


def make(name, device="cpu"):
    model = getattr(gpuclust, name)()
    wanted = {"random_state": 0, "device": device}
    if name == "AutoCluster":  # scikit-learn's checks pass a row of zeros, which its default, cosine, refuses.
        wanted["metric"] = "euclidean"
    return model.set_params(**{key: value for key, value in wanted.items() if key in model.get_params()})


def public_arrays(model):
    return {key: value for key, value in vars(model).items() if key.endswith("_") and isinstance(value, np.ndarray)}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_scikit_learn_checks(name):
    excused = {kind.__name__: checks for kind, checks in PER_ESTIMATOR_XFAIL_CHECKS.items()}.get(name)
    check_estimator(make(name), expected_failed_checks=excused)


@pytest.mark.parametrize("name", CLUSTERERS)
def test_saved_and_pickled_models_are_whole(name, tmp_path):
    model = make(name).fit(X, Y)
    model.save(tmp_path / "model.npz")
    for copy in (gpuclust.load(tmp_path / "model.npz", device="cpu"), pickle.loads(pickle.dumps(model))):
        assert copy.get_params() == model.get_params()
        np.testing.assert_equal(public_arrays(copy), public_arrays(model))
        if hasattr(model, "predict"):
            np.testing.assert_array_equal(copy.predict(X + 0.01), model.predict(X + 0.01))


@pytest.mark.parametrize("name", [name for name in CLUSTERERS if hasattr(make(name), "predict")])
def test_changing_the_input_afterwards_leaves_the_model_alone(name):
    rows = X.copy()
    expected, model = make(name).fit(X, Y).predict(X + 0.01), make(name).fit(rows, Y)
    rows[:] = 0
    np.testing.assert_array_equal(model.predict(X + 0.01), expected)


@pytest.mark.parametrize("name", CLUSTERERS)
def test_thread_count_changes_no_bit_and_input_is_untouched(name):
    rows, classes = make_blobs(1500, 8, centers=5, cluster_std=0.15, random_state=2)
    rows.flags.writeable = False
    fitted = []
    for threads in (1, 3):
        with gpuclust.config_context(threads=threads):
            model = make(name).fit(rows, classes)
            fitted.append(public_arrays(model) or {"graph": model.transform(rows).toarray()})
    assert fitted[0]
    np.testing.assert_equal(*fitted)


@pytest.mark.parametrize("name", CLUSTERERS)
def test_nan_is_named_and_leaves_the_model_whole(name):
    model = make(name).fit(X, Y)
    before, spoilt = public_arrays(model), X[:, :2].copy()
    spoilt[-1, 1] = np.nan
    with pytest.raises(ValueError, match=r"(?i)row 599.*NaN"):
        model.fit(spoilt, Y)
    np.testing.assert_equal(public_arrays(model), before)
    assert model.n_features_in_ == 3
    with pytest.raises(ValueError, match=r"no rows|0 sample"):
        clone(model).fit(X[:0], Y[:0])
