"""The arguments that several commands take."""

from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from enum import StrEnum
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

MOST_FOLDS = 10_000


class Missing(StrEnum):
    """What to do with a missing or non-numeric cell."""

    error = "error"
    drop = "drop"
    fill = "fill"


class DateOrder(StrEnum):
    """What a date such as 01/02/2024 begins with."""

    day_first = "day-first"
    month_first = "month-first"
    year_first = "year-first"


class Target(StrEnum):
    """What a label is."""

    classes = "classes"
    number = "number"


class Unknown(StrEnum):
    """What to do with a task that the model has not seen."""

    error = "error"
    shared = "shared"


def option(name: str, text: str, value: str | None = "COLUMN") -> Any:
    """Return a flag that has no default to show, and that takes a `value`."""
    return typer.Option(name, help=text, metavar=value, show_default=False)


Data = Annotated[
    list[Path],
    typer.Argument(
        help="One or more tables: CSV, Excel, .ods, Parquet, Stata, SPSS, JSON or .npz.",
        metavar="DATA",
    ),
]
Model = Annotated[
    Path, typer.Argument(help="A file from `mtml fit` or `mtml.save`.", metavar="MODEL")
]
NewModel = Annotated[
    Path, typer.Option("--output", "-o", help="The model file to write.", show_default=False)
]

Names = list[str] | None
Task = Annotated[
    Names,
    option(
        "--task",
        "The column that names each row's task: its site, say. With several, each combination is "
        "a task. With none, each of several files or sheets is.",
    ),
]


@dataclass(frozen=True)
class UngroupedColumns:
    """What the columns of a table of independent rows are."""

    labels: Annotated[
        Names, option("--label", "The column to predict. With several, each is a task.")
    ] = None
    task: Task = None
    ids: Annotated[Names, option("--id", "A column that names rows, and is no feature.")] = None
    ignored: Annotated[
        Names, option("--ignore", "Columns to leave out. Repeat it, or list them: a,b.")
    ] = None
    one_hot: Annotated[Names, option("--one-hot", "Categorical columns to encode.")] = None
    features: Annotated[Names, option("--features", "The only numeric columns to use.")] = None


@dataclass(frozen=True)
class Columns(UngroupedColumns):
    """What the columns of a training table are."""

    group: Annotated[
        str | None, option("--group", "Keeps related rows, as one patient's, in one fold.")
    ] = None
    text_encoder: Annotated[
        str | None,
        option(
            "--text-encoder",
            "A sentence-transformers model, by name or folder, to embed text in place of TF-IDF.",
            "MODEL",
        ),
    ] = None


@dataclass(frozen=True)
class Reading:
    """How to read a table."""

    missing: Annotated[
        Missing | None,
        option(
            "--missing",
            "On an empty or unreadable cell: stop, drop its row, or use the median. By default an "
            "empty cell is filled, and an unreadable one stops the command.",
            None,
        ),
    ] = None
    missing_codes: Annotated[
        list[str] | None,
        option(
            "--missing-code",
            "A value that stands for an empty cell, such as 0: in every feature, or in one "
            "column. Repeat it for more. A fitted model remembers them.",
            "[COLUMN=]VALUE",
        ),
    ] = None
    encoding: Annotated[
        str | None, option("--encoding", "Such as utf-8 or cp1250. Found by default.", "NAME")
    ] = None
    delimiter: Annotated[
        str | None, option("--delimiter", "One character, or 'tab'. Found by default.", "CHARACTER")
    ] = None
    decimal: Annotated[
        str | None, option("--decimal", "The decimal mark: '.' or ','. Found by default.", "MARK")
    ] = None
    dates: Annotated[
        DateOrder | None, option("--dates", "How to read 01/02/2024. Found by default.", None)
    ] = None
    merge_spellings: Annotated[
        bool,
        option(
            "--merge-spellings",
            "Also take tasks and short codes that look alike, such as AA and aa, as one.",
            None,
        ),
    ] = False
    sheet: Annotated[
        str | None, option("--sheet", "The sheet of a workbook. Found by default.", "NAME")
    ] = None
    settings: Annotated[
        list[str] | None,
        option(
            "--set",
            "Any option of the TableEncoder that reads the cells or, when learning, of the model "
            "or its metric. Repeat it for more.",
            "NAME=VALUE",
        ),
    ] = None


LabelKind = Annotated[Target | None, typer.Option(help="What the label is. Found by default.")]
Pairs = Annotated[
    Path | None, option("--pairs", "A table with the columns first, second and similar.", "PATH")
]
Triplets = Annotated[
    Path | None, option("--triplets", "A table with the columns anchor, near and far.", "PATH")
]
Descriptors = Annotated[
    Path | None,
    option(
        "--descriptors",
        "For method bayes: a table with a row for each task, of its name and numbers that "
        "describe it.",
        "PATH",
    ),
]
Method = Annotated[
    str | None,
    typer.Option(
        help="The metric of a neighbour classifier: auto, boost, bayes, lda, weights, hinge, "
        "lmnn, gpml, scml or euclidean; or, fitted to each task alone, itml, loreta or frml."
    ),
]
Standardize = Annotated[
    bool,
    typer.Option(
        "--standardize", help="Give every column unit variance. The default needs no scaling."
    ),
]
TimeBudget = Annotated[
    float | None,
    typer.Option(help="Seconds to aim for, for the automatic model, or method auto or bayes."),
]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="A file to write, in place of standard output."),
]
OtherTasks = Annotated[
    bool, typer.Option("--other-tasks", help="Also give the rows that a task borrows from others.")
]
Json = Annotated[bool, typer.Option("--json", help="Give the result as JSON.")]
Seed = Annotated[
    int, typer.Option(min=0, max=2**32 - 1, help="The same seed gives the same result.")
]
Jobs = Annotated[
    int | None,
    typer.Option(
        max=10_000,
        help="The most cores to use; -1 is all. By default, threads on all and one process.",
    ),
]


@dataclass(frozen=True, kw_only=True)
class Query(Reading):
    """A model, the table to apply it to, and where the answers go."""

    model_file: Model
    data: Data
    task: Task = None
    as_task: Annotated[
        str | None, option("--as-task", "Treat every row as belonging to this task.", "TASK")
    ] = None
    unknown: Annotated[
        Unknown, typer.Option(help="On an unseen task: stop, or use the shared metric.")
    ] = Unknown.error
    shown: Annotated[
        Names, option("--keep-columns", "Features to keep in the result too; all keeps every one.")
    ] = None
    output: Output = None
    as_json: Json = False
    seed: Seed = 0


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer each field of a dataclass parameter as a parameter of the command itself."""
    own = signature(command).parameters
    groups = {
        name: signature(parameter.annotation).parameters
        for name, parameter in own.items()
        if isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation)
    }

    @wraps(command)
    def flat(**values: Any) -> None:
        for name, members in groups.items():
            values[name] = own[name].annotation(
                **{member: values.pop(member) for member in members}
            )
        command(**values)

    parameters = [
        parameter.replace(kind=Parameter.KEYWORD_ONLY)
        for name in own
        for parameter in (groups[name].values() if name in groups else [own[name]])
    ]
    flat.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    flat.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return flat
