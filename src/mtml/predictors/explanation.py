"""Say which training rows, and which columns, stand behind a prediction."""

from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd
from scipy import sparse

from mtml.compute.arrays import Array
from mtml.core.form import MetricForm
from mtml.core.tasks import SHARED
from mtml.predictors.ensemble import Batch, Ensemble

_NOTABLE = 0.05  # of what makes two rows alike


def feature_weights(form: MetricForm, task: int) -> Array:
    """Return the diagonal of a task's metric."""
    diagonal = form[task].diagonal
    return np.square(form.factor(task)).sum(axis=0) + (0 if diagonal is None else diagonal)


def column_importances(model: Ensemble) -> Array:
    """Return each column's share of the squared distance, averaged over tasks."""
    form, variances = _metric(model), model.features.variances
    tasks = range(model.index.n_fitted or len(model.index.tasks))
    parts = (feature_weights(form, task) * variances for task in tasks)
    shares = sum(part / part.sum() for part in parts) / len(tasks)
    return np.bincount(model.features.plain_sources, shares)


def explain(
    model: Ensemble,
    batches: Iterable[Batch],
    names: list[Hashable],
    n_rows: int,
    n_columns: int,
    other_tasks: bool,
) -> pd.DataFrame:
    """Return a table of each query's weightiest training rows, and what they have in common."""
    index, form, variances = model.index, _metric(model), model.features.variances
    sources = sparse.csr_array(
        (np.ones(len(variances)), (np.arange(len(variances)), model.features.plain_sources))
    )
    lines = []
    for batch in batches:
        block = model.panels[batch.panel].blocks[batch.block]
        queries = zip(
            batch.asked, batch.features[0], batch.tasks, model.influence(batch), strict=True
        )
        for asked, query, task, weights in queries:
            own = model.tasks_of(block) == task
            borrowed = np.abs(weights[~own]).sum() / (np.abs(weights).sum() or 1)
            listed = np.flatnonzero(own | other_tasks)
            # Rounding must not order rows that weigh the same.
            best = listed[np.argsort(-weights[listed].round(12), kind="stable")[:n_rows]]
            rows = model.cases.rows[block[best]]
            others = model.features.plain(index.X[rows], model.cases.gaps[block[best]])
            scales = np.where(own[best, None], *(feature_weights(form, t) for t in (task, SHARED)))
            # How much nearer than a typical row each one is, column by column.
            likeness = (scales * (query**2 + variances - (others - query) ** 2)) @ sources
            lines += [
                (
                    asked,
                    rank + 1,
                    row,
                    weights[best[rank]],
                    _leading(likeness[rank], names, n_columns),
                    borrowed,
                )
                for rank, row in enumerate(rows)
            ] or [(asked, 0, -1, np.nan, [], borrowed)]
    table = pd.DataFrame(lines, columns=["row", "rank", "place", "weight", "columns", "borrowed"])
    places = table.pop("place").to_numpy(np.intp)
    for number, (name, values) in enumerate(index.described(places).items(), 2):
        named = values if (places >= 0).all() else np.where(places < 0, np.array(None), values)
        table.insert(number, name, named)
    return table.sort_values(["row", "rank"], ignore_index=True)


def _metric(model: Ensemble) -> MetricForm:
    """Return the metric whose column weights the evidence chose, and all members start from."""
    return model.members[0].form


def _leading(likeness: Array, names: list[Hashable], count: int) -> list[Hashable]:
    best = np.argsort(-likeness, kind="stable")[:count]
    return [names[i] for i in best if likeness[i] > _NOTABLE * max(likeness[best[0]], 0)]
