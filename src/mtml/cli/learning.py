"""The commands that learn from a table: `fit`, `compare`, `theory` and `adapt`.

Each imports what it needs as it runs, so that --help does not wait for NumPy.
"""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Literal

import mtml
from mtml.cli import flags
from mtml.cli.flags import Name, option
from mtml.cli.terminal import check_outputs, say, show


def fit(
    given: flags.Learning,
    output: flags.NewModel,
    rank: Annotated[int | None, option("For a --method: the most dimensions.", min=1)] = None,
    descriptors: flags.Descriptors = None,
    pairs: flags.Pairs = None,
    triplets: flags.Triplets = None,
    as_json: flags.Json = False,
) -> None:
    """Learn to predict a label from a table, and save the model.

    The table may have numbers, words, text, dates and empty cells. Nothing needs to be tuned.

    A class, or the risk of one:
    $ mtml fit patients.csv --label died --task site -o risk.mtml

    A number. From a column of dates, the model learns trend and season:
    $ mtml fit sales.csv --label sold --task shop -o sales.mtml

    Ratings are classes, unless you ask for the expected rating:
    $ mtml fit stars.csv --label stars --task user --target number -o stars.mtml

    With --pairs or --triplets in place of a label, the model only searches. They name rows by
    --id, or by position from 0.
    """
    from mtml.cli import models, side_tables, summaries, tables, wording
    from mtml.core.options import set_everywhere

    check_outputs([output], [*given.data, pairs, triplets, descriptors])
    if not (given.label or pairs or triplets):
        raise ValueError("fit needs --label, the column to predict; or --pairs or --triplets.")
    if descriptors is not None and not (given.method == "bayes" and given.label):
        raise ValueError("--descriptors needs --method bayes, and --label.")
    if given.label and (pairs or triplets) and given.method != "bayes":
        raise ValueError("Only --method bayes learns from labels and constraints together.")
    automatic = not (given.method or pairs or triplets)
    options = tables.model_options(given, n_components=rank, time_budget=given.time_budget)
    rows = models.read_rows(given, automatic, joint=True)
    constraints = side_tables.read_constraints(rows, pairs, triplets)
    beside = {"tasks": None if rows.task_column else rows.tasks, "ids": rows.ids}
    if descriptors is not None:
        beside["task_descriptors"] = side_tables.read_fit_descriptors(descriptors, rows)

    if automatic:
        model = models.make_automatic(rows, given, options)
    else:
        model = models.make_neighbors(rows, given, options, search=rows.y is None)
    if rows.y is None:
        model.fit_constraints(rows.X, **beside, **constraints)
    elif constraints:
        side_tables.fit_with_constraints(model, rows, beside, constraints)
    else:
        model.fit(rows.X, rows.y, groups=rows.groups, **beside)
    wording.say_notes(model.notes_)
    say("To change a column's use: --ignore, --id, --one-hot or --features.")
    summaries.say_doubts(model)
    if automatic and not given.target and (rows.is_number or model.classes_.dtype.kind in "iuf"):
        taken, other = ("a number", "classes") if rows.is_number else ("classes", "number")
        say(f"Took the label as {taken}; --target {other} changes that.")
    mtml.save(set_everywhere(model, "verbose", False), output)
    show(*summaries.summarize(model), as_json)
    say(f"Wrote {output}. It holds the training rows, so guard it as you do the table.")


def compare(
    given: flags.Learning,
    report: Annotated[Path | None, "Also write an HTML report, with figures."] = None,
    examples: Annotated[bool, "In the report, explain a few rows, with their ids."] = False,
    time: Annotated[Name, "Test on later rows, by this column; by default, by a date."] = None,
    no_time: Annotated[bool, "Hold out rows at random, despite dates."] = False,
    scoring: Annotated[
        str,
        option(
            "accuracy, balanced_accuracy, roc_auc, recall@K or map@r. By default, roc_auc for a "
            "rare class, and otherwise accuracy.",
            value="NAME",
        ),
    ] = "auto",
    neighbors: Annotated[
        int | None, option("Compare metrics, by so many neighbours.", "--neighbors", "-k", min=1)
    ] = None,
    folds: Annotated[
        int | None, option("By default 4; in time, 3; for metrics, 5.", min=2, max=flags.MOST_FOLDS)
    ] = None,
    max_rows: Annotated[
        int | None, option("Sample a larger table. By default 2,500; for metrics, 10,000.", min=1)
    ] = None,
    output: flags.Output = None,
    as_json: flags.Json = False,
) -> None:
    """Test whether the model is any good, and whether the tasks help each other.

    It scores the model of `mtml fit` on held-out rows, beside simpler ones, and lists what looks
    wrong with the table. For a risk, the report has a table to choose a threshold from.
    $ mtml compare patients.csv --label died --task site --report risk.html

    --method, -k or a score for search compare metrics instead.
    """
    from mtml.cli import models, tables, wording
    from mtml.core.estimator import last_step

    check_outputs([output, report], given.data)
    if not given.label:
        raise ValueError("compare needs --label, the column to predict.")
    if time and no_time:
        raise ValueError("--time and --no-time contradict each other.")
    automatic = not (given.method or neighbors or "@" in scoring)
    options = tables.model_options(given, n_neighbors=neighbors)
    rows, in_a_fold = models.read_rows(given, automatic), replace(given, jobs=None)
    if rows.tasks is None:
        raise ValueError("compare needs --task, several files or sheets, or several labels.")
    if automatic:
        model = models.make_automatic(rows, in_a_fold, options)
    else:
        options = {"n_neighbors": 3, "borrow_neighbors": False} | options  # as for `learner=`
        scoring = scoring.lower().replace("@k", f"@{options['n_neighbors']}")
        model = models.make_neighbors(rows, in_a_fold, options, search="@" in scoring)
        if isinstance(last_step(model.metric), mtml.PerTask):
            raise ValueError(f"{given.method} learns each task alone, so has no sharing to test.")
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
        time_budget=given.time_budget,
        n_jobs=given.jobs,
        random_state=given.seed,
        verbose="auto",
    )
    worded = {finding.message: wording.with_flags(finding) for finding in result.findings}
    notes = [worded[note].message if note in worded else note for note in result.notes]
    result = replace(result, findings=[*worded.values()], notes=notes)
    show(str(result), json.loads(result.to_json()), as_json, output)
    if report is not None:
        names = [path.name for path in given.data]
        source = ", ".join(names[:3]) + (" and more" if names[3:] else "")
        result.to_html(report, source=source, examples=examples)
        say(f"Wrote {report}.")


