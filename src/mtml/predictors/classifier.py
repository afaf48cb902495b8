"""AutoClassifier."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin

from mtml.columns.checks.findings import Finding
from mtml.columns.checks.table import check_predictions
from mtml.compute.arrays import Array, Table, thinned
from mtml.core.options import SHARE
from mtml.core.snapshots import on_snapshot
from mtml.core.state import with_options
from mtml.core.tasks import accuracy, encode, present_codes
from mtml.core.text import quote
from mtml.exceptions import UninformativeTaskWarning, warn
from mtml.neighbors.index import NeighborIndex
from mtml.neighbors.privacy import private_classes
from mtml.predictors.base import AutoPredictor
from mtml.predictors.calibration import Guesses, fit_odds, log_odds, softmax
from mtml.predictors.confidence import Verdicts
from mtml.predictors.docstrings import document_predictor
from mtml.predictors.ensemble import Batch, Ensemble
from mtml.predictors.panel import Panel
from mtml.predictors.routing import where_the_rows_are
from mtml.predictors.solving import HeldOut, unit_totals

_DOUBT = 1e-6  # the probability that is spread evenly over a task's classes
_CALIBRATION_ENTRIES = 2**19


@document_predictor
@with_options
class AutoClassifier(ClassifierMixin, AutoPredictor):
    """Predict classes from a raw table of related tasks with few labels each.

    It needs no preprocessing and no tuning. It learns which columns matter and how much the tasks
    have in common, gives calibrated probabilities, and explains each prediction by similar rows.
    Tasks may have the same classes or different ones.

    Parameters
    ----------
    {options}
    class_weight : "balanced" or mapping, default=None
        How much a mistake on each class costs; the probabilities are tilted to match. "balanced"
        makes all classes count the same.

    Attributes
    ----------
    {attributes}
    classes_ : ndarray of shape (n_classes,)

    Examples
    --------
    >>> import mtml
    >>> X, y, tasks = mtml.datasets.make_tasks(random_state=0)
    >>> model = mtml.AutoClassifier().fit(X, y, tasks=tasks)
    >>> model.predict_proba(X[:4], tasks=0).shape
    (4, 3)
    """

    __metadata_request__predict_proba: ClassVar = {"tasks": True}

    class_weight: str | Mapping[Hashable, float] | None = None

    @on_snapshot
    @where_the_rows_are
    def predict(self, X: Table, *, tasks: Any = None, min_confidence: float = 0) -> Array:
        """Return each row's most probable class, or None for "unknown".

        Parameters
        ----------
        X : data frame or array of shape (n_rows, n_columns)
        tasks : array-like of shape (n_rows,) or one task, optional
        min_confidence : float, default=0
            A row whose `confidence` is below this gets None; see `confidence_threshold`. So does,
            with a warning, a row whose task has no rows that it may use.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        SHARE.check("min_confidence", min_confidence)
        model, answered, batches = self._ask(X, tasks)
        winners = np.zeros(len(answered), np.intp)

        def answer(batch: Batch) -> None:
            classes, shares, _ = self._probabilities(model, batch)
            winners[batch.asked] = classes[shares.argmax(axis=1)]
            if min_confidence:
                answered[batch.asked] = self._confidence(model, batch) >= min_confidence

        self._for_each(answer, batches)
        if answered.all() and not min_confidence:
            return self.classes_[winners]
        return np.where(answered, self.classes_.astype(object)[winners], None)  # type: ignore[call-overload]

    @on_snapshot
    @where_the_rows_are
    def predict_proba(self, X: Table, *, tasks: Any = None) -> Array:
        """Return each class's probability.

        Parameters
        ----------
        X : data frame or array of shape (n_rows, n_columns)
        tasks : array-like of shape (n_rows,) or one task, optional

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            Columns follow `classes_`. A class that belongs to other tasks gets 0, and no other
            does. A task that has no rows and may use none gets zeros, with a warning.
        """
        model, answered, batches = self._ask(X, tasks)
        probabilities = np.zeros((len(answered), len(self.classes_)))

        def answer(batch: Batch) -> None:
            classes, shares, _ = self._probabilities(model, batch)
            probabilities[np.ix_(batch.asked, classes)] = shares

        self._for_each(answer, batches)
        return probabilities

    @on_snapshot
    def score(self, X: Table, y: Any, sample_weight: Any = None, *, tasks: Any = None) -> float:
        """Return the share of rows that are classified correctly.

        Parameters
        ----------
        X, y, sample_weight, tasks
            As for `fit`.

        Returns
        -------
        float
        """
        rows, predicted = self._read_scored(X, y, tasks, sample_weight)
        return accuracy(rows.y, predicted, self.classes_, rows.weights)

    def _answer_type(self, method: str, min_confidence: float) -> tuple[list[Any] | None, Any]:
        if method == "predict_proba":
            return list(self.classes_), np.float64
        homes = self._ensemble.homes[: None if self.handle_unknown == "shared" else -1]
        return (
            None,
            object if min_confidence or homes.min() < 0 else self.classes_.dtype,
        )  # for None

    def _probabilities(self, model: Ensemble, batch: Batch) -> tuple[Array, Array, Array]:
        """Return the classes that a batch may have, their probabilities and posterior means."""
        panel, counts = model.panels[batch.panel], model.counts(batch.panel, batch.tasks)
        classes, means = model.targets_of(panel.columns), model.mean(batch)
        known = model.familiarity(batch.tasks)
        odds = np.c_[known, 1 - known] @ self._calibration
        scores = log_odds(odds, means, counts, panel.offset)
        allowed = (counts > 0) | ~self._private(model, batch.panel)
        allowed[~allowed.any(axis=1)] = True  # such a row gets no answer
        shares = softmax(np.where(allowed, scores + self._costs(model, panel), -np.inf))
        shares = (1 - _DOUBT) * shares + _DOUBT / allowed.sum(axis=1, keepdims=True)
        return classes, shares * allowed, means

    def _private(self, model: Ensemble, number: int) -> Array:
        """Mark the classes of a panel that a task is given only if its own rows have them."""
        if self.shared_labels is True:
            return np.zeros(len(model.panels[number].columns), bool)
        return model.private(number)

    def _answered(self, model: Ensemble, codes: Array) -> Array:
        answered = super()._answered(model, codes)
        for task in present_codes(codes[answered]):
            number = model.homes[task]
            if self._private(model, number).all():
                answered[codes == task] = model.counts(number, np.array([task])).any()
        return answered

    def _strengths(self, model: Ensemble, batch: Batch) -> Array:
        return _support(model, *self._probabilities(model, batch)[1:])

    def _doubts(self, model: Ensemble, batch: Batch) -> Array:
        shares = np.sort(self._probabilities(model, batch)[1], axis=1)
        if shares.shape[1] == 1:  # only a row unlike the known ones can bring a second class
            return 1 - self._confidence(model, batch)
        return 1 - shares[:, -1] + shares[:, -2]

    def _verdicts(
        self, model: Ensemble, number: int, held_out: HeldOut, calibration: Array
    ) -> Verdicts:
        panel = model.panels[number]
        guesses, rows = _guesses(model, number, held_out)
        odds = log_odds(calibration, *guesses[:3])
        shares, found = softmax(odds + self._costs(model, panel)), np.zeros((3, len(held_out.mean)))
        right = guesses.truth[np.arange(len(rows)), shares.argmax(axis=1)]
        found[:, rows] = _support(model, shares, guesses.means), right, np.ones(len(rows))
        return Verdicts(*found)

    def _costs(self, model: Ensemble, panel: Panel) -> Array:
        """Return the logarithm of what each of a panel's classes is worth."""
        if self.class_weight is None:
            return np.zeros(len(panel.columns))
        if isinstance(self.class_weight, str):
            return -np.log(panel.offset)
        assert model.index.classes is not None
        names = model.index.classes[model.targets_of(panel.columns)]
        return np.log(np.clip([self.class_weight.get(name, 1.0) for name in names], 1e-300, None))

    def _with_targets(self, index: NeighborIndex, y: Array) -> NeighborIndex:
        classes, labels = encode(y, "y", len(y))
        cells = np.unique(index.codes * len(classes) + labels)
        n_cells = len(cells)
        if n_cells == len(index.tasks) and (len(classes) == 1 or n_cells < len(y)):
            raise ValueError(
                "There is nothing to learn from: no task has two classes (each has only one class)."
            )
        if len(classes) == len(y):
            raise ValueError("There is nothing to learn from: no label occurs twice.")
        named = set() if isinstance(self.class_weight, str) else set(self.class_weight or ())
        # A fold may lack a class, so a stranger is a mistake only if some class is also left out.
        if (strangers := named - set(classes)) and not named >= set(classes):
            raise ValueError(
                f"class_weight names {quote(strangers)}, but the classes are {quote(classes)}."
            )
        sizes, kinds = np.bincount(index.codes), np.bincount(cells // len(classes))
        if self._checks and (thin := (kinds == 1) | (sizes <= 2)).any():
            warn(
                f"Task {quote(index.tasks[thin])} has one class or only two rows, so it says "
                "little about what tells classes apart, and relies on what the others share.",
                UninformativeTaskWarning,
            )
        return replace(index, classes=classes, labels=labels)

    def _shares(self, index: NeighborIndex) -> bool:
        overlap = not private_classes(index.codes, index.targets, index.targets.max() + 1).all()
        stated = len(index.tasks) == 1 or {self.shared_labels, self.borrow_neighbors} != {"auto"}
        return super()._shares(index) and (overlap or stated)

    def _calibrate(self, model: Ensemble, scores: list[list[HeldOut]]) -> list[Array]:
        known, new = [], []
        for number, (by_case, *by_task) in enumerate(scores):
            known.append(_guesses(model, number, by_case)[0])
            new += [_guesses(model, number, found, by_task=True)[0] for found in by_task]
        odds = fit_odds(known)
        return [odds, fit_odds(new) if new else odds]

    def _check_held_out(self, model: Ensemble, scores: list[list[HeldOut]]) -> list[Finding]:
        if self.class_weight is not None:  # the user has said what each class is worth
            return []
        truth, predicted = [], []
        for number, (panel, (by_case, *_)) in enumerate(zip(model.panels, scores, strict=True)):
            guesses, _ = _guesses(model, number, by_case)
            classes = model.targets_of(panel.columns)
            odds = log_odds(self._calibration[0], *guesses[:3])
            truth.append(classes[guesses.truth.argmax(axis=1)])
            predicted.append(classes[odds.argmax(axis=1)])
        return check_predictions(*(self.classes_[np.concatenate(p)] for p in (truth, predicted)))


def _support(model: Ensemble, shares: Array, means: Array) -> Array:
    """Return each winner's probability; for embeddings its posterior mean.

    That mean fades where no class is near, as for a text on another topic; probabilities cannot.
    """
    return (means if model.features.angular else shares)[
        np.arange(len(means)), shares.argmax(axis=1)
    ]


def _guesses(
    model: Ensemble, number: int, held_out: HeldOut, by_task: bool = False
) -> tuple[Guesses, Array]:
    """Return a sample of a panel's scored cases, as they look when held out, and which they are."""
    panel, groups = model.panels[number], model.units
    cases = panel.scored
    y, tasks, weights = model.targets_of(cases), model.tasks_of(cases), model.cases.weights[cases]
    units = tasks if by_task else cases if groups is None else groups[cases]
    rows = thinned(np.arange(len(cases)), max(_CALIBRATION_ENTRIES // len(panel.columns), 1000))
    # A class that is left out whole cannot be guessed, and says nothing about the others.
    n_units = np.bincount(np.unique(np.c_[y, units], axis=0)[:, 0])
    rows = rows[n_units[y[rows]] > 1]
    truth = model.columns_of(cases, panel.columns)
    removed = unit_totals(truth * weights[:, None], units * (tasks.max() + 1) + tasks)[rows]
    counts = (model.counts(number, tasks[rows]) - removed) * (not by_task)
    counts[counts < 1e-9 * (1 + removed)] = 0  # rounding
    prior = np.broadcast_to(panel.offset, counts.shape)
    return Guesses(held_out.mean[rows], counts, prior, truth[rows], weights[rows]), rows
