"""Data to try mtml on: digits, Isolet, a made-up raw table, and tasks with known metrics."""

import os
from string import ascii_uppercase
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist, squareform
from sklearn.datasets import fetch_openml, load_digits

from mtml.compute.arrays import Array, codes_of, spans
from mtml.compute.memory import require_memory
from mtml.core.options import COUNT, NON_NEGATIVE, Seed, make_generator

__all__ = ["Rows", "fetch_isolet", "load_digit_tasks", "make_patients", "make_tasks"]

_CLINICS = ("Bay", "City", "Forest", "Harbour", "Hill", "Lake", "River", "Valley")
_EMPTY = {"smoker": 0.08, "glucose": 0.04, "cholesterol": 0.15}  # the share of cells
_DIGIT_TASKS = ["0-4", "2-6", "4-8", "6-0", "8-2"]
_DIGITS_PER_TASK = 5
# The five speaker groups follow one another. Three recordings were lost, from the last two.
_GROUP_BOUNDS = np.cumsum([0, 1560, 1560, 1560, 1558, 1559])
_N_FEATURES = 617
_PER_LETTER = range(58, 61)  # 30 speakers say each letter twice


class Rows(NamedTuple):
    """Labelled rows from several tasks.

    Attributes
    ----------
    X : ndarray of shape (n_rows, n_features)
    y : ndarray of shape (n_rows,)
    tasks : ndarray of shape (n_rows,)
    """

    X: Array
    y: Array
    tasks: Array


def make_tasks(
    *,
    n_tasks: int = 2,
    n_per_task: int = 60,
    n_classes: int = 3,
    n_features: int = 6,
    n_informative: int = 2,
    n_clusters: int = 1,
    drift: float = 0.0,
    separation: float = 3.5,
    noise: float = 3.0,
    random_state: Seed = None,
) -> Rows:
    """Make Gaussian classes that differ in a few directions and are buried in noise in the rest.

    Tasks are dealt in turn to clusters. Cluster c's classes differ in the `n_informative`
    columns that start at `c * n_informative`, so without drift the best metric keeps just those.
    Labels take turns within a task, so any run of rows is balanced.

    Parameters
    ----------
    n_tasks : int, default=2
    n_per_task : int, default=60
        The rows in each task.
    n_classes : int, default=3
    n_features : int, default=6
    n_informative : int, default=2
    n_clusters : int, default=1
        With as many clusters as tasks, the tasks are unrelated.
    drift : float, default=0.0
        From 0 to 1: how far each task's directions turn from its cluster's towards random ones.
    separation : float, default=3.5
        The mean distance from a class's centre to the nearest other, in within-class deviations.
    noise : float, default=3.0
        The deviation in every other direction.
    random_state : int, RandomState or Generator, default=None

    Returns
    -------
    Rows
        `(X, y, tasks)`, ordered by task.
    """
    sizes = {"n_tasks": n_tasks, "n_per_task": n_per_task, "n_features": n_features}
    for name, size in (sizes | {"n_informative": n_informative, "n_clusters": n_clusters}).items():
        COUNT.check(name, size)
    require_memory(
        8.0 * n_tasks * n_per_task * n_features + 160.0 * n_classes * n_informative,
        "A table of this size",
        "Lower n_tasks, n_per_task, n_features or n_classes.",
    )
    for name, value in {"drift": drift, "separation": separation, "noise": noise}.items():
        NON_NEGATIVE.check(name, value)
    if n_classes < 2 or drift > 1:
        raise ValueError(f"Need n_classes ≥ 2 and drift ≤ 1; got {n_classes} and {drift}.")
    if n_clusters * n_informative > n_features:
        raise ValueError(
            f"n_clusters × n_informative = {n_clusters * n_informative} exceeds "
            f"n_features={n_features}."
        )
    rng = make_generator(random_state)
    centres = separation * _spread_centres(n_classes, n_informative, rng)
    labels = np.arange(n_per_task) % n_classes
    X = np.empty((n_tasks, n_per_task, n_features))
    for task, rows in enumerate(X):
        axes = np.eye(n_features, n_informative, -(task % n_clusters) * n_informative)
        stray = rng.standard_normal(axes.shape) / np.sqrt(n_features)
        left, _, right = np.linalg.svd((1 - drift) * axes + drift * stray, full_matrices=False)
        axes = left @ right
        rng.standard_normal(out=rows)
        signal = centres[labels] + (1 - noise) * (rows @ axes)
        rows *= noise
        rows += signal @ axes.T
    return Rows(
        X.reshape(-1, n_features), np.tile(labels, n_tasks), np.arange(n_tasks).repeat(n_per_task)
    )


