"""The members of a model: each one's metric and shape, and the order in which they are learned.

- *smooth* sees the plain features, and learns each column's weight, and each task's departure.
- *rough* also sees the numbers' ranks and waves of them. Its weights are held closer to even.
- *steps* sees the weightiest numbers as ramps, each with a weight of its own, as trees would.
- *directed* sees the combinations of columns that multitask boosting and LDA find.

A number gets all four. Classes tell too little for the first and third, and get the other two.
Only a model's first member has the terms of text, which are slow.
Embeddings have no columns that matter more than others, and get one process on their directions.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from mtml.columns.column import CYCLE, DAYS, SKETCH
from mtml.compute.arrays import Array, ranks_of, thinned
from mtml.compute.rows import directions, group_means
from mtml.constraints.checks import informative_tasks
from mtml.constraints.problem import Problem, bands
from mtml.core.form import MetricForm
from mtml.core.tasks import SHARED
from mtml.fitting.blending import add_forms, normalized
from mtml.gp.evidence import Block, maximize
from mtml.gp.pairs import Metric, Parameter, Projected, Ramps, Weighted
from mtml.gp.terms import Kernel
from mtml.learners.base import Learner, capabilities, solve, train
from mtml.learners.boost.learner import MultitaskBoostMetric
from mtml.learners.discriminant import MultitaskLDA
from mtml.learners.fitted import fit_of
from mtml.neighbors.rows import Rows
from mtml.predictors.kernels import Typical, evidence_blocks, find_useful, make_kernel
from mtml.predictors.model import Model
from mtml.predictors.pools import Member
from mtml.predictors.scaling import choose_scale, ranked
from mtml.predictors.targets.numbers import Numbers
from mtml.predictors.views import Views

_FIRST_STEPS, _FURTHER_STEPS, _BOOSTING_STEPS = 14, 10, 60
# Typical weights. A trend that the distance explained would stop at the last training date.
_FLAG_WEIGHT, _CYCLE_WEIGHT, _DAY_WEIGHT = 0.3, 0.1, 1e-4
_RAMPED, _RAMPS = 12, 12  # numbers, and ramps for each
_DIRECTED = 0.8  # the learners' share of that member's metric
_NEARER = {"local": 1.5, "own local": 1.5, "rate": 2}  # its parameters, over the rough member's
_LEARNER_ROWS = 20_000
_WHITENED, _STRETCH, _STRETCH_POWER = 0.15, 0.4, 0.35  # more fits the training rows too well
_LONGEST_STRETCH = 2.5
_WIDEST_WHITENED = 4096  # the factorisation's cost is cubic
_NO_LINE = Typical(linear=(0, 0))
_ON_A_SPHERE = Typical(local=(1.6, 0.4), linear=(0, 0), level=(0, 0), rate=1.1, noise=0.15)


class Learned(NamedTuple):
    """The model with its members, and the metric to show, over the plain features."""

    model: Model
    form: MetricForm
    scales: Array  # what the features were multiplied by for the learner


class Lesson(NamedTuple):
    """What members learn from. `further` names the views of time and text, once that is settled."""

    model: Model
    blocks: list[Block]
    weighs: bool  # whether columns may have different weights
    further: list[str] | None
    alone: bool = False  # whether each task weighs the columns by its own labels only

    def learn(
        self, metrics: tuple[Metric, Metric], order: float, steps: int, start: Kernel | None = None
    ) -> Kernel:
        """Learn a kernel. A date or a text that means nothing is left out, and costs nothing."""

        def make(further: Sequence[str]) -> Kernel:
            return make_kernel(self.model, metrics, order, further)

        names = list(self.model.views.further) if self.further is None else self.further
        kernel = make(names) if start is None else make(names).starting_from(start)
        kernel = maximize(kernel, self.blocks, steps)
        if self.further is not None:
            return kernel
        without = {name: make([it for it in names if it != name]) for name in names}
        return make(find_useful(kernel, without, self.blocks)).starting_from(kernel)


def prepare_target(model: Model, known: Array, alone: bool = False) -> tuple[Model, Kernel | None]:
    """Settle how the targets are observed. For a number, also return the pilot that judged it."""
    if not isinstance(model.target, Numbers):
        return model, None
    if model.views.angular:
        pilot = make_kernel(model, (Metric("detailed"),) * 2, inf, typical=_ON_A_SPHERE)
        return choose_scale(model, known, pilot), None
    lesson = Lesson(model, evidence_blocks(ranked(model), known), True, None, alone)
    pilot = lesson.learn(_weighted(lesson, "plain", 1.0), 1.5, _FURTHER_STEPS)
    return choose_scale(model, known, pilot), pilot


def learn_members(
    model: Model,
    known: Array,
    learner: Learner | None,
    pilot: Kernel | None = None,
    alone: bool = False,
) -> Learned:
    """Learn members from the labels of the `known` cases. A learner that is given gets fitted."""
    views, weighs = model.views, learner is None or capabilities(learner).learns
    if views.angular:
        return _learn_angular(model, known, learner)
    settled = model.members[0].kernel if model.members else pilot
    further = None if settled is None else views.further_in(settled)
    lesson = Lesson(model, evidence_blocks(model, known), weighs, further, alone)
    if model.rows.classes is None:
        steps = _FIRST_STEPS + (_FURTHER_STEPS if pilot is None else 0)
        first = lesson.learn(_weighted(lesson, "plain", 1.0), 1.5, steps, pilot if weighs else None)
        weights = _weights_of(first, views)
        lesson = lesson._replace(further=views.clocks_in(first))
        start = first._replace(values={k: v for k, v in first.values.items() if "col" not in k})
        shared, own = _weighted(lesson, "detailed", 0.4, weights[SHARED] ** 0.25)
        metric = own if alone else shared
        rough = lesson.learn((metric, metric), 0.5, _FURTHER_STEPS, start)
        shares = [(first, 2.0), (rough, 3.0)]
        if len(views.detailed) and weighs and not alone:
            metric = _ramps(views, weights[SHARED] ** 0.5)
            shares.append((lesson.learn((metric, metric), 1.5, _FURTHER_STEPS, start), 1.5))
        damping = 0.7
    else:
        first = rough = lesson.learn(_weighted(lesson, "detailed", 0.65), 0.5, _FIRST_STEPS)
        weights, shares = _weights_of(first, views), [(first, 2.0)]
        damping = 1.0

    relevance = _with_further(weights, first, views)
    searched = np.where(views.plain_kinds == SKETCH, relevance, weights)
    (rows, Z), damped = _sample(model, known), searched[SHARED] ** damping
    found = None if alone else _find_directions(model, learner, rows, Z, np.sqrt(damped))
    shown = MetricForm.from_diagonals(relevance)
    if found is not None and weighs:
        # Each task's rows keep the size that the first kernel was fitted to.
        sizes, n_tasks = searched @ views.variances, len(model.rows.tasks)
        parts = np.c_[(1 - _DIRECTED) * sizes / (damped @ views.variances), _DIRECTED * sizes]
        form = add_forms([_same_for_all(damped, n_tasks), found], parts)
        shown = add_forms([shown, form], np.full((n_tasks + 1, 2), 0.5))
        if (views.kinds != DAYS).any():
            metrics = Projected("plain", form), Projected("plain", form, own=True)
            kernel = make_kernel(model, metrics, 0.5, views.clocks_in(first), _NO_LINE)
            shares.append((kernel.starting_from(rough, _NEARER), 1.0))
    return Learned(_with_kernels(model, shares, relevance), shown, np.sqrt(damped))


def _entries(views: Views) -> tuple[Array, Array]:
    """Return which weight each plain feature has, and each weight's typical value."""
    # A flag shares its column's weight, unless it only says that a value is unknown.
    parts = np.append(views.kinds == DAYS, 2 * views.fillable[views.flagged])
    entries = ranks_of(3 * views.plain_sources + parts)
    typical = np.ones(entries.max() + 1)
    typical[entries[views.plain_kinds == CYCLE]] = _CYCLE_WEIGHT
    typical[entries[parts == 1]], typical[entries[parts == 2]] = _DAY_WEIGHT, _FLAG_WEIGHT
    return entries, typical


