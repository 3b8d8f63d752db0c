"""A SMART and Bregman step on three tasks: fsqa, or one padded pass per task."""

import copy
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import nn
from transformers import AutoModel

from benchmarks.measure import timed
from fsqa.data.text_splits import load_tasks
from fsqa.engine.devices import choose_runtime
from fsqa.engine.learner import Learner
from fsqa.engine.pretrained import from_hub
from fsqa.models.multitask.heads import Head
from fsqa.models.multitask.model import MultitaskModel, load_encoder
from fsqa.models.multitask.task import RoundRobin
from fsqa.params import SmartParams
from fsqa.study.spec import find_study, read_spec


class Padded(nn.Module):
    """The stock encoder, with a linear head per task."""

    def __init__(self, folder, heads):
        super().__init__()
        self.encoder = AutoModel.from_pretrained(folder, add_pooling_layer=False)
        size = self.encoder.config.hidden_size
        self.heads = nn.ModuleList(nn.Linear(size, head.width) for head in heads)
        self.dropout = nn.Dropout(0.1)

    def forward(self, embedded, mask, task):
        states = self.encoder.encoder(embedded, attention_mask=mask[:, None, None])
        return self.heads[task](self.dropout(states.last_hidden_state[:, 0]))


def divergence(a, b):
    if a.shape[1] == 1:
        return ((a - b) ** 2).sum(1)
    return ((a.softmax(1) - b.softmax(1)) * (a.log_softmax(1) - b.log_softmax(1))).sum(1)


def padded_stepper(folder, heads, params, device):
    model = Padded(folder, heads).to(device).train()
    teacher = copy.deepcopy(model).eval().requires_grad_(False)
    optimizer = torch.optim.AdamW(model.parameters(), params.lr, eps=1e-6, fused=True)
    epsilon = params.smart_epsilon

    def pad(rows):
        return nn.utils.rnn.pad_sequence([torch.tensor(r).long() for r in rows], True).to(device)

    def step(batch):
        for task, head in enumerate(heads):
            samples = [sample for sample in batch if sample.target[0] == task]
            ids, types = pad(s.tokens.ids for s in samples), pad(s.tokens.types for s in samples)
            mask, y = ids != 0, torch.tensor([s.target[1] for s in samples], device=device)
            x = model.encoder.embeddings(ids, types)
            clean = model(x, mask, task)
            d = (epsilon * torch.randn_like(x)).requires_grad_()
            inner = divergence(model(x.detach() + d, mask, task), clean.detach()).sum()
            (g,) = torch.autograd.grad(inner, d)
            ascent = g / g.abs().amax((1, 2), keepdim=True).clamp_min(1e-30)
            d = (d.detach() + 100 * epsilon * ascent).clamp(-epsilon, epsilon)
            with torch.no_grad():
                taught = teacher(teacher.encoder.embeddings(ids, types), mask, task)
            if head.labels:
                loss = nn.functional.cross_entropy(clean, y)
            else:
                loss = nn.functional.mse_loss(clean[:, 0], y)
            loss = loss + params.smart_lambda * divergence(model(x + d, mask, task), clean).mean()
            loss = loss + params.bregman_mu * divergence(clean, taught).mean()
            (loss / len(heads)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        with torch.no_grad():
            for own, students in zip(teacher.parameters(), model.parameters(), strict=True):
                own.lerp_(students, 1 - params.bregman_beta)

    return step


def step(folder, side, steps=4):
    """Both sides take the same batches, and the first step is not timed."""
    study = read_spec(find_study("smart-ablation"))
    params = SmartParams.parse(study.params | study.configurations[-1], Path(folder))
    runtime, checkpoint = choose_runtime(params), from_hub(params.model)
    data = load_tasks(params.tasks)
    heads = [Head.fitted(name, task) for name, task in data.items()]
    model = MultitaskModel(*load_encoder(checkpoint, runtime), heads, 512, "first", 0.1).fork(0)
    tokens = {
        (name, use): model.tokenize(getattr(task, use).examples)
        for name, task in data.items()
        for use in ("train", "dev")
    }
    task = RoundRobin(model, data, tokens)
    if side == "fsqa":
        model.use_dropout(True)
        stepper = partial(Learner(model, task, params).step, lr=params.lr)
    else:
        del model
        stepper = padded_stepper(checkpoint.folder, heads, params, runtime.device)
    batches = islice(task.batches(np.random.default_rng(0)), steps + 1)
    return {"seconds": np.mean([timed(stepper, batch) for batch in batches][1:])}
