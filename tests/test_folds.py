"""Cross-validation, and promotion on its evidence."""

import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from conftest import SAMPLE, outcomes, refusal, sample, with_gaps
from test_stats import rows, simulated
from test_verdicts import THOROUGH

import fsqa
from fsqa.data.splits import first_examples, load_splits
from fsqa.data.writers import squad_document
from fsqa.models.qa.task import QaTask
from fsqa.params import QaData
from fsqa.recipes import cross_validation
from fsqa.registry.held_out import failed_checks
from fsqa.stats.comparison import compare, corrected_gains
from fsqa.tracking.runs import Run
from fsqa.tracking.scores import kept_scores

FOLDED = {"dev": None, "folds": 3, "domain": "recipes"}


def save(name, examples):
    Path(name).write_text(json.dumps(squad_document(examples)))
    return name


def with_random_answers(examples, seed=0):
    rng, changed = random.Random(seed), []
    for e in examples:
        start = e.context.index(word := rng.choice(e.context.split()))
        changed.append(replace(e, answers=(word,), spans=((start, start + len(word)),)))
    return changed


def test_folds_divide_each_domain_by_passage():
    splits = load_splits(QaData.parse({"train": SAMPLE / "train", "folds": 4, "holdout": 0.2}))
    scored = [e.key for fold in splits.folds for e in fold.dev.examples]
    assert sorted(scored) == sorted(e.key for e in splits.train.examples)
    for fold in splits.folds:
        parts = [{e.context for e in s.examples} for s in (fold.train, fold.dev, splits.test)]
        assert sum(map(len, parts)) == len(set().union(*parts))
        assert fold.dev.domains == splits.train.domains


def test_a_larger_train_size_has_the_smaller_ones_examples():
    train = load_splits(QaData.parse({"train": SAMPLE / "train", "folds": 2})).train
    small, large = (set(first_examples(train, size).examples) for size in (5, 9))
    assert small < large and (len(small), len(large)) == (15, 27)


def test_no_label_of_a_fold_reaches_the_model_that_scores_it(quick):
    """Its labels are changed: that may move the other folds' logits, but not its own."""
    examples = with_gaps()
    own = load_splits(QaData.parse({"train": save("a.json", examples), "folds": 3})).folds[0]
    keys = {e.key for e in own.dev.examples}
    save("b.json", [with_random_answers([e])[0] if e.key in keys else e for e in examples])
    settings = quick | FOLDED | THOROUGH | {"epochs": 3, "keep_epoch": "last", "augment_count": 1}
    found = []
    for train in ("a.json", "b.json"):
        scored = kept_scores(Run(fsqa.train_expert(**settings | {"train": train})["run_id"]), "dev")
        found.append({row["key"]: row["margin"] for row in scored})
    assert all(found[0][key] == found[1][key] for key in keys)
    assert found[0] != found[1]


def test_random_labels_gain_nothing_and_are_not_promoted(study_file):
    train = save("noise.json", with_random_answers(sample()))
    path = study_file(FOLDED | THOROUGH | {"train": train, "epochs": 4}, register="m", promote=True)
    results = fsqa.run_study(path)
    assert results["best"]["all"]["gain"]["verdict"] != "better"
    assert not results["promotion"]["promoted"]


@pytest.mark.parametrize("passages", [18, 100])
def test_the_best_of_many_equal_models_is_seldom_promoted(passages):
    rng, promoted = np.random.default_rng(0), []
    for _ in range(200):
        values, passage = simulated(rng, 13, passages, questions=100)
        base, *epochs = (rows(model, passage) for model in values)
        best = epochs[values[1:].mean(1).argmax()]
        table = [row | {"gain": corrected_gains(base, epochs)[""]} for row in compare(base, best)]
        promoted.append(not failed_checks(base, best, table))
    assert np.mean(promoted) <= 0.05


