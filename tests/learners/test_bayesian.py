from itertools import count

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

import mtml
from mtml.datasets import Rows, make_tasks
from mtml.exceptions import PoorMixingWarning
from tests.support import assert_close, fit, knn_accuracy, matrices, split


def bayes(**options):
    defaults = {"n_chains": 1, "max_iter": 20, "random_state": 0}
    defaults |= {} if "selection" in options else {"n_bases": 4}
    return mtml.BayesianMultitaskMetric(**defaults | options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"whiten": False, "threshold": 5},
        {"likelihood": "pairs"},
        {"likelihood": "both", "inference": "slice", "max_iter": 60},
        {"likelihood": "both", "inference": "variational", "max_iter": 150, "batch_size": 40},
        {"n_bases": "auto", "basis_rank": "auto"},
        {"firefly": True, "inference": "slice", "max_iter": 60},
        {"n_bases": 0},
        {"n_start_steps": 0},
    ],
    ids=str,
)
def test_every_variant_learns(options):
    train, test = split()
    baseline = knn_accuracy(fit(mtml.Euclidean(), train), train, test)
    assert knn_accuracy(fit(bayes(**options), train), train, test) > baseline + 8


def test_special_cases():
    train = split(n_clusters=2)[0]
    pooled = fit(bayes(selection="none"), train)
    assert_close(*matrices(pooled))
    apart = fit(bayes(selection="own", shared_basis=False), train)
    assert_close(apart.basis_usage_, [[0, 1, 0], [0, 0, 1]])
    assert apart.task_similarity_[0, 1] < 0.5 < pooled.task_similarity_[0, 1]
    assert fit(bayes(selection=[[1, 0], [1, 1]]), train).basis_usage_[0, 2] == 0


def test_the_rank_shrinks_to_what_is_needed():
    model = fit(
        bayes(basis_rank="auto", n_bases=0, max_iter=100, inference="slice"),
        split(n_features=30)[0],
    )
    assert 2 <= model.basis_rank_ < 25
    assert model.n_bases_ == 0


def test_n_jobs_does_not_change_the_result():
    train = split()[0]
    one, two = (fit(bayes(n_chains=2, max_iter=12, n_jobs=n), train) for n in (1, 2))
    np.testing.assert_array_equal(matrices(one), matrices(two))
    first, second = next(iter(one.traces_.values()))
    assert not np.allclose(first, second)


@pytest.mark.parametrize("options", [{}, {"firefly": True, "inference": "slice"}])
def test_warm_start_continues_the_same_chain(options):
    train = split()[0]
    model = fit(bayes(max_iter=10, burn_in=0.4, warm_start=True, **options), train)
    whole = fit(bayes(max_iter=20, burn_in=0.2, **options), train)
    np.testing.assert_array_equal(matrices(fit(model, train)), matrices(whole))
    assert next(iter(fit(model, split(seed=1)[0]).traces_.values())).shape == (1, 6)
    with pytest.raises(ValueError, match="can go on only"):
        fit(model.set_params(n_bases=5), train)


def test_short_chains_warn_and_long_ones_do_not(recwarn):
    train = split(20)[0]
    with pytest.warns(PoorMixingWarning, match="R-hat.*warm_start"):
        fit(bayes(n_chains=2, inference="slice"), train)
    model = fit(mtml.BayesianMultitaskMetric(random_state=0), train)
    assert model.r_hat_ < 1.05
    assert model.effective_sample_size_ >= 100
    assert not recwarn


@pytest.mark.parametrize(
    ("verdicts", "n_iter"), [([1.01], 10), ([1.2, 1.04, 1.01], 23), ([2] * 9, 40)]
)
def test_chains_grow_until_they_mix_or_reach_their_limit(verdicts, n_iter, monkeypatch):
    readings = iter(verdicts)
    monkeypatch.setattr("mtml.bayes.inference.default_sweeps", lambda *_: (10, 40))
    monkeypatch.setattr("mtml.bayes.inference.diagnose", lambda _: (next(readings), 500))
    model = fit(bayes(max_iter=None), split(12)[0])
    assert model.n_iter_ == n_iter == 3 + model.traces_["log trace, task 0"].shape[1]


@pytest.mark.parametrize("options", [{}, {"max_iter": 1000}, {"inference": "variational"}], ids=str)
def test_the_time_budget_ends_the_chains(options, monkeypatch):
    ticks = count()  # each look at this clock takes a second
    for module in ("chain", "inference", "variational"):
        monkeypatch.setattr(f"mtml.bayes.{module}.perf_counter", lambda: next(ticks))
    model = fit(mtml.BayesianMultitaskMetric(time_budget=40, **options), split(12)[0])
    assert 10 < model.n_iter_ <= 41 <= next(ticks) < 55


