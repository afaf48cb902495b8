"""AutoMetric: the default choice."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import compress, islice
from math import ceil, inf
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from mtml.compute.arrays import Array, Table
from mtml.compute.clock import now, until
from mtml.constraints.folds import Fold, make_folds, sample
from mtml.constraints.problem import Problem
from mtml.constraints.shared_labels import labels_are_shared
from mtml.core.fit import Diagnostic, Fit
from mtml.core.form import MetricForm
from mtml.core.options import Seed, make_generator
from mtml.core.state import with_options
from mtml.fitting.blending import add_forms, ask, cut_to_rank
from mtml.fitting.progress import progress
from mtml.fitting.validation import Outcome, Trial
from mtml.learners.auto.candidates import (
    Recipe,
    affordable_sizes,
    dense_if_narrow,
    make_candidates,
    make_scalings,
    scale_rows,
)
from mtml.learners.base import Capabilities, Learner, solve, train
from mtml.solvers.soft_neighbors import fit_blend

_SAMPLE_ROWS, _SAMPLE_TASKS = 3000, 40
_ENOUGH_ROWS, _ENOUGH_PER_TASK = 700, 125  # held out, to settle a few weights a task
_SPREAD, _TASK_SPREAD = 1.1, 1.2  # of the Gaussian priors on the log weights
_EUCLIDEAN_HANDICAP = 1.5  # it helps the soft score more often than it helps a vote
_SCALING_EVIDENCE = 2.0  # in units of the log loss, to prefer a scaling to the columns as given
_SMALLEST_SHARE = 0.03
_SCALING_END, _SELECTION_END, _FITTING_END = 0.15, 0.45, 0.9  # as shares of a time budget
_UNVALIDATED = Diagnostic(
    "AutoMetric could hold out nothing to validate on, so its blend is a default one. A task "
    "needs more than one group, and repeated labels or more constraints.",
    ConvergenceWarning,
)


@with_options
class AutoMetric(Learner):
    """Blend several metrics, with weights that cross-validation finds for each task.

    The candidates run from sharing nothing to pooling everything: boosting, discriminants with
    more and less shrinkage, sparse column weights and Euclidean distance. Their weights maximise
    a smooth nearest-neighbour score on held-out rows, and each task's are shrunk towards the
    common ones. Columns in mixed units are rescaled where that scores better. Selection uses at
    most 3,000 rows from 40 tasks; the final fits use everything.

    Parameters
    ----------
    time_budget : float, default=None
        Seconds to aim for. Folds are dropped, solvers stopped early and final fits made on samples
        to keep to it, so the result then depends on the machine. The quickest candidate
        that learns always runs, on one fold and then on the final rows.
    cv : int, default=5
        The number of folds. Labelled data stops after two or more of them, once 700 rows, and
        125 a task, have been held out.
    n_jobs : int, default=None
        The fits to run at once, in other processes; -1 uses all cores. By default they share
        this process's threads, and with 1 they use one thread. It does not change the result.

    Attributes
    ----------
    n_iter_ : int
        The number of folds that were used.
    blend_ : dict of str to float
        Each chosen candidate's share of the metric, averaged over tasks, largest first.
    task_blends_ : dict
        The same for each task that had labels or constraints at fit.
    scaling_ : {"as given", "standardized", "largest columns shrunk"}
    shared_labels_ : bool
        Whether the pooled candidates compared rows of different tasks.

    Examples
    --------
    >>> import mtml
    >>> X, y, tasks = mtml.datasets.make_tasks(random_state=0)
    >>> metric = mtml.AutoMetric(random_state=0).fit(X, y, tasks=tasks)
    >>> round(sum(metric.blend_.values()), 6)
    1.0
    """

    __metadata_request__fit: ClassVar = {"groups": True}
    _can = Capabilities(
        method="auto",
        sparse=True,
        comparisons=("triplets", "pairs"),
        takes_any_units=True,
        draws_rows=True,
    )

    time_budget: float | None = None
    cv: int = 5
    n_components: int | None = None
    n_jobs: int | None = None
    random_state: Seed = None
    verbose: bool | str = False

    def fit(self, X: Table, y: Any = None, *, tasks: Any = None, groups: Any = None) -> Self:
        """Choose and learn the metrics from class labels.

        Parameters
        ----------
        X, y, tasks
            As for any learner.
        groups : array-like of shape (n_rows,), optional
            Rows with the same value stay in one fold: those of one patient, say.

        Returns
        -------
        self
        """
        train(self, X, y, tasks, groups=groups)
        return self

    def _solve(self, problem: Problem, start: Fit | None) -> Fit:
        started, budget = now(), self.time_budget or inf
        memo, problem = problem.memo, dense_if_narrow(problem)
        if start is not None:
            return Fit(problem.names, self._assemble(start.memory, problem))
        if problem.comparisons.pairs is not None and not isinstance(problem.X, np.ndarray):
            raise TypeError(
                "AutoMetric cannot learn sparse rows from pairs. Use X.toarray(), or triplets."
            )
        rng = make_generator(self.random_state)
        seed = int(rng.integers(2**31))
        shared = problem.labels is not None and labels_are_shared(problem, self.shared_labels)
        learners = make_candidates(problem, shared, seed)
        with progress("Choosing a metric", self.cv + 1, self.verbose) as tick:
            part = sample(problem, _SAMPLE_ROWS, _SAMPLE_TASKS, rng).compact()
            end = started + _SCALING_END * budget
            scaling, scales = self._choose_scaling(part, learners, seed, end)
            part, outcomes = scale_rows(part, scales), []
            for outcome in self._validate(part, learners, seed, started + _SELECTION_END * budget):
                outcomes.append(outcome)
                tick()
            recipe, seconds = _recipe(outcomes, part, learners, scales, seed)
            rates = seconds / (part.size * (1 - 1 / self.cv))
            sizes = affordable_sizes(rates, problem.size, started + budget - now())
            form = self._assemble(recipe, problem, sizes, started + _FITTING_END * budget)
            tick()
        if len(outcomes) >= self._n_folds(part) and outcomes[0].verdict.forms:
            # The neighbour classifier tunes itself on these, and so needs no fits of its own.
            memo[self] = part, _blended(recipe, [*learners], part, outcomes, self.n_components)
        names, shares = problem.names.tolist(), recipe.weights_for(problem.names)[:-1]
        shares = shares / shares.sum(axis=1, keepdims=True)
        attributes = {
            "n_iter_": len(outcomes),
            "blend_": recipe.by_name(shares.mean(axis=0)),
            "task_blends_": dict(zip(names, map(recipe.by_name, shares), strict=True)),
            "scaling_": scaling,
            "shared_labels_": shared,
        }
        # The candidates stop early by design, so their own diagnostics say nothing to a user.
        diagnostics = () if any(o.verdict.questions for o in outcomes) else (_UNVALIDATED,)
        return Fit(problem.names, form, attributes, recipe, diagnostics=diagnostics)

    def _forget(self, fit: Fit, code: int) -> Fit:
        def others(by_task: dict[Any, Any]) -> dict[Any, Any]:
            return {task: value for task, value in by_task.items() if task != name}

        name = fit.tasks.tolist()[code]
        return replace(
            fit.without_task(code),
            attributes=fit.attributes | {"task_blends_": others(fit.attributes["task_blends_"])},
            memory=replace(fit.memory, weights=others(fit.memory.weights)),
        )

    def _settled(self, fit: Fit, problem: Problem) -> tuple[Learner, Fit | None]:
        return self, fit

    def _n_folds(self, problem: Problem) -> int:
        """Return how many of the folds hold out enough to choose on."""
        if problem.labels is None or problem.units is not None:  # these carry less than a row each
            return self.cv
        enough = max(_ENOUGH_ROWS, _ENOUGH_PER_TASK * problem.n_tasks)
        return min(self.cv, max(2, ceil(self.cv * enough / problem.originals.sum())))

    def _validate(
        self,
        problem: Problem,
        learners: dict[str, Learner],
        seed: int,
        deadline: float = inf,
        n_folds: int | None = None,
    ) -> Iterator[Outcome]:
        """Return the questions that each fold asks of the learners, as far as time allows."""
        solvers = [partial(solve, learner) for learner in learners.values()]
        trial = Trial(solvers, ask, at_least=2 if "Euclidean" in learners else 1)
        n_folds = self._n_folds(problem) if n_folds is None else n_folds
        folds = islice(make_folds(problem, self.cv, np.random.default_rng(seed)), n_folds)
        if deadline < inf:
            return trial.run_until(deadline, problem, folds)
        n_jobs = self.n_jobs if self.time_budget is None else 1  # workers would not see the limit
        return trial.run(problem, folds, n_jobs, threads=True)

    def _choose_scaling(
        self, problem: Problem, learners: dict[str, Learner], seed: int, deadline: float
    ) -> tuple[str, Array | None]:
        scalings = make_scalings(problem.thinned(_SAMPLE_ROWS))
        if len(scalings) == 1:
            return "as given", None
        quick = {name: learner for name, learner in learners.items() if "LDA" in name}
        quick = quick or {name: it for name, it in learners.items() if "multitask" in name}

        # The first scaling finds what there is time for, and the others repeat just that.
        each = (deadline - (started := now())) / len(scalings)
        first = list(self._validate(problem, quick, seed, started + each))
        if now() > deadline and "Euclidean" in learners:  # even one fit for each is too slow
            quick = {"Euclidean": learners["Euclidean"]}
            first = list(self._validate(problem, quick, seed, n_folds=1))
        quick = dict(islice(quick.items(), len(first[0].seconds) if first else None))
        losses = {"as given": _blend(first, problem, quick)[1]}
        for name, scales in islice(scalings.items(), 1, None):
            with until(now() + each):
                folds = self._validate(scale_rows(problem, scales), quick, seed, n_folds=len(first))
                losses[name] = _blend(folds, problem, quick)[1] + _SCALING_EVIDENCE
        best = min(losses, key=losses.__getitem__)
        return best, scalings[best]

    def _assemble(
        self, recipe: Recipe, problem: Problem, sizes: Array | None = None, end: float = inf
    ) -> MetricForm:
        return cut_to_rank(recipe.fit(problem, self.n_jobs, sizes, end), problem, self.n_components)


def _blended(
    recipe: Recipe, names: list[str], problem: Problem, outcomes: list[Outcome], rank: int | None
) -> Iterator[tuple[Fold, MetricForm]]:
    """Yield each fold with the recipe's blend of the fits that selection made to it."""
    for _, known, held_out, forms in (outcome.verdict for outcome in outcomes):
        fold = Fold.of(problem, known, held_out)
        chosen = [forms[names.index(name)] for name in recipe.learners]
        form = add_forms(chosen, recipe.weights_for(fold.train.names))
        yield fold, cut_to_rank(form, fold.train, rank)


