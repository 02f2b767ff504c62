"""Recording which of several equivalent implementations (routes) of a job runs.

Each backend's `tuning.py` holds its thresholds and the pure functions that prefer a route. Their callers pass the
preference through `take_route`. To see the routes of a run:

    logging.basicConfig(); logging.getLogger("gpuclust.routes").setLevel(logging.DEBUG)
"""

import logging
from collections.abc import Collection

LOG = logging.getLogger("gpuclust.routes")

# Job -> route, for tests and benchmarks. It is no context variable, because the pool's threads must see it too.
FORCED: dict[str, str] = {}


def take_route(job: str, preferred: str, possible: Collection[str]) -> str:
    """The route to run, which is logged: the forced one if it is `possible` on this input, else the preferred one."""
    forced = FORCED.get(job, preferred)
    route = forced if forced in possible else preferred
    LOG.debug("%s: %s", job, route)
    return route
