"""The log-sum-exp of negative margins, over factorised triplets."""

from collections.abc import Callable
from functools import reduce
from math import exp, inf, log, log1p
from typing import NamedTuple, TypeVar

import numpy as np

from mtml.compute.arrays import BLOCK_ENTRIES, Array, even_blocks
from mtml.compute.threads import thread_map
from mtml.constraints.triplets import Triplets

Result = TypeVar("Result")

_PART_ENTRIES = BLOCK_ENTRIES // 2


class State(NamedTuple):
    """The loss's terms for some stars.

    A star's sum over triplets is (Σ_near exp d²)(Σ_far exp −d²), so it costs one exponential
    per pair. Each side is summed on its own scale, or float32 would overflow.
    """

    logits: Array  # (slots, stars): d² if near, −d² if far, −inf if unused
    shares: Array  # (slots, stars): the softmax of the logits on each side
    masses: Array  # (stars,): the log of each star's weighted sum, in float64
    worst: Array  # (stars,): minus each star's smallest margin
    rest: float  # the log of the sum over all other stars
    value: float  # the log of the whole sum

    @property
    def smallest_margin(self) -> float:
        """The smallest margin of any triplet."""
        return -float(self.worst.max())


def log_sum_exp(values: Array) -> float:
    """Return log Σ exp(values). SciPy's takes ten times as long on one small task."""
    if not len(values):
        return -inf
    peak = float(values.max())
    return peak + log(np.exp(values - peak).sum())


def _by_parts(function: Callable[[slice], Result], pairs: Array) -> list[Result]:
    """Apply a function to runs of stars that stay in cache from one pass to the next."""
    if pairs.size <= _PART_ENTRIES:  # small tasks come here thousands of times a fit
        return [function(slice(None))]
    return thread_map(function, even_blocks(pairs.shape[1], pairs.shape[0], _PART_ENTRIES))


class ExponentialLoss:
    """Keeps log Σ_c weight_c exp(−margin_c) up to date as the metric grows."""

    def __init__(self, triplets: Triplets) -> None:
        self.pairs = triplets.pairs
        self.dtype = self.pairs.X.dtype
        self.near = slice(triplets.n_near)
        self.far = slice(triplets.n_near, None)
        self.signs = np.ones((len(self.pairs.others), 1), self.dtype)
        self.signs[self.far] = -1
        self.used = triplets.used
        self._log_weights = np.log(triplets.weights)
        self.state = self.at(np.zeros(self.used.shape, self.dtype))

    def stars(self, block: int) -> slice:
        """Return the stars whose margins a block changes."""
        return self.pairs.stars[block - 1] if block else slice(0, len(self._log_weights))

    def at(self, distances: Array) -> State:
        """Evaluate all stars at these squared pair distances."""
        origin = np.where(self.used, 0, self.dtype.type(-inf))
        return self._evaluate(origin, self.stars(0), -inf, self.signs * distances, 1)

    def current(self, block: int) -> State:
        """Return the present state of a block's stars."""
        if block == 0:
            return self.state
        stars = self.stars(block)
        logits, shares, masses, worst, outside, value = self.state  # outside: on other shards
        share = np.exp(masses[stars] - value).sum()
        # Subtracting a large share would lose the digits of the rest.
        if share < 0.5:
            rest = value + log1p(-share)
        else:
            rest = float(np.logaddexp(outside, log_sum_exp(np.delete(masses, stars))))
        return State(logits[:, stars], shares[:, stars], masses[stars], worst[stars], rest, value)

    def moved(self, block: int, start: State, change: Array, step: float = 1.0) -> State:
        """Evaluate a block's stars with `step` times `change` added to their logits."""
        return self._evaluate(start.logits, self.stars(block), start.rest, change, step)

    def accept(self, block: int, state: State) -> None:
        """Make a block's trial state the present one."""
        if block == 0:
            self.state = state
            return
        for whole, part in zip(self.state[:4], state[:4], strict=True):
            whole[..., self.stars(block)] = part
        self.state = self.state._replace(value=state.value)

    def pair_weights(self, state: State | None = None) -> Array:
        """Return minus the loss's derivative by each pair's squared distance."""
        _, shares, masses, _, _, value = state or self.state
        weights = np.empty_like(shares)

        def fill(part: slice) -> None:
            own = weights[:, part]
            np.multiply(shares[:, part], np.exp(masses[part] - value).astype(self.dtype), out=own)
            # Denormal numbers make every product with them many times slower.
            own[own < 1e-20] = 0
            own[self.near] *= -1

        _by_parts(fill, shares)
        return weights

    def moments(self, state: State, change: Array) -> tuple[float, float, Array]:
        """Return the mean and variance of the margins' gain under the triplet weights.

        These are minus the first, and the second, derivative along `change`. Each star's mean
        gain comes third.
        """
        gains = np.empty(change.shape[1], np.result_type(change, state.shares))

        def sums(part: slice) -> tuple[float, float]:
            own = change[:, part]
            weighted = state.shares[:, part] * own
            near = weighted[self.near].sum(axis=0)
            far = weighted[self.far].sum(axis=0)
            squares = np.einsum("ij,ij->j", weighted, own) + 2 * near * far
            star_weights = np.exp(state.masses[part] - state.value)
            gain = gains[part] = -(near + far)
            return float(star_weights @ gain), float(star_weights @ squares)

        mean, square = map(sum, zip(*_by_parts(sums, change), strict=True))
        return mean, max(square - mean**2, 0.0), gains

    def mean_margin(self) -> float:
        """Return the mean margin under the triplet weights."""
        return self.moments(self.state, np.where(self.used, self.state.logits, 0))[0]

    def _evaluate(
        self, start: Array, stars: slice, rest: float, change: Array, step: float
    ) -> State:
        """Return the state at the logits `start` + `step`·`change`."""
        logits = np.empty(change.shape, np.result_type(change, self.dtype))
        shares, log_weights = np.empty_like(logits), self._log_weights[stars]
        worst = np.empty(logits.shape[1], logits.dtype)
        masses = np.empty(logits.shape[1])

        def fill(part: slice) -> float:
            moved = np.multiply(change[:, part], self.dtype.type(step), out=logits[:, part])
            moved += start[:, part]
            own = shares[:, part]
            near, far = own[self.near], own[self.far]
            near_logits, far_logits = logits[self.near, part], logits[self.far, part]
            near_peak, far_peak = near_logits.max(axis=0), far_logits.max(axis=0)
            np.subtract(near_logits, near_peak, out=near)
            np.subtract(far_logits, far_peak, out=far)
            np.exp(own, out=own)
            near_sum, far_sum = near.sum(axis=0), far.sum(axis=0)
            near /= near_sum
            far /= far_sum
            peaks = worst[part] = near_peak + far_peak
            mass = np.add(log_weights[part], peaks, out=masses[part])
            mass += np.log(near_sum * far_sum)
            return log_sum_exp(mass)

        own = float(reduce(np.logaddexp, _by_parts(fill, logits)))
        value = max(own, rest) + log1p(exp(-abs(own - rest)))
        return State(logits, shares, masses, worst, rest, value)
