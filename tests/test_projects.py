import json
import shlex
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from conftest import cli, eventually, is_gone, refusal, started

import fsqa
from fsqa.study.plan import plan_study
from fsqa.study.storage import storage_url
from fsqa.tracking.runs import Run, all_runs

MLPROJECT = """
name: toy
entry_points:
  main:
    parameters:
      x: float
      steps: {type: float, default: 3}
      note: {type: string, default: plain}
    command: python toy.py {x} {steps} {note}
"""
TOY = """
import os, sys, time
import mlflow

x, steps, note = float(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
print("note:", note)
if x < 0:
    raise ValueError("x is negative")
with mlflow.start_run():
    mlflow.log_param("x", x)
    mlflow.set_tag("pid", os.getpid())
    for step in range(steps):
        mlflow.log_metric("error", x / (step + 1), step)
        if x > 50 and step == 2:
            time.sleep(100)
"""


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    return subprocess.check_output(["git", "-C", folder, *identity, *arguments], text=True).strip()


def toy_project(folder):
    folder.mkdir()
    (folder / "MLproject").write_text(MLPROJECT)
    (folder / "toy.py").write_text(TOY)
    git(folder, "init", "--quiet")
    git(folder, "add", ".")
    git(folder, "commit", "--quiet", "-m", "Add the toy")
    return folder


@pytest.fixture
def toy(home):
    return toy_project(home / "toy")


def toy_study(values, **settings):
    study = {"name": "t", "project": "toy", "search": {"x": values}, "sampler": "grid"}
    study["objective"] = {"metric": "error", "direction": "minimize"}
    Path("t.yaml").write_text(json.dumps(study | settings))
    return "t.yaml"


@pytest.mark.slow
def test_a_project_from_a_git_url_is_swept_and_a_trial_pruned(toy):
    cli("project", "register", toy.as_uri())
    path = toy_study([3.0, 1.0, -1.0, 2.0, 4.0, 5.0, 99.0], params={"steps": 5})
    results = json.loads(cli("study", "run", path, "--json").stdout)
    trials = results["trials"]
    assert [t["state"] for t in trials] == [*["COMPLETE"] * 2, "FAIL", *["COMPLETE"] * 3, "PRUNED"]
    assert "ValueError: x is negative" in trials[2]["cause"]
    assert results["best"]["all"]["value"] == pytest.approx(1 / 5)
    pruned = Run(trials[-1]["run_id"])
    assert pruned.status == "KILLED"
    assert pruned.tags["mlflow.source.git.commit"] == git(toy, "rev-parse", "HEAD")
    pid = int(pruned.tags["pid"])
    assert not psutil.pid_exists(pid) or is_gone(psutil.Process(pid))


@pytest.mark.slow
@pytest.mark.parametrize("sign", [signal.SIGTERM, signal.SIGKILL])
def test_no_child_is_orphaned(toy, sign):
    fsqa.register_project(str(toy))
    with started("study", "run", toy_study([99.0])) as process:
        eventually(lambda: any("pid" in run.data.tags for run in all_runs()))
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(sign)
        assert len(children) >= 2
        eventually(lambda: all(map(is_gone, children)), 20)


