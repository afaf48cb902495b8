"""Boosting with columns in mixed units."""

import dask
import dask.array as da
import numpy as np
import pytest

import mtml
from mtml.exceptions import MixedUnitsWarning
from tests.support import fit, knn_accuracy, matrices, split

BOOST = mtml.MultitaskBoostMetric(random_state=0)


def with_noise(scales, **options):
    rng = np.random.default_rng(0)
    return [
        rows._replace(X=np.c_[rows.X, scales * rng.normal(size=(len(rows.X), len(scales)))])
        for rows in split(**options)
    ]


@pytest.mark.parametrize("scales", [[6e4], [1e12], [15, 90, 500, 3000]])
def test_large_columns_do_not_drown_the_rest(scales):
    (train, test), (plain, plain_test) = with_noise(scales), with_noise(np.ones(len(scales)))
    expected = knn_accuracy(fit(BOOST, plain), plain, plain_test)
    assert knn_accuracy(fit(BOOST, train), train, test) > expected - 6


def test_shards_treat_them_alike():
    train, test = with_noise([6e4])
    expected = knn_accuracy(fit(BOOST, train), train, test)
    with dask.config.set(scheduler="sync"):
        sharded = fit(BOOST, train._replace(X=da.from_array(train.X)))
    assert knn_accuracy(sharded, train, test) == pytest.approx(expected, abs=3)


def test_a_warm_start_goes_on_in_the_same_units():
    train, _ = with_noise([6e4])
    model = fit(mtml.MultitaskBoostMetric(warm_start=True), train)
    before = matrices(model)
    after = matrices(fit(model.set_params(max_iter=1), train))
    assert np.linalg.norm(after - before) < 0.2 * np.linalg.norm(before)


def test_numeric_penalties_keep_the_units_and_warn():
    with pytest.warns(MixedUnitsWarning, match="Column 6"):
        fit(mtml.MultitaskBoostMetric(lambda_shared=0.01, max_iter=2), with_noise([6e4])[0])
