"""From format 2 to format 3: how tables are read."""

from mtml.compute.arrays import Array
from mtml.io.upgrade.nodes import Node, record


def upgraded(node: Node, arrays: dict[str, Array]) -> Node:
    """Return a node as format 3 has it."""
    if node.get("record") == "Column":
        # Times with no zone were taken as UTC, and no code was missing unless it was stated.
        notation = record(
            "Notation", decimal="", unit="", size=0.0, order="", first_year=1950, zone="UTC"
        )
        codes = record(
            "Codes", found={"tuple": []}, below={"float": "-inf"}, above={"float": "inf"}
        )
        node["fields"] |= {"notation": notation, "codes": codes, "is_closed": False}
        node["fields"]["terms"] = None  # so text, which has no components either, stays set aside
    elif node.get("estimator") == "TableEncoder" and "columns" in node["state"]:
        node["options"]["merge_spellings"] = False
        node["state"]["target"] = None
    return node
