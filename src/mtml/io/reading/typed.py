"""Read the files whose columns have names and types: Parquet, Stata, SPSS, JSON and NumPy."""

import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from mtml.compute.extras import require
from mtml.compute.memory import require_memory
from mtml.core.text import printable, quote
from mtml.io.reading.table import FileTable, name_columns


def read_typed(path: Path) -> FileTable:
    """Read a file by its extension, which must be among `TYPED`."""
    suffix, source = path.suffix.lower(), str(path)
    form, read = TYPED[suffix]
    with blaming(source, suffix):
        frame = read(path)
    if frame.empty:
        raise ValueError(f"{source} has no rows.")
    frame = name_columns(frame, frame.columns, source).set_axis(range(1, len(frame) + 1))
    return FileTable(frame, source, form, frame.attrs.pop("notes", []))


@contextmanager
def blaming(source: str, suffix: str) -> Iterator[None]:
    """Turn whatever a library raises about a file's contents into an error that names the file."""
    try:
        yield
    except ImportError:
        raise
    except Exception as error:  # each parser and decompressor has classes of its own
        if isinstance(error, OSError) and error.filename:
            raise
        cause = printable(" ".join(str(error).split()))[:200]
        if isinstance(error, MemoryError):
            raise MemoryError(f"{source} is too large to read. {cause}") from error
        raise ValueError(f"{source} is damaged, or not a valid {suffix} file ({cause}).") from error


def infer_types(frame: pd.DataFrame) -> pd.DataFrame:
    """Give each column of Python values a type, if they all have it. Integers stay exact."""
    columns = {}
    for name, cells in frame.items():
        whole = cells.dtype == object and pd.api.types.infer_dtype(cells) == "integer"
        if whole and cells.hasnans:
            columns[name] = pd.Series(pd.array(cells.tolist()), frame.index)
        else:
            columns[name] = cells.where(cells.notna(), np.nan).infer_objects()
    return pd.DataFrame(columns)


def _read_parquet(path: Path) -> pd.DataFrame:
    content = pa.BufferReader(path.read_bytes())
    table = pq.ParquetFile(content, page_checksum_verification=True).read()
    table.validate(full=True)
    columns = dict(enumerate(map(_from_arrow, table.columns)))
    return pd.DataFrame(columns, copy=False).set_axis(table.column_names, axis=1)


def _from_arrow(column: Any) -> pd.Series:
    """Return a column in pandas' usual type if that is exact, and otherwise in Arrow's own."""
    kind, types = column.type, pa.types
    usual = types.is_floating(kind) or types.is_string(kind) or types.is_large_string(kind)
    whole = (types.is_integer(kind) or types.is_boolean(kind)) and not column.null_count
    if usual or whole or types.is_dictionary(kind):
        return column.to_pandas()
    return pd.Series(pd.arrays.ArrowExtensionArray(column))


def _read_stata(path: Path) -> pd.DataFrame:
    return _without_codings(pd.read_stata(path, preserve_dtypes=False))


def _read_spss(path: Path) -> pd.DataFrame:
    require("pyreadstat", "Reading an SPSS file")
    path.stat()  # pyreadstat would call a missing file damaged
    return _without_codings(pd.read_spss(path))


def _without_codings(frame: pd.DataFrame) -> pd.DataFrame:
    """Return labelled values as plain cells, since a column of ages may label only its 99."""
    frame.attrs.clear()
    labelled = dict.fromkeys(frame.select_dtypes("category"), object)
    return infer_types(frame.astype(labelled).mask(frame == ""))


def _read_json(path: Path) -> pd.DataFrame:
    # pandas' own reader would round the long integers of a column that has a null.
    content = path.read_bytes()
    if path.suffix.lower() == ".json":
        held = json.loads(content)
    else:
        held = [json.loads(line) for line in content.splitlines() if line.strip()]
    if isinstance(held, list) and not all(isinstance(record, dict) for record in held):
        raise ValueError("its rows must be objects, with a name for each cell")
    frame = pd.DataFrame(held, dtype=object)
    if isinstance(held, dict) and any(isinstance(cell, dict) for cell in frame[:1].to_numpy().flat):
        raise ValueError("it must hold only a list of rows, or an object of columns")
    return infer_types(frame)


def _read_npz(path: Path) -> pd.DataFrame:
    """Each vector is a column, and a matrix X gives the columns X0, X1 and so on."""
    with np.load(io.BytesIO(path.read_bytes()), allow_pickle=False) as file:
        size = sum(entry.file_size for entry in file.zip.infolist())
        require_memory(size, "It", "Use Parquet.")
        # NumPy stops where an array's own header says, which may be before the checksum is tested.
        if damaged := file.zip.testzip():
            raise ValueError(f"the checksum of {damaged} is wrong")
        arrays = {name: np.asarray(file[name]) for name in file.files}
    n_rows = max((len(values) for values in arrays.values() if values.ndim), default=0)
    parts, left_out = [], []
    for name, values in arrays.items():
        if values.ndim not in (1, 2) or len(values) != n_rows:
            left_out.append(name)
            continue
        part = pd.DataFrame(values.astype(str) if values.dtype.kind == "S" else values)
        parts.append(part.set_axis([name], axis=1) if values.ndim == 1 else part.add_prefix(name))
    frame = pd.concat(parts, axis=1)
    if left_out:
        frame.attrs["notes"] = [f"Left out, as not one entry a row: {quote(left_out)}."]
    return frame


TYPED: dict[str, tuple[str, Callable[[Path], pd.DataFrame]]] = {
    ".parquet": ("Parquet", _read_parquet),
    ".pq": ("Parquet", _read_parquet),
    ".dta": ("Stata", _read_stata),
    ".sav": ("SPSS", _read_spss),
    ".zsav": ("SPSS", _read_spss),
    ".json": ("JSON", _read_json),
    ".jsonl": ("JSON lines", _read_json),
    ".ndjson": ("JSON lines", _read_json),
    ".npz": ("NumPy arrays", _read_npz),
}
