"""Classes: a column for each, and probabilities from a softmax that held-out cases calibrate."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import OptimizeResult, minimize, minimize_scalar
from scipy.special import log_softmax, softmax

from mtml.compute.arrays import Array, thinned
from mtml.core.state import stored
from mtml.neighbors.rows import Rows
from mtml.predictors.pools import Batch, HeldOut, Pool, unit_totals
from mtml.predictors.targets import Target

# The weights of the calibration features: where they start, and how hard they are held.
_START = np.array([3.0, 0.0, 0.0, 0.0, 0.0, 0.0])
_PENALTY = np.array([0.06, 0.1, 0.3, 1.0, 2.0, 0.3])
_RARE, _NEGATIVE = 0.2, ("0", "0.0", "false", "n", "negative", "no")
_SOFTNESS = 0.05
_DOUBT = 1e-6  # the probability that is spread evenly over a task's classes
_DOUBTFUL_CASES, _MOST_ORDERED = 5, 12
_CALIBRATION_ENTRIES, _WEIGHING_ENTRIES = 2**19, 2**16


class Guesses(NamedTuple):
    """Held-out cases of one pool. `counts` holds each class's other rows in each one's task."""

    means: Array
    counts: Array
    frequencies: Array
    ranks: Array
    truth: Array  # one-hot
    weights: Array


@stored("ClassTarget", "usual_size class_weight common odds smoothing ranks")
@dataclass(frozen=True, eq=False)
class Classes(Target):
    """Classes as a target."""

    class_weight: str | Mapping[Hashable, float] | None = None
    common: bool = False  # whether it was stated that any task may be given any class
    # The weights of the calibration features, for a known task and for a new one.
    odds: Array = field(default_factory=lambda: np.array([_START, _START]))
    smoothing: float = 0.0  # added to each class's frequency in those features
    ranks: Array | None = None  # each class's place on the scale that best tells them apart

    def columns(self, rows: Rows) -> Array:
        """Return the rows' classes as they first occur, which their names do not change."""
        return rows.y[np.sort(np.unique(rows.y, return_index=True)[1])]

    def observe(self, rows: Rows, columns: Array) -> Array:
        """Return one-hot rows."""
        return (rows.y[:, None] == columns).astype(float)

    def probabilities(self, batch: Batch) -> Array:
        """Return the probability of each of the pool's classes."""
        pool, known = batch.pool, self.familiarity(batch)
        counts = pool.totals_of(batch.queries.tasks)[1]
        context = counts, pool.offset + self.smoothing, self._ranks(pool)
        features = [_features(means, *context) for means in batch.means]
        scores = np.einsum("qf,dfqc->dqc", np.c_[known, 1 - known] @ self.odds, features)
        allowed = (counts > 0) | ~self._private(pool)
        shares = softmax(np.where(allowed, scores + self._log_costs(pool), -np.inf), axis=2).mean(0)
        return ((1 - _DOUBT) * shares + _DOUBT / allowed.sum(axis=1, keepdims=True)) * allowed

    def loss_of(self, known: Sequence[HeldOut]) -> Callable[[Array], float]:
        """Return the held-out log loss, at about the best steepness for the members' shares."""
        width = max(len(it.pool.columns) for it in known)
        known = [known[i] for i in thinned(np.arange(len(known)), _WEIGHING_ENTRIES // width)]
        padded = (
            np.pad(it.means, [(0, 0), (0, 0), (0, width - it.means.shape[2])]) for it in known
        )
        labels = (it.pool.targets(it.rows)[:, 1:].argmax(axis=1) for it in known)
        means, truth = (
            thinned(np.concatenate([*it]), _WEIGHING_ENTRIES // width) for it in (padded, labels)
        )

        def loss(shares: Array, slope: float) -> float:
            logs = log_softmax(slope * (shares @ means), axis=1)[np.arange(len(truth)), truth]
            return float(_PENALTY[0] * (slope - _START[0]) ** 2 - logs.sum())

        even = np.full(means.shape[1], 1 / means.shape[1])
        return partial(loss, slope=minimize_scalar(partial(loss, even), bounds=(0.1, 40)).x)

    def calibrated(self, known: Sequence[HeldOut], new: Sequence[HeldOut]) -> Self:
        """Return the target with the odds that minimise the held-out log loss."""
        may_be_ordered = len(known) == 1 and 2 < len(known[0].pool.columns) <= _MOST_ORDERED
        if may_be_ordered and self.ranks is None:
            return replace(self, ranks=_find_ranks(known[0])).calibrated(known, new)
        odds = _fit_odds([self._guesses(it)[0] for it in known])
        unseen = _fit_odds([self._guesses(it)[0] for it in new]) if new else odds
        return replace(self, odds=np.array([odds, unseen]))

    def pooled(self, parts: Sequence[Self]) -> Self:
        """Average the shards' odds."""
        known = np.mean([part.odds[0] for part in parts], axis=0)
        return replace(self, odds=np.array([known, self.odds[1]]))

    def revised(self, old: Rows, new: Rows, touched: Array) -> Self:
        """Follow the classes that come and go, and forget the names of those that were erased."""
        if old.classes is new.classes:
            return self
        costs, ranks, names = self.class_weight, self.ranks, new.classes.tolist()
        if isinstance(costs, Mapping):
            erased = set(old.classes.tolist()) - set(names)
            costs = {name: cost for name, cost in costs.items() if name not in erased}
        if ranks is not None:
            by_name = dict(zip(old.classes.tolist(), ranks, strict=True))
            ranks = np.array([by_name.get(name, 0.0) for name in names])
        return replace(self, class_weight=costs, ranks=ranks)

    def answers_for(self, pool: Pool, task: int) -> bool:
        """Say whether the task has rows, or some class is not private."""
        return not self._private(pool).all() or bool(pool.totals_of(np.array([task]))[0][0])

    def support(self, batch: Batch) -> Array:
        """Return each winner's probability; for embeddings its posterior mean."""
        return _support(batch.pool, self.probabilities(batch), batch.mean)

    def doubts(self, batch: Batch) -> Array | None:
        """Return 1 less the winner's lead, or None if there is only one class."""
        shares = np.sort(self.probabilities(batch), axis=1)
        return 1 - shares[:, -1] + shares[:, -2] if shares.shape[1] > 1 else None

    def verdicts(self, held_out: HeldOut) -> tuple[Array, Array, Array]:
        """Say how the held-out cases fare whose class others have too."""
        guesses, chosen, shares = self._held_out_shares(held_out)
        right = guesses.truth[np.arange(len(chosen)), shares.argmax(axis=1)]
        return chosen, _support(held_out.pool, shares, guesses.means), right

    def held_out_classes(self, held_out: HeldOut) -> Array:
        """Return the true and the predicted class of held-out cases, as two rows of codes."""
        guesses, _, shares = self._held_out_shares(held_out)
        return held_out.pool.columns[[guesses.truth.argmax(axis=1), shares.argmax(axis=1)]]

    def _held_out_shares(self, held_out: HeldOut) -> tuple[Guesses, Array, Array]:
        guesses, chosen = self._guesses(held_out)
        scores = np.tensordot(self.odds[0], _features(*guesses[:4]), 1)
        return guesses, chosen, softmax(scores + self._log_costs(held_out.pool), axis=1)

    def _guesses(self, held_out: HeldOut) -> tuple[Guesses, Array]:
        """Return a sample of held-out cases as they look without their units, and which ones."""
        pool, rows, units = held_out.pool, held_out.rows, held_out.units
        weights, truth = rows.extras["weight"], pool.targets(rows)[:, 1:]
        chosen = thinned(np.arange(len(rows)), max(_CALIBRATION_ENTRIES // len(pool.columns), 1000))
        # A class that is left out whole cannot be guessed, and says nothing about the others.
        n_units = np.bincount(np.unique(np.c_[rows.y, units], axis=0)[:, 0])
        chosen = chosen[n_units[rows.y[chosen]] > 1]
        cells = units * (rows.codes.max() + 1) + rows.codes
        removed = unit_totals(truth * weights[:, None], cells)[chosen]
        counts = np.where(held_out.by_task, 0.0, pool.totals_of(rows.codes[chosen])[1] - removed)
        counts[counts < 1e-9 * (1 + removed)] = 0  # rounding
        prior, ranks = (
            np.broadcast_to(it, counts.shape) for it in (pool.offset, self._ranks(pool))
        )
        means = held_out.mean[chosen]
        return Guesses(means, counts, prior, ranks, truth[chosen], weights[chosen]), chosen

    def _ranks(self, pool: Pool) -> Array:
        return np.zeros(len(pool.columns)) if self.ranks is None else self.ranks[pool.columns]

    def _private(self, pool: Pool) -> Array:
        """Mark the classes of a pool that a task is given only if its own rows have them."""
        if self.common or pool.private is None:
            return np.zeros(len(pool.columns), bool)
        return pool.private[pool.columns]

    def _log_costs(self, pool: Pool) -> Array:
        if self.class_weight is None:
            return np.zeros(len(pool.columns))
        if isinstance(self.class_weight, str):
            return -np.log(pool.offset)
        costs = [self.class_weight.get(name, 1.0) for name in pool.rows.classes[pool.columns]]
        return np.log(np.clip(costs, 1e-300, None))


def is_rare(counts: Array) -> bool:
    """Say whether one of two classes, of these sizes, is a rare outcome."""
    return len(counts) == 2 and bool(counts.min() < _RARE * counts.sum())


def find_event(classes: Array, counts: Array) -> int:
    """Return the class whose probability is the risk: a yes, unless no is rare; or the rarest."""
    negative = [str(name).lower() in _NEGATIVE for name in classes]
    if len(classes) == 2 and sum(negative) == 1 and not is_rare(counts):
        return negative.index(False)
    return int(np.flatnonzero(counts == counts.min())[-1])


def _support(pool: Pool, shares: Array, means: Array) -> Array:
    # A mean fades where no class is near, as for a text on another topic; probabilities cannot.
    return (means if pool.views.angular else shares)[np.arange(len(means)), shares.argmax(axis=1)]


def _find_ranks(held_out: HeldOut) -> Array:
    """Return the contrast of the classes that held-out means predict best.

    Ratings and grades show their order in it, whatever their names. For classes that have none, the
    calibration gives it no weight.
    """
    pool, ranks = held_out.pool, np.zeros(len(held_out.rows.classes))
    agreement = (held_out.mean - pool.offset).T @ (pool.targets(held_out.rows)[:, 1:] - pool.offset)
    ranks[pool.columns] = np.linalg.eigh(agreement + agreement.T)[1][:, -1]
    return ranks


def _features(means: Array, counts: Array, frequencies: Array, ranks: Array) -> Array:
    """Return what a class's log odds are linear in, of shape (6, rows, classes).

    They are its posterior mean, which is nearly a probability; the logarithm of that; whether the
    task lacks a class that it should have met; how far its count is from the expected one; the
    class's frequency in all tasks; and its rank times the row's, which lets a neighbouring class's
    rows count for it. A few rows expect little, and so they move a task little.
    """
    logs = np.log(np.logaddexp(0, (means / _SOFTNESS).clip(min=-500))) / 5
    expected = counts.sum(axis=1, keepdims=True) * frequencies
    lacking, excess = -np.expm1(-expected) * (counts == 0), np.log((1 + counts) / (1 + expected))
    ordered = ranks * ((means - frequencies) * ranks).sum(axis=1, keepdims=True)
    return np.array([means, logs, lacking, excess, np.log(frequencies) + 0 * means, ordered])


def _fit_odds(guesses: list[Guesses]) -> Array:
    by_width: dict[int, list[Guesses]] = {}
    for part in guesses:
        by_width.setdefault(part.means.shape[1], []).append(part)
    joined = (Guesses(*map(np.concatenate, zip(*it, strict=True))) for it in by_width.values())
    tables = [(_features(*part[:4]), part.truth, part.weights) for part in joined]
    # Only the logarithm can rule out many classes at once, so with many it is held less.
    width = np.mean([part.means.shape[1] for part in guesses])
    penalty = _PENALTY * [1, np.clip(3 / width, 0.2, 1) ** 3, 1, 1, 1, 1]

    def objective(odds: Array) -> tuple[float, Array]:
        value, gradient = penalty @ (odds - _START) ** 2, 2 * penalty * (odds - _START)
        for table, truth, weights in tables:
            shares = softmax(np.tensordot(odds, table, 1), axis=1)
            value -= weights @ np.log((shares * truth).sum(axis=1).clip(min=1e-300))
            gradient += np.tensordot(table, (shares - truth) * weights[:, None], 2)
        return value, gradient

    def best(least: float) -> OptimizeResult:
        bounds = [(0.1, 40), (0, None), (None, 0), (least, 1), (least, 1), (0, None)]
        return minimize(objective, _START, jac=True, method="L-BFGS-B", bounds=bounds)

    # Where rows tell their class, one with more rows is overrated, and a negative weight mends
    # that. Where they do not, it could only pick the class that the held-out row left a row short.
    blind = -sum(part.weights @ np.log((part.frequencies * part.truth).sum(1)) for part in guesses)
    skill = 1 - best(0).fun / (blind + 1e-9)
    # Few cases leave the weights in doubt, and averaging over that doubt flattens the odds.
    size = sum(len(part.weights) for part in guesses)
    return best(-np.clip(2 * skill, 0, 1)).x * max(size, 1) / (size + _DOUBTFUL_CASES)
