"""Build the benchmarks' data from public repositories. See benchmarks/data/README.md."""

import argparse
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.data import single, suite, tables, texts
from benchmarks.data.sources import Source


def write_arrays(convert, source, folder):
    np.savez_compressed(folder / f"{convert.__name__}.npz", **convert(source))


def write_table(convert, source, folder):
    table = convert(source)
    table.to_parquet(folder / f"{convert.__name__}.parquet", compression="zstd", index=False)
    if convert is tables.wisdm_activity:  # its terms ask that the readme stay with the data
        readme = source(tables.WISDM).file("readme.txt").read()
        (folder / "wisdm_activity.readme.txt").write_bytes(readme)


def write_single(convert, source, folder):
    """Keep a table without tasks apart: the benchmarks take every table in `folder` as grouped."""
    (folder / "single").mkdir(exist_ok=True)
    write_table(convert, source, folder / "single")


KINDS = {tables: write_table, single: write_single, suite: write_arrays, texts: write_arrays}
WRITERS = {
    convert.__name__: partial(write, convert)
    for module, write in KINDS.items()
    for convert in module.CONVERTERS
}


def main(given=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.data", description=__doc__)
    add = partial(parser.add_argument, type=Path, metavar="FOLDER")
    add("--data", required=True, help="where to write the sets")
    add("--clones", help="where to keep the repositories; by default, clones/ in the data folder")
    parser.add_argument(
        "--sets",
        nargs="+",
        choices=WRITERS,
        default=list(WRITERS),
        metavar="NAME",
        help=f"build only these, out of: {', '.join(WRITERS)}",
    )
    options, failures = parser.parse_args(given), []
    options.data.mkdir(parents=True, exist_ok=True)
    source = partial(Source, clones=options.clones or options.data / "clones")
    for name in options.sets:  # one that fails does not stop the others
        try:
            WRITERS[name](source, options.data)
        except ImportError as error:
            failures.append(f"Could not build {name}: {error}. Run: pip install --group benchmarks")
        except OSError as error:
            failures.append(f"Could not build {name}: {error}")
        else:
            print(f"Built {name}", flush=True)
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="rdata")  # it names every R class that it lacks
    main()
