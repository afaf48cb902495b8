"""Turn a model into JSON and arrays, and back. Only declared classes can be built."""

from collections.abc import Callable
from copy import copy
from datetime import date, datetime
from importlib import import_module
from inspect import signature
from itertools import count
from math import isfinite
from typing import Any

import numpy as np
from scipy import sparse

import mtml.learners as learners
import mtml.neighbors as neighbors
import mtml.predictors as predictors
from mtml.compute.arrays import Array
from mtml.compute.shards import Shards
from mtml.core.state import ESTIMATORS, RECORDS, Stored, import_all, restore, state_of
from mtml.core.tasks import without_padding

_SCALERS = ("MaxAbsScaler", "MinMaxScaler", "Normalizer", "RobustScaler", "StandardScaler")
_STEPS = dict.fromkeys(_SCALERS, "sklearn.preprocessing") | {"Pipeline": "sklearn.pipeline"}
_STEPS |= dict.fromkeys(("PCA", "TruncatedSVD"), "sklearn.decomposition")
_CONTAINERS: dict[str, Any] = {"tuple": tuple, "frozenset": frozenset}
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
_OUTPUT_SETTING = "_sklearn_output_config"

for _package in (learners, neighbors, predictors):
    import_all(_package)


def _estimator_named(name: str) -> Any:
    return getattr(import_module(_STEPS[name]), name) if name in _STEPS else ESTIMATORS.get(name)


class Encoder:
    """Returns JSON values, and hands each array that they refer to, with its name, to `write`."""

    def __init__(self, write: Callable[[str, Array], None]) -> None:
        self._write, self._numbers = write, count()
        self._written: dict[int, tuple[str, Array]] = {}  # holding an array keeps its id unique

    def __call__(self, value: Any) -> Any:
        """Return the JSON for a value."""
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, float):
            return value if isfinite(value) else {"float": str(value)}
        if isinstance(value, np.ndarray):
            value = without_padding(value) if value.ndim == 1 else value
            return self._array(value)
        if sparse.issparse(value):
            return {"csr": self([value.data, value.indices, value.indptr, value.shape])}
        if type(value) is list:
            return [self(item) for item in value]
        if type(value) in _CONTAINERS.values():
            return {type(value).__name__: self(list(value))}
        if isinstance(value, dict):
            return {"dict": [self([key, item]) for key, item in value.items()]}
        if isinstance(value, Shards):
            value.require_workers()
            return [self._shard(value, position) for position in range(len(value))]
        if isinstance(value, date):
            return {"datetime" if isinstance(value, datetime) else "date": value.isoformat()}
        if isinstance(value, np.random.Generator):
            return {"generator": self(value.bit_generator.state)}
        if isinstance(value, np.random.RandomState):
            return {"random_state": self(value.get_state())}
        return self._instance(value)

    def _array(self, values: Array) -> dict[str, Any]:
        if values.dtype == object:
            return {"objects": self(values.tolist())}
        if id(values) not in self._written:  # an array that several objects hold is stored once
            self._written[id(values)] = f"a{next(self._numbers)}", values
            self._write(*self._written[id(values)])
        return {"array": self._written[id(values)][0]}

    def _shard(self, shards: Shards[Any], position: int) -> Any:
        """Fetch one shard's value and write it, so that no two are ever here together."""
        earlier = self._written.copy()
        node = self(shards.pick([position]).gather(copy)[0])
        self._written = earlier
        return node

    def _instance(self, value: Any) -> dict[str, Any]:
        def each(items: dict[str, Any]) -> dict[str, Any]:
            return {key: self(item) for key, item in items.items()}

        name = type(value).__name__
        if record := RECORDS.get(type(value)):
            return {"record": record.name, "fields": each(record.take_apart(value))}
        if _estimator_named(name) is not type(value):
            raise TypeError(
                f"Cannot save a {name}. A model file holds mtml's estimators, these scikit-learn "
                f"steps ({', '.join(_STEPS)}), and labels that are text, numbers, dates or tuples."
            )
        options = value.get_params(deep=False)
        if isinstance(value, Stored):
            state = state_of(value)
        else:  # of scikit-learn's steps only the public attributes are stable
            kept = (key for key in vars(value) if key[0] != "_" or key == _OUTPUT_SETTING)
            state = {key: getattr(value, key) for key in kept if key not in options}
        return {"estimator": name, "options": each(options), "state": each(state)}


def decode(node: Any, arrays: dict[str, Array]) -> Any:
    """Return the value that an `Encoder` wrote."""
    if isinstance(node, list):
        return [decode(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    if "record" in node or "estimator" in node:
        return _decode_instance(node, arrays)
    ((kind, content),) = node.items()
    content = decode(content, arrays)
    match kind:
        case "array":
            return arrays[content]
        case "objects":
            return np.fromiter(content, object, len(content))
        case "csr":
            matrix = sparse.csr_array(tuple(content[:3]), shape=content[3])
            matrix.check_format()
            return matrix
        case "generator" if content["bit_generator"] in _BIT_GENERATORS:
            bits = getattr(np.random, content["bit_generator"])()
            bits.state = content
            return np.random.Generator(bits)
        case "random_state":
            generator = np.random.RandomState()
            generator.set_state(content)
            return generator
        case "date" | "datetime":
            return (date if kind == "date" else datetime).fromisoformat(content)
    return {**_CONTAINERS, "float": float, "dict": dict}[kind](content)


def _decode_instance(node: dict[str, Any], arrays: dict[str, Array]) -> Any:
    def part(key: str) -> dict[str, Any]:
        return {name: decode(item, arrays) for name, item in node[key].items()}

    name = node.get("record") or node["estimator"]
    cls: Any = RECORDS.get(name) if "record" in node else _estimator_named(name)
    if cls is None:
        raise ValueError(f"it names an unknown class, {name!r}")
    if "record" in node:
        return cls.put_together(part("fields"))
    if name not in _STEPS:
        restore(estimator := cls(**part("options")), part("state"))
        return estimator
    # Another scikit-learn release may have had other options.
    step = cls(**{k: v for k, v in part("options").items() if k in signature(cls).parameters})
    vars(step).update(part("state"))
    return step
