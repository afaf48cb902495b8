"""How far to trust an answer, and the threshold below which to give none."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mtml.compute.arrays import Array, rows_by_code, thinned
from mtml.compute.rows import directions, squared_distances, squared_norms
from mtml.core.state import stored
from mtml.predictors.pools import Batch, HeldOut
from mtml.predictors.targets import Target
from mtml.predictors.views import Queries, Views

_SCORED_ROWS = 4000
_USUAL = 0.9  # the share of held-out rows whose gap counts as usual
_HALVING = 1.2  # times the usual squared gap halves the confidence
_USUAL_LENGTH = 1.2  # of an embedding from the centre, where the mean is 1
_LEAST_GAP = 0.05  # squared, where the rows have a total variance of 1
_FEWEST_ANSWERS = 20  # that can show a precision


@stored("Trust", "usual_gap confidences right weights")
class Trust(NamedTuple):
    """What held-out training rows showed. They are sorted by confidence, highest first."""

    usual_gap: float = 1.0
    confidences: Array = np.zeros(0)
    right: Array = np.zeros(0, bool)
    weights: Array = np.zeros(0)

    def of(self, batch: Batch, support: Array) -> Array:
        """Return the confidence in a batch's answers."""
        gaps = _gaps(batch.pool.views, batch.queries, Queries.of(batch.rows))
        return self.discount(support, gaps)

    def discount(self, support: Array, gaps: Array) -> Array:
        """Return the support, discounted by the squared gaps to the nearest training rows."""
        ratios = (gaps / (_HALVING * self.usual_gap)).clip(max=1e50)
        return support.clip(1e-3, 1) / (1 + ratios**4)

    def keeping(self, share: float) -> float:
        """Return the confidence that this share of rows reaches."""
        # The k-th of n values is reached by k/(n + 1) of new rows.
        reached = np.cumsum(self.weights) / (self.weights.sum() + self.weights.mean())
        return float(np.interp(share, [*reached, 1], [*self.confidences, 0]))

    def with_precision(self, precision: float) -> float:
        """Return the least confidence from which this share of the answers is right."""
        shares = np.cumsum(self.weights * self.right) / np.cumsum(self.weights)
        # The last cut that passes has had luck on its side, so ask for a standard error more.
        shares -= np.sqrt(precision * (1 - precision) / np.arange(1, len(shares) + 1))
        shares[: min(_FEWEST_ANSWERS, len(shares)) - 1] = 0
        shares[:-1][np.diff(self.confidences) == 0] = 0  # no threshold parts equal rows
        if not len(enough := np.flatnonzero(shares >= precision)):
            raise ValueError(
                f"No threshold gives a precision of {precision:g}: held-out rows vouch for about "
                f"{max(shares.max(), 0):.2f} at most. Ask for less, or add labels."
            )
        return 0.0 if enough[-1] + 1 == len(shares) else float(self.confidences[enough[-1]])


def learn_trust(scores: Sequence[HeldOut], target: Target) -> Trust:
    """Score a sample of the held-out cases as new rows, each without itself or its group."""
    share, parts = _SCORED_ROWS / sum(len(it.cases) for it in scores), [np.zeros((4, 0))]
    for held_out in scores:
        chosen, support, right = target.verdicts(held_out)
        everyone, extras = Queries.of(held_out.pool.rows), held_out.pool.rows.extras
        block, units = extras["block"], extras.get("group", held_out.pool.rows.positions)
        chosen = held_out.cases[chosen]
        for number, picks in rows_by_code(block[chosen]):
            picks = thinned(picks, int(np.ceil(share * len(picks))))
            asked, others = chosen[picks], np.flatnonzero(block == number)
            barred = units[asked, None] == units[others]
            gaps = _gaps(held_out.pool.views, everyone.take(asked), everyone.take(others), barred)
            parts.append(np.array([gaps, support[picks], right[picks], extras["weight"][asked]]))
    table = np.hstack(parts)
    gaps, support, right, weights = table[:, np.isfinite(table[0])]
    usual = float(max(np.quantile(gaps, _USUAL), _LEAST_GAP)) if len(gaps) else 1.0
    return pooled_trust([Trust(usual, Trust(usual).discount(support, gaps), right > 0, weights)])


def pooled_trust(parts: Sequence[Trust]) -> Trust:
    """Return what the held-out rows of several shards show together."""
    gaps, *columns = zip(*parts, strict=True)
    confidences, right, weights = map(np.concatenate, columns)
    order = np.argsort(-confidences, kind="stable")
    return Trust(float(np.mean(gaps)), confidences[order], right[order], weights[order])


def _gaps(views: Views, queries: Queries, rows: Queries, barred: Array | bool = False) -> Array:
    """Return each query's squared distance to the nearest row of its task, or else of any."""
    squares = squared_distances(_places(views, queries), _places(views, rows))
    squares = np.where(barred, np.inf, squares)
    own = squares.min(axis=1, where=queries.tasks[:, None] == rows.tasks, initial=np.inf)
    return np.where(np.isfinite(own), own, squares.min(axis=1, initial=np.inf))


def _places(views: Views, rows: Queries) -> Array:
    """Map rows with no clipping and no learned weights: a row may be strange in any column."""
    Z = views.plain(rows.X, rows.gaps, clip=False)
    if not views.angular:
        return Z
    # A text from another field altogether also lies farther from the centre than any other.
    excess = 2 * (np.sqrt(squared_norms(Z)) - _USUAL_LENGTH).clip(min=0)
    return np.c_[directions(Z), excess]
