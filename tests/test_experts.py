"""train-expert and compose-moe, with what they track."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from conftest import DOMAINS, ENOUGH_TRAINING, ROOT, SAMPLE, cli, refusal, sample

import fsqa
from fsqa.data.writers import squad_document
from fsqa.tracking.runs import Run, all_runs, safe_key

DEV = SAMPLE / "dev"


def scores(metrics):
    return {
        name: value for name, value in metrics.items() if not re.search("per_second|latency", name)
    }


def test_a_run_records_its_curve_data_model_and_code(quick):
    more = {"train_layers": "all", "batch_size": 4}
    result = fsqa.train_expert(**quick | more, test=SAMPLE / "test", augment_count=1)
    run, metrics = Run(result["run_id"]), result["metrics"]
    stored = run.fetch()
    assert stored.info.status == "FINISHED"
    assert stored.data.params["lr"] == "0.01"
    assert list(run.history("dev/parcels/f1")) == [0, 1, 2]
    assert list(run.history("train/loss")) == [1, 2]
    assert len(run.history("test/f1")) == 1
    assert metrics["best/dev/f1"] == max(run.history("dev/f1").values()) > run.history("dev/f1")[0]
    for epoch, f1 in run.history("dev/f1").items():
        rows = run.read_table(f"scores/dev-epoch-{epoch}.json")
        assert [row["id"] for row in rows] == [e.id for e in sample("dev")]
        assert sum(row["f1"] for row in rows) / len(rows) == pytest.approx(f1)
    assert len({i.dataset.digest for i in stored.inputs.dataset_inputs}) == 3
    assert len(run.tags["fsqa.base.revision"]) == 16
    assert run.tags["fsqa.version"] == fsqa.__version__
    assert {row["domain"] for row in run.read_table("replacements.json")} == set(DOMAINS)
    assert fsqa.evaluate(run.id, DEV)["metrics"]["f1"] == metrics["best/dev/f1"]


@pytest.mark.slow
def test_mlflow_run_gives_what_the_direct_command_gives(quick, home):
    settings = quick | {"lr": "0.00900", "domain": "parcels", "augment_count": 1}
    options = [part for k, v in settings.items() for part in (f"--{k.replace('_', '-')}", v)]
    direct = json.loads(cli("train-expert", *options, "--json").stdout)
    command = ["mlflow", "run", ROOT, "-e", "train-expert", "--env-manager", "local"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(
        [sys.executable, "-m", *command, *(f"-P{k}={v}" for k, v in settings.items())],
        check=True,
        env=os.environ | {"PATH": path},
    )
    [other] = [Run(r.info.run_id) for r in all_runs() if r.info.run_id != direct["run_id"]]
    assert other.summary()["params"] == direct["params"]
    assert scores(other.summary()["metrics"]) == scores(direct["metrics"])


def test_the_registered_mixture_scores_what_its_experts_scored(quick, home):
    base = shutil.copytree(quick["model"], home / "base")
    settings = quick | {"model": base, "epochs": 6, "batch_size": 8}
    experts = {
        domain: fsqa.train_expert(**settings, domain=domain, train_layers=layers)
        for domain, layers in zip(DOMAINS, ("all", 1, 2), strict=True)
    }
    composed = fsqa.compose_moe(experts=[e["run_id"] for e in experts.values()])
    assert [fsqa.register_model(composed["run_id"], "m")["version"] for _ in "12"] == [1, 1]
    shutil.rmtree(base)

    found = json.loads(cli("evaluate", "models:/m@challenger", "--data", DEV, "--json").stdout)
    assert found["count"] == len(sample("dev"))
    for domain, expert in experts.items():
        best, curve = expert["metrics"]["best/dev/f1"], Run(expert["run_id"]).history("dev/f1")
        assert found["metrics"][f"{domain}/f1"] == composed["metrics"][f"dev/{domain}/f1"] == best
        assert composed["metrics"][f"base/dev/{domain}/f1"] == curve[0] < best

    rows = fsqa.predict("models:/m/1", DEV)
    for row, asked in zip(rows, sample("dev"), strict=True):
        assert (row["id"], row["expert"]) == (asked.id, asked.domain)
        assert asked.context[row["start"] : row["end"]] == row["answer"]
    [unknown] = fsqa.predict("models:/m/1", question="ETA?", context="In May.", domain="other")
    assert unknown["expert"] == "base"

    script = """
