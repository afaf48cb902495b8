"""The commands that change a saved model's rows and tasks.

Each imports what it needs as it runs, so that --help does not wait for NumPy.
"""

from pathlib import Path
from typing import Annotated

import mtml
from mtml.cli import flags
from mtml.cli.flags import Name, Names, argument, option
from mtml.cli.terminal import check_outputs, say
from mtml.core.text import quote


def add_rows(
    update: flags.Update,
    data: flags.Data,
    reading: flags.Reading,
    label: Annotated[Name, "The label column; by default the model's."] = None,
    id_column: Annotated[Name, option("The column of ids; by default the model's.", "--id")] = None,
    name: flags.TaskName = None,
    replace: Annotated[
        bool | None,
        option(
            "Whether a row replaces, in every column, those of its task that have its id. By "
            "default it does, if each id names one row and you gave fit an --id."
        ),
    ] = None,
) -> None:
    """Add labelled rows to a copy of a model, without a new fit.

    They count at once, but which columns matter is learned only by a fit.
    $ mtml add-rows risk.mtml this_week.csv -o newer.mtml
    """
    from mtml.cli import changes, summaries

    with changes.updating(update, data, "add_rows") as saved:
        if label and not name and saved.labels_are_tasks:
            raise ValueError("This model's tasks are label columns. Say which with --name.")
        rows, y = changes.read_additions(saved, data, reading, name, [label] if label else [])
        if y is None and saved.about["target"]:
            raise ValueError(f"{rows.table.source} has no labels. Name their column with --label.")
        model, usual = saved.model, saved.id_column
        ids = changes.name_rows(rows, column := id_column or usual)
        # Without an --id at fit, the model's ids are a guess or mere positions.
        unsure = column and not (usual and usual in (saved.encoder.columns or ()))
        if unsure and replace is None and any(held := changes.find_held(model, ids, rows.tasks)):
            raise ValueError(
                f"The model already has rows whose id is {quote(ids[held])}. If these "
                "correct them, give --replace. If they are other rows, give --no-replace."
            )
        n_old, start = changes.count_rows(model), model.n_rows_seen_
        rows.ask(model.add_rows, y, ids=ids, replace="auto" if replace is None else replace)
        n_new = sum(y.notna().any(axis=1) if saved.has_several else model.rows_.positions >= start)
        say(f"Added {n_new:,} row(s).")
        if n_replaced := n_old + n_new - changes.count_rows(model):
            say(f"They replace {n_replaced:,} row(s) of the same id, in every column.")
        if n_left := len(rows.X) - n_new:
            say(f"Left out {n_left:,} incomplete row(s).")
        summaries.say_doubts(model, before=[row["id"] for row in saved.about["doubted"]])


def add_task(
    update: flags.Update,
    reading: flags.Reading,
    data: Annotated[list[Path] | None, argument("DATA", "The new tasks' rows.")] = None,
    label: Annotated[
        Names, "By default the model's. If its tasks are label columns, each is a new task."
    ] = None,
    name: flags.TaskName = None,
    descriptors: flags.Descriptors = None,
    seed: flags.Seed = 0,
) -> None:
    """Add new tasks to a copy of a model. The others do not change.

    A task with no labels is answered from what the others share, or as --descriptors predicts.
    With no DATA and no --name, every new task in that table is added.
    $ mtml add-task risk.mtml new_site.csv -o more_sites.mtml
    """
    from mtml.cli import changes, side_tables
    from mtml.core.tasks import codes_in

    check_outputs([update.output], [descriptors])
    with changes.updating(update, data, "add_task", seed) as saved:
        if isinstance(saved.model, mtml.MultitaskAdapter):
            raise ValueError("The model is an adapter. Add tasks with `mtml adapt --add-to`.")
        described = side_tables.read_new_descriptors(descriptors, saved) if descriptors else None
        if data:
            if saved.labels_are_tasks and not (label or name):
                raise ValueError("This model's tasks are label columns. Name one with --label.")
            rows, y = changes.read_additions(saved, data, reading, name, label or [])
            for task, own in saved.split_new_tasks(rows.tasks):
                changes.add_task(saved, task, described, rows.take(own), y if y is None else y[own])
        elif name is not None:
            changes.add_task(saved, saved.spell_task(name), described)
        elif described is None:
            raise ValueError("add-task needs DATA, or --name for a task with no rows.")
        elif len(tasks := described.index[codes_in(saved.model.tasks_, described.index) < 0]):
            for task in tasks:
                changes.add_task(saved, saved.spell_task(task), described)
        else:
            raise ValueError(f"The model already has every task in {descriptors}.")


def remove_rows(
    update: flags.Update,
    reading: flags.Reading,
    data: Annotated[list[Path] | None, argument("DATA", "Ids, and perhaps their tasks.")] = None,
    ids: Annotated[Names, option("An id. Repeat it for more.", "--id", value="ID")] = None,
    id_column: Annotated[Name, "DATA's column of ids; by default the model's."] = None,
    name: Annotated[Name, option("The only task in which to look.", value="TASK")] = None,
    all_tasks: Annotated[bool, "An id means the same in all tasks."] = False,
    ignore_unknown: Annotated[bool, "Pass over ids that no row has."] = False,
) -> None:
    """Erase rows from a copy of a model.

    What they taught about which columns matter stays, until a new fit.
    $ mtml remove-rows risk.mtml --id P17 --id P40 -o fewer.mtml
    """
    from mtml.cli import changes

    if not (data or ids):
        raise ValueError("Name the rows with --id, or give a table of their ids.")
    with changes.updating(update, data, "remove_rows") as saved:
        model, task = saved.model, None if name is None else saved.find_task(name, "--name")
        wanted = changes.read_removals(saved, ids or [], data, id_column, task, reading)
        lost = wanted[~changes.find_held(model, wanted["id"], wanted["task"])].to_numpy()
        listed = quote(one if owner is None else f"{one} in {owner}" for one, owner in lost)
        if listed and not ignore_unknown:
            raise ValueError(f"No row has the id {listed}. Use --ignore-unknown to pass over it.")
        if listed:
            say(f"Passed over {len(lost):,} id(s) that no row has: {listed}.")
        n_old = changes.count_rows(model)
        for anywhere, some in wanted.groupby(wanted["task"].isna()):
            if len(some := some[changes.find_held(model, some["id"], some["task"])]):
                tasks = None if anywhere else some["task"]
                model.remove_rows(some["id"], tasks=tasks, all_tasks=all_tasks)
        say(f"Removed {n_old - changes.count_rows(model):,} row(s).")


def remove_task(
    update: flags.Update,
    name: Annotated[list[str], option("The task to remove. Repeat it for more.", value="TASK")],
) -> None:
    """Erase a task and its rows from a copy of a model.

    What the other tasks learned from it stays, until a new fit.
    $ mtml remove-task risk.mtml --name north -o fewer.mtml
    """
    from mtml.cli import changes

    with changes.updating(update, None, "remove_task") as saved:
        sizes = {entry["task"]: entry.get("rows") for entry in saved.about["tasks"]}
        for task in dict.fromkeys(saved.find_task(one, "--name") for one in name):
            saved.model.remove_task(task)
            rows = "" if sizes[task] is None else f" and its {sizes[task]:,} row(s)"
            say(f"Removed task {task!r}{rows}.")