def test_every_task_is_watched():
    model = fit(bayes(max_iter=3), split(9, 1, n_tasks=9)[0])
    assert {f"log trace, task {task}" for task in range(9)} < set(model.traces_)
    assert len(model.traces_) == 9 + 9 * 4


@pytest.mark.parametrize(
    "options",
    [
        {"inference": "slice"},
        {"n_bases": 0},
        {"basis_rank": "auto"},
        {"likelihood": "triplets"},
        {"selection": np.eye(2)},
        {"shared_basis": True},
        {"concentration": 1.0},
        {"strength_scale": 2},
        {"n_targets": 3},
        {"n_impostors": 2},
        {"firefly": True},
    ],
    ids=lambda options: next(iter(options)),
)
def test_the_papers_options_select_the_papers_model(options):
    train = split(9, 1)[0]
    assert fit(bayes(max_iter=1, **options), train).model_ == "paper"
    with pytest.raises(ValueError, match=f"paper's model has {next(iter(options))}="):
        fit(bayes(model="rectified", **options), train)


@pytest.mark.parametrize(
    "options",
    [{}, {"likelihood": "pairs"}, {"likelihood": "pairs", "inference": "variational"}],
    ids=str,
)
def test_a_threshold_is_sampled_unless_given(options):
    train = split(12)[0]
    assert np.ptp(fit(bayes(**options), train).thresholds_ - 3) > 0 or "inference" in options
    model = fit(bayes(threshold=3, warm_start=True, **options), train)
    assert (model.thresholds_ == 3).all()
    with pytest.raises(ValueError, match="can go on only"):
        fit(model.set_params(threshold=None), train)


def test_without_whitening_the_prior_is_isotropic_in_the_users_units():
    X, y, tasks = split(30, n_features=3)[0]
    nothing_learned = {"prior_distance": 1e-6, "threshold": 1, "n_bases": 30, "max_iter": 40}
    for whiten, (low, high) in ((False, (1, 1.5)), (True, (3, np.inf))):
        model = bayes(whiten=whiten, **nothing_learned).fit(X * [1, 1, 3], y, tasks=tasks)
        assert low < np.linalg.cond(model.get_mahalanobis_matrix(0)) < high


@pytest.mark.parametrize("model", ["rectified", "paper"])
def test_draws_agree_with_the_mean_the_intervals_and_the_probabilities(model):
    train = split(n_clusters=2)[0]
    fitted, A, B = fit(bayes(model=model, threshold=6), train), train.X[:9], train.X[9:18]
    draws, distances = fitted.metric_draws(1), fitted.distance_draws(A, B, tasks=1)
    assert draws.shape == (14, 6, 6)
    assert_close(draws.mean(axis=0), fitted.get_mahalanobis_matrix(1), 1e-4)
    assert_close(fitted.metric_draws(1, n_draws=2), draws[[0, -1]])
    assert_close(distances**2, np.einsum("pi,sij,pj->sp", A - B, draws, A - B), 1e-4)
    ends = np.sqrt(np.quantile(distances**2, [0.05, 0.95], axis=0).T)
    assert_close(fitted.distance_interval(A, B, tasks=1), ends)
    assert_close(fitted.match_probability(A, B, tasks=1), expit(6 - distances**2).mean(axis=0))
    assert fitted.model_ == model
    assert 0 < fitted.n_bases_ <= 4
    assert fitted.basis_rank_ == (1 if model == "rectified" else 6)


def test_draws_keep_to_their_memory_bound():
    model = fit(bayes(max_draw_megabytes=0.004, max_iter=60, inference="slice"), split()[0])
    assert 2 <= len(model.thresholds_) <= 4000 / (4 * 6 * 6)  # a basis is 6 × 6, in float32


@pytest.mark.parametrize("likelihood", [None, "triplets", "pairs"])
def test_intervals_and_match_probabilities(likelihood, rng):
    train, test = split()
    model = fit(bayes(likelihood=likelihood), train)
    first, second = rng.permutation(300).reshape(2, -1)
    A, B = test.X[first], test.X[second]
    wide, narrow = (model.distance_interval(A, B, tasks=0, level=level) for level in (0.95, 0.3))
    distances = model.pair_distance(A, B, tasks=0)
    assert ((wide[:, 0] < distances) & (distances < wide[:, 1])).all()
    assert (np.diff(narrow) < np.diff(wide)).all()
    chances, same = model.match_probability(A, B, tasks=0), test.y[first] == test.y[second]
    assert roc_auc_score(same, chances) > 0.85
    assert chances.min() < 0.05 < 0.7 < chances.max() <= 1


