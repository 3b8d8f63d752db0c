import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import CPU, SAMPLE, refusal, sample
from sentencepiece import SentencePieceTrainer
from transformers import AutoModelForQuestionAnswering

import fsqa
from fsqa.answering.tokens import Tokens
from fsqa.answering.windows import cut_windows
from fsqa.engine import attention
from fsqa.engine.cpu_layers import OneDnnLinear, dropout
from fsqa.engine.devices import Runtime, choose_runtime
from fsqa.engine.encoder import CachedEncoder, PackedEncoder, PaddedEncoder
from fsqa.engine.packing import Pack, Packer
from fsqa.models.qa.task import span_losses
from fsqa.params import Hardware, Windowing
from fsqa.tracking.runs import Run

PATHS = {
    **dict.fromkeys(("distilbert", "bert", "roberta", "electra", "albert"), PackedEncoder),
    **dict.fromkeys(("deberta", "deberta-v2", "modernbert", "mpnet"), CachedEncoder),
    "ernie": PaddedEncoder,
}


def some_windows(base):
    return [group[0] for group in cut_windows(sample()[::17], base.tokenizer, Windowing())]


def pack_of(windows):
    return Pack([window.tokens for window in windows], CPU.device)


@pytest.mark.parametrize("per_sequence", [True, False])
@pytest.mark.parametrize("architecture", list(PATHS))
def test_packed_equals_padded_in_logits_and_gradients(
    tiny, tiny_base, monkeypatch, architecture, per_sequence
):
    monkeypatch.setattr(attention, "_WORTH_A_CALL", 0 if per_sequence else 10**9)
    base = tiny_base(architecture)
    reader = base.student("all", 0)
    assert type(reader.encoder) is PATHS[architecture]
    reader.module.requires_grad_()
    windows = some_windows(base)
    labels = torch.tensor([window.label for window in windows])
    logits = reader(pack_of(windows))
    span_losses(logits, labels).sum().backward()

    stock = AutoModelForQuestionAnswering.from_pretrained(tiny(architecture)).eval()
    examples = sample()[::17]
    inputs = base.tokenizer.pretrained(
        [e.question for e in examples],
        [e.context for e in examples],
        padding=True,
        return_tensors="pt",
    )
    assert len({len(window.tokens) for window in windows}) > 3
    if not reader.encoder.takes_types:
        inputs.pop("token_type_ids", None)
    outputs, real = stock(**inputs), inputs["attention_mask"].bool()
    expected = torch.stack([outputs.start_logits, outputs.end_logits], 2)
    span_losses(expected.masked_fill(~real[..., None], -torch.inf), labels).sum().backward()

    torch.testing.assert_close(logits[real], expected[real], atol=1e-4, rtol=1e-4)
    gradients = {name: weight.grad for name, weight in reader.trained().items()}
    wanted = {name: weight.grad for name, weight in stock.named_parameters()}
    torch.testing.assert_close(gradients, wanted, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("per_sequence", [True, False])
def test_attention_with_dropout_is_the_same_attention(monkeypatch, per_sequence):
    monkeypatch.setattr(attention, "_WORTH_A_CALL", 0 if per_sequence else 10**9)
    pack = Pack([Tokens(np.zeros(n, np.int32), np.zeros(n, np.int8)) for n in (3, 7)], CPU.device)
    tensors = torch.randn(3, 1, 2, 10, 4).unbind()
    plain, dropped = (
        attention.packed_attention(None, *tensors, None, pack=pack, scaling=0.5, dropout=p)[0]
        for p in (0.0, 1e-9)
    )
    torch.testing.assert_close(dropped, plain)


@pytest.mark.parametrize("budget", [10**9, 30_000])
def test_cached_equals_uncached_within_the_budget(tiny_base, budget):
    base = tiny_base()
    reader, windows = base.student(1, 0), some_windows(base)
    reader.use_dropout(True)
    expected = reader.encoder.trunk(pack_of(windows))
    cache = base.reader.encoder.cache
    cache.budget = budget
    reader.encoder.trunk(pack_of(windows[1:4]))
    for _ in range(2):
        torch.testing.assert_close(reader.encoder.trunk(pack_of(windows)), expected)
    assert 0 < cache.used <= min(budget, expected.nbytes)


@pytest.mark.parametrize("architecture", ["electra", "albert", "deberta-v2", "modernbert"])
def test_a_cached_trunk_gives_the_logits_and_gradients_of_the_whole_model(tiny_base, architecture):
    base = tiny_base(architecture)
    base.reader.encoder.cache.budget = 10**9
    windows = some_windows(base)
    labels = torch.tensor([window.label for window in windows])

    def outputs(layers):
        reader = base.student(layers, 0)
        weights = {name: weight.requires_grad_() for name, weight in reader.trained().items()}
        span_losses(logits := reader(pack_of(windows)), labels).sum().backward()
        return {"logits": logits} | {name: weight.grad for name, weight in weights.items()}

    whole = outputs("all")
    for layers in [*range(len(base.reader.encoder.layers) + 1)] * 2:
        found = outputs(layers)
        torch.testing.assert_close(found, {k: whole[k] for k in found}, atol=1e-3, rtol=1e-3)
    assert base.reader.encoder.cache.used


@pytest.mark.parametrize("architecture", ["albert", "deberta-v2", "modernbert"])
@pytest.mark.parametrize("head", ["ForQuestionAnswering", ""])
def test_each_architecture_trains_and_is_stored_as_a_reader(quick, tiny, architecture, head):
    settings = {"model": tiny(architecture, head), "domain": "recipes", "smart_lambda": 0.1}
    result = fsqa.train_expert(**quick | settings, keep_epoch="last")
    losses = Run(result["run_id"]).history("train/loss")
    assert losses[2] < losses[1]
    fsqa.register_model(result["run_id"], "m")
    found = fsqa.evaluate("models:/m/1", SAMPLE / "dev/recipes.json")["metrics"]
    assert found["f1"] == result["metrics"]["best/dev/f1"]


def test_a_model_with_only_a_sentencepiece_file_loads(tiny, home):
    folder = shutil.copytree(tiny("deberta-v2"), "m", ignore=shutil.ignore_patterns("tokenizer*"))
    with Path(folder, "spm.model").open("wb") as file:
        special = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3, "pad_piece": "[PAD]"}
        special |= {"bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
        sentences = (example.context for example in sample())
        SentencePieceTrainer.train(
            sentence_iterator=sentences, model_writer=file, vocab_size=150, minloglevel=2, **special
        )
    [row] = fsqa.predict(folder, question="ETA?", context=(context := "It is due in Oslo."))
    assert row["answer"] and row["answer"] == context[row["start"] : row["end"]]


@pytest.mark.parametrize("architecture", ["distilbert", "deberta-v2", "modernbert"])
def test_another_student_finds_the_trunk_in_the_cache(tiny_base, architecture):
    base = tiny_base(architecture)
    base.reader.encoder.cache.budget = 10**9
    pack = pack_of(some_windows(base))
    base.student(1, 0)(pack)
    other, calls = base.student(1, 1), []
    for module in other.encoder.layers[0].children():
        module.register_forward_hook(lambda *_: calls.append(1))
    other(pack)
    assert not calls


@pytest.mark.parametrize("architecture", ["bert", "electra"])
def test_a_student_owns_its_top_and_shares_the_rest(tiny_base, architecture):
    base = tiny_base(architecture)
    student = base.student("auto", 0)
    theirs = dict(base.reader.module.named_parameters())
    own = {n for n, p in student.module.named_parameters() if p.data_ptr() != theirs[n].data_ptr()}
    assert own == set(student.trained())
    assert own == {name for name in theirs if ".layer.2." in name or "qa_outputs" in name}


def test_a_bare_encoder_trains_whole(tiny_base):
    base = tiny_base("bert", "")
    assert not base.answers_questions
    assert len(base.student("auto", 0).trained()) == len(list(base.reader.module.parameters()))
    assert "3 separate layers" in refusal(base.student, 4, 0)


def test_micro_batches_hold_each_sequence_once_near_the_budget():
    lengths = np.random.default_rng(0).integers(1, 385, 200)
    sequences = [Tokens(np.zeros(n, np.int32), np.zeros(n, np.int8)) for n in lengths]
    made = list(Packer(CPU.device, 1500).packs(sequences))
    assert sorted(index for indices, _ in made for index in indices) == list(range(200))
    assert all(abs(sum(pack.lengths) - 1500) < 450 for _, pack in made)
    assert not list(Packer(CPU.device, 1500).packs([]))


def test_dropout_keeps_the_rate_and_the_mean():
    torch.manual_seed(0)
    dropped = dropout(torch.ones(999, 1001), 0.1)
    assert (dropped == 0).float().mean() == pytest.approx(0.1, abs=0.002)
    assert dropped.mean() == pytest.approx(1, abs=0.002)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN here")
@pytest.mark.parametrize("frozen", [False, True])
def test_the_onednn_linear_is_a_linear(frozen):
    torch.manual_seed(0)
    layer, rows = OneDnnLinear(256, 384), torch.randn(1, 256, 400).mT.requires_grad_()
    layer.requires_grad_(not frozen)
    wanted, slope = [rows, *([] if frozen else layer.parameters())], torch.randn(1, 400, 384)
    fast, plain = layer(rows), torch.nn.functional.linear(rows, layer.weight, layer.bias)
    assert fast.grad_fn.name() != plain.grad_fn.name()
    torch.testing.assert_close(fast, plain, atol=1e-5, rtol=1e-5)
    gradients = [torch.autograd.grad(outputs, wanted, slope) for outputs in (fast, plain)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


def test_bf16_is_close_to_fp32(tiny_base):
    base = tiny_base("bert")
    reader, pack = base.student(1, 0), pack_of(some_windows(base))
    exact = reader(pack)
    reader.encoder.runtime = Runtime(CPU.device, "bf16")
    assert 0 < (reader(pack) - exact).abs().max() < 0.3


def test_a_missing_device_is_named():
    assert "no cuda:99" in refusal(choose_runtime, Hardware(device="cuda:99"))
