"""Learn the ensemble's members: their metrics and their kernels.

1. A smooth process on the plain features learns a weight for each column, and for each task its
   own departure from those weights.
2. A rough process on the detailed features keeps only a trace of the shared weights, which guards
   against their having been overfitted.
3. A more local process, with no linear term, mixes the shared weights with the directions that a
   metric learner finds.

They err in different ways, so their mean is better than any of them.

Embeddings have no columns that matter more than others, and get one process on their directions.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mtml.compute.arrays import Array, rows_by_code, thinned
from mtml.constraints.checks import informative_tasks
from mtml.constraints.problem import Problem
from mtml.constraints.targets import Classes, Numbers
from mtml.core.form import MetricForm
from mtml.core.tasks import SHARED
from mtml.fitting.blending import add_forms, normalized
from mtml.gp.blocks import scored_blocks
from mtml.gp.evidence import Block, Settings, first_guess, maximize
from mtml.gp.kernel import GAUSSIAN, ROUGH
from mtml.learners.base import Learner, capabilities, solve, train
from mtml.learners.discriminant import MultitaskLDA
from mtml.learners.fitted import fit_of
from mtml.predictors.ensemble import Ensemble
from mtml.predictors.features import Features
from mtml.predictors.panel import Member
from mtml.predictors.whitening import soft_whitener

_WEIGHING_STEPS, _SETTING_STEPS = (
    16,
    8,
)  # numbers, whose evidence is not tempered, get twice as many
_ROUGH_POWER, _LOCAL_POWER = 0.25, 0.7  # to which the second and third members raise the weights
_DIRECTED = 0.8  # the learner's share of the third metric
_LOCAL_RATE, _LOCAL_TERMS = 4.0, np.array([2, 0, 1])  # of the third kernel, over the first's
_LEARNER_ROWS = 50_000


class Learned(NamedTuple):
    """The members, the targets' deviation, and the metric to show, over the plain features."""

    members: list[Member]
    scale: float
    form: MetricForm
    features: Features
    scales: Array  # what the features were multiplied by for the learner


def learn_members(model: Ensemble, known: Array, learner: Learner | None, shares: bool) -> Learned:
    """Learn members from the labels of the `known` cases. A learner that is given gets fitted."""
    features, n_tasks = model.features, len(model.index.tasks)
    if features.angular:
        return _learn_angular(model, known, learner, shares)
    plain, detailed, scale = _blocks(model, known, shares)
    weighs = learner is None or capabilities(learner).learns
    start = first_guess(n_tasks, len(features.plain_sources), shares)
    steps = _WEIGHING_STEPS * (2 if model.index.labels is None else 1)
    kernel, weights = maximize(plain, start, features.plain_sources if weighs else None, steps)
    smooth = Member(kernel, MetricForm.from_diagonals(weights))

    traces = features.detailed_weights(weights[-1:] ** _ROUGH_POWER).repeat(n_tasks + 1, axis=0)
    found = maximize(detailed, Settings(kernel._replace(shape=ROUGH), traces), None, _SETTING_STEPS)
    rough = Member(found.kernel, _same_for_all(traces[-1], n_tasks), detailed=True)

    cases, Z = _sample(model, known)
    damped = weights[-1] ** _LOCAL_POWER
    directions = _directions(model, learner, cases, Z, np.sqrt(damped), shares)
    if directions is None or not weighs:
        return Learned([smooth, rough], scale, smooth.form, features, np.sqrt(damped))
    # Each task's rows keep the size that the first kernel was fitted to.
    variances = Z.var(axis=0)
    sizes = weights @ variances
    parts = np.c_[(1 - _DIRECTED) * sizes / (damped @ variances), _DIRECTED * sizes]
    form = add_forms([_same_for_all(damped, n_tasks), directions], parts)
    kernel = kernel._replace(
        shared=_LOCAL_TERMS * kernel.shared,
        own=_LOCAL_TERMS * kernel.own,
        rate=_LOCAL_RATE * kernel.rate,
    )
    shown = add_forms([smooth.form, form], np.full((n_tasks + 1, 2), 0.5))
    members = [smooth, rough, Member(kernel, form)]
    return Learned(members, scale, shown, features, np.sqrt(damped))


