"""The one store of training rows, with their tasks, targets and ids."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from mtml.compute.arrays import Array, Matrix
from mtml.compute.rows import fingerprints, joined, stacked
from mtml.core.options import AUTO, FLAG
from mtml.core.state import stored
from mtml.core.tasks import as_known, as_vector, comparable_ids, encode, is_missing, with_name
from mtml.core.text import quote
from mtml.neighbors.privacy import private_classes


@stored("Rows", "X tasks codes positions n_given n_first n_fitted ids classes y extras")
@dataclass(frozen=True, eq=False)
class Rows:
    """Training rows, as the learner takes them. It never changes: an update makes a new one."""

    X: Matrix
    tasks: Array  # their names
    codes: Array  # each row's index into `tasks`
    positions: Array  # each row's place among all that the user ever gave, in ascending order
    n_given: int  # the positions handed out so far, none of which is used again
    n_first: int  # those of the fit
    n_fitted: int  # how many of the tasks, the first ones, the fit had
    ids: Array | None = None  # the user's name for each row; None names them by position
    classes: Any = None
    y: Any = None  # each row's index into `classes` or, without those, any number it has
    extras: Mapping[str, Any] = field(default_factory=dict)  # whatever else is kept for each row

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def names(self) -> Array:
        """Each row's id."""
        return self.positions if self.ids is None else self.ids

    def described(self, rows: Any = slice(None)) -> dict[str, Array]:
        """Return the "id", "task" and any "target" of some rows."""
        found = {"id": self.names[rows], "task": self.tasks[self.codes[rows]]}
        if self.y is not None:
            found["target"] = self.y[rows] if self.classes is None else self.classes[self.y[rows]]
        return found

    def take(self, rows: Array | slice) -> Self:
        """Return some rows, with all the tasks and classes."""
        parts = {name: getattr(self, name) for name in ("X", "codes", "positions", "ids", "y")}
        taken = {name: part[rows] for name, part in parts.items() if part is not None}
        return replace(self, extras={k: v[rows] for k, v in self.extras.items()}, **taken)

    def without(self, rows: Array) -> Self:
        """Return the store without some rows, or the classes that only they had."""
        left = self.take(np.delete(np.arange(len(self)), rows)) if len(rows) else self
        if self.classes is None:
            return left
        if (met := np.bincount(left.y, minlength=len(self.classes)) > 0).all():
            return left
        return replace(left, classes=self.classes[met], y=(np.cumsum(met) - 1)[left.y])

    def with_more(
        self,
        X: Matrix,
        codes: Array,
        y: Any,
        ids: Any,
        extras: Mapping[str, Any],
        places: Array | None = None,
        n_given: int = 0,
    ) -> Self:
        """Return the store with more rows, whose `y` holds labels or numbers, not codes.

        If some of `n_given` rows were left out, `places` says where these stood among them.
        """
        size, classes, targets = X.shape[0], self.classes, self.y
        positions = self.n_given + (np.arange(size) if places is None else places)
        if size and classes is not None:
            classes, targets = _merged_classes(classes, targets, as_vector(y, "y", size))
        elif size and targets is not None:
            targets = np.concatenate([targets, y])
        if ids is not None or self.ids is not None:
            ids = joined(self.names, positions if ids is None else as_vector(ids, "ids", size))
        return replace(
            self,
            X=stacked(self.X, X),
            codes=np.append(self.codes, codes),
            positions=np.append(self.positions, positions),
            n_given=self.n_given + max(size, n_given),
            ids=ids,
            classes=classes,
            y=targets,
            extras={k: stacked(v, extras[k]) if size else v for k, v in self.extras.items()},
        )

    def with_task(self, task: Hashable) -> Self:
        """Return the store with one more task, which has no rows yet."""
        return replace(self, tasks=with_name(self.tasks, task))

    def without_task(self, code: int) -> Self:
        """Return the store without a task that has no rows. Later tasks' codes fall by one."""
        return replace(
            self,
            tasks=np.delete(self.tasks, code),
            codes=self.codes - (self.codes > code),
            n_fitted=self.n_fitted - (code < self.n_fitted),
        )

    def named(self, ids: Array, codes: Any = None, *, ignore_unknown: bool = False) -> Array:
        """Return every row that has one of the ids, within the tasks of `codes` if given."""
        if ids.dtype == bool:
            raise ValueError("ids must name rows, but it is a mask. Pass model.rows_.ids[mask].")
        held, owners = self.names, 0 * self.codes if codes is None else self.codes
        asked = np.broadcast_to(0 if codes is None else codes, len(ids))
        rows = np.flatnonzero(np.isin(owners, asked))
        held, ids = comparable_ids(held, ids)
        if held.dtype.kind == ids.dtype.kind != "O":
            rows = rows[np.isin(held[rows], ids)]
        wanted = dict.fromkeys(zip(asked.tolist(), ids.tolist(), strict=True))
        keys = list(zip(owners[rows].tolist(), held[rows].tolist(), strict=True))
        found = set(keys)
        if not ignore_unknown and (lost := [key for key in wanted if key not in found]):
            where = "" if codes is None else f" in task {quote([self.tasks[lost[0][0]]])}"
            names = quote(name for code, name in lost if code == lost[0][0])
            raise ValueError(f"No row{where} has the id {names}. Nothing was changed.")
        return rows[np.array([key in wanted for key in keys], bool)]

    def unclear_ids(self, rows: Array) -> list[Any]:
        """Return the ids by which tasks mean different things. One record may be in several."""
        if not len(rows):
            return []
        table = pd.DataFrame({"task": self.codes[rows], "record": fingerprints(self.X[rows])})
        by_id = table.groupby(pd.factorize(self.names[rows])[0])
        unclear = (by_id.transform("nunique") > 1).all(axis=1).to_numpy(copy=True)
        firsts, owners = by_id["task"].transform("min").to_numpy(), self.codes[rows]
        # Coarse rows may be equal by chance, so the tasks' other ids must agree too.
        if (alike := ~unclear & (firsts != owners)).any():
            held = {"id": pd.factorize(self.names)[0], "record": fingerprints(self.X)}
            by_task = pd.DataFrame(held).groupby(self.codes)
            for first, other in set(zip(firsts[alike], owners[alike], strict=True)):
                if not _share_records(by_task.get_group(first), by_task.get_group(other)):
                    unclear |= (firsts == first) & (owners == other)
        return list(dict.fromkeys(self.names[rows][unclear].tolist()))

    def replaced_by(self, ids: Array | None, codes: Array, replace: str | bool) -> Array:
        """Check the ids of more rows, and return the rows that they replace."""
        (AUTO | FLAG).check("replace", replace)
        if ids is None:
            positions = self.n_given + np.arange(len(codes))
            if self.ids is not None and len(self.named(positions, codes, ignore_unknown=True)):
                raise ValueError("A new row's position is already another row's id. Give ids.")
            return codes[:0]
        if any(map(is_missing, ids.tolist())):
            raise ValueError("ids has a missing value (None or NaN). Give every row an id.")
        rows = self.named(ids, codes, ignore_unknown=True)
        if len(rows) and replace == "auto":
            # Ids that recur name subjects and not rows, so a known one brings one more visit.
            tables = {"task": self.codes, "id": self.names}, {"task": codes, "id": ids}
            replace = not any(pd.DataFrame(table).duplicated().any() for table in tables)
        return rows if replace else rows[:0]

    def class_counts(self, rows: Any) -> Matrix:
        """Count each task's rows of each class among these, in a sparse table."""
        cells, shape = (self.codes[rows], self.y[rows]), (len(self.tasks), len(self.classes))
        return sparse.csr_array((np.ones(len(cells[0])), cells), shape)

    def private(self, rows: Any = slice(None)) -> Array:
        """Mark the classes that, by these rows, a task gets only if it has them itself."""
        size, labels, counts = len(self.classes), self.y[rows], self.class_counts(rows)
        # One row cannot show whose a class is, so one that is new since the fit needs two tasks.
        fitted = np.isin(np.arange(size), labels[self.positions[rows] < self.n_first])
        lone = np.bincount(counts.indices, minlength=size) == 1
        return private_classes(counts) | (lone & ~fitted)


