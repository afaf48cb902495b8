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
from mtml.predictors.several import count_task_rows, has_several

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
    steps = holder.steps[:-1] if isinstance(holder, Pipeline) else []
    roles = getattr(getattr(model, "encoder_", None), "roles_", {})
    automatic, doubted = isinstance(model, AutoPredictor), getattr(model, "doubted_rows_", None)
    target = "classes" if hasattr(model, "classes_") else "number" if automatic else None
    shares = model.feature_importances_.items() if automatic else ()
    about = {
        "model": type(model).__name__,
        "preprocessing": [type(step).__name__ for _, step in steps],
        "options": model.get_params(deep=False),
        "columns": fitted_columns(model),
        "task_column": option(model, "task_column"),
        "handle_unknown": option(model, "handle_unknown"),
        "label_columns": [column for column, role in roles.items() if role == "label"],
        "roles": {str(column): role for column, role in roles.items()},
        "notes": getattr(model, "notes_", []),
        "target": target,
        "classes": model.classes_.tolist() if target == "classes" else [],
        "importances": {str(name): share for name, share in sorted(shares, key=lambda s: -s[1])},
        "doubted": [] if doubted is None else doubted.to_dict("records"),
        "blend": {},
    }
    if isinstance(model, MultitaskAdapter):
        width = model.n_features_in_ - (model.task_column is not None)
        about |= {"metric": about["model"], "features": feature_columns(model) or width}
        return about | {"width": width, "gain": model.gain_, "tasks": model.validation_}
    if not has_several(model):
        return about | _describe_metric(model)
    labels, counts = list(model.estimators_), count_task_rows(model)
    about |= _describe_metric(model.separate_estimators_[labels[0]]) | {"label_columns": labels}
    return about | {"tasks": [it | {"rows": counts[it["task"]]} for it in about["tasks"]]}


def _describe_metric(model: Any) -> dict[str, Any]:
    """Describe what a model's learner is and what it found, and the tasks."""
    learner, automatic = (
        last_step(getattr(model, "metric_", model)),
        isinstance(model, AutoPredictor),
    )
    fit, name = fit_of(learner), type(learner).__name__
    core = core_of(learner) if isinstance(learner, Learner) else learner
    found, described = {key: fit.attributes.get(f"{key}_") for key in FINDINGS}, _descriptors(fit)
    if isinstance(learner, BayesianMultitaskMetric):
        found["bayesian_model"] = learner.model_
        found["bases_in_use"], found["basis_rank"] = learner.n_bases_, learner.basis_rank_
    if not automatic:
        found["options"] = core.get_params(deep=False)
    return {
        "metric": name if core is learner else f"{name}({type(core).__name__})",
        "features": feature_columns(learner if automatic else model) or len(fit.mean),
        "width": fit.form.width,
        "blend": fit.attributes.get("blend_", {}),
        **{key: value for key, value in found.items() if value is not None},
        "tasks": [entry | described.get(entry["task"], {}) for entry in _tasks(model)],
    }


def _descriptors(fit: Fit) -> dict[Any, dict[str, Any]]:
    """Return the descriptor that each task was fitted with, if there were any."""
    if (scale := getattr(fit.memory, "descriptor_scale", None)) is None:
        return {}
    standard = fit.memory.prior.selection.descriptors[:, 1:]  # after the intercept
    # Rounding undoes the error of the way to standard units and back.
    digits = 10 - np.floor(np.log10(np.abs(scale).sum(axis=0))).astype(int)
    values = (scale[0] + scale[1] * standard).tolist()
    rows = [list(map(round, row, digits.tolist())) for row in values]
    return {task: {"descriptor": row} for task, row in zip(fit.tasks.tolist(), rows, strict=False)}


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
