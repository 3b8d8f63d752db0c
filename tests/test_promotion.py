"""The registry and its gate."""

import json
from pathlib import Path

import pytest
from conftest import SAMPLE, cli, refusal

import fsqa
from fsqa.registry.versions import aliases_of
from fsqa.tracking import store
from fsqa.tracking.runs import Run
from fsqa.tracking.weights import find_saved

TEST = SAMPLE / "test"
# Enough for a tiny random model to learn what carries over to new passages.
THOROUGH = {"train_layers": "all", "epochs": 10, "batch_size": 8}


@pytest.fixture
def version(quick):
    def add(**changes):
        run = fsqa.train_expert(**quick | THOROUGH | changes)["run_id"]
        return fsqa.register_model(run, "m")["version"]

    return add


@pytest.fixture
def loads(monkeypatch):
    """Spares the seconds that a new process takes, where that is not what is tested."""
    monkeypatch.setattr("fsqa.registry.held_out.load_failure", lambda *_: None)


def champion():
    return aliases_of("m").get("champion")


@pytest.mark.slow
def test_a_better_model_is_promoted_and_an_equal_one_exits_3(version):
    version(test=TEST)
    decision = fsqa.promote_model("m")
    assert (decision["outcome"], decision["against"], champion()) == ("promoted", "base", 1)
    scored = fsqa.evaluate("models:/m@champion", TEST)["metrics"]
    assert [row["new"] for row in decision["table"]] == pytest.approx(
        [scored[key] for key in ("incidents/f1", "parcels/f1", "recipes/f1", "f1")]
    )
    assert fsqa.promote_model("m")["outcome"] == "unchanged"

    version()
    assert "give held-out examples with --data" in refusal(fsqa.promote_model, "m")
    shown = cli("model", "promote", "m", "--data", TEST, status=3).stdout
    assert "champion (version 1)" in shown and "judged 2 promotions" in shown and "Refused" in shown
    first, second = fsqa.list_models()
    assert (first["aliases"], first["gate"]) == (["champion"], "promoted")
    assert (second["aliases"], second["gate"]) == (["challenger"], "refused")
    assert second["decisions"][0]["table"][-1]["gain"]["value"] == 0
    card = store.client().get_model_version("m", "2").description
    assert "Refused" in card and "not clearly better" in card and "base revision" in card
    assert "model-card-v2.md" in Run(second["run_id"]).list_files()


def test_tries_on_overlapping_data_count_as_uses_of_it(version, loads):
    version(epochs=0)
    tries = [TEST / "parcels.json", TEST / "recipes.json", TEST]
    assert [fsqa.promote_model("m", data=data)["data"]["uses"] for data in tries] == [1, 1, 3]


def test_examples_that_either_model_has_seen_do_not_count(version, quick, loads):
    version()
    for split in ("train", "dev"):
        decision = fsqa.promote_model("m", data=SAMPLE / split)
        assert not decision["promoted"] and "no held-out examples" in decision["objections"][0]
    counts = fsqa.promote_model("m", data=f"{SAMPLE / 'dev'},{TEST}")["data"]
    assert (counts["examples"], counts["left_out"], counts["uses"]) == (96, 96, 1)

    elsewhere = {"train": TEST / "parcels.json", "dev": None}
    version(**elsewhere)
    assert fsqa.promote_model("m", data=SAMPLE / "train")["table"] == []
    onward = fsqa.train_expert(**quick | elsewhere | {"model": "models:/m/1"})["run_id"]
    assert fsqa.load_model(onward).model.seen.all > fsqa.load_model("models:/m/1").model.seen.all


def test_forcing_needs_a_reason_and_rollback_goes_back_in_order(version, loads):
    for _ in range(3):
        version(epochs=0)
    assert "say why" in refusal(fsqa.promote_model, "m", force=True)
    assert "no earlier champion" in refusal(fsqa.rollback_model, "m")
    for number in (2, 1, 3):
        reason = "<script> | [x](y)"
        assert (
            fsqa.promote_model("m", number, TEST, force=True, reason=reason)["outcome"] == "forced"
        )
    assert fsqa.list_models()[2]["decisions"][0]["reason"] == reason
    assert "&#60;script&#62; &#124;" in store.client().get_model_version("m", "3").description
    assert [fsqa.rollback_model("m")["version"] for _ in range(2)] == [1, 2] and champion() == 2
    assert "no earlier champion" in refusal(fsqa.rollback_model, "m")
    assert [v["gate"] for v in fsqa.list_models()] == ["rolled back", "restored", "rolled back"]
    assert "did you mean 'm'" in refusal(fsqa.promote_model, "mm")


def test_a_model_that_does_not_load_is_never_promoted(version):
    version(test=TEST)
    folder = find_saved("models:/m/1")[1]
    (folder.parent.parent / "code/fsqa/models/qa/mixture.py").unlink()
    decision = fsqa.promote_model("m", force=True, reason="now")
    assert "code has changed since it was logged" in decision["objections"][0]
    (folder / "expert-0.safetensors").write_text("damaged")
    assert "does not load" in fsqa.promote_model("m")["objections"][0]
    assert not champion()


@pytest.mark.parametrize("composed", [True, False])
def test_a_model_cannot_drop_a_domain_unseen(quick, loads, composed):
    for domain in ("parcels", "recipes"):
        expert = fsqa.train_expert(**quick | THOROUGH, domain=domain, test=TEST)["run_id"]
        fsqa.register_model(fsqa.compose_moe(experts=expert)["run_id"] if composed else expert, "m")
        decision = fsqa.promote_model("m")
    assert champion() == 1
    assert decision["objections"] == [
        "The champion handles parcels. The candidate was not trained on parcels, "
        "and the test data has no examples of it."
    ]


def test_a_multitask_model_has_to_beat_a_constant_guess_and_then_the_champion(multitask):
    tasks = json.loads(Path("tasks.yaml").read_text())["tasks"]
    held_out = json.dumps(tasks)
    Path("tasks.yaml").write_text(
        json.dumps({"tasks": {k: v | {"dev": None} for k, v in tasks.items()}})
    )
    Path("held.yaml").write_text(f"tasks: {held_out}")
    run = fsqa.train_smart(**multitask, steps_per_epoch=60)["run_id"]
    fsqa.register_model(run, "m")
    decision = fsqa.promote_model("m", data="held.yaml")
    assert decision["promoted"] and decision["against"] == "usual label"
    assert {row["part"]: row["old"] for row in decision["table"]}["length"] == 0
    fsqa.register_model(fsqa.train_smart(**multitask | {"epochs": 0})["run_id"], "m")
    again = fsqa.promote_model("m", data="held.yaml")
    assert [row["old"] for row in again["table"]] == [row["new"] for row in decision["table"]]
    assert not again["promoted"]


def test_a_study_ends_at_the_gate_once_and_a_refusal_is_a_result(study_file, loads):
    path = study_file({"test": str(TEST)} | THOROUGH, register="m", promote=True)
    assert fsqa.run_study(path)["promotion"]["promoted"] and champion() == 1
    assert "corrected (90% interval)" in store.client().get_model_version("m", "1").description
    for _ in range(2):
        refused = fsqa.run_study(path, ["name=again", "params.epochs=0"])["promotion"]
    assert refused["outcome"] == "refused" and champion() == 1
    assert [len(v["decisions"]) for v in fsqa.list_models()] == [1, 1]
    assert "needs held-out data" in refusal(fsqa.run_study, path, ["params.test="])
