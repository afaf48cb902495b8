"""How far `compare` can be trusted on raw tables: its power, its intervals and its false claims."""

import warnings
from time import process_time

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import mtml
from benchmarks.common import parse_parts
from benchmarks.experiment import Experiment, experiment_parser
from benchmarks.table_suite import is_numeric, split_table, table_names, task_mean

ROWS = 30


def make_model(rows):
    return (mtml.AutoRegressor if is_numeric(rows.y) else mtml.AutoClassifier)(task_column="task")


def run(train, seed):
    """Compare on random folds, since the suite's own split is random."""
    options = {"time_column": None, "scoring": "accuracy", "random_state": seed}
    return mtml.compare(train.X, train.y, groups=train.groups, model=make_model(train), **options)


def honest(data, name, seed):
    """Return whether sharing helps, the error with its interval, the true one, and two costs."""
    train, test = split_table(data, name, seed, ROWS)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        start = process_time()
        result = run(train, seed)
        middle = process_time()
        model = make_model(train).fit(train.X, train.y, groups=train.groups)
        seconds = middle - start, process_time() - middle
        predicted = model.predict(test.X)
    if is_numeric(train.y):
        estimate = np.sqrt(result.losses["multitask"]) / test.y.std()
        error = np.sqrt(task_mean((predicted - test.y) ** 2, test)) / test.y.std()
    else:
        value, low, high = result.overall["multitask"]
        estimate, error = 1 - np.array([value, high, low]), task_mean(predicted != test.y, test)
    return result.sharing_helps is True, *100 * estimate, 100 * error, *seconds


def shuffled(data, name, seed):
    """Return whether `compare` claims nothing, once each task's targets are shuffled."""
    train, rng = split_table(data, name, seed, ROWS)[0], np.random.default_rng(seed)
    y = train.y.groupby(train.X.task).transform(lambda own: rng.permutation(own.to_numpy()))
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        result = run(train._replace(y=pd.Series(y, dtype=train.y.dtype)), seed)
    return not result.better_than_guessing and result.sharing_helps is None


def on_all_tables(experiment, trial):
    names = [name for kind in table_names(experiment.data) for name in kind]
    groups = {name: [(experiment.data, name, seed) for seed in experiment.seeds] for name in names}
    return experiment.run(trial, groups)


def verdicts(experiment):
    rows = [["table", "sharing helps", "estimated error", "± (95%)", "held-out error", "covered"]]
    rows[0].append("cost in fits")
    totals = np.zeros(4)
    for name, found in on_all_tables(experiment, honest).items():
        helps, value, low, high, error, comparing, fitting = found.T
        counts = helps.sum(), ((low <= error) & (error <= high)).sum()
        figures = (f"{part.mean():.1f}" for part in (value, (high - low) / 2, error))
        rows.append([name, f"{counts[0]:.0f}", *figures, str(counts[1])])
        rows[-1].append(f"{comparing.sum() / fitting.sum():.1f}")
        totals += [*counts, comparing.sum(), fitting.sum()]
    runs = (len(rows) - 1) * len(experiment.seeds)
    rows.append([f"**of {runs} runs**", f"{totals[0]:.0f}", "", "", "", f"{totals[1]:.0f}"])
    rows[-1].append(f"{totals[2] / totals[3]:.1f}")
    experiment.write_tables("compare", [rows])


def noise(experiment):
    found = np.concatenate(list(on_all_tables(experiment, shuffled).values()))
    rows = [["runs on shuffled targets", "with no claim"], [str(len(found)), str(found.sum())]]
    experiment.write_tables("compare-shuffled", [rows])


if __name__ == "__main__":
    arguments = experiment_parser(__doc__)
    arguments.set_defaults(seeds=[0])
    options, chosen = parse_parts(arguments, (verdicts, noise))
    for part in chosen:
        part(Experiment(options))
