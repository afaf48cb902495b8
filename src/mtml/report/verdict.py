"""Answer, in plain sentences, the questions that a comparison can settle.

A claim is the sign of one gain's interval, and is followed by the figures of that same measure.
"""

from typing import TYPE_CHECKING

from mtml.columns.checks.findings import Finding
from mtml.core.text import quote
from mtml.report.scores import (
    GAIN,
    HALF,
    NEW_TASK,
    ORDINARY,
    amount,
    name_loss,
    name_score,
    other_measures,
    saving,
    write_gain,
    write_loss,
)

if TYPE_CHECKING:
    from mtml.report.comparison import Comparison

_GUESSING, _SHARING = "Is the model better than guessing?", "Did sharing help?"
_OPENINGS = {True: "Sharing helps", False: "Sharing hurts", None: "Sharing has no clear effect"}
_RELATIONS = {1: "better than", 0: "not clearly different from", -1: "worse than"}
_RIVALS = ORDINARY | {
    "separate": "learning each task alone",
    "pooled": "one model for all tasks",
    "Euclidean": "the same model with no learned metric",
}
_PIPELINE = (
    "from sklearn import {module}, pipeline, preprocessing; pipeline.make_pipeline("
    "mtml.TableEncoder(), preprocessing.StandardScaler(), {module}.{model}).fit(X, y)"
)


def headline(result: "Comparison") -> str:
    """Return the main finding in a few words."""
    if result.beats_guessing is False:
        relation = "Worse" if _sign(result, "guessing") < 0 else "Not clearly better"
        winner = _find_winner(result)
        return f"{relation} than guessing" + (f", unlike {_RIVALS[winner]}" if winner else "")
    if result.loss is None:
        return _OPENINGS[result.sharing_helps]
    if winner := _find_winner(result):
        return f"Better than guessing, but worse than {_RIVALS[winner]}"
    rival, text = best_rival(result), "Better than guessing"
    if rival is not None and _sign(result, rival) > 0:
        text += f", and than the best ordinary rival, {_RIVALS[rival]}"
    elif rival is not None:
        text += f", but not clearly better than {_RIVALS[rival]}"
    return f"{text}. Sharing helps" if result.sharing_helps and _can_stand_alone(result) else text


def answers(result: "Comparison") -> dict[str, str]:
    """Return each question with its answer. A model that only guesses gets no further claim."""
    if result.beats_guessing is False:
        return {_GUESSING: _no_better(result)} | _advise(result)
    if result.loss is None:
        found = {_SHARING: _metric_sharing(result)}
        return found | ({_GUESSING: _guessing(result)} if result.beats_guessing else {})
    return {
        _GUESSING: _guessing(result),
        "Is it better than ordinary methods?": " ".join(
            f"It is {_RELATIONS[_sign(result, it)]} {_RIVALS[it]}: {_gain(result, it)}."
            for it in _rank(result, ORDINARY)
        ),
        _SHARING: _model_sharing(result),
        **_new_task(result),
        **_more_labels(result),
        **_advise(result),
    }


def sampling(result: "Comparison") -> str:
    """Say how much of the table was used, or nothing if all of it was."""
    said = []
    if result.used_rows < result.total_rows:
        said.append(f"Only {result.used_rows:,} of {result.total_rows:,} rows were used.")
    if result.sampled:
        flag = f"--max-rows {result.total_rows}"
        said.append(f"To turn sampling off, give `{flag}`, or `max_rows=None` in Python.")
    if len(result.n_rows) < result.total_tasks:
        said.append(f"Only {len(result.n_rows):,} of {result.total_tasks:,} tasks were scored.")
    return " ".join(said)


def scope(result: "Comparison") -> str:
    """Say which rows the figures speak for, and how they were held out."""
    if result.time_column is not None:
        how = (
            f"in order of {result.time_column!r}: {len(result.periods)} period(s) from "
            f"{result.periods[0][0]} to {result.periods[-1][1]}, each predicted from earlier rows "
            "and from its own columns. Leave out any column that will not be known ahead. For "
            "random folds, give `--no-time`, or `time_column=None` in Python"
        )
    elif result.splitter is not None:
        how = f"by {result.splitter}, in {result.cv} folds"
    else:
        how = f"at random, by {result.cv}-fold cross-validation"
    return (
        f"{sampling(result)} The figures are for {sum(result.n_rows.values()):,} rows of "
        f"{len(result.n_rows):,} tasks, held out {how}."
    ).lstrip()


