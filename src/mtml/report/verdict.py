"""Answer, in plain sentences, the questions that a comparison can settle."""

from typing import TYPE_CHECKING

from mtml.core.text import quote
from mtml.report.scores import GAIN, HALF, MEANINGS, NEW_TASK, amount, name_score, saving

if TYPE_CHECKING:
    from mtml.report.comparison import Comparison

_GUESSING, _SHARING = "Is the model better than guessing?", "Did sharing help?"
_OPENINGS = {True: "Sharing helps", False: "Sharing hurts", None: "No difference can be told"}
_RIVALS = {
    "linear": "a linear model",
    "trees": "an ensemble of trees",
    "separate": "learning each task alone",
    "pooled": "one model for all tasks",
    "Euclidean": "the same model with no learned metric",
}


def headline(result: "Comparison") -> str:
    """Return the main finding in a few words."""
    if result.beats_guessing is False:
        return "No better than guessing"
    if winners := [it for it in ("linear", "trees") if _sign(result, it) < 0]:
        return f"{MEANINGS[winners[0]].capitalize()} does better"
    if result.sharing_helps is None and result.loss is not None:
        return "Better than guessing, with no clear gain from sharing"
    return _OPENINGS[result.sharing_helps]


def answers(result: "Comparison") -> dict[str, str]:
    """Return each question with its answer. A model that only guesses gets no further claim."""
    if result.beats_guessing is False:
        return {_GUESSING: _no_better(result)}
    if result.loss is None:
        found = {_SHARING: _metric_sharing(result)}
        return found | ({_GUESSING: _guessing(result)} if result.beats_guessing else {})
    return {
        _GUESSING: _guessing(result),
        "Is it better than ordinary models?": " ".join(
            _against(result, rival) for rival in ("linear", "trees")
        ),
        _SHARING: _model_sharing(result),
        "How would a new task with no labels fare?": _new_task(result),
        "Would more labels help?": _more_labels(result),
    }


def _sign(result: "Comparison", rival: str) -> int:
    """Return 1 if the model clearly beats a rival, -1 if it clearly loses, and otherwise 0."""
    gain = (result.losses or result.overall).get(f"gain over {rival}")
    return 0 if gain is None else (gain.low > 0) - (gain.high < 0)


def _name(result: "Comparison") -> str:
    """Return the name of the figure that `_figure` gives."""
    if result.loss == "squared error":
        return "typical error"
    return name_score(result)


def _figure(result: "Comparison", method: str, *, interval: bool = False) -> str:
    if result.loss == "squared error":
        value, low, high = (amount(end**0.5) for end in result.losses[method])
    else:
        value, low, high = (f"{100 * end:.1f}%" for end in result.overall[method])
    return f"{value} (95% interval {low} to {high})" if interval else value


def _both(result: "Comparison", rival: str, *, interval: bool = False) -> str:
    """Set the model's figures beside a rival's."""
    ours, theirs = _figure(result, "multitask", interval=interval), _figure(result, rival)
    text = f"{_name(result)} {ours} against {theirs}"
    if result.loss == "log loss":
        first, second = (result.losses[it].value for it in ("multitask", rival))
        text += f", and log loss {first:.3f} against {second:.3f}"
    return text


def _subject(result: "Comparison") -> str:
    return "The model" if result.outcome is None else f"The model of {result.outcome!r}"


def _guessing(result: "Comparison") -> str:
    return (
        f"{_subject(result)} is better than guessing: {_both(result, 'guessing', interval=True)}."
    )


def _no_better(result: "Comparison") -> str:
    text = (
        f"{_subject(result)} is no better than guessing, as far as these rows can show: "
        f"{_both(result, 'guessing', interval=True)}."
    )
    if others := [_RIVALS[it] for it in result.better_than_guessing or ()]:
        return f"{text} Yet {others[0]} does beat guessing, so use that.{_hurt(result, '')}"
    return (
        f"{text} No difference can be told between the ways of learning. The columns may say "
        "little about the label, or the rows may be too few."
    )


def _against(result: "Comparison", rival: str) -> str:
    opening = {
        1: f"It is better than {_RIVALS[rival]}",
        0: f"It is not clearly different from {_RIVALS[rival]}",
        -1: f"It is worse than {_RIVALS[rival]}, so use that here",
    }
    return f"{opening[_sign(result, rival)]}: {_both(result, rival)}."


def _hurt(result: "Comparison", otherwise: str = " No task is clearly hurt.") -> str:
    hurt = quote(result.hurt_tasks, len(result.hurt_tasks))
    return f" Sharing clearly hurts {hurt}." if hurt else otherwise


def _tasks(result: "Comparison") -> str:
    helped = f" Allowing for the number of tasks, it clearly helps {quote(result.helped_tasks)}."
    return (helped if result.helped_tasks else "") + _hurt(result)


def _metric_sharing(result: "Comparison") -> str:
    value, low, high = (100 * end for end in result.overall[GAIN])
    text = (
        f"{_OPENINGS[result.sharing_helps]}: learning the tasks together changes {_name(result)} "
        f"by {value:+z.1f} points against learning each alone (95% interval {low:+.1f} to "
        f"{high:+.1f}).{_tasks(result)}"
    )
    for rival, name in (("pooled", "One pooled metric"), ("Euclidean", "Euclidean distance")):
        outcome = {1: "does worse", 0: "is not clearly different", -1: "does better"}
        change = -100 * result.overall[f"gain over {rival}"].value
        text += f" {name} {outcome[_sign(result, rival)]} ({change:+z.1f})."
    return text


def _model_sharing(result: "Comparison") -> str:
    value, low, high = saving(result.losses, "separate")
    change = "lowers" if value >= 0 else "raises"
    if value < 0:
        value, low, high = -value, -high, -low
    text = (
        f"{_OPENINGS[result.sharing_helps]}: against learning each task alone, learning them "
        f"together {change} {result.loss} by {value:.0f}% (95% interval {low:z.0f}% to "
        f"{high:z.0f}%), with {_name(result)} {_figure(result, 'multitask')} against "
        f"{_figure(result, 'separate')}.{_tasks(result)}"
    )
    if result.sharing_helps and _sign(result, "pooled") == 0:
        text += " One model for all tasks does about as well."
    for rival in ("pooled", "Euclidean"):
        if _sign(result, rival) < 0:
            text += f" But {_RIVALS[rival]} does better: {_both(result, rival)}."
    return text


def _new_task(result: "Comparison") -> str:
    if NEW_TASK not in result.overall:
        return (
            "A new task would need labels of its own: these tasks differ in what their labels "
            "mean, or share their rows."
        )
    relation = "worse than" if _sign(result, NEW_TASK) > 0 else "much like"
    return (
        f"A new task with no labels would fare {relation} these: each task, predicted from the "
        f"others alone, has {_name(result)} {_figure(result, NEW_TASK)} on average, against "
        f"{_figure(result, 'multitask')} with its own labels."
    )


def _more_labels(result: "Comparison") -> str:
    opening = (
        "More labels would probably help"
        if _sign(result, HALF) > 0
        else "It is not clear that more labels would help"
    )
    return f"{opening}: with all of them, and with half, the model has {_both(result, HALF)}."
