"""Models that take raw text, by TF-IDF or by a sentence encoder."""

import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mtml
from mtml.columns import embeddings

TOPICS = {"billing": ["invoice", "refund", "charge"], "access": ["password", "login", "locked"]}
FILLER = ["please", "help", "today", "with", "our", "again", "thanks", "urgent", "team", "still"]


def make_tickets(size, seed):
    rng = np.random.default_rng(seed)
    y = rng.choice(list(TOPICS), size)
    texts = [" ".join([*rng.choice(FILLER, 4), *rng.choice(TOPICS[it], 2)]) for it in y]
    return pd.DataFrame({"ticket": texts, "customer": rng.choice(["a", "b"], size)}), y


X, Y = make_tickets(60, 0)
NEW, TRUTH = make_tickets(20, 1)
MODELS = {
    "automatic": lambda: mtml.AutoClassifier(task_column="customer"),
    "neighbours": lambda: mtml.MultitaskKNeighborsClassifier(
        mtml.Euclidean(), task_column="customer", encoder=mtml.TableEncoder()
    ),
}


def reloaded(model, folder):
    mtml.save(model, folder / "model.mtml")
    return mtml.load(folder / "model.mtml")


@pytest.mark.parametrize("kind", MODELS)
def test_a_text_and_a_task_are_enough(kind, tmp_path):
    model = MODELS[kind]().fit(X, Y)
    assert model.score(NEW, TRUTH) >= 0.9
    assert_array_equal(reloaded(model, tmp_path).predict(NEW), model.predict(NEW))
    model.add_rows(NEW, TRUTH).add_task(NEW[["ticket"]], TRUTH, task="c")
    assert model.score(NEW.assign(customer="c"), TRUTH) >= 0.9


@pytest.mark.parametrize("kind", MODELS)
def test_erasure_forgets_the_words_of_the_rows(kind, tmp_path):
    def likeness(model):
        asked = pd.DataFrame({"ticket": ["zyzzx", "zyzzx qwvkj", "qwvkj"]})
        first, both, unseen = model.encoder_.transform(asked)
        return both @ first / (first @ first), both @ unseen / (unseen @ unseen)

    secret = X.assign(ticket=X.ticket.where(X.index >= 9, X.ticket + " zyzzx"))
    model = MODELS[kind]().fit(secret, Y)
    known, before = likeness(model), model.encoder_.transform(secret[9:])
    erased = reloaded(model.remove_rows(range(9)), tmp_path)
    assert known[0] < 0.8 * known[1]
    assert_allclose(*likeness(erased), rtol=0.05)  # it weighs as a word that was never seen
    assert_array_equal(erased.encoder_.transform(secret[9:]), before)


def test_explain_and_compare_take_text():
    assert MODELS["automatic"]().fit(X, Y).explain(NEW[:1])["columns"][0] == ["ticket"]
    gappy = X.assign(ticket=X.ticket.mask(X.index < 2))
    assert "'ticket'" in mtml.compare(gappy, Y, task_column="customer", cv=2).to_json()


@pytest.fixture
def loads(monkeypatch):
    """Stand in for sentence-transformers, and give the options of each model that is loaded."""
    calls = []

    def encode(texts, **options):
        found = np.array([[word in it for word in [*FILLER, *TOPICS["access"]]] for it in texts])
        return found / np.linalg.norm(found, axis=1, keepdims=True).clip(min=1)

    def load(name, **options):
        calls.append(options)
        if name != "stub":
            raise OSError("No such model")
        return SimpleNamespace(encode=encode)

    module = SimpleNamespace(SentenceTransformer=load)
    monkeypatch.setitem(sys.modules, "sentence_transformers", module)
    monkeypatch.setattr(embeddings, "_MODELS", {})
    return calls


def test_only_a_fit_may_download_a_text_encoder(loads, monkeypatch, tmp_path):
    model = mtml.AutoClassifier(task_column="customer", text_encoder="stub").fit(X, Y)
    assert model.encoder_.transform(NEW).shape == (20, 13)
    expected = model.predict_proba(NEW)
    monkeypatch.setattr(embeddings, "_MODELS", {})  # as in a new process
    loaded = reloaded(model, tmp_path)
    assert len(loads) == 1
    assert_allclose(loaded.predict_proba(NEW), expected, atol=1e-6)
    assert loads[1:] == [{"local_files_only": True, "trust_remote_code": False}]
    loaded.encoder_.set_params(text_encoder="gone")
    with pytest.raises(ValueError, match=r"SentenceTransformer\('gone'\)"):
        loaded.predict(NEW)


def test_a_text_encoder_that_cannot_be_had_is_named(loads, monkeypatch):
    with pytest.raises(ValueError, match=r"'other'.*No such model"):
        mtml.TableEncoder(text_encoder="other").fit(X)
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(ImportError, match="pip install"):
        mtml.TableEncoder(text_encoder="stub").fit(X)


@pytest.mark.embeddings
def test_a_sentence_encoder_knows_words_that_the_fit_never_saw(monkeypatch, tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = mtml.AutoClassifier(task_column="customer", text_encoder=name).fit(X, Y)
    monkeypatch.setattr(embeddings, "_MODELS", {})
    new = pd.DataFrame({"ticket": ["I want my money back", "I cannot sign in"], "customer": "a"})
    assert reloaded(model, tmp_path).predict(new).tolist() == ["billing", "access"]
    assert_allclose(np.linalg.norm(model.encoder_.transform(new), axis=1), 1, atol=1e-5)
