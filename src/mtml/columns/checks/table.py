"""Check the rows of a fit, and what is predicted for them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from mtml.columns.checks.findings import Finding
from mtml.columns.checks.leaks import give_classes_away, give_numbers_away
from mtml.columns.checks.units import find_rescaled
from mtml.columns.codes import find_suspects, is_code
from mtml.columns.encoder import TableEncoder, feature_layout, inputs, target_of
from mtml.columns.reader import GAP_WORDS
from mtml.columns.rows import TableRows
from mtml.columns.spellings import look_alikes
from mtml.columns.targets import is_measurement
from mtml.compute.arrays import Array, rows_by_code
from mtml.compute.rows import fingerprints, scramble

_SAMPLE_CELLS, _SAMPLE_ROWS, _LEAK_ROWS = 2**20, 20_000, 2000
_MOST_LEAKS = 3  # if more columns settle the label, it is just easy to predict
_MOST_OF_A_KIND = 5
_FEWEST_OF_A_CLASS = 10


class _Cells:
    """An encoded table. `sources` has each feature's column, and `tasks` codes into `names`."""

    def __init__(self, encoder: TableEncoder, given: TableRows) -> None:
        self.features, self.gaps = given.features, given.gaps
        self.columns, self.sources = inputs(encoder), feature_layout(encoder)[0]
        self.roles = np.array([encoder.roles_[name] for name in self.columns])
        tasks = np.zeros(len(given.features), int) if given.tasks is None else given.tasks
        self.tasks, names = pd.factorize(tasks)
        self.names = names.tolist()

    def finding(self, kind: str, columns: list[Hashable], tasks: Any, **facts: Any) -> Finding:
        """Return a finding on some columns, at the tasks with these codes."""
        names = tuple(self.names[task] for task in np.unique(tasks).tolist())
        facts |= {"columns": columns, "n_tasks": len(self.names)}
        return Finding(kind, columns[0], names, facts)

    def values(self, rows: Array) -> Array:
        """Return a number for each cell of some rows: a level's is its index, a gap's NaN."""
        bounds = np.searchsorted(self.sources, np.arange(len(self.columns) + 1))
        values = self.features[np.ix_(rows, bounds[:-1].clip(max=len(self.sources) - 1))]
        for column in np.flatnonzero(self.roles == "category"):
            if (levels := self.features[rows, bounds[column] : bounds[column + 1]]).size:
                values[:, column] = levels.argmax(axis=1)
        values[self.gaps[rows]] = np.nan
        return values


