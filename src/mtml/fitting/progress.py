"""The progress behind `verbose=True`: a bar for someone who watches, and lines for a log."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from time import monotonic

_QUIET_SECONDS = 5  # before a log's first line, and between its lines


@contextmanager
def progress(title: str, total: int, verbose: bool | int) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each step. Progress goes to standard error."""
    if not verbose:
        yield lambda: None
        return
    from rich.console import Console  # slow to import, and seldom wanted
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        yield _logger(title, total)
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console) as display:
        bar = display.add_task(title, total=total)
        yield lambda: display.advance(bar)
        display.update(bar, total=display.tasks[0].completed)  # a solver may finish early


def _logger(title: str, total: int) -> Callable[[], None]:
    steps, start = count(1), monotonic()
    latest = start

    def tick() -> None:
        nonlocal latest
        done = next(steps)
        if (time := monotonic()) - latest >= _QUIET_SECONDS:
            latest = time
            print(f"{title}: {done} of {total}, after {time - start:.0f} s", file=sys.stderr)

    return tick
