"""From format 2 to format 3: the automatic models."""

import numpy as np

from mtml.compute.arrays import Array
from mtml.io.upgrade.nodes import Node, new_array


def upgraded(node: Node, arrays: dict[str, Array]) -> Node:
    """Return a node as format 3 has it."""
    if node.get("estimator") == "AutoClassifier":
        # Its odds used plain counts, as ours do if every class has the same, vast frequency.
        odds = (arrays[it["array"]] for it in node["state"]["calibration"])
        node["state"]["calibration"] = [new_array(np.r_[it, 0, 1e9], arrays) for it in odds]
    return node
