"""Choose the questions whose answers would teach the most."""

from math import ceil

import numpy as np
from numpy.random import Generator
from scipy.special import entr, expit

from mtml.bayes.posterior import Belief
from mtml.compute.arrays import Array, rows_by_code
from mtml.compute.rows import fingerprints

_CANDIDATES = 4000  # the random questions that are scored


def suggest(
    belief: Belief, X: Array, tasks: Array, size: int, count: int, criterion: str, rng: Generator
) -> Array:
    """Return the best of some random pairs (size 2) or triplets (size 3) that have no answer."""
    questions = _sample_questions(tasks, size, max(_CANDIDATES, 20 * count), rng)
    if len(questions):
        prints = fingerprints(X[questions.ravel()].astype(float)).reshape(-1, size)
        questions = questions[~np.isin(question_keys(prints), belief.asked)]
    gaps, owners = X[questions[:, :1]] - X[questions[:, 1:]], tasks[questions[:, 0]]
    if size == 2:
        probabilities = belief.match_probabilities(gaps[:, 0], owners)
    else:
        near, far = (belief.squared_distances(gaps[:, slot], owners) for slot in (0, 1))
        probabilities = triplet_probability(far - near)
        swapped = probabilities.mean(axis=0) < 0.5
        questions[swapped] = questions[swapped][:, [0, 2, 1]]
    return questions[_pick_diverse(questions, score_questions(probabilities, criterion), count)]


def _entropy(probability: Array) -> Array:
    return entr(probability) + entr(1 - probability)


def score_questions(probabilities: Array, criterion: str) -> Array:
    """Score yes-or-no questions from each draw's probability of yes, (draws, questions).

    "entropy" is how unsure the answer is. "information" subtracts the part of that which no
    amount of data would remove, and so is what the answer would say about the metric.
    """
    uncertainty = _entropy(probabilities.mean(axis=0))
    if criterion == "entropy":
        return uncertainty
    return (uncertainty - _entropy(probabilities).mean(axis=0)).clip(min=0)


def triplet_probability(margins: Array) -> Array:
    """Return the probability that a triplet holds, from the factors for it and for its reverse."""
    return expit(np.maximum(1 + margins, 0) - np.maximum(1 - margins, 0))


def _sample_questions(tasks: Array, size: int, count: int, rng: Generator) -> Array:
    groups = [rows for _, rows in rows_by_code(tasks) if len(rows) >= size]
    if not groups:
        return np.zeros((0, size), np.intp)
    each = ceil(count / len(groups))
    found = np.vstack([rows[rng.integers(len(rows), size=(each, size))] for rows in groups])
    found[:, -2:].sort(axis=1)
    return np.unique(found[(found != np.roll(found, 1, axis=1)).all(axis=1)], axis=0)


def _pick_diverse(questions: Array, scores: Array, count: int) -> Array:
    """Return the indices of the best questions, first those that share no row with a better one.

    Questions on the same row tend to have the same answer, so asking all is wasteful.
    """
    seen: set[int] = set()
    fresh, repeats = [], []
    for index in np.argsort(-scores, kind="stable").tolist():
        rows = questions[index].tolist()
        if seen.isdisjoint(rows):
            fresh.append(index)
            seen.update(rows)
        else:
            repeats.append(index)
        if len(fresh) == count:
            break
    return np.array((fresh + repeats)[:count], np.intp)


def question_keys(fingerprints: Array) -> Array:
    """Return a key for each question from its rows' fingerprints, whichever way it is asked."""
    return fingerprints[:, :-2].sum(axis=1) * np.uint64(3) + fingerprints[:, -2:].sum(axis=1)