@pytest.mark.slow
def test_a_checkout_is_pinned_and_never_altered(toy, caplog):
    first = git(toy, "rev-parse", "HEAD")
    (toy / "toy.py").write_text("raise SystemExit(1)")
    git(toy, "commit", "--quiet", "-am", "Break it")
    (toy / "toy.py").write_text("# not committed")
    before = {path: path.read_bytes() for path in toy.rglob("*") if path.is_file()}

    assert fsqa.register_project("toy")["commit"] == git(toy, "rev-parse", "HEAD")
    assert "uncommitted changes" in caplog.text
    assert fsqa.register_project("toy", version="HEAD~1")["commit"] == first
    Path("mlflow.py").write_text("raise SystemExit('this is not the library')")
    note = "a b; $(touch hacked) 'c'"
    result = fsqa.run_project("toy", "main", {"x": "0.00002", "note": note})
    assert result["params"] == {"x": 2e-5, "steps": 3, "note": note}
    assert result["metrics"]["error"] == pytest.approx(2e-5 / 3)
    with Run(result["run_id"]).fetching("output.log") as output:
        assert f"note: {note}\n" in output.read_text()
    assert {path: path.read_bytes() for path in toy.rglob("*") if path.is_file()} == before

    assert f"note={note}" in shlex.split(fsqa.show_run(result["run_id"])["command"])
    fsqa.remove_project("toy")
    assert [item.why for item in fsqa.find_garbage()] == ["no project or run uses this checkout"]
    for item in fsqa.find_garbage():
        item.delete()
    assert not fsqa.reproduce_run(result["run_id"])["differences"]


def test_the_catalog(toy, home):
    (plain := home / "plain").mkdir()
    (plain / "MLproject").write_text(MLPROJECT)
    assert fsqa.register_project("plain", "other")["commit"] is None
    fsqa.register_project(str(toy))
    assert [project["name"] for project in fsqa.list_projects()] == ["fsqa", "other", "toy"]
    assert fsqa.show_project("toy")["entry_points"]["main"]["steps"] == {
        "type": "float",
        "default": 3,
    }
    assert "lr" in fsqa.show_project("fsqa")["entry_points"]["train-smart"]
    assert "another --name" in refusal(fsqa.register_project, "plain")
    assert "cannot be removed" in refusal(fsqa.remove_project, "fsqa")
    assert "no MLproject" in refusal(fsqa.register_project, ".")
    assert "not a folder" in refusal(fsqa.register_project, "nowhere")
    assert "git" in refusal(fsqa.register_project, toy.as_uri(), version="no-such-tag")
    assert "did you mean 'toy'" in refusal(fsqa.show_project, "toys")


def test_a_project_in_a_subfolder(toy):
    (toy / "inner").mkdir()
    (toy / "MLproject").rename(toy / "inner/MLproject")
    git(toy, "add", ".")
    git(toy, "commit", "--quiet", "-m", "Move it")
    for name, uri in {"a": f"{toy.as_uri()}#inner", "b": "toy/inner"}.items():
        assert (Path(fsqa.register_project(uri, name)["path"]) / "MLproject").is_file()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("params.step=2", "params.step: there is no 'step'; did you mean 'steps'?"),
        ("search.x=[fast]", "search.x: must be a number, not 'fast'"),
        ("search.x=", "params.x: has no default"),
        ("entry_point=train", "there is no 'train'"),
        ("objective.metric=", "name the metric"),
        ("objective.direction=", "say whether to maximize or minimize error"),
        ("params.note=postgresql://me:hush@db", "postgresql://me:***@db holds a secret"),
        ("compose=true", "only fsqa's own"),
    ],
)
def test_a_projects_parameters_are_checked_first(toy, override, message):
    fsqa.register_project("toy")
    assert message in refusal(fsqa.run_study, toy_study([1]), [override])
    assert not all_runs()


def plain_project(home, script):
    """One that is not under git. The script has `x`, and `log(*errors)`."""
    (folder := home / "toy").mkdir()
    (folder / "MLproject").write_text(MLPROJECT)
    opening = """
import pathlib, sys, time, mlflow
x = float(sys.argv[1])
def log(*errors):
    for step, error in enumerate(errors):
        mlflow.log_metric("error", error, step)
"""
    (folder / "toy.py").write_text(opening + script)
    fsqa.register_project("toy")
    return folder


@pytest.mark.slow
def test_a_project_is_ranked_by_its_last_step_unless_the_study_says_best(home):
    plain_project(home, "log(9, 1 / x, x)")
    assert fsqa.run_study(toy_study([1, 2]))["best"]["all"]["params"] == {"x": 1}
    best = fsqa.run_study("t.yaml", ["name=other", "objective.at=best", "search.x=[2]"])["best"]
    assert best["all"]["value"] == 0.5


