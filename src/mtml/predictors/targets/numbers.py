"""A number: one column on a scale of its own, and a distribution from held-out errors.

A query's target is `Scale.back` of its posterior mean plus its deviation times a conformal score.
Quantiles and the expected value both follow from that, within the bounds that the targets have.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy import stats

from mtml.compute.arrays import Array, lazy
from mtml.core.state import stored
from mtml.core.tasks import SHARED
from mtml.neighbors.rows import Rows
from mtml.predictors.model import Model
from mtml.predictors.pools import Batch, HeldOut, Pool
from mtml.predictors.targets import Target
from mtml.predictors.targets.scales import AS_ONE, BY_AMOUNT, BY_SIZE, BY_SPREAD, Scale, is_sparse

_KEPT_SCORES = 2001
_NODES = (np.arange(64) + 0.5) / 64  # the quantiles whose mean is the expected value
_PRIOR_ROWS = 5  # that an added task's width starts with
_SLOPE_PENALTY, _TILT_SPREAD = 8.0, 0.15
_AT_A_BOUND = 0.02  # of the rows, which must have the least or the greatest target
_WHOLES, _NEARLY_WHOLE = (1.0, 100.0), 0.97
_TIES = 6  # fewer rows often share the least or the greatest of a few counts
_SKEWED = "The label is skewed, so it is modelled by its {}. Answers are in its own units."
_POWERS = {0.5: "square root", 0.25: "fourth root", 0.0: "logarithm"}
_MODES = {
    BY_SIZE: "Tasks differ in size, so each one's labels are measured against their own mean.",
    BY_AMOUNT: "Tasks differ in size, so each one's labels are measured against those not zero.",
    BY_SPREAD: "Tasks differ in spread, so each one's labels are measured against their own.",
}


@stored("NumberTarget", "usual_size scale bounds scores slopes widths tilt robust caution bias")
@dataclass(frozen=True, eq=False)
class Numbers(Target):
    """A number as a target."""

    scale: Scale
    bounds: tuple[float, float] = -np.inf, np.inf  # that no answer may pass
    scores: tuple[Array, ...] = ()  # sorted errors over deviations, for a known task and a new one
    # Of the logarithm of a deviation's factor, in `_trend_features`.
    slopes: Array = field(default_factory=lambda: np.zeros(2))
    # Each task's further factor, and last an unseen task's.
    widths: Array = field(default_factory=lambda: np.ones(1))
    # Of the logarithm of a factor on the expected value, in `_level_features`.
    tilt: Array = field(default_factory=lambda: np.zeros(2))
    robust: bool = True  # whether slips are doubted
    caution: float = 0.0  # the deviation that is added for each unit of `Views.overreach`
    bias: float = 0.0  # by which the posterior mean falls short, where rows' weights differ

    def observe(self, rows: Rows, columns: Array) -> Array:
        """Return the targets on the scale."""
        return self.scale.forward(rows.y, rows.codes)[:, None]

    def means(self, batch: Batch) -> Array:
        """Return each query's expected target."""
        if self.scale.power == 1 and np.isinf(self.bounds).all():
            return self.scale.back(batch.mean + self.bias, batch.queries.tasks)[:, 0]
        deviations = self._deviations(batch)
        means = self._spread(batch, self._nodes, deviations, self.bias).mean(axis=1)
        if self.tilt.any():  # by Jensen's inequality, no tilt can be right in going below this
            least = self._spread(batch, self._nodes.mean(1, keepdims=True), deviations, self.bias)
            means *= np.exp(_level_features(batch.mean[:, 0]) @ self.tilt)
            means = np.maximum(means, least[:, 0])
        return means.clip(*self.bounds)

    def quantiles(self, batch: Batch, levels: Array) -> Array:
        """Return the values that each query's target stays under with these probabilities."""
        scores = np.array([_quantiles(it, levels) for it in self.scores])
        pool, queries = batch.pool, batch.queries
        deviations = self._deviations(batch) * np.sqrt(1 + self._leverage(pool, queries.tasks))
        # The processes level off beyond the training rows, where a line may well go on.
        doubt = self.caution * pool.views.overreach(queries.X, pool.relevance)
        return self._spread(batch, scores, np.hypot(deviations, doubt))

    def errors(self, batch: Batch, y: Array) -> Array:
        """Return how many deviations these targets lie from what is expected of them."""
        found = self.scale.forward(y, batch.queries.tasks) - batch.mean[:, 0]
        return found / self._deviations(batch)

    @property
    def is_blind(self) -> bool:
        """Whether no held-out error was ever seen, so that nothing measures an interval."""
        return not np.ptp(self.scores[0])

    def calibrated(self, known: Sequence[HeldOut], new: Sequence[HeldOut]) -> Self:
        """Return the target with the widths and the conformal scores of held-out cases."""
        n_tasks = len(self.scale.sizes) - 1
        means, errors, tasks, weights = self._held_out(known)
        slopes = _fit_slopes(features := _trend_features(means), np.abs(errors))
        errors = errors / np.exp(features @ slopes)
        if sparse := is_sparse(np.concatenate([it.rows.y for it in known])):
            widths, others = np.ones(n_tasks + 1), np.ones(len(errors))  # they would count events
        else:
            widths, others = _fit_widths(np.abs(errors), tasks, n_tasks)
        scores = unseen = _summarize(errors / others, weights)
        if new:
            means, errors, tasks, weights = self._held_out(new)
            # Few tasks show only roughly how the next may differ.
            doubt = stats.t.ppf(0.95, len(np.unique(tasks)) + 1) / stats.norm.ppf(0.95)
            unseen = _summarize(doubt * errors / np.exp(_trend_features(means) @ slopes), weights)
        target = replace(
            self, scores=(scores, unseen), slopes=slopes, widths=widths, bias=_find_bias(known)
        )
        if self.scale.power == 1 and not (sparse and self.bounds[0] == 0):
            return target
        return replace(target, tilt=target._fit_tilt(known, sparse))

    def pooled(self, parts: Sequence[Self]) -> Self:
        """Merge the shards' scores. Each knows the widths of its own tasks."""
        known = np.concatenate([part.scores[0] for part in parts])
        slopes = np.mean([part.slopes for part in parts], axis=0)
        widths = np.prod([part.widths for part in parts], axis=0)
        scores = _summarize(known, np.ones(len(known))), self.scores[1]
        return replace(self, scores=scores, slopes=slopes, widths=widths)

    def revised(self, old: Rows, new: Rows, touched: Array) -> Self:
        """Place the added tasks whose rows have changed, and keep the bounds that still hold."""
        scale, believed = self.scale, ~new.extras["doubted"]
        for task in touched[touched >= new.n_fitted]:
            scale = scale.with_added(task, new.y[believed & (new.codes == task)])
        # A bound is some rows' own value, and must go when the last of them does.
        low, high = self.bounds
        low = low if low in new.y or low == 0 else 0.0 if low > 0 else -np.inf
        high = high if high in new.y or high in (0, *_WHOLES) else np.inf
        fresh = new.y[believed & (new.positions >= old.n_given)]
        return replace(self, scale=scale, bounds=(low, high)).allowing(fresh)

    def allowing(self, y: Array) -> Self:
        """Return the target without any bound that these targets break."""
        low, high = self.bounds
        if y.min(initial=low) < low:
            low = 0.0 if y.min() >= 0 else -np.inf
        return replace(self, bounds=(low, high if y.max(initial=high) <= high else np.inf))

    def describe(self) -> list[str]:
        """Say in plain words what was chosen."""
        curve = _POWERS.get(self.scale.power)
        notes = [curve and _SKEWED.format(curve), _MODES.get(self.scale.mode)]
        for side, bound in zip(("below", "above"), self.bounds, strict=True):
            if np.isfinite(bound):
                notes.append(f"No label is {side} {bound:g}, so no answer is.")
        return [note for note in notes if note]

    def for_tasks(self, tasks: Array) -> Self:
        """Return the target of these tasks."""
        widths = self.widths[np.append(tasks, SHARED)]
        return replace(self, scale=self.scale.for_tasks(tasks), widths=widths)

    def with_width(self, task: int, held_out: HeldOut) -> Self:
        """Return the target with the width that an added task's held-out cases show."""
        means, errors, _, _ = self._held_out([held_out])
        sizes = np.abs(errors) / np.exp(_trend_features(means) @ self.slopes)
        widths, usual = self.widths.copy(), np.abs(self.scores[0]).mean() or 1.0
        widths[task] = (sizes.sum() / usual + _PRIOR_ROWS) / (len(sizes) + _PRIOR_ROWS)
        return replace(self, widths=widths)

    def _fit_tilt(self, known: Sequence[HeldOut], sparse: bool) -> Array:
        """Return what makes held-out totals come out right, in small values as in large ones.

        One shape of errors does not suit all rows, and a curved scale turns that into a bias.
        """
        means = np.concatenate([it.mean for it in known])
        variances = np.concatenate([it.variance for it in known])
        y = np.concatenate([it.rows.y for it in known])
        tasks = np.concatenate([it.rows.codes for it in known])
        factors = np.exp(_trend_features(means[:, 0]) @ self.slopes) * self.widths[tasks]
        z = means + self.bias + (np.sqrt(variances) * factors)[:, None] * self._nodes[0]
        expected = self.scale.back(z, tasks).clip(0, self.bounds[1]).mean(axis=1) + 1e-300
        sizes = (np.bincount(tasks, expected) / np.bincount(tasks).clip(min=1))[tasks]
        if sparse:  # a task's own mean would depend on its few events
            sizes = (units := self.scale.sizes[tasks]) * np.mean(expected / units)
        spread = 1.0 if sparse or self.bias else _TILT_SPREAD  # there, the shape may be far off
        weights = np.concatenate([it.rows.extras["weight"] for it in known])
        y, expected = y * weights / sizes, expected * weights / sizes
        A, tilt = _level_features(means[:, 0]), np.zeros(2)
        penalty = np.eye(2) * np.mean(np.square(y - expected)) / spread**2 + 1e-9 * np.eye(2)
        for _ in range(5):  # a Poisson regression, whose score is the error in the totals
            fitted = expected * np.exp(A @ tilt)
            tilt += np.linalg.solve(A.T * fitted @ A + penalty, A.T @ (y - fitted) - penalty @ tilt)
        return tilt

    @lazy
    def _nodes(self) -> Array:
        known, new = (_quantiles(scores, _NODES) for scores in self.scores)
        # The posterior mean is unbiased in a known task, whatever the mean of a few scores is.
        return np.array(
            [known - known.mean(), new - new.mean() if self.scale.mode == AS_ONE else new]
        )

    def _deviations(self, batch: Batch) -> Array:
        factors = np.exp(_trend_features(batch.mean[:, 0]) @ self.slopes)
        factors *= self.widths[batch.queries.tasks]
        return np.sqrt(batch.variance * factors**2 + batch.means[..., 0].var(axis=0))

    def _spread(self, batch: Batch, scores: Array, deviations: Array, bias: float = 0) -> Array:
        """Return the targets at some scores, given for a known task and for a new one."""
        known = self.familiarity(batch)
        z = batch.mean + bias + deviations[:, None] * (np.c_[known, 1 - known] @ scores)
        return self.scale.back(z, batch.queries.tasks).clip(*self.bounds)

    def _leverage(self, pool: Pool, tasks: Array) -> Array:
        """Return the share that one row has in its task's own scale, and at most a half."""
        counts = pool.totals_of(tasks)[0]
        return (self.scale.mode != AS_ONE) * (counts > 0) / counts.clip(min=2)

    def _held_out(self, parts: Sequence[HeldOut]) -> tuple[Array, ...]:
        """Return held-out means, errors over their deviations, tasks and weights."""
        found = []
        # A pool whose targets are all equal has no errors, and would narrow the others' intervals.
        for it in [it for it in parts if np.ptp(it.pool.rows.y)] or parts[:1]:
            rows, means = it.rows, it.mean[:, 0]
            z = self.scale.forward(rows.y, np.where(it.by_task, SHARED, rows.codes))
            # The rows that set their task's scale lie nearer to it than new ones will.
            variance = it.variance * (1 - self._leverage(it.pool, rows.codes) * (not it.by_task))
            found.append((means, (z - means) / variance**0.5, rows.codes, rows.extras["weight"]))
        return tuple(map(np.concatenate, zip(*found, strict=True)))


