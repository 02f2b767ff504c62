import pytest


@pytest.fixture(scope="module")
def proxy():
    from tests.io.proxy import proxied_store

    with proxied_store() as running:
        yield running
