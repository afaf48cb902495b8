"""The penalties on the shared part and on the tasks' own: numbers, infinite, or "auto"."""

from collections.abc import Mapping
from math import inf, nan
from typing import Any, NamedTuple

import numpy as np

from mtml.compute.arrays import Array
from mtml.core.text import quote


class Penalties(NamedTuple):
    """The shared penalty and then the tasks', in X's units. NaN stands for "auto"."""

    given: Array

    @classmethod
    def read(cls, shared: Any, own: Any, ratio: float, names: Array | None = None) -> "Penalties":
        """Read both options. Beside a finite number, "auto" makes `own` `ratio` times `shared`.

        With `names` there is one for each task, and `own` may be a mapping.
        """
        if not isinstance(own, Mapping):
            owns = [nan if own == "auto" else own] * (1 if names is None else len(names))
        elif names is None:
            raise ValueError("lambda_task must be one number here; only boosting takes a mapping.")
        elif missing := [name for name in names if name not in own]:
            raise ValueError(
                f"lambda_task has no value for task {quote(missing)}. "
                "Give one for every task; inside Pooled, give a single number."
            )
        else:
            owns = [own[name] for name in names]
        if shared == "auto":
            finite = [value for value in owns if value < inf]
            shared = sum(finite) / len(finite) / ratio if finite else nan
        elif own == "auto" and shared < inf:
            owns = [ratio * shared] * len(owns)
        return cls(np.array([shared, *owns], float))

    @property
    def are_automatic(self) -> bool:
        """Whether all that are not infinite are "auto", so that the rows may be whitened."""
        return bool(np.isnan(self.given).any() and not np.isfinite(self.given).any())

    def working(self, unit: Array | float, automatic: Any) -> Array:
        """Return the given penalties times `unit`, and the automatic ones in the other places."""
        with np.errstate(over="ignore"):
            return np.where(np.isnan(self.given), automatic, self.given * unit)
