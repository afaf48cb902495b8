"""Build the benchmarks' data from public repositories. README.md describes each set."""
