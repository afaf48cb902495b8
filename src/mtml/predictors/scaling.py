"""Choose a number's scale, and find the targets that are slips.

A pilot process, learned on the targets' ranks, predicts each case from the others of its block. Its
predictions are linear in the targets, so trying another scale costs only a product.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from mtml.columns.column import DAYS, PERIODS
from mtml.compute.arrays import Array, blocks, rows_by_code, thinned
from mtml.compute.lapack import invert
from mtml.compute.threads import thread_map
from mtml.gp.evidence import sample_blocks
from mtml.gp.terms import Kernel
from mtml.neighbors.rows import Rows
from mtml.predictors.model import Model
from mtml.predictors.targets.numbers import Numbers, find_bounds
from mtml.predictors.targets.scales import AS_ONE, BY_AMOUNT, BY_SIZE, BY_SPREAD, Scale, is_sparse
from mtml.predictors.views import Queries

_POWERS = 1.0, 0.5, 0.25, 0.0
_LEVELS = (np.arange(10) + 0.5) / 10  # the quantiles by which a scale is scored
_HANDICAP = 0.004  # of a scale's loss, for each way in which it is not the plainest
_PLAUSIBLE = 1.15  # times the best loss: a slip must stand out on every scale that is this good
_USUAL, _SLIP, _EXTREME = 0.95, 3.3, 1.5  # a quantile of errors, and limits as multiples of it
_EXPLAINED = 0.4  # of an error, by other rows that are as extreme
_FACTORS, _SLIP_PRIOR = np.array([1, 100, 1000]), np.array([300, 0.2, 0.05])  # as counts of rows
_FREEDOMS = 3, 5, 10
_SIZES_APART = 0.5  # a variance of logarithms
_LATEST_ROWS, _SPREAD_ROWS = 7, 5
_MOVABLE_DAYS = 7.5  # by which a yearly event may come early or late
_BLOCK_ROWS, _SCALING_ROWS, _FEWEST_ROWS = 300, 20_000, 12


class Trial(NamedTuple):
    """For each case and scale: the target, its task's median, and two predictions of it.

    The `guarded` one is from targets that were first pulled in, so that no slip can sway it.
    """

    z: Array
    medians: Array
    guarded: Array
    plain: Array
    deviations: Array


def ranked(model: Model[Numbers]) -> Model[Numbers]:
    """Return the model of the targets' normal scores, on which the pilot is learned."""
    z = stats.norm.ppf((stats.rankdata(model.rows.y) - 0.5) / len(model.rows))
    target = replace(model.target, scale=Scale.plain(0, 1, len(model.rows.tasks)))
    return replace(model.with_store(replace(model.rows, y=z)), target=target)


def choose_scale(model: Model[Numbers], known: Array, pilot: Kernel) -> Model[Numbers]:
    """Return the model on the scale that predicts best, with its slips marked as doubted."""
    scales, (guarded, losses) = _score_scales(model, known, pilot)
    plausible = np.flatnonzero(guarded <= _PLAUSIBLE * guarded.min())
    model = mark_slips(model, pilot, [scales[i] for i in plausible])
    if (doubted := model.rows.extras["doubted"]).any():
        scales, (_, losses) = _score_scales(model, known[~doubted[known]], pilot)
    scale = scales[losses.argmin()]
    # A task's own size says what a few rows cannot, so they need not be taken for a new task's.
    usual = model.target.usual_size if scale.mode == AS_ONE else 1.0
    trends = [name for name in model.views.clocks_in(pilot) if name.startswith("trend")]
    times = [model.rows.X[~doubted, model.views.clocks[name].start] for name in trends]
    bounds = find_bounds(model.rows.y[~doubted], times)
    target = replace(model.target, usual_size=usual, scale=scale, bounds=bounds)
    return replace(model, target=target)


