"""The commands that change a saved model's rows and tasks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import mtml
from mtml.cli import flags
from mtml.cli.learn import NewModel
from mtml.cli.terminal import check_outputs, say, show

if TYPE_CHECKING:
    from mtml.cli.serving import Server


@contextmanager
def _updated(
    model_file: Path,
    data: list[Path] | None,
    output: Path,
    method: str,
    as_json: bool,
    seed: int = 0,
) -> Iterator["Server"]:
    """Load a model that has a method, and then save and describe what has become of it."""
    from mtml.cli.describe import describe
    from mtml.cli.serving import Server

    check_outputs([output], [model_file, *(data or ())])
    server = Server(model_file, seed=seed)
    if not hasattr(server.model, method):
        raise ValueError(
            f"{model_file} holds a {server.about['model']}, which cannot "
            f"{method.replace('_', ' ').replace('task', 'a task')}."
        )
    if method == "add_task" and isinstance(server.model, mtml.MultitaskAdapter):
        raise ValueError(
            f"{model_file} holds an adapter. Add its tasks with `mtml adapt --add-to`."
        )
    stated = {} if server.encoder is None else server.encoder.get_params()
    yield server
    if server.encoder is not None:  # --missing was for this table alone
        server.encoder.set_params(**stated)
    mtml.save(server.model, output)
    show(*describe(server.model, notes=False), as_json)
    say(f"Wrote {output}.")
    if method.startswith("remove"):
        say(f"{model_file} is unchanged: delete it to erase what was removed.")


def add_task(
    model_file: flags.Model,
    output: NewModel,
    reading: flags.Reading,
    data: Annotated[
        list[Path] | None, typer.Argument(help="The new tasks' rows.", metavar="DATA")
    ] = None,
    labels: Annotated[
        list[str] | None,
        typer.Option(
            "--label",
            help="The label column; by default the model's. If the model's tasks are label "
            "columns, each is a new task.",
        ),
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The task's name, if DATA has no task column.")
    ] = None,
    descriptors: flags.Descriptors = None,
    as_json: flags.Json = False,
    seed: flags.Seed = 0,
) -> None:
    """Add the tasks in DATA to a copy of a model. The existing tasks do not change.

    A task with no rows, or no labels, gets the shared metric, or else the one that --descriptors
    predicts for it. With no DATA and no --name, every new task in that table is added.

    Example: mtml add-task sites.mtml new_site.csv -o more_sites.mtml
    """
    from mtml.cli.adding import add_tasks
    from mtml.cli.descriptors import descriptors_to_add

    check_outputs([output], [descriptors])
    with _updated(model_file, data, output, "add_task", as_json, seed) as server:
        described = None if descriptors is None else descriptors_to_add(descriptors, server)
        add_tasks(server, data, name, labels or [], reading, described)


def add_rows(
    model_file: flags.Model,
    data: flags.Data,
    output: NewModel,
    reading: flags.Reading,
    label: Annotated[
        str | None, typer.Option(help="The label column; by default the model's.")
    ] = None,
    id_column: Annotated[
        str | None, typer.Option("--id", help="The column that names rows; by default the model's.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The rows' task, if DATA has no task column.")
    ] = None,
    replace: Annotated[
        bool | None,
        typer.Option(
            help="Whether a row replaces those of its task that have its id. By default it does, "
            "if you named the ids and each names one row.",
            show_default=False,
        ),
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Add the rows in DATA to the tasks of a copy of a model, which keeps its metric.

    Example: mtml add-rows sites.mtml this_week.csv -o newer.mtml
    """
    from mtml.cli import adding

    with _updated(model_file, data, output, "add_rows", as_json) as server:
        adding.add_rows(server, data, name, label, id_column, reading, replace)


def remove_rows(
    model_file: flags.Model,
    output: NewModel,
    reading: flags.Reading,
    data: Annotated[
        list[Path] | None,
        typer.Argument(help="A table of ids, and perhaps of their tasks.", metavar="DATA"),
    ] = None,
    ids: Annotated[
        list[str] | None, typer.Option("--id", help="An id to remove. Repeat it for more.")
    ] = None,
    id_column: Annotated[
        str | None, typer.Option(help="The column of DATA that holds ids; by default the model's.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The only task in which to look for the ids.")
    ] = None,
    all_tasks: Annotated[
        bool, typer.Option("--all-tasks", help="An id means the same in every task.")
    ] = False,
    lenient: Annotated[
        bool, typer.Option("--ignore-unknown", help="Pass over ids that no row has.")
    ] = False,
    as_json: flags.Json = False,
) -> None:
    """Erase rows from a copy of a model. Its metric keeps what it learned from them.

    Example: mtml remove-rows sites.mtml --id P17 --id P40 -o fewer.mtml
    """
    from mtml.cli import removing

    if not (data or ids):
        raise ValueError("Name the rows with --id, or give a table of their ids.")
    with _updated(model_file, data, output, "remove_rows", as_json) as server:
        if name is not None:
            server.task(name, "--name")
        listed = removing.read_ids(server, data, id_column, name, reading) if data else []
        removing.remove_rows(
            server, [(one, name) for one in ids or ()] + listed, lenient, all_tasks
        )


def remove_task(
    model_file: flags.Model,
    output: NewModel,
    names: Annotated[
        list[str], typer.Option("--name", help="The task to remove. Repeat it for more.")
    ],
    as_json: flags.Json = False,
) -> None:
    """Erase a task, its rows and its metric from a copy of a model.

    Example: mtml remove-task sites.mtml --name north -o fewer.mtml
    """
    with _updated(model_file, None, output, "remove_task", as_json) as server:
        for task in dict.fromkeys(server.task(name, "--name") for name in names):
            size = next(e.get("rows") for e in server.about["tasks"] if e["task"] == task)
            server.model.remove_task(task)
            say(f"Removed task {task!r}" + ("." if size is None else f" and its {size:,} row(s)."))
