"""A Dask cluster on this machine, with a worker for each GPU."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from gpuclust.config import thread_count
from gpuclust.errors import import_extra

LOOPBACK = "127.0.0.1"


@contextmanager
def gpu_workers() -> Iterator[Any]:
    """A client whose workers each see one of this process's GPUs as their device 0, and share its threads."""
    count = import_module("gpuclust.backend.cuda.device").count_gpus()
    distributed = import_extra("distributed", "dask")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    cards = visible.split(",")[:count] if visible else map(str, range(count))
    # Whoever reaches a scheduler can run code on it, so only the holders of a throwaway certificate may connect.
    security = distributed.Security.temporary()
    private = {"host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0", "protocol": "tls", "security": security}
    shared = {**private, "nthreads": max(thread_count() // count, 1)}
    workers = {
        number: {"cls": distributed.Nanny, "options": {**shared, "env": {"CUDA_VISIBLE_DEVICES": card.strip()}}}
        for number, card in enumerate(cards)
    }
    scheduler = {"cls": distributed.Scheduler, "options": {**private, "port": 0, "dashboard": False}}
    with (
        distributed.SpecCluster(workers, scheduler=scheduler, security=security) as cluster,
        distributed.Client(cluster, set_as_default=False, security=security) as client,
    ):
        client.wait_for_workers(count)
        yield client
