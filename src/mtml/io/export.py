"""Hand a model's metrics and searches to other software."""

from collections.abc import Hashable
from typing import Any
from zipfile import ZipFile

import numpy as np
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from sklearn.utils.validation import check_is_fitted

from mtml.columns.encoder import without_unused_levels
from mtml.compute.arrays import Array
from mtml.compute.extras import require
from mtml.compute.memory import require_memory
from mtml.core.estimator import TaskEstimator, feature_columns, last_step
from mtml.core.options import COUNT
from mtml.core.snapshots import snapshot
from mtml.io.atomic import FilePath, replacing
from mtml.io.model_file import add_array
from mtml.learners.adapter.learner import MultitaskAdapter
from mtml.learners.bayesian.learner import BayesianMultitaskMetric
from mtml.learners.fitted import fit_of
from mtml.neighbors.base import RowSearch, encoded_rows, index_of, task_index
from mtml.predictors.base import AutoPredictor

_SCALERS = (StandardScaler, RobustScaler, MaxAbsScaler)


def _steps(model: Any) -> list[Any]:
    if isinstance(model, RowSearch) and not hasattr(model, "metric_"):
        index_of(model, "An export")  # refuses it: it is unfitted, or has several targets
    metric = model.metric_ if isinstance(model, RowSearch) else model
    return [step for _, step in metric.steps] if isinstance(metric, Pipeline) else [metric]


def _in_raw_features(model: Any, components: Array, mean: Array) -> tuple[Array, Array]:
    """Fold the steps before a model's learner into a map of the learner's features."""
    steps = _steps(model)[:-1]
    for step in reversed([step for step in steps if step not in (None, "passthrough")]):
        name = type(step).__name__
        if getattr(step, "clip", False):
            raise ValueError(f"Cannot export through {name} with clip=True: it is not linear.")
        if type(step) in _SCALERS:  # a subclass could do anything
            components = components if step.scale_ is None else components / step.scale_
        elif type(step) is MinMaxScaler:
            components = components * step.scale_
        elif type(step) in (PCA, TruncatedSVD):
            spreads = np.sqrt(step.explained_variance_) if getattr(step, "whiten", False) else 1
            components = components / spreads @ step.components_
        else:
            raise ValueError(f"Cannot export through {name}: it is not a known linear step.")
        mean = np.asarray(step.inverse_transform(mean[None].copy()))[0]
    return components, mean


def _draws(model: Any, tasks: list[Hashable], count: int) -> Array:
    """Return posterior draws of these tasks' matrices, in raw features."""
    COUNT.check("draws", count)
    if not isinstance(learner := _steps(model)[-1], BayesianMultitaskMetric):
        raise ValueError(f"Only a Bayesian fit has posterior draws, not {type(learner).__name__}.")
    lift, _ = _in_raw_features(model, np.eye(len(learner.mean_)), learner.mean_)
    size = 16 * len(tasks) * min(count, len(learner.thresholds_)) * lift.shape[1] ** 2
    require_memory(size, "These draws", "Ask for fewer, or export one task at a time.")
    return np.stack([lift.T @ learner.metric_draws(task, count) @ lift for task in tasks])


def export_transform(
    model: Any,
    path: FilePath,
    *,
    task: Hashable = None,
    full: bool = True,
    part: str = "whole",
    draws: int | None = None,
) -> None:
    """Write the transform of one task, or of all, as a .npz file that needs only NumPy.

    It holds `components` and `mean`, for `(x - mean) @ components.T`, and `features`, the column
    names, if the model has them. Scaler and PCA steps are folded in. For a raw table, x is
    what `model.encoder_.transform` gives: the numbers, and a 0 or 1 for each level. One task's
    file names only the levels that its own rows have; the others are "(withheld N)", and always 0.

    Parameters
    ----------
    model : fitted learner, classifier, search, or Pipeline that ends in a learner
    path : str or path
    task : hashable, optional
        Without it, a model of several tasks writes them all: `components[i]` is then the map of
        `tasks[i]`. Names that are not all numbers are written as text.
    full : bool, default=True
        Keep all the directions of a task from `add_task` that needs more than the width. In a
        file of all tasks, narrower maps then end in rows of zeros. False cuts, as `transform` does.
    part : {"whole", "shared", "own"}, default="whole"
        Write only the part of the metric that all tasks share, as one map, or only each task's
        own part. Their squared distances add up to the whole's. See `get_mahalanobis_matrix`.
    draws : int, optional
        For a `BayesianMultitaskMetric`, also write up to this many posterior draws of the matrix
        M, as `draws`, of shape (n_draws, n_features, n_features), or one such array a task.
    """
    check_is_fitted(model := snapshot(model))
    if isinstance(model, MultitaskAdapter):
        raise TypeError(
            "An adapter has no single matrix to export. Map vectors with transform_queries and "
            "transform_documents, or with `mtml transform`."
        )
    fit = fit_of(learner := _steps(model)[-1])
    if several := task is None and len(fit.tasks) > 1 and part != "shared":
        size = 24 * len(fit.tasks) * fit.form.width * fit.form.n_features
        require_memory(size, "An export of all tasks", "Export one task at a time.")
    tasks = list(fit.tasks) if several else [task]
    learned = (learner.get_components(name, full=full, part=part) for name in tasks)
    maps, means = zip(*(_in_raw_features(model, L, learner.mean_) for L in learned), strict=True)
    width = max(map(len, maps))
    by_task = {"components": np.stack([np.pad(L, ((0, width - len(L)), (0, 0))) for L in maps])}
    if draws is not None:
        by_task["draws"] = _draws(model, tasks, draws)
    contents: dict[str, Any] = {key: it if several else it[0] for key, it in by_task.items()}
    contents["mean"] = means[0]
    if several:
        contents["tasks"] = _plain_names(fit.tasks)
    if (names := exported_features(model, task)) is not None:
        contents["features"] = np.array(names, str)
    with replacing(path) as file:
        np.savez(file, **contents)


