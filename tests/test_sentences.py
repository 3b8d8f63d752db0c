"""Reading only the sentences that match the question."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from conftest import example, sample

import fsqa
from fsqa.answering.decoding import Decoding
from fsqa.answering.windows import NO_ANSWER, cut_windows, fitted_budget
from fsqa.data.writers import squad_document
from fsqa.models.qa.reader import find_answers
from fsqa.params import Windowing

FILLER = " ".join(dict.fromkeys(e.context for e in sample() if e.domain == "recipes"))
PAYMENT = "Zoë paid the invoices in cash."
LONG = f"{FILLER} {PAYMENT} {FILLER}"


@pytest.fixture(scope="module", params=["bert", "roberta"])
def base(request, tiny_base):
    return tiny_base(request.param)


def read(asked, base, budget, **options):
    [windows] = cut_windows([asked], base.tokenizer, Windowing(), budget, **options)
    return windows


def offsets(windows):
    return np.concatenate([window.offsets for window in windows]).tolist()


def labelled_text(windows, context):
    return [
        context[slice(*w.characters(context, *w.label))] for w in windows if w.label != NO_ANSWER
    ]


def test_the_matching_sentence_is_found_by_its_stems(base):
    asked = example("How was the invoice settled?", LONG, "in cash")
    assert len(read(asked, base, None)) > 2
    [window] = read(asked, base, 80)
    assert len(window.offsets) <= 80
    assert labelled_text([window], LONG) == ["in cash"]


def test_a_passage_within_the_budget_is_read_whole(base):
    assert offsets(read(sample()[0], base, 300)) == offsets(read(sample()[0], base, None))


def test_only_training_lets_the_answer_choose_the_sentences(base):
    asked = example("How long is the dough baked?", LONG, "in cash")
    scored = read(asked, base, 60)
    assert offsets(scored) == offsets(read(replace(asked, answers=(), spans=()), base, 60))
    assert labelled_text(scored, LONG) == []
    assert labelled_text(read(asked, base, 60, training=True), LONG) == ["in cash"]


def test_an_answer_never_spans_text_that_was_left_out(base):
    asked = [replace(e, context=LONG, spans=()) for e in sample()[::7]]
    windows = cut_windows(asked, base.tokenizer, Windowing(), 60)
    longest_wins = Decoding(tuple(np.arange(60.0) * 100))
    tokens = base.tokenizer.encode([LONG])[LONG].offsets
    tokens = tokens[tokens[:, 0] < tokens[:, 1]]
    assert any(window.to_gap[0] < len(window.offsets) - 1 for [window] in windows)
    for answer, own in zip(
        find_answers(base.reader, asked, windows, longest_wins), windows, strict=True
    ):
        inside = tokens[(tokens[:, 0] >= answer.start) & (tokens[:, 1] <= answer.end)].tolist()
        assert inside and all(token in offsets(own) for token in inside)


@pytest.mark.parametrize("text", ["word " * 2000, "水は百度で沸く。" * 300, "?! " * 900])
def test_any_text_is_cut_to_the_budget(base, text):
    [window] = read(fsqa.Example("What?", text), base, 100)
    assert 0 < len(window.offsets) <= 100


def test_the_budget_grows_only_where_that_finds_more_answers(base):
    settings, passage = Windowing(max_length=64, overlap=16), "It was so. " * 60
    late = "It was so. " * 12 + "It was Oslo. " + passage
    budgets = [
        fitted_budget([example(question, late, "Oslo")], base.tokenizer, settings)
        for question in ("Why Oslo?", "Which city?")
    ]
    assert budgets[0] == 40 < budgets[1]


def test_a_model_keeps_its_budget_and_its_offsets_are_into_the_whole_passage(quick):
    asked = [replace(e, context=f"{e.context} {FILLER}") for e in sample("dev")[::9]]
    Path("long.json").write_text(json.dumps(squad_document(asked)))
    runs = [
        fsqa.train_expert(**quick | {"dev": "long.json", "epochs": 1, "context_budget": budget})
        for budget in (50, "all")
    ]
    answers = [fsqa.predict(run["run_id"], "long.json") for run in runs]
    assert answers[0] != answers[1]
    for run, rows in zip(runs, answers, strict=True):
        found = fsqa.evaluate(run["run_id"], "long.json")["metrics"]["f1"]
        assert found == pytest.approx(run["metrics"]["best/dev/f1"])
        passages = {e.id: e.context for e in asked}
        assert all(passages[r["id"]][r["start"] : r["end"]] == r["answer"] for r in rows)
