"""The bounds, as formulas."""

from math import log, sqrt

from mtml.core.options import COUNT, LEVEL, NON_NEGATIVE, PENALTY


def flexibility(n_tasks: int, lambda_shared: float, lambda_task: float) -> float:
    """Return κ = 1/(T·λ_0) + 1/λ: how far one task's loss can move its metric."""
    COUNT.check("n_tasks", n_tasks)
    PENALTY.check("lambda_shared", lambda_shared)
    PENALTY.check("lambda_task", lambda_task)
    return 1 / (n_tasks * lambda_shared) + 1 / lambda_task


def stability(
    *,
    n_rows: int,
    n_tasks: int,
    lambda_shared: float,
    lambda_task: float,
    radius: float,
    lipschitz: float = 1.0,
    touched: float | None = None,
    triplets: bool = False,
) -> float:
    """Return β: the most that replacing one training row can change any loss value.

    For all pairs it is 2σ²R⁴(1/(T·λ_0) + 1/λ)/n. The paper's Theorem 1 lacks the 2.

    Parameters
    ----------
    n_rows : int
        The training rows of the task, n.
    n_tasks : int
    lambda_shared, lambda_task : float
        Either may be `inf`.
    radius : float
        R, a bound on the distance between two rows of the *population*.
    lipschitz : float, default=1.0
        σ, the loss's Lipschitz constant in the squared distance; 1 for the hinge.
    touched : float, optional
        For a list of constraints that was fixed without looking at the data, the largest share
        of them that touches one row. By default that of all pairs, or of all triplets.
    triplets : bool, default=False
        Whether the constraints are triplets. Those made from nearest rows are not covered.

    Returns
    -------
    float
    """
    COUNT.check("n_rows", n_rows)
    touched = (3 if triplets else 2) / n_rows if touched is None else touched
    for name, value in {"radius": radius, "lipschitz": lipschitz, "touched": touched}.items():
        NON_NEGATIVE.check(name, value)
    gradient = (2 if triplets else 1) * lipschitz**2 * radius**4
    return touched * gradient * flexibility(n_tasks, lambda_shared, lambda_task)


def generalization_bound(
    *, beta: float, loss_bound: float, n_rows: int, confidence: float = 0.95
) -> float:
    """Return how far a task's expected loss can exceed its training loss (the paper's Lemma 1).

    Parameters
    ----------
    beta : float
        The result of `stability`.
    loss_bound : float
        A bound on the loss that holds for every possible sample.
    n_rows : int
    confidence : float, default=0.95
        The probability that the bound holds. For T tasks at once use 1 − (1 − confidence)/T.

    Returns
    -------
    float
        It says nothing if it is above `loss_bound`.
    """
    COUNT.check("n_rows", n_rows)
    NON_NEGATIVE.check("beta", beta)
    NON_NEGATIVE.check("loss_bound", loss_bound)
    LEVEL.check("confidence", confidence)
    return 2 * beta + 2 * (n_rows * beta + loss_bound) * sqrt(-log(1 - confidence) / (2 * n_rows))


def norm_bound(
    *, separate_norm: float, gap: float, lambda_shared: float, lambda_task: float
) -> float:
    """Return a bound on the Frobenius norm of a task's multitask metric.

    It is ‖H*‖ + √(gap/λ̃), with λ̃ = λ_0·λ/(λ_0 + λ). The paper's Theorem 2 has both terms under
    one root, which is false.

    Parameters
    ----------
    separate_norm : float
        ‖H*‖, the norm of the metric that the task learns alone with the penalty λ̃.
    gap : float
        The total performance gap.
    lambda_shared, lambda_task : float

    Returns
    -------
    float
    """
    NON_NEGATIVE.check("separate_norm", separate_norm)
    NON_NEGATIVE.check("gap", gap)
    return separate_norm + sqrt(gap * flexibility(1, lambda_shared, lambda_task))
