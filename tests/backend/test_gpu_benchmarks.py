"""The GPU benchmarks that need no peer run to their end, on tiny inputs."""

import numpy as np
import pytest
from sklearn.datasets import make_blobs


@pytest.mark.parametrize(
    ("part", "pattern", "lines"), [("methods", "Real: (k-means, k=100|n|A|U|d)", 5), ("routes", "", 14)]
)
@pytest.mark.large
@pytest.mark.filterwarnings("ignore")
def test_on_the_emulator(emulator, monkeypatch, tmp_path, capsys, part, pattern, lines):
    from benchmarks.gpu import common, methods, routes
    from tests.emulator import stand_in

    def embeddings(n, d, *_):
        return stand_in.asarray(make_blobs(120, min(d, 16), random_state=0)[0] / 10)

    for module in (common, routes):
        monkeypatch.setattr(module, "cupy", stand_in)
    monkeypatch.setattr(routes, "embeddings", embeddings)
    np.save(tmp_path / "rows.npy", embeddings(120, 16).get())
    status = {"methods": methods, "routes": routes}[part].main([pattern, "--rows", str(tmp_path / "rows.npy")])
    printed = capsys.readouterr().out
    assert (status, printed.count("\n")) == (0, 1 + lines), printed
