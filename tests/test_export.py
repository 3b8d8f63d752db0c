"""Exports that run without fsqa."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import distribution
from pathlib import Path

import pytest
import torch
import transformers
from conftest import SAMPLE, close, refusal, sample, task_files

import fsqa
from fsqa.answering.onnx_reader import OnnxReader
from fsqa.serving import export


def bare_python():
    """A command for a Python that has numpy, tokenizers and ONNX Runtime, and nothing else."""
    (site := Path("site").absolute()).mkdir()
    for package in map(distribution, ("numpy", "tokenizers", "onnxruntime")):
        for top in {file.parts[0] for file in package.files} - {".."}:
            (site / top).symlink_to(package.locate_file(top))
    return {"args": [sys.executable, "-S", "out/predict.py"], "env": {"PYTHONPATH": str(site)}}


def test_the_onnx_export_gives_fsqas_rows_with_no_torch(composed):
    fsqa.export_model(composed, "out", "onnx")
    examples = sample("test")[::5]
    long = " ".join(e.context for e in sample()[::4])
    examples += [replace(e, domain=domain) for e in examples[::4] for domain in ("", "other")]
    examples += [replace(e, context=long, domain="") for e in examples[:3]]
    asked = [{k: getattr(e, k) for k in ("question", "context", "domain")} for e in examples]
    command, lines = bare_python(), "".join(json.dumps(row) + "\n" for row in asked)
    command["args"] += ["--top-k", "2"]
    done = subprocess.run(**command, input=lines + "[1]", capture_output=True, text=True)
    expected = fsqa.predict(composed, [row | {"id": at} for at, row in enumerate(asked)], top_k=2)
    assert [*map(json.loads, done.stdout.splitlines())] == close(expected), done.stderr
    assert done.returncode == 2 and f"line {len(asked) + 1}: expected an object" in done.stderr


@pytest.mark.parametrize("architecture", ["bert", "roberta", "deberta-v2", "modernbert"])
def test_experts_share_a_trunk_in_the_export(quick, tiny, architecture):
    settings = quick | {"model": tiny(architecture), "epochs": 1, "keep_epoch": "last"}
    model = fsqa.load_model(fsqa.train_expert(**settings, domain="recipes")["run_id"]).model
    plain = replace(model.fallback, reader=model.base.reader, run_id=None)
    model = replace(model, routes={"recipes": model.fallback}, fallback=plain, gate="domain")
    model.export_onnx(folder := Path("out"), int8=False)
    assert (folder / "top-1.onnx").stat().st_size < (folder / "trunk.onnx").stat().st_size
    assert OnnxReader(folder).predict(sample("test")[::7]) == close(
        model.predict(sample("test")[::7])
    )


def test_int8_is_measured_on_dev_and_refused_where_it_loses(quick, monkeypatch):
    run = fsqa.train_expert(**quick)
    monkeypatch.setattr(export, "MOST_F1_LOST", 100)
    check = fsqa.export_model(run["run_id"], "out", "onnx", int8=True)["int8"]
    assert check["questions"] == 96
    assert check["fp32"]["f1"] == pytest.approx(run["metrics"]["best/dev/f1"])
    assert b"MatMulInteger" in Path("out/top-0.onnx").read_bytes()
    monkeypatch.setattr(export, "MOST_F1_LOST", check["fp32"]["f1"] - check["int8"]["f1"] - 0.1)
    options = {"int8": True, "data": SAMPLE / "dev"}
    assert "F1 falls from" in refusal(fsqa.export_model, run["run_id"], "no", "onnx", **options)
    assert not list(Path("no").iterdir())
    assert "--data" in refusal(fsqa.export_model, quick["model"], "no", "onnx", int8=True)


@pytest.mark.parametrize(
    ("architecture", "task"),
    [("bert", "match"), ("distilbert", "topic"), ("roberta", "length"), ("electra", "topic")],
)
def test_a_one_task_model_loads_as_a_stock_classifier(tiny, home, architecture, task):
    tasks = {task: task_files(home)[task]}
    run = fsqa.train_smart(model=tiny(architecture, ""), tasks=tasks, epochs=1, lr=0.003)["run_id"]
    before = os.umask(0o027)
    [folder] = fsqa.export_model(run, "out")["folders"]
    os.umask(before)
    assert {path.stat().st_mode & 0o777 for path in Path(folder).iterdir()} == {0o640}
    stock = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    texts = (sample()[0].question, sample()[0].context)[task != "match" :]
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(*texts, return_tensors="pt")
    with torch.no_grad():
        [logits] = stock(**inputs).logits
    [row] = fsqa.load_model("out").predict([fsqa.TextExample(task, texts)])
    if task == "length":
        assert logits.item() == pytest.approx(row["prediction"], rel=1e-4)
    else:
        assert stock.config.id2label[int(logits.argmax())] == str(row["prediction"])
        assert logits.softmax(0).max() == pytest.approx(row["score"], abs=1e-4)
