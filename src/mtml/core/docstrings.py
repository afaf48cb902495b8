"""Describe an estimator's options and attributes once, in the base class that has them."""

import re
from collections import ChainMap
from collections.abc import Sequence
from inspect import cleandoc, get_annotations


def complete_docstring(cls: type, written: Sequence[str]) -> str:
    """Return the first of some docstrings, with the entries that it lacks from its bases' ones.

    An option is described only if the class has it. Its bare name holds the place of its entry.
    """
    own, *others = map(_sections, written)
    declared = ChainMap(*map(get_annotations, cls.__mro__))
    options = {name for name, kind in declared.items() if "ClassVar" not in str(kind)}
    merged = {"": own[""]}
    for title in ("Parameters\n----------\n", "Attributes\n----------\n"):
        entries: dict[str, str] = {}
        bodies = [sections[title] for sections in (own, *others) if title in sections]
        for entry in re.split(r"\n(?=\S)", "\n".join(bodies)):
            first, *_ = names = entry.split(" : ")[0].split(", ")
            if entries.get(first, first) == first and (first in options or first.endswith("_")):
                entries |= dict.fromkeys(names, entry)
        merged[title] = "\n".join(dict.fromkeys(entries.values()))
    merged |= {title: body for title, body in own.items() if title not in merged}
    return "\n\n".join(title + body for title, body in merged.items())


def _sections(docstring: str) -> dict[str, str]:
    """Return the text under each underlined title. The summary's title is empty."""
    parts = ["", *re.split(r"\n\n(.+\n-+\n)", cleandoc(docstring))]
    return dict(zip(parts[::2], parts[1::2], strict=True))
