"""Say what a query's empty cells could hold, so that its answer can average over that.

The other columns and the task predict the missing ones, by a linear model that serves any pattern
of gaps. Training rows with a like prediction then lend their errors, or their categories
(predictive mean matching). Nothing is stored: it is worked out from a block's rows when needed.
"""

import numpy as np

from mtml.columns.column import LEVEL
from mtml.columns.terms import BUCKETS
from mtml.compute.arrays import Array, Matrix, codes_of, ranks_of, rows_by_code
from mtml.compute.lapack import invert
from mtml.compute.rows import fingerprints, group_means, squared_distances
from mtml.gp.pairs import Inputs
from mtml.neighbors.rows import Rows
from mtml.predictors.views import OFTEN_EMPTY, Queries, Views

DRAWS = 6
_DONORS = 4 * DRAWS, 16 * DRAWS  # the fewest and the most
_FEATURES = 600
_CLEAR = 3.0  # standard errors


class Imputer:
    """Draws values for empty cells from some training rows, whose targets are Y."""

    def __init__(self, views: Views, rows: Rows, Y: Array, relevance: Array) -> None:
        self.views, self.donors = views, Queries.of(rows)
        width = len(views.sources)
        self.sizes = np.sqrt(relevance[:width])
        # The columns that can be filled, then the weightiest others, and then the details.
        worth = relevance[:width] * views.variances[:width] + views.fillable[views.sources]
        plain = np.sort(np.argsort(-worth, kind="stable")[:_FEATURES])
        details = len(views.variances) + np.arange(len(views.detail_sources))
        self.used = np.append(plain, details) if width + len(details) <= _FEATURES else plain
        self.sources = np.append(views.plain_sources, views.detail_sources)[self.used]

        self.Z = Z = views(self.donors)["detailed"][:, self.used]
        self.tasks, self.means = _task_means(Z, self.donors.tasks)
        self.residuals = Z - self._means_of(self.donors.tasks)
        covariance = self.residuals.T @ self.residuals / len(Z)
        ridge = (0.01 + 0.5 * Z.shape[1] / len(Z)) * np.where(self.used < width, 1, 2)
        variances = covariance.diagonal()
        ridge = ridge * (variances + 0.05 * variances.mean()) + 1e-12
        self.precision = invert(covariance + np.diag(ridge))

        # How each feature moves the answer. Draws are spread along this, and so few suffice.
        effects = self.precision @ (self.residuals.T @ (Y - Y.mean(axis=0)))
        self.effects = np.zeros(width)
        leading = np.linalg.svd(self.residuals @ effects, full_matrices=False)[2][0]
        self.effects[plain] = (effects @ leading)[: len(plain)]
        self.effects *= np.sign(self.effects[np.abs(self.effects).argmax()])
        self.n_donors = int(np.clip(len(Z) // 8, *_DONORS))
        # A flag also makes up for the training rows' fills, which is wrong beside a drawn value.
        # So a query keeps it only where being empty clearly goes with the target.
        self.telling = _go_together(self.donors.gaps, Y, self.donors.tasks)

    def draw(self, queries: Queries) -> Inputs:
        """Return the views of `DRAWS` rows for each query."""
        lacking = queries.gaps & self.views.fillable
        X, gaps = np.repeat(queries.X[:, None], DRAWS, axis=1), queries.gaps.copy()
        means, lenders = self._means_of(queries.tasks), np.zeros(X.shape[:2], np.intp)
        residuals = self.views(queries)["detailed"][:, self.used] - means
        for _, asked in rows_by_code(ranks_of(fingerprints(lacking.astype(np.float32)))):
            columns = lacking[asked[0]]
            # Too few rows may have all these columns. Then those with the most lend their fills.
            n_empty = self.donors.gaps[:, columns].sum(axis=1)
            donors = np.flatnonzero(n_empty <= np.sort(n_empty)[: self.n_donors][-1])
            unknown = np.flatnonzero(columns[self.sources])
            wanted = unknown[: np.count_nonzero(self.used[unknown] < len(self.sizes))]
            links = self.precision[unknown]
            errors = np.linalg.solve(links[:, unknown], links)[: len(wanted)].T
            guessed = (means + residuals)[asked][:, wanted] - residuals[asked] @ errors
            theirs = self.residuals[donors]
            lent, features = self.Z[np.ix_(donors, wanted)] - theirs @ errors, self.used[wanted]
            drawn, lenders[asked] = self._match(guessed, lent, donors, wanted)
            X[np.ix_(asked, np.arange(DRAWS), features)] = drawn
            gaps[np.ix_(asked, np.unique(self.sources[wanted]))] = False
        copies = np.arange(len(X)).repeat(DRAWS)
        rows = queries.take(copies)._replace(X=X.reshape(-1, X.shape[2]), gaps=gaps[copies])
        if rows.text is not None:
            rows = rows._replace(text=self._lend_text(rows.text, lenders.ravel()))
        return self.views(rows, (gaps | (queries.gaps & self.telling))[copies])

    def _lend_text(self, text: Matrix, lenders: Array) -> Matrix:
        """Give rows their lenders' terms, in the empty columns that training rows seldom lack."""
        lacking = ~_have_terms(text) & (1 - _have_terms(self.donors.text).mean(0) < OFTEN_EMPTY)
        lent = self.donors.text[lenders]
        lent.data = lent.data * lacking[codes_of(lent.indptr), lent.indices // BUCKETS]
        return text + lent

    def _match(
        self, guessed: Array, lent: Array, donors: Array, wanted: Array
    ) -> tuple[Array, Array]:
        """Return values that span what the donors with the nearest predictions have, and whose."""
        views, features = self.views, self.used[wanted]
        squares = squared_distances(guessed * self.sizes[features], lent * self.sizes[features])
        nearest = np.argsort(squares.round(12), axis=1, kind="stable")[:, : self.n_donors]
        # A donor's number moves by the difference of the predictions, on the scale of those.
        moves = (views.kinds[features] != LEVEL) & (views.scales[features] > 0)
        theirs, known = self.Z[np.ix_(donors, wanted)], self.donors.X[np.ix_(donors, features)]
        moved = theirs[nearest] + (guessed[:, None] - lent[nearest]) * moves
        values = known[nearest]
        values[..., moves] = views.in_units(moved[..., moves], features[moves])
        values = values.clip(known.min(axis=0), known.max(axis=0))
        order = np.argsort(moved @ self.effects[features], kind="stable")
        strata = ((np.arange(DRAWS) + 0.5) * nearest.shape[1] / DRAWS).astype(int)
        chosen = np.arange(len(order))[:, None], order[:, strata]
        return values[chosen], donors[nearest[chosen]]

    def _means_of(self, tasks: Array) -> Array:
        places = np.searchsorted(self.tasks[:-1], tasks)
        return self.means[np.where(self.tasks[places] == tasks, places, -1)]


def _have_terms(text: Matrix) -> Array:
    """Mark, for each row, the columns of text in which it has any term."""
    found = np.zeros((text.shape[0], text.shape[1] // BUCKETS), bool)
    found[codes_of(text.indptr), text.indices // BUCKETS] = True
    return found


def _go_together(gaps: Array, Y: Array, tasks: Array) -> Array:
    """Mark the columns whose gaps are clearly correlated with a target, within tasks."""
    G, Y = (it - group_means(it, tasks)[tasks] for it in (gaps.astype(float), Y))
    sizes = np.outer(np.linalg.norm(G, axis=0), np.linalg.norm(Y, axis=0))
    return np.asarray((len(Y) ** 0.5 * np.abs(G.T @ Y) > _CLEAR * sizes + 1e-9).any(axis=1))


def _task_means(Z: Array, tasks: Array) -> tuple[Array, Array]:
    """Return the tasks and their means, shrunk as far as they agree; last, those of all rows."""
    names, codes, counts = np.unique(tasks, return_inverse=True, return_counts=True)
    centre, sums = Z.mean(axis=0), np.zeros((len(names), Z.shape[1]))
    np.add.at(sums, codes, Z)
    means = sums / counts[:, None]
    within = np.square(Z - means[codes]).sum(axis=0) / max(len(Z) - len(names), 1)
    between = (Z.var(axis=0) - within).clip(min=0) * (len(Z) > len(names)) * counts[:, None]
    shrunk = centre + (means - centre) * between / (between + within + 1e-300)
    return np.append(names, -1), np.vstack([shrunk, centre])
