"""Fit the shared map and then each task's own, for as many rounds as held-out pairs ask."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from math import ceil
from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from mtml.compute.arrays import Array, rows_by_code, thinned
from mtml.compute.clock import now
from mtml.learners.adapter.held_out import Trial, folds, gains_clearly, ndcg
from mtml.learners.adapter.maps import AdapterFit, TaskFit, TaskMap, unit
from mtml.solvers.contrastive import Pairs, Side, descend

_PRIOR_PAIRS = 3  # the weight of all tasks' means in each task's own
_MOST_ROUNDS, _PATIENCE, _LEAST_PROGRESS = 100, 4, 3e-3
_WATCHED_QUERIES = 1000
_TO_JUDGE, _TO_CHOOSE = 30, 100  # held-out pairs with which a task decides for itself
_LEVEL = 0.05
_WIDEST_BASIS = 384  # so that the cost grows only linearly with wider embeddings


@dataclass(frozen=True, eq=False)
class Matches:
    """Checked pairs, in float32."""

    queries: Array  # at unit length
    documents: Array  # likewise; or, if query_only, as given but for one shift and factor
    unit_documents: Array
    ids: tuple[Array, Array]  # of the distinct queries and documents
    tasks: Array
    weights: Array
    units: Array  # pairs that are held out together
    query_only: bool

    @cached_property
    def rows(self) -> list[Array]:
        """Each task's rows."""
        return [rows for _, rows in rows_by_code(self.tasks)]

    def sums(self, rows: Array) -> Array:
        """Return the sum of some queries, above that of their documents."""
        sides = self.queries, self.unit_documents
        return np.stack([side[rows].sum(axis=0, dtype=float) for side in sides])


class _Fold:
    """Training pairs centred by task, and a trial for each task that has held-out pairs."""

    def __init__(
        self, data: Matches, held: Array, prior: AdapterFit | None, rng: np.random.Generator
    ) -> None:
        self.data, self.held, self.seed = data, held, int(rng.integers(2**32))
        mean = (data.sums(~held) / (~held).sum()).astype(np.float32)
        self.shared = TaskMap(mean) if prior is None else prior.shared
        self._bases: dict[int | None, Array | None] = {}
        self.rows = [rows[~held[rows]] for rows in data.rows]
        # Half a pair's worth of zero keeps a lone pair from being centred to nothing.
        sums = [data.sums(rows) + _PRIOR_PAIRS * self.shared.means for rows in self.rows]
        counts = np.array([len(rows) + _PRIOR_PAIRS + 0.5 for rows in self.rows])
        self.means = (sums / counts[:, None, None]).astype(np.float32)
        trials = {
            int(task): Trial.draw(data.rows[task], held, data.ids, rng)
            for task in rng.permutation(np.unique(data.tasks[held]))
        }
        self.trials = {task: trial for task, trial in trials.items() if len(trial.queries)}

    def _centred(self, side: int, rows: Array) -> Array:
        vectors = (self.data.queries, self.data.documents)[side][rows]
        return np.asarray(vectors - self.means[self.data.tasks[rows], side])

    def _side(self, side: int, rows: Array, basis: Array | None) -> Side:
        ids = self.data.ids[side][rows]
        if side and self.data.query_only:
            return Side(self.data.documents[rows], None, ids)
        centred = self._centred(side, rows)
        centred /= np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-6)
        start = centred + self.shared.shift(centred)
        return Side(start, centred if basis is None else centred @ basis, ids)

    def _rows_of(self, task: int | None) -> Array:
        return np.flatnonzero(~self.held) if task is None else self.rows[task]

    def basis(self, task: int | None) -> Array | None:
        """Return the directions that a task's own map reads, or the shared one; None for all.

        Every gradient lies in the span of the training vectors, so that changes no result. Of a
        wide span only the main directions are read.
        """
        sides, rows = range(1 if self.data.query_only else 2), self._rows_of(task)
        width, n_vectors = self.data.queries.shape[1], len(sides) * len(rows)
        if width <= min(2 * n_vectors, _WIDEST_BASIS):
            return None
        if task not in self._bases:
            vectors = np.vstack([self._centred(side, thinned(rows, 2000)) for side in sides]).T
            if n_vectors <= _WIDEST_BASIS:
                self._bases[task] = np.linalg.qr(vectors)[0]
            else:
                found = randomized_svd(vectors, _WIDEST_BASIS, n_iter=1, random_state=0)
                self._bases[task] = found[0]
        return self._bases[task]

    def learn(self, task: int | None, n_rounds: int) -> TaskMap:
        """Return a task's own map, or the shared one, after some rounds."""
        means = self.shared.means if task is None else self.means[task].copy()
        if not n_rounds:
            return TaskMap(means)
        return TaskMap(means, self.basis(task), next(islice(self.path(task), n_rounds, None)))

    def path(self, task: int | None) -> Iterator[Array]:
        """Return the rounds of a task's own map, or of the shared one."""
        rows, basis = self._rows_of(task), self.basis(task)
        weights = self.data.weights[rows] if task is None else np.ones(len(rows), np.float32)
        sides = self._side(0, rows, basis), self._side(1, rows, basis)
        pairs = Pairs(*sides, self.data.tasks[rows], weights)
        return descend(pairs, np.random.default_rng(self.seed))

    def watch(self, task: int | None) -> "_Run":
        """Return the rounds of a task's own map, or of the shared one, with trials to score."""
        trials = list(self.trials.values()) if task is None else [self.trials[task]]
        trials, basis = trials[: _enough(trials)], self.basis(task)
        sides = [
            (self._side(0, t.queries, basis), self._side(1, t.documents, basis)) for t in trials
        ]
        return _Run(self.path(task), trials, sides, self.data.weights)


