"""Hold pairs out, and rank their documents among the task's others."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from mtml.compute.arrays import Array, ranks_of

_N_FOLDS, _WANTED_PAIRS = 5, 300
_MOST_QUERIES, _MOST_DOCUMENTS = 500, 1000
_SCALE = 20.0  # sharper than in training, so that the loss follows the top of the ranking


def folds(units: Array, tasks: Array, rng: np.random.Generator) -> list[Array]:
    """Mark a fifth of each task's units, and further fifths until enough pairs are held out.

    Each is a run of neighbours from a random start. Neighbouring rows often share a topic, and
    splitting a topic would reward a map that memorises it.
    """
    _, first, units = np.unique(units, return_index=True, return_inverse=True)
    owners = tasks[first]
    sizes = np.bincount(owners)
    place = np.argsort(np.lexsort((first, owners))) - (sizes.cumsum() - sizes)[owners]
    turn = place / sizes[owners] + rng.random(len(sizes))[owners]
    fold = ((_N_FOLDS * turn).astype(int) % _N_FOLDS)[units]
    marks = [held for k in range(_N_FOLDS) if (held := fold == k).any() and not held.all()]
    return marks[: np.searchsorted(np.cumsum([held.sum() for held in marks]), _WANTED_PAIRS) + 1]


class Trial(NamedTuple):
    """One task's held-out queries, and the documents that they rank. Both are rows of pairs."""

    queries: Array
    documents: Array
    answers: Array  # each query's place among the documents
    rivals: Array  # queries × documents: those that do not answer it

    @classmethod
    def draw(
        cls, rows: Array, held: Array, ids: tuple[Array, Array], rng: np.random.Generator
    ) -> "Trial":
        """Return the trial of a task's `rows`, cut to a fixed size."""
        query_ids, document_ids = ids
        asked = rng.permutation(rows[held[rows]])[:_MOST_QUERIES]
        order = np.r_[asked, rng.permutation(rows)]
        first = np.unique(document_ids[order], return_index=True)[1]
        listed = order[np.sort(first)[:_MOST_DOCUMENTS]]
        listed = listed[np.argsort(document_ids[listed])]
        size = document_ids[rows].max() + 1
        right = np.isin(
            query_ids[asked, None] * size + document_ids[listed],
            query_ids[rows] * size + document_ids[rows],
        )
        answers = np.searchsorted(document_ids[listed], document_ids[asked])
        contested = ~right.all(axis=1)
        return cls(asked[contested], listed, answers[contested], ~right[contested])

    def _margins(self, queries: Array, documents: Array) -> Array:
        scores = queries @ documents.T
        right = np.take_along_axis(scores, self.answers[:, None], axis=1)
        return np.where(self.rivals, scores - right, -np.inf)

    def losses(self, queries: Array, documents: Array) -> Array:
        """Return each query's log loss."""
        margins = _SCALE * self._margins(queries, documents)
        top = margins.max(axis=1, initial=0)
        return np.asarray(top + np.log(np.exp(-top) + np.exp(margins - top[:, None]).sum(axis=1)))

    def ranks(self, queries: Array, documents: Array) -> Array:
        """Return the rank of each query's answer, from 1. Ties count against it."""
        return np.asarray(1 + (self._margins(queries, documents) >= 0).sum(axis=1))


def ndcg(ranks: Array) -> Array:
    """Return each query's nDCG@10."""
    return np.asarray((ranks <= 10) / np.log2(1 + ranks))


def gains_clearly(before: Array, after: Array, units: Array, weights: Array, level: float) -> bool:
    """Say whether nDCG@10 rose, and log ranks fell by more than chance: a t-test over units."""
    sums = np.bincount(ranks_of(units), weights * np.log(before / after))
    if len(sums) < 2 or weights @ (ndcg(after) - ndcg(before)) <= 0:
        return False
    error = sums.std(ddof=1) / np.sqrt(len(sums))
    return bool(sums.mean() > stats.t.isf(level, len(sums) - 1) * error)
