"""Gaussian processes on arrays: terms, the evidence that tunes them, and two solvers."""