import json, sys, mlflow.pyfunc, pandas
model = mlflow.pyfunc.load_model("models:/m@challenger")
assert "mlruns" in sys.modules["fsqa"].__file__, "the model should run its own copy of the code"
print(model.predict(pandas.DataFrame(json.load(sys.stdin))).to_json(orient="records"))
"""
    asked = [{k: getattr(e, k) for k in ("question", "context", "domain")} for e in sample("dev")]
    served = subprocess.check_output(
        [sys.executable, "-c", script], input=json.dumps(asked).encode()
    )
    assert [row["answer"] for row in json.loads(served)] == [row["answer"] for row in rows]


def test_compose_keeps_the_base_unless_an_expert_beats_it(quick):
    idle = fsqa.train_expert(**quick | {"epochs": 0})["run_id"]
    enough = quick | ENOUGH_TRAINING
    good = fsqa.train_expert(**enough, domain="recipes")["run_id"]
    mixture = fsqa.load_model(fsqa.compose_moe(experts=f"{idle}, {good}", dev=DEV)["run_id"]).model
    chosen = {domain: expert.run_id for domain, expert in mixture.routes.items()}
    assert chosen == {"incidents": None, "parcels": None, "recipes": good}


def test_experts_that_cannot_share_a_model_are_refused(quick, tiny):
    idle = quick | {"epochs": 0}
    first = fsqa.train_expert(**idle)["run_id"]
    for change, cause in [
        ({"max_length": 200}, "one max_length"),
        ({"model": tiny("bert")}, "one base"),
        ({"dev": None}, "differ in their dev"),
    ]:
        other = fsqa.train_expert(**idle | change)["run_id"]
        assert cause in refusal(fsqa.compose_moe, experts=[first, other])
    assert "no run" in refusal(fsqa.compose_moe, experts="0" * 32)


def test_a_bare_encoder_becomes_a_base_for_experts(quick, tiny):
    bare = tiny("bert", "")
    assert "bare encoder" in refusal(fsqa.evaluate, bare, DEV)
    quick = quick | {"length_prior": "none"}  # Or the expert would fit one of its own.
    general = fsqa.train_expert(**quick | {"model": bare})
    expert = fsqa.train_expert(**quick | {"model": general["run_id"]}, domain="parcels")
    assert Run(expert["run_id"]).history("dev/f1")[0] == general["metrics"]["best/dev/parcels/f1"]
    mixture = fsqa.compose_moe(experts=expert["run_id"])["run_id"]
    found = fsqa.evaluate(mixture, DEV)["metrics"]
    assert found["parcels/f1"] == expert["metrics"]["best/dev/f1"]
    assert found["recipes/f1"] == general["metrics"]["best/dev/recipes/f1"]


@pytest.mark.parametrize("changed", ["model.safetensors", "config.json"])
def test_an_expert_refuses_a_base_that_has_changed(quick, tiny, home, changed):
    base = shutil.copytree(quick["model"], home / "base")
    run = fsqa.train_expert(**quick | {"model": base, "epochs": 0})["run_id"]
    shutil.copy(tiny("bert") / changed, base)
    assert "has changed" in refusal(fsqa.evaluate, run, DEV)


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("config.json", {"transformers_weights": "adapter_model.bin"}),
        ("model.safetensors.index.json", {"weight_map": {"a": "adapter_model.bin"}}),
    ],
)
def test_a_pickle_is_not_loaded_even_if_the_folder_names_it(tiny, home, file, settings):
    base = shutil.copytree(tiny(), home / "base")
    torch.save({}, base / "adapter_model.bin")
    config = json.loads((base / "config.json").read_text())
    (base / file).write_text(json.dumps(config | settings))
    assert "pickles are never loaded" in refusal(fsqa.load_model, base)


def test_the_base_may_answer_at_the_experts_length(quick):
    expert = fsqa.train_expert(**quick | {"epochs": 0}, max_answer_length=60)["run_id"]
    mixture = fsqa.load_model(fsqa.compose_moe(experts=expert)["run_id"]).model
    assert {(e.name, len(e.decoding.length_prior)) for e in mixture.experts} == {("base", 60)}


def test_an_expert_learns_to_give_no_answer(quick):
    asked = [e for e in sample() if e.domain == "recipes"]
    asked += [fsqa.Example("RCA?", e.context, "none", e.domain, ("",)) for e in asked[::2]]
    Path("v2.json").write_text(json.dumps(squad_document(asked)))
    result = fsqa.train_expert(**quick | {"train": "v2.json", "dev": None, "epochs": 6})
    found = fsqa.evaluate(result["run_id"], "v2.json")
    assert found["metrics"]["f1"] == result["metrics"]["best/dev/f1"]
    assert found["left_out"] == len(asked) - found["count"] > 0
    rows = fsqa.predict(result["run_id"], "v2.json")
    silent = [row["id"].startswith("none") for row in rows if not row["answer"]]
    assert sum(silent) > len(silent) / 2


def test_any_domain_name_can_be_tracked(quick):
    document = json.loads((SAMPLE / "train/parcels.json").read_text())
    document["data"][0]["domain"] = name = "Q&A (2026), ../final"
    Path("odd.json").write_text(json.dumps(document))
    result = fsqa.train_expert(**quick | {"train": "odd.json", "dev": None, "epochs": 0})
    assert result["metrics"][safe_key(f"dev/{name}/f1")] == result["metrics"]["dev/f1"]
    assert safe_key("dev/a&b/f1") != safe_key("dev/a+b/f1")


def test_bad_settings_leave_no_run_and_a_failure_leaves_no_weights(quick):
    assert "reads up to 512" in refusal(fsqa.train_expert, **quick, max_length=600)
    assert "did you mean 'dev/em'" in refusal(fsqa.train_expert, **quick, select_by="dev/e")
    assert not all_runs()
    with pytest.raises(fsqa.FsqaError, match="diverged"):
        fsqa.train_expert(**quick | {"lr": 1e30})
    [run] = all_runs()
    assert run.info.status == "FAILED"
    assert "diverged" in run.data.tags["fsqa.cause"]
    assert "no weights" in refusal(fsqa.load_model, run.info.run_id)


def test_fsqa_home_holds_everything(quick, home, monkeypatch):
    monkeypatch.setenv("FSQA_HOME", str(home / "my 100% work?"))
    before = set(home.iterdir())
    run = fsqa.train_expert(**quick | {"epochs": 0})["run_id"]
    fsqa.load_model(fsqa.compose_moe(experts=run)["run_id"])
    assert set(home.iterdir()) - before == {home / "my 100% work?"}
    assert {p.name for p in (home / "my 100% work?").iterdir()} >= {"mlflow.db", "mlruns"}


def test_questions_are_scored_separately_whatever_their_ids(quick):
    first, second = sample("dev")[:2]
    rows = [(e.question, e.context, e.answers[0], 1, d) for e in (first, second) for d in "ab"]
    pd.DataFrame(rows, columns=["question", "context", "answer", "id", "domain"]).to_csv("d.csv")
    assert fsqa.evaluate(quick["model"], "d.csv")["count"] == 4
    assert [row["id"] for row in fsqa.predict(quick["model"], "d.csv")] == ["1"] * 4


@pytest.mark.parametrize("architecture", ["bert", "roberta"])
def test_a_script_that_the_model_lacks_stops_training_and_is_a_warning_in_scoring(
    quick, tiny, architecture, caplog
):
    rows = [("他在哪里", f"他在北京市{n}", "北京") for n in range(4)]
    pd.DataFrame(rows, columns=["question", "context", "answer"]).to_csv("zh.csv")
    settings = {"model": tiny(architecture), "train": "zh.csv"}
    assert "use a multilingual model" in refusal(fsqa.train_expert, **settings)
    assert fsqa.evaluate(settings["model"], "zh.csv")["count"] == 4
    assert "use a multilingual model" in caplog.text
