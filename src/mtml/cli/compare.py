"""`mtml compare`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import mtml
from mtml.cli import flags
from mtml.cli.terminal import check_outputs, say, show, wants_progress


def compare(
    data: flags.Data,
    columns: flags.Columns,
    reading: flags.Reading,
    report: Annotated[Path | None, typer.Option(help="Also write an HTML report.")] = None,
    examples: Annotated[
        bool, typer.Option("--examples", help="In the report, explain a few rows, with their ids.")
    ] = False,
    target: flags.LabelKind = None,
    scoring: Annotated[
        str, typer.Option(help="accuracy, balanced_accuracy, roc_auc, recall@K or map@r.")
    ] = "accuracy",
    neighbors: Annotated[
        int | None,
        typer.Option("--neighbors", "-k", min=1, help="Compare metrics, by so many neighbours."),
    ] = None,
    folds: Annotated[
        int, typer.Option(min=2, max=flags.MOST_FOLDS, help="The folds of the cross-validation.")
    ] = 5,
    max_rows: Annotated[
        int | None,
        typer.Option(min=1, help="Sample a larger table. By default 2,500; for metrics, 10,000."),
    ] = None,
    method: flags.Method = None,
    settings: flags.Settings = None,
    standardize: flags.Standardize = False,
    time_budget: flags.TimeBudget = None,
    output: flags.Output = None,
    as_json: flags.Json = False,
    seed: flags.Seed = 0,
    jobs: flags.Jobs = 1,
) -> None:
    """Find out whether the model is any good, whether sharing helps, and what is wrong with DATA.

    Example: mtml compare patients.csv --label diagnosis --task site --report out.html

    That judges the automatic model of `mtml fit`. --method, -k, a retrieval score, or a --set
    option that it lacks, compare metrics instead.
    """
    import pandas as pd

    from mtml.cli.automatic import OPTIONS, make_automatic, read_raw_rows
    from mtml.cli.training import parse_settings, read_rows

    check_outputs([output, report], data)
    if not columns.labels:
        raise ValueError("compare needs --label, the column to predict.")
    options = parse_settings(settings)
    metrics = method or neighbors or "@" in scoring or not set(options) <= OPTIONS
    if metrics and target == "number":
        raise ValueError(
            "--target number needs the automatic model. Leave out --method, -k, a retrieval "
            f"score, and any --set option but {', '.join(sorted(OPTIONS))}."
        )
    if metrics:
        table, y = read_rows(data, columns, reading)
        X, model = _metric(table, method or "auto", options, standardize, seed)
        tried = {"learner": model, "n_neighbors": neighbors}
    else:
        table, y = read_raw_rows(data, columns, reading, target, options.get("columns"))
        model = make_automatic(table, y, {"random_state": seed} | options)
        X, tried = table.X, {"model": model.set_params(task_column=None, verbose=False)}
    if table.tasks is None:
        raise ValueError(
            "compare needs --task, several files or sheets, or several --label columns."
        )
    result = mtml.compare(
        X, pd.Series(y, name=", ".join(table.labels)), tasks=table.tasks, groups=table.groups,
        ids=table.ids if table.id_column and table.id_column not in X else None,
        scoring=scoring, cv=folds, max_rows=max_rows or "auto", time_budget=time_budget,
        n_jobs=jobs, random_state=seed, verbose=wants_progress(), **tried,
    )  # fmt: skip
    show(str(result), json.loads(result.to_json()), as_json, output)
    if report is not None:
        source = ", ".join(path.name for path in data[:3]) + " and more" * (len(data) > 3)
        result.to_html(report, source=source, examples=examples)
        say(f"Wrote {report}.")


def _metric(
    table: Any, method: str, options: dict[str, Any], standardize: bool, seed: int
) -> tuple[Any, Any]:
    """Return a table's features, and the learner to try on them."""
    from sklearn.preprocessing import StandardScaler

    from mtml.cli.training import make_learner

    X = table.encoder.set_output(transform="pandas").fit_transform(table.X)
    if standardize:
        X = StandardScaler().set_output(transform="pandas").fit_transform(X)
    learner = make_learner(method, options, seed, 1, table.tasks)
    if isinstance(learner, mtml.PerTask):
        raise ValueError(f"--method {method} learns each task alone, so it has no sharing to test.")
    return X, learner
