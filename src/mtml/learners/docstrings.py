"""Describe a learner's options and attributes once, where they are declared."""

import re
from inspect import cleandoc, get_annotations

from mtml.core.estimator import TASK_ATTRIBUTES, TASK_OPTIONS

_COMMON = f"""What many learners have.

    Parameters
    ----------
    n_targets : int, default=3
        The nearest rows of its own class that each row should stay close to.
    n_impostors : int, default=10
        The nearest rows of other classes that each row should be kept from.
    n_components : int, default=None
        Cut each metric to this rank.
    whiten : bool, default=True
        Learn on rows whitened by their shrunk within-class covariance, with wild cells pulled
        in. False is the published method, on the rows as given. The metric is in X's units.
    {TASK_OPTIONS.strip()}
    task_weight : "balanced" or mapping, default=None
        Multiplies each of a task's loss terms. "balanced" gives all tasks the same total, and
        a task that a mapping leaves out has weight 1.
    shared_labels : "auto" or bool, default="auto"
        Whether a label means the same in every task. Only then may rows of different tasks be
        compared. "auto" tests it on the training rows, where the answer is needed.
    random_state : int, RandomState or Generator, default=None
        Pass an int for the same result on every run.
    verbose : bool, default=False
        Show a progress bar on standard error.

    Attributes
    ----------
    n_iter_ : int
    {TASK_ATTRIBUTES.strip()}
    mean_ : ndarray of shape (n_features,)
        What `transform` subtracts, for every task. Zero after a fit on sparse rows.
"""


def complete_docstring(cls: type) -> str:
    """Return a docstring with any entries that it lacks: its base's, or common ones."""
    own, *others = map(_sections, (cls.__doc__, cls.__mro__[1].__doc__, _COMMON))
    options = {name for base in cls.__mro__ for name in get_annotations(base)}
    merged = {"": own[""]}
    for title in ("Parameters\n----------\n", "Attributes\n----------\n"):
        entries: dict[str, str] = {}
        bodies = [sections[title] for sections in (own, *others) if title in sections]
        for entry in re.split(r"\n(?=\S)", "\n".join(bodies)):
            names = entry.split(" : ")[0].split(", ")
            if names[0] not in entries and (names[0] in options or names[0].endswith("_")):
                entries |= dict.fromkeys(names, entry)
        merged[title] = "\n".join(dict.fromkeys(entries.values()))
    merged |= {title: body for title, body in own.items() if title not in merged}
    return "\n\n".join(title + body for title, body in merged.items())


def _sections(docstring: str | None) -> dict[str, str]:
    """Return the text under each underlined title. The summary's title is empty."""
    parts = ["", *re.split(r"\n\n(.+\n-+\n)", cleandoc(docstring or ""))]
    return dict(zip(parts[::2], parts[1::2], strict=True))