def predict_means(model: Model[Numbers], batch: Batch, least: float = 0) -> Array:
    """Return each query's expected target, or NaN if its confidence is under `least`."""
    means = model.target.means(batch)
    return np.where(model.confidence(batch) >= least, means, np.nan) if least else means


def find_bounds(y: Array, trends: Sequence[Array] = ()) -> tuple[float, float]:
    """Return 0 below amounts, and a floor or a ceiling at which targets pile up.

    `trends` holds the rows' dates, for each column whose trend is carried forward.
    """
    (values, counts), many = np.unique(y, return_counts=True), max(_AT_A_BOUND * len(y), 3)
    if (low := float(values[0])) == (high := float(values[-1])):
        return -np.inf, np.inf

    def lasts(rows: Array) -> bool:
        return all(times[rows].min() < np.median(times) < times[rows].max() for times in trends)

    def piles_up(value: float, inwards: Array) -> bool:
        # A whole number that a trend has only just reached has no more rows than those before it.
        stands_out = inwards[0] >= 3 * max(inwards[1:3])
        recurs = inwards[0] >= _TIES and lasts(y == value)
        return bool(inwards[0] >= many and (stands_out or recurs))

    floor = low if piles_up(low, counts) else 0.0 if low >= 0 else -np.inf
    if piles_up(high, counts[::-1]):
        return floor, high
    for whole in _WHOLES:  # shares and percentages crowd under their ceiling, and need not reach it
        crowd = y >= _NEARLY_WHOLE * whole
        if low >= 0 and high <= whole and crowd.sum() >= 2 * many and lasts(crowd):
            return floor, whole
    return floor, 0.0 if high <= 0 else np.inf


