"""From each held-out row's score and loss to means and intervals."""

from typing import Any

import numpy as np
from scipy import stats

from mtml.compute.arrays import Array, ranks_of, spans
from mtml.constraints.problem import Problem
from mtml.report.comparison import Comparison
from mtml.report.scores import ORDINARY, RMSE, Estimate
from mtml.selection.scorers import Judged
from mtml.selection.scoring import class_balance
from mtml.selection.study import task_shares, units_of

_RISK = 0.05
_SURPRISE = 0.01  # the risk of finding skill where the main test found none
_RIVALS = ("separate", "pooled", "Euclidean", *ORDINARY)


def summarize(judged: Judged, problem: Problem, scoring: str, cv: int, **fields: Any) -> Comparison:
    """Estimate every method's figures, and multitask learning's gain over each other method.

    Decisions rest on the losses where there are any. Folds share training rows, so their errors
    are correlated, and variances are inflated: for metrics, as Nadeau and Bengio propose.
    """
    scores, losses, measures, tables = judged
    inflation = max(cv, 2) / max(cv - 1, 1) + (1 if losses is None else 0)
    setting = inflation, scoring == "r2"
    by_score = _Estimator(problem, scores, scoring, *setting)
    by_loss = None if losses is None else _Estimator(problem, losses, "loss", *setting)
    judge, names, everyone = by_loss or by_score, problem.names.tolist(), range(problem.n_tasks)
    useful = [
        rival
        for rival in _RIVALS
        if rival in scores and judge.gain(rival, "guessing", everyone, _SURPRISE / 2).low > 0
    ]
    # A few confident mistakes can blur the loss of a model that is plainly right more often.
    tests = (judge, _RISK), (by_score, _SURPRISE)
    if any(by.gain("multitask", "guessing", everyone, risk).low > 0 for by, risk in tests):
        useful.insert(0, "multitask")
    # With many tasks some would look hurt by chance, so naming one takes stronger evidence.
    gains = [judge.gain("multitask", "separate", [task], _RISK / len(names)) for task in everyone]
    strict = list(zip(names, gains, strict=True)) if useful else []
    if by_loss is not None:
        fields["losses"] = by_loss.figures(everyone)
        fields["task_losses"] = {name: by_loss.figures([i]) for i, name in enumerate(names)}
    fields["measures"], fields["task_measures"] = {}, {name: {} for name in names if measures}
    for measure, values in measures.items():
        kind = _RootEstimator if measure == RMSE else _Estimator
        by_measure = kind(problem, values, "loss", *setting)
        fields["measures"][measure] = by_measure.figures(everyone)
        for task, name in enumerate(names):
            fields["task_measures"][name][measure] = by_measure.figures([task])
    return Comparison(
        scoring=scoring,
        cv=cv,
        overall=by_score.figures(everyone),
        per_task={name: by_score.figures([task]) for task, name in enumerate(names)},
        n_rows=dict(zip(names, np.diff(problem.bounds).tolist(), strict=True)),
        helped_tasks=[name for name, gain in strict if gain.low > 0 and "multitask" in useful],
        hurt_tasks=[name for name, gain in strict if gain.high < 0],
        better_than_guessing=useful,
        **tables,
        **fields,
    )


