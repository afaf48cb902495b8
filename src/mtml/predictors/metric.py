"""The metric of an automatic model, in the user's units."""

from copy import copy
from dataclasses import replace
from typing import Any, NoReturn

from sklearn.base import clone

from mtml.core.estimator import fitted_columns, option
from mtml.core.fit import Fit
from mtml.core.form import MetricForm
from mtml.core.options import Seed, set_everywhere
from mtml.core.state import with_options
from mtml.learners.base import Learner, capabilities, fit_in_units
from mtml.learners.fitted import FittedMetrics, adopt, fit_of
from mtml.learners.wrappers import Pooled
from mtml.predictors.recipes import Learned

_WIDEST_BLEND = 1024  # beyond this, mixing directions with column weights needs too large a matrix


@with_options
class ProcessMetric(FittedMetrics):
    """The metric that an `AutoClassifier` or `AutoRegressor` learned by itself.

    It has a fitted learner's methods, and takes the columns that the model's `encoder_` gives.
    """

    task_column = None

    handle_unknown: str = "error"

    def fit(self, X: Any = None, y: Any = None, **options: Any) -> NoReturn:
        """Refuse: this metric is learned only as part of its model."""
        # scikit-learn takes nothing for an estimator, fitted or not, that lacks this method.
        raise TypeError("This metric cannot be fitted alone. Fit the model that it came from.")


def prepare(metric: Learner | None, n_tasks: int, seed: Seed, n_jobs: int | None) -> Learner | None:
    """Return a copy of the user's learner that is ready to fit. One for a single task is pooled."""
    if metric is None:
        return None
    if not isinstance(metric, Learner):
        raise TypeError(
            f"metric must be an mtml learner, such as MultitaskBoostMetric(); got {metric!r}."
        )
    if option(metric, "task_column") is not None:
        raise ValueError("Set task_column on the model, not on its metric.")
    learner = set_everywhere(clone(metric), "random_state", seed, only_unset=True)
    set_everywhere(learner, "n_jobs", n_jobs, only_unset=True)
    return learner if n_tasks == 1 or capabilities(learner).multitask else Pooled(learner)


def expose(learned: Learned, learner: Learner | None, names: list[Any] | None) -> FittedMetrics:
    """Return the user's fitted learner, or else the process's own metric, on encoded columns."""
    model, views = learned.model, learned.model.views
    units, width = views.scales * views.norm, len(views.sources)
    if learner is None:
        form = (
            learned.form if width <= _WIDEST_BLEND else MetricForm.from_diagonals(model.relevance)
        )
        fit = Fit(model.rows.tasks, form.on_columns(width).in_units(units))
    else:
        fit = fit_in_units(learner, learned.scales[:width] * units)
    metric = ProcessMetric() if learner is None else learner
    adopt(metric, replace(fit, mean=views.centres), names)
    return metric


def with_task(metric: FittedMetrics, task: Any) -> FittedMetrics:
    """Return a copy of a metric in which one more task has the shared metric."""
    metric = copy(metric)
    if isinstance(metric, Learner):
        return metric.add_task(task=task)
    fit = fit_of(metric)
    adopt(metric, fit.with_task(task, fit.form.shared), fitted_columns(metric))
    return metric
