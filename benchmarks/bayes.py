"""The Bayesian learner: mixing, coverage, task clusters, transfer, active selection and scale."""

from copy import deepcopy
from importlib import import_module
from itertools import product
from time import process_time

import numpy as np
from scipy.stats import ortho_group
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score, log_loss

from benchmarks.common import mean_and_error, print_header, print_row, run_parts, timed, traced_peak
from benchmarks.suite import accuracy, make_split, mean_auc, select, synthetic_split
from mtml import BayesianMultitaskMetric as Bayesian

PLANTED = {"n_clusters": 3, "n_features": 12, "drift": 0.1}


def held_out_pairs(test, count, rng):
    """Return random pairs of distinct rows, equally many in each task."""
    pools = (np.flatnonzero(test.tasks == task) for task in np.unique(test.tasks))
    pairs = np.vstack([rng.choice(pool, (count, 2)) for pool in pools])
    return pairs[pairs[:, 0] != pairs[:, 1]].T


def pair_loss(model, test, seed):
    """Return the log loss of `match_probability` on random held-out pairs."""
    a, b = held_out_pairs(test, 500, np.random.default_rng(seed))
    chances = model.match_probability(test.X[a], test.X[b], tasks=test.tasks[a])
    return log_loss(test.y[a] == test.y[b], chances)


def mixing(options, cases=("usps", "letter", "isolet-10", "sentiment")):
    """Fit with the defaults."""
    print_header(
        "case", "seed", "sweeps", "CPU seconds", "R-hat", "effective samples", "per second",
        "log loss", "accuracy",
    )  # fmt: skip
    import_module("arviz_stats.base")  # or the first fit would pay for it
    for case, seed in product(cases, options.seeds):
        train, test = make_split(case, seed, options.data)
        model, began = Bayesian(random_state=seed), process_time()
        timed(model.fit, train.X, train.y, tasks=train.tasks)
        seconds, size = process_time() - began, model.effective_sample_size_
        print_row(
            case, seed, model.n_iter_, f"{seconds:.0f}", f"{model.r_hat_:.3f}", f"{size:.0f}",
            f"{size / seconds:.2g}", f"{pair_loss(model, test, seed):.3f}",
            f"{accuracy(model.transform, train, test):.1f}",
        )  # fmt: skip


def covered(seed, rank, n_features, n_classes):
    """Return the share of true distances inside their 90% intervals, and R-hat.

    The true metric is Euclidean in the columns where classes differ, which a rotation hides. A
    task's scale is not known, so distances are divided by their task's mean.
    """
    train, test = synthetic_split(
        60, 100, seed, n_tasks=3, n_features=n_features, n_informative=rank, n_classes=n_classes
    )
    rotation = ortho_group.rvs(n_features, random_state=seed)
    model = Bayesian(random_state=seed)
    model.fit(train.X @ rotation, train.y, tasks=train.tasks)
    a, b = held_out_pairs(test, 200, np.random.default_rng(seed))
    draws = model.distance_draws(test.X[a] @ rotation, test.X[b] @ rotation, tasks=test.tasks[a])
    both = np.vstack([np.linalg.norm((test.X[a] - test.X[b])[:, :rank], axis=1), draws])
    for task in model.tasks_:
        own = test.tasks[a] == task
        both[:, own] /= both[:, own].mean(axis=1, keepdims=True).clip(min=1e-300)
    low, high = np.quantile(both[1:], [0.05, 0.95], axis=0)
    return 100 * np.mean((low <= both[0]) & (both[0] <= high)), model.r_hat_


def coverage(options):
    print_header("true rank", "features", "classes", "covered, %", "by seed", "worst R-hat")
    for shape in ((2, 12, 3), (8, 12, 12), (2, 40, 3), (2, 240, 3), (8, 240, 12)):
        shares, r_hats = np.transpose([covered(seed, *shape) for seed in options.seeds])
        by_seed = ", ".join(f"{share:.0f}" for share in shares)
        print_row(*shape, mean_and_error(shares), by_seed, f"{r_hats.max():.2f}")


def recovered(model, truth):
    clustering = AgglomerativeClustering(len(set(truth)), metric="precomputed", linkage="average")
    return adjusted_rand_score(truth, clustering.fit_predict(1 - model.task_similarity_))


def descriptors_of(case, data):
    with np.load(data / f"{case}.npz") as file:
        return file["task_descriptors"]


def clusters(options):
    print_header("tasks", "adjusted Rand index, by seed", "similarity within", "between")
    terrain = descriptors_of("landmine", options.data)[:, 0]
    for name, truth in (("planted", np.arange(12) % 3), ("landmine", terrain)):
        indices, similarities = [], []
        for seed in options.seeds:
            if name == "planted":
                train, _ = synthetic_split(40, 1, seed, n_tasks=12, **PLANTED)
            else:
                train, _ = make_split(name, seed, options.data)
            model = Bayesian(n_chains=1, max_iter=100, random_state=seed)
            indices.append(
                f"{recovered(model.fit(train.X, train.y, tasks=train.tasks), truth):.2f}"
            )
            alike, others = truth[:, None] == truth, ~np.eye(len(truth), dtype=bool)
            similarities.append(
                [model.task_similarity_[m].mean() for m in (alike & others, ~alike)]
            )
        print_row(name, ", ".join(indices), *(f"{v:.2f}" for v in np.mean(similarities, axis=0)))


