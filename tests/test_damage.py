"""Deleted runs, damaged files, faults of the machine and kills lose no work."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import mlflow
import pytest
import torch
from conftest import ENOUGH_TRAINING, SAMPLE, cli, refusal
from mlflow.exceptions import MlflowException
from mlflow.utils.rest_utils import augmented_raise_for_status
from requests import HTTPError, get
from safetensors.torch import save_file
from test_resume import failing_once_at

import fsqa
from fsqa.errors import is_outage
from fsqa.tracking import store
from fsqa.tracking.runs import Run, all_runs
from fsqa.tracking.weights import find_saved

RECIPES = {"domain": "recipes"} | ENOUGH_TRAINING
QUESTION = {"question": "ETA?", "context": "In May."}


def purge():
    """What `mlflow gc` does."""
    tracking = store.client()._tracking_client.store
    for run_id in tracking._get_deleted_runs():
        shutil.rmtree(Run(run_id).fetch().info.artifact_uri, ignore_errors=True)
        tracking._hard_delete_run(run_id)


def read_everything():
    fsqa.report_study("s")
    fsqa.export_study("s", "s.db")
    return fsqa.show_study("s")


@pytest.mark.parametrize("purged", [False, True])
def test_a_deleted_trial_is_passed_over_for_the_runner_up(study_file, purged):
    grid = {"search": {"lr": [0.005, 0.01, 0.003]}, "sampler": "grid", "pruner": "none"}
    path = study_file(RECIPES, **grid, keep=1, register="m")
    first = fsqa.run_study(path)
    store.client().delete_run(gone := first["best"]["all"]["run_id"])
    if purged:
        purge()
    shown = read_everything()
    assert [t["run_id"] for t in shown["trials"] if t["deleted"]] == [gone]
    [runner_up] = [t for t in shown["trials"] if not t["deleted"]]
    assert shown["best"]["all"]["run_id"] == runner_up["run_id"]

    version = fsqa.run_study(path)["model"]["version"]
    found = fsqa.evaluate(f"models:/m/{version}", SAMPLE / "dev/recipes.json")
    assert found["metrics"]["f1"] == runner_up["value"]
    assert [t["state"] for t in fsqa.run_study(path, ["trials=3"])["trials"]] == ["COMPLETE"] * 3


def test_a_study_outlives_its_own_run_and_says_how_to_restore_its_experiment(study_file):
    path = study_file({"epochs": 1, "domain": "recipes"}, compose=True)
    first = fsqa.run_study(path)
    store.client().delete_run(first["run_id"])
    purge()
    assert read_everything()["best"] == first["best"]
    again = fsqa.run_study(path, ["trials=3"])
    assert {Run(t["run_id"]).tags["mlflow.parentRunId"] for t in again["trials"]} == {
        again["run_id"]
    }

    store.client().delete_experiment(Run(again["run_id"]).fetch().info.experiment_id)
    assert "mlflow experiments restore" in refusal(fsqa.run_study, path)
    for _ in range(2):
        assert [trial["deleted"] for trial in read_everything()["trials"]] == [True] * 3
        purge()
    assert "Passed over, as their MLflow runs were deleted" in cli("study", "show", "s").stdout


def test_a_study_whose_trials_are_gone_is_not_trained_again(study_file):
    path = study_file({"epochs": 0}, trials=1, register="m")
    fsqa.run_study(path)
    shutil.rmtree(".fsqa")
    assert "If .fsqa was deleted" in refusal(fsqa.run_study, path)
    assert len(fsqa.list_models()) == 1


def errors_from_a_server(status):
    """As MLflow raises them from a call to its API, and from an upload."""

    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        calls = [
            lambda: mlflow.MlflowClient(url).get_run("0" * 32),
            lambda: augmented_raise_for_status(get(url)),
        ]
        errors = []
        for call in calls:
            with pytest.raises((MlflowException, HTTPError)) as caught:
                call()
            errors.append(caught.value)
        server.shutdown()
    return errors


def test_faults_of_the_machine_cost_no_trial(study_file, monkeypatch):
    path = study_file({"domain": "recipes", "epochs": 1})
    faults = [*errors_from_a_server(401), *errors_from_a_server(413)]
    faults += [
        torch.AcceleratorError("CUDA error: unknown error"),
        RuntimeError("CUDA error: CUBLAS"),
    ]
    for fault in faults:
        with monkeypatch.context() as patch, pytest.raises(type(fault)):
            failing_once_at(patch, 1, fault)
            fsqa.run_study(path)
    assert [trial["state"] for trial in fsqa.run_study(path)["trials"]] == ["COMPLETE"] * 2
    assert not any(map(is_outage, [*errors_from_a_server(404), ValueError("No space left")]))


def test_a_damaged_augmentation_cache_is_made_again(quick):
    settings = {name: quick[name] for name in ("train", "augment_model")} | {"domain": "recipes"}
    first = fsqa.augment(**settings)["metrics"]
    Path("cache/fsqa-augment.db").write_bytes(b"not a database" * 99)
    assert fsqa.augment(**settings)["metrics"] == first


def zero_the_middle(path):
    content = path.read_bytes()
    middle = len(content) // 2
    path.write_bytes(content[:middle] + bytes(2000) + content[middle + 2000 :])


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def from_another_device(path):
    save_file({"state": torch.zeros(16, dtype=torch.uint8)}, path.with_name("random.safetensors"))
    path.with_name("digests.json").unlink(missing_ok=True)


@pytest.mark.parametrize("damage", [truncate, zero_the_middle, Path.unlink, from_another_device])
def test_a_run_survives_its_checkpoint(quick, monkeypatch, caplog, damage):
    caplog.set_level("INFO", "fsqa")
    monkeypatch.setenv("FSQA_CHECKPOINT_SECONDS", "0.000001")
    params = quick | {"domain": "recipes", "epochs": 3}
    whole = Run(fsqa.train_expert(**params)["run_id"])
    failing_once_at(monkeypatch, 3, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        fsqa.train_expert(**params)
    damage(Run(all_runs()[0].info.run_id).folder("checkpoints/epoch-2") / "student.safetensors")
    resumed = Run(fsqa.train_expert(**params)["run_id"])
    if damage is from_another_device:
        assert "after epoch 2" in caplog.text and resumed.status == "FINISHED"
    else:
        assert resumed.history("train/loss") == whole.history("train/loss")


def test_a_damaged_file_is_named(study_file):
    results = fsqa.run_study(study_file({"domain": "recipes"}, trials=1, register="m"))
    folder, run = find_saved("models:/m/1")[1], Run(results["model"]["run_id"])
    files = ["fsqa.json", "seen.json", "expert-0.safetensors", "base/model.safetensors"]
    cases = [(folder / name, damage) for name in files for damage in (truncate, zero_the_middle)]
    for path, damage in [*cases, (folder / "fsqa.json", Path.unlink)]:
        content = path.read_bytes()
        damage(path)
        assert f"{path}: is damaged" in refusal(fsqa.predict, "models:/m/1", **QUESTION)
        path.write_bytes(content)
    truncate(scores := run.folder("scores") / "dev-epoch-1.json")
    assert f"{scores}: is damaged" in refusal(fsqa.export_study, "s", "s.db")


def test_a_store_that_cannot_be_opened_says_what_to_do(home, monkeypatch):
    with closing(sqlite3.connect("mlflow.db")) as db, db:
        db.execute("update alembic_version set version_num = 'another'")
    assert f"mlflow db upgrade sqlite:///{home}/mlflow.db" in refusal(fsqa.list_runs)
    Path(".fsqa/optuna.db").write_bytes(b"not a database" * 99)
    assert "optuna.db: is damaged" in refusal(fsqa.list_studies)


def test_an_output_replaces_only_an_earlier_output(quick, study_file):
    row = {"id": "1", "question": "ETA?", "context": "In May.", "answer": "May"}
    labelled = {
        "a.jsonl": json.dumps(row),
        "a.json": json.dumps([row]),
        "b.json": json.dumps(json.loads((SAMPLE / "dev/parcels.json").read_text()), indent=1),
        "a.csv": "id,question,context,answer\n1,ETA?,In May.,May\n",
    }
    for name, text in labelled.items():
        Path(name).write_text(text)
        said = refusal(fsqa.save_predictions, quick["model"], output=name, **QUESTION)
        assert "not an earlier output" in said and Path(name).read_text() == text
    for name, kind in [
        ("o.jsonl", None),
        ("o.csv", None),
        ("o.json", None),
        ("o.json", "squad"),
    ] * 2:
        fsqa.save_predictions(quick["model"], output=name, format=kind, **QUESTION)

    settings = {name: quick[name] for name in ("train", "augment_model")} | {"domain": "recipes"}
    assert "not an earlier" in refusal(
        fsqa.augment, **settings, output=shutil.copy(SAMPLE / "dev/parcels.json", ".")
    )
    fsqa.run_study(study_file({"epochs": 0}, trials=1))
    Path("index.html").write_text("<p>Mine.</p>")
    assert "not an earlier" in refusal(fsqa.report_study, "s", "index.html")
    for _ in range(2):
        fsqa.augment(**settings, output="augmented.json")
        fsqa.report_study("s")


@pytest.fixture
def versions(quick, monkeypatch):
    monkeypatch.setattr("fsqa.registry.held_out.load_failure", lambda *_: None)
    for _ in range(2):
        fsqa.register_model(fsqa.train_expert(**quick | {"epochs": 0})["run_id"], "m")


def force(version):
    return fsqa.promote_model("m", version, force=True, reason="To test.")


def test_what_a_user_typed_in_a_description_stays(versions):
    client = store.client()
    card = client.get_model_version("m", "1").description
    client.update_model_version(
        "m", "1", f"Approved.\n\nSee the ticket.\n{card}\n## Use\nOnly here."
    )
    client.update_model_version("m", "2", "In place of the card.")
    force(1), force(2), fsqa.rollback_model("m")
    first, second = (client.get_model_version("m", number).description for number in "12")
    assert first.startswith("Approved.\n\nSee the ticket.\n\n## Use\nOnly here.\n\n# m, version 1")
    assert second.startswith("In place of the card.\n\n# m, version 2")
    assert first.count("Restored on") == first.count("Forced on") == 1


@pytest.mark.parametrize("action", ["promote", "rollback"])
def test_a_kill_leaves_the_champion_and_the_records_in_step(versions, monkeypatch, action):
    client, kills = store.client(), 0
    force(1)
    while True:
        if action == "rollback":
            force(2)
        before, left = fsqa.list_models(), [kills]

        def dying(write, left=left):
            def call(*arguments):
                if not left[0]:
                    raise KeyboardInterrupt
                left[0] -= 1
                return write(*arguments)

            return call

        with monkeypatch.context() as patch:
            for name in (
                "set_model_version_tag",
                "set_registered_model_tag",
                "set_registered_model_alias",
            ):
                patch.setattr(client, name, dying(getattr(client, name)))
            try:
                force(2) if action == "promote" else fsqa.rollback_model("m")
                break
            except KeyboardInterrupt:
                kills += 1
        after = fsqa.list_models()
        added = [
            len(a["decisions"]) - len(b["decisions"]) for a, b in zip(after, before, strict=True)
        ]
        if after != before:
            assert after[0]["aliases"] != before[0]["aliases"]
            assert added == ([0, 1] if action == "promote" else [1, 1])
            if action == "promote":
                assert fsqa.rollback_model("m")["version"] == 1
    assert kills >= 3


KILLED = """
import os, sys, fsqa, json, mlflow
from fsqa.tracking.runs import Run
set_tags = Run.set_tags
def dying(run, tags):
    if sys.argv[1] in tags:
        os.kill(os.getpid(), 9)
    set_tags(run, tags)
