"""One row at a time, among 10 tasks of 1,000 rows, beside scikit-learn's k-NN on one task."""

import timeit
from functools import partial
from time import process_time

import numpy as np
import pandas as pd
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

import mtml
from benchmarks.common import parser, print_header, print_row

_CALLS, _ROUNDS = 20, 7


def milliseconds(calls):
    """Return the least mean CPU time of some calls over several rounds."""
    rounds = timeit.repeat(
        lambda: [it() for it in calls], timer=process_time, number=1, repeat=_ROUNDS
    )
    return 1000 * min(rounds) / len(calls)


def measure(method, width, seed, borrow=False, frame=False):
    """Return the time of mtml's call, and that of scikit-learn's `predict`."""
    rng = np.random.default_rng(seed)
    y, tasks = rng.integers(30, size=10_000 + _CALLS), np.arange(10_000 + _CALLS) % 10
    X = rng.normal(size=(30, width))[y] + rng.normal(size=(len(y), width))
    plain = KNeighborsClassifier().fit(X[tasks == 0], y[tasks == 0])
    reference = milliseconds([partial(plain.predict, X[i : i + 1]) for i in range(_CALLS)])
    settings = {"task_column": "site"} if frame else {}
    model = mtml.MultitaskLDA()
    if method != "transform":
        searches = method == "kneighbors"
        kind = mtml.MultitaskNearestNeighbors if searches else mtml.MultitaskKNeighborsClassifier
        model = kind(model, n_neighbors=5, borrow_neighbors=borrow)
    if frame:
        X = pd.DataFrame(X).add_prefix("x").assign(site=[f"site {task}" for task in tasks])

    def rows(part):
        return {"X": X[part]} | ({} if frame else {"tasks": tasks[part]})

    model.set_params(**settings).fit(y=y[_CALLS:], **rows(slice(_CALLS, None)))
    calls = [partial(getattr(model, method), **rows(slice(i, i + 1))) for i in range(_CALLS)]
    return milliseconds(calls), reference


CASES = {
    f"{method}, {name}": partial(measure, method, width, **more)
    for method in ("kneighbors", "predict", "predict_proba", "transform")
    for name, width, more in (
        ("narrow", 8, {}),
        ("wide", 64, {}),
        ("narrow-borrowing", 8, {"borrow": True}),
        ("wide-borrowing", 64, {"borrow": True}),
        ("frame", 8, {"frame": True}),
    )
    if not (method == "transform" and "borrow" in more)
}


def main():
    seeds = parser(__doc__, data=False, seeds=1).parse_args().seeds
    print_header("call", "ms", "over scikit-learn's")
    with threadpool_limits(1):
        for name, case in CASES.items():
            ours, reference = np.mean([case(seed) for seed in seeds], axis=0)
            print_row(name, f"{ours:.2f}", f"{ours / reference:.2f}")


if __name__ == "__main__":
    main()
