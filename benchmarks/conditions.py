"""How answers hold up under the troubles of ordinary tables, beside conformal extra trees.

A trouble takes a clean split and returns a `Trial`: the troubled split, and the one whose loss it
should match, if there is one.
"""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor
from threadpoolctl import threadpool_limits

import mtml
from benchmarks.experiment import Experiment, experiment_parser
from benchmarks.table_peers import make_peer
from benchmarks.table_suite import (
    Part,
    as_part,
    is_numeric,
    score_classes,
    score_numbers,
    split_table,
    table_names,
)

METHODS = "mtml", "extra trees"
MEASURES = "loss ratio", "coverage", "worst fifth", "interval score", "below zero", "too sure"


class Trial(NamedTuple):
    train: Part
    test: Part
    yardstick: tuple[Part, Part] | None = None
    ids: np.ndarray | None = None
    units: np.ndarray | float = 1.0  # by which the answers for the test rows are divided


def rows_of(part, chosen):
    return Part(*(None if it is None else it.iloc[chosen].reset_index(drop=True) for it in part))


def with_column(part, name, cells):
    return part._replace(X=part.X.assign(**{name: cells}))


def leading_column(train):
    numbers = train.X.select_dtypes("number").dropna(axis=1, how="all")
    if numbers.shape[1] < 2:
        return None
    forest = ExtraTreesRegressor(50, min_samples_leaf=4, max_features=0.33, random_state=0)
    forest.fit(
        numbers.fillna(numbers.median()),
        pd.get_dummies(train.y) if not is_numeric(train.y) else train.y,
    )
    return numbers.columns[np.argmax(forest.feature_importances_)]


def clean(train, test, whole, rng):
    return Trial(train, test)


def later_dates(train, test, whole, rng):
    """The last quarter of the dates is predicted from 30 earlier rows of each task."""
    if "date" not in whole:
        return None
    shuffled = whole.sample(frac=1, random_state=rng)
    is_past = shuffled.date <= shuffled.date.quantile(0.75)
    past = shuffled[is_past].groupby("task").head(30)
    future = shuffled[~is_past & shuffled.task.isin(past.task)].groupby("task").head(200)
    return Trial(as_part(past), as_part(future))


def empty_column(train, test, whole, rng):
    """New rows lack the leading column. The yardstick is a model that never had it."""
    if (name := leading_column(train)) is None:
        return None
    without = tuple(part._replace(X=part.X.drop(columns=name)) for part in (train, test))
    return Trial(train, with_column(test, name, np.nan), without)


def missing_code(train, test, whole, rng):
    """A tenth of the leading column is -9999. The yardstick has empty cells there."""
    if (name := leading_column(train)) is None:
        return None
    gappy = [
        with_column(it, name, it.X[name].where(rng.random(len(it.y)) > 0.1)) for it in (train, test)
    ]
    return Trial(*(with_column(it, name, it.X[name].fillna(-9999)) for it in gappy), tuple(gappy))


