"""AutoClassifier and AutoRegressor on raw tables, beside their peers."""

import time
import warnings
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import mtml
from benchmarks.common import parse_parts
from benchmarks.experiment import Experiment, experiment_parser
from benchmarks.figures import save_ranking
from benchmarks.table_peers import PEERS, make_peer
from benchmarks.table_suite import (
    is_numeric,
    score_classes,
    score_numbers,
    split_table,
    table_names,
)

PARTS = ("no learned metric", "LDA for boosting", "pooled", "separate")
METRICS = {
    PARTS[0]: mtml.Euclidean(),
    PARTS[1]: mtml.MultitaskLDA(shrinkage=0.3, share_within=1, share_between=1),
}


def peer(name, train, test):
    model = make_peer(name, train.X, is_numeric(train.y)).fit(train.X, train.y)
    if is_numeric(train.y):
        return partial(score_numbers, test, model.predict(test.X))
    return partial(score_classes, test, model.predict_proba(test.X), model.classes_)


def ours(variant, train, test):
    """Return a function that scores the predictions, so that scoring is not timed."""
    kind = mtml.AutoRegressor if is_numeric(train.y) else mtml.AutoClassifier
    model = kind(task_column="task", metric=METRICS.get(variant))
    if variant == "pooled":
        model.set_params(task_column=None, columns={"task": "ignore"})
    if variant == "separate":
        return separate(model, train, test)
    model.fit(train.X, train.y, groups=train.groups)
    if is_numeric(train.y):
        predicted = model.predict(test.X)
        return lambda: score_numbers(test, predicted, model.predict_interval(test.X))
    return partial(score_classes, test, model.predict_proba(test.X), model.classes_)


def separate(model, train, test):
    classes = np.unique(train.y.to_numpy())
    found = np.zeros(len(test.y) if is_numeric(train.y) else (len(test.y), len(classes)))
    for task in train.X.task.unique():
        own, asked = train.X.task == task, np.flatnonzero(test.X.task == task)
        if not is_numeric(train.y) and train.y[own].nunique() == 1:
            found[asked] = classes == train.y[own].iloc[0]
            continue
        model.fit(
            train.X[own], train.y[own], groups=None if train.groups is None else train.groups[own]
        )
        if is_numeric(train.y):
            found[asked] = model.predict(test.X.iloc[asked])
        else:
            columns = np.searchsorted(classes, model.classes_)
            found[np.ix_(asked, columns)] = model.predict_proba(test.X.iloc[asked])
    if is_numeric(train.y):
        return partial(score_numbers, test, found)
    return partial(score_classes, test, found, classes)


def trial(method, data, name, seed, size):
    """Return the error, the log loss or the coverage, and the CPU seconds to fit and predict."""
    train, test = split_table(data, name, seed, size)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        start = time.process_time()
        score = (peer if method in PEERS else ours)(method, train, test)
        seconds = time.process_time() - start
        return *score(), seconds


def report(experiment, title, methods, size, by_table):
    tables, errors = [], []
    for names, second in zip(
        table_names(experiment.data), ("log loss", "90% coverage"), strict=True
    ):
        groups = {
            (name, method): [
                (method, experiment.data, name, seed, size) for seed in experiment.seeds
            ]
            for name in names
            for method in methods
        }
        results = experiment.run(trial, groups)
        means = np.array([[results[name, m].mean(axis=0) for m in methods] for name in names])
        rows = [[f"{size} rows a task", *methods]]
        rows += [
            [n, *(f"{v:.1f}" for v in row[:, 0])]
            for n, row in zip(names, means, strict=True)
            if by_table
        ]
        digits = 1, 3 if second == "log loss" else 1, 2
        for label, row, places in zip(
            ("mean error", second, "seconds"), means.mean(axis=0).T, digits, strict=True
        ):
            rows.append([f"**{label}**", *("" if np.isnan(v) else f"{v:.{places}f}" for v in row)])
        tables.append(rows)
        errors.append(dict(zip(methods, means[:, :, 0].mean(axis=0), strict=True)))
    experiment.write_tables(title, tables)
    return errors


def peers(experiment, methods):
    errors = report(experiment, "tables", methods, 30, by_table=True)
    units = {"Classes": "wrong answers, %", "Numbers": "error, % of the target's spread"}
    save_ranking(experiment.path("tables", "png"), dict(zip(units, errors, strict=True)), units)


def sizes(experiment, methods):
    for size in (10, 150):
        report(experiment, f"tables-{size}", methods, size, by_table=False)


def parts(experiment, methods):
    report(experiment, "tables-parts", ("mtml", *PARTS), 30, by_table=False)


if __name__ == "__main__":
    arguments = experiment_parser(__doc__)
    arguments.add_argument(
        "--methods", nargs="+", choices=(*PEERS, "mtml"), default=(*PEERS, "mtml")
    )
    arguments.set_defaults(seeds=[0, 1, 2])
    options, chosen = parse_parts(arguments, (peers, sizes, parts))
    for part in chosen:
        part(Experiment(options), options.methods)
