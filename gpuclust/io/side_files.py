"""Telling a folder's shards from its side files. A file that may be a shard is read or refused, never passed over."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from fnmatch import fnmatch
from functools import cache
from glob import has_magic
from itertools import compress
from typing import Any

from gpuclust.errors import RowError
from gpuclust.io.formats import MAGIC, format_of, open_shard, why_unknown
from gpuclust.io.listing import HIDDEN, list_files
from gpuclust.io.locations import File, FileError
from gpuclust.io.manifests import unlisted_files
from gpuclust.io.options import FORMAT_OF_SUFFIX, FORMATS, TEXT_FORMATS, ReadOptions
from gpuclust.io.shard import Kind
from gpuclust.io.urls import redact
from gpuclust.storage.read_ahead import remote_map

SIDE_FILE = "a side file"
NEVER_ROWS = re.compile(
    r".*\.(md|rst|pdf|html?|docx?|ya?ml|toml|ini|cfg|conf|lock|py|pyc|ipynb|r|sh|sql|js|css|dvc"
    r"|png|jpe?g|gif|svg|webp|crc|md5|sha\d*(sum)?|sig|faiss)"
    r"|_(success|metadata|common_metadata|(started|committed)_.*)|~\$.*|thumbs\.db"
    r"|(readme|licen[cs]e|copying|notice|changelog|version|makefile|dockerfile|manifest|success|done|\w+sums)(\.txt)?",
    re.IGNORECASE,
)
# Files of these suffixes hold rows as often as they hold notes and settings.
NOTE_SUFFIXES = (".txt", ".json", ".dat", ".data")
# These seldom do, and like hidden files are told by their contents alone.
LOG_SUFFIXES = (".log", ".out", ".err", ".asc", ".index")
NOTE_NAME = re.compile(r"_.*|(.*[_.-])?(config|info|state|meta|metadata|manifest|schema|notes?|params|settings)")
# Four fractions in a row, as in a vector.
FRACTIONS = re.compile(rb"(\d[.,]\d+(e[-+]?\d+)?[\"',; \t]+-?\d*?){3}\d[.,]\d|\[\s*(-?\d+\.\d+,\s*){3}", re.IGNORECASE)
# A line of two or more numbers, perhaps after an id.
NUMBERS = re.compile(rb"([^,;|\s]*+[,;|\s]++)?([-+]?[\d.]++(e[-+]?\d+)?([,;|\s]++|$)){2,}", re.IGNORECASE)
PEEK_BYTES = 2**14
# What iCloud leaves in a file's place, and what rsync writes before it is done.
STAND_IN = re.compile(r"\.(.+)\.[A-Za-z0-9]{6}")
# An underscore sets a file or folder aside in Hadoop and Spark, but not elsewhere. A partition's key may have one.
# A dot may hide a shard on purpose, or by accident.
SET_ASIDE = re.compile(r"/_[^/=]*(/|$)|/\.[^/]*$")
# As in train-00001-of-00004 or part_1_of_4, but not day_1_of_2024.
NUMBER_OF_TOTAL = re.compile(r"((?:part|shard|chunk)[-_]?)?(\d{1,9})[-_]?of[-_]?((?(1)|0)\d{1,9})", re.IGNORECASE)

Found = list[tuple[File, str | None]]  # files with their formats


def find_shards(
    location: str, storage_options: Mapping[str, Any], options: ReadOptions
) -> tuple[Found, dict[str, str], str | None]:
    """The shards at `location`, the reason for each path that is passed over, and its URL if it is a folder."""
    listing = list_files(location, storage_options)
    if listing.folder is None:
        return [(file, options.input_format or format_of(file)) for file in listing.files], {}, None
    reasons = unlisted_files(listing) if listing.files else {}
    # A glob may ask for the very files that are otherwise passed over: .part* or *.out.
    pattern = last if has_magic(last := posixpath.basename(location)) else ""
    _require_no_stand_ins(listing.files)
    for file in listing.files:
        may_be_shard = file.suffix in FORMAT_OF_SUFFIX and not file.name.startswith("._")  # macOS keeps attributes so.
        if file.name.startswith(".") and not pattern.startswith(".") and not may_be_shard:
            reasons.setdefault(file.path, HIDDEN)
        elif NEVER_ROWS.fullmatch(file.name) and not (file.suffix and pattern.endswith(file.suffix)):
            reasons.setdefault(file.path, SIDE_FILE)
    files = [file for file in listing.files if file.path not in reasons]
    notes = _notes(files, options)
    reasons |= dict.fromkeys(notes, SIDE_FILE)
    found = [(file, options.input_format or format_of(file)) for file in files if file.path not in notes]
    aside = [file for file, _ in found if SET_ASIDE.search(file.path, len(listing.folder))]
    if 0 < len(aside) < len(found):
        raise FileError(f"{aside[0]} may be a shard or be set aside; rename it, move it, or name the files to read.")
    _require_one_format(redact(location), found)
    _require_one_total(found)
    if missing := missing_shard(found, pattern or "*"):
        raise FileError(f"{redact(location)} lacks {missing}; add it, or name the files to read.")
    passed_over = {file.url: reasons[file.path] for file in listing.files if file.path in reasons}
    folder = None if has_magic(redact(location)) else found[0][0]._replace(path=listing.folder).url
    return found, {redact(path): reason for path, reason in listing.passed_over.items()} | passed_over, folder


def missing_shard(found: Found, pattern: str = "*") -> str | None:
    """Which shard is missing, if their names tell their number. A glob's `pattern` may leave some out on purpose."""
    series = defaultdict(list)
    for file, _ in found:
        if match := NUMBER_OF_TOTAL.search(file.name):
            series[int(match[3])].append(match)
    for total, matches in series.items():
        # Several series may have one total, so each number must be as common as any other.
        counts = Counter(int(match[2]) for match in matches)
        first, expected = int(total in counts), max(counts.values())
        number = next((n for n in range(first, first + total) if counts[n] < expected), None)
        if number is None:
            continue
        name, (start, end) = matches[0].string, matches[0].span(2)
        if fnmatch(f"{name[:start]}{number:0{end - start}}{name[end:]}", pattern):
            # If neither end is there, they may count from 0 or from 1.
            return f"shard {number or f'0 or {total}'} of {total}, going by names such as {name}"
    return None


