"""The weak learner: each block's directions along which margins grow fastest."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dsyevr
from scipy.sparse.linalg import LinearOperator, eigsh

from mtml.compute.arrays import Array, blocks
from mtml.compute.threads import thread_map
from mtml.constraints.operator import Laplacian, PairOperator
from mtml.solvers.boosting.loss import ExponentialLoss, log_sum_exp

SMALL = 32  # up to this many dimensions, dense eigenvectors cost less than Lanczos
_LARGEST_DENSE = 256
_DEPTH = 4
_NOISE = 0.3
_NOISE_ROWS = 4096
_BATCH_ENTRIES = 2**20
_LARGEST_KEPT = 512  # dimensions up to which the greedy search keeps every task's G
_MOST_ENTRIES = 2**25

Eigenpairs = dict[int, tuple[Array, Array]]  # of batches of blocks, by the first of each


class Candidate(NamedTuple):
    """A unit direction for a block. It lowers F if its violation exceeds 1."""

    violation: float
    block: int
    direction: Array


class DirectionFinder:
    """Finds the leading eigenvectors of G_t = X_tᵀLX_t and of G_0 = Σ G_t.

    G is indefinite, so these are the algebraically largest, which power iteration would miss.
    """

    def __init__(
        self, pairs: PairOperator, costs: Array, widths: tuple[int, int], rng: np.random.Generator
    ) -> None:
        self.pairs, self.costs, self.rng = pairs, costs, rng
        self.size = pairs.X.shape[1]
        self.widths = [min(width, self.size) for width in widths]  # the shared block's, a task's
        self._has_shared, self._has_own = costs[0] < np.inf, costs[1:].min() < np.inf
        self.is_exact = self.size <= SMALL
        # Tasks go in batches: few Python calls, and no array of tasks × d × d.
        self._batches = [
            (tasks, pairs.part(tasks.start, tasks.stop))
            for tasks in blocks(pairs.n_tasks, self.size * SMALL, _BATCH_ENTRIES)
        ]
        # On long, narrow tasks one pass that forms G costs less than Lanczos's passes over X:
        # _DEPTH of them for the shared block, and as many again for the tasks' own.
        widest = _LARGEST_DENSE if self._has_own else _LARGEST_DENSE // 2
        is_long = pairs.X.shape[0] >= 2 * self.size * pairs.n_tasks
        self._forms_scatters = is_long and self.size <= widest and not sparse.issparse(pairs.X)
        self._previous: dict[int, Array] = {}

    def find(self, weights: Array, threshold: float, *, exact: bool = False) -> list[Candidate]:
        """Return the directions whose violation exceeds `threshold`, strongest first."""
        if self.is_exact or (exact and self.size <= _LARGEST_DENSE):
            found = {b: _leading(G, self.widths[min(b, 1)]) for b, G in self._scatters(weights)}
        else:
            found = self._converged(weights) if exact else self._approximate(weights)
        candidates = []
        for first, (values, vectors) in sorted(found.items()):
            violations = values / self.costs[first : first + len(values), None]
            for offset, rank in np.argwhere(violations > threshold).tolist():
                unit = vectors[offset, rank] / np.linalg.norm(vectors[offset, rank])
                candidates.append(Candidate(float(violations[offset, rank]), first + offset, unit))
        return sorted(candidates, key=lambda candidate: -candidate.violation)

    def _laplacian(self, weights: Array, tasks: slice, part: PairOperator) -> Laplacian:
        return part.laplacian(weights[:, slice(*self.pairs.bounds[[tasks.start, tasks.stop]])])

    def _scatters(self, weights: Array) -> Iterator[tuple[int, Array]]:
        """Yield the first block of each batch that may be used, with the batch's G."""
        total = np.zeros((1, self.size, self.size), weights.dtype)
        for tasks, part in self._batches:
            scatters = part.scatters(self._laplacian(weights, tasks, part))
            total += scatters.sum(axis=0)
            if self._has_own:
                yield tasks.start + 1, scatters
        if self._has_shared:
            yield 0, total

    def _approximate(self, weights: Array) -> Eigenpairs:
        starts = {0: self._start(0, (1, self.widths[0]))} if self._has_shared else {}
        for tasks, part in self._batches if self._has_own else ():
            starts[tasks.start + 1] = self._start(tasks.start + 1, (part.n_tasks, self.widths[1]))
        if self._forms_scatters:
            found = {b: _estimated(G, starts[b]) for b, G in self._scatters(weights)}
        else:
            found = self._from_products(weights, starts)
        self._previous = {block: vectors for block, (_, vectors) in found.items()}
        return found

    def _from_products(self, weights: Array, starts: dict[int, Array]) -> Eigenpairs:
        """Run Lanczos from each start without forming G."""
        whole = self.pairs.laplacian(weights)

        def own(batch: tuple[slice, PairOperator]) -> tuple[int, tuple[Array, Array]]:
            (tasks, part), first = batch, batch[0].start + 1
            laplacian = whole if part is self.pairs else self._laplacian(weights, tasks, part)
            return first, block_lanczos(partial(part.multiply, laplacian), starts[first])

        found = dict(thread_map(own, self._batches if self._has_own else ()))
        if self._has_shared:
            found[0] = block_lanczos(lambda V: self.pairs.multiply(whole, V[0])[None], starts[0])
        return found

    def _start(self, block: int, shape: tuple[int, int]) -> Array:
        """Return the last round's vectors, with noise so that new directions can appear."""
        X = self.pairs.X
        if not sparse.issparse(X):
            X = X[:: max(1, len(X) // max(_NOISE_ROWS, self.size))]
        noise = (self.rng.random((shape[1], X.shape[0]), X.dtype) - 0.5) @ X
        noise /= np.linalg.norm(noise, axis=1, keepdims=True)  # in the rows' span, as G is
        return np.broadcast_to(noise, (*shape, self.size)) * _NOISE + self._previous.get(block, 0)

    def _converged(self, weights: Array) -> Eigenpairs:
        found = {}
        for block in np.flatnonzero(np.isfinite(self.costs)).tolist():
            tasks = slice(block - 1, block) if block else slice(0, self.pairs.n_tasks)
            part = self.pairs.part(tasks.start, tasks.stop)
            laplacian = self._laplacian(weights, tasks, part)
            value, vector = _top_eigenpair(part, laplacian, self.costs[block], self.rng, 1e-6)
            found[block] = value[None], vector[None]
        return found


def _top_eigenpair(
    pairs: PairOperator, laplacian: Laplacian, shift: float, rng: np.random.Generator, tol: float
) -> tuple[Array, Array]:
    """Return the largest eigenvalue of XᵀLX, and its vector as a row, without forming it."""
    size, dtype = pairs.X.shape[1], pairs.X.dtype

    def shifted(vector: Array) -> Array:
        # ARPACK's test is relative, so without a shift it never passes at an eigenvalue of zero.
        return pairs.multiply(laplacian, vector.reshape(1, -1).astype(dtype))[0] + shift * vector

    operator = LinearOperator((size, size), shifted, dtype=np.float64)
    values, vectors = eigsh(operator, 1, which="LA", v0=rng.standard_normal(size), tol=tol)
    return values - shift, vectors.T.astype(dtype)


def _leading(matrices: Array, width: int) -> tuple[Array, Array]:
    values, vectors = np.linalg.eigh(matrices)
    return values[:, : -width - 1 : -1], vectors.mT[:, : -width - 1 : -1].copy()


def _estimated(matrices: Array, start: Array) -> tuple[Array, Array]:
    return block_lanczos(lambda vectors: vectors @ matrices, start)


def block_lanczos(
    multiply: Callable[[Array], Array], start: Array, depth: int = _DEPTH
) -> tuple[Array, Array]:
    """Estimate the algebraically largest eigenpairs of several matrices from a block Krylov space.

    `start` holds row vectors, in the shape (matrices, width, d), and `multiply` maps such to their
    products with each matrix. The values descend, and no positive one exceeds the true one. The
    vectors are unit rows, or zero where the space ran out.
    """
    n_matrices, width, size = start.shape
    basis = np.empty((n_matrices, depth * width, size), start.dtype)
    projected = np.zeros((n_matrices, depth * width, depth * width), start.dtype)
    block = _orthonormalize(start, start)
    for level in range(1, depth + 1):
        new = slice((level - 1) * width, level * width)
        basis[:, new] = block
        known = basis[:, : new.stop]
        image = multiply(block)
        overlap = projected[:, new, : new.stop] = image @ known.mT
        if level < depth:
            block = _orthonormalize(image - overlap @ known, image)
    values, vectors = np.linalg.eigh(projected)  # reads the lower triangle only
    return values[:, : -width - 1 : -1], vectors[:, :, : -width - 1 : -1].mT.copy() @ basis


def _orthonormalize(rows: Array, source: Array) -> Array:
    """Make rows orthonormal; zero those that are only rounding error beside `source`."""
    values, vectors = np.linalg.eigh((rows @ rows.mT).astype(np.float64))
    noise = 100 * np.finfo(rows.dtype).eps * np.einsum("bij,bij->b", source, source)
    kept = values > noise[:, None]
    scale = kept / np.sqrt(np.where(kept, values, 1))
    return (vectors * scale[:, None]).mT.astype(rows.dtype, order="C") @ rows


class StrongestFinder:
    """The exact weak learner of Wang et al.'s Algorithm 1: each block's leading eigenvector.

    A task's G is kept for triplet weights that sum to 1 within the task. A step in another task
    only rescales it, so it and its eigenpair last. The rows are float64.
    """

    def __init__(self, loss: ExponentialLoss, costs: Array, rng: np.random.Generator) -> None:
        self.loss, self.costs, self.rng = loss, costs, rng
        X, n_tasks = loss.pairs.X, loss.pairs.n_tasks
        size = X.shape[1]
        fits = size <= _LARGEST_KEPT and n_tasks * size**2 <= _MOST_ENTRIES
        is_dense = size <= SMALL or (fits and not sparse.issparse(X))
        self._scatters = np.zeros((n_tasks, size, size)) if is_dense else None
        self._parts = [loss.pairs.part(task, task + 1) for task in range(n_tasks)]
        self._logits = np.full_like(loss.state.logits, np.nan)  # those of the last search
        self._masses = np.full(n_tasks, -np.inf)  # the log of each task's sum
        self._values, self._vectors = np.zeros(len(costs)), np.zeros((len(costs), size))

    def find(self, threshold: float) -> list[Candidate]:
        """Return each block's best direction if it exceeds `threshold`, strongest first."""
        loss, state = self.loss, self.loss.state
        moved = (state.logits != self._logits).any(axis=0)
        self._logits = state.logits.copy()
        for task in np.unique(loss.pairs.owners[moved]).tolist():
            part, own = self._parts[task], loss.current(task + 1)
            mass = self._masses[task] = log_sum_exp(own.masses)
            laplacian = part.laplacian(loss.pair_weights(own._replace(value=mass)))
            if self._scatters is None:
                self._solve(task + 1, part, laplacian)
            else:
                self._scatters[task] = part.scatters(laplacian)[0]
                self._solve(task + 1, part, self._scatters[task])
        shares = np.exp(self._masses - state.value)
        if self._scatters is None:
            self._solve(0, loss.pairs, loss.pairs.laplacian(loss.pair_weights()))
        else:
            self._solve(0, loss.pairs, np.tensordot(shares, self._scatters, 1))
        violations = self._values * np.append(1, shares) / self.costs
        ranked = [b for b in np.argsort(-violations).tolist() if violations[b] > threshold]
        return [Candidate(violations[b], b, self._vectors[b].copy()) for b in ranked]

    def _solve(self, block: int, pairs: PairOperator, G: Laplacian | Array) -> None:
        """Find a block's eigenpair, from its G or from the Laplacian that stands for it."""
        if self.costs[block] == np.inf:
            return
        if isinstance(G, Laplacian):  # rows have a length of about 1, which suits as a shift
            values, vectors = _top_eigenpair(pairs, G, 1, self.rng, 1e-12)
        else:
            values, vectors, *_ = dsyevr(G.T, range="I", il=len(G), iu=len(G))
        self._values[block], self._vectors[block] = values[0], vectors.ravel()
