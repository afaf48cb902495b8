"""One fit of one setting on one split."""

import warnings
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

import mtml
from benchmarks.suite import accuracy, make_split
from mtml.exceptions import ZeroMetricWarning

_split = lru_cache(maxsize=1)(make_split)


class Setting(NamedTuple):
    learner: str
    options: dict
    wrapper: str | None = None
    spread: float | None = None  # rescale the rows to this root mean square length

    def build(self, seed):
        learner = getattr(mtml, self.learner)(**self.options)
        if "random_state" in learner.get_params():
            learner.set_params(random_state=seed)
        return getattr(mtml, self.wrapper)(learner) if self.wrapper else learner


def trial(setting, case, seed, data):
    """Return the error of 3-NN on a split's held-out rows, in %."""
    train, test = _split(case, seed, data)
    with quietly():
        scale = setting.spread / np.sqrt(train.X.var(axis=0).sum()) if setting.spread else 1
        train, test = (rows._replace(X=rows.X * scale) for rows in (train, test))
        model = setting.build(seed).fit(train.X, train.y, tasks=train.tasks)
        return 100 - accuracy(model.transform, train, test)


@contextmanager
def quietly():
    """Use one thread. Some settings stop early on purpose, and the poor ones lose in tuning."""
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", ZeroMetricWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")  # CoIL has 40
        yield
