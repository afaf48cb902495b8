"""The command that lists what a person should label next: `suggest`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

import mtml
from mtml.cli import flags
from mtml.cli.applying import open_one_label
from mtml.cli.terminal import say

if TYPE_CHECKING:
    import pandas as pd


def suggest(
    query: flags.Query,
    count: Annotated[int, typer.Option("--count", "-n", min=1, help="How many to list.")] = 20,
) -> None:
    """List the rows whose labels would teach the model most.

    Fill in the label column, and give the file to `mtml add-rows`, or to the next `mtml fit`.

    A model fitted with --method bayes lists pairs of rows instead. Fill in their `similar` column
    with yes or no, and give the file to `mtml fit --pairs`, with a table that holds those rows.

    Example: mtml suggest sites.mtml new_patients.csv -n 20 -o questions.csv
    """
    from mtml.cli.new_rows import find_layout, is_automatic, write_result
    from mtml.cli.side_tables import holds_answers

    label = query.as_task
    model, query = open_one_label(query)
    asked = (find_layout(model).labels or ["label"]) if is_automatic(model) else ["similar"]
    if label is not None and query.as_task is None:  # it named one of several numeric labels
        asked = [label]
    if holds_answers(query.output, asked):
        raise ValueError(f"{query.output} holds answers, which would be lost. Choose another name.")
    if is_automatic(model):
        write_result(_suggest_rows(model, query, count, asked), query)
    else:
        write_result(_suggest_pairs(model, query, count), query)


def _suggest_rows(model: Any, query: flags.Query, count: int, labels: list[str]) -> "pd.DataFrame":
    """Return the unlabelled rows that are most worth a label, whole and best first."""
    from mtml.cli.new_rows import hand_over, read_query

    if len(labels) > 1 and query.as_task is None and query.task is None:
        query = replace(query, as_task=labels[0])
        say(f"Choosing rows for {labels[0]!r}; --as-task names another label column.")
    rows = read_query(model, query, repeats=0)
    known = rows.column(query.as_task if len(labels) > 1 else labels[0])
    if known is not None and known.notna().any():
        if not known.hasnans:
            raise ValueError(
                f"Every row of {rows.table.source} has a label, so none can be chosen."
            )
        say(f"Passed over {known.notna().sum():,} row(s) that have a label.")
        rows = rows.take(known.isna().to_numpy())
    X, tasks = hand_over(model, rows)
    best = rows.table.frame.iloc[rows.positions[model.suggest_rows(X, count, tasks=tasks)]]
    return best.assign(**{name: None for name in labels if rows.column(name) is None})


def _suggest_pairs(model: Any, query: flags.Query, count: int) -> "pd.DataFrame":
    """Return the pairs of rows whose being alike or not would tell a posterior most."""
    import numpy as np
    import pandas as pd

    from mtml.cli.new_rows import find_layout, hand_over, reach_learner, read_query
    from mtml.core.tasks import codes_in

    if not mtml.describe(model)["metric"].startswith("Bayesian"):
        raise ValueError("suggest needs a model fitted with no --method, or with --method bayes.")
    rows, id_column = read_query(model, query, repeats=0), find_layout(model).id
    if hasattr(model, "metric_"):
        (learner, X), tasks = reach_learner(model, rows.X), rows.tasks
    else:
        learner, (X, tasks) = model, hand_over(model, rows)
    ids = rows.column(id_column)
    if ids is None and getattr(model, "encoder_", None) is not None:
        found = codes_in(model.rows_.ids, rows.positions.tolist())
        if id_column or found.min() < 0 or not np.array_equal(model.rows_.X[found], X):
            raise ValueError(
                f"{rows.table.source} is not the training table, so positions in it would name "
                "other rows at fit. Fit with --id, and give this table that column too."
            )
    pairs = learner.set_params(random_state=query.seed).suggest_pairs(X, count, tasks=tasks)
    names = rows.positions if ids is None else ids.to_numpy(object)
    questions = pd.DataFrame(names[pairs], columns=["first", "second"])
    return questions.assign(similar=None, task=rows.tasks.to_numpy(object)[pairs[:, 0]])
