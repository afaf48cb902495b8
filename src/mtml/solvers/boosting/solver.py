"""The boosting loop."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Protocol

import numpy as np

from mtml.compute.arrays import Array
from mtml.compute.clock import out_of_time
from mtml.solvers.boosting.directions import Candidate, DirectionFinder, StrongestFinder
from mtml.solvers.boosting.ensembles import Corrective, Ensemble
from mtml.solvers.boosting.line_search import line_search
from mtml.solvers.descent import Stop


@dataclass(frozen=True)
class Schedule:
    """How much each round does.

    Attributes
    ----------
    max_iter : int
        The most rank-one updates.
    tol : float
        Converged means that no violation exceeds 1 + tol.
    per_round : int
        The most updates between two searches for directions.
    widths : tuple of int
        The directions that the shared block, and each task's block, offers in a round.
    damping : float or None
        The fraction of a Newton step to take. None minimises F along each direction.
    max_rounds : int or None
        If given, the run also ends after a round that lowers F by less than `tol / 10`.
    greedy : bool
        A round is one update, along the exact strongest direction at any width.
    """

    max_iter: int
    tol: float
    per_round: int = 1
    widths: tuple[int, int] = (1, 1)
    damping: float | None = None
    max_rounds: int | None = None
    greedy: bool = False


@dataclass(frozen=True)
class BoostResult:
    """One factor per block, F after each update, why the run ended, and the duality gap.

    Only the corrective form has a gap.
    """

    factors: list[Array]
    history: Array
    stop: Stop
    gap: float | None


class Booster(Protocol):
    """What the loop needs of a growing metric, wherever its triplets are."""

    corrective: bool

    def find(self, threshold: float) -> list[Candidate]:
        """Return directions whose violation exceeds `threshold`, strongest first, if any does."""

    def advance(self, candidates: list[Candidate], room: int) -> Iterator[tuple[float, bool]]:
        """Take up to `room` steps. After each, yield F and whether it would fall for ever."""

    def end_round(self) -> tuple[float, bool]:
        """Return F, and whether every margin exceeds the penalty."""

    def finish(self) -> tuple[list[Array], float | None]:
        """Return a factor for each block, and the duality gap if there is one."""


class _LocalBooster:
    def __init__(self, ensemble: Ensemble, schedule: Schedule, rng: np.random.Generator) -> None:
        self.ensemble, self.loss, self.damping = ensemble, ensemble.loss, schedule.damping
        self.finder = DirectionFinder(self.loss.pairs, ensemble.costs, schedule.widths, rng)
        self.corrective = isinstance(ensemble, Corrective)

    def find(self, threshold: float) -> list[Candidate]:
        weights = self.loss.pair_weights()
        # Only the claim to have converged needs converged eigenvalues.
        candidates = self.finder.find(weights, threshold)
        if candidates or self.finder.is_exact:
            return candidates
        return self.finder.find(weights, threshold, exact=True)

    def advance(self, candidates: Iterable[Candidate], room: int) -> Iterator[tuple[float, bool]]:
        ensemble = self.ensemble
        for _, block, direction in candidates:
            step = line_search(self.loss, block, direction, ensemble.costs[block], self.damping)
            if step is not None and ensemble.add(block, direction, step):
                yield self.loss.state.value + ensemble.penalty, step.endless
                if not (room := room - 1):
                    return

    def end_round(self) -> tuple[float, bool]:
        self.ensemble.end_round()
        penalty = self.ensemble.penalty
        return self.loss.state.value + penalty, self.loss.smallest_margin() > penalty

    def finish(self) -> tuple[list[Array], float | None]:
        gap = duality_gap(self.ensemble, self.finder) if self.corrective else None
        return self.ensemble.factors(), gap


class _GreedyBooster(_LocalBooster):
    def __init__(self, ensemble: Ensemble, schedule: Schedule, rng: np.random.Generator) -> None:
        super().__init__(ensemble, schedule, rng)
        self.strongest = StrongestFinder(self.loss, ensemble.costs, rng)

    def find(self, threshold: float) -> list[Candidate]:
        self._weaker = self.strongest.ranked(threshold)
        return list(islice(self._weaker, 1))

    def advance(self, candidates: Iterable[Candidate], room: int) -> Iterator[tuple[float, bool]]:
        # A rank limit can undo the strongest step. Only then is the next block solved for.
        for candidate in chain(candidates, self._weaker):
            for step in super().advance([candidate], 1):
                self.strongest.forget(0 if self.corrective else candidate.block)
                yield step
                return


def boost(
    ensemble: Ensemble,
    schedule: Schedule,
    rng: np.random.Generator,
    on_update: Callable[[], None] = lambda: None,
) -> BoostResult:
    """Grow `ensemble` until no direction lowers F or the schedule runs out."""
    booster = (_GreedyBooster if schedule.greedy else _LocalBooster)(ensemble, schedule, rng)
    return run_rounds(booster, schedule, on_update)


def run_rounds(booster: Booster, schedule: Schedule, on_update: Callable[[], None]) -> BoostResult:
    """Do `boost` with any booster."""
    history: list[float] = []
    unbounded = False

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


def duality_gap(ensemble: Ensemble, finder: DirectionFinder) -> float:
    """Bound the suboptimality for costs raised just enough to make the triplet weights feasible."""
    violated = finder.find(ensemble.loss.pair_weights(), 1, exact=True)
    scale = violated[0].violation if violated else 1.0
    return scale * ensemble.penalty - ensemble.loss.mean_margin()
