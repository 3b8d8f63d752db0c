"""The learned gate, and experts answering together."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import DOMAINS, refusal, sample
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import HashingVectorizer

from fsqa.answering.decoding import Decoding
from fsqa.answering.gate import features
from fsqa.answering.windows import cut_windows
from fsqa.data.examples import Example
from fsqa.engine.encoder import PackedEncoder
from fsqa.engine.packing import Pack
from fsqa.models.qa.expert import Expert
from fsqa.models.qa.gate import fitted_gate
from fsqa.models.qa.model import QaModel
from fsqa.params import Windowing

SMALL = Windowing(max_length=40, overlap=8)
ASKED = sample("dev")[::9]


@pytest.fixture
def mixture(tiny_base):
    """Random experts, each of another depth."""
    base, routes = tiny_base(), {}
    torch.manual_seed(0)
    for domain, frozen, length in zip(DOMAINS, (2, 3, 4), (3, 5, 4), strict=True):
        tensors = base.reader.variant(frozen).snapshot()
        tensors = {name: t + 0.1 * torch.randn_like(t) for name, t in tensors.items()}
        decoding = Decoding(tuple((-torch.rand(length)).tolist()), answer_spans="tokens")
        routes[domain] = Expert(
            domain, decoding, reader=base.reader.variant(frozen, tensors), run_id="r"
        )
    fallback = Expert("base", reader=base.reader)
    return QaModel(base, SMALL, routes, fallback, learned=fitted_gate(sample()))


def experts_for(mixture, domain):
    return [row["expert"] for row in mixture.predict([replace(e, domain=domain) for e in ASKED])]


def test_each_gate_sends_a_question_where_it_should(mixture):
    own, count = [e.domain for e in ASKED], len(ASKED)
    assert experts_for(mixture, "") == own
    unnamed = [replace(e, domain="questions", domain_from_file=True) for e in ASKED]
    assert [row["expert"] for row in mixture.predict(unnamed)] == own
    assert experts_for(mixture, "parcels") == ["parcels"] * count
    assert experts_for(mixture, "Parcels") == ["parcels"] * count
    assert experts_for(mixture, "other") == ["base"] * count
    assert experts_for(replace(mixture, fallback=None), "other") == own
    assert experts_for(replace(mixture, gate="learned"), "parcels") == own
    assert experts_for(replace(mixture, gate="domain"), "") == ["base"] * count
    strict = replace(mixture, gate="domain", fallback=None)
    assert "did you mean 'parcels'" in refusal(experts_for, strict, "parcel")


@pytest.mark.parametrize("count", [1, 2, 3])
def test_the_gate_learns_any_number_of_domains(count):
    gate = fitted_gate([e for e in sample() if e.domain in DOMAINS[:count]])
    asked = [e for e in sample("test") if e.domain in DOMAINS[:count]]
    picks = gate.probabilities(asked).argmax(1)
    assert [DOMAINS[pick] for pick in picks] == [e.domain for e in asked]


def test_an_unsure_gate_mixes_and_a_sure_one_does_not(mixture):
    blended = " ".join({e.domain: e.context for e in ASKED[::-1]}.values())
    sure, unsure = mixture.weigh([replace(ASKED[0], domain=""), Example("", blended)])
    assert len(sure) == 1 < len(unsure)
    assert sum(unsure.values()) == pytest.approx(1) and min(unsure.values()) >= 0.1


@pytest.mark.parametrize("embeddings_too", [False, True])
def test_mixing_equals_brute_force(mixture, embeddings_too):
    experts = list(mixture.routes.values())
    if embeddings_too:
        tensors = {k: 1.1 * v for k, v in mixture.base.reader.variant(0).snapshot().items()}
        experts[0] = Expert("deep", reader=mixture.base.reader.variant(0, tensors))
    weights = dict(zip(experts, (0.2, 0.5, 0.3), strict=True))
    answers = mixture.answer(ASKED, [weights] * len(ASKED))
    every = cut_windows(ASKED, mixture.base.tokenizer, SMALL)
    for asked, windows, answer in zip(ASKED, every, answers, strict=True):
        spans = {}
        for expert, g in weights.items():
            logits = [expert.reader(Pack([w.tokens], torch.device("cpu")))[0] for w in windows]
            total = torch.cat(logits).logsumexp(0).sum()
            for at, (window, row) in enumerate(zip(windows, logits, strict=True)):
                end = window.start + len(window.offsets)
                for i in range(window.start, end):
                    for j in range(i, min(i + len(expert.decoding.length_prior), end)):
                        p = math.exp(
                            row[i, 0] + row[j, 1] + expert.decoding.length_prior[j - i] - total
                        )
                        spans[at, i, j] = spans.get((at, i, j), 0) + g * p
        at, i, j = max(spans, key=spans.get)
        assert (answer.start, answer.end) == windows[at].characters(asked.context, i, j)
        assert answer.text == asked.context[answer.start : answer.end] and 0 < answer.score <= 1


def test_mixing_tends_to_the_heaviest_expert_and_its_silence(mixture):
    first, second, _ = mixture.routes.values()
    for heavy in (
        first,
        replace(first, decoding=Decoding(null_threshold=1e9)),
        replace(first, decoding=Decoding(decoder="expected_f1")),
    ):
        mixed = mixture.answer(ASKED, [{heavy: 1 - 1e-9, second: 1e-9}] * len(ASKED))
        for a, b in zip(mixed, mixture.answer(ASKED, [{heavy: 1.0}] * len(ASKED)), strict=True):
            assert (a.text, a.score) == (b.text, pytest.approx(b.score, abs=1e-5))
    [empty] = mixture.answer([Example("Q?", "")], [{first: 0.5, second: 0.5}])
    assert empty.text == ""


def test_the_trunk_runs_once_per_window(mixture, monkeypatch):
    embedded, embed = [], PackedEncoder._embed
    monkeypatch.setattr(
        PackedEncoder, "_embed", lambda s, p: embedded.extend(p.lengths) or embed(s, p)
    )
    mixture.answer(ASKED, [dict.fromkeys(mixture.routes.values(), 1 / 3)] * len(ASKED))
    assert len(embedded) == sum(map(len, cut_windows(ASKED, mixture.base.tokenizer, SMALL)))


@given(st.text(), st.text())
def test_the_gates_features_are_those_that_stored_gates_were_fitted_on(question, context):
    words = HashingVectorizer(n_features=2**15, alternate_sign=False, token_pattern=r"\w+|[^\w\s]")
    passage, asked = words.transform([context, question]).toarray()
    [(columns, values)] = features([Example(question, context)])
    expected = np.r_[passage, 0.5 * asked, 0.3 * (np.log1p(len(context)) - 6)]
    np.testing.assert_allclose(np.bincount(columns, values), expected)
