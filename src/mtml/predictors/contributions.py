"""Split each prediction among the columns and the task, by sampled Shapley values.

A query turns into a typical training row one column at a time, and each column gets the change in
the model's own answer. Over many rows and orders that is the Shapley value, and it adds up exactly.

Few rows must do, so an additive fit to the answers corrects for how they differ from all rows. It
also divides what the least important columns of a wide table get, as those move together.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from mtml.columns.terms import BUCKETS
from mtml.compute.arrays import Array, blocks, rows_by_code, thinned
from mtml.compute.rows import scramble, stacked
from mtml.predictors.model import COMMON, NOWHERE, Model
from mtml.predictors.views import Queries

Answer = Callable[[Queries], Array]  # to a row of numbers for each query

_PLAYERS = 9  # columns that move alone
_ANSWERS = 110  # about so many for each query
_TYPICAL_ROWS = 400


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
        self.views, self.answer, self.texts = (views := model.views), answer, texts
        self.n_columns = len(views.fillable)
        self.sources = np.append(views.plain_sources, views.detail_sources)
        self.sizes = np.sqrt(model.relevance[-1] + 1e-3 * model.relevance[-1].mean())
        self.tasks, answers = np.unique(typical.tasks), answer(typical)
        A = self._features(typical)
        self.centre, self.mean = A.mean(axis=0), answers.mean(axis=0)
        A -= self.centre
        gram = A @ A.T
        gram += np.eye(len(A)) * (0.02 * gram.diagonal().mean() + 1e-12)
        self.effects = A.T @ np.linalg.solve(gram, answers - self.mean)

        worth = np.bincount(views.plain_sources, model.relevance[-1] * views.variances)
        n_alone = _PLAYERS if self.n_columns > _PLAYERS + 1 else self.n_columns  # one is no "rest"
        leading = np.argsort(-worth, kind="stable")[:n_alone]
        self.players = np.full(self.n_columns + 1, len(leading) + 1)
        self.players[np.append(leading, -1)] = np.arange(len(leading) + 1)
        n_players = self.players.max() + 1
        count = min(max(_ANSWERS // (2 * n_players - 2), 4), len(answers))
        strata = ((np.arange(count) + 0.5) * len(A) / count).astype(int)
        picks = np.argsort(answers[:, answers.var(axis=0).argmax()], kind="stable")[strata]
        lots = scramble(np.arange(count * n_players)).reshape(count, n_players)
        turns = lots.argsort(axis=1)
        self.turns = np.vstack([turns, n_players - 1 - turns])  # each order, and its reverse
        self.rows, self.starts = typical.take(np.tile(picks, 2)), answers[np.tile(picks, 2)]

    def __call__(self, queries: Queries, chosen: Array) -> Array:
        """Return the baseline and the parts."""
        (n_orders, n_players), size = self.turns.shape, len(chosen)
        asked = np.arange(size)
        path = np.empty((size, n_orders, n_players + 1))
        path[..., 0] = self.starts[:, chosen].T
        path[..., -1] = self.answer(queries)[asked, chosen, None]
        steps = self.answer(self._mixed(queries)).reshape(size, n_orders, n_players - 1, -1)
        path[..., 1:-1] = steps[asked, :, :, chosen]
        by_player = np.take_along_axis(np.diff(path), self.turns[None], axis=2).mean(axis=1)

        ours = self._additive(self._features(queries), chosen)
        theirs = self._additive(np.tile(self._features(self.rows).mean(axis=0), (size, 1)), chosen)
        # What the additive fit does not explain of a player goes to its columns by their sizes.
        member = np.eye(n_players)[self.players]
        sizes = np.abs(ours) + 1e-12
        rest = (by_player - (ours - theirs) @ member) / (sizes @ member)
        parts = ours + rest[:, self.players] * sizes
        # So does what it leaves between the few rows' average answer and all rows'.
        gaps = path[:, 0, -1] - self.mean[chosen] - parts.sum(axis=1)
        return np.c_[self.mean[chosen], parts + (gaps / sizes.sum(axis=1))[:, None] * sizes]

    def _features(self, rows: Queries) -> Array:
        Z = self.views(rows)["detailed"]
        details = np.resize(self.sizes[self.views.detailed] / 2, Z.shape[1] - len(self.sizes))
        Z = Z * np.append(self.sizes, details)
        usual = np.sqrt(self.sizes**2 @ self.views.variances / 2)
        return np.c_[Z, usual * (rows.tasks[:, None] == self.tasks)]

    def _additive(self, A: Array, chosen: Array) -> Array:
        """Return the additive fit's part for each column, and last the task's."""
        owners = np.append(self.sources, np.full(len(self.tasks), self.n_columns))
        cells = np.ones(len(owners)), (np.arange(len(owners)), owners)
        return ((A - self.centre) * self.effects[:, chosen].T) @ sparse.csr_array(cells)

    def _mixed(self, queries: Queries) -> Queries:
        """Return the rows on the way from each typical row to each query."""
        n_orders, n_players = self.turns.shape
        shape = len(queries.tasks), n_orders, n_players - 1
        asked, order, step = np.indices(shape).reshape(3, -1)
        moved = (self.turns[order] <= step[:, None])[:, self.players]
        ours, theirs = queries.take(asked), self.rows.take(order)
        X = np.where(moved[:, self.views.sources], ours.X, theirs.X)
        gaps = np.where(moved[:, :-1], ours.gaps, theirs.gaps)
        text = None
        if queries.text is not None:
            both, rows = stacked(ours.text, theirs.text), np.arange(len(X))
            picked = (both[rows + len(X) * ~moved[:, column]] for column in self.texts)
            parts = [it[:, i * BUCKETS : (i + 1) * BUCKETS] for i, it in enumerate(picked)]
            text = sparse.hstack(parts, "csr")
        return Queries(X, gaps, np.where(moved[:, -1], ours.tasks, theirs.tasks), text)
