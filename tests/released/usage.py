"""The rows that stored models see, and everything that a user can get from a model."""

import contextlib
import io
import runpy
import signal
import tempfile
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

import mtml

HERE = Path(__file__).parent

# The records depend on all of these rows. No two distances between them are tied.
with np.load(HERE / "version-1" / "expected.npz") as _file:
    X, Y, TASKS = _file["X"], _file["y"], _file["tasks"]
SITES = np.array(["north", "south"])[TASKS]
QUERIES = 0.9 * X[::5] + 0.1
NEW_X, NEW_Y = X[:18] + 0.5 * np.sin(7 * X[18:]), Y[:18]
EMBEDDING_WIDTH = 32
TRIPLETS = np.array([[row, row + 3, row + 1] for row in (*range(12), *range(18, 30))])


def last_step(model):
    return model[-1] if isinstance(model, Pipeline) else model


def widened(rows, width):
    """Return rows with more columns: those of an encoded table, or of an embedding."""
    if width < EMBEDDING_WIDTH:
        return np.hstack([rows, np.sin(rows)])[:, :width]
    waves = np.cos(rows @ np.cos(np.arange(4 * width) ** 2).reshape(4, width) / 3)
    return waves / np.linalg.norm(waves, axis=1, keepdims=True)


def pairs():
    """Return questions, their documents and tasks. The first column is noise."""
    rng = np.random.default_rng(0)
    questions, documents = rng.normal(size=(200, 4)) + [4, 0.1, 0.1, 0.1] * rng.normal(
        size=(2, 200, 4)
    )
    return questions, documents / np.linalg.norm(documents, axis=1)[:, None], np.arange(200) % 2


def table(rows, **columns):
    frame = pd.DataFrame(rows, columns=[*"abcd"])
    for name, cells in columns.items():
        frame.insert(1, name, cells)
    return frame


def sheet(rows, labels, sites):
    """Return a table for the command line, with a column for each role and one empty cell."""
    count = np.arange(len(rows))
    return table(
        rows,
        patient=[f"{n:03}" for n in count],
        site=sites,
        kind=np.array(["x", "y", "z"])[labels],
        grade=np.where(count % 7 == 0, "", np.where(rows[:, 3] > 0, "high", "low")),
        colour=np.resize(["red", "green", "blue", "red"], len(rows)),
        dose=np.where(count == 2, np.nan, np.cos(rows[:, 0])),
    )


def shops(numbers):
    """Return some rows of two shops' months, and an amount with a trend and a season."""
    months, price = numbers // 2, np.cos(numbers**2).round(2)
    topics = np.array(["the parcel came late", "a fair price", "late again, and broken"])
    frame = pd.DataFrame(
        {
            "shop": np.array(["east", "west"])[numbers % 2],
            "month": [f"{2020 + month // 12}-{1 + month % 12:02}-01" for month in months],
            "price": np.where(numbers % 7 == 3, np.nan, price),
            "offer": np.array(["none", "flyer", "coupon"])[numbers % 3],
            "note": [f"{topics[number**2 % 7 % 3]} in order {number}" for number in numbers],
        }
    )
    level = numbers % 2 + months / 40 + np.sin(months * np.pi / 6) / 2 - price / 2
    return frame, pd.Series(np.exp(3 + level + np.sin(numbers**3) / 20))


def raw_answers(path):
    """Return what a stored model of the shops says of their next months."""
    model, (rows, amounts) = mtml.load(path), shops(np.arange(96, 104))
    rows = rows.assign(visits=np.sqrt(amounts).mask(rows.index % 2 == 0))
    methods = [it for it in ("predict_proba", "predict_interval") if hasattr(model, it)]
    found = {it: getattr(model, it)(rows) for it in ("predict", "confidence", *methods)}
    return plain(found | {"notes_": model.notes_})