class _Run(NamedTuple):
    """A descent, and the held-out pairs that score it."""

    path: Iterator[Array]
    trials: list[Trial]
    sides: list[tuple[Side, Side]]
    weights: Array

    def score(self, change: Array) -> tuple[float, list[Array]]:
        """Return the total loss, and each trial's ranks."""
        loss, ranks = 0.0, []
        for trial, (queries, documents) in zip(self.trials, self.sides, strict=True):
            mapped = queries.mapped(change)[0], documents.mapped(change)[0]
            loss += float(self.weights[trial.queries] @ trial.losses(*mapped))
            ranks.append(trial.ranks(*mapped))
        return loss, ranks


def _enough(trials: list[Trial]) -> int:
    """Return how many of these trials it takes to choose a number of rounds."""
    before = np.cumsum([0, *(len(trial.queries) for trial in trials)])[:-1]
    return int((before < _WATCHED_QUERIES).sum())


def _search(runs: list[_Run], deadline: float) -> tuple[int, list[list[Array]]]:
    """Advance runs together. Return the round with the least total loss, and the ranks there."""
    best, ranks, least, first = 0, [], np.inf, 0.0
    total = sum(float(run.weights[trial.queries].sum()) for run in runs for trial in run.trials)
    for n_rounds in range(_MOST_ROUNDS + 1):
        scores = [run.score(next(run.path)) for run in runs]
        loss = sum(loss for loss, _ in scores)
        first = first or max(loss, total / 2)  # a loss that starts low has little left to gain
        if loss < least - _LEAST_PROGRESS * first:
            best, ranks, least = n_rounds, [found for _, found in scores], loss
        if n_rounds == best + _PATIENCE or now() > deadline:
            break
    return best, ranks


def _choose_own(
    splits: list[_Fold], teams: list[list[int]], deadline: float, fixed: int | None
) -> tuple[dict[int, int], dict[int, list[Array]]]:
    """Return each task's rounds, which a team of tasks chooses together, and its ranks by fold."""
    n_rounds: dict[int, int] = {}
    found: dict[int, list[Array]] = {}
    for done, team in enumerate(teams):
        members = [(split, task) for task in team for split in splits if task in split.trials]
        trials = [split.trials[task] for split, task in members]
        n_watched = _enough(trials) if fixed is None else 0
        seconds = (deadline - now()) / (len(teams) - done)
        until = now() + seconds * n_watched / max(len(members), 1)
        best, ranks = _search([split.watch(task) for split, task in members[:n_watched]], until)
        best = best if fixed is None else fixed
        for split, task in members[n_watched:]:
            run = split.watch(task)
            ranks.append(run.score(next(islice(run.path, best, None)))[1])
        n_rounds |= dict.fromkeys(team, best)
        for (_, task), (values,) in zip(members, ranks, strict=True):
            found.setdefault(task, []).append(values)
    return n_rounds, found


