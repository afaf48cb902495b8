"""What held-out predictions show: whether the model is as sure as it should be, and its errors."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.stats import binomtest

from mtml.compute.arrays import Array, rows_by_code, thinned
from mtml.core.tasks import encode
from mtml.report.figures import GOOD, NEUTRAL
from mtml.report.scores import round_off

_LEVEL = 0.9  # of the intervals in `Comparison.predictions`
_BIN_ROWS, _PROBABILITY_BINS, _INTERVAL_BINS = 40, 8, 4
_TOLERATED = 0.03  # with many rows a smaller gap is clear, but of no consequence
_MOST_POINTS = 1500


class Calibration(NamedTuple):
    """How often something was promised and found, and whether the gap matters.

    The judgement is "agree", "chance", "fewer" or "more".
    """

    promised: float
    found: float
    judgement: str

    @classmethod
    def of(cls, hits: Array, promised: float) -> "Calibration":
        """Judge a share of hits against a promise."""
        found, low, high = _estimate_share(hits)
        if abs(found - promised) < _TOLERATED:
            return cls(promised, found, "agree")
        if low <= promised <= high:
            return cls(promised, found, "chance")
        return cls(promised, found, "fewer" if found < promised else "more")


class HeldOutClasses:
    """Predicted classes with their probabilities, beside the true ones."""

    def __init__(self, predictions: pd.DataFrame) -> None:
        both = [*predictions["truth"].tolist(), *predictions["prediction"].tolist()]
        classes, codes = encode(both, "y", len(both))
        self.classes = classes.tolist()
        self.truth, self.guess = codes.reshape(2, -1)
        self.stated, self.right = (
            predictions["probability"].to_numpy(float),
            self.truth == self.guess,
        )
        self.calibration = Calibration.of(self.right, self.stated.mean())

    def count_confusion(self) -> list[tuple[int, Array]]:
        """Return each true class, with the count of its rows by what was predicted."""
        size = len(self.classes)
        counts = np.bincount(self.truth * size + self.guess, minlength=size**2).reshape(size, size)
        return [(code, counts[code]) for code in np.unique(self.truth)]

    def list_mistakes(self, most: int) -> list[list[Any]]:
        """Return the classes with the most mistakes: rows, share found, and commonest rival."""
        sizes = np.bincount(self.truth)
        missed = np.bincount(self.truth[~self.right], minlength=len(sizes))
        rows = []
        for code in np.argsort(-missed, kind="stable")[: min(most, np.count_nonzero(missed))]:
            rivals = np.bincount(self.guess[(self.truth == code) & ~self.right])
            found, rival = 1 - missed[code] / sizes[code], self.classes[rivals.argmax()]
            rows.append(
                [
                    self.classes[code],
                    f"{sizes[code]:,}",
                    f"{found:.0%}",
                    f"{rival} ({rivals.max()})",
                ]
            )
        return rows

    def draw_calibration(self, ax: Axes) -> None:
        """Plot the share of right answers against the stated probability."""
        bins = _split_by_value(self.stated, _PROBABILITY_BINS)
        claims = np.array([self.stated[rows].mean() for rows in bins])
        found, low, high = np.transpose([_estimate_share(self.right[rows]) for rows in bins])
        start = 10 * np.floor(10 * min(claims.min(), low.min(), 0.9))
        ax.plot([start, 100], [start, 100], "--", color=NEUTRAL, linewidth=1)
        ax.vlines(100 * claims, 100 * low, 100 * high, GOOD)
        ax.plot(100 * claims, 100 * found, "o", color=GOOD)
        ax.set(xlabel="probability that the model gave, %", ylabel="predictions that were right, %")


class HeldOutNumbers:
    """Predicted numbers with their intervals, beside the true ones."""

    def __init__(self, predictions: pd.DataFrame) -> None:
        columns = predictions[["truth", "prediction", "low", "high"]]
        truth, self.guess, low, high = columns.to_numpy(float).T
        self.errors, self.reaches = truth - self.guess, (high - low) / 2
        self.inside = (low <= truth) & (truth <= high)
        self.calibration = Calibration.of(self.inside, _LEVEL)
        self.median_error, self.large_error = np.quantile(np.abs(self.errors), [0.5, 0.9])
        self.drawn = thinned(np.arange(len(truth)), _MOST_POINTS)

    def list_coverage(self) -> list[list[str]]:
        """Return bands of predictions: their range, rows, typical interval and coverage."""
        return [
            [
                f"{round_off(self.guess[rows].min())} to {round_off(self.guess[rows].max())}",
                f"{len(rows):,}",
                f"±{round_off(np.median(self.reaches[rows]), 3)}",
                f"{self.inside[rows].mean():.0%}",
            ]
            for rows in _split_by_value(self.guess, _INTERVAL_BINS)
        ]

    def draw_residuals(self, ax: Axes) -> None:
        """Plot errors against predictions."""
        ax.axhline(0, color=NEUTRAL, linestyle="--", linewidth=1)
        dots = self.guess[self.drawn], self.errors[self.drawn]
        ax.plot(*dots, ".", color=GOOD, alpha=0.45, mew=0, ms=8)
        ax.set(xlabel="prediction", ylabel="true value less prediction")
        ax.locator_params(nbins=6)


def _split_by_value(values: Array, most: int) -> list[Array]:
    """Split rows into groups of about one size. Equal values stay together."""
    count = np.clip(len(values) // _BIN_ROWS, 1, most)
    places = np.searchsorted(np.quantile(values, np.arange(1, count) / count), values)
    return [rows for _, rows in rows_by_code(places)]


def _estimate_share(hits: Array) -> tuple[float, float, float]:
    interval = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return hits.mean(), interval.low, interval.high