def _require_one_total(found: Found) -> None:
    """A job that is run again with another number of shards leaves the earlier ones beside its own."""
    firsts: dict[tuple[str, str], tuple[File, int]] = {}
    for file, _ in found:
        if match := NUMBER_OF_TOTAL.search(file.name):
            series = (posixpath.dirname(file.path), NUMBER_OF_TOTAL.sub("", file.name))
            first, total = firsts.setdefault(series, (file, int(match[3])))
            if total != int(match[3]):
                raise FileError(f"{first} and {file} are of different sets of shards; choose one set with a glob.")


def _require_no_stand_ins(files: list[File]) -> None:
    names = {file.name for file in files}
    for file in files:
        match = STAND_IN.fullmatch(file.name)
        if not match or match[1] in names or NEVER_ROWS.fullmatch(match[1]):
            continue
        if file.suffix == ".icloud" or file._replace(path=match[1]).suffix in FORMAT_OF_SUFFIX:
            raise FileError(f"{file} stands for {match[1]}, which is not all on this disk; download or copy it first.")


def _require_one_format(location: str, found: Found) -> None:
    known = {name: file for file, name in reversed(found) if name}
    if not found:
        raise FileError(f"{location} holds no files of a known format ({' '.join(FORMAT_OF_SUFFIX)}).")
    example = next((file.suffix for file, name in found if name), "")
    remedy = f"choose with a glob that ends in *{example}" if example else "choose with a glob"
    for file, name in found:
        if name is None:
            raise FileError(f"{why_unknown(file)}. If it is no shard, move it or {remedy}.")
    if len(known) > 1:
        suffixes = ", ".join(sorted(file.suffix or FORMATS[name][0] for name, file in known.items()))
        examples = " and ".join(sorted(file.name for file in known.values()))
        raise FileError(f"{location} holds files of several formats ({suffixes}), such as {examples}; {remedy}.")


def _notes(files: list[File], options: ReadOptions) -> set[str]:
    """The paths of the files that resemble the shards in neither name nor contents."""
    others = [file for file in files if not _is_unlikely(file)]
    shards = [file for file in others if file.suffix not in NOTE_SUFFIXES]
    shards = shards or [file for file in others if not NOTE_NAME.fullmatch(_stem(file))] or others or files
    paths = {file.path for file in shards}
    if len(paths) == len(files):
        return set()
    stems = {(posixpath.dirname(file.path), _stem(file)) for file in shards}
    patterns = {re.sub(r"\d+", "0", stem) for _, stem in stems}
    formats = {options.input_format or FORMAT_OF_SUFFIX.get(file.suffix) for file in shards}

    @cache
    def columns(file: File, name: str) -> list[str]:
        """Empty if it has no rows of numbers. A single row is more likely to be settings."""
        try:
            shard = open_shard(file, name, options)
        except (FileError, RowError):
            return []
        has_numbers = shard.listed(Kind.VECTOR) or (shard.listed(Kind.NUMBER) and shard.rows > 1)
        return shard.names if has_numbers else []

    def is_note(file: File) -> bool:
        for name in filter(None, formats if _is_unlikely(file) else formats.intersection(TEXT_FORMATS)):
            if (names := columns(file, name)) and names == columns(shards[0], name):
                return False
        if _is_unlikely(file):
            return not _starts_with_rows(file, FRACTIONS.search)
        if (posixpath.dirname(file.path), _stem(file)) in stems:
            # It may describe the shard of the same name, as part_0.txt does part_0.npy.
            return not _starts_with_rows(file, lambda line: NUMBERS.fullmatch(line) or FRACTIONS.search(line))
        if re.sub(r"\d+", "0", _stem(file)) in patterns:
            return False
        return bool(NOTE_NAME.fullmatch(_stem(file))) or not FRACTIONS.search(_start(file))

    rest = [file for file in files if file.path not in paths]
    verdicts = map(is_note, rest) if files[0].local_path else remote_map(is_note, rest)
    return {file.path for file in compress(rest, verdicts)}


def _is_unlikely(file: File) -> bool:
    return file.suffix in LOG_SUFFIXES or file.name.startswith(".")


def _starts_with_rows(file: File, is_row: Callable[[bytes], object]) -> bool:
    """Whether it starts as a binary shard does, or most of its first lines are rows."""
    lines = (start := _start(file)).splitlines()
    return start.startswith(tuple(MAGIC)) or 2 * len(list(filter(is_row, lines))) > len(lines)


def _start(file: File) -> bytes:
    with file.open() as stream:
        return stream.read(PEEK_BYTES)


def _stem(file: File) -> str:
    return file.name.lower().removesuffix(file.compression).removesuffix(file.suffix)
