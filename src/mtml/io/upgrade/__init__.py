"""Rewrite the header of an older file, one format at a time, from its leaves to its root."""

from collections.abc import Callable
from typing import Any

from mtml.compute.arrays import Array
from mtml.io.upgrade import format1, learners, predictors, tables
from mtml.io.upgrade.nodes import Node

Step = Callable[[Node, dict[str, Array]], Any]
_STEPS_FROM: dict[int, list[Step]] = {
    1: [format1.upgraded],
    2: [learners.upgraded, tables.upgraded, predictors.upgraded],
}


def upgrade(node: Any, version: int, arrays: dict[str, Array]) -> Any:
    """Return a header's model in today's format. Any arrays that it gains join `arrays`."""
    for older, steps in _STEPS_FROM.items():
        for step in steps if older >= version else []:
            node = _rewritten(node, step, arrays)
    return node


def _rewritten(node: Any, step: Step, arrays: dict[str, Array]) -> Any:
    if isinstance(node, list):
        return [_rewritten(item, step, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    return step({key: _rewritten(item, step, arrays) for key, item in node.items()}, arrays)
