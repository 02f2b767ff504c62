import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs

from gpuclust.cli.main import main


@pytest.fixture
def markup():
    return "</script><img src=x onerror=\"document.title='ran'\"> <b>{{ 7*7 }}</b> &amp; <!-- né 猫"


@pytest.fixture
def table(markup):
    """Three blobs of 150, 100 and 50 rows, with ids that a JavaScript number would round."""
    X, classes = make_blobs([150, 100, 50], centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    texts = [f"{('apple', 'boat', markup)[label]} {row}" for row, label in enumerate(classes)]
    return pd.DataFrame({"key": 2**53 + 1 + np.arange(300), "<i>x</i>": X[:, 0], "y": X[:, 1], "note": texts})


@pytest.fixture
def out(table, tmp_path):
    table.to_parquet(rows := tmp_path / "rows.parquet")
    assert main(["kmeans", rows, "-k", 3, "--id", "key", "-o", tmp_path / "out", "-q"]) == 0
    return tmp_path / "out"


@pytest.fixture
def data_of():
    """The data inside a folder's report."""

    def read(folder):
        page = (folder / "report.html").read_text("utf-8")
        return json.loads(re.search(r'<script id="data" type="application/json">(.*?)</script>', page)[1])

    return read
