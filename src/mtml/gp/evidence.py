"""Learn a kernel's parameters by maximising the evidence.

The objective is the negative log marginal likelihood, summed over independent blocks of rows and
tempered, plus Gaussian priors on the parameters' logarithms. With α = K⁻¹Y and C target columns,
its gradient in K is G = ½(C·K⁻¹ − ααᵀ), and the terms do the rest.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from mtml.compute.arrays import Array, rows_by_code, spans
from mtml.compute.clock import out_of_time
from mtml.compute.lapack import factorize, inverse_from
from mtml.compute.threads import thread_map
from mtml.gp.pairs import Inputs, Pairs, Points
from mtml.gp.terms import Kernel, gradients, jitter, sum_terms

_SCORED_ROWS, _BLOCK_ROWS = 3600, 300
_PIECES = 30, 200  # the fewest and the most rows that a task gives at its turn
_LARGEST_LOG = 12


class Block(NamedTuple):
    """Rows that are scored together, with their centred targets."""

    inputs: Inputs
    Y: Array
    widths: Array  # the columns of Y that count for each row; they differ only if nothing is shared
    memo: dict[Any, Any]  # what no parameter changes, which all kernels on these rows may use


def sample_blocks(tasks: Array) -> list[Array]:
    """Return blocks of a sample of rows on which to score the evidence.

    Tasks take turns in the order in which they first occur, and that order, like that of a task's
    rows, must mean nothing. Only a block with several tasks can show what they share.
    """
    members = sorted((rows[:_SCORED_ROWS] for _, rows in rows_by_code(tasks)), key=lambda it: it[0])
    if not members:
        return []
    size = np.clip(_SCORED_ROWS // len(members), *_PIECES)
    pieces = [
        (turn, piece)
        for rows in members
        for turn, piece in enumerate(np.array_split(rows, ceil(len(rows) / size)))
    ]
    rows = np.concatenate([piece for _, piece in sorted(pieces, key=lambda it: it[0])])
    parts = np.array_split(rows[:_SCORED_ROWS], ceil(min(len(rows), _SCORED_ROWS) / _BLOCK_ROWS))
    return [part[np.argsort(tasks[part], kind="stable")] for part in parts]


class Evidence:
    """The objective, as a function of the free parameters' departures from their typical values."""

    def __init__(self, kernel: Kernel, blocks: Sequence[Block], dtype: Any = np.float32) -> None:
        self.kernel, self.blocks, self.dtype = kernel, blocks, dtype
        self.free = [parameter for parameter in kernel.parameters() if parameter.spread]
        seen = np.unique(np.concatenate([block.inputs["task"] for block in blocks]))
        self.cells = [seen if it.by_task else ... for it in self.free]
        self.typical = [
            np.broadcast_to(it.typical, kernel.values[it.name].shape)[cells]
            for it, cells in zip(self.free, self.cells, strict=True)
        ]
        sizes = [typical.size for typical in self.typical]
        self.places = spans(np.cumsum([0, *sizes]))
        self.spreads = np.repeat([it.spread for it in self.free], sizes)
        # The optimiser's units even out how strongly the data pulls on each parameter.
        self.units = np.repeat([_unit(it.spread, it.size, it.by_task) for it in self.free], sizes)
        # C one-hot columns sum to 1 and share their rows' luck, so they count as √(C − 1).
        width = float(np.mean(np.concatenate([block.widths for block in blocks])))
        self.temper = max(width - 1, 1) ** 0.5 / width
        # A rare class, or a rare large number, has its few rows' luck, however many the others are.
        squares = np.concatenate([np.square(block.Y).sum(axis=1) for block in blocks])
        kurtosis = np.mean(squares**2) / (squares.mean() ** 2 + 1e-300)
        self.temper /= max(kurtosis / (2 if width > 1 else 6), 1)

    def start(self) -> Array:
        """Return the position of the kernel's present values."""
        parts = zip(self.free, self.cells, self.typical, strict=True)
        logs = [
            np.log(self.kernel.values[it.name][cells] / usual).ravel() for it, cells, usual in parts
        ]
        return np.concatenate(logs) / self.units

    def values(self, position: Array) -> dict[str, Array]:
        """Return all parameters' values at a position."""
        factors = np.exp((position * self.units).clip(-_LARGEST_LOG, _LARGEST_LOG))
        values = dict(self.kernel.values)
        parts = zip(self.free, self.cells, self.typical, self.places, strict=True)
        for it, cells, typical, place in parts:
            values[it.name] = np.array(values[it.name])
            values[it.name][cells] = typical * factors[place].reshape(typical.shape)
        return values

    def __call__(self, position: Array) -> tuple[float, Array]:
        """Return the objective and its gradient."""
        found = thread_map(partial(self._score, self.values(position)), range(len(self.blocks)))
        value, gradient = (self.temper * sum(parts) for parts in zip(*found, strict=True))
        departures = position * self.units / self.spreads
        slopes = (gradient + departures / self.spreads) * self.units
        return value + departures @ departures / 2, slopes

    def _score(self, values: Mapping[str, Array], number: int) -> tuple[float, Array]:
        """Return a block's negative log evidence, and its gradient in the logarithms."""
        (inputs, Y, widths, memo), kernel = self.blocks[number], self.kernel
        points = Points(inputs, values, self.dtype)
        pairs, selves = Pairs(points, points, memo), Pairs(points)
        K, noise = sum_terms(kernel.terms, pairs), sum_terms(kernel.noises, selves)
        np.fill_diagonal(K, (K.diagonal() + noise / inputs["weight"]) * (1 + jitter(K)))
        pivots = (factor := factorize(K)).diagonal().copy()
        G = inverse_from(factor)
        alpha = G @ Y.astype(self.dtype)
        value = widths @ np.log(pivots, dtype=float) + float(np.vdot(alpha, Y)) / 2
        G *= (widths[:, None] / 2).astype(self.dtype)
        G -= np.dot(alpha / 2, alpha.T)
        np.fill_diagonal(G, G.diagonal() * (1 + jitter(K)))

        totals = {it.name: np.zeros(values[it.name].shape) for it in self.free}
        by_noise = gradients(kernel.noises, selves, G.diagonal() / inputs["weight"])
        for parameter, part in (*gradients(kernel.terms, pairs, G), *by_noise):
            if parameter.spread:
                totals[parameter.name] += part
        parts = zip(totals.values(), self.cells, strict=True)
        return float(value), np.concatenate([total[cells].ravel() for total, cells in parts])


