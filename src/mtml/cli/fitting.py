"""The commands that learn from a labelled table: `fit`, `compare` and `theory`.

Each imports what it needs as it runs, so that --help does not wait for NumPy.
"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import mtml
from mtml.cli import flags
from mtml.cli.terminal import check_outputs, say, show

if TYPE_CHECKING:
    from mtml.cli.training_rows import TrainingRows


def fit(
    data: flags.Data,
    output: flags.NewModel,
    columns: flags.Columns,
    reading: flags.Reading,
    target: flags.LabelKind = None,
    method: flags.Method = None,
    rank: Annotated[
        int | None, typer.Option(min=1, help="The most dimensions that a --method maps rows to.")
    ] = None,
    standardize: flags.Standardize = False,
    time_budget: flags.TimeBudget = None,
    descriptors: flags.Descriptors = None,
    pairs: flags.Pairs = None,
    triplets: flags.Triplets = None,
    as_json: flags.Json = False,
    seed: flags.Seed = 0,
    jobs: flags.Jobs = None,
) -> None:
    """Learn to predict a label from a raw table, and save the model with its rows.

    Example: mtml fit patients.csv --label diagnosis --task site -o sites.mtml

    That gives the automatic model, which needs no settings. --method gives a neighbour classifier
    instead, and --pairs or --triplets a search. They name rows by --id, or by position from 0.
    """
    from mtml.cli.models import make_automatic, make_neighbors
    from mtml.cli.side_tables import read_constraints, read_fit_descriptors
    from mtml.cli.summaries import summarize
    from mtml.cli.tables import parse_settings
    from mtml.cli.training_rows import read_training_rows
    from mtml.cli.wording import say_doubts, say_notes

    check_outputs([output], [*data, pairs, triplets, descriptors])
    if not (columns.labels or pairs or triplets):
        raise ValueError("fit needs --label, or --pairs or --triplets.")
    if descriptors is not None and not (method == "bayes" and columns.labels):
        raise ValueError("--descriptors needs --method bayes, and --label.")
    if columns.labels and (pairs or triplets) and method != "bayes":
        raise ValueError("Only --method bayes learns from labels and constraints together.")
    automatic = not (method or pairs or triplets)
    encoding, options = parse_settings(reading.settings, n_components=rank, time_budget=time_budget)
    kind = _choose_target(target, automatic)
    rows = read_training_rows(data, columns, reading, encoding, kind, joint=True)
    constraints = read_constraints(rows, pairs, triplets)
    beside = {"tasks": rows.tasks_beside, "ids": rows.ids}
    if descriptors is not None:
        beside["task_descriptors"] = read_fit_descriptors(descriptors, rows)

    if automatic:
        model = make_automatic(rows, options, seed, jobs)
    else:
        search = rows.y is None
        model = make_neighbors(rows, method or "auto", options, standardize, seed, jobs, search)
    if rows.y is None:
        model.fit_constraints(rows.X, **beside, **constraints)
    elif constraints:
        _fit_with_constraints(model, rows, rows.y, beside, constraints)
    else:
        model.fit(rows.X, rows.y, groups=rows.groups, **beside)
    say_notes(model.notes_)
    say_doubts(model)
    say("To change a column's use: --ignore, --one-hot, --id, or --features for numbers.")
    if automatic and target is None and (rows.is_number or model.classes_.dtype.kind in "iuf"):
        taken, other = ("a number", "classes") if rows.is_number else ("classes", "number")
        say(f"Took the label as {taken}; --target {other} changes that.")
    mtml.save(model, output)
    show(*summarize(model, notes=False), as_json)
    say(f"Wrote {output}. It holds the training rows.")


def compare(
    data: flags.Data,
    columns: flags.Columns,
    reading: flags.Reading,
    report: Annotated[Path | None, typer.Option(help="Also write an HTML report.")] = None,
    examples: Annotated[
        bool, typer.Option("--examples", help="In the report, explain a few rows, with their ids.")
    ] = False,
    target: flags.LabelKind = None,
    time: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="Learn from the past and score what follows, by this column of dates or numbers. "
            "By default, by a date that says when rows happened.",
        ),
    ] = None,
    no_time: Annotated[
        bool, typer.Option("--no-time", help="Hold out rows at random, even if they have dates.")
    ] = False,
    scoring: Annotated[
        str,
        typer.Option(
            help="accuracy, balanced_accuracy, roc_auc, recall@K or map@r. "
            "auto is roc_auc for a rare outcome, and otherwise accuracy."
        ),
    ] = "auto",
    neighbors: Annotated[
        int | None,
        typer.Option("--neighbors", "-k", min=1, help="Compare metrics, by so many neighbours."),
    ] = None,
    folds: Annotated[
        int | None,
        typer.Option(min=2, max=flags.MOST_FOLDS, help="By default 4; in time, 3; for metrics, 5."),
    ] = None,
    max_rows: Annotated[
        int | None,
        typer.Option(min=1, help="Sample a larger table. By default 2,500; for metrics, 10,000."),
    ] = None,
    method: flags.Method = None,
    standardize: flags.Standardize = False,
    time_budget: flags.TimeBudget = None,
    output: flags.Output = None,
    as_json: flags.Json = False,
    seed: flags.Seed = 0,
    jobs: flags.Jobs = None,
) -> None:
    """Find out whether the model is any good, whether sharing helps, and what is wrong with DATA.

    Example: mtml compare patients.csv --label diagnosis --task site --report out.html

    That judges the automatic model of `mtml fit`. --method, -k or a retrieval score compare
    metrics instead.
    """
    from mtml.cli.models import make_automatic, make_neighbors
    from mtml.cli.tables import parse_settings
    from mtml.cli.training_rows import read_training_rows
    from mtml.core.estimator import last_step

    check_outputs([output, report], data)
    if not columns.labels:
        raise ValueError("compare needs --label, the column to predict.")
    if time and no_time:
        raise ValueError("--time and --no-time contradict each other.")
    automatic = not (method or neighbors or "@" in scoring)
    encoding, options = parse_settings(reading.settings, n_neighbors=neighbors)
    rows = read_training_rows(data, columns, reading, encoding, _choose_target(target, automatic))
    if rows.tasks is None:
        raise ValueError(
            "compare needs --task, several files or sheets, or several --label columns."
        )
    if automatic:
        model = make_automatic(rows, options, seed, None).set_params(verbose=False)
    else:
        options = {"n_neighbors": 3, "borrow_neighbors": False} | options  # as for `learner=`
        scoring = scoring.lower().replace("@k", f"@{options['n_neighbors']}")
        search = "@" in scoring
        model = make_neighbors(rows, method or "auto", options, standardize, seed, None, search)
        if isinstance(last_step(model.metric), mtml.PerTask):
            raise ValueError(
                f"--method {method} learns each task alone, so has no sharing to test."
            )
    result = mtml.compare(
        rows.features,
        rows.y,
        tasks=rows.tasks,
        time_column=None if no_time else time or "auto",
        groups=rows.groups,
        ids=rows.ids,
        model=model.set_params(task_column=None),
        scoring=scoring,
        cv=folds,
        max_rows=max_rows or "auto",
        time_budget=time_budget,
        n_jobs=jobs,
        random_state=seed,
        verbose="auto",
    )
    show(str(result), json.loads(result.to_json()), as_json, output)
    if report is not None:
        source = ", ".join(path.name for path in data[:3]) + (" and more" if data[3:] else "")
        result.to_html(report, source=source, examples=examples)
        say(f"Wrote {report}.")


def theory(
    data: flags.Data,
    columns: flags.UngroupedColumns,
    reading: flags.Reading,
    radius: Annotated[
        float | None,
        typer.Option(help="The largest distance that two rows, seen or not, can have."),
    ] = None,
    confidence: Annotated[
        float, typer.Option(help="The chance that the bounds hold for all tasks at once.")
    ] = 0.95,
    pairs: flags.Pairs = None,
    triplets: flags.Triplets = None,
    output: flags.Output = None,
    as_json: flags.Json = False,
    seed: flags.Seed = 0,
) -> None:
    """Measure how alike the tasks are, and bound the loss of --method hinge on new rows.

    The bounds are those of Wang et al. (2019), corrected. They are guarantees only with --radius
    and with penalties chosen in advance, by --set lambda_shared=100 --set lambda_task=100, say.

    Example: mtml theory patients.csv --label diagnosis --task site --id patient
    """
    from mtml.cli.models import make_learner
    from mtml.cli.side_tables import read_constraints
    from mtml.cli.tables import parse_settings
    from mtml.cli.training_rows import read_training_rows
    from mtml.cli.wording import say_notes
    from mtml.columns.rows import read_training

    check_outputs([output], [*data, pairs, triplets])
    if bool(columns.labels) == bool(pairs or triplets):
        raise ValueError("theory needs either --label, or --pairs or --triplets.")
    encoding, options = parse_settings(reading.settings)
    rows = read_training_rows(data, flags.Columns(**vars(columns)), reading, encoding, "classes")
    if rows.labels.shape[1] > 1:
        raise ValueError("The theory needs each task to have its own rows, so give one --label.")
    if rows.tasks is None:
        raise ValueError("theory needs --task, or several files or sheets.")
    learner = make_learner("hinge", {"loss": "pairs", "verbose": False} | options, rows, seed, None)
    encoder, read = read_training(
        rows.encoder, rows.features, rows.y, numbers=False, tasks=rows.tasks
    )
    say_notes(encoder.notes_)
    if (pairs or triplets) and len(read.positions) < read.n_given:
        raise ValueError(
            "Constraints count on every row of the table, so take those rows out of it."
        )
    report = mtml.theory.report(
        learner,
        read.features,
        read.y,
        tasks=read.tasks,
        radius=radius,
        confidence=confidence,
        **read_constraints(rows, pairs, triplets),
    )
    show(str(report), asdict(report), as_json, output)


def _choose_target(target: str | None, automatic: bool) -> str | None:
    """Return what the label is to be taken as. Only the automatic models predict numbers."""
    if target == "number" and not automatic:
        raise ValueError("--target number needs the automatic model, which has no --method or -k.")
    return target if automatic else "classes"


def _fit_with_constraints(
    model: Any, rows: "TrainingRows", y: Any, beside: dict[str, Any], constraints: dict[str, Any]
) -> None:
    """Fit a posterior to the labelled rows, and then tell it of constraints, which may name any."""
    from mtml.cli.new_rows import reach_learner

    known = y.notna()
    given = {"y": y, "groups": rows.groups} | beside
    given |= {name: cells[known] for name, cells in given.items() if hasattr(cells, "iloc")}
    learner, X = reach_learner(model.fit(rows.X[known], **given), rows.features)
    learner.add_constraints(X, tasks=rows.tasks, **constraints)