def theory(
    given: flags.Training,
    radius: Annotated[float | None, "The largest distance any two rows can have."] = None,
    confidence: Annotated[float, "The chance that all bounds hold; 0.95 by default."] = 0.95,
    pairs: flags.Pairs = None,
    triplets: flags.Triplets = None,
    output: flags.Output = None,
    as_json: flags.Json = False,
) -> None:
    """Measure how alike the tasks are, and bound the loss of --method hinge.

    The bounds are those of Wang et al. (2019), corrected. They are guarantees only with --radius
    and with penalties chosen in advance, by --set lambda_shared=100 --set lambda_task=100, say.
    $ mtml theory patients.csv --label diagnosis --task site
    """
    from mtml.cli import models, side_tables, tables, training_rows, wording
    from mtml.columns.rows import read_training

    check_outputs([output], [*given.data, pairs, triplets])
    if bool(given.label) == bool(pairs or triplets):
        raise ValueError("theory needs either --label, or --pairs or --triplets.")
    options = {"loss": "pairs", "verbose": False} | tables.model_options(given)
    rows = training_rows.TrainingRows(given, "classes")
    if rows.is_stacked:
        raise ValueError("The theory needs each task to have its own rows, so give one --label.")
    if rows.tasks is None:
        raise ValueError("theory needs --task, or several files or sheets.")
    learner = models.make_learner("hinge", options, rows, given.seed)
    encoder, read = read_training(rows.encoder, rows.features, rows.y, tasks=rows.tasks)
    wording.say_notes(encoder.notes_)
    if (pairs or triplets) and len(read.positions) < read.n_given:
        raise ValueError("Constraints count on every row, so take those rows out of the table.")
    beside = {"tasks": read.tasks, "radius": radius, "confidence": confidence}
    beside |= side_tables.read_constraints(rows, pairs, triplets)
    report = mtml.theory.report(learner, read.features, read.y, **beside)
    show(str(report), asdict(report), as_json, output)


def adapt(
    data: flags.Data,
    output: flags.NewModel,
    reading: flags.Reading,
    queries: Annotated[str, "The queries' vectors: lists, or a matrix in a .npz file."],
    documents: Annotated[str, "The vector of the document that answers each query."],
    task: Annotated[Name, "The column that names each row's task."] = None,
    group: Annotated[Name, "Rows with one value are held out together."] = None,
    query_only: Annotated[bool, "Leave the documents, and their index, untouched."] = False,
    hold_out: Annotated[
        Literal["documents", "queries"] | None,
        "Validate on new documents (the default), or on new queries for the same ones.",
    ] = None,
    add_to: Annotated[Path | None, "Add DATA's tasks to a copy of this adapter."] = None,
    name: flags.TaskName = None,
    time_budget: flags.TimeBudget = None,
    as_json: flags.Json = False,
    seed: flags.Seed = 0,
) -> None:
    """Adapt embeddings for search, from rows of a query and its document.

    It shows each task's gain over cosine. `mtml transform` then maps the vectors.
    $ mtml adapt pairs.parquet --queries q --documents d --task tenant -o a.mtml
    """
    from mtml.cli import saved, summaries, tables, vectors

    check_outputs([output], [*data, add_to])
    if task is not None and name is not None:
        raise ValueError("Give either --task, a column, or --name, one task for all rows.")
    if queries == documents:
        raise ValueError("--queries and --documents name the same column.")
    old = None if add_to is None else saved.load(add_to)
    adapter = mtml.MultitaskAdapter(query_only=query_only) if old is None else old.model
    if not isinstance(adapter, mtml.MultitaskAdapter):
        raise ValueError(f"{add_to} holds no adapter. Use `mtml add-task` for other models.")
    if query_only and not adapter.query_only:
        raise ValueError(f"{add_to} maps documents too, so leave --query-only out.")
    if old is not None and name is None and (task := task or old.task_column) is None:
        raise ValueError("Name the new task with --name, or its column with --task.")
    adapter.set_params(time_budget=time_budget, random_state=seed, verbose="auto")
    adapter.set_params(**tables.model_options(reading, hold_out=hold_out))

    table = tables.read_data(data, reading, [queries, documents, task, group])
    asked, answers = (vectors.read_vectors(table, it, reading)[0] for it in (queries, documents))
    tasks = vectors.read_tasks(table, task, name)
    groups = None if group is None else tables.read_tasks(table, [group])
    if old is None:
        adapter.fit(asked, answers, tasks=tasks if task or name else None, groups=groups)
    else:
        for new, own in old.split_new_tasks(tasks):
            X, ties = vectors.as_fitted(old, asked[own]), None if groups is None else groups[own]
            adapter.add_task(X, answers[own], task=new, groups=ties)
    mtml.save(adapter.set_params(verbose=False), output)
    show(*summaries.summarize(adapter, full=True), as_json)
    say(f"Wrote {output}.")
