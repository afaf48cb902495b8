"""Weights for metrics, or for columns, under which rows pick neighbours of their own class.

Squared distances are linear in the weights, and the soft nearest-neighbour loss is smooth. So
blending needs no search, and is far less noisy than picking by accuracy.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds

from mtml.compute.arrays import Array
from mtml.compute.clock import out_of_time
from mtml.compute.threads import thread_map
from mtml.solvers.descent import Objective, Stop, Tick, lbfgs, why_stopped

_FLOOR = 0.02  # a hopeless row costs a bounded amount, so wrong labels cannot dominate
_ROUNDING = 1e-3  # of the group norm's corner at zero


def _soft_neighbor_loss(distances: Array, right: Array) -> tuple[Array, Array]:
    """Return each row's loss, and its derivative by each squared distance.

    A row picks a column with probability ∝ exp(−distance); `right` marks the good picks.
    `distances` is overwritten.
    """
    np.subtract(distances.min(axis=1, keepdims=True), distances, out=distances)
    chances = np.exp(distances.clip(-40, 0, out=distances), out=distances)  # no slow denormals
    totals = np.einsum("ij->i", chances)[:, None]
    hits = np.einsum("ij,ij->i", chances, right)[:, None] / totals
    chances *= right - hits
    chances *= 1 / (totals * (hits + _FLOOR))
    return -np.log(hits[:, 0] + _FLOOR) + np.log1p(_FLOOR), chances


class Questions(NamedTuple):
    """Held-out rows of one task, each of which must pick a right column."""

    task: int
    distances: Array  # (metrics, rows, columns)
    right: Array  # (rows, columns)
    weights: Array  # (rows,)


def blend_objective(
    logs: Array, questions: list[Questions], prior: Array, spread: float, task_spread: float
) -> tuple[float, Array]:
    """Return the penalised loss and its gradient.

    `logs` holds the common log weights, then each task's departure from them over `task_spread`.
    The priors are Gaussian, and leave the overall scale nearly free.
    """
    weights = np.exp(logs[0] + task_spread * logs[1:])
    level = (logs[0] - prior).mean()
    tilt = (logs[0] - prior - level) / spread
    value = (tilt @ tilt + np.square(logs[1:]).sum() + level**2 / 9) / 2
    by_task = np.zeros_like(weights)
    answers = thread_map(partial(_blend_loss, weights), questions)
    for question, (loss, slopes) in zip(questions, answers, strict=True):
        value += loss
        by_task[question.task] += slopes
    common = by_task.sum(axis=0) + tilt / spread + level / 9 / len(prior)
    return float(value), np.vstack([common, task_spread * by_task + logs[1:]])


def _blend_loss(weights: Array, question: Questions) -> tuple[float, Array]:
    """Return the loss, and its gradient by the task's log weights."""
    task, distances, right, importance = question
    flat = distances.reshape(len(distances), -1)
    losses, slopes = _soft_neighbor_loss(
        (weights[task].astype(flat.dtype) @ flat).reshape(right.shape), right
    )
    slopes *= importance[:, None]
    return losses.astype(float) @ importance, weights[task] * (flat @ slopes.ravel())


def fit_blend(
    questions: list[Questions], n_tasks: int, prior: Array, spread: float, task_spread: float
) -> tuple[Array, float]:
    """Return each task's weights, then the common ones as a last row, and the objective."""
    start = np.vstack([prior, np.zeros((n_tasks, len(prior)))])
    found = lbfgs(
        lambda logs: blend_objective(logs, questions, prior, spread, task_spread),
        start,
        Bounds(-15, 15),
        maxiter=60,
        ftol=1e-5,
    )
    common, departures = found.x[0], found.x[1:]
    return np.exp(np.vstack([common + task_spread * departures, common])), float(found.fun)


class Batch(NamedTuple):
    """Rows of one task that look for neighbours among each other."""

    task: int
    X: Array
    right: Array  # (rows, rows): 1 for the same class
    weights: Array


def feature_objective(
    W: Array, batches: list[Batch], alpha: float, sharing: float
) -> tuple[float, Array]:
    """Return Σ loss + alpha·[(1 − sharing)·Σ W + sharing·√T·Σ_j ‖W_·j‖], and its gradient."""
    norms = np.sqrt(np.square(W).sum(axis=0) + _ROUNDING**2)
    grouped = alpha * sharing * np.sqrt(len(W))
    value = alpha * (1 - sharing) * W.sum() + grouped * norms.sum()
    gradient = alpha * (1 - sharing) + grouped * W / norms
    answers = thread_map(partial(_batch_loss, W), batches)
    for batch, (loss, slopes) in zip(batches, answers, strict=True):
        value += loss
        gradient[batch.task] += slopes
    return float(value), gradient


def _batch_loss(W: Array, batch: Batch) -> tuple[float, Array]:
    """Return a batch's loss, and its gradient by its task's weights."""
    task, X, right, weights = batch
    used = np.flatnonzero(W[task] > 0)  # most weights soon reach zero
    Z = X.take(used, axis=1) * np.sqrt(2 * W[task, used]).astype(X.dtype)
    distances = Z @ Z.T  # a matrix times its own transpose takes half the work
    # A row's own length would not change its pick.
    np.subtract(distances.diagonal() / 2, distances, out=distances)
    np.fill_diagonal(distances, np.inf)
    losses, slopes = _soft_neighbor_loss(distances, right)
    slopes *= weights[:, None]
    pulls = slopes.sum(axis=0)[:, None] / 2 * X
    pulls -= slopes @ X
    return losses.astype(float) @ weights, 2 * np.einsum("ij,ij->j", X, pulls)


def solve_feature_weights(
    objective: Objective, shape: tuple[int, int], tol: float, max_iter: int, tick: Tick
) -> tuple[Array, int, Stop]:
    """Return the weights, of shape (tasks, features), the iterations, and why they ended."""

    def step_done(_: Array) -> None:
        tick()
        if out_of_time():
            raise StopIteration

    start = np.full(shape, 1 / shape[1])
    found = lbfgs(objective, start, Bounds(0, np.inf), step_done, maxiter=max_iter, ftol=tol)
    return found.x, found.nit, why_stopped(found)
