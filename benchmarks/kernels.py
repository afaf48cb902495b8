"""Each hot kernel against the machine's matrix-product rate or memory bandwidth, in one run."""

import numpy as np

from benchmarks.common import print_header, print_row, timed
from benchmarks.scale import make
from mtml.compute.threads import thread_budget, thread_map
from mtml.constraints.problem import Problem
from mtml.constraints.triplets import make_triplets
from mtml.gp.pairs import Metric, Parameter
from mtml.gp.terms import Constant, Kernel, Linear, Matern
from mtml.solvers.boosting.loss import ExponentialLoss


def seconds(kernel, repeats, n_threads):
    with thread_budget(n_threads):
        return timed(kernel, repeats=repeats)[1]


def covariance_kernel(X, n_blocks=40, n_rows=400):
    """Return the kernel matrices of some blocks, their products' time, and what limits them."""
    size, metric, tasks = Parameter("size"), Metric("plain"), np.zeros(n_rows, int)
    terms = Matern(size, metric, Parameter("rate")), Linear(size, metric), Constant(size)
    kernel = Kernel.of(terms, [], 1)
    parts = np.split(X[: n_blocks * n_rows].astype(float), n_blocks)
    points = [kernel.points({"plain": part, "task": tasks}) for part in parts]
    square = np.ones((1500, 1500))
    flops = 2 * 1500**3 / timed(np.matmul, square, square, repeats=5)[1]
    least = 2 * n_blocks * n_rows**2 * X.shape[1] / flops
    return lambda: thread_map(lambda A: kernel(A, A), points), least, "arithmetic"


def main(n_tasks=20, n_rows=5000, size=128):
    (X, y, tasks), _ = make(n_tasks, n_rows, size)
    X /= 30
    data = Problem.build(X, np.arange(n_tasks), tasks, np.ones(n_tasks), y)
    square, large = np.ones((1500, 1500), np.float32), np.ones(2**26, np.float32)
    flops = 2 * 1500**3 / timed(np.matmul, square, square, repeats=5)[1]
    bandwidth = 2 * large.nbytes / timed(np.copyto, large.copy(), large, repeats=5)[1]
    print(f"One thread: {flops / 1e9:.0f} GFLOP/s in float32, and {bandwidth / 1e9:.0f} GB/s.")

    loss = ExponentialLoss(make_triplets(data, X, 3, 10))
    pairs, vectors = loss.pairs, X[:8].copy()
    laplacian, change = pairs.laplacian(loss.pair_weights()), pairs.distances_along(X[0])
    # The least time is that of the arithmetic, or of moving each input and output once.
    kernels = {
        "neighbour search": (
            lambda: make_triplets(data, X, 3, 10),
            2 * len(X) * n_rows * size / flops,
            "arithmetic",
        ),
        "weighted scatter": (
            lambda: pairs.scatters(laplacian),
            2 * (len(X) * size + change.size) * size / flops,
            "arithmetic",
        ),
        "scatter × 8 vectors": (
            lambda: pairs.multiply(laplacian, vectors),
            (2 * X.nbytes + 4 * change.nbytes) / bandwidth,
            "memory",
        ),
        "distances along a direction": (
            lambda: pairs.distances_along(X[0]),
            (X.nbytes + 3 * change.nbytes) / bandwidth,
            "memory",
        ),
        "loss at a trial step": (
            lambda: loss.moved(0, loss.state, change, 0.1),
            4 * change.nbytes / bandwidth,
            "memory",
        ),
    }
    kernels["the process's covariance"] = covariance_kernel(X)
    print_header("kernel", "ms", "limited by", "share of the limit", "gain from a second thread")
    for name, (kernel, least, limit) in kernels.items():
        one, two = (seconds(kernel, 2 if least > 0.1 else 25, n) for n in (1, 2))
        print_row(name, f"{1000 * one:.4g}", limit, f"{least / one:.0%}", f"{one / two:.2f}×")


if __name__ == "__main__":
    main()
