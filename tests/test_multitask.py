import json
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from conftest import DOMAINS, cli, refusal, sample, task_files
from test_smart import EVERY_TASK, make  # noqa: F401

import fsqa
from fsqa.data.settings import read_settings
from fsqa.data.text_splits import load_tasks
from fsqa.data.texts import load_split, read_tasks, read_texts
from fsqa.study.spec import find_study
from fsqa.tracking.runs import Run, all_runs


def test_a_trained_model_is_tracked_registered_and_used(multitask):
    result = fsqa.train_smart(**multitask, steps_per_epoch=60, smart_lambda=0.1, bregman_mu=0.1)
    run, metrics = Run(result["run_id"]), result["metrics"]
    terms = [metrics[f"train/{term}_loss"] for term in ("task", "smart", "bregman")]
    assert min(terms) > 0 and metrics["train/loss"] == pytest.approx(sum(terms))
    parts = ["topic/accuracy", "match/accuracy", "length/pearson"]
    assert metrics["dev/score"] == pytest.approx(np.mean([metrics[f"dev/{p}"] for p in parts]))
    assert all(list(run.history(f"train/{part}")) == [1, 2] for part in parts)
    assert list(run.history("dev/topic/f1")) == [0, 1, 2]
    assert metrics["best/dev/score"] > max(0.7, run.history("dev/score")[0])

    assert fsqa.register_model(run.id, "m")["version"] == 1
    found = fsqa.evaluate("models:/m@challenger", "tasks.yaml")
    assert found["count"] == 96
    assert found["metrics"]["score"] == metrics["best/dev/score"]
    rows = fsqa.predict(run.id, "tasks.yaml")
    said = {task: [row["prediction"] for row in rows if row["task"] == task] for task in EVERY_TASK}
    assert set(said["topic"]) == set(DOMAINS)
    assert json.dumps(sorted(set(said["match"]))) == "[0, 1]"
    lengths = [len(e.context) for e in sample("dev")[::3]]
    assert said["length"] == pytest.approx(lengths, abs=30)

    pair = {"task": "match", "text": "How much rice?", "text_pair": "Add rice."}
    options = [part for k, v in pair.items() for part in (f"--{k.replace('_', '-')}", v)]
    [row] = json.loads(cli("predict", "models:/m/1", *options, "--json").stdout)
    served = mlflow.pyfunc.load_model("models:/m/1").predict(
        pd.DataFrame([pair, {"task": "length", "text": "Add rice."}]).assign(id=[0, 1])
    )
    assert served.iloc[0].to_dict() == pytest.approx(row)
    assert "a pair of texts" in refusal(fsqa.predict, run.id, task="match", text="One.")
    assert "did you mean 'match'" in refusal(fsqa.predict, run.id, task="matc", text="One.")
    assert "either --data, or --text" in refusal(fsqa.predict, run.id, question="Q?", context="C.")

    onward = fsqa.train_smart(**multitask | {"model": run.id, "epochs": 0})
    assert onward["metrics"]["dev/score"] == metrics["best/dev/score"]


def test_a_nan_fails_the_run_and_saves_no_model(multitask):
    with pytest.raises(fsqa.FsqaError, match=r"task_loss is nan at step \d"):
        fsqa.train_smart(**multitask | {"lr": 1e30})
    [run] = all_runs()
    assert run.info.status == "FAILED"
    assert "no weights" in refusal(fsqa.register_model, run.info.run_id, "m")


def test_each_step_has_a_batch_of_every_task_and_short_tasks_cycle(make):  # noqa: F811
    _, task = make(EVERY_TASK)
    batches = task.batches(np.random.default_rng(0))
    epoch = [next(batches) for _ in range(task.steps_per_pass)]
    assert len(epoch) == 16
    assert {tuple(s.target[0] for s in batch) for batch in epoch} == {
        (0,) * 4 + (1,) * 6 + (2,) * 3
    }
    assert len({id(sample) for batch in epoch for sample in batch}) == 3 * 48


def test_long_texts_are_cut_to_the_limit(make):  # noqa: F811
    model, _ = make(EVERY_TASK)
    pairs = [("rice " * 300, "the"), ("rice " * 300, "the " * 100), ("", "")]
    sequences = model.tokenize([fsqa.TextExample("match", pair) for pair in pairs])
    assert [(len(s), int(s.types.sum())) for s in sequences] == [(128, 2), (127, 63), (3, 1)]


