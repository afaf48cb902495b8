"""The commands of an adapter: `adapt`, and what `transform` does with one."""

import re
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import mtml
from mtml.cli import flags
from mtml.cli.terminal import check_outputs, say, show, wants_progress

if TYPE_CHECKING:
    from mtml.cli.new_rows import NewRows
    from mtml.compute.arrays import Array
    from mtml.io.reading.header import FileTable


class HoldOut(StrEnum):
    """What is new in the held-out pairs."""

    documents = "documents"
    queries = "queries"


def _column(text: str) -> Any:
    return typer.Option(help=text, metavar="COLUMN", show_default=False)


def adapt(
    data: flags.Data,
    output: flags.NewModel,
    reading: flags.Reading,
    queries: Annotated[str, _column("The queries' vectors: lists, or a matrix in a .npz file.")],
    documents: Annotated[str, _column("The vector of the document that answers each query.")],
    task: Annotated[str | None, _column("The column that names each pair's task.")] = None,
    group: Annotated[str | None, _column("Pairs with one value are held out together.")] = None,
    query_only: Annotated[
        bool, typer.Option("--query-only", help="Leave the documents, and their index, untouched.")
    ] = False,
    hold_out: Annotated[
        HoldOut | None,
        typer.Option(
            help="Validate on new documents, or on new queries for the same documents.",
            show_default="documents",
        ),
    ] = None,
    add_to: Annotated[
        Path | None,
        typer.Option(help="Add DATA's tasks to a copy of this adapter.", metavar="MODEL"),
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The task's name, if DATA has no task column.")
    ] = None,
    time_budget: Annotated[float | None, typer.Option(help="Seconds to aim for.")] = None,
    as_json: flags.Json = False,
    seed: flags.Seed = 0,
) -> None:
    """Learn to search from pairs of a query and its document, and show the gain over cosine.

    Example: mtml adapt pairs.parquet --queries question --documents answer --task tenant -o a.mtml
    """
    import pandas as pd

    from mtml.cli.changed_rows import spell_task, split_tasks
    from mtml.cli.new_rows import find_layout
    from mtml.cli.summaries import summarize
    from mtml.cli.tables import parse_settings, read_data, read_tasks
    from mtml.columns.targets import as_integers

    check_outputs([output], [*data, add_to])
    if task is not None and name is not None:
        raise ValueError("Give either --task, a column, or --name, one task for all pairs.")
    if queries == documents:
        raise ValueError("--queries and --documents name the same column.")
    adapter = mtml.MultitaskAdapter(query_only=query_only) if add_to is None else mtml.load(add_to)
    if add_to is not None:
        if not isinstance(adapter, mtml.MultitaskAdapter):
            raise ValueError(f"{add_to} holds no adapter. Use `mtml add-task` for other models.")
        if query_only and not adapter.query_only:
            raise ValueError(f"{add_to} maps documents too, so leave --query-only out.")
        if name is None and (task := task or find_layout(adapter).task) is None:
            raise ValueError("Name the new task with --name, or its column with --task.")
    adapter.set_params(time_budget=time_budget, random_state=seed, verbose=wants_progress())
    adapter.set_params(**parse_settings(reading.settings, hold_out=hold_out and str(hold_out))[1])

    table = read_data(data, reading, [queries, documents, task, group])
    asked, answers = (_read_vectors(table, it, reading)[0] for it in (queries, documents))
    tasks = as_integers(read_tasks(table, [task]) if task else pd.Series(name, table.frame.index))
    groups = None if group is None else read_tasks(table, [group])
    if add_to is None:
        adapter.fit(asked, answers, tasks=tasks if task or name else None, groups=groups)
    else:
        for new, own in split_tasks(tasks):
            adapter.add_task(
                _as_fitted(adapter, asked[own]),
                answers[own],
                task=spell_task(adapter, new),
                groups=None if groups is None else groups[own],
            )
    mtml.save(adapter.set_params(verbose=False), output)
    show(*summarize(adapter), as_json)
    say(f"Wrote {output}.")


def map_vectors(
    adapter: Any, query: flags.Query, queries: str | None, documents: str | None
) -> tuple["NewRows", "Array"]:
    """Return the rows of a table, and their mapped queries or documents."""
    import numpy as np
    import pandas as pd

    from mtml.cli.new_rows import NewRows, find_layout, find_task, hand_over
    from mtml.cli.tables import has_tasks, read_data, read_tasks

    if (queries is None) == (documents is None):
        raise ValueError("An adapter maps one column: name it with --queries or with --documents.")
    if query.unknown == "shared":
        adapter.set_params(handle_unknown="shared")
    column = find_layout(adapter).task
    table = read_data(query.data, query, [queries, documents, column, *(query.task or ())])
    vectors, used = _read_vectors(table, str(queries or documents), query)
    if query.task or (query.as_task is None and has_tasks(table, column)):
        tasks = read_tasks(table, query.task or [str(column)])
    else:
        untouched = documents is not None and adapter.query_only  # so that any task will do
        lone = adapter.tasks_[0] if untouched else None
        flag = "--as-task, or a column with --task"
        task = query.as_task or (find_task(adapter, None, flag) if lone is None else lone)
        tasks = pd.Series(task, table.frame.index, object)
    X = _as_fitted(adapter, vectors)
    rows = NewRows(table, dict(enumerate(used)), np.arange(len(X)), X, tasks.set_axis(X.index))
    X, beside = hand_over(adapter, rows)
    transform = adapter.transform_documents if queries is None else adapter.transform_queries
    return rows, transform(X, tasks=beside)


def _read_vectors(
    table: "FileTable", name: str, reading: flags.Reading
) -> tuple["Array", list[str]]:
    """Return the vectors in a column, or else in NAME0, NAME1 and so on; and those columns."""
    from mtml.cli.tables import make_encoder_options, make_number_reader, parse_settings
    from mtml.core.text import quote
    from mtml.io.reading.files import find_columns

    if reading.missing not in (None, "error") or reading.missing_codes:
        raise ValueError("An adapter needs whole vectors: leave --missing and --missing-code out.")
    whole, pattern = find_columns(table, [name])[0], re.compile(rf"{re.escape(name)}_?([0-9]+)")
    numbered = sorted((int(it[1]), it[0]) for it in map(pattern.fullmatch, table.frame) if it)
    if whole is None and not numbered:
        stems = dict.fromkeys(re.sub(r"(?<=\D)\d+$", "", known) for known in table.frame)
        raise ValueError(
            f"{table.source} has no vectors named {name!r}. It has {quote(stems, 12)}."
        )
    cells = table.frame[[whole] if whole else [column for _, column in numbered]]
    options = parse_settings(reading.settings)[0] | make_encoder_options(reading, ())
    reader = make_number_reader(cells, "vector" if whole else "number", options)
    return reader.fit_transform(cells), list(cells.columns)


def _as_fitted(adapter: Any, vectors: "Array") -> Any:
    """Return vectors under the adapter's names for their components, or their positions."""
    import pandas as pd

    from mtml.cli.new_rows import find_layout

    if vectors.shape[1] != len(names := find_layout(adapter).features):
        raise ValueError(
            f"The vectors have {vectors.shape[1]} numbers, and the adapter's {len(names)}."
        )
    return pd.DataFrame(vectors, columns=names)
