"""Record a release: run `python -m tests.released.record` with it installed.

It writes the models and outputs that `version-N/` lacks for the installed format version.
It never replaces a file.
"""

import contextlib
import json
import shutil
import tempfile
import warnings
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mtml
from tests.released import usage
from tests.released.usage import HERE, NEW_X, NEW_Y, SITES, TASKS, TRIPLETS, X, Y, run
from tests.support import LEARNERS, SINGLE_TASK

Classifier, Search = mtml.MultitaskKNeighborsClassifier, mtml.MultitaskNearestNeighbors
FIT = "fit rows.csv --features a,b,c,d"
BY_SITE = f"{FIT} --label kind --task site"
COMMANDS = {
    "cli-classes": [f"{BY_SITE} --id patient --one-hot colour --features dose"],
    "cli-number": [f"{FIT} --label dose --task site --target number"],
    "cli-id": [f"{BY_SITE} --id patient --method auto --set cv=2"],
    "cli-one-hot": [f"{BY_SITE} --one-hot colour --method lda"],
    "cli-fill": [f"{BY_SITE} --features dose --missing fill --method lda"],
    "cli-labels": [f"{FIT} --label kind --label grade --method lda"],
    "cli-pairs": [f"{FIT} --task site --id patient --pairs pairs.csv --method hinge"],
    "cli-standardize": [f"{BY_SITE} --standardize --method boost --rank 2"],
    "cli-added": [
        f"{BY_SITE} --id patient --method lda",
        "add-task cli-added.mtml new.csv",
    ],
}


def bayes(**options):
    small = {"n_bases": 2, "max_iter": 6, "n_chains": 1, "max_draw_megabytes": 1e-4}
    return mtml.BayesianMultitaskMetric(random_state=0, **small | options)


def fit(model, rows=X, **options):
    return clone(model).fit(rows, Y, tasks=TASKS, **options)


def fit_frame(model):
    return clone(model).set_params(task_column="site").fit(usage.table(X, site=SITES), Y)


def fitted_models():
    """Return a small model of every kind, and in every state that a file can hold."""
    lda, boost = mtml.MultitaskLDA(), mtml.MultitaskBoostMetric(max_iter=20, random_state=0)
    scaled = make_pipeline(StandardScaler(), PCA(3), lda)
    borrowing = Classifier(lda, n_neighbors=4, borrow_neighbors=True, weights="distance")
    plain = LEARNERS | {
        "bayes-firefly": bayes(firefly=True, likelihood="both"),
        "bayes-variational": bayes(inference="variational"),
        "bayes-slice": bayes(inference="slice", n_chains=2),
        "classifier": Classifier(scaled, random_state=0),
        "classifier-borrowing": borrowing,
        "class-specific": mtml.ClassSpecificKNeighborsClassifier(boost, random_state=0),
        "search": Search(lda),
    }
    models = {name: fit(model) for name, model in plain.items()}
    for name, model in {"boost": boost, "bayes": bayes(), "classifier": borrowing}.items():
        models[f"added-{name}"] = fit(model).add_task(NEW_X[::-1] * 1.1, NEW_Y[::-1], task=2)
    for name, model in SINGLE_TASK.items():
        models[f"single-{name.lower()}"] = clone(model).fit(X[:18], Y[:18])
    return models | {
        "bayes-answered": fit(bayes()).add_constraints(X, tasks=TASKS, triplets=TRIPLETS),
        "bayes-descriptors": fit(bayes(), task_descriptors=[[0.0], [1.0]]),
        "frame-boost": fit_frame(boost),
        "frame-classifier": fit_frame(Classifier(lda, random_state=0)),
        "sparse-classifier": fit(Classifier(boost, n_neighbors=3), sparse.csr_array(X)),
        "pipeline": clone(scaled).fit(X, Y, multitasklda__tasks=TASKS),
        "updated-search": fit(Search(lda)).remove_rows([0, 20]).add_rows(NEW_X[:2], tasks=1),
        "wide-lda": clone(lda)
        .fit(X, Y > 0, tasks=TASKS)
        .add_task(NEW_X, np.arange(18) % 6, task=2),
        **automatic_models(),
    }


