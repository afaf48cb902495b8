"""The commands that ask a saved model about rows: predictions, their reasons, and searches."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

import mtml
from mtml.cli import flags
from mtml.cli.terminal import check_outputs, say

if TYPE_CHECKING:
    import pandas as pd

    from mtml.cli.new_rows import NewRows

_HEADINGS = {
    "id": "neighbor",
    "task": "neighbor task",
    "target": "neighbor label",
    "columns": "alike in",
}
_YIELDING = ("probability", "confidence", "lower", "upper")


def predict(
    query: flags.Query,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add every class's probability.")
    ] = False,
    level: Annotated[
        float | None,
        typer.Option(help="The chance that a number's interval holds it.", show_default="0.9"),
    ] = None,
    quantiles: Annotated[
        str | None, typer.Option(help="Add a number's quantiles, as 0.1,0.5,0.9.", metavar="LIST")
    ] = None,
    risk_threshold: Annotated[
        float | None,
        typer.Option(help="With two classes: predict the rarer one from this probability on."),
    ] = None,
    keep: Annotated[
        float | None,
        typer.Option(help='Answer "unknown" for all but this share of ordinary rows, as 0.95.'),
    ] = None,
    precision: Annotated[
        float | None,
        typer.Option(help='Answer "unknown" until this share of all answers is right, as 0.9.'),
    ] = None,
) -> None:
    """Predict each row's class with its probability, or its number with an interval.

    With two classes, each one's probability is given too: sort on the rarer one's for its risk.
    Columns are matched by name. Dates, texts and columns that are not features are kept.

    Example: mtml predict sites.mtml new_patients.csv -o predictions.csv
    """
    import pandas as pd

    from mtml.cli.new_rows import is_automatic, labels_are_tasks, read_query, write_answers
    from mtml.predictors.several import has_several

    model = open_model(query)
    if (target := mtml.describe(model)["target"]) is None:
        raise ValueError(
            f"{query.model_file} holds no labels to predict. Try transform or neighbors."
        )
    if target == "number" and probabilities:
        raise ValueError(f"{query.model_file} predicts a number, so leave --probabilities out.")
    if target == "classes" and (level is not None or quantiles):
        raise ValueError(
            f"{query.model_file} predicts classes, so leave --level and --quantiles out."
        )
    try:
        levels = [float(part) for part in quantiles.split(",")] if quantiles else []
    except ValueError:
        raise ValueError(f"--quantiles takes numbers, as 0.1,0.5,0.9; got {quantiles!r}.") from None
    least = None
    if keep is not None or precision is not None:
        if not is_automatic(model):
            raise ValueError(
                "--keep and --precision need a model that was fitted with no --method."
            )
        least = model.confidence_threshold(keep=keep, precision=precision)
        if precision is not None and not least and len(model.classes_) == 2:
            raise ValueError(
                f"Over {precision:g} of all answers are right as it is, so --precision would "
                f"withhold none. To choose which rows are called {model.event_!r}, give "
                "--risk-threshold."
            )
    if risk_threshold is not None and not isinstance(model, mtml.AutoClassifier):
        raise ValueError("--risk-threshold needs a model of two classes, fitted with no --method.")

    level = 0.9 if level is None else level
    if has_several(model):
        label = query.as_task if query.as_task in model.estimators_ else None
        rows = read_query(model, replace(query, as_task=None) if label else query)
        answers = _predict_labels(model, rows, level, levels, least)
        answers = answers[label] if label else answers.set_axis(map(" ".join, answers), axis=1)
    elif labels_are_tasks(model) and query.as_task is None and query.task is None:
        rows, parts = read_query(model, replace(query, as_task=str(model.tasks_[0]))), []
        for task in model.tasks_.tolist():  # each is a label column, with its own classes
            answers = _predict(
                model, rows.for_task(task), probabilities, level, levels, least, risk_threshold
            )
            others = set(model.rows_.y) - set(model.rows_.y[model.rows_.tasks == task])
            foreign = answers.filter([f"p({name})" for name in others])
            parts.append(
                answers.drop(columns=foreign.columns[~foreign.any()]).add_prefix(f"{task} ")
            )
        answers = pd.concat(parts, axis=1)
    else:
        rows = read_query(model, query)
        answers = _predict(model, rows, probabilities, level, levels, least, risk_threshold)
    write_answers(rows, answers, query, [name for name in answers if name.endswith(_YIELDING)])


def explain(
    query: flags.Query,
    count: Annotated[
        int, typer.Option("--neighbors", "-k", min=1, help="The training rows to list for each.")
    ] = 5,
    other_tasks: flags.OtherTasks = False,
) -> None:
    """List the training rows that weigh most in each prediction, and what makes them alike.

    Example: mtml explain sites.mtml new_patients.csv -k 3
    """
    from mtml.cli.new_rows import hand_over, is_automatic, read_query, write_answers

    model, query = open_one_label(query)
    if not is_automatic(model):
        raise ValueError(
            f"explain needs a model that was fitted with no --method, and {query.model_file} holds "
            f"a {type(model).__name__}. Try neighbors."
        )
    rows = read_query(model, query, min(count, len(model.rows_.ids)))
    X, tasks = hand_over(model, rows)
    lines = model.explain(X, count, tasks=tasks, other_tasks=other_tasks).set_index("row")
    lines.insert(0, "prediction", model.predict(X, tasks=tasks)[lines.index])
    lines["columns"] = [", ".join(rows.used[key] for key in keys) for keys in lines["columns"]]
    lines["values"] = [", ".join(map(_written, values)) for values in lines["values"]]
    write_answers(rows, lines.rename(columns=_HEADINGS), query)


def contributions(
    query: flags.Query,
    of_class: Annotated[
        str | None,
        typer.Option(
            help="The class whose probability to split.", show_default="the predicted one"
        ),
    ] = None,
) -> None:
    """Split each prediction into a baseline and each column's part, which add up to it.

    Example: mtml contributions sites.mtml new_patients.csv --of-class yes
    """
    from mtml.cli.new_rows import hand_over, is_automatic, read_query, write_answers

    model, query = open_one_label(query)
    if not is_automatic(model):
        raise ValueError("contributions needs a model that was fitted with no --method.")
    rows = read_query(model, query)
    X, tasks = hand_over(model, rows)
    parts = model.contributions(X, tasks=tasks, of_class=of_class).reset_index(drop=True)
    total, baseline = parts.sum(axis=1, min_count=len(parts.columns)), parts.iloc[:, 0]
    unused = [name for name in model.encoder_.roles_ if name not in rows.used]
    lines = parts.iloc[:, 1:].drop(columns=unused, errors="ignore").add_prefix("from ")
    lines.insert(0, "baseline", baseline)
    if isinstance(model, mtml.AutoClassifier):
        lines.insert(0, "probability" if of_class is None else f"p({of_class})", total)
    lines.insert(0, "prediction", model.predict(X, tasks=tasks))
    write_answers(rows, lines[total.notna()], query)


def neighbors(
    query: flags.Query,
    count: Annotated[int, typer.Option("--neighbors", "-k", min=1, help="How many to find.")] = 5,
    exclude_self: Annotated[
        bool, typer.Option("--exclude-self", help="On the training table: skip each row itself.")
    ] = False,
    other_tasks: flags.OtherTasks = False,
) -> None:
    """List each row's nearest training rows, by their id or else their position from 0.

    Example: mtml neighbors sites.mtml new_patients.csv -k 3
    """
    from mtml.cli.new_rows import find_layout, hand_over, read_query, write_answers

    model, query = open_one_label(query)
    if not hasattr(model, "neighbors"):
        raise ValueError(f"{query.model_file} holds a metric but no rows to search. Try transform.")
    if count > len(model.rows_.ids):
        raise ValueError(f"-k is {count:,}, but the model has only {len(model.rows_.ids):,} rows.")
    rows = read_query(model, query, count)
    X, tasks = hand_over(model, rows)
    lines = model.neighbors(X, count + exclude_self, tasks=tasks, other_tasks=other_tasks)
    if exclude_self:
        ids = rows.column(find_layout(model).id)
        lines = _exclude_self(lines, rows.positions if ids is None else ids.to_numpy(), count)
    write_answers(rows, lines.set_index("row").rename(columns=_HEADINGS), query)


def transform(
    query: flags.Query,
    queries: Annotated[
        str | None, typer.Option(help="For an adapter: the queries to map.", metavar="COLUMN")
    ] = None,
    documents: Annotated[
        str | None, typer.Option(help="For an adapter: the documents to map.", metavar="COLUMN")
    ] = None,
) -> None:
    """Map each row so that Euclidean distance within a task is the learned distance.

    After an adapter, a larger inner product of a query and a document means nearer.

    Example: mtml transform sites.mtml patients.csv -o mapped.parquet
    """
    import numpy as np
    import pandas as pd

    from mtml.cli.adapting import map_vectors
    from mtml.cli.new_rows import hand_over, reach_learner, read_query, write_answers

    model, query = open_one_label(query)
    if isinstance(model, mtml.MultitaskAdapter):
        rows, mapped = map_vectors(model, query, queries, documents)
    elif queries is not None or documents is not None:
        raise ValueError(
            f"{query.model_file} holds no adapter, so leave --queries and --documents out."
        )
    else:
        rows = read_query(model, query)
        if hasattr(model, "transform"):
            X, tasks = hand_over(model, rows)
            mapped = model.transform(X, tasks=tasks)
        else:
            learner, X = reach_learner(model, rows.X)
            mapped = learner.transform(X, tasks=rows.tasks)
    write_answers(rows, pd.DataFrame(np.asarray(mapped)).add_prefix("z"), query)


def open_model(query: flags.Query) -> Any:
    """Check a command's files, and load its model."""
    from mtml.cli.new_rows import load_model

    check_outputs([query.output], [query.model_file, *query.data])
    return load_model(query.model_file, query.seed)


