"""A kernel is a sum of terms. Each states its formula once, for any pairs of rows.

Gradients need no autodiff. The evidence supplies G, its gradient in the covariance, and a term
turns that into gradients in the logarithms of its own parameters.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

from mtml.compute.arrays import Array, blocks
from mtml.core.state import stored
from mtml.gp.pairs import Gradients, Inputs, Metric, Pairs, Parameter, Points

_STRIP_ENTRIES, _STRIP_ROWS = 2**15, 128  # a strip stays in the cache for all its passes
_SEASON_RATE = 12.0  # a twelfth of a turn apart, seasons are all but independent
_ROUNDED = 0.003  # added to a squared distance, so that the roughest Matérn has a slope at zero


@dataclass(frozen=True, eq=False)
class Term:
    """A variance times a `shape`. A new term need only give that."""

    variance: Parameter

    def shape(self, pairs: Pairs) -> Array | float:
        """Return the covariance of each pair, at a variance of 1."""
        raise NotImplementedError

    def add_to(self, K: Array, pairs: Pairs) -> None:
        """Add the covariance of each pair."""
        pairs.kept[self] = shape = self.shape(pairs)
        K += float(pairs[self.variance]) * shape

    def gradient(self, pairs: Pairs, G: Array) -> Gradients:
        """Yield each parameter with its gradient, after `add_to` has seen the same pairs."""
        shape = pairs.kept[self]
        total = np.vdot(G, shape) if np.ndim(shape) else G.sum() * shape
        yield self.variance, pairs[self.variance] * total

    def parameters(self) -> Iterator[Parameter]:
        """Yield its parameters, and its metric's."""
        for value in (getattr(self, field.name) for field in fields(self)):
            if isinstance(value, Parameter):
                yield value
            elif isinstance(value, Metric):
                yield from value.parameters()


@stored("Constant", "variance")
@dataclass(frozen=True, eq=False)
class Constant(Term):
    """A level."""

    def shape(self, pairs: Pairs) -> float:
        """Return 1."""
        return 1.0


@stored("Linear", "variance metric")
@dataclass(frozen=True, eq=False)
class Linear(Term):
    """A linear function of the rows, as a metric maps them."""

    metric: Metric

    def shape(self, pairs: Pairs) -> Array:
        """Return z·z′."""
        return pairs.geometry(self.metric).products

    def gradient(self, pairs: Pairs, G: Array) -> Gradients:
        """Yield the variance's gradient, and leave the metric's with its geometry."""
        yield from super().gradient(pairs, G)
        pairs.geometry(self.metric).pull_products(G, float(pairs[self.variance]))


@stored("Matern", "variance metric rate order")
@dataclass(frozen=True, eq=False)
class Matern(Term):
    """A function that is alike at rows that are near. Of order 0.5 it is rough, 1.5 smooth."""

    metric: Metric
    rate: Parameter  # multiplies squared distances
    order: float = 1.5  # or infinity, for the Gaussian

    def shape(self, pairs: Pairs) -> Array:
        """Return the correlation, and keep what its slope in the squared distance needs."""
        squares, rate = pairs.geometry(self.metric).squares, float(pairs[self.rate])
        if self.order == 1.5:
            distances = np.sqrt(3 * rate * squares)
            pairs.kept[self, "slope"] = -1.5, (decay := np.exp(-distances)), None
            distances += 1
            return np.multiply(distances, decay, out=distances)
        if self.order == 0.5:
            distances = np.sqrt(rate * squares + _ROUNDED)
            values = np.exp(_ROUNDED**0.5 - distances)
            pairs.kept[self, "slope"] = -0.5, values, distances
            return values
        pairs.kept[self, "slope"] = -1.0, (values := np.exp(-rate * squares)), None
        return values

    def gradient(self, pairs: Pairs, G: Array) -> Gradients:
        """Yield the variance's and the rate's, and leave the metric's with its geometry."""
        yield from super().gradient(pairs, G)
        (factor, above, below), geometry = pairs.kept[self, "slope"], pairs.geometry(self.metric)
        H = G * above if below is None else G * above / below
        factor *= float(pairs[self.variance] * pairs[self.rate])
        yield self.rate, factor * np.vdot(H, geometry.squares)
        geometry.pull_squares(H, factor)


@stored("RandomWalk", "variance metric cycle")
@dataclass(frozen=True, eq=False)
class RandomWalk(Term):
    """A level that drifts, both ways from time 0. Its metric maps a row to one number.

    With the metric of a `cycle`, each season of that cycle drifts by itself.
    """

    metric: Metric
    cycle: Metric | None = None

    def shape(self, pairs: Pairs) -> Array:
        """Return the time for which two rows have drifted together."""

        def together() -> Array:
            first, second = (it[..., 0] for it in pairs.of(self.metric.view))
            times = (np.abs(first) + np.abs(second) - np.abs(first - second)) / 2
            if self.cycle is None:
                return times
            return times * np.exp(-_SEASON_RATE * pairs.geometry(self.cycle).squares)

        return pairs.fixed((RandomWalk, self.metric.view, self.cycle and self.cycle.view), together)


@stored("Marked", "variance view")
@dataclass(frozen=True, eq=False)
class Marked(Term):
    """More noise in the rows that a view marks. Each of its columns has a variance."""

    view: str

    def add_to(self, K: Array, pairs: Pairs) -> None:
        """Add the variances of each row's marks."""
        K += pairs.a[self.view] @ pairs[self.variance]

    def gradient(self, pairs: Pairs, G: Array) -> Gradients:
        """Yield each column's gradient."""
        yield self.variance, pairs[self.variance] * (G @ pairs.a[self.view])


