"""Bayesian multitask metric learning."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from math import inf
from time import perf_counter
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit

from mtml.bayes import active
from mtml.bayes.evidence import (
    answered_keys,
    calibrate,
    is_same,
    make_evidence,
    unrepeated,
)
from mtml.bayes.inference import Engine, infer
from mtml.bayes.likelihood import Evidence, TripletTerm
from mtml.bayes.posterior import Answers, Belief, Posterior, basis_usage
from mtml.bayes.transfer import new_task_weights
from mtml.compute.arrays import Array, Matrix, Table, blocks
from mtml.compute.factors import factorize
from mtml.compute.memory import require_memory
from mtml.compute.rows import fingerprints
from mtml.compute.threads import threads_for
from mtml.constraints.checks import informative_tasks, read_constraints, require_information
from mtml.constraints.problem import Problem
from mtml.core.fit import Fit
from mtml.core.form import MetricForm, TaskMetric
from mtml.core.options import (
    COUNT,
    LEVEL,
    NONE,
    POSITIVE,
    Seed,
    make_generator,
    one_of,
    refuse_endless,
)
from mtml.core.snapshots import atomic_update
from mtml.core.state import with_options
from mtml.core.tasks import SHARED, codes_in
from mtml.fitting.coordinates import centred_blocks
from mtml.fitting.progress import progress
from mtml.learners.base import Capabilities, Learner, quiet, train
from mtml.learners.bayesian.forgetting import without_task
from mtml.learners.bayesian.options import (
    KEPT_OPTIONS,
    make_prior,
    make_projection,
    settings,
    settle,
    standardize,
    unused_options,
)
from mtml.learners.fitted import read_rows, task_code

_CANDIDATES = 4000  # the random questions that are scored


@with_options
class BayesianMultitaskMetric(Learner):
    """Bayesian multitask metric learning, after Rai, Lian and Carin.

    Each task's metric is a sparse positive mix of basis metrics that all tasks share. The metric
    in use is the posterior mean. The posterior also says which tasks are alike, how sure a
    distance is, and what to label next. `metric_draws` and `distance_draws` give its draws.

    Parameters
    ----------
    model : {"auto", "rectified", "paper"}, default="auto"
        "rectified" learns many small bases from random pairs; its chains mix, and its intervals
        and probabilities can be trusted. "paper" is the published model (BMDML), whose chains
        seldom mix on real data. "auto" is "rectified", unless an option marked (paper) is given.
    inference : {"hmc", "slice", "variational"}, default="hmc"
        Hamiltonian Monte Carlo; elliptical slice sampling (paper), which is far slower to mix; or
        a minibatch approximation (paper) for millions of constraints, with too narrow intervals.
    n_bases : int or "auto", default=None
        The bases that tasks choose among. By default twice the number of tasks or of classes,
        from 8 to 64; in the paper's model, 20. "auto" (paper) infers their number by the Indian
        buffet process, and 0 (paper) leaves only the shared basis.
    basis_rank : int or "auto", default=None
        The rank of a basis, at most the number of features. By default 2; in the paper's model,
        50. "auto" (paper) infers it, up to 50, by the multiplicative gamma process.
    likelihood : {"triplets", "pairs", "both"}, default=None
        (paper) What each row's nearest rows are turned into; by default triplets.
        `fit_constraints` uses whatever it is given.
    selection : {"none", "own"} or array of shape (n_tasks, n_bases), default=None
        (paper) Fixes which bases each task uses, in place of `n_bases`. "none" pools the tasks,
        and "own" gives each a basis of its own.
    shared_basis : bool, default=None
        (paper) Whether one more basis is in every task's metric; by default it is. With False and
        `selection="own"`, the tasks are independent.
    concentration : float, default=None
        (paper) About how many bases a task is expected to use; by default 1.
    prior_distance : float, default=None
        The prior mean of a constrained pair's squared distance, where the margin is 1. It sets
        the bases' scale from the data. Smaller values regularise more. By default 8; in the
        paper's model, 4.
    threshold : float, default=None
        Fixes μ, the squared distance at which a pair is as likely similar as not. By default it
        is sampled, with `prior_distance` as its prior median.
    whiten : bool, default=True
        Put the bases' isotropic prior on features that are whitened within classes; the rectified
        model also shrinks the axes along which classes do not differ. With False the prior is on
        the features as given, as in the paper.
    firefly : bool, default=False
        (paper) Sample exactly while visiting few constraints. It needs a table of n_tasks·d⁴/4
        numbers, so it suits few features and many constraints.
    n_chains : int, default=2
    max_iter : int, default=None
        Sweeps per chain, or variational steps (by default 500). Without it, chains run until they
        mix or `time_budget` ends.
    time_budget : float, default=None
        Seconds after which sampling stops, so that the result depends on the machine's speed.
        Without it the limit is a number of sweeps that follows from the problem's size: about a
        minute's worth for two chains, but at least 64; in the paper's model, 64 to 500.
    burn_in : float, default=0.3
        The share of the sweeps that tune the sampler and are discarded. Sweeps that are added
        until the chains mix are all kept.
    batch_size : int, default=512
        The anchor rows, or your own constraints, in a variational step.
    max_draw_megabytes : float, default=64
        Stored draws are thinned to fit this, but each chain keeps at least two. The mean uses
        every sweep.
    n_components : int, default=None
        Cut each mean metric to this rank. Intervals and probabilities describe the uncut metric.
    warm_start : bool, default=False
        Go on from the last fit. On the same data the chains grow by `max_iter` sweeps; on other
        data they burn in again from where they were. Answers from `add_constraints` are kept.
    n_jobs : int, default=None
        The chains to run at once; -1 uses all cores. It does not change the result.
    n_targets, n_impostors : int, default=None
        (paper) The nearest rows of its own class, and of other classes, that each row is compared
        with; by default 3 and 10.

    Attributes
    ----------
    model_ : {"rectified", "paper"}
    n_bases_ : float
        The posterior mean of the number of bases that some task uses, besides the shared one.
    basis_rank_ : float
        The posterior mean of the rank of the bases in use. It varies only with
        `basis_rank="auto"`.
    thresholds_ : ndarray of shape (n_draws,)
        μ in each stored draw. It stays at its prior median if the model has seen no pairs.
    n_iter_ : int
        The sweeps, or steps, of the last run.
    task_similarity_ : ndarray of shape (n_tasks, n_tasks)
        The posterior mean of the cosine between two tasks' whitened matrices, from 0 to 1.
    basis_usage_ : ndarray of shape (n_tasks, 1 + n_bases)
        The share of each fitted task's metric that each basis supplies, the shared one first.
        Bases have no fixed order, so this describes the first chain only. The rectified model has
        no shared basis, so its first column is zero.
    r_hat_, effective_sample_size_ : float or None
        The worst over `traces_`; None for variational inference. The size is at most the
        number of stored draws.
    n_divergences_ : int or None
        The trajectories after burn-in whose energy blew up; None if a model file has no count.
    traces_ : dict of str to ndarray of shape (n_chains, n_sweeps)
        The log trace of every task's matrix, and the log squared distance of a few of its pairs.
    """

    __metadata_request__fit: ClassVar = {"task_descriptors": True}
    _can = Capabilities(
        method="bayes",
        descriptors=True,
        comparisons=("triplets", "pairs"),
        takes_idle_tasks=True,
        draws_rows=True,
        matrices=(6, 25),
    )

    _most: ClassVar = {"max_iter": 10**7, "n_bases": 10_000}

    model: str = "auto"
    inference: str = "hmc"
    n_bases: int | str | None = None
    basis_rank: int | str | None = None
    likelihood: str | None = None
    selection: Any = None
    shared_basis: bool | None = None
    concentration: float | None = None
    prior_distance: float | None = None
    threshold: float | None = None
    whiten: bool = True
    firefly: bool = False
    n_chains: int = 2
    max_iter: int | None = None
    time_budget: float | None = None
    burn_in: float = 0.3
    batch_size: int = 512
    max_draw_megabytes: float = 64
    n_components: int | None = None
    warm_start: bool = False
    n_jobs: int | None = None
    n_targets: int | None = None
    n_impostors: int | None = None
    random_state: Seed = None
    verbose: bool = False

    def fit(
        self, X: Table, y: Any = None, *, tasks: Any = None, task_descriptors: Any = None
    ) -> Self:
        """Sample the posterior given class labels.

        Parameters
        ----------
        X : array or data frame of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,)
        tasks : array-like of shape (n_rows,), optional
        task_descriptors : mapping, data frame or array of shape (n_tasks, n_descriptors), optional
            Numbers that describe each task: by task, indexed by task, or in the tasks' sorted
            order. They let `add_task` give a metric to a task that has no labels.

        Returns
        -------
        self
        """
        train(self, X, y, tasks, descriptors=task_descriptors)
        return self

    def fit_constraints(
        self,
        X: Table,
        *,
        tasks: Any = None,
        triplets: Any = None,
        pairs: Any = None,
        similar: Any = None,
        task_descriptors: Any = None,
    ) -> Self:
        """Sample the posterior given your own triplets, pairs or both.

        Parameters
        ----------
        X : array or data frame of shape (n_rows, n_columns)
        tasks, task_descriptors
            As for `fit`.
        triplets : array-like of shape (n_triplets, 3), optional
            Row positions (anchor, near, far).
        pairs : array-like of shape (n_pairs, 2), optional
        similar : array-like of bool of shape (n_pairs,), optional

        Returns
        -------
        self
        """
        constraints = {"triplets": triplets, "pairs": pairs, "similar": similar}
        train(self, X, None, tasks, constraints, descriptors=task_descriptors)
        return self

    @atomic_update
    def add_constraints(
        self,
        X: Table,
        *,
        tasks: Any = None,
        triplets: Any = None,
        pairs: Any = None,
        similar: Any = None,
    ) -> Self:
        """Add answers to all that the model has learned from, and resume the chains.

        Parameters
        ----------
        X, tasks, triplets, pairs, similar
            As for `fit_constraints`. X need not be the training rows.

        Returns
        -------
        self
        """
        with self._fitting():
            X, codes = read_rows(self, X, tasks)
            self._check_sparse(X)
            old, names = self._belief, self.tasks_
            if (codes == SHARED).any():
                raise ValueError("add_constraints cannot learn a task that the fit did not have.")
            if len(names) > old.prior.selection.n_tasks:
                raise ValueError(
                    "The chains cannot resume after add_task. Add answers first, or refit."
                )
            given = read_constraints(codes, names, triplets, pairs, similar)
            problem = Problem.build(X, names, codes, old.task_weights, given)
            self._check_resumable(old, problem)
            keys = answered_keys(problem)
            added = list(map(Answers, self._evidence(problem, old.projection), keys))
            belief = replace(
                old,
                answers=old.answers + unrepeated(added, np.zeros(0)),
                asked=np.union1d(old.asked, np.concatenate(keys)),
                informative=old.informative | informative_tasks(problem),
            )
            with threads_for(sum(term.operator.X.size for term in belief.terms)):
                self._keep(replace(self._infer(names, belief), mean=self.mean_))
        return self

    @property
    def model_(self) -> str:
        """The model that was fitted: "rectified" or "paper"."""
        return "rectified" if self._belief.prior.selection.rectified else "paper"

    @property
    def n_bases_(self) -> float:
        """The posterior mean of the number of bases that some task uses, besides the shared one."""
        draws = self._belief.posterior.draws
        return float(np.mean([(d.weights[:-1].any(axis=0) & (d.slots > 0)).sum() for d in draws]))

    @property
    def basis_rank_(self) -> float:
        """The posterior mean of the rank of the bases in use."""
        used = (d.bases[d.weights[:-1].any(axis=0)] for d in self._belief.posterior.draws)
        ranks = np.concatenate([bases.any(axis=2).sum(axis=1) for bases in used])
        return float(ranks.sum() / max(1, len(ranks)))

    @property
    def thresholds_(self) -> Array:
        """μ in each stored draw."""
        return np.array([draw.threshold for draw in self._belief.posterior.draws])

    def metric_draws(self, task: Hashable = None, n_draws: int | None = None) -> Array:
        """Return posterior draws of a task's matrix M, for which d²(a, b) = (a − b)ᵀM(a − b).

        Draws come chain after chain, in the same order for every task, and for `distance_draws`
        and `thresholds_`.

        Parameters
        ----------
        task : hashable, optional
        n_draws : int, optional
            At most this many, evenly spaced. By default all that are stored.

        Returns
        -------
        ndarray of shape (n_draws, n_features, n_features)
        """
        code, belief = task_code(self, task), self._belief
        draws, size = belief.posterior.draws, belief.projection.shape[1]
        (NONE | COUNT).check("n_draws", n_draws)
        chosen = np.linspace(0, len(draws) - 1, min(n_draws or len(draws), len(draws))).astype(int)
        require_memory(8 * len(chosen) * size**2, "These draws", "Lower n_draws.")
        matrices = np.empty((len(chosen), size, size))
        for matrix, index in zip(matrices, chosen, strict=True):
            factor = draws[index].factor(code) @ belief.projection
            np.matmul(factor.T, factor, out=matrix)
        return matrices

    def distance_draws(self, A: Table, B: Table, *, tasks: Any = None) -> Array:
        """Return the distance between each pair of rows under each stored draw.

        Parameters
        ----------
        A, B : array or data frame of shape (n_pairs, n_columns)
        tasks : array-like of shape (n_pairs,) or one task, optional

        Returns
        -------
        ndarray of shape (n_draws, n_pairs)
        """
        return np.sqrt(self._squared_distances(*self._read_pairs(A, B, tasks)))

    def distance_interval(
        self, A: Table, B: Table, *, tasks: Any = None, level: float = 0.9
    ) -> Array:
        """Return a central credible interval for the distance between each pair of rows.

        Trust it only if `r_hat_` is below 1.05.

        Parameters
        ----------
        A, B : array or data frame of shape (n_pairs, n_columns)
        tasks : array-like of shape (n_pairs,) or one task, optional
        level : float, default=0.9
            The posterior probability inside the interval.

        Returns
        -------
        ndarray of shape (n_pairs, 2)
            Lower and upper ends.
        """
        LEVEL.check("level", level)
        gaps, codes = self._read_pairs(A, B, tasks)
        ends = [(1 - level) / 2, (1 + level) / 2]
        parts = (self._squared_distances(gaps[rows], codes[rows]) for rows in self._blocks(codes))
        return np.sqrt(np.vstack([np.quantile(part, ends, axis=0).T for part in parts]))

    def match_probability(self, A: Table, B: Table, *, tasks: Any = None) -> Array:
        """Return the posterior probability that each pair of rows is similar.

        After a default fit to labels, it describes a random pair of a task's rows. The paper's
        model learns from near rows only, so its probabilities do not suit random pairs.

        After a fit on triplets alone, with no `threshold`, a logistic curve is fitted to the
        training triplets' near and far pairs, with even prior odds.

        Parameters
        ----------
        A, B : array or data frame of shape (n_pairs, n_columns)
        tasks : array-like of shape (n_pairs,) or one task, optional

        Returns
        -------
        ndarray of shape (n_pairs,)
        """
        gaps, codes = self._read_pairs(A, B, tasks)
        parts = (self._match_probabilities(gaps[rows], codes[rows]) for rows in self._blocks(codes))
        return np.concatenate([part.mean(axis=0) for part in parts])

    def suggest_pairs(
        self, X: Table, n_pairs: int = 10, *, tasks: Any = None, criterion: str = "information"
    ) -> Array:
        """Return the pairs of rows to label next, over all tasks, best first.

        A few thousand random candidates are scored, so the cost does not grow with the number
        of possible pairs. Pairs that the model was given answers for are left out.

        Parameters
        ----------
        X : array or data frame of shape (n_rows, n_columns)
            The pool to choose from. It need not hold the training rows.
        n_pairs : int, default=10
            Fewer are returned if the pool has no more.
        tasks : array-like of shape (n_rows,) or one task, optional
        criterion : {"information", "entropy"}, default="information"
            What an answer would say about the metric, or simply how unsure the answer is.

        Returns
        -------
        ndarray of shape (n_pairs, 2)
            Row positions in X. Give them, with the answers, to `add_constraints`.
        """
        return self._suggest(X, tasks, 2, n_pairs, criterion)

    def suggest_triplets(
        self, X: Table, n_triplets: int = 10, *, tasks: Any = None, criterion: str = "information"
    ) -> Array:
        """Return the triplets to label next: which of the last two rows is nearer the first.

        Parameters
        ----------
        X, tasks, criterion
            As for `suggest_pairs`.
        n_triplets : int, default=10

        Returns
        -------
        ndarray of shape (n_triplets, 3)
            Row positions in X, ordered by the model's own guess. Swap the last two where it is
            wrong, and give them to `add_constraints`.
        """
        return self._suggest(X, tasks, 3, n_triplets, criterion)

    def _solve(self, problem: Problem, start: Fit | None) -> Fit:
        # Tasks with no constraints stay in the model, so that answers can reach them later.
        informative, weights = require_information(problem), problem.origin_weights
        asked = np.concatenate([np.zeros(0, np.uint64), *answered_keys(problem)])
        weights = np.ones(problem.n_tasks) if weights is None else weights
        if start is None:
            options = self._settled_options()
            projection = make_projection(problem, self.whiten, options["model"] == "rectified")
            evidence = self._evidence(problem, projection)
            prior, scale = make_prior(options, problem, len(projection), evidence)
            belief = Belief(
                settings(options, problem),
                projection,
                prior,
                scale,
                evidence,
                asked,
                weights,
                informative,
            )
            return self._infer(problem.names, belief)

        old: Belief = start.memory
        self._check_resumable(old, problem)
        if problem.descriptors is not None and not np.array_equal(
            [standardize(row, old.descriptor_scale) for row in problem.descriptors],
            old.prior.selection.descriptors,  # type: ignore[arg-type]
        ):
            raise ValueError("warm_start=True needs the task_descriptors of the first fit.")
        # A fit that repeats every question replaces all answers, even those that have no key.
        answers = [] if np.isin(old.asked, asked).all() else unrepeated(old.answers, asked)
        for term, _ in answers:
            informative[term.owners] = True
        belief = replace(
            old,
            evidence=self._evidence(problem, old.projection),
            answers=answers,
            asked=np.union1d(asked, old.asked) if answers else asked,
            task_weights=weights,
            informative=informative,
        )
        same_sampler = self.firefly == (getattr(old.runs[0], "flags", None) is not None)
        return self._infer(problem.names, belief, same_sampler and is_same(belief.terms, old.terms))

    def _infer(self, names: Array, belief: Belief, extend: bool = False) -> Fit:
        engine = Engine(
            kind=self.inference,
            n_chains=self.n_chains,
            max_iter=self.max_iter,
            deadline=perf_counter() + (self.time_budget or inf),
            burn_in=self.burn_in,
            firefly=self.firefly,
            batch_size=self.batch_size,
            budget=int(self.max_draw_megabytes * 1e6),
            n_jobs=self.n_jobs,
            rng=make_generator(self.random_state),
            progress=partial(progress, verbose=self.verbose),
        )
        found = infer(belief.prior, belief.terms, engine, belief.runs, extend)
        records, informative = found.records, belief.informative
        means = np.sum([r.total for r in records], axis=0) / sum(r.count for r in records)
        shared = means[informative].mean(axis=0)
        triplets = [term for term in belief.terms if isinstance(term, TripletTerm)]
        has_threshold = belief.prior.fixed_threshold or len(triplets) < len(belief.terms)
        calibration = None if has_threshold else calibrate(triplets[0], means)
        posterior = Posterior.of(records, informative)
        belief = replace(belief, runs=found.runs, posterior=posterior, calibration=calibration)
        if belief.descriptor_scale is None:
            means[~informative] = shared
        *tasks, common = (self._metric(matrix, belief) for matrix in (*means, shared))
        form = MetricForm.assemble(tasks, (), common, self.n_components or len(belief.projection))
        attributes = {
            "n_iter_": found.n_iter,
            "task_similarity_": posterior.task_similarity(),
            "basis_usage_": basis_usage(records[0], belief.prior.selection.n_bases),
            "r_hat_": found.r_hat,
            "effective_sample_size_": found.effective_size,
            "n_divergences_": found.n_divergences,
            "traces_": found.traces,
        }
        return Fit(names, form, attributes, belief, diagnostics=found.diagnostics())

    def _extend(self, fit: Fit, task: Hashable, problem: Problem | None, descriptor: Any) -> Fit:
        old: Belief = fit.memory
        described = None if descriptor is None else standardize(descriptor, old.descriptor_scale)
        evidence = [] if problem is None else self._evidence(problem, old.projection)
        rng = make_generator(self.random_state)
        weights = new_task_weights(old.prior, old.posterior, evidence, described, rng)
        posterior, curves = old.posterior.with_task(weights), old.calibration
        curves = None if curves is None else np.vstack([curves, curves[-1]])
        metric = fit.form.shared
        if problem is not None or descriptor is not None:
            metric = self._metric(posterior.mean_matrix(len(fit.tasks)), old)
        return replace(
            fit.with_task(task, metric),
            attributes=fit.attributes | {"task_similarity_": posterior.task_similarity()},
            memory=replace(old, posterior=posterior, calibration=curves),
        )

    def _forget(self, fit: Fit, code: int) -> Fit:
        return without_task(fit, code)

    def _settled(self, fit: Fit, problem: Problem) -> tuple[Learner, Fit | None]:
        if self.selection is None or isinstance(self.selection, str):
            return quiet(self), None
        # A fold may lack some tasks, and a fixed selection must follow.
        rows = np.asarray(self.selection)[codes_in(fit.tasks, problem.names)]
        return quiet(self).set_params(selection=rows), None

    def _rescale(self, fit: Fit, factors: Array) -> Fit:
        return replace(super()._rescale(fit, factors), memory=fit.memory.rescaled(factors))

    def _in_units(self, fit: Fit, scales: Array) -> Fit:
        belief = replace(fit.memory, projection=fit.memory.projection * scales)
        return replace(super()._in_units(fit, scales), memory=belief)

    def _check_options(self) -> None:
        super()._check_options()
        one_of("auto", "rectified", "paper").check("model", self.model)
        (NONE | POSITIVE).check("threshold", self.threshold)
        self._settled_options()

    def _unused(self, problem: Problem) -> dict[str, str]:
        return unused_options(self.get_params(deep=False), problem, super()._unused(problem))

    def _settled_options(self) -> dict[str, Any]:
        return settle(self.get_params(deep=False))

    def _check_resumable(self, belief: Belief, problem: Problem) -> None:
        if not belief.runs:
            raise ValueError(
                "The chains cannot resume after remove_task or the removal of a training row, "
                "which erased them and the rows that they learned from. Fit afresh, with "
                "warm_start=False."
            )
        if belief.settings != settings(self._settled_options(), problem):
            raise ValueError(
                "The chains can go on only with the tasks, the features and these options of the "
                f"first fit: {', '.join(KEPT_OPTIONS)}. Fit afresh, with "
                "warm_start=False."
            )

    def _evidence(self, problem: Problem, projection: Array) -> Evidence:
        X = np.empty((len(problem.rows), len(projection)), np.float32)
        for rows, block in centred_blocks(problem, clip=True):
            X[rows] = block @ projection.T
        options = self._settled_options()
        counts = options["n_targets"], options["n_impostors"]
        return make_evidence(problem, X, options["likelihood"], *counts)

    def _metric(self, matrix: Array, belief: Belief) -> TaskMetric:
        return TaskMetric(np.ones(0), factorize(matrix)[: self.n_components] @ belief.projection)

    @property
    def _belief(self) -> Belief:
        return self._fit.memory

    def _suggest(self, X: Table, tasks: Any, size: int, n: int, criterion: str) -> Array:
        option = "n_pairs" if size == 2 else "n_triplets"
        COUNT.check(option, n)
        refuse_endless(option, n)
        one_of("information", "entropy").check("criterion", criterion)
        X, codes = read_rows(self, X, tasks)
        self._check_sparse(X)
        if (codes == SHARED).any():
            raise ValueError(
                f"The task of row {(codes == SHARED).argmax()} was not seen at fit, so the model "
                "could not learn from answers about it. Include that task's rows in the fit."
            )
        # A seed must not give the same candidates in every round of labelling.
        rng = np.random.default_rng(
            [int(make_generator(self.random_state).integers(2**31)), len(self._belief.asked)]
        )
        questions = active.sample_questions(codes, size, max(_CANDIDATES, 20 * n), rng)
        prints = (
            fingerprints(X[questions.ravel()].astype(float)).reshape(-1, size)
            if len(questions)
            else questions
        )
        questions = questions[~np.isin(active.question_keys(prints), self._belief.asked)]
        if not len(questions):
            return questions
        gaps, owners = X[questions[:, :1]] - X[questions[:, 1:]], codes[questions[:, 0]]
        if size == 2:
            probabilities = self._match_probabilities(gaps[:, 0], owners)
        else:
            near, far = (self._squared_distances(gaps[:, slot], owners) for slot in (0, 1))
            probabilities = active.triplet_probability(far - near)
            swapped = probabilities.mean(axis=0) < 0.5
            questions[swapped] = questions[swapped][:, [0, 2, 1]]
        scores = active.score_questions(probabilities, criterion)
        return questions[active.pick_diverse(questions, scores, n)]

    def _blocks(self, codes: Array) -> list[slice]:
        return list(blocks(len(codes), len(self._belief.posterior.draws), 2**23))

    def _squared_distances(self, gaps: Matrix, codes: Array) -> Array:
        return self._belief.posterior.squared_distances(gaps @ self._belief.projection.T, codes)

    def _match_probabilities(self, gaps: Matrix, codes: Array) -> Array:
        distances = self._squared_distances(gaps, codes)
        if self._belief.calibration is None:
            return expit(self.thresholds_[:, None] - distances)
        slopes, middles = self._belief.calibration[codes].T
        return expit(slopes * (1 - distances / middles))