def _weighted(
    lesson: Lesson, view: str, spread: float, start: Array | None = None
) -> tuple[Metric, Metric]:
    """Return the shared metric with a weight for each column, and the tasks' own."""
    views, spread = lesson.model.views, spread if lesson.weighs else 0.0
    entries, typical = _entries(views)
    if start is not None:
        is_day = typical[entries] == _DAY_WEIGHT
        typical[entries] = np.where(is_day, start.clip(max=_DAY_WEIGHT), start)
    kinds, factors = views.plain_kinds, []
    if view == "detailed":
        sizes, waves = views.waves
        entries = np.append(entries, np.tile(entries[views.detailed], len(sizes) - 2))
        kinds = np.pad(kinds, (0, len(entries) - len(kinds)))
        factors.append((Parameter("waves", sizes, 1.0, len(sizes)), waves))
    shared, own = (0, spread) if lesson.alone else (spread, 0.6 * spread)
    factors.append((Parameter("columns", typical, shared, len(typical)), entries))
    factors.append((Parameter("task columns", 1.0, own, len(typical), True), entries))
    # A text has terms of its own, on its exact TF-IDF.
    kept = np.flatnonzero(kinds != SKETCH) if SKETCH in kinds else None
    used = tuple((it, which if kept is None else which[kept]) for it, which in factors)
    return Weighted(view, used[:-1], kept), Weighted(view, used, kept)


