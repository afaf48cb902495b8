"""Run one Markov chain, in a way that can be continued."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from itertools import repeat
from math import exp, inf, log
from time import perf_counter

import numpy as np

from mtml.bayes.firefly import FireflyTerm, Flags
from mtml.bayes.kernels import adapt_step_size, climbed
from mtml.bayes.mixing import choose_probes, read_probes
from mtml.bayes.model import Prior, State
from mtml.bayes.posterior import Record
from mtml.bayes.spaces import make_space
from mtml.bayes.sweep import sweep
from mtml.bayes.terms import Evidence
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
    seconds: float = inf


def start_chain(
    evidence: Evidence, prior: Prior, rng: np.random.Generator, hmc: bool, n_steps: int
) -> Chain:
    """Return a chain at a random state, after so many of an optimiser's steps uphill."""
    state = prior.start(rng, evidence[0].pairs.X.dtype)
    space = make_space(prior, evidence, state, is_start=True)
    space.store(climbed(space.pack(rng), space.log_density, n_steps))
    step_size = 0.05 if prior.selection.rectified else 0.02
    return Chain(state, rng, step_size if hmc else None, Record(0))


def advance(
    evidence: Evidence, prior: Prior, chain: Chain, plan: Plan, on_sweep: Callable[[], object]
) -> tuple[Chain, int]:
    """Return the chain after more sweeps, and their number. The given one is not changed."""
    began, chain = perf_counter(), deepcopy(chain)
    if plan.n_burn_in or not chain.record.count:
        chain.record, chain.flags = Record(plan.budget), None
    state, record, rng = chain.state, chain.record, chain.rng
    if plan.budget > record.budget:
        record.stride = 1
    record.budget = plan.budget
    fireflies: list[FireflyTerm] = []
    n_sweeps = 0

    def step(is_pilot: bool) -> tuple[float, bool]:
        nonlocal n_sweeps
        if plan.firefly and not fireflies and not is_pilot:
            fireflies.extend(map(FireflyTerm, evidence, repeat(state), chain.flags or repeat(None)))
            chain.flags = [firefly.flags for firefly in fireflies]
        for firefly in fireflies:
            firefly.redraw(state, rng)
        n_sweeps += 1
        on_sweep()
        return sweep(prior, fireflies or evidence, state, rng, chain.step_size)

    target, log_steps = 0.8 if prior.selection.rectified else 0.7, []
    burnt = began + plan.seconds * plan.n_burn_in / (plan.n_burn_in + plan.n_kept)
    for index in range(plan.n_burn_in):
        acceptance, _ = step(is_pilot=index < plan.n_burn_in // 4)
        prior.basis.adapt(state, rng, index)
        if chain.step_size is not None:
            chain.step_size = adapt_step_size(chain.step_size, acceptance - target, index)
            log_steps.append(log(chain.step_size))
        if perf_counter() > burnt:
            break
    if log_steps:  # the last step size alone is noisy
        chain.step_size = exp(np.mean(log_steps[len(log_steps) // 2 :]))

    probes = choose_probes(evidence)
    for _ in range(plan.n_kept):
        record.n_divergences += step(is_pilot=False)[1]
        matrices = state.matrices()
        record.add(prior, state, matrices)
        record.traces.append(read_probes(probes, matrices))
        if perf_counter() > began + plan.seconds:
            break
    return chain, n_sweeps
