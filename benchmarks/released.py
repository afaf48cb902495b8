"""Named workloads under release 0.1.0 and under today's code, in one run, on all cores.

Each runs in a fresh process, which imports one version of mtml and today's benchmarks. To add
one, put a line in WORKLOADS: a function of the options that returns the seconds and an accuracy
in percent (or None), and that uses only what both versions have.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tarfile
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import mtml
from benchmarks import one_query
from benchmarks.common import parser, print_header, print_row
from benchmarks.scale import make
from benchmarks.suite import accuracy, make_split, synthetic_split

RELEASE = "95c114d"
ROOT = Path(__file__).parents[1]
THREAD_VARIABLES = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"


def fit_and_score(model, train, test):
    """Return the seconds that a learner's fit takes, and the accuracy of 3-NN under it."""
    start = time.perf_counter()
    model.fit(train.X, train.y, tasks=train.tasks)
    return time.perf_counter() - start, accuracy(model.transform, train, test)


def boosting(shape, options):
    model = mtml.MultitaskBoostMetric(random_state=options.seed)
    return fit_and_score(model, *make(*shape, n_test=500, seed=options.seed))


def isolet(options):
    if options.data is None:
        sys.exit("This workload needs --data. benchmarks/data/README.md says how to get it.")
    return make_split("isolet-10", options.seed, options.data)


def auto_metric(options):
    return fit_and_score(mtml.AutoMetric(random_state=options.seed), *isolet(options))


def auto_metric_classifier(options):
    train, test = isolet(options)
    model = mtml.MultitaskKNeighborsClassifier(mtml.AutoMetric(), random_state=options.seed)
    start = time.perf_counter()
    model.fit(train.X, train.y, tasks=train.tasks)
    return time.perf_counter() - start, 100 * model.score(test.X, test.y, tasks=test.tasks)


def multitask_lmnn(n_rows, options):
    split = synthetic_split(n_rows, 500, options.seed, n_tasks=10, n_features=50)
    return fit_and_score(mtml.MultitaskLMNN(), *split)


WORKLOADS = {
    "auto-metric": auto_metric,
    "auto-metric-classifier": auto_metric_classifier,
    "multitask-lmnn": partial(multitask_lmnn, 1000),
    "boosting": partial(boosting, (10, 10_000, 128)),
    "boosting-one-task": partial(boosting, (1, 30_000, 64)),
    "boosting-many-tasks": partial(boosting, (200, 50, 384)),
    "boosting-wide": partial(boosting, (5, 2000, 1024)),
    **one_query.WORKLOADS,
}


def unpack_release(folder):
    """Return the folder that holds the released package."""
    command = ["git", "archive", RELEASE, "src"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True)
    if done.returncode:
        sys.exit(f"This needs a clone that has commit {RELEASE}: {done.stderr.decode().strip()}")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return Path(folder, "src")


def measure(name, source, options, threads=None):
    """Return a workload's mean seconds and accuracy over the seeds, with mtml from `source`."""
    env = os.environ | {"PYTHONPATH": str(source)}
    env |= dict.fromkeys(THREAD_VARIABLES if threads else (), str(threads))
    command = [sys.executable, "-m", "benchmarks.released", name]
    command += ["--data", str(options.data.resolve())] if options.data else []
    results = []
    for seed in options.seeds:
        output = subprocess.check_output([*command, "--seed", str(seed)], cwd=ROOT, env=env)
        used, *result = json.loads(output.splitlines()[-1])
        if not Path(used).resolve().is_relative_to(source.resolve()):
            sys.exit(f"{name} imported mtml from {used}, and not from {source}.")
        results.append(result)
    return np.array(results, float).mean(axis=0)


def main():
    arguments = parser(__doc__, data=False, seeds=1)
    arguments.add_argument("names", nargs="*", help=f"by default all: {', '.join(WORKLOADS)}")
    arguments.add_argument("--data", type=Path, help="the folder of data sets, if one is needed")
    arguments.add_argument("--threads", action="store_true", help="also time today's on one thread")
    arguments.add_argument("--seed", type=int, help=argparse.SUPPRESS)  # marks the fresh process
    options = arguments.parse_args()
    if unknown := [name for name in options.names if name not in WORKLOADS]:
        arguments.error(f"no workload is named {unknown[0]}; choose from {', '.join(WORKLOADS)}")
    if options.seed is not None:
        print(json.dumps([mtml.__file__, *WORKLOADS[options.names[0]](options)], default=float))
        return
    extra = ["gain from threads"] if options.threads else []
    print_header("workload", "0.1.0, s", "today, s", "faster", "accuracy then", "today", *extra)
    with TemporaryDirectory() as folder:
        sources = unpack_release(folder), ROOT / "src"
        for name in options.names or WORKLOADS:
            old, new = (measure(name, source, options) for source in sources)
            cells = [f"{old[0]:.3g}", f"{new[0]:.3g}", f"{old[0] / new[0]:.1f}×"]
            cells += ["" if np.isnan(score) else f"{score:.1f}" for score in (old[1], new[1])]
            if options.threads:
                cells.append(f"{measure(name, sources[1], options, 1)[0] / new[0]:.2f}×")
            print_row(name, *cells)


if __name__ == "__main__":
    main()
