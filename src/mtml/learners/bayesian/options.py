"""Turn the Bayesian learner's options into its model: defaults, prior and coordinates."""

from dataclasses import replace
from typing import Any

import numpy as np

from mtml.bayes import firefly
from mtml.bayes.evidence import count_classes
from mtml.bayes.likelihood import Evidence
from mtml.bayes.model import BasisPrior, Prior, SelectionPrior
from mtml.compute.arrays import Array
from mtml.compute.rows import group_means
from mtml.constraints.problem import Problem
from mtml.fitting.coordinates import Coordinates
from mtml.learners.base import GIVEN_COMPARISONS

# What None stands for in the paper's model, and in the rectified one.
_DEFAULTS = {
    "n_bases": (20, None),  # the second depends on the data
    "basis_rank": (50, 2),
    "likelihood": ("triplets", "random"),
    "shared_basis": (True, False),
    "concentration": (1.0, 1.0),
    "prior_distance": (4.0, 8.0),
    "n_targets": (3, 3),
    "n_impostors": (10, 10),
}
_PAPER_ONLY = (
    "likelihood",
    "selection",
    "shared_basis",
    "concentration",
    "n_targets",
    "n_impostors",
)
_PAPER_VALUES = {
    "inference": ("slice", "variational"),
    "n_bases": ("auto", 0),
    "basis_rank": ("auto",),
    "firefly": (True,),
}
# The options that a resumed run must share with the first.
KEPT_OPTIONS = (
    "inference",
    "n_bases",
    "basis_rank",
    "selection",
    "shared_basis",
    "concentration",
    "prior_distance",
    "n_chains",
    "model",
    "threshold",
    "whiten",
)
_LARGEST_AUTO_RANK = 50
_BASES_PER_CLASS, _FEWEST_BASES, _MOST_BASES = 2, 8, 64
_DESCRIBED_SPREAD = 1.5  # the prior deviation of the part of a utility that descriptors explain
# Idle axes together keep this share of the prior variance of the telling ones, and at least that
# of so many axes. With less, the prior would trust the training labels too far.
_IDLE_SHARE, _IDLE_AXES = 0.75, 8


