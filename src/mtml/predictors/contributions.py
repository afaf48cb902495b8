"""Split each prediction among the columns and the task, by sampled Shapley values.

A query turns into a typical training row one column at a time, and each column gets the change in
the model's own answer. Over many rows and orders that is the Shapley value, and it adds up exactly.

Few rows must do, as the model is slow. So a stand-in, additive in the columns, is split over many
rows, and the few rows measure only what it misses: it is a control variate. It also divides what
the least important columns of a wide table get, as those move together.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from mtml.columns.terms import BUCKETS
from mtml.compute.arrays import Array, blocks, rows_by_code, thinned
from mtml.compute.rows import scramble, stacked
from mtml.predictors.model import COMMON, NOWHERE, Model
from mtml.predictors.views import Queries

Answer = Callable[[Queries], Array]  # to a row of numbers for each query

_PLAYERS = 7  # columns that move alone
_ANSWERS = 72  # about so many for each query
_TYPICAL_ROWS, _BLENDS, _STAND_IN_ROWS = 400, 600, 48
_LEAST_CHANCE, _RIDGE = 1e-3, 0.3


def contributions(
    model: Model, queries: Queries, answer: Answer, chosen: Array, texts: Array
) -> Array:
    """Return each query's baseline, the part of each column, and last that of its task.

    `chosen` says which of a query's answers to split, and `texts` which columns have terms.
    """
    found = np.full((len(chosen), queries.gaps.shape[1] + 2), np.nan)
    homes = model.homes_of(queries.tasks)
    # A task that is kept apart is compared with its own rows alone.
    borrows = np.append(model.index.borrows, False)[queries.tasks]
    for home, asked in rows_by_code(np.where(borrows, COMMON, homes)):
        if len(asked := asked[homes[asked] != NOWHERE]):
            cases = model.cases.get(home, model.cases[homes[asked[0]]])
            typical = Queries.of(model.rows.take(thinned(cases, _TYPICAL_ROWS)))
            split = _Split(model, typical, answer, texts)
            for part in blocks(len(asked), _ANSWERS * queries.X.shape[1], 2**22):
                found[asked[part]] = split(queries.take(asked[part]), chosen[asked[part]])
    return found


class _Split:
    """Splits answers against some typical rows. A *player* is a column, the task, or the rest."""

    def __init__(self, model: Model, typical: Queries, answer: Answer, texts: Array) -> None:
        self.views, self.answer, self.texts = model.views, answer, texts
        n_columns, answers = len(self.views.fillable), answer(typical)
        self.typical, self.mean, size = typical, answers.mean(axis=0), len(answers)
        # Blends of typical rows are like the rows on the way, and part columns that go together.
        numbers = np.arange(_BLENDS)
        moved = _draw_turns(_BLENDS // 2, n_columns + 1) < numbers[:, None] * n_columns / _BLENDS
        others = typical.take((scramble(numbers) % size).astype(np.intp))
        blends = self._blend(typical.take(numbers % size), others, moved)
        self.stand_in = _StandIn(model, blends, answer(blends))
        self.features = self.stand_in.features(typical)

        n_alone = _PLAYERS if n_columns > _PLAYERS + 1 else n_columns  # one is no "rest"
        leading = np.argsort(-self.stand_in.worth[:-1], kind="stable")[:n_alone]
        self.players = np.full(n_columns + 1, len(leading) + 1)
        self.players[np.append(leading, -1)] = np.arange(len(leading) + 1)
        n_players = self.players.max() + 1
        ranked = np.argsort(answers[:, answers.var(axis=0).argmax()], kind="stable")
        self.few = _pick_twice(ranked, max(_ANSWERS // (2 * n_players - 2), 4))
        self.many, self.starts = _pick_twice(ranked, _STAND_IN_ROWS), answers[self.few]
        self.turns = _draw_turns(len(self.few) // 2, n_players)
        self.column_turns = _draw_turns(len(self.many) // 2, n_columns + 1)

    def __call__(self, queries: Queries, chosen: Array) -> Array:
        """Return the baseline and the parts."""
        path, member = self._walk(queries, chosen), np.eye(self.turns.shape[1])[self.players]
        parts, missed = np.empty((len(chosen), len(member))), _average_steps(path, self.turns)
        stand_in, features = self.stand_in, self.stand_in.features(queries)
        for code, rows in rows_by_code(chosen):
            ours, theirs = stand_in.terms(features[rows], code), stand_in.terms(self.features, code)
            many = theirs[self.many] - theirs[self.many].mean(axis=0) + theirs.mean(axis=0)
            parts[rows] = stand_in.split(ours, many, self.column_turns, code)
            few = theirs[self.few]
            missed[rows] -= stand_in.split(ours @ member, few @ member, self.turns, code)
        # What the stand-in misses of a player goes to its columns by their sizes.
        sizes = np.abs(parts) + 1e-12
        parts += (missed / (sizes @ member))[:, self.players] * sizes
        # So does what it leaves between the few rows' average answer and all rows'.
        gaps = path[:, 0, -1] - self.mean[chosen] - parts.sum(axis=1)
        return np.c_[self.mean[chosen], parts + (gaps / sizes.sum(axis=1))[:, None] * sizes]

    def _walk(self, queries: Queries, chosen: Array) -> Array:
        """Return the answers on the way from each of the few rows to each query."""
        (n_orders, n_players), size = self.turns.shape, len(chosen)
        asked, order, step = np.indices((size, n_orders, n_players - 1)).reshape(3, -1)
        moved = (self.turns[order] <= step[:, None])[:, self.players]
        blends = self._blend(queries.take(asked), self.typical.take(self.few[order]), moved)
        steps = self.answer(blends)[np.arange(len(asked)), chosen[asked]]
        ends = self.answer(queries)[np.arange(size), chosen].repeat(n_orders)
        parts = self.starts[:, chosen].T, steps, ends
        return np.dstack([part.reshape(size, n_orders, -1) for part in parts])

    def _blend(self, ours: Queries, theirs: Queries, moved: Array) -> Queries:
        """Return their rows with our cells in the moved columns, the last of which is the task."""
        X = np.where(moved[:, self.views.sources], ours.X, theirs.X)
        gaps = np.where(moved[:, :-1], ours.gaps, theirs.gaps)
        text = None
        if ours.text is not None:
            both, rows = stacked(ours.text, theirs.text), np.arange(len(X))
            picked = (both[rows + len(X) * ~moved[:, column]] for column in self.texts)
            parts = [it[:, i * BUCKETS : (i + 1) * BUCKETS] for i, it in enumerate(picked)]
            text = sparse.hstack(parts, "csr")
        return Queries(X, gaps, np.where(moved[:, -1], ours.tasks, theirs.tasks), text)


class _StandIn:
    """A ridge fit to the model's numbers, or log odds: a sum of a term for each column and task."""

    def __init__(self, model: Model, rows: Queries, answers: Array) -> None:
        self.views, self.tasks = (views := model.views), np.unique(rows.tasks)
        self.sizes = np.sqrt(model.relevance[-1] + 1e-3 * model.relevance[-1].mean())
        self.in_log_odds = model.rows.classes is not None
        if self.in_log_odds:
            answers = logit(answers.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE))
        A = self.features(rows)
        self.centre, self.level = A.mean(axis=0), answers.mean(axis=0)
        A -= self.centre
        gram = A @ A.T
        gram += np.eye(len(A)) * (_RIDGE * gram.diagonal().mean() + 1e-12)
        self.effects = A.T @ np.linalg.solve(gram, answers - self.level)
        last = np.full(len(self.tasks), len(views.fillable))
        owners = np.r_[views.plain_sources, views.detail_sources, last]
        self.owners = sparse.csr_array((np.ones(len(owners)), (np.arange(len(owners)), owners)))
        # Each term's covariance with the answers.
        self.worth = (self.effects * (A.T @ answers)).sum(axis=1) @ self.owners

    def features(self, rows: Queries) -> Array:
        """Return the rows' values with their details, sized by relevance, and their tasks."""
        Z = self.views(rows)["detailed"]
        details = np.resize(self.sizes[self.views.detailed] / 2, Z.shape[1] - len(self.sizes))
        usual = np.sqrt(self.sizes**2 @ self.views.variances / 2)
        tasks = rows.tasks[:, None] == self.tasks
        return np.c_[Z * np.append(self.sizes, details), usual * tasks]

    def terms(self, features: Array, code: int) -> Array:
        """Return each column's term in one of the answers, and last the task's."""
        return ((features - self.centre) * self.effects[:, code]) @ self.owners

    def split(self, ours: Array, theirs: Array, turns: Array, code: int) -> Array:
        """Return each term's mean effect on the way from their rows to each of ours."""
        steps = np.take_along_axis(ours[:, None] - theirs, turns.argsort(axis=1)[None], axis=2)
        starts = np.broadcast_to(self.level[code] + theirs.sum(axis=1), steps.shape[:2])
        path = np.dstack([starts, steps]).cumsum(axis=2)
        return _average_steps(expit(path) if self.in_log_odds else path, turns)


def _pick_twice(ranked: Array, count: int) -> Array:
    """Return the middle row of each of some strata, for an order and for its reverse."""
    count = min(count, len(ranked))
    return np.tile(ranked[((np.arange(count) + 0.5) * len(ranked) / count).astype(int)], 2)


def _draw_turns(count: int, n_players: int) -> Array:
    """Return when each player moves, in some scrambled orders and then in their reverses."""
    turns = scramble(np.arange(count * n_players)).reshape(count, n_players).argsort(axis=1)
    return np.vstack([turns, n_players - 1 - turns])


def _average_steps(path: Array, turns: Array) -> Array:
    """Return each player's mean change, from answers of shape (queries, orders, players + 1)."""
    return np.take_along_axis(np.diff(path), turns[None], axis=2).mean(axis=1)
