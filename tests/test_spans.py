"""Windows, decoding and scores."""

import pytest
import torch
from conftest import example, sample
from hypothesis import given
from hypothesis import strategies as st

from fsqa.data.examples import Example
from fsqa.engine.packing import Pack
from fsqa.params import Windowing
from fsqa.qa.answers import Answer, find_answers
from fsqa.qa.lengths import FLAT, answer_lengths, fitted_prior, usual_limit
from fsqa.qa.scores import best_null_threshold, score_answer
from fsqa.qa.spans import best_spans
from fsqa.qa.windows import NO_ANSWER, cut_windows

SMALL = Windowing(max_length=32, overlap=8)


@pytest.fixture(scope="module", params=["bert", "roberta"])
def base(request, tiny_base):
    return tiny_base(request.param)


@given(st.integers(0, 10**6), st.integers(1, 12), st.integers(1, 15))
def test_the_decoder_equals_brute_force(seed, length, limit):
    generator = torch.Generator().manual_seed(seed)
    logits = torch.randn(5, length, 2, generator=generator)
    bounds = torch.randint(length + 1, (5, 2), generator=generator).sort().values
    prior = torch.randn(limit, generator=generator)
    sums, spans = best_spans(logits, bounds, prior)
    for row, (low, high), total, span in zip(logits, bounds.tolist(), sums, spans, strict=True):
        allowed = [(i, j) for i in range(low, high) for j in range(i, min(i + limit, high))]
        if allowed:
            scored = {(i, j): row[i, 0] + row[j, 1] + prior[j - i] for i, j in allowed}
            assert tuple(span.tolist()) == max(scored, key=scored.get)
        else:
            assert total == -torch.inf


def test_the_answer_is_the_best_span_of_any_window(base):
    examples, prior = sample()[::20], (-1.0, 0.0, -0.5, -2.0)
    windows = cut_windows(examples, base.tokenizer, SMALL)
    assert max(map(len, windows)) > 1
    for answer, group, asked in zip(
        find_answers(base.reader, examples, windows, prior), windows, examples, strict=True
    ):
        spans = []
        for window in group:
            logits = base.reader(Pack([window.tokens], torch.device("cpu")))[0]
            inside = range(window.start, window.start + len(window.offsets))
            pairs = [(i, j) for i in inside for j in inside if 0 <= j - i < 4]
            spans += [
                (
                    logits[i, 0] + logits[j, 1] + prior[j - i],
                    window.characters(asked.context, i, j),
                    logits[:, 0].softmax(0)[i] * logits[:, 1].softmax(0)[j],
                )
                for i, j in pairs
            ]
        _, (start, end), probability = max(spans)
        assert answer.score == pytest.approx(float(probability), rel=1e-3)
        assert answer.text == asked.context[start:end].strip()


@given(st.integers(1, 90), st.integers(1, 60), st.data())
def test_windows_cover_the_passage_and_label_the_answer(base, words, question_words, data):
    at = data.draw(st.integers(0, words - 1))
    context = " ".join("flour rice" if n == at else "the" for n in range(words))
    asked = example("team " * question_words, context, "flour rice")
    [windows] = cut_windows([asked], base.tokenizer, SMALL)
    every = base.tokenizer.encode([context])[context].offsets.tolist()
    assert {tuple(o) for w in windows for o in w.offsets.tolist()} == set(map(tuple, every))
    assert all(len(window.tokens) <= SMALL.max_length for window in windows)
    labelled = {w.characters(context, *w.label) for w in windows if w.label != NO_ANSWER}
    assert labelled == {asked.spans[0]}


@given(st.text(), st.text(max_size=200))
def test_any_text_gives_an_answer_that_is_in_its_passage(base, question, context):
    examples = [Example(question, context)]
    windows = cut_windows(examples, base.tokenizer, SMALL)
    [answer] = find_answers(base.reader, examples, windows, FLAT)
    assert context[answer.start : answer.end] == answer.text
    assert 0 <= answer.score <= 1.0001


def test_a_special_token_in_the_text_stays_text(base):
    separator = base.tokenizer.pretrained.sep_token
    [[window]] = cut_windows([Example("a", f"a {separator} a")], base.tokenizer, Windowing())
    passage = window.tokens.ids[window.start : -1]
    assert base.tokenizer.pretrained.sep_token_id not in passage


@pytest.mark.parametrize(
    ("predicted", "answers", "f1", "em"),
    [
        ("The Cat!", ["cat"], 100, 100),
        ("black cat", ["dog", "a cat"], 200 / 3, 0),
        ("cat cat", ["cat"], 200 / 3, 0),
        ("", ["cat"], 0, 0),
        ("", [""], 100, 100),
        ("cat", [""], 0, 0),
        ("北京市。", ["北京"], 80, 0),
    ],
)
def test_scores(predicted, answers, f1, em):
    assert score_answer(predicted, answers) == (pytest.approx(f1), em)


def test_the_null_threshold_parts_the_unanswerable_from_the_rest():
    examples = [Example("q", "c", answers=(gold,)) for gold in ("", "c", "", "c")]
    answers = [Answer("c", 0, 1, 1, 0, margin) for margin in (1, 5, 2, 4)]
    assert best_null_threshold(examples, answers) == 3


def test_the_answer_limit_follows_long_training_answers(tiny_base):
    tokenizer, long = tiny_base().tokenizer, "rice " * 44 + "rice"
    assert usual_limit(answer_lengths(sample(), tokenizer)) == 30
    assert usual_limit(answer_lengths([example("q", f"the {long}.", long)], tokenizer)) == 45


def test_the_length_prior_favours_the_usual_length_the_more_the_more_it_has_seen():
    few, many = (fitted_prior([2] * count, 30) for count in (3, 100))
    assert few[1] == many[1] == 0
    assert -5 < many[20] < few[20] < few[4] < 0
    assert fitted_prior([], 30) == FLAT