def mark_slips(model: Model, pilot: Kernel, scales: list[Scale]) -> Model:
    """Return the model with the cases doubted that stand out on these scales."""
    cases = np.concatenate(list(model.cases.values()))
    if len(cases) < _FEWEST_ROWS or not model.target.robust:
        return model
    parts = np.array_split(cases, len(list(blocks(len(cases), 1, _BLOCK_ROWS))))
    z, medians, guarded, plain, deviations = _try_scales(model, parts, pilot, scales)
    errors, excess = np.abs(z - guarded) / deviations, np.abs(z - medians)
    told = _mark_telling(model.rows.y[cases], model.rows.y)
    far = errors > _SLIP * (usual := np.quantile(errors[told], _USUAL, axis=0, method="lower"))
    extreme = excess > _EXTREME * np.quantile(excess[told], _USUAL, axis=0, method="lower")
    unexplained = np.abs(z - plain) > (1 - _EXPLAINED) * np.abs(z - guarded)
    # Where nearly all targets are equal, the others are the whole of what is to be predicted.
    varied = np.quantile(excess, 0.8, axis=0) > 0
    rows, lost = model.rows.take(cases), np.zeros(z.shape)
    for i, scale in enumerate(scales):
        if varied[i] and (unexplained[:, i] & (errors[:, i] > usual[i])).any():
            lost[:, i] = _lost_points(rows, scale, guarded[:, i], deviations[:, 0])
    odd = (unexplained & varied).all(axis=1)
    plain_slips = odd & ((far & extreme) | (lost > 0.5)).all(axis=1)
    # In a table that has slips, a likely one is taken for one too.
    slips = plain_slips | (odd & plain_slips.any() & (lost.mean(axis=1) > 0.5))
    for days in rows.X[:, model.views.kinds == DAYS].T:
        slips &= ~_come_yearly(slips, rows, days)
    records = model.rows.extras["record"]
    return model.with_extras(doubted=np.isin(records, records[cases[slips]]))


def _mark_telling(y: Array, known: Array) -> Array:
    """Mark the targets that show what is usual. Among claims that are mostly zero, no zero does."""
    others = y != np.median(known)
    return others if is_sparse(known) and others.any() else np.ones(len(y), bool)


def _come_yearly(suspects: Array, rows: Rows, days: Array) -> Array:
    """Mark the suspects that are a yearly event: their task has their like in most other years."""
    found = np.zeros(len(rows), bool)
    for _, own in rows_by_code(rows.codes):
        dates, odd = np.unique(days[own]), own[suspects[own]]
        for row in odd:
            alike = odd[np.isclose(rows.y[odd], rows.y[row], rtol=0.5)]
            found[row] = 2 * _count_years(days[alike], days[row]) > _count_years(dates, days[row])
    return found


def _count_years(days: Array, day: float) -> int:
    """Return in how many other years some of the days fall at that day's time of the year."""
    years = np.rint((days - day) / PERIODS["year"])
    in_season = np.abs(days - day - years * PERIODS["year"]) <= _MOVABLE_DAYS
    return len(np.unique(years[in_season & (years != 0)]))


def _lost_points(rows: Rows, scale: Scale, means: Array, deviations: Array) -> Array:
    """Return the probability that each target is 100 or 1,000 times what it should be.

    Errors are a mixture of a Student distribution and of such slips. Their shares and its tails are
    fitted, so a long tail is taken for one, and slips are the more likely where there are others.
    """
    values = rows.y[:, None] / _FACTORS
    tasks = np.broadcast_to(rows.codes[:, None], values.shape)
    z = scale.forward(values, tasks)
    slopes = np.abs(scale.forward(values * (1 + 1e-6), tasks) - z) + 1e-300
    errors = (z - means[:, None]) / deviations[:, None]
    size, best = np.quantile(np.abs(errors[:, 0]), 0.9) + 1e-300, (-np.inf, 0 * means)
    for freedom in _FREEDOMS:
        unit = size / stats.t.ppf(0.95, freedom)
        densities = (1 + np.square(errors / unit) / freedom) ** (-(freedom + 1) / 2)
        densities *= stats.t.pdf(0, freedom) / unit * slopes / slopes[:, :1]
        densities[rows.y == 0, 1:] = 0
        shares = _SLIP_PRIOR / _SLIP_PRIOR.sum()
        for _ in range(10):
            totals = densities @ shares + 1e-300
            blame = densities * shares / totals[:, None]
            shares = (blame.sum(axis=0) + _SLIP_PRIOR) / (len(blame) + _SLIP_PRIOR.sum())
        best = max(best, (np.log(totals).sum(), blame[:, 1:].sum(axis=1)), key=lambda it: it[0])
    return best[1]


