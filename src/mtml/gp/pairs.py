"""What a term is given: pairs of rows, their distances under a metric, and parameters' values."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from scipy import sparse

from mtml.compute.arrays import Array, Matrix, as_slice, lazy, rows_by_code
from mtml.compute.rows import directions, squared_norms, squares_from
from mtml.core.form import MetricForm
from mtml.core.state import stored
from mtml.core.tasks import SHARED

# Views of some rows, by name. All have "task" and "weight"; a negative task or group matches none.
Inputs: TypeAlias = Mapping[str, Any]
Gradients: TypeAlias = Iterator[tuple["Parameter", Any]]

_MATCHED_ROWS = 60  # small tasks are matched several at a time, to hide Python's overhead


@stored("Parameter", "name typical spread size by_task")
class Parameter(NamedTuple):
    """A positive setting with a log-normal prior, whose logarithm has the deviation `spread`.

    It is one number or `size` of them. `by_task` gives each task its own, and last an unseen one.
    """

    name: str
    typical: Any = 1.0
    spread: float = 1.0
    size: int | None = None
    by_task: bool = False

    def start(self, n_tasks: int) -> Array:
        """Return its typical value, in its shape."""
        shape = [] if self.size is None else [self.size]
        return np.full([n_tasks + 1, *shape] if self.by_task else shape, self.typical, float)


@stored("Metric", "view")
@dataclass(frozen=True, eq=False)
class Metric:
    """Maps a view, so that inner products and distances are those of the metric."""

    view: str

    def __call__(self, points: "Points") -> Matrix:
        """Return the mapped rows."""
        return self.features(points)

    def features(self, points: "Points") -> Matrix:
        """Return the rows before any weights."""
        return points[self.view].astype(points.dtype, copy=False)

    def parameters(self) -> Iterator[Parameter]:
        """Yield what the evidence may learn."""
        return iter(())

    def gradient(self, points: "Points", slopes: Array) -> Gradients:
        """Yield gradients, given those in the logarithm of each cell's weight."""
        return iter(())

    def for_tasks(self, tasks: Array) -> Self:
        """Return the metric of these tasks, as `Kernel.for_tasks` numbers them."""
        return self


@stored("Weighted", "view factors kept")
@dataclass(frozen=True, eq=False)
class Weighted(Metric):
    """A diagonal metric. Each factor is a parameter, and the entry of it that each feature has."""

    factors: tuple[tuple[Parameter, Array], ...]
    kept: Array | None  # the features of the view that count; None for all

    def features(self, points: "Points") -> Array:
        """Return the kept features."""
        X = points[self.view] if self.kept is None else points[self.view][:, self.kept]
        return X.astype(points.dtype, copy=False)

    def __call__(self, points: "Points") -> Array:
        """Return the rows times the roots of their weights."""
        weights: Any = 1.0
        for parameter, entries in self.factors:
            value = points.values[parameter.name]
            value = value[points["task"]] if parameter.by_task else value
            weights = weights * value[..., entries]
        return self.features(points) * np.sqrt(weights).astype(points.dtype)

    def parameters(self) -> Iterator[Parameter]:
        """Yield the factors."""
        return (parameter for parameter, _ in self.factors)

    def gradient(self, points: "Points", slopes: Array) -> Gradients:
        """Sum the cells' gradients for each entry of each factor."""
        totals = slopes.sum(axis=0)
        for parameter, entries in self.factors:
            if not parameter.by_task:
                yield parameter, np.bincount(entries, totals, parameter.size or 0)
                continue
            shape = points.values[parameter.name].shape
            cells = points["task"][:, None] * shape[1] + entries
            sums = np.bincount(cells.ravel(), slopes.ravel(), np.prod(shape))
            yield parameter, sums.reshape(shape)


