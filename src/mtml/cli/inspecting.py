"""The commands that take only a saved model: `inspect` and `export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import mtml
from mtml.cli import flags
from mtml.cli.terminal import check_outputs, say, show


class Part(StrEnum):
    """What to export of a metric that is a shared one plus the task's own."""

    whole = "whole"
    shared = "shared"
    own = "own"


def inspect(
    model_file: flags.Model, output: flags.Output = None, as_json: flags.Json = False
) -> None:
    """Describe a model: its method, columns and tasks.

    Example: mtml inspect sites.mtml --json
    """
    from mtml.cli.summaries import summarize

    check_outputs([output], [model_file])
    show(*summarize(mtml.load(model_file)), as_json, output)


def export(
    model_file: flags.Model,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .npz or .faiss file to write.")],
    task: Annotated[
        str | None, typer.Option(help="The task to export; by default all.", metavar="TASK")
    ] = None,
    full: Annotated[
        bool, typer.Option(help="In a .npz, let an added task exceed the others' width.")
    ] = True,
    other_tasks: flags.OtherTasks = False,
    part: Annotated[
        Part,
        typer.Option(
            help="In a .npz, only what the tasks share, or each task's own addition to it. For "
            "methods boost, hinge and lmnn."
        ),
    ] = Part.whole,
    draws: Annotated[
        int | None,
        typer.Option(
            min=1, help="In a .npz, add up to N posterior draws of each metric. For method bayes."
        ),
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Write the tasks' matrices and mean as .npz, or their searches as faiss indexes.

    Example: mtml export sites.mtml --task Leeds -o leeds.npz
    """
    from mtml.cli.new_rows import choose_label, find_task, load_model
    from mtml.io.export import exported_features, indexed_ids
    from mtml.predictors.several import has_several

    check_outputs([output], [model_file])
    if (suffix := output.suffix.lower()) not in (".npz", ".faiss"):
        raise ValueError(f"-o must end in .npz or .faiss; got {output}.")
    if suffix == ".faiss" and (part != "whole" or draws):
        raise ValueError("--part and --draws need a .npz file: an index has one whole metric.")
    model = load_model(model_file)
    if has_several(model):
        model, task = choose_label(model, task, "--task"), None
    name = None if task is None and len(model.tasks_) > 1 else find_task(model, task, "--task")
    if suffix == ".npz":
        mtml.export_transform(model, output, task=name, full=full, part=str(part), draws=draws)
    else:
        mtml.export_faiss(model, output, task=name, other_tasks=other_tasks)
    content = {
        "file": str(output),
        "task": name,
        "tasks": model.tasks_.tolist() if name is None else [name],
        "features": exported_features(model, name) or [],
    }
    if suffix == ".faiss" and model.encoder_ is not None:
        names = indexed_ids(model, name, other_tasks)
        # Any other position keeps its place, with no name.
        content["rows"] = [names.get(position) for position in range(max(names, default=-1) + 1)]
        if any(str(position) != str(row) for position, row in names.items()):
            say("The index counts the model's rows from 0; --json lists their names as `rows`.")
    if suffix == ".faiss" and name is None:
        say(
            "It holds an index for each task. Open it with file = numpy.load(...); "
            'faiss.deserialize_index(file["index_0"]) is that of file["tasks"][0], and so on.'
        )
    whose = "" if name is not None else f", with all {len(model.tasks_)} tasks"
    if part != "whole":
        own = "each task's own part" if name is None else f"the own part of task {name!r}"
        whose = f", with {own if part == 'own' else 'the part that the tasks share'}"
    if draws:
        say("Its array `draws` holds the matrices M, for which d² = (a − b)ᵀM(a − b).")
    show(f"Wrote {output}{whose}.", content, as_json)
