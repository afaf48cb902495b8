"""The descriptions that both automatic models share."""

from mtml.core.estimator import TASK_ATTRIBUTES, TASK_OPTIONS, fill_docstring

document_predictor = fill_docstring(
    options="""
    columns : mapping, default=None
        Overrides what is done with a column: `{"zip": "category", "notes": "ignore"}`. The roles
        are those of `TableEncoder`.
    missing_codes : list or mapping, default=None
        Numbers or words that stand for an empty cell of X, in `fit` and in prediction: `[-9999]`
        in every column, or `{"q1": [98, 99]}` in some.
    encoder : TableEncoder, default=None
        Its options say how cells are read, as in `TableEncoder(decimal=",")`: those of X, and of
        the targets, tasks and groups.
    text_encoder : str, default=None
        The name or the folder of a sentence-transformers model, which then embeds each column of
        text in place of TF-IDF. It needs the extra `text`.
    metric : mtml learner, default=None
        A learner whose metric the model builds on, beside its own column weights; `metric_` is
        then its fitted copy. None stands for `MultitaskBoostMetric`, steadied by `MultitaskLDA`.
        With `Euclidean()` nothing is learned about the columns.
    shared_labels : "auto" or bool, default="auto"
        False states that a target means something else in each task. Then only the metric is
        shared. True states that tasks draw on one set of classes, so that any may be given any.
    borrow_neighbors : "auto" or bool, default="auto"
        False keeps tasks apart in the same way. Otherwise the model learns how much to borrow.
    task_weight : "balanced" or mapping, default=None
        Multiplies the weights of a task's rows. "balanced" gives all tasks the same total.
    """.rstrip()
    + TASK_OPTIONS.rstrip()
    + """
    time_budget : float, default=None
        Seconds to aim for. To keep to it, the search for the metric stops early, and parts of a
        large table are solved at their first query; the result then depends on the machine.
        Reading the table, and solving up to 2,500 rows at once, cannot be cut short.
    n_jobs : int, default=None
        The most threads to use; by default as many as the process may. It changes no result.
    random_state : int, RandomState or Generator, default=None
        Seeds a `metric` that has no seed of its own. Nothing else is random.
    verbose : bool, default=False
        Show a progress bar on standard error.
    """,
    attributes=TASK_ATTRIBUTES.rstrip()
    + """
    notes_ : list of str
        What was done with each column, and which rows were left out.
    n_unlabelled_ : int
        The rows that were left out for having no target.
    n_rows_seen_ : int
        The rows that the model was ever given, which is the position of the next.
    feature_importances_ : pandas Series
        Each column's share of the learned distance, in the order of X. The task column, and any
        that was set aside, has 0.
    encoder_ : TableEncoder
    metric_ : fitted learner
        A metric for each task, linear in the columns that `encoder_` gives.
    rows_ : named tuple
        The training rows' `ids`, `tasks`, targets `y`, encoded features `X` and `positions`.
    borrows_ : ndarray of shape (n_tasks,)
        Whether each task is predicted from other tasks' rows too.
    """,
)
