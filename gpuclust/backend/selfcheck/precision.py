"""The searches that can filter in float32 before float64, both ways, whichever the card at hand prefers."""

from collections.abc import Iterator, Sequence
from functools import partial

from gpuclust.backend.protocol import Array, Backend
from gpuclust.backend.routes import FORCED
from gpuclust.backend.selfcheck import Check, kmeans, pairs


def checks(n: int) -> Iterator[Check]:
    for check in (*kmeans.search_checks(n), *pairs.search_checks(n)):
        for route in ("float64", "float32 first"):
            yield Check(f"{check.name}, {route}", partial(_on_route, check, route))


def _on_route(check: Check, route: str, backend: Backend) -> Sequence[Array]:
    FORCED["cuda precision"] = route
    try:
        return check.run(backend)
    finally:
        del FORCED["cuda precision"]
