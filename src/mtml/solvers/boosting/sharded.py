"""Stagewise boosting when each shard of tasks keeps its own triplets on a worker.

The loss is the log of a sum over shards. A shared step adds up their moments, and so is the
step that one process would take. Tasks' steps are taken in all shards at once, each against the
others' weight at the start. That still lowers F by at least the sum of what the shards expect,
since 1 − Σδ ≤ Π(1 − δ).
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from itertools import chain
from math import inf
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from mtml.compute.arrays import Array, spans
from mtml.compute.factors import compress
from mtml.compute.shards import Shards
from mtml.constraints.triplets import Triplets
from mtml.solvers.boosting.directions import Candidate, DirectionFinder
from mtml.solvers.boosting.ensembles import Factors, block_distances
from mtml.solvers.boosting.line_search import Line, Step
from mtml.solvers.boosting.loss import ExponentialLoss, State
from mtml.solvers.boosting.settings import Schedule

_ROUNDS_REPLAYED = 3  # at most, after a worker is lost
_WAVES = 3
_ALWAYS_EXACT = 256  # columns; on a shard Lanczos starts cold, and finds worse directions


class _Report(NamedTuple):
    """What a shard says of a state."""

    value: float  # the log of its own sum
    smallest_margin: float
    details: Any = None  # moments along a direction, or the tasks' steps that were taken


Stage = tuple[State, _Report]
_Job = tuple[int, Array, float]  # a block of the shard, a direction and its cost
_Search = tuple[float, float, int, int]  # the log of the whole sum, threshold, width and seed


class ShardedBooster:
    """A `LocalBooster` for triplets in shards. It holds the metric, and the shards its margins.

    `bounds` says where each shard's tasks start, and `dtype` is that of their rows.
    """

    corrective = False

    def __init__(
        self,
        triplets: Shards[Triplets],
        bounds: Array,
        dtype: type,
        costs: Array,
        start: Factors,
        schedule: Schedule,
        rng: np.random.Generator,
    ) -> None:
        self.bounds, self.costs, self.schedule, self.rng = bounds, costs, schedule, rng
        self.losses = triplets.map(ExponentialLoss)
        self.dtype = np.dtype(dtype)
        self._factors = [[factor] for factor in start]
        self.penalty = sum(costs[b] * np.square(f).sum() for b, f in enumerate(start) if f.any())
        self._tasks = [slice(tasks.start + 1, tasks.stop + 1) for tasks in spans(bounds)]
        self._rounds = 0
        self._rebuild()

    @property
    def value(self) -> float:
        """The log of the sum over all shards."""
        return float(logsumexp([report.value for report in self._reports]))

    def find(self, threshold: float) -> list[Candidate]:
        """Return the directions whose violation exceeds `threshold`, strongest first."""
        if self._rounds == _ROUNDS_REPLAYED:
            self._rebuild()
        self._rounds += 1
        width, task_width = self.schedule.widths
        blocks = Shards.each((tasks.start, self.costs[tasks]) for tasks in self._tasks)
        settings = self.value, threshold, task_width, int(self.rng.integers(2**63))
        is_narrow = self._factors[0][0].shape[1] <= _ALWAYS_EXACT
        for exact in (True,) if is_narrow else (False, True):  # converged means by exact values
            scatter, found = self.losses.total(_directions, self.stages, blocks, settings, exact)
            values, vectors = np.linalg.eigh(scatter)
            for value, vector in zip(values[-width:], vectors.T[-width:], strict=True):
                if (violation := value / self.costs[0]) > threshold:
                    found.append(Candidate(violation, 0, vector.astype(self.dtype)))
            if found:
                break
        return sorted(found, key=lambda candidate: -candidate.violation)

    def advance(self, candidates: list[Candidate], room: int) -> Iterator[tuple[float, bool]]:
        """Try as many as there is room for, then fill the places of those that did not help."""
        left, waves = room, 0
        while left and candidates and (waves < _WAVES or left == room):
            wave, candidates, waves = candidates[:left], candidates[left:], waves + 1
            shared = [direction for _, block, direction in wave if not block]
            own = [candidate for candidate in wave if candidate.block]
            for step in chain(self._shared_steps(shared), self._task_steps(own)):
                left -= 1
                yield step

    def end_round(self) -> tuple[float, bool]:
        """Return F, and whether every margin exceeds the penalty."""
        smallest = min(report.smallest_margin for report in self._reports)
        return self.value + self.penalty, smallest > self.penalty

    def finish(self) -> tuple[Factors, None]:
        """Return a factor for each block. The stagewise form has no duality gap."""
        return [compress(np.vstack(rows, dtype=float)) for rows in self._factors], None

    def _rebuild(self) -> None:
        """Compute the margins from the metric, so that Dask can forget the steps that led here."""
        factors = self.finish()[0]
        own = Shards.each(factors[tasks] for tasks in self._tasks)
        self.stages: Shards[Stage] = self.losses.map(_at, factors[0], own)
        self._reports, self._rounds = self.stages.gather(itemgetter(1)), 0

    def _record(self, block: int, direction: Array, size: float) -> None:
        self._factors[block].append(np.sqrt(size) * direction[None].astype(float))
        self.penalty += self.costs[block] * size

    def _shared_steps(self, directions: list[Array]) -> Iterator[tuple[float, bool]]:
        if not directions:
            return
        damping, known = self.schedule.damping, None
        # In these coordinates each direction is an axis, and the steps leave spilled rows on disk.
        losses = self.losses.map(_projected, np.array(directions))
        axes = np.eye(len(directions), dtype=self.dtype)
        for direction, axis, following in zip(directions, axes, [*axes[1:], None], strict=True):
            # A damped step needs no second look along its line, so it looks along the next.
            line = _SharedLine(losses, self.stages, axis, following if damping else axis, known)
            step, known = line.search(self.costs[0], damping), None
            if step is not None:
                self.stages, self._reports = line.stages, line.reports
                known = line.reports if damping else None
                self._record(0, direction, step.size)
                yield self.value + self.penalty, step.endless

    def _task_steps(self, candidates: list[Candidate]) -> Iterator[tuple[float, bool]]:
        if not candidates:
            return
        homes = np.searchsorted(self.bounds, [c.block for c in candidates]) - 1
        jobs: list[list[_Job]] = [[] for _ in self._tasks]
        for home, (_, block, direction) in zip(homes, candidates, strict=True):
            jobs[home].append((int(block - self.bounds[home]), direction, self.costs[block]))
        value, values = self.value, np.array([report.value for report in self._reports])
        before = np.logaddexp.accumulate([-inf, *values[:-1]])
        after = np.logaddexp.accumulate([-inf, *values[:0:-1]])[::-1]
        outside = Shards.each(np.logaddexp(before, after).tolist())
        self.stages = self.losses.map(
            _take_steps, self.stages, Shards.each(jobs), outside, self.schedule.damping
        )
        self._reports = self.stages.gather(itemgetter(1))
        left, least = 1.0, np.exp(self.value - value)  # shares of the sum at the start
        for first, own, report in zip(self.bounds[:-1], jobs, self._reports, strict=True):
            for job, size, fall in report.details:
                block, direction, _ = own[job]
                self._record(first + block, direction, size)
                left = max(left - fall, least)
                yield value + np.log(left) + self.penalty, False


class _SharedLine(Line):
    """The `Line` of all shards. A state is only a value; the latest one's arrays are `stages`."""

    def __init__(
        self,
        losses: Shards[ExponentialLoss],
        stages: Shards[Stage],
        direction: Array,
        ahead: Array | None,
        known: list[_Report] | None,
    ) -> None:
        self._losses, self._origin, self.dtype = losses, stages, direction.dtype
        self._direction, self._ahead, self.stages = direction, ahead, stages
        self.reports = known or self._losses.gather(_look, self._origin, direction)
        self.start = self._state()

    def moments(self, state: State) -> tuple[float, float, Array]:
        shares = softmax([report.value for report in self.reports])
        means, variances, least = np.array([report.details for report in self.reports]).T
        mean = float(shares @ means)
        return mean, float(shares @ (variances + (means - mean) ** 2)), least

    def gain_range(self) -> tuple[float, float]:
        lines = self._losses.map(_line, self._origin, self._direction)
        ranges = np.array(lines.gather(Line.gain_range))
        return float(ranges[:, 0].min()), float(ranges[:, 1].max())

    def step(self, size: float) -> Step:
        self.stages = self._losses.map(_move, self._origin, self._direction, size, self._ahead)
        self.reports = self.stages.gather(itemgetter(1))
        return Step(size, self._state())

    def _state(self) -> State:
        value = float(logsumexp([report.value for report in self.reports]))
        return State._make([None] * len(State._fields))._replace(rest=-inf, value=value)


