"""The results of one run, which appear in their folder together or not at all. folder.py has the protocol."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import numpy as np

import gpuclust
from gpuclust.cli.drafts import drafting
from gpuclust.cli.folder import identity, read_record, run_files, taken_names
from gpuclust.cli.inputs import Input
from gpuclust.config import chosen_memory, thread_count
from gpuclust.io.locations import RECORD
from gpuclust.io.urls import redact
from gpuclust.io.write_tables import as_table, write_tables
from gpuclust.progress import COMPILING
from gpuclust.storage.mirror import LocalCopies
from gpuclust.storage.paths import Location, as_path

MODEL, GRAPH = "model.npz", "graph.npz"


class Output:
    """A context in which a run writes its files. They appear in `folder`, with run.json, if the block succeeds.

    A run replaces an earlier one of the same command, and one that `fits` a model also replaces another fit or the
    choose-k that led to it. Any other earlier run needs `overwrite`.
    """

    def __init__(
        self,
        folder: Location,
        command: str,
        source: Input | None = None,
        *,
        fits: bool = False,
        overwrite: bool = False,
    ) -> None:
        self.folder = as_path(folder)  # Its files are written at `path(name)`, never directly.
        self.command, self.source = command, source
        self.record: dict[str, Any] = {"timings": {}}  # entries of run.json
        self.protected: list[str | None] = []  # paths or URLs that are read besides the source
        self.sampled_rows: np.ndarray | None = None  # the input rows that a fit under --sample saw
        self.until_published = ExitStack()  # contexts that end well only if the files have been put in place
        self.fits, self._overwrite = fits, overwrite
        self._copies = LocalCopies()
        self._started = time.perf_counter()
        self._compiled_before = COMPILING.seconds
        self._marked_invalid = False

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._draft = stack.enter_context(drafting(self.folder))
            self.folder = self._draft.folder
            self._earlier = read_record(self.folder)
            self._earlier_files = run_files(self._earlier)
            self._held = stack.pop_all()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        with self._held, self.until_published:
            if error is not None:
                raise error
            self._publish()

    def input_file(self, location: Location) -> Path:
        """A local path to a file that the run reads besides its source, such as a model. It will not be replaced."""
        path = as_path(location)
        self.protected.append(str(path))
        return self._copies.of(path)

    def input_graph(self, location: Location) -> Path:
        """`input_file` for --graph, which takes a saved graph or the folder of `gpuclust neighbors`."""
        path = as_path(location)
        if path.is_dir() and not (path := path / GRAPH).is_file():
            raise ValueError(f"{path} does not exist; --graph takes the folder that `gpuclust neighbors` wrote.")
        return self.input_file(path)

    def reserve(self, *names: str) -> None:
        """Refuse now, before long work, if these files, or the removal of an earlier run, would destroy something."""
        files = [shard.file.url for shard in self.source.shards.all] if self.source else []
        if self.source and self.source.texts and self.source.texts.file:
            files.append(self.source.texts.file.url)
        read = {identity(path) for path in (*files, *self.protected) if path} - {None}
        for name in taken_names(self.folder, (RECORD, *names, *self._earlier_files)):
            path = self.folder / name
            if identity(path) in read:
                raise ValueError(f"{path} is an input of this run and would be replaced; choose another folder for -o.")
            if name not in self._earlier_files or (isinstance(path, Path) and path.is_dir()):
                raise ValueError(f"{path} is not from an earlier run; move it, or choose another folder for -o.")
        if self._earlier and not self._may_replace(self._earlier):
            raise ValueError(
                f"{self.folder} holds the results of {self._earlier['command']}, which {self.command} would remove; "
                "choose another folder for -o, or add --overwrite."
            )

    def path(self, name: str) -> Path:
        """Where to write the file that will be OUT/name."""
        return self._draft.workspace / name

    def write_table(self, name: str, columns: Mapping[str, Any]) -> None:
        """Write NumPy or Arrow columns as .parquet or .csv. NaN is written as a missing value."""
        write_tables(self.path(name), [as_table(columns)])

    def write_rows(self, name: str, columns: Mapping[str, Any]) -> None:
        """`write_table` for columns with an entry for each valid input row. See `Input.tables`."""
        assert self.source is not None
        write_tables(self.path(name), self.source.tables(columns))
        self._marked_invalid = True

    def write_array(self, name: str, values: np.ndarray) -> None:
        values = np.ascontiguousarray(values.astype(str) if values.dtype == object else values)
        with self.path(name).open("wb") as file:
            # np.save would report a full disk without its error number.
            np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(values))
            file.write(values.reshape(-1).view(np.uint8).data)

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        """Record the seconds that the block takes in run.json, less those spent on compiling."""
        start = time.perf_counter() - COMPILING.seconds
        yield
        self.record["timings"][stage] = round(max(time.perf_counter() - COMPILING.seconds - start, 0), 4)

    def _may_replace(self, earlier: dict[str, Any]) -> bool:
        if self._overwrite or earlier["command"] == self.command:
            return True
        # In 0.2.0, predict copied the model that it used.
        was_fit = MODEL in earlier["outputs"] and earlier["command"] != "predict"
        return self.fits and (was_fit or earlier["command"] == "choose-k")

    def _publish(self) -> None:
        if self.source and self.source.skip_invalid and not self._marked_invalid:
            self.write_table("invalid.parquet", self.source.invalid_columns())
        names = sorted(path.name for path in self._draft.workspace.iterdir())
        self.record["timings"]["compile"] = round(COMPILING.seconds - self._compiled_before, 4)
        self.record["timings"]["total"] = round(time.perf_counter() - self._started, 4)
        record = {
            "program": "gpuclust",
            "version": gpuclust.__version__,
            "command": self.command,
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            "threads": thread_count(),
            "memory": chosen_memory(),
            **({"input": self.source.record()} if self.source else {}),
            **self.record,
            "outputs": names,
        }
        self.path(RECORD).write_bytes(to_json(record, redact))
        for name in (*names, RECORD):
            self._draft.store(name, self._earlier_files)
        self.reserve(*names)
        if self.source:
            self.source.require_unchanged()
        self._draft.commit(self._earlier_files)


def to_json(value: Any, clean: Callable[[str], str] = str) -> bytes:
    """Strict JSON: a number that is not finite is text, a large array is only described, and texts pass `clean`."""

    def plain(item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic):
            return plain(item.tolist()) if item.size <= 1000 else f"an array of shape {item.shape}"
        if isinstance(item, Mapping):
            return {str(key): plain(inner) for key, inner in item.items()}
        if isinstance(item, list | tuple | range):
            return [plain(inner) for inner in item]
        if item is None or isinstance(item, int) or (isinstance(item, float) and math.isfinite(item)):
            return item
        return clean(str(item))

    return json.dumps(plain(value), indent=2).encode() + b"\n"
