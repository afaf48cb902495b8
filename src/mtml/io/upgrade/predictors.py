"""From format 2 to format 3: the store of rows, and the automatic models.

Format 2 held an automatic model's solved panels. Its records are read as plain namespaces, and
today's model is built from their rows and settings; it solves itself again when it is asked.
"""

from dataclasses import replace
from math import inf
from types import SimpleNamespace as Old
from typing import Any

import numpy as np

from mtml.compute.arrays import Array
from mtml.core.form import MetricForm
from mtml.core.tasks import SHARED
from mtml.gp.pairs import Parameter, Projected
from mtml.gp.terms import Constant, Kernel, Linear, Matern, Noise, Within
from mtml.io.codec import decode
from mtml.io.upgrade.nodes import Node
from mtml.neighbors.index import NeighborIndex
from mtml.neighbors.rows import Rows
from mtml.predictors.model import Model, unplaced
from mtml.predictors.pools import Member
from mtml.predictors.sharded import joined
from mtml.predictors.targets import Target
from mtml.predictors.targets.classes import Classes
from mtml.predictors.targets.numbers import Numbers
from mtml.predictors.targets.scales import Scale
from mtml.predictors.views import Views

_RECORDS = {"Ensemble", "Cases", "Features", "Member", "Kernel", "Panel", "Solution", "Parts"}
_ORDERS = 1.5, 0.5, inf  # of the Matérn function, by the number of a kernel's shape


def upgraded(node: Node, arrays: dict[str, Array]) -> Any:
    """Return a node as format 3 has it, or the object that it stands for."""
    if "fields" in node and node["record"] in {*_RECORDS, "NeighborIndex"}:
        old = Old(**{name: decode(item, arrays) for name, item in node["fields"].items()})
        return _index(old) if node["record"] == "NeighborIndex" else old
    if node.get("estimator") not in ("AutoClassifier", "AutoRegressor"):
        return node
    state, options = dict(node["state"]), node["options"]
    if "ensemble" not in state:  # not fitted
        return node
    old, parts, calibration, trust = (
        decode(state.pop(name, None), arrays)
        for name in ("ensemble", "parts", "calibration", "trust")
    )
    target: Target
    if old.index.rows.classes is None:
        scores = tuple(np.r_[-sizes[::-1], 0, sizes] for sizes in calibration)
        n_tasks = len(old.index.rows.tasks)
        scale = Scale.plain(float(old.index.rows.y.mean()), old.scale, n_tasks)
        target = Numbers(1, scale, scores=scores, widths=np.ones(n_tasks + 1))
    else:
        # The odds were of plain counts, as today's are if every class has one vast frequency.
        costs, odds = decode(options["class_weight"], arrays), np.pad(calibration, [(0, 0), (0, 2)])
        target = Classes(1, costs, options["shared_labels"] is True, odds, smoothing=1e9)
    return node | {"state": state | {"model": _model(old, parts, target, trust), "parts": None}}


def _index(old: Old) -> NeighborIndex:
    positions = np.arange(len(old.codes)) if old.positions is None else old.positions
    n_given = int(max(old.n_given, positions.max(initial=-1) + 1))
    n_first = n_given if old.n_first < 0 else old.n_first
    n_fitted = int(old.codes[:n_first].max()) + 1 if old.n_fitted < 0 else old.n_fitted
    y = old.values if old.labels is None else old.labels
    extras = {} if old.metrics is None else {"metrics": old.metrics}
    counts = n_given, n_first, n_fitted
    rows = Rows(old.X, old.tasks, old.codes, positions, *counts, old.ids, old.classes, y, extras)
    return NeighborIndex(rows, old.n_neighbors, old.borrows, old.labels_agree, old.isolated)


