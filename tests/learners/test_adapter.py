"""MultitaskAdapter, on pairs that differ mostly along a few directions."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import ndcg_score
from sklearn.preprocessing import normalize

import mtml
from mtml import MultitaskAdapter
from mtml.compute.rows import join_units
from mtml.exceptions import MissingTasksError, NoGainWarning, UnknownTaskError
from mtml.learners.adapter import training
from mtml.learners.adapter.held_out import Trial, folds, ndcg


def make_pairs(n_tasks=3, size=60, width=24, seed=10, alike=False):
    """Each task is noisy along three directions: its own, or the same for all."""
    rng, tasks = np.random.default_rng(seed), np.repeat(np.arange(n_tasks), size)
    noise = np.where(np.arange(width) // 3 == (0 * tasks if alike else tasks)[:, None], 4, 0.4)
    meaning = rng.normal(size=noise.shape)
    Q, D = (normalize(meaning + noise * rng.normal(size=noise.shape)) for _ in range(2))
    return Q, D, tasks


def similarities(model, Q, D, tasks):
    return model.transform_queries(Q, tasks=tasks) @ model.transform_documents(D, tasks=tasks).T


def recall(scores, tasks):
    best = np.where(tasks[:, None] == tasks, scores, -np.inf).argmax(axis=1)
    return np.mean(best == np.arange(len(tasks)))


def fitted(**options):
    Q, D, tasks = make_pairs()
    return MultitaskAdapter(**options).fit(Q, D, tasks=tasks)


@pytest.mark.parametrize(("query_only", "least"), [(False, 0.5), (True, 0.15)])
def test_it_beats_cosine_on_new_pairs(query_only, least):
    model, (Q, D, tasks) = fitted(query_only=query_only), make_pairs(seed=11)
    assert recall(similarities(model, Q, D, tasks), tasks) > recall(Q @ D.T, tasks) + least
    assert model.gain_ > least
    assert mtml.describe(model)["gain"] == model.gain_


def test_many_tiny_tasks_teach_an_unknown_one():
    Q, D, tasks = make_pairs(30, 4, alike=True)
    model = MultitaskAdapter(handle_unknown="shared").fit(Q, D, tasks=tasks)
    Q, D, tasks = make_pairs(1, 100, seed=11)
    assert recall(similarities(model, Q, D, "new"), tasks) > recall(Q @ D.T, tasks) + 0.5


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_the_scale_of_the_vectors_does_not_matter(scale):
    Q, D, tasks = make_pairs()
    Q, D = Q.astype(np.float32), D.astype(np.float32)
    plain, scaled = (MultitaskAdapter().fit(Q * s, D * s, tasks=tasks) for s in (1, scale))
    np.testing.assert_allclose(
        similarities(scaled, Q * scale, D * scale, tasks), similarities(plain, Q, D, tasks)
    )


def test_a_small_tasks_basis_saves_memory_and_changes_nothing(monkeypatch, tmp_path):
    Q, D, tasks = make_pairs(3, 12, width=120)
    Q[:, 12:] *= 0.3
    D[:, 12:] *= 0.3
    models = {"thin": MultitaskAdapter().fit(Q, D, tasks=tasks)}
    monkeypatch.setattr(training._Fold, "basis", lambda *_: None)
    models["dense"] = MultitaskAdapter().fit(Q, D, tasks=tasks)
    for name, model in models.items():
        mtml.save(model, tmp_path / name)
    assert (tmp_path / "thin").stat().st_size < 0.7 * (tmp_path / "dense").stat().st_size
    np.testing.assert_allclose(*(similarities(m, Q, D, tasks) for m in models.values()), atol=1e-4)


def test_wide_embeddings_gain_as_much_and_the_file_grows_linearly(tmp_path):
    (Q, D, tasks), (new_Q, new_D, _) = make_pairs(2, 120), make_pairs(2, 120, seed=11)
    recalls, sizes = [], []
    for width in 500, 1500:
        turn = np.linalg.qr(np.random.default_rng(0).normal(size=(width, 24)))[0].T
        model = MultitaskAdapter().fit(Q @ turn, D @ turn, tasks=tasks)
        recalls.append(recall(similarities(model, new_Q @ turn, new_D @ turn, tasks), tasks))
        mtml.save(model, tmp_path / "wide")
        sizes.append((tmp_path / "wide").stat().st_size)
    assert min(recalls) > recall(new_Q @ new_D.T, tasks) + 0.5
    assert sizes[1] < 3.1 * sizes[0]


def test_query_only_leaves_documents_untouched():
    model, D = fitted(query_only=True), 3 * make_pairs(seed=11)[1].astype(np.float16)
    for tasks in (None, 1):
        mapped = model.transform_documents(D, tasks=tasks)
        assert (mapped.dtype, mapped.tobytes()) == (D.dtype, D.tobytes())
    Q, D, tasks = make_pairs()
    with pytest.warns(mtml.DataWarning, match="inner products"):
        model.fit(Q, D * np.linspace(1, 1.3, len(D))[:, None], tasks=tasks)


@pytest.mark.parametrize("size", [1, 2, 5, 80])
@pytest.mark.parametrize("query_only", [False, True])
def test_with_no_gain_it_warns_and_is_cosine(size, query_only):
    Q, D = (normalize(rows) for rows in np.random.default_rng(10).normal(size=(2, size, 16)))
    with pytest.warns(NoGainWarning):
        model = MultitaskAdapter(query_only=query_only).fit(Q, D)
    assert model.gain_ == 0
    np.testing.assert_allclose(similarities(model, Q, D, None), Q @ D.T, atol=1e-12)


def test_repeated_documents_cannot_fake_a_gain():
    # Each document has its own cluster of queries, which says nothing about any other document.
    rng, answer = np.random.default_rng(10), np.tile(np.arange(20), 8)
    centres, documents = rng.normal(size=(2, 20, 48))
    Q, D = centres[answer] + rng.normal(0, 0.3, (160, 48)), documents[answer]
    with pytest.warns(NoGainWarning, match="hold_out"):
        MultitaskAdapter().fit(Q, D)
    assert MultitaskAdapter(hold_out="queries").fit(Q, D).gain_ > 0.5


@pytest.mark.parametrize("seed", range(10, 15))
def test_folds_never_split_a_document_or_a_group(seed):
    rng = np.random.default_rng(seed)
    documents, groups = rng.integers(400, size=(2, 120))
    marks = folds(join_units(documents, groups), rng.integers(3, size=120), rng)
    assert (np.sum(marks, axis=0) == 1).all()
    for held in marks:
        assert not any(set(key[held]) & set(key[~held]) for key in (documents, groups))


def test_held_out_ndcg_is_scikit_learns():
    (Q, D, _), rows = make_pairs(1, 40), np.arange(40)
    trial = Trial.draw(rows, rows < 15, (rows, rows), np.random.default_rng(10))
    found = ndcg(trial.ranks(Q[trial.queries], D[trial.documents])).mean()
    assert found == pytest.approx(ndcg_score(np.eye(40)[:15], Q[:15] @ D.T, k=10))


def test_updates_and_files_change_no_other_task(tmp_path):
    model, (Q, D, tasks) = fitted(), make_pairs(4, seed=11)
    old, new = tasks < 2, tasks == 3
    before = similarities(model, Q[old], D[old], tasks[old])
    model.add_task(Q[new], D[new], task="newcomer").add_task(task="empty").remove_task(2)
    mtml.save(model, tmp_path / "a.mtml")
    model = mtml.load(tmp_path / "a.mtml")
    assert model.tasks_.tolist() == [0, 1, "newcomer", "empty"]
    np.testing.assert_array_equal(similarities(model, Q[old], D[old], tasks[old]), before)
    Q, D, tasks = (values[new] for values in make_pairs(4, seed=12))
    own, shared = (recall(similarities(model, Q, D, t), tasks) for t in ("newcomer", "empty"))
    assert own > shared + 0.4


def test_a_task_column_gives_the_same_maps():
    Q, D, tasks = make_pairs()
    queries, documents = (
        pd.DataFrame(rows).add_prefix(name).assign(tenant=tasks)
        for rows, name in ((Q, "q"), (D, "d"))
    )
    model = MultitaskAdapter(task_column="tenant").fit(queries, documents)
    np.testing.assert_allclose(
        similarities(model, queries, documents, None),
        similarities(fitted(), Q, D, tasks),
        atol=1e-5,
    )
    with pytest.raises(ValueError, match="task columns"):
        model.fit(queries, documents.assign(tenant=tasks[::-1]))


def test_task_weight_decides_who_shapes_the_shared_map():
    (Q, D, kinds), (new_Q, new_D, _) = make_pairs(2), make_pairs(1, seed=11)
    tasks, found = np.arange(120) // 15, []
    for weight in (100, 0.01):
        model = MultitaskAdapter(task_weight=dict.fromkeys(tasks[kinds == 0], weight))
        model.fit(Q, D, tasks=tasks).add_task(task=99)
        found.append(recall(similarities(model, new_Q, new_D, 99), np.zeros(60)))
    assert found[0] > found[1] + 0.3


def test_bad_input_is_named_and_leaves_the_model_whole():
    model, (Q, D, tasks) = fitted(), make_pairs()
    before = similarities(model, Q, D, tasks)
    for error, words, call in (
        (MissingTasksError, "3 tasks", lambda: model.transform_queries(Q)),
        (MissingTasksError, "3 tasks", lambda: model.transform_documents(D)),
        (UnknownTaskError, "Unknown task 7", lambda: model.transform_queries(Q, tasks=7)),
        (UnknownTaskError, "Unknown task 7", lambda: model.remove_task(7)),
        (ValueError, "23 features", lambda: model.transform_documents(D[:, 1:], tasks=0)),
        (ValueError, "Row i answers", lambda: model.fit(Q, D[1:])),
        (ValueError, "all zeros", lambda: model.fit(Q, 0 * D)),
        (ValueError, "documents contains NaN", lambda: model.fit(Q, D * np.nan)),
        (ValueError, "already has", lambda: model.add_task(Q, D, task=0)),
        (ValueError, "or neither", lambda: model.add_task(Q, task=5)),
    ):
        with pytest.raises(error, match=words):
            call()
    np.testing.assert_array_equal(similarities(model, Q, D, tasks), before)


@pytest.mark.filterwarnings("ignore::mtml.exceptions.ZeroMetricWarning")
@pytest.mark.parametrize("learner", [mtml.AutoMetric, mtml.MultitaskHingeMetric, mtml.ITML])
def test_other_learners_point_here_when_all_pairs_are_similar(learner):
    Q, D, _ = make_pairs(1, 20, width=6)
    pairs = np.arange(40).reshape(2, 20).T
    with pytest.warns(mtml.DataWarning, match="MultitaskAdapter"):
        learner().fit_constraints(np.r_[Q, D], pairs=pairs, similar=np.ones(20, bool))
