"""Screening bases, and `fit`."""

import json
from pathlib import Path

import pytest
import yaml
from conftest import DOMAINS, SAMPLE, cli, refusal, sample
from test_folds import save
from test_verdicts import THOROUGH

import fsqa
from fsqa.recipes.execution import GIVEN_UP
from fsqa.stats.wording import caveats, fit_summary
from fsqa.study import screen
from fsqa.tracking.runs import Run

SHORT = ["params.epochs=1", "params.folds=2", "params.precision=", "search=", "trials=1"]


@pytest.fixture
def bases(quick):
    """A random reader, and one that has learnt the sample from other questions."""
    trained = quick | THOROUGH | {"train": str(SAMPLE / "train"), "dev": None}
    [folder] = fsqa.export_model(fsqa.train_expert(**trained)["run_id"], "out")["folders"]
    return [quick["model"], str(Path(folder).absolute())]


def test_fit_chooses_the_base_and_leaves_a_study_that_can_be_run_again(bases):
    sets = [word for override in SHORT for word in ("--set", override)]
    models = [word for base in bases for word in ("--model", base)]
    said = cli(
        "fit", SAMPLE / "dev", "--name", "m", "--test", SAMPLE / "test", *models, *sets
    ).stdout
    assert "Expect an F1 of" in said and "Next: fsqa predict models:/m@champion" in said
    results = fsqa.run_study("m.yaml")
    assert [base["outcome"] for base in results["screen"]] == ["behind", "chosen"]
    assert results["screen"][0]["over_chosen"] < 0 == results["screen"][1]["over_chosen"]
    assert list(results["best"]) == DOMAINS and len(results["trials"]) == 3
    logged = Run(results["screen"][1]["run_id"]).summary()["metrics"]
    assert {"latency_ms", "size_mb", *(f"dev/{domain}/f1" for domain in DOMAINS)} <= logged.keys()
    tested = results["comparisons"]["test"][-1]
    assert results["promotion"]["table"][-1]["old"] == tested["old"] < tested["new"] - 5
    assert fsqa.evaluate("models:/m@champion", SAMPLE / "test")["metrics"]["f1"] == pytest.approx(
        tested["new"]
    )
    fsqa.report_study("m")
    assert "ms per question" in Path("m-report.html").read_text()


def test_a_base_that_is_too_slow_is_not_chosen(bases, study_file, monkeypatch):
    monkeypatch.setattr(screen, "_latency_ms", lambda _, model: 10 + 90 * bases.index(model))
    path = study_file({"model": None, "epochs": 0}, screen={"models": bases, "max_latency": 50})
    assert [base["outcome"] for base in fsqa.run_study(path)["screen"]] == ["chosen", "too slow"]
    assert "takes 10 ms" in refusal(fsqa.run_study, path, ["name=t", "screen.max_latency=5"])
    assert "screen: was" in refusal(fsqa.run_study, path, ["screen.max_latency=500"])


def test_a_base_that_cannot_answer_is_refused_before_any_work(study_file, tiny):
    for other, cause in [(tiny("bert", ""), "bare encoder"), ("./missing", "missing")]:
        path = study_file({"model": None}, screen={"models": [str(tiny()), str(other)]})
        assert cause in refusal(fsqa.run_study, path)
    assert fsqa.list_studies() == []


def test_a_few_labels_give_a_model_and_no_promise(quick):
    passage = sample()[0].context
    train = save("few.json", [e for e in sample() if e.context == passage])
    results = fsqa.fit(train, models=[quick["model"]], overrides=SHORT)
    assert not results["promotion"]["promoted"]
    assert any("too few" in line for line in fit_summary(results))
    assert fsqa.predict("models:/few@challenger", question="ETA?", context="In May.")[0]["answer"]


def test_fit_does_not_write_over_a_study_that_was_edited(quick):
    options = {"models": [quick["model"]], "overrides": SHORT}
    assert fsqa.fit(SAMPLE / "dev", "m", dry_run=True, **options)["runs"] == 3
    assert not Path("m.yaml").exists()
    Path("m.yaml").write_text(json.dumps({"trials": 3}))
    assert "m.yaml exists" in refusal(fsqa.fit, SAMPLE / "dev", "m", **options)
    assert yaml.safe_load(Path("m.yaml").read_text()) == {"trials": 3}


@pytest.mark.slow
def test_fit_continues_with_more_time_and_another_domain(quick):
    options = {"models": [quick["model"]], "overrides": [o for o in SHORT if o != "search="]}
    options["overrides"].append(f"params.augment_model={quick['augment_model']}")
    files = [SAMPLE / f"dev/{domain}.json" for domain in DOMAINS[:2]]
    [first] = fsqa.fit(files[0], "m", time="1s", **options)["trials"]
    results = fsqa.fit(files, "m", time="1h", **options)
    assert first in results["trials"] and len(results["trials"]) == 2
    assert results["model"]["version"] == 2


def test_the_learning_curve_has_a_point_for_each_size(quick):
    sets = [f"params.model={quick['model']}", "params.domain=recipes", "params.epochs=1"]
    results = fsqa.run_study("learning-curve", [*sets, "params.folds=2", "search.train_size=[2,8]"])
    assert [trial["params"] for trial in results["trials"]] == [{"train_size": n} for n in (2, 8)]
    assert len({trial["value"] for trial in results["trials"]}) == 2


@pytest.mark.parametrize(
    ("lr", "brief", "overrun", "given_up"),
    [(1e-9, 0, 1e6, True), (0.01, 0, 1e6, False), (0.01, 0, 0, True), (0.01, 1e6, 0, False)],
)
def test_a_trial_overruns_the_time_only_briefly_or_while_training_helps(
    study_file, quick, monkeypatch, lr, brief, overrun, given_up
):
    monkeypatch.setattr("fsqa.study.trial.BRIEF_SECONDS", brief)
    monkeypatch.setattr("fsqa.study.worker.OVERRUN_SECONDS", overrun)
    params = THOROUGH | {"model": None, "dev": None, "folds": 3, "domain": "recipes", "lr": lr}
    settings = {"screen": {"models": [quick["model"]]}, "search": {}, "timeout": 0.01}
    results = fsqa.run_study(study_file(params, **settings))
    [trial], [base] = results["trials"], results["screen"]
    assert Run(trial["run_id"]).tags.get(GIVEN_UP) == ("after fold 1" if given_up else None)
    assert (trial["value"] == pytest.approx(base["f1"])) == given_up == bool(results["base_kept"])
    assert fsqa.predict(results["model"]["run_id"], question="ETA?", context="In May.")
    assert any("time ran out" in line for line in caveats(results)) == given_up


def test_a_trial_that_was_given_up_costs_no_patience(study_file, quick, monkeypatch):
    monkeypatch.setattr("fsqa.study.trial.BRIEF_SECONDS", 0)
    params = {"model": None, "dev": None, "folds": 2, "epochs": 1, "domain": "recipes"}
    settings = {"search": {"lr": [1e-9, 2e-9, 3e-9]}, "patience": 1, "trials": 3}
    path = study_file(params, screen={"models": [quick["model"]]}, **settings)
    fsqa.run_study(path, ["timeout=0.01"])
    assert [trial["given_up"] for trial in fsqa.run_study(path)["trials"]] == [True, False]
