import numpy as np
import pytest
import scipy.sparse


@pytest.fixture
def texts():
    """texts(n, d, topics) gives a CSR matrix like TF-IDF, and each row's topic."""

    def make(n, d=400, topics=4, words=12, seed=0):
        random = np.random.default_rng(seed)
        topic = random.integers(topics, size=n)
        own = topic[:, None] * (d // topics) + random.zipf(1.4, (n, words)) % (d // topics)
        columns = np.where(random.random((n, words)) < 0.7, own, random.integers(d, size=(n, words)))
        entries = random.uniform(0.2, 1, n * words), (np.repeat(np.arange(n), words), columns.ravel())
        return scipy.sparse.csr_matrix(entries, (n, d)), topic

    return make
