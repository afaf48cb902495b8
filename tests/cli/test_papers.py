"""The papers' methods on the command line give what they give in Python."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import mtml
from mtml.cli.app import app

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X, Y, TASKS = mtml.datasets.make_tasks(
    n_tasks=4, n_per_task=24, n_features=4, n_informative=2, n_classes=2, random_state=10
)
SITES = np.array(["north", "south", "east", "west"])[TASKS]
OLD = SITES != "west"
DESCRIPTORS = {"south": [0, 250], "north": [1, 0.1], "east": [1, 40], "west": [0, 300]}
TABLE = "rows.csv --label y --task site"
BAYES = f"{TABLE} --method bayes --set max_iter=8 --set n_chains=1 --set n_bases=3"


def command(line):
    """Run a command in this process, and return what it printed."""
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def write(name, table):
    pd.DataFrame(table).to_csv(name, index=False)


def describe_sites(name, sites, order=("site", "coast", "beds")):
    rows = [[site, *DESCRIPTORS[site]] for site in sites]
    write(name, pd.DataFrame(rows, columns=["site", "coast", "beds"])[list(order)])


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("papers"))
        table = pd.DataFrame(X, columns=list("abcd")).assign(y=Y, site=SITES)
        write("rows.csv", table[OLD])
        write("west.csv", table[~OLD])
        describe_sites("sites.csv", DESCRIPTORS, ("coast", "site", "beds"))
        yield


@pytest.fixture(scope="module")
def described(folder):
    command(f"fit {BAYES} --standardize --descriptors sites.csv -o described.mtml")
    return "described.mtml"


def learner_in(path):
    return mtml.load(path).metric_[-1]


def test_each_task_is_fitted_with_its_own_descriptor(described):
    tasks = json.loads(command(f"inspect {described} --json"))["tasks"]
    assert {task["task"]: task["descriptor"] for task in tasks} == {
        site: DESCRIPTORS[site] for site in ("north", "south", "east")
    }


@pytest.mark.parametrize("flags", ["", "--name west"])
def test_a_task_with_no_rows_gets_the_metric_of_its_descriptor(described, flags):
    command(f"add-task {described} {flags} --descriptors sites.csv -o more.mtml")
    found = learner_in("more.mtml").get_mahalanobis_matrix("west")
    expected = learner_in(described).add_task(task="west", descriptor=DESCRIPTORS["west"])
    np.testing.assert_allclose(found, expected.get_mahalanobis_matrix("west"))
    shared = learner_in(described).add_task(task="west")
    assert not np.allclose(found, shared.get_mahalanobis_matrix("west"))


def test_a_task_with_rows_takes_its_descriptor_too(described):
    command(f"add-task {described} west.csv --descriptors sites.csv -o with.mtml")
    command(f"add-task {described} west.csv -o without.mtml")
    found = [learner_in(f"{n}.mtml").get_mahalanobis_matrix("west") for n in ("with", "without")]
    assert not np.allclose(*found)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "site,beds,coast\nsouth,250,0\nwest,300,0",
            "describes task 'south' as .* order and units",
        ),
        ("site,coast\nwest,0", "fitted with 2 descriptor"),
        ("site,coast,beds\nwest,0,many", "row 2, column 'beds'.*'many'"),
        ("site,coast,beds\nwest,0,1\nwest,1,1", "more than one row for task 'west'"),
        ("site,coast,beds\nsouth,0,250", "already has every task"),
    ],
)
def test_a_faulty_table_of_descriptors_is_refused(described, tmp_path, text, message):
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        command(f"add-task {described} --descriptors {tmp_path}/bad.csv -o more.mtml")


def test_descriptors_are_never_ignored():
    describe_sites("few.csv", ["north", "south"])
    with pytest.raises(ValueError, match="no row for task 'east'"):
        command(f"fit {BAYES} --descriptors few.csv -o none.mtml")
    with pytest.raises(ValueError, match="needs --method bayes"):
        command(f"fit {TABLE} --descriptors sites.csv -o none.mtml")
    command(f"fit {TABLE} --method lda -o lda.mtml")
    with pytest.raises(ValueError, match="needs a model that was fitted with"):
        command("add-task lda.mtml --descriptors sites.csv -o none.mtml")


def test_the_theory_report_is_pythons():
    flags = f"{TABLE} --set lambda_shared=100 --set lambda_task=50 --radius 40 --confidence 0.9"
    learner = mtml.MultitaskHingeMetric(loss="pairs", lambda_shared=100, lambda_task=50)
    expected = mtml.theory.report(
        learner, X[OLD], Y[OLD], tasks=SITES[OLD], radius=40, confidence=0.9
    )
    found = json.loads(command(f"theory {flags} --json"))
    assert found["rigorous"]
    assert found["notes"] == expected.notes
    for site, row in asdict(expected)["per_task"].items():
        assert found["per_task"][site] == pytest.approx(row, rel=1e-4)


def test_the_theory_says_what_it_cannot_promise():
    assert "a given radius needs numeric penalties" in command(f"theory {TABLE} --radius 40")
    write("pairs.csv", {"first": [0, 24, 48], "second": [1, 25, 49], "similar": "no"})
    text = command("theory rows.csv --task site --ignore y --pairs pairs.csv")
    assert "No generalisation bound" in text
    with pytest.raises(ValueError, match="confidence must be between 0 and 1"):
        command(f"theory {TABLE} --confidence -0.5")


def exported(model, flags=""):
    """Return the matrices LᵀL of an export."""
    command(f"export {model} {flags} -o out.npz")
    with np.load("out.npz") as file:
        return file["components"].swapaxes(-1, -2) @ file["components"]


def test_the_exact_algorithm_runs_and_its_exported_parts_add_up():
    exact = "--set greedy=true --set lambda_shared=0.01 --set lambda_task=0.012 --set max_iter=30"
    command(f"fit {TABLE} --method boost {exact} --standardize -o boost.mtml")
    assert learner_in("boost.mtml").greedy is True
    shared, own = (exported("boost.mtml", f"--part {part}") for part in ("shared", "own"))
    assert (shared.shape, own.shape) == ((4, 4), (3, 4, 4))
    assert shared.any()
    assert own.any()
    np.testing.assert_allclose(shared + own, exported("boost.mtml"), atol=1e-8)
    np.testing.assert_allclose(exported("boost.mtml", "--part own --task north"), own[1])
    with pytest.raises(ValueError, match=r"need a \.npz"):
        command("export boost.mtml --part own -o out.faiss")


def test_exported_draws_measure_raw_rows_as_the_posterior_does(described):
    command(f"export {described} --draws 1000 -o all.npz")
    command(f"export {described} --draws 2 --task north -o north.npz")
    with np.load("all.npz") as every, np.load("north.npz") as north:
        draws = every["draws"][every["tasks"].tolist().index("north")]
        np.testing.assert_allclose(north["draws"], draws[[0, -1]])
    scaler, learner = mtml.load(described).metric_
    rows = scaler.transform(pd.DataFrame(X[:2], columns=list("abcd")))
    expected = learner.distance_draws(rows[:1], rows[1:], tasks="north")[:, 0]
    gap = X[0] - X[1]
    np.testing.assert_allclose(np.sqrt(draws @ gap @ gap), expected, rtol=1e-4)


def test_a_learner_with_no_parts_and_no_draws_says_so():
    command(f"fit {TABLE} --method lda -o lda.mtml")
    for flag, message in (("--draws 2", "has posterior draws"), ("--part own", "have these parts")):
        with pytest.raises(ValueError, match=message):
            command(f"export lda.mtml {flag} -o out.npz")


def test_the_published_bayesian_model_runs_and_shows_what_it_inferred():
    options = "model=paper whiten=false likelihood=pairs threshold=2.5 n_bases=auto basis_rank=auto"
    flags = " --set ".join(["", *options.split()])
    found = json.loads(command(f"fit {BAYES} {flags} --json -o rai.mtml"))
    learner = mtml.load("rai.mtml").metric_
    assert learner.whiten is False
    assert set(learner.thresholds_) == {2.5}
    assert (found["bases_in_use"], found["basis_rank"]) == (learner.n_bases_, learner.basis_rank_)
    assert "bayesian model: paper\nbases in use: " in command("inspect rai.mtml")


def test_an_infinite_penalty_pools_the_tasks():
    command(f"fit {TABLE} --method boost --set lambda_task=inf -o pooled.mtml")
    metric = mtml.load("pooled.mtml").metric_
    assert metric.lambda_task == np.inf
    assert not metric.get_mahalanobis_matrix("north", part="own").any()