def list_findings(result: "Comparison") -> list[str]:
    """Return a line for each kind of finding."""
    kinds: dict[str, list[Finding]] = {}
    for finding in result.findings:
        kinds.setdefault(finding.kind, []).append(finding)
    lines = []
    for first, *others in kinds.values():
        columns = dict.fromkeys(c for it in others for c in it.facts.get("columns", [it.column]))
        columns.pop(None, None)
        where = f", in {quote(columns)}" if columns else ""
        more = f" Found {len(others)} more time(s){where}." if others else ""
        lines.append(first.message + more)
    return lines


def best_rival(result: "Comparison") -> str | None:
    """Return the ordinary method that the model has the least clear lead over."""
    return min(_rank(result, ORDINARY), key=lambda it: _sign(result, it), default=None)


def _rank(result: "Comparison", methods: dict[str, str]) -> list[str]:
    """Return those of some methods that were tried, best first."""
    figures, order = (result.losses, 1) if result.losses else (result.overall, -1)
    return sorted((it for it in methods if it in figures), key=lambda it: order * figures[it].value)


def _find_winner(result: "Comparison") -> str | None:
    """Return the best rival that clearly beats the model, or beats guessing where it does not."""
    ranked = _rank(result, _RIVALS)
    if result.beats_guessing is False:
        return next((it for it in ranked if it in (result.better_than_guessing or ())), None)
    return next((it for it in ranked if _sign(result, it) < 0), None)


def _can_stand_alone(result: "Comparison") -> bool:
    """Say whether separate learning is a rival worth beating."""
    return result.losses["separate"].value < result.losses["guessing"].value


def _sign(result: "Comparison", rival: str) -> int:
    """Return 1 if the model clearly beats a rival, -1 if it clearly loses, and otherwise 0."""
    gain = (result.losses or result.overall).get(f"gain over {rival}")
    return 0 if gain is None else (gain.low > 0) - (gain.high < 0)


def _both(result: "Comparison", rival: str, method: str = "multitask", score: bool = False) -> str:
    """Set two methods' losses, or scores, side by side, with the digits that tell them apart."""
    score = score or result.loss is None
    for extra in range(3):
        ours, theirs = (
            f"{result.overall[it].value:.{1 + extra}%}"
            if score
            else write_loss(result, result.losses[it].value, extra)
            for it in (method, rival)
        )
        if ours != theirs:
            break
    return f"{name_score(result) if score else name_loss(result)} {ours} against {theirs}"


def _gain(result: "Comparison", rival: str) -> str:
    """Quote the model's figure beside a rival's, and the interval that the claim rests on."""
    if result.loss is None:
        return _both(result, rival)
    value, low, high = write_gain(saving(result, result.losses, rival))
    return f"{_both(result, rival)}, a gain of {value}% (95% interval {low}% to {high}%)"


def _subject(result: "Comparison") -> str:
    return "The model" if result.outcome is None else f"The model of {result.outcome!r}"


def _guessing(result: "Comparison") -> str:
    opening = f"{_subject(result)} is better than guessing"
    by_score = _both(result, "guessing", score=True)
    if _sign(result, "guessing") <= 0:  # the score alone showed it
        text = f"{opening} by {by_score}"
        return f"{text}, though not by {_gain(result, 'guessing')}." if result.loss else f"{text}."
    text = f"{opening}: {_gain(result, 'guessing')}."
    for name, found in other_measures(result).items():
        ours, theirs = (found[it].value for it in ("multitask", "guessing"))
        how = f"By {name}, it has" if ours < theirs else f"But it is no better by {name}:"
        text += f" {how} {amount(ours)} against {amount(theirs)}."
    if result.loss != "log loss":
        return text
    if result.overall["multitask"].value > result.overall["guessing"].value:
        return f"{text} It has {by_score}."
    return f"{text} The gain is in its probabilities, not in {by_score}."


def _no_better(result: "Comparison") -> str:
    relation = "worse" if _sign(result, "guessing") < 0 else "not clearly better"
    text = f"{_subject(result)} is {relation} than guessing: {_gain(result, 'guessing')}."
    if winner := _find_winner(result):
        figures = _both(result, "guessing", winner)
        return f"{text} Yet {_RIVALS[winner]} does beat guessing: {figures}.{_hurt(result, '')}"
    return (
        f"{text} No other method clearly beats guessing. The columns may say little about the "
        "label, or the rows may be too few."
    )


