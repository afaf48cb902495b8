"""The scale on which the processes see a number."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import boxcox

from mtml.compute.arrays import Array
from mtml.core.state import stored

AS_ONE, BY_SIZE, BY_SPREAD = "as one", "by size", "by spread"  # how tasks are brought together
BY_AMOUNT = "by amount"  # by the size of targets that are not zero, where most are
_SHIFT = 0.02  # of the typical amount, added where there are zeros
_HEADROOM = 2.0  # times the largest target: from there on nothing grows faster than a line
_VAST = 2.0**16
_STRANGE = 3.0  # deviations from the fit's tasks, beyond which an added one has units of its own


@stored("Scale", "power shift low high mode sizes levels spreads variety")
class Scale(NamedTuple):
    """z = (g(y / size + shift) − level) / spread, with the size, level and spread of y's task.

    g is the Box–Cox transform from `low` to `high`, and goes on in straight lines outside them. The
    arrays end with what an unseen task has. `variety` holds how the fit's tasks differ: the
    variance of their log sizes and that of one row's; and on this scale, the typical variance
    within a task, and the variances of tasks' means and of their log deviations.
    """

    power: float
    shift: float
    low: float
    high: float
    mode: str
    sizes: Array
    levels: Array
    spreads: Array
    variety: Array = np.ones(5)

    @classmethod
    def plain(cls, level: float, spread: float, n_tasks: int) -> Self:
        """Return the scale that only standardises."""
        ones = np.ones(n_tasks + 1)
        return cls(1.0, 0.0, 0.0, 0.0, AS_ONE, ones, level * ones, spread * ones)

    @classmethod
    def learn(cls, y: Array, tasks: Array, n_tasks: int, power: float, mode: str) -> Self:
        """Return the scale of this power and mode on which the targets have variance 1."""
        unit = _round(float(np.median(np.abs(y[y != 0])))) if y.any() else 1.0
        ones, y = np.ones(n_tasks + 1), y / unit
        sizes, variety = ones, np.zeros(5)
        if mode in (BY_SIZE, BY_AMOUNT):
            sizing = (y > 0) | (mode == BY_SIZE)
            counts, means, variances = _moments(y[sizing], tasks[sizing], n_tasks)
            seen = means > 0
            variety[1] = np.average(variances[seen] / means[seen] ** 2, weights=counts[seen])
            logs, variety[0] = _shrink(np.log(np.where(seen, means, 1)), counts * seen, variety[1])
            y = y / (sizes := np.exp(logs))[tasks]
        shift = _SHIFT if y.min() <= 0 and power != 1 else 0.0
        low, high = shift or _round(abs(y.min()) / 4), _round(_HEADROOM * max(y.max(), 1))
        scale = cls(power, shift, low, high, mode, sizes * unit, 0 * ones, ones, variety)
        z = scale._curve(y)
        counts, means, variances = _moments(z, tasks, n_tasks)
        levels, spreads = np.full(n_tasks + 1, z.mean()), ones
        if mode == BY_SPREAD and (seen := variances > 0).any():
            logs = np.log(np.where(seen, variances, 1)) / 2
            spreads = np.exp(_shrink(logs, (counts - 1) * seen, 1.0)[0])
            # A task's level is evidence too, unless it lies so far off that it is another unit.
            excess = (means - z.mean()) / spreads.clip(max=spreads[-1])
            levels = np.where(counts > 0, means - spreads * excess.clip(-1, 1), z.mean())
        z = (z - levels[tasks]) / spreads[tasks]
        spread = float(z.std()) or 1.0
        counts, means, variances = _moments(z / spread, tasks, n_tasks)
        if (seen := variances > 0).any():
            logs = np.log(variances[seen]) / 2
            variety[2:] = np.exp(2 * logs.mean()), means[counts > 0].var(), logs.var()
        return scale._replace(levels=levels, spreads=spreads * spread)

    def forward(self, y: Array, tasks: Array) -> Array:
        """Return targets on this scale."""
        return (self._curve(y / self.sizes[tasks]) - self.levels[tasks]) / self.spreads[tasks]

    def back(self, z: Array, tasks: Array) -> Array:
        """Undo `forward`, for a row of values for each task."""
        u = z * self.spreads[tasks, None] + self.levels[tasks, None]
        if self.power != 1:
            inside = u.clip(*boxcox([self.low, self.high], self.power))
            v = np.exp(inside) if self.power == 0 else (1 + self.power * inside) ** (1 / self.power)
            beyond = np.where(u < inside, self.low, self.high) ** (1 - self.power)
            u = v + (u - inside) * beyond - self.shift
        return u * self.sizes[tasks, None]

    def with_added(self, task: int, y: Array) -> Self:
        """Return the scale on which an added task with these targets is like the fit's tasks."""
        sizes, levels, spreads = (np.array(it) for it in (self.sizes, self.levels, self.spreads))
        sizes[task], levels[task], spreads[task] = sizes[-1], levels[-1], spreads[-1]
        scale = self._replace(sizes=sizes, levels=levels, spreads=spreads)
        between, noise, within, of_means, of_spreads = self.variety
        if self.power != 1 and y.min(initial=0) < 0 < np.ptp(y) and within > 0:
            # No curve suits a task with negative targets. In a vast unit, any curve is a line.
            sizes[task] = _VAST * _round(np.abs(y).max())
            curved = self._curve(y / sizes[task])
            levels[task], spreads[task] = curved.mean(), curved.std(ddof=1) / np.sqrt(within)
            return scale
        sizing = y[(y > 0) | (self.mode == BY_SIZE)]
        if self.mode in (BY_SIZE, BY_AMOUNT) and sizing.sum() > 0:
            trust = between / (between + noise / len(sizing) + 1e-12)
            sizes[task] *= (sizing.mean() / sizes[task]) ** trust
        if len(y) > 1 and within > 0:
            z = scale.forward(y, np.full(len(y), task))
            levels[task] += spreads[task] * _beyond(z.mean(), of_means + within / len(y) + 0.25)
            ratio = np.log(z.var(ddof=1) / within) / 2 if np.ptp(z) else 0.0
            spreads[task] *= np.exp(_beyond(ratio, of_spreads + 1 / (len(y) - 1)))
        return scale

    def for_tasks(self, tasks: Array) -> Self:
        """Return the scale of these tasks, in this order. -1 has what an unseen task has."""
        rows = np.append(tasks, -1)
        sizes, levels, spreads = self.sizes[rows], self.levels[rows], self.spreads[rows]
        return self._replace(sizes=sizes, levels=levels, spreads=spreads)

    def _curve(self, u: Array) -> Array:
        if self.power == 1:
            return u
        inside = (u + self.shift).clip(self.low, self.high)
        return boxcox(inside, self.power) + (u + self.shift - inside) * inside ** (self.power - 1)


