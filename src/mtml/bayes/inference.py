"""From a prior and evidence to draws, by any engine, and whether those draws can be trusted."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from math import ceil, inf
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from mtml.bayes import variational
from mtml.bayes.chain import Plan, run_chains
from mtml.bayes.likelihood import Evidence
from mtml.bayes.mixing import Probes, diagnose
from mtml.bayes.model import BUFFET_START, Prior
from mtml.bayes.posterior import Record
from mtml.compute.arrays import Array
from mtml.core.fit import Diagnostic
from mtml.exceptions import PoorMixingWarning

_TRUSTED_R_HAT, _TRUSTED_SIZE = 1.05, 50
# Chains stop at a stricter mark, since stopping at the first good reading flatters them.
_MIXED_R_HAT, _MIXED_SIZE = 1.03, 100
_TRUSTED_DIVERGENCES = 0.01  # as a share of the sweeps
_FIRST_SWEEPS, _FEWEST_SWEEPS, _MOST_SWEEPS = 500, 64, 20_000


@dataclass(frozen=True)
class Engine:
    """How to infer. `progress(title, steps)` gives a function to call after each step."""

    kind: str
    n_chains: int
    max_iter: int | None
    deadline: float  # by perf_counter; inf without a time budget
    burn_in: float
    firefly: bool
    batch_size: int
    budget: int  # bytes of draws
    n_jobs: int | None
    rng: np.random.Generator
    progress: Callable[[str, int], AbstractContextManager[Callable[[], None]]]


class Inference(NamedTuple):
    """The chains, or the one approximation, to go on from; what they recorded; how they mixed."""

    runs: list[Any]
    records: list[Record]
    n_iter: int
    traces: dict[str, Array]
    r_hat: float | None = None
    effective_size: float | None = None

    @property
    def n_divergences(self) -> int:
        """The trajectories after burn-in whose energy blew up."""
        return sum(record.n_divergences for record in self.records)

    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """Return a diagnostic if intervals and probabilities cannot be trusted yet."""
        n_states = sum(record.count for record in self.records)
        n_draws = sum(len(record.draws) for record in self.records)
        causes = []
        if (
            self.r_hat is not None
            and self.effective_size is not None
            and (
                self.r_hat > _TRUSTED_R_HAT
                or self.effective_size < min(_TRUSTED_SIZE, n_draws)
                or n_states < _TRUSTED_SIZE
            )
        ):
            causes.append(
                f"The chains have not mixed: R-hat is {self.r_hat:.2f} (want at most "
                f"{_TRUSTED_R_HAT}), from {self.effective_size:.0f} effective samples (want "
                f"{_TRUSTED_SIZE}). The metric is usually good long before that, but do not trust "
                "intervals or probabilities yet. Raise time_budget or max_iter, or fit again with "
                "warm_start=True to lengthen the chains."
            )
        if self.n_divergences > max(1, _TRUSTED_DIVERGENCES * n_states):
            causes.append(
                f"{self.n_divergences} of {n_states} trajectories diverged, so the chains may "
                "miss part of the posterior. A longer burn-in tunes their steps better: raise "
                "burn_in, and time_budget or max_iter."
            )
        if n_draws < min(_TRUSTED_SIZE, n_states):
            causes.append(
                f"Only {n_draws} draws were stored, too few for intervals or probabilities (want "
                f"{_TRUSTED_SIZE}). Raise max_draw_megabytes."
            )
        return (Diagnostic(" ".join(causes), PoorMixingWarning),) if causes else ()


def infer(
    prior: Prior, evidence: Evidence, engine: Engine, start: list[Any], extend: bool = False
) -> Inference:
    """Run an engine from earlier runs, if there are any.

    With `extend` those ran on this same evidence, so chains that have draws need no burn-in.
    """
    if engine.kind == "variational":
        return _approximate(prior, evidence, engine, start)
    extend = extend and all(chain.record.count for chain in start)
    first, most = (engine.max_iter,) * 2 if engine.max_iter else default_sweeps(prior, evidence)
    if engine.max_iter is None and engine.deadline < inf:
        first, most = _FIRST_SWEEPS, _MOST_SWEEPS
    n_burn_in = 0 if extend else min(ceil(engine.burn_in * first), first - 1)
    budget = engine.budget // engine.n_chains
    plan = Plan(n_burn_in, first - n_burn_in, engine.firefly, budget, engine.kind == "hmc")
    start = start if extend else [replace(chain, record=Record(0)) for chain in start]
    chains, n_iter = start or engine.rng.spawn(engine.n_chains), 0
    with engine.progress("Sampling", engine.n_chains * most) as tick:
        while True:
            plan = replace(plan, seconds=engine.deadline - perf_counter())
            chains, n_sweeps = run_chains(chains, prior, evidence, plan, engine.n_jobs, tick)
            n_iter += n_sweeps
            records = [chain.record for chain in chains]
            length = min(len(record.traces) for record in records)  # time may cut them unevenly
            traces = np.array([record.traces[-length:] for record in records])
            r_hat, size = diagnose(traces)
            mixed = r_hat <= _MIXED_R_HAT and size >= _MIXED_SIZE
            if mixed or n_iter >= most or perf_counter() >= engine.deadline:
                break
            plan = replace(plan, n_burn_in=0, n_kept=min(ceil(n_iter / 2), most - n_iter))

    size = min(size, float(sum(len(record.draws) for record in records)))  # only those are used
    names = Probes.of(evidence).names
    named = dict(zip(names, np.moveaxis(traces, 2, 0), strict=True))
    return Inference(chains, records, n_iter, named, r_hat, size)


def default_sweeps(prior: Prior, evidence: Evidence) -> tuple[int, int]:
    """Return a chain's sweeps before mixing is first checked, and at most.

    They follow from the problem's size and not from a clock, so that a seed repeats its result.
    """
    n_bases = BUFFET_START if prior.selection.n_bases is None else prior.selection.n_bases
    n_pairs = sum(term.operator.others.size for term in evidence)
    width = n_bases * prior.basis.rank
    if not prior.selection.rectified:  # it seldom mixes, so this is only enough to find the metric
        work = n_pairs * (prior.size + 20) + width * prior.size * 10
        return (int(np.clip(4e7 / work, _FEWEST_SWEEPS, _FIRST_SWEEPS)),) * 2
    cells = sum(term.operator.X.size for term in evidence)
    work = 200_000 * len(evidence) + n_pairs * (min(width, prior.size) + 15) + cells * width // 10
    most = int(np.clip(1.6e9 / work, _FEWEST_SWEEPS, _MOST_SWEEPS))  # about half a minute
    return min(_FIRST_SWEEPS, most), most


def _approximate(prior: Prior, evidence: Evidence, engine: Engine, start: list[Any]) -> Inference:
    n_iter = engine.max_iter or 500
    q = start[0] if start else variational.start_approximation(prior, evidence, engine.rng)
    with engine.progress("Optimising", n_iter) as tick:
        ran = variational.optimize(
            q, prior, evidence, n_iter, engine.batch_size, tick, engine.deadline
        )
    record = variational.summarize(ran, prior, engine.budget)
    return Inference([ran], [record], ran.n_steps - q.n_steps, {})