def _weights_of(kernel: Kernel, views: Views) -> Array:
    """Return each task's weight of each plain feature, and last the shared ones."""
    by_task = kernel.values.get("task columns", np.ones((2, 1)))
    weights = (kernel.values["columns"] * by_task)[:, _entries(views)[0]]
    if "waves" in kernel.values:  # a number counts through its details too
        plain, *detailed = kernel.values["waves"]
        weights[:, views.detailed] *= sum(detailed) / plain
    return np.where(views.plain_kinds == SKETCH, _DAY_WEIGHT, weights)


def _ramps(views: Views, weights: Array) -> Metric:
    """Return the metric in which the weightiest numbers are ramps of their ranks."""
    chosen = np.argsort(-(weights * views.variances)[views.detailed], kind="stable")[:_RAMPED]
    numbers, n_plain = views.detailed[chosen].repeat(_RAMPS), len(weights)
    kept = np.setdiff1d(np.flatnonzero(~np.isin(views.plain_kinds, (DAYS, SKETCH))), numbers)
    entries = ranks_of(_entries(views)[0][np.append(kept, numbers)])
    typical = np.zeros(entries.max() + 1)
    typical[entries] = np.append(weights[kept], weights[numbers] * views.norm**2 * 6 / _RAMPS)
    each = np.append(0 * kept, 1 + np.arange(len(numbers)))
    factors = (
        (Parameter("ramped", typical, 0.5, len(typical)), entries),
        (Parameter("ramps", 1.0, 0.8, len(numbers) + 1), each),
    )
    end = views.norm * 3**0.5  # of the first details, which are the ranks
    starts = np.tile(np.linspace(-end, end, _RAMPS, endpoint=False), len(chosen))
    columns = n_plain + chosen.repeat(_RAMPS)
    return Ramps("detailed", factors, kept, columns, starts, 2 * end / _RAMPS)


def _with_further(weights: Array, kernel: Kernel, views: Views) -> Array:
    """Return weights in which a date or a text counts for as much as its terms do."""

    def variance(*names: str) -> float:
        return sum(float(kernel.values.get(side + it, 0)) for it in names for side in ("", "own "))

    weights, usual = weights.copy(), weights @ views.variances / variance("local", "linear")
    for name in views.further_in(kernel):
        features = np.flatnonzero(views.kinds == SKETCH) if name == "text" else views.clocks[name]
        # Over the training dates, a line has a twelfth of its variance, and a walk a sixth.
        size = variance(name, f"near {name}") / (12 if name.startswith("trend") else 2)
        size += variance(f"drift {name}") / 6
        weights[:, features] += (usual * size / (views.variances[features].sum() or 1))[:, None]
    return weights


def _learn_angular(model: Model, known: Array, learner: Learner | None) -> Learned:
    """Learn a process on embeddings' directions, and a second on a given learner's metric."""
    (rows, Z), n_tasks = _sample(model, known), len(model.rows.tasks)
    ones, has_classes = np.ones(Z.shape[1]), rows.classes is not None
    shown = even = _same_for_all(ones, n_tasks)
    metric = Metric("detailed")
    if learner is None and has_classes and (factor := _soft_discriminant(Z, rows)) is not None:
        shown = MetricForm.from_factors([factor[:0]] * n_tasks, factor)
        metric = Projected("plain", shown, unit=True)
    first = make_kernel(model, (metric, metric), inf, typical=_ON_A_SPHERE)
    # Typical settings classify better than learned ones, but cannot say how much tasks share.
    if not has_classes or (model.shares and n_tasks > 1):
        first = maximize(first, evidence_blocks(model, known), _FURTHER_STEPS)
    shares = [(first, 1.0)]
    if learner is not None:
        found = _find_directions(model, learner, rows, Z, ones)
        if found is not None and capabilities(learner).learns:
            form = add_forms([even, found], np.full((n_tasks + 1, 2), 0.5))
            metrics = Projected("detailed", form), Projected("detailed", form, own=True)
            second = make_kernel(model, metrics, inf, typical=_ON_A_SPHERE)
            shares.append((second.starting_from(first), 1.0))
    return Learned(_with_kernels(model, shares, np.ones((n_tasks + 1, len(ones)))), shown, ones)


