"""Show each kind of warning once."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def each_warning_once() -> Iterator[None]:
    """Show a warning for the first chunk only; those for others differ just after the colon."""
    seen, show = set(), warnings.showwarning

    def show_new(message: Any, *place: Any, **options: Any) -> None:
        if (topic := str(message).partition(": ")[0]) not in seen:
            seen.add(topic)
            show(message, *place, **options)

    with warnings.catch_warnings():
        warnings.showwarning = show_new
        yield
