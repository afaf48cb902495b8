"""A kernel with every kind of term, and its covariance straight from the definition."""

import numpy as np
from scipy.spatial.distance import cdist

from mtml.gp.pairs import Parameter, Weighted
from mtml.gp.terms import Constant, Kernel, Linear, Matern, Noise, Within

SOURCES = np.array([0, 1, 1, 2])  # each feature's column


def make_kernel(rng, order=1.5, shared=True, n_tasks=3):
    columns = Parameter("columns", size=3), SOURCES
    own = Parameter("task columns", spread=0.6, size=3, by_task=True), SOURCES

    def terms(side, metric):
        local, linear, level = (Parameter(side + name, 0.3) for name in ("a", "b", "c"))
        rate = Parameter("rate", 0.5)
        return Matern(local, metric, rate, order), Linear(linear, metric), Constant(level)

    kernel = Kernel.of(
        [
            *(terms("", Weighted("X", (columns,), None)) if shared else ()),
            Within("task", terms("own ", Weighted("X", (columns, own), None))),
            Within("group", (Constant(Parameter("group", 0.2)),)),
        ],
        [Noise(Parameter("noise", 0.2), Parameter("task noise", by_task=True))],
        n_tasks,
    )
    values = {name: it * rng.uniform(0.5, 2, it.shape) for name, it in kernel.values.items()}
    return kernel._replace(values=values)


def draw(rng, tasks, grouped=True):
    size = len(tasks)
    groups = rng.integers(0, size // 3 + 1, size) if grouped else np.full(size, -1)
    X, weights = rng.normal(size=(size, 4)) / 2, rng.uniform(0.5, 2, size)
    return {"X": X, "task": np.asarray(tasks), "group": groups, "weight": weights}


def take(inputs, rows):
    return {name: view[rows] for name, view in inputs.items()}


def covariance(values, order, a, b):
    def side(name, first, second):
        r = np.sqrt(values["rate"]) * cdist(first, second)
        local = {
            0.5: np.exp(0.003**0.5 - np.sqrt(r**2 + 0.003)),
            1.5: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
            np.inf: np.exp(-(r**2)),
        }[order]
        sizes = [values.get(name + term, 0) for term in "abc"]
        return sizes[0] * local + sizes[1] * first @ second.T + sizes[2]

    def same(key):
        return (a[key][:, None] == b[key]) & (b[key] >= 0)

    shared = np.sqrt(values["columns"][SOURCES])
    own = shared * np.sqrt(values["task columns"][:, SOURCES])
    return (
        side("", a["X"] * shared, b["X"] * shared)
        + same("task") * side("own ", a["X"] * own[a["task"]], b["X"] * own[b["task"]])
        + same("group") * values["group"]
    )


def noise(values, a):
    return values["noise"] * values["task noise"][a["task"]] / a["weight"]
