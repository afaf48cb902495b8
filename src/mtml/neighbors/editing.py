"""Lengthen the arrays of an index, and find rows by their ids."""

from typing import Any

import numpy as np
from scipy import sparse

from mtml.compute.arrays import Array, Matrix
from mtml.core.tasks import as_known, as_vector, comparable_ids, encode
from mtml.core.text import quote


def stacked(old: Matrix, new: Matrix) -> Matrix:
    """Return the old rows and then the new, stored as the old ones are."""
    if sparse.issparse(old):
        return sparse.vstack([old, sparse.csr_array(new)], "csr")
    return np.vstack([old, new.toarray() if sparse.issparse(new) else new], dtype=old.dtype)


def joined(old: Array, new: Array) -> Array:
    """Return the old ids and then the new, without turning numbers into text."""
    alike = old.dtype.kind == new.dtype.kind
    return np.concatenate([old, new], dtype=None if alike else object) if len(new) else old


def merged_classes(classes: Array, labels: Array, y: Array) -> tuple[Array, Array]:
    """Return the classes, the same array if `y` brings none, and the codes of all rows."""
    names, codes = encode(as_known(y, classes), "y", len(y))
    known = {label: code for code, label in enumerate(classes.tolist())}  # 1.0 is the class 1
    places = np.array([known.setdefault(name, len(known)) for name in names.tolist()])
    labels = np.append(labels, places[codes])
    if len(known) == len(classes):
        return classes, labels
    classes, ranks = encode(list(known), "y", len(known))
    return classes, ranks[labels]


def read_ids(ids: Any) -> Array:
    """Return one id, or a collection of them, as a vector."""
    if isinstance(ids, str | bytes) or not np.iterable(ids):
        ids = [ids]
    ids = ids if hasattr(ids, "shape") else list(ids)
    return as_vector(ids, "ids", len(ids))


def named(
    held: Array, owners: Array, tasks: Array, ids: Any, codes: Any, ignore_unknown: bool
) -> Array:
    """Return the rows whose `held` id is among `ids`, within the tasks of `codes` if given."""
    ids = read_ids(ids)
    if ids.dtype == bool:
        raise ValueError("ids must name rows, but it is a mask. Pass model.rows_.ids[mask].")
    if codes is None:
        rows, owners, codes = np.arange(len(held)), np.zeros_like(owners), np.zeros(len(ids), int)
        where = ""
    else:
        codes = np.broadcast_to(codes, len(ids))
        rows, where = np.flatnonzero(np.isin(owners, codes)), " in task {}"
    held, ids = comparable_ids(held, ids)
    if held.dtype.kind == ids.dtype.kind != "O":
        rows = rows[np.isin(held[rows], ids)]
    wanted = dict.fromkeys(zip(codes.tolist(), ids.tolist(), strict=True))
    keys = list(zip(owners[rows].tolist(), held[rows].tolist(), strict=True))
    found = set(keys)
    if not ignore_unknown and (lost := [key for key in wanted if key not in found]):
        task = lost[0][0]
        raise ValueError(
            f"No row{where.format(quote([tasks[task]]))} has the id "
            f"{quote(name for code, name in lost if code == task)}. Nothing was changed."
        )
    return rows[np.array([key in wanted for key in keys], bool)]
