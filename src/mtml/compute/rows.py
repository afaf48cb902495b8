"""Row-wise operations that treat dense and CSR matrices alike."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from mtml.compute.arrays import Array, Matrix, blocks, ranks_of, thinned


def stacked(*parts: Matrix) -> Matrix:
    """Return rows one part after another, stored as the first are."""
    if sparse.issparse(parts[0]):
        return sparse.vstack([sparse.csr_array(part) for part in parts], "csr")
    dense = [part.toarray() if sparse.issparse(part) else part for part in parts]
    return np.concatenate(dense, dtype=parts[0].dtype)


def joined(*parts: Array) -> Array:
    """Return vectors one part after another, without turning numbers into text."""
    filled = [part for part in parts if len(part)] or [parts[0]]
    mixed = len({part.dtype.kind for part in filled}) > 1
    return np.concatenate(filled, dtype=object if mixed else None)


def squared_norms(X: Matrix) -> Array:
    """Return each row's squared length."""
    if sparse.issparse(X):
        return np.asarray(X.multiply(X).sum(axis=1)).ravel()
    return np.einsum("ij,ij->i", X, X)


def capped_mean(lengths: Array, level: float) -> float:
    """Return the mean of non-negative numbers, capped at a quantile if that is above zero."""
    return float(np.minimum(lengths, np.quantile(lengths, level) or np.inf).mean(dtype=float))


def group_means(X: Array, codes: Array) -> Array:
    """Return the mean of the dense rows with each code, and zeros for a code with none."""
    share = (1 / np.bincount(codes)[codes]).astype(X.dtype)
    shape = codes.max() + 1, len(codes)
    return sparse.csc_array((share, codes, np.arange(len(codes) + 1)), shape) @ X


def fingerprints(X: Matrix) -> Array:
    """Return a 64-bit hash of each row, equal for equal rows.

    Integer arithmetic makes it exact: a floating-point projection can round two copies of a
    row differently.
    """
    words = X.dtype.itemsize // 4
    keys = np.random.default_rng(0).integers(2**64, size=(X.shape[1], words), dtype=np.uint64)
    if sparse.issparse(X):
        terms = (_bits(X.data).reshape(-1, words) * keys[X.indices]).sum(axis=1)
        return np.diff(np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms)])[X.indptr])
    return np.concatenate([_bits(X[rows]) @ keys.ravel() for rows in blocks(*X.shape)])


def join_units(first: Array, second: Array) -> Array:
    """Return the finest units that keep whole the units of both codes."""
    offset = first.max() + 1
    size = offset + second.max() + 1
    links = sparse.coo_matrix((np.ones(len(first)), (first, offset + second)), (size, size))
    return ranks_of(connected_components(links, directed=False)[1][first])


def ordered_by(first: Array, *others: Array) -> Array:
    """Return the order by the first key, and by the others in turn where that ties."""
    order = np.argsort(first)  # many times faster than a stable sort by every key
    tied = np.diff(first[order]) == 0
    places = np.flatnonzero(np.append(tied, False) | np.append(False, tied))
    rows = np.sort(order[places])
    order[places] = rows[np.lexsort([key[rows] for key in (first, *others)][::-1])]
    return order


def scramble(numbers: Array) -> Array:
    """Return a 64-bit hash of each whole number: a fixed order that has no pattern."""
    mixed = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
    return mixed ^ mixed >> np.uint64(29)


def _bits(values: Array) -> Array:
    return np.add(values, 0, order="C").view(np.uint32)  # adding zero turns -0.0 into 0.0


def directions(Z: Array) -> Array:
    """Return rows at length 1. A row of zeros stays."""
    return Z / np.sqrt(squared_norms(Z)).clip(min=np.finfo(Z.dtype).tiny)[:, None]


def squares_from(products: Array, first: Array, second: Array) -> Array:
    """Return each pair's squared distance, from its inner product and both squared lengths."""
    squares = products * -2
    squares += first[:, None]
    squares += second
    return np.abs(squares, out=squares)  # rounding; as good as a floor at zero, and quicker


def squared_distances(A: Array, B: Array) -> Array:
    """Return the squared distance from each row of A to each of B."""
    return squares_from(A @ B.T, squared_norms(A), squared_norms(B))


def halves(rows: Array, Z: Array, most: int) -> list[Array]:
    """Split rows at the median along their widest direction, until no part has over `most`."""
    if len(rows) <= most:
        return [rows]
    sample = thinned(Z, 256)
    sample = sample - sample.mean(axis=0)
    if sample.shape[1] < len(sample):
        direction = np.linalg.eigh(sample.T @ sample)[1][:, -1]
    else:
        direction = np.linalg.eigh(sample @ sample.T)[1][:, -1] @ sample
    order = np.argsort(Z @ direction, kind="stable")
    return [part for half in np.array_split(order, 2) for part in halves(rows[half], Z[half], most)]
