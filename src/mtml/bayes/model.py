"""The model: one value of its parameters, and their priors."""

from dataclasses import dataclass
from math import exp, log

import numpy as np
from numpy.typing import DTypeLike
from scipy.special import log_ndtr, ndtri, ndtri_exp

from mtml.compute.arrays import Array
from mtml.core.state import stored

_LOW_RANK = 4  # up to this, forming each BᵀB costs more than it saves
MEAN_STRENGTH = (2 / np.pi) ** 0.5
_FIRST_SHAPE, _LATER_SHAPE, _FREEDOM = 2.0, 3.0, 3.0
_NEGLIGIBLE = 1e-4
BUFFET_START = 20  # new bases are seldom accepted in many dimensions, so a buffet starts full
_NEVER = 6.0  # deviations beyond which a probit's chance, 1e-9, is taken for none


@stored("State", "bases selected strengths threshold ranks precisions increments coefficients")
@dataclass(eq=False)
class State:
    """The parameters that a chain moves."""

    bases: Array  # (1 + K, rank, d)
    selected: Array  # Z, (tasks, 1 + K); column 0 never changes
    strengths: Array  # S, likewise
    threshold: float  # the squared distance at which a pair is as likely similar as not
    ranks: Array  # (1 + K,): the rows of each basis that are in use; the others are zero
    precisions: Array  # with an inferred rank, φ for each entry of the bases
    increments: Array  # and η for each of their rows
    coefficients: Array  # (1 + K, descriptors): the β that predict Z

    @property
    def weights(self) -> Array:
        """Z·S."""
        return self.selected * self.strengths

    @property
    def live(self) -> Array:
        """The bases that some task uses."""
        return np.flatnonzero(self.selected.any(axis=0))

    def matrices(self) -> Array:
        """Return each task's A_t."""
        live = self.live
        weights, bases = self.weights[:, live], self.bases[live]
        if bases.shape[1] > _LOW_RANK:
            return mix(weights, outer_products(bases))
        rows = bases.reshape(-1, bases.shape[2])
        by_row = np.repeat(weights.astype(rows.dtype), bases.shape[1], axis=1)
        return (rows.T * by_row[:, None]) @ rows

    def grow(self, count: int) -> None:
        """Add unused slots for bases."""
        for name in ("bases", "ranks", "precisions", "increments", "coefficients"):
            values = getattr(self, name)
            setattr(self, name, np.concatenate([values, values[[0] * count]]))
        self.selected = np.pad(self.selected, ((0, 0), (0, count)))
        self.strengths = np.pad(self.strengths, ((0, 0), (0, count)), constant_values=1)


def outer_products(bases: Array) -> Array:
    """Return BᵀB for each basis."""
    return bases.mT.copy() @ bases


def mix(weights: Array, matrices: Array) -> Array:
    """Return Σ_k weights[t, k]·matrices[k] for each t."""
    return np.tensordot(weights.astype(matrices.dtype), matrices, 1)


def pull_back(
    gradients: Array, weights: Array, bases: Array, products: Array
) -> tuple[Array, Array]:
    """Turn derivatives by each A_t into derivatives by the bases and by the weights."""
    by_weights = np.tensordot(gradients, products, ((1, 2), (1, 2)))
    return bases @ mix(2 * weights.T, gradients), by_weights


