from itertools import islice

import numpy as np
import pytest
import torch
from conftest import example, sample

from fsqa.answering.decoding import Decoding
from fsqa.answering.windows import NO_ANSWER, cut_windows
from fsqa.engine.learner import accumulate_gradients
from fsqa.engine.loop import learning_rate, train
from fsqa.errors import FsqaError
from fsqa.models.qa.task import QaTask
from fsqa.params import Training, Windowing


def qa_task(base):
    training, dev = sample()[:48], sample("dev")[:32]
    variants = [[windows] for windows in cut_windows(training, base.tokenizer, Windowing())]
    return QaTask(
        variants, dev, cut_windows(dev, base.tokenizer, Windowing()), 8, Decoding(), False, 2
    )


def curve(base, train_layers="auto", **settings):
    params, reports = Training(**{"lr": 0.01, "epochs": 3} | settings), []
    kept = train(base.student(train_layers, params.seed), qa_task(base), params, reports.append)
    return [(r.metrics.get("train/loss"), r.metrics["dev/f1"]) for r in reports], kept


@pytest.mark.parametrize("kind", [("bert",), ("bert", ""), ("mpnet",), ("ernie",)])
def test_the_same_seed_gives_the_same_curve_and_it_learns(tiny_base, kind):
    base = tiny_base(*kind)
    first, again, other = (curve(base, lr=0.003, epochs=5, seed=seed)[0] for seed in (0, 0, 1))
    assert first == again != other
    assert first[-1][0] < first[1][0]
    assert first[-1][1] > first[0][1]


def test_training_with_the_cache_equals_training_without(tiny_base):
    base = tiny_base()
    uncached, _ = curve(base)
    base.reader.encoder.cache.budget = 10**9
    for _ in range(2):
        assert curve(base)[0][1:] == [pytest.approx(point, rel=1e-3) for point in uncached[1:]]
    assert base.reader.encoder.cache.used


def test_the_kept_weights_score_as_their_epoch_did(tiny_base):
    base = tiny_base()
    points, kept = curve(base, lr=0.05, epochs=5)
    scores = [f1 for _, f1 in points]
    assert kept.report.epoch == scores.index(max(scores))
    restored = base.reader.variant(base.student("auto", 0).encoder.frozen, kept.tensors)
    assert qa_task(base).evaluate(restored).metrics["f1"] == max(scores)


def test_epoch_zero_is_kept_when_training_gains_nothing(tiny_base):
    assert curve(tiny_base(), lr=1e-12)[1].report.epoch == 0


def test_micro_batches_do_not_change_the_gradient(tiny_base):
    base = tiny_base()
    task, gradients = qa_task(base), []
    batch = next(task.batches(np.random.default_rng(0)))
    for budget in (10**6, 50):
        reader = base.student("all", 0)
        reader.module.requires_grad_()
        reader.encoder.packer.budget = budget
        accumulate_gradients(reader, task, batch, Training(), None)
        gradients.append([weight.grad for weight in reader.trained().values()])
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_each_variant_is_trained_on_once_in_as_many_passes(tiny_base):
    windows = cut_windows(sample()[:30], tiny_base().tokenizer, Windowing())
    task = QaTask([windows[at : at + 3] for at in range(0, 30, 3)], [], [], 4, Decoding(), False, 2)
    batches = task.batches(np.random.default_rng(0))
    seen = [id(s.tokens) for _ in range(3 * task.steps_per_pass) for s in next(batches)]
    assert task.steps_per_pass == 3
    assert sorted(seen) == sorted(id(group[0].tokens) for group in windows)


def test_a_pass_has_every_answer_and_a_new_few_of_the_other_windows(tiny_base):
    asked = example("Who?", "the " * 200 + "rice" + " the" * 200, "rice")
    [windows] = cut_windows([asked], tiny_base().tokenizer, Windowing(max_length=32, overlap=8))
    answering = {id(window.tokens) for window in windows if window.label != NO_ANSWER}
    task = QaTask([[windows]], [], [], 16, Decoding(), False, 2)
    passes = [{id(s.tokens) for s in b} for b in islice(task.batches(np.random.default_rng(0)), 99)]
    assert task.steps_per_pass == 1 < len(windows) / 16
    assert all(answering < seen and len(seen - answering) == 2 for seen in passes)
    assert len(set().union(*passes)) == len(windows)


def test_the_rate_rises_then_falls_and_is_never_zero():
    rates = [learning_rate(Training(lr=1, warmup=0.3), step, 10) for step in range(10)]
    assert rates[:4] == [0.25, 0.5, 0.75, 1]
    assert rates[3:] == sorted(rates[3:], reverse=True)
    assert rates[-1] == pytest.approx(1 / 7)


def test_divergence_names_the_step_and_the_term(tiny_base):
    with pytest.raises(FsqaError, match=r"task_loss is nan at step 2 of epoch 1"):
        curve(tiny_base(), lr=1e30)
