"""Generalisation guarantees for `MultitaskHingeMetric` (Wang et al., 2019, corrected).

They concern the Frobenius-regularised problem only, not boosting or any other learner.
"""

from mtml.theory.bounds import generalization_bound, norm_bound, stability
from mtml.theory.guarantees import PerformanceGap, Report, performance_gap, report

__all__ = [
    "PerformanceGap",
    "Report",
    "generalization_bound",
    "norm_bound",
    "performance_gap",
    "report",
    "stability",
]
