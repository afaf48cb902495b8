"""What `compare` asks a fitted model of held-out rows, and how it scores the answers."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mtml.compute.arrays import Array, Matrix, blocks, rows_by_code, spans
from mtml.core.inputs import take_rows
from mtml.selection.baselines import ORDINARY, guess
from mtml.selection.scoring import placements
from mtml.selection.study import Split, Study, task_shares

ByMethod = dict[str, Array]

_FLOOR = 1e-3  # on the true class's probability, so that one row cannot decide a verdict
_SMOOTHING = (0, 0.03, 0.15)
_TUNED = ("pooled", *ORDINARY)  # these rivals get their best setting, in hindsight


class Scorer:
    """Takes answers from fitted models, and gives each row a score and perhaps a loss.

    Answers have a first axis of rows. Those of a scorer with a `loss` have the shape
    (rows, settings, targets' columns), as the ordinary models' have.
    """

    loss: str | None = None

    def __init__(self, study: Study, scoring: str) -> None:
        self.study, self.scoring = study, scoring

    def ask(self, model: Any, split: Split, *, in_full: bool) -> Matrix:
        """Return a fitted model's answers. `in_full` adds what only `tabulate` needs."""
        raise NotImplementedError

    def guess(self, split: Split, *, in_full: bool) -> Matrix:
        """Return the answers of a model whose rows are too few to learn from."""
        return guess(self.study, split)[:, :1]

    def judge(self, answers: ByMethod) -> tuple[ByMethod, ByMethod | None]:
        """Return each method's score for each row, and any losses."""
        raise NotImplementedError

    def tabulate(self, answers: Matrix) -> pd.DataFrame | None:
        """Return the table of `Comparison.predictions`, if the answers are predictions."""
        return None

    def _table(self, **columns: Array) -> pd.DataFrame:
        problem = self.study.problem
        rows = {"row": self.study.positions, "task": problem.names[problem.tasks]}
        return pd.DataFrame(rows | columns).sort_values("row", ignore_index=True)

    def _weights(self) -> Array:
        """Return each row's weight in an overall figure."""
        problem = self.study.problem
        return (task_shares(problem) / np.diff(problem.bounds))[problem.tasks]


class Numbers(Scorer):
    """Scores predicted numbers by R², and judges them by squared error."""

    loss = "squared error"

    def ask(self, model: Any, split: Split, *, in_full: bool) -> Array:
        """Return the predictions. `in_full` adds the ends of their 90% intervals as settings."""
        X, tasks = self.study.queries(split)
        ends = model.predict_interval(X, tasks=tasks).T if in_full else []
        return np.transpose([model.predict(X, tasks=tasks), *ends])[..., None]

    def guess(self, split: Split, *, in_full: bool) -> Array:
        """Return the average. `in_full` adds the range of the known targets."""
        mean, y = super().guess(split, in_full=in_full), self.study.y[split.known]
        ends = [np.full_like(mean, end) for end in (y.min(), y.max())] if in_full else []
        return np.hstack([mean, *ends])

    def judge(self, answers: ByMethod) -> tuple[ByMethod, ByMethod]:
        """Return each row's share of R², and its squared error."""
        y, problem, weights = self.study.y, self.study.problem, self._weights()
        units, spread = np.ones(len(y)), weights @ np.square(y - weights @ y)
        if self.study.apart:  # each task has its own units
            variances = np.array([y[rows].var() for rows in spans(problem.bounds)])
            units, spread = variances[problem.tasks], 1
        losses = {}
        for method, settings in answers.items():
            errors = np.square(settings[..., 0].T - y) / units
            losses[method] = errors[(errors @ weights).argmin() if method in _TUNED else 0]
        return {method: 1 - errors / spread for method, errors in losses.items()}, losses

    def tabulate(self, answers: Array) -> pd.DataFrame:
        """Return each row's prediction and interval."""
        value, low, high = answers[..., 0].T
        return self._table(truth=self.study.y, prediction=value, low=low, high=high)


class Probabilities(Scorer):
    """Scores the classes that probabilities favour, and judges them by log loss."""

    loss = "log loss"

    def __init__(self, study: Study, scoring: str, class_weight: Any) -> None:
        super().__init__(study, scoring)
        self.costs: Array | float = 1.0  # they tilt the decisions afterwards, and not the loss
        if isinstance(class_weight, Mapping):
            self.costs = np.array([class_weight.get(name, 1.0) for name in study.classes])
        elif class_weight is not None:
            self.costs = 1 / np.bincount(study.y)

    def ask(self, model: Any, split: Split, *, in_full: bool) -> Array:
        """Return the probability of each class."""
        X, tasks = self.study.queries(split)
        shares = np.zeros((len(tasks), 1, len(self.study.classes)))
        shares[:, 0, model.classes_] = model.predict_proba(X, tasks=tasks)
        return shares

    def judge(self, answers: ByMethod) -> tuple[ByMethod, ByMethod]:
        """Return each row's score, and its log loss."""
        scores, losses, weights = {}, {}, self._weights()
        for method, settings in answers.items():
            tried = self._adjust(settings) if method in _TUNED else [settings[:, 0]]
            best = min(tried, key=lambda shares: weights @ self._log_losses(shares))
            scores[method], losses[method] = self._score(best * self.costs), self._log_losses(best)
        if self.scoring == "roc_auc":  # folds' priors differ by accident
            scores["guessing"] = np.full(len(weights), 0.5)
        return scores, losses

    def tabulate(self, answers: Array) -> pd.DataFrame:
        """Return each row's predicted class and its probability."""
        names, winners = self.study.classes, (answers[:, 0] * self.costs).argmax(axis=1)
        chances = answers[np.arange(len(winners)), 0, winners]
        return self._table(
            truth=names[self.study.y], prediction=names[winners], probability=chances
        )

    def _adjust(self, settings: Array) -> Iterator[Array]:
        """Yield a rival's predictions as they are, kept to each task's classes, and less sure."""
        y, tasks, folds = self.study.y, self.study.problem.tasks, self.study.folds
        seen = np.zeros_like(self.study.targets, bool)
        for fold in np.unique(folds):
            marks = np.zeros((tasks.max() + 1, seen.shape[1]), bool)
            marks[tasks[folds != fold], y[folds != fold]] = True
            seen[folds == fold] = marks[tasks[folds == fold]]
        for allowed in (seen,) if self.study.apart else (np.ones_like(seen), seen):
            even = allowed / allowed.sum(axis=1, keepdims=True)
            for setting in settings.swapaxes(0, 1):
                shares = setting.clip(min=1e-12) * allowed
                shares /= shares.sum(axis=1, keepdims=True)
                yield from ((1 - doubt) * shares + doubt * even for doubt in _SMOOTHING)

    def _log_losses(self, shares: Array) -> Array:
        return -np.log(shares[np.arange(len(shares)), self.study.y].clip(_FLOOR, 1))

    def _score(self, shares: Array) -> Array:
        if self.scoring == "roc_auc":
            return _place_in_tasks(self.study, shares / shares.sum(axis=1, keepdims=True))
        best = shares >= shares.max(axis=1, keepdims=True) * (1 - 1e-12)  # ties share the mark
        return best[np.arange(len(best)), self.study.y] / best.sum(axis=1)


class Votes(Scorer):
    """Scores the votes of neighbours. Their shares are too coarse for a loss."""

    def ask(self, model: Any, split: Split, *, in_full: bool) -> Matrix:
        """Return each class's share of the vote, as a sparse matrix: classes may be many."""
        (X, tasks), parts = self.study.queries(split), []
        for block in blocks(len(tasks), len(model.classes_)):
            rows = take_rows(X, np.arange(block.start, block.stop))
            parts.append(sparse.csr_array(model.predict_proba(rows, tasks=tasks[block])))
        shares = sparse.vstack(parts, "csr")
        shape = len(tasks), len(self.study.classes)
        return sparse.csr_array((shares.data, model.classes_[shares.indices], shares.indptr), shape)

    def judge(self, answers: ByMethod) -> tuple[ByMethod, None]:
        """Return each row's score."""
        scores = {method: self._score(shares) for method, shares in answers.items()}
        return scores | {"guessing": score_by_chance(self.study, self.scoring)}, None

    def tabulate(self, answers: Matrix) -> pd.DataFrame:
        """Return each row's winning class and its share."""
        names, winners = self.study.classes, answers.argmax(axis=1)
        chances = answers[np.arange(len(winners)), winners]
        return self._table(
            truth=names[self.study.y], prediction=names[winners], probability=chances
        )

    def _score(self, shares: Matrix) -> Array:
        if self.scoring != "roc_auc":
            return (shares.argmax(axis=1) == self.study.y).astype(float)
        even = shares.copy()
        even.data = even.data.round(12)  # the winner of a tie leads by a rounding error
        return _place_in_tasks(self.study, even)


class Retrieval(Scorer):
    """Scores a search by whether it finds rows of the query's class: "recall@10", or "map@r"."""

    def ask(self, model: Any, split: Split, *, in_full: bool) -> Array:
        """Return each row's score."""
        y, owners = self.study.y, self.study.problem.tasks
        scores, cutoff = np.empty(len(split.asked)), self.scoring.partition("@")[2]
        for task, places in rows_by_code(owners[split.asked]):
            own = y[split.known[owners[split.known] == task]]
            sizes = np.bincount(own, minlength=y.max() + 1)
            depth = min(int(sizes.max() if cutoff == "r" else cutoff), len(own))
            for block in blocks(len(places), depth):
                asked = split.asked[places[block]]
                X, tasks = self.study.queries(split._replace(asked=asked))
                found = model.kneighbors(X, depth, return_distance=False, tasks=tasks)
                hits = (y[split.known[found]] == y[asked, None]) & (found >= 0)
                scores[places[block]] = (
                    average_precisions(hits, sizes[y[asked]]) if cutoff == "r" else hits.any(axis=1)
                )
        return scores

    def guess(self, split: Split, *, in_full: bool) -> Array:
        """Return the scores of rows that are drawn at random."""
        return score_by_chance(self.study, self.scoring)[split.asked]

    def judge(self, answers: ByMethod) -> tuple[ByMethod, None]:
        """Return the answers, which are scores already."""
        return answers | {"guessing": score_by_chance(self.study, self.scoring)}, None


def average_precisions(hits: Array, n_relevant: Array) -> Array:
    """Return each query's average precision over its first R results, R its class's size."""
    ranks = np.arange(1, hits.shape[1] + 1)
    precisions = hits * np.cumsum(hits, axis=1) / ranks * (ranks <= n_relevant[:, None])
    return precisions.sum(axis=1) / np.maximum(n_relevant, 1)


def score_by_chance(study: Study, scoring: str) -> Array:
    """Return the score that each row expects from a guess that sees no column."""
    tasks = spans(study.problem.bounds)
    return np.concatenate([_score_task_by_chance(study.y[rows], scoring) for rows in tasks])


def _score_task_by_chance(labels: Array, scoring: str) -> Array:
    _, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
    share = (counts[labels] - 1) / (len(labels) - 1)  # of the other rows, in its class
    if scoring == "accuracy":
        commonest = counts == counts.max()
        return commonest[labels] / commonest.sum()
    if scoring.startswith("recall@"):
        return 1 - (1 - share) ** int(scoring.removeprefix("recall@"))
    if scoring == "map@r":  # at rank i a hit has the precision (1 + (i - 1) share) / i
        depth = np.maximum(counts[labels] - 1, 1)
        harmonic = np.cumsum(1 / np.arange(1, depth.max() + 1))[depth - 1]
        return share * (share + (1 - share) * harmonic / depth)
    return np.full(len(labels), 0.5 if scoring == "roc_auc" else 1 / len(counts))


def _place_in_tasks(study: Study, shares: Matrix) -> Array:
    tasks = spans(study.problem.bounds)
    return np.concatenate([placements(shares[rows], study.y[rows]) for rows in tasks])
