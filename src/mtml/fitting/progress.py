"""The progress behind `verbose=True`: a bar for someone who watches, and lines for a log."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

_QUIET_SECONDS = 5  # before a log's first line, and between its lines


@contextmanager
def progress(title: str, total: int, verbose: int | str) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each step. Progress goes to standard error.

    With `verbose="auto"`, work that ends quickly leaves nothing in a log.
    """
    if not verbose:
        yield lambda: None
        return
    from rich.console import Console  # slow to import, and seldom wanted
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        yield from _log(title, total, verbose != "auto")
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console) as display:
        bar = display.add_task(title, total=total)
        yield lambda: display.advance(bar)
        display.update(bar, total=display.tasks[0].completed)  # a solver may finish early


def _log(title: str, total: int, always: bool) -> Iterator[Callable[[], None]]:
    start = latest = monotonic()
    done = 0

    def tick() -> None:
        nonlocal done, latest
        done += 1
        if (time := monotonic()) - latest >= _QUIET_SECONDS and done < total:
            latest = time
            print(f"{title}: {done}/{total} after {time - start:.0f} s", file=sys.stderr)

    yield tick
    if always or latest > start:
        print(f"{title}: {done}/{done}, done in {monotonic() - start:.0f} s", file=sys.stderr)
