"""Which terms make up each member, and how its metric and its parameters are learned.

1. A smooth process on the plain features learns a weight for each column, and for each task its
   own departure from those weights.
2. A rough process on the detailed features keeps only a trace of the shared weights, which guards
   against their having been overfitted.
3. A more local process, with no linear term, mixes the shared weights with the directions that a
   metric learner finds.

They err in different ways, so their mean is better than any of them.

Embeddings have no columns that matter more than others, and get one process on their directions.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from mtml.columns.column import CYCLE, DAYS
from mtml.compute.arrays import Array, ranks_of, rows_by_code, thinned
from mtml.compute.rows import group_means
from mtml.constraints import targets
from mtml.constraints.checks import informative_tasks
from mtml.constraints.problem import Problem
from mtml.core.form import MetricForm
from mtml.core.tasks import SHARED
from mtml.fitting.blending import add_forms, normalized
from mtml.gp.evidence import Block, maximize, sample_blocks, score
from mtml.gp.pairs import Metric, Parameter, Projected, Weighted
from mtml.gp.terms import Constant, Kernel, Linear, Marked, Matern, Noise, RandomWalk, Term, Within
from mtml.learners.base import Learner, capabilities, solve, train
from mtml.learners.discriminant import MultitaskLDA
from mtml.learners.fitted import fit_of
from mtml.neighbors.rows import Rows
from mtml.predictors.model import Model
from mtml.predictors.pools import Member
from mtml.predictors.scaling import choose_scale, ranked
from mtml.predictors.views import Views

_WEIGHING_STEPS, _SETTING_STEPS, _PILOT_STEPS = 16, 8, 10
# Typical weights. A trend that the distance explained would stop at the last training date.
_FLAG_WEIGHT, _CYCLE_WEIGHT, _DAY_WEIGHT = 0.3, 0.1, 1e-4
_WORTH_A_CLOCK = 3.0  # of evidence
_ROUGH_POWER, _LOCAL_POWER = 0.25, 0.7  # to which the second and third members raise the weights
_DIRECTED = 0.8  # the learner's share of the third metric
_LOCAL_FACTORS = {"local": 2, "own local": 2, "rate": 4}  # of the third kernel, over the first's
_LEARNER_ROWS = 50_000
_WHITENED = 0.08  # more than this fits the training rows too well
_WIDEST_WHITENED = 4096  # the factorisation's cost is cubic


class Typical(NamedTuple):
    """The medians of the priors, for targets and rows of total variance 1.

    Each pair is the variance that tasks share, and the one that is each task's own.
    """

    local: tuple[float, float] = 0.5, 0.2
    linear: tuple[float, float] = 0.1, 0.05
    level: tuple[float, float] = 0.1, 0.1
    time: tuple[float, float] = 0.05, 0.02
    rate: float = 0.3
    noise: float = 0.2
    group: float = 0.05
    gap: float = 0.05


_ON_A_SPHERE = Typical(local=(1.6, 0.4), linear=(0, 0), level=(0, 0), rate=1.1, noise=0.15)


class Learned(NamedTuple):
    """The model with its members, and the metric to show, over the plain features."""

    model: Model
    form: MetricForm
    scales: Array  # what the features were multiplied by for the learner


def make_kernel(
    model: Model,
    metrics: tuple[Metric, Metric],
    order: float,
    typical: Typical,
    clocks: Sequence[str] = (),
) -> Kernel:
    """Return the kernel on a shared metric and on the tasks' own, with the terms of some clocks.

    One task needs no terms of its own, and tasks that are kept apart have no others.
    """
    rate, n_tasks = Parameter("rate", typical.rate), len(model.rows.tasks)
    sides = [0] if n_tasks == 1 else [0, 1] if model.shares else [1]
    times, terms = [Metric(name) for name in clocks], list[Any]()

    def variance(name: str, sizes: tuple[float, float], side: int, spread: float = 1) -> Parameter:
        size = sizes[side] if len(sides) == 2 else sum(sizes)
        return Parameter("own " * side + name, size, spread)

    for side in sides:
        parts: list[Term] = [
            Matern(variance("local", typical.local, side), metrics[side], rate, order),
            Linear(variance("linear", typical.linear, side), metrics[side]),
            Constant(variance("level", typical.level, side, 1.5)),
        ]
        for time in times:
            size = variance(time.view, typical.time, side, 1.5)
            if time.view.startswith("trend"):
                drift = variance(f"drift {time.view}", typical.time, side, 1.5)
                parts += [Linear(size, time), RandomWalk(drift, time)]
            else:
                parts.append(Matern(size, time, Parameter(f"turn {time.view}", 0.5), 0.5))
        used = tuple(term for term in parts if term.variance.typical)
        terms += [Within("task", used)] if side else used
    if "group" in model.rows.extras:
        terms.append(Within("group", (Constant(Parameter("group", typical.group)),)))
    by_task = Parameter("task noise", spread=0.8 if n_tasks > 1 else 0, by_task=True)
    noises: list[Term] = [Noise(Parameter("noise", typical.noise), by_task)]
    if model.rows.classes is None and len(rates := model.views.rates) and not model.views.angular:
        each = typical.gap / max(rates.sum(), 1)
        noises.append(Marked(Parameter("gap noise", each, 1.5, len(rates)), "gaps"))
    return Kernel.of(terms, noises, n_tasks)


def prepare_target(model: Model, known: Array) -> tuple[Model, Kernel | None]:
    """Settle how the targets are observed. For a number, also return the pilot that judged it."""
    if model.rows.classes is not None:
        return model, None
    if model.views.angular:
        pilot = make_kernel(model, (Metric("detailed"),) * 2, inf, _ON_A_SPHERE)
        return choose_scale(model, known, pilot), None
    pilot, _ = _learn_smooth(model, evidence_blocks(ranked(model), known), True, _PILOT_STEPS)
    return choose_scale(model, known, pilot), pilot


def learn_members(
    model: Model, known: Array, learner: Learner | None, start: Kernel | None = None
) -> Learned:
    """Learn members from the labels of the `known` cases. A learner that is given gets fitted."""
    if model.views.angular:
        return _learn_angular(model, known, learner)
    blocks, n_tasks = evidence_blocks(model, known), len(model.rows.tasks)
    weighs = learner is None or capabilities(learner).learns
    # Numbers, whose evidence is not tempered, get more steps.
    steps = _WEIGHING_STEPS + (_PILOT_STEPS if model.rows.classes is None and not start else 0)
    smooth, weights = _learn_smooth(model, blocks, weighs, steps, start if weighs else None)
    clocks = model.views.clocks_in(smooth)

    traces = model.views.detailed_weights(weights[SHARED] ** _ROUGH_POWER)
    fixed = Parameter("traces", traces, spread=0, size=len(traces))
    metric = Weighted("detailed", ((fixed, np.arange(len(traces))),))
    rough = make_kernel(model, (metric, metric), 0.5, Typical(), clocks).starting_from(smooth)
    rough = maximize(rough, blocks, _SETTING_STEPS)

    (rows, Z), damped = _sample(model, known), weights[SHARED] ** _LOCAL_POWER
    directions = _find_directions(model, learner, rows, Z, np.sqrt(damped))
    kernels, shown = [smooth, rough], MetricForm.from_diagonals(weights)
    if directions is not None and weighs:
        # Each task's rows keep the size that the first kernel was fitted to.
        sizes = weights @ (variances := Z.var(axis=0))
        parts = np.c_[(1 - _DIRECTED) * sizes / (damped @ variances), _DIRECTED * sizes]
        form = add_forms([_same_for_all(damped, n_tasks), directions], parts)
        metrics = Projected("plain", form), Projected("plain", form, own=True)
        local = make_kernel(model, metrics, 1.5, Typical(linear=(0, 0)), clocks)
        kernels.append(local.starting_from(smooth, _LOCAL_FACTORS))
        shown = add_forms([shown, form], np.full((n_tasks + 1, 2), 0.5))
    relevance = _with_time(weights, smooth, model.views)
    return Learned(_with_kernels(model, kernels, relevance), shown, np.sqrt(damped))


def evidence_blocks(model: Model, known: Array) -> list[Block]:
    """Return a sample of the known cases in blocks, with targets of variance 1 about their mean."""
    # Where all of a pool's targets are equal, the noise would seem to be zero.
    varied = [home for home, cases in model.cases.items() if np.ptp(model.rows.y[cases])]
    known = known[np.isin(model.homes[model.rows.codes[known]], varied)]
    blocks = []
    for part in sample_blocks(model.rows.codes[known]):
        rows = model.take_cases(known[part])
        pools = [(model.pool(home), it) for home, it in rows_by_code(model.homes[rows.codes])]
        widths = np.zeros(len(rows))
        Y = np.zeros((len(rows), max(len(pool.columns) for pool, _ in pools)))
        for pool, members in pools:
            widths[members] = width = len(pool.columns)
            Y[members, :width] = pool.targets(rows.take(members))[:, 1:] - pool.offset
        blocks.append(Block(model.views.of(rows), Y, widths))
    squares = sum(np.square(block.Y).sum() for block in blocks) or 1.0
    scale = np.sqrt(squares / max(sum(block.widths.sum() for block in blocks), 1))
    return [block._replace(Y=block.Y / scale) for block in blocks]


def _learn_smooth(
    model: Model, blocks: list[Block], weighs: bool, steps: int, start: Kernel | None = None
) -> tuple[Kernel, Array]:
    """Return the first member's kernel, and each task's weight of each feature."""
    views, spread = model.views, float(weighs)
    # A flag shares its column's weight, unless it only says that a value is unknown.
    parts = np.append(views.kinds == DAYS, 2 * views.fillable[views.flagged])
    entries = ranks_of(3 * views.plain_sources + parts)
    typical, size = np.ones(entries.max() + 1), int(entries.max()) + 1
    typical[entries[parts == 2]] = _FLAG_WEIGHT
    typical[entries[np.flatnonzero(views.kinds == CYCLE)]] = _CYCLE_WEIGHT
    typical[entries[parts == 1]] = _DAY_WEIGHT
    shared = Parameter("columns", typical, spread, size), entries
    own = Parameter("task columns", 1.0, 0.6 * spread, size, by_task=True), entries
    metrics = Weighted("plain", (shared,)), Weighted("plain", (shared, own))

    def with_clocks(clocks: Sequence[str], values: Kernel | None) -> Kernel:
        kernel = make_kernel(model, metrics, 1.5, Typical(), clocks)
        return kernel if values is None else kernel.starting_from(values)

    settled = model.members[0].kernel if model.members else start
    clocks = list(views.clocks) if settled is None else views.clocks_in(settled)
    kernel = maximize(with_clocks(clocks, start), blocks, steps)
    if settled is None and clocks and blocks:  # a date that means nothing should cost nothing
        bar = score(kernel, blocks) + _WORTH_A_CLOCK
        without = (with_clocks([it for it in clocks if it != name], kernel) for name in clocks)
        kept = [name for name, it in zip(clocks, without, strict=True) if score(it, blocks) > bar]
        kernel = with_clocks(kept, kernel)
    by_task = kernel.values.get("task columns", np.ones((2, size)))
    return kernel, (kernel.values["columns"] * by_task)[:, entries]


def _with_time(weights: Array, kernel: Kernel, views: Views) -> Array:
    """Return weights in which a date counts for as much as its terms do beside the others."""

    def variance(*names: str) -> float:
        return sum(float(kernel.values.get(side + it, 0)) for it in names for side in ("", "own "))

    weights, usual = weights.copy(), weights @ views.variances / variance("local", "linear")
    for name in views.clocks_in(kernel):
        features = views.clocks[name]
        # Over the training dates, a line has a twelfth of its variance, and a walk a sixth.
        is_trend = name.startswith("trend")
        size = variance(name) / (12 if is_trend else 2) + variance(f"drift {name}") / 6
        weights[:, features] += (usual * size / views.variances[features].sum())[:, None]
    return weights


def _learn_angular(model: Model, known: Array, learner: Learner | None) -> Learned:
    """Learn a process on embeddings' directions, and a second on a given learner's metric."""
    (rows, Z), n_tasks = _sample(model, known), len(model.rows.tasks)
    ones, has_classes = np.ones(Z.shape[1]), rows.classes is not None
    shown = even = _same_for_all(ones, n_tasks)
    metric = Metric("detailed")
    if learner is None and has_classes and (whitener := _soft_whitener(Z, rows)) is not None:
        shown = MetricForm.from_factors([whitener[:0]] * n_tasks, whitener)
        metric = Projected("plain", shown, unit=True)
    kernels = [make_kernel(model, (metric, metric), inf, _ON_A_SPHERE)]
    # Typical settings classify better than learned ones, but cannot say how much tasks share.
    if not has_classes or (model.shares and n_tasks > 1):
        kernels = [maximize(kernels[0], evidence_blocks(model, known), _SETTING_STEPS)]
    if learner is not None:
        found = _find_directions(model, learner, rows, Z, ones)
        if found is not None and capabilities(learner).learns:
            form = add_forms([even, found], np.full((n_tasks + 1, 2), 0.5))
            metrics = Projected("detailed", form), Projected("detailed", form, own=True)
            kernels.append(make_kernel(model, metrics, inf, _ON_A_SPHERE).starting_from(kernels[0]))
    return Learned(_with_kernels(model, kernels, np.ones((n_tasks + 1, len(ones)))), shown, ones)


def _with_kernels(model: Model, kernels: list[Kernel], relevance: Array) -> Model:
    members = [Member(kernel, 1 / len(kernels), float(kernel is kernels[0])) for kernel in kernels]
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


def _soft_whitener(Z: Array, rows: Rows) -> Array | None:
    """Return L with LᵀL = ((1 − s)I + sW)⁻¹, for all tasks' scatter W within classes, of trace d.

    Return None if no class varies, or the rows are too wide.
    """
    cells, width = ranks_of(rows.codes * len(rows.classes) + rows.y), Z.shape[1]
    residuals = Z - group_means(Z, cells)[cells]
    total = np.square(residuals).sum()
    if width > _WIDEST_WHITENED or total <= 1e-12 * np.square(Z).sum():
        return None
    scatter = residuals.T @ residuals * (_WHITENED * width / total)
    scatter[np.diag_indices(width)] += 1 - _WHITENED
    return solve_triangular(cholesky(scatter, lower=True), np.eye(width), lower=True)


def _find_directions(
    model: Model, learner: Learner | None, rows: Rows, Z: Array, scales: Array
) -> MetricForm | None:
    """Return a learner's metrics over the plain features, each of total variance 1."""
    target = (
        targets.Numbers(model.target.observe(rows, rows.y)[:, 0])
        if rows.classes is None
        else targets.Classes(rows.y)
    )
    problem = Problem.build(Z * scales, rows.tasks, rows.codes, np.ones(len(rows.tasks)), target)
    is_part = len(rows) < sum(map(len, model.cases.values()))
    # Given all the rows, a user's learner says for itself why it can learn nothing.
    if (is_part or learner is None) and not informative_tasks(problem).any():
        return None
    if learner is None:
        labels = "auto" if model.shares else False
        default = MultitaskLDA(shrinkage=0.3, share_within=1, share_between=1, shared_labels=labels)
        form = solve(default, problem).form
    else:
        X = problem.X[:, : len(model.views.sources)]  # it must be linear in the user's columns
        train(learner, X, target.labels, rows.tasks[rows.codes], groups=rows.extras.get("group"))
        form = fit_of(learner).for_tasks(rows.tasks).form.on_columns(Z.shape[1])
    return normalized(form, problem).in_units(scales)
