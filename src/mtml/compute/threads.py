"""The one thread budget: how many threads a call may use, and the map that uses them.

Work is cut into blocks that depend on the data alone, and their results are combined in order,
so that no result depends on the number of threads.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import cache
from threading import Lock
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the libraries are listed)
from joblib import cpu_count
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREADED_ENTRIES = 2**22


@cache
def _libraries(api: str) -> list[Any]:
    # Scanning the loaded libraries takes milliseconds.
    return list(ThreadpoolController().select(user_api=api).lib_controllers)


def _limits() -> list[int]:
    return [library.num_threads for api in ("blas", "openmp") for library in _libraries(api)]


class _BlasHold:
    """Keeps BLAS at one thread from the first caller's entry to the last caller's exit.

    The setting belongs to the process. A second caller that saved it for itself would take the
    first one's limit for the original, and restore that.
    """

    def __init__(self) -> None:
        self._lock, self._holders = Lock(), 0
        self._original: list[int] = []
        self._limits: list[int] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._original = [library.num_threads for library in _libraries("blas")]
                self._limits = _limits()  # a BLAS that is built on OpenMP will lower that too
                self._set([1] * len(self._original))
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._set(self._original)

    def settings(self) -> list[int]:
        """Return each library's threads, as the caller set them."""
        with self._lock:
            return self._limits if self._holders else _limits()

    def unlock(self) -> None:
        """Replace the lock, which a thread that does not survive a fork may hold."""
        self._lock = Lock()

    def _set(self, counts: list[int]) -> None:
        for library, count in zip(_libraries("blas"), counts, strict=True):
            library.set_num_threads(count)
            # From threadpoolctl 3.8, a thread that sets a limit bars all others until it lets go.
            if hasattr(library, "clear_controlling_thread"):
                library.clear_controlling_thread()


@dataclass(frozen=True)
class _Budget:
    count: int
    pool: ThreadPoolExecutor | None = None  # the caller works too, so it has one thread fewer
    process: int = field(default_factory=os.getpid)


_hold = _BlasHold()
_budget: ContextVar[_Budget | None] = ContextVar("budget", default=None)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_hold.unlock)


@contextmanager
def thread_budget(n_jobs: int | None = None, *, blas_entries: int = 0) -> Iterator[None]:
    """Let `thread_map` use some threads, and hold BLAS at one, until the block ends.

    Parameters
    ----------
    n_jobs : int, optional
        The most threads; -1 is every CPU that the process may use. None follows the caller's
        settings: those CPUs, capped by `OMP_NUM_THREADS`, `OPENBLAS_NUM_THREADS` and
        `threadpool_limits`. An inner budget never exceeds an outer one, and a joblib job or a
        Dask task gets one thread, as its neighbours have the other CPUs.
    blas_entries : int, default=0
        For work that lies in a few large BLAS calls, the size of its data. If that is enough to
        feed them, and `n_jobs` is None, BLAS keeps its own threads outside `thread_map`.
    """
    outer = _budget.get()
    count = _allowed(n_jobs) if outer is None or n_jobs is not None else outer.count
    with ExitStack() as stack:
        stack.enter_context(threads_for(blas_entries if n_jobs is None and count > 1 else 0))
        if outer is None or count < outer.count:
            pool = ThreadPoolExecutor(count - 1, "mtml") if count > 1 else None
            if pool is not None:
                stack.enter_context(pool)  # its threads start at first use, and end here
            stack.callback(_budget.reset, _budget.set(_Budget(count, pool)))
        yield


def thread_count() -> int:
    """Return how many threads `thread_map` would use here."""
    budget = _budget.get()
    return 1 if budget is None or budget.process != os.getpid() else budget.count


def thread_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `function(item)` for each item, in order, using the budget's threads.

    Calls see the caller's context variables, and a map within a call is serial. After an error
    no more items start, and the earliest item's error is raised once the others have ended.
    """
    items, budget = list(items), _budget.get()
    if budget is None:
        return [function(item) for item in items]
    n_threads = min(thread_count(), len(items))
    results: list[Any] = [None] * len(items)
    errors: dict[int, BaseException] = {}
    waiting, lock = iter(range(len(items))), Lock()

    def work() -> None:
        _budget.set(_Budget(1))
        while not errors:
            with lock:
                position = next(waiting, None)
            if position is None:
                return
            try:
                results[position] = function(items[position])
            except BaseException as error:
                errors[position] = error

    with _hold:
        if n_threads < 2 or budget.pool is None:
            return [function(item) for item in items]
        helpers = [budget.pool.submit(copy_context().run, work) for _ in range(n_threads - 1)]
        try:
            copy_context().run(work)
        except BaseException as error:  # Ctrl-C between two items
            errors[-1] = error
        wait([helper for helper in helpers if not helper.cancel()])
    if errors:
        raise errors[min(errors)]
    return results


def one_thread() -> AbstractContextManager[None]:
    """Run on one thread, ours and BLAS's, and then leave the caller's setting as it was."""
    return thread_budget(1)


def threads_for(n_entries: int) -> AbstractContextManager[None]:
    """Use one BLAS thread unless the data has enough entries to feed more. The budget stays.

    NumPy and SciPy each bring a thread pool whose idle workers spin. On small products the two
    pools fight over the cores and a fit runs several times slower.
    """
    return nullcontext() if n_entries >= _THREADED_ENTRIES else _hold


def _allowed(n_jobs: int | None) -> int:
    if n_jobs == 1 or _is_in_a_job():
        return 1
    if n_jobs is not None:
        return max(1, n_jobs if n_jobs > 0 else cpu_count() + 1 + n_jobs)
    limits = [*_hold.settings()]
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        first = os.environ.get(name, "").partition(",")[0].strip()
        if first.isdecimal() and int(first):
            limits.append(int(first))
    return 1 if 1 in limits else int(min([cpu_count(), *limits]))


def _is_in_a_job() -> bool:
    if get_active_backend()[0].nesting_level:
        return True
    if get_worker := getattr(sys.modules.get("distributed"), "get_worker", None):
        with suppress(ValueError):
            return get_worker() is not None
    return False
