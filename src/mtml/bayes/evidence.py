"""Turn a user's labels and constraints into the Bayesian model's evidence."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from mtml.bayes.active import question_keys
from mtml.bayes.posterior import Answers, Belief
from mtml.bayes.terms import Evidence, PairTerm, TripletTerm
from mtml.compute.arrays import Array, codes_of, spans, thinned
from mtml.compute.rows import fingerprints, squared_norms
from mtml.constraints.checks import informative_tasks
from mtml.constraints.operator import PairOperator
from mtml.constraints.problem import Problem
from mtml.constraints.sampling import make_pairs
from mtml.constraints.triplets import make_triplets

_CALIBRATION_STARS = 2000
_PAIR_WEIGHT = 0.18  # a label serves many pairs, so they are far from independent
_WILD = 4.0  # times the squared length that nine rows in ten stay within
_PARTNERS_PER_CLASS, _FEWEST_PARTNERS, _MOST_PARTNERS = 2.4, 8, 48


def make_evidence(
    problem: Problem, X: Array, likelihood: str, n_targets: int, n_impostors: int
) -> Evidence:
    """Return the likelihood's terms. `likelihood` says how to read labels; "random" pairs rows."""
    terms: list[PairTerm | TripletTerm] = []
    if problem.labels is not None and likelihood == "random":
        terms.append(random_pairs(problem, X))
    elif problem.labels is not None or problem.comparisons.triplets is not None:
        triplets = make_triplets(problem, X, n_targets, n_impostors)
        if problem.labels is None or likelihood != "pairs":
            terms.append(TripletTerm(triplets))
        if problem.labels is not None and likelihood != "triplets":
            anchors = triplets.pairs.anchors
            counts = triplets.used.sum(axis=0)
            signs = PairTerm.of_triplets(triplets).signs
            terms.append(PairTerm(triplets.pairs, signs, problem.term_weights(anchors, counts)))
    _, pairs, similar = problem.comparisons
    if pairs is not None and similar is not None:
        given = make_pairs(problem, X, pairs, similar)
        terms.append(PairTerm(given.pairs, given.signs[None], given.weights))
    return terms


def count_classes(problem: Problem) -> int:
    """Return the most classes among rows that are compared."""
    members = np.unique(problem.classes, return_index=True)[1]
    return int(np.bincount(problem.groups[members]).max())


def random_pairs(problem: Problem, X: Array) -> PairTerm:
    """Shuffle each group of rows, and pair each row with the next few, in a ring.

    Pairs are chosen blind to labels, so the model describes a random pair. The shuffle is always
    the same, so that a warm start knows its evidence again. X is centred in each group. Wild rows
    are left out: a similar pair's loss grows with d², so one of them could outweigh all others.
    """
    lengths, bounds = squared_norms(X), problem.group_bounds
    usual = np.array([np.quantile(lengths[rows], 0.9, method="higher") for rows in spans(bounds)])
    groups = codes_of(bounds)
    is_tame = lengths <= _WILD * np.where(usual, usual, np.inf)[groups]
    anchors = np.flatnonzero(informative_tasks(problem)[problem.tasks] & is_tame)
    anchors = anchors[np.bincount(groups[anchors])[groups[anchors]] > 1]
    groups = groups[anchors]
    order = np.lexsort((np.random.default_rng(0).random(len(anchors)), groups))
    first, size = np.searchsorted(groups, groups), np.bincount(groups)[groups]
    places = np.argsort(order) - first
    wanted = np.clip(_PARTNERS_PER_CLASS * count_classes(problem), _FEWEST_PARTNERS, _MOST_PARTNERS)
    steps = np.arange(1, 1 + min(round(wanted), size.max() // 2))[:, None]
    used = (2 * steps < size) | ((2 * steps == size) & (places < steps))  # no pair comes twice
    others = np.where(used, anchors[order[first + (places + steps) % size]], anchors)
    signs = np.where(problem.classes[others] == problem.classes[anchors], used, -np.int8(used))
    # With many classes most pairs are far apart and say little, so the others overlap less.
    weight = _PAIR_WEIGHT * (wanted / _FEWEST_PARTNERS) ** 0.5
    weights = weight * problem.term_weights(anchors, used.sum(axis=0))
    return PairTerm(PairOperator(X, problem.bounds, anchors, others), signs, weights)


def measure_reach(evidence: Evidence) -> float | None:
    """Return the squared length that three dissimilar pairs in four stay within, if any."""
    terms = [term for term in evidence if isinstance(term, PairTerm)]
    lengths = np.hstack([[], *(t.pairs.distances(t.pairs.X)[t.signs < 0] for t in terms)])
    return float(np.quantile(lengths, 0.75)) if len(lengths) else None


def calibrate(evidence: Evidence, matrices: Array) -> Array:
    """Return a and b of P(match) = sigmoid(a·(1 − d²/b_t)) where no pair term defines it.

    b_t is midway between task t's mean near and mean far distance, and a is fitted to all of
    them. The last entry is for the shared metric.
    """
    term = next(term for term in evidence if isinstance(term, TripletTerm))
    stars = thinned(np.arange(len(term.pairs.anchors)), _CALIBRATION_STARS)
    pairs = PairTerm.of_triplets(term.take(stars, np.ones(1)).triplets)
    used = pairs.signs != 0
    distances = pairs.statistics(matrices.astype(pairs.pairs.X.dtype))[used].astype(float)
    owners = np.broadcast_to(pairs.owners, used.shape)[used]
    near = pairs.signs[used] > 0
    middles = np.full(len(matrices) + 1, (distances[near].mean() + distances[~near].mean()) / 2)
    for task in np.unique(owners):
        own = owners == task
        middles[task] = (distances[own & near].mean() + distances[own & ~near].mean()) / 2
    middles = middles.clip(min=1e-300)
    model = LogisticRegression(fit_intercept=False, class_weight="balanced")
    slope = model.fit((1 - distances / middles[owners])[:, None], near).coef_[0, 0]
    return np.column_stack([np.full(len(middles), max(slope, 0)), middles])


def answered_keys(problem: Problem) -> list[Array]:
    """Return a key for each of the user's triplets, then for each pair, however it is asked."""
    if not (lists := problem.comparisons.lists):
        return []
    prints = fingerprints(problem.X.astype(float, copy=False))[problem.rows]
    return [question_keys(prints[rows]) for rows in lists]


def unrepeated(answers: list[Answers], keys: Array) -> list[Answers]:
    """Leave out the answers to these questions, and hold only the rows that the rest use."""
    kept = ((old, np.flatnonzero(~np.isin(old.keys, keys))) for old in answers)
    return [Answers(old.term.take(i, np.ones(1)), old.keys[i]) for old, i in kept if len(i)]


def is_same(first: Belief, second: Belief) -> bool:
    """Say whether two beliefs' terms differ by no more than another machine's rounding."""
    ours, theirs = ([part for term in b.terms for part in _arrays(term)] for b in (first, second))
    return len(ours) == len(theirs) and all(
        a.shape == b.shape and np.abs(a - b).max() <= (a.dtype.kind == "f") * 1e-5 * np.abs(a).max()
        for a, b in zip(ours, theirs, strict=True)
    )


def _arrays(term: PairTerm | TripletTerm) -> list[Array]:
    own = [term.weights, term.signs] if isinstance(term, PairTerm) else [term.triplets.weights]
    return [term.pairs.X, term.pairs.anchors, term.pairs.others, *own]