def _score_scales(model: Model, known: Array, pilot: Kernel) -> tuple[list[Scale], Array]:
    """Return the scales that suit the targets, and their guarded and plain quantile losses."""
    sample, n_tasks = model.rows.take(thinned(known, _SCALING_ROWS)), len(model.rows.tasks)
    is_amount = np.quantile(sample.y, 0.01, method="higher") >= 0 and sample.y.max() > 0
    # The logarithm would part zeros from small amounts by more than it parts those from large ones.
    curved = _POWERS if np.mean(sample.y <= 0) < 0.01 else _POWERS[:-1]
    # The mean of a sparse target lies in a tail that no quantile scores, and a curve magnifies.
    sparse = is_sparse(sample.y)
    powers = (_POWERS[:2] if sparse else curved) if is_amount else _POWERS[:1]
    mode = BY_AMOUNT if sparse and is_amount and _differ_in_size(sample) else AS_ONE
    kinds = [(power, mode) for power in powers]
    if n_tasks > 1 and not sparse:
        kinds += [(power, BY_SIZE) for power in powers if is_amount]
        # A few rows would fit the level and the spread that they set, and so flatter this scale.
        if np.median(np.bincount(sample.codes)[sample.codes]) >= _SPREAD_ROWS:
            kinds.append((1.0, BY_SPREAD))
    if len(known) < _FEWEST_ROWS or not np.ptp(sample.y):
        kinds = kinds[:1]
    tamed = sample.y.clip(*_fences(sample))
    scales = [Scale.learn(tamed, sample.codes, n_tasks, *kind) for kind in kinds]
    if len(scales) == 1:
        return scales, np.ones((2, 1))
    parts = [known[part] for part in sample_blocks(model.rows.codes[known])]
    rows, trial = model.rows.take(np.concatenate(parts)), _try_scales(model, parts, pilot, scales)
    fences, weights = _fences(rows), 1 / _task_spreads(rows)
    bounds, deviations = find_bounds(sample.y), trial.deviations

    def loss(scale: Scale, z: Array, means: Array) -> float:
        scores = np.quantile((z - means) / deviations[:, 0], _LEVELS)
        values = scale.back(means[:, None] + deviations * scores, rows.codes).clip(*bounds)
        errors = rows.y.clip(*fences)[:, None] - values
        total = weights @ np.maximum(errors * _LEVELS, errors * (_LEVELS - 1)).mean(axis=1)
        return float(total * (1 + _HANDICAP * ((scale.power != 1) + (scale.mode != AS_ONE))))

    both = trial.guarded, trial.plain
    return scales, np.array([[*map(loss, scales, trial.z.T, means.T)] for means in both])


def _differ_in_size(rows: Rows) -> bool:
    """Say whether tasks' amounts differ severalfold. Among zeros, no quantile would show it."""
    given = rows.y > 0
    logs = pd.Series(np.log(rows.y[given])).groupby(rows.codes[given])
    noise = np.nan_to_num(logs.var().mean()) * (1 / logs.size()).mean()
    return bool(logs.mean().var() - 2 * noise > _SIZES_APART)


def _try_scales(model: Model, parts: list[Array], pilot: Kernel, scales: list[Scale]) -> Trial:
    rows = model.take_cases(np.concatenate(parts))
    z = np.column_stack([scale.forward(rows.y, rows.codes) for scale in scales])
    medians = _task_medians(z, rows.codes)
    reach = 4 * np.quantile(np.abs(z - medians), 0.9, axis=0)
    reach[reach == 0] = np.inf
    pulled = medians + (z - medians).clip(-reach, reach)
    centres = pulled.mean(axis=0) if model.shares else medians
    Y = np.hstack([pulled - centres, z - centres])
    ends = np.cumsum([len(part) for part in parts])

    def leave_out(number: int) -> Array:
        part = slice(ends[number] - len(parts[number]), ends[number])
        precision = invert(pilot(pilot.points(model.views.of(rows.take(part)), np.float32)))
        variances = 1 / precision.diagonal()[:, None]
        return np.c_[Y[part] - variances * (precision @ Y[part]), np.sqrt(variances)]

    found = np.vstack(thread_map(leave_out, range(len(parts))))
    guarded, plain = (it + centres for it in np.hsplit(found[:, :-1], 2))
    return Trial(z, medians, guarded, plain, found[:, -1:])


