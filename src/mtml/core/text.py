"""Put users' values into messages and plain tables. It needs no NumPy, so --help can use it."""

from collections.abc import Iterable, Sequence
from typing import Any


def quote(values: Iterable[Any], limit: int = 8) -> str:
    """List the first few values for a message."""
    items = [repr(it.item() if getattr(it, "shape", None) == () else it) for it in values]
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more


def printable(value: Any) -> str:
    """Return a value as text, with control characters spelled out so that they cannot act."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def format_table(rows: Sequence[Sequence[Any]], *, footer: bool = False) -> str:
    """Align a header and its rows: the first column to the left, and the others to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in cells]
    for position in (-1, 1) if footer else (1,):
        lines.insert(position, "-" * len(lines[0]))
    return "\n".join(lines)
