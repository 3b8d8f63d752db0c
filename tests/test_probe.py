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
from fsqa.data.text_splits import Start, load_tasks
from fsqa.models.multitask import probe as probing
from fsqa.models.multitask.heads import Head
from fsqa.params import Division
from fsqa.params.tasks import TaskSpec
from fsqa.stats.wording import fit_summary
from fsqa.tracking.runs import Run
from fsqa.tracking.scores import kept_scores

SHORT = ["params.epochs=1", "params.folds=2", "search=", "trials=1"]


def fit_probe(head, states, labels, names=None):
    names = names or range(len(labels))
    examples = [fsqa.TextExample("t", (str(n),), y) for n, y in zip(names, labels, strict=True)]
    return probing.fit_probe(head, states, examples)


def noise(count, pairs=False):
    texts = sorted({e.question + e.context for e in sample()})
    table = pd.DataFrame({"text": texts[:count]})
    if pairs:
        table["text_pair"] = texts[-count:]
    return table.assign(label=np.random.default_rng(0).normal(size=count))


def outputs(probe, states):
    return states @ probe.weight.T + probe.bias


def graded(rng, count):
    states = rng.normal(size=(count, 40))
    return states, np.digitize(states[:, :8].sum(1), [-2.5, -0.7, 0.7, 2.5])


@pytest.mark.parametrize(("count", "signal", "least"), [(60, 0, 0.9999), (2000, 1, 0.99)])
def test_a_pairs_probe_leaves_the_cosine_only_on_evidence(count, signal, least):
    rng, fits = np.random.default_rng(0), []
    truth, new = 1 + signal * np.resize([1, -1], 40), rng.normal(size=(1000, 40))
    for _ in range(30):
        states = rng.normal(size=(count, 40))
        labels = states @ truth + 3 * rng.normal(size=count)
        probe = fit_probe(Head("t", 2, [], apart=True), states, labels)
        fits.append(np.corrcoef(outputs(probe, new)[:, 0], new @ truth)[0, 1])
    assert np.quantile(fits, 0.1) > least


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
    tasks = {"t": {"kind": "regression", "train": noise(60)}}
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
        ("3.8 5 0.25 n/a", "regression"),
    ],
)
def test_labels_tell_the_kind_of_task(labels, kind):
    Path("t.csv").write_text("text,label\n" + "".join(f"a,{one}\n" for one in labels.split()))
    spec = TaskSpec.parse({"kind": "classification", "train": "t.csv"})
    assert with_guessed_kind(spec).kind == kind


def test_fit_screens_encoders_and_keeps_a_probe_that_training_does_not_beat(tiny, home):
    rows = [{"review": e.question + e.context, "topic": e.domain, "n": e.id} for e in sample()[::2]]
    results = fsqa.fit(
        rows,
        "m",
        models=[tiny("bert", ""), tiny("mpnet", "")],
        columns="text=review,label=topic,id=n",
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
    ids = [row["n"] for row in rows]
    assert {row["id"] for row in kept_scores(Run(results["model"]["run_id"]), "dev")} == set(ids)
    assert [row["id"] for row in fsqa.predict("models:/m/1", rows, columns="id=n")] == ids
    assert "has no 'key'" in refusal(fsqa.predict, "models:/m/1", rows, columns="id=key")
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
    assert results["file"] == "tasks-fit.yaml"
    assert "written over" in refusal(fsqa.fit, "tasks.yaml", "tasks", **options)


def test_repeated_rows_do_not_change_the_probe():
    states, labels = graded(np.random.default_rng(0), 50)
    once = fit_probe(Head("t", 1, []), states, labels)
    twice = fit_probe(Head("t", 1, []), np.tile(states, (2, 1)), [*labels] * 2, [*range(50)] * 2)
    assert twice.loss == pytest.approx(once.loss)


@pytest.mark.parametrize("division", [{"folds": 3, "holdout": 0.3}, {"holdout": 0.5}])
def test_a_pair_that_is_read_apart_is_never_judged_after_its_swap(division):
    pairs = noise(40, pairs=True)
    swapped = pairs.rename(columns={"text": "text_pair", "text_pair": "text"})
    pd.concat([pairs, swapped]).to_csv("t.csv", index=False)
    spec = {"t": {"kind": "regression", "train": "t.csv", "text": ["text", "text_pair"]}}
    task = load_tasks(json.dumps(spec), Start(ignores_order=True), Division(**division))["t"]
    for one, other in [(f.train, f.dev) for f in task.folds or [task]] + [(task.train, task.test)]:
        assert {frozenset(e.texts) for e in one.examples}.isdisjoint(
            frozenset(e.texts) for e in other.examples
        )


def test_a_renamed_task_is_not_judged_on_what_its_base_was_trained_on(tiny, home):
    task = {"kind": "regression", "text": ["text", "text_pair"]}
    rows = noise(50, pairs=True)
    first = fsqa.train_smart(
        model=tiny("bert", ""),
        tasks={"jan": task | {"train": rows[:30]}},
        folds=2,
        epochs=0,
        pairs="apart",
    )
    for name in ("feb", "jan"):
        tasks = {name: task | {"train": rows}}
        run = fsqa.train_smart(model=first["run_id"], tasks=tasks, folds=2, epochs=0)["run_id"]
        assert len(kept_scores(Run(run), "dev")) == 20
    assert fsqa.load_model(run).model.heads[0].apart


def test_small_classes_are_spread_over_the_folds():
    noise(60).assign(label=[*range(20)] * 3).to_csv("t.csv", index=False)
    spec = json.dumps({"t": {"kind": "classification", "train": "t.csv"}})
    folds = load_tasks(spec, None, Division(folds=4))["t"].folds
    assert [len({e.label for e in fold.dev.examples}) for fold in folds] == [15] * 4


def test_promotion_judges_every_task_and_only_like_with_like(multitask, home):
    tasks = {name: task | {"dev": None} for name, task in task_files(home).items()}
    tasks["topic"]["test"] = "topic-dev.csv"
    options = {"model": multitask["model"], "folds": 2, "epochs": 0}
    fsqa.register_model(fsqa.train_smart(tasks=tasks, **options)["run_id"], "m")
    decision = fsqa.promote_model("m")
    assert decision["promoted"] and [row["part"] for row in decision["table"][:-1]] == [*tasks]
    tasks["match"]["kind"] = "regression"
    fsqa.register_model(fsqa.train_smart(tasks=tasks, **options)["run_id"], "m")
    assert "another kind of model" in refusal(fsqa.promote_model, "m")


@pytest.mark.parametrize(
    ("header", "columns"),
    [("review,stars", None), ("review,label", "label=label"), ("text,stars", None)],
)
@pytest.mark.parametrize("time", [None, "1m"])
def test_fit_says_how_to_name_a_tables_columns(header, columns, time):
    Path("t.csv").write_text(f"{header}\nGood.,5\nBad.,1\n")
    assert "--columns text=NAME,label=NAME" in refusal(
        fsqa.fit, "t.csv", columns=columns, time=time
    )


def test_a_tasks_files_misspelt_id_is_matched_and_gets_no_hint_at_columns():
    Path("t.csv").write_text("row_no,text,label\n1,Good.,5\n2,Bad.,1\n")
    files = {"train": "t.csv", "test": "t.csv"}
    task = {"kind": "classification", "id": "row_nr"} | files
    Path("tasks.yaml").write_text(json.dumps({"tasks": {"t": task}}))
    assert refusal(fsqa.fit, "tasks.yaml").endswith("has no 'row_nr'; did you mean 'row_no'?")
