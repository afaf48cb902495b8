"""The methods that Wang et al. compare. Each is tuned over three settings, and none whitens."""

import numpy as np

from benchmarks.papers.trials import Setting
from mtml.compute.factors import positive_parts

BOOSTING = {"greedy": True, "n_impostors": 3, "max_iter": 500}
LAMBDA_TASK = 0.01
# The paper's grid runs to 0.02, but from LAMBDA_TASK up nothing is shared and no fit changes.
LAMBDAS = (0.001, 0.002, 0.005, 0.01)


def mt_bml(lambda_shared, lambda_task=LAMBDA_TASK, **options):
    penalties = {"lambda_shared": lambda_shared, "lambda_task": lambda_task}
    return Setting("MultitaskBoostMetric", BOOSTING | penalties | options)


def per_task(learner, name, values, **options):
    return [Setting(learner, {name: value} | options, "PerTask") for value in values]


def penalised(learner, max_iter, choices, wrapper=None):
    """Penalties that pull towards the identity depend on the rows' scale, so it is tuned too."""
    return [
        Setting(
            learner, {"lambda_shared": a, "lambda_task": b, "max_iter": max_iter}, wrapper, size
        )
        for a, b, size in choices
    ]


_LMNN = "MultitaskLMNN", 150, [(1, 1, 1), (10, 100, 3), (0.1, 1, 1)]
METHODS = {
    "mt-BML": [mt_bml(value) for value in LAMBDAS[:3]],
    "BoostMetric": per_task("BoostMetric", "lambda_trace", (1e-7, 0.01, 0.1), **BOOSTING),
    # mtml.LMNN starts from whitened rows. This is LMNN on each task's rows as given.
    "st-LMNN": penalised(*_LMNN, "PerTask"),
    "mt-LMNN": penalised(*_LMNN),
    "mt-GPML": penalised("MultitaskGPML", 80, [(3, 30, 3), (0.1, 0.1, 1), (0.1, 1, 3)]),
    "mt-SCML": [
        Setting("MultitaskSCML", {"beta": beta, "whiten": False}) for beta in (1e-3, 1e-4, 1e-2)
    ],
    "Euclidean": [Setting("Euclidean", {})],
}


def low_rank_methods(rank):
    rates, online = (3, 1, 10), {"n_components": rank, "whiten": False}
    sromu = {"n_components": rank, "retraction": "sromu"}
    return {
        "mt-LRBML": [mt_bml(value, **sromu) for value in LAMBDAS[:3]],
        "st-LRBML": [mt_bml(1e4, value, **sromu) for value in (LAMBDA_TASK, 0.003, 0.03)],
        "ITML": per_task("ITML", "gamma", (1, 0.1, 0.01), n_components=rank),
        "LORETA": per_task("LORETA", "learning_rate", rates, **online),
        "FRML": per_task("FRML", "learning_rate", rates, **online),
    }


def projected_subgradient(pulled, near, far, gamma_shared, gamma_task, n_steps, rate=1e-3):
    """Run mt-LMNN's original solver on a fixed working set. Return each M_t and the objective.

    The arrays have shape (tasks, count, d). They hold the differences of rows: those of the
    target pairs, and of each triplet's near and far pair. A step decomposes all T + 1 matrices.
    """
    n_tasks, _, size = near.shape
    pull, weights = pulled.mT @ pulled / 2, np.array([gamma_shared, *[gamma_task] * n_tasks])
    centres = np.zeros((n_tasks + 1, size, size))
    centres[0] = np.eye(size)

    def evaluate(H):
        M, gaps = H[0] + H[1:], H - centres
        slacks = 1 + (near @ M * near - far @ M * far).sum(axis=2)
        violated = slacks[..., None] > 0
        G = pull + ((near * violated).mT @ near - (far * violated).mT @ far) / 2
        value = weights @ np.square(gaps).sum(axis=(1, 2)) + np.vdot(pull, M)
        gradient = 2 * weights[:, None, None] * gaps + [G.sum(axis=0), *G]
        return value + slacks.clip(min=0).sum() / 2, gradient

    H = centres
    value, gradient = evaluate(H)
    for _ in range(n_steps):
        trial = positive_parts(H - rate * gradient)
        new_value, new_gradient = evaluate(trial)
        if new_value < value:
            H, value, gradient, rate = trial, new_value, new_gradient, 1.01 * rate
        else:
            rate /= 2
    return H[0] + H[1:], value