def open_one_label(query: flags.Query) -> tuple[Any, flags.Query]:
    """Load a model or, if it has several numeric labels, that of the one that --as-task names."""
    from mtml.cli.new_rows import choose_label
    from mtml.predictors.several import has_several

    if not has_several(model := open_model(query)):
        return model, query
    model = choose_label(model, query.as_task, "--as-task")
    say(f"This is for {query.as_task!r} from the features alone, without the other labels.")
    return model, replace(query, as_task=None)


def _predict_labels(
    model: Any, rows: "NewRows", level: float, quantiles: list[float], least: float | None
) -> "pd.DataFrame":
    """Return the answers for several numeric labels, with columns named by label and heading."""
    import numpy as np
    import pandas as pd

    from mtml.cli.new_rows import hand_over

    X, tasks = hand_over(model, rows)
    headings = ["prediction", "lower", "upper", *(f"quantile {it:g}" for it in quantiles)]
    parts = [
        model.predict(X, tasks=tasks, min_confidence=least or 0),
        model.predict_interval(X, level, tasks=tasks),
    ]
    if quantiles:
        parts.append(model.predict_quantiles(X, quantiles, tasks=tasks))
    if least is not None:
        headings.append("confidence")
        parts.append(model.confidence(X, tasks=tasks))
        n_unknown = (parts[-1] < least).sum()
        say(f"{n_unknown:,} answer(s) have a confidence below {least:.3g}, and are unknown.")
    columns = pd.MultiIndex.from_product([list(model.estimators_), headings])
    answers = pd.DataFrame(np.dstack(parts).reshape(len(X), -1), columns=columns)
    return answers.where(np.isfinite(answers))


