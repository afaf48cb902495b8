"""From format 2 to format 3: how tables are read."""

from mtml.compute.arrays import Array
from mtml.io.upgrade.nodes import Node


def upgraded(node: Node, arrays: dict[str, Array]) -> Node:
    """Return a node as format 3 has it."""
    return node