def run(*words):
    """Run `python -m mtml` in this process, and return its standard output."""
    out, err, handler = io.StringIO(), io.StringIO(), signal.getsignal(signal.SIGTERM)
    with (
        patch("sys.argv", ["mtml", *map(str, words)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            runpy.run_module("mtml", run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(err.getvalue()) from None
        finally:
            signal.signal(signal.SIGTERM, handler)
    return out.getvalue()


def arguments(model, rows, tasks):
    """Return rows as the model's last step takes them, and the keywords that give their tasks."""
    if isinstance(model, Pipeline):
        return model[:-1].transform(rows), {"tasks": tasks}
    column, names = model.task_column, getattr(model, "feature_names_in_", None)
    width = model.n_features_in_ if names is None else sum(name != column for name in names)
    rows = widened(rows, width)
    if names is None:
        return rows, {"tasks": tasks}
    frame = pd.DataFrame(rows, columns=[name for name in names if name != column])
    if column is None:
        return frame, {"tasks": tasks}
    return frame.assign(**{column: tasks})[list(names)], {}


def fitted_names(model):
    return [n for n in dir(model) if n.endswith("_") and n[0] != "_" and hasattr(model, n)]


def plain(value):
    """Return a value as JSON holds it. An estimator becomes its fitted attributes."""
    if isinstance(value, BaseEstimator):
        value = {name: getattr(last_step(value), name) for name in fitted_names(last_step(value))}
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, pd.Series | pd.DataFrame):
        value = value.to_dict()
    if sparse.issparse(value):
        value = value.toarray()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return float(f"{value:.7g}") if isinstance(value, float) else value


def attributes(model):
    found = plain(model)
    if isinstance(model, mtml.ClassSpecificKNeighborsClassifier):
        del found["metric_"]  # the scale of each class's metric is not promised
    return found


def answers(model, tasks):
    """Return the result of every method that the model has, for queries in these tasks."""
    end, found = last_step(model), {}
    asking = np.resize(np.array(tasks, object), len(QUERIES))
    (A, given), (B, _) = (arguments(model, rows, asking) for rows in (QUERIES, QUERIES[::-1]))
    for methods, inputs in [
        (("transform", "predict_proba", "predict", "predict_interval", "confidence"), (A,)),
        (("transform_queries", "transform_documents"), (A,)),
        (("pair_distance", "distance_interval", "match_probability"), (A, B)),
    ]:
        found |= {m: getattr(end, m)(*inputs, **given) for m in methods if hasattr(end, m)}
    if hasattr(end, "kneighbors"):
        found["kneighbors"] = end.kneighbors(A, 3, other_tasks=True, **given)
    if hasattr(end, "explain"):
        found["explain"] = end.explain(A, 2, other_tasks=True, **given).weight.to_numpy()
        found["confidence_threshold"] = end.confidence_threshold(keep=0.8)
    if "predict_proba" in found:
        second, first = np.sort(found["predict_proba"])[:, -2:].T
        found["predict"] = found["predict"][first - second > 1e-3]  # a tie may go either way
    for method in ("get_components", "get_mahalanobis_matrix"):
        if hasattr(end, method):
            found[method] = [getattr(end, method)(task) for task in tasks]
    if not isinstance(end, mtml.ClassSpecificKNeighborsClassifier | mtml.MultitaskAdapter):
        found["export_transform"] = [_exported(model, task) for task in tasks]
    return plain(found)


def _exported(model, task):
    with tempfile.TemporaryDirectory() as folder:
        mtml.export_transform(model, path := Path(folder, "task.npz"), task=task, full=False)
        with np.load(path) as file:
            return dict(file)


def printed(path):
    """Return the columns that each command prints for a model that `mtml fit` wrote."""
    model, found = mtml.load(path), {}
    task = " --task site" * ("kind" in model.tasks_.tolist())  # each label column is a task
    commands = [f"transform{task}", f"neighbors -k 2{task}"]
    if hasattr(model, "predict"):
        commands += ["predict --probabilities" if hasattr(model, "classes_") else "predict"]
    with tempfile.TemporaryDirectory() as folder:
        queries = sheet(QUERIES, Y[::5], np.resize(model.tasks_, len(QUERIES)))
        queries.to_csv(data := Path(folder, "queries.csv"), index=False)
        for command in commands:
            more = ["--other-tasks"] * command.startswith("neighbors")
            text = run(*command.split(), *more, path, data, "--missing", "fill")
            columns = pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)
            found[command] = {"header": list(columns)} | {
                name: _cells(name, cells) for name, cells in columns.items() if name not in queries
            }
    return plain(found)


def _cells(name, cells):
    computed = name[0] == "z" or "p(" in name or "distance" in name
    computed |= (
        name in ("probability", "lower", "upper") or cells.str.fullmatch(r"-?\d\.\d{6,}.*").all()
    )
    return [float(cell or "nan") for cell in cells] if computed else list(cells)
