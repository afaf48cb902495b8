"""Build unfitted models from --method and the options of --set."""

from typing import Any

import pandas as pd
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mtml
from mtml.cli.flags import Learning
from mtml.cli.training_rows import TrainingRows
from mtml.core.text import quote
from mtml.learners.catalog import methods

Options = dict[str, Any]

_VOTE_OPTIONS = ("n_neighbors", "borrow_neighbors", "weights", "handle_unknown")


def read_rows(flags: Learning, automatic: bool, joint: bool = False) -> TrainingRows:
    """Read the rows for the automatic model, or for one that takes the label as classes."""
    if flags.target == "number" and not automatic:
        raise ValueError("--target number needs the automatic model, which has no --method or -k.")
    return TrainingRows(flags, flags.target if automatic else "classes", joint)


def make_automatic(rows: TrainingRows, flags: Learning, options: Options) -> Any:
    """Return the `AutoClassifier` or `AutoRegressor` that suits a table."""
    model = mtml.AutoRegressor() if rows.is_number else mtml.AutoClassifier()
    known = set(model.get_params(deep=False)) - {"task_column", "encoder"}
    own, others = _split(options, known)
    if own.get("metric") is not None:
        own["metric"] = make_learner(own["metric"], others, rows, flags.seed, flags.jobs)
    elif "n_components" in others:
        raise ValueError("--rank needs a --method, such as --method auto, or --set metric=NAME.")
    elif others:
        raise ValueError(
            f"The model has no option {quote(others)}. It has {', '.join(sorted(known))}. "
            "For a vote of neighbours, give a --method, such as --method auto."
        )
    if rows.is_stacked and not own.get("borrow_neighbors"):
        answers = {frozenset(cells.dropna().tolist()) for _, cells in rows.labels.items()}
        if rows.is_number or len(answers) > 1:  # other units, or other questions
            own.setdefault("shared_labels", False)
    for name, keys in (("task_weight", rows.tasks), ("class_weight", rows.y)):
        if name in own:
            own[name] = _with_keys_of(own[name], keys)
    return model.set_params(**_usual(rows, flags) | {"verbose": "auto"} | own)


def make_neighbors(rows: TrainingRows, flags: Learning, options: Options, search: bool) -> Any:
    """Return a neighbour classifier, or a search."""
    own, others = _split(options, _VOTE_OPTIONS)
    learner = make_learner(flags.method or "auto", others, rows, flags.seed, flags.jobs)
    metric = make_pipeline(StandardScaler(), learner) if flags.standardize else learner
    kind = mtml.MultitaskNearestNeighbors if search else mtml.MultitaskKNeighborsClassifier
    return kind(metric, **_usual(rows, flags)).set_params(**own)


def make_learner(
    method: str, options: Options, rows: TrainingRows, seed: int, jobs: int | None = None
) -> Any:
    """Return a learner by its name. One that takes a single task is fitted to each."""
    offered = methods()
    if not isinstance(method, str) or method not in offered:
        raise ValueError(f"The method must be one of {', '.join(sorted(offered))}; got {method!r}.")
    kind, multitask = offered[method]
    known = set(kind().get_params()) - {"task_column"}
    if "n_components" in (unknown := sorted(set(options) - known)):
        raise ValueError(f"Method {method} has no rank, so leave --rank out.")
    if unknown:
        listed = ", ".join(sorted(known))
        raise ValueError(f"Method {method} has no option {quote(unknown)}. It has {listed}.")
    usual = {"random_state": seed, "n_jobs": jobs, "verbose": "auto" if multitask else False}
    stated = {name: _with_keys_of(value, rows.tasks) for name, value in options.items()}
    learner = kind(**_split(usual, known)[0] | stated)
    return learner if multitask else mtml.PerTask(learner, n_jobs=jobs)


def _usual(rows: TrainingRows, flags: Learning) -> Options:
    reading = {"task_column": rows.task_column, "encoder": rows.encoder}
    return reading | {"random_state": flags.seed, "n_jobs": flags.jobs}


def _split(options: Options, names: Any) -> tuple[Options, Options]:
    """Return the options that have these names, and the others."""
    own = {name: value for name, value in options.items() if name in names}
    return own, {name: value for name, value in options.items() if name not in names}


def _with_keys_of(option: Any, values: pd.Series | None) -> Any:
    """Give a mapping these tasks or classes as keys: JSON's are text, and they may be numbers."""
    if not isinstance(option, dict) or values is None:
        return option
    by_text = {str(value): value for value in set(values.tolist())}
    return {by_text.get(key, key): weight for key, weight in option.items()}