def test_the_ablation_runs_its_seven_rows_over_seeds(multitask, home):
    tasks = task_files(home)
    Path("test.csv").write_text("text,label\nAdd rice.,recipes\nIt left Oslo.,parcels\n")
    tasks["topic"]["test"] = str(home / "test.csv")
    small = {"model": multitask["model"], "epochs": 1, "steps_per_epoch": 1, "lr": 0.01}
    overrides = [f"params.{k}={v}" for k, v in (small | {"tasks": json.dumps(tasks)}).items()]
    results = fsqa.run_study("smart-ablation", [*overrides, "repeats=2", "register=m"])
    rows = read_settings(find_study("smart-ablation"))["configurations"]
    assert len(rows) == 7
    for trial, row in zip(results["trials"], rows, strict=True):
        assert trial["params"] == {name: float(value) for name, value in row.items()}
        assert len(set(trial["values"])) == 2
        assert trial["value"] == pytest.approx(np.mean(trial["values"]))
    holders = [r.info.run_id for r in all_runs() if "weights" in Run(r.info.run_id).list_files()]
    assert holders == [results["model"]["run_id"]] == [results["best"]["all"]["run_id"]]
    assert "test/topic/accuracy" in results["scores"]
    best = results["best"]["all"]
    assert best["interval"]["low"] < best["corrected"] < best["interval"]["high"]
    assert best["gain"]["value"] == pytest.approx(best["corrected"] - best["base"])
    assert best["gain_over_first"]["verdict"]
    assert fsqa.export_study("smart-ablation", "s.db")["tables"]["results"] == 7 * 2 * 2 * 96
    assert "topic" in Path(fsqa.report_study("smart-ablation")["output"]).read_text()

    searched = fsqa.run_study("smart", [*overrides, "trials=4"])
    for params in (trial["params"] for trial in searched["trials"]):
        assert ("smart_epsilon" in params) == bool(params["smart_lambda"])
        assert ("bregman_beta" in params) == bool(params["bregman_mu"])


def read(content, kind="classification", name="t.csv", **task):
    Path(name).write_text(content, newline="")
    tasks = json.dumps({"t": {"kind": kind, "train": name} | task})
    return (
        load_tasks(tasks)["t"].train if task else load_split("t", read_tasks(tasks)["t"], "train")
    )


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"Say ""hi"", NA",1.5\n007,2\n',
        '\ufeffReviews\r\n\r\n Text ;LABEL;\r\n"Say ""hi"", NA";1,5;\r\n;;\r\n007;2,0;\r\n',
        '\ttext\tlabel\n0\t"Say ""hi"", NA"\t1.5\n1\t007\t2.0\n',
        'text\tlabel\nSay "hi", NA\t1.5\n007\t2',
        '{"text": "Say \\"hi\\", NA", "label": 1.5}\n{"label": 2, "text": "007"}\n',
    ],
)
def test_tables_read_alike_however_they_were_saved(content):
    found = [(e.texts, e.label) for e in read(content, "regression").examples]
    assert found == [(('Say "hi", NA',), 1.5), (("007",), 2)]


def test_stray_quotes_in_a_tsv_join_no_rows():
    split = read('text\tlabel\n"Open\ta\nmiddle\tb\nshut"\ta\n')
    assert [e.texts[0] for e in split.examples] == ['"Open', "middle", 'shut"']


def test_a_spreadsheets_total_is_no_example():
    Path("t.csv").write_text("a,b,label\nx,y,1.5\nTotal recall,z,2\nTotal,,3.5\n")
    [spec] = read_tasks(
        '{"t": {"kind": "regression", "train": "t.csv", "text": ["a", "b"]}}'
    ).values()
    split = load_split("t", spec, "train")
    assert ([example.label for example in split.examples], split.skipped) == ([1.5, 2], 1)


def test_a_lone_column_keeps_its_rows_whole():
    texts = ["Great.\nLoved it.", 'He said "no", twice', "ok"]
    pd.DataFrame({"text": texts}).to_csv("t.csv", index=False)
    spec = read_tasks('{"t": {"kind": "classification", "test": "t.csv"}}')["t"]
    assert [e.texts[0] for e in read_texts("t", spec, "test")] == texts


def test_a_rare_class_stays_in_training_and_minus_one_is_no_label():
    Path("test.csv").write_text("text,label\nx,-1\ny,-1\n")
    rows = "".join(f"text {n},{'common' if n < 20 else n}\n" for n in range(40))
    assert len({e.label for e in read(f"text,label\n{rows}", test="test.csv").examples}) == 21


def test_labels_keep_their_names_and_blank_ones_are_counted():
    split = read("text,label\na,1\nb,1.0\nc,007\nd,1.10\ne,\n,2\n")
    assert ([e.label for e in split.examples], split.skipped) == ([1, 1, "007", "1.10"], 2)


@pytest.mark.parametrize(
    ("content", "kind", "message"),
    [
        ("txt,label\na,1\n", "regression", "the header: has no 'text'; did you mean 'txt'?"),
        ("text,label\na,high\n", "regression", "line 2: a regression label must be a number"),
        ("text;label\na;1.200\nb;2,5\n", "regression", "mix decimal commas"),
        ("text\tlabel\na\t1,200\n", "regression", "must be a number"),
        ("text,label\na,nan\n", "regression", "must be a number"),
        ("text,label\na,1\nb,c,2\n", "classification", "line 3: has 3 cells"),
        ('text,label\n"a,1\nb,2\n', "classification", "a quote is out of place"),
        ("", "classification", "holds no rows"),
    ],
)
def test_a_bad_table_is_named_with_the_cause(content, kind, message):
    assert message in refusal(read, content, kind)


def test_a_dev_label_never_seen_in_training_is_named():
    Path("dev.csv").write_text("text,label\nx,Good\n")
    said = refusal(read, "text,label\na,good\nb,bad\n", dev="dev.csv")
    assert "'Good'" in said and "did you mean 'good'" in said
    assert "two different labels" in refusal(read, "text,label\na,1\nb,1\n", dev="dev.csv")
    assert "only in case" in refusal(read, "text,label\na,good\nb,Good\n", dev="dev.csv")