def _with_kernels(model: Model, shares: list[tuple[Kernel, float]], relevance: Array) -> Model:
    """Return the model with members that have these typical shares. The first gives variances."""
    total = sum(share for _, share in shares)
    members = [Member(it, share / total, float(i == 0)) for i, (it, share) in enumerate(shares)]
    return replace(model, members=members, relevance=relevance)


def _sample(model: Model, known: Array) -> tuple[Rows, Array]:
    """Return cases that stand for all, with some of every task, and their plain features."""
    cases = np.concatenate(list(model.cases.values()))
    chosen = np.isin(cases, thinned(known, _LEARNER_ROWS))
    chosen[np.unique(model.rows.codes[cases], return_index=True)[1]] = True
    rows = model.rows.take(cases[chosen])
    return rows, model.views.plain(rows.X, rows.extras["gaps"])


def _same_for_all(weights: Array, n_tasks: int) -> MetricForm:
    return MetricForm.from_diagonals(weights[None].repeat(2, axis=0)).select([SHARED] * n_tasks)


def _soft_discriminant(Z: Array, rows: Rows) -> Array | None:
    """Return a map that damps what varies within classes, and stretches what tells them apart.

    All tasks teach it, whether or not they share classes. It is a mild LDA that drops no direction.
    Return None if no class varies, or the rows are too wide.
    """
    cells, width = ranks_of(rows.codes * len(rows.classes) + rows.y), Z.shape[1]
    centres = group_means(Z, cells)
    residuals = Z - centres[cells]
    total = np.square(residuals).sum()
    if width > _WIDEST_WHITENED or total <= 1e-12 * np.square(Z).sum():
        return None
    scatter = residuals.T @ residuals * (_WHITENED * width / total)
    scatter[np.diag_indices(width)] += 1 - _WHITENED
    whitener = solve_triangular(cholesky(scatter, lower=True), np.eye(width), lower=True)

    _, firsts, counts = np.unique(cells, return_index=True, return_counts=True)
    tasks = ranks_of(rows.codes)
    contrasts = (centres - group_means(Z, tasks)[tasks[firsts]]) @ whitener.T
    contrasts *= np.linalg.norm(contrasts, axis=1, keepdims=True) > 1e-9  # a task of one class
    _, sizes, axes = np.linalg.svd(directions(contrasts) * np.sqrt(counts)[:, None], False)
    between = width * sizes**2 / (sizes @ sizes or 1)
    # With very few classes, their axes alone would hide what parts a class's own clusters.
    stretch = ((1 + _STRETCH * between) ** _STRETCH_POWER).clip(max=_LONGEST_STRETCH) - 1
    return whitener + (axes.T * stretch) @ (axes @ whitener)


def _find_directions(
    model: Model, learner: Learner | None, rows: Rows, Z: Array, scales: Array
) -> MetricForm | None:
    """Return a learner's metrics over the plain features, each of total variance 1."""
    target = rows.y if rows.classes is not None else bands(model.target.observe(rows, rows.y)[:, 0])
    problem = Problem.build(Z * scales, rows.tasks, rows.codes, np.ones(len(rows.tasks)), target)
    is_part = len(rows) < sum(map(len, model.cases.values()))
    # Given all the rows, a user's learner says for itself why it can learn nothing.
    if (is_part or learner is None) and not informative_tasks(problem).any():
        return None
    if learner is not None:
        X = problem.X[:, : len(model.views.sources)]  # it must be linear in the user's columns
        train(learner, X, target, rows.tasks[rows.codes], groups=rows.extras.get("group"))
        form = fit_of(learner).for_tasks(rows.tasks).form.on_columns(Z.shape[1])
        return normalized(form, problem).in_units(scales)
    # Boosting gives each task its own metric. LDA, which needs no neighbours, steadies it.
    labels = "auto" if model.shares else False
    defaults = (
        MultitaskBoostMetric(max_iter=_BOOSTING_STEPS, random_state=0),
        MultitaskLDA(shrinkage=0.3, share_within=1, share_between=1, shared_labels=labels),
    )
    forms = [normalized(solve(it, problem).form, problem) for it in defaults]
    return add_forms(forms, np.full((len(rows.tasks) + 1, 2), 0.5)).in_units(scales)