Run.set_tags = dying
fsqa.register_model(fsqa.train_expert(**json.loads(sys.argv[2]))["run_id"], "m")
"""


@pytest.mark.parametrize(
    ("tag", "left"), [("fsqa.checkpoint", "checkpoint"), ("fsqa.model_id", "model")]
)
def test_gc_finds_what_a_kill_leaves(quick, monkeypatch, tag, left):
    monkeypatch.setenv("FSQA_CHECKPOINT_SECONDS", "0.000001")
    assert subprocess.run([sys.executable, "-c", KILLED, tag, json.dumps(quick)]).returncode == -9
    [item] = fsqa.find_garbage()
    assert item.what.startswith(f"{left} of run")
    item.delete()
    assert not fsqa.find_garbage()


def test_runs_are_found_behind_a_thousand_newer_experiments(quick):
    store.client().delete_run(fsqa.train_expert(**quick | {"epochs": 0})["run_id"])
    kept = fsqa.train_expert(**quick | {"epochs": 0})["run_id"]
    with closing(sqlite3.connect("mlflow.db")) as db, db:
        rows = [(n, f"e{n}", 2 * 10**12) for n in range(100, 1200)]
        db.executemany(
            "insert into experiments (experiment_id, name, creation_time, lifecycle_stage) "
            "values (?, ?, ?, 'active')",
            rows,
        )
    assert [run["run_id"] for run in fsqa.list_runs()] == [kept]
    assert len(fsqa.find_garbage()) == 1


READER = """
import fsqa
assert fsqa.show_study("s")["best"] and fsqa.list_runs() and fsqa.list_models()
assert len(fsqa.list_projects()) == 2
assert fsqa.predict("models:/m@challenger", question="ETA?", context="In May.")
assert fsqa.report_study("s", "../s.html") and fsqa.export_study("s", "../s.db")
try:
    fsqa.run_study("../study.yaml")
except fsqa.InputError as error:
    print(error)
"""


@pytest.mark.slow
def test_a_read_only_workspace_can_be_read(study_file, home, monkeypatch):
    monkeypatch.setenv("FSQA_HOME", str(home / "own"))
    fsqa.run_study(study_file({"epochs": 1}, trials=1, register="m"))
    Path("MLproject").write_text("name: p\nentry_points: {main: {command: 'true'}}")
    fsqa.register_project(".")
    folder = shutil.copytree("own", "read-only")
    subprocess.check_call(["chmod", "-R", "a-w", folder])
    monkeypatch.delenv("FSQA_HOME")
    # Permissions hold for root only once it gives up its power to override them.
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    said = subprocess.check_output([*as_user, sys.executable, "-c", READER], cwd=folder, text=True)
    assert "is read-only" in said
