"""State that stays on Dask workers, and the small results that come back from it."""

import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from mtml.compute.extras import require
from mtml.compute.threads import one_thread
from mtml.exceptions import held_warnings, warn

Value = TypeVar("Value")
Result = TypeVar("Result")

_FAN_IN = 8


@dataclass(frozen=True, eq=False)
class Shards(Generic[Value]):
    """One value for each shard, kept by the current Dask client's workers, or here without one.

    Every method calls `function(value, *arguments)` for each shard. An argument that is itself
    a `Shards` stands for its value for that shard; the others are sent once. The function must
    not change its inputs, and must give the same result each time: a lost value is computed
    again from the calls that made it. mtml's warnings are issued here, once, by the first
    `gather` or `total` after them. Errors are raised there too.
    """

    parts: Sequence[Any]
    _issued: set[tuple[str, type[Warning]]] = field(default_factory=set)

    @classmethod
    def persist(cls, delayed: Iterable[Any]) -> "Shards[Any]":
        """Start to compute one `dask.delayed` for each shard, and keep the results."""
        return cls(load_dask().persist(*(lazily(_Held, part) for part in delayed)))

    @classmethod
    def each(cls, values: Iterable[Result]) -> "Shards[Result]":
        """Return an argument that gives each shard a small value of its own."""
        return Shards([constant(_Held(value)) for value in values])

    def __len__(self) -> int:
        return len(self.parts)

    def pick(self, positions: Iterable[int]) -> "Shards[Value]":
        """Return the shards at these positions."""
        return Shards([self.parts[position] for position in positions], self._issued)

    def map(self, function: Callable[..., Result], *arguments: Any) -> "Shards[Result]":
        """Start the calls, and leave their results on the workers. It does not wait."""
        return Shards(load_dask().persist(*self._calls(function, arguments)), self._issued)

    def gather(self, function: Callable[..., Result], *arguments: Any) -> list[Result]:
        """Return each shard's result, in order."""
        return list(map(self._open, load_dask().compute(*self._calls(function, arguments))))

    def total(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Return the sum of the results, added on the workers in a fixed order.

        Tuples are added item by item, and anything else with `+`.
        """
        parts = self._calls(function, arguments)
        while len(parts) > 1:
            starts = range(0, len(parts), _FAN_IN)
            parts = [lazily(partial(_call, _add, ()), *parts[i : i + _FAN_IN]) for i in starts]
        return self._open(parts[0].compute())

    def require_workers(self) -> None:
        """Refuse if the client that holds the values has been closed."""
        if distributed := sys.modules.get("distributed"):
            clients = (future.client for future in distributed.futures_of(self.parts[:1]))
            if any(client is not None and client.status != "running" for client in clients):
                raise ValueError(
                    "This model's rows were on Dask workers, and their Client is closed. Call "
                    "mtml.save while it is open; mtml.load then gives a model that needs none."
                )

    def delayed(self) -> list[Any]:
        """Return each shard's value as a `dask.delayed`."""
        return [lazily(getattr, part, "value") for part in self.parts]

    def _calls(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> list[Any]:
        sharded = {i: given for i, given in enumerate(arguments, 1) if isinstance(given, Shards)}
        common = [(i, given) for i, given in enumerate(arguments, 1) if i not in sharded]
        call = constant(partial(_call, function, tuple(common)))
        rows = zip(self.parts, *(other.parts for other in sharded.values()), strict=True)
        return [lazily(operator.call, call, *parts) for parts in rows]

    def _open(self, held: "_Held") -> Any:
        for warning in held.warnings:
            if warning not in self._issued:
                self._issued.add(warning)
                warn(*warning)
        return held.value


def load_dask(part: str = "dask") -> Any:
    """Return Dask, or one of its modules. It is optional, and slow to import."""
    return require(part, "A Dask collection")


def lazily(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return a call as a `dask.delayed`, without the cost of hashing its arguments.

    Do not nest a `dask.delayed` in a list or dict: Dask then lets go of the futures behind it.
    """
    return load_dask().delayed(function, pure=False, traverse=False)(*arguments)


def constant(value: Any) -> Any:
    """Return a value as a `dask.delayed`: one copy in the graph, which Dask does not look into."""
    return lazily(partial(identity, value))


def identity(value: Value) -> Value:
    """Return the value. Bound to one with `partial`, this hides it from Dask."""
    return value


@dataclass(frozen=True, eq=False)
class _Held:
    value: Any
    warnings: tuple[tuple[str, type[Warning]], ...] = ()

    def __sizeof__(self) -> int:  # Dask spills by this, and cannot see inside our records
        return _size(self.value, set())


def _call(
    function: Callable[..., Any], common: tuple[tuple[int, Any], ...], *parts: _Held
) -> _Held:
    arguments = [part.value for part in parts]
    for position, argument in common:
        arguments.insert(position, argument)
    with one_thread(), held_warnings() as raised:  # the workers' own threads fill the cores
        value = function(*arguments)
    earlier = [warning for part in parts for warning in part.warnings]
    return _Held(value, tuple(dict.fromkeys(earlier + raised)))


def _add(first: Any, *others: Any) -> Any:
    if not isinstance(first, tuple):
        return sum(others, first)
    sums = [_add(*items) for items in zip(first, *others, strict=True)]
    return getattr(type(first), "_make", tuple)(sums)


def _size(value: Any, seen: set[int]) -> int:
    """Return the bytes of the arrays and tables in a value, each counted once."""
    while isinstance(value, np.ndarray) and isinstance(value.base, np.ndarray):
        value = value.base
    if id(value) in seen:
        return 0
    seen.add(id(value))
    if type(value).__module__.startswith("mtml.") and hasattr(value, "__dict__"):
        value = vars(value)
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return sum(_size(item, seen) for item in value)
    return int(load_dask("dask.sizeof").sizeof(value))
