"""Which rows each task may find, and the searches through them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from mtml.compute.arrays import Array, Matrix, blocks, rows_by_code, thinned
from mtml.compute.rows import fingerprints
from mtml.compute.threads import thread_budget, thread_count, thread_map
from mtml.core.fit import Fit
from mtml.core.form import MetricForm
from mtml.core.state import stored
from mtml.core.tasks import SHARED, codes_in
from mtml.core.text import quote
from mtml.fitting.blending import spread
from mtml.neighbors.rows import Rows
from mtml.neighbors.searcher import Neighborhood, Searcher, View
from mtml.neighbors.votes import Voters

_SPARE_ENTRIES = 2**25
_LENT_IN_ALL, _LENT_TO_EACH = 5_000_000, 2000
_FEW_LABELS, _UNSEEN = 10, 0.05
_FEWEST, _MOST = 256, 4096  # queries in a piece
_PIECE_DISTANCES, _PIECE_VOTES = 2**22, 2**18
_PIECES_A_THREAD = 8  # at a time, since a waiting piece keeps its task's searcher alive

# Takes a task, some queries' positions in X, what they found, and the task's searcher.
Visit = Callable[[int, Array, Neighborhood, Any], None]


@stored("Index", "rows n_neighbors borrows labels_agree isolated")
@dataclass(frozen=True, eq=False)
class NeighborIndex:
    """Rows, and how each task searches them.

    The fit's tasks lend to every task, and an added task only to later ones, so that it changes
    no older task's results. Where classes have metrics of their own, `rows.extras["metrics"]` has
    the one that measures the way to each row.
    """

    rows: Rows
    n_neighbors: Array  # for each task
    borrows: Array  # likewise
    labels_agree: bool  # whether they were stated, or found, to mean the same in every task
    isolated: bool  # whether borrowing is off, so that a task with no rows of its own finds none
    # By form and task, so that nothing built under one metric can serve another.
    _cache: dict[tuple[Any, ...], Searcher] = field(default_factory=dict, init=False, repr=False)
    _sizes: dict[tuple[int, bool], int] = field(default_factory=dict, init=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": {}, "_sizes": {}}

    def with_rows(self, rows: Rows, touched: Array) -> Self:
        """Return the index of other rows. It keeps the searchers that cannot see the change."""
        index, stale = replace(self, rows=rows), set(touched.tolist())
        if rows.classes is self.rows.classes:
            kept = self._cache.copy().items()
            index._cache.update({k: v for k, v in kept if k[1] not in stale and not k[2]})
        return index

    def with_task(self, rows: Rows, borrows: bool, most: float = np.inf) -> Self:
        """Give the rows' newest task the k of tasks that search as it does, up to `most`."""
        borrows = borrows and not self.isolated
        alike = self.n_neighbors[self.borrows == borrows]
        k = int(min(np.median(alike if len(alike) else self.n_neighbors), most))
        counts, borrowing = np.append(self.n_neighbors, k), np.append(self.borrows, borrows)
        return replace(self, rows=rows, n_neighbors=counts, borrows=borrowing)

    def without_task(self, code: int) -> Self:
        """Return the index without a task that has no rows."""
        counts, borrows = np.delete(self.n_neighbors, code), np.delete(self.borrows, code)
        return replace(self, rows=self.rows.without_task(code), n_neighbors=counts, borrows=borrows)

    def searched_rows(self, task: int, others: bool = True) -> Array:
        """Return the rows that a task's queries are compared with. There may be none."""
        rows = self.rows
        own = np.flatnonzero(rows.codes == task)
        if self.isolated or not others or not (task == SHARED or self.borrows[task]):
            return own
        offered = np.flatnonzero(rows.codes < max(rows.n_fitted, task + 1))
        if rows.classes is None:
            return offered
        lent = offered[rows.codes[offered] != task]
        allowed = np.isin(rows.y[lent], rows.y[own])
        if len(lent) and (not len(own) or (self.labels_agree and is_beginner(rows, task))):
            allowed |= ~rows.private(offered)[rows.y[lent]]
        # Without a limit the cost would be tasks × rows.
        most = max(_LENT_TO_EACH, _LENT_IN_ALL // max(rows.n_fitted, 1))
        return np.concatenate([own, thinned(lent[allowed], most)]) if len(own) else lent[allowed]

    def n_searched(self, task: int, others: bool = True) -> int:
        """Return the number of `searched_rows`, which are looked for only once."""
        if (size := self._sizes.get((task, others))) is None:
            size = self._sizes[task, others] = len(self.searched_rows(task, others))
        return size

    def origin(self, task: int) -> Array:
        """Return a point among a task's rows. Measuring from it keeps the digits that matter."""
        X, own = self.rows.X, self.searched_rows(task, others=False)
        rows = own if len(own) else self.searched_rows(task)
        if sparse.issparse(X) or not len(rows):
            return np.zeros(X.shape[1])
        return np.median(X[thinned(rows, 101)], axis=0)

    def metric_of(self, fit: Fit, task: int) -> int:
        """Return a task's index in a fit's form."""
        if task == SHARED:
            return SHARED
        if (found := int(codes_in(fit.tasks, name := self.rows.tasks[[task]])[0])) == SHARED:
            raise ValueError(f"metric_ was refitted without task {quote(name)}. Refit the model.")
        return found

    def nearest(
        self,
        X: Matrix,
        codes: Array,
        *,
        fit: Fit,
        k: int,
        others: bool,
        n_jobs: int | None,
        own: bool = False,
    ) -> tuple[Array, Array]:
        """Return the distances and positions of k rows. With `own`, X is the training rows."""
        shape = len(codes), k
        distances, positions = np.full(shape, np.inf), np.full(shape, -1, np.intp)

        def write(task: int, asked: Array, found: Neighborhood, searcher: Searcher) -> None:
            count = min(k, self.n_searched(task, others) - own)
            gaps, rows = searcher.listed(found, count + own)
            if own:  # among many equal rows a query may not find itself; the last is then dropped
                itself = rows == self.rows.positions[asked, None]
                kept = np.argsort(itself, axis=1, kind="stable")[:, :count]
                gaps, rows = (np.take_along_axis(part, kept, axis=1) for part in (gaps, rows))
            distances[asked, :count], positions[asked, :count] = gaps, rows

        self.search(fit, X, codes, lambda _: k + own, write, n_jobs, others)
        return distances, positions

    def listed(self, X: Matrix, codes: Array, **options: Any) -> pd.DataFrame:
        """Return what `nearest` finds, as a line for each row."""
        distances, positions = self.nearest(X, codes, **options)
        filled = positions >= 0
        counts, distances = filled.sum(axis=1), distances[filled]
        asked, ranks = np.arange(len(counts)).repeat(counts), filled.cumsum(axis=1)[filled]
        places, distinct = pd.factorize(positions[filled])
        # Each row is described once: text takes a Python object for every line that is converted.
        rows = pd.DataFrame(self.rows.described(self.rows.positions.searchsorted(distinct)))
        found = {name: cells.array.take(places) for name, cells in rows.items()}
        lines = {"row": asked, "rank": ranks, **found, "distance": distances}
        return pd.DataFrame(lines, copy=False)

    def search(
        self,
        fit: Fit,
        X: Matrix,
        codes: Array,
        count: Callable[[int], int],
        visit: Visit,
        n_jobs: int | None,
        others: bool = True,
    ) -> None:
        """Visit the `count(task)` nearest rows of each query whose task has rows.

        Visits come in any order and from several threads, so each must write only its own queries.
        """

        def pieces() -> Iterator[tuple[int, Array, Searcher]]:
            for task, asked in rows_by_code(codes):
                if (searcher := self._searcher(fit, task, others)) is None:
                    continue
                size = min(max(_PIECE_DISTANCES // len(searcher.sizes), _FEWEST), _MOST)
                if isinstance(searcher, Voters):  # equal rows can bring many classes to one spot
                    votes = min(searcher.most_at_a_spot * (count(task) + 1), len(searcher.labels))
                    size = min(size, _PIECE_VOTES // votes)
                for block in blocks(len(asked), 1, size):
                    yield task, asked[block], searcher

        def answer(piece: tuple[int, Array, Searcher]) -> None:
            task, asked, searcher = piece
            for found in searcher.around(X if len(asked) == len(codes) else X[asked], count(task)):
                visit(task, asked[found.asked], found, searcher)

        if len(codes) <= _FEWEST:
            for piece in pieces():
                answer(piece)
            return
        with thread_budget(n_jobs):
            waiting = pieces()
            while group := list(islice(waiting, _PIECES_A_THREAD * thread_count())):
                thread_map(answer, group)

    def _searcher(self, fit: Fit, task: int, others: bool) -> Searcher | None:
        """Return a task's searcher, or None if it has no rows to search."""
        key = fit.form, task, others and (task == SHARED or bool(self.borrows[task]))
        found = self._cache.get(key)
        if found is None and len(rows := self.searched_rows(task, others)):
            kept = self._cache.copy().items()
            held = sum(len(searcher.members) for _, searcher in kept)
            # Borrowing tasks would each keep a copy of all rows.
            full = held > len(self.rows) + _SPARE_ENTRIES // fit.form.width
            if full or any(form is not fit.form for (form, *_), _ in kept):
                self._cache.clear()
            found = self._cache[key] = self._built(fit, task, self.rows.take(rows))
        return found

    def _built(self, fit: Fit, task: int, rows: Rows) -> Searcher:
        """Rows are named by their positions, so that a searcher outlasts changes to others."""
        by_class, everyone, views = rows.extras.get("metrics"), np.arange(len(rows)), []
        metrics = np.full(len(rows), self.metric_of(fit, task)) if by_class is None else by_class
        origin = self.origin(task).astype(float)
        for metric, members in rows_by_code(metrics):
            # A triplet compares distances under one metric only, so classes' scales are free.
            size = 1 if by_class is None else spread(fit.form, metric, rows.X, everyone) or 1
            project = partial(_project, fit.form, origin, metric, size**-0.5)
            views.append(View(members, project(rows.X[members]), project))
        given = views, fingerprints(rows.X), rows.positions
        return Searcher(*given) if rows.classes is None else Voters(*given, rows.y)


def is_beginner(rows: Rows, task: int) -> bool:
    """Say whether an added task has only its lenders' classes, and may well have more."""
    if task < rows.n_fitted:
        return False
    seen, counts = np.unique(rows.y[rows.codes == task], return_counts=True)
    # Good and Turing: the share of labels seen once is the chance that the next is new.
    few = counts.sum() < _FEW_LABELS or (counts == 1).sum() > _UNSEEN * counts.sum()
    return bool(few and np.isin(seen, rows.y[rows.codes < task]).all())


def _project(form: MetricForm, origin: Array, metric: int, scale: float, X: Matrix) -> Matrix:
    Z = form.transform_task(X.astype(np.float64, copy=False), origin, metric)
    if scale != 1:
        Z *= scale
    return Z
