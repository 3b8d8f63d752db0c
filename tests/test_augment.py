from pathlib import Path

import pytest
import torch
from conftest import CPU, SAMPLE, example, refusal, sample
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForMaskedLM

import fsqa
from fsqa.data.questions import read_questions
from fsqa.engine.pretrained import from_folder
from fsqa.models.qa.augment.copies import make_copies
from fsqa.models.qa.augment.guards import replaceable_words
from fsqa.models.qa.augment.masked_lm import Candidate, MaskedLm
from fsqa.tracking.runs import Run


@pytest.fixture(scope="module", params=["distilbert", "bert", "roberta", "electra"])
def masked_lm(request, tiny):
    folder = tiny(request.param, "ForMaskedLM")
    return MaskedLm(from_folder("tiny", folder), CPU), folder


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("The team moved to Stockholm in July.", "The team moved to"),
        ("It wasn't open, and was n't sold.", "It open and sold"),
        ("Why did the NHL not add three eastern clubs?", "did the add clubs"),
        ("Go and visit the Bank of Spain at www.bank.es or by e-mail", "and visit the at or by"),
        ("stockholm is in sweden", "is in"),
    ],
)
def test_guards(text, words):
    assert " ".join(text[a:b] for a, b in replaceable_words(text)) == words


def test_exact_candidates_are_the_stock_models_top_predictions(masked_lm):
    model, folder = masked_lm
    stock, tokenizer = AutoModelForMaskedLM.from_pretrained(folder), model.tokenizer.pretrained
    text = sample()[0].context
    inputs = tokenizer(text, return_tensors="pt")
    found = model.candidates([text], passes=0)[text]
    assert found
    for candidate in found:
        at, ids = inputs.char_to_token(candidate.start), inputs["input_ids"].clone()
        original, ids[0, at] = ids[0, at].item(), tokenizer.mask_token_id
        top = stock(ids).logits[0, at].softmax(0).topk(3)
        rank = (top.values - candidate.probability).abs().argmin()
        assert candidate.probability == pytest.approx(top.values[rank].item(), abs=1e-5)
        assert candidate.word.lower() == tokenizer.decode(top.indices[rank]).strip().lower()
        vectors = stock.get_input_embeddings().weight
        cosine = torch.cosine_similarity(vectors[original], vectors[top.indices[rank]], dim=0)
        assert candidate.cosine == pytest.approx(cosine.item(), abs=1e-5)


WORDS = st.sampled_from(["the", "team", "The", "service", "Oslo", "é😀", "\n", "rice,", "[MASK]"])


@given(st.lists(WORDS, max_size=20), st.lists(WORDS, max_size=20), st.text(max_size=9))
def test_every_augmented_answer_is_still_at_its_offset(masked_lm, before, after, noise):
    original = example(
        "Who will write it?", " ".join([*before, "cache ran", *after, noise]), "cache ran"
    )
    candidates = masked_lm[0].candidates([original.question, original.context], 8)
    for copy in make_copies(original, candidates, 50, "cosine"):
        [(start, end)] = copy.example.spans
        assert copy.example.context[start:end] == "cache ran"
        change = copy.change
        text, at = getattr(copy.example, change["part"]), change["offset"]
        undone = text[:at] + change["original"] + text[at + len(change["replacement"]) :]
        assert undone == getattr(original, change["part"]) != text
        assert change["original"].istitle() == change["replacement"].istitle()


def test_modes_rank_differently_and_cues_are_left_alone():
    asked = example("Who owns the mill?", "The big mill was sold to the farmer.", "the farmer")
    candidates = {
        asked.question: [],
        asked.context: [
            Candidate(4, 7, "old", 0.5, 0.1),
            Candidate(4, 7, "large", 0.2, 0.9),
            Candidate(8, 12, "plant", 0.9, 0.99),  # The question shares "mill".
            Candidate(13, 16, "is", 0.3, 0.5),
            Candidate(17, 21, "farmer", 0.9, 0.99),  # It would put in the answer.
            Candidate(25, 28, "a", 0.9, 0.99),  # It is part of the answer.
        ],
    }
    picks = {
        mode: [copy.change["replacement"] for copy in make_copies(asked, candidates, 5, mode)]
        for mode in ("softmax", "cosine")
    }
    assert picks == {"softmax": ["old", "is"], "cosine": ["large", "is"]}


def test_the_entry_point_writes_logs_and_caches(quick, monkeypatch):
    settings = {"train": quick["train"], "augment_model": quick["augment_model"]}
    result = fsqa.augment(**settings, output="new/out.json", augment_count=2)
    written = read_questions("new/out.json")
    changes = Run(result["run_id"]).read_table("replacements.json")
    assert written.repaired == 0
    assert len({e.id for e in written.examples}) == len(sample()) + len(changes) > 2 * len(sample())
    assert set(sample()) < set(written.examples)
    assert result["metrics"]["augment/copies"] == len(changes)

    monkeypatch.delattr(MaskedLm, "candidates")
    again = fsqa.augment(**settings, augment_count=1, augment_mode="softmax")
    assert again["metrics"]["augment/copies"] == len(sample())


def test_the_input_is_never_overwritten(home):
    content = (SAMPLE / "train/parcels.json").read_bytes()
    Path("mine.json").write_bytes(content)
    assert "overwritten" in refusal(fsqa.augment, train="mine.json", output="./mine.json")
    assert Path("mine.json").read_bytes() == content