# The rest runs on the workers, and changes none of its arguments.


def _with_state(loss: ExponentialLoss, state: State) -> ExponentialLoss:
    loss = copy(loss)
    loss.state = state
    return loss


def _projected(loss: ExponentialLoss, directions: Array) -> ExponentialLoss:
    loss = copy(loss)
    loss.pairs = replace(loss.pairs, X=loss.pairs.embed(directions))
    return loss


def _stage(state: State, details: Any = None) -> Stage:
    return state, _Report(state.value, state.smallest_margin, details)


def _at(loss: ExponentialLoss, shared: Array, own: list[Array]) -> Stage:
    return _stage(loss.at(block_distances(loss, [shared, *own])))


def _directions(
    loss: ExponentialLoss, stage: Stage, blocks: tuple[int, Array], search: _Search, exact: bool
) -> tuple[Array, list[Candidate]]:
    """Return this shard's term of the shared block's scatter, and its tasks' candidates."""
    (first, costs), (value, threshold, width, seed), pairs, found = blocks, search, loss.pairs, []
    weights, rng = loss.pair_weights(stage[0]._replace(value=value)), np.random.default_rng(seed)
    if np.isfinite(costs).any():
        finder = DirectionFinder(pairs, np.append(inf, costs), (1, width), rng)
        found = finder.find(weights, threshold, exact=exact)
    pooled = replace(pairs, row_bounds=pairs.row_bounds[[0, -1]])
    scatter = pooled.scatters(pairs.laplacian(weights))[0].astype(float)
    return scatter, [c._replace(block=first + c.block - 1) for c in found]


