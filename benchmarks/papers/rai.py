"""Rai, Lian and Carin, Table 1: Isolet with 360 training, 120 validation and 120 test rows.

It prints the accuracies, and a verdict on each of the paper's claims about them.
"""

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import mean_and_error
from benchmarks.experiment import main
from benchmarks.papers.trials import Setting
from benchmarks.papers.verdicts import AHEAD, NOT_BEHIND, Lead
from benchmarks.suite import CASES, make_split, select, task_accuracies

KS = (1, 3, 5, 7, 9, 11, 15)
PRINTED = {"Euclidean": 91.50, "global": 91.37, "mt-LMNN, tuned": 93.19, "BMDML": 94.83}
# Each claim's range, and the pairs of methods whose difference should lie in it.
CLAIMS = {
    "BMDML beats Euclidean distance": (
        AHEAD,
        [("BMDML", "Euclidean"), ("BMDML, started", "Euclidean")],
    ),
    "BMDML beats one global metric": (
        AHEAD,
        [("BMDML", "global"), ("BMDML, started", "global, started")],
    ),
    "BMDML beats mt-LMNN": (
        AHEAD,
        [
            ("BMDML, tuned", "mt-LMNN, tuned"),
            ("BMDML, started, tuned", "mt-LMNN, tuned"),
            ("BMDML, started, whitened", "mt-LMNN, whitened"),
        ],
    ),
    "one global metric is no better than Euclidean distance": (
        NOT_BEHIND,
        [("Euclidean", "global"), ("Euclidean", "global, started")],
    ),
}


def methods(quick):
    """Return each method's settings, among which the validation rows choose."""
    chain = {"n_chains": 1} | ({"max_iter": 6} if quick else {})

    def slices(n_start_steps, distances=(4,), **options):
        paper = chain | {"inference": "slice", "n_start_steps": n_start_steps, "whiten": False}
        grid = (paper | options | {"prior_distance": distance} for distance in distances)
        return [Setting("BayesianMultitaskMetric", each) for each in grid]

    penalties = ({"lambda_shared": gamma, "lambda_task": gamma} for gamma in (100, 1000))
    return {
        "Euclidean": [Setting("Euclidean", {})],
        "global": slices(0, selection="none"),
        "BMDML": slices(0),
        "BMDML, tuned": slices(0, (4, 32)),
        "global, started": slices(40, selection="none"),
        "BMDML, started": slices(40),
        "BMDML, started, tuned": slices(40, (4, 32)),
        "mt-LMNN, tuned": [Setting("MultitaskLMNN", each) for each in penalties],
        "BMDML, started, whitened": slices(40, whiten=True),
        "mt-LMNN, whitened": [Setting("MultitaskLMNN", {})],
    }


def three_way_split(case, seed, data):
    """Return training, validation and test rows. The last two halve the held-out rows."""
    train, rest = make_split(case, seed, data)
    return train, select(rest, slice(0, None, 2)), select(rest, slice(1, None, 2))


def tuned(validation, test):
    """Return each task's test accuracy at the k that validation picks. Both are (ks, tasks)."""
    return np.take_along_axis(test, validation.argmax(axis=0)[None], axis=0)[0]


def scores(setting, case, seed, data):
    """Return the validation accuracy, R-hat, and then each task's test accuracy."""
    train, *held_out = three_way_split(case, seed, data)
    with threadpool_limits(1):
        model = setting.build(seed).fit(train.X, train.y, tasks=train.tasks)
        validation, test = np.array(
            [[task_accuracies(model.transform, train, rows, k) for k in KS] for rows in held_out]
        )
    return np.r_[
        validation.max(axis=0).mean(), getattr(model, "r_hat_", np.nan), tuned(validation, test)
    ]


def verdict_table(accuracies):
    """Judge each claim from {method: accuracies of shape (splits, tasks)}, paired in both."""
    rows = [("claim", "compared", "lead, 95% interval", "verdict")]
    for claim, (asserted, pairs) in CLAIMS.items():
        for first, second in pairs:
            lead = Lead.of((accuracies[first] - accuracies[second]).ravel())
            rows.append((claim, f"{first} − {second}", lead, lead.verdict(asserted)))
    return rows


def table(experiment):
    groups = {
        (method, seed): [(each, CASES["isolet-10"], seed, experiment.data) for each in settings]
        for seed in experiment.seeds
        for method, settings in methods(experiment.quick).items()
    }
    chosen = {}
    for (method, _), found in experiment.run(scores, groups).items():
        chosen.setdefault(method, []).append(found[found[:, 0].argmax()])
    accuracies = {method: np.array(found)[:, 2:] for method, found in chosen.items()}
    rows = [
        (
            method,
            *(f"{value:.1f}" for value in found.mean(axis=0)),
            mean_and_error(found.mean(axis=1)),
            f"{PRINTED[method]:.2f}" if method in PRINTED else "",
            "" if np.isnan(worst := np.max(chosen[method], axis=0)[1]) else f"{worst:.2f}",
        )
        for method, found in accuracies.items()
    ]
    tasks = [f"task {task + 1}" for task in range(accuracies["BMDML"].shape[1])]
    header = ("accuracy, %", *tasks, "mean", "in the paper", "worst R-hat")
    experiment.write_tables("rai-table", [[header, *rows], verdict_table(accuracies)])


if __name__ == "__main__":
    main(__doc__, table)
