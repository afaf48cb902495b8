"""From format 1 to format 2.

Format 1 held each estimator's attributes under their Python names. Every name here belongs to
one of the formats, and none to the code.
"""

from typing import Any

import numpy as np

from mtml.compute.arrays import Array
from mtml.io.upgrade.nodes import Node, new_array, record

_COMMON = {
    "_columns": "columns",
    "n_features_in_": "n_features_in",
    "feature_names_in_": "feature_names_in",
    "_sklearn_output_config": "output",
}
_BELIEF = (
    "projection prior descriptor_scale asked task_weights informative runs posterior calibration"
)
# The fields that records have gained since, as format 1 implied them.
_GAINED: dict[str, dict[str, Any]] = {
    "Chain": {"dated": True},
    "Prior": {"fixed_threshold": False},
    "Record": {"n_divergences": 0},
    "SelectionPrior": {"rectified": False},
}


def upgraded(node: Node, arrays: dict[str, Array]) -> Node:
    """Return a node as format 2 has it."""
    if "fields" in node and node["record"] in _GAINED:
        return node | {"fields": node["fields"] | _GAINED[node["record"]]}
    if "estimator" not in node or "task_column" not in node["options"]:  # not one of mtml's
        return node
    old = node["state"]
    state = {new: old.pop(key) for key, new in _COMMON.items() if key in old}
    if "metric_" in old:
        state |= _search(old, node["options"].get("borrow_neighbors", False), arrays)
    elif "_form" in old:
        state["fit"] = _fit(old, arrays)
    return node | {"state": state}


def _fit(old: dict[str, Any], arrays: dict[str, Array]) -> dict[str, Any]:
    form, tasks, mean = old.pop("_form"), old.pop("tasks_"), old.pop("mean_")
    memory = _belief(old, arrays) if "_runs" in old else old.get("_recipe", old.get("_fitted_as"))
    if "_runs" in old:
        old["n_divergences_"] = None
    attributes = {"dict": [[key, value] for key, value in old.items() if key[0] != "_"]}
    return record("Fit", tasks=tasks, form=form, attributes=attributes, memory=memory, mean=mean)


def _belief(old: dict[str, Any], arrays: dict[str, Array]) -> dict[str, Any]:
    def pairs(term: dict[str, Any]) -> dict[str, Any]:
        return term["fields"].get("triplets", term)["fields"]["pairs"]["fields"]

    # The terms of a fit share one array of rows, and answers that were added have their own.
    evidence, answers, rows = [], [], pairs(old["_evidence"][0])["X"]
    for term in old["_evidence"]:
        if pairs(term)["X"] == rows:
            evidence.append(term)
        else:  # which key was whose question was not kept
            keys = np.zeros(len(arrays[pairs(term)["anchors"]["array"]]), np.uint64)
            answers.append(record("Answers", term=term, keys=new_array(keys, arrays)))
    kept = {key: old[f"_{key}"] for key in _BELIEF.split()}
    return record("Belief", settings=old["_fitted_as"], evidence=evidence, answers=answers, **kept)


def _search(old: dict[str, Any], borrow: Any, arrays: dict[str, Array]) -> dict[str, Any]:
    layout, ids = old.get("_layout", {}).get("fields"), None
    if layout:
        # Rows that Python's add_task brought are named by their position in their task.
        names = arrays[layout["row_names"]["array"]]
        later = arrays[old["_codes"]["array"]][len(names) :]
        places = np.arange(len(later)) - np.searchsorted(later, later)
        ids = new_array(np.append(names, places.astype(str)), arrays)
    index = record(
        "NeighborIndex",
        X=old["_rows"],
        tasks=old["tasks_"],
        codes=old["_codes"],
        n_first=int(arrays[old["_horizons"]["array"]][0]),
        n_neighbors=old["n_neighbors_"],
        borrows=old["borrows_"],
        labels_agree=old["_labels_agree"],
        classes=old.get("classes_"),
        labels=old.get("_labels"),
        ids=ids,
        metrics=old.get("_row_metrics"),
        values=None,
        positions=None,
        n_given=0,
        n_fitted=-1,
        isolated=not borrow,
    )
    encoder = layout and _encoder(layout, arrays)
    return {"metric": old["metric_"], "encoder": encoder, "index": index}


def _encoder(layout: dict[str, Any], arrays: dict[str, Array]) -> dict[str, Any]:
    def column(name: str, role: str, levels: Any = (), fill: float = 0.0) -> dict[str, Any]:
        parts = {"levels": {"tuple": list(levels)}, "cycles": {"tuple": []}, "fills": {"tuple": []}}
        return record("Column", name=name, role=role, fill=fill, **parts)

    medians = arrays[layout["medians"]["array"]].tolist()
    columns = [column(n, "number", fill=m) for n, m in zip(layout["numeric"], medians, strict=True)]
    columns += [column(name, "category", levels) for name, levels in layout["categories"]["dict"]]
    n_inputs = len(columns)
    columns += [column(name, "label") for name in layout["labels"]]
    columns += [column(layout["id"], "id")] if layout["id"] else []
    state = {"n_features_in": n_inputs, "columns": columns, "named": True, "notes": []}
    return {"estimator": "TableEncoder", "options": {"missing": "error"}, "state": state}
