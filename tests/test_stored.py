"""What each release stored still opens, and what a later one stores is refused."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from conftest import ROOT, refusal

import fsqa
from fsqa.sweep.record import read_records
from fsqa.sweep.storage import Storage
from fsqa.tracking.load_check import load_failure
from fsqa.tracking.models import find_saved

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


def unpack(archive):
    with tarfile.open(archive) as tar:
        tar.extractall(filter="data")


@pytest.mark.parametrize("archive", RELEASES, ids=lambda path: path.name)
def test_a_releases_workspace_opens_whole_and_its_study_continues(archive):
    unpack(archive)
    assert_holds(observed(), json.loads(Path("observed.json").read_text()))
    assert "<html" in Path(fsqa.report_study("reader")["output"]).read_text()
    asked = {"question": "ETA?", "context": "In May."}
    assert load_failure("models:/reader@champion", [asked]) is None
    before, found = fsqa.show_study("reader")["trials"], extended()
    after = fsqa.show_study("reader")["trials"]
    assert (len(after), after[::2]) == (4, before)
    if (expected := Path("extended.json")).exists():
        assert_holds(found, json.loads(expected.read_text()))


def test_a_newer_format_is_refused():
    unpack(RELEASES[-1])
    manifest = find_saved("models:/reader/1")[1] / "fsqa.json"
    manifest.write_text(json.dumps({"format": 99}))
    assert "upgrade" in refusal(fsqa.load_model, "models:/reader/1")
    with closing(sqlite3.connect(".fsqa/catalog.db")) as db:
        db.execute("pragma user_version = 99")
    assert "upgrade" in refusal(fsqa.list_projects)
    record = read_records(storage := Storage())["reader"]
    record.format = 99
    record.save(storage)
    assert "upgrade" in refusal(fsqa.show_study, "reader")