def wide_rows(count, shift, rng):
    y, X = rng.integers(2, size=count), rng.standard_normal((count, 150))
    X[:, :6] += shift * y[:, None]
    return Rows(X, y, np.arange(count) % 3)


def chances_on_wide_data(shift, rng, given="labels"):
    """Return the probabilities of new pairs after a fit to 90 rows, and whether they match."""
    (X, y, tasks), first, second = (wide_rows(n, shift, rng) for n in (90, 1500, 1500))
    model = mtml.BayesianMultitaskMetric(n_chains=1, max_iter=100, random_state=0)
    if given == "labels":
        model.fit(X, y, tasks=tasks)
    else:
        pairs = np.c_[:90, (np.arange(90) + 3) % 90]
        model.fit_constraints(X, tasks=tasks, pairs=pairs, similar=np.equal(*y[pairs.T]))
    return model.match_probability(first.X, second.X, tasks=first.tasks), first.y == second.y


@pytest.mark.parametrize(("given", "slack"), [("labels", 0.015), ("pairs", 0.06)])
def test_wide_noise_claims_no_skill(given, slack, rng):
    chances, same = chances_on_wide_data(0, rng, given)
    assert log_loss(same, chances) < np.log(2) + slack
    assert chances.mean() == pytest.approx(0.5, abs=0.08)


def test_a_signal_in_wide_data_is_calibrated(rng):
    chances, same = chances_on_wide_data(1.5, rng)
    assert log_loss(same, chances) < 0.6
    for third in np.array_split(np.argsort(chances), 3):
        assert chances[third].mean() == pytest.approx(same[third].mean(), abs=0.08)


def test_intervals_hold_on_wide_data():
    train, test = split(n_features=200, noise=1)
    model = fit(mtml.BayesianMultitaskMetric(n_chains=1, max_iter=100, random_state=0), train)
    A, B = test.X[:-1], test.X[1:]
    draws, truth = model.distance_draws(A, B, tasks=0), np.linalg.norm((A - B)[:, :2], axis=1)
    low, high = np.quantile(draws / draws.mean(axis=1, keepdims=True), [0.05, 0.95], axis=0)
    truth /= truth.mean()  # a metric's scale is not known
    assert 0.8 < np.mean((low < truth) & (truth < high)) < 0.98


def test_comparisons_of_one_hot_ids_are_learned():
    pairs = np.transpose(np.triu_indices(12, 1))
    similar, X = pairs.sum(axis=1) % 2 == 0, np.eye(12)
    model = bayes(max_iter=40).fit_constraints(X, pairs=pairs, similar=similar)
    assert roc_auc_score(similar, model.match_probability(*X[pairs.T])) > 0.95


def test_an_outlier_is_no_proof_of_difference_until_it_is_far_out():
    train = split()[0]
    model, gaps = fit(bayes(), train), np.c_[[0.01, 3, 1e5]] * train.X.std(axis=0)
    chances = model.match_probability(gaps, 0 * gaps, tasks=0)
    distances = model.distance_draws(gaps, 0 * gaps, tasks=0)
    near, long, _ = expit(model.thresholds_[:, None] - distances**2).mean(axis=0)
    assert chances[0] == pytest.approx(near)
    assert chances[0] > chances[1] > 2 * long > chances[2]


def test_the_start_does_the_work_of_a_short_slice_chain():
    train, test = split(n_features=30)
    cold, started = (
        fit(bayes(inference="slice", max_iter=2, n_start_steps=n), train) for n in (0, 40)
    )
    assert knn_accuracy(started, train, test) > knn_accuracy(cold, train, test) + 10


@pytest.mark.parametrize("scale", [0.25, 4])
def test_strength_scale_weighs_a_selected_basis_against_the_shared_one(scale):
    nothing_learned = {"prior_distance": 1e-6, "inference": "slice", "max_iter": 200}
    model = fit(bayes(selection="own", strength_scale=scale, **nothing_learned), split(12)[0])
    own = scale * np.abs(np.random.default_rng(0).standard_normal(10_000))
    assert model.basis_usage_[:, 0] == pytest.approx(np.mean(1 / (1 + own)), abs=0.06)


