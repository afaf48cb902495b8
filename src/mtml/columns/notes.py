"""Say in plain sentences what was done with a table. No note quotes a cell, so none can leak."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping

from mtml.columns.codes import spelled
from mtml.columns.column import Column
from mtml.columns.numbers import PARTS
from mtml.core.text import quote

_SENTENCES = {
    "number": "Used as numbers: {}.",
    "category": "Used as categories: {}.",
    "ordered": "Used as ordered categories: {}.",
    "date": "Used as dates: {}.",
    "vector": "Used as vectors: {}.",
    "text": "Used as text: {}.",
    "worded": "Also used the words in the values of: {}.",
    "capped": "Kept only the most frequent values of: {}.",
    "id": "Set aside as ids: {}.",
    "code": "Set aside as codes or single words that nearly all differ: {}.",
    "constant": "Set aside as constant: {}.",
    "empty": "Set aside as empty, or nearly so: {}.",
    "label": "Set aside as labels: {}.",
    "ignore": "Ignored, as asked: {}.",
    "comma": "Read with decimal commas: {}. The option decimal sets the mark.",
    "percent": "Read as percentages, so that 50% is 0.5: {}.",
    "unit": "Read without the currency sign or unit: {}.",
    "units": "Not read as numbers, as the cells have several units: {}.",
    "limit": "Read a value below a limit as half of it, and one above as the limit: {}.",
    "choices": "Read as lists of choices, not as numbers: {}. decimal=',' undoes that.",
    "day-first": "Read dates with the day first: {}. The option date_order sets the order.",
    "month-first": "Read dates with the month first: {}. The option date_order sets the order.",
    "year-first": "Read dates with the year first: {}. The option date_order sets the order.",
    "zone": "A time with no zone is taken in that of the fit: {}. The option time_zone sets it.",
    "invalid": "Took cells that could not be read as empty, in {}.",
    "spellings": "Merged the spellings of a value, in {}. merge_spellings=False undoes that.",
}


def describe_reading(
    columns: Iterable[Column], handled: Mapping[str, list[Hashable]], roles: bool = True
) -> list[str]:
    """Return a sentence for each kind of decision. `handled` has those that no column records."""
    names = defaultdict(list, {kind: [*it] for kind, it in handled.items()})
    coded: dict[tuple[float | str, ...], list[Hashable]] = {}
    for column in columns:
        notation = column.notation
        applies = {
            column.role: roles,
            "worded": column.levels and column.terms,
            "comma": notation.decimal == ",",
            "percent" if notation.unit in PARTS else "unit": notation.unit,
            notation.order: notation.order,
            "zone": notation.zone not in ("", "UTC"),
        }
        for kind in filter(applies.get, applies):
            names[kind].append(column.name)
        if column.codes.found:
            coded.setdefault(column.codes.found, []).append(column.name)
    notes = [
        sentence.format(quote(dict.fromkeys(names[kind])))
        for kind, sentence in _SENTENCES.items()
        if names[kind]
    ]
    for codes, where in coded.items():
        listed = ", ".join(code if isinstance(code, str) else spelled(code) for code in codes)
        notes.append(
            f"Took {listed} for a missing value, in {quote(where)}. detect_codes=False undoes that."
        )
    return notes


def describe_gaps(n_empty: Mapping[Hashable, int]) -> list[str]:
    """Return a sentence on the empty cells of each column, if there are any."""
    if not (total := sum(n_empty.values())):
        return []
    cells = "1 cell was" if total == 1 else f"{total:,} cells were"
    where = quote(name for name, count in n_empty.items() if count)
    return [f"{cells} empty, in {where}."]
