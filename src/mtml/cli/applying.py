"""The commands that ask a saved model about rows: predictions, their reasons, and searches.

Each imports what it needs as it runs, so that --help does not wait for NumPy.
"""

from typing import Annotated

import mtml
from mtml.cli import flags
from mtml.cli.flags import Name, option


def predict(query: flags.Query, asked: flags.Prediction) -> None:
    """Predict each row's class and its probability, or a number and its interval.

    DATA needs the columns that the model learned from; a cell that is not known may be empty. The
    result also has DATA's dates, texts and other columns.

    Each row's risk, as p(yes), and "yes" from a risk of 10% on:
    $ mtml predict risk.mtml new_patients.csv --risk-threshold 0.1 -o risks.csv

    A forecast, from a row for each shop and date to come, with 80% intervals:
    $ mtml predict sales.mtml next_year.csv --level 0.8 -o forecast.xlsx

    The chance of each rating, from a model that took them as classes:
    $ mtml predict stars.mtml unseen.csv --probabilities
    """
    from mtml.cli import answers, saved

    (model, query), path = saved.load_for(query, one_label=False), query.model_file
    if (target := model.about["target"]) is None:
        raise ValueError(f"{path} holds no labels to predict. Try transform or neighbors.")
    if target == "number" and asked.probabilities:
        raise ValueError(f"{path} predicts a number, so leave --probabilities out.")
    if target == "classes" and (asked.level is not None or asked.quantiles):
        raise ValueError(f"{path} predicts classes, so leave --level and --quantiles out.")
    if asked.risk_threshold is not None and not isinstance(model.model, mtml.AutoClassifier):
        raise ValueError("--risk-threshold needs a model of two classes, fitted with no --method.")
    rows, lines = answers.predict(model, query, asked)
    rows.write(lines, query, yielding=("probability", "confidence", "lower", "upper"))


def explain(query: flags.Query, count: flags.Count = 5, others: flags.OtherTasks = False) -> None:
    """List the training rows that weigh most in each prediction.

    `alike in` and `values` are the columns that make the two rows alike, and the training row's
    cells there. `borrowed` is the share of the weight that lies on other tasks' rows.
    $ mtml explain risk.mtml new_patients.csv -k 3
    """
    from mtml.cli import answers, new_rows, saved

    model, query = saved.load_for(query)
    model.require_automatic("Unlike neighbors, explain")
    rows = new_rows.read_query(model, query, min(count, len(model.model.rows_.ids)))
    rows.write(answers.explain(rows, count, others), query)


def contributions(
    query: flags.Query,
    of_class: Annotated[
        Name, option("Whose probability to split; by default the predicted class.", value="CLASS")
    ] = None,
) -> None:
    """Split each prediction into a baseline and each column's part.

    They add up to the number, or to the probability. What raises each row's risk:
    $ mtml contributions risk.mtml new_patients.csv --of-class yes
    """
    from mtml.cli import answers, new_rows, saved

    model, query = saved.load_for(query)
    model.require_automatic("contributions")
    rows = new_rows.read_query(model, query)
    rows.write(answers.contributions(rows, of_class), query)


def neighbors(
    query: flags.Query,
    count: flags.Count = 5,
    exclude_self: Annotated[bool, "On the training table: skip each row itself."] = False,
    others: flags.OtherTasks = False,
) -> None:
    """List each row's nearest training rows.

    They are named by their id, or else by their position from 0.
    $ mtml neighbors risk.mtml new_patients.csv -k 3
    """
    from mtml.cli import answers, new_rows, saved

    model, query = saved.load_for(query)
    if not hasattr(model.model, "neighbors"):
        raise ValueError(f"{query.model_file} holds a metric but no rows to search. Try transform.")
    if count > (n_rows := len(model.model.rows_.ids)):
        raise ValueError(f"-k is {count:,}, but the model has only {n_rows:,} rows.")
    rows = new_rows.read_query(model, query, count)
    rows.write(answers.neighbors(rows, count, others, exclude_self), query)


def transform(
    query: flags.Query,
    queries: Annotated[Name, "For an adapter: the queries to map."] = None,
    documents: Annotated[Name, "For an adapter: the documents to map."] = None,
) -> None:
    """Map each row to a vector, for a search by other software.

    Within a task, Euclidean distance is then the learned distance. After `mtml adapt`, a larger
    inner product of a query and a document means nearer.
    $ mtml transform risk.mtml patients.csv -o mapped.parquet
    """
    import numpy as np
    import pandas as pd

    from mtml.cli import new_rows, saved, vectors

    model, query = saved.load_for(query)
    if not isinstance(adapter := model.model, mtml.MultitaskAdapter):
        if queries is not None or documents is not None:
            raise ValueError("The model is no adapter, so leave --queries and --documents out.")
        mapped = (rows := new_rows.read_query(model, query)).ask_learner("transform")
    elif (queries is None) == (documents is None):
        raise ValueError("An adapter maps one column: name it with --queries or with --documents.")
    else:
        is_untouched = queries is None and adapter.query_only
        rows = vectors.read_query(model, query, str(queries or documents), is_untouched)
        mapped = rows.ask(adapter.transform_queries if queries else adapter.transform_documents)
    rows.write(pd.DataFrame(np.asarray(mapped)).add_prefix("z"), query)


def suggest(
    query: flags.Query,
    count: Annotated[int, option("How many to list; 20 by default.", "--count", "-n", min=1)] = 20,
) -> None:
    """List the rows whose labels would teach the model most.

    Fill in the label column, and give the file to `mtml add-rows`, or to the next `mtml fit`.
    $ mtml suggest risk.mtml new_patients.csv -n 20 -o questions.csv

    A model fitted with --method bayes lists pairs of rows instead. Fill in their `similar` column
    with yes or no, and give the file to `mtml fit --pairs`, with a table that holds those rows.
    """
    from mtml.cli import answers, new_rows, saved, side_tables

    model, query = saved.load_for(query)
    asked = (model.labels or ["label"]) if model.is_automatic else ["similar"]
    if side_tables.holds_answers(query.output, asked):
        raise ValueError(f"{query.output} holds answers, which would be lost. Choose another name.")
    if model.is_automatic:
        new_rows.write_result(answers.suggest_rows(model, query, count, asked), query)
    else:
        new_rows.write_result(answers.suggest_pairs(model, query, count), query)
