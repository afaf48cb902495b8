"""From a prior and evidence to draws, by any engine."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from math import ceil, inf
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs

from mtml.bayes import variational
from mtml.bayes.chain import Plan, advance, start_chain
from mtml.bayes.mixing import diagnose, name_traces
from mtml.bayes.model import BUFFET_START, Prior
from mtml.bayes.posterior import Record
from mtml.bayes.terms import Evidence
from mtml.compute.arrays import Array
from mtml.compute.jobs import is_local, run_jobs
from mtml.core.options import make_generator

# Chains stop at a stricter mark than they are trusted at: the first good reading flatters them.
_MIXED_R_HAT, _MIXED_SIZE = 1.03, 100
_FIRST_SWEEPS, _FEWEST_SWEEPS, _MOST_SWEEPS = 500, 64, 20_000

Options = Mapping[str, Any]  # the learner's
Progress = Callable[[str, int], AbstractContextManager[Callable[[], None]]]  # from title and steps


class Inference(NamedTuple):
    """The chains, or the one approximation, to go on from; what they recorded; how they mixed."""

    runs: list[Any]
    records: list[Record]
    n_iter: int
    traces: dict[str, Array]
    r_hat: float | None = None
    effective_size: float | None = None


def infer(
    prior: Prior, evidence: Evidence, runs: list[Any], options: Options, progress: Progress
) -> Inference:
    """Run an engine, going on from any earlier runs. Chains that have draws need no burn-in."""
    rng, max_iter = make_generator(options["random_state"]), options["max_iter"]
    deadline = perf_counter() + (options["time_budget"] or inf)
    budget = int(options["max_draw_megabytes"] * 1e6)
    if options["inference"] == "variational":
        start = runs[0] if runs else variational.start_approximation(prior, evidence, rng)
        with progress("Optimising", n_steps := max_iter or _FIRST_SWEEPS) as tick:
            batch_size = options["batch_size"]
            q = variational.optimize(start, prior, evidence, n_steps, batch_size, tick, deadline)
        record = variational.summarize(q, prior, budget)
        return Inference([q], [record], q.n_steps - start.n_steps, {})

    n_chains, n_jobs, n_iter = options["n_chains"], options["n_jobs"], 0
    hmc, local = options["inference"] == "hmc", is_local(n_jobs)  # other processes cannot call back
    n_steps = options["n_start_steps"]
    chains = runs or [start_chain(evidence, prior, it, hmc, n_steps) for it in rng.spawn(n_chains)]
    first, most = (max_iter, max_iter) if max_iter else default_sweeps(prior, evidence)
    if max_iter is None and deadline < inf:
        first, most = _FIRST_SWEEPS, _MOST_SWEEPS
    is_burnt = all(chain.record.count for chain in chains)
    n_burn_in = 0 if is_burnt else min(ceil(options["burn_in"] * first), first - 1)
    n_kept, n_waves = first - n_burn_in, ceil(n_chains / effective_n_jobs(n_jobs))
    with progress("Sampling", n_chains * most) as tick:
        while True:
            seconds = (deadline - perf_counter()) / n_waves
            plan = Plan(n_burn_in, n_kept, options["firefly"], budget // n_chains, seconds)
            jobs = [(prior, chain, plan, tick if local else int) for chain in chains]
            advanced, counts = zip(*run_jobs(advance, evidence, jobs, n_jobs), strict=True)
            chains, n_iter = list(advanced), n_iter + max(counts)
            for _ in range(0 if local else sum(counts)):
                tick()
            records = [chain.record for chain in chains]
            length = min(len(record.traces) for record in records)  # time may cut them unevenly
            traces = np.array([record.traces[-length:] for record in records])
            r_hat, size = diagnose(traces)
            mixed = r_hat <= _MIXED_R_HAT and size >= _MIXED_SIZE
            if mixed or n_iter >= most or perf_counter() >= deadline:
                break
            n_burn_in, n_kept = 0, min(ceil(n_iter / 2), most - n_iter)

    size = min(size, float(sum(len(record.draws) for record in records)))  # only those are used
    named = name_traces(traces, prior.selection.n_tasks)
    return Inference(chains, records, n_iter, named, r_hat, size)


def default_sweeps(prior: Prior, evidence: Evidence) -> tuple[int, int]:
    """Return a chain's sweeps before mixing is first checked, and at most.

    They follow from the problem's size and not from a clock, so that a seed repeats its result.
    """
    n_bases = BUFFET_START if prior.selection.n_bases is None else prior.selection.n_bases
    n_pairs = sum(term.pairs.others.size for term in evidence)
    width = n_bases * prior.basis.rank
    if not prior.selection.rectified:  # it seldom mixes, so this is only enough to find the metric
        work = n_pairs * (prior.size + 20) + width * prior.size * 10
        return (int(np.clip(4e7 / work, _FEWEST_SWEEPS, _FIRST_SWEEPS)),) * 2
    cells = sum(term.pairs.X.size for term in evidence)
    work = 200_000 * len(evidence) + n_pairs * (min(width, prior.size) + 15) + cells * width // 10
    most = int(np.clip(1.6e9 / work, _FEWEST_SWEEPS, _MOST_SWEEPS))  # about half a minute
    return min(_FIRST_SWEEPS, most), most