def automatic_models():
    """Return the automatic models and the adapter, in each of their stored forms."""
    classifier, regressor, numbers = mtml.AutoClassifier(), mtml.AutoRegressor(), X[:, 0] + Y
    updated = fit(classifier, groups=np.arange(36) // 2).add_task(NEW_X, NEW_Y, task=2)
    adapter = mtml.MultitaskAdapter(random_state=0)
    questions, documents, tenants = usage.pairs()
    with dask.config.set(scheduler="sync"):
        sharded = fit(classifier, da.from_array(X, (10, -1)))
    return {
        "model-classes": fit(classifier),
        "model-number": clone(regressor).fit(X, numbers, tasks=TASKS),
        "model-isolated": fit(mtml.AutoClassifier(borrow_neighbors=False)),
        "model-learner": fit(mtml.AutoClassifier(metric=mtml.MultitaskLDA())),
        "model-updated": updated.remove_rows([1, 30]).add_rows(usage.QUERIES[:2], [0, 1], tasks=0),
        "model-embeddings": fit(classifier, usage.widened(X, usage.EMBEDDING_WIDTH)),
        "model-sharded": sharded,
        "process-metric": fit(classifier).metric_,
        "adapter": adapter.fit(questions, documents, tasks=tenants),
        "adapter-queries": clone(adapter)
        .set_params(query_only=True)
        .fit(questions, documents, tasks=tenants),
    }


def raw_models():
    """Return automatic models of raw cells: dates, gaps, a skewed amount with a slip, and text."""
    table, amounts = usage.shops(np.arange(96))
    regressor, plain = mtml.AutoRegressor(task_column="shop"), table.drop(columns="note")
    slipped = np.where(table.index == 9, 1000 * amounts, amounts)
    both = pd.DataFrame({"sales": amounts, "visits": np.sqrt(amounts).mask(table.index % 3 == 0)})
    return {
        "dated": clone(regressor).fit(plain, slipped),
        "several": clone(regressor).fit(plain.drop(columns="month"), both),
        "text": mtml.AutoClassifier(task_column="shop", columns={"note": "text"}).fit(
            table[["shop", "note"]], table.note.str.contains("late")
        ),
    }


def write_models():
    """Write every model to the working folder."""
    for name, model in fitted_models().items():
        mtml.save(model, f"{name}.mtml")
    usage.sheet(X, Y, SITES).to_csv("rows.csv", index=False)
    new = usage.sheet(NEW_X, NEW_Y, "west")
    new.assign(patient="w" + new["patient"]).to_csv("new.csv", index=False)
    pairs = [(f"{a:03}", f"{b:03}", Y[a] == Y[b]) for a, *others in TRIPLETS for b in others]
    pd.DataFrame(pairs, columns=["first", "second", "similar"]).to_csv("pairs.csv", index=False)
    for name, lines in COMMANDS.items():
        for line in lines:
            run(*line.split(), "-o", "made")
            Path("made").replace(f"{name}.mtml")


def outputs(path):
    model = mtml.load(path)
    tasks = usage.last_step(model).tasks_.tolist()
    found = {"class": type(usage.last_step(model)).__name__, "tasks": tasks}
    found |= {"attributes": usage.attributes(model), "answers": usage.answers(model, tasks)}
    return found | ({"printed": usage.printed(path)} if path.stem in COMMANDS else {})


def write_once(path, make, source):
    if not path.exists():
        entries = (f"{json.dumps(key)}: {json.dumps(item)}" for key, item in make(source).items())
        path.write_text("{\n" + ",\n".join(entries) + "\n}\n")
        print(f"Wrote {path.relative_to(HERE)}")


def main():
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        write_models()
        with np.load("euclidean.mtml") as file:
            folder = HERE / f"version-{json.loads(file['header'].tobytes())['version']}"
        folder.mkdir(exist_ok=True)
        for made in Path().glob("*.mtml"):
            if not (folder / made.name).exists():
                shutil.copyfile(made, folder / made.name)
    for path in sorted(folder.glob("*.mtml")):
        write_once(path.with_suffix(".json"), outputs, path)
    (folder / "raw").mkdir(exist_ok=True)
    for name, model in raw_models().items():
        if not (path := folder / "raw" / f"{name}.mtml").exists():
            mtml.save(model, path)
        write_once(path.with_suffix(".json"), usage.raw_answers, path)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
