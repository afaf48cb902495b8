"""Turn labels and task names of any hashable type into integer codes."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from datetime import date
from numbers import Integral, Real
from typing import Any
from unicodedata import normalize
from weakref import finalize

import narwhals as nw
import numpy as np
import pandas as pd
from sklearn.utils import column_or_1d

from mtml.compute.arrays import Array
from mtml.core.text import quote
from mtml.exceptions import MissingTasksError, UnknownTaskError

SHARED = -1  # the code of a task that was not seen at fit, and so gets the shared metric
_LONGEST_PADDED = 64  # characters; NumPy pads every text in an array to the longest
_FEW_ROWS = 64
_NESTED = list, np.ndarray
_WHOLE = re.compile(r"(-?[0-9]+)(\.0+)?")
_BOOLEANS = {"false": "0", "true": "1"}  # which Python holds equal
_MIDNIGHT = re.compile(r"(?<=^\d{4}-\d\d-\d\d)[T ]00:00:00$")
_INDEXES: dict[int, dict[Hashable, int]] = {}


def without_padding(values: Array) -> Array:
    """Return an array of text as objects if one text is long, and any other array as it is."""
    wide = values.dtype.kind == "U" and values.dtype.itemsize > 4 * _LONGEST_PADDED
    if wide and np.char.str_len(values).max(initial=0) > _LONGEST_PADDED:
        return values.astype(object)
    return values


def as_vector(values: Any, name: str, n_rows: int) -> Array:
    """Return one value per row as an array, without changing any value's type."""
    if type(values) is np.ndarray:
        vector = without_padding(values)
    elif isinstance(values, list | tuple) and not any(isinstance(v, _NESTED) for v in values):
        # NumPy would turn ["a", 1] into text, and tuples into a second axis.
        plain = len(set(map(type, values))) == 1 and np.isscalar(values[0])
        if plain and isinstance(values[0], str):
            plain = max(map(len, values)) <= _LONGEST_PADDED
        vector = np.array(values) if plain else np.fromiter(values, object, len(values))
    elif isinstance(values, pd.Series):
        vector = without_padding(np.asarray(values.array))
    elif nw.dependencies.is_pyarrow_chunked_array(values):
        return as_vector(values.to_pandas(integer_object_nulls=True), name, n_rows)
    else:
        vector = without_padding(np.asarray(values))
    if vector.dtype.kind == "f" and vector.ndim == 1 and not isinstance(values, np.ndarray):
        vector = _unrounded(vector, values)
    if vector.dtype.kind == "M":  # datetime64 and Python's dates do not hash alike
        vector = (vector if vector.dtype == "M8[D]" else vector.astype("M8[us]")).astype(object)
    elif vector.dtype.kind == "T":  # NumPy can store its variable-width text only by pickling
        vector = vector.astype(object)
    if vector.ndim == 2 and vector.shape[1] == 1:
        vector = column_or_1d(vector, warn=name == "y")
    if vector.ndim != 1:
        raise ValueError(
            f"{name} should be a 1d array, one value per row; got shape {vector.shape}."
        )
    if len(vector) != n_rows:
        raise ValueError(f"The lengths differ: X has {n_rows} rows but {name} has {len(vector)}.")
    return vector


def _unrounded(vector: Array, values: Any) -> Array:
    """Return long integers as objects, where a missing value or a sign made floats of them."""
    if float(np.fmax.reduce(np.abs(vector), initial=0)) < 2**53:
        return vector
    for method in ("to_pylist", "to_list"):
        if hasattr(values, method):
            values = getattr(values, method)()
    if isinstance(values, list | tuple) and any(isinstance(value, int) for value in values):
        return np.fromiter((None if is_missing(v) else v for v in values), object, len(values))
    return vector


def name_key(value: Any) -> Hashable:
    """Return what a name has in common however it is typed: 1, 1.0, "1" and " 1.0" are one."""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    if isinstance(value, str | Real | np.bool_ | date):
        text = normalize("NFC", str(value).strip())
        if whole := _WHOLE.fullmatch(text):
            return whole[1]
        return _BOOLEANS.get(text.lower()) or _MIDNIGHT.sub("", text)
    return value if isinstance(value, Hashable) else repr(value)


def match_names(
    known: Iterable[Any], names: Iterable[Any], keys: Sequence[Callable[[Any], Hashable]]
) -> Array:
    """Return the index of the one known name that shares a key with each name, or else -1."""
    known, names = list(known), list(names)
    found = np.full(len(names), SHARED, np.intp)
    for key in keys:
        if not len(left := np.flatnonzero(found == SHARED)):
            break
        index: dict[Hashable, int] = {}
        for code, shared in enumerate(map(key, known)):
            index[shared] = SHARED if shared in index else code
        found[left] = [index.get(key(names[i]), SHARED) for i in left]
    return found


