"""The commands that change a saved model's rows and tasks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import mtml
from mtml.cli import flags
from mtml.cli.terminal import check_outputs, say, show

if TYPE_CHECKING:
    from mtml.cli.new_rows import NewRows


def add_rows(
    model_file: flags.Model,
    data: flags.Data,
    output: flags.NewModel,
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
    from mtml.cli.changed_rows import find_held, name_rows, read_additions
    from mtml.cli.new_rows import find_layout, hand_over, labels_are_tasks
    from mtml.cli.wording import say_doubts
    from mtml.core.text import quote
    from mtml.predictors.several import has_several, list_rows

    with _updating(model_file, data, output, "add_rows", as_json) as model:
        layout = find_layout(model)
        if label and not name and labels_are_tasks(model):
            raise ValueError("This model's tasks are label columns. Say which with --name.")
        rows, y = read_additions(model, data, reading, name, [label] if label else [])
        if y is None and mtml.describe(model)["target"]:
            raise ValueError(f"{rows.table.source} has no labels. Name their column with --label.")
        ids = name_rows(model, rows, id_column or layout.id)
        guessed = layout.id and not id_column and layout.id not in (model.encoder_.columns or ())
        if guessed and replace is None and any(held := find_held(model, ids, rows.tasks)):
            raise ValueError(
                f"The model already has rows whose {layout.id!r} is {quote(ids[held])}. If these "
                "correct them, give --replace. If they are other rows, give --no-replace."
            )
        n_old, start = len(list_rows(model)), model.n_rows_seen_
        X, tasks = hand_over(model, rows)
        doubted = model.doubted_rows_["id"] if hasattr(model, "doubted_rows_") else ()
        model.add_rows(X, y, tasks=tasks, ids=ids, replace="auto" if replace is None else replace)
        if has_several(model):
            n_new = int(y.notna().any(axis=1).sum())
        else:
            n_new = int((model.rows_.positions >= start).sum())
        n_replaced = n_old + n_new - len(list_rows(model))
        say(f"Added {n_new:,} row(s), replacing {n_replaced:,} of the same id.")
        if n_left := len(X) - n_new:
            say(f"Left out {n_left:,} incomplete row(s).")
        say_doubts(model, doubted)


def add_task(
    model_file: flags.Model,
    output: flags.NewModel,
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
    from mtml.cli.changed_rows import read_additions, split_tasks
    from mtml.cli.new_rows import find_layout, labels_are_tasks
    from mtml.cli.side_tables import read_new_descriptors
    from mtml.core.tasks import codes_in

    check_outputs([output], [descriptors])
    with _updating(model_file, data, output, "add_task", as_json, seed) as model:
        if isinstance(model, mtml.MultitaskAdapter):
            raise ValueError(
                f"{model_file} holds an adapter. Add tasks with `mtml adapt --add-to`."
            )
        layout, described = find_layout(model), None
        if descriptors is not None:
            described = read_new_descriptors(
                descriptors, layout.task, mtml.describe(model)["tasks"]
            )
        if data:
            if labels_are_tasks(model) and not (labels or name):
                raise ValueError(
                    "This model's tasks are label columns. Name the new one with --label."
                )
            rows, y = read_additions(model, data, reading, name, labels or [])
            for task, own in split_tasks(rows.tasks):
                _add_task(model, task, described, rows.take(own), None if y is None else y[own])
        elif name is not None:
            _add_task(model, name, described)
        elif described is None:
            raise ValueError("add-task needs DATA, or --name for a task with no rows.")
        elif len(tasks := described.index[codes_in(model.tasks_, described.index) < 0]):
            for task in tasks:
                _add_task(model, task, described)
        else:
            raise ValueError(f"The model already has every task in {descriptors}.")


def remove_rows(
    model_file: flags.Model,
    output: flags.NewModel,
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
    from mtml.cli.changed_rows import find_held, read_removals
    from mtml.cli.new_rows import find_task
    from mtml.core.text import quote
    from mtml.predictors.several import list_rows

    if not (data or ids):
        raise ValueError("Name the rows with --id, or give a table of their ids.")
    with _updating(model_file, data, output, "remove_rows", as_json) as model:
        task = None if name is None else find_task(model, name, "--name")
        wanted, before = read_removals(model, ids, data, id_column, task, reading), list_rows(model)
        lost = wanted[~find_held(model, wanted["id"], wanted["task"])]
        listed = quote(
            one if owner is None else f"{one} in {owner}" for one, owner in lost.to_numpy()
        )
        if len(lost) and not lenient:
            raise ValueError(f"No row has the id {listed}. Use --ignore-unknown to pass over it.")
        if len(lost):
            say(f"Passed over {len(lost):,} id(s) that no row has: {listed}.")
        for anywhere, some in wanted.groupby(wanted["task"].isna()):
            if len(some := some[find_held(model, some["id"], some["task"])]):
                tasks = None if anywhere else some["task"]
                model.remove_rows(some["id"], tasks=tasks, all_tasks=all_tasks)
        say(f"Removed {len(before) - len(list_rows(model)):,} row(s).")


def remove_task(
    model_file: flags.Model,
    output: flags.NewModel,
    names: Annotated[
        list[str], typer.Option("--name", help="The task to remove. Repeat it for more.")
    ],
    as_json: flags.Json = False,
) -> None:
    """Erase a task, its rows and its metric from a copy of a model.

    Example: mtml remove-task sites.mtml --name north -o fewer.mtml
    """
    from mtml.cli.new_rows import find_task

    with _updating(model_file, None, output, "remove_task", as_json) as model:
        sizes = {entry["task"]: entry.get("rows") for entry in mtml.describe(model)["tasks"]}
        for task in dict.fromkeys(find_task(model, name, "--name") for name in names):
            model.remove_task(task)
            rows = "" if sizes[task] is None else f" and its {sizes[task]:,} row(s)"
            say(f"Removed task {task!r}{rows}.")


@contextmanager
def _updating(
    model_file: Path,
    data: list[Path] | None,
    output: Path,
    method: str,
    as_json: bool,
    seed: int = 0,
) -> Iterator[Any]:
    """Load a model that has a method, and then save and describe what has become of it."""
    from mtml.cli.new_rows import load_model
    from mtml.cli.summaries import summarize

    check_outputs([output], [model_file, *(data or ())])
    model = load_model(model_file, seed)
    if not hasattr(model, method):
        deed = method.replace("_", " ").replace("task", "a task")
        raise ValueError(f"{model_file} holds a {type(model).__name__}, which cannot {deed}.")
    encoder = getattr(model, "encoder_", None)
    stated = {} if encoder is None else encoder.get_params()
    yield model
    if encoder is not None:  # the flags were for this table alone
        del stated["columns"]  # which has lost any levels that were erased
        model.encoder_.set_params(**stated)
    mtml.save(model, output)
    show(*summarize(model, notes=False), as_json)
    say(f"Wrote {output}.")
    if method.startswith("remove"):
        say(f"{model_file} is unchanged: delete it to erase what was removed.")


def _add_task(
    model: Any, name: Any, described: Any, rows: "NewRows | None" = None, y: Any = None
) -> None:
    from mtml.cli.changed_rows import name_rows, spell_task
    from mtml.cli.new_rows import find_layout
    from mtml.cli.side_tables import find_descriptor

    task = spell_task(model, name)
    options = {} if described is None else {"descriptor": find_descriptor(described, task)}
    if rows is not None and hasattr(model, "n_rows_seen_"):
        id_column = find_layout(model).id
        options["ids"] = name_rows(
            model, rows, None if rows.column(id_column) is None else id_column
        )
    y = y if y is not None and y.notna().any(axis=None) else None
    model.add_task(None if rows is None else rows.X, y, task=task, **options)
    if y is None:
        metric = "the shared metric" if described is None else "the metric of its descriptor"
        say(f"Task {task!r} has no labels (see --label), so it gets {metric}.")
    else:
        n_labelled = len(y.dropna(how="all"))
        n_left = len(y) - n_labelled
        left = f", and left out {n_left:,} with no label" if n_left else ""
        say(f"Added task {task!r} from {n_labelled:,} row(s){left}.")
