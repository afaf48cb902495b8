"""Run one Markov chain, in a way that can be continued."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from math import ceil, exp, inf, log
from time import perf_counter

import numpy as np
from joblib import effective_n_jobs

from mtml.bayes.firefly import FireflyTerm, Flags
from mtml.bayes.kernels import adapt_step_size
from mtml.bayes.likelihood import Evidence, Likelihood, PairTerm
from mtml.bayes.mixing import Probes
from mtml.bayes.model import Prior, State
from mtml.bayes.posterior import Record
from mtml.bayes.sweep import Outcome, climb, sweep
from mtml.compute.jobs import is_local, run_jobs
from mtml.core.state import stored


@stored("Chain", "state rng step_size record flags")
@dataclass(eq=False)
class Chain:
    """All that is needed to go on. `step_size` is None for the slice sampler."""

    state: State
    rng: np.random.Generator
    step_size: float | None
    record: Record
    flags: list[Flags] | None = None


@dataclass(frozen=True)
class Plan:
    """How many sweeps to discard and then to keep. Any burn-in discards the earlier draws too.

    Where `seconds` are too few for that, both parts are cut in proportion.
    """

    n_burn_in: int
    n_kept: int
    firefly: bool
    budget: int
    hmc: bool = True  # for a chain that is yet to start
    seconds: float = inf


def run_chains(
    starts: Sequence[Chain | np.random.Generator],
    prior: Prior,
    evidence: Evidence,
    plan: Plan,
    n_jobs: int | None,
    on_sweep: Callable[[], None],
) -> tuple[list[Chain], int]:
    """Continue chains, or start them from generators.

    Returns them in the same order, and the most sweeps that one of them made.
    """
    local, chains, most = is_local(n_jobs), [], 0  # other processes cannot call back
    plan = replace(plan, seconds=plan.seconds / ceil(len(starts) / effective_n_jobs(n_jobs)))
    jobs = ((start, prior, plan, on_sweep if local else int) for start in starts)
    for chain, n_sweeps in run_jobs(_run, evidence, jobs, n_jobs):
        chains.append(chain)
        most = max(most, n_sweeps)
        for _ in range(0 if local else n_sweeps):
            on_sweep()
    return chains, most


def _run(
    evidence: Evidence,
    start: Chain | np.random.Generator,
    prior: Prior,
    plan: Plan,
    on_sweep: Callable[[], object],
) -> tuple[Chain, int]:
    began = perf_counter()
    chain = start if isinstance(start, Chain) else start_chain(prior, evidence, start, plan.hmc)
    plan = replace(plan, seconds=plan.seconds - (perf_counter() - began))
    ticks: list[object] = []
    return advance(chain, prior, evidence, plan, lambda: ticks.append(on_sweep())), len(ticks)


def start_chain(prior: Prior, evidence: Evidence, rng: np.random.Generator, hmc: bool) -> Chain:
    """Return a chain at a random, but plausible, state."""
    state = prior.start(rng, evidence[0].operator.X.dtype)
    climb(prior, Likelihood(evidence, prior.selection.n_tasks), state, rng)
    step_size = 0.05 if prior.selection.rectified else 0.02
    return Chain(state, rng, step_size if hmc else None, Record(0))


def advance(
    chain: Chain, prior: Prior, evidence: Evidence, plan: Plan, on_sweep: Callable[[], object]
) -> Chain:
    """Return the chain after more sweeps. The given one is not changed."""
    began, chain = perf_counter(), deepcopy(chain)
    if plan.n_burn_in or not chain.record.count:
        chain.record, chain.flags = Record(plan.budget), None
    record, walker = chain.record, _Walker(chain, prior, evidence)
    if plan.budget > record.budget:
        record.stride = 1
    record.budget = plan.budget

    target, log_steps = 0.8 if prior.selection.rectified else 0.7, []
    burnt = began + plan.seconds * plan.n_burn_in / (plan.n_burn_in + plan.n_kept)
    for index in range(plan.n_burn_in):
        if plan.firefly and index == plan.n_burn_in // 4:  # the sweeps so far were the pilot
            walker.light_fireflies()
        surplus = walker.step().acceptance - target
        prior.basis.adapt(chain.state, chain.rng, index)
        if chain.step_size is not None:
            chain.step_size = adapt_step_size(chain.step_size, surplus, index)
            log_steps.append(log(chain.step_size))
        on_sweep()
        if perf_counter() > burnt:
            break
    if log_steps:  # the last step size alone is noisy
        chain.step_size = exp(np.mean(log_steps[len(log_steps) // 2 :]))

    if plan.firefly and not walker.fireflies:
        walker.light_fireflies()
    probes = Probes.of(evidence)
    for _ in range(plan.n_kept):
        record.n_divergences += walker.step().diverged
        matrices = chain.state.matrices()
        record.add(chain.state, matrices)
        record.traces.append(probes.read(matrices))
        on_sweep()
        if perf_counter() > began + plan.seconds:
            break
    return chain


class _Walker:
    """Sweeps a chain, under its evidence or under Firefly's stand-ins for that."""

    def __init__(self, chain: Chain, prior: Prior, evidence: Evidence) -> None:
        self.chain, self.prior, self.evidence = chain, prior, evidence
        self.fireflies: list[FireflyTerm] = []

    def light_fireflies(self) -> None:
        chain = self.chain
        given: Sequence[Flags | None] = chain.flags or [None] * len(self.evidence)
        self.fireflies = [
            FireflyTerm(term, chain.state.matrices(), chain.state.threshold, flags)
            for term, flags in zip(self.evidence, given, strict=True)
        ]
        chain.flags = [term.flags for term in self.fireflies]

    def step(self) -> Outcome:
        chain, prior, state = self.chain, self.prior, self.chain.state
        for term in self.fireflies:
            term.redraw(state.matrices(), state.threshold, chain.rng)
        likelihood = Likelihood(self.fireflies or self.evidence, prior.selection.n_tasks)
        has_pairs = any(isinstance(term, PairTerm) for term in self.evidence)
        return sweep(prior, likelihood, state, chain.rng, chain.step_size, has_pairs)
