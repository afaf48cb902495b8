"""The arguments that several commands take.

A flag is annotated with its help or, if it needs other names or limits, with an `option`.
"""

from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import typer

MOST_FOLDS = 10_000


def option(text: str, *names: str, value: str | None = None, **limits: Any) -> Any:
    """Return a flag, by default named after its parameter. `value` names what it takes."""
    return typer.Option(*names, help=text, metavar=value, show_default=False, **limits)


def argument(name: str, text: str) -> Any:
    """Return an argument that is given by its place."""
    return typer.Argument(help=text, metavar=name, show_default=False)


Name = str | None
Names = list[str] | None
Data = Annotated[
    list[Path], argument("DATA", "CSV, Excel, .ods, Parquet, Stata, SPSS, JSON, .npz.")
]
Model = Annotated[Path, argument("MODEL", "A file from `mtml fit` or `mtml.save`.")]
NewModel = Annotated[Path, option("The model file to write.", "--output", "-o")]
Output = Annotated[Path | None, option("Write the result to this file.", "--output", "-o")]
Json = Annotated[bool, option("Give the result as JSON.", "--json")]
Seed = Annotated[int, option("The same seed gives the same result.", min=0, max=2**32 - 1)]
TimeBudget = Annotated[float | None, "Seconds to aim for."]
TaskName = Annotated[Name, option("The rows' task, if DATA has no task column.", value="TASK")]
OtherTasks = Annotated[bool, option("Also give rows borrowed from other tasks.", "--other-tasks")]
Count = Annotated[int, option("How many a row; 5 by default.", "--neighbors", "-k", min=1)]
Pairs = Annotated[Path | None, "A table with the columns first, second and similar."]
Triplets = Annotated[Path | None, "A table with the columns anchor, near and far."]
Descriptors = Annotated[
    Path | None, "For --method bayes: a table of each task's name, and numbers about it."
]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read a table."""

    missing: Annotated[
        Literal["error", "drop", "fill"] | None,
        option(
            "On an empty or unreadable cell: error, drop its row, or fill it in. By default an "
            "empty cell is filled in, and an unreadable one is an error.",
            value="ACTION",
        ),
    ] = None
    missing_code: Annotated[
        Names,
        option(
            "A value that means an empty cell, such as 0: in one column, or in all but the label. "
            "Repeat it for more. The model remembers them.",
            value="[COLUMN=]VALUE",
        ),
    ] = None
    merge_spellings: Annotated[bool, "Take tasks and codes such as AA and aa as one."] = False
    dates: Annotated[
        Literal["day-first", "month-first", "year-first"] | None,
        option("How to read 01/02/2024: day-first, month-first or year-first.", value="ORDER"),
    ] = None
    decimal: Annotated[Name, option("The decimal mark: '.' or ','.", value="MARK")] = None
    delimiter: Annotated[Name, option("One character, or 'tab'.", value="CHARACTER")] = None
    encoding: Annotated[Name, option("Such as utf-8 or cp1250.", value="NAME")] = None
    sheet: Annotated[Name, option("The only sheet of a workbook to read.", value="NAME")] = None
    set: Annotated[
        Names,
        option(
            "Any option of the TableEncoder that reads the cells or, when learning, of the model "
            "or its metric. Repeat it for more.",
            value="NAME=VALUE",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class Training(Reading):
    """A table to learn from, and what its columns are."""

    data: Data
    label: Annotated[Names, "The column to predict. Repeat it for more."] = None
    task: Annotated[
        Names,
        option(
            "The column that says whose each row is: its site, say. With several, each "
            "combination is a task. With none, each file or sheet is."
        ),
    ] = None
    id: Annotated[Names, "A column that names rows, and is not learned from."] = None
    ignore: Annotated[Names, "Columns to leave out. Repeat it, or list them: a,b."] = None
    one_hot: Annotated[Names, "Columns to take as categories, even if numbers."] = None
    features: Annotated[Names, "Use only these columns of numbers, and --one-hot."] = None
    seed: Seed = 0


@dataclass(frozen=True, kw_only=True)
class Learning(Training):
    """A table, and the kind of model to learn from it."""

    target: Annotated[
        Literal["classes", "number"] | None,
        option("Take the label as classes, or as a number. Found by default.", value="KIND"),
    ] = None
    group: Annotated[Name, "A column that ties rows, as one patient's visits."] = None
    text_encoder: Annotated[
        Name, option("Embed text with this sentence-transformers model or folder.", value="NAME")
    ] = None
    method: Annotated[
        Name,
        option(
            "Classify by a vote of neighbours under this metric: auto, boost, bayes, lda, weights, "
            "hinge, lmnn, gpml, scml or euclidean; or, for each task alone, itml, loreta or frml.",
            value="NAME",
        ),
    ] = None
    standardize: Annotated[bool, "For a --method: give every column unit variance."] = False
    time_budget: TimeBudget = None
    jobs: Annotated[int | None, option("The most cores to use; -1 is all.", max=10_000)] = None


@dataclass(frozen=True, kw_only=True)
class Query(Reading):
    """A model, the table to apply it to, and where the answers go."""

    model_file: Model
    data: Data
    task: Annotated[Names, "The column of tasks; by default the model's."] = None
    as_task: Annotated[Name, option("Take every row as this task's.", value="TASK")] = None
    unknown: Annotated[
        Literal["error", "shared"],
        "On a task that the model lacks: stop, or answer from what the tasks share.",
    ] = "error"
    keep_columns: Annotated[Names, "More columns to copy to the result, or all."] = None
    output: Output = None
    as_json: Json = False
    seed: Seed = 0


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """What to say of each row."""

    probabilities: Annotated[bool, "Add every class's probability."] = False
    risk_threshold: Annotated[
        float | None, "Of two classes, predict the event (yes, 1, or a rare one) from this risk on."
    ] = None
    level: Annotated[
        float | None, "The chance that an interval holds the number; 0.9 by default."
    ] = None
    quantiles: Annotated[Name, option("For a number: add these, as 0.1,0.9.", value="LIST")] = None
    keep: Annotated[
        float | None, 'Answer "unknown" for all but this share of ordinary rows, as 0.95.'
    ] = None
    precision: Annotated[
        float | None, 'Answer "unknown" until this share of the answers is right, as 0.9.'
    ] = None
    min_confidence: Annotated[
        float | None, option('Answer "unknown" below a confidence of your own.', min=0, max=1)
    ] = None


@dataclass(frozen=True, kw_only=True)
class Update:
    """A model to change, and where its copy goes."""

    model_file: Model
    output: NewModel
    as_json: Json = False


def as_command(command: Callable[..., None]) -> Callable[..., None]:
    """Return a command as typer takes it, with the fields of its dataclasses as parameters."""
    own = signature(command).parameters
    groups = [name for name in own if is_dataclass(own[name].annotation)]
    fields = {name: signature(own[name].annotation).parameters for name in groups}

    @wraps(command)
    def flat(**values: Any) -> None:
        for name, members in fields.items():
            values[name] = own[name].annotation(**{key: values.pop(key) for key in members})
        command(**values)

    parts = (fields[name].values() if name in fields else [own[name]] for name in own)
    parameters = [_for_typer(parameter) for part in parts for parameter in part]
    flat.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    flat.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return flat


def _for_typer(parameter: Parameter) -> Parameter:
    if not get_args(parameter.annotation):  # typer's own context
        return parameter
    kind, flag = get_args(parameter.annotation)
    if isinstance(flag, str):  # a switch that is given its name gets no --no-NAME
        names = ["--" + parameter.name.replace("_", "-")] if kind is bool else []
        flag = option(flag, *names)
    return parameter.replace(kind=Parameter.KEYWORD_ONLY, annotation=Annotated[kind, flag])
