"""A number: one column, and intervals from the conformal scores of held-out cases."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import stats

from mtml.compute.arrays import Array
from mtml.core.state import stored
from mtml.neighbors.rows import Rows
from mtml.predictors.pools import Batch, HeldOut
from mtml.predictors.targets import Target

_KEPT_SCORES = 2001


@stored("NumberTarget", "usual_size centre scale scores")
@dataclass(frozen=True, eq=False)
class Numbers(Target):
    """A number as a target.

    Attributes
    ----------
    centre, scale : float
        What the processes take as 0 and as 1.
    scores : tuple of ndarray
        For a known task and for a new one, held-out errors over their deviations, in order.
    """

    centre: float = 0.0
    scale: float = 1.0
    scores: tuple[Array, ...] = ()

    def observe(self, rows: Rows, columns: Array) -> Array:
        """Return the standardised targets."""
        return (rows.y[:, None] - self.centre) / self.scale

    def means(self, batch: Batch) -> Array:
        """Return each query's expected target."""
        return self.centre + self.scale * batch.mean[:, 0]

    def quantiles(self, batch: Batch, levels: Array) -> Array:
        """Return the values that each query's target stays under with these probabilities."""
        known, new = (_quantiles(scores, levels) for scores in self.scores)
        scores = new + (known - new) * self.familiarity(batch)[:, None]
        return self.centre + self.scale * (batch.mean + np.sqrt(batch.variance)[:, None] * scores)

    def calibrated(self, known: Sequence[HeldOut], new: Sequence[HeldOut]) -> Self:
        """Return the target with the held-out cases' conformal scores."""
        return replace(self, scores=(self._scores(known), self._scores(new or known)))

    def pooled(self, parts: Sequence[Self]) -> Self:
        """Merge the shards' scores."""
        known = np.sort(np.concatenate([part.scores[0] for part in parts]))
        return replace(self, scores=(known, self.scores[1]))

    def _scores(self, parts: Sequence[HeldOut]) -> Array:
        # A pool whose targets are all equal has no errors, and would narrow the others' intervals.
        parts = [it for it in parts if np.ptp(it.pool.rows.y)] or parts[:1]
        errors = [(it.pool.targets(it.rows)[:, 1] - it.mean[:, 0]) for it in parts]
        sizes = (
            np.abs(np.concatenate(errors)) / np.concatenate([it.variance for it in parts]) ** 0.5
        )
        weights = np.concatenate([it.rows.extras["weight"] for it in parts])
        levels = (np.arange(count := min(len(sizes), _KEPT_SCORES)) + 0.5) / count
        kept = np.quantile(sizes, levels, method="inverted_cdf", weights=weights)
        return np.r_[-kept[::-1], 0, kept]


def _quantiles(scores: Array, levels: Array) -> Array:
    """Return a new score's quantiles.

    It lies under the k-th of n scores with probability k/(n + 1). Past the outermost ones, a
    Student tail takes over.
    """
    known = np.arange(1, len(scores) + 1) / (len(scores) + 1)
    inside, middle = np.interp(levels, known, scores), np.median(scores)
    freedom = np.clip(len(scores) // 2, 1, 5)
    stretch = np.abs(stats.t.ppf(levels, freedom)) / stats.t.ppf(max(known[-1], 0.6), freedom)
    return middle + (inside - middle) * stretch.clip(min=1)
