"""Build unfitted models from --method and the options of --set."""

from typing import Any

import pandas as pd
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mtml
from mtml.cli.terminal import wants_progress
from mtml.cli.training_rows import TrainingRows
from mtml.core.text import quote
from mtml.learners.catalog import methods

Settings = dict[str, Any]

_VOTE_OPTIONS = ("n_neighbors", "borrow_neighbors", "weights", "handle_unknown")


def make_automatic(rows: TrainingRows, settings: Settings, seed: int, jobs: int | None) -> Any:
    """Return the `AutoClassifier` or `AutoRegressor` that suits a table."""
    kind = mtml.AutoRegressor if rows.is_number else mtml.AutoClassifier
    model = kind(
        task_column=rows.task_column,
        encoder=rows.encoder,
        random_state=seed,
        n_jobs=jobs,
        verbose=wants_progress(),
    )
    known, others = set(model.get_params(deep=False)) - {"task_column", "encoder"}, dict(settings)
    own = _take(others, known)
    if own.get("metric") is not None:
        own["metric"] = make_learner(own["metric"], others, rows, seed, jobs)
    elif "n_components" in others:
        raise ValueError("--rank needs a --method, such as --method auto, or --set metric=NAME.")
    elif others:
        raise ValueError(
            f"{kind.__name__} has no option {quote(others)}. It has {', '.join(sorted(known))}. "
            "For a neighbour classifier, give a --method, such as --method auto."
        )
    stacked = rows.labels.shape[1] > 1 and isinstance(rows.y, pd.Series)
    if stacked and not own.get("borrow_neighbors"):
        answers = {frozenset(cells.dropna().tolist()) for _, cells in rows.labels.items()}
        if rows.is_number or len(answers) > 1:  # other units, or other questions
            model.set_params(shared_labels=False)
    for name, keys in (("task_weight", rows.tasks), ("class_weight", rows.y)):
        if name in own:
            own[name] = _with_keys_of(own[name], keys)
    return model.set_params(**own)


def make_neighbors(
    rows: TrainingRows,
    method: str,
    settings: Settings,
    standardize: bool,
    seed: int,
    jobs: int | None,
    search: bool,
) -> Any:
    """Return a neighbour classifier, or a search."""
    others = dict(settings)
    own = _take(others, _VOTE_OPTIONS)
    learner = make_learner(method, others, rows, seed, jobs)
    metric = make_pipeline(StandardScaler(), learner) if standardize else learner
    kind = mtml.MultitaskNearestNeighbors if search else mtml.MultitaskKNeighborsClassifier
    model = kind(
        metric, task_column=rows.task_column, encoder=rows.encoder, random_state=seed, n_jobs=jobs
    )
    return model.set_params(**own)


def make_learner(
    method: str, settings: Settings, rows: TrainingRows, seed: int, jobs: int | None
) -> Any:
    """Return a learner by its name. One that takes a single task is fitted to each."""
    offered = methods()
    if not isinstance(method, str) or method not in offered:
        raise ValueError(f"The method must be one of {', '.join(sorted(offered))}; got {method!r}.")
    kind, multitask = offered[method]
    learner = kind()
    known = set(learner.get_params()) - {"task_column"}
    if "n_components" in set(settings) - known:
        raise ValueError(f"Method {method} has no rank, so leave --rank out.")
    if unknown := set(settings) - known:
        raise ValueError(
            f"Method {method} has no option {quote(sorted(unknown))}. It has "
            f"{', '.join(sorted(known))}."
        )
    usual = {"random_state": seed, "n_jobs": jobs, "verbose": wants_progress() and multitask}
    stated = {name: _with_keys_of(value, rows.tasks) for name, value in settings.items()}
    learner.set_params(**_take(usual, known) | stated)
    return learner if multitask else mtml.PerTask(learner, n_jobs=jobs)


def _take(settings: Settings, names: Any) -> Settings:
    """Take the settings that have these names out of the others."""
    return {name: settings.pop(name) for name in list(settings) if name in names}


def _with_keys_of(option: Any, values: pd.Series | None) -> Any:
    """Give a mapping these tasks or classes as keys: JSON's are text, and they may be numbers."""
    if not isinstance(option, dict) or values is None:
        return option
    by_text = {str(value): value for value in set(values.tolist())}
    return {by_text.get(key, key): weight for key, weight in option.items()}
