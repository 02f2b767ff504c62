"""From a path, folder, glob or URL to all the files that it stands for, in order."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatch
from glob import has_magic
from typing import Any, NamedTuple

import fsspec
from fsspec.implementations.local import LocalFileSystem

from gpuclust.errors import import_extra
from gpuclust.io.locations import File, FileError, natural_key
from gpuclust.io.urls import describe_error, redact
from gpuclust.storage.retries import is_web, may_pass, with_retries

HIDDEN, LINKED_TWICE = "hidden", "a link to what is read already"
# Such as .git, and the folders that Python, macOS, Hadoop, Spark and table formats keep for themselves.
HIDDEN_FOLDER = re.compile(r"\..*|__pycache__|__MACOSX|_(temporary|logs|delta_log|spark_metadata|impala_\w+)")


class Listing(NamedTuple):
    files: list[File]  # in natural order
    folder: str | None  # the folder, or the fixed start of the glob; None if one file was named
    passed_over: dict[str, str]  # the reason for each path


def list_files(location: str, storage_options: Mapping[str, Any]) -> Listing:
    if location.startswith(("s3://", "s3a://")):
        import_extra("s3fs", "s3")
    shown, is_url = redact(location), "://" in location
    try:
        system, path = fsspec.url_to_fs(location, **storage_options)
        system.invalidate_cache()
        if info := _file_info(system, path):
            return Listing([File.at(system, path, info)], None, {})
        is_folder = system.isdir(path)
        is_glob = not is_folder and has_magic(redact(path))
        listing = _search(system, path, is_glob) if is_folder or is_glob else None
    except (ImportError, FileError):
        raise
    except Exception as error:
        # A traceback would print the cause, which may quote the whole URL.
        raise OSError(f"Cannot read {shown}: {describe_error(error, location)}.") from (None if is_url else error)
    if listing is None or (is_glob and not listing.files):
        absent = "does not exist, or access to it is denied" if shown.startswith("http") else "does not exist"
        raise FileNotFoundError(f"{shown} {'matches no files' if is_glob else absent}.")
    return listing


def _file_info(system: Any, path: str) -> dict[str, Any] | None:
    """None unless it is a file. fsspec's `isfile` would say no when a store is busy, forbidden or out of reach."""
    if not system.async_impl:
        return dict(system.info(path)) if system.isfile(path) else None
    try:
        info = dict(with_retries(system, lambda: system.info(path)))
    except FileNotFoundError as error:
        if is_web(system) and may_pass(error):
            raise ConnectionError(str(error.__cause__)) from None
        return None
    except PermissionError:
        # With access to one prefix alone, S3 answers so for a key that is absent, as a folder's or a glob's is.
        if has_magic(path) or system.isdir(path):
            return None
        raise
    return info if info["type"] == "file" else None


def _search(system: Any, path: str, is_glob: bool) -> Listing:
    folder = re.split(r"[*?[]", path)[0].rpartition("/")[0] if is_glob else path.rstrip("/")
    pattern = path[len(folder) + 1 :].split("/") if is_glob else []
    passed_over: dict[str, str] = {}
    if isinstance(system, LocalFileSystem):
        found: dict[str, Any] = dict.fromkeys(_local_files(folder, pattern, passed_over))
    else:
        found = _remote_files(system, path, is_glob)
        if not any(map(_asks_for_hidden, pattern)):
            for name in list(found):
                if any(map(HIDDEN_FOLDER.fullmatch, name[len(folder) :].split("/")[:-1])):
                    passed_over[name] = HIDDEN
                    del found[name]
    files = [File.at(system, name, found[name]) for name in sorted(found, key=natural_key)]
    return Listing(files, folder, passed_over)


def _asks_for_hidden(glob_part: str) -> bool:
    return glob_part.startswith((".", "_")) and "=" not in glob_part


def _remote_files(system: Any, path: str, is_glob: bool) -> dict[str, Any]:
    matches = system.glob(path, detail=True) if is_glob else {path: {"type": "directory"}}
    found: dict[str, Any] = {}
    for name, info in matches.items():
        found |= {name: info} if info["type"] == "file" else system.find(name, detail=True)
    return {name: info for name, info in found.items() if not name.endswith(("/", "_$folder$"))}


def _local_files(root: str, pattern: Sequence[str], passed_over: dict[str, str]) -> list[str]:
    """fsspec and glob do not follow all links, and say nothing of a folder that they may not list."""
    visited: set[tuple[str, int]] = set()
    links: list[tuple[str, Sequence[str]]] = []

    def walk(folder: str, parts: Sequence[str]) -> Iterator[str]:
        """The files below `folder` that match `parts`, or lie in a folder that does. Links are left in `links`."""
        if (key := (os.path.realpath(folder), len(parts))) in visited:
            return
        visited.add(key)
        part = parts[0] if parts else "**"
        if part == "**" and parts[1:]:
            yield from walk(folder, parts[1:])
        for entry in sorted(os.scandir(folder or "/"), key=lambda entry: entry.name):
            if not fnmatch(entry.name, part):
                continue
            path, is_folder = f"{folder}/{entry.name}", entry.is_dir()
            rest = parts if part == "**" else parts[1:]
            if is_folder and HIDDEN_FOLDER.fullmatch(entry.name) and not _asks_for_hidden(part):
                passed_over[path] = HIDDEN
            elif not is_folder and parts[1:]:
                continue
            elif entry.is_symlink():
                links.append((path, rest))
            else:
                yield from walk(path, rest) if is_folder else [path]

    # Links come last, so that a file that has two names is read once, under its own.
    found = dict.fromkeys(walk(root, pattern) if os.path.isdir(root or "/") else ())
    targets = set(map(os.path.realpath, found)) if links else set()
    for link, rest in links:  # Walking a linked folder may add to them.
        if not os.path.exists(link):
            if not posixpath.basename(link).startswith("."):
                raise FileError(f"{link} is a link to {os.readlink(link)}, which does not exist.")
            continue
        paths = walk(link, rest) if os.path.isdir(link) else [link]
        new = {real: path for path in paths if (real := os.path.realpath(path)) not in targets}
        if not new and os.path.realpath(link) in targets | {folder for folder, _ in visited}:
            passed_over[link] = LINKED_TWICE
        targets.update(new)
        found.update(dict.fromkeys(new.values()))
    return list(found)
