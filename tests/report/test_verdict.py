"""The verdict's logic, on made-up results: which figures and rivals it names, and when."""

import re

import numpy as np
import pandas as pd
import pytest

import mtml
from mtml.columns.checks.findings import Finding
from mtml.report import verdict
from mtml.report.comparison import Comparison
from mtml.report.scores import HALF, LAST_VALUE, NEW_TASK, ORDINARY, Estimate, saving

USUAL = {"multitask": 0.4, "guessing": 0.7, "separate": 0.5, "pooled": 0.46, "Euclidean": 0.47}
USUAL |= {"linear": 0.48, "trees": 0.49, NEW_TASK: 0.51, HALF: 0.52}


def figures(values, sign, reach=0.02):
    gains = {f"gain over {k}": sign * (v - values["multitask"]) for k, v in values.items()}
    return {k: Estimate(v, v - reach, v + reach) for k, v in (values | gains).items()}


def made_up(losses=(), scores=(), reach=0.02, **fields):
    losses = USUAL | dict(losses)
    scores = figures({k: 1 - v / 2 for k, v in losses.items()} | dict(scores), -1)
    useful = [k for k, v in losses.items() if v + reach < losses["guessing"]]
    losses = figures(losses, 1, reach)
    usual = {"scoring": "accuracy", "cv": 5, "loss": "log loss", "better_than_guessing": useful}
    return Comparison(
        overall=scores,
        losses=losses,
        per_task={"a": scores},
        task_losses={"a": losses},
        n_rows={"a": 100},
        helped_tasks=[],
        hurt_tasks=[],
        notes=[],
        **usual | fields,
    )


def first_pair(text):
    return tuple(map(float, re.search(r"([\d.]+)%? against ([\d.]*\d)", text).groups()))


def answer(result, place):
    return [*result.answers.values()][place]


def test_a_claim_is_followed_by_the_measure_that_it_rests_on():
    by_loss = made_up(scores={"multitask": 0.924, "guessing": 0.929})
    assert first_pair(answer(by_loss, 0)) == (0.4, 0.7)
    by_score = made_up({"guessing": 0.39}, {"guessing": 0.6}, better_than_guessing=["multitask"])
    assert first_pair(answer(by_score, 0)) == (80, 60)


def test_figures_that_differ_are_not_shown_as_equal():
    assert first_pair(answer(made_up({"linear": 0.4002}, reach=1e-5), 1)) == (0.4, 0.4002)


@pytest.mark.parametrize("rival", ["linear", "trees", LAST_VALUE])
def test_the_headline_names_the_best_rival_and_follows_its_interval(rival):
    headlines = {made_up({rival: loss}).headline for loss in (0.3, 0.39, 0.41, 0.45)}
    assert len(headlines) == 3
    assert all(ORDINARY[rival] in headline.lower() for headline in headlines)
    assert ORDINARY[rival] in made_up({"multitask": 0.7, rival: 0.3}).headline


@pytest.mark.parametrize(("rival", "place"), [("separate", 2), (NEW_TASK, 3), (HALF, 4)])
def test_an_answer_changes_when_its_interval_crosses_zero(rival, place):
    results = (made_up({rival: loss}) for loss in (0.3, 0.39, 0.41, 0.5))
    worse, below, above, better = (answer(it, place).partition(":")[0] for it in results)
    assert below == above
    assert len({worse, below, better}) == 3


def test_no_percentage_is_claimed_over_a_rival_that_loses_to_guessing():
    assert "20%" in answer(made_up(), 2)
    assert "56%" not in answer(made_up({"separate": 0.9}), 2)


def test_gains_are_bounded_and_follow_from_the_figures_shown():
    result = made_up({"separate": 1e-9, "guessing": 1.6}, loss="squared error", scoring="r2")
    assert np.abs(saving(result, result.losses, "separate")).max() <= 100
    ours, theirs = first_pair(answer(result, 0))
    gain = saving(result, result.losses, "guessing").value
    assert gain == pytest.approx(100 * (1 - ours / theirs), abs=0.5)


def test_an_error_on_each_tasks_scale_is_told_from_one_in_units():
    def in_units(factor):
        errors = figures({k: factor * v**0.5 for k, v in USUAL.items()}, 1)
        return made_up(loss="squared error", measures={"root mean squared error": errors})

    assert "632" in answer(in_units(1000), 0)
    assert answer(in_units(1), 0).count("0.632") == 1


def test_sampling_and_the_clock_are_stated_before_the_verdict():
    sizes = {"used_rows": 321, "total_rows": 987, "total_tasks": 43}
    result = made_up(**sizes, sampled=True, time_column="month", periods=[("2020-01", "2020-06")])
    top = result.to_html().partition("<body>")[2].partition("</header>")[0]
    assert all(str(it) in top for it in (*sizes.values(), "month", "2020-01", "2020-06"))
    assert "--max-rows" in top
    assert "--max-rows" not in verdict.sampling(made_up(**sizes))
    assert not verdict.sampling(made_up(used_rows=100, total_rows=100, total_tasks=1))
    assert verdict.sampling(made_up(used_rows=100, total_rows=100, total_tasks=2))


def test_findings_of_one_kind_are_one_line():
    findings = [Finding("leak", name, (), {}) for name in ("first", "second", "third")]
    leaks, _ = verdict.list_findings(made_up(findings=[*findings, Finding("empty", "x", (), {})]))
    assert all(finding.column in leaks for finding in findings)


@pytest.mark.parametrize("loss", ["log loss", "squared error"])
@pytest.mark.parametrize("rival", ["linear", "trees", "separate", "pooled", "Euclidean"])
def test_the_advice_runs(rival, loss, rng):
    X, tasks = pd.DataFrame({"x": rng.normal(size=40)}), np.repeat(["a", "b"], 20)
    y = X["x"] + rng.normal(size=40)
    names = {"mtml": mtml, "tasks": tasks, "y": y > 0 if loss == "log loss" else y}
    (command,) = re.findall("`(.*)`", answer(made_up({rival: 0.3}, loss=loss), -1))
    exec(command, names | {"X": X.assign(site=tasks) if rival in ORDINARY else X})


def test_a_second_measure_is_worded_by_its_own_direction():
    def words(ours):
        errors = figures({"multitask": ours, "guessing": 0.5}, 1)
        return re.sub(r"[\d.]", "", answer(made_up(measures={"classes off": errors}), 0))

    assert words(0.3) == words(0.4) != words(0.6)