def _line(loss: ExponentialLoss, stage: Stage, direction: Array) -> Line:
    return Line(_with_state(loss, stage[0]), 0, direction)


def _look(loss: ExponentialLoss, stage: Stage, direction: Array) -> _Report:
    line = _line(loss, stage, direction)
    mean, variance, gains = line.moments(line.start)
    return stage[1]._replace(details=(mean, variance, float(gains.min())))


def _move(
    loss: ExponentialLoss, stage: Stage, direction: Array, size: float, ahead: Array | None
) -> Stage:
    moved = _stage(_line(loss, stage, direction).step(size).state)
    return moved if ahead is None else (moved[0], _look(loss, moved, ahead))


def _take_steps(
    loss: ExponentialLoss, stage: Stage, jobs: list[_Job], outside: float, damping: float | None
) -> Stage:
    """Report each step as its job, its size, and the share of the whole sum that it removed."""
    if not jobs:
        return stage[0], stage[1]._replace(details=[])
    value = float(np.logaddexp(stage[0].value, outside))
    loss = _with_state(loss, State._make(map(copy, stage[0]))._replace(rest=outside, value=value))
    taken = []
    for job, (block, direction, cost) in enumerate(jobs):
        if (step := Line(loss, block, direction).search(cost, damping)) is not None:
            fall = np.exp(loss.state.value - value) - np.exp(step.state.value - value)
            taken.append((job, step.size, fall))
            loss.accept(block, step.state)
    own = float(logsumexp(loss.state.masses))
    return _stage(loss.state._replace(rest=-inf, value=own), taken)
