"""The SMART terms, against a slow and plain transcription of the paper's Algorithm 1."""

import copy
import json

import numpy as np
import pytest
import torch
from conftest import CPU, refusal, task_files
from test_loop import qa_task
from torch import nn

from fsqa.data.text_splits import load_tasks
from fsqa.engine import learner
from fsqa.engine.learner import Learner
from fsqa.engine.loop import train
from fsqa.engine.packing import Pack
from fsqa.engine.pretrained import from_folder
from fsqa.engine.smart import Teacher, adversarial_perturbation
from fsqa.errors import FsqaError
from fsqa.models.multitask.heads import Head
from fsqa.models.multitask.model import MultitaskModel, load_encoder
from fsqa.models.multitask.task import RoundRobin
from fsqa.params import Training

KINDS = {"binary": ["match"], "multi-class": ["topic"], "regression": ["length"], "span": None}
EVERY_TASK = ["topic", "match", "length"]


@pytest.fixture
def make(tiny, tiny_base, tmp_path):
    """A fresh network and its task: for the named tasks, or for answer spans if None."""

    def build(names, train_layers="all", architecture="bert"):
        if names is None:
            base = tiny_base(architecture)
            return base.student(train_layers, 0), qa_task(base)
        tasks = {name: task_files(tmp_path)[name] for name in names}
        return multitask_pair(tiny(architecture, ""), tasks, train_layers, CPU)

    return build


def multitask_pair(folder, tasks, train_layers, runtime):
    data = load_tasks(json.dumps(tasks))
    encoder, tokenizer = load_encoder(from_folder("", folder), runtime)
    torch.manual_seed(0)
    model = MultitaskModel(
        encoder, tokenizer, [Head.fitted(*d) for d in data.items()], 128, "first", 0.1
    )
    tokens = {
        (name, use): model.tokenize(getattr(task, use).examples)
        for name, task in data.items()
        for use in ("train", "dev")
    }
    frozen = encoder.frozen_for(train_layers, adapting=False)
    return model.fork(frozen), RoundRobin(model, data, tokens)


def first_batch(task):
    return next(task.batches(np.random.default_rng(0)))


def plain_outputs(network, module, sample, d=0):
    """One example through the stock forward pass, d added at the first trained layer."""
    encoder = module["encoder"] if isinstance(network, MultitaskModel) else module.bert
    layer = encoder.encoder.layer[max(network.encoder.frozen - 1, 0)]
    ids, types = (torch.tensor(a).long()[None] for a in (sample.tokens.ids, sample.tokens.types))
    with layer.register_forward_pre_hook(lambda _, inputs: (inputs[0] + d, *inputs[1:])):
        states = encoder(ids, token_type_ids=types).last_hidden_state[0]
    if not isinstance(network, MultitaskModel):
        return module.qa_outputs(states).T
    widths = [head.width for head in network.heads]
    return module["head"](states[0]).split(widths)[sample.target[0]][None]


def plain_divergence(a, b):
    if a.numel() == 1:
        return ((a - b) ** 2).sum()
    p, q = a.softmax(1), b.softmax(1)
    return ((p * (p / q).log()).sum(1) + (q * (q / p).log()).sum(1)).mean()


def plain_terms(network, student, teacher, sample, noise, params):
    clean = plain_outputs(network, student, sample)
    if not isinstance(network, MultitaskModel):
        loss = nn.functional.cross_entropy(clean, torch.tensor(sample.target))
    elif clean.numel() > 1:
        loss = nn.functional.cross_entropy(clean, torch.tensor([sample.target[1]]))
    else:
        loss = ((clean - sample.target[1]) ** 2).sum()
    epsilon = params.smart_epsilon
    d = epsilon * noise
    for _ in range(params.smart_iterations):
        d.requires_grad_()
        inner = plain_divergence(plain_outputs(network, student, sample, d), clean.detach())
        (g,) = torch.autograd.grad(inner, d)
        d = (d + 100 * epsilon * g / g.abs().max()).clamp(-epsilon, epsilon).detach()
    smoothness = plain_divergence(plain_outputs(network, student, sample, d), clean)
    proximity = plain_divergence(clean, plain_outputs(network, teacher, sample).detach())
    return torch.stack([loss, params.smart_lambda * smoothness, params.bregman_mu * proximity])


def stock_copy(module):
    module = copy.deepcopy(module).double().eval()
    for part in module.modules():
        if hasattr(part, "set_attn_implementation"):
            part.set_attn_implementation("eager")
    return module


