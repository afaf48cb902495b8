"""Run independent jobs through joblib: here, in other processes, or on a Dask cluster."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from joblib import Parallel, delayed, effective_n_jobs, parallel_config
from joblib.parallel import get_active_backend

from mtml.compute.shards import identity
from mtml.compute.threads import one_thread, thread_budget, thread_count, thread_map

Result = TypeVar("Result")


def is_local(n_jobs: int | None) -> bool:
    """Say whether jobs would run one after another in this process."""
    return bool(effective_n_jobs(n_jobs) == 1)


def run_jobs(
    function: Callable[..., Result],
    shared: Any,
    jobs: Iterable[tuple[Any, ...]],
    n_jobs: int | None,
    *,
    threads: bool = False,
) -> Iterator[Result]:
    """Yield `function(shared, *job)` for each job, in order.

    Jobs that stay in this process use the thread budget: side by side with `threads`, and
    otherwise one after another, for their own kernels.

    On a cluster `shared` is sent once. Nothing is scattered, as such data dies with its worker:
    the scheduler holds `shared`, and a job stays one tuple, which joblib leaves alone.
    """
    if is_local(n_jobs):
        waiting = iter(jobs)
        while wave := list(islice(waiting, thread_count() if threads else 1)):
            with thread_budget(n_jobs):
                results = thread_map(partial(run_here, function, shared), wave)
            yield from results
        return
    backend = get_active_backend()[0]
    if client := getattr(backend, "client", None):
        shared = client.submit(partial(identity, shared), pure=False)
    streams = backend.supports_return_generator
    yield from Parallel(n_jobs, return_as="generator" if streams else "list")(
        delayed(_run)(function, shared, job) for job in jobs
    )


def run_here(function: Callable[..., Result], shared: Any, job: tuple[Any, ...]) -> Result:
    """Give a job no jobs of its own, so that where it runs cannot change it."""
    with parallel_config(backend="sequential"):
        return function(shared, *job)


def _run(function: Callable[..., Result], shared: Any, job: tuple[Any, ...]) -> Result:
    with one_thread():
        return run_here(function, shared, job)
