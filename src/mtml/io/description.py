"""What a model is, as plain data."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from mtml.core.estimator import feature_columns, fitted_columns, last_step, option
from mtml.core.fit import Fit
from mtml.learners.adapter.learner import MultitaskAdapter
from mtml.learners.base import Learner, core_of
from mtml.learners.bayesian.learner import BayesianMultitaskMetric
from mtml.learners.fitted import fit_of
from mtml.neighbors.base import index_of
from mtml.predictors.base import AutoPredictor
from mtml.predictors.several import has_several, list_rows

FINDINGS = (
    "scaling",
    "shared_labels",
    "stop_reason",
    "bayesian_model",
    "bases_in_use",
    "basis_rank",
    "r_hat",
    "effective_sample_size",
    "n_divergences",
)


def describe(model: Any) -> dict[str, Any]:
    """Describe a fitted model: its method, columns and tasks. `mtml inspect` prints this.

    Parameters
    ----------
    model : fitted mtml estimator, or a Pipeline that ends in one

    Returns
    -------
    dict
        With the keys "model", "metric", "preprocessing", "options", "columns", "features",
        "width", "task_column", "handle_unknown", "label_columns", "roles", "notes",
        "target" ("classes", "number" or None), "classes", "importances" (of an automatic model's
        columns, largest first), "doubted" (a regressor's rows), "blend" and "tasks", and what the
        learner found, such as "stop_reason", or a posterior's mean "bases_in_use" and "basis_rank".
        An adapter also has "gain", and its held-out scores among its "tasks".
    """
    holder, model = getattr(model, "metric_", model), last_step(model)
    if isinstance(model, MultitaskAdapter):
        return _adapter(model)
    if has_several(model):
        return _several(model)
    learner = last_step(getattr(model, "metric_", model))
    fit, name = fit_of(learner), type(learner).__name__
    core, automatic = (
        core_of(learner) if isinstance(learner, Learner) else learner,
        isinstance(model, AutoPredictor),
    )
    roles = getattr(getattr(model, "encoder_", None), "roles_", {})
    target = "classes" if hasattr(model, "classes_") else "number" if automatic else None
    shares = model.feature_importances_.items() if automatic else ()
    described, doubted = _descriptors(fit), getattr(model, "doubted_rows_", None)
    found = {key: fit.attributes.get(f"{key}_") for key in FINDINGS}
    if isinstance(learner, BayesianMultitaskMetric):
        found["bayesian_model"] = learner.model_
        found["bases_in_use"], found["basis_rank"] = learner.n_bases_, learner.basis_rank_
    return {
        "model": type(model).__name__,
        "metric": name if core is learner else f"{name}({type(core).__name__})",
        "preprocessing": [type(step).__name__ for _, step in holder.steps[:-1]]
        if isinstance(holder, Pipeline)
        else [],
        "options": (model if automatic else core).get_params(deep=False),
        "columns": fitted_columns(model),
        "features": feature_columns(learner if automatic else model) or len(fit.mean),
        "width": fit.form.width,
        "task_column": option(model, "task_column"),
        "handle_unknown": option(model, "handle_unknown"),
        "label_columns": [column for column, role in roles.items() if role == "label"],
        "roles": {str(column): role for column, role in roles.items()},
        "notes": getattr(model, "notes_", []),
        "target": target,
        "classes": model.classes_.tolist() if target == "classes" else [],
        "importances": {str(name): share for name, share in sorted(shares, key=lambda s: -s[1])},
        "doubted": [] if doubted is None else doubted.to_dict("records"),
        "blend": fit.attributes.get("blend_", {}),
        **{key: value for key, value in found.items() if value is not None},
        "tasks": [entry | described.get(entry["task"], {}) for entry in _tasks(model)],
    }


def _several(model: Any) -> dict[str, Any]:
    """Describe a regressor of several targets."""
    labels, counts = list(model.estimators_), list_rows(model)["task"].value_counts().to_dict()
    first = describe(model.separate_estimators_[labels[0]])
    shares = model.feature_importances_.sort_values(ascending=False)
    return first | {
        "options": model.get_params(deep=False),
        "columns": fitted_columns(model),
        "task_column": model.task_column,
        "handle_unknown": model.handle_unknown,
        "label_columns": labels,
        "notes": model.notes_,
        "importances": {str(name): share for name, share in shares.items()},
        "doubted": model.doubted_rows_.to_dict("records"),
        "tasks": [entry | {"rows": counts.get(entry["task"], 0)} for entry in first["tasks"]],
    }


def _descriptors(fit: Fit) -> dict[Any, dict[str, Any]]:
    """Return the descriptor that each task was fitted with, if there were any."""
    if (scale := getattr(fit.memory, "descriptor_scale", None)) is None:
        return {}
    standard = fit.memory.prior.selection.descriptors[:, 1:]  # after the intercept
    # Rounding undoes the error of the way to standard units and back.
    digits = 10 - np.floor(np.log10(np.abs(scale).sum(axis=0))).astype(int)
    rows = [
        list(map(round, row, digits.tolist())) for row in (scale[0] + scale[1] * standard).tolist()
    ]
    return {task: {"descriptor": row} for task, row in zip(fit.tasks.tolist(), rows, strict=False)}


def _adapter(model: MultitaskAdapter) -> dict[str, Any]:
    tasks, name = model.validation_, type(model).__name__
    width = model.n_features_in_ - (model.task_column is not None)
    return {
        "model": name,
        "metric": name,
        "doubted": [],
        "options": model.get_params(deep=False),
        "columns": fitted_columns(model),
        "features": feature_columns(model) or width,
        "width": width,
        "task_column": model.task_column,
        "handle_unknown": model.handle_unknown,
        "target": None,
        **{key: [] for key in ("preprocessing", "label_columns", "notes", "classes")},
        **{key: {} for key in ("roles", "importances", "blend")},
        "gain": model.gain_,
        "tasks": tasks,
    }


def _tasks(model: Any) -> list[dict[str, Any]]:
    tasks = [{"task": name} for name in model.tasks_.tolist()]
    if not hasattr(model, "rows_"):  # it keeps none, or they are on Dask workers
        return tasks
    index = index_of(model)
    for code, entry in enumerate(tasks):
        searched = index.searched_rows(code)
        entry["rows"] = int((index.rows.codes == code).sum())
        if index.rows.classes is not None:
            entry["classes"] = len(np.unique(index.rows.y[searched]))
        if not isinstance(model, AutoPredictor):
            entry["neighbors"] = min(int(index.n_neighbors[code]), len(searched))
        entry["borrows"] = bool(index.borrows[code])
    return tasks
