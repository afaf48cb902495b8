"""The commands that take only a saved model: `inspect` and `export`."""

from pathlib import Path
from typing import Annotated, Literal

import mtml
from mtml.cli import flags
from mtml.cli.flags import Name, option
from mtml.cli.terminal import check_outputs, say, show
from mtml.core.text import quote


def inspect(path: flags.Model, output: flags.Output = None, as_json: flags.Json = False) -> None:
    """Describe a model: its label, its columns, and its tasks.

    --json gives all its options too.
    $ mtml inspect risk.mtml
    """
    from mtml.cli.summaries import summarize

    check_outputs([output], [path])
    show(*summarize(mtml.load(path), full=True), as_json, output)


def export(
    path: flags.Model,
    output: Annotated[Path, option("A .npz or .faiss file to write.", "--output", "-o")],
    task: Annotated[Name, option("The task to export; by default all.", value="TASK")] = None,
    label: Annotated[Name, "Of several numeric labels, the one whose metric to export."] = None,
    full: Annotated[bool, option("With --no-full, cut an added task to the others' width.")] = True,
    other_tasks: flags.OtherTasks = False,
    part: Annotated[
        Literal["whole", "shared", "own"],
        "For --method boost, hinge or lmnn: only what tasks share, or each one's own part.",
    ] = "whole",
    draws: Annotated[
        int | None, option("For --method bayes: add up to N posterior draws of each metric.", min=1)
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Write the tasks' metrics as NumPy matrices, or as faiss indexes.

    --json lists the features that they take, and the ids of an index's rows.
    $ mtml export risk.mtml --task north -o north.npz
    """
    from mtml.cli.saved import load
    from mtml.io.export import exported_features, indexed_ids

    check_outputs([output], [path])
    if (suffix := output.suffix.lower()) not in (".npz", ".faiss"):
        raise ValueError(f"-o must end in .npz or .faiss; got {output}.")
    if suffix == ".faiss" and (part != "whole" or draws):
        raise ValueError("--part and --draws need a .npz file: an index has one whole metric.")
    if (saved := load(path)).has_several:
        if label is None and task in saved.labels:
            label, task = task, None
        saved = saved.choose_label(label, "--label")
    elif label is not None:
        raise ValueError(f"{path} has one metric for each task, so leave --label out.")
    name = None if task is None and len(saved.tasks) > 1 else saved.find_task(task, "--task")
    model, tasks = saved.model, saved.tasks if name is None else [name]
    content = {"file": str(output), "task": name, "tasks": tasks}
    if suffix == ".npz":
        mtml.export_transform(model, output, task=name, full=full, part=part, draws=draws)
    else:
        mtml.export_faiss(model, output, task=name, other_tasks=other_tasks)
    content["features"] = exported_features(model, name) or []
    if suffix == ".faiss" and saved.encoder is not None:
        names = indexed_ids(model, name, other_tasks)
        # Any other position keeps its place, with no name.
        content["rows"] = [names.get(position) for position in range(max(names, default=-1) + 1)]
        if any(str(position) != str(row) for position, row in names.items()):
            say("The index counts the model's rows from 0; --json lists their ids as `rows`.")
    if suffix == ".faiss" and name is None:
        say(
            "It holds an index for each task. Open it with file = numpy.load(...); "
            'faiss.deserialize_index(file["index_0"]) is that of file["tasks"][0], and so on.'
        )
    if draws:
        say("Its array `draws` holds the matrices M, for which d² = (a − b)ᵀM(a − b).")
    what = "the metric" if part == "whole" else f"the {part} part of the metric"
    show(f"Wrote {output}, with {what} of task {quote(tasks, 3)}.", content, as_json)
