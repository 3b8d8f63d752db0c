import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import huggingface_hub
import psutil
import pytest
from conftest import eventually, is_gone, refusal, started

import fsqa
from fsqa.errors import redact
from fsqa.study.pools import Job, local_slots
from fsqa.tracking import store
from fsqa.tracking.runs import Run, all_runs

SMALL = {"epochs": 1, "domain": "recipes"}


def workers_of(process):
    """Python's resource tracker is a child too."""
    children = psutil.Process(process.pid).children()
    return [child for child in children if "fsqa.study.worker" in child.cmdline()]


def running_trials():
    return [r for r in all_runs() if r.info.status == "RUNNING" and "fsqa.trial" in r.data.tags]


@pytest.mark.slow
def test_four_workers_finish_forty_trials_on_a_new_store_beside_a_reader(
    study_file, monkeypatch, home
):
    monkeypatch.setenv("FSQA_HOME", str(new := home / "new"))
    with started("study", "run", study_file(SMALL, trials=40), "--workers", 4, "--json") as process:
        files = [new / "mlflow.db", new / ".fsqa/optuna.db"]
        eventually(lambda: all(file.exists() for file in files))
        with closing(sqlite3.connect(files[0])) as one, closing(sqlite3.connect(files[1])) as two:
            for reader in (one, two):
                reader.execute("begin")
                reader.execute("select * from sqlite_master").fetchone()
            output, errors = process.communicate()
    assert process.returncode == 0 and "lock" not in errors, errors
    trials = json.loads(output)["trials"]
    assert [(t["number"], t["state"]) for t in trials] == [(n, "COMPLETE") for n in range(40)]
    assert len({t["params"]["lr"] for t in trials}) == 40
    assert [run.info.status for run in all_runs()] == ["FINISHED"] * 41


@pytest.mark.slow
def test_starting_a_study_twice_on_a_new_store_adds_a_worker(study_file, monkeypatch, home):
    monkeypatch.setenv("FSQA_HOME", str(home / "new"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    command = ["study", "run", study_file(SMALL, trials=20, compose=True, register="m"), "--json"]
    with started(*command) as one, started(*command) as two:
        said = [process.communicate() for process in (one, two)]
    assert (one.returncode, two.returncode) == (0, 0), said
    assert json.loads(said[0][0]) == json.loads(said[1][0])
    shares = [errors.count(" starts: ") for _, errors in said]
    assert sum(shares) == 20 and min(shares) > 0
    assert len(store.client().search_model_versions()) == 1


@pytest.mark.slow
def test_a_killed_worker_is_replaced_and_a_killed_study_leaves_no_worker(study_file):
    path = study_file(SMALL | {"epochs": 30}, trials=6, pruner="none")
    with started("study", "run", path, "--workers", 2) as process:
        eventually(lambda: len(running_trials()) == 2)
        workers_of(process)[0].kill()
        eventually(
            lambda: any(r.data.tags.get("fsqa.cause") == "its process died" for r in all_runs())
        )
        workers = workers_of(process)
        assert len(workers) == 2
        process.kill()
        eventually(lambda: all(map(is_gone, workers)))
    assert [trial["state"] for trial in fsqa.run_study(path)["trials"]] == ["COMPLETE"] * 6
    assert not running_trials()


@pytest.mark.slow
def test_a_file_in_the_working_folder_does_not_stand_in_for_a_library(study_file):
    Path("optuna.py").write_text("raise SystemExit(1)")
    trials = fsqa.run_study(study_file(SMALL, trials=2), workers=2)["trials"]
    assert [trial["state"] for trial in trials] == ["COMPLETE"] * 2


def test_workers_train_the_submitters_revision_of_a_hub_model(study_file, tiny, home, monkeypatch):
    revisions = {"ours": "a" * 40, "theirs": "b" * 40}
    for cache, latest in revisions.items():
        folder = home / cache / "models--some--reader"
        for revision in revisions.values():
            shutil.copytree(tiny(), folder / "snapshots" / revision)
        (folder / "refs").mkdir()
        (folder / "refs/main").write_text(latest)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(home / "ours"))
    monkeypatch.setenv("HF_HUB_CACHE", str(home / "theirs"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    found = fsqa.run_study(study_file({"model": "some/reader", "epochs": 1}), workers=2)
    used = {Run(trial["run_id"]).tags["fsqa.base.revision"] for trial in found["trials"]}
    assert used == {revisions["ours"]}


def test_workers_take_the_gpus_in_turn_and_divide_the_threads():
    slots = list(local_slots(3, ["4", "7"], threads=16).values())
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in slots] == ["4", "7", "4"]
    assert {slot["OMP_NUM_THREADS"] for slot in slots} == {"5"}
    assert [slot["OMP_NUM_THREADS"] for slot in local_slots(3, [], threads=2).values()] == ["1"] * 3


def test_settings_that_cannot_work_are_refused_up_front(study_file):
    path, scheduler = study_file(), "tcp://127.0.0.1:1"
    assert "SQLite" in refusal(fsqa.run_study, path, scheduler=scheduler)
    postgres = "postgresql://me:secret@127.0.0.1/db"
    assert "MLFLOW_TRACKING_URI" in refusal(
        fsqa.run_study, path, scheduler=scheduler, storage=postgres
    )
    assert "secret" not in refusal(fsqa.run_study, path, storage="mysql://me:secret@127.0.0.1/db")
    assert not all_runs()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql+psycopg://me:secret@host:5432/db",
        "postgresql://me:se@cr/et@host/db",
        "postgresql://host/db?sslmode=require&password=secret",
        "https://secret@host/repository.git",
    ],
)
def test_passwords_are_hidden(url):
    said = redact(f"cannot reach '{url}' as me@host:80")
    assert "cr" not in said and "host" in said and said.endswith("' as me@host:80")
    assert "cr" not in repr([Job(storage=url)])