def exported_features(model: Any, task: Hashable) -> list[Any] | None:
    """Return the names of the features that an export takes, with no other task's levels."""
    if not isinstance(model, TaskEstimator):
        return getattr(model, "feature_names_in_", None)
    names = feature_columns(model.metric_ if isinstance(model, AutoPredictor) else model)
    if names is None or task is None or not isinstance(model, RowSearch) or model.encoder_ is None:
        return names
    index = index_of(model)
    own = index.searched_rows(task_index(model, task), others=False)
    if (X := encoded_rows(model, index.rows.X[own])) is None:
        X = np.zeros((0, len(names)))
    _, withheld = without_unused_levels(model.encoder_, X)
    return [withheld.get(name, name) for name in names]


def export_faiss(
    model: RowSearch, path: FilePath, *, task: Hashable = None, other_tasks: bool = False
) -> None:
    """Write a faiss index that finds the same neighbours as the model does for one task.

    Read it with `faiss.read_index`, and search it with raw float32 features. It returns squared
    distances, and the positions that `kneighbors` does. It needs `pip install faiss-cpu`.

    Parameters
    ----------
    model : fitted search, neighbour classifier, AutoClassifier or AutoRegressor
    path : str or path
    task : hashable, optional
        Without it, a model of several tasks writes a .npz archive with an index for each, since a
        faiss index has one metric: `faiss.deserialize_index(file[f"index_{i}"])` is that of
        `file["tasks"][i]`.
    other_tasks : bool, default=False
        Also put in a task's index the rows that it borrows from others, if it does.
    """
    if not isinstance(model, RowSearch):
        raise TypeError(
            f"A {type(model).__name__} holds no rows to index. Fit MultitaskNearestNeighbors "
            "with it, or use export_transform."
        )
    index = index_of(model := snapshot(model), "export_faiss")
    if "metrics" in index.rows.extras:
        raise TypeError(
            "A class-specific classifier measures with a metric for each class, and a faiss index "
            "has one. Use export_transform with task=(task, label)."
        )
    with replacing(path) as file:
        if task is not None or len(index.rows.tasks) == 1:
            file.write(_serialized_index(model, task, other_tasks).tobytes())
            return
        with ZipFile(file, "w") as archive:
            add_array(archive, "tasks", _plain_names(index.rows.tasks))
            # One at a time, because tasks that borrow each hold a copy of the others' rows.
            for code, name in enumerate(index.rows.tasks):
                add_array(archive, f"index_{code}", _serialized_index(model, name, other_tasks))


def indexed_ids(model: RowSearch, task: Hashable, others: bool) -> dict[int, Any]:
    """Return the id of each position that `export_faiss` writes for a task, or for all."""
    index = index_of(model)
    held = slice(None) if task is None else index.searched_rows(task_index(model, task), others)
    positions, ids = index.rows.positions[held], index.rows.names[held]
    return dict(zip(positions.tolist(), ids.tolist(), strict=True))


def _plain_names(tasks: Array) -> Array:
    """Return the names of tasks as an array that NumPy reads without pickle."""
    if tasks.dtype.kind in "biufU":
        return tasks
    names = tasks.tolist()
    if all(isinstance(name, int) for name in names) and np.array(names).dtype.kind == "i":
        return np.array(names)
    if len(set(texts := [str(name) for name in names])) < len(names):
        raise ValueError("Two tasks have names that read the same. Export one task at a time.")
    return np.array(texts)


def _serialized_index(model: RowSearch, task: Hashable, others: bool) -> Array:
    """Return the bytes of one task's faiss index."""
    faiss = require("faiss", "Writing a faiss index")
    index, learner, code = index_of(model), last_step(model.metric_), task_index(model, task)
    rows, origin = index.searched_rows(code, others), index.origin(code).astype(float)
    components, mean = _in_raw_features(model, learner.get_components(task, full=True), origin)
    (width, n_features), fit = components.shape, fit_of(learner)
    X, positions = index.rows.X[rows].astype(float), index.rows.positions[rows]
    mapped = fit.form.transform_task(X, origin, index.metric_of(fit, code))
    inner = faiss.IndexIDMap(faiss.IndexFlatL2(width))
    inner.add_with_ids(mapped if isinstance(mapped, np.ndarray) else mapped.toarray(), positions)
    # Centring comes before the product, or in float32 a large offset would swamp the digits.
    centre = faiss.CenteringTransform(n_features)
    project = faiss.LinearTransform(n_features, width, True)
    near = mean.astype(np.float32)
    faiss.copy_array_to_vector(near, centre.mean)
    faiss.copy_array_to_vector(components.astype(np.float32).ravel(), project.A)
    faiss.copy_array_to_vector((components @ (near - mean)).astype(np.float32), project.b)
    centre.is_trained = project.is_trained = True
    whole = faiss.IndexPreTransform(project, inner)
    whole.prepend_transform(centre)
    return np.asarray(faiss.serialize_index(whole))
