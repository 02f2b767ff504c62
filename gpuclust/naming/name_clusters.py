"""A short name and keywords for each cluster."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gpuclust.backend.arrays import to_host
from gpuclust.host.grouping import members_by_label
from gpuclust.naming.keywords import Keyword, find_keywords
from gpuclust.naming.terms import Terms, find_terms
from gpuclust.sklearn_private import Interval, validate_params

# What is read is bounded: about this many texts, but some of every cluster, and only the start of a long text.
MAX_TEXTS, MIN_TEXTS_PER_CLUSTER = 50_000, 20
MAX_CHARACTERS, MIN_CHARACTERS_PER_TEXT, MAX_CHARACTERS_PER_TEXT = 10_000_000, 200, 5000
MAX_NAME_TERMS, MAX_NAME_WORDS, MAX_NAME_LENGTH = 3, 4, 40
MIN_SCORE_FRACTION = 0.25  # of the best keyword's score, for another to join it in the name
TYPICAL_TEXTS = 5


class ClusterName(NamedTuple):
    name: str
    keywords: list[str]  # best first


@validate_params(
    {"n_keywords": [Interval(Integral, 1, None, closed="left")], "namer": [callable, None]},
    prefer_skip_nested_validation=True,
)
def name_clusters(
    texts: Any, labels: Any, *, n_keywords: int = 10, namer: Callable[[list[str], list[str]], str] | None = None
) -> Any:
    """Name each cluster by the words and phrases that set its texts apart. It needs no model and no network.

    Parameters
    ----------
    texts : list, or NumPy, pandas, Polars or Arrow column of n strings
        Empty and null ones are fine.
    labels : array of shape (n,), or (levels, n) for nested levels from coarse to fine
        Negative labels are noise, which gets no name.
    n_keywords : int, default=10
    namer : callable, default=None
        `namer(keywords, typical_texts)` returns a cluster's name, in place of one made of its keywords.

    Returns
    -------
    A dict from each label to its `ClusterName`, with `name` and `keywords`; for levels, a list of such dicts.
    No two clusters of a level have one name. One whose texts say nothing distinctive is "cluster <label>".

    Examples
    --------
    >>> from gpuclust import name_clusters
    >>> texts = ["Where is my credit card?", "A new credit card", "The exchange rate today", "Is it the exchange rate?"]
    >>> [cluster.name for cluster in name_clusters(texts, [0, 0, 1, 1]).values()]
    ['credit card', 'exchange rate']
    """
    labels = to_host(labels)
    if isinstance(texts, str | bytes) or not hasattr(texts, "__len__") or getattr(texts, "ndim", 1) != 1:
        raise TypeError(f"texts must be a list or a column with a string for each row, not {type(texts).__name__}.")
    if labels.ndim not in (1, 2):
        raise ValueError(f"labels must have the shape (n,) or (levels, n), not {labels.shape}.")
    if len(texts) != labels.shape[-1]:
        raise ValueError(f"There are {len(texts):,} texts, but {labels.shape[-1]:,} labelled rows.")
    if (labels != labels).any():
        raise ValueError("labels contain NaN; use -1 for a row in no cluster.")
    levels = np.atleast_2d(labels)
    named = list(_name_levels(texts, levels, n_keywords, namer)) if levels.size else [{} for _ in levels]
    return named if labels.ndim == 2 else named[0]


def _name_levels(texts: Any, levels: np.ndarray, n_keywords: int, namer: Any) -> Iterator[dict[Any, ClusterName]]:
    numbered = [np.unique(labels, return_inverse=True) for labels in levels]
    rows, weights = _sample([groups for _, groups in numbered])
    sample = _read(texts, rows)
    terms = find_terms(sample)
    coarser: set[Hashable] = set()
    earlier: dict[bytes, ClusterName] = {}  # by their sampled rows: a cluster that a level leaves whole keeps its name
    for labels, all_groups in numbered:
        groups, names = all_groups[rows], {}
        keywords = list(find_keywords(terms, groups, weights, max(n_keywords, 2 * MAX_NAME_TERMS)))
        members = members_by_label(groups)
        keys = [part.tobytes() for part in members]
        taken = Counter[Hashable](earlier[key].name.casefold() for key in keys if key in earlier)
        # Large clusters choose first, and so get the shortest names.
        for group in np.argsort(-np.bincount(all_groups), kind="stable").tolist():
            label, key = labels.item(group), keys[group]
            if not isinstance(label, str | bytes) and label < 0:
                continue
            if key not in earlier:
                listed = [keyword.text for keyword in keywords[group][:n_keywords]]
                options = _names_from(keywords[group])
                if namer and (typical := _typical(terms, sample, members[group], keywords[group])):
                    options = _name_by(namer, listed, typical) or options
                earlier[key] = ClusterName(_choose(options or [(f"cluster {label}", label)], taken, coarser), listed)
            names[label] = earlier[key]
        coarser.update(taken)
        yield dict(sorted(names.items()))


def _sample(levels: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Ascending rows, an equal number from each finest cluster that has so many, and the rows that each stands for."""
    strata = levels[-1]
    for groups in levels[:-1]:
        parents = np.empty(strata.max() + 1, groups.dtype)
        parents[strata] = groups
        if (groups != parents[strata]).any():  # The levels are not nested, so sample each of their intersections.
            strata = np.unique(strata * (groups.max() + 1) + groups, return_inverse=True)[1]
    sizes, quota = np.bincount(strata), MAX_TEXTS
    while quota > MIN_TEXTS_PER_CLUSTER and np.minimum(sizes, quota).sum() > MAX_TEXTS:
        quota = quota * 9 // 10
    order = np.argsort(strata + np.random.default_rng(0).random(len(strata)) / 2)
    ranks = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    rows = np.sort(order[ranks < quota])
    return rows, np.maximum(sizes / quota, 1)[strata[rows]]


