"""Folders in which a log or a list says which files hold the rows. The others are stale, or are no data."""

import json
import posixpath
import re
from collections.abc import Collection, Iterator
from typing import Any
from urllib.parse import unquote

from fsspec.implementations.local import LocalFileSystem, make_path_posix

from gpuclust.errors import import_extra
from gpuclust.io.listing import Listing
from gpuclust.io.locations import READY, RECORD, File, FileError, files_of_run
from gpuclust.io.urls import redact

# The entry that marks the folder of each table format whose log we cannot read.
LOGS = {
    ".hoodie": "an Apache Hudi table",
    "_spark_metadata": "the output of Spark Structured Streaming",
    "_versions": "a Lance dataset",
    "_orc_acid_version": "a Hive ACID table",
}
OWN_RESULT = "a result of an earlier run"
DELTA_FEATURES_THAT_CHANGE_ROWS = {"deletionVectors", "columnMapping"}
# A table's files lie in folders of such names, below the one that has the log.
INSIDE_TABLE = re.compile(r".*=.*|data|bucket-\d+")


def unlisted_files(listing: Listing) -> dict[str, str]:
    """The paths that a manifest rules out, each with the reason."""
    system = listing.files[0].system
    listed = {file.path for file in listing.files}
    reasons: dict[str, str] = {}
    for folder, names in _folders(system, listing):
        if READY in names or f"{folder}/{READY}" in listed:
            raise FileError(
                f"gpuclust has not finished moving its results into {redact(folder)}; "
                "wait, or if it was killed, run its command again."
            )
        if "_delta_log" in names:
            live, reason = _live_delta_files(system, folder), "not in the Delta table's current version"
        elif kind := _unreadable_table(system, folder, names):
            raise _refusal(folder, kind)
        elif "state.json" in names and (live := _saved_dataset_files(system, folder, names)):
            reason = "not listed in the dataset's state.json"
        else:
            if "dataset_info.json" in names:
                caches = (name for name in names if re.fullmatch(r"cache-.*\.arrow", name))
                reasons |= {f"{folder}/{name}": "a cache of Hugging Face datasets" for name in caches}
            if RECORD in names:
                results = files_of_run(system.cat_file(f"{folder}/{RECORD}"))
                reasons |= {f"{folder}/{name}": OWN_RESULT for name in results}
            continue
        reasons |= {file.path: reason for file in _below(listing.files, folder) if file.path not in live}
    return reasons


def require_no_stale_files(files: list[File]) -> None:
    """Check files that were named one by one, as a shell expands table/*.parquet. All may be of one old version."""
    folder = posixpath.commonpath([posixpath.dirname(file.path) for file in files])
    reasons = unlisted_files(Listing(files, folder, {}))
    stale = [file for file in files if reasons.get(file.path, OWN_RESULT) != OWN_RESULT]
    if 0 < len(stale) < len(files):
        raise FileError(f"{stale[0]} is {reasons[stale[0].path]}; give the folder instead of its files.")


def _below(files: list[File], folder: str) -> list[File]:
    return [file for file in files if file.path.startswith(f"{folder}/")]


def _folders(system: Any, listing: Listing) -> Iterator[tuple[str, set[str]]]:
    """Each folder that may have a manifest of the listed files, with the names in it."""
    top = listing.folder or ""
    while INSIDE_TABLE.fullmatch(posixpath.basename(top)):
        top = posixpath.dirname(top)
    folders = set()
    for file in listing.files:
        folder = posixpath.dirname(file.path)
        while len(folder) >= len(top) and folder not in folders:
            folders.add(folder)
            folder = posixpath.dirname(folder)
    for folder in sorted(filter(None, folders)):
        try:
            yield folder, _names(system, folder)
        except OSError:
            continue  # Access may be granted to a prefix, and not to the folder above it.


def _names(system: Any, folder: str) -> set[str]:
    return {posixpath.basename(path.rstrip("/")) for path in system.ls(folder, detail=False)}


def _unreadable_table(system: Any, folder: str, names: Collection[str]) -> str | None:
    if "metadata" in names and any(".metadata.json" in name for name in _names(system, f"{folder}/metadata")):
        return "an Apache Iceberg table"
    if all(name in names for name in ("snapshot", "manifest", "schema")):
        return "an Apache Paimon table"
    if any(re.fullmatch(r"ducklake-.*\.parquet", name) for name in names):
        return "a DuckLake table"
    return next((kind for marker, kind in LOGS.items() if marker in names), None)


def _refusal(folder: str, kind: str) -> FileError:
    return FileError(
        f"{redact(folder)} is {kind}, whose files may hold deleted or replaced rows; "
        "export its current rows to Parquet with its own tools."
    )


def _live_delta_files(system: Any, folder: str) -> set[str]:
    if not isinstance(system, LocalFileSystem):
        raise _refusal(folder, "a remote Delta Lake table")
    try:
        deltalake = import_extra("deltalake", "delta")
    except ImportError as error:
        raise ImportError(f"{folder} is a Delta Lake table. {error}") from None
    try:
        table = deltalake.DeltaTable(folder)
        protocol, files = table.protocol(), table.get_add_actions().column("path").to_pylist()
    except Exception as error:
        raise _refusal(folder, "a Delta Lake table with a log that cannot be read") from error
    if protocol.min_reader_version == 2 or DELTA_FEATURES_THAT_CHANGE_ROWS & set(protocol.reader_features or ()):
        raise _refusal(folder, "a Delta Lake table with deletion vectors or column mapping")
    live = {make_path_posix(f"{folder}/{unquote(name)}") for name in files}
    if missing := [path for path in live if not system.exists(path)]:
        raise FileError(f"The Delta Lake table {folder} lacks {min(missing)}, which its log lists.")
    return live


def _saved_dataset_files(system: Any, folder: str, names: Collection[str]) -> set[str]:
    """The files of a Hugging Face dataset from `save_to_disk`; none if state.json is something else."""
    try:
        listed = [entry["filename"] for entry in json.loads(system.cat_file(f"{folder}/state.json"))["_data_files"]]
    except (ValueError, LookupError, TypeError):
        return set()
    if missing := [name for name in listed if name not in names]:
        raise FileError(f"{redact(folder)} lacks {missing[0]}, which its state.json lists.")
    return {f"{folder}/{name}" for name in listed}
