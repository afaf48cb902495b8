"""Turn text into TF-IDF rows. Terms are hashed into buckets, so no word is ever stored."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer

from mtml.columns.values import Words
from mtml.compute.arrays import Array
from mtml.core.state import stored

BUCKETS = 2**20  # for each column
SKETCH = 256  # dense features for each column
_LONG = 40  # words to a text, from which parts of words cost more than they tell
# Thai, Lao, Tibetan, Burmese, Khmer, kana and Han put no spaces between words.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_SIGN = re.compile(f"[{_UNSPACED}]")
# Not \w, which breaks words at the vowel marks of Indian scripts.
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s!-/:-@\[-`{{-~\u2010-\u205e\u3001-\u303f{_UNSPACED}]+")


@stored("Terms", "is_long buckets idf largest")
class Terms(NamedTuple):
    """How a column's text is cut into terms, and what each term weighs."""

    is_long: bool
    buckets: Array  # in order; only those that at least two rows had
    idf: Array  # of each of them
    largest: float  # the IDF of any other

    def weigh(self, counts: sparse.csr_array) -> sparse.csr_array:
        """Return rows of length 1, or 0 if they have no term, from those of `count_terms`."""
        places = self.buckets.searchsorted(counts.indices)
        places[np.append(self.buckets, -1)[places] != counts.indices] = -1
        weights = (1 + np.log(counts.data)) * np.append(self.idf, self.largest)[places]
        rows = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
        weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
        return sparse.csr_array((weights.astype("f4"), counts.indices, counts.indptr), counts.shape)

    def within(self, buckets: Array) -> Self:
        """Forget all but these buckets."""
        kept = np.isin(self.buckets, buckets)
        return self._replace(buckets=self.buckets[kept], idf=self.idf[kept])


def learn_terms(read: Words) -> tuple[Terms, sparse.csr_array]:
    """Return a column's terms, and what `count_terms` gives for its distinct texts."""
    rows = np.bincount(read.codes[read.codes >= 0], minlength=len(read.texts))
    rows[[not text for text in read.texts]] = 0
    is_long = bool(rows @ [len(text.split()) for text in read.texts] > _LONG * rows.sum())
    counts = count_terms(read.texts, is_long)
    having = np.bincount(counts.indices, np.repeat(rows, np.diff(counts.indptr)))
    buckets, top = np.flatnonzero(having >= 2).astype(np.int32), 1 + np.log1p(rows.sum())
    idf = (top - np.log1p(having[buckets])).astype(np.float32)
    return Terms(is_long, buckets, idf, float(top - np.log(2))), counts


def count_terms(texts: Sequence[str], is_long: bool) -> sparse.csr_array:
    """Return how often each text has each bucket."""
    hasher = HashingVectorizer(
        analyzer=_words_and_pairs if is_long else _words_and_parts,
        n_features=BUCKETS,
        alternate_sign=False,
        norm=None,
        dtype=np.float32,
    )
    return sparse.csr_array(hasher.transform(texts))


def sketch(rows: sparse.csr_array) -> Array:
    """Return a few dense features whose inner products are about those of the sparse rows."""
    # A bucket is a hash already, so its bits serve as a place and a sign.
    signs, places = np.divmod(rows.indices % (2 * SKETCH), SKETCH)
    folded = rows.data * (1.0 - 2 * signs), places, rows.indptr
    return np.asarray(sparse.csr_array(folded, (rows.shape[0], SKETCH)).toarray())


def count_words(texts: Collection[str]) -> Array:
    """Return about how many words each text has. What has a digit is no word."""

    def count(text: str) -> int:
        parts = _SIGN.sub(" ", text).split()
        words = sum(any(map(str.isalpha, it)) and not any(map(str.isdigit, it)) for it in parts)
        return words + (len(_SIGN.findall(text)) + 1) // 2

    return np.array([count(text[:200]) for text in texts])


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _words_and_pairs(text: str) -> list[str]:
    words = _WORD.findall(_plain(text))
    return [*words, *map(" ".join, pairwise(words))]


def _words_and_parts(text: str) -> list[str]:
    text = _plain(text)
    padded = [f" {word} " for word in text.split()]
    parts = [it[i : i + n] for it in padded for n in (2, 3, 4) for i in range(len(it) - n + 1)]
    return parts + [f"\t{word}" for word in _WORD.findall(text)]  # no part has a tab