@stored("Ramps", "view factors kept columns starts width")
@dataclass(frozen=True, eq=False)
class Ramps(Weighted):
    """A diagonal metric on some features of a view as they are, and then on ramps of others.

    A ramp rises from -1/2 to 1/2 as its column goes from its start over `width`. Over the ramps of
    a rank, squared distance is about the ranks' own distance, which is how trees see a column.
    """

    columns: Array
    starts: Array
    width: float

    def features(self, points: "Points") -> Array:
        """Return the kept features, and the ramps."""
        ramps = ((points[self.view][:, self.columns] - self.starts) / self.width).clip(0, 1) - 0.5
        return np.hstack([super().features(points), ramps], dtype=points.dtype)


@stored("Projected", "view form own unit")
@dataclass(frozen=True, eq=False)
class Projected(Metric):
    """A metric that a learner found: the shared one, or with `own` each row's task's."""

    form: MetricForm
    own: bool = False
    unit: bool = False  # whether only directions count

    def __call__(self, points: "Points") -> Array:
        """Return the mapped rows. Tasks are never compared, so each fills what columns it needs."""
        X, tasks = points[self.view], points["task"]
        members: Any = list(rows_by_code(tasks)) if self.own else [(SHARED, slice(None))]
        parts = [self.form.embed(X[rows], task) for task, rows in members]
        Z = np.zeros((len(X), self._width), points.dtype)
        for (_, rows), part in zip(members, parts, strict=True):
            Z[rows, : part.shape[1]] = part
        return directions(Z) if self.unit else Z

    def for_tasks(self, tasks: Array) -> Self:
        """Return the metric of these tasks."""
        return replace(self, form=self.form.select(tasks))

    @lazy
    def _width(self) -> int:
        tasks = range(SHARED, len(self.form.tasks)) if self.own else [SHARED]
        return max(self.form.embed(np.zeros((0, self.form.n_features)), t).shape[1] for t in tasks)


class Points:
    """Rows' views, with what each metric makes of them, which is worked out once."""

    def __init__(self, inputs: Inputs, values: Mapping[str, Array], dtype: Any) -> None:
        self.inputs, self.values, self.dtype = inputs, values, dtype
        self._mapped: dict[Metric, tuple[Matrix, Array]] = {}

    def __len__(self) -> int:
        return len(self["task"])

    def __getitem__(self, view: str) -> Any:
        return self.inputs[view]

    def mapped(self, metric: Metric) -> tuple[Matrix, Array]:
        """Return the mapped rows, and their squared lengths."""
        if (found := self._mapped.get(metric)) is None:
            found = self._mapped[metric] = (Z := metric(self)), squared_norms(Z)
        return found

    def take(self, rows: slice | Array) -> "Points":
        """Return some of the points."""
        return _Some(self, rows)


class _Some(Points):
    def __init__(self, whole: Points, rows: slice | Array) -> None:
        self.whole, self.rows, self.values, self.dtype = whole, rows, whole.values, whole.dtype

    def __getitem__(self, view: str) -> Any:
        return self.whole[view][self.rows]

    def mapped(self, metric: Metric) -> tuple[Matrix, Array]:
        Z, norms = self.whole.mapped(metric)
        return Z[self.rows], norms[self.rows]


