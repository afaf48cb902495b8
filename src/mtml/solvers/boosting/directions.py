"""The weak learner: each block's directions along which margins grow fastest."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpotrf, dsyevr
from scipy.sparse.linalg import LinearOperator, eigsh

from mtml.compute.arrays import Array, blocks
from mtml.compute.threads import thread_map
from mtml.constraints.laplacian import Laplacian
from mtml.constraints.operator import PairOperator
from mtml.solvers.boosting.loss import ExponentialLoss, log_sum_exp

SMALL = 32  # up to this many dimensions, dense eigenvectors cost less than Lanczos
_LARGEST_DENSE = 256
_DEPTH = 4
_NOISE = 0.3
_NOISE_ROWS = 4096
_BATCH_ENTRIES = 2**20
_LARGEST_KEPT = 512  # dimensions up to which the greedy search keeps every task's G
_MOST_ENTRIES = 2**25
_TOLERANCE = 1e-12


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
        self.shared_width, self.task_width = (min(width, self.size) for width in widths)
        self.is_exact = self.size <= SMALL
        # Tasks go in batches: few Python calls, and no array of tasks × d × d.
        self._batches = [
            (tasks, pairs.part(tasks.start, tasks.stop))
            for tasks in blocks(pairs.n_tasks, self.size * SMALL, _BATCH_ENTRIES)
        ]
        # On long, narrow tasks one pass that forms G costs less than Lanczos's passes over X:
        # _DEPTH of them for the shared block, and as many again for the tasks' own.
        widest = _LARGEST_DENSE if np.isfinite(costs[1:]).any() else _LARGEST_DENSE // 2
        is_long = pairs.X.shape[0] >= 2 * self.size * pairs.n_tasks
        self._forms_scatters = is_long and self.size <= widest and not sparse.issparse(pairs.X)
        self._previous: dict[int, Array] = {}

    def find(self, weights: Array, threshold: float, *, exact: bool = False) -> list[Candidate]:
        """Return the directions whose violation exceeds `threshold`, strongest first."""
        if self.is_exact or (exact and self.size <= _LARGEST_DENSE):
            found = self._dense(weights)
        else:
            found = self._converged(weights) if exact else self._approximate(weights)
        candidates = []
        for first_block, values, vectors in found:
            violations = values / self.costs[first_block : first_block + len(values), None]
            for offset, rank in np.argwhere(violations > threshold).tolist():
                direction = vectors[offset, rank] / np.linalg.norm(vectors[offset, rank])
                candidates.append(
                    Candidate(float(violations[offset, rank]), first_block + offset, direction)
                )
        return sorted(candidates, key=lambda candidate: -candidate.violation)

    def _laplacian(self, weights: Array, tasks: slice, part: PairOperator) -> Laplacian:
        return part.laplacian(weights[:, slice(*self.pairs.bounds[[tasks.start, tasks.stop]])])

    def _dense(self, weights: Array) -> list[tuple[int, Array, Array]]:
        return self._from_scatters(weights, lambda _, matrices, width: _leading(matrices, width))

    def _from_scatters(
        self, weights: Array, solve: Callable[[int, Array, int], tuple[Array, Array]]
    ) -> list[tuple[int, Array, Array]]:
        """Form each G, and call `solve(first block, matrices, width)` on batches of them."""
        found = []
        total = np.zeros((1, self.size, self.size), weights.dtype)
        for tasks, part in self._batches:
            scatters = part.scatters(self._laplacian(weights, tasks, part))
            total += scatters.sum(axis=0)
            if np.isfinite(self.costs[1:]).any():
                found.append((tasks.start + 1, *solve(tasks.start + 1, scatters, self.task_width)))
        if np.isfinite(self.costs[0]):
            found.insert(0, (0, *solve(0, total, self.shared_width)))
        return found

    def _approximate(self, weights: Array) -> list[tuple[int, Array, Array]]:
        starts = {0: self._start(0, (1, self.shared_width))} if np.isfinite(self.costs[0]) else {}
        if np.isfinite(self.costs[1:]).any():
            for tasks, part in self._batches:
                first = tasks.start + 1
                starts[first] = self._start(first, (part.n_tasks, self.task_width))
        if self._forms_scatters:
            found = self._from_scatters(
                weights, lambda block, G, _: block_lanczos(lambda V: V @ G, starts[block], _DEPTH)
            )
        else:
            found = self._from_products(weights, starts)
        self._previous = {block: vectors for block, _, vectors in found}
        return found

    def _from_products(
        self, weights: Array, starts: dict[int, Array]
    ) -> list[tuple[int, Array, Array]]:
        """Run Lanczos from each start without forming G."""
        whole = self.pairs.laplacian(weights)

        def own(batch: tuple[slice, PairOperator]) -> tuple[int, Array, Array]:
            (tasks, part), first = batch, batch[0].start + 1
            laplacian = whole if part is self.pairs else self._laplacian(weights, tasks, part)
            return first, *block_lanczos(partial(part.multiply, laplacian), starts[first], _DEPTH)

        def shared(vectors: Array) -> Array:
            return self.pairs.multiply(whole, vectors[0])[None]

        found = [(0, *block_lanczos(shared, starts[0], _DEPTH))] if 0 in starts else []
        return found + thread_map(own, self._batches if 1 in starts else ())

    def _start(self, block: int, shape: tuple[int, int]) -> Array:
        """Return the last round's vectors, with noise so that new directions can appear."""
        X = self.pairs.X
        if not sparse.issparse(X):
            X = X[:: max(1, len(X) // max(_NOISE_ROWS, self.size))]
        noise = (self.rng.random((shape[1], X.shape[0]), X.dtype) - 0.5) @ X
        noise /= np.linalg.norm(noise, axis=1, keepdims=True)  # in the rows' span, as G is
        return np.broadcast_to(noise, (*shape, self.size)) * _NOISE + self._previous.get(block, 0)

    def _converged(self, weights: Array) -> list[tuple[int, Array, Array]]:
        found = []
        for block in np.flatnonzero(np.isfinite(self.costs)).tolist():
            tasks = slice(block - 1, block) if block else slice(0, self.pairs.n_tasks)
            part = self.pairs.part(tasks.start, tasks.stop)
            laplacian = self._laplacian(weights, tasks, part)
            cost = self.costs[block]
            value, vector = _top_eigenpair(part, laplacian, cost, self.rng, 1e-6)
            found.append((block, value[None], vector[None]))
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


def block_lanczos(
    multiply: Callable[[Array], Array], start: Array, depth: int
) -> tuple[Array, Array]:
    """Estimate the algebraically largest eigenpairs from a block Krylov space.

    Parameters
    ----------
    multiply : callable
        Maps row vectors of shape (matrices, width, d) to their products with each matrix.
    start : ndarray of shape (matrices, width, d)
    depth : int
        The number of products.

    Returns
    -------
    values : ndarray of shape (matrices, width)
        Descending. No positive value exceeds the true one.
    vectors : ndarray of shape (matrices, width, d)
        Unit rows, or zero where the space ran out.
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
    """The exact weak learner of Wang et al.'s Algorithm 1: the strongest direction of all blocks.

    It ranks the blocks by their converged leading eigenvalues, and solves for as few as it can.
    A task's G is kept for triplet weights that sum to 1 within the task. A step in another task
    only rescales it, so it and its eigenpair last until `forget`. The rows are float64.
    """

    def __init__(self, loss: ExponentialLoss, costs: Array, rng: np.random.Generator) -> None:
        self.loss, self.costs, self.rng = loss, costs, rng
        X, n_tasks = loss.pairs.X, loss.pairs.n_tasks
        size = X.shape[1]
        fits = size <= _LARGEST_KEPT and n_tasks * size**2 <= _MOST_ENTRIES
        is_dense = size <= SMALL or (fits and not sparse.issparse(X))
        self._scatters = np.empty((n_tasks, size, size)) if is_dense else None
        self._parts = [loss.pairs.part(task, task + 1) for task in range(n_tasks)]
        self._masses = np.empty(n_tasks)  # the log of each task's sum
        self._laplacians: dict[int, Laplacian] = {}
        self._eigenpairs: dict[int, tuple[float, Array]] = {}
        self._ceilings = np.full(len(costs), np.inf)  # no eigenvalue of the block is larger
        self._guesses = np.zeros(len(costs))  # the eigenvalue that was last solved for

    def forget(self, block: int) -> None:
        """Drop what a step in this block has changed."""
        for changed in (0, block) if block else range(len(self.costs)):
            self._laplacians.pop(changed, None)
            self._eigenpairs.pop(changed, None)
            self._ceilings[changed] = np.inf

    def ranked(self, threshold: float) -> Iterator[Candidate]:
        """Yield each block's best direction if it exceeds `threshold`, strongest first."""
        self._refresh()
        shares = np.exp(np.append(self.loss.state.value, self._masses) - self.loss.state.value)
        rates = shares / self.costs  # from a block's eigenvalue to its violation
        # The likeliest winner goes first, so that the others only have to be ruled out.
        left = [b for b in np.argsort(-self._guesses * rates).tolist() if rates[b] > 1e-300]
        while left:
            best, winner = threshold, None
            for block in left:
                if self._exceeds(block, best / rates[block], shares[1:]):
                    best, winner = self._eigenpairs[block][0] * rates[block], block
            if winner is None:
                return
            left.remove(winner)
            yield Candidate(float(best), winner, self._eigenpairs[winner][1])

    def _refresh(self) -> None:
        _, shares, masses, *_ = state = self.loss.state
        for task, (part, stars) in enumerate(zip(self._parts, self.loss.pairs.stars, strict=True)):
            if task + 1 in self._laplacians:
                continue
            mass = self._masses[task] = log_sum_exp(masses[stars])
            own = state._replace(shares=shares[:, stars], masses=masses[stars], value=mass)
            laplacian = self._laplacians[task + 1] = part.laplacian(self.loss.pair_weights(own))
            if self._scatters is not None:
                self._scatters[task] = part.scatters(laplacian)[0]

    def _exceeds(self, block: int, level: float, shares: Array) -> bool:
        """Say whether a block has an eigenvalue above `level`. If so, its eigenpair is known."""
        if self._ceilings[block] <= level:
            return False
        if block not in self._eigenpairs:
            if self._scatters is None:
                found = self._iterated(block, level)
            else:
                G = self._scatters[block - 1] if block else np.tensordot(shares, self._scatters, 1)
                if _is_below(G, level):
                    self._ceilings[block] = level
                    self._guesses[block] = min(self._guesses[block], level)
                    return False
                values, vectors, *_ = dsyevr(G.T, range="I", il=len(G), iu=len(G))
                found = float(values[0]), vectors[:, 0]
            self._eigenpairs[block] = found
            self._ceilings[block] = self._guesses[block] = found[0]
        return bool(self._ceilings[block] > level)

    def _iterated(self, block: int, level: float) -> tuple[float, Array]:
        if block:
            pairs, laplacian = self._parts[block - 1], self._laplacians[block]
        else:
            pairs, laplacian = self.loss.pairs, self.loss.pairs.laplacian(self.loss.pair_weights())
        # Rows have a length of about 1, and a larger shift would swamp the eigenvalues' digits.
        values, vectors = _top_eigenpair(pairs, laplacian, min(level, 1), self.rng, _TOLERANCE)
        return float(values[0]), vectors[0]


def _is_below(G: Array, level: float) -> bool:
    """Say whether level·I − G has a Cholesky factor, which costs a tenth of an eigenvector."""
    gap = -G
    gap.flat[:: len(G) + 1] += level
    return bool(dpotrf(gap.T, lower=True, clean=False, overwrite_a=True)[1] == 0)