def _hurt(result: "Comparison", otherwise: str = " No task is clearly hurt.") -> str:
    hurt = quote(result.hurt_tasks, len(result.hurt_tasks))
    return f" Sharing clearly hurts {hurt}." if hurt else otherwise


def _tasks(result: "Comparison") -> str:
    helped = f" Allowing for the number of tasks, it clearly helps {quote(result.helped_tasks)}."
    alone = " No task, taken by itself, is clearly hurt."
    return (helped if result.helped_tasks else "") + _hurt(result, alone)


def _metric_sharing(result: "Comparison") -> str:
    value, low, high = (100 * end for end in result.overall[GAIN])
    text = (
        f"{_OPENINGS[result.sharing_helps]}: learning the tasks together changes "
        f"{name_score(result)} by {value:+z.1f} points against learning each alone (95% interval "
        f"{low:+.1f} to {high:+.1f}).{_tasks(result)}"
    )
    for rival, name in (("pooled", "One pooled metric"), ("Euclidean", "Euclidean distance")):
        outcome = {1: "does worse", 0: "is not clearly different", -1: "does better"}
        change = -100 * result.overall[f"gain over {rival}"].value
        text += f" {name} {outcome[_sign(result, rival)]} ({change:+z.1f})."
    return text


def _model_sharing(result: "Comparison") -> str:
    text = f"{_OPENINGS[result.sharing_helps]}: together and alone, the tasks have "
    if _can_stand_alone(result) or not result.sharing_helps:
        text += f"{_gain(result, 'separate')}."
    else:  # a percentage of so weak a rival would flatter
        text += (
            f"{_both(result, 'separate')}. But alone they do no better than guessing "
            f"({_both(result, 'guessing', 'separate')}), so the gain over guessing is the one to "
            "quote."
        )
    text += _tasks(result)
    for rival in ("pooled", "Euclidean"):
        if (sign := _sign(result, rival)) < 0 or rival == "pooled":
            text += f" The model is {_RELATIONS[sign]} {_RIVALS[rival]}: {_gain(result, rival)}."
    return text


def _new_task(result: "Comparison") -> dict[str, str]:
    if NEW_TASK not in result.losses:
        return {}
    opening = {
        1: "A new task with no labels would fare worse than these",
        0: "These rows cannot tell whether a new task with no labels would fare worse than these",
        -1: "A task is predicted better from the others alone than with its own labels",
    }
    text = (
        f"{opening[_sign(result, NEW_TASK)]}: with its own labels and without, a task has "
        f"{_gain(result, NEW_TASK)}."
    )
    if result.losses[NEW_TASK].value >= result.losses["guessing"].value:
        figures = _both(result, "guessing", NEW_TASK)
        text += f" Without, it does no better than a guess from its own labels: {figures}."
    return {"How would a new task with no labels fare?": text}


def _more_labels(result: "Comparison") -> dict[str, str]:
    if HALF not in result.losses:
        return {}
    opening = {
        1: "More labels would probably help",
        0: "It is not clear that more labels would help",
        -1: "More labels did harm here",
    }
    return {
        "Would more labels help?": f"{opening[_sign(result, HALF)]}: with all of them and with "
        f"half, the model has {_gain(result, HALF)}."
    }


def _advise(result: "Comparison") -> dict[str, str]:
    """Give the code that fits a rival which won. Repeating a past value needs none."""
    kind = "Regressor" if result.loss == "squared error" else "Classifier"
    linear = "RidgeCV()" if kind == "Regressor" else "LogisticRegression(max_iter=5000)"
    commands: dict[str | None, str] = {
        "linear": _PIPELINE.format(module="linear_model", model=linear),
        "trees": _PIPELINE.format(module="ensemble", model=f"ExtraTrees{kind}()"),
        "separate": f"{{t: mtml.Auto{kind}().fit(X[tasks == t], y[tasks == t]) "
        "for t in set(tasks)}",
        "pooled": f"mtml.Auto{kind}().fit(X, y)",
        "Euclidean": f"mtml.Auto{kind}(metric=mtml.Euclidean()).fit(X, y, tasks=tasks)",
    }
    winner = _find_winner(result)
    if result.loss is None or winner is None or winner not in commands:
        return {}
    table = "with the task as a column of text" if winner in ORDINARY else "without the task column"
    text = (
        f"To fit {_RIVALS[winner]} in Python, where X is the table {table}: `{commands[winner]}`."
    )
    flag = " Or give mtml fit --set metric=euclidean." if winner == "Euclidean" else ""
    return {"What could be used instead?": text + flag}
