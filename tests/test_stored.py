"""What each release stored still opens, and what a later one stores is refused."""

import json
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from conftest import ROOT, refusal

import fsqa
from fsqa.registry.load_check import load_failure
from fsqa.study.metadata import read_studies
from fsqa.study.storage import Storage
from fsqa.tracking.weights import find_saved

RELEASES = sorted((ROOT / "tests/stored").glob("*.tar.xz"))


def observed():
    """What a user would see in the workspace of tools/stored_set.py."""
    study = fsqa.show_study("reader")
    models = ["models:/reader@champion", study["best"]["parcels"]["run_id"]]
    versions = [f"models:/{v['name']}/{v['version']}" for v in fsqa.list_models()]
    return {
        "answers": [
            fsqa.predict(model, "data/test", gate=gate)
            for model in models
            for gate in ("auto", "learned")
        ],
        "abstaining": [fsqa.predict(v, "gaps-test.json") for v in versions if "gaps" in v],
        "labels": fsqa.predict("models:/tasks@challenger", "tasks.yaml"),
        "study": {key: study[key] for key in ("trials", "best", "model", "scores", "comparisons")},
        "trials": {s["study"]: fsqa.show_study(s["study"])["trials"] for s in fsqa.list_studies()},
        "ledger": fsqa.export_study("reader", "ledger.db")["tables"],
        "models": fsqa.list_models(),
        "runs": [[run["run_id"], run["status"]] for run in fsqa.list_runs()],
        "project": fsqa.show_project("toy")["entry_points"],
    }


def extended():
    """The trials of each study, once it has been given one more."""
    found = {}
    for study in fsqa.list_studies():
        name, searches = study["study"], len(fsqa.show_study(study["study"])["best"])
        trials = fsqa.run_study(f"{name}.yaml", [f"trials={study['budget'] // searches + 1}"])
        found[name] = [[t["state"], t["params"], t["value"]] for t in trials["trials"]]
    return found


def assert_holds(found, stored):
    """A later release may add keys, and another processor may round otherwise."""
    if isinstance(stored, dict):
        for key in stored:
            assert_holds(found[key], stored[key])
    elif isinstance(stored, list):
        for pair in zip(found, stored, strict=True):
            assert_holds(*pair)
    else:
        assert found == (pytest.approx(stored, abs=1e-3) if isinstance(stored, float) else stored)


def measured(fields):
    """Leaves out the estimates, which a later release works out afresh."""
    estimates = ("corrected", "interval", "gain", "gain_over_first")
    return {key: value for key, value in fields.items() if key not in estimates}


def unpack(archive):
    with tarfile.open(archive) as tar:
        tar.extractall(filter="data")


@pytest.mark.parametrize("archive", RELEASES, ids=lambda path: path.name)
def test_a_releases_workspace_opens_whole_and_its_study_continues(archive):
    unpack(archive)
    assert_holds(observed(), json.loads(Path("observed.json").read_text(), object_hook=measured))
    assert "<html" in Path(fsqa.report_study("reader")["output"]).read_text()
    asked = {"question": "ETA?", "context": "In May."}
    assert load_failure(find_saved("models:/reader@champion")[1], [asked]) is None
    before, found = fsqa.show_study("reader")["trials"], extended()
    after = fsqa.show_study("reader")["trials"]
    assert (len(after), after[::2]) == (4, before)
    if (expected := Path("extended.json")).exists():
        assert_holds(found, json.loads(expected.read_text()))


@pytest.mark.slow
def test_a_stored_version_loads_through_mlflow_beside_this_fsqa():
    unpack(RELEASES[-1])
    script = """
import fsqa, mlflow.pyfunc, pandas
asked = {"question": "ETA?", "context": "In May."}
[expected] = fsqa.predict("models:/reader@champion", **asked)
served = mlflow.pyfunc.load_model("models:/reader@champion").predict(pandas.DataFrame([asked]))
assert served.answer[0] == expected["answer"]
"""
    subprocess.check_call([sys.executable, "-c", script])


def test_a_finished_study_gets_the_present_estimates_and_keeps_its_model():
    unpack(ROOT / "tests/stored/0.1.1.tar.xz")
    models, shown = fsqa.list_models(), fsqa.show_study("gaps")
    # It never answers. It was set against a base that had to, and is not shown beside that.
    assert shown["comparisons"]["test"] == []
    assert shown["best"]["all"]["base"] == pytest.approx(shown["comparisons"]["dev"][-1]["old"])
    for name in ("reader", "gaps"):
        results = fsqa.run_study(f"{name}.yaml")
    assert fsqa.list_models() == models
    assert results["comparisons"]["test"][-1]["gain"]["value"] <= 0
    assert not fsqa.promote_model("gaps")["promoted"]
    assert fsqa.promote_model("gaps", force=True, reason="It is stored.")["promoted"]


def test_a_stored_study_or_run_keeps_to_the_settings_that_it_began_with():
    unpack(ROOT / "tests/stored/0.1.1.tar.xz")
    said = refusal(fsqa.run_study, "reader.yaml", ["params.decoder=expected_f1"])
    assert "params.decoder: was likeliest, is now expected_f1" in said
    assert "objective.at: was best" in refusal(fsqa.run_study, "toy.yaml", ["objective.at=last"])
    run = fsqa.show_study("reader")["best"]["parcels"]["run_id"]
    assert "length_prior=short" in fsqa.show_run(run)["command"]
    assert "best/dev/f1" not in fsqa.reproduce_run(run)["differences"]


def test_a_newer_format_is_refused():
    unpack(RELEASES[-1])
    manifest = find_saved("models:/reader/1")[1] / "fsqa.json"
    manifest.write_text(json.dumps({"format": 99}))
    assert "upgrade" in refusal(fsqa.load_model, "models:/reader/1")
    with closing(sqlite3.connect(".fsqa/catalog.db")) as db:
        db.execute("pragma user_version = 99")
    assert "upgrade" in refusal(fsqa.list_projects)
    metadata = read_studies(storage := Storage())["reader"]
    metadata.format = 99
    metadata.save(storage)
    assert "upgrade" in refusal(fsqa.show_study, "reader")