def _predict(
    model: Any,
    rows: "NewRows",
    probabilities: bool,
    level: float,
    quantiles: list[float],
    least: float | None,
    risk_threshold: float | None,
) -> "pd.DataFrame":
    """Return the model's answers as columns. A row whose task has no rows gets no line."""
    import pandas as pd

    from mtml.cli.new_rows import hand_over

    X, tasks = hand_over(model, rows)
    is_number = isinstance(model, mtml.AutoRegressor)
    if probabilities or isinstance(model, mtml.AutoClassifier):
        shares = pd.DataFrame(model.predict_proba(X, tasks=tasks))
    if isinstance(model, mtml.AutoClassifier):  # `predict` would compute the shares again
        best = shares.idxmax(axis=1).to_numpy()
        if risk_threshold is not None:
            called = model.predict(X, tasks=tasks, risk_threshold=risk_threshold)
            best = (called == model.classes_[1]).astype(int)
        chances = shares.to_numpy()[shares.index, best]
        answers = pd.DataFrame({"prediction": model.classes_[best], "probability": chances})
        answered, probabilities = shares.any(axis=1), probabilities or shares.shape[1] == 2
    else:
        answers = pd.DataFrame({"prediction": model.predict(X, tasks=tasks)})
        answered = answers["prediction"].notna()
    if is_number:
        answers[["lower", "upper"]] = model.predict_interval(X, level, tasks=tasks)
    if quantiles:
        names = [f"quantile {quantile:g}" for quantile in quantiles]
        answers[names] = model.predict_quantiles(X, quantiles, tasks=tasks)
    if least is not None:
        answers["confidence"] = model.confidence(X, tasks=tasks)
    if probabilities:
        answers = answers.join(shares.set_axis([f"p({name})" for name in model.classes_], axis=1))
    answers = answers[answered].astype({"prediction": object})
    if least is not None:
        unknown = None if is_number else "unknown"
        if unknown is not None and unknown in model.classes_.tolist():
            unknown = "(unknown)"
        doubted = answers["confidence"] < least
        answers.loc[doubted, "prediction"] = unknown
        say(f"{doubted.sum():,} row(s) have a confidence below {least:.3g}, and are unknown.")
    return answers


def _written(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    return "similar" if value is None else str(value).removesuffix(" 00:00:00")


def _exclude_self(lines: "pd.DataFrame", ids: Any, count: int) -> "pd.DataFrame":
    """Drop from each row's neighbours the training row that is the row itself."""
    from mtml.core.tasks import name_key

    furthest = lines.groupby("row")["distance"].transform("max")
    own = lines["id"].map(name_key).to_numpy(object) == [*map(name_key, ids[lines["row"]])]
    # An id may recur in other tasks, and another table's positions name other rows.
    own = own & (lines["distance"] <= 1e-4 * furthest + 1e-9)
    own &= own.groupby(lines["row"]).cumsum() == 1
    if n_strangers := (~(own | (furthest <= 1e-9)).groupby(lines["row"]).any()).sum():
        say(
            f"{n_strangers:,} row(s) are not the training rows of the same id or position, so "
            "--exclude-self left nothing out for them."
        )
    lines = lines[~own].groupby("row").head(count)
    return lines.assign(rank=lines.groupby("row").cumcount() + 1)