def as_known(values: Array, known: Array, key: Callable[[Any], Hashable] = name_key) -> Array:
    """Return labels spelled and typed as the known ones are. A missing one stays so."""
    distinct = [value for value in dict.fromkeys(values.tolist()) if not is_missing(value)]
    names, codes = known.tolist(), codes_in(known, distinct, key)
    whole = bool(names) and all(_WHOLE.fullmatch(str(name)) for name in names)
    spelled = {}
    for value, code in zip(distinct, codes, strict=True):
        if code != SHARED:
            spelled[value] = names[code]
        elif whole and re.fullmatch(r"0|-?[1-9][0-9]*", text := str(name_key(value))):
            spelled[value] = text if isinstance(names[0], str) else int(text)
    if all(old == new for old, new in spelled.items()):
        return values
    return as_vector([spelled.get(value, value) for value in values.tolist()], "y", len(values))


def comparable_ids(held: Array, ids: Array) -> tuple[Array, Array]:
    """Return ids such that "1" equals 1. Nothing else is merged, so "01" and "1.0" are others."""
    samples = (part if part.dtype == object else part[:1] for part in (held, ids))
    if len({isinstance(it, str) for sample in samples for it in sample}) < 2:
        return held, ids
    held, ids = (
        np.fromiter((name_key(it) if isinstance(it, Real) else it for it in part.tolist()), object)
        for part in (held, ids)
    )
    return held, ids


def encode(values: Any, name: str, n_rows: int) -> tuple[Array, Array]:
    """Return the distinct values, sorted where they can be, and each row's index into them.

    Values with one `name_key` are one. Tasks that are numbers as text are sorted as numbers.
    """
    distinct, codes = _encode_as_typed(as_vector(values, name, n_rows), name)
    _refuse_missing_and_continuous(distinct, codes, name)
    if distinct.dtype.kind not in "OU":
        return distinct, codes
    names = distinct.tolist()
    keys = [name_key(value) for value in names]
    if len(set(keys)) < len(keys):
        usual: dict[Hashable, Any] = {}
        for i in np.lexsort(np.array([-np.bincount(codes), [type(it) is str for it in names]])):
            usual.setdefault(keys[i], names[i])
        distinct, places = encode([usual[key] for key in keys], name, len(keys))
        return distinct, places[codes]
    if name == "tasks" and all(isinstance(key, str) and _WHOLE.fullmatch(key) for key in keys):
        order = np.argsort(np.array(keys, float), kind="stable")
        return distinct[order], np.argsort(order)[codes]
    return distinct, codes


def _encode_as_typed(vector: Array, name: str) -> tuple[Array, Array]:
    if vector.dtype != object:
        # Rows often come task by task, and then only the first of each run needs sorting.
        starts = np.flatnonzero(np.append(True, vector[1:] != vector[:-1])[: len(vector)])
        distinct, codes = np.unique(vector[starts], return_inverse=True)
        return distinct, np.repeat(codes, np.diff(starts, append=len(vector)))
    seen: dict[Hashable, int] = {}
    try:
        codes = np.fromiter((seen.setdefault(v, len(seen)) for v in vector), np.intp, len(vector))
    except TypeError as error:
        raise ValueError(f"{name} must hold hashable values: {error}.") from error
    distinct = np.fromiter(seen, object, len(seen))
    try:
        order = np.argsort(distinct)
    except TypeError:  # mixed types have no order, so they keep that of first appearance
        return distinct, codes
    return distinct[order], np.argsort(order)[codes]


def is_missing(value: Any) -> bool:
    """Say whether a value is None, NaN or pandas' NA."""
    return value is None or value is pd.NA or bool(value != value)


def _is_fraction(value: Any) -> bool:
    is_float = isinstance(value, Real) and not isinstance(value, Integral)
    return is_float and not float(value).is_integer()


def _refuse_missing_and_continuous(distinct: Array, codes: Array, name: str) -> None:
    if distinct.dtype.kind in "biuUS":
        return
    missing = pd.isna(distinct)[codes]
    if missing.any():
        raise ValueError(
            f"{name} has a missing value (None or NaN) in row {missing.argmax()}, "
            f"and {missing.sum()} in all. Drop those rows or fill them in."
        )
    fraction = np.array([_is_fraction(value) for value in distinct], bool)[codes]
    if fraction.any():
        found = f"row {fraction.argmax()} holds {quote([distinct[codes[fraction.argmax()]]])}"
        if name == "y":
            raise ValueError(
                f"Unknown label type: y is continuous ({found}). Labels must name classes: "
                "use AutoRegressor, cut the values into bins, or give triplets to fit_constraints."
            )
        raise ValueError(
            f"{name} must name groups, but {found}, a non-integer float. Did the task column go "
            "through a scaler or PCA? Put such steps inside the classifier's `metric` pipeline."
        )


def accuracy(y: Any, predicted: Array, classes: Array, sample_weight: Any) -> float:
    """Return the share of labels, of any hashable type, that were predicted."""
    labels, codes = encode(y, "y", len(predicted))
    labels = as_known(labels, classes)
    if len({isinstance(label[0], str) for label in (labels, classes)}) > 1 and all(
        len(set(map(type, values))) == 1 for values in (labels, classes)
    ):
        raise ValueError("y and the training labels mix text and numbers, so none can match.")
    return float(np.average(labels[codes] == predicted, weights=sample_weight))


