"""Data and learners for tests in more than one file."""

import numpy as np
import pandas as pd
import pytest

import mtml
from benchmarks.suite import accuracy, synthetic_split
from mtml.constraints.problem import Problem

# Every learner that takes several tasks, with settings that keep a fit short.
LEARNERS = {
    "euclidean": mtml.Euclidean(),
    "boost": mtml.MultitaskBoostMetric(random_state=0),
    "boost-corrective": mtml.MultitaskBoostMetric(corrective=True, tol=1, random_state=0),
    "boost-truncate": mtml.MultitaskBoostMetric(n_components=2, random_state=0),
    "boost-sromu": mtml.MultitaskBoostMetric(n_components=2, retraction="sromu", random_state=0),
    "bayes": mtml.BayesianMultitaskMetric(n_chains=1, max_iter=6, random_state=0),
    "hinge": mtml.MultitaskHingeMetric(tol=0.05, random_state=0),
    "mtlmnn": mtml.MultitaskLMNN(tol=0.05),
    "gpml": mtml.MultitaskGPML(max_iter=25),
    "scml": mtml.MultitaskSCML(n_bases=16, max_iter=100, random_state=0),
    "per-task-lmnn": mtml.PerTask(mtml.LMNN()),
    "pooled-itml": mtml.Pooled(mtml.ITML(random_state=0)),
    "pooled-loreta": mtml.Pooled(mtml.LORETA(max_iter=500, random_state=0)),
    "pooled-frml": mtml.Pooled(mtml.FRML(max_iter=150, random_state=0)),
    "lda": mtml.MultitaskLDA(),
    "weights": mtml.MultitaskFeatureWeights(random_state=0),
    "auto": mtml.AutoMetric(cv=2, random_state=0),
    "per-task": mtml.PerTask(mtml.BoostMetric(random_state=0)),
    "pooled": mtml.Pooled(mtml.BoostMetric(random_state=0)),
}
# What the base class does for all learners is tried on a plain one, a wrapper and a sampler.
on_a_few = pytest.mark.parametrize("name", ["boost", "per-task-lmnn", "bayes"], indirect=True)
SINGLE_TASK = {
    "BoostMetric": mtml.BoostMetric(),
    "LMNN": mtml.LMNN(),
    "ITML": mtml.ITML(),
    "LORETA": mtml.LORETA(max_iter=30),
    "FRML": mtml.FRML(max_iter=10),
}


def split(n_train=60, n_test=300, seed=0, **options):
    """Return training and test rows, where Euclidean 3-NN is poor and a good metric is not."""
    return synthetic_split(n_train, n_test, seed, **options)


def knn_accuracy(model, train, test):
    return accuracy(model.transform, train, test)


def fit(model, rows):
    return model.fit(rows.X, rows.y, tasks=rows.tasks)


def matrices(model):
    return np.array([model.get_mahalanobis_matrix(task) for task in model.tasks_])


def assert_close(actual, expected, tolerance=1e-7):
    """Compare on the scale of the largest entry, as befits matrices with zeros in them."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def as_frame(rows):
    frame = pd.DataFrame(rows.X, columns=[f"x{i}" for i in range(rows.X.shape[1])])
    frame.insert(1, "site", [f"site {task}" for task in rows.tasks])
    return frame


def training_set(X, y, tasks):
    names, codes = np.unique(tasks, return_inverse=True)
    return Problem.build(X, names, codes, np.ones(len(names)), y)
