import numpy as np
import pytest
import sklearn.metrics.cluster as theirs

from gpuclust import metrics

RANDOM = np.random.default_rng(0)
TRUE = RANDOM.integers(6, size=500)
PRED = np.where(RANDOM.random(500) < 0.7, TRUE // 2, RANDOM.integers(-1, 9, 500))


@pytest.mark.parametrize("labels", [(TRUE, PRED), (TRUE, TRUE * 0), (TRUE * 0, TRUE), (TRUE, range(500)), ([], [])])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("homogeneity_score", {}),
        ("completeness_score", {}),
        ("v_measure_score", {"beta": 0.3}),
        ("homogeneity_completeness_v_measure", {}),
        ("adjusted_rand_score", {}),
        ("adjusted_mutual_info_score", {}),
    ],
)
def test_values_are_scikit_learn_s(name, options, labels):
    assert getattr(metrics, name)(*labels, **options) == pytest.approx(
        getattr(theirs, name)(*labels, **options), abs=1e-9
    )


def test_noise_can_be_left_out():
    expected = theirs.v_measure_score(TRUE[PRED >= 0], PRED[PRED >= 0])
    assert metrics.v_measure_score(TRUE, PRED, noise="exclude") == pytest.approx(expected)


@pytest.mark.parametrize("sparse", [False, True])
def test_mutual_information_of_a_contingency_matrix(sparse):
    table = metrics.contingency_matrix(TRUE, PRED, sparse=sparse)
    assert metrics.mutual_info_score(None, None, contingency=table) == pytest.approx(
        theirs.mutual_info_score(TRUE, PRED)
    )


def test_every_name_of_scikit_learn_is_there():
    # scikit-learn 1.8 deprecated `entropy`.
    assert all(callable(getattr(metrics, name)) for name in theirs.__all__ if name != "entropy")
