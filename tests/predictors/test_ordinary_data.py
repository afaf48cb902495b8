"""Skewed amounts, slips, tasks of any size, gaps and time."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mtml
from mtml import AutoClassifier, AutoRegressor
from mtml.gp import layout
from mtml.predictors.targets.scales import AS_ONE, BY_SIZE, BY_SPREAD, Scale
from tests.predictors.tables import answers, covered, draw

SHAPES = {
    "log-normal": lambda y, rng: np.exp(3 + y),
    "half zeros": lambda y, rng: 20 * y.clip(min=0),
    "counts": lambda y, rng: rng.poisson(np.exp(1 + 0.7 * y)).astype(float),
    "ceiling": lambda y, rng: (90 + 10 * y).clip(max=100),
}


def rmse(model, X, y, **options):
    return np.sqrt(np.mean(np.square(model.predict(X, **options) - y)))


def reloaded(model, folder):
    mtml.save(model, folder / "m.mtml")
    return mtml.load(folder / "m.mtml")


@pytest.mark.parametrize("mode", [AS_ONE, BY_SIZE, BY_SPREAD])
@pytest.mark.parametrize("power", [1, 0.5, 0.25, 0])
def test_a_scale_is_increasing_and_can_be_undone_far_outside_its_targets(power, mode, rng):
    tasks = np.arange(90) % 3
    scale = Scale.learn(rng.lognormal(tasks), tasks, 3, power, mode)
    y, ones = np.sort(rng.standard_cauchy(200)) * 100, np.ones(200, int)
    z = scale.forward(y, ones)
    assert (np.diff(z) > 0).all()
    assert_allclose(scale.back(z[:, None], ones)[:, 0], y, rtol=1e-8)


@pytest.mark.parametrize("shape", SHAPES)
def test_answers_keep_the_targets_bounds_totals_and_coverage(shape, rng, tmp_path):
    (X, y, tasks), (Q, truth, asked) = draw(AutoRegressor, 100), draw(AutoRegressor, 700, seed=1)
    y, truth = (SHAPES[shape](it, rng) for it in (y, truth))
    model = reloaded(AutoRegressor().fit(X, y, tasks=tasks), tmp_path)
    found = answers(model, Q, tasks=asked)
    assert found.min() >= 0
    assert shape != "ceiling" or found.max() <= 100
    assert found[:, 0].sum() == pytest.approx(truth.sum(), rel=0.08)
    for rows in np.array_split(np.argsort(found[:, 0]), 3):
        assert covered(model, Q[rows], truth[rows], tasks=asked[rows]) > 0.8
    assert model.doubted_rows_.empty


def test_quantiles_are_those_of_a_known_skewed_distribution():
    (X, y, tasks), (Q, centres, asked) = (
        draw(AutoRegressor, 200),
        draw(AutoRegressor, seed=1, noise=0),
    )
    model = AutoRegressor().fit(X, np.exp(y), tasks=tasks)
    found = model.predict_quantiles(Q, [0.9, 0.5, 0.1], tasks=asked)
    assert_allclose(np.median(np.log(found.T) - centres, axis=1), [0.385, 0, -0.385], atol=0.08)
    assert_allclose(found[:, [2, 0]], model.predict_interval(Q, 0.8, tasks=asked))
    for bad in [0.5, 1], [], "half":
        with pytest.raises((ValueError, TypeError), match="quantiles"):
            model.predict_quantiles(Q, bad, tasks=asked)


def test_a_bound_gives_way_to_added_rows_and_leaves_with_erased_ones():
    X, y, tasks = draw(AutoRegressor, 60)
    model = AutoRegressor().fit(X, capped := y.clip(max=0.75), tasks=tasks)
    assert model.predict_interval(X, tasks=tasks).max() == 0.75
    model.remove_rows(np.flatnonzero(capped == 0.75))
    assert model.predict_interval(X, tasks=tasks).max() > 0.75
    model.fit(X, capped, tasks=tasks).add_rows(X[:30] + 0.1, y[:30], tasks=0)
    assert model.predict_interval(X, tasks=tasks).max() > 0.75


@pytest.mark.parametrize("factor", [10, 100, 0.01, -1])
@pytest.mark.parametrize("large", [False, True])
def test_slips_are_listed_and_do_no_harm(factor, large, monkeypatch):
    monkeypatch.setattr(layout, "EXACT_ROWS", 100 if large else 1000)
    (X, y, tasks), (Q, truth, asked) = draw(AutoRegressor, 50), draw(AutoRegressor, 200, seed=1)
    y, truth, ids = y + 20, truth + 20, np.arange(150) + 1000
    clean = rmse(AutoRegressor().fit(X, y, tasks=tasks), Q, truth, tasks=asked)
    typed = y * np.where(np.isin(ids, [1003, 1077]), factor, 1)
    model = AutoRegressor().fit(X, typed, tasks=tasks, ids=ids)
    assert model.doubted_rows_.id.tolist() == [1003, 1077]
    assert_allclose(model.doubted_rows_.expected, y[[3, 77]], atol=1.5)
    assert rmse(model, Q, truth, tasks=asked) < 1.1 * clean
    model.add_rows(X[[3]], y[[3]], tasks=0, ids=[1003])
    assert model.doubted_rows_.id.tolist() == [1077]
    assert AutoRegressor(robust=False).fit(X, typed, tasks=tasks).doubted_rows_.empty


def test_a_long_tail_and_a_rare_cause_keep_their_weight(rng):
    X, y, tasks = draw(AutoRegressor, 150)
    tail = np.exp(0.3 * y) * (1 + rng.pareto(2, len(y)))
    assert AutoRegressor().fit(X, tail, tasks=tasks).doubted_rows_.empty
    X[:, 4] = np.arange(len(X)) % 45 == 0
    model = AutoRegressor().fit(X, y + 30 * X[:, 4], tasks=tasks)
    assert model.doubted_rows_.empty
    assert (model.predict(X[::45], tasks=tasks[::45]) > 20).all()


@pytest.mark.filterwarnings("ignore::mtml.DataWarning")
def test_one_added_slip_is_doubted_but_a_lasting_change_is_believed():
    (X, y, tasks), (N, more, _) = draw(AutoRegressor, 50), draw(AutoRegressor, 8, 1, seed=1)
    model = AutoRegressor().fit(X, y, tasks=tasks)
    before = model.predict(X, tasks=0)
    model.add_rows(N[:1], more[:1] + 30, tasks=0)
    assert model.doubted_rows_.id.tolist() == [150]
    assert_allclose(model.predict(X, tasks=0), before)
    for row in range(1, 8):
        model.add_rows(N[[row]], more[[row]] + 30, tasks=0)
    assert model.doubted_rows_.empty


@pytest.mark.parametrize("level", [0, 10])
@pytest.mark.parametrize("added", [False, True])
@pytest.mark.filterwarnings("ignore::mtml.DataWarning")
def test_each_task_is_predicted_in_its_own_units(level, added):
    (X, y, tasks), (Q, truth, _) = draw(AutoRegressor, 40, 4), draw(AutoRegressor, 400, 1, seed=1)
    sizes = np.array([1, 1, 1, 1000] if added else [1, 0.01, 30, 1000])
    y, first = (y + level) * sizes[tasks], tasks < 4 - added
    model = AutoRegressor().fit(X[first], y[first], tasks=tasks[first])
    if added:
        model.add_task(X[~first], y[~first], task=3)
    for task, size in enumerate(sizes):
        assert model.score(Q, (truth + level) * size, tasks=task) > 0.8
        assert covered(model, Q, (truth + level) * size, tasks=task) > 0.78


def test_a_constant_target_says_why_its_intervals_have_no_width_until_it_varies():
    X, y, tasks = draw(AutoRegressor)
    model = AutoRegressor().fit(X, 0 * y, tasks=tasks)
    with pytest.warns(mtml.DataWarning):
        model.predict_interval(X, tasks=0)
    assert np.diff(model.add_rows(X + 1, y, tasks=0).predict_interval(X, tasks=0)).min() > 0.1


@pytest.mark.parametrize("empty", [["a"], ["kind"], ["a", "b", "kind"], ["a", "twin", "b", "kind"]])
def test_empty_cells_cost_about_what_never_having_the_columns_would(empty, rng):
    table = pd.DataFrame(rng.normal(size=(1300, 3)), columns=["a", "b", "noise"])
    table = table.assign(
        twin=table.a + 0.5 * rng.normal(size=1300), kind=rng.choice([*"xyz"], 1300)
    )
    y = 2 * table.a + table.b + 3 * (table.kind == "x") + 0.3 * rng.normal(size=1300)
    new, truth = table[300:].assign(**dict.fromkeys(empty)), y[300:]
    model = AutoRegressor().fit(table[:300], y[:300])
    without = AutoRegressor().fit(table[:300].drop(columns=empty), y[:300])
    assert rmse(model, new, truth) < 1.12 * rmse(without, new, truth)
    assert covered(model, new, truth) > 0.8
    assert_allclose(answers(model, new[7:8]), answers(model, new)[7:8])
    classes = AutoClassifier().fit(table[:300], y[:300] > 1)
    sure = classes.predict_proba(new).max(axis=1).mean()
    assert sure == pytest.approx(classes.score(new, truth > 1), abs=0.1)


def test_being_empty_stays_informative(rng):
    X, y, tasks = draw(AutoRegressor, 400)
    X[skipped := rng.random(1200) < 0.2, 0] = np.nan
    y = y + 5 * skipped
    model = AutoRegressor().fit(X[::4], y[::4], tasks=tasks[::4])
    errors = model.predict(X, tasks=tasks) - y
    assert abs(errors[skipped].mean()) < 0.7


def test_a_gap_that_only_small_tasks_had_says_nothing_of_a_large_one(rng):
    site = np.arange(1200) % 12
    X = pd.DataFrame({"site": site, "stock": site + rng.normal(0, 0.5, 1200)})
    X["noise"], y = rng.normal(size=1200), X.stock + rng.normal(0, 0.1, 1200)
    known = X.assign(stock=X.stock.mask((site < 3) & (rng.random(1200) < 0.4)))
    model = AutoRegressor(task_column="site").fit(known[:360], y[:360])
    errors = model.predict(X.assign(stock=np.nan)) - y
    assert abs(errors[site > 5].mean()) < 0.3


def dated(days, rng, strength=1):
    site = np.arange(len(days)) % 3
    table = pd.DataFrame({"day": np.datetime64("2020-01-01") + days, "site": site})
    table["x"] = rng.normal(size=len(days))
    change = days * (1 + site / 2) / 200 + 2 * np.sin(2 * np.pi * days / 365.25)
    return table, table.x + strength * change + 0.3 * rng.normal(size=len(days))


def test_each_tasks_trend_and_the_season_carry_on_with_wider_intervals(rng, tmp_path):
    model = AutoRegressor(task_column="site").fit(*dated(rng.integers(0, 1100, 240), rng))
    model, (new, truth) = reloaded(model, tmp_path), dated(np.arange(1100, 1465), rng)
    assert rmse(model, new, truth) < 0.5
    assert covered(model, new, truth) > 0.8
    widths = np.diff(model.predict_interval(dated(np.repeat([500, 1300, 3000], 3), rng)[0]))
    assert (np.diff(widths.reshape(3, 3), axis=0) > 0).all()


def test_a_season_that_has_changed_is_carried_on_as_it_last_was(rng):
    months = pd.date_range("2015-01-01", periods=84, freq="MS").repeat(3)
    table = pd.DataFrame({"month": months, "site": np.arange(len(months)) % 3})
    seasons = np.cumsum(rng.normal(size=(7, 12)), axis=0)
    y = 20 + seasons.ravel().repeat(3) + 0.2 * rng.normal(size=len(table))
    past = months.year < 2021
    model = AutoRegressor(task_column="site").fit(table[past], y[past])
    found = model.predict(table[~past])[::3] - 20
    assert np.std(found - seasons[5]) < 0.5 * np.std(found - seasons[:6].mean(axis=0))


def test_a_date_that_means_nothing_costs_nothing(rng):
    (table, y), (new, truth) = (dated(rng.integers(at, at + 999, 300), rng, 0) for at in (0, 999))
    with_date, without = (
        AutoRegressor(task_column="site").fit(it, y) for it in (table, table.drop(columns="day"))
    )
    assert rmse(with_date, new, truth) < 1.03 * rmse(without, new, truth)


def sites(rng, size):
    X = pd.DataFrame(rng.normal(size=(size, 3)), columns=list("abc"))
    return X.assign(site=np.arange(size) % 6)


def fit_sites(X, y):
    return AutoRegressor(task_column="site").fit(X, y)


def panel(dates, n_sites=3):
    rows = pd.MultiIndex.from_product([range(n_sites), dates], names=["site", "date"])
    return rows.to_frame(index=False), np.tile(np.arange(len(dates)), n_sites)


SPARSE = {
    "claims": lambda a, rng: (rng.random(len(a)) < 0.08) * rng.lognormal(7 + 0.3 * a),
    "counts": lambda a, rng: rng.poisson(np.exp(a - 2)).astype(float),
    "events": lambda a, rng: (rng.random(len(a)) < 0.08).astype(float),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", SPARSE)
def test_a_target_that_is_mostly_zero_keeps_its_total_in_every_task(kind, seed):
    X = sites(rng := np.random.default_rng(seed), 900)
    y = SPARSE[kind](X["a"].to_numpy(), rng)
    model = fit_sites(X[:300], y[:300])
    means = pd.Series(model.predict(X[300:]) / y[:300].mean())
    assert means.mean() == pytest.approx(1, abs=0.3)
    assert means.groupby(X["site"][300:].to_numpy()).mean().max() < 2.5
    assert covered(model, X[300:], y[300:]) > 0.84
    assert model.doubted_rows_.empty


@pytest.mark.parametrize("slope", [0.4, -0.4])
def test_the_whole_number_that_a_trend_has_reached_is_no_bound(slope):
    X, month = panel(pd.date_range("2018", periods=48, freq="MS"))
    y, past = np.round(30 + slope * month), month < 36
    model = fit_sites(X[past], y[past])
    assert_allclose(model.predict(X[month == 47]), 30 + slope * 47, atol=1.5)


def test_a_capacity_that_was_reached_lately_is_a_bound(rng):
    X, month = panel(pd.date_range("2018", periods=48, freq="MS"))
    y, past = (20 + 2 * month + rng.normal(size=len(X))).clip(max=80), month < 36
    assert answers(fit_sites(X[past], y[past]), X[~past]).max() <= 80


@pytest.mark.parametrize("whole", [1, 100])
def test_a_share_that_crowds_under_its_ceiling_stays_there(whole, rng):
    X = sites(rng, 600)
    means = 1 / (1 + np.exp(-2.5 - X["a"]))
    y = whole * rng.beta(60 * means, 60 * (1 - means)).clip(max=0.9999 - rng.random(600) / 1e4)
    assert answers(fit_sites(X[:240], y[:240]), X[240:]).max() <= whole


def test_a_task_with_negative_amounts_can_join_skewed_ones(rng):
    X = sites(rng, 700)
    y, new = np.exp(5 + X["a"] + rng.normal(0, 0.3, 700)).to_numpy(), X[240:].assign(site=9)
    model = fit_sites(X[:240], y[:240]).add_task(new[:30], y[240:270] - 300, task=9)
    assert rmse(model, new[30:], y[270:] - 300) < y.std()
    assert covered(model, new[30:], y[270:] - 300) > 0.75


@pytest.mark.parametrize("kind", ["levels", "text"])
def test_an_empty_text_or_one_of_many_levels_is_unknown(kind, rng):
    X, levels = sites(rng, 600), rng.integers(25, size=600)
    if kind == "levels":
        X["k"], effects = [f"brand{chr(97 + it)}" for it in levels], rng.normal(0, 30, 25)[levels]
    else:
        words = rng.choice(["sales", "data", "north", "south", "team", "staff", "field"], (600, 4))
        rank = np.where(levels % 2, "senior lead ", "junior trainee ")
        X["k"], effects = (
            [a + " ".join(b) for a, b in zip(rank, words, strict=True)],
            levels % 2 * 99,
        )
    y = 100 + 10 * X["a"].to_numpy() + effects + rng.normal(0, 3, 600)
    model = fit_sites(X[:240], y[:240])
    assert covered(model, X[240:].assign(k=None), y[240:]) > 0.8
    assert rmse(model, X[240:], y[240:]) < 0.4 * effects.std()


def test_a_yearly_peak_is_believed_and_a_slip_beside_it_is_not(rng):
    X, week = panel(pd.date_range("2021-01-04", periods=156, freq="7D"))
    y, past = 100 + 300 * (week % 52 == 46) + rng.normal(0, 5, len(X)), week < 104
    y[20] *= 100
    model = fit_sites(X[past], y[past])
    assert model.doubted_rows_["id"].tolist() == [20]
    assert model.predict(X[week == 150]).min() > 200


def test_intervals_widen_beyond_the_training_rows(rng):
    X, year = panel(np.arange(1990, 2025), 6)
    y, past = 50 + 3 * X["site"].to_numpy() + 1.5 * year + rng.normal(size=len(X)), year < 27
    assert covered(fit_sites(X[past], y[past]), X[~past], y[~past]) > 0.8


def test_tasks_of_three_rows_and_of_any_size_get_intervals_that_hold(rng):
    X = sites(rng, 1300).assign(site=(site := np.arange(1300) % 100))
    y = rng.lognormal(rng.normal(0, 1.5, 100)[site] + 0.3 * X["a"], 0.3)
    assert covered(fit_sites(X[:300], y[:300]), X[300:], y[300:]) > 0.82


def test_added_rows_at_another_level_are_reported_and_others_are_not(rng):
    X, month = panel(pd.date_range("2018", periods=48, freq="MS"))
    y = 100 + rng.normal(0, 3, len(X)) + 25 * ((month >= 42) & (X["site"] == 1))
    model = fit_sites(X[month < 36], y[month < 36])
    model.add_rows(X[month // 6 == 6], y[month // 6 == 6])
    with pytest.warns(mtml.DataWarning) as caught:
        model.add_rows(X[month >= 42], y[month >= 42])
    assert [(it.message.finding.kind, it.message.finding.tasks) for it in caught] == [
        ("drift", (1,))
    ]


def test_years_that_are_stated_as_dates_carry_their_trend_on(rng):
    X, year = panel(np.arange(1990, 2025))
    y, past = 50 + 1.5 * year + rng.normal(size=len(X)), year < 27
    assert mtml.TableEncoder().fit(X).roles_["date"] == "number"
    model = AutoRegressor(task_column="site", columns={"date": "date"}).fit(X[past], y[past])
    assert rmse(model, X[~past], y[~past]) < 2


def test_tasks_of_two_coin_flips_show_no_skill(rng):
    X = sites(rng, 160).assign(site=np.arange(160) // 2)
    model = AutoClassifier(task_column="site")
    with pytest.warns(mtml.exceptions.UninformativeTaskWarning):
        model.fit(X, rng.integers(2, size=160))
    assert model.predict_proba(X.assign(a=rng.normal(size=160))).max(axis=1).mean() < 0.6


def test_tasks_of_two_numbers_lose_nothing_to_one_model_for_all(rng):
    X = sites(rng, 960).assign(site=np.arange(960) % 80)
    y = X["a"].to_numpy() + rng.normal(size=960)
    pooled = AutoRegressor(columns={"site": "ignore"}).fit(X[:160], y[:160])
    assert rmse(fit_sites(X[:160], y[:160]), X[160:], y[160:]) < 1.06 * rmse(
        pooled, X[160:], y[160:]
    )


@pytest.mark.parametrize("seed", range(3))
def test_an_added_site_with_no_event_yet_still_has_a_risk(seed):
    X = sites(rng := np.random.default_rng(seed), 252)
    y, new = rng.random(252) < 1 / (1 + np.exp(1.5 - X["a"])), X.assign(site=9)
    model = AutoClassifier(task_column="site").fit(X[:240], y[:240])
    model.add_task(new[240:], np.zeros(12, bool), task=9)
    assert 0.02 < model.predict_proba(new)[:, 1].mean() < y.mean()


@pytest.mark.parametrize("shape", [lambda z: 50 + 10 * z, lambda z: 10 * z, np.exp])
def test_sampling_weights_give_the_populations_mean(shape, rng):
    X = sites(rng, 1600)
    y = shape(0.4 * X["a"].to_numpy() + 0.8 * rng.normal(size=1600))
    weights = np.where(y > np.quantile(y, 0.89), 1.0, 10.0)
    kept = rng.random(1600) < 1 / weights
    model = AutoRegressor(task_column="site").fit(X[kept], y[kept], weights[kept])
    assert abs(model.predict(X).mean() - np.average(y[kept], weights=weights[kept])) < y.std() / 5


def test_an_added_task_of_mostly_zeros_may_have_other_units(rng):
    X = sites(rng, 260)
    y = rng.lognormal(3, 0.5, 260) * (np.arange(260) % 5 == 0)
    model = fit_sites(X[:240], y[:240]).add_task(X[240:].assign(site=9), 100 * y[240:], task=9)
    assert model.predict(X.assign(site=9)).mean() == pytest.approx(100 * y[240:].mean(), rel=0.5)


def test_three_rows_at_the_greatest_of_a_few_counts_make_no_ceiling(rng):
    y = np.repeat([2.0, 3, 4, 5, 6, 7, 8, 9], [1, 2, 3, 5, 5, 4, 2, 3])
    X = sites(rng, 25).assign(site=0)
    assert fit_sites(X, y).predict_interval(X, 0.999)[:, 1].min() > 9


def test_tasks_of_mostly_zeros_may_differ_a_hundredfold_in_size(rng):
    X = sites(rng, 900)
    sizes = np.logspace(-1, 1, 6)[X["site"]]
    y = sizes * rng.lognormal(0, 0.5, 900) * (rng.random(900) < 0.2)
    means = pd.Series(fit_sites(X[:300], y[:300]).predict(X) / sizes).groupby(X["site"]).mean()
    assert_allclose(means, np.mean(y / sizes), rtol=0.6)
