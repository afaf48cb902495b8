"""What a fitted adapter holds: a shared map, each task's change to it, and their scores."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mtml.compute.arrays import Array
from mtml.core.state import stored

QUERIES, DOCUMENTS = 0, 1


def unit(rows: Array) -> Array:
    """Return rows at unit length, whatever their scale. Zero rows stay zero."""
    largest = np.abs(rows).max(axis=1, keepdims=True)
    rows = rows / np.where(largest > 0, largest, 1)
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1))


@stored("AdapterMap", "means basis change")
class TaskMap(NamedTuple):
    """Means of unit queries and documents, and `basis @ change`, which is added to a map.

    The shared one adds to the identity, and a task's own to that. The basis spans the training
    vectors or their main directions, and is left out where one d × d matrix is smaller.
    """

    means: Array
    basis: Array | None = None
    change: Array | None = None

    def shift(self, centred: Array) -> Array | float:
        """Return what this adds to centred rows."""
        if self.change is None:
            return 0.0
        return (centred if self.basis is None else centred @ self.basis) @ self.change

    def apply(self, rows: Array, side: int, shared: "TaskMap") -> Array:
        """Map unit rows to unit rows. A zero row stays zero, and so matches nothing."""
        centred = (rows - self.means[side]) * rows.any(axis=1, keepdims=True)
        return unit(centred + shared.shift(centred) + self.shift(centred))


@stored("AdapterTask", "map n_pairs n_held_out cosine adapted")
class TaskFit(NamedTuple):
    """A task's map, or None for plain cosine, with its nDCG@10 on any held-out pairs."""

    map: TaskMap | None
    n_pairs: int = 0
    n_held_out: int = 0
    cosine: float | None = None
    adapted: float | None = None


@stored("AdapterFit", "names tasks shared helps n_rounds query_only")
@dataclass(frozen=True, eq=False)
class AdapterFit:
    """All that an adapter knows. It never changes: an update makes a new one."""

    names: Array
    tasks: tuple[TaskFit, ...]
    shared: TaskMap
    helps: bool  # whether the tasks together gained
    n_rounds: int  # for a task with too few pairs to choose its own
    query_only: bool

    @property
    def default(self) -> TaskMap | None:
        """The map of a task with no pairs."""
        return TaskMap(self.shared.means) if self.helps else None