def _find_bias(known: Sequence[HeldOut]) -> float:
    """Return the weighted mean of held-out errors, if weights differ and it is clearly not 0.

    A weight lessens a row's noise, but what the kernel takes for signal counts alike in all rows.
    """
    errors = np.concatenate([(it.pool.targets(it.rows)[:, 1:] - it.mean)[:, 0] for it in known])
    weights = np.concatenate([it.rows.extras["weight"] for it in known])
    mean, error = weights @ errors / weights.sum(), np.linalg.norm(weights * errors) / weights.sum()
    return float(mean) if np.ptp(weights) and abs(mean) > 2 * error else 0.0


def _trend_features(means: Array) -> Array:
    """Return what the logarithm of a deviation's factor is linear in."""
    bounded = 2 * np.tanh(means / 2)
    return np.c_[bounded, bounded**2 - 0.5]


def _level_features(means: Array) -> Array:
    return np.c_[np.ones(len(means)), _trend_features(means)[:, 0]]


def _fit_slopes(features: Array, sizes: Array) -> Array:
    """Fit a gamma regression of the errors' sizes, under a prior that they are all alike."""
    A, weights = np.c_[np.ones(len(sizes)), features], np.zeros(features.shape[1] + 1)
    if not sizes.any():
        return weights[1:]
    sizes, penalty = sizes / sizes.mean(), np.diag([0, *[_SLOPE_PENALTY] * features.shape[1]])
    for _ in range(10):
        ratios = sizes / np.exp(A @ weights)
        held = penalty * max(ratios.var(), 1)  # a few large errors say little of where errors are
        excess = ratios.clip(max=8) - 1
        weights += np.linalg.solve(A.T @ A + held, A.T @ excess - held @ weights)
    return weights[1:]


