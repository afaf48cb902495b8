import numpy as np
import pytest

from mtml.compute.factors import compress, factorize, sum_factors
from mtml.compute.select import smallest
from mtml.solvers.boosting.directions import block_lanczos
from tests.support import assert_close


@pytest.mark.parametrize(("n_columns", "k"), [(3, 5), (50, 4), (1001, 3), (9000, 7), (300, 200)])
@pytest.mark.parametrize("infinite", [0, 0.998])
def test_smallest_matches_a_sort(rng, n_columns, k, infinite):
    values = np.where(rng.random((9, n_columns)) < infinite, np.inf, rng.random((9, n_columns)))
    columns, found = smallest(values.copy(), k)
    np.testing.assert_array_equal(found, np.sort(values)[:, :k])
    np.testing.assert_array_equal(
        columns[found < np.inf], np.argsort(values)[:, :k][found < np.inf]
    )


def test_lanczos_finds_the_algebraically_largest_pair(rng):
    vectors = np.linalg.qr(rng.standard_normal((2, 50, 50)))[0]
    spectra = np.array([[-100, *rng.random(48), 10], [0] * 49 + [10]])  # the second has rank one
    matrices = (vectors * spectra[:, None]) @ vectors.mT
    values, found = block_lanczos(lambda V: V @ matrices, rng.standard_normal((2, 3, 50)), 7)
    assert_close(values[:, 0], [10, 10], 1e-6)
    assert_close(np.abs((found[:, 0] * vectors[:, :, -1]).sum(axis=1)), [1, 1], 1e-6)


def test_factors_keep_their_matrix(rng):
    parts = rng.standard_normal((40, 5, 6))
    matrix = np.einsum("kri,krj->ij", parts, parts)
    for factor in (compress(np.vstack(parts)), sum_factors(parts, 6), factorize(matrix)):
        assert factor.shape == (6, 6)
        assert_close(factor.T @ factor, matrix)
    best, cut = factorize(matrix)[:2], compress(np.vstack(parts), 2)
    assert_close(cut.T @ cut, best.T @ best)
