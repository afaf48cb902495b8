"""What is watched along the chains, and what it says of their mixing."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mtml.bayes.likelihood import Evidence
from mtml.compute.arrays import Array, rows_by_code

_PAIRS_IN_TASK, _MOST_PAIRS = 4, 60  # but at least one in each task


@dataclass(frozen=True, eq=False)
class Probes:
    """Tasks' traces and constrained pairs' distances. Unlike the bases, these are identified."""

    n_tasks: int
    gaps: Array
    tasks: Array

    @classmethod
    def of(cls, evidence: Evidence) -> Self:
        """Watch every task, and a few of its pairs."""
        n_tasks = evidence[0].operator.n_tasks
        each = int(np.clip(_MOST_PAIRS // n_tasks, 1, _PAIRS_IN_TASK))
        found: dict[int, Array] = {}
        for pairs in (term.operator for term in evidence):
            for task, stars in rows_by_code(pairs.owners):
                if not len(found.get(task, ())):
                    stars = stars[np.unique(np.linspace(0, len(stars) - 1, each).astype(int))]
                    gaps = pairs.X[pairs.anchors[stars]] - pairs.X[pairs.others[0, stars]]
                    found[task] = gaps[gaps.any(axis=1)]  # equal rows never move apart
        tasks = np.repeat(list(found), [len(gaps) for gaps in found.values()])
        return cls(n_tasks, np.vstack(list(found.values())), tasks)

    @property
    def names(self) -> list[str]:
        """What `read` returns."""
        traces = [f"log trace, task {task}" for task in range(self.n_tasks)]
        return traces + [f"log d², pair {index}" for index in range(len(self.tasks))]

    def read(self, matrices: Array) -> Array:
        """Return the log trace of each task, then each pair's log squared distance."""
        traces = np.trace(matrices, axis1=1, axis2=2)
        lengths = [gap @ matrices[t] @ gap for gap, t in zip(self.gaps, self.tasks, strict=True)]
        return np.log(np.concatenate([traces, lengths], dtype=float).clip(min=1e-300))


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