def settle(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options with `model` decided, and that model's defaults filled in."""
    asked = [name for name in _PAPER_ONLY if options[name] is not None]
    asked += [name for name, values in _PAPER_VALUES.items() if options[name] in values]
    if asked and options["model"] == "rectified":
        given = ", ".join(f"{name}={options[name]!r}" for name in asked)
        raise ValueError(
            f"Only the paper's model has {given}. Leave that out, or leave out model='rectified'."
        )
    is_paper = bool(asked) or options["model"] == "paper"
    defaults = {name: paper if is_paper else own for name, (paper, own) in _DEFAULTS.items()}
    unset = {name: value for name, value in defaults.items() if options[name] is None}
    return options | unset | {"model": "paper" if is_paper else "rectified"}


def settings(settled: dict[str, Any], problem: Problem) -> str:
    """Return the tasks, features and options that a resumed run must share with the first."""
    options = [np.asarray(settled[name]).tolist() for name in KEPT_OPTIONS]
    return repr([problem.names.tolist(), problem.X.shape[1], options])


def unused_options(
    options: dict[str, Any], problem: Problem, usual: dict[str, str]
) -> dict[str, str]:
    """Add the options that cannot change this fit, with their reasons, to the `usual` ones."""
    unused = dict(usual)
    if problem.labels is None:
        unused["likelihood"] = GIVEN_COMPARISONS
    if options["selection"] is not None:
        unused |= dict.fromkeys(("n_bases", "concentration"), "selection fixes the bases")
    if options["inference"] == "variational":
        idle = ("burn_in", "n_chains") if options["n_chains"] > 1 else ("burn_in",)
        unused |= dict.fromkeys(idle, "variational inference has no chains")
    else:
        unused["batch_size"] = "only inference='variational' takes minibatches"
    paper = {name: defaults[0] for name, defaults in _DEFAULTS.items()}
    return {name: why for name, why in unused.items() if options.get(name) != paper.get(name)}


def make_prior(
    options: dict[str, Any], problem: Problem, size: int, evidence: Evidence
) -> tuple[Prior, Array | None]:
    """Return the prior under which a constrained pair's mean d² is `prior_distance`.

    With it comes a row of any descriptors' centres, and a row of their spreads.
    """
    n_tasks, descriptors, scale = problem.n_tasks, problem.descriptors, None
    rectified = options["model"] == "rectified"
    if descriptors is not None:
        spread = descriptors.std(axis=0)
        if rectified:  # descriptors set the strengths too, whose spread must not grow with them
            spread *= np.sqrt(np.count_nonzero(spread)) / _DESCRIBED_SPREAD
        scale = np.array([descriptors.mean(axis=0), np.where(spread > 0, spread, 1)])
        descriptors = np.array([standardize(row, scale) for row in descriptors])
    fixed = _read_selection(options["selection"], n_tasks)
    n_bases = None if options["n_bases"] == "auto" else options["n_bases"]
    n_bases = n_bases if fixed is None else fixed.shape[1]
    if rectified:
        n_bases = n_bases or _default_bases(problem)
        selection = SelectionPrior.of_utilities(n_tasks, n_bases, descriptors)
    else:
        selection = SelectionPrior(n_tasks, n_bases, options["concentration"], descriptors, fixed)
    infers_rank = options["basis_rank"] == "auto"
    rank = _LARGEST_AUTO_RANK if infers_rank else options["basis_rank"]
    basis = BasisPrior(1.0, min(rank, size), infers_rank)

    if options["inference"] == "variational" and (
        n_bases is None or infers_rank or options["firefly"]
    ):
        raise ValueError(
            "inference='variational' needs numeric n_bases and basis_rank, and no firefly."
        )
    leaves_a_task_out = n_bases == 0 or (fixed is not None and not fixed.any(axis=1).all())
    if leaves_a_task_out and not options["shared_basis"]:
        raise ValueError("With shared_basis=False, every task needs a basis to select.")
    entries = firefly.table_entries(n_tasks, size)
    if options["firefly"] and entries > firefly.LARGEST_TABLE:
        raise ValueError(
            f"firefly=True needs a table of {entries * 8 / 2**30:.1f} GiB for {size} features "
            f"and {n_tasks} tasks; the limit is 1 GiB. Use inference='variational'."
        )
    if descriptors is not None and (not n_bases or fixed is not None):
        raise ValueError("task_descriptors needs a positive numeric n_bases, and no selection.")
    distance = np.mean([term.operator.mean_distance() for term in evidence])
    if distance == 0:
        raise ValueError("There is nothing to learn a metric from: all constrained rows are equal.")

    bases_in_use = options["shared_basis"] + selection.expected_weight()
    variance = options["prior_distance"] / distance / (basis.expected_rank() * bases_in_use)
    basis = replace(basis, scale=float(np.sqrt(variance)))
    given = options["threshold"]
    threshold = float(given or options["prior_distance"])
    return Prior(selection, basis, size, threshold, options["shared_basis"], bool(given)), scale


def _default_bases(problem: Problem) -> int:
    """Return enough bases for the tasks and their classes. Too few make modes that trap chains."""
    wanted = max(2 * problem.n_tasks, _BASES_PER_CLASS * count_classes(problem))
    return int(np.clip(wanted, _FEWEST_BASES, _MOST_BASES))


def standardize(descriptor: Any, scale: Array | None) -> Array:
    """Return one task's descriptor in standard units, led by a 1 for the intercept."""
    if scale is None:
        raise ValueError("A descriptor needs a model that was fitted with task_descriptors.")
    centre, spread = scale
    values = np.asarray(descriptor, float).ravel()
    if values.shape != centre.shape or not np.isfinite(values).all():
        raise ValueError(
            f"descriptor must hold {len(centre)} finite number(s); got {descriptor!r}."
        )
    return np.concatenate([[1], (values - centre) / spread])


def _read_selection(given: Any, n_tasks: int) -> Array | None:
    """Return a fixed selection matrix of shape (tasks, bases), or None if it is to be learned."""
    if given is None:
        return None
    if isinstance(given, str) and given in ("none", "own"):
        return np.eye(n_tasks, n_tasks if given == "own" else 0, dtype=bool)
    matrix = np.asarray(given)
    if matrix.ndim != 2 or len(matrix) != n_tasks or not np.isin(matrix, (0, 1)).all():
        raise ValueError(
            f"selection must be None, 'none', 'own', or a matrix of 0 and 1 with a row for each "
            f"of the {n_tasks} tasks; got {given!r}."
        )
    return matrix.astype(bool)


def make_projection(problem: Problem, whiten: bool, rectified: bool) -> Array:
    """Return the map from the user's units, of shape (size, features)."""
    space = Coordinates.of(problem, np.float32)
    space = space.whitened(problem) if whiten else space
    if not rectified:
        return space.lift(np.eye(space.X.shape[1]))
    # The axes are principal ones, so that HMC can give each a step of its own.
    X = space.X - group_means(space.X, problem.groups)[problem.groups].astype(np.float32)
    total = (X.T @ X).astype(float)
    if not whiten or problem.labels is None:
        return space.lift(np.linalg.eigh(total)[1].T)
    # An axis counts by the share of its variance that lies between classes. Otherwise the prior's
    # mass on many idle axes drowns the few that tell near classes apart.
    centres = group_means(X, problem.classes).astype(float)
    scatter = (centres.T * np.bincount(problem.classes)) @ centres
    axes = np.linalg.eigh(scatter + 0.01 * total)[1]  # or rounding would choose the idle axes
    between = ((scatter @ axes) * axes).sum(axis=0).clip(min=0)
    within = max(np.trace(total) - between.sum(), 1e-6 * np.trace(total)) / len(total)
    gains = between / (between + within)
    floor = np.sqrt(max(_IDLE_SHARE * (gains**2).sum(), _IDLE_AXES) / len(gains))
    return space.lift((axes * np.maximum(gains, floor)).T)