def _spread_centres(n_classes: int, size: int, rng: np.random.Generator) -> Array:
    """Return the most evenly spread of several random layouts, with neighbours 1 apart."""
    layouts = rng.standard_normal((20, n_classes, size))
    gaps = np.array([squareform(pdist(layout)) for layout in layouts])
    nearest = np.where(np.eye(n_classes, dtype=bool), np.inf, gaps).min(axis=2)
    best = np.argmax(nearest.min(axis=1) / gaps.max(axis=(1, 2)))
    return (layouts[best] - layouts[best].mean(axis=0)) / nearest[best].mean()


def make_patients(
    *, n_clinics: int = 8, n_per_clinic: int = 30, random_state: Seed = None
) -> pd.DataFrame:
    """Make up a table of patients at several clinics, and whether each was readmitted.

    The risk rises with age, glucose and smoking, and with a blood pressure that is either low or
    high. That rule is the same everywhere, so sharing helps, but each clinic has its own level of
    risk. The other columns are noise. None of it is medical fact.

    Parameters
    ----------
    n_clinics : int, default=8
    n_per_clinic : int, default=30
        The rows in each clinic.
    random_state : int, RandomState or Generator, default=None

    Returns
    -------
    pandas DataFrame
        Ordered by clinic: the id "patient", the task "clinic", eight columns of numbers and words,
        three of which have empty cells, and the label "readmitted", which is "yes" or "no".

    Examples
    --------
    >>> import mtml
    >>> table = mtml.datasets.make_patients(random_state=0).set_index("patient")
    >>> y = table.pop("readmitted")
    >>> mtml.AutoClassifier(task_column="clinic").fit(table, y).classes_.tolist()
    ['no', 'yes']
    """
    COUNT.check("n_clinics", n_clinics)
    COUNT.check("n_per_clinic", n_per_clinic)
    require_memory(
        200.0 * n_clinics * n_per_clinic, "A table of this size", "Lower n_clinics or n_per_clinic."
    )
    rng, size = make_generator(random_state), n_clinics * n_per_clinic
    clinics = np.arange(n_clinics).repeat(n_per_clinic)
    age, pressure, glucose, cholesterol, pulse, weight = rng.normal(size=(6, size)).clip(-2.7, 2.7)
    smoking = rng.choice(3, size, p=[0.45, 0.25, 0.3])
    # A clinic's level follows from its position, so that another seed gives new patients of it.
    level = 1.8 * np.cos(2.4 * clinics)
    risk = level + 2 * age + 2 * glucose + 1.5 * (smoking - 0.85) + 4.5 * (abs(pressure) - 0.8)
    names = [
        _CLINICS[index % len(_CLINICS)]
        + (f" {turn + 1}" if (turn := index // len(_CLINICS)) else "")
        for index in clinics
    ]
    table = pd.DataFrame(
        {
            "patient": [f"P{row:0{len(str(size))}}" for row in range(1, size + 1)],
            "clinic": names,
            "age": np.rint(62 + 12 * age).astype(int),
            "sex": rng.choice(["female", "male"], size),
            "smoker": np.array(["never", "former", "current"])[smoking],
            "blood_pressure": np.rint(128 + 18 * pressure).astype(int),
            "glucose": (6.5 + 1.2 * glucose).round(1),
            "cholesterol": (5.2 + 0.9 * cholesterol).round(1),
            "pulse": np.rint(74 + 9 * pulse).astype(int),
            "weight": (78 + 12 * weight).round(1),
            "readmitted": np.where(risk > rng.logistic(size=size), "yes", "no"),
        }
    )
    for column, share in _EMPTY.items():
        table[column] = table[column].mask(rng.random(size) < share)
    return table


def load_digit_tasks(*, n_per_class: int = 5, random_state: Seed = None) -> tuple[Rows, Rows]:
    """Deal the 8×8 digit images out to five tasks with few labels each.

    Each task tells five successive digits apart: "0-4", "2-6", "4-8", "6-0" (6, 7, 8, 9, 0) and
    "8-2". No image is in two tasks. The images are Alpaydin and Kaynak's, as shipped with
    scikit-learn.

    Parameters
    ----------
    n_per_class : int, default=5
        The training rows for each digit in each task, at most 50. All other rows are for testing.
    random_state : int, RandomState or Generator, default=None

    Returns
    -------
    train, test : Rows
        Each is `(X, y, tasks)`.
    """
    COUNT.check("n_per_class", n_per_class)
    if n_per_class > 50:
        raise ValueError(f"n_per_class must be at most 50, to leave test rows; got {n_per_class}.")
    rng = make_generator(random_state)
    X, y = load_digits(return_X_y=True)
    tasks = np.empty(len(y), "U3")
    for_training = np.zeros(len(y), bool)
    for digit in range(10):
        owners = [name for name in _DIGIT_TASKS if (digit - int(name[0])) % 10 < _DIGITS_PER_TASK]
        hands = np.array_split(rng.permutation(np.flatnonzero(y == digit)), len(owners))
        for name, rows in zip(owners, hands, strict=True):
            tasks[rows], for_training[rows[:n_per_class]] = name, True
    train, test = (Rows(X[rows], y[rows], tasks[rows]) for rows in (for_training, ~for_training))
    return train, test


def fetch_isolet(*, data_home: str | os.PathLike[str] | None = None) -> Rows:
    """Download Isolet as five tasks, one for each group of 30 speakers.

    There are 7,797 recordings of the letters A to Z, with 617 features each. The data is Cole and
    Fanty's, from the UCI repository, under CC BY 4.0. This function has been tested on a stand-in
    for OpenML's replies, but not against the live service.

    Parameters
    ----------
    data_home : str or path, optional
        Where scikit-learn keeps the download; by default `~/scikit_learn_data`.

    Returns
    -------
    Rows
        `(X, y, tasks)`, with labels "A" to "Z" and tasks "isolet1" to "isolet5".

    Raises
    ------
    ValueError
        If the reply has another shape, range, labels or row order than Isolet's. OpenML does not
        record the groups, so only the order tells them apart.
    """
    X, target = fetch_openml(
        "isolet", version=1, data_home=data_home, as_frame=False, return_X_y=True
    )
    if X.shape != (_GROUP_BOUNDS[-1], _N_FEATURES):
        raise _not_isolet(f"its shape is {X.shape}, not (7797, {_N_FEATURES})")
    X = X.astype(float)
    if not (np.abs(X) <= 1).all():
        raise _not_isolet("some features are missing or outside [-1, 1]")
    numbers = np.char.strip(target.astype(str), "'.")
    if set(numbers) != {str(number) for number in range(1, 27)}:
        raise _not_isolet("its labels are not 1 to 26")
    letters = numbers.astype(int) - 1
    for group in spans(_GROUP_BOUNDS):
        if not np.isin(np.bincount(letters[group], minlength=26), _PER_LETTER).all():
            raise _not_isolet("its rows are not in the order of the speaker groups")
    names = np.array([f"isolet{number}" for number in range(1, 6)])
    return Rows(X, np.array(list(ascii_uppercase))[letters], names[codes_of(_GROUP_BOUNDS)])


def _not_isolet(reason: str) -> ValueError:
    return ValueError(f"What OpenML sent is not the expected Isolet: {reason}.")
