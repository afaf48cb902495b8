"""Fits leave the process as they found it, and give one result wherever they run."""

import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_info, threadpool_limits

import mtml
from tests.support import matrices

X, y, tasks = mtml.datasets.make_tasks(n_per_task=30, n_features=4, random_state=0)
PARALLEL = {
    "per-task": mtml.PerTask(mtml.BoostMetric(max_iter=20, random_state=0)),
    "bayes": mtml.BayesianMultitaskMetric(n_bases=2, max_iter=4, random_state=0),
    "auto": mtml.AutoMetric(cv=2, random_state=0),
}


def fit_and_extend(_=None):
    model = mtml.MultitaskBoostMetric(max_iter=10, random_state=0).fit(X[:30], y[:30])
    return matrices(model.add_task(X[30:], y[30:], task=1))


def fit_in_threads():
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(fit_and_extend, range(4)))


def blas_threads():
    return [found["num_threads"] for found in threadpool_info() if found["user_api"] == "blas"]


def check_blas_threads():
    fit_and_extend()  # loads every BLAS
    with ThreadPoolExecutor(1) as pool:
        pool.submit(threadpool_limits, 2, "blas").result()
    before = blas_threads()
    for _ in range(4):
        fit_in_threads()
        assert blas_threads() == before, f"{before} became {blas_threads()}"


def test_fits_in_threads_leave_the_blas_threads_alone():
    """It needs its own process: the limit that the test run holds would mask any other."""
    code = f"import runpy; runpy.run_path({__file__!r})['check_blas_threads']()"
    command, root = [sys.executable, "-c", code], Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def test_fits_in_threads_leave_the_warning_filters_alone():
    alone, before = fit_and_extend(), list(warnings.filters)
    for _ in range(4):
        np.testing.assert_array_equal(fit_in_threads(), [alone] * 4)
        assert warnings.filters == before


def test_a_fit_in_one_thread_does_not_silence_another():
    model = mtml.MultitaskKNeighborsClassifier(mtml.MultitaskBoostMetric(max_iter=20))
    n_silenced, pause = 0, Event()
    with warnings.catch_warnings(), ThreadPoolExecutor(1) as pool:
        warnings.simplefilter("error", ConvergenceWarning)
        fit = pool.submit(model.fit, X, y, tasks=tasks)
        while not (fit.done() or pause.wait(0.001)):
            try:
                warnings.warn("Another library's warning.", ConvergenceWarning, stacklevel=1)
            except ConvergenceWarning:
                continue
            n_silenced += 1
        fit.result()
    assert n_silenced == 0


def results(n_jobs):
    models = (clone(model).set_params(n_jobs=n_jobs) for model in PARALLEL.values())
    learner = mtml.MultitaskLDA()
    comparison = mtml.compare(
        X, y, tasks=tasks, learner=learner, cv=2, n_jobs=n_jobs, random_state=0
    )
    return [matrices(model.fit(X, y, tasks=tasks)).tolist() for model in models], comparison


@pytest.fixture(scope="module")
def local():
    return results(None)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("backend", ["multiprocessing", "threading"])
def test_joblib_back_ends_give_the_local_result(backend, local):
    before = list(warnings.filters)
    with joblib.parallel_config(backend=backend):
        assert results(2) == local
    assert warnings.filters == before


# The cluster's own teardown leaves sockets to the garbage collector.
@pytest.mark.xdist_group("cluster")
@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_a_cluster_with_one_thread_gives_the_local_result(local):
    where = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **where) as cluster,
        Client(cluster, set_as_default=False) as client,
        client.as_current(),
        joblib.parallel_config(backend="dask", client=client),
    ):
        assert results(None) == local
