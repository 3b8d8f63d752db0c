"""Windows, decoding and scores."""

import math

import numpy as np
import pytest
import torch
from conftest import example, sample
from hypothesis import given
from hypothesis import strategies as st

from fsqa.answering.decoding import FLAT, Answer, Decoding, Opinion, decode
from fsqa.answering.spans import span_sums, top_spans
from fsqa.answering.windows import NO_ANSWER, Window, cut_windows
from fsqa.data.examples import Example
from fsqa.engine.packing import Pack
from fsqa.models.qa.lengths import answer_lengths, fitted_prior, usual_limit
from fsqa.models.qa.reader import find_answers
from fsqa.models.qa.scores import best_null_threshold, score_answer
from fsqa.params import Windowing

SMALL = Windowing(max_length=32, overlap=8)


@pytest.fixture(scope="module", params=["bert", "roberta"])
def base(request, tiny_base):
    return tiny_base(request.param)


@given(st.integers(0, 10**6), st.integers(1, 12), st.integers(1, 15))
def test_the_decoder_equals_brute_force(seed, length, limit):
    rng = np.random.default_rng(seed)
    logits, prior = rng.normal(size=(length, 2)).astype("f"), rng.normal(size=limit).astype("f")
    fewest, most, tokens = (
        rng.integers(3, size=length),
        rng.integers(length, size=length),
        np.arange(length),
    )
    window = Window(None, 0, np.column_stack([tokens, tokens + 1]), NO_ANSWER, fewest, most)
    found = top_spans([window], [span_sums(logits, fewest, most, prior)], 4, -math.inf)
    spans = ((i, j) for i in range(length) for j in range(i, min(i + limit, length)))
    allowed = [[i, j] for i, j in spans if fewest[i] <= j - i <= most[i]]
    allowed.sort(key=lambda s: -(logits[s[0], 0] + logits[s[1], 1] + prior[s[1] - s[0]]))
    assert found.places[:, 1:].tolist() == allowed[:4]


def test_the_answer_is_the_best_span_of_any_window(base):
    examples, prior = sample()[::20], (-1.0, 0.0, -0.5, -2.0)
    windows = cut_windows(examples, base.tokenizer, SMALL)
    assert max(map(len, windows)) > 1
    for answer, group, asked in zip(
        find_answers(base.reader, examples, windows, Decoding(prior, answer_spans="tokens")),
        windows,
        examples,
        strict=True,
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


def test_the_expected_f1_decoder_equals_brute_force(base):
    examples, decoding = sample()[::20], Decoding((-1.0, 0.0, -0.5), "expected_f1", "tokens")
    windows = cut_windows(examples, base.tokenizer, SMALL)
    answers = find_answers(base.reader, examples, windows, decoding)
    for answer, group, asked in zip(answers, windows, examples, strict=True):
        odds = {}
        for window in group:
            logits = base.reader(Pack([window.tokens], torch.device("cpu")))[0]
            inside = range(window.start, window.start + len(window.offsets))
            for i, j in ((i, j) for i in inside for j in inside if 0 <= j - i < 3):
                total = logits[i, 0] + logits[j, 1] + decoding.length_prior[j - i]
                span = frozenset(range(*window.characters(asked.context, i, j)))
                odds[span] = max(odds.get(span, 0), math.exp(total))
        expected = {
            a: sum(p * 2 * len(a & b) / (len(a) + len(b) or 1) for b, p in odds.items())
            for a in odds
        }
        found = expected[frozenset(range(answer.start, answer.end))]
        assert found == pytest.approx(max(expected.values()), rel=1e-3)
        assert answer.expected_f1 == pytest.approx(found / sum(odds.values()), rel=0.02)


def decoded(base, context, likely, **settings):
    """The answer from made-up logits, where `likely` has the (start, end) logits of some words."""
    [windows] = cut_windows([Example("q", context)], base.tokenizer, Windowing())
    [window] = windows
    logits = torch.full((1, len(window.tokens), 2), -20.0)
    for at, (start, end) in enumerate(window.offsets.tolist(), window.start):
        logits[0, at] = torch.tensor(likely.get(context[start:end], (-20.0, -20.0)))
    return decode(context, windows, Opinion(logits.numpy(), Decoding(**settings))).text


def test_an_unsure_reader_prefers_what_many_spans_agree_on_to_one_likely_word(tiny_base):
    context = "oslo then the rice and flour in a pot"
    likely = {"oslo": (1.0, 1.0), "the": (0.9, -9), "rice": (0.9, -9), "and": (0.9, -9)}
    likely |= {"a": (-9, 0.9), "pot": (-9, 0.9)}
    assert decoded(tiny_base(), context, likely, length_prior=FLAT[:6]) == "oslo"
    agreed = decoded(tiny_base(), context, likely, length_prior=FLAT[:6], decoder="expected_f1")
    assert "and flour in a" in agreed


@pytest.mark.parametrize("decoder", ["likeliest", "expected_f1"])
def test_an_answer_holds_a_letter_and_keeps_its_accents(base, decoder):
    likely = {".": (9.0, 9.0), " ": (9.0, 9.0), "": (9.0, 9.0), "rice": (5.0, 5.0)}
    assert decoded(base, "the rice. ", likely, decoder=decoder).startswith("rice")
    assert decoded(base, "the rice.", likely, decoder=decoder, answer_spans="tokens") == "."
    assert decoded(base, ".", likely, decoder=decoder) == "."
    assert decoded(base, "the rice\u0301\u0323 x", likely, decoder=decoder) == "rice\u0301\u0323"


@given(st.text(), st.text(max_size=200), st.sampled_from(["likeliest", "expected_f1"]))
def test_any_text_gives_an_answer_that_is_in_its_passage(base, question, context, decoder):
    examples = [Example(question, context)]
    windows = cut_windows(examples, base.tokenizer, SMALL)
    [answer] = find_answers(base.reader, examples, windows, Decoding(decoder=decoder))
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
    assert -9 < many[20] < few[20] < few[4] < 0
    assert fitted_prior([], 30) == FLAT


def test_the_length_prior_does_not_favour_the_shortest_of_widely_varying_answers():
    lengths = np.geomspace(1, 64, 100).round().astype(int).tolist()
    assert min(fitted_prior(lengths, 64)[1:40]) > -0.5 > fitted_prior(lengths, 64, short=True)[10]
