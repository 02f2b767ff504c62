"""Choosing the columns to cluster, when the user has not."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpuclust.io.arrow_values import is_list
from gpuclust.io.locations import FileError
from gpuclust.io.packed_floats import UUID_BYTES
from gpuclust.io.scales import MIN_SERIES, column_option, sample, series_of
from gpuclust.io.shard import HEAD_ROWS, Kind, Shard
from gpuclust.io.shards import Shards, listing

ID_NAME = re.compile(
    r"(?i:|#|ids?|idx|index|uid|row[ _.]?(no|num|number|names?)|no\.|unnamed: ?\d+|__index_level_\d+__"
    r"|.*[ _.-](ids?|idx)|id[ _.-].*)|.*[a-z](Id|ID)"
)
UNNAMED_INDEX = re.compile(r"|Unnamed: 0|__index_level_\d+__")  # as pandas writes it, whatever its values are
CLASS_NAME = re.compile(r"labels?|class(es)?|targets?|clusters?|ground[ _]?truth|y[ _](true|pred)", re.IGNORECASE)
# Such names mean a class only above whole numbers.
WHOLE_CLASS_NAME = re.compile(
    r"(?i:category|topic|species|variety|cultivar|genre|digit|outcome|diagnosis|gt|truth"
    r"|.*[ _.-](labels?|class|target|cluster))|.*[a-z](Label|Class)"
)
# What `gpuclust export` puts after the input's own columns: the label, its name, and a distance or a probability.
EXPORTED = re.compile(r"\n(cluster_)*label(\n(cluster_)*name)?\n(cluster_)*(distance|probability)(\n|$)")
EXPORTED_NAME = re.compile(r"(cluster_)*(distance|probability|outlier_score|invalid|[xy]|level_\d+)")
TOKENS_NAME = re.compile(r"(?i:.*(ids|mask|tokens|labels|tags))")
# Fewer rows than these may count up, or be all different, by chance.
ROWS_TO_SEE_COUNTING, ROWS_TO_SEE_UNIQUENESS = 5, 20

LIKE_ID, LIKE_CLASS = "looks like a row number or id", "looks like a class label"


class Choice(NamedTuple):
    features: list[str]
    left_out: dict[str, str]  # the reason for each other column
    is_guess: bool = False  # whether several numeric columns were chosen by us, and so may differ in scale


def choose_columns(
    shards: Shards,
    columns: Sequence[str] | None,
    id_column: str | None,
    set_aside: Sequence[str] = (),
    optional: bool = False,
) -> Choice:
    """`columns` if given; else the one column of vectors; else the numeric columns that are no ids or classes.

    The columns `set_aside` have another use. If the choice is `optional`, it may be empty.
    """
    first = shards.first
    reasons = dict.fromkeys(first.partition, "a partition key") | dict.fromkeys(set_aside, "has another use")
    if id_column is not None:
        reasons[id_column] = "the id"
    is_guess = False
    if columns is not None:
        features, otherwise = _checked(shards, columns, id_column), "not named"
    elif features := _vectors(shards, reasons):
        otherwise = "beside a column of vectors"
    else:
        features, otherwise = _numbers(shards, reasons), "not numbers"
        is_guess = len(features) > 1 and first.id_name != "0"  # Word vectors have numbered columns.
    if columns is None:
        _require_no_hidden_vectors(shards, features, reasons)
    if not features and not optional:
        raise FileError(
            f"{first.file} has no column of vectors, and none of numbers but ids and labels; its columns are "
            f"{listing(first.names)}. Name those to cluster with --column."
        )
    used = {*features, *(name.partition(".")[0] for name in features if name in first.nested)}
    return Choice(features, {name: reasons.get(name, otherwise) for name in first.names if name not in used}, is_guess)


def _checked(shards: Shards, columns: Sequence[str], id_column: str | None) -> list[str]:
    if not columns or len(set(columns)) < len(columns):
        raise ValueError(f"The columns to cluster must be one or more different names, not {list(columns)}.")
    if id_column in columns:
        raise ValueError(f"Column {id_column!r} cannot be both the id and a column to cluster.")
    shards.require(columns)
    return list(columns)


def _vectors(shards: Shards, taken: Collection[str]) -> list[str]:
    """The only column of vectors, if there is one."""
    first = shards.first
    shards.look_further([name for name in first.listed(Kind.EMPTY) if name not in taken])
    names = [name for name in first.listed(Kind.VECTOR) if name not in taken]
    if not names:  # A column that was made for vectors is the data even if it has none, which reading will say.
        types = {name: first.value_type(name) for name in first.listed(Kind.EMPTY) if name not in taken}
        names = [name for name, kind in types.items() if is_list(kind) and pa.types.is_floating(kind.value_type)]
    if len(names) > 1:
        names = _without_token_ids(first, names)
    if len(names) > 1:
        raise FileError(f"{first.file} has several columns of vectors: {listing(names)}; choose one with --column.")
    if names:
        _require_no_wider_series(first, names[0], taken)
    return names


def _require_no_wider_series(shard: Shard, vectors: str, taken: Collection[str]) -> None:
    """A short list, such as a box, is metadata if the embedding has a column for each of its values."""
    numbers = [name for name in shard.listed(Kind.NUMBER) if name not in taken]
    for series, count in Counter(map(series_of, numbers)).most_common(1):
        if count >= MIN_SERIES and count > shard.describe(vectors).width:
            names = [name for name in numbers if series_of(name) == series]
            raise FileError(
                f"{shard.file} has a column of vectors, {vectors!r}, and a longer series of numeric columns, "
                f"{listing(names)}; choose with --column."
            )


def _without_token_ids(shard: Shard, names: list[str]) -> list[str]:
    """Beside other vectors, lists of integers are token ids or masks if so named, or if vectors of floats are wider."""
    columns = {name: shard.describe(name) for name in names}
    widest = max((column.width for column in columns.values() if not column.is_whole), default=0)
    tokens = {n for n, c in columns.items() if c.is_whole and (TOKENS_NAME.fullmatch(n) or c.width <= widest)}
    return [name for name in names if name not in tokens] or names


def _numbers(shards: Shards, reasons: dict[str, str]) -> list[str]:
    """The numeric columns to cluster. It adds to `reasons` why others are not."""
    first = shards.first
    for shard in shards.filled[1:]:
        if extra := [name for name in shard.names if name not in shards.columns and name not in shard.partition]:
            raise FileError(
                f"{shard.file} has columns that {first.file} lacks ({listing(extra)}); choose some with --column."
            )
    if found := EXPORTED.search(header := "\n".join(first.names)):
        results = filter(EXPORTED_NAME.fullmatch, header[found.start() :].split("\n"))
        reasons |= {name: "a result of an earlier run" for name in results if name not in reasons}
    reasons |= {name: "empty" for name in first.listed(Kind.EMPTY) if name not in reasons}
    if not (names := [name for name in first.listed(Kind.NUMBER) if name not in reasons]):
        return []
    rows = sample(first, tuple(names), 0)
    head = rows[:HEAD_ROWS]
    is_whole = (np.isnan(head) | (head == np.floor(head))).all(axis=0)
    has_x = "x" in map(str.lower, names)
    is_id = is_whole & _look_like_ids(head, shards.rows)
    for place, name in enumerate(names):
        is_lone_y = name in ("y", "Y") and not has_x and _are_codes(head[:, place])
        if CLASS_NAME.fullmatch(name) or (is_whole[place] and (is_lone_y or WHOLE_CLASS_NAME.fullmatch(name))):
            reasons[name] = LIKE_CLASS
        elif len(names) > 1 and UNNAMED_INDEX.fullmatch(name):
            reasons[name] = LIKE_ID
        elif is_whole[place]:
            has_id_values = len(names) > 1 and (is_id[place] or first.column(name).is_padded)
            if has_id_values or ID_NAME.fullmatch(name):
                reasons[name] = LIKE_ID
    features = [name for name in names if name not in reasons]
    whole = {name: rows[:, place] for place, name in enumerate(names) if is_whole[place] and name not in reasons}
    if classes := _possible_classes(shards, features, whole):
        raise FileError(
            f"Column {classes[0]!r} of {shards.name} has a few whole numbers beside columns of fractions, and may be a "
            f"class. Leave it out with {column_option([name for name in features if name not in classes])}, "
            "or name all columns to cluster it too."
        )
    return features


def _are_codes(values: np.ndarray) -> bool:
    """Whether whole numbers repeat and count from about 0 with few gaps, as those of classes do."""
    codes = np.unique(values[np.isfinite(values)])
    return 0 < 2 * len(codes) <= len(values) and -1 <= codes[0] <= 2 and codes[-1] - codes[0] < 2 * len(codes)


def _possible_classes(shards: Shards, features: list[str], whole: dict[str, np.ndarray]) -> list[str]:
    """Those features that may as well be classes as measurements. `whole` has a sample of each one of whole numbers."""
    fractional = [name for name in features if name not in whole]
    if len(fractional) < 2 or shards.rows < ROWS_TO_SEE_UNIQUENESS:
        return []
    series = set(map(series_of, fractional))
    axes = ("x", "y", "z") if "x" in map(str.lower, features) else ()

    def may_be_class(name: str, values: np.ndarray) -> bool:
        is_alone_at_end = len(whole) == 1 and name in (features[0], features[-1])
        if is_alone_at_end and not shards.has_names and len(fractional) >= MIN_SERIES:
            values = np.unique(values, return_inverse=True)[1]  # No name can set it apart, so any codes count.
        if name.lower() in axes or shards.first.column(name).is_boolean or not _are_codes(values):
            return False
        is_dummy = len(whole) > 1 and np.nanmax(values) <= 1
        if is_dummy or (len(values) == shards.rows and np.ptp(values) == 0):
            return False
        if is_alone_at_end:
            return len(series) == 1 or bool((np.diff(values) >= 0).all())
        return len(series) == 1 and series_of(name) not in series

    return [name for name, values in whole.items() if may_be_class(name, values)]


def _look_like_ids(head: np.ndarray, rows: int) -> np.ndarray:
    """For the first values of each column of whole numbers, in a table of `rows`, whether they are plainly ids."""
    with np.errstate(invalid="ignore"):
        counts_up = (len(head) >= ROWS_TO_SEE_COUNTING) & (np.diff(head, axis=0) == 1).all(axis=0)
        are_unique = (np.diff(np.sort(head, axis=0), axis=0) > 0).all(axis=0)
        is_dense = are_unique & (np.ptp(head, axis=0) < rows)
    # Among m random values out of n, some m^2 / 2n pairs are equal: if that is 8 or more, none is no accident.
    is_shuffled_count = is_dense & (len(head) >= ROWS_TO_SEE_UNIQUENESS and len(head) ** 2 >= 16 * rows)
    return counts_up | is_shuffled_count | (np.isfinite(head) & (np.abs(head) >= 2**53)).any(axis=0)


def _require_no_hidden_vectors(shards: Shards, features: list[str], reasons: dict[str, str]) -> None:
    """Refuse to cluster what may be only the metadata of vectors that we cannot read. Narrower ones join `reasons`."""
    first = shards.first
    for name, width in first.unread().items():
        if width == UUID_BYTES and ID_NAME.fullmatch(name):
            reasons.setdefault(name, "not numbers")
        if name not in reasons and width > sum(first.describe(feature).width for feature in features):
            others = f", or if it holds none, name the columns to cluster with --column ({listing(features)})"
            raise FileError(
                f"Column {name!r} of {first.file} may hold vectors, in a form that cannot be read. "
                f"Save it with one dense list of numbers for each row{others if features else ''}."
            )
        reasons.setdefault(name, Kind.UNREAD.value)
