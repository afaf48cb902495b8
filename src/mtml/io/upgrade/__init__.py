"""Rewrite the header of an older file, one format at a time, from its leaves to its root."""

from collections.abc import Callable
from typing import Any

from mtml.compute.arrays import Array
from mtml.io.upgrade import format1, format2, predictors
from mtml.io.upgrade.nodes import Node

Step = Callable[[Node, dict[str, Array]], Any]
_STEPS = (1, format1.upgraded), (2, format2.upgraded), (2, predictors.upgraded)


def upgrade(node: Any, version: int, arrays: dict[str, Array]) -> Any:
    """Return a header's model in today's format. Any arrays that it gains join `arrays`."""
    for older, step in _STEPS:
        if older >= version:
            node = _rewritten(node, step, arrays)
    return node


def _rewritten(node: Any, step: Step, arrays: dict[str, Array]) -> Any:
    if isinstance(node, list):
        return [_rewritten(item, step, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    return step({key: _rewritten(item, step, arrays) for key, item in node.items()}, arrays)
