"""What `compare` asks a fitted model of held-out rows, and how it scores the answers."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from mtml.compute.arrays import Array, Matrix, blocks, rows_by_code, spans
from mtml.core.inputs import take_rows
from mtml.report.scores import MAE, RMSE, split_by_value
from mtml.selection.baselines import NAIVE, ORDINARY, guess
from mtml.selection.scoring import placements
from mtml.selection.study import Scored, Split, Study, task_shares

ByMethod = dict[str, Array]

_FLOOR = 1e-3  # on the true class's probability, so that one row cannot decide a verdict
_SMOOTHING = (0, 0.03, 0.15)
_TUNED = ("pooled", *ORDINARY, *NAIVE)  # these rivals get their best setting, in hindsight
_BANDS, _BAND_ROWS = 4, 20


class Judged(NamedTuple):
    """By method, each scored row's score, any loss, and further measures by their names."""

    scores: ByMethod
    losses: ByMethod | None = None
    measures: Mapping[str, ByMethod] = {}
    tables: Mapping[str, Any] = {}  # the fields of a `Comparison` that hold the answers themselves


class Scorer:
    """Takes answers from fitted models, and gives each row a score and perhaps a loss.

    Answers have a first axis of rows: to judge, the scored ones. Those of a scorer with a `loss`
    have the shape (rows, settings, targets' columns), as the ordinary models' have.
    """

    loss: str | None = None

    def __init__(self, study: Study, scoring: str) -> None:
        self.study, self.scored, self.scoring = study, study.scored, scoring

    def ask(self, model: Any, split: Split, *, in_full: bool) -> Matrix:
        """Return a fitted model's answers. `in_full` adds what only the tables need."""
        raise NotImplementedError

    def guess(self, split: Split, *, in_full: bool) -> Matrix:
        """Return the answers of a model whose rows are too few to learn from."""
        return guess(self.study, split)[:, :1]

    def judge(self, answers: ByMethod) -> Judged:
        """Return each method's score for each row, and any losses."""
        raise NotImplementedError

    def _frame(self, values: Any, columns: Any = None) -> pd.DataFrame:
        """Return values of the scored rows in the user's order."""
        positions = pd.Index(self.study.positions[self.scored.rows], name="row")
        return pd.DataFrame(values, positions, columns).sort_index()

    def _table(self, truth: Array, prediction: Array, **columns: Array) -> pd.DataFrame:
        problem, history = self.scored.problem, self.study.history
        rows = {"task": problem.names[problem.tasks]}
        if history is not None:
            rows["time"] = history.clock.show(history.clock.times[problem.rows])
        return self._frame(
            rows | {"truth": truth, "prediction": prediction} | columns
        ).reset_index()

    def _class_table(self, shares: Matrix, winners: Array) -> pd.DataFrame:
        names, chances = self.study.classes, shares[np.arange(len(winners)), winners]
        return self._table(names[self.scored.y], names[winners], probability=chances)

    def _weights(self) -> Array:
        """Return each row's weight in an overall figure."""
        problem = self.scored.problem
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

    def judge(self, answers: ByMethod) -> Judged:
        """Return each row's share of R², its squared error, and its errors in the user's units."""
        y, weights, units = self.scored.y, self._weights(), self._units()
        spread = 1 if self.study.apart else weights @ np.square(y - weights @ y) or 1
        chosen = self._choose(answers)
        errors = {method: np.abs(values - y) for method, values in chosen.items()}
        squares = {method: np.square(sizes) for method, sizes in errors.items()}
        losses = {method: values / units for method, values in squares.items()}
        scores = {method: 1 - values / spread for method, values in losses.items()}
        value, low, high = answers["multitask"][..., 0].T
        inside, problem = (low <= y) & (y <= high), self.scored.problem
        by_task = [float(inside[rows].mean()) for rows in spans(problem.bounds)]
        tables = {
            "predictions": self._table(y, value, low=low, high=high),
            "method_predictions": self._frame(chosen),
            "coverage": dict(zip(problem.names.tolist(), by_task, strict=True)),
            # Bands of the truth would show misses at both ends even for perfect intervals.
            "coverage_by_size": [
                (float(value[it].min()), float(value[it].max()), len(it), float(inside[it].mean()))
                for it in split_by_value(value, _BANDS, _BAND_ROWS)
            ],
        }
        return Judged(scores, losses, {MAE: errors, RMSE: squares}, tables)

    def _units(self) -> Array:
        """Return what each row's squared error is measured against."""
        study = self.study
        if not study.apart:
            return np.ones(len(self.scored.y))
        variances = np.array([study.y[rows].var() or 1 for rows in spans(study.problem.bounds)])
        return variances[study.problem.tasks[self.scored.rows]]

    def _choose(self, answers: ByMethod) -> ByMethod:
        """Return each method's predictions, at the one setting that counts."""
        chosen, weights = {}, self._weights() / self._units()
        for method, settings in answers.items():
            losses = weights @ np.square(settings[..., 0] - self.scored.y[:, None])
            chosen[method] = settings[:, losses.argmin() if method in _TUNED else 0, 0]
        return chosen