def _judge(
    data: Matches, splits: list[_Fold], found: dict[int, list[Array]], prior: AdapterFit | None
) -> tuple[bool, list[bool], list[TaskFit]]:
    """Return whether the tasks gain together, which of them to adapt, and their scores."""
    ranks = np.zeros((3, len(data.tasks)))  # by cosine, with no map, and adapted
    for task, adapted in found.items():
        trials = [split.trials[task] for split in splits if task in split.trials]
        for trial, values in zip(trials, adapted, strict=True):
            queries = data.queries[trial.queries]
            cosine = trial.ranks(queries, data.unit_documents[trial.documents])
            plain = trial.ranks(queries, data.documents[trial.documents])
            ranks[:, trial.queries] = cosine, plain, values

    def clear(rows: Array, level: float) -> bool:
        _, before, after = ranks[:, rows]
        return gains_clearly(before, after, data.units[rows], data.weights[rows], level)

    helps = clear(np.flatnonzero(ranks[0]), _LEVEL) if prior is None else prior.helps
    keep, scores = [], []
    for rows in data.rows:
        held = rows[ranks[0, rows] > 0]
        if not len(held):
            keep.append(helps)
            scores.append(TaskFit(None, len(rows)))
            continue
        cosine, plain, adapted = ndcg(ranks[:, held]).mean(axis=1).tolist()
        if not helps:
            keep.append(clear(held, _LEVEL / len(data.rows)))
        elif len(held) >= (_TO_CHOOSE if prior is None else _TO_JUDGE):
            keep.append(adapted > plain)
        else:  # too few to overrule the others, unless they lose more than one query's worth
            keep.append(len(held) * (plain - adapted) <= 1)
        scores.append(TaskFit(None, len(rows), len(held), cosine, adapted if keep[-1] else plain))
    return helps, keep, scores


def train(
    data: Matches,
    names: Array,
    rng: np.random.Generator,
    seconds: float,
    step: Callable[[], None],
    prior: AdapterFit | None = None,
) -> AdapterFit:
    """Fit the tasks, on top of `prior`'s shared map if there is one. Call `step` four times."""
    start, tasks = now(), range(len(names))
    splits = [_Fold(data, held, prior, rng) for held in folds(data.units, data.tasks, rng)]
    n_held = [sum(len(s.trials[t].queries) for s in splits if t in s.trials) for t in tasks]
    shares, n_shared = prior is None and len(names) > 1, 0
    if shares:
        n_shared = _search([s.watch(None) for s in splits], start + 0.2 * seconds)[0]
        # The shared map memorises pairs that the own maps could learn better from, so it stops
        # short unless the tasks are many and small.
        typical = float(np.median([len(rows) for rows in data.rows]))
        n_shared = ceil(n_shared * len(names) / (len(names) + typical))
        for split in splits:
            split.shared = split.learn(None, n_shared)
    step()

    small = [task for task in rng.permutation(len(names)).tolist() if n_held[task] < _TO_CHOOSE]
    teams = [small, *([task] for task in tasks if n_held[task] >= _TO_CHOOSE)]
    fixed = prior.n_rounds if prior is not None and n_held[0] < _TO_JUDGE else None
    n_rounds, found = _choose_own(splits, [*filter(None, teams)], start + 0.6 * seconds, fixed)
    helps, keep, scores = _judge(data, splits, found, prior)
    del splits
    step()

    whole = _Fold(data, np.zeros(len(data.tasks), bool), prior, rng)
    lone = prior is None and not shares  # its map is the one that later tasks start from
    if prior is None and any(keep):
        whole.shared = whole.learn(None, n_rounds[0] if lone else n_shared)
    step()
    for task in np.flatnonzero(keep).tolist():
        scores[task] = scores[task]._replace(map=whole.learn(task, 0 if lone else n_rounds[task]))
    step()
    usual = n_rounds[small[0]] if small else int(np.median([*n_rounds.values()]))
    return AdapterFit(names, tuple(scores), whole.shared, helps, usual, data.query_only)


def scored_documents(documents: Array) -> Array:
    """Return documents centred and at a mean square length of 1, which changes no ranking."""
    centred = documents - documents.mean(axis=0, dtype=float)
    return (unit(centred.reshape(1, -1)) * len(centred) ** 0.5).reshape(centred.shape)
