"""One writer at a time for a folder in an object store, which has no lock that ends with its holder's process.

The holder keeps rewriting a small object. A newcomer watches it: if it changes, the holder lives; if it stays the
same for EXPIRY_SECONDS, the holder has died and the newcomer takes over. No clocks are compared.
"""

import threading
import time
import uuid
from contextlib import suppress
from itertools import count
from typing import Self

from gpuclust.storage.paths import RemotePath

RENEWAL_SECONDS, EXPIRY_SECONDS = 2.0, 10.0


class Lease:
    """A context that holds the object `path`. A live holder is waited for only `wait_seconds`."""

    def __init__(self, path: RemotePath, wait_seconds: float = 0) -> None:
        self._path, self._wait_seconds = path, wait_seconds
        self._token = uuid.uuid4().hex.encode()
        self._is_lost = False
        self._ended = threading.Event()
        self._renewer = threading.Thread(target=self._renew, name="gpuclust-lease", daemon=True)

    def __enter__(self) -> Self:
        self._wait_until_free()
        # Of two that take over at once, the later write wins.
        if not self._read().startswith(self._token):
            raise self._refusal()
        self._renewer.start()
        return self

    def __exit__(self, *_error: object) -> None:
        self._ended.set()
        self._renewer.join()
        with suppress(OSError):  # It will expire.
            if self._read().startswith(self._token):
                self._path.unlink()

    def require_held(self, ask: bool = False) -> None:
        """Refuse to go on if another writer took over, as last seen or, with `ask`, as the store says now."""
        self._is_lost = self._is_lost or (ask and not self._read().startswith(self._token))
        if self._is_lost:
            raise ValueError(f"Another run took over {self._path.parent} while this one was stalled or cut off.")

    def _wait_until_free(self) -> None:
        started = changed = time.monotonic()
        seen = self._read()
        while True:
            if not seen:
                with suppress(FileExistsError):
                    self._path.write_bytes(self._token, only_if_new=True)
                return
            if time.monotonic() - changed >= EXPIRY_SECONDS:
                self._path.write_bytes(self._token)
                return
            time.sleep(RENEWAL_SECONDS / 8)
            before, seen = seen, self._read()
            if seen and seen != before:
                changed = time.monotonic()
                if changed - started >= self._wait_seconds:
                    raise self._refusal()

    def _renew(self) -> None:
        for renewal in count():
            if self._ended.wait(RENEWAL_SECONDS) or self._is_lost:
                return
            with suppress(OSError, ValueError):  # The next renewal may succeed.
                self.require_held(ask=True)
                self._path.write_bytes(b"%s %d" % (self._token, renewal))

    def _read(self) -> bytes:
        with suppress(FileNotFoundError):
            return self._path.read_bytes()
        return b""

    def _refusal(self) -> ValueError:
        return ValueError(f"Another run is writing to {self._path.parent}; wait for it to end, or use another folder.")
