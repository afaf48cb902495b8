"""Read a command's files, and turn its flags into the options of a `TableEncoder`."""

import json
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

import mtml
from mtml.cli.flags import Reading
from mtml.cli.terminal import say
from mtml.cli.wording import say_notes
from mtml.columns.codes import codes_of, with_cells_emptied
from mtml.core.tasks import is_missing, name_key
from mtml.core.text import quote
from mtml.io.reading.files import JOINT, find_columns, read_files, require_columns
from mtml.io.reading.header import UNNAMED, FileTable, fold


def read_data(
    paths: Sequence[Path],
    reading: Reading,
    wanted: Iterable[str | None],
    tasks: Collection[str] | None = None,
) -> FileTable:
    """Read files as one table, and say how. `tasks` is as for `read_files`."""
    names = [part for name in wanted if name for part in (name, *_split(name))]
    table = read_files(
        paths,
        names,
        sheet=reading.sheet,
        encoding=reading.encoding,
        delimiter=reading.delimiter,
        tasks=tasks,
    )
    say(f"Read {len(table.frame):,} rows from {table.source} ({table.form}).")
    say_notes(table.notes)
    return table


def list_named(table: FileTable) -> list[str]:
    """Return the columns that have a name. One that has none is an index, and never a feature."""
    return [name for name in table.frame.columns if not UNNAMED.fullmatch(name)]


def find_listed(table: FileTable, given: Sequence[str] | None, advice: str = "") -> list[str]:
    """Return the columns of a flag, whose values may each list several with commas between."""
    whole = zip(given or [], find_columns(table, given or []), strict=True)
    names = [part for name, found in whole for part in ([name] if found else _split(name))]
    return list(dict.fromkeys(require_columns(table, names, advice)))


def has_tasks(table: FileTable, column: str | None) -> bool:
    """Say whether a table has a model's task column, or else all those that it was joined from."""
    if column is None:
        return False
    return any(None not in find_columns(table, names) for names in ([column], _split(column)))


def read_tasks(table: FileTable, given: Sequence[str], advice: str = "") -> pd.Series:
    """Return each row's task. Several columns make a task of each combination."""
    names = find_listed(table, given, advice)
    if len(names) == 1:
        return table.frame[names[0]]

    def join(*cells: Any) -> str | None:
        parts = ["" if is_missing(cell) else str(name_key(cell)) for cell in cells]
        quoted = (repr(part) if JOINT in part else part for part in parts)
        return JOINT.join(quoted) if all(parts) else None

    joined = map(join, *(table.frame[name].tolist() for name in names))
    return pd.Series(list(joined), table.frame.index, name=JOINT.join(names))


def parse_settings(
    given: list[str] | None, **flagged: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Read each NAME=VALUE, and return the encoder's options and the others, with those of flags.

    A value is JSON, Python's True, False, None or inf, or else plain text.
    """
    found, in_json = {}, {"True": "true", "False": "false", "None": "null", "inf": "Infinity"}
    for setting in given or ():
        name, equals, text = setting.partition("=")
        if not equals:
            raise ValueError(f"--set takes NAME=VALUE; got {setting!r}.")
        try:
            value = json.loads(in_json.get(text, text))
        except ValueError:
            value = text
        found[name.strip().replace("-", "_")] = value
    found |= {name: value for name, value in flagged.items() if value is not None}
    encoding = {name: found.pop(name) for name in mtml.TableEncoder().get_params() if name in found}
    return encoding, found


def make_encoder_options(
    reading: Reading, names: Iterable[Hashable], stored_codes: Any = None
) -> dict[str, Any]:
    """Return the options that flags state. A missing code may be for any of the `names`."""
    options: dict[str, Any] = {"decimal": reading.decimal}
    if reading.dates is not None:
        options["date_order"] = str(reading.dates)
    if reading.merge_spellings:
        options["merge_spellings"] = True
    if reading.missing_codes:
        options["missing_codes"] = _parse_codes(reading.missing_codes, names, stored_codes)
        options["missing"] = "fill"
    if reading.missing is not None:
        options["missing"] = str(reading.missing)
        options["invalid"] = "error" if reading.missing == "error" else "missing"
    return {name: value for name, value in options.items() if value is not None}


def empty_coded_labels(labels: pd.DataFrame, encoder: mtml.TableEncoder | None) -> pd.DataFrame:
    """Apply each label column's own missing codes, which stacking would part it from."""
    codes = None if encoder is None else encoder.missing_codes
    return labels.apply(
        lambda it: with_cells_emptied(it, codes_of(codes, it.name, is_feature=False))
    )


def make_number_reader(
    frame: pd.DataFrame, role: str, options: dict[str, Any]
) -> mtml.TableEncoder:
    """Return an encoder that takes every column as numbers or vectors, and allows no gap."""
    stated = dict.fromkeys(frame.columns, role)
    return mtml.TableEncoder(columns=stated, missing="error", detect_codes=False).set_params(
        **options
    )


def _split(name: str) -> list[str]:
    return name.replace(JOINT, ",").split(",")


def _parse_codes(given: list[str], names: Iterable[Hashable], stored: Any) -> dict[Any, list[Any]]:
    """Read each [COLUMN=]VALUE, beside a model's own codes. None stands for every feature."""
    known = {fold(str(name)): name for name in names}
    codes: dict[Any, list[Any]] = defaultdict(list)
    for name, values in (stored if isinstance(stored, dict) else {None: stored or ()}).items():
        codes[name] += values
    for stated in given:
        column, equals, text = (part.strip() for part in stated.rpartition("="))
        if not text or (equals and not column):
            raise ValueError(f"--missing-code takes VALUE or COLUMN=VALUE; got {stated!r}.")
        if equals and fold(column) not in known:
            raise ValueError(
                f"--missing-code: no column {column!r} is among {quote(known.values())}."
            )
        codes[known[fold(column)] if equals else None].append(text)
    return {name: values for name, values in codes.items() if values}