@pytest.mark.parametrize(("train_layers", "iterations"), [("all", 1), (2, 3)])
@pytest.mark.parametrize("names", [EVERY_TASK, None])
def test_the_step_is_algorithm_1(make, monkeypatch, names, train_layers, iterations):
    network, task = make(names, train_layers)
    params = Training(
        smart_lambda=3, smart_epsilon=0.05, smart_iterations=iterations, bregman_mu=0.7
    )
    ema = Learner(network, task, params).teacher
    with torch.no_grad():
        for weight in ema.network.trained().values():
            weight += 0.05 * torch.randn_like(weight)
    batch = sorted(first_batch(task), key=lambda sample: len(sample.tokens))
    noise = [torch.randn(len(sample.tokens), 32) for sample in batch]
    monkeypatch.setattr(torch, "randn_like", lambda _: torch.cat(noise))
    student, teacher = stock_copy(network.module), stock_copy(ema.network.module)

    terms = learner.accumulate_gradients(network, task, batch, params, ema)

    groups = {}
    for sample, start in zip(batch, noise, strict=True):
        found = plain_terms(network, student, teacher, sample, start.double(), params)
        groups.setdefault(sample.target[0] if names else 0, []).append(found)
    expected = torch.stack([torch.stack(group).mean(0) for group in groups.values()]).mean(0)
    expected.sum().backward()
    assert expected.min() > 1e-3
    torch.testing.assert_close(terms, expected.float(), rtol=1e-3, atol=0)
    wanted = dict(student.named_parameters())
    for name, weight in network.trained().items():
        torch.testing.assert_close(weight.grad, wanted[name].grad.float(), rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize("architecture", ["distilbert", "roberta", "electra"])
def test_reading_only_the_first_token_changes_nothing(make, architecture):
    network, task = make(EVERY_TASK, architecture=architecture)
    pack = Pack([sample.tokens for sample in first_batch(task)], CPU.device)
    hidden = network.encoder.trunk(pack)
    whole = network.encoder.top(hidden, pack)[pack.starts]
    torch.testing.assert_close(network.encoder.top(hidden, pack, pack.starts), whole)


@pytest.mark.parametrize("epsilon", [1e-5, 1e-2])
@pytest.mark.parametrize("kind", KINDS)
def test_the_perturbation_is_bounded_and_worse_than_noise(make, kind, epsilon):
    network, task = make(KINDS[kind])
    batch = first_batch(task)
    pack = Pack([sample.tokens for sample in batch], CPU.device)
    hidden, clean = network.encoder.trunk(pack), network(pack)

    def divergence(d):
        return task.divergences(network.top(hidden + d, pack), clean, batch)

    noise = torch.randn_like(hidden)
    d = adversarial_perturbation(divergence, noise, pack, epsilon, 1)
    assert 0 < d.abs().max() <= epsilon
    assert divergence(d).sum() > 5 * divergence(epsilon * noise.sign()).sum()
    assert not divergence(torch.zeros_like(d)).any()
    flat = adversarial_perturbation(lambda d: (0 * d).sum(1), noise, pack, epsilon, 1)
    assert flat.isfinite().all()


def trained_weights(make, names, **settings):
    network, task = make(names)
    for module in network.module.modules():
        if isinstance(module, nn.Dropout):
            module.p = settings.get("dropout", 0.0)
    settings.pop("dropout", None)
    train(
        network,
        task,
        Training(lr=0.003, epochs=1, steps_per_epoch=3, select_by=task_metric(names), **settings),
        lambda report: None,
    )
    return torch.cat([weight.flatten() for weight in network.snapshot().values()])


def task_metric(names):
    return "dev/score" if names else "dev/f1"


@pytest.mark.parametrize("kind", KINDS)
def test_each_term_moves_the_weights(make, kind):
    """Dropout is off, so that a change can come only from the term's own gradient."""
    plain = trained_weights(make, KINDS[kind])
    for term in ({"smart_lambda": 1, "smart_epsilon": 0.05}, {"bregman_mu": 1}):
        assert (trained_weights(make, KINDS[kind], **term) - plain).abs().max() > 1e-4


@pytest.mark.parametrize("names", [EVERY_TASK, None])
def test_zero_weights_give_exactly_the_plain_run_at_no_cost(make, monkeypatch, names):
    plain = trained_weights(make, names, dropout=0.1)
    monkeypatch.delattr("fsqa.engine.learner.Teacher")
    monkeypatch.delattr(learner, "adversarial_perturbation")
    idle = {"smart_epsilon": 0.1, "smart_iterations": 3, "smart_dropout": "shared"}
    assert trained_weights(make, names, dropout=0.1, bregman_beta=0.5, **idle).equal(plain)


def test_shared_masks_leave_only_the_perturbations_effect(make):
    network, task = make(EVERY_TASK)
    network.module.requires_grad_()
    network.use_dropout(True)
    fresh, shared = (
        learner.accumulate_gradients(
            network, task, first_batch(task), Training(smart_lambda=1, smart_dropout=masks), None
        )[1]
        for masks in ("fresh", "shared")
    )
    assert 0 < shared < fresh / 1000


def test_the_teacher_follows_its_formula_and_copies_only_what_trains(make):
    network, task = make(EVERY_TASK, 1)
    learner = Learner(network, task, Training(bregman_mu=1, bregman_beta=0.8))
    expected = network.snapshot()
    for _ in range(3):
        learner.step(first_batch(task), 0.01)
        expected = {k: 0.8 * expected[k] + 0.2 * now for k, now in network.snapshot().items()}
    torch.testing.assert_close(learner.teacher.network.snapshot(), expected)
    own = dict(network.module.named_parameters())
    copied = {n for n, p in learner.teacher.network.module.named_parameters() if p is not own[n]}
    assert copied == set(expected) > {"head.1.weight"}


def test_a_nan_in_a_term_is_named(make, monkeypatch):
    network, task = make(EVERY_TASK)
    monkeypatch.setattr(Teacher, "__call__", lambda self, _, pack: self.network(pack) * torch.nan)
    with pytest.raises(FsqaError, match="bregman_loss is nan at step 1 of epoch 1"):
        train(network, task, Training(lr=0.01, bregman_mu=1, select_by="dev/score"), print)


def test_only_a_faint_perturbation_under_shared_dropout_needs_fp32():
    faint = {"smart_lambda": 1, "smart_dropout": "shared"}
    assert Training(**faint).needs_fp32
    assert not Training(**faint, smart_epsilon=0.05).needs_fp32
    assert not Training(smart_lambda=1, precision="bf16").needs_fp32
    assert "rounds away" in refusal(Training.parse, faint | {"precision": "bf16"})
    assert "bregman_beta" in refusal(Training.parse, {"bregman_beta": 0})
