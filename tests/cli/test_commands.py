"""Each command, as a process, against the library."""

import io
import json
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import mtml
from tests.support import as_frame, assert_close, split

COLUMNS = ("--label", "class", "--task", "site", "--id", "name")


def table_of(rows):
    return as_frame(rows).assign(name=[f"{i:03}" for i in range(len(rows.y))], **{"class": rows.y})


def output_of(result):
    return pd.read_csv(io.StringIO(result.stdout), dtype={"name": str, "neighbor": str})


@pytest.fixture(scope="module")
def folder(tmp_path_factory, run):
    folder = tmp_path_factory.mktemp("commands")
    train, test = split(n_test=20)
    table_of(train).to_csv(folder / "train.csv", index=False)
    table_of(test).iloc[:, ::-1].rename(columns=str.upper).rename(columns={"NAME": "name"}).to_csv(
        folder / "test.csv", index=False
    )
    run(
        "fit",
        folder / "train.csv",
        *COLUMNS,
        "--method",
        "boost",
        "--rank",
        3,
        "--set",
        "n_targets=2",
        "--seed",
        4,
        "-o",
        folder / "model.mtml",
    )
    return folder


@pytest.fixture(scope="module")
def expected():
    train, metric = split(n_test=20)[0], mtml.MultitaskBoostMetric(n_components=3, n_targets=2)
    return mtml.MultitaskKNeighborsClassifier(metric, task_column="site", random_state=4).fit(
        as_frame(train), train.y
    )


@pytest.fixture
def queries():
    return as_frame(split(n_test=20)[1])


def test_predict(run, folder, expected, queries):
    found = output_of(run("predict", folder / "model.mtml", folder / "test.csv", "--probabilities"))
    assert found.columns.tolist() == ["CLASS", "name", "SITE", "prediction", "p(0)", "p(1)", "p(2)"]
    assert found.name.tolist() == [f"{i:03}" for i in range(40)]
    assert found.prediction.tolist() == expected.predict(queries).tolist()
    assert_close(found.iloc[:, -3:], expected.predict_proba(queries))


def test_transform(run, folder, expected, queries):
    run("transform", folder / "model.mtml", folder / "test.csv", "-o", folder / "z.parquet")
    Z = expected.metric_.transform(queries.drop(columns="site"), tasks=queries.site)
    assert_close(pd.read_parquet(folder / "z.parquet")[["z0", "z1", "z2"]], Z)


def test_neighbors(run, folder, expected, queries):
    found = pd.DataFrame(
        json.loads(
            run("neighbors", folder / "model.mtml", folder / "test.csv", "-k", 2, "--json").stdout
        )
    )
    distances, rows = expected.kneighbors(queries, 2)
    assert found.neighbor.tolist() == [f"{row:03}" for row in rows.ravel()]
    assert_close(found.distance, distances.ravel(), 1e-6)


def test_inspect_and_export(run, folder, expected):
    content = json.loads(run("inspect", folder / "model.mtml", "--json").stdout)
    assert (content["width"], content["options"]["n_targets"], content["tasks"][1]["rows"]) == (
        3,
        2,
        60,
    )
    run("export", folder / "model.mtml", "--task", "site 1", "-o", folder / "one.npz")
    with np.load(folder / "one.npz") as file:
        assert_close(file["components"], expected.metric_.get_components("site 1"))


def test_add_task_and_unknown_tasks(run, folder, queries):
    new = table_of(split(seed=0, n_tasks=3, n_test=20)[0]).query("site == 'site 2'")
    new.astype({"class": float}).to_csv(folder / "new.csv", index=False)
    assert (
        "--unknown shared"
        in run("predict", folder / "model.mtml", folder / "new.csv", status=1).stderr
    )
    run("add-task", folder / "model.mtml", folder / "new.csv", "-o", folder / "more.mtml")
    merged = run(
        "add-task",
        folder / "model.mtml",
        folder / "test.csv",
        "--name",
        "x",
        "-o",
        folder / "x",
        status=1,
    )
    assert "leave --name out" in merged.stderr
    before, after = (mtml.load(folder / name) for name in ("model.mtml", "more.mtml"))
    np.testing.assert_array_equal(before.predict_proba(queries), after.predict_proba(queries))
    found = output_of(run("predict", folder / "more.mtml", folder / "new.csv"))
    assert (found.prediction == found["class"]).mean() > 0.85


