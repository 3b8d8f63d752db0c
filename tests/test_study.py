import json
from pathlib import Path

import optuna
import pytest
from conftest import DOMAINS, ENOUGH_TRAINING, SAMPLE, cli, refusal

import fsqa
from fsqa.models import cache
from fsqa.models.qa.model import QaModel
from fsqa.stats.wording import caveats
from fsqa.study.pruning import EPOCHS, FIRST_LOSS, make_pruner
from fsqa.tracking import store
from fsqa.tracking.runs import Run, all_runs
from fsqa.tracking.scores import kept_scores


def configs(results):
    return [trial["params"] for trial in results["trials"]]


@pytest.mark.slow
def test_a_study_searches_each_domain_and_registers_the_mixture(study_file):
    settings = {"for_each": "domain", "keep": 1, "compose": True, "register": "reader"}
    path = study_file({"test": str(SAMPLE / "test")}, **settings)
    done = cli("study", "run", path, "--json")
    results = json.loads(done.stdout)
    assert "\x1b" not in done.stderr and "Warning" not in done.stderr
    assert [(t["domain"], t["number"], t["state"]) for t in results["trials"]] == [
        (domain, number, "COMPLETE") for domain in DOMAINS for number in (0, 1)
    ]
    for trial in results["trials"]:
        run, best = Run(trial["run_id"]), results["best"][trial["domain"]]
        assert run.tags["mlflow.parentRunId"] == results["run_id"]
        assert trial["value"] == max(run.history("dev/f1").values()) <= best["value"]
        assert ("weights" in run.list_files()) == (trial["run_id"] == best["run_id"])
        assert not run.history("test/f1")
    assert results["model"] | {"run_id": ""} == {"run_id": "", "name": "reader", "version": 1}
    found = fsqa.evaluate("models:/reader@challenger", SAMPLE / "dev")["metrics"]
    for domain, best in results["best"].items():
        assert found[f"{domain}/f1"] == best["value"]
        assert 0 < best["corrected"] < 100
    assert {"test/f1", "base/test/f1", "base/dev/parcels/em"} <= results["scores"].keys()
    assert {run.info.status for run in all_runs()} == {"FINISHED"}

    assert fsqa.show_study("s") == results
    assert [(s["study"], s["finished"], s["budget"]) for s in fsqa.list_studies()] == [("s", 6, 6)]
    runs = len(all_runs())
    assert fsqa.run_study(path) == results
    assert len(all_runs()) == runs
    assert len(store.client().search_model_versions()) == 1
    assert fsqa.compose_moe(study="s")["metrics"]["dev/f1"] == results["scores"]["dev/f1"]
    shown = cli("study", "show", "s").stdout
    assert "base F1" in shown and "90% interval" in shown and "fsqa ui" in shown
    assert "/runs?workflowType=machine_learning" in shown.splitlines()[-1]


def test_a_trial_can_be_repeated_from_its_parameters(study_file):
    last = Run(fsqa.run_study(study_file({"augment_count": 1}))["trials"][-1]["run_id"])
    again = Run(fsqa.train_expert(**last.summary()["params"])["run_id"])
    assert again.history("dev/f1") == last.history("dev/f1")


def test_trials_share_one_model_and_one_scoring_of_epoch_zero(study_file, monkeypatch):
    calls = []
    for name in ("load_base", "cut_windows", "find_answers"):
        real = getattr(cache, name)
        monkeypatch.setattr(
            cache, name, lambda *a, n=name, f=real, **k: calls.append(n) or f(*a, **k)
        )
    fsqa.run_study(study_file({"epochs": 1}, trials=3))
    assert sorted(calls) == ["cut_windows", "cut_windows", "find_answers", "load_base"]


def test_without_compose_the_winner_is_tested_and_registered(study_file):
    results = fsqa.run_study(study_file({"holdout": 0.5} | ENOUGH_TRAINING, register="one"))
    assert results["model"]["run_id"] == results["best"]["all"]["run_id"]
    assert [bool(Run(t["run_id"]).history("test/f1")) for t in results["trials"]].count(True) == 1
    assert fsqa.predict("models:/one/1", question="ETA?", context="In May.")[0]["expert"] == "all"


@pytest.mark.parametrize("compose", [False, True])
def test_the_model_is_scored_on_the_test_that_the_study_names_now(study_file, compose):
    path = study_file({"epochs": 0}, trials=1, compose=compose)
    for domain in DOMAINS[:2]:
        test = SAMPLE / f"test/{domain}.json"
        model = fsqa.run_study(path, [f"params.test={test}"])["model"]["run_id"]
        assert {row["domain"] for row in kept_scores(Run(model), "test")} == {domain}


