"""How the reproduction of Wang et al. tunes and judges."""

from argparse import Namespace
from dataclasses import replace

import numpy as np
import pytest

import mtml
from benchmarks.papers.trials import Setting, trial
from benchmarks.papers.verdicts import AHEAD
from benchmarks.papers.wang import Study, verdict_table
from benchmarks.papers.wang_methods import METHODS, low_rank_methods, projected_subgradient
from benchmarks.suite import CASES
from mtml.datasets import make_tasks
from tests.oracles.boosting import label_triplets
from tests.support import assert_close, fit, matrices


@pytest.mark.parametrize(("share", "n_splits"), [(0.1, 3), (0.5, 2)])
def test_tuning_reports_the_test_errors_of_the_best_setting(tmp_path, share, n_splits):
    X, y, task = make_tasks(n_tasks=2, n_per_task=240, random_state=0)
    np.savez(tmp_path / "letter", X=X, y=y, task=task)
    options = {"jobs": 1, "quick": False, "seeds": [0, 1, 2], "splits": [3, 2], "large": []}
    study = Study(Namespace(data=tmp_path, out=tmp_path, rank_share=0.5, **options))
    best = Setting("MultitaskLDA", {})
    grid = [Setting("Euclidean", {}), Setting("MultitaskLDA", {"n_components": 1}), best]
    case = replace(CASES["letter"], train_rows=share)
    expected = [trial(best, case, seed, tmp_path) for seed in range(n_splits)]
    assert study.tuned_errors(grid, "Letter", share).tolist() == expected


def test_every_method_that_learns_has_as_many_settings():
    grids = METHODS | low_rank_methods(5)
    assert {len(grid) for name, grid in grids.items() if name != "Euclidean"} == {3}


def test_a_verdict_shows_the_case_that_decides_it():
    cases = {"ahead": [1, 1.1, 1.2], "noisy": [-9, 3, -9], "behind": [-1, -1.1, -1.2]}
    _, (_, verdict, counts, shown) = verdict_table({"claim": (AHEAD, cases)})
    assert (verdict, counts) == ("no", "1, 1, 1")
    assert shown.startswith("behind: -1.10")


def test_the_timed_solver_reaches_multitask_lmnns_optimum():
    rows = make_tasks(n_per_task=15, n_features=3, separation=2, noise=1.5, random_state=0)
    anchor, near, far = rows.X[label_triplets(*rows, 2, 99).T].reshape(3, 2, -1, 3)
    targets = (anchor - near)[:, ::10]  # each has ten impostors
    found, value = projected_subgradient(targets, anchor - near, anchor - far, 10, 4, 3000)
    model = mtml.MultitaskLMNN(
        lambda_shared=10, lambda_task=4, n_targets=2, tol=1e-4, max_iter=20_000
    )
    assert value == pytest.approx(fit(model, rows).objective_, rel=0.02)
    assert_close(found, matrices(model), 0.2)
