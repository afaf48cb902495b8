import numpy as np
import pytest
from scipy.linalg import eigh
from scipy.optimize import approx_fprime

import mtml
from mtml.solvers.soft_neighbors import Batch, Questions, blend_objective, feature_objective
from tests.support import assert_close, fit, matrices, split


@pytest.mark.parametrize("shared_labels", [False, True])
def test_lda_matches_a_generalised_eigenproblem(shared_labels):
    X, y, tasks = rows = split(drift=0.5)[0]
    means = np.array([[X[(tasks == t) & (y == c)].mean(axis=0) for c in range(3)] for t in (0, 1)])
    within = np.array([np.cov((X - means[tasks, y])[tasks == t].T, bias=True) for t in (0, 1)])
    between = np.array([np.cov(centres.T, bias=True) for centres in means])
    common = np.cov(means.mean(axis=0).T, bias=True) if shared_labels else between.mean(axis=0)
    expected = []
    for W, B in zip(
        0.6 * within.mean(axis=0) + 0.4 * within, 0.3 * common + 0.7 * between, strict=True
    ):
        w, V = eigh(B, 0.8 * W + 0.2 * np.trace(W) / 6 * np.eye(6))
        w = 8 * w / w.max()
        expected.append((V * w / (1 + w)) @ V.T)
    model = mtml.MultitaskLDA(
        shrinkage=0.2, share_within=0.6, share_between=0.3, shared_labels=shared_labels
    )
    assert_close(matrices(fit(model, rows)), expected, 1e-4)


def test_the_feature_loss_and_its_gradient(rng):
    X, labels, W = rng.standard_normal((9, 3)), np.arange(9) % 3, rng.random((2, 3))
    right = (labels[:, None] == labels) - np.eye(9)
    batches = [Batch(1, X, right, np.ones(9))]
    picks = np.exp(-np.square(X[:, None] - X) @ W[1]) * (1 - np.eye(9))
    loss = -np.log(((picks * right).sum(axis=1) / picks.sum(axis=1) + 0.02) / 1.02).sum()
    assert feature_objective(W, batches, 2, 0)[0] == pytest.approx(loss + 2 * W.sum())
    numeric = approx_fprime(
        W.ravel(), lambda w: feature_objective(w.reshape(2, 3), batches, 2, 0.5)[0]
    )
    assert_close(feature_objective(W, batches, 2, 0.5)[1].ravel(), numeric, 1e-5)


def test_feature_weights_are_sparse_and_ignore_units():
    rows, units = split(150, n_features=12, n_clusters=2)[0], 10.0 ** np.arange(-6, 6)
    found = matrices(fit(mtml.MultitaskFeatureWeights(random_state=0), rows))
    weights = np.diagonal(found, axis1=1, axis2=2)
    assert np.sort(np.argsort(weights)[:, -2:]).tolist() == [[0, 1], [2, 3]]
    assert (weights == 0).mean() > 0.3
    scaled = matrices(
        fit(mtml.MultitaskFeatureWeights(random_state=0), rows._replace(X=rows.X * units))
    )
    assert_close(scaled * units**2, found, 1e-3)


def test_the_blend_gradient(rng):
    questions = [
        Questions(t, rng.random((3, 4, 5)), np.eye(4, 5), rng.random(4)) for t in (0, 1, 1)
    ]
    logs, options = rng.standard_normal((3, 3)), (questions, rng.random(3), 0.8, 1.2)
    numeric = approx_fprime(logs.ravel(), lambda v: blend_objective(v.reshape(3, 3), *options)[0])
    assert_close(blend_objective(logs, *options)[1].ravel(), numeric, 1e-5)
