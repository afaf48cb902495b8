"""Intents, and pairs of a question and its answer, as sentence embeddings."""

from functools import cache
from itertools import islice
from pathlib import PurePosixPath
from xml.etree import ElementTree

import numpy as np
import pandas as pd

ENCODER, MOST_TOKENS = "sentence-transformers/all-MiniLM-L6-v2", 64
SEED = 0
HWU_FOLD = (
    "CrossValidation/autoGeneFromRealAnno/autoGene_2018_03_22-13_01_25_169/"
    "CrossValidation/KFold_1/trainset/"
)
HWU_TASKS = {
    "chat": ["general"],
    "errands": ["cooking", "qa", "takeaway", "transport"],
    "home": ["audio", "iot"],
    "media": ["music", "play", "recommendation"],
    "messages": ["email", "news", "social", "weather"],
    "planner": ["alarm", "calendar", "datetime", "lists"],
}
MEDQUAD_PAIRS = 280  # the most from one site


@cache
def encoder():
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(ENCODER)
    model.max_seq_length = MOST_TOKENS
    return model


def embed(texts):
    return encoder().encode(list(texts), normalize_embeddings=True).astype(np.float16)


def tokens(text):
    """Return as much of a text as the encoder reads."""
    return tuple(encoder().tokenizer.encode(text, truncation=True, max_length=MOST_TOKENS))


def coded(values, codes_key, names_key):
    """Return each value's place among the sorted names, or -1 if it is missing, and the names."""
    codes, names = pd.factorize(values, sort=True)
    return {codes_key: codes.astype(np.int16), names_key: np.array(list(names))}


def shuffled(count):
    return np.random.default_rng(SEED).permutation(count)


def draw(rows, most):
    """Keep up to `most` random rows of each intent, with no text twice."""
    rows = rows.iloc[shuffled(len(rows))]
    return rows[~rows.text.str.lower().str.strip().duplicated()].groupby("intent").head(most)


def intent_arrays(rows):
    labels = coded(rows.intent, "y", "intent_names") | coded(rows.task, "tasks", "task_names")
    return {"X": embed(rows.text)} | labels


def distinct(pairs):
    """Yield the pairs whose question and answer are both new to the encoder."""
    questions, answers = set(), set()
    for pair in pairs:
        question, answer = tokens(pair["question"]), tokens(pair["answer"])
        if question not in questions and answer not in answers:
            questions.add(question)
            answers.add(answer)
            yield pair


def pair_arrays(pairs):
    labels = coded(pairs.task, "tasks", "task_names")
    labels["topics"] = pd.factorize(pairs.topic, sort=True)[0].astype(np.int16)
    return {"questions": embed(pairs.question), "answers": embed(pairs.answer)} | labels


def hint3(source):
    repository, path = source("hellohaptik/HINT3"), "dataset/v2/{part}/{bot}_{part}.csv"
    # No cell is empty: "?" is one of the queries.
    rows = pd.concat(
        repository.csv(path.format(part=part, bot=bot), na_filter=False).assign(task=bot, part=part)
        for bot in ("curekart", "powerplay11", "sofmattress")
        for part in ("train", "test")
    )
    intents = (rows.task + "/" + rows.label).mask(rows.label == "NO_NODES_DETECTED")
    arrays = intent_arrays(rows.assign(text=rows.sentence, intent=intents))
    return arrays | {"is_test": (rows.part == "test").to_numpy()}


def hwu64(source):
    repository = source("xliuhw/NLU-Evaluation-Data")
    rows = pd.concat(
        repository.csv(path, sep=";").assign(intent=PurePosixPath(path).stem)
        for path in repository.paths(HWU_FOLD)
    )
    task_of = {scenario: task for task, scenarios in HWU_TASKS.items() for scenario in scenarios}
    rows = rows.assign(text=rows.answer_from_anno, task=rows.scenario.map(task_of))
    return intent_arrays(draw(rows, 50))


def banking77(source):
    rows = source("PolyAI-LDN/task-specific-datasets").csv("banking_data/train.csv")
    runs = pd.factorize(rows.category.str.lower(), sort=True)[0] // 11
    rows = rows.assign(intent=rows.category, task=[f"bank{run}" for run in runs])
    return intent_arrays(draw(rows, 45))


def answered_questions(repository, paths):
    """Yield the questions of MedQuAD's pages that have an answer."""
    for path, file in zip(paths, repository.files(paths), strict=True):
        page = ElementTree.parse(file)
        topic = page.findtext("Focus", "").strip().lower() or path
        for pair in page.iter("QAPair"):
            question, answer = pair.find("Question"), pair.findtext("Answer", "")
            if answer.strip():
                kind = question.get("qtype")
                yield {"question": question.text, "answer": answer, "topic": topic, "kind": kind}


def medquad(source):
    repository, pairs = source("abachaa/MedQuAD"), []
    for number in range(1, 10):  # the answers of sites 10 to 12 are not in the repository
        paths = repository.paths(f"{number}_")
        pages = [paths[place] for place in shuffled(len(paths))]
        kept = islice(distinct(answered_questions(repository, pages)), MEDQUAD_PAIRS)
        pairs += [pair | {"task": paths[0].split("_")[1]} for pair in kept]
    pairs = pd.DataFrame(pairs)
    return pair_arrays(pairs) | coded(pairs.kind, "kinds", "kind_names")


def covidfaq(source):
    rows = source("deepset-ai/COVID-QA").csv("data/faqs/faq_covidbert.csv")
    pairs = pd.DataFrame(distinct(rows.to_dict("records")))
    return pair_arrays(pairs.assign(task="covid", topic=pairs.index))


CONVERTERS = [hint3, hwu64, banking77, medquad, covidfaq]
