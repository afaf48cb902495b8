"""The one rule for the papers' claims."""

import numpy as np
import pytest
from scipy.stats import ttest_1samp

from benchmarks.papers.verdicts import AHEAD, COMPARABLE, FAR_AHEAD, NOT_BEHIND, Lead, every


def test_the_interval_is_students(rng):
    differences = rng.standard_normal(5)
    lead = Lead.of(differences)
    assert (lead.low, lead.high) == pytest.approx(ttest_1samp(differences, 0).confidence_interval())
    with pytest.raises(ValueError, match="two paired"):
        Lead.of([1.0])


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (0.6, 0.9, ["yes", "yes", "no", "yes"]),
        (-0.2, -0.1, ["no", "no", "yes", "yes"]),
        (-0.7, -0.6, ["no", "no", "no", "no"]),
        (-0.6, 0.6, ["undecided"] * 4),
    ],
)
def test_an_interval_must_lie_wholly_inside_or_outside(low, high, expected):
    lead = Lead(np.mean([low, high]), low, high)
    assert [*map(lead.verdict, (AHEAD, FAR_AHEAD, COMPARABLE, NOT_BEHIND))] == expected


def test_a_claim_is_as_good_as_its_worst_case():
    cases = ["yes", "undecided", "no"]
    assert [every(cases[:count]) for count in (1, 2, 3)] == cases