def test_the_model_is_refitted_on_everything_and_promoted_on_its_folds(study_file, quick):
    params = FOLDED | THOROUGH | {"epochs": 5, "lr": 0.01}
    results = fsqa.run_study(study_file(params, trials=1, register="m", promote=True))
    decision, count = results["promotion"], len([e for e in sample() if e.domain == "recipes"])
    assert decision["promoted"] and decision["data"]["evidence"] == "cross-validation"
    assert decision["table"][-1]["gain"] == results["best"]["all"]["gain"]
    assert decision["data"]["examples"] == count
    assert fsqa.evaluate("models:/m@champion", SAMPLE / "train/recipes.json")["trained_on"] == count

    # The champion was trained on these examples, so its own out-of-fold scores stand for it.
    fsqa.register_model(fsqa.train_expert(**quick | FOLDED | {"epochs": 0})["run_id"], "m")
    second = fsqa.promote_model("m")
    assert not second["promoted"] and second["table"][-1]["gain"]["verdict"] == "worse"
    assert second["table"][-1]["old"] == pytest.approx(results["best"]["all"]["value"])


@pytest.mark.slow
def test_a_champion_without_folds_is_not_judged_on_what_it_was_trained_on(quick):
    fsqa.register_model(fsqa.train_expert(**quick | {"epochs": 1})["run_id"], "m")
    fsqa.promote_model("m", force=True, reason="It is the first.")
    fsqa.register_model(fsqa.train_expert(**quick | FOLDED | {"epochs": 1})["run_id"], "m")
    assert "the champion has seen its examples" in fsqa.promote_model("m")["objections"][0]


def test_a_trial_that_is_behind_loses_the_race(study_file):
    listed = {"configurations": [{"lr": 0.01}, {"lr": 1e-7}], "search": {}}
    results = fsqa.run_study(study_file(FOLDED | THOROUGH | {"epochs": 5}, **listed))
    assert [trial["state"] for trial in results["trials"]] == ["COMPLETE", "PRUNED"]
    assert results["best"]["all"]["gain"]["verdict"] == "better"


def test_a_study_stopped_between_folds_repeats_none_of_them(study_file, home, monkeypatch):
    path = study_file(FOLDED, trials=1)
    expected, trained, train = fsqa.run_study(path), [], cross_validation.train

    def stop_at_the_third(network, task: QaTask, *arguments):
        trained.append(task)
        if len(trained) == 3:
            raise KeyboardInterrupt
        return train(network, task, *arguments)

    monkeypatch.setattr(cross_validation, "train", stop_at_the_third)
    with pytest.raises(KeyboardInterrupt):
        fsqa.run_study(path, ["name=again"])
    results = fsqa.run_study(path, ["name=again"])
    assert len(trained) == 4
    assert outcomes(results) == outcomes(expected) and results["scores"].keys()
    answers = [fsqa.predict(r["model"]["run_id"], SAMPLE / "dev") for r in (results, expected)]
    assert answers[0] == answers[1]


def test_a_search_stops_where_training_shows_no_promise(study_file):
    search = {"lr": {"low": 1e-9, "high": 1e-8}}
    results = fsqa.run_study(study_file({"epochs": 1}, search=search, trials=9, patience=2))
    assert len(results["trials"]) == 2 and results["base_kept"]


def test_tasks_are_cross_validated_with_a_share_held_out(multitask):
    tasks = json.loads(Path("tasks.yaml").read_text())["tasks"]
    assert "folds" in refusal(fsqa.train_smart, **multitask, folds=2)
    tasks = {name: {k: v for k, v in task.items() if k != "dev"} for name, task in tasks.items()}
    run = fsqa.train_smart(**multitask | {"tasks": tasks, "epochs": 1}, folds=2, holdout=0.25)
    dev, test = ({r["key"] for r in kept_scores(Run(run["run_id"]), s)} for s in ("dev", "test"))
    assert len(dev) > len(test) > 0 and not dev & test
    assert {"best/dev/score", "test/score"} <= run["metrics"].keys()