def test_a_tiny_dev_set_and_an_unbeaten_base_are_pointed_out(study_file, caplog):
    params = {"epochs": 0, "domain": "parcels", "holdout": 0.9}
    said = caveats(fsqa.run_study(study_file(params, trials=1, compose=True)))
    assert "all: only 4 dev examples" in caplog.text
    assert said[0].startswith("The base was kept, untrained, for parcels")
    assert said[1].startswith("No corrected score for all")


def test_a_study_that_keeps_the_base_claims_neither_gain_nor_loss(study_file, quick):
    enough = quick | {"epochs": 20, "batch_size": 8, "train_layers": "all", "lr": 0.005}
    good = {"model": fsqa.train_expert(**enough, domain="recipes")["run_id"], "domain": "recipes"}
    ruinous = {"lr": {"low": 0.3, "high": 0.5}}
    best = fsqa.run_study(study_file(good, search=ruinous))["best"]["all"]
    assert best["value"] == pytest.approx(best["base"]) == best["corrected"]
    assert best["gain"] == {"value": 0, "low": 0, "high": 0, "verdict": "no change"}
    assert best["gain_over_first"] is None


def test_a_grid_covers_conditional_parameters_once(study_file):
    search = {
        "augment_mode": {"choices": ["cosine", "softmax"], "when": {"augment_count": 1}},
        "augment_count": [0, 1],
    }
    path = study_file({"epochs": 0, "domain": "parcels"}, search=search, sampler="grid", trials=9)
    assert configs(fsqa.run_study(path)) == [
        {"augment_count": 0},
        {"augment_count": 1, "augment_mode": "cosine"},
        {"augment_count": 1, "augment_mode": "softmax"},
    ]
    pinned = fsqa.run_study(path, ["params.augment_count=0", "name=pinned"])
    assert configs(pinned) == [{}]


def test_a_hopeless_trial_is_pruned(study_file):
    rates = [0.01, 0.011, 1e-9]
    path = study_file(
        {"epochs": 4, "domain": "recipes"}, search={"lr": rates}, sampler="grid", trials=3
    )
    *others, last = fsqa.run_study(path)["trials"]
    assert {trial["state"] for trial in others} == {"COMPLETE"}
    assert last["state"] == "PRUNED"
    run = Run(last["run_id"])
    assert list(run.history("dev/f1")) == [0, 1]
    assert (run.status, run.tags["fsqa.cause"]) == ("KILLED", "pruned after epoch 1")


@pytest.mark.parametrize(("loss", "last_epoch"), [(3.0, 1), (0.5, 2)])
def test_a_trial_that_fits_quickly_gets_until_half_way(loss, last_epoch):
    study = optuna.create_study(
        direction="maximize", pruner=make_pruner("median", fine_tuning=True)
    )
    for score, first_loss in ((80, 1.0), (81, 2.0), (70, loss)):
        (trial := study.ask()).set_user_attr(FIRST_LOSS, first_loss)
        trial.set_user_attr(EPOCHS, 4)
        for epoch in range(1, 5):
            trial.report(score, epoch)
            if trial.should_prune():
                break
        study.tell(trial, score)
    assert [t.last_step for t in study.trials] == [4, 4, last_epoch]


def test_the_objective_chooses_the_kept_epoch(study_file):
    best = fsqa.run_study(study_file(objective={"metric": "dev/parcels/em"}))["best"]["all"]
    assert Run(best["run_id"]).summary()["metrics"]["best/dev/parcels/em"] == best["value"]
    assert "params.select_by" in refusal(fsqa.run_study, "study.yaml", ["params.select_by=dev/em"])


def test_weights_that_another_run_builds_on_are_kept(study_file, quick):
    grid = {"search": {"lr": [1e-9, 0.01]}, "sampler": "grid"}
    path = study_file({"domain": "parcels"}, **grid, trials=1, keep=1)
    first = fsqa.run_study(path)["best"]["all"]["run_id"]
    child = fsqa.train_expert(**quick | {"model": first})["run_id"]
    assert fsqa.run_study(path, ["trials=2"])["best"]["all"]["run_id"] != first
    assert fsqa.load_model(child)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trails=3", "unknown key 'trails'; did you mean 'trials'?"),
        ("trials=0", "trials: Input should be greater than or equal to 1"),
        ("params.epoch=1", "params.epoch: there is no 'epoch'; did you mean 'epochs'?"),
        ("params.epochs=many", "params.epochs: Input should be a valid integer"),
        ("params.train=nowhere", "params.train: no such file or folder"),
        ("params.train=", "params.train: Field required"),
        ("params.domain=parcel", "did you mean 'parcels'"),
        ("search.lr.low=1", "search.lr: low (1) must be under high (0.03)"),
        ("search.lr.low=0", "search.lr: a log range needs a low above 0"),
        ("search.lr=[0.1, -1]", "search.lr: Input should be greater than 0"),
        ("search.warmup={low: 0, high: 2}", "search.warmup.high: Input should be less than"),
        ("search.augment_mode=[cosin]", "search.augment_mode: Input should be 'cosine' or"),
        ("search.lr.when={epoch: [1]}", "search.lr.when.epoch: there is no 'epoch'"),
        ("search.lr.when={lr: [0.01]}", "form a circle"),
        ("search.train_layers=[1, 9]", "train_layers: the model has 3"),
        ("search.holdout=[0, 0.5]", "search.holdout: trials on different data"),
        ("search.max_length=[200, 300]", "search.max_length: the experts of a mixture must share"),
        ("configurations=[{lr: fast}]", "configurations[0].lr"),
        ("objective.metric=test/f1", "objective.metric: there is no 'test/f1'"),
        ("objective.metric=train/loss", "objective.direction: say whether"),
        ("sampler=grid", "search.lr: the grid sampler needs choices"),
        ("promote=true", "promote: give `register` too"),
        ("timeout=soon", "timeout: expected a duration"),
        ("entry_point=train-expret", "did you mean 'train-expert'"),
    ],
)
def test_a_bad_study_is_refused_before_any_work(study_file, override, message):
    path = study_file(compose=True)
    said = refusal(fsqa.run_study, path, [override])
    assert said.startswith(str(path)) and message in said
    assert not all_runs() and not fsqa.list_studies()