def _read(texts: Any, rows: np.ndarray) -> list[str]:
    """The starts of these rows' texts, with "" for a null."""
    if isinstance(texts, pa.Array | pa.ChunkedArray):
        values = (texts[row].as_py() for row in rows.tolist())  # `take` would first join the chunks of a column.
    elif hasattr(texts, "iloc"):
        values = texts.iloc[rows]
    else:
        values = (texts[row] for row in rows.tolist())
    length = min(max(MAX_CHARACTERS // len(rows), MIN_CHARACTERS_PER_TEXT), MAX_CHARACTERS_PER_TEXT)

    def start_of(row: int, value: Any) -> str:
        if isinstance(value, str):
            return value if len(value) <= length else value[:length].rsplit(" ", 1)[0]
        if value is not None and pa.scalar(value, from_pandas=True).is_valid:
            raise TypeError(f"Row {row} of texts is {type(value).__name__}, not a string.")
        return ""

    return list(map(start_of, rows, values))


def _names_from(keywords: list[Keyword]) -> list[tuple[str, Hashable]]:
    """Ever longer names, each with what makes two names the same: "card, lost" is no better than "lost card"."""
    parts: list[Keyword] = []
    names: list[tuple[str, Hashable]] = []
    for keyword in keywords:
        if any(keyword.stems & part.stems for part in parts):
            continue
        parts.append(keyword)
        name = ", ".join(part.text for part in parts)
        is_short = len(parts) <= MAX_NAME_TERMS and len(name.split()) <= MAX_NAME_WORDS and len(name) <= MAX_NAME_LENGTH
        if is_short and keyword.score >= MIN_SCORE_FRACTION * parts[0].score:
            names.clear()
        names.append((name, frozenset().union(*(part.stems for part in parts))))
    return names[:3]


def _name_by(namer: Any, keywords: list[str], typical: list[str]) -> list[tuple[str, Hashable]]:
    if not isinstance(name := namer(list(keywords), typical), str):
        raise TypeError(f"namer must return a string, not {type(name).__name__}.")
    if not (name := name.strip()):
        return []
    return [(text, text.casefold()) for text in (name, *(f"{name} ({keyword})" for keyword in keywords[:3]))]


def _choose(options: list[tuple[str, Hashable]], taken: Counter[Hashable], coarser: set[Hashable]) -> str:
    """The first option that is new to this level and, if possible, to coarser ones. A repeated name gets a number."""
    base, meaning = min(options, key=lambda option: (option[1] in taken, option[1] in coarser))
    name = base
    while name.casefold() in taken:
        taken[base.casefold()] += 1
        name = f"{base} ({taken[base.casefold()]})"
    taken.update({name.casefold(), meaning})
    return name


def _typical(terms: Terms, texts: list[str], members: np.ndarray, keywords: list[Keyword]) -> list[str]:
    """The different texts that are richest in the cluster's keywords for their length."""
    held = terms.occurrences[members]
    scores = held[:, [keyword.term for keyword in keywords]] @ np.array([keyword.score for keyword in keywords])
    ranked = members[np.argsort(-scores / np.sqrt(np.diff(held.indptr) + 10), kind="stable")]
    return [text for text in dict.fromkeys(texts[row] for row in ranked.tolist()) if text.strip()][:TYPICAL_TEXTS]