def _unit(spread: float, size: int | None, by_task: bool) -> float:
    if size is None:
        return 0.75 * spread if by_task else 0.4
    return min(spread * (1.65 if by_task else 0.8), 1.0)


def score(kernel: Kernel, blocks: Sequence[Block]) -> float:
    """Return the objective at the kernel's own values, without the prior."""
    evidence = Evidence(kernel, blocks)
    departures = evidence.start() * evidence.units / evidence.spreads
    return evidence(evidence.start())[0] - departures @ departures / 2


def maximize(kernel: Kernel, blocks: Sequence[Block], steps: int) -> Kernel:
    """Take some steps of L-BFGS from the kernel's values. Stopping early also regularises."""
    if not blocks or out_of_time():
        return kernel
    evidence = Evidence(kernel, blocks)
    start = evidence.start()

    def objective(position: Array) -> tuple[float, Array]:
        try:
            return evidence(position)
        except np.linalg.LinAlgError:
            # A wild trial step can defeat float32. Scored as worse than the start, it is shortened.
            step = position - start
            return evidence(start)[0] + step @ step, 2 * step

    def watch(intermediate_result: OptimizeResult) -> None:
        if out_of_time():
            raise StopIteration

    options = {"maxiter": steps, "maxfun": steps + 3, "maxls": 4, "ftol": 1e-6}
    found = minimize(objective, start, jac=True, method="L-BFGS-B", callback=watch, options=options)
    return kernel._replace(values=evidence.values(found.x))
