"""Nothing is run, sent or written where the user did not ask."""

import json
import subprocess
import tracemalloc
from pathlib import Path

import mlflow
import pytest
from conftest import SAMPLE, cli, refusal

import fsqa
from fsqa.data import limits
from fsqa.engine import pretrained
from fsqa.errors import redact
from fsqa.tracking.runs import Run
from fsqa.tracking.weights import find_saved


def test_promotion_runs_no_stored_code_and_passes_on_no_secret(quick, home, monkeypatch):
    fsqa.register_model(fsqa.train_expert(**quick | {"epochs": 0})["run_id"], "m")
    for script in find_saved("models:/m/1")[1].parent.parent.glob("*.py"):
        script.write_text(f"open({str(home / 'ran')!r}, 'w')\n{script.read_text()}")
    monkeypatch.setenv("HF_TOKEN", "hush")
    run, environments = subprocess.Popen, []
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: environments.append(k.get("env")) or run(*a, **k)
    )
    fsqa.promote_model("m", data=SAMPLE / "test")
    assert not Path("ran").exists()
    assert environments and all(environments) and "hush" not in str(environments)


@pytest.mark.parametrize(
    "name", ["models/acme-raeder", "./nowhere", "a/b/c", "acme-raeder", "~/x/y"]
)
def test_a_mistyped_folder_is_not_sent_to_the_hub(quick, monkeypatch, name):
    monkeypatch.setattr(pretrained, "snapshot_download", lambda *_, **__: pytest.fail("sent"))
    for folder in ("models/acme-reader", "acme-reader"):
        Path(folder).mkdir(parents=True)
    assert "no such folder" in refusal(fsqa.evaluate, name, quick["dev"])
    assert "no such folder" in refusal(fsqa.train_expert, **quick | {"model": name})


def test_a_mistyped_folder_beside_a_study_file_is_not_sent_either(quick, monkeypatch):
    monkeypatch.setattr(pretrained, "snapshot_download", lambda *_, **__: pytest.fail("sent"))
    Path("far/models/acme-reader").mkdir(parents=True)
    Path("far/s.yaml").write_text(json.dumps({"params": quick | {"model": "models/acme-raeder"}}))
    assert "did you mean 'acme-reader'" in refusal(fsqa.run_study, "far/s.yaml")


@pytest.mark.parametrize("name", ["{home}/Users/me/qa", "../up"])
def test_an_experiments_name_is_not_used_as_a_path(quick, home, monkeypatch, name):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", name.format(home=home))
    run = Run(fsqa.train_expert(**quick | {"epochs": 0})["run_id"])
    assert run.folder("weights").resolve().is_relative_to(home / "mlruns")


def test_models_go_to_the_registry_that_is_named(quick, home, monkeypatch):
    run = fsqa.train_expert(**quick | {"epochs": 0})["run_id"]
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_REGISTRY_URI", registry := f"sqlite:///{home}/registry.db")
        fsqa.register_model(run, "m")
        assert fsqa.predict("models:/m@challenger", question="ETA?", context="In May.")
    assert mlflow.MlflowClient(registry, registry).get_registered_model("m")
    assert fsqa.list_models() == []


def test_a_long_word_is_redacted_in_one_pass():
    """A pattern that starts again at each address would take hours over this."""
    text = "://a:" * 1_000_000
    assert redact(text) == text


def test_a_json_document_over_the_limit_is_not_read_into_memory(monkeypatch):
    monkeypatch.setattr(limits, "DOCUMENT_CHARACTERS", 20 * limits.MIB)
    Path("big.json").write_text('{"data": "' + "x" * 21 * limits.MIB + '"}')
    check = fsqa.check_data  # Its imports are not to be counted.
    tracemalloc.start()
    said = refusal(check, "big.json")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "more than the limit" in said and peak < 10 * limits.MIB


def test_csv_on_stdout_sends_no_command_to_the_terminal(quick):
    Path("in.jsonl").write_text(json.dumps({"id": "\x1b[2J", "question": "Q", "context": "A"}))
    printed = cli("predict", quick["model"], "--data", "in.jsonl", "--format", "csv").stdout
    assert "\x1b" not in printed and "\\x1b[2J,A," in printed