def _fit_widths(sizes: Array, tasks: Array, n_tasks: int) -> tuple[Array, Array]:
    """Return each task's factor, shrunk as far as tasks agree; and each row's without itself."""
    sizes = sizes / (sizes.mean() or 1)
    counts, totals = (np.bincount(tasks, it, n_tasks + 1) for it in (None, sizes))
    means = totals / counts.clip(min=1)
    # Bühlmann's credibility. On a log scale, a task that met no rare large error would seem quiet.
    n_seen = np.count_nonzero(counts)
    noise = np.square(sizes - means[tasks]).sum() / max(len(sizes) - n_seen, 1) + 0.1
    between = max((counts @ np.square(means - 1) - noise * (n_seen - 1)) / len(sizes), 0.003)
    prior = max(noise / between, 1.0)
    others = (totals[tasks] - sizes + prior) / (counts[tasks] - 1 + prior)
    return (totals + prior) / (counts + prior), others


def _summarize(scores: Array, weights: Array) -> Array:
    levels = (np.arange(count := min(len(scores), _KEPT_SCORES)) + 0.5) / count
    return np.quantile(scores, levels, method="inverted_cdf", weights=weights)


def _quantiles(scores: Array, levels: Array) -> Array:
    """Return a new score's quantiles.

    It lies under the k-th of n scores with probability k/(n + 1). Past the outermost ones, a
    Student tail takes over.
    """
    known = np.arange(1, len(scores) + 1) / (len(scores) + 1)
    inside, middle = np.interp(levels, known, scores), np.median(scores)
    freedom = np.clip(len(scores) // 2, 1, 5)
    stretch = np.abs(stats.t.ppf(levels, freedom)) / stats.t.ppf(max(known[-1], 0.6), freedom)
    return middle + (inside - middle) * stretch.clip(min=1)