def test_compare_and_its_report(run, tmp_path):
    rows = split()[0]
    table = table_of(rows).rename(columns={"x0": "<script>$a^$"})
    table.assign(site=np.array(["<script>alert(1)</script>", "=1+1"])[rows.tasks]).to_csv(
        tmp_path / "a.csv", index=False
    )
    result = run(
        "compare",
        tmp_path / "a.csv",
        *COLUMNS,
        "--method",
        "lda",
        "--json",
        "--report",
        tmp_path / "a.html",
    )
    library = mtml.compare(
        rows.X, rows.y, tasks=rows.tasks, learner=mtml.MultitaskLDA(), random_state=0
    )
    assert json.loads(result.stdout)["overall"] == json.loads(library.to_json())["overall"]
    page = (tmp_path / "a.html").read_text()
    assert "<script" not in page
    assert "http" not in page.replace("https", "")[: page.index("base64")]
    assert f"<h1>{library.verdict.partition(':')[0]}</h1>" in page


def test_a_labelling_round(run, folder):
    pairs, model = folder / "pairs.csv", folder / "bayes.mtml"
    pairs.write_text(
        "first;second;similar\n000;003;yes\n000;001;no\n060;063;TRUE\n060;061;0\n002;005;\n"
    )
    options = ("--method", "bayes", "--set", "max_iter=10", "--set", "n_bases=2")
    run(
        "fit",
        folder / "train.csv",
        *COLUMNS[2:],
        "--ignore",
        "class",
        "--pairs",
        pairs,
        *options,
        "-o",
        model,
    )
    asked = json.loads(run("suggest", model, folder / "train.csv", "-n", 4, "--json").stdout)
    train = split(n_test=20)[0]
    library = mtml.load(model).metric_.suggest_pairs(
        as_frame(train).drop(columns="site"), 4, tasks=as_frame(train).site
    )
    assert [[int(pair["first"]), int(pair["second"])] for pair in asked] == library.tolist()


def test_suggestions_by_position_need_the_training_table(run, folder):
    options = ("--ignore", "name", "--method", "bayes", "--set", "max_iter=4", "--set", "n_bases=1")
    run("fit", folder / "train.csv", *COLUMNS[:4], *options, "-o", folder / "plain.mtml")
    assert len(output_of(run("suggest", folder / "plain.mtml", folder / "train.csv", "-n", 3))) == 3
    assert "--id" in run("suggest", folder / "plain.mtml", folder / "test.csv", status=1).stderr


def test_several_labels_categories_and_holes(run, tmp_path):
    table = pd.DataFrame({"size": np.arange(40) % 4 + 0.5, "colour": ["red", "blue"] * 20})
    table = table.assign(big=np.where(table["size"] > 2, "=yes", "no"), warm=table.colour == "red")
    table.loc[3, "big"] = None
    table.to_csv(tmp_path / "a.csv", index=False)
    run(
        "fit",
        tmp_path / "a.csv",
        "--label",
        "big",
        "--label",
        "warm",
        "--one-hot",
        "colour",
        "--method",
        "lda",
        "--set",
        "n_neighbors=1",
        "-o",
        tmp_path / "m",
    )
    (tmp_path / "b.csv").write_text("colour,size\nblue,3.5\nred,oops\nred,0.5\n")
    lines = run(
        "predict", tmp_path / "m", tmp_path / "b.csv", "--missing", "drop"
    ).stdout.splitlines()
    assert lines == ["big prediction,warm prediction", "'=yes,False", ",", "no,True"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["fit", "train.csv", *COLUMNS, "-o", "train.csv"], 1, "would overwrite"),
        (["predict", "model.mtml", "test.csv", "-o", "model.mtml"], 1, "would overwrite"),
        (["predict", "train.csv", "test.csv"], 1, "not an mtml model file"),
        (["inspect", "absent.mtml"], 1, "No such file"),
        (["fit", "train.csv"], 2, "--output"),
    ],
)
def test_failures_are_one_line(run, folder, monkeypatch, arguments, status, message):
    monkeypatch.chdir(folder)
    result = run(*arguments, status=status)
    (line,) = result.stderr.splitlines()
    assert message in line
    assert result.stdout == ""


def test_an_interrupted_fit_leaves_the_earlier_model(folder):
    before = (folder / "model.mtml").read_bytes()
    arguments = [
        "fit",
        "train.csv",
        *COLUMNS,
        "--method",
        "bayes",
        "--set",
        "max_iter=99999",
        "-o",
        "model.mtml",
    ]
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731 (a background shell ignores it)
    with subprocess.Popen(
        [sys.executable, "-m", "mtml", *arguments],
        cwd=folder,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=restore,
    ) as process:
        assert process.stderr.readline().startswith("Read 120 rows")
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    # CPython re-raises a signal that came during an `exec`. A shell shows both as 130.
    assert process.returncode in (130, -signal.SIGINT)
    assert (folder / "model.mtml").read_bytes() == before
