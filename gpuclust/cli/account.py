"""What a run tells of its input: the files, columns, id and rows that it used, and those that it left out."""

import os
from collections.abc import Iterable
from itertools import islice

from gpuclust.cli.inputs import Input
from gpuclust.io.shards import listing

SHOWN = 5


def account_of(source: Input) -> list[str]:
    shards, record = source.shards, source.record()
    files = _some(str(shard.file) for shard in islice(shards.all, SHOWN)) + _more(len(shards.all))
    lines = [f"Files: {files}."]
    if shards.passed_over:
        here = os.getcwd() + os.sep
        passed = (f"{path.removeprefix(here)} ({reason})" for path, reason in shards.passed_over.items())
        lines += [f"Files left out: {_some(passed)}{_more(len(shards.passed_over))}."]
    if record["columns"]:
        remarks = ["no header"] * (not shards.has_names) + ["standardized"] * (source.scaling is not None)
        lines += [f"Columns: {listing(source.features)}{_in_brackets(remarks)}."]
    elif source.scaling:
        lines += ["Columns: all (standardized)."]
    if left_out := record["left_out"]:
        reasons = (f"{name!r} ({reason})" for name, reason in left_out.items())
        lines += [f"Columns left out: {_some(reasons, 4 * SHOWN)}{_more(len(left_out), 4 * SHOWN)}."]
    lines += [_id_line(source)]
    if texts := source.texts:
        where = [f"column {texts.column!r}"] * (texts.column is not None) + [str(texts.file)] * (texts.file is not None)
        lines += [f"Texts: {' of '.join(where)}."]
    if source.skip_invalid:
        lines += [f"Invalid rows left out: {record['invalid_rows']:,} of {shards.rows:,}."]
    return lines


def _id_line(source: Input) -> str:
    if source.id_column is None:
        return "Id: the row number, from 0."
    if source.all_ids.repeat:
        return f"Id: {source.id_column!r}, whose values repeat or are missing, so the results also have `row`."
    return f"Id: {source.id_column!r}."


def _some(texts: Iterable[str], count: int = SHOWN) -> str:
    return ", ".join(islice(texts, count))


def _more(total: int, count: int = SHOWN) -> str:
    return f" and {total - count:,} more" if total > count else ""


def _in_brackets(remarks: list[str]) -> str:
    return f" ({', '.join(remarks)})" if remarks else ""
