"""The words and repeated phrases of some texts, and which text holds which."""

import unicodedata
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from gpuclust.naming.stop_words import LINKS, PARTICLES, listed_stop_words

# Patterns are RE2's. A word may hold "-", ".", "+" and "#", as in "e-mail", "node.js" and "C++".
MARKUP = r"(https?://|www\.)\S+|\S+@\S+\.\S+|</?[a-zA-Z][^<>]{0,200}>|&?#\d+;|&\w+;"
PUNCTUATION = r"[^\pL\pM\pN\pZ\x{200C}\x{200D}.+#-]+|[.-]+\pZ|\pZ[.+#-]+|[.-]{2,}"
BREAK = "|"
# In scripts without spaces a token is a character with its marks, or a run of kana, and words are found as phrases.
SYLLABIC = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
UNSPACED = rf"[\p{{Katakana}}ー]+|\p{{Hiragana}}+|[เ-ไເ-ໄ]?[\p{{Han}}{SYLLABIC}][\pM\x{{E30}}\x{{E32}}\x{{E33}}]*"
# No topic is named by hiragana (mostly grammar), a lone letter, a token with no letter, or a very long one.
UNINFORMATIVE = rf"^(\p{{Hiragana}}+|[^\p{{Han}}\p{{Hangul}}{SYLLABIC}]|\PL*|.{{41,}})$"

# A phrase has up to three words, six Chinese characters or twelve Thai ones.
WORD_SIZE, HAN_SIZE, SYLLABLE_SIZE, MAX_SIZE = 4, 2, 1, 12


class Terms(NamedTuple):
    """A term is a word, or a phrase that occurs more than once."""

    occurrences: scipy.sparse.csr_matrix  # (texts, terms), of ones
    word_occurrences: scipy.sparse.csr_matrix  # (texts, words), of ones
    words: np.ndarray  # (terms, MAX_SIZE): each term's words, padded with -1
    sizes: np.ndarray  # of each term, in words, links aside
    spellings: list[str]  # each word as it is most often written
    is_stop: np.ndarray  # for each word
    is_unspaced: np.ndarray  # for each word

    def words_of(self, term: int) -> list[int]:
        return [word for word in self.words[term].tolist() if word >= 0]

    def text(self, term: int) -> str:
        words = self.words_of(term)
        return ("" if self.is_unspaced[words[0]] else " ").join(self.spellings[word] for word in words)


def find_terms(texts: list[str]) -> Terms:
    """The terms of the texts. None crosses punctuation, or starts with a stop word."""
    tokens, text_of, vocabulary, spellings = _tokenize(texts)

    def matching(pattern: str) -> np.ndarray:
        return pc.match_substring_regex(vocabulary, pattern).to_numpy(zero_copy_only=False)

    word_occurrences = _occurrences(text_of, tokens, (len(texts), len(vocabulary)))
    is_stop = matching(UNINFORMATIVE) | listed_stop_words(vocabulary.to_pylist(), word_occurrences)
    is_unspaced, may_end = matching(f"^({UNSPACED})"), ~is_stop | matching(f"^({'|'.join(PARTICLES)})$")
    may_follow = may_end | matching(f"^({'|'.join(LINKS)})$")
    word_sizes = np.select([matching(r"^\p{Han}"), matching(f"^[{SYLLABIC}]")], [HAN_SIZE, SYLLABLE_SIZE], WORD_SIZE)

    # Phrases grow a word at a time, and only while they repeat (the Apriori rule). Every text ends in a BREAK.
    ends = np.flatnonzero(~is_stop[tokens])
    phrases, phrase_words = tokens[ends].astype(np.int64), np.arange(len(vocabulary), dtype=np.int32)[:, None]
    found, words, sizes, count = [], [], [], 0
    while True:
        size = word_sizes[phrase_words].sum(axis=1)
        complete = may_end[phrase_words[phrases, -1]] & (size[phrases] >= WORD_SIZE)
        found.append((text_of[ends[complete]], count + phrases[complete]))
        words.append(np.pad(phrase_words, ((0, 0), (0, MAX_SIZE - phrase_words.shape[1])), constant_values=-1))
        sizes.append((word_sizes * may_end)[phrase_words].sum(axis=1) / WORD_SIZE)
        count += len(phrase_words)

        last, following = tokens[ends], tokens[ends + 1]
        grows = may_follow[following] & (is_unspaced[last] == is_unspaced[following])
        grows &= (size[phrases] + word_sizes[following] <= MAX_SIZE) & ((last != following) | is_unspaced[last])
        keys, longer, repeats = np.unique(
            phrases[grows] * len(vocabulary) + following[grows], return_inverse=True, return_counts=True
        )
        if not (repeats > 1).any():
            break
        kept = repeats[longer] > 1
        ends, phrases = ends[grows][kept] + 1, (np.cumsum(repeats > 1) - 1)[longer[kept]]
        shorter, added = np.divmod(keys[repeats > 1], len(vocabulary))
        phrase_words = np.column_stack([phrase_words[shorter], added.astype(np.int32)])
    rows, columns = map(np.concatenate, zip(*found, strict=True))
    occurrences = _occurrences(rows, columns, (len(texts), count))
    return Terms(
        occurrences, word_occurrences, np.concatenate(words), np.concatenate(sizes), spellings, is_stop, is_unspaced
    )


def _tokenize(texts: list[str]) -> tuple[np.ndarray, np.ndarray, pa.Array, list[str]]:
    """Each token's word and text; and the words, in lower case and as they are most often written."""
    encoded = [unicodedata.normalize("NFC", f" {text} . ").encode(errors="replace") for text in texts]
    array = pa.array(encoded, pa.large_string())
    array = pc.replace_substring_regex(array, MARKUP, f" {BREAK} ")
    array = pc.replace_substring_regex(array, PUNCTUATION, f" {BREAK} ")
    array = pc.replace_substring_regex(array, UNSPACED, r" \0 ")
    lists = pc.utf8_split_whitespace(array)
    written = pc.dictionary_encode(pc.list_flatten(lists))
    forms = pc.utf8_trim(written.dictionary, ".-")
    lowered = pc.dictionary_encode(pc.utf8_lower(forms))
    form_of, word_of = written.indices.to_numpy(), lowered.indices.to_numpy()
    by_use = np.lexsort((-np.bincount(form_of), word_of))
    usual = by_use[np.unique(word_of[by_use], return_index=True)[1]]
    return word_of[form_of], pc.list_parent_indices(lists).to_numpy(), lowered.dictionary, forms.take(usual).to_pylist()


def _occurrences(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> scipy.sparse.csr_matrix:
    matrix = scipy.sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)), shape)
    matrix.data[:] = 1
    return matrix
