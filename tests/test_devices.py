"""Each device against the CPU in fp32. Run on the CPU too, these check the half precisions."""

import math
import re
from contextlib import contextmanager, nullcontext
from itertools import product

import numpy as np
import pytest
import torch
from conftest import CPU, SAMPLE, refusal, task_files
from test_loop import qa_task
from test_smart import multitask_pair

import fsqa
from fsqa.answering.tokens import Tokens
from fsqa.engine import devices
from fsqa.engine.devices import DTYPES, Runtime, choose_runtime
from fsqa.engine.learner import Learner, accumulate_gradients
from fsqa.engine.packing import Apart, Pack
from fsqa.engine.pretrained import from_folder
from fsqa.engine.smart import Teacher
from fsqa.models.qa.reader import load_base
from fsqa.params import Training
from fsqa.study.plan import plan_study
from fsqa.study.preflight import use_any_device
from fsqa.study.run import _job
from fsqa.study.storage import storage_url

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


@pytest.mark.parametrize(("device", "precision"), [*product(DEVICES, DTYPES)][1:])
def test_the_gradient_is_the_cpus(build, device, precision):
    exact, found = (gradient(*build(r)) for r in (CPU, Runtime(torch.device(device), precision)))
    allowed = {"fp32": 1e-3, "bf16": 0.1, "fp16": 0.02}[precision]
    assert (found - exact).norm() < allowed * exact.norm()


def test_fillers_change_no_gradient_and_no_answer(build):
    (plain, task, batch), (bucketed, *_) = build(CPU), build(CPU)
    bucketed.encoder.packer.bucketed = True
    torch.testing.assert_close(
        *(gradient(n, task, batch) for n in (bucketed, plain)), atol=1e-5, rtol=1e-4
    )
    assert task.evaluate(bucketed).metrics == pytest.approx(task.evaluate(plain).metrics, abs=1e-4)
    assert (
        accumulate_gradients(bucketed, task, batch, BOTH_TERMS, Teacher(bucketed, 0.9))
        .isfinite()
        .all()
    )


@pytest.mark.parametrize("architecture", ["roberta", "mpnet", "ernie"])
@pytest.mark.parametrize("pooling", ["first", "mean"])
def test_fillers_leave_a_pair_that_is_read_apart_as_it_is(tiny, tmp_path, architecture, pooling):
    model, task = multitask_pair(tiny(architecture, ""), task_files(tmp_path), "all", CPU)
    model.pooling = pooling
    one, other, third = (s.tokens for s in next(task.batches(np.random.default_rng(0)))[3:6])
    inputs = [Apart(one, other), third, Apart(third, one)]
    found = (model(Pack(inputs, CPU.device, bucketed)) for bucketed in (True, False))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


def test_buckets_leave_few_shapes_and_add_few_tokens():
    lengths = np.random.default_rng(0).integers(30, 90, (500, 16))
    batches = [[Tokens(np.ones(n, np.int32), np.zeros(n, np.int8)) for n in row] for row in lengths]
    plain, bucketed = ([Pack(b, CPU.device, on) for b in batches] for on in (False, True))
    shapes = [{(len(p.lengths), sum(p.lengths), p.longest) for p in ps} for ps in (plain, bucketed)]
    assert len(shapes[0]) > 400 and len(shapes[1]) < 12
    assert sum(sum(pack.lengths) for pack in bucketed) < 1.05 * lengths.sum()
    alone = Pack([Tokens(np.ones(300, np.int32), np.zeros(300, np.int8))], CPU.device, True)
    assert (alone.lengths, alone.longest) == ([300, 20], 320)


@pytest.mark.parametrize("device", DEVICES)
def test_an_overflow_in_fp16_skips_the_step_and_is_no_divergence(build, device):
    network, task, batch = build(Runtime(torch.device(device), "fp16"))
    learner, before = Learner(network, task, Training()), network.snapshot()

    def has_moved():
        return any(not torch.equal(before[k], v) for k, v in network.trained().items())

    learner.scaler = torch.amp.GradScaler(device, 2.0**40, backoff_factor=2.0**-32)
    assert learner.step(batch, 1e-3).isfinite().all()
    assert not has_moved()
    assert learner.step(batch, 1e-3)[-1] > 0
    assert has_moved()


@pytest.mark.parametrize(("major", "precision"), [(6, "fp32"), (7, "fp16"), (9, "bf16")])
def test_auto_is_the_half_precision_that_the_gpu_has(monkeypatch, major, precision):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (major, 0))
    monkeypatch.setattr(devices, "_require_working", lambda _: None)
    assert choose_runtime(Training(smart_lambda=1)).precision == precision
    assert choose_runtime(Training(smart_lambda=1, smart_dropout="shared")).precision == "fp32"


def test_a_gpu_that_cannot_work_is_named_before_any_trial(monkeypatch, study_file):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 100)
    said = refusal(fsqa.run_study, study_file({"device": "cuda:99"}))
    assert "cannot run on cuda:99" in said
    assert not fsqa.list_studies()


def test_a_study_with_workers_leaves_the_device_to_them(monkeypatch, study_file):
    """Here any use of the GPU fails, and in the workers there is no such GPU."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 100)
    said = refusal(fsqa.run_study, study_file({"device": "cuda:99"}), workers=2)
    assert re.match(r"worker \d: .*this machine has no cuda:99", said)
    assert not fsqa.show_study("s")["trials"]


def test_a_submitter_without_the_workers_device_finishes_on_its_own(study_file):
    path = study_file({"device": "cuda:99", "precision": "fp16"})
    plan = plan_study(path, (), None, storage_url(None))
    use_any_device(plan)
    assert plan.hardware == {"device": "auto", "precision": "auto"}
    assert plan.recipe.baseline(plan.prepare("all", plan.space.first())).rows
    assert _job(plan, "", None)["spec"]["params"]["device"] == "cuda:99"


@pytest.mark.parametrize(("limit", "most"), [("max\n", math.inf), ("1000000\n", 0)])
def test_free_memory_is_within_a_containers_limit(monkeypatch, tmp_path, limit, most):
    (path := tmp_path / "memory.max").write_text(limit)
    monkeypatch.setattr(devices, "_CONTAINER_LIMITS", [path])
    assert min(most, 1) <= CPU.free_memory() <= most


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
@pytest.mark.parametrize("precision", DTYPES)
def test_a_step_never_waits_for_cuda(build, precision):
    network, task, batch = build(Runtime(torch.device("cuda"), precision))
    learner = Learner(network, task, BOTH_TERMS)
    network.use_dropout(True)
    learner.step(batch, 1e-3)
    with waiting_forbidden():
        terms = learner.step(batch, 1e-3)
    assert terms.isfinite().all()


@pytest.mark.parametrize(
    ("device", "precision"), [("cpu", "bf16"), *product(DEVICES[1:], ("bf16", "fp16"))]
)
def test_a_study_learns_and_its_model_answers_on_the_cpu(study_file, device, precision):
    params = {"device": device, "precision": precision, "augment_count": 1}
    params |= {"train_layers": "all", "epochs": 6}
    found = fsqa.run_study(study_file(params, trials=1, search={"lr": [0.01]}, compose=True))
    scores = found["scores"]
    assert scores["dev/f1"] > scores["base/dev/f1"]
    again = fsqa.evaluate(found["model"]["run_id"], SAMPLE / "dev", device="cpu")
    assert again["metrics"]["f1"] == pytest.approx(scores["dev/f1"], abs=5)