@stored("Noise", "variance by_task")
@dataclass(frozen=True, eq=False)
class Noise(Term):
    """Each row's own variance, times a factor for its task."""

    by_task: Parameter

    def shape(self, pairs: Pairs) -> Array:
        """Return each row's factor."""
        return pairs[self.by_task][pairs.a["task"]]

    def gradient(self, pairs: Pairs, G: Array) -> Gradients:
        """Yield the variance's gradient, and each task's factor's."""
        by_row = G * pairs.kept[self] * pairs[self.variance]
        yield self.variance, by_row.sum()
        yield self.by_task, np.bincount(pairs.a["task"], by_row, len(pairs[self.by_task]))


@stored("Within", "key terms")
@dataclass(frozen=True, eq=False)
class Within:
    """Terms times Same(key): they hold between rows of one task, or one group, and no others."""

    key: str
    terms: tuple[Any, ...]

    def add_to(self, K: Array, pairs: Pairs) -> None:
        """Add the terms where keys are equal. Most pairs differ, and are never looked at."""
        pairs.kept[self] = parts = pairs.matching(self.key)
        for cells, same, part in parts:
            total = sum_terms(self.terms, part)
            K[cells] += total if same is None else total * same

    def gradient(self, pairs: Pairs, G: Array) -> Gradients:
        """Yield the terms' gradients."""
        for cells, same, part in pairs.kept[self]:
            own = np.ascontiguousarray(G[cells]) if same is None else G[cells] * same
            yield from gradients(self.terms, part, own)

    def parameters(self) -> Iterator[Parameter]:
        """Yield the terms' parameters."""
        return (parameter for term in self.terms for parameter in term.parameters())


def sum_terms(terms: tuple[Any, ...], pairs: Pairs) -> Array:
    """Return the terms' total for each pair."""
    K = np.zeros(pairs.shape, pairs.a.dtype)
    for term in terms:
        term.add_to(K, pairs)
    return K


def gradients(terms: tuple[Any, ...], pairs: Pairs, G: Array) -> Gradients:
    """Yield the gradients of `sum_terms`. A parameter may come several times."""
    for term in terms:
        yield from term.gradient(pairs, G)
    yield from pairs.metric_gradients()


@stored("Kernel", "terms noises values")
class Kernel(NamedTuple):
    """The terms of the signal and of the noise, and the value of each parameter by its name."""

    terms: tuple[Any, ...]
    noises: tuple[Term, ...]
    values: Mapping[str, Array]

    @classmethod
    def of(cls, terms: Any, noises: Any, n_tasks: int) -> Self:
        """Return a kernel whose parameters have their typical values."""
        kernel = cls(tuple(terms), tuple(noises), {})
        return kernel._replace(values={it.name: it.start(n_tasks) for it in kernel.parameters()})

    def parameters(self) -> list[Parameter]:
        """Return each parameter once: terms share one by giving it the same name."""
        found = (it for term in (*self.terms, *self.noises) for it in term.parameters())
        return list({it.name: it for it in found}.values())

    def starting_from(self, other: "Kernel", factors: Mapping[str, float] | None = None) -> Self:
        """Return the kernel with another's values, times any factors, where names agree."""
        common = self.values.keys() & other.values.keys()
        taken = {name: other.values[name] * (factors or {}).get(name, 1) for name in common}
        return self._replace(values={**self.values, **taken})

    def points(self, inputs: Inputs, dtype: Any = np.float64) -> Points:
        """Return rows as this kernel's terms take them."""
        return Points(inputs, self.values, dtype)

    def __call__(self, a: Points, b: Points | None = None) -> Array:
        """Return the covariance of each of a with each of b.

        With no b, return the lower triangle of a's own, with its noise.
        """
        K = np.zeros((len(a), len(a if b is None else b)), a.dtype)
        for rows in blocks(len(K), K.shape[1], max(_STRIP_ENTRIES, _STRIP_ROWS * K.shape[1])):
            others = a.take(slice(rows.stop)) if b is None else b
            pairs = Pairs(a.take(rows), others)
            for term in self.terms:
                term.add_to(K[rows, : len(others)], pairs)
        if b is None:
            np.fill_diagonal(K, K.diagonal() * (1 + jitter(K)) + self.noise(a))
        return K

    def diagonal(self, a: Points) -> Array:
        """Return each row's variance, without its noise."""
        return sum_terms(self.terms, Pairs(a))

    def noise(self, a: Points) -> Array:
        """Return the variance of each row's noise."""
        return sum_terms(self.noises, Pairs(a)) / a["weight"]

    def for_tasks(self, tasks: Array) -> Self:
        """Return the kernel of these tasks, in this order. -1 has what an unseen task has."""
        values, rows = dict(self.values), np.append(tasks, -1)
        values |= {it.name: values[it.name][rows] for it in self.parameters() if it.by_task}
        return self._replace(terms=_for_tasks(self.terms, tasks), values=values)


def jitter(K: Array) -> float:
    """Return the share of the diagonal that keeps a factorisation safe in K's precision."""
    return 1e-4 if K.dtype == np.float32 else 1e-8


def _for_tasks(terms: tuple[Any, ...], tasks: Array) -> tuple[Any, ...]:
    metrics = {it.metric: it.metric.for_tasks(tasks) for it in terms if hasattr(it, "metric")}

    def renumber(term: Any) -> Any:
        if isinstance(term, Within):
            return replace(term, terms=_for_tasks(term.terms, tasks))
        return replace(term, metric=metrics[term.metric]) if hasattr(term, "metric") else term

    return tuple(map(renumber, terms))
