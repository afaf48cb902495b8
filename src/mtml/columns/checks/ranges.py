"""Notice new rows that lie far outside the training rows."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from mtml.columns.checks.findings import Finding
from mtml.columns.codes import is_code, spelled
from mtml.compute.arrays import Array

_FEW = 8  # rows, of which most may be unusual by chance
_FAR, _VERY_FAR = 1, 30  # times the range


class Ranges:
    """The range of each column of numbers. `names` has a feature's column, or None to skip it."""

    def __init__(self, X: Array, names: Sequence[Hashable | None]) -> None:
        self._names = names
        self._low, self._high = low, high = X.min(axis=0).astype(float), X.max(axis=0).astype(float)
        watched = np.array([name is not None for name in names]) & (high > low)
        self._span = np.where(watched, high - low, np.inf)
        # A positive amount in larger units shrinks towards zero, and may stay near its range.
        least = X.min(axis=0, where=X > 0, initial=np.inf)
        sized = watched & (low >= 0) & (least < high)
        self._least = np.zeros(len(names))
        self._least[sized] = least[sized] * np.minimum(least[sized] / high[sized], 0.5)
        self._lower = np.where(sized & (low > 0), self._least, low - _FAR * self._span)
        self._upper = high + _FAR * self._span
        self._with_zeros = np.flatnonzero(sized & (low == 0))

    def check(self, X: Array, tasks: Array, task_names: Array) -> list[Finding]:
        """Return the findings on rows whose gaps are filled. `tasks` are codes; -1 is unseen."""
        suspects = (X.min(axis=0) < self._lower) | (X.max(axis=0) > self._upper)
        if len(X) >= _FEW and len(columns := self._with_zeros):
            small = (X > 0) & (self._least > X)
            suspects[columns] |= small[:, columns].any(axis=0)
        if not suspects.any():
            return []
        outside, coded = [], []
        for column in np.flatnonzero(suspects).tolist():
            values = X[:, column]
            far, very_far = (self._beyond(values, column, times) for times in (_FAR, _VERY_FAR))
            ends = np.unique([values.argmin(), values.argmax()])
            if codes := [values[row] for row in ends if very_far[row] and is_code(values[row])]:
                coded.append((column, values == codes[0]))
            elif (rows := _mostly(far, very_far, tasks)).any():
                outside.append((column, rows))
        return [
            self._finding(kind, X, found, tasks, task_names)
            for kind, found in (("range", outside), ("missing_code", coded))
            if found
        ]

    def _beyond(self, values: Array, column: int, times: float) -> Array:
        reach = times * self._span[column]
        small = (values > 0) & (values < self._least[column] / times)
        return small | (values < self._low[column] - reach) | (values > self._high[column] + reach)

    def _finding(
        self, kind: str, X: Array, found: list[tuple[int, Array]], tasks: Array, task_names: Array
    ) -> Finding:
        names, (column, rows) = [self._names[column] for column, _ in found], found[0]
        codes = np.unique(tasks[rows])
        named = tuple(task_names[codes[codes >= 0]].tolist())
        size = float(np.median(X[rows, column]))
        facts: dict[str, Any] = {"columns": names, "n_tasks": len(task_names), "size": size}
        if kind == "missing_code":
            facts |= {"codes": [float(spelled(size))], "count": int(rows.sum())}
        return Finding(kind, names[0], named, facts)


def check_targets(y: Array, known: Array) -> list[Finding]:
    """Return the findings on numbers that are to join a model's targets."""
    found = Ranges(known[:, None], ["y"]).check(y[:, None], np.full(len(y), -1), np.zeros(0))
    return [Finding("target_range", None, (), {"size": it.facts["size"]}) for it in found]


def _mostly(far: Array, very_far: Array, tasks: Array) -> Array:
    """Mark the far rows if they are most of all rows, or of a task's: a few are no surprise."""
    if (far if len(far) >= _FEW else very_far).mean() > 0.5:
        return far
    sizes, counts = np.bincount(tasks + 1), np.bincount(tasks + 1, far)
    return far & ((sizes >= _FEW) & (2 * counts > sizes))[tasks + 1]
