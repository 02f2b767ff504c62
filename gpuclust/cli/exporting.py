"""Writing a run's rows to a file or a folder of shards, which appears whole or not at all."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from gpuclust.atomic import atomic_write
from gpuclust.cli.chosen_rows import Cursor, chosen_rows
from gpuclust.cli.drafts import drafting, naming_full_disk
from gpuclust.cli.folder import SUCCESS, identity, run_files
from gpuclust.cli.runs import Run
from gpuclust.io.write_rows import WRITERS
from gpuclust.progress import progress_bar
from gpuclust.storage.paths import AnyPath, Location, RemotePath, as_path

SUFFIXES = {".parquet": "parquet", ".pq": "parquet", ".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
SHARD_NAME = re.compile(rf"part-\d{{5,}}\.({'|'.join(WRITERS)})")
SHARD_ROWS = 1_000_000


def export(
    run: Location,
    destination: Location,
    *,
    format: str | None = None,
    shard_rows: int | None = None,
    all_rows: bool = False,
    overwrite: bool = False,
    moved_input: str | Sequence[str] | None = None,
    verbose: bool = False,
) -> int:
    """Write the input rows of a finished command, with all their columns, and return how many were written.

    They are the rows that `dedup` or `sample` kept, or all the rows of a fit with their labels.

    Parameters
    ----------
    run
        The command's output folder.
    destination
        A .parquet, .csv or .jsonl file, or else a folder for shards. It may be in an object store.
    format
        "parquet", "csv" or "jsonl". By default the suffix tells, and shards are Parquet.
    shard_rows
        The rows in each shard; by default a million. With it, `destination` is a folder whatever its name.
    all_rows
        Write the rows that were not kept too, and a column `keep`.
    overwrite
        Replace the file, or the shards of an earlier export.
    moved_input
        Where the run's input is now, if it was moved.
    """
    return write_export(Run(run, moved_input), destination, format, shard_rows, all_rows, overwrite, verbose)


def write_export(
    run: Run,
    destination: Location,
    format: str | None,
    shard_rows: int | None,
    all_rows: bool,
    overwrite: bool,
    verbose: bool,
) -> int:
    target = as_path(destination)
    if format is not None and format not in WRITERS:
        raise ValueError(f"The format must be one of {', '.join(WRITERS)}, not {format!r}.")
    if shard_rows is not None and shard_rows < 1:
        raise ValueError(f"A shard must have at least one row, not {shard_rows}.")
    suffix = Path(target.name).suffix.lower()
    implied = SUFFIXES.get(suffix)
    if format and implied and format != implied:
        raise ValueError(f"{target} is named as {implied}, but the format is {format}.")
    is_folder = shard_rows is not None or str(destination).endswith("/") or not suffix[1:2].isalpha()
    if not (is_folder or format or implied):
        raise ValueError(f"Cannot write {suffix} files; end the name in .parquet, .csv or .jsonl, or in / for shards.")
    for folder in run.record["input"].get("folders", ()):
        if _lies_in(target, folder):
            raise ValueError(
                f"{target} is inside the input folder {folder}, whose rows would then be read twice; choose another."
            )
    job = _Export(run, format or implied or "parquet", all_rows, overwrite, verbose)
    return job.to_shards(target, shard_rows or SHARD_ROWS) if is_folder else job.to_file(target)


def _lies_in(path: AnyPath, folder: str) -> bool:
    if isinstance(path, RemotePath):
        return f"{path}/".startswith(f"{folder}/")
    return path.resolve().is_relative_to(Path(folder).resolve())


@dataclass
class _Export:
    run: Run
    format: str
    all_rows: bool
    overwrite: bool
    verbose: bool

    def to_file(self, path: AnyPath) -> int:
        if path.is_dir():
            raise ValueError(f"{path} is a folder; end its name in / to write shards there.")

        def check() -> None:
            self._require_replaceable([path] if path.exists() else [])

        check()
        with naming_full_disk(path), _whole_file(path) as file, self._rows() as (rows, count):
            self._write(file, rows, count)
            self._require_unchanged()
            check()
        return count

    def to_shards(self, folder: AnyPath, shard_rows: int) -> int:
        with drafting(folder) as draft:
            earlier = self._earlier_shards(folder)
            with self._rows() as (rows, count):
                for number in range(max(-(-count // shard_rows), 1)):
                    name = f"part-{number:05}.{self.format}"
                    with (draft.workspace / name).open("wb") as file:
                        self._write(file, rows, shard_rows)
                    draft.store(name, earlier)
            (draft.workspace / SUCCESS).touch()
            draft.store(SUCCESS, earlier)
            self._require_unchanged()
            draft.commit(self._earlier_shards(folder))
        return count

    @contextmanager
    def _rows(self) -> Iterator[tuple[Cursor, int]]:
        """`chosen_rows`, under a progress bar."""
        rows, count = chosen_rows(self.run, self.all_rows)
        with progress_bar("Exporting", count, self.verbose) as advance:
            rows.on_rows = advance
            yield rows, count

    def _write(self, file: BinaryIO, rows: Cursor, count: int) -> None:
        WRITERS[self.format](file, rows.schema, rows.pieces(count))

    def _earlier_shards(self, folder: AnyPath) -> list[str]:
        """The files of an earlier export, _SUCCESS first. Any other file would be read along with the new shards."""
        names = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
        for name in names:
            if name != SUCCESS and not SHARD_NAME.fullmatch(name):
                raise ValueError(f"{folder} holds {name}, which is not from an export; choose an empty folder.")
        self._require_replaceable([folder / name for name in reversed(names)])
        return names

    def _require_replaceable(self, paths: Sequence[AnyPath]) -> None:
        run = self.run
        own = [run.folder / name for name in run_files(run.record)]
        read = {identity(path) for path in (*own, *(shard.file.url for shard in run.source.shards.all))}
        for path in paths:
            if identity(path) in read - {None}:
                raise ValueError(f"{path} is an input or a result of the run, and would be replaced; choose another.")
        if paths and not self.overwrite:
            raise ValueError(f"{paths[0]} exists; choose another name, or add --overwrite.")

    def _require_unchanged(self) -> None:
        self.run.source.require_unchanged()
        self.run.require_unchanged()


@contextmanager
def _whole_file(path: AnyPath) -> Iterator[BinaryIO]:
    if isinstance(path, RemotePath):
        with tempfile.TemporaryDirectory(prefix="gpuclust-") as folder:
            with (copy := Path(folder, path.name)).open("wb") as file:
                yield file
            path.upload(copy)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(f"Cannot write to {path.parent}: permission denied.")
    with atomic_write(path) as draft:
        yield draft
