"""The descriptions of options and attributes that many learners have."""

from mtml.core.estimator import TASK_ATTRIBUTES, TASK_OPTIONS, fill_docstring

document_learner = fill_docstring(
    task_options=TASK_OPTIONS.rstrip()
    + """
    task_weight : "balanced" or mapping, default=None
        Multiplies each of a task's loss terms. "balanced" gives all tasks the same total, and
        a task that a mapping leaves out has weight 1.
    shared_labels : "auto" or bool, default="auto"
        Whether a label means the same in every task. Only then may rows of different tasks be
        compared. "auto" tests it on the training rows, where the answer is needed.
    """,
    neighbor_options="""
    n_targets : int, default=3
        The nearest rows of its own class that each row should stay close to.
    n_impostors : int, default=10
        The nearest rows of other classes that each row should be kept from.
    """,
    whiten="""
    whiten : bool, default=True
        Learn on rows whitened by their shrunk within-class covariance, with wild cells pulled
        in. False is the published method, on the rows as given. The metric is in X's units.
    """,
    run_options="""
    random_state : int, RandomState or Generator, default=None
        Pass an int for the same result on every run.
    verbose : bool, default=False
        Show a progress bar on standard error.
    """,
    attributes=TASK_ATTRIBUTES.rstrip()
    + """
    mean_ : ndarray of shape (n_features,)
        What `transform` subtracts, for every task. Zero after a fit on sparse rows.
    """,
    n_components="""
    n_components : int, default=None
        Cut each metric to this rank.
    """,
    verbose="""
    verbose : bool, default=False
        Show a progress bar on standard error.
    """,
    solver_attributes="""
    n_iter_ : int
    objective_ : float
        The objective at the solution.
    stop_reason_ : {"converged", "max_iter", "stalled"}
        "stalled" means that the solver could not take a first step.
    """,
)