class _Estimator:
    """Means over tasks, with intervals. The unit of sampling is a row, or a group."""

    def __init__(
        self, problem: Problem, values: dict[str, Array], kind: str, inflation: float, numbers: bool
    ) -> None:
        self.values, self.kind, self.tasks = values, kind, spans(problem.bounds)
        # One more row is imagined, so that a run of equal values has some uncertainty. A class may
        # be missed as a guess would miss it; a number's errors show their own size.
        like = values["multitask" if numbers else "guessing"]
        self.imagined = like if kind == "loss" else 1 - like if numbers else np.ones(len(like))
        by_class = kind in ("balanced_accuracy", "roc_auc")
        classes = problem.classes if by_class else np.zeros_like(problem.classes)
        self.weights = np.concatenate([class_balance(classes[rows]) for rows in self.tasks])
        self.units, self.shares = units_of(problem), task_shares(problem)
        self.n_units = [len(np.unique(self.units[rows])) for rows in self.tasks]
        # In an AUC each row stands on both sides of the comparisons, which doubles its influence.
        self.inflation = inflation * (4 if kind == "roc_auc" else 1)
        # In a gain, two methods share the luck of the training rows. A level has it in full.
        self.widening = np.sqrt(1 + 1 / inflation)
        if kind == "roc_auc":  # a task with one class has none
            self.shares = self.shares * [np.ptp(classes[rows]) > 0 for rows in self.tasks]

    def figures(self, tasks: Any) -> dict[str, Estimate]:
        found = {name: self._level(values, tasks) for name, values in self.values.items()}
        rivals = [name for name in self.values if name != "multitask"]
        return found | {f"gain over {it}": self.gain("multitask", it, tasks) for it in rivals}

    def gain(self, method: str, rival: str, tasks: Any, risk: float = _RISK) -> Estimate:
        difference = self.values[method] - self.values[rival]
        if self.kind == "loss":
            value, error, t, skew = self._mean(-difference, tasks, risk)
            return Estimate(value, *(value - error * _unskewed(end, skew) for end in (t, -t)))
        value, error, t, _ = self._mean(difference, tasks, risk)
        most = np.inf if self.kind == "r2" else 1.0
        return Estimate(value, max(value - t * error, -most), min(value + t * error, most))

    def _level(self, values: Array, tasks: Any) -> Estimate:
        value, error, t, _ = self._mean(values, tasks, _RISK)
        reach = t * error * self.widening
        if self.kind not in ("loss", "r2"):
            return Estimate(value, max(value - reach, 0.0), min(value + reach, 1.0))
        # Losses are skewed, and their mean is nearer to normal on a log scale.
        loss = value if self.kind == "loss" else 1 - value
        factor = float(np.exp(min(reach / loss, 5))) if loss > 0 else 1.0
        if self.kind == "loss":
            return Estimate(value, loss / factor, loss * factor)
        return Estimate(value, 1 - loss * factor, 1 - loss / factor)

    def _mean(self, values: Array, tasks: Any, risk: float) -> tuple[float, float, float, float]:
        """Return a weighted mean over a run of tasks, its standard error, t, and its skewness."""
        if not self.shares[tasks].any():
            return float(values[self.tasks[tasks[0]]].mean()), 1.0, 1.0, 0.0
        shares, value, shifts = self.shares[tasks] / self.shares[tasks].sum(), 0.0, []
        for task, share in zip(tasks, shares, strict=True):
            rows, n_units = self.tasks[task], self.n_units[task]
            mean = self.weights[rows] @ values[rows]
            value += share * mean
            unbiased = np.sqrt(n_units / (n_units - 1))
            shifts.append(unbiased * share * self.weights[rows] * (values[rows] - mean))
        whole = slice(self.tasks[tasks[0]].start, self.tasks[tasks[-1]].stop)
        totals = np.bincount(ranks_of(self.units[whole]), np.concatenate(shifts))
        error = np.sqrt(self.inflation) * np.hypot.reduce(totals)
        spread = np.hypot(error, self.imagined[whole].mean() / (whole.stop - whole.start))
        t = stats.t.isf(risk / 2, max(len(totals) - 1, 1))
        skew = np.sum((totals / (spread or 1)) ** 3)
        return float(value), float(spread), float(t), float(skew)


class _RootEstimator(_Estimator):
    """Roots of mean squares."""

    def figures(self, tasks: Any) -> dict[str, Estimate]:
        found = super().figures(tasks)
        roots = {name: Estimate(*np.sqrt(found[name]).tolist()) for name in self.values}
        for name in [name for name in self.values if name != "multitask"]:
            total = roots[name].value + roots["multitask"].value or 1  # a − b = (a² − b²)/(a + b)
            gain = f"gain over {name}"
            roots[gain] = Estimate(*(end / total for end in found[gain]))
        return roots


def _unskewed(t: float, skew: float) -> float:
    """Correct a quantile of a studentised mean for its skewness, by Hall's transformation."""
    a = skew / 6
    return t if abs(a) < 1e-6 else float((np.cbrt(1 + 6 * a * (t - a)) - 1) / (2 * a))
