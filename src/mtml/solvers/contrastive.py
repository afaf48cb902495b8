"""Learn a linear map under which each query is nearer its own document than the batch's others.

With u and v the mapped query and document at unit length, the loss is InfoNCE:
−Σᵢ wᵢ log softmaxⱼ(10 uᵢ·vⱼ)ᵢ, where j runs over the rivals of pair i in its batch.
"""

from collections.abc import Iterator
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from mtml.compute.arrays import Array, rows_by_code

SCALE = 10.0
BATCH_PAIRS = 128
_ROUND_BATCHES = 64
_RATE, _MOMENTUM, _LONGEST_STEP, _DECAY_STEPS = 4e-3, 0.8, 0.015, 50


class Side(NamedTuple):
    """Queries or documents, which a matrix C maps to `start + inputs @ C`.

    Without `inputs` they are fixed, and keep their lengths.
    """

    start: Array
    inputs: Array | None
    ids: Array  # equal for equal rows

    def take(self, rows: Array) -> "Side":
        """Return some rows."""
        inputs = None if self.inputs is None else self.inputs[rows]
        return Side(self.start[rows], inputs, self.ids[rows])

    def mapped(self, change: Array) -> tuple[Array, Array]:
        """Return the rows as they are scored, and the lengths that they were divided by."""
        if self.inputs is None:
            return self.start, np.ones((len(self.start), 1), self.start.dtype)
        rows = self.start + self.inputs @ change
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
        lengths[lengths < 1e-6] = np.inf  # a row at its task's mean has no direction
        return rows / lengths, lengths


class Pairs(NamedTuple):
    """Row i of the documents answers row i of the queries."""

    queries: Side
    documents: Side
    tasks: Array
    weights: Array

    def take(self, rows: Array) -> "Pairs":
        """Return some pairs."""
        sides = self.queries.take(rows), self.documents.take(rows)
        return Pairs(*sides, self.tasks[rows], self.weights[rows])


def rivals(batch: Pairs) -> Array:
    """Mark, for each query, its task's distinct documents that no pair gives as its answer."""
    same_task = batch.tasks[:, None] == batch.tasks
    same_query, same_document = (
        same_task & (side.ids[:, None] == side.ids) for side in (batch.queries, batch.documents)
    )
    answers = same_query.astype(np.float32) @ same_document.astype(np.float32) > 0
    is_first = same_document.argmax(axis=0) == np.arange(len(same_task))
    return np.asarray(same_task & ~answers & is_first)


def loss_and_gradient(batch: Pairs, change: Array) -> tuple[float, Array]:
    """Return a batch's loss, and its gradient in C."""
    (u, u_lengths), (v, v_lengths) = batch.queries.mapped(change), batch.documents.mapped(change)
    own = np.eye(len(u), dtype=bool)
    logs = log_softmax(np.where(rivals(batch) | own, SCALE * u @ v.T, -np.inf), axis=1)
    loss = -batch.weights @ logs[own]
    slopes = SCALE * batch.weights[:, None] * (np.exp(logs) - own)
    gradient = np.zeros_like(change)
    for inputs, unit, lengths, pull in (
        (batch.queries.inputs, u, u_lengths, slopes @ v),
        (batch.documents.inputs, v, v_lengths, slopes.T @ u),
    ):
        if inputs is not None:
            along = np.einsum("ij,ij->i", pull, unit)[:, None]
            gradient += inputs.T @ ((pull - along * unit) / lengths)
    return float(loss), gradient


def batches(tasks: Array, rng: np.random.Generator) -> list[Array]:
    """Deal every row once. A large task is cut into equal parts, and small ones share a batch."""
    order = rng.permutation(len(tasks))
    if len(tasks) <= BATCH_PAIRS:
        return [order]
    parts = [
        part
        for _, places in rows_by_code(tasks[order])
        for part in np.array_split(order[places], ceil(len(places) / BATCH_PAIRS))
    ]
    packed: list[list[Array]] = []
    room = 0
    for index in rng.permutation(len(parts)):
        if len(parts[index]) > room:
            packed.append([])
            room = BATCH_PAIRS
        packed[-1].append(parts[index])
        room -= len(parts[index])
    return [np.concatenate(batch) for batch in packed]


def descend(pairs: Pairs, rng: np.random.Generator) -> Iterator[Array]:
    """Yield C = 0, and then C after each round of descent, in one array that keeps changing.

    A round is a pass over the pairs, or a fixed number of batches if that is less. A step sums
    over its batch, so a few pairs move the map little. It is cut to a fixed length against the
    identity, which keeps it stable in any dimension, and decays so that long runs settle.
    """
    start, inputs, _ = pairs.queries
    assert inputs is not None
    change = np.zeros((inputs.shape[1], start.shape[1]), start.dtype)
    yield change
    velocity, n_steps = np.zeros_like(change), 0
    longest = _LONGEST_STEP * start.shape[1] ** 0.5  # against the identity's norm
    waiting: list[Array] = []
    while True:
        dealt = [] if len(waiting) >= _ROUND_BATCHES else batches(pairs.tasks, rng)
        waiting = waiting + dealt
        for rows in waiting[:_ROUND_BATCHES]:
            gradient = loss_and_gradient(pairs.take(rows), change)[1]
            rate = longest / max(float(np.linalg.norm(gradient)), longest / _RATE)
            gradient *= rate / (1 + n_steps / _DECAY_STEPS) ** 0.5
            velocity *= _MOMENTUM
            velocity -= gradient
            change += velocity
            n_steps += 1
        waiting = waiting[_ROUND_BATCHES:]
        yield change