@stored("SelectionPrior", "n_tasks n_bases concentration descriptors fixed rectified")
@dataclass(frozen=True, eq=False)
class SelectionPrior:
    """The prior on Z: Beta-Bernoulli, unless one of the options replaces it.

    With descriptors, P(Z_tk = 1) = Φ(β_kᵀf_t) for β_k with unit variances. In the buffet, β_k's
    intercept is Φ⁻¹(a_k) instead, where the a_k break a stick: they are a Poisson process with
    intensity α/a on (0, 1). That is the feature-dependent buffet of Quadrianto et al.
    """

    n_tasks: int
    n_bases: int | None  # None is the Indian buffet, the limit of many bases
    concentration: float  # α, about the number of bases that a task uses
    descriptors: Array | None = None  # (tasks, p), led by a column of ones
    fixed: Array | None = None  # (tasks, K)
    rectified: bool = False  # Z·S = max(0, u)² for a utility u ~ N(β_kᵀf_t, 1); α must be K

    @property
    def shape(self) -> float:
        """α/K, the first parameter of the Beta prior on a basis's popularity."""
        return self.concentration / self.n_bases if self.n_bases else 0.0

    def expected_weight(self) -> float:
        """Return the prior mean of Σ_k Z_tk S_tk."""
        if self.rectified:
            explained = 0 if self.descriptors is None else (self.descriptors**2).sum(axis=1).mean()
            return float(1 + explained) * self.concentration / 2
        if self.fixed is not None:
            return MEAN_STRENGTH * float(self.fixed.sum(axis=1).mean())
        return 0.0 if self.n_bases == 0 else MEAN_STRENGTH * self.concentration / (1 + self.shape)

    def centres(self, state: State) -> Array:
        """Return the mean of each utility, given β."""
        if self.descriptors is None:
            return np.zeros(state.selected.shape)
        return self.descriptors @ state.coefficients.T

    def utilities(self, state: State, rng: np.random.Generator) -> Array:
        """Draw the utilities, which are positive where Z is 1, given the rest of the state."""
        centre, sign = self.centres(state), 2.0 * state.selected - 1
        tail = log_ndtr(sign * centre) - rng.standard_exponential(centre.shape)
        drawn = centre - sign * ndtri_exp(tail)
        return np.where(state.selected & self.rectified, np.sqrt(state.strengths), drawn)

    def log_odds(self, state: State, task: int, basis: int, others: int) -> float:
        """Return the prior log-odds of Z_tk = 1, given how many other tasks use the basis."""
        if self.descriptors is not None:
            return float(probit_log_odds(self.descriptors[task] @ state.coefficients[basis]))
        return log((others + self.shape) / (self.n_tasks - others))

    def draw_private(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw the buffet's bases that one task alone uses: that task, and the basis's β.

        They are independent of all other bases, so those of a whole new buffet will do.
        """
        if (F := self.descriptors) is None:
            owners = rng.integers(self.n_tasks, size=rng.poisson(self.concentration))
            return owners, np.zeros((len(owners), 0))
        depth = -log_ndtr(-_NEVER * np.linalg.norm(F, axis=1).max())  # of the stick, in −log a
        coefficients = rng.standard_normal((rng.poisson(self.concentration * depth), F.shape[1]))
        coefficients[:, 0] = ndtri_exp(-rng.uniform(0, depth, len(coefficients)))
        selected = rng.normal(coefficients @ F.T) > 0
        bases, owners = np.nonzero(selected & (selected.sum(axis=1, keepdims=True) == 1))
        return owners, coefficients[bases]

    def coefficient_mean(self) -> Array:
        """Return β's prior mean: an intercept that gives the usual popularity."""
        if self.descriptors is None:
            return np.zeros(0)
        intercept = ndtri(self.shape / (1 + self.shape)) if self.n_bases else 0
        return np.eye(self.descriptors.shape[1])[0] * intercept

    def regress(self, utilities: Array) -> tuple[Array, Array]:
        """Return the mean of each basis's β, and their covariance, given latent utilities."""
        F = self.descriptors
        assert F is not None
        covariance = np.linalg.inv(np.eye(F.shape[1]) + F.T @ F)
        return (self.coefficient_mean() + utilities.T @ F) @ covariance, covariance

    def update(self, state: State, rng: np.random.Generator) -> None:
        """Redraw β through truncated normal utilities (Albert and Chib)."""
        if self.descriptors is None:
            return
        mean, covariance = self.regress(self.utilities(state, rng))
        drawn = mean + rng.standard_normal(mean.shape) @ np.linalg.cholesky(covariance).T
        # The buffet's intercepts have the normal density over Φ, which a Metropolis test supplies.
        ratios = log_ndtr(state.coefficients[:, 0]) - log_ndtr(drawn[:, 0])
        accepted = (self.n_bases is not None) | (ratios > -rng.exponential(size=len(drawn)))
        state.coefficients[accepted] = drawn[accepted]


def probit_log_odds(scores: Array) -> Array:
    """Return logit Φ(scores)."""
    return log_ndtr(scores) - log_ndtr(-scores)


@stored("BasisPrior", "scale rank infers_rank")
@dataclass(frozen=True)
class BasisPrior:
    """Gaussian entries of deviation `scale`, or the multiplicative gamma process.

    Under that process entry (l, i) has variance scale²/(φ_li τ_l), and τ_l = η_1⋯η_l tends to grow,
    so later rows shrink to nothing and the rank is inferred, up to `rank`.
    """

    scale: float
    rank: int
    infers_rank: bool = False

    def expected_rank(self) -> float:
        """Return the prior mean of a column's squared length, in units of scale²."""
        if not self.infers_rank:
            return self.rank
        rows = (_LATER_SHAPE - 1) ** -np.arange(self.rank) / (_FIRST_SHAPE - 1)
        return float(_FREEDOM / (_FREEDOM - 2) * rows.sum())

    def deviations(self, state: State, bases: Array | int) -> Array:
        """Return the prior deviation of each entry, zero in unused rows."""
        if not self.infers_rank:
            return np.asarray(self.scale, state.bases.dtype)
        used = np.arange(self.rank) < state.ranks[bases, None]
        precision = state.precisions[bases] * state.increments[bases].cumprod(axis=-1)[..., None]
        return (self.scale * used[..., None] / np.sqrt(precision)).astype(state.bases.dtype)

    def noise(self, state: State, basis: int, rng: np.random.Generator) -> Array:
        """Draw entries for a basis from their Gaussian prior."""
        entries = rng.standard_normal(state.bases.shape[1:], state.bases.dtype)
        return entries * self.deviations(state, basis)

    def redraw(
        self, state: State, basis: int, rng: np.random.Generator, first_row: int = 0
    ) -> None:
        """Replace a basis, from one row on, with a draw from the prior."""
        if self.infers_rank:
            shapes = np.where(np.arange(first_row, self.rank), _LATER_SHAPE, _FIRST_SHAPE)
            state.increments[basis, first_row:] = rng.gamma(shapes)
            local = state.precisions[basis, first_row:]
            local[:] = rng.gamma(_FREEDOM / 2, 2 / _FREEDOM, local.shape)
        state.bases[basis, first_row:] = self.noise(state, basis, rng)[first_row:]

    def update(self, state: State, rng: np.random.Generator) -> None:
        """Redraw φ and η of the live bases from their conditionals."""
        if not self.infers_rank:
            return
        for basis in state.live:
            rank, size = state.ranks[basis], state.bases.shape[2]
            squares = (state.bases[basis, :rank].astype(float) / self.scale) ** 2
            eta = state.increments[basis, :rank]
            rates = (_FREEDOM + np.cumprod(eta)[:, None] * squares) / 2
            local = state.precisions[basis, :rank] = rng.gamma((_FREEDOM + 1) / 2, 1 / rates)
            energy = (local * squares).sum(axis=1)
            for row in range(rank):
                shape = (_LATER_SHAPE if row else _FIRST_SHAPE) + size * (rank - row) / 2
                rate = 1 + np.cumprod(eta)[row:] @ energy[row:] / eta[row] / 2
                eta[row] = rng.gamma(shape, 1 / rate)

    def adapt(self, state: State, rng: np.random.Generator, sweep: int) -> None:
        """Now and then drop negligible rows or add one. For burn-in only: it is not reversible."""
        if not self.infers_rank or rng.random() > exp(-1 - 0.0005 * sweep):
            return
        for basis in state.live:
            sizes = np.square(state.bases[basis]).sum(axis=1)
            kept = np.flatnonzero(sizes >= _NEGLIGIBLE * sizes.sum())
            if len(kept) < state.ranks[basis]:
                for values in (state.bases, state.precisions, state.increments):
                    values[basis, : len(kept)] = values[basis, kept]
                state.ranks[basis] = len(kept)
            else:
                state.ranks[basis] = min(len(kept) + 1, self.rank)
            self.redraw(state, basis, rng, len(kept))


@stored("Prior", "selection basis size threshold shared_basis fixed_threshold")
@dataclass(frozen=True, eq=False)
class Prior:
    """All that the model assumes before it sees constraints."""

    selection: SelectionPrior
    basis: BasisPrior
    size: int  # the number of dimensions
    threshold: float  # the threshold's median; its logarithm has deviation 1
    # B_0's weight, or 0 for none. S is held in units of σ_s, which makes this 1/σ_s.
    shared_weight: float = 1.0
    fixed_threshold: bool = False  # whether it stays at its median

    def start(self, rng: np.random.Generator, dtype: DTypeLike) -> State:
        """Return a random state in which many bases are in light use."""
        selection, rank = self.selection, self.basis.rank
        n_slots = 1 + (BUFFET_START if selection.n_bases is None else selection.n_bases)
        selected = np.ones((selection.n_tasks, n_slots), bool)
        strengths = np.abs(rng.standard_normal(selected.shape))
        if selection.rectified:
            strengths = (0.7 * strengths) ** 2
        elif selection.fixed is None:
            strengths *= selection.expected_weight() / MEAN_STRENGTH / n_slots
        else:
            selected[:, 1:] = selection.fixed
        selected[:, 0], strengths[:, 0] = self.shared_weight > 0, self.shared_weight or 1
        rows = rank if self.basis.infers_rank else 0
        state = State(
            np.zeros((n_slots, rank, self.size), dtype),
            selected,
            strengths,
            self.threshold,
            np.full(n_slots, rank),
            np.ones((n_slots, rows, self.size)),
            np.ones((n_slots, rows)),
            np.tile(selection.coefficient_mean(), (n_slots, 1)),
        )
        for basis in range(n_slots):
            self.basis.redraw(state, basis, rng)
        return state
