"""From format 2 to format 3: metric learners, and how tables are read."""

import re

import numpy as np

from mtml.compute.arrays import Array
from mtml.io.upgrade.nodes import Node, new_array, record

# A chain's settings ended with these options, each as a pair, but only where it had another value.
_IMPLIED_SETTINGS = {"model": "'paper'", "threshold": "None", "whiten": "True"}


def upgraded(node: Node, arrays: dict[str, Array]) -> Node:
    """Return a node as format 3 has it."""
    if node.get("record") == "Chain":
        return _upgrade_chain(node["fields"], arrays)
    if node.get("record") == "Belief":
        settings = node["fields"]["settings"] and _spell_out(node["fields"]["settings"])
        return record("Belief", **node["fields"] | {"settings": settings, "reach": None})
    if node.get("record") == "AdapterFit":
        fields = dict(node["fields"])
        parts = {"means": fields.pop("means"), "basis": None, "change": fields["shared"]}
        return record("AdapterFit", **fields | {"shared": record("AdapterMap", **parts)})
    if node.get("estimator") == "BayesianMultitaskMetric" and (fit := node["state"].get("fit")):
        belief = fit["fields"]["memory"]["fields"]
        if node["options"].get("basis_rank") is None and "'rectified'" in belief["settings"]:
            # The default rank was 2. The chains keep theirs, and go on under today's default.
            belief["settings"] = re.sub(r"(\['hmc', \w+), 2,", r"\1, 1,", belief["settings"])
    if node.get("estimator") == "MultitaskSCML" and (fit := node["state"].get("fit")):
        # Format 1 did not say whose each row of the basis weights is, so remove_task keeps none.
        owners = fit["fields"]["memory"] or new_array(np.zeros(0, int), arrays)
        fit = record("Fit", **fit["fields"] | {"memory": owners})
        return node | {"state": node["state"] | {"fit": fit}}
    if node.get("record") == "Column":
        # Times with no zone were taken as UTC, and no code was missing unless it was stated.
        notation = {"decimal": "", "unit": "", "size": 0.0, "order": "", "first_year": 1950}
        codes = record("Codes", found=(), below=-np.inf, above=np.inf)
        node["fields"] |= {"notation": record("Notation", **notation, zone="UTC"), "codes": codes}
        # With no terms and no components, text stays set aside.
        node["fields"] |= {"is_closed": False, "terms": None}
    if node.get("estimator") == "TableEncoder" and "columns" in node["state"]:
        node["options"]["merge_spellings"] = False
        node["state"]["target"] = None
    return node


def _upgrade_chain(fields: Node, arrays: dict[str, Array]) -> Node:
    """Empty the record of a chain that was tuned for format 1's steps, so that it burns in again.

    The posterior has its own copy of the draws.
    """
    fields = dict(fields)
    if fields.pop("dated"):
        total = new_array(np.zeros(1), arrays)
        empty = {"total": total, "count": 0, "stride": 1, "draws": [], "traces": []}
        fields["record"] = record("Record", **fields["record"]["fields"] | empty)
    return record("Chain", **fields)


def _spell_out(settings: str) -> str:
    """Return a belief's settings with the value of every option."""
    text, values = settings.removesuffix("]]"), ""
    for name, implied in reversed(_IMPLIED_SETTINGS.items()):
        if given := re.search(rf", \('{name}', ([^()]+)\)$", text):
            text = text[: given.start()]
        values = f", {given[1] if given else implied}{values}"
    return f"{text}{values}, 1.0]]"  # the last is strength_scale