def _model(old: Old, parts: Old | None, target: Target, trust: Any) -> Model:
    features, n_tasks = vars(old.features).copy(), len(old.index.rows.tasks)
    whitener, grouped = features.pop("whitener"), old.cases.groups is not None
    if parts is not None:
        grouped = parts.ensembles[0].cases.groups is not None
    n_calibrating = sum(member.calibrates for member in old.members)
    members = [
        Member(_kernel(it, whitener, grouped), 1 / len(old.members), it.calibrates / n_calibrating)
        for it in old.members
    ]
    relevance = np.array([old.members[0].form[task].diagonal for task in [*range(n_tasks), SHARED]])
    views = Views(**features, fillable=np.zeros(old.cases.gaps.shape[1], bool))
    model = Model(old.index, views, members, relevance, target, trust)
    if parts is not None:
        inducing = old.index.rows.positions[old.panels[0].inducing] if old.panels else []
        return joined(model, [_shard(part, inducing) for part in parts.ensembles])
    borrows, added = old.index.borrows.copy(), range(old.index.rows.n_fitted, n_tasks)
    for task in added:
        has_own = old.homes[task] != old.homes[SHARED]
        borrows[task] = old.panels[old.homes[task]].borrows if has_own else model.shares
    model = replace(model, index=replace(old.index, rows=_rows(old), borrows=borrows))
    return model.laid_out([task for task in added if borrows[task]])


def _rows(old: Old) -> Rows:
    rows, cases = old.index.rows, old.cases
    by_case = unplaced(len(cases.rows))
    for panel in (panel for panel in old.panels if not panel.borrows):
        by_case["inducing"][panel.inducing] = True
        for number, block in enumerate(panel.blocks):
            by_case["block"][block], by_case["lends"][block] = number, number < panel.n_lenders
    by_case |= {"gaps": cases.gaps, "weight": cases.weights, "doubted": cases.rows < 0}
    if cases.groups is not None:  # rows that were added with no group had the key 0
        keys = cases.group_keys & np.iinfo(np.int64).max
        by_case["group"] = np.where(keys == 0, rows.positions[cases.rows], keys)
    is_copy = cases.rows[cases.owners] != np.arange(len(rows))
    turns = np.argsort(np.lexsort((is_copy, cases.owners)))
    extras = {name: values[cases.owners] for name, values in by_case.items()}
    return replace(rows, extras=extras | {"record": cases.owners, "turn": turns})


def _shard(part: Old, inducing: Any) -> Rows:
    """Return a part's rows, without the copies of the inducing rows that ended every part."""
    rows = _rows(part)
    rows = rows.take(np.flatnonzero(rows.codes != SHARED))
    marked = rows.extras["record"][np.isin(rows.positions, inducing)]
    own = rows.extras["inducing"] | np.isin(rows.extras["record"], marked)
    return replace(rows, extras={**rows.extras, "inducing": own})


def _kernel(member: Old, whitener: Array | None, grouped: bool) -> Kernel:
    old, form, view = member.kernel, member.form, "detailed" if member.detailed else "plain"
    if unit := whitener is not None:
        form, view = MetricForm.from_factors([whitener[:0]] * len(form.tasks), whitener), "plain"
    rate, terms = Parameter("rate", float(old.rate), 0), list[Any]()
    for own, variances in enumerate((old.shared, old.own)):
        metric = Projected(view, form, bool(own), unit)
        local, linear, level = (
            Parameter("own " * own + name, float(variance), 0)
            for name, variance in zip(("local", "linear", "level"), variances, strict=True)
        )
        parts = Matern(local, metric, rate, _ORDERS[old.shape]), Linear(linear, metric)
        used = tuple(term for term in (*parts, Constant(level)) if term.variance.typical)
        terms += [Within("task", used)] if own and used else used
    if grouped:
        terms.append(Within("group", (Constant(Parameter("group", float(old.group), 0)),)))
    noise = Noise(Parameter("noise", 1.0, 0), Parameter("task noise", 1.0, 0, by_task=True))
    kernel = Kernel.of(terms, [noise], len(form.tasks))
    return kernel._replace(values={**kernel.values, "task noise": old.noise})