def read_ids(ids: Any) -> Array:
    """Return one id, or a collection of them, as a vector."""
    if isinstance(ids, str | bytes) or not np.iterable(ids):
        ids = [ids]
    ids = ids if hasattr(ids, "shape") else list(ids)
    return as_vector(ids, "ids", len(ids))


def _share_records(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    """Say whether two tasks' common ids have equal records far more often than by chance."""
    first, second = first.drop_duplicates(), second.drop_duplicates()
    n_common = len(np.intersect1d(first["id"], second["id"]))
    same = first.merge(second, on=["id", "record"])
    n_equal = (first["record"].value_counts() * second["record"].value_counts()).sum()
    chance, n_same = (n_equal - len(same)) / (len(first) * len(second)), same["id"].nunique()
    # A few may differ, since a row can be corrected in one task alone.
    return bool(n_common - n_same <= 0.2 * (1 - chance) * n_common and chance**n_same < 1e-3)


def _merged_classes(classes: Array, labels: Array, y: Array) -> tuple[Array, Array]:
    """Return the classes, the same array if `y` brings none, and the codes of all rows."""
    names, codes = encode(as_known(y, classes), "y", len(y))
    known = {label: code for code, label in enumerate(classes.tolist())}  # 1.0 is the class 1
    places = np.array([known.setdefault(name, len(known)) for name in names.tolist()])
    labels = np.append(labels, places[codes])
    if len(known) == len(classes):
        return classes, labels
    classes, ranks = encode(list(known), "y", len(known))
    return classes, ranks[labels]