def _learn_angular(model: Ensemble, known: Array, learner: Learner | None, shares: bool) -> Learned:
    """Learn a process on embeddings' directions, and a second on a given learner's metric."""
    features, n_tasks, (cases, Z) = model.features, len(model.index.tasks), _sample(model, known)
    ones, has_classes = np.ones(Z.shape[1]), model.index.labels is not None
    shown = even = _same_for_all(ones, n_tasks)
    if learner is None and has_classes:
        whitener = soft_whitener(Z, model.tasks_of(cases), model.targets_of(cases))
        if whitener is not None:
            features = replace(features, whitener=whitener)
            shown = MetricForm.from_factors([whitener[:0]] * n_tasks, whitener)
    _, detailed, scale = _blocks(replace(model, features=features), known, shares)
    kernel, weights = first_guess(n_tasks, len(ones), shares, GAUSSIAN)
    # Typical settings classify better than learned ones, but cannot say how much tasks share.
    if not has_classes or (shares and n_tasks > 1):
        kernel = maximize(detailed, Settings(kernel, weights), None, _SETTING_STEPS).kernel
    members = [Member(kernel, even, detailed=True)]
    if learner is not None:
        found = _directions(model, learner, cases, Z, ones, shares)
        if found is not None and capabilities(learner).learns:
            form = add_forms([even, found], np.full((n_tasks + 1, 2), 0.5))
            members.append(Member(kernel, form, detailed=True))
    return Learned(members, scale, shown, features, ones)


def _sample(model: Ensemble, known: Array) -> tuple[Array, Array]:
    """Return cases that stand for all, with some of every task, and their plain features."""
    firsts = np.unique(model.tasks_of(np.arange(len(model.cases))), return_index=True)[1]
    cases = np.union1d(thinned(known, _LEARNER_ROWS), firsts)
    X = model.index.X[model.cases.rows[cases]]
    return cases, model.features.plain(X, model.cases.gaps[cases])


def _same_for_all(weights: Array, n_tasks: int) -> MetricForm:
    return MetricForm.from_diagonals(weights[None].repeat(2, axis=0)).select([SHARED] * n_tasks)


def _blocks(model: Ensemble, known: Array, shares: bool) -> tuple[list[Block], list[Block], float]:
    """Return the blocks to score, with plain and with detailed features, and the targets' scale."""
    everything = np.arange(len(model.cases))
    tasks = model.tasks_of(everything)
    circles = [everything] if shares else [rows for _, rows in rows_by_code(tasks)]
    outlines = [model.outline(cases) for cases in circles]
    varied = np.array([np.ptp(model.targets_of(cases)) > 0 for cases in circles])
    circle = 0 * tasks if shares else np.unique(tasks, return_inverse=True)[1]
    scored = known[
        varied[circle[known]]
    ]  # where all targets are equal, noise would seem to be zero
    parts = []
    for rows in scored_blocks(tasks[scored]):
        cases = scored[rows]
        widths = np.array([len(outlines[number][0]) for number in circle[cases]])
        Y = np.zeros((len(cases), widths.max()))
        for number, members in rows_by_code(circle[cases]):
            columns, offset = outlines[number]
            Y[members, : len(columns)] = model.columns_of(cases[members], columns) - offset
        parts.append((cases, Y, widths))
    if not parts:
        return [], [], 1.0
    peak = max(np.abs(Y).max() for _, Y, _ in parts) or 1.0
    total = sum(np.square(Y / peak).sum() for _, Y, _ in parts) or 1.0
    scale = float(peak * np.sqrt(total / sum(widths.sum() for *_, widths in parts)))
    found: tuple[list[Block], list[Block]] = [], []
    for cases, Y, widths in parts:
        groups = None if model.cases.groups is None else model.cases.groups[cases]
        rest = (
            (Y / scale).astype(np.float32),
            tasks[cases],
            model.cases.weights[cases],
            groups,
            widths,
        )
        for blocks, X in zip(found, model.features_of(cases), strict=True):
            blocks.append(Block(X.astype(np.float32), *rest))
    return *found, scale


def _directions(
    model: Ensemble, learner: Learner | None, cases: Array, Z: Array, scales: Array, shares: bool
) -> MetricForm | None:
    """Return a learner's metrics over the plain features, each of total variance 1."""
    index, y, tasks = model.index, model.targets_of(cases), model.tasks_of(cases)
    target = Numbers(y) if index.labels is None else Classes(y)
    problem = Problem.build(Z * scales, index.tasks, tasks, np.ones(len(index.tasks)), target)
    if len(cases) < len(model.cases) and not informative_tasks(problem).any():
        return None  # half of a few rows
    if learner is not None:
        width = len(model.features.sources)  # a user's learner must be linear in the user's columns
        groups = None if model.cases.groups is None else model.cases.groups[cases]
        train(learner, problem.X[:, :width], target.labels, index.tasks[tasks], groups=groups)
        form = fit_of(learner).for_tasks(index.tasks).form.on_columns(Z.shape[1])
    elif informative_tasks(problem).any():
        default = MultitaskLDA(
            shrinkage=0.3, share_within=1, share_between=1, shared_labels=shares and "auto"
        )
        form = solve(default, problem).form
    else:
        return None
    return normalized(form, problem).in_units(scales)
