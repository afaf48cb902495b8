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
from mtml.io.reading.files import JOINT, read_files
from mtml.io.reading.table import FileTable, fold


def read_data(
    paths: Sequence[Path],
    reading: Reading,
    wanted: Iterable[str | None],
    tasks: Collection[str] | None = None,
) -> FileTable:
    """Read files as one table, and say how. `tasks` is as for `read_files`."""
    names = [part for name in wanted if name for part in (name, *_split(name))]
    table = read_files(paths, names, tasks, reading.sheet, reading.encoding, reading.delimiter)
    say(f"Read {len(table.frame):,} rows from {table.source} ({table.form}).")
    say_notes(table.notes)
    return table


def find_listed(table: FileTable, given: Sequence[str] | None, advice: str = "") -> list[str]:
    """Return the columns of a flag, whose values may each list several with commas between."""
    parts = ([name] if table.find(name) else _split(name) for name in given or ())
    return list(dict.fromkeys(table.require([name for it in parts for name in it], advice)))


def has_tasks(table: FileTable, column: str | None) -> bool:
    """Say whether a table has a model's task column, or else all those that it was joined from."""
    return column is not None and bool(table.find(column) or all(map(table.find, _split(column))))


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


def model_options(reading: Reading, **flagged: Any) -> dict[str, Any]:
    """Return the options of --set that are not the encoder's, and those of flags that are given."""
    encoders = mtml.TableEncoder().get_params()
    stated = {name: value for name, value in _parse_settings(reading) if name not in encoders}
    return stated | {name: value for name, value in flagged.items() if value is not None}


def encoder_options(
    reading: Reading, names: Iterable[Hashable] = (), codes: Any = None
) -> dict[str, Any]:
    """Return the encoder's options. A missing code may be for any of `names`, and joins `codes`."""
    known = mtml.TableEncoder().get_params()
    options = {name: value for name, value in _parse_settings(reading) if name in known}
    flagged = {"decimal": reading.decimal, "date_order": reading.dates}
    options |= {name: value for name, value in flagged.items() if value is not None}
    if reading.merge_spellings:
        options["merge_spellings"] = True
    if reading.missing_code:
        codes = _parse_codes(reading.missing_code, names, options.get("missing_codes", codes))
        options |= {"missing_codes": codes, "missing": "fill"}
    if missing := reading.missing:
        options |= {"missing": missing, "invalid": "error" if missing == "error" else "missing"}
    return options


def make_number_reader(frame: pd.DataFrame, role: str, **options: Any) -> mtml.TableEncoder:
    """Return an encoder that takes every column as numbers or vectors, and allows no gap."""
    strict = {"columns": dict.fromkeys(frame, role), "missing": "error", "detect_codes": False}
    return mtml.TableEncoder().set_params(**strict | options)


def stack_labels(X: pd.DataFrame, labels: pd.DataFrame, encoder: mtml.TableEncoder) -> Any:
    """Call `mtml.stack_labels`, after each label column's own missing codes are applied."""
    codes = encoder.missing_codes
    labels = labels.apply(lambda it: with_cells_emptied(it, codes_of(codes, it.name, False)))
    if not labels.notna().any(axis=None):
        raise ValueError("No row has a label for any of the tasks.")
    return mtml.stack_labels(X, labels)


def _split(name: str) -> list[str]:
    return name.replace(JOINT, ",").split(",")


def _parse_settings(reading: Reading) -> Iterable[tuple[str, Any]]:
    """Read each NAME=VALUE. A value is JSON, Python's True, False, None or inf, or else text."""
    in_json = {"True": "true", "False": "false", "None": "null", "inf": "Infinity"}
    for setting in reading.set or ():
        name, equals, text = setting.partition("=")
        if not equals:
            raise ValueError(f"--set takes NAME=VALUE; got {setting!r}.")
        try:
            value = json.loads(in_json.get(text, text))
        except ValueError:
            value = text
        yield name.strip().replace("-", "_"), value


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
            raise ValueError(f"--missing-code: {column!r} is not among {quote(known.values())}.")
        codes[known[fold(column)] if equals else None].append(text)
    return {name: values for name, values in codes.items() if values}
