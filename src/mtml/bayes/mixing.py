"""What is watched along the chains, and what it says of their mixing."""

from collections.abc import Sequence

import numpy as np

from mtml.bayes.posterior import Record
from mtml.bayes.terms import Evidence
from mtml.compute.arrays import Array, rows_by_code
from mtml.core.fit import Diagnostic
from mtml.exceptions import PoorMixingWarning

_PAIRS_IN_TASK, _MOST_PAIRS = 4, 60  # but at least one in each task
_TRUSTED_R_HAT, _TRUSTED_SIZE = 1.05, 50
_TRUSTED_DIVERGENCES = 0.01  # as a share of the sweeps


def choose_probes(evidence: Evidence) -> dict[int, Array]:
    """Return the differences of a few of each task's constrained pairs."""
    each = int(np.clip(_MOST_PAIRS // evidence[0].pairs.n_tasks, 1, _PAIRS_IN_TASK))
    probes: dict[int, Array] = {}
    for pairs in (term.pairs for term in evidence):
        for task, stars in rows_by_code(pairs.owners):
            if not len(probes.get(task, ())):
                stars = stars[np.unique(np.linspace(0, len(stars) - 1, each).astype(int))]
                gaps = pairs.X[pairs.anchors[stars]] - pairs.X[pairs.others[0, stars]]
                probes[task] = gaps[gaps.any(axis=1)]  # equal rows never move apart
    return probes


def read_probes(probes: dict[int, Array], matrices: Array) -> Array:
    """Return each task's log trace, then each probe's log d². Unlike bases, they are identified."""
    lengths = [np.vecdot(gaps @ matrices[task], gaps) for task, gaps in probes.items()]
    return np.log(np.hstack([np.linalg.trace(matrices), *lengths], dtype=float).clip(min=1e-300))


def name_traces(traces: Array, n_tasks: int) -> dict[str, Array]:
    """Split readings of shape (chains, draws, quantities) by quantity."""
    names = [f"log trace, task {task}" for task in range(n_tasks)]
    names += [f"log d², pair {index}" for index in range(traces.shape[2] - n_tasks)]
    return dict(zip(names, np.moveaxis(traces, 2, 0), strict=True))


def diagnose(traces: Array) -> tuple[float, float]:
    """Return the worst rank-normalised R-hat and bulk effective sample size.

    `traces` has shape (chains, draws, quantities). One chain is compared with itself by halves.
    """
    from arviz_stats.base import array_stats  # slow to import

    if traces.shape[1] < 8:
        return np.inf, 0.0
    half = traces.shape[1] // 2
    compared = traces if len(traces) > 1 else np.stack([traces[0, :half], traces[0, -half:]])
    with np.errstate(all="ignore"):  # a chain that never moved has no variance
        r_hat = array_stats.rhat(compared, chain_axis=0, draw_axis=1)
        sizes = array_stats.ess(traces, chain_axis=0, draw_axis=1)
    return float(np.where(np.isnan(r_hat), np.inf, r_hat).max()), float(np.nan_to_num(sizes).min())


def list_doubts(
    records: Sequence[Record], r_hat: float | None, size: float | None
) -> tuple[Diagnostic, ...]:
    """Return a diagnostic if intervals and probabilities cannot be trusted yet."""
    n_states = sum(record.count for record in records)
    n_draws = sum(len(record.draws) for record in records)
    n_divergences = sum(record.n_divergences for record in records)
    too_few = size is not None and (size < min(_TRUSTED_SIZE, n_draws) or n_states < _TRUSTED_SIZE)
    causes = []
    if too_few or (r_hat is not None and r_hat > _TRUSTED_R_HAT):
        causes.append(
            f"The chains have not mixed: R-hat is {r_hat:.2f} (want at most {_TRUSTED_R_HAT}), "
            f"from {size:.0f} effective samples (want {_TRUSTED_SIZE}). The metric is usually good "
            "long before that, but do not trust intervals or probabilities yet. Raise time_budget "
            "or max_iter, or fit again with warm_start=True to lengthen the chains."
        )
    if n_divergences > max(1, _TRUSTED_DIVERGENCES * n_states):
        causes.append(
            f"{n_divergences} of {n_states} trajectories diverged, so the chains may miss part of "
            "the posterior. A longer burn-in tunes their steps better: raise burn_in, and "
            "time_budget or max_iter."
        )
    if n_draws < min(_TRUSTED_SIZE, n_states):
        causes.append(
            f"Only {n_draws} draws were stored, too few for intervals or probabilities (want "
            f"{_TRUSTED_SIZE}). Raise max_draw_megabytes."
        )
    return (Diagnostic(" ".join(causes), PoorMixingWarning),) if causes else ()