class Probabilities(Scorer):
    """Scores the classes that probabilities favour, and judges them by a proper loss."""

    def __init__(self, study: Study, scoring: str, class_weight: Any) -> None:
        super().__init__(study, scoring)
        self.loss = "ranked probability score" if study.ordered else "log loss"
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

    def judge(self, answers: ByMethod) -> Judged:
        """Return each row's score and loss, and for ordered classes how far off it is."""
        chosen, y = self._choose(answers), self.scored.y
        scores = {method: self._score(shares * self.costs) for method, shares in chosen.items()}
        losses = {method: self._losses(shares) for method, shares in chosen.items()}
        if self.scoring == "roc_auc":  # folds' priors differ by accident
            scores["guessing"] = np.full(len(y), 0.5)
        winners = {method: (it * self.costs).argmax(axis=1) for method, it in chosen.items()}
        off = {method: np.abs(it - y) for method, it in winners.items()}
        tables = {
            "predictions": self._class_table(chosen["multitask"], winners["multitask"]),
            "probabilities": {k: self._frame(it, self.study.classes) for k, it in chosen.items()},
        }
        return Judged(scores, losses, {"classes off": off} if self.study.ordered else {}, tables)

    def _choose(self, answers: ByMethod) -> ByMethod:
        """Return each method's probabilities, at the one setting that counts."""
        weights = self._weights()
        return {
            method: min(self._adjust(settings), key=lambda it: weights @ self._losses(it))
            if method in _TUNED
            else settings[:, 0]
            for method, settings in answers.items()
        }

    def _adjust(self, settings: Array) -> Iterator[Array]:
        """Yield a rival's predictions as they are, kept to each task's classes, and less sure."""
        y, tasks = self.study.y, self.study.problem.tasks
        seen = np.zeros_like(self.study.targets, bool)
        for known, asked, _ in self.study.splits:
            marks = np.zeros((tasks.max() + 1, seen.shape[1]), bool)
            marks[tasks[known], y[known]] = True
            seen[asked] = marks[tasks[asked]]
        seen = seen[self.scored.rows]
        for allowed in (seen,) if self.study.apart else (np.ones_like(seen), seen):
            even = allowed / allowed.sum(axis=1, keepdims=True)
            for setting in settings.swapaxes(0, 1):
                shares = setting.clip(min=1e-12) * allowed
                shares /= shares.sum(axis=1, keepdims=True)
                yield from ((1 - doubt) * shares + doubt * even for doubt in _SMOOTHING)

    def _losses(self, shares: Array) -> Array:
        if self.study.ordered:  # the mean squared error of the chances of "at most this class"
            misses = shares - self.study.targets[self.scored.rows]
            return np.square(misses.cumsum(axis=1)[:, :-1]).mean(axis=1)
        return -np.log(shares[np.arange(len(shares)), self.scored.y].clip(_FLOOR, 1))

    def _score(self, shares: Array) -> Array:
        if self.scoring == "roc_auc":
            return _place_in_tasks(self.scored, shares / shares.sum(axis=1, keepdims=True))
        best = shares >= shares.max(axis=1, keepdims=True) * (1 - 1e-12)  # ties share the mark
        return best[np.arange(len(best)), self.scored.y] / best.sum(axis=1)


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

    def judge(self, answers: ByMethod) -> Judged:
        """Return each row's score."""
        scores = {method: self._score(shares) for method, shares in answers.items()}
        scores["guessing"] = score_by_chance(self.scored, self.scoring)
        winners = np.ravel(answers["multitask"].argmax(axis=1))  # older SciPy gives a column
        table = self._class_table(answers["multitask"], winners)
        return Judged(scores, tables={"predictions": table})

    def _score(self, shares: Matrix) -> Array:
        if self.scoring != "roc_auc":
            return (np.ravel(shares.argmax(axis=1)) == self.scored.y).astype(float)
        even = shares.copy()
        even.data = even.data.round(12)  # the winner of a tie leads by a rounding error
        return _place_in_tasks(self.scored, even)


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

    def judge(self, answers: ByMethod) -> Judged:
        """Return the answers, which are scores already."""
        return Judged(answers | {"guessing": score_by_chance(self.scored, self.scoring)})


def average_precisions(hits: Array, n_relevant: Array) -> Array:
    """Return each query's average precision over its first R results, R its class's size."""
    ranks = np.arange(1, hits.shape[1] + 1)
    precisions = hits * np.cumsum(hits, axis=1) / ranks * (ranks <= n_relevant[:, None])
    return precisions.sum(axis=1) / np.maximum(n_relevant, 1)


def score_by_chance(study: Study | Scored, scoring: str) -> Array:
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


def _place_in_tasks(study: Scored, shares: Matrix) -> Array:
    tasks = spans(study.problem.bounds)
    return np.concatenate([placements(shares[rows], study.y[rows]) for rows in tasks])