def test_a_study_file_as_people_write_it(quick):
    lines = [
        "params:",
        *(f"  {name}: {quick[name]}" for name in ("model", "train")),
        "  epochs: 0",
        "search: {lr: [2e-7]}",
    ]
    Path("mine.yaml").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    results = fsqa.run_study("mine.yaml")
    assert (results["study"], configs(results)) == ("mine", [{"lr": 2e-7}])
    Path("mine.yaml").write_text("trials: 1\ntrials: 2\n")
    assert "line 2: the key 'trials' is given twice" in refusal(fsqa.run_study, "mine.yaml")


def test_init_copies_a_study_with_its_data_and_overwrites_nothing(quick):
    path = fsqa.init_study("quickstart")
    tiny = [f"params.{name}={quick[name]}" for name in ("model", "augment_model")]
    results = fsqa.run_study(path, [*tiny, "trials=1", "params.epochs=0"])
    assert Run(results["trials"][0]["run_id"]).summary()["params"]["dev"] == str(
        Path("quickstart/dev").absolute()
    )
    assert "already exists" in refusal(fsqa.init_study, "quickstart")
    assert "\nname: mine\n" in fsqa.init_study("mine").read_text()


def test_latency_and_size_can_be_objectives_and_constraints(study_file):
    objective = [{"metric": "dev/f1"}, {"metric": "latency_ms", "direction": "minimize"}]
    path = study_file({"epochs": 1}, objective=objective, constraints={"size_mb": {"max": 5}})
    results = fsqa.run_study(path)
    assert results["best"]["all"]["number"] in results["pareto"]
    assert all(t["values"][1] > 0 and 0 < t["measured"]["size_mb"] < 5 for t in results["trials"])
    assert "did you mean 'size_mb'" in refusal(
        fsqa.run_study, path, ["constraints={size: {max: 1}}"]
    )


def test_a_parameter_can_join_a_trainers_search_and_two_studies_be_compared(study_file):
    grid = {"search": {"lr": [0.01]}, "sampler": "grid", "trials": 9}
    path = study_file({"epochs": 1, "holdout": 0.5}, **grid)
    fsqa.run_study(path)
    trials = fsqa.run_study(path, ["search.batch_size=[16, 8]"])["trials"]
    assert [t["params"] for t in trials] == [{"lr": 0.01, "batch_size": size} for size in (16, 8)]
    fsqa.run_study(path, ["name=other", "params.epochs=2"])
    compared = fsqa.compare_studies(["s", "other"])
    assert compared["settings"]["params.epochs"] == [1, 2]
    assert [pair["held_out"] for pair in compared["paired"]] == [True, False]


def test_a_trial_outside_the_best_writes_no_weights_unless_those_were_deleted(
    study_file, monkeypatch
):
    saved, real = [], QaModel.save

    def save(model, folder, *, standalone):
        saved.extend([] if standalone else [model.experts[0].run_id])
        real(model, folder, standalone=standalone)

    monkeypatch.setattr(QaModel, "save", save)
    # Untrained, they all tie, and the earlier one wins.
    path = study_file({"domain": "recipes", "epochs": 0}, keep=1)
    first, second = (trial["run_id"] for trial in fsqa.run_study(path)["trials"])
    assert first in saved
    assert second not in saved
    assert "dev-answers.json" in Run(second).list_files()
    for run in (first, second):
        store.client().delete_run(run)
    assert fsqa.run_study(path, ["trials=3"])["trials"][2]["run_id"] in saved
