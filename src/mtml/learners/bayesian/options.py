"""Turn the Bayesian learner's options into its model: defaults and prior."""

from dataclasses import replace
from typing import Any

import numpy as np

from mtml.bayes import firefly
from mtml.bayes.evidence import count_classes
from mtml.bayes.model import BasisPrior, Prior, SelectionPrior
from mtml.bayes.terms import Evidence
from mtml.compute.arrays import Array
from mtml.constraints.problem import Problem
from mtml.learners.base import GIVEN_COMPARISONS

# What None stands for in the paper's model. Setting one that the rectified model lacks selects it.
_PAPER: dict[str, Any] = {
    "n_bases": 20,
    "basis_rank": 50,
    "prior_distance": 4.0,
    "likelihood": "triplets",
    "selection": None,
    "shared_basis": True,
    "concentration": 1.0,
    "strength_scale": 1.0,
    "n_targets": 3,
    "n_impostors": 10,
}
_RECTIFIED = {"n_bases": None, "basis_rank": 1, "prior_distance": 8.0}  # n_bases follows the data
_RECTIFIED_ALWAYS = {"likelihood": "random", "shared_basis": False}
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
    "strength_scale",
)
_LARGEST_AUTO_RANK = 50
_FEWEST_BASES, _MOST_BASES = 8, 64
_DESCRIBED_SPREAD = 1.5  # the prior deviation of the part of a utility that descriptors explain


def settle(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options with `model` decided, and that model's defaults filled in."""
    asked = [name for name in _PAPER if name not in _RECTIFIED and options[name] is not None]
    asked += [name for name, values in _PAPER_VALUES.items() if options[name] in values]
    if asked and options["model"] == "rectified":
        given = ", ".join(f"{name}={options[name]!r}" for name in asked)
        raise ValueError(
            f"Only the paper's model has {given}. Leave that out, or leave out model='rectified'."
        )
    is_paper = bool(asked) or options["model"] == "paper"
    defaults = _PAPER if is_paper else _PAPER | _RECTIFIED | _RECTIFIED_ALWAYS
    unset = {name: value for name, value in defaults.items() if options[name] is None}
    return options | unset | {"model": "paper" if is_paper else "rectified"}


def settings(settled: dict[str, Any], problem: Problem) -> str:
    """Return the tasks, features and options that a resumed run must share with the first."""
    options = [np.asarray(settled[name]).tolist() for name in KEPT_OPTIONS]
    return repr([problem.names.tolist(), problem.X.shape[1], options])


def unused_options(options: dict[str, Any], problem: Problem) -> dict[str, str]:
    """Return the options that cannot change this fit, with their reasons."""
    unused: dict[str, str] = {}
    if problem.labels is None:
        unused |= dict.fromkeys(("likelihood", "n_targets", "n_impostors"), GIVEN_COMPARISONS)
    if options["selection"] is not None:
        unused |= dict.fromkeys(("n_bases", "concentration"), "selection fixes the bases")
    if options["shared_basis"] is False:
        unused["strength_scale"] = "without a shared basis, prior_distance alone sets the scale"
    if options["inference"] == "variational":
        idle = ["burn_in", "n_start_steps"] + (["n_chains"] if options["n_chains"] > 1 else [])
        unused |= dict.fromkeys(idle, "variational inference has no chains")
    else:
        unused["batch_size"] = "only inference='variational' takes minibatches"
    return {name: why for name, why in unused.items() if options[name] != _PAPER.get(name)}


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
        if rectified or options["n_bases"] == "auto":  # or more descriptors would mean more weight
            spread *= np.sqrt(np.count_nonzero(spread)) / _DESCRIBED_SPREAD
        scale = np.array([descriptors.mean(axis=0), np.where(spread > 0, spread, 1)])
        descriptors = np.array([standardize(row, scale) for row in descriptors])
    fixed = _read_selection(options["selection"], n_tasks)
    n_bases = None if options["n_bases"] == "auto" else options["n_bases"]
    n_bases = n_bases if fixed is None else fixed.shape[1]
    if rectified:
        n_bases = n_bases or int(np.clip(_count_bases(problem), _FEWEST_BASES, _MOST_BASES))
        selection = SelectionPrior(n_tasks, n_bases, n_bases, descriptors, rectified=True)
    else:
        selection = SelectionPrior(n_tasks, n_bases, options["concentration"], descriptors, fixed)
    infers_rank = options["basis_rank"] == "auto"
    rank = _LARGEST_AUTO_RANK if infers_rank else options["basis_rank"]
    basis = BasisPrior(1.0, min(rank, size), infers_rank)

    needs_chains = n_bases is None or infers_rank or options["firefly"]
    if needs_chains and options["inference"] == "variational":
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
    if descriptors is not None and (n_bases == 0 or fixed is not None):
        raise ValueError("task_descriptors needs bases to choose among: n_bases > 0, no selection.")
    distance = np.mean([term.pairs.mean_distance() for term in evidence])
    if distance == 0:
        raise ValueError("There is nothing to learn a metric from: all constrained rows are equal.")

    shared = options["shared_basis"] / options["strength_scale"]
    bases_in_use = shared + selection.expected_weight()
    variance = options["prior_distance"] / distance / (basis.expected_rank() * bases_in_use)
    basis = replace(basis, scale=float(np.sqrt(variance)))
    given = options["threshold"]
    threshold = float(given or options["prior_distance"])
    return Prior(selection, basis, size, threshold, float(shared), bool(given)), scale


def _count_bases(problem: Problem) -> int:
    """Return enough bases for the tasks and their classes.

    Too few make modes that trap chains. Too many rule out a metric of low rank, and intervals fail.
    """
    if problem.labels is None:
        return max(4 * problem.n_tasks, 2 * _FEWEST_BASES)
    return max(2 * problem.n_tasks, 2 * count_classes(problem), problem.classes.max() // 2)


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
