"""The accuracy suite's protocol: few-label splits of real multitask data, scored by 3-NN."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler, normalize

from mtml.datasets import Rows, make_tasks

MOST_TEST_ROWS = 1000  # per task


@dataclass(frozen=True)
class Case:
    file: str
    train_rows: int | float  # per task; a float is a share of the task's rows
    pca: int | None = None
    standardize: bool = False
    hellinger: bool = False
    classes_per_task: int | None = None


CASES = {
    "isolet-10": Case("isolet", 360, pca=169, classes_per_task=10),
    "isolet": Case("isolet", 156, pca=169),
    "letter": Case("letter", 100),
    "usps": Case("usps", 30, pca=64),
    "coil": Case("coil2000", 200, standardize=True),
    "office": Case("office_caltech_surf", 70, pca=100, hellinger=True),
    "sentiment": Case("sentiment", 100, standardize=True),
    "clinc": Case("clinc150", 75),
}
# Kept out of the suite's mean, as a check on defaults.
OTHER_CASES = {
    "landmine": Case("landmine", 80, standardize=True),
    "school": Case("school", 15, standardize=True),
}


def load(path: Path, rng: np.random.Generator) -> Rows:
    """Read a data set so that no source row is in two tasks."""
    if not path.exists():
        sys.exit(f"{path} is missing. benchmarks/data/README.md says how to get it.")
    with np.load(path) as file:
        X, kept = file["X"].astype(float), slice(None)
        if "Y" in file:  # each label column is a task, and each row goes to one of them
            tasks = rng.integers(file["Y"].shape[1], size=len(X))
            return Rows(X, np.take_along_axis(file["Y"], tasks[:, None], 1)[:, 0], tasks)
        if "source_row" in file:
            shuffled = rng.permutation(len(X))
            kept = shuffled[np.unique(file["source_row"][shuffled], return_index=True)[1]]
        return Rows(X[kept], file["y"][kept], file["task"][kept])


def make_split(case: str | Case, seed: int, data: Path) -> tuple[Rows, Rows]:
    """Return training and test rows. Preprocessing sees the training rows only."""
    case = (CASES | OTHER_CASES)[case] if isinstance(case, str) else case
    rng = np.random.default_rng(seed)
    X, y, tasks = load(data / f"{case.file}.npz", rng)
    train, test = [], []
    for task in np.unique(tasks):
        rows = rng.permutation(np.flatnonzero(tasks == task))
        if case.classes_per_task:
            classes = rng.choice(np.unique(y[rows]), case.classes_per_task, replace=False)
            rows = rows[np.isin(y[rows], classes)]
        rows = rows[interleave(y[rows])]
        size = case.train_rows if case.train_rows >= 1 else round(case.train_rows * len(rows))
        train.extend(rows[:size])
        test.extend(rng.permutation(rows[size:])[:MOST_TEST_ROWS])
    if case.hellinger:
        X = np.sqrt(normalize(X, "l1"))
    if case.standardize:
        X = StandardScaler().fit(X[train]).transform(X)
    if case.pca:
        X = PCA(case.pca, svd_solver="covariance_eigh").fit(X[train]).transform(X)
    return Rows(X[train], y[train], tasks[train]), Rows(X[test], y[test], tasks[test])


def select(rows: Rows, kept) -> Rows:
    return Rows(*(part[kept] for part in rows))


def synthetic_split(n_train: int, n_test: int, seed: int, **options) -> tuple[Rows, Rows]:
    rows = make_tasks(n_per_task=n_train + n_test, random_state=seed, **options)
    first = np.arange(len(rows.y)) % (n_train + n_test) < n_train
    return select(rows, first), select(rows, ~first)


def interleave(labels):
    """Return an order in which every head keeps the class proportions."""
    quantiles = np.empty(len(labels))
    for label, size in zip(*np.unique(labels, return_counts=True), strict=True):
        quantiles[labels == label] = (np.arange(size) + 0.5) / size
    return np.argsort(quantiles, kind="stable")


def task_accuracies(transform, train: Rows, test: Rows, k: int = 3):
    """Return each task's k-NN accuracy in %, with neighbours among its own training rows."""
    known, asked = transform(train.X, tasks=train.tasks), transform(test.X, tasks=test.tasks)
    scores = []
    for task in np.unique(train.tasks):
        own, tested = train.tasks == task, test.tasks == task
        model = KNeighborsClassifier(k, algorithm="brute").fit(known[own], train.y[own])
        scores.append(100 * model.score(asked[tested], test.y[tested]))
    return np.array(scores)


def mean_auc(transform, train: Rows, test: Rows, k: int = 10) -> float:
    """Return the mean over two-class tasks of the k-NN vote's AUC, in %."""
    known, asked = transform(train.X, tasks=train.tasks), transform(test.X, tasks=test.tasks)
    scores = []
    for task in np.unique(train.tasks):
        own, tested = train.tasks == task, test.tasks == task
        model = KNeighborsClassifier(k).fit(known[own], train.y[own])
        scores.append(roc_auc_score(test.y[tested], model.predict_proba(asked[tested])[:, -1]))
    return 100 * float(np.mean(scores))


def accuracy(transform, train: Rows, test: Rows) -> float:
    return float(task_accuracies(transform, train, test).mean())
