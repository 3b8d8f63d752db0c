"""Pooling, pairs read apart, the linear probe, and `fit` for texts."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
import yaml
from conftest import refusal, sample, task_files
from safetensors.torch import load_file

import fsqa
from fsqa.data.task_guessing import with_guessed_kind
from fsqa.models.multitask.heads import Head
from fsqa.models.multitask.probe import fit_probe
from fsqa.params.tasks import TaskSpec
from fsqa.stats.wording import fit_summary

SHORT = ["params.epochs=1", "params.folds=2", "search=", "trials=1"]


def outputs(probe, states):
    return states @ probe.weight.T + probe.bias


def graded(rng, count):
    states = rng.normal(size=(count, 40))
    return states, np.digitize(states[:, :8].sum(1), [-2.5, -0.7, 0.7, 2.5])


def test_grades_learn_from_their_neighbours():
    rng = np.random.default_rng(0)
    (states, labels), (new, truth) = graded(rng, 150), graded(rng, 2000)
    scores = [
        np.mean(outputs(fit_probe(Head("t", 1, names), states, given), new).argmax(1) == truth)
        for names, given in [([*range(5)], labels), ([*"abcde"], ["abcde"[at] for at in labels])]
    ]
    assert scores[0] > scores[1] + 0.15 > 0.45


@pytest.mark.parametrize("spread", [0, 1])
def test_states_that_say_nothing_give_the_classes_shares(spread):
    rng = np.random.default_rng(0)
    probe = fit_probe(Head("t", 1, ["a", "b"]), spread * rng.normal(size=(80, 200)), [*"aaab"] * 20)
    shares = torch.tensor(outputs(probe, spread * rng.normal(size=(500, 200)))).softmax(1)[:, 0]
    assert shares.mean() == pytest.approx(0.75, abs=0.03) and shares.std() < 0.1
    assert probe.loss == pytest.approx(0.562, abs=0.03)


def test_a_few_pairs_are_enough_to_find_their_cosine():
    states = np.random.default_rng(0).normal(size=(520, 300))
    probe = fit_probe(Head("t", 2, [], apart=True), states[:20], states[:20].sum(1))
    assert np.corrcoef(outputs(probe, states[20:])[:, 0], states[20:].sum(1))[0, 1] > 0.99


@pytest.mark.parametrize("architecture", ["bert", "mpnet"])
def test_an_export_of_pairs_read_apart_is_as_its_card_says(tiny, home, architecture):
    settings = {"pooling": "mean", "pairs": "apart", "train_layers": 1, "smart_lambda": 1}
    run = fsqa.train_smart(
        model=tiny(architecture, ""),
        tasks=task_files(home),
        epochs=1,
        keep_epoch="last",
        **settings,
    )
    [folder] = fsqa.export_model(run["run_id"], "out")["folders"]
    stock = transformers.AutoModel.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    weights = load_file("out/heads.safetensors")

    @torch.no_grad()
    def logits(texts):
        means = [stock(**tokenizer(t, return_tensors="pt"))[0][0].mean(0) for t in texts]
        states = torch.stack([mean / mean.square().mean().sqrt() for mean in means]).prod(0)
        return weights["1.weight"] @ states + weights["1.bias"]

    asked = [
        fsqa.TextExample(*task_and_texts)
        for e in sample()[::40]
        for task_and_texts in [("match", (e.question, e.context)), ("topic", (e.context,))]
    ]
    for example, row in zip(asked, fsqa.load_model("out").predict(asked), strict=True):
        own = logits(example.texts)[slice(3, 5) if example.task == "match" else slice(3)]
        assert row["score"] == pytest.approx(own.softmax(0).max().item(), abs=1e-4)
    onward = fsqa.train_smart(model=run["run_id"], tasks=task_files(home), epochs=0)
    assert onward["metrics"]["dev/score"] == pytest.approx(run["metrics"]["best/dev/score"])


def test_no_label_of_a_fold_reaches_its_probe(tiny, home):
    rng = np.random.default_rng(0)
    texts = sorted({e.question + e.context for e in sample()})[:60]
    noise = pd.DataFrame({"text": texts, "label": rng.normal(size=len(texts))})
    tasks = {"t": {"kind": "regression", "train": noise}}
    run = fsqa.train_smart(model=tiny("bert", ""), tasks=tasks, folds=3, epochs=0, pooling="mean")
    assert run["metrics"]["dev/score"] < 0.2


@pytest.mark.parametrize(
    ("labels", "kind"),
    [
        ("yes no", "classification"),
        ("1 2 4 5", "classification"),
        ("0.0 1.0", "classification"),
        (" ".join(map(str, range(77))), "classification"),
        (" ".join(map(str, range(18, 80, 3))), "regression"),
        ("3.800 5.000 0.25", "regression"),
    ],
)
def test_labels_tell_the_kind_of_task(labels, kind):
    Path("t.csv").write_text("text,label\n" + "".join(f"a,{one}\n" for one in labels.split()))
    spec = TaskSpec.parse({"kind": "classification", "train": "t.csv"})
    assert with_guessed_kind(spec).kind == kind


def test_fit_screens_encoders_and_keeps_a_probe_that_training_does_not_beat(tiny, home):
    rows = [{"review": e.question + e.context, "topic": e.domain} for e in sample()[::2]]
    results = fsqa.fit(
        rows,
        "m",
        models=[tiny("bert", ""), tiny("mpnet", "")],
        columns="text=review,label=topic",
        overrides=[*SHORT, "configurations=[{lr: 1e-9}]"],
    )
    [chosen] = [base for base in results["screen"] if base["outcome"] == "chosen"]
    assert chosen["score"] == max(base["score"] for base in results["screen"]) > 0.7
    assert results["scores"]["dev/score"] == pytest.approx(chosen["score"])
    assert results["base_kept"] == ["all"] and results["baseline"] == "usual label"
    assert results["promotion"]["promoted"]
    assert any(line.startswith("Expect an accuracy of 0.") for line in fit_summary(results))
    [row] = fsqa.predict("models:/m@champion", text=rows[0]["review"])
    assert row["prediction"] == rows[0]["topic"]
    assert "ms per example" in Path(fsqa.report_study("m")["output"]).read_text()


def test_fit_takes_a_tasks_file_and_tests_on_its_dev_sets(multitask):
    options = {"models": [multitask["model"]], "overrides": SHORT}
    assert "--test: " in refusal(fsqa.fit, "tasks.yaml", test="topic-dev.csv", **options)
    before = Path("tasks.yaml").read_text()
    results = fsqa.fit("tasks.yaml", **options)
    assert Path("tasks.yaml").read_text() == before
    written = yaml.safe_load(Path(results["file"]).read_text())["params"]["tasks"]
    assert written.keys() == json.loads(before)["tasks"].keys()
    assert written["topic"]["test"] == "topic-dev.csv"
    assert results["comparisons"]["test"][-1]["gain"]["verdict"] == "better"
