"""Markov kernels. They know nothing of the model."""

from collections.abc import Callable
from math import exp
from typing import NamedTuple

import numpy as np

from mtml.compute.arrays import Array

_DIVERGED = 1000.0
_MOST_LEAPFROG_STEPS = 32
_TRAJECTORY = 1.5  # in prior deviations: a quarter of an orbit, after which little is recalled
_CLIMB_RATE = 0.1

LogDensity = Callable[[Array], tuple[float, Array]]  # a value and its gradient


def elliptical_slice(
    rng: np.random.Generator, log_likelihood: Callable[[Array], Array], size: int = 1
) -> Array:
    """Return an angle θ for each of `size` independent elliptical slice steps (Murray et al.).

    `log_likelihood(θ)` must evaluate x·cos θ + ν·sin θ, for the present point x and a fresh draw
    ν from its zero-mean Gaussian prior. Working in angles lets the caller cache the ellipse.
    """
    level = log_likelihood(np.zeros(size)) - rng.standard_exponential(size)
    angles = rng.uniform(0, 2 * np.pi, size)
    low, high = angles - 2 * np.pi, angles.copy()
    for _ in range(100):
        rejected = ~(log_likelihood(angles) > level)
        if not rejected.any():
            return angles
        low = np.where(rejected & (angles < 0), angles, low)
        high = np.where(rejected & (angles >= 0), angles, high)
        angles = np.where(rejected, rng.uniform(low, high), angles)
    return np.where(rejected, 0, angles)  # the bracket has shrunk to the present point


class Transition(NamedTuple):
    """Where a Metropolis step ended, its probability of moving, and whether its energy blew up."""

    position: Array
    acceptance: float
    diverged: bool = False


def hamiltonian(
    rng: np.random.Generator, position: Array, log_density: LogDensity, step_size: float
) -> Transition:
    """Take one Hamiltonian Monte Carlo step."""
    n_steps = int(np.clip(_TRAJECTORY / step_size, 3, _MOST_LEAPFROG_STEPS))
    step_size *= rng.uniform(0.7, 1.3)  # a fixed length can resonate with the target
    momentum = rng.standard_normal(position.shape, position.dtype)
    value, gradient = log_density(position)
    energy, proposal = half_square(momentum) - value, position.copy()
    for _ in range(n_steps):
        momentum += step_size / 2 * gradient
        proposal += step_size * momentum
        with np.errstate(all="ignore"):  # a trajectory that overflows is rejected just below
            value, gradient = log_density(proposal)
            momentum += step_size / 2 * gradient
            error = half_square(momentum) - value - energy
        if not abs(error) < _DIVERGED + 1e-2 * abs(energy):
            return Transition(position, 0.0, diverged=True)
    acceptance = exp(min(0, -error))
    return Transition(proposal if rng.random() < acceptance else position, acceptance)


def half_square(vector: Array) -> float:
    """Return ‖vector‖²/2, summed in float64: a Metropolis test needs small differences of it."""
    return float(np.square(vector).sum(dtype=np.float64)) / 2


def adapt_step_size(step_size: float, surplus: float, iteration: int) -> float:
    """Move the step size, by less and less. `surplus` is the acceptance less its target."""
    return step_size * exp(surplus * 1.5 / (1 + iteration / 5) ** 0.7)


def climbed(position: Array, log_density: LogDensity, n_steps: int) -> Array:
    """Return a point uphill of this one, so that burn-in is not spent on the way there."""
    optimizer = Adam(position)
    for _ in range(n_steps):
        position = position + optimizer.step(log_density(position)[1], _CLIMB_RATE)
    return position


class Adam:
    """Gradient ascent with Adam's per-coordinate step sizes (Kingma and Ba)."""

    def __init__(self, like: Array) -> None:
        self.mean = np.zeros_like(like)
        self.square = np.zeros_like(like)
        self.count = 0

    def step(self, gradient: Array, rate: float) -> Array:
        """Return the change to add to the parameters."""
        self.count += 1
        self.mean += 0.1 * (gradient - self.mean)
        self.square += 0.01 * (gradient**2 - self.square)
        rate *= (1 - 0.99**self.count) ** 0.5 / (1 - 0.9**self.count)
        return rate * self.mean / (np.sqrt(self.square) + 1e-8)