class Geometry:
    """Pairs' inner products and squared distances, which all terms on one metric share."""

    def __init__(self, metric: Metric, a: Points, b: Points | None) -> None:
        self.metric, self.a = metric, a
        self.learns = any(parameter.spread for parameter in metric.parameters())
        self._Z, self._norms = a.mapped(metric)
        self._by_products: Any = None
        self._by_norms: Any = 0.0
        if b is None:
            self.products, self._others = self._norms, None
        else:
            Z, self._others = b.mapped(metric)
            products = self._Z @ Z.T
            self.products = products.toarray() if sparse.issparse(products) else products

    @lazy
    def squares(self) -> Array:
        """The squared distances."""
        if self._others is None:
            return 0 * self._norms
        return squares_from(self.products, self._norms, self._others)

    def pull_products(self, G: Array, factor: float) -> None:
        """Add factor·G to the gradient in the products."""
        if self.learns and self._by_products is None:
            self._by_products = factor * G
        elif self.learns:
            self._by_products += factor * G

    def pull_squares(self, H: Array, factor: float) -> None:
        """Add factor·H to the gradient in the squared distances."""
        if self.learns:
            self._by_norms += 2 * factor * H.sum(axis=1, keepdims=True)
            self.pull_products(H, -2 * factor)

    def gradient(self) -> Gradients:
        """Yield the metric's gradients, at the cost of one product whatever the terms."""
        if (G := self._by_products) is not None:
            pulled = G[:, None] * self._Z if G.ndim == 1 else G @ self._Z
            yield from self.metric.gradient(self.a, self._Z * (self._by_norms * self._Z + pulled))


class Pairs:
    """Each of `a` with each of `b`, or with no `b` each row with itself.

    `pairs[parameter]` is that parameter's value. `memo` may outlast the pairs: it holds only what
    no parameter changes.
    """

    def __init__(
        self, a: Points, b: Points | None = None, memo: dict[Any, Any] | None = None
    ) -> None:
        self.a, self.b, self.memo = a, b, {} if memo is None else memo
        self.shape = (len(a),) if b is None else (len(a), len(b))
        self.kept: dict[Any, Any] = {}  # by terms, for their gradients
        self._geometries: dict[Metric, Geometry] = {}

    def __getitem__(self, parameter: Parameter) -> Array:
        return self.a.values[parameter.name]

    def of(self, view: str) -> tuple[Array, Array]:
        """Return a view with one number a row, for both sides, so that they broadcast."""
        first = self.a[view].astype(self.a.dtype)
        if self.b is None:
            return first, first
        return first[:, None], self.b[view].astype(self.a.dtype)

    def fixed(self, key: Any, compute: Callable[[], Any]) -> Any:
        """Return something that no parameter changes, computed at most once."""
        if key not in self.memo:
            self.memo[key] = compute()
        return self.memo[key]

    def geometry(self, metric: Metric) -> Geometry:
        """Return the products and distances under a metric."""
        if (found := self._geometries.get(metric) or self.memo.get(metric)) is None:
            found = Geometry(metric, self.a, self.b)
            (self._geometries if found.learns else self.memo)[metric] = found
        return found

    def metric_gradients(self) -> Gradients:
        """Yield the gradients that terms have left with their geometries."""
        for geometry in self._geometries.values():
            yield from geometry.gradient()

    def matching(self, key: str) -> list[tuple[Any, Array | None, "Pairs"]]:
        """Return boxes that hold all pairs with equal keys: their cells, a mask and their pairs."""
        if self.b is None:
            return [(slice(None), None, Pairs(self.a))]
        a, b = self.a, self.b
        boxes = self.fixed(key, lambda: list(_boxes(a[key], b[key], a.dtype)))
        return [
            (cells, same, Pairs(a.take(rows), b.take(columns), memo))
            for rows, columns, cells, same, memo in boxes
        ]


def _boxes(first: Array, second: Array, dtype: Any) -> Iterator[tuple[Any, ...]]:
    order = np.argsort(first, kind="stable")
    keys, start = first[order], int(np.count_nonzero(first < 0))
    while start < len(keys):
        low, high = keys[start], keys[min(start + _MATCHED_ROWS, len(keys)) - 1]
        stop = int(keys.searchsorted(high, "right"))
        if len(found := np.flatnonzero((second >= low) & (second <= high))):
            rows: Any = as_slice(np.sort(order[start:stop]))
            columns: Any = as_slice(found)
            same = None if low == high else (first[rows, None] == second[columns]).astype(dtype)
            scattered = not (isinstance(rows, slice) or isinstance(columns, slice))
            yield rows, columns, np.ix_(rows, columns) if scattered else (rows, columns), same, {}
        start = stop
