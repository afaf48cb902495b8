"""Few-label splits of raw grouped tables, and their scores.

A table is a Parquet file with the columns `task`, `target`, optionally `group`, and its features.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

TEST_ROWS, SPARE_ROWS = 200, 20  # a task's most test rows, and the fewest that it keeps for testing
FLOOR = 1e-4  # on the true class's probability, so that one row cannot decide a log loss


class Part(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    groups: pd.Series | None


def table_names(data):
    """Return the tables of classes, and those of numbers."""
    paths = sorted(data.glob("*.parquet"))
    numeric = {p.stem: is_numeric(pd.read_parquet(p, columns=["target"]).target) for p in paths}
    return [[name for name in numeric if numeric[name] == kind] for kind in (False, True)]


def is_numeric(y):
    return pd.api.types.is_float_dtype(y)


def split_table(data, name, seed, size):
    """Draw `size` training rows from each task. Where there are groups, half are for testing."""
    table, rng = pd.read_parquet(data / f"{name}.parquet"), np.random.default_rng(seed)
    sides = [], []
    for _, task in table.groupby("task"):
        rows = task.loc[rng.permutation(task.index)]
        if "group" in table:
            groups = rng.permutation(task.group.unique().tolist())
            eligible = rows.group.isin(groups[: len(groups) // 2]).to_numpy()
        else:
            eligible = np.arange(len(rows)) < min(size, len(rows) - SPARE_ROWS)
        sides[0].append(rows[eligible].head(size))
        sides[1].append(rows[~eligible].head(TEST_ROWS))
    return [as_part(pd.concat(side)) for side in sides]


def as_part(rows):
    rows = rows.reset_index(drop=True)
    groups = rows.task.astype(str) + "/" + rows.group.astype(str) if "group" in rows else None
    return Part(rows.drop(columns=["target", "group"], errors="ignore"), rows.target, groups)


def task_mean(values, test):
    return pd.Series(np.asarray(values, float)).groupby(test.X.task.to_numpy()).mean().mean()


def score_classes(test, probabilities, classes):
    """Return the error in % and the log loss."""
    columns = pd.Index(classes).get_indexer(test.y)
    right = np.where(columns < 0, 0, probabilities[np.arange(len(columns)), columns])
    wrong = probabilities.argmax(axis=1) != columns
    return 100 * task_mean(wrong, test), task_mean(-np.log(right.clip(min=FLOOR)), test)


def score_numbers(test, predicted, ends=None):
    """Return the root mean squared error in % of the target's spread, and the % inside `ends`."""
    y = test.y.to_numpy()
    inside = np.nan if ends is None else task_mean((ends[:, 0] <= y) & (y <= ends[:, 1]), test)
    return 100 * np.sqrt(task_mean((predicted - y) ** 2, test)) / y.std(), 100 * inside
