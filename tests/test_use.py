"""Predicting, serving and exporting."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import pytest
import requests
import torch
import transformers
from conftest import (
    DOMAINS,
    SAMPLE,
    answers,
    cli,
    close,
    eventually,
    free_port,
    refusal,
    sample,
    started,
)

import fsqa
from fsqa.engine.packing import Pack

DEV = SAMPLE / "dev"


def test_a_served_model_answers_as_predict_does_and_outlives_bad_requests(composed):
    expected, port = fsqa.predict(composed, DEV), free_port()
    assert fsqa.predict(composed, DEV, domain="other", gate="learned") == close(expected)
    root = f"http://127.0.0.1:{port}"
    asked = [{"id": e.id, "question": e.question, "context": e.context} for e in sample("dev")]
    split = {"columns": list(asked[0]), "data": [list(row.values()) for row in asked]}
    columns = {name: [row[name] for row in asked] for name in asked[0]}
    bad = {
        "{": "not valid JSON",
        "[" * 100_000: "not valid JSON",
        b"\xff\xfe\xff": "not valid JSON",
        "[1]": "row 0: expected an object",
        '{"question": "Q"}': "needs 'context'",
        '{"question": 1, "context": "C"}': "needs 'question', as text",
        '{"question": "Q", "context": "C", "domian": "d"}': "did you mean 'domain'",
        '{"question": "Q", "context": "C", "id": {}}': "id must be text",
        '{"question": "Q", "context": "C", "colour": "red"}': "unknown field 'colour'",
        '{"question": "Q", "context": "C", "top_k": 1.5}': "top_k must be a whole number",
        '{"instances": [], "params": {"min_confidance": 1}}': "did you mean 'min_confidence'",
        '{"instances": [], "colour": 1}': "unknown field 'colour'",
        '{"instances": [], "params": {"min_confidence": 50}}': "from 0 to 1",
        '{"domain\\ud800": 1}': "unknown field",
        '{"dataframe_split": {"columns": ["a"], "data": [[]]}}': "a value for each of",
    }
    with started("model", "serve", composed, "--port", port):
        eventually(lambda: answers(f"{root}/ping"))
        for body, cause in bad.items():
            response = requests.post(f"{root}/invocations", body)
            assert response.status_code == 400 and cause in response.json()["error"]
        assert requests.post(f"{root}/invocations", b" " * (2**25 + 1)).status_code == 413
        assert requests.get(f"{root}/ping", headers={"Host": "other.test"}).status_code == 400
        for body in (
            asked,
            {"dataframe_records": asked},
            {"dataframe_split": split},
            {"inputs": columns},
        ):
            response = requests.post(f"{root}/invocations", json=body)
            assert response.json() == {"predictions": close(expected)}
        options = {"top_k": 3, "min_confidence": 0.4}
        for body in ({"instances": asked, "params": options}, [row | options for row in asked]):
            response = requests.post(f"{root}/invocations", json=body)
            assert response.json()["predictions"] == close(fsqa.predict(composed, asked, **options))
        assert requests.post(f"{root}/invocations", json=asked[:1] * 5001).status_code == 413
        assert "cannot use" in refusal(fsqa.serve_model, composed, port)


def test_exported_experts_load_in_plain_transformers(composed):
    fsqa.export_model(composed, "out")
    index, model = json.loads(Path("out/experts.json").read_text()), fsqa.load_model(composed).model
    for domain, name in index["domains"].items():
        plain = transformers.AutoModelForQuestionAnswering.from_pretrained(f"out/{name}")
        inputs = transformers.AutoTokenizer.from_pretrained(f"out/{name}")("ETA?", "In May.")
        found = plain(torch.tensor([inputs.input_ids])).start_logits
        parts = model.base.tokenizer.encode(["ETA?", "In May."]).values()
        tokens, _ = model.base.tokenizer.join(*(part.ids for part in parts))
        own = model.routes[domain].reader(Pack([tokens], torch.device("cpu")))[..., 0]
        torch.testing.assert_close(found, own, atol=1e-4, rtol=0)
    assert sorted(path.name for path in Path("out").iterdir()) == ["base", "experts.json", *DOMAINS]
    assert "not an empty folder" in refusal(fsqa.export_model, composed, "out")


def test_predictions_stream_in_order_into_each_format(quick, monkeypatch):
    model = quick["model"]
    expected = fsqa.predict(model, DEV)
    assert json.loads(cli("predict", model, "--data", DEV, "--json").stdout) == close(expected)
    clash = cli("predict", model, "--data", DEV, "--json", "--format", "csv", status=2)
    assert "--format csv does not" in clash.stderr and not clash.stdout
    monkeypatch.setattr("fsqa.serving.predict._EXAMPLES_AT_ONCE", 7)
    for name, kind in (("a.json", None), ("a.jsonl", None), ("a.csv", None), ("s.json", "squad")):
        assert fsqa.save_predictions(model, DEV, output=name, format=kind)["count"] == len(expected)
    assert json.loads(Path("a.json").read_text()) == close(expected)
    assert [*map(json.loads, Path("a.jsonl").read_text().splitlines())] == close(expected)
    assert json.loads(Path("s.json").read_text()) == {row["id"]: row["answer"] for row in expected}
    with Path("a.csv").open(encoding="utf-8-sig") as file:
        assert [row["answer"] for row in csv.DictReader(file)] == [r["answer"] for r in expected]


def test_writing_predictions_runs_no_formula_and_loses_nothing(quick):
    model, row = quick["model"], json.dumps({"id": "=1+1", "question": "Q", "context": "@"}) + "\n"
    Path("in.jsonl").write_text(row * 2)
    fsqa.save_predictions(model, "in.jsonl", output="out.csv")
    assert (written := Path("out.csv").read_text()).splitlines()[1].startswith("'=1+1,'@,0,1,")
    save = fsqa.save_predictions
    assert "is repeated" in refusal(save, model, "in.jsonl", output="out.csv", format="squad")
    assert "would be overwritten" in refusal(save, model, "in.jsonl", output="in.jsonl")
    Path("in.jsonl").write_text(row * 2 + "{")
    assert "line 3" in refusal(save, model, "in.jsonl", output="out.csv")
    assert Path("out.csv").read_text() == written


@pytest.mark.slow
def test_mlflow_serves_the_same_answers(composed):
    port, examples = free_port(), [replace(e, domain="") for e in sample("dev")]
    fsqa.register_model(composed, "m")
    options = ["-m", "models:/m/1", "--env-manager", "local", "--host", "127.0.0.1", "--port", port]
    with started("models", "serve", *options, program="mlflow"):
        eventually(lambda: answers(f"http://127.0.0.1:{port}/ping"))
        url = f"http://127.0.0.1:{port}/invocations"
        assert (
            requests.post(url, json={"dataframe_records": [{"question": "Q"}]}).status_code == 400
        )
        records = [{"id": e.id, "question": e.question, "context": e.context} for e in examples]
        served = requests.post(url, json={"dataframe_records": records}).json()["predictions"]
        options, model = {"top_k": 2, "min_confidence": 0.4}, fsqa.load_model(composed)
        for body in (
            {"dataframe_records": records, "params": options},
            {"dataframe_records": [record | options for record in records]},
        ):
            found = requests.post(url, json=body).json()["predictions"]
            assert found == close(model.predict(examples, **options))
    assert served == close(model.predict(examples))
