"""The one rule that judges every claim of the papers.

A claim says that a paired difference lies in some range. It is "yes" if the difference's 95%
interval lies inside that range, "no" if it lies outside, and "undecided" otherwise.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import stats

MARGIN = 0.5  # points of error
AHEAD = (0.0, np.inf)
FAR_AHEAD = (MARGIN, np.inf)
COMPARABLE = (-MARGIN, MARGIN)
NOT_BEHIND = (-MARGIN, np.inf)


@dataclass(frozen=True)
class Lead:
    """The mean of paired differences, and its 95% interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, differences) -> "Lead":
        values = np.asarray(differences, float)
        if len(values) < 2:
            raise ValueError(f"An interval needs two paired differences; got {len(values)}.")
        reach = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
        return cls(values.mean(), values.mean() - reach, values.mean() + reach)

    def verdict(self, claim: tuple[float, float]) -> str:
        if claim[0] < self.low and self.high < claim[1]:
            return "yes"
        return "no" if self.high <= claim[0] or self.low >= claim[1] else "undecided"

    def __str__(self) -> str:
        return f"{self.mean:+.2f} ({self.low:+.2f} to {self.high:+.2f})"


def every(verdicts: Iterable[str]) -> str:
    """Judge a claim that is made of several cases at once."""
    found = set(verdicts)
    return "no" if "no" in found else "undecided" if "undecided" in found else "yes"
