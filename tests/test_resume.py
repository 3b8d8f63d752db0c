"""Interruptions and failures."""

import errno
import json
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from conftest import SAMPLE, cli, eventually, outcomes, refusal, started
from test_loop import curve

import fsqa
from fsqa.engine.encoder import PackedEncoder
from fsqa.engine.task import EpochReport, Evaluation
from fsqa.errors import is_outage
from fsqa.params import Training
from fsqa.recipes.training import EpochLogger
from fsqa.tracking import store
from fsqa.tracking.runs import Run, all_runs
from fsqa.tracking.scores import epoch_scores


def statuses():
    return sorted(run.info.status for run in all_runs())


@pytest.mark.slow
def test_a_study_killed_at_twenty_moments_ends_as_if_it_never_was(study_file, home, monkeypatch):
    settings = {"trials": 14, "keep": 2, "compose": True, "register": "m"}
    path = study_file({"epochs": 3, "domain": "recipes"}, **settings)
    expected = fsqa.run_study(path)

    monkeypatch.setenv("FSQA_HOME", str(home / "new"))
    monkeypatch.setenv("FSQA_CHECKPOINT_SECONDS", "0.001")
    rng = random.Random(0)
    moments = [
        ("CREATE TABLE", rng.randrange(1, 6)),  # In Optuna's store,
        ("CREATE TABLE", rng.randrange(20, 40)),  # and in MLflow's.
        ("INSERT INTO runs", 1),
        *(("INSERT", rng.randrange(1, 36)) for _ in range(12)),
        ("INSERT INTO logged_models", 1),
        ("INSERT INTO registered_models", 1),
        ("INSERT INTO model_versions", 1),
        ("INSERT INTO registered_model_aliases", 1),
        ("INSERT INTO metrics", 1),
    ]
    killer = [sys.executable, Path(__file__).with_name("killer.py"), path, json.dumps(moments)]
    assert subprocess.check_output(killer, text=True).split() == ["-9"] * 20

    results = fsqa.run_study(path)
    assert outcomes(results) == outcomes(expected)
    assert len(results["trials"]) == 14
    assert results["scores"] == expected["scores"]
    assert len(store.client().search_model_versions()) == 1
    assert "RUNNING" not in statuses()
    complete = [t for t in results["trials"] if t["state"] == "COMPLETE"]
    assert statuses().count("FINISHED") == len(complete) + 2
    assert sum("weights" in Run(t["run_id"]).list_files() for t in complete) == 2
    assert (
        fsqa.evaluate("models:/m@challenger", SAMPLE / "dev/recipes.json")["metrics"]["f1"]
        == (results["best"]["all"]["value"])
    )


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_ends_every_run_and_the_study_continues(study_file, sign):
    path = study_file({"epochs": 12, "domain": "recipes"})
    default = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with started("study", "run", path, **default) as process:
        next(line for line in process.stderr if line.startswith("trial all #1 starts"))
        eventually(lambda: len(all_runs()) == 3)
        process.send_signal(sign)
        assert process.wait() == 130
        said = process.stderr.read()
        assert "Traceback" not in said and "the same command continues" in said
    assert statuses() == ["FINISHED", "KILLED", "KILLED"]
    first = fsqa.show_study("s")["trials"][0]
    results = fsqa.run_study(path)
    assert results["trials"][0] == first
    assert [trial["state"] for trial in results["trials"]] == ["COMPLETE"] * 2
    assert Run(results["run_id"]).status == "FINISHED"


SIGNAL_INSIDE_A_COMMIT = """
import signal, time, sqlalchemy
from fsqa.interrupts import deferred, handle_interrupts

engine = sqlalchemy.create_engine("sqlite:///notes.db")
sqlalchemy.event.listen(engine, "commit", lambda _: signal.raise_signal(signal.SIGTERM))
handle_interrupts()
try:
    with deferred(), engine.begin() as connection:
        connection.exec_driver_sql("create table notes (text)")
        connection.exec_driver_sql("insert into notes values ('kept')")
    time.sleep(60)
except KeyboardInterrupt:
    print(engine.connect().exec_driver_sql("select text from notes").scalar())
"""


def test_a_signal_waits_for_the_database_call_that_it_lands_in(home):
    assert subprocess.check_output([sys.executable, "-c", SIGNAL_INSIDE_A_COMMIT]) == b"kept\n"