def _task_medians(values: Array, tasks: Array) -> Array:
    """Return each row's task's medians; those of all rows where a task has under three."""
    medians = pd.DataFrame(values).groupby(tasks).transform("median").to_numpy()
    return np.where(np.bincount(tasks)[tasks, None] >= 3, medians, np.median(values, axis=0))


def _task_spreads(rows: Rows) -> Array:
    """Return the size of each row's task's targets, so that a large task has no more say."""
    departures = np.abs(rows.y - _task_medians(rows.y[:, None], rows.codes)[:, 0])
    usual = departures[departures > 0].mean() if departures.any() else 1.0
    spreads = pd.Series(departures).groupby(rows.codes).transform("quantile", 0.8).to_numpy()
    typical = np.median(spreads[spreads > 0]) if spreads.any() else usual
    counts = np.bincount(rows.codes)[rows.codes]
    return typical * (np.where(spreads > 0, spreads, typical) / typical) ** (counts / (counts + 3))


def _fences(rows: Rows) -> tuple[Array, Array]:
    """Return the values beyond which a target could be a slip, and should not decide the scale."""
    medians, reach = _task_medians(rows.y[:, None], rows.codes)[:, 0], 20 * _task_spreads(rows)
    return medians - reach, medians + reach


def doubt_added(model: Model[Numbers], rows: Rows) -> tuple[Rows, list[int]]:
    """Return rows that are to replace the model's, with the slips among the new ones doubted.

    Each is judged beside its task's latest rows. If most of those are off too, the task has
    changed, and any of them that were doubted before are believed. Also return such tasks.
    """
    fresh, doubted = rows.positions >= model.rows.n_given, rows.extras["doubted"].copy()
    if not fresh.any() or model.target.is_blind or not model.target.robust:
        return rows, []
    judges = _mark_telling(rows.y, model.rows.y)
    scores = np.sort(np.abs(model.target.scores[0]))
    scores = scores[-int(np.ceil(judges.mean() * len(scores))) :]  # the zeros' errors are the least
    limit, usual = _SLIP * np.quantile(scores, _USUAL), np.quantile(scores, 0.75)
    touched, changed = np.flatnonzero(judges & np.isin(rows.codes, rows.codes[fresh & judges])), []
    for task, members in rows_by_code(rows.codes[touched]):
        own = touched[members]
        latest = own[-max(int(fresh[own].sum()), _LATEST_ROWS) :]
        z = model.target.scale.forward(rows.y[own], rows.codes[own])
        errors = z[-len(latest) :].copy()
        for batch in model.batches(Queries.of(rows.take(latest))):
            errors[batch.asked] = model.target.errors(batch, rows.y[latest[batch.asked]])
        if len(latest) >= 3:
            changed += [task] if task < rows.n_fitted and abs(np.median(errors)) > limit / 2 else []
            errors = np.abs(errors - np.median(errors))
            errors /= max(np.quantile(errors, 0.75, method="lower") / usual, 1)
        excess = np.abs(z - np.median(z))
        extreme = (excess >= _EXTREME * np.quantile(excess, 0.75, method="lower")) | (len(z) <= 2)
        judged = fresh[latest] | (doubted[latest] & (rows.positions[latest] >= rows.n_first))
        slips = (np.abs(errors) > limit) & extreme[-len(latest) :]
        doubted[latest[judged]] = slips[judged] & (len(own) > 2 or task < rows.n_fitted)
    return replace(rows, extras={**rows.extras, "doubted": doubted}), changed