def is_sparse(y: Array) -> bool:
    """Say whether most targets are one value, as most claims are zero."""
    return bool(np.mean(y == np.median(y)) > 0.5)


def _moments(values: Array, tasks: Array, n_tasks: int) -> tuple[Array, Array, Array]:
    """Return each task's count, mean and unbiased variance; and last, those of no rows."""
    counts = np.bincount(tasks, minlength=n_tasks + 1)
    means = np.bincount(tasks, values, n_tasks + 1) / counts.clip(min=1)
    squares = np.bincount(tasks, np.square(values - means[tasks]), n_tasks + 1)
    squares[squares < 1e-20 * counts * means**2] = 0  # rounding
    return counts, means, squares / (counts - 1).clip(min=1)


def _shrink(estimates: Array, counts: Array, noise: float) -> tuple[Array, float]:
    """Pull estimates of variance noise/count towards their mean, as far as they agree.

    Also return the variance between the true values.
    """
    seen = counts > 0
    mean = estimates[seen].mean()
    between = max(estimates[seen].var(ddof=seen.sum() > 1) - np.median(noise / counts[seen]), 0)
    trust = between * counts / (between * counts + noise + 1e-12)
    return mean + trust * (estimates - mean), float(between)


def _beyond(departure: float, variance: float) -> float:
    """Return 0 for a departure that is usual for this variance, and nearly all of a strange one."""
    return departure * max(1 - (_STRANGE**2 * variance / (departure**2 + 1e-300)) ** 2, 0)


def _round(value: float) -> float:
    """Return a power of two near a value, so that no row's own value is kept."""
    return float(2 ** np.ceil(np.log2(value))) if value > 0 else 1.0