def transfer(options):
    """Hold out every fourth task. Its rows serve as neighbours, but never shape its metric."""
    print_header(
        "tasks", "Euclidean", "shared metric", "from the descriptor", "gain", "worst R-hat"
    )
    for name in ("planted", "landmine", "school"):
        scores, r_hats, score = [], [], mean_auc if name == "landmine" else accuracy
        for seed in options.seeds:
            if name == "planted":
                split = synthetic_split(40, 200, seed, n_tasks=24, **PLANTED)
                descriptors = np.eye(3)[np.arange(24) % 3]
            else:
                split = make_split(name, seed, options.data)
                descriptors = descriptors_of(name, options.data)
            known = select(split[0], split[0].tasks % 4 != seed % 4)
            new = [select(rows, rows.tasks % 4 == seed % 4) for rows in split]
            model = Bayesian(max_iter=400, handle_unknown="shared", random_state=seed)
            model.fit(
                known.X, known.y, tasks=known.tasks, task_descriptors=dict(enumerate(descriptors))
            )
            r_hats.append(model.r_hat_)
            shared = score(model.transform, *new)
            for task in np.unique(new[0].tasks):
                model.add_task(task=task, descriptor=descriptors[task])
            described = score(model.transform, *new)
            scores.append([score(lambda X, tasks: X, *new), shared, described, described - shared])
        print_row(name, *map(mean_and_error, np.transpose(scores)), f"{max(r_hats):.2f}")


def learning_curves(train, test, seed, totals):
    """Ask whether two rows match, and let their labels answer."""
    rng = np.random.default_rng(seed)

    def random_pairs(count):
        first = rng.integers(len(train.y), size=count)
        mates = (np.flatnonzero(train.tasks == train.tasks[row]) for row in first)
        return np.c_[
            first, [rng.choice(rows[rows != row]) for rows, row in zip(mates, first, strict=True)]
        ]

    def answers(pairs):
        similar = train.y[pairs[:, 0]] == train.y[pairs[:, 1]]
        return {"tasks": train.tasks, "pairs": pairs, "similar": similar}

    def measured(model):
        return accuracy(model.transform, train, test), pair_loss(model, test, seed), model.r_hat_

    model = Bayesian(max_iter=400, random_state=seed)
    model.fit_constraints(train.X, **answers(random_pairs(totals[0])))
    curves = [[], []]
    for curve, chosen, learner in zip(curves, (False, True), (deepcopy(model), model), strict=True):
        for count in np.diff(totals):
            pairs = (
                learner.suggest_pairs(train.X, count, tasks=train.tasks)
                if chosen
                else random_pairs(count)
            )
            curve.append(measured(learner.add_constraints(train.X, **answers(pairs))))
    return curves


def active(options, totals=(100, 200), cases=("usps", "letter", "office")):
    """Start from random pairs, then add chosen ones or more random ones."""
    print_header(
        "case", "pairs", "accuracy, random", "gain from choosing", "log loss, random",
        "change from choosing", "worst R-hat",
    )  # fmt: skip
    for case in cases:
        curves = [
            learning_curves(*make_split(case, s, options.data), s, totals) for s in options.seeds
        ]
        for total, (plain, chosen) in zip(
            totals[1:], np.transpose(curves, (2, 1, 3, 0)), strict=True
        ):
            print_row(
                case, total, f"{plain[0].mean():.1f}", mean_and_error(chosen[0] - plain[0]),
                f"{plain[1].mean():.2f}", mean_and_error(chosen[1] - plain[1], 2),
                f"{max(*plain[2], *chosen[2]):.2f}",
            )  # fmt: skip


def scale(options):
    print_header("rows × 20", "triplets", "seconds", "peak MB", "accuracy", "Euclidean")
    for n_rows in (840, 8400):
        results = []
        for seed in options.seeds[:3]:
            train, test = synthetic_split(n_rows, 200, seed, n_tasks=20, n_features=20, drift=0.2)
            model = Bayesian(inference="variational", random_state=seed)
            (_, peak), seconds = timed(traced_peak, model.fit, train.X, train.y, tasks=train.tasks)
            scores = (accuracy(f, train, test) for f in (model.transform, lambda X, tasks: X))
            results.append([seconds, peak / 1e6, *scores])
        print_row(len(train.y), 30 * len(train.y), *(f"{v:.1f}" for v in np.mean(results, axis=0)))


if __name__ == "__main__":
    run_parts(__doc__, mixing, coverage, clusters, transfer, active, scale)
