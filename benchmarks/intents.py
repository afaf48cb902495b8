"""AutoClassifier on sentence embeddings of several tenants' intents, beside its peers."""

import time
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

import mtml
from benchmarks.common import parse_parts
from benchmarks.experiment import Experiment, experiment_parser

SETS, SHOTS, OUT_OF_SCOPE = ("hint3", "hwu64", "banking77"), 5, -1
# Each set with the intents of a tenant, where it is cut into smaller ones.
SETTINGS = [*((name, None) for name in (*SETS, "clinc150")), ("hwu64", 4), ("banking77", 4)]


class Rows(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    tasks: np.ndarray


def split(data, name, seed, size=None):
    """Draw five rows an intent. With no official test set, a fifth of the intents are unseen."""
    rng = np.random.default_rng(seed)
    with np.load(data / f"{name}.npz") as file:
        X, y, official = file["X"].astype(np.float32), file["y"].astype(int), file.get("is_test")
        tasks = file["tasks" if "tasks" in file else "task"].astype(int)
    if size:
        places = np.unique(tasks * (y.max() + 1) + y, return_inverse=True)[1]
        tasks = np.minimum(places // (size + 1), (places.max() + 1) // (size + 1) - 1)
    for task in np.unique(tasks) if official is None else ():
        intents = rng.permutation(np.unique(y[tasks == task]))
        y[np.isin(y, intents[: max(1, round(len(intents) / 5))])] = OUT_OF_SCOPE
    eligible = (y != OUT_OF_SCOPE) & (True if official is None else ~official)
    train = np.zeros(len(y), bool)
    for intent in np.unique(y[eligible]):
        train[rng.permutation(np.flatnonzero(eligible & (y == intent)))[:SHOTS]] = True
    return [Rows(X[k], y[k], tasks[k]) for k in (train, ~train if official is None else official)]


def together(train, test):
    model = mtml.AutoClassifier().fit(train.X, train.y, tasks=train.tasks)
    return model.predict_proba(test.X, tasks=test.tasks), model.confidence(test.X, tasks=test.tasks)


def alone(X, y, Q):
    model = mtml.AutoClassifier().fit(X, y)
    return model.predict_proba(Q), model.confidence(Q)


def nearest(X, y, Q):
    cosines = Q @ X.T
    return y[cosines.argmax(axis=1), None] == np.unique(y), cosines.max(axis=1)


def logistic(X, y, Q):
    # A class of one row cannot be held out, so it stays in every training fold.
    order = np.flatnonzero(np.bincount(y)[y] > 1)
    order = order[np.argsort(y[order], kind="stable")]
    folds = [(np.setdiff1d(np.arange(len(y)), order[i::3]), order[i::3]) for i in range(3)]
    search = GridSearchCV(
        LogisticRegression(max_iter=1000),
        {"C": np.logspace(0, 4, 5)},
        cv=folds,
        scoring=partial(log_likelihood, np.unique(y)),
    )
    shares = search.fit(X, y).predict_proba(Q)
    return shares, shares.max(axis=1)


def log_likelihood(classes, model, X, y):
    return -log_loss(y, model.predict_proba(X), labels=classes)


def by_tenant(peer, train, test):
    classes = np.unique(train.y)
    shares, confidence = np.zeros((len(test.y), len(classes))), np.zeros(len(test.y))
    for task in np.unique(train.tasks):
        own, asked = train.tasks == task, test.tasks == task
        cells = np.ix_(asked, np.isin(classes, train.y[own]))
        shares[cells], confidence[asked] = peer(train.X[own], train.y[own], test.X[asked])
    return shares, confidence


METHODS = {
    "cosine 1-NN": partial(by_tenant, nearest),
    "logistic regression": partial(by_tenant, logistic),
    "mtml, each tenant alone": partial(by_tenant, alone),
    "mtml": together,
}


def trial(method, data, name, seed, size):
    """Return the tenants' mean accuracy, log loss and out-of-scope AUROC, and the CPU seconds."""
    train, test = split(data, name, seed, size)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        start = time.process_time()
        shares, confidence = METHODS[method](train, test)
        seconds = time.process_time() - start
    truth, scores = np.searchsorted(np.unique(train.y), test.y), []
    for task in np.unique(test.tasks):
        own = test.tasks == task
        known = own & (test.y != OUT_OF_SCOPE)
        right = shares[known].argmax(axis=1) == truth[known]
        losses = -np.log(shares[known, truth[known]].clip(min=1e-6))
        scores.append([right.mean(), losses.mean(), roc_auc_score(known[own], confidence[own])])
    return *np.mean(scores, axis=0) * [100, 1, 100], seconds


def kept_precision(data, name, seed):
    """Return the precision and the share answered of in-scope rows, at thresholds for 90%."""
    train, test = split(data, name, seed)
    X, y, tasks = (part[test.y != OUT_OF_SCOPE] for part in test)
    with warnings.catch_warnings(action="ignore"):
        model = mtml.AutoClassifier().fit(train.X, train.y, tasks=train.tasks)
        right, confidence = model.predict(X, tasks=tasks) == y, model.confidence(X, tasks=tasks)
    precise = confidence >= model.confidence_threshold(precision=0.9)
    kept = confidence >= model.confidence_threshold(keep=0.9)
    return 100 * np.array([right.mean(), right[precise].mean(), precise.mean(), kept.mean()])


def peers(experiment):
    means = {}
    for method in METHODS:
        calls = {
            (name, size): [(method, experiment.data, name, seed, size) for seed in experiment.seeds]
            for name, size in SETTINGS
        }
        means[method] = np.array([*experiment.run(trial, calls).values()]).mean(axis=1).T
    names = [f"{name}, tenants of {size}" if size else name for name, size in SETTINGS]
    measures = {"accuracy, %": 1, "log loss": 3, "out-of-scope AUROC, %": 1, "CPU seconds": 2}
    tables = []
    for i, (measure, digits) in enumerate(measures.items()):
        tables.append([[measure, "mean of the first three", *names]])
        for method, found in means.items():
            if measure != "log loss" or method != "cosine 1-NN":
                values = found[i, : len(SETS)].mean(), *found[i]
                tables[-1].append([method, *(f"{value:.{digits}f}" for value in values)])
    experiment.write_tables("intents", tables)


def thresholds(experiment):
    calls = {name: [(experiment.data, name, seed) for seed in experiment.seeds] for name in SETS}
    rows = [["%", "accuracy", "precision=0.9: right", "answered", "keep=0.9: answered"]]
    for name, found in experiment.run(kept_precision, calls).items():
        rows.append([name, *(f"{value:.1f}" for value in found.mean(axis=0))])
    experiment.write_tables("intent-thresholds", [rows])


if __name__ == "__main__":
    arguments = experiment_parser(__doc__)
    arguments.set_defaults(seeds=[0, 1, 2])
    options, chosen = parse_parts(arguments, (peers, thresholds))
    for part in chosen:
        part(Experiment(options))
