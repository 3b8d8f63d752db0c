"""A model is called better only against a fair baseline, and on examples that chose nothing."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import transformers
from conftest import SAMPLE, build_tiny, cli, refusal, sample, with_gaps

import fsqa
from fsqa.data.writers import squad_document
from fsqa.stats import tables, wording
from fsqa.tracking.runs import Run

THOROUGH = {"train_layers": "all", "epochs": 8, "batch_size": 8}


@pytest.fixture
def gaps(home):
    """Files in which a third of the questions are unanswerable."""
    for split in ("train", "dev", "test"):
        Path(f"{split}.json").write_text(json.dumps(squad_document(with_gaps(split))))
    return {split: f"{split}.json" for split in ("train", "dev", "test")}


@pytest.mark.parametrize("composed", [False, True])
def test_an_untrained_model_gains_nothing_by_its_threshold(quick, gaps, composed):
    run = fsqa.train_expert(**quick | gaps | {"epochs": 0})["run_id"]
    fsqa.register_model(fsqa.compose_moe(experts=run)["run_id"] if composed else run, "m")
    decision = fsqa.promote_model("m")
    whole = decision["table"][-1]
    assert not decision["promoted"] and whole["gain"]["value"] == 0
    assert whole["abstention"]["old"] == whole["abstention"]["new"]
    assert whole["abstention"]["new"].keys() == {"answerable_f1", "unanswerable_f1", "answered"}


def test_a_model_has_to_beat_never_answering_as_well_as_the_champion(quick, gaps):
    for data in ({}, gaps):
        fsqa.register_model(fsqa.train_expert(**quick | data | {"epochs": 0})["run_id"], "m")
    fsqa.promote_model("m", 1, force=True, reason="It always answers.")
    decision = fsqa.promote_model("m", 2)
    assert decision["table"][-1]["gain"]["verdict"] == "better"
    assert not decision["promoted"] and "never answering" in decision["objections"][0]


@pytest.mark.parametrize("compose", [False, True])
@pytest.mark.slow
def test_a_study_has_one_baseline(study_file, gaps, compose):
    settings = {"compose": compose, "register": "m", "promote": True}
    results = fsqa.run_study(study_file(gaps | THOROUGH, **settings))
    dev, test = (results["comparisons"][split][-1] for split in ("dev", "test"))
    assert results["best"]["all"]["base"] == pytest.approx(dev["old"])
    assert results["scores"].get("base/dev/f1", dev["old"]) == pytest.approx(dev["old"])
    assert results["promotion"]["table"][-1]["old"] == test["old"]
    assert test["abstention"]["old"]["answered"] < 100
    assert "F1, unanswerable questions" in cli("study", "show", "s").stdout


def test_a_plain_reader_abstains_by_its_own_rule_where_that_is_scored_or_asked_for(quick, gaps):
    expert = fsqa.train_expert(**quick | gaps | THOROUGH)["run_id"]
    [plain] = fsqa.export_model(expert, "out")["folders"]
    metrics = fsqa.evaluate(plain, "test.json")["metrics"]
    forced = fsqa.evaluate(plain, "test.json", abstain=False)["metrics"]
    assert metrics["unanswerable_f1"] > 50 and metrics["answered"] < 100
    assert (forced["unanswerable_f1"], forced["answered"]) == (0, 100)
    assert all(row["answer"] for row in fsqa.predict(plain, "test.json"))
    rows = fsqa.predict(plain, "test.json", abstain=True)
    answered = sum(bool(row["answer"]) for row in rows)
    assert 100 * answered / len(rows) == pytest.approx(metrics["answered"])


@pytest.mark.parametrize("compose", [False, True])
def test_a_lucky_winner_is_not_shipped(study_file, compose):
    """A tiny rate changes a few answers, some for the better."""
    search = {"lr": {"low": 1e-4, "high": 3e-4, "log": True}}
    settings = {"search": search, "trials": 5, "pruner": "none", "compose": compose}
    results = fsqa.run_study(study_file({"domain": "parcels"}, **settings, register="m"))
    best = results["best"]["all"]
    assert best["value"] > best["base"] >= best["corrected"]
    assert best["base_kept"] and best["gain"]["verdict"] == "no change"
    assert wording.caveats(results)[0].startswith("The base was kept")
    dev = SAMPLE / "dev/parcels.json"
    assert {row["expert"] for row in fsqa.predict("models:/m/1", dev)} == {"base"}
    assert fsqa.evaluate("models:/m/1", dev)["metrics"]["f1"] == pytest.approx(best["base"])
    assert fsqa.compose_moe(study="s")["metrics"]["dev/f1"] == pytest.approx(best["base"])
    assert fsqa.run_study("study.yaml") == results


def test_when_the_base_is_searched_the_first_one_is_the_baseline(study_file, quick):
    good = fsqa.train_expert(**quick | THOROUGH | {"dev": None})["run_id"]
    [folder] = fsqa.export_model(good, "out")["folders"]
    params = {"model": None, "epochs": 0, "test": str(SAMPLE / "test")}
    search = {"model": [quick["model"], folder]}
    results = fsqa.run_study(study_file(params, search=search, register="m", promote=True))
    best, values = results["best"]["all"], sorted(trial["value"] for trial in results["trials"])
    assert [best["base"], best["value"]] == pytest.approx(values)
    assert best["gain"]["verdict"] == "better"
    assert results["comparisons"]["dev"][-1]["old"] == pytest.approx(best["base"])
    assert results["promotion"]["promoted"]

    shutil.copy(Path(quick["model"], "model.safetensors"), folder)
    assert f"the revision of {folder}" in refusal(fsqa.run_study, "study.yaml")


def test_the_base_that_is_kept_is_the_one_that_was_scored(study_file, quick, tiny):
    good = fsqa.train_expert(**quick | THOROUGH | {"dev": None})["run_id"]
    [folder] = fsqa.export_model(good, "out")["folders"]
    params = {"model": None, "epochs": 1, "lr": 0.5, "keep_epoch": "last"}
    listed = [{"model": str(tiny("bert", ""))}, {"model": folder}]
    for configurations in (listed, [{"model": quick["model"]}, *listed]):
        path = study_file(params, search={}, trials=None, configurations=configurations)
        results = fsqa.run_study(path)
        best = results["best"]["all"]
        assert results["baseline"] == "base" and best["base_kept"]
        scored = fsqa.evaluate(results["model"]["run_id"], SAMPLE / "dev")["metrics"]
        assert scored["f1"] == pytest.approx(best["base"])


def test_bases_that_would_have_different_dev_sets_are_refused(study_file, quick):
    seen = {"train": str(SAMPLE / "dev/recipes.json"), "dev": None, "epochs": 1}
    earlier = fsqa.train_expert(**quick | seen)["run_id"]
    path = study_file({"model": None}, search={"model": [quick["model"], earlier]})
    assert "give a dev set that is new to both" in refusal(fsqa.run_study, path)


def test_values_that_only_go_together_in_some_ways_are_searched_in_those(study_file):
    search = {"max_length": [32, 128], "overlap": [16, 64]}
    results = fsqa.run_study(study_file({"epochs": 0}, search=search, sampler="grid", trials=9))
    tried = {tuple(t["params"].values()): t["value"] for t in results["trials"]}
    assert list(tried) == [(32, 16), (128, 16), (128, 64)]
    assert results["best"]["all"]["base"] == pytest.approx(tried[32, 16])
    assert "overlap (200)" in refusal(fsqa.run_study, "study.yaml", ["search.overlap=[16,200]"])


def test_held_out_evidence_leads(study_file):
    """The test answers are the first word, which training does not teach."""
    odd = [
        replace(e, answers=(word,), spans=((0, len(word)),))
        for e in sample("test")
        for word in e.context.split()[:1]
    ]
    Path("odd.json").write_text(json.dumps(squad_document(odd)))
    results = fsqa.run_study(study_file(THOROUGH | {"test": "odd.json"}, trials=1))
    assert results["best"]["all"]["gain"]["verdict"] == "better"
    assert results["comparisons"]["test"][-1]["gain"]["verdict"] != "better"
    page = Path(fsqa.report_study("s")["output"]).read_text()
    headline = page.partition('class="headline"><p>')[2].partition("<")[0]
    assert "held-out" in headline and "is better" not in headline
    assert page.index("Held-out test set") < page.index("Dev set")


def test_data_that_chose_a_model_is_not_presented_as_held_out(quick):
    runs = [
        fsqa.train_expert(**quick | THOROUGH | {"epochs": epochs}, test=SAMPLE / "test")["run_id"]
        for epochs in (0, 6)
    ]
    found = {split: fsqa.evaluate(runs[1], SAMPLE / split) for split in ("train", "dev", "test")}
    seen = [(f["held_out"], f["trained_on"], f["chosen_on"]) for f in found.values()]
    assert seen == [(False, 144, 0), (False, 0, 96), (True, 0, 0)]
    verdicts = [
        (p["split"], p["table"][-1]["gain"]["verdict"]) for p in fsqa.compare_runs(runs)["paired"]
    ]
    assert verdicts == [("test", "better"), ("dev", "not held out")]


def test_a_random_head_is_no_baseline(study_file, tiny, multitask):
    params = {"model": str(tiny("bert", "")), "test": str(SAMPLE / "test"), "epochs": 0}
    results = fsqa.run_study(study_file(params, register="m", promote=True))
    assert results["baseline"] == results["promotion"]["against"] == "best-matching sentence"
    assert results["comparisons"]["test"][-1]["old"] > 10
    assert not results["promotion"]["promoted"]

    Path("smart.yaml").write_text(json.dumps({"entry_point": "train-smart", "params": multitask}))
    results = fsqa.run_study("smart.yaml")
    assert results["baseline"] == "usual label"
    usual = {row["part"]: row["old"] for row in results["comparisons"]["dev"]}
    assert (usual["topic"], usual["length"]) == (pytest.approx(1 / 3, abs=0.02), 0)


def test_a_trial_is_worth_what_its_kept_weights_score(study_file):
    objective = {"metric": "train/loss", "direction": "minimize"}
    best = fsqa.run_study(study_file({"epochs": 3}, objective=objective, trials=1))["best"]["all"]
    run = Run(best["run_id"])
    assert (run.summary()["metrics"]["best/epoch"], best["value"]) == (
        3,
        run.history("train/loss")[3],
    )
    ruinous = ["name=last", "objective={at: last}", "search.lr=[0.5]"]
    best = fsqa.run_study("study.yaml", ruinous)["best"]["all"]
    assert fsqa.evaluate(best["run_id"], SAMPLE / "dev")["metrics"]["f1"] == best["value"]
    assert best["value"] == Run(best["run_id"]).history("dev/f1")[3]


def test_the_pruner_goes_by_each_trials_own_epochs(study_file):
    listed = [{"lr": rate, "epochs": 12} for rate in (0.01, 0.011, 1e-9)]
    path = study_file(
        {"domain": "recipes", "epochs": None}, search={}, configurations=listed, trials=3
    )
    last = fsqa.run_study(path)["trials"][-1]
    assert last["state"] == "PRUNED" and max(Run(last["run_id"]).history("dev/f1")) == 3


def test_a_domain_may_be_called_all_or_have_a_very_long_name(study_file):
    names = {"parcels": "all", "recipes": "/".join(["long name"] * 70)}
    for split in ("train", "dev"):
        renamed = [replace(e, domain=names[e.domain]) for e in sample(split) if e.domain in names]
        Path(f"{split}.json").write_text(json.dumps(squad_document(renamed)))
    params = {"train": "train.json", "dev": "dev.json", "epochs": 1}
    results = fsqa.run_study(study_file(params, for_each="domain", compose=True, trials=1))
    expected = [*names.values(), "(all)"]
    assert [row["part"] for row in results["comparisons"]["dev"]] == expected
    assert [row[0] for row in tables.winners_table(results)[1]] == expected
    logged = Run(results["run_id"]).summary()["metrics"]
    assert logged["corrected/all/score"] == results["best"]["all"]["corrected"]


def test_a_model_that_would_give_wrong_results_is_refused(multitask, quick, home):
    settings = {"max_position_embeddings": 514, "attention_window": 8, "sep_token_id": 2}
    build_tiny(home / "long", "roberta", "ForQuestionAnswering")
    config = transformers.LongformerConfig(
        **{
            k: v
            for k, v in json.loads(Path("long/config.json").read_text()).items()
            if k != "model_type"
        }
        | settings
    )
    transformers.LongformerForQuestionAnswering(config).save_pretrained("long")
    assert "differ from those of transformers" in refusal(fsqa.evaluate, "long", quick["dev"])

    shutil.copytree("long", "gpt")
    config = transformers.GPT2Config(vocab_size=config.vocab_size, n_embd=32, n_layer=2, n_head=2)
    transformers.GPT2Model(config).save_pretrained("gpt")
    assert "every text would get one label" in refusal(
        fsqa.train_smart, **multitask | {"model": "gpt"}
    )
