"""The terms that every member has, and the cases on which their parameters are learned."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mtml.compute.arrays import Array, rows_by_code
from mtml.gp.evidence import Block, sample_blocks, score
from mtml.gp.pairs import Metric, Parameter
from mtml.gp.terms import Constant, Kernel, Linear, Marked, Matern, Noise, RandomWalk, Term, Within
from mtml.predictors.model import Model
from mtml.predictors.targets.scales import is_sparse

_WORTH_KEEPING = 3.0  # of log evidence


class Typical(NamedTuple):
    """The medians of the priors, for targets and rows of total variance 1.

    Each pair is the variance that tasks share, and the one that is each task's own.
    """

    local: tuple[float, float] = 0.5, 0.2
    linear: tuple[float, float] = 0.1, 0.05
    level: tuple[float, float] = 0.1, 0.1
    time: tuple[float, float] = 0.05, 0.02
    text: tuple[float, float] = 0.4, 0.05
    rate: float = 0.3
    noise: float = 0.2
    group: float = 0.05
    gap: float = 0.05


def make_kernel(
    model: Model,
    metrics: tuple[Metric, Metric],
    order: float,
    further: Sequence[str] = (),
    typical: Typical | None = None,
) -> Kernel:
    """Return the kernel on a shared metric and on the tasks' own, and on some `further` views.

    One task needs no terms of its own, and tasks that are kept apart have no others.
    """
    typical, n_tasks = typical or Typical(), len(model.rows.tasks)
    sides = [0] if n_tasks == 1 else [0, 1] if model.shares else [1]
    rate, terms = Parameter("rate", typical.rate), list[Any]()

    def variance(name: str, sizes: tuple[float, float], side: int, spread: float = 1) -> Parameter:
        size = sizes[side] if len(sides) == 2 else sum(sizes)
        return Parameter(f"own {name}" if side else name, size, spread)

    def terms_on(view: Metric, side: int) -> list[Term]:
        name = view.view
        if name == "text":
            near = Matern(variance("near text", typical.text, side), view, Parameter("text rate"))
            return [Linear(variance(name, typical.text, side, 1.5), view), near]
        size = variance(name, typical.time, side, 1.5)
        drift = variance(f"drift {name}", typical.time, side, 1.5)
        if name.startswith("cycle"):
            season = Matern(size, view, Parameter(f"turn {name}", 0.5), 0.5)
            if side != sides[0]:  # one task's few rows could not show its own season drift
                return [season]
            return [season, RandomWalk(drift, model.views.trend_of(name), view)]
        return [Linear(size, view), RandomWalk(drift, view)]

    views = [model.views.further[name] for name in further]
    for side in sides:
        parts = [
            Matern(variance("local", typical.local, side), metrics[side], rate, order),
            Linear(variance("linear", typical.linear, side), metrics[side]),
            Constant(variance("level", typical.level, side, 1.5)),
            *(term for view in views for term in terms_on(view, side)),
        ]
        used = tuple(term for term in parts if term.variance.typical)
        terms += [Within("task", used)] if side else used
    if "group" in model.rows.extras:
        terms.append(Within("group", (Constant(Parameter("group", typical.group)),)))
    # Where most targets are equal, a task that has met no other would seem to have no noise.
    differ = n_tasks > 1 and (model.rows.classes is not None or not is_sparse(model.rows.y))
    by_task = Parameter("task noise", spread=0.8 if differ else 0, by_task=True)
    noises: list[Term] = [Noise(Parameter("noise", typical.noise), by_task)]
    if model.rows.classes is None and len(rates := model.views.rates) and not model.views.angular:
        each = typical.gap / max(rates.sum(), 1)
        noises.append(Marked(Parameter("gap noise", each, 1.5, len(rates)), "gaps"))
    return Kernel.of(terms, noises, n_tasks)


def find_useful(kernel: Kernel, without: dict[str, Kernel], blocks: list[Block]) -> list[str]:
    """Return the views whose terms raise the evidence, given the kernel `without` each one."""
    if not (without and blocks):
        return []
    bar = score(kernel, blocks) + _WORTH_KEEPING
    return [name for name, it in without.items() if score(it.starting_from(kernel), blocks) > bar]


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
        blocks.append(Block(model.views.of(rows), Y, widths, {}))
    squares = sum(np.square(block.Y).sum() for block in blocks) or 1.0
    scale = np.sqrt(squares / max(sum(block.widths.sum() for block in blocks), 1))
    return [block._replace(Y=block.Y / scale) for block in blocks]
