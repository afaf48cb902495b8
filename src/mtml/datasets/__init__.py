"""Data to try mtml on: digits, Isolet, a made-up raw table, and tasks with known metrics."""

from mtml.datasets.public import fetch_isolet, load_digit_tasks
from mtml.datasets.synthetic import Rows, make_patients, make_tasks

__all__ = ["Rows", "fetch_isolet", "load_digit_tasks", "make_patients", "make_tasks"]
