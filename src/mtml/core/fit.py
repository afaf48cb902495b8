"""The result of solving a problem, and what went wrong on the way."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from mtml.compute.arrays import Array
from mtml.core.form import MetricForm, TaskMetric
from mtml.core.state import stored
from mtml.core.tasks import codes_in, with_name
from mtml.exceptions import warn


class Diagnostic(NamedTuple):
    """A warning as a value. It can leave a worker process, and an inner fit need not issue it."""

    message: str
    category: type[Warning]


def report(diagnostics: Iterable[Diagnostic]) -> None:
    """Issue each distinct diagnostic as a warning."""
    for diagnostic in dict.fromkeys(diagnostics):
        warn(*diagnostic)


def condense(fits: list[tuple[Diagnostic, ...]], noun: str) -> tuple[Diagnostic, ...]:
    """Return one diagnostic of each kind from those of many fits, with how many had it."""
    kinds: dict[type[Warning], list[str]] = {}
    for diagnostics in fits:
        for category, message in {d.category: d.message for d in diagnostics}.items():
            kinds.setdefault(category, []).append(message)
    return tuple(
        Diagnostic(f"In {len(messages)} of {len(fits)} {noun}: {messages[0]}", category)
        for category, messages in kinds.items()
    )


@stored("Fit", "tasks form attributes memory mean")
@dataclass(frozen=True, eq=False)
class Fit:
    """All that a learner knows. It never changes: an update makes a new one."""

    tasks: Array  # the name of each of the form's tasks
    form: MetricForm
    attributes: dict[str, Any] = field(default_factory=dict)  # public ones, such as `n_iter_`
    memory: Any = None  # a stored record that serves a warm start, a new task or a refit
    # What `transform` subtracts. Only the fit that a user holds has one.
    mean: Array = field(default_factory=lambda: np.zeros(0))
    diagnostics: tuple[Diagnostic, ...] = ()  # for the outermost call to report

    def for_tasks(self, names: Array) -> Self:
        """Return the fit for these tasks. Those that it lacks get the shared metric."""
        return replace(self, tasks=names, form=self.form.select(codes_in(self.tasks, names)))

    def with_task(
        self, name: Hashable, metric: TaskMetric, diagnostics: tuple[Diagnostic, ...] = ()
    ) -> Self:
        """Return the fit with one more task."""
        form = replace(self.form, tasks=(*self.form.tasks, metric))
        return replace(self, tasks=with_name(self.tasks, name), form=form, diagnostics=diagnostics)

    def without_task(self, code: int) -> Self:
        """Return the fit without one task's name and metric."""
        kept = np.delete(np.arange(len(self.tasks)), code)
        return replace(self, tasks=self.tasks[kept], form=self.form.select(kept))