def lost_points(train, test, whole, rng):
    """One target in a hundred is 100 times too large."""
    if not is_numeric(train.y):
        return None
    slipped = rng.permutation(len(train.y)) < max(len(train.y) // 100, 1)
    return Trial(train._replace(y=train.y * np.where(slipped, 100, 1)), test, (train, test))


def task_sizes(train, test, whole, rng):
    """Each task's targets are multiplied by a factor from 0.1 to 10."""
    if not is_numeric(train.y):
        return None
    names = whole.task.unique()
    sizes = pd.Series(np.exp(rng.uniform(-np.log(10), np.log(10), len(names))), names)
    own, units = (sizes[part.X.task].to_numpy() for part in (train, test))
    return Trial(train._replace(y=train.y * own), test, (train, test), units=units)


def three_labels(train, test, whole, rng):
    """A third of the tasks have three labels, and are asked. The yardstick has none of them."""
    names = train.X.task.unique()
    tiny = rng.choice(np.asarray(names, object), max(len(names) // 3, 1), replace=False)
    is_large = ~train.X.task.isin(tiny).to_numpy()
    is_early = train.X.groupby("task").cumcount().to_numpy() < 3
    asked = rows_of(test, test.X.task.isin(tiny).to_numpy())
    return Trial(rows_of(train, is_large | is_early), asked, (rows_of(train, is_large), asked))


def repeated_rows(train, test, whole, rng):
    """Each row is measured three times under one id, with 2% of each column's spread as noise."""
    measured = train.X.select_dtypes("float").columns
    if train.groups is not None or not len(measured):
        return None
    ids = np.arange(3 * len(train.y)) // 3
    thrice = rows_of(train, ids)
    for name in measured:
        thrice.X[name] += rng.normal(0, 0.02, len(ids)) * np.nan_to_num(train.X[name].std())
    return Trial(thrice, test, (train, test), ids)


TROUBLES = {
    it.__name__.replace("_", " "): it
    for it in (
        clean,
        later_dates,
        empty_column,
        missing_code,
        lost_points,
        task_sizes,
        three_labels,
        repeated_rows,
    )
}


def ours(train, test, ids):
    kind = mtml.AutoRegressor if is_numeric(train.y) else mtml.AutoClassifier
    model = kind(task_column="task", handle_unknown="shared")
    model.fit(train.X, train.y, groups=train.groups, ids=ids)
    if is_numeric(train.y):
        return model.predict(test.X), model.predict_interval(test.X)
    return model.predict_proba(test.X), model.classes_


def forest(train, test, ids):
    """Intervals are the prediction plus the 5% and 95% quantiles of the out-of-bag errors."""
    model = make_peer("extra trees", train.X, is_numeric(train.y))
    if not is_numeric(train.y):
        return model.fit(train.X, train.y).predict_proba(test.X), model.classes_
    model[-1].set_params(bootstrap=True, oob_score=True, max_features=0.5)
    predicted = model.fit(train.X, train.y).predict(test.X)
    errors = np.quantile(train.y - model[-1].oob_prediction_, [0.05, 0.95])
    return predicted, predicted[:, None] + errors


def measure(method, train, test, ids=None, units=1.0):
    """Return the loss, and the rest of MEASURES."""
    first, second = (ours if method == "mtml" else forest)(train, test, ids)
    y = test.y.to_numpy()
    if not is_numeric(train.y):
        excess = first.max(axis=1).mean() - np.mean(np.asarray(second)[first.argmax(axis=1)] == y)
        return [score_classes(test, first, second)[1], *[np.nan] * 4, 100 * excess]
    predicted, (low, high) = first / units, second.T / units
    misses = np.abs(y - y.clip(low, high))
    fifths = np.array_split(np.argsort(predicted, kind="stable"), 5)
    return [
        score_numbers(test, predicted)[0],
        100 * np.mean(misses == 0),
        100 * min(np.mean(misses[rows] == 0) for rows in fifths),
        100 * np.mean(high - low + 20 * misses) / y.std(),
        100 * np.mean(low < 0) if min(y.min(), train.y.min()) >= 0 else 0,
        np.nan,
    ]


def run(method, trouble, data, name, seed):
    whole = pd.read_parquet(data / f"{name}.parquet")
    trial = TROUBLES[trouble](
        *split_table(data, name, seed, 30), whole, np.random.default_rng(seed)
    )
    if trial is None:
        return [np.nan] * len(MEASURES)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        loss, *rest = measure(method, trial.train, trial.test, trial.ids, trial.units)
        ratio = np.nan if trial.yardstick is None else loss / measure(method, *trial.yardstick)[0]
    return [np.log(ratio), *rest]


def main(experiment, kinds):
    tables = []
    for kind, names in zip(("classes", "numbers"), table_names(experiment.data), strict=True):
        if kind not in kinds:
            continue
        groups = {
            (trouble, method): [
                (method, trouble, experiment.data, name, seed)
                for name in names
                for seed in experiment.seeds
            ]
            for trouble in TROUBLES
            for method in METHODS
        }
        found = experiment.run(run, groups)
        means = pd.DataFrame({key: pd.DataFrame(it).mean() for key, it in found.items()}).T
        means = means.set_axis(MEASURES, axis=1).dropna(how="all").dropna(axis=1, how="all")
        cells = means.map("{:.0f}".format)
        cells[MEASURES[0]] = np.exp(means[MEASURES[0]]).map("{:.2f}".format)
        lines = ([*key, *row] for key, row in cells.replace("nan", "").iterrows())
        tables.append([[kind, "model", *cells.columns], *lines])
    experiment.write_tables("conditions", tables)


if __name__ == "__main__":
    arguments = experiment_parser(__doc__)
    arguments.add_argument("--kinds", nargs="+", default=["classes", "numbers"])
    arguments.set_defaults(seeds=[0, 1, 2])
    options = arguments.parse_args()
    main(Experiment(options), options.kinds)