def _recipe(
    outcomes: list[Outcome],
    problem: Problem,
    learners: dict[str, Learner],
    scales: Array | None,
    seed: int,
) -> tuple[Recipe, Array]:
    """Return the best blend, and the seconds that each of its learners took on a fold."""
    seconds = outcomes[-1].seconds if outcomes else np.zeros(len(learners))
    learners = dict(list(learners.items())[: len(seconds)])
    weights = _blend(outcomes, problem, learners)[0][:, : len(learners)]
    weights *= weights >= _SMALLEST_SHARE * weights.sum(axis=1, keepdims=True)
    weights /= weights.sum(axis=1, keepdims=True)
    used = weights.sum(axis=0) > 0
    chosen = dict(compress(learners.items(), used))
    by_task = dict(zip(problem.names, weights[:-1, used], strict=True))
    return Recipe(scales, chosen, by_task, weights[-1, used], seed), seconds[used]


def _blend(
    outcomes: Iterable[Outcome], problem: Problem, learners: dict[str, Learner]
) -> tuple[Array, float]:
    questions = [question for outcome in outcomes for question in outcome.verdict.questions]
    is_euclidean = np.array([name == "Euclidean" for name in learners])
    prior = np.log(4 / len(learners)) - _EUCLIDEAN_HANDICAP * is_euclidean
    if problem.comparisons.pairs is not None:
        prior = np.append(prior, 0)  # the pairs' threshold
    return fit_blend(questions, problem.n_tasks, prior, _SPREAD, _TASK_SPREAD)
