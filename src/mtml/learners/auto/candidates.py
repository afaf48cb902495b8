"""The metrics and column scalings that `AutoMetric` tries, and the blend that it chose."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from math import inf

import numpy as np
from joblib import effective_n_jobs
from scipy import sparse

from mtml.compute.arrays import Array
from mtml.compute.clock import until
from mtml.compute.jobs import is_local, run_here, run_jobs
from mtml.compute.threads import thread_map
from mtml.constraints.checks import informative_tasks
from mtml.constraints.folds import sample
from mtml.constraints.problem import Problem
from mtml.core.form import MetricForm
from mtml.core.state import stored
from mtml.fitting.blending import add_forms, normalized
from mtml.fitting.coordinates import centred_rows, shrink_outsized
from mtml.learners.base import Learner, solve
from mtml.learners.boost.learner import BoostMetric, MultitaskBoostMetric
from mtml.learners.discriminant import MultitaskLDA
from mtml.learners.euclidean import Euclidean
from mtml.learners.feature_weights import MultitaskFeatureWeights
from mtml.learners.hinge import MultitaskHingeMetric
from mtml.learners.wrappers import PerTask, Pooled

_WIDE = 1024  # beyond this, d × d matrices cost more than they bring
_FEWEST_ROWS = 3000


def dense_if_narrow(problem: Problem) -> Problem:
    """Make small sparse rows dense, which opens all candidates to them and not just boosting."""
    if sparse.issparse(problem.X) and problem.X.shape[1] <= _WIDE and problem.is_small:
        return replace(problem, X=problem.X.toarray())
    return problem


def make_candidates(problem: Problem, shared_labels: bool, seed: int) -> dict[str, Learner]:
    """Return the learners that suit this data, by name, quickest first."""
    dense, n_features = not sparse.issparse(problem.X), problem.X.shape[1]
    found: dict[str, Learner] = {}
    if dense and n_features <= _WIDE:
        found["Euclidean"] = Euclidean()
    if problem.labels is not None and dense and min(n_features, len(problem.rows)) <= _WIDE:
        pooled = partial(MultitaskLDA, share_within=1, share_between=1, shared_labels=shared_labels)
        apart = partial(MultitaskLDA, share_within=0, share_between=0, shared_labels=False)
        found["pooled LDA, light shrinkage"] = pooled(shrinkage=0.15)
        found["pooled LDA, heavy shrinkage"] = pooled(shrinkage=0.95)
        found["separate LDA"] = apart()
        if problem.n_tasks > 1:  # so that a task has here whatever it would have alone
            found["separate LDA, light shrinkage"] = apart(shrinkage=0.15)
    together: Learner = MultitaskBoostMetric(random_state=seed)
    alone: Learner = BoostMetric(random_state=seed)
    name = "boosting" if problem.comparisons.pairs is None else "hinge"
    if name == "hinge":
        together = alone = MultitaskHingeMetric(tol=0.05, max_iter=200, random_state=seed)
    found[f"multitask {name}"] = together
    if problem.n_tasks > 1:
        found[f"pooled {name}"] = Pooled(alone, shared_labels=shared_labels)
        found[f"separate {name}"] = PerTask(alone)
    if problem.labels is not None and "Euclidean" in found:
        found["feature weights"] = MultitaskFeatureWeights(tol=1e-3, max_iter=50, random_state=seed)
    return found


def make_scalings(problem: Problem) -> dict[str, Array | None]:
    """Return column scales worth trying, by name; None leaves the columns as they are.

    Standardising cures mixed units but ruins principal components or embeddings, whose spreads
    mean something. So where a few columns dwarf the rest, shrinking only those is tried too.
    """
    found: dict[str, Array | None] = {"as given": None}
    if sparse.issparse(problem.X):
        return found
    spreads = centred_rows(problem).std(axis=0)
    ranked = np.sort(spreads[spreads > 1e-100])
    if len(ranked) < 2 or ranked[-1] < 2 * ranked[0]:
        return found
    found["standardized"] = 1 / np.where(spreads > 1e-100, spreads, ranked[-1])
    if (factors := shrink_outsized(spreads)).min() < 1:
        found["largest columns shrunk"] = factors
    return found


def scale_rows(problem: Problem, scales: Array | None) -> Problem:
    """Return the data with its columns multiplied by `scales`."""
    if scales is None:
        return problem
    X = problem.X[problem.rows]
    X -= X[0].copy()
    X *= scales
    return replace(problem, X=X, rows=np.arange(len(X)))


@stored("Recipe", "scales learners weights common seed")
@dataclass(frozen=True, eq=False)
class Recipe:
    """Column scales, learners, and the learners' weights."""

    scales: Array | None
    learners: dict[str, Learner]
    weights: dict[Hashable, Array]  # of each task that selection saw
    common: Array  # those of the others
    seed: int

    def weights_for(self, names: Array) -> Array:
        """Return a row for each task, and a last one for the shared metric."""
        return np.array([*(self.weights.get(name, self.common) for name in names), self.common])

    def by_name(self, shares: Array) -> dict[str, float]:
        """Return the learners' shares that are above zero, largest first."""
        names = list(self.learners)
        return {names[i]: float(shares[i]) for i in np.argsort(-shares) if shares[i] > 0}

    def fit(
        self, problem: Problem, n_jobs: int | None, sizes: Array | None = None, end: float = inf
    ) -> MetricForm:
        """Fit each learner, to all the data or to a sample of the given size, and add them up.

        They divide the time before `end`, and what a quick one leaves goes to the later ones.
        """
        problem, count = scale_rows(problem, self.scales), len(self.learners)
        sizes = np.full(count, problem.size) if sizes is None else sizes
        shares = (effective_n_jobs(n_jobs) / np.arange(count, 0, -1)).clip(max=1)
        jobs = list(zip(self.learners.values(), sizes, shares, strict=True))
        work = partial(_fit_sample, self.seed, end)
        if is_local(n_jobs) and end == inf and problem.is_small:  # the slowest start first
            forms = thread_map(partial(run_here, work, problem), jobs[::-1])[::-1]
        else:
            forms = list(run_jobs(work, problem, jobs, n_jobs))
        form = add_forms(forms, self.weights_for(problem.names))
        return form if self.scales is None else form.in_units(self.scales)


def affordable_sizes(rates: Array, size: int, remaining: float) -> Array:
    """Return how many rows each learner may have, from its seconds a row, to keep to the time."""
    sizes, left = np.zeros(len(rates), int), max(remaining, 0) / 2  # cost outgrows the rows a bit
    for count, index in zip(range(len(rates), 0, -1), np.argsort(rates), strict=True):
        sizes[index] = min(size, max(_FEWEST_ROWS, left / count / max(rates[index], 1e-12)))
        left -= sizes[index] * rates[index]
    return sizes


def _fit_sample(
    seed: int, end: float, problem: Problem, learner: Learner, size: int, share: float
) -> MetricForm:
    part = problem
    if size < problem.size:
        part = sample(problem, size, max(1, size // 30), np.random.default_rng(seed))
        part = part if informative_tasks(part).any() else problem
    with until(end, share):
        fit = solve(learner, part)
    return normalized(fit.for_tasks(problem.names).form, problem)