@pytest.fixture(
    scope="module",
    params=[
        {},
        {"inference": "variational", "max_iter": 200},
        {"n_bases": "auto", "basis_rank": 2},
    ],
    ids=str,
)
def clustered(request):
    """A fit to six tasks in two clusters, and the rows of a seventh and an eighth."""
    parts = split(30, 200, n_tasks=8, n_clusters=2, n_features=8)
    model = bayes(**{"max_iter": 30} | request.param)
    known = parts[0].tasks < 6
    descriptors = pd.DataFrame({"cluster": np.arange(6) % 2}).iloc[::-1]
    model.fit(
        parts[0].X[known],
        parts[0].y[known],
        tasks=parts[0].tasks[known],
        task_descriptors=descriptors,
    )
    return model, [
        [Rows(*(part[rows.tasks == task] for part in rows)) for rows in parts] for task in (6, 7)
    ]


def test_clusters_show_and_descriptors_transfer(clustered):
    model, (even, odd) = clustered
    similarity, alike = model.task_similarity_, (np.c_[:6] + np.arange(6)) % 2 == 0
    assert similarity[alike].min() > similarity[~alike].max()
    model.add_task(task=6, descriptor=[0]).add_task(task=7, descriptor=[0])  # 7's is wrong
    assert model.task_similarity_[6, 0] > model.task_similarity_[6, 1]
    assert knn_accuracy(model, *even) > knn_accuracy(model, *odd) + 2
    with pytest.raises(ValueError, match="1 finite number"):
        model.add_task(task=9, descriptor=[0, 1])
    model.add_task(odd[0].X, odd[0].y, task=8)
    assert model.task_similarity_[8, 1] > model.task_similarity_[8, 0]


@pytest.mark.parametrize("inference", ["hmc", "variational"])
def test_an_active_loop_with_pairs(inference):
    train, test = split()

    def answers(pairs):
        return {"pairs": pairs, "similar": train.y[pairs[:, 0]] == train.y[pairs[:, 1]]}

    asked = np.array([[0, 3], [0, 1], [60, 63], [60, 61]])
    model = bayes(inference=inference, max_iter=30 if inference == "hmc" else 100)
    before = knn_accuracy(
        model.fit_constraints(train.X, tasks=train.tasks, **answers(asked)), train, test
    )
    for _ in range(3):
        pairs = model.suggest_pairs(train.X, 30, tasks=train.tasks)
        model.add_constraints(train.X, tasks=train.tasks, **answers(pairs))
        asked = np.vstack([asked, pairs])
    assert len(np.unique(np.sort(asked), axis=0)) == 94
    assert knn_accuracy(model, train, test) > before + 8


def test_suggestions_stay_in_a_task_and_run_out():
    X, y, tasks = make_tasks(random_state=0)
    model = fit(bayes(), Rows(X, y, tasks))
    triplets = model.suggest_triplets(X, 8, tasks=tasks, criterion="entropy")
    assert triplets.shape == (8, 3)
    assert (tasks[triplets] == tasks[triplets[:, :1]]).all()
    model.add_constraints(X[:3], tasks=0, triplets=[[0, 2, 1]], pairs=[[2, 1]], similar=[False])
    assert sorted(model.suggest_triplets(X[:3], tasks=0)[:, 0]) == [1, 2]
    assert sorted(model.suggest_pairs(X[:3], tasks=0).tolist()) == [[0, 1], [0, 2]]
    assert model.suggest_pairs(X[:1], tasks=0).shape == (0, 2)


def test_class_specific_metrics_see_what_each_class_needs(rng):
    # Class c is narrow along axis c alone, so no single metric suits all three.
    def rows(count):
        y = np.arange(count) % 3
        return rng.standard_normal((count, 6)) * np.where(np.arange(6) == y[:, None], 0.03, 1), y

    train, test = rows(90), rows(600)
    plain = mtml.MultitaskKNeighborsClassifier(bayes(), n_neighbors=3).fit(*train)
    model = mtml.ClassSpecificKNeighborsClassifier(bayes()).fit(*train)
    assert model.metric_.tasks_.tolist() == [(0, 0), (0, 1), (0, 2)]
    assert model.score(*test) > plain.score(*test) + 0.03


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"firefly": True}, r"table of \d+\.\d GiB"),
        ({"inference": "variational", "n_bases": "auto"}, "numeric n_bases"),
        ({"selection": [[1, 0]]}, "each of the 2 tasks"),
        ({"selection": "none", "shared_basis": False}, "needs a basis"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        fit(bayes(**options), make_tasks(n_per_task=100, n_features=169, random_state=0))
