"""The pieces of a file's header."""

from typing import Any

from mtml.compute.arrays import Array

Node = dict[str, Any]


def record(name: str, /, **fields: Any) -> Node:
    """Return the node of a record."""
    return {"record": name, "fields": fields}


def new_array(values: Array, arrays: dict[str, Array]) -> Node:
    """Add an array to a file's arrays, and return the node that refers to it."""
    arrays[name := f"upgraded{len(arrays)}"] = values
    return {"array": name}
