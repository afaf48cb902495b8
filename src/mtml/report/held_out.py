"""What held-out predictions show: whether the model is as sure as it should be, and its errors."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.stats import binomtest
from sklearn.metrics import precision_recall_curve, roc_curve

from mtml.compute.arrays import Array, rows_by_code, thinned
from mtml.core.tasks import encode
from mtml.report.comparison import Comparison
from mtml.report.figures import BAD, GOOD, NEUTRAL
from mtml.report.scores import amount, round_off, split_by_value
from mtml.report.verdict import best_rival

_LEVEL = 0.9  # of the intervals in `Comparison.predictions`
_BIN_ROWS, _PROBABILITY_BINS, _INTERVAL_BINS = 40, 8, 4
_THRESHOLDS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9)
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
    def of(cls, hits: Array, promised: float, n_tests: int = 1) -> "Calibration":
        """Judge a share of hits against a promise, allowing for the number of such tests."""
        found, low, high = _estimate_share(hits, n_tests)
        # Three points are nothing at 50%, but at 2% they are more than the risk itself.
        if abs(found - promised) <= min(_TOLERATED, promised / 5, (1 - promised) / 5):
            return cls(promised, found, "agree")
        if low <= promised <= high:
            return cls(promised, found, "chance")
        return cls(promised, found, "fewer" if found < promised else "more")

    @property
    def fails(self) -> bool:
        """Whether the gap both matters and is beyond chance."""
        return self.judgement in ("fewer", "more")


class Promises:
    """Stated probabilities beside what happened, overall and in bands of the probability."""

    def __init__(self, stated: Array, hits: Array) -> None:
        self.hits, self.bins = hits, split_by_value(stated, _PROBABILITY_BINS, _BIN_ROWS)
        self.overall = Calibration.of(hits, stated.mean())
        self.bands = [
            Calibration.of(hits[rows], stated[rows].mean(), len(self.bins)) for rows in self.bins
        ]

    def draw(self, ax: Axes, xlabel: str, ylabel: str) -> None:
        """Plot what happened against what was stated. Bands that fail are red."""
        claims = 100 * np.array([band.promised for band in self.bands])
        found, low, high = 100 * np.transpose([_estimate_share(self.hits[it]) for it in self.bins])
        ends = [min(claims.min(), low.min()), max(claims.max(), high.max())]
        colours = [BAD if band.fails else GOOD for band in self.bands]
        ax.plot(ends, ends, "--", color=NEUTRAL, linewidth=1)
        ax.vlines(claims, low, high, colours)
        ax.scatter(claims, found, c=colours)
        ax.set(xlabel=xlabel, ylabel=ylabel)


class HeldOutRisks:
    """The probability of the event, beside whether it happened."""

    def __init__(self, result: Comparison) -> None:
        self.happened = (result.predictions["truth"] == result.event).to_numpy(bool)
        self.risks = {
            method: result.probabilities[method][result.event].to_numpy(float)
            for method in ("multitask", best_rival(result))
            if method in result.probabilities
        }
        self.promises = Promises(self.risks["multitask"], self.happened)

    def list_thresholds(self) -> list[list[str]]:
        """Return thresholds, with the rows flagged, sensitivity, specificity and precision."""
        rows, happened = [], self.happened
        for threshold in _THRESHOLDS:
            flagged = self.risks["multitask"] >= threshold
            if flagged.any() and not flagged.all():
                shares = flagged[happened], ~flagged[~happened], happened[flagged]
                cells = (f"{share.mean():.0%}" for share in shares)
                rows.append([f"{threshold:g}", f"{flagged.sum():,}", *cells])
        return rows

    def draw_roc(self, ax: Axes) -> None:
        """Plot sensitivity against false alarms."""
        ax.plot([0, 100], [0, 100], "--", color=NEUTRAL, linewidth=1, label="chance")
        for (method, risk), colour in zip(self.risks.items(), (GOOD, BAD), strict=False):
            alarms, found, _ = roc_curve(self.happened, risk)
            ax.plot(100 * alarms, 100 * found, color=colour, label=method)
        ax.set(xlabel="false alarms (100 − specificity), %", ylabel="sensitivity, %", title="ROC")
        ax.legend(frameon=False, loc="lower right")

    def draw_precision(self, ax: Axes) -> None:
        """Plot precision against sensitivity."""
        ax.axhline(100 * self.happened.mean(), linestyle="--", color=NEUTRAL, linewidth=1)
        for risk, colour in zip(self.risks.values(), (GOOD, BAD), strict=False):
            precision, found, _ = precision_recall_curve(self.happened, risk)
            ax.step(100 * found[:-1], 100 * precision[:-1], where="post", color=colour)
        ax.set(xlabel="sensitivity (recall), %", ylabel="precision, %", title="Precision–recall")
        ax.set(xlim=(-3, 103), ylim=(-3, 103))


class HeldOutClasses:
    """Predicted classes with their probabilities, beside the true ones."""

    def __init__(self, predictions: pd.DataFrame, order: list[Any]) -> None:
        both = [*predictions["truth"].tolist(), *predictions["prediction"].tolist()]
        self.classes = list(dict.fromkeys([*order, *encode(both, "y", len(both))[0].tolist()]))
        places = {name: place for place, name in enumerate(self.classes)}
        self.truth, self.guess = np.reshape([places[name] for name in both], (2, -1))
        self.right, self.steps = self.truth == self.guess, np.abs(self.truth - self.guess)
        self.promises = Promises(predictions["probability"].to_numpy(float), self.right)

    def count_confusion(self) -> list[tuple[int, Array]]:
        """Return each true class, with the count of its rows by what was predicted."""
        size = len(self.classes)
        counts = np.bincount(self.truth * size + self.guess, minlength=size**2).reshape(size, size)
        return [(code, counts[code]) for code in np.unique(self.truth)]

    def list_mistakes(self, most: int, in_order: bool) -> list[list[Any]]:
        """Return the classes with the most mistakes: rows, share found, and commonest rival."""
        sizes = np.bincount(self.truth)
        missed = np.bincount(self.truth[~self.right], minlength=len(sizes))
        rows = []
        worst = np.argsort(-missed, kind="stable")[: min(most, np.count_nonzero(missed))]
        for code in np.sort(worst) if in_order else worst:
            rivals = np.bincount(self.guess[(self.truth == code) & ~self.right])
            found, rival = 1 - missed[code] / sizes[code], self.classes[rivals.argmax()]
            cells = f"{sizes[code]:,}", f"{found:.0%}", f"{rival} ({rivals.max()})"
            rows.append([self.classes[code], *cells])
        return rows


class HeldOutNumbers:
    """Predicted numbers with their intervals, beside the true ones."""

    def __init__(self, predictions: pd.DataFrame) -> None:
        columns = predictions[["truth", "prediction", "low", "high"]]
        truth, self.guess, low, high = columns.to_numpy(float).T
        self.errors, self.reaches = truth - self.guess, (high - low) / 2
        self.inside = (low <= truth) & (truth <= high)
        self.overall = Calibration.of(self.inside, _LEVEL)
        self.sizes = {
            f"{round_off(self.guess[rows].min())} to {round_off(self.guess[rows].max())}": rows
            for rows in split_by_value(self.guess, _INTERVAL_BINS, _BIN_ROWS)
        }
        names, codes = encode(predictions["task"].tolist(), "tasks", len(truth))
        self.tasks = {names[code]: rows for code, rows in rows_by_code(codes)}
        self.median_error, self.large_error = np.quantile(np.abs(self.errors), [0.5, 0.9])
        self.drawn = thinned(np.arange(len(truth)), _MOST_POINTS)

    def judge(self, groups: dict[Any, Array]) -> dict[Any, Calibration]:
        """Judge the intervals in each group of rows."""
        return {
            k: Calibration.of(self.inside[rows], _LEVEL, len(groups)) for k, rows in groups.items()
        }

    def list_coverage(self, groups: dict[Any, Array]) -> list[list[Any]]:
        """Return each group's name, rows, mean absolute error, typical interval and coverage."""
        return [
            [
                name,
                f"{len(rows):,}",
                amount(np.abs(self.errors[rows]).mean()),
                f"±{amount(float(np.median(self.reaches[rows])))}",
                f"{self.inside[rows].mean():.0%}",
            ]
            for name, rows in groups.items()
        ]

    def draw_residuals(self, ax: Axes) -> None:
        """Plot errors against predictions."""
        ax.axhline(0, color=NEUTRAL, linestyle="--", linewidth=1)
        dots = self.guess[self.drawn], self.errors[self.drawn]
        ax.plot(*dots, ".", color=GOOD, alpha=0.45, mew=0, ms=8)
        ax.set(xlabel="prediction", ylabel="true value less prediction")
        ax.locator_params(nbins=6)


def _estimate_share(hits: Array, n_tests: int = 1) -> tuple[float, float, float]:
    interval = binomtest(int(hits.sum()), len(hits)).proportion_ci(1 - 0.05 / n_tests)
    return hits.mean(), interval.low, interval.high
