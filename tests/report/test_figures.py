import numpy as np
import pytest
from matplotlib.figure import Figure

import mtml
from tests.support import LEARNERS, as_frame, assert_close, fit, split


@pytest.fixture
def ax():
    return Figure().subplots()


def labels(ax):
    ax.figure.draw_without_rendering()
    return [label.get_text() for label in ax.get_yticklabels()]


def test_gains_are_sorted_and_names_are_not_interpreted(ax):
    X, y, tasks = split(n_tasks=3)[0]
    result = mtml.compare(
        X, y, tasks=np.array([r"$\bad$", "b", "c"])[tasks], learner=mtml.MultitaskLDA()
    )
    assert mtml.plot.gains(result, ax=ax) is ax
    assert_close(
        ax.collections[1].get_offsets()[:, 0],
        np.sort(100 * result.to_frame()["gain over separate"][:3]),
    )
    assert r"\$\bad\$" in labels(ax)


def test_importance_and_similarity_follow_the_planted_metrics(ax):
    rows = split(n_tasks=4, n_clusters=2)[0]
    table = as_frame(rows)
    metric = mtml.MultitaskBoostMetric(task_column="site").fit(table, rows.y)
    assert set(
        labels(mtml.plot.feature_importance(metric, table, task="site 1", top=2, ax=ax))
    ) == {"x2", "x3"}
    order = labels(mtml.plot.task_similarity(metric, table, ax=Figure().subplots()))
    assert {name[:6] for name in order[:2]} in ({"site 0", "site 2"}, {"site 1", "site 3"})


@pytest.mark.parametrize("rank", [1, 3])
def test_embedding_shows_one_tasks_rows(rank):
    rows = split()[0]
    metric = fit(mtml.MultitaskBoostMetric(n_components=rank), rows)
    axes = mtml.plot.embedding(
        metric, rows.X, rows.y, task=1, tasks=rows.tasks, axes=Figure().subplots(2)
    )
    assert [[len(dots.get_offsets()) for dots in ax.collections] for ax in axes] == [
        [0, 20, 20, 20]
    ] * 2


def test_learning_curve_and_traces(ax):
    rows = split()[0]
    mtml.plot.learning_curve(rows.X, rows.y, tasks=rows.tasks, learner=mtml.MultitaskLDA(), ax=ax)
    assert [line.get_xdata().tolist() for line in ax.lines] == [[15, 30, 60]] * 4
    model = fit(
        mtml.BayesianMultitaskMetric(**LEARNERS["bayes"].get_params() | {"n_chains": 2}), rows
    )
    assert len(mtml.plot.traces(model, ax=Figure().subplots()).lines) == 2
    with pytest.raises(ValueError, match="has chains"):
        mtml.plot.traces(mtml.Euclidean())
