"""Repeating requests over HTTP, whose fsspec file system never does. Those of S3, GCS and Azure have their own."""

import random
import time
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")

ATTEMPTS = 6
FIRST_WAIT_SECONDS = 0.1
PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


def is_web(system: Any) -> bool:
    return "http" in system.protocol


def with_retries(system: Any, request: Callable[[], Result]) -> Result:
    """The result of `request`, made again after throttling or a dropped connection, with growing random waits."""
    for attempt in range(ATTEMPTS - 1 if is_web(system) else 0):
        try:
            return request()
        except Exception as error:
            if not may_pass(error):
                raise
        time.sleep(FIRST_WAIT_SECONDS * 2**attempt * random.uniform(0.5, 1.5))
    return request()


def may_pass(error: BaseException) -> bool:
    """Whether the same request over HTTP may succeed later."""
    import aiohttp

    cause = error.__cause__ if isinstance(error, FileNotFoundError) else error  # fsspec calls any failure "not found".
    if isinstance(cause, aiohttp.ClientResponseError):
        return cause.status in PASSING_STATUSES
    return isinstance(cause, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError | TimeoutError)
