"""Looking at runs, repeating them, and freeing their disk."""

import json
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest
from conftest import ROOT, SAMPLE, cli, eventually, refusal
from mlflow.exceptions import MlflowException

import fsqa
from fsqa.tracking import batching, store
from fsqa.tracking.runs import Run


def test_list_show_and_compare(quick):
    a, b = (fsqa.train_expert(**quick | {"epochs": n}, domain="recipes") for n in (0, 1))
    assert [run["run_id"] for run in fsqa.list_runs()] == [b["run_id"], a["run_id"]]
    assert fsqa.list_runs(limit=1)[0]["dev"] == b["metrics"]["best/dev/f1"]

    shown = fsqa.show_run(b["run_id"])
    words = shlex.split(shown["command"])
    assert words[:5] == ["mlflow", "run", str(ROOT), "-e", "train-expert"]
    given = dict(word.split("=", 1) for word in words if "=" in word)
    assert (
        fsqa.run_project("fsqa", "train-expert", given)["params"] == shown["params"] == b["params"]
    )

    compared = fsqa.compare_runs([a["run_id"], b["run_id"]])
    assert compared["params"] == {"epochs": [0, 1]}
    assert compared["metrics"]["train/loss"] == [None, b["metrics"]["train/loss"]]
    [paired] = compared["paired"]
    gain = b["metrics"]["best/dev/f1"] - a["metrics"]["best/dev/f1"]
    found = paired["table"][-1]["gain"]
    assert found["low"] <= found["value"] == pytest.approx(gain) and gain <= found["high"]
    assert "no run 'abc'" in refusal(fsqa.show_run, "abc")


def test_reproduce_reports_what_changed(quick):
    shutil.copy(SAMPLE / "train/recipes.json", ".")
    first = fsqa.train_expert(**quick | {"train": "recipes.json"}, domain="recipes")["run_id"]
    again = fsqa.reproduce_run(first)
    assert again["run_id"] != first
    assert (again["changes"], again["differences"]) == ({}, {})

    document = json.loads(Path("recipes.json").read_text())
    document["data"][0]["paragraphs"].pop()
    Path("recipes.json").write_text(json.dumps(document))
    Run(first).set_tags({"fsqa.library.torch": "1.0", "fsqa.code_digest": "old"})
    changed = fsqa.reproduce_run(first)
    assert changed["changes"].keys() == {
        "fsqa.data.train",
        "fsqa.library.torch",
        "fsqa.code_digest",
    }
    assert "train/loss" in changed["differences"]


def test_reproducing_augment_leaves_its_output_alone(quick):
    settings = {name: quick[name] for name in ("train", "augment_model")}
    first = fsqa.augment(**settings, domain="recipes", output="out.json")["run_id"]
    Path("out.json").write_text("edited")
    assert not fsqa.reproduce_run(first)["differences"]
    assert Path("out.json").read_text() == "edited"


@pytest.mark.slow
def test_gc_shows_first_and_spares_what_is_needed(quick):
    def train(**changes):
        return fsqa.train_expert(**quick | {"epochs": 0} | changes)["run_id"]

    unwanted, registered, root = train(augment_count=1), train(), train()
    middle = train(model=root)
    kept = train(model=middle)
    mixture = fsqa.compose_moe(experts=kept)["run_id"]
    fsqa.register_model(registered, "m")
    for run_id in (unwanted, registered, root, middle, mixture):
        store.client().delete_run(run_id)
    Path("cache/notes.txt").write_text("not fsqa's")

    shown = json.loads(cli("gc", "--json", input="").stdout)
    assert not shown["deleted"] and "weights" in Run(unwanted).list_files()
    assert {item["what"] for item in shown["items"]} == {
        f"weights of run {unwanted}",
        f"model of run {mixture}",
        str(Path("cache/fsqa-augment.db").absolute()),
    }
    assert "Freed" in cli("gc", "--yes").stdout
    assert not fsqa.find_garbage()
    assert fsqa.load_model(kept) and fsqa.load_model("models:/m/1")
    assert "no weights" in refusal(fsqa.load_model, unwanted)
    assert Path("cache/notes.txt").exists()


def test_runs_that_are_first_to_log_the_same_data_at_once_all_have_it():
    together = Barrier(4, timeout=60)
    runs = [Run.start(store.experiment_id("race"), "run", {}) for _ in range(together.parties)]

    def log_all(run):
        failures = []
        for number in range(10):
            together.wait()
            try:
                run.log_datasets({"train": ("data", f"digest{number}", {})})
            except MlflowException as error:
                failures.append(error.message)
        return failures

    with ThreadPoolExecutor(len(runs)) as pool:
        assert list(pool.map(log_all, runs)) == [[]] * len(runs)
    assert [len(run.fetch().inputs.dataset_inputs) for run in runs] == [10] * len(runs)


def test_a_batch_is_written_as_one_and_without_waiting_for_the_next_write(home, monkeypatch):
    monkeypatch.setattr(batching, "_SECONDS", 0.2)
    run = Run.start(store.experiment_id("e"), "r", {})
    with run.batching():
        run.log_metrics({"loss": 1}, 1)
        eventually(lambda: Run(run.id).history("loss") == {1: 1})
        monkeypatch.setattr(batching, "_SECONDS", 60)
        run.log_metrics({"loss": 2}, 2)
        run.set_tags({"a": "b"})
        assert "a" not in Run(run.id).tags
        assert run.history("loss") == {1: 1, 2: 2}
        run.set_tags({"a": "c"})
    assert Run(run.id).tags["a"] == "c"
