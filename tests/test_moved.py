"""A workspace that is moved, renamed or copied."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from conftest import SAMPLE, refusal

import fsqa
from fsqa.tracking.runs import Run

QUESTION = {"question": "Who?", "context": "The team in Oslo."}


@pytest.fixture
def old(tiny, empty_stores, tmp_path, monkeypatch):
    """A finished study whose data and base model are inside its workspace."""
    folder = tmp_path / "old"
    shutil.copytree(empty_stores, folder)
    shutil.copytree(SAMPLE, folder / "data")
    shutil.copytree(tiny(), folder / "base")
    (folder / "s.yaml").write_text(
        "params: {model: base, train: data/train, dev: data/dev, epochs: 1, domain: parcels}\n"
        "search: {lr: [0.01, 0.003]}\ntrials: 1\ncompose: true\nregister: s\n"
    )
    monkeypatch.chdir(folder)
    fsqa.run_study("s.yaml")
    return folder


@pytest.mark.parametrize("name", ["new", "old 2 (50% é#)"])
def test_a_moved_workspace_carries_on(old, monkeypatch, name):
    answer = fsqa.predict("models:/s@challenger", **QUESTION)
    monkeypatch.chdir(old.rename(old.with_name(name)))
    assert fsqa.predict("models:/s@challenger", **QUESTION) == answer
    first = fsqa.show_study("s")["trials"][0]["run_id"]
    assert fsqa.compose_moe(experts=first)["metrics"]["dev/f1"] > 0
    assert not fsqa.reproduce_run(first)["differences"]
    assert len(fsqa.run_study("s.yaml", ["trials=2"])["trials"]) == 2
    assert not old.exists()


def test_a_store_is_backed_up_before_it_is_repointed_and_left_alone_if_unknown(old, monkeypatch):
    def locations(database):
        with closing(sqlite3.connect(database)) as db:
            return db.execute("select artifact_uri from runs").fetchall()

    before = locations("mlflow.db")
    monkeypatch.chdir(shutil.copytree(old, old.with_name("copy")))
    fsqa.list_runs()
    assert locations("mlflow.db.before-move") == before != locations("mlflow.db")

    monkeypatch.chdir(shutil.copytree(old, old.with_name("odd")))
    with closing(sqlite3.connect("mlflow.db")) as db:
        db.execute("alter table model_versions rename column storage_location to elsewhere")
    assert "no model_versions.storage_location" in refusal(fsqa.list_runs)
    assert locations("mlflow.db") == before


def test_a_copy_leaves_the_original_alone(old, monkeypatch):
    def files():
        return set((old / "mlruns").rglob("*"))

    before = files()
    monkeypatch.chdir(shutil.copytree(old, old.with_name("copy")))
    Run(fsqa.run_study("s.yaml", ["trials=2"])["trials"][0]["run_id"]).delete_files("weights")
    assert files() == before


def test_a_store_without_its_files_says_how_to_mend_it(old, monkeypatch):
    new = shutil.copytree(old, old.with_name("new"), ignore=shutil.ignore_patterns("mlruns"))
    monkeypatch.chdir(new)
    assert f"move or copy {old / 'mlruns'}" in refusal(fsqa.list_models)
    (old / "mlruns").rename(Path("mlruns"))
    assert fsqa.predict("models:/s@challenger", **QUESTION)
