"""The boosting loop."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mtml.compute.arrays import Array
from mtml.compute.clock import out_of_time
from mtml.solvers.boosting.directions import Candidate, DirectionFinder, StrongestFinder
from mtml.solvers.boosting.ensembles import Corrective, Factors, LowRank, Stagewise
from mtml.solvers.boosting.line_search import Line
from mtml.solvers.boosting.settings import Schedule
from mtml.solvers.boosting.sharded import ShardedBooster
from mtml.solvers.descent import Stop, Tick


class BoostResult(NamedTuple):
    """The metric, F after each update, why the run ended, and the corrective form's duality gap."""

    factors: Factors
    history: Array
    stop: Stop
    gap: float | None


class LocalBooster:
    """Grows a metric on triplets that are in this process."""

    def __init__(
        self, ensemble: Stagewise | LowRank, schedule: Schedule, rng: np.random.Generator
    ) -> None:
        self.ensemble, self.loss, self.schedule = ensemble, ensemble.loss, schedule
        self.corrective = isinstance(ensemble, Corrective)
        self.finder = DirectionFinder(self.loss.pairs, ensemble.costs, schedule.widths, rng)
        self.strongest = (
            StrongestFinder(self.loss, ensemble.costs, rng) if schedule.greedy else None
        )

    def find(self, threshold: float) -> list[Candidate]:
        """Return directions whose violation exceeds `threshold`, strongest first, if any does."""
        if self.strongest:
            return self.strongest.find(threshold)
        weights = self.loss.pair_weights()
        candidates = self.finder.find(weights, threshold)
        if candidates or self.finder.is_exact:
            return candidates  # only the claim to have converged needs converged eigenvalues
        return self.finder.find(weights, threshold, exact=True)

    def advance(self, candidates: list[Candidate], room: int) -> Iterator[tuple[float, bool]]:
        """Take up to `room` steps. After each, yield F and whether it would fall for ever."""
        ensemble, damping = self.ensemble, self.schedule.damping
        for _, block, direction in candidates:
            step = Line(self.loss, block, direction).search(ensemble.costs[block], damping)
            if step is not None and ensemble.add(block, direction, step):
                yield self.loss.state.value + ensemble.penalty, step.endless
                if not (room := room - 1):
                    return

    def end_round(self) -> tuple[float, bool]:
        """Return F, and whether every margin exceeds the penalty."""
        if isinstance(self.ensemble, Corrective):
            self.ensemble.correct()
        state, penalty = self.loss.state, self.ensemble.penalty
        return state.value + penalty, state.smallest_margin > penalty

    def finish(self) -> tuple[Factors, float | None]:
        """Return the factors, and the corrective form's gap."""
        return self.ensemble.factors(), self.duality_gap() if self.corrective else None

    def duality_gap(self) -> float:
        """Bound the suboptimality, for costs raised until the triplet weights are feasible."""
        violated = self.finder.find(self.loss.pair_weights(), 1, exact=True)
        scale = violated[0].violation if violated else 1.0
        return scale * self.ensemble.penalty - self.loss.mean_margin()


Booster = LocalBooster | ShardedBooster


def boost(booster: Booster, on_update: Tick = int) -> BoostResult:
    """Grow the metric until no direction lowers F or the schedule runs out."""
    history: list[float] = []
    schedule, unbounded = booster.schedule, False

    def result(stop: Stop) -> BoostResult:
        factors, gap = booster.finish()
        return BoostResult(factors, np.array(history), Stop.UNBOUNDED if unbounded else stop, gap)

    for _ in range(schedule.max_rounds or schedule.max_iter + 1):
        done = len(history)
        if (done == schedule.max_iter and not booster.corrective) or (done and out_of_time()):
            break
        if not (candidates := booster.find(1 + schedule.tol)):
            return result(Stop.CONVERGED)
        if done == schedule.max_iter:
            break
        room = min(schedule.per_round, schedule.max_iter - done)
        for objective, endless in booster.advance(candidates, room):
            history.append(objective)
            on_update()
            unbounded |= endless
            if endless and schedule.damping is None:
                return result(Stop.UNBOUNDED)
        if len(history) == done:
            return result(Stop.STALLED)
        history[-1], separated = booster.end_round()
        # Scaling such a metric up lowers F for ever. Stagewise goes on: max_iter regularises it.
        unbounded |= separated
        if unbounded and booster.corrective:
            break
        if schedule.max_rounds and done and history[done - 1] - history[-1] < schedule.tol / 10:
            return result(Stop.CONVERGED)
    return result(Stop.MAX_ITER)
