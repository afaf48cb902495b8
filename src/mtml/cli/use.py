"""The commands that use a saved model."""

from typing import TYPE_CHECKING, Annotated

import typer

from mtml.cli import flags
from mtml.cli.terminal import check_outputs

if TYPE_CHECKING:
    from mtml.cli.serving import Server


def open_model(query: flags.Query, seed: int) -> "Server":
    """Check a command's files, and load its model."""
    from mtml.cli.serving import Server

    check_outputs([query.output], [query.model_file, *query.data])
    return Server(query.model_file, seed)


def predict(
    query: flags.Query,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add every class's probability.")
    ] = False,
    level: Annotated[
        float | None,
        typer.Option(help="The chance that a number's interval holds it.", show_default="0.9"),
    ] = None,
    keep: Annotated[
        float | None,
        typer.Option(help='Answer "unknown" for all but this share of ordinary rows, as 0.95.'),
    ] = None,
    precision: Annotated[
        float | None,
        typer.Option(help='Answer "unknown" so that this share of the answers is right, as 0.9.'),
    ] = None,
    seed: flags.Seed = 0,
) -> None:
    """Predict each row's class with its probability, or its number with an interval.

    Columns are matched by name, and those that are not features are kept.

    Example: mtml predict sites.mtml new_patients.csv -o predictions.csv
    """
    from mtml.cli.answers import write_predictions

    server = open_model(query, seed)
    if (target := server.about["target"]) is None:
        raise ValueError(
            f"{query.model_file} holds no labels, so it cannot classify. Try transform or "
            "neighbors."
        )
    if target == "number" and probabilities:
        raise ValueError(f"{query.model_file} predicts a number, so leave --probabilities out.")
    if target == "classes" and level is not None:
        raise ValueError(f"{query.model_file} predicts classes, so leave --level out.")
    for flag, share in (("--level", level), ("--keep", keep), ("--precision", precision)):
        if share is not None and not 0 < share < 1:
            raise ValueError(f"{flag} must lie between 0 and 1, as 0.9 does; got {share:g}.")
    least = None
    if keep or precision:
        if not server.automatic:
            raise ValueError(
                "--keep and --precision need a model that was fitted with no --method."
            )
        least = server.model.confidence_threshold(keep=keep, precision=precision)
    write_predictions(server, query, probabilities, level or 0.9, least)


def explain(
    query: flags.Query,
    count: Annotated[
        int, typer.Option("--neighbors", "-k", min=1, help="The training rows to list for each.")
    ] = 5,
    other_tasks: flags.OtherTasks = False,
    seed: flags.Seed = 0,
) -> None:
    """List the training rows that weigh most in each prediction, and what makes them alike.

    Example: mtml explain sites.mtml new_patients.csv -k 3
    """
    from mtml.cli.answers import write_explanations

    server = open_model(query, seed)
    if not server.automatic:
        raise ValueError(
            f"explain needs a model that was fitted with no --method, and {query.model_file} holds "
            f"a {server.about['model']}. Try neighbors."
        )
    write_explanations(server, query, count, other_tasks)


def neighbors(
    query: flags.Query,
    count: Annotated[int, typer.Option("--neighbors", "-k", min=1, help="How many to find.")] = 5,
    exclude_self: Annotated[
        bool, typer.Option("--exclude-self", help="On the training table: skip each row itself.")
    ] = False,
    other_tasks: flags.OtherTasks = False,
    seed: flags.Seed = 0,
) -> None:
    """List each row's nearest training rows, by their id or else their position from 0.

    Example: mtml neighbors sites.mtml new_patients.csv -k 3
    """
    from mtml.cli.answers import write_neighbors

    server = open_model(query, seed)
    if not hasattr(server.model, "kneighbors"):
        raise ValueError(f"{query.model_file} holds a metric but no rows to search. Try transform.")
    write_neighbors(server, query, count, exclude_self, other_tasks)
