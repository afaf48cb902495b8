"""The errors and warnings that a program may want to catch or filter."""

import inspect
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from sklearn.base import TransformerMixin
from sklearn.exceptions import ConvergenceWarning

__all__ = [
    "DataWarning",
    "IgnoredOptionWarning",
    "MissingTasksError",
    "MixedUnitsWarning",
    "ModelFileError",
    "NarrowTransformWarning",
    "NoGainWarning",
    "PoorMixingWarning",
    "UninformativeTaskWarning",
    "UnknownTaskError",
    "ZeroMetricWarning",
]


class DataWarning(UserWarning):
    """Something is probably wrong with the data. The message says what, where, and what to do."""

    finding: Any = None  # the same as a record, with a `kind`


class IgnoredOptionWarning(UserWarning):
    """An option was set that cannot change this fit. The message says why."""


class MissingTasksError(ValueError):
    """A model that was fitted on several tasks was not told which task a row belongs to."""


class ModelFileError(ValueError):
    """A file is not a model, is damaged, is too large, or needs a newer mtml."""


class UnknownTaskError(ValueError):
    """A model was asked about a task that it was not fitted on."""

    tasks: tuple[Any, ...] = ()  # their names


class UninformativeTaskWarning(UserWarning):
    """A task's labels or constraints say nothing about distances, so it gets the shared metric."""


class MixedUnitsWarning(UserWarning):
    """A few columns are far larger than the rest, and the learner takes their units as given."""


class NarrowTransformWarning(UserWarning):
    """An added task needs more columns than `transform` gives, which leaves some out."""


class NoGainWarning(UserWarning):
    """Held-out pairs showed no gain over cosine similarity, so an adapter ranks as cosine does."""


class PoorMixingWarning(ConvergenceWarning):
    """The Markov chains disagree, so intervals and probabilities cannot be trusted yet."""


class ZeroMetricWarning(UserWarning):
    """Nothing was learned: a task's metric is zero, or the penalties held it at its start."""


_HELD: ContextVar[list[tuple[str, type[Warning]]] | None] = ContextVar("held", default=None)


@contextmanager
def held_warnings() -> Iterator[list[tuple[str, type[Warning]]]]:
    """Collect this thread's calls to `warn`, for another process to issue."""
    held: list[tuple[str, type[Warning]]] = []
    token = _HELD.set(held)
    try:
        yield held
    finally:
        _HELD.reset(token)


def warn(message: Any, category: type[Warning]) -> None:
    """Issue a warning at the line that called into mtml, however deep the call went."""
    if (held := _HELD.get()) is not None:
        held.append((message, category))
        return
    # scikit-learn wraps each of our transformers' methods in a function of its own.
    package = (
        str(Path(__file__).parent),
        inspect.getfile(inspect.unwrap(TransformerMixin.__init_subclass__)),
    )
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    inside = [frame.f_code.co_filename.startswith(package) for frame in frames]
    warnings.warn(message, category, stacklevel=len(inside) - inside[::-1].index(True) + 1)
