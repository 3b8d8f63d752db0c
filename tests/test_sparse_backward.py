from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import CPU
from test_loop import qa_task

import fsqa
from fsqa.engine.cpu_layers import OneDnnLinear
from fsqa.engine.devices import Runtime
from fsqa.engine.learner import accumulate_gradients
from fsqa.engine.sparse_backward import RowSkippingLinear, skip_zero_rows
from fsqa.engine.task import Sample
from fsqa.params import Training
from fsqa.tracking.runs import Run


@pytest.mark.parametrize("kind", [torch.nn.Linear, OneDnnLinear])
@pytest.mark.parametrize("share", [0, 0.1, 0.7, 1])
@pytest.mark.parametrize("is_first", [False, True])
def test_skipping_zero_rows_gives_a_linear_layers_gradients(kind, share, is_first):
    torch.manual_seed(0)
    layer = kind(256, 384, bias=is_first)
    rows = torch.randn(2, 256, 400).mT.requires_grad_(not is_first)
    wanted = [*layer.parameters(), *([] if is_first else [rows])]
    slope = torch.randn(2, 400, 384) * (torch.rand(2, 400, 1) < share)
    plain = torch.nn.functional.linear(rows, layer.weight, layer.bias)
    skip_zero_rows([layer])
    assert type(layer) is RowSkippingLinear
    torch.testing.assert_close(fast := layer(rows), plain, atol=1e-5, rtol=1e-5)
    gradients = [torch.autograd.grad(outputs, wanted, slope) for outputs in (fast, plain)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("architecture", ["distilbert", "albert", "deberta-v2", "modernbert"])
@pytest.mark.parametrize(("precision", "error"), [("fp32", 1e-5), ("bf16", 0.02)])
def test_a_reader_that_skips_rows_has_the_same_gradient(tiny_base, architecture, precision, error):
    base, gradients = tiny_base(architecture), []
    task = replace(qa_task(base), gradient_floor=0.3)
    batch = next(task.batches(np.random.default_rng(0)))
    for skips in (True, False):
        reader = base.student("all", 0)
        reader.encoder.runtime = Runtime(CPU.device, precision)
        reader.module.requires_grad_()
        skip_zero_rows(reader.encoder.trained_modules() if skips else [])
        torch.manual_seed(0)
        accumulate_gradients(reader, task, batch, Training(), None)
        weights = (weight for weight in reader.trained().values() if weight.grad is not None)
        gradients.append(torch.cat([weight.grad.flatten() for weight in weights]))
    assert (gradients[0] - gradients[1]).norm() < error * gradients[1].norm()


def test_rounding_keeps_the_loss_and_the_mean_gradient_and_drops_most_tokens(tiny_base):
    torch.manual_seed(0)
    draws, exact = 20_000, qa_task(tiny_base())
    logits = 3 * torch.randn(1, 50, 2)
    logits[0, -2:] = torch.tensor([[-95.0], [-1e9]])
    found = []
    for task, count in ((replace(exact, gradient_floor=0.05), draws), (exact, 1)):
        outputs = logits.repeat(count, 1, 1).requires_grad_()
        (losses := task.losses(outputs, [Sample(None, (3, 7), 1)] * count)).sum().backward()
        found.append((losses[0], outputs.grad))
    (loss, rounded), (true_loss, gradient) = found
    assert loss == true_loss
    torch.testing.assert_close(rounded.mean(0), gradient[0], atol=1.5e-3, rtol=1e-4)
    sizes = rounded.abs().sum(2)
    chances = (gradient[0].abs().sum(1) / 0.05).clamp(max=1)
    torch.testing.assert_close((sizes > 0).float().mean(0), chances, atol=0.015, rtol=0)
    assert chances.mean() < 0.5 and sizes[sizes > 0].min() > 0.0499


def test_the_floor_changes_plain_training_and_not_that_with_a_term(quick):
    def loss(**settings):
        result = fsqa.train_expert(**quick | {"domain": "recipes", "epochs": 1} | settings)
        return Run(result["run_id"]).history("train/loss")[1]

    assert loss() != loss(gradient_floor=0)
    assert loss(bregman_mu=1) == loss(bregman_mu=1, gradient_floor=0)
