"""The terms that set each cluster apart from the rest."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy.sparse

from gpuclust.naming.stop_words import PARTICLES
from gpuclust.naming.terms import Terms

CANDIDATES_PER_KEYWORD = 6
BACKGROUND = 0.002  # added to a term's rate in other clusters, so that being rare there is not enough
PHRASE_BONUS = 1.0  # for a second word; half as much again for a third
MAX_OVERLAP, MAX_SHORT_OVERLAP = 0.65, 0.5  # see `_common_words`
MIN_STOP_FRACTION = 0.1  # of the words of running text in a language that has a list
SHORT_WORD, FREQUENT = 4, 0.02  # letters, and fraction of the texts
SUFFIXES = re.compile(r"(?<=...)(ing|ion|anc|ed|en|[eisy])+$")


class Keyword(NamedTuple):
    term: int
    text: str
    score: float
    stems: frozenset[str]


def find_keywords(terms: Terms, groups: np.ndarray, weights: np.ndarray, count: int) -> Iterator[list[Keyword]]:
    """Up to `count` keywords for each group of texts, best first. A text stands for `weights` rows.

    A term that is in the fraction p of a group's texts and q of the others' scores p log(p / q), its share of the
    Kullback-Leibler divergence between them, with a bonus for phrases.
    """
    members = scipy.sparse.csr_matrix((np.ones(len(groups), np.float32), (groups, np.arange(len(groups)))))
    weighted, sizes = members.multiply(weights).tocsr(), np.bincount(groups, weights)
    is_common = np.append(_common_words(terms, members), False)  # The last stands for the padding.
    worth = ~is_common[terms.words].any(axis=1) * (1 + PHRASE_BONUS * 2 * (1 - 0.5 ** (np.maximum(terms.sizes, 1) - 1)))
    # Both products have the same entries in the same order.
    inside, support = weighted @ terms.occurrences, (members @ terms.occurrences).data
    size = np.repeat(sizes, np.diff(inside.indptr))
    p = inside.data / size
    q = (np.bincount(inside.indices, inside.data)[inside.indices] - inside.data) / np.maximum(sizes.sum() - size, 1)
    scores = p * np.log((p + BACKGROUND) / (q + BACKGROUND)) * worth[inside.indices]
    for start, stop in zip(inside.indptr[:-1], inside.indptr[1:], strict=True):
        places = start + np.flatnonzero(scores[start:stop] > 0)
        if (repeated := support[places] > 1).any():
            places = places[repeated]
        best = places[np.lexsort((inside.indices[places], -scores[places]))[: CANDIDATES_PER_KEYWORD * count]]
        yield _without_repeats(terms, inside.indices[best].tolist(), scores[best].tolist(), count)


def _common_words(terms: Terms, members: scipy.sparse.csr_matrix) -> np.ndarray:
    """Which words are spread evenly over the groups, as are the stop words of any language.

    A word's overlap is the mean over groups of min(its rate there, its mean rate), scaled to be 1 if the rate is
    the same everywhere and 0 if the word is in one group. If the lists of stop words do not seem to know the
    language, less overlap is enough for a short, frequent word.
    """
    counts, k = (members @ terms.word_occurrences).tocoo(), members.shape[0]
    rates, n_words = counts.data / np.diff(members.indptr)[counts.row], len(terms.spellings)
    means = np.bincount(counts.col, rates, n_words) / k
    shared = np.bincount(counts.col, np.minimum(rates, means[counts.col]), n_words)
    overlaps = (shared / means - 1) / max(k - 1, 1)
    is_common = overlaps >= MAX_OVERLAP
    lengths = np.fromiter(map(len, terms.spellings), int, n_words)
    is_word = (lengths > 1) & ~terms.is_unspaced
    if means[is_word & terms.is_stop].sum() < MIN_STOP_FRACTION * means[is_word].sum():
        is_common |= (overlaps >= MAX_SHORT_OVERLAP) & (means >= FREQUENT) & (lengths <= SHORT_WORD)
    return is_common & ~terms.is_stop & ~(terms.is_unspaced & (lengths < 3))


def _without_repeats(terms: Terms, candidates: list[int], scores: list[float], count: int) -> list[Keyword]:
    """The first candidates that each bring something new: a word, or in a script without spaces most characters."""
    keywords: list[Keyword] = []
    seen: set[str] = set()
    for term, score in zip(candidates, scores, strict=True):
        words = [word for word in terms.words_of(term) if not terms.is_stop[word]]
        stems = frozenset().union(*(_stems(terms.spellings[word]) for word in words))
        if len(stems - seen) > (len(stems) // 2 if terms.is_unspaced[words[0]] else 0):
            keywords.append(Keyword(term, terms.text(term), score, stems))
            seen |= stems
            if len(keywords) == count:
                break
    return keywords


@lru_cache(4096)
def _stems(word: str) -> frozenset[str]:
    """Of a word's hyphenated parts. They are rough, as they only keep "card" from following "cards" in a list."""
    return frozenset(SUFFIXES.sub("", part) for part in word.lower().split("-")) - PARTICLES