def check_rows(encoder: TableEncoder, given: TableRows) -> list[Finding]:
    """Return the findings on the rows that `read_training` gave with this encoder."""
    rows = _Cells(encoder, given)
    size = min(max(_SAMPLE_CELLS // len(rows.columns), 200), _SAMPLE_ROWS)
    sample = np.argsort(scramble(np.arange(len(rows.tasks))))[:size]  # a stride could miss tasks
    values = rows.values(sample)
    coded, in_codes = _codes(rows) if encoder.detect_codes else ([], [])
    findings = [*_names(encoder, given.task_name, rows.names, "The column of tasks")]
    if (target := target_of(encoder)) is not None:
        numbers = target.role == "number"
        findings += _check_target(encoder, rows, given.y, target.name, numbers)
        findings += _leaks(rows, sample[:_LEAK_ROWS], values[:_LEAK_ROWS], given.y, numbers)
    alike = [it for name, levels in encoder.levels_.items() for it in _alike(encoder, name, levels)]
    units = [*_units(rows, sample, values, in_codes)]
    return [*findings, *_few(alike), *_few(coded), *_few(units), *_few([*_empty(rows)])]


def check_predictions(truth: Array, predicted: Array) -> list[Finding]:
    """Return the findings on classes that were predicted for held-out rows."""
    truth, predicted = np.asarray(truth), np.asarray(predicted)
    sizes, chosen = pd.Series(truth).value_counts(), pd.Series(predicted).value_counts()
    chosen = chosen.reindex(sizes.index, fill_value=0)
    # Between equal classes that cannot be told apart, holding a row out decides against its own.
    rarer = sizes <= 0.8 * sizes.max()
    neglected = rarer & (sizes >= _FEWEST_OF_A_CLASS) & (20 * chosen <= sizes)
    if not neglected.any() or is_measurement(truth):
        return []
    facts = {
        "values": sizes.index[neglected].tolist(),
        "how_often": "almost never" if chosen[neglected].any() else "never",
        "count": int(sizes[neglected].sum()),
        "n_rows": len(truth),
    }
    return [Finding("never_predicted", None, (), facts)]


def _few(findings: list[Finding]) -> list[Finding]:
    """Return the first findings of one kind; the last of them names the others' columns."""
    kept, rest = findings[:_MOST_OF_A_KIND], findings[_MOST_OF_A_KIND:]
    if rest:
        kept[-1] = kept[-1]._replace(facts={**kept[-1].facts, "others": [it.column for it in rest]})
    return kept


def _codes(rows: _Cells) -> tuple[list[Finding], list[int]]:
    """Return the findings on codes for missing values, and the columns that hold any."""
    by_codes: dict[tuple[float, ...], list[tuple[int, Array]]] = defaultdict(list)
    ends = zip(rows.features.min(axis=0).tolist(), rows.features.max(axis=0).tolist(), strict=True)
    for feature, (low, high) in enumerate(ends):
        column = rows.sources[feature]
        if rows.roles[column] == "number" and (low == 0 or is_code(low) or is_code(high)):
            known = np.flatnonzero(~rows.gaps[:, column])
            codes, held = find_suspects(rows.features[known, feature])
            if codes:
                by_codes[tuple(codes)].append((column, known[held]))
    findings = []
    for shared, places in by_codes.items():
        names = [rows.columns[column] for column, _ in places]
        cells = np.concatenate([held for _, held in places])
        facts = {"codes": list(shared), "count": len(cells)}
        findings.append(rows.finding("missing_code", names, rows.tasks[cells], **facts))
    return findings, [column for places in by_codes.values() for column, _ in places]


def _check_target(
    encoder: TableEncoder, rows: _Cells, y: Array, name: Hashable, numbers: bool
) -> Iterator[Finding]:
    subject = f"The label {name!r}"
    if not numbers:
        yield from _names(encoder, name, classes := pd.unique(y).tolist(), subject)
        if is_measurement(y):
            facts = {"subject": subject, "count": len(classes), "n_rows": len(y)}
            yield Finding("measurement", name, (), facts)
    elif encoder.detect_codes and (found := find_suspects(y))[0]:
        facts = {"subject": subject, "codes": found[0], "count": int(found[1].sum())}
        yield rows.finding("missing_code", [name], rows.tasks[found[1]], **facts)


def _names(
    encoder: TableEncoder, column: Hashable, names: list[Any], subject: str
) -> Iterator[Finding]:
    """Check the names of classes or tasks. NA may be a gap, or North America."""
    yield from _alike(encoder, column, names, subject)
    if encoder.detect_codes and (gaps := sorted(GAP_WORDS.intersection(names))):
        yield Finding("looks_missing", column, (), {"subject": subject, "codes": gaps})


def _alike(
    encoder: TableEncoder, column: Hashable, values: Iterable[Any], subject: str = ""
) -> Iterator[Finding]:
    if encoder.merge_spellings == "auto" and (alike := look_alikes(values)):
        yield Finding("spelling", column, (), {"subject": subject, "values": alike})


def _leaks(
    rows: _Cells, sample: Array, values: Array, y: Array, numbers: bool
) -> Iterator[Finding]:
    tasks, y = rows.tasks[sample], y[sample] if numbers else pd.factorize(y[sample])[0]
    # Copies of a row would agree in any column. Hashes also put the rows in no order.
    kept = np.unique(fingerprints(np.c_[np.nan_to_num(values), tasks, y]), return_index=True)[1]
    judge = give_numbers_away if numbers else give_classes_away
    found = judge(values[kept], rows.roles == "category", y[kept], tasks[kept])
    columns = np.flatnonzero(found & ~np.isin(rows.roles, ["vector", "text"])).tolist()
    for name in [rows.columns[column] for column in columns if len(columns) <= _MOST_LEAKS]:
        yield rows.finding("leak", [name], rows.tasks)


def _units(rows: _Cells, sample: Array, values: Array, coded: list[int]) -> Iterator[Finding]:
    columns = np.setdiff1d(np.flatnonzero(rows.roles == "number"), coded)
    by_tasks = defaultdict(list)
    for found in find_rescaled(values[:, columns], rows.tasks[sample]) if len(columns) else ():
        by_tasks[tuple(found.tasks)].append(found)
    for tasks, alike in by_tasks.items():
        names = [rows.columns[columns[found.column]] for found in alike]
        yield rows.finding("units", names, tasks, size=alike[0].size, usual=alike[0].usual)


def _empty(rows: _Cells) -> Iterator[Finding]:
    columns = np.flatnonzero(rows.gaps.any(axis=0))
    if len(rows.names) == 1 or not len(columns):
        return
    gaps, sizes = rows.gaps[:, columns], np.bincount(rows.tasks)[:, None]
    counts = np.array([gaps[members].sum(axis=0) for _, members in rows_by_code(rows.tasks)])
    empty = counts == sizes
    # A column that is often empty everywhere may be wholly empty at a task by chance.
    rates = (counts * ~empty).sum(axis=0) / (sizes * ~empty).sum(axis=0).clip(min=1)
    empty &= (sizes >= 5) & (rates < 0.2) & ~empty.all(axis=0)
    by_tasks = defaultdict(list)
    for column in np.flatnonzero(empty.any(axis=0)):
        by_tasks[tuple(np.flatnonzero(empty[:, column]))].append(rows.columns[columns[column]])
    for tasks, names in by_tasks.items():
        yield rows.finding("empty", names, tasks)
