"""Public data as tasks: scikit-learn's handwritten digits, and Isolet's spoken letters."""

import os
from string import ascii_uppercase

import numpy as np
from sklearn.datasets import fetch_openml, load_digits

from mtml.compute.arrays import codes_of, spans
from mtml.core.options import COUNT, Seed, make_generator
from mtml.datasets.synthetic import Rows

_TASKS = ["0-4", "2-6", "4-8", "6-0", "8-2"]
_DIGITS_PER_TASK = 5
# The five speaker groups follow one another. Three recordings were lost, from the last two.
_GROUP_BOUNDS = np.cumsum([0, 1560, 1560, 1560, 1558, 1559])
_N_FEATURES = 617
_PER_LETTER = range(58, 61)  # 30 speakers say each letter twice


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
        owners = [name for name in _TASKS if (digit - int(name[0])) % 10 < _DIGITS_PER_TASK]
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
