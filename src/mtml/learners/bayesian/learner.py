"""Bayesian multitask metric learning."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial
from itertools import starmap
from typing import Any, ClassVar, Self

import numpy as np

from mtml.bayes import active, evidence
from mtml.bayes.inference import infer
from mtml.bayes.mixing import list_doubts
from mtml.bayes.posterior import Answers, Belief, Posterior, Record, basis_usage
from mtml.bayes.terms import Evidence
from mtml.bayes.transfer import new_task_weights
from mtml.compute.arrays import Array, Table, blocks
from mtml.compute.factors import factorize
from mtml.compute.memory import require_memory
from mtml.compute.threads import threads_for
from mtml.constraints.checks import informative_tasks, read_constraints, require_information
from mtml.constraints.problem import Problem
from mtml.core.fit import Fit
from mtml.core.form import MetricForm, TaskMetric
from mtml.core.options import COUNT, LEVEL, NONE, Seed, make_generator, one_of, refuse_endless
from mtml.core.snapshots import atomic_update
from mtml.core.state import with_options
from mtml.core.tasks import SHARED, codes_in
from mtml.fitting.progress import progress
from mtml.learners.base import Capabilities, Learner, quiet, train
from mtml.learners.bayesian import axes, options
from mtml.learners.bayesian.forgetting import without_task
from mtml.learners.fitted import read_rows, task_code


@with_options
class BayesianMultitaskMetric(Learner):
    """Bayesian multitask metric learning, after Rai, Lian and Carin.

    Each task's metric is a sparse positive mix of basis metrics that all tasks share. The metric
    in use is the posterior mean. The posterior also says which tasks are alike, how sure a
    distance is, and what to label next. `metric_draws` and `distance_draws` give its draws.

    Parameters
    ----------
    model : {"auto", "rectified", "paper"}, default="auto"
        "rectified" learns many small bases from random pairs, and is the one for intervals and
        probabilities. "paper" is the published model (BMDML), whose chains seldom mix on real
        data. "auto" is "rectified", unless an option marked (paper) is given.
    inference : {"hmc", "slice", "variational"}, default="hmc"
        Hamiltonian Monte Carlo; elliptical slice sampling (paper), which is far slower to mix; or
        a minibatch approximation (paper) for millions of constraints, with too narrow intervals.
    n_bases : int or "auto", default=None
        The bases that tasks choose among. By default 8 to 64, more with more tasks and
        classes; in the paper's model, 20. 0 (paper) leaves only the shared basis. "auto"
        (paper) infers their number by the Indian buffet process, the feature-dependent one given
        `task_descriptors`. It starts from 20, as new bases are seldom accepted in many dimensions.
    basis_rank : int or "auto", default=None
        The rank of a basis, at most the number of features. By default 1; in the paper's model,
        50. "auto" (paper) infers it, up to 50, by the multiplicative gamma process, in burn-in.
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
    strength_scale : float, default=None
        (paper) σ_s, the scale of a selected basis's weight, where the shared one's is 1; by
        default 1.
    prior_distance : float, default=None
        The prior mean of a constrained pair's squared distance, where the margin is 1. It sets
        the bases' scale σ_b from the data. Smaller values regularise more. By default 8; in the
        paper's model, 4.
    threshold : float, default=None
        Fixes μ, the squared distance at which a pair is as likely similar as not. By default it
        is sampled, with `prior_distance` as its prior median.
    whiten : bool, default=True
        Put the bases' isotropic prior on features that are whitened within classes; the rectified
        model also shrinks the axes along which classes do not differ, and learns from each row as
        placed by axes that never saw it. With False the prior is on the features as given, as in
        the paper, though wild cells are still pulled in.
    firefly : bool, default=False
        (paper) Sample exactly while visiting few constraints. It needs a table of n_tasks·d⁴/4
        numbers, of at most 1 GiB, so it suits few features and many constraints.
    n_chains : int, default=2
    max_iter : int, default=None
        Sweeps per chain, or variational steps (by default 500). Without it, chains run until R-hat
        is 1.03 with 100 effective samples, as checked at 500 sweeps and after each half as many.
    time_budget : float, default=None
        Seconds after which sampling stops, so that the result depends on the machine's speed.
        Without it the limit is a number of sweeps that follows from the problem's size: about a
        minute's worth for two chains, but at least 64; in the paper's model, 64 to 500.
    n_start_steps : int, default=40
        Adam steps up the posterior before a new chain's first sweep; 0 for none, as in the paper.
        A chain that does not mix may owe most of its accuracy to them.
    burn_in : float, default=0.3
        The share of the sweeps that tune the sampler and are discarded. Sweeps that are added
        until the chains mix are all kept.
    batch_size : int, default=512
        The anchor rows, or your own constraints, in a variational step.
    max_draw_megabytes : float, default=64
        Stored draws are thinned to fit this, and to between 2 and 200 a chain. The mean uses every
        sweep.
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

    _most: ClassVar = {"max_iter": 10**7, "n_start_steps": 10**7, "n_bases": 10_000}

    model: str = "auto"
    inference: str = "hmc"
    n_bases: int | str | None = None
    basis_rank: int | str | None = None
    likelihood: str | None = None
    selection: Any = None
    shared_basis: bool | None = None
    concentration: float | None = None
    strength_scale: float | None = None
    prior_distance: float | None = None
    threshold: float | None = None
    whiten: bool = True
    firefly: bool = False
    n_chains: int = 2
    max_iter: int | None = None
    time_budget: float | None = None
    n_start_steps: int = 40
    burn_in: float = 0.3
    batch_size: int = 512
    max_draw_megabytes: float = 64
    n_components: int | None = None
    warm_start: bool = False
    n_jobs: int | None = None
    n_targets: int | None = None
    n_impostors: int | None = None
    random_state: Seed = None
    verbose: bool | str = False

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
            X, codes = self._read_answerable(X, tasks)
            old, names = self._belief, self.tasks_
            if len(names) > old.prior.selection.n_tasks:
                raise ValueError(
                    "The chains cannot resume after add_task. Add answers first, or refit."
                )
            given = read_constraints(codes, names, triplets, pairs, similar)
            problem = Problem.build(X, names, codes, old.task_weights, given)
            self._check_resumable(old, problem)
            keys = evidence.answered_keys(problem)
            added = list(map(Answers, self._evidence(problem, old.projection), keys))
            belief = replace(
                old,
                answers=old.answers + evidence.unrepeated(added, np.zeros(0)),
                asked=np.union1d(old.asked, np.concatenate(keys)),
                informative=old.informative | informative_tasks(problem),
            )
            with threads_for(sum(term.pairs.X.size for term in belief.terms)):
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
        return np.sqrt(self._belief.squared_distances(*self._read_pairs(A, B, tasks)))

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
        ends = [(1 - level) / 2, (1 + level) / 2]
        parts = starmap(self._belief.squared_distances, self._pair_blocks(A, B, tasks))
        return np.sqrt(np.vstack([np.quantile(part, ends, axis=0).T for part in parts]))

    def match_probability(self, A: Table, B: Table, *, tasks: Any = None) -> Array:
        """Return the posterior probability that each pair of rows is similar.

        It is the mean of sigmoid(μ − d²). After a default fit to labels, it describes a random pair
        of a task's rows. The paper's model learns from near rows only, and does not suit those.

        In the rectified model with no `threshold`, a pair that is longer than three in four
        dissimilar training pairs has its d² damped, so that an outlier is no proof of difference.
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
        parts = starmap(self._belief.match_probabilities, self._pair_blocks(A, B, tasks))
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
        asked = np.concatenate([np.zeros(0, np.uint64), *evidence.answered_keys(problem)])
        weights = np.ones(problem.n_tasks) if weights is None else weights
        if start is None:
            settled = self._settled_options()
            projection = axes.make_projection(problem, self.whiten, settled["model"] == "rectified")
            terms = self._evidence(problem, projection, is_training=True)
            prior, scale = options.make_prior(settled, problem, len(projection), terms)
            kept = options.settings(settled, problem)
            belief = Belief(kept, projection, prior, scale, terms, asked, weights, informative)
            return self._infer(problem.names, belief)

        old: Belief = start.memory
        self._check_resumable(old, problem)
        if problem.descriptors is not None and not np.array_equal(
            [options.standardize(row, old.descriptor_scale) for row in problem.descriptors],
            old.prior.selection.descriptors,  # type: ignore[arg-type]
        ):
            raise ValueError("warm_start=True needs the task_descriptors of the first fit.")
        # A fit that repeats every question replaces all answers, even those that have no key.
        answers = [] if np.isin(old.asked, asked).all() else evidence.unrepeated(old.answers, asked)
        for term, _ in answers:
            informative[term.owners] = True
        belief = replace(
            old,
            evidence=self._evidence(problem, old.projection, is_training=True),
            answers=answers,
            asked=np.union1d(asked, old.asked) if answers else asked,
            task_weights=weights,
            informative=informative,
        )
        same_sampler = self.firefly == (getattr(old.runs[0], "flags", None) is not None)
        return self._infer(problem.names, belief, same_sampler and evidence.is_same(belief, old))

    def _infer(self, names: Array, belief: Belief, extend: bool = False) -> Fit:
        runs, prior, terms = belief.runs, belief.prior, belief.terms
        if not extend and self.inference != "variational":  # their draws describe other evidence
            runs = [replace(chain, record=Record(0)) for chain in runs]
        bar = partial(progress, verbose=self.verbose)
        found = infer(prior, terms, runs, self._settled_options(), bar)
        records, informative = found.records, belief.informative
        means = np.sum([r.total for r in records], axis=0) / sum(r.count for r in records)
        shared = means[informative].mean(axis=0)
        posterior = Posterior.of(records, informative)
        belief = replace(belief, runs=found.runs, posterior=posterior, calibration=None, reach=None)
        if not prior.fixed_threshold and not any(term.is_pair for term in terms):
            belief = replace(belief, calibration=evidence.calibrate(terms, means))
        elif not prior.fixed_threshold and prior.selection.rectified:
            belief = replace(belief, reach=evidence.measure_reach(terms))
        if belief.descriptor_scale is None:
            means[~informative] = shared
        *tasks, common = (self._metric(matrix, belief) for matrix in (*means, shared))
        form = MetricForm.assemble(tasks, (), common, self.n_components or len(belief.projection))
        attributes = {
            "n_iter_": found.n_iter,
            "task_similarity_": posterior.task_similarity(),
            "basis_usage_": basis_usage(records[0], prior.selection.n_bases),
            "r_hat_": found.r_hat,
            "effective_sample_size_": found.effective_size,
            "n_divergences_": sum(record.n_divergences for record in records),
            "traces_": found.traces,
        }
        doubts = list_doubts(records, found.r_hat, found.effective_size)
        return Fit(names, form, attributes, belief, diagnostics=doubts)

    def _extend(self, fit: Fit, task: Hashable, problem: Problem | None, descriptor: Any) -> Fit:
        old: Belief = fit.memory
        if descriptor is not None:
            descriptor = options.standardize(descriptor, old.descriptor_scale)
        terms = [] if problem is None else self._evidence(problem, old.projection)
        rng = make_generator(self.random_state)
        weights = new_task_weights(old.prior.selection, old.posterior, terms, descriptor, rng)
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
        self._settled_options()

    def _unused(self, problem: Problem) -> dict[str, str]:
        return options.unused_options(self.get_params(deep=False), problem)

    def _settled_options(self) -> dict[str, Any]:
        return options.settle(self.get_params(deep=False))

    def _check_resumable(self, belief: Belief, problem: Problem) -> None:
        if not belief.runs:
            raise ValueError(
                "The chains cannot resume after remove_task or the removal of a training row, "
                "which erased them and the rows that they learned from. Fit afresh, with "
                "warm_start=False."
            )
        if belief.settings != options.settings(self._settled_options(), problem):
            raise ValueError(
                "The chains can go on only with the tasks, the features and these options of the "
                f"first fit: {', '.join(options.KEPT_OPTIONS)}. Fit afresh, with warm_start=False."
            )

    def _evidence(self, problem: Problem, projection: Array, is_training: bool = False) -> Evidence:
        settled = self._settled_options()
        if is_training and settled["model"] == "rectified":
            X = axes.project_held_out(problem, projection, self.whiten)
        else:
            X = axes.project_rows(problem, projection)
        counts = settled["n_targets"], settled["n_impostors"]
        return evidence.make_evidence(problem, X, settled["likelihood"], *counts)

    def _metric(self, matrix: Array, belief: Belief) -> TaskMetric:
        return TaskMetric(np.ones(0), factorize(matrix)[: self.n_components] @ belief.projection)

    @property
    def _belief(self) -> Belief:
        return self._fit.memory

    def _read_answerable(self, X: Table, tasks: Any) -> tuple[Array, Array]:
        X, codes = read_rows(self, X, tasks)
        self._check_sparse(X)
        if (codes == SHARED).any():
            raise ValueError(
                f"The task of row {(codes == SHARED).argmax()} was not seen at fit, so the model "
                "cannot learn from answers about it. Include that task's rows in the fit."
            )
        return X, codes

    def _suggest(self, X: Table, tasks: Any, size: int, n: int, criterion: str) -> Array:
        option = "n_pairs" if size == 2 else "n_triplets"
        COUNT.check(option, n)
        refuse_endless(option, n)
        one_of("information", "entropy").check("criterion", criterion)
        X, codes = self._read_answerable(X, tasks)
        # A seed must not give the same candidates in every round of labelling.
        seed = int(make_generator(self.random_state).integers(2**31))
        rng = np.random.default_rng([seed, len(self._belief.asked)])
        return active.suggest(self._belief, X, codes, size, n, criterion, rng)

    def _pair_blocks(self, A: Table, B: Table, tasks: Any) -> Iterator[tuple[Array, Array]]:
        gaps, codes = self._read_pairs(A, B, tasks)
        for rows in blocks(len(codes), len(self._belief.posterior.draws), 2**23):
            yield gaps[rows], codes[rows]