def test_an_error_that_an_interrupt_caused_fails_no_trial(study_file, monkeypatch):
    path, error = study_file({"domain": "recipes"}), RuntimeError("the session is closing")
    error.__context__ = KeyboardInterrupt()
    failing_once_at(monkeypatch, 1, error)
    with pytest.raises(RuntimeError, match="closing"):
        fsqa.run_study(path)
    assert [trial["state"] for trial in fsqa.run_study(path)["trials"]] == ["COMPLETE"] * 2


def failing_once_at(monkeypatch, epoch, error):
    """Makes the log of an epoch fail, as a stop or a full disk would."""
    real, errors = Run.log_table, [error]

    def log_table(run, path, rows):
        if path == epoch_scores(epoch) and errors:
            raise errors.pop()
        real(run, path, rows)

    monkeypatch.setattr(Run, "log_table", log_table)


@pytest.mark.parametrize("trainer", ["train_expert", "train_smart"])
def test_the_same_command_continues_the_same_curve(quick, multitask, monkeypatch, trainer):
    monkeypatch.setenv("FSQA_CHECKPOINT_SECONDS", "0.000001")
    params = quick | {"domain": "recipes"} if trainer == "train_expert" else multitask
    params = params | {"epochs": 4, "steps_per_epoch": 2, "smart_lambda": 0.1, "bregman_mu": 0.1}
    whole = Run(getattr(fsqa, trainer)(**params)["run_id"])
    failing_once_at(monkeypatch, 3, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        getattr(fsqa, trainer)(**params)
    stopped = Run(all_runs()[0].info.run_id)
    assert stopped.list_files("checkpoints") == ["checkpoints/epoch-2"]

    assert getattr(fsqa, trainer)(**params)["run_id"] == stopped.id
    for metric in whole.summary()["metrics"].keys() - {"train/tokens_per_second", "latency_ms"}:
        assert stopped.history(metric) == whole.history(metric)
    assert len(store.client().get_metric_history(stopped.id, "train/loss")) == 4
    assert "checkpoints" not in stopped.list_files()
    assert statuses() == ["FINISHED"] * 2


def test_a_full_disk_stops_the_study_and_costs_no_trial(study_file, monkeypatch):
    path = study_file({"domain": "recipes"})
    failing_once_at(monkeypatch, 1, OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
    with pytest.raises(OSError, match="No space"):
        fsqa.run_study(path)
    assert [trial["state"] for trial in fsqa.run_study(path)["trials"]] == ["COMPLETE"] * 2
    assert "RUNNING" not in statuses()
    assert not is_outage(ValueError("shapes differ"))


def test_raising_trials_extends_the_study_as_if_asked_for_at_first(study_file):
    path = study_file({"epochs": 1, "domain": "recipes"}, trials=7)
    fsqa.run_study(path, ["trials=3"])
    assert outcomes(fsqa.run_study(path)) == outcomes(fsqa.run_study(path, ["name=at-once"]))


def test_a_new_domain_is_added_without_training_the_others(study_file, home):
    shutil.copytree(SAMPLE / "train", "train", ignore=lambda *_: ["recipes.json"])
    path = study_file({"train": "train", "epochs": 1}, for_each="domain", trials=1, compose=True)
    before = fsqa.run_study(path)["trials"]
    shutil.copy(SAMPLE / "train/recipes.json", "train")
    results = fsqa.run_study(path)
    assert results["trials"][:2] == before
    assert "dev/recipes/f1" in results["scores"]


@pytest.mark.parametrize(
    ("override", "difference"),
    [
        ("params.epochs=1", "params.epochs: was 0, is now 1"),
        ("constraints={size_mb: {max: 9}}", "constraints: was None"),
        ("objective.direction=minimize", "objective: was maximize dev/f1, is now minimize dev/f1"),
        (f"params.dev={SAMPLE / 'test'}", "dev data: was"),
        ("for_each=domain", "for_each"),
    ],
)
def test_a_changed_study_is_refused_with_the_difference(study_file, override, difference):
    path = study_file({"epochs": 0}, trials=1)
    results = fsqa.run_study(path)
    said = refusal(fsqa.run_study, path, [override])
    assert difference in said and "--set name=" in said
    assert fsqa.show_study("s") == results


def test_pinning_a_listed_parameter_is_a_change(study_file):
    path = study_file({"epochs": 0}, search={}, configurations=[{"lr": 0.01}])
    fsqa.run_study(path)
    assert "params.lr" in refusal(fsqa.run_study, path, ["params.lr=0.5"])


def test_an_epoch_that_comes_out_otherwise_after_a_resume_is_logged_again(home):
    run = Run.start(store.experiment_id("e"), "r", {})
    for f1 in (10.0, 10.0, 20.0):
        dev = Evaluation({"f1": f1}, [{"f1": f1}])
        EpochLogger(Run(run.id), Training())(
            EpochReport(1, dev.named("dev") | {"train/loss": 1}, dev)
        )
    assert [point.value for point in store.client().get_metric_history(run.id, "dev/f1")] == [
        10,
        20,
    ]
    assert run.read_table(epoch_scores(1)) == [{"f1": 20}]


def test_moved_data_is_the_same_data(study_file):
    path = study_file({"epochs": 0}, trials=1)
    results = fsqa.run_study(path)
    assert fsqa.run_study(path, [f"params.dev={shutil.copytree(SAMPLE / 'dev', 'dev')}"]) == results


def test_a_failure_stays_in_its_trial_and_three_in_a_row_stop_the_study(study_file):
    rates = [1e30, 0.01, 2e30, 3e30, 4e30, 0.02]
    path = study_file({"domain": "recipes"}, search={"lr": rates}, sampler="grid", trials=6)
    with pytest.raises(fsqa.FsqaError, match="3 failed trials in a row: training diverged"):
        fsqa.run_study(path)
    trials = fsqa.show_study("s")["trials"]
    assert [trial["state"] for trial in trials] == ["FAIL", "COMPLETE", "FAIL", "FAIL", "FAIL"]
    run = Run(trials[0]["run_id"])
    assert (run.status, run.tags["fsqa.cause"]) == ("FAILED", trials[0]["cause"])
    assert "all #0 failed: training diverged: task_loss is nan" in cli("study", "show", "s").stdout


@pytest.mark.parametrize(
    ("room", "error"),
    [
        (200, torch.OutOfMemoryError("CUDA out of memory")),
        (200, RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)")),
        (10, torch.OutOfMemoryError("CUDA out of memory")),
    ],
)
def test_out_of_device_memory_retries_with_smaller_micro_batches(
    tiny_base, monkeypatch, room, error
):
    real, failed = PackedEncoder.top, []

    def top(encoder, hidden, *rest):
        if len(hidden) > room:
            failed.append(len(hidden))
            raise error
        return real(encoder, hidden, *rest)

    expected, _ = curve(tiny_base(), 0, epochs=2)
    base = tiny_base()
    monkeypatch.setattr(PackedEncoder, "top", top)
    if room == 10:
        with pytest.raises(torch.OutOfMemoryError):
            curve(base, 0)
        return
    found, _ = curve(base, 0, epochs=2)
    assert found[1:] == [pytest.approx(point, rel=1e-4) for point in expected[1:]]
    assert len(set(failed)) == len(failed) > 0
    failed.clear()
    curve(base, 0, epochs=2)
    assert not failed


@pytest.mark.parametrize(("sampler", "pruner"), [("tpe", "hyperband"), ("random", "none")])
def test_no_configuration_is_trained_twice(study_file, sampler, pruner):
    search = {"lr": [0.01, 0.02], "batch_size": {"low": 20, "high": 50, "step": 10}}
    settings = {"search": search, "sampler": sampler, "pruner": pruner, "trials": 99}
    trials = fsqa.run_study(study_file({"domain": "recipes"}, **settings))["trials"]
    assert len({json.dumps(trial["params"]) for trial in trials}) == len(trials) == 8


def test_a_timeout_still_leaves_each_domain_a_trial(study_file):
    path = study_file({"epochs": 0}, for_each="domain", trials=50, timeout="0.001s")
    assert len(fsqa.run_study(path)["trials"]) == 3


def test_a_dry_run_shows_the_plan_and_makes_nothing(study_file, monkeypatch, home):
    monkeypatch.setenv("FSQA_HOME", str(home / "new"))
    plan = fsqa.run_study(study_file(for_each="domain", repeats=2), dry_run=True)
    assert plan["searches"]["parcels"] == {"train": 48, "dev": 32}
    assert (plan["runs"], plan["search"]) == (12, {"lr": "0.001 to 0.03, log"})
    assert not (home / "new").exists()
