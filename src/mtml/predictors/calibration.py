"""Turn posterior means and variances into probabilities and intervals, by held-out scores."""

from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.optimize import OptimizeResult, minimize

from mtml.compute.arrays import Array

# The weights of the signs below: where they start, and how hard they are held.
_START = np.array([3.0, 0.0, 0.0, 0.0, 0.0])
_PENALTY = np.array([1e-3, 0.3, 0.1, 0.3, 1.0])
_SOFTNESS = 0.05
_KEPT_SCORES = 2001


class Guesses(NamedTuple):
    """Held-out rows of one panel. `counts` holds each class's other rows in each row's task."""

    means: Array
    counts: Array
    frequencies: Array
    truth: Array  # one-hot
    weights: Array


def signs(means: Array, counts: Array, frequencies: Array) -> Array:
    """Return what a class's log odds are linear in, of shape (5, rows, classes).

    They are its posterior mean, which is nearly a probability; the logarithm of that; whether the
    task lacks a class that it should have met; how far its count is from the expected one; and the
    class's frequency in all tasks. A few rows expect little, and so they move a task little.
    """
    logs = np.log(np.logaddexp(0, (means / _SOFTNESS).clip(min=-500))) / 5
    expected = counts.sum(axis=1, keepdims=True) * frequencies
    lacking, excess = -np.expm1(-expected) * (counts == 0), np.log((1 + counts) / (1 + expected))
    return np.array([means, logs, lacking, excess, np.log(frequencies) + 0 * means])


def log_odds(odds: Array, means: Array, counts: Array, frequencies: Array) -> Array:
    """Return each class's score, given what `fit_odds` found for each row or for all."""
    odds = np.broadcast_to(odds, (len(means), len(_START) + 1))
    return np.einsum("qs,sqc->qc", odds[:, :-1], signs(means, counts, frequencies + odds[:, -1:]))


def softmax(scores: Array) -> Array:
    """Return each row's exponentials as shares."""
    shares = np.exp(scores - scores.max(axis=1, keepdims=True))
    return shares / shares.sum(axis=1, keepdims=True)


def fit_odds(guesses: list[Guesses]) -> Array:
    """Return the weights of the signs that minimise the held-out log loss, and then a 0.

    That last number is added to every class's frequency in `signs`.
    """
    by_width: dict[int, list[Guesses]] = {}
    for part in guesses:
        by_width.setdefault(part.means.shape[1], []).append(part)
    joined = (
        Guesses(*map(np.concatenate, zip(*parts, strict=True))) for parts in by_width.values()
    )
    tables = [(signs(*part[:3]), part.truth, part.weights) for part in joined]
    # Only the logarithm can rule out many classes at once, so with many it is held less.
    width = np.mean([part.means.shape[1] for part in guesses])
    penalty = _PENALTY * [1, np.clip(3 / width, 0.2, 1) ** 3, 1, 1, 1]

    def objective(odds: Array) -> tuple[float, Array]:
        value, gradient = penalty @ (odds - _START) ** 2, 2 * penalty * (odds - _START)
        for table, truth, weights in tables:
            shares = softmax(np.tensordot(odds, table, 1))
            value -= weights @ np.log((shares * truth).sum(axis=1).clip(min=1e-300))
            gradient += np.tensordot(table, (shares - truth) * weights[:, None], 2)
        return value, gradient

    def best(least: float) -> OptimizeResult:
        bounds = [(0.1, 40), (0, None), (None, 0), (least, 1), (least, 1)]
        return minimize(objective, _START, jac=True, method="L-BFGS-B", bounds=bounds)

    # Where rows tell their class, one with more rows is overrated, and a negative weight mends
    # that. Where they do not, it could only pick the class that the held-out row left a row short.
    blind = -sum(part.weights @ np.log((part.frequencies * part.truth).sum(1)) for part in guesses)
    skill = 1 - best(0).fun / (blind + 1e-9)
    return np.append(best(-np.clip(2 * skill, 0, 1)).x, 0)


def fit_reaches(residuals: Array, deviations: Array, weights: Array) -> Array:
    """Return evenly spaced quantiles of the held-out errors, in units of their deviations."""
    scores = np.abs(residuals) / deviations
    count = min(len(scores), _KEPT_SCORES)
    return np.quantile(
        scores, (np.arange(count) + 0.5) / count, method="inverted_cdf", weights=weights
    )


def reach(reaches: Array, level: float) -> float:
    """Return the deviations to either side that cover a new row with this probability.

    The k-th smallest of n scores covers k/(n + 1). Past the largest, a Student tail takes over.
    """
    count = len(reaches)
    levels = np.arange(count + 1) / (count + 1)
    if level <= levels[-1]:
        return float(np.interp(level, levels, np.append(0, reaches)))
    wanted, last = stats.t.ppf((1 + np.array([level, levels[-1]])) / 2, min(count, 5))
    return float(reaches[-1] * wanted / last)
