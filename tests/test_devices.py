"""Each device against the CPU in fp32. Run on the CPU too, these check bf16 and themselves."""

from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
import torch
from conftest import CPU, SAMPLE, task_files
from test_loop import qa_task
from test_smart import multitask_pair

import fsqa
from fsqa.engine.devices import Runtime
from fsqa.engine.learner import Learner, accumulate_gradients
from fsqa.engine.pretrained import from_folder
from fsqa.engine.smart import Teacher
from fsqa.models.qa.reader import load_base
from fsqa.params import Training

ACCELERATOR = torch.accelerator.current_accelerator(check_available=True)
DEVICES = ["cpu", *([ACCELERATOR.type] if ACCELERATOR else [])]
BOTH_TERMS = Training(smart_lambda=1, smart_epsilon=0.05, bregman_mu=1)


@pytest.fixture(params=["reader", "multitask"])
def build(request, tiny, tmp_path):
    """A network whose top layer trains over a cached trunk, its task, and a batch."""

    def on(runtime):
        if request.param == "reader":
            base = load_base(from_folder("", tiny("bert")), runtime)
            network, task = base.student(1, 0), qa_task(base)
        else:
            network, task = multitask_pair(tiny("bert", ""), task_files(tmp_path), 1, runtime)
        network.encoder.cache.budget = 10**8
        for weight in network.trained().values():
            weight.requires_grad_()
        return network, task, next(task.batches(np.random.default_rng(0)))

    return on


def gradient(network, task, batch):
    accumulate_gradients(network, task, batch, Training(), None)
    return torch.cat([weight.grad.flatten() for weight in network.trained().values()]).cpu()


@pytest.mark.parametrize(
    ("device", "bf16"), [("cpu", True), *((d, b) for d in DEVICES[1:] for b in (False, True))]
)
def test_the_gradient_is_the_cpus(build, device, bf16):
    exact, found = (gradient(*build(r)) for r in (CPU, Runtime(torch.device(device), bf16)))
    assert (found - exact).norm() < (0.1 if bf16 else 1e-3) * exact.norm()


def test_a_step_never_reads_a_value(build):
    """On the meta device there are no values, so reading one, which stalls a GPU, is an error."""
    network, task, batch = build(Runtime(torch.device("meta")))
    network.encoder.runtime.__dict__["autocast"] = nullcontext  # Meta has none.
    terms = accumulate_gradients(network, task, batch, BOTH_TERMS, Teacher(network, 0.9))
    assert terms.is_meta
    assert all(weight.grad.is_meta for weight in network.trained().values())


@contextmanager
def waiting_forbidden():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.skipif("cuda" not in DEVICES, reason="needs CUDA")
def test_a_step_never_waits_for_cuda(build):
    network, task, batch = build(Runtime(torch.device("cuda"), bf16=True))
    learner = Learner(network, task, BOTH_TERMS)
    network.use_dropout(True)
    learner.step(batch, 1e-3)
    with waiting_forbidden():
        terms = learner.step(batch, 1e-3)
    assert terms.isfinite().all()


@pytest.mark.parametrize("device", DEVICES)
def test_a_study_in_bf16_learns_and_its_model_answers_on_the_cpu(study_file, device):
    params = {"device": device, "precision": "bf16", "augment_count": 1}
    params |= {"train_layers": "all", "epochs": 6}
    found = fsqa.run_study(study_file(params, trials=1, search={"lr": [0.01]}, compose=True))
    scores = found["scores"]
    assert scores["dev/f1"] > scores["base/dev/f1"]
    again = fsqa.evaluate(found["model"]["run_id"], SAMPLE / "dev", device="cpu")
    assert again["metrics"]["f1"] == pytest.approx(scores["dev/f1"], abs=5)
