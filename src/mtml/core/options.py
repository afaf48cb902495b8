"""The valid values of every constructor option. A name means the same on every estimator."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from math import inf
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from sklearn.utils import check_random_state

Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None
TaskWeight: TypeAlias = str | Mapping[Hashable, float] | None


@dataclass(frozen=True)
class Rule:
    """A test for a value, with the words that describe what passes. `|` joins two."""

    wording: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.wording}, or {other.wording}",
            lambda value: self.accepts(value) or other.accepts(value),
        )

    def check(self, name: str, value: Any) -> None:
        """Raise ValueError unless the value passes."""
        if not self.accepts(value):
            raise ValueError(f"{name} must be {self.wording}; got {value!r}.")


def one_of(*choices: str) -> Rule:
    """Accept one of these words."""
    return Rule(" or ".join(map(repr, choices)), lambda v: isinstance(v, str) and v in choices)


def _number(wording: str, kind: type, test: Callable[[Any], bool]) -> Rule:
    return Rule(wording, lambda v: isinstance(v, kind) and not isinstance(v, bool) and test(v))


def _per_task(rule: Rule) -> Rule:
    return Rule(
        f"a mapping from task to {rule.wording}",
        lambda v: isinstance(v, Mapping) and all(map(rule.accepts, v.values())),
    )


NONE = Rule("None", lambda value: value is None)
AUTO = one_of("auto")
FLAG = Rule("True or False", lambda value: isinstance(value, bool | np.bool_))
COUNT = _number("a positive integer", Integral, lambda value: value > 0)
WHOLE = _number("a non-negative integer", Integral, lambda value: value >= 0)
POSITIVE = _number("a positive number", Real, lambda value: 0 < value < inf)
PENALTY = _number("a positive number or inf", Real, lambda value: value > 0)
NON_NEGATIVE = _number("a non-negative number", Real, lambda value: 0 <= value < inf)
LEVEL = _number("between 0 and 1, and neither of them", Real, lambda value: 0 < value < 1)
_FRACTION = _number("at least 0 and below 1", Real, lambda value: 0 <= value < 1)
SHARE = _number("from 0 to 1", Real, lambda value: 0 <= value <= 1)
_GENERATOR = Rule(
    "a NumPy generator", lambda v: isinstance(v, np.random.RandomState | np.random.Generator)
)

RULES = {
    "alpha": POSITIVE,
    "basis_rank": AUTO | COUNT,
    "batch_size": COUNT,
    "beta": POSITIVE,
    "borrow_neighbors": AUTO | FLAG,
    "burn_in": _FRACTION,
    "class_weight": NONE
    | one_of("balanced")
    | Rule("a mapping from class to a non-negative number", _per_task(NON_NEGATIVE).accepts),
    "concentration": POSITIVE,
    "corrective": FLAG,
    "cv": _number("an integer above 1", Integral, lambda value: value > 1),
    "firefly": FLAG,
    "gamma": POSITIVE,
    "greedy": FLAG,
    "handle_unknown": one_of("error", "shared"),
    "hold_out": one_of("documents", "queries"),
    "inference": one_of("hmc", "slice", "variational"),
    "lambda_shared": AUTO | PENALTY,
    "lambda_task": AUTO | PENALTY | _per_task(PENALTY),
    "lambda_trace": AUTO | POSITIVE,
    "learning_rate": POSITIVE,
    "likelihood": one_of("triplets", "pairs", "both"),
    "loss": one_of("triplets", "pairs"),
    "max_anchors": AUTO | COUNT | NONE,
    "max_draw_megabytes": POSITIVE,
    "max_iter": COUNT,
    "n_bases": AUTO | WHOLE,
    "n_chains": COUNT,
    "n_components": COUNT,
    "n_impostors": COUNT,
    "n_jobs": NONE | _number("a non-zero integer", Integral, lambda value: value != 0),
    "n_neighbors": AUTO | COUNT,
    "n_start_steps": WHOLE,
    "n_targets": COUNT,
    "prior_distance": POSITIVE,
    "pull": _FRACTION,
    "query_only": FLAG,
    "random_state": NONE | WHOLE | _GENERATOR,
    "retraction": one_of("truncate", "sromu"),
    "share_between": SHARE,
    "share_within": SHARE,
    "shared_basis": FLAG,
    "shared_labels": AUTO | FLAG,
    "sharing": SHARE,
    "shrinkage": AUTO | _number("above 0 and at most 1", Real, lambda value: 0 < value <= 1),
    "strength_scale": POSITIVE,
    "task_column": NONE
    | Rule("a column's name or position", lambda v: isinstance(v, str | Integral)),
    "robust": FLAG,
    "task_weight": NONE | one_of("balanced") | _per_task(POSITIVE),
    "threshold": POSITIVE,
    "time_budget": POSITIVE,
    "tol": NON_NEGATIVE,
    "verbose": AUTO | FLAG | WHOLE,
    "warm_start": FLAG,
    "weights": one_of("auto", "uniform", "distance", "tapered"),
    "whiten": FLAG,
}

# Counts whose work is all done, unlike a `max_iter` that ends at convergence. Beyond these, a
# value is a slip that would never finish. A class may add its own, in `_most`.
MOST = {
    "cv": 10_000,
    "n_bases": 100_000,
    "n_chains": 1000,
    "n_jobs": 10_000,
    "n_pairs": 100_000,
    "n_triplets": 100_000,
}


def refuse_endless(name: str, value: Any, most: Mapping[str, int] = MOST) -> None:
    """Raise ValueError if a count is above its entry in `most`."""
    if isinstance(value, Integral) and int(value) > most.get(name, inf):
        raise ValueError(
            f"{name} must be at most {most[name]:,}, or the work would never end; got {value}."
        )


def make_generator(random_state: Seed) -> np.random.Generator:
    """Return a generator for `random_state`, read as scikit-learn reads it."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    return np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))


def set_everywhere(model: Any, name: str, value: Any, *, only_unset: bool = False) -> Any:
    """Set an option on a model and on all models inside it that have it. Return the model."""
    found = {
        path: value
        for path, present in model.get_params().items()
        if path.rpartition("__")[2] == name and not (only_unset and present is not None)
    }
    return model.set_params(**found)