@pytest.mark.slow
def test_a_trial_that_has_run_to_its_end_is_not_pruned(home):
    plain_project(home, "log(x, x, x, x, 1 / x)\ntime.sleep(3 * (x > 5))")
    results = fsqa.run_study(toy_study([1, 2, 3, 4, 5, 6]))
    assert [trial["state"] for trial in results["trials"]] == ["COMPLETE"] * 6
    assert results["best"]["all"]["params"] == {"x": 6}


@pytest.mark.slow
def test_every_trial_runs_the_code_that_the_study_began_with(home):
    Path("data.txt").write_text("10")
    edit = f"pathlib.Path({str(home / 'toy/toy.py')!r}).write_text('raise SystemExit(1)')"
    plain_project(home, f"log(x * int(pathlib.Path('../data.txt').read_text()))\n{edit}")
    assert [trial["value"] for trial in fsqa.run_study(toy_study([1, 2]))["trials"]] == [10, 20]
    assert "project version" in refusal(fsqa.run_study, "t.yaml")
    assert not fsqa.find_garbage()


@pytest.mark.slow
def test_outputs_reach_the_projects_folder_and_later_files_reach_its_trials(home):
    script = "pathlib.Path('out').mkdir(exist_ok=True)\n"
    script += "pathlib.Path('out/model.txt').write_text(str(x))\n"
    folder = plain_project(home, script + "log(x * int(pathlib.Path('data.txt').read_text()))")
    with pytest.raises(fsqa.FsqaError, match=r"data\.txt"):
        fsqa.run_study(toy_study([1, 2], trials=1))
    (folder / "data.txt").write_text("10")
    assert fsqa.run_study("t.yaml", ["trials=2"])["best"]["all"]["value"] == 20
    assert float((folder / "out/model.txt").read_text()) == 2


def test_a_projects_own_words_are_not_taken_for_an_outage(home):
    plain_project(home, "raise SystemExit('File too large')")
    with pytest.raises(fsqa.FsqaError, match="no trial of t completed"):
        fsqa.run_study(toy_study([1]))
    assert fsqa.show_study("t")["trials"][0]["state"] == "FAIL"


def written_study(home, choices, command="echo {word}"):
    (folder := home / "echo").mkdir(exist_ok=True)
    (folder / "MLproject").write_text(
        "name: 7\nname: 8\nentry_points:\n  main:\n    parameters:\n"
        "      word: {default: [64, 32]}\n      day: {default: 2026-01-02}\n"
        f"    command: {command}"
    )
    Path("w.yaml").write_text(
        f"project: echo\nsearch: {{word: {choices}}}\nsampler: grid\n"
        "objective: {metric: error, direction: minimize}"
    )
    return "w.yaml"


def test_a_choice_reaches_a_project_as_it_was_written(home):
    words = [
        "on",
        "no",
        "010",
        "1.10",
        "12:30",
        "1e-5",
        "1_000",
        "true",
        "1",
        "1.0",
        "null",
        "[64, 32]",
    ]
    plan = plan_study(written_study(home, f"[{', '.join(words)}]"), [], None, storage_url())
    assert [str(config["word"]) for config in plan.space.grid()] == words
    assert fsqa.register_project("echo")["entry_points"]["main"]["word"]["default"] == [64, 32]


def test_a_failed_trials_cause_is_the_whole_exception(home):
    path = written_study(home, "[a]", "python fail.py")
    Path("echo/fail.py").write_text("raise ValueError('the first line\\n\\n  and the last')")
    with pytest.raises(
        fsqa.FsqaError, match=r"failed: ValueError: the first line\n\n  and the last$"
    ):
        fsqa.run_study(path)
