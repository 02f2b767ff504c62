"""The searches that can filter in float32 before float64, both ways, whichever the card at hand prefers."""

from collections.abc import Iterator
from functools import partial

from gpuclust.backend.selfcheck import Check, kmeans, on_route, pairs


def checks(n: int) -> Iterator[Check]:
    for check in (*kmeans.search_checks(n), *pairs.search_checks(n)):
        for route in ("float64", "float32 first"):
            yield Check(f"{check.name}, {route}", partial(on_route, "cuda precision", route, check.run))