def codes_in(
    known: Array, names: Iterable[Any], key: Callable[[Any], Hashable] = name_key
) -> Array:
    """Return the index of each name among `known`, however it is typed, or else `SHARED`."""
    names, index = list(names), {name: code for code, name in enumerate(known)}
    found = np.array([index.get(name, SHARED) for name in names], np.intp)
    if len(left := np.flatnonzero(found == SHARED)):
        found[left] = match_names(known.tolist(), [names[i] for i in left], [name_key, key])
    # A program that took 007 for a number has dropped its zeros. As text, 7 is another name.
    if numbers := [i for i in left if found[i] == SHARED and isinstance(names[i], Real)]:
        found[numbers] = match_names(known.tolist(), [names[i] for i in numbers], [_without_zeros])
    return found


def _without_zeros(name: Any) -> Hashable:
    key = name_key(name)
    return int(key) if isinstance(key, str) and len(key) < 40 and key.isdecimal() else key


def present_codes(codes: Array) -> list[int]:
    """Return the distinct codes of tasks, in order."""
    if len(codes) <= _FEW_ROWS:
        return sorted(set(codes.tolist()))
    return list((np.flatnonzero(np.bincount(codes - SHARED)) + SHARED).tolist())


def with_name(known: Array, task: Hashable) -> Array:
    """Return the names of tasks with a new one at the end."""
    encode([task], "task", 1)
    if name_key(task) in set(map(name_key, known.tolist())) or task in set(known):
        raise ValueError(f"The model already has task {quote([task])}; refit to change it.")
    plain = task.item() if isinstance(task, np.generic) else task
    return as_vector([*known.tolist(), plain], "tasks", len(known) + 1)


def require_task(tasks: Any, task: Hashable) -> None:
    """Refuse a task column, if there is one, that holds any task but the one being added."""
    found = [] if tasks is None else encode(tasks, "tasks", len(tasks))[0].tolist()
    if any(name_key(name) != name_key(task) and name != task for name in found):
        raise ValueError(f"Adding task {quote([task])}, but the task column holds {quote(found)}.")


def read_tasks(tasks: Any, n_rows: int) -> tuple[Array, Array]:
    """Return the tasks of training rows, and each row's index into them."""
    if isinstance(tasks, str):
        raise ValueError(
            f"tasks must hold each row's task; got {tasks!r}. To name a column of X, set "
            f"task_column={tasks!r} on the model."
        )
    return encode(np.zeros(n_rows, int) if tasks is None else tasks, "tasks", n_rows)


def look_up(known: Array, tasks: Any, n_rows: int, handle_unknown: str) -> Array:
    """Return each row's index into `known`, or `SHARED` for an unseen task where allowed.

    `tasks` holds one task per row, or is a single task for all rows.
    """
    if tasks is None:
        if len(known) > 1:
            raise MissingTasksError(
                f"This model was fitted on {len(known)} tasks, but no task was "
                "given. Pass tasks= (task= to the get_ methods). Scorers, cross_val_predict and "
                "GridSearchCV drop that argument: there, keep the task in a column of X and set "
                "task_column= on the model."
            )
        return np.zeros(n_rows, np.intp)
    index = _index_of(known)
    one = is_one_task(tasks, known)
    given = [tasks] if one else as_vector(tasks, "tasks", n_rows)
    if len(given) <= _FEW_ROWS:
        try:  # known names are valid, and a few are not worth sorting
            found = np.array([index[task] for task in given], np.intp)
            return found.repeat(n_rows) if one else found
        except (KeyError, TypeError):
            pass
    asked, codes = _encode_as_typed(as_vector(given, "tasks", len(given)), "tasks")
    # A row with no task is no known task's, and may have what they share.
    blank = pd.isna(asked) & (handle_unknown == "shared")
    filled = np.where(blank, np.array("", object), asked) if blank.any() else asked
    _refuse_missing_and_continuous(filled, codes, "tasks")
    found = codes_in(known, asked)
    if handle_unknown == "error" and (found == SHARED).any():
        error = UnknownTaskError(
            f"Unknown task {quote(asked[found == SHARED])}: the model was not fitted on it. "
            'Set handle_unknown="shared" on the outermost model to give them the shared metric. '
            "In cross-validation, TaskStratifiedKFold puts every task in every fold."
        )
        error.tasks = tuple(asked[found == SHARED].tolist())
        raise error
    return found.repeat(n_rows) if one else found[codes]


def _index_of(known: Array) -> dict[Hashable, int]:
    """Return each name's code. It is worked out once, and kept for as long as the array lives."""
    if (index := _INDEXES.get(id(known))) is None:
        index = _INDEXES[id(known)] = {task: code for code, task in enumerate(known)}
        finalize(known, _INDEXES.pop, id(known), None)
    return index


def is_one_task(tasks: Any, known: Array) -> bool:
    """Say whether `tasks` names one task for all rows."""
    if isinstance(tasks, tuple):
        return tasks in _index_of(known)
    return isinstance(tasks, str | bytes) or not (
        hasattr(tasks, "__len__") or (hasattr(tasks, "__array__") and not np.isscalar(tasks))
    )
