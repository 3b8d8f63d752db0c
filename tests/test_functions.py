"""Studies of a user's own function."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import mlflow
import pytest
import requests
from conftest import answers, cli, eventually, free_port, outcomes, refusal

import fsqa
from fsqa.study.storage import storage_url
from fsqa.tracking.runs import Run, all_runs

pytestmark = pytest.mark.usefixtures("home")

ERROR = {"metric": "error", "direction": "minimize"}
SCRIPT = """
import os, signal
from helper import distance

def train(params, report):
    print("this is not a result")
    for step in range(5):
        report(step, error=distance(params["x"]) + 1 / (step + 1))
        with open("steps", "a") as steps:
            if steps.write(".") and str(steps.tell()) in os.environ.get("DIE_AT", "").split():
                os.kill(os.getpid(), signal.SIGKILL)
"""


def descend(params, report):
    for step in range(1, 4):
        report(step, error=(params["x"] - 0.3) ** 2 + 1 / step, pace=step)


def study(function=descend, **settings):
    search = {"x": {"low": 0.0, "high": 1.0}}
    return {"name": "f", "function": function, "search": search, "objective": ERROR} | settings


def script(**settings):
    Path("train.py").write_text(SCRIPT)
    Path("helper.py").write_text("def distance(x):\n    return abs(x - 0.3)\n")
    Path("f.yaml").write_text(json.dumps(study("train.py:train", **settings)))
    return "f.yaml"


def tried(results, name="x"):
    return [trial["params"].get(name) for trial in results["trials"]]


def test_every_step_is_logged_on_the_active_run_and_poor_trials_are_pruned():
    def train(params, report):
        mlflow.log_param("seen", mlflow.active_run().info.run_id)
        descend(params, report)
        return {"size": 7}

    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    results = fsqa.run_study(study(train, trials=12))
    mlflow.set_tracking_uri(None)
    assert mlflow.active_run() is None
    assert {trial["state"] for trial in results["trials"]} == {"COMPLETE", "PRUNED"}
    best = results["best"]["all"]
    run = Run(best["run_id"])
    assert run.history("pace") == {1: 1, 2: 2, 3: 3}
    assert run.history("size") == {3: 7}
    assert run.history("error")[3] == best["value"]
    assert run.fetch().data.params == {"x": str(best["params"]["x"]), "seen": run.id}
    assert [r.info.run_id for r in all_runs() if "fsqa.winner" in r.data.tags] == [run.id]
    pruned = Run(next(t["run_id"] for t in results["trials"] if t["state"] == "PRUNED"))
    assert (pruned.status, len(pruned.history("error"))) == ("KILLED", 1)
    assert fsqa.list_studies()[0]["best"] == {"all": best["value"]}
    assert fsqa.export_study("f", "f.db")["tables"]["trials"] == 12


def test_a_failure_costs_one_trial():
    def train(params, report):
        match params["x"]:
            case 1:
                raise TimeoutError("too slow\nby far")
            case 3:
                raise mlflow.MlflowException("its own fault")
            case 2:
                sys.exit(3)
            case 4:
                report(1, value=float("nan"))
            case 5:
                return "good"
            case 6:
                return None
        return params["x"]

    grid = {"search": {"x": list(range(8))}, "sampler": "grid"}
    results = fsqa.run_study(study(train, **grid, objective={"direction": "maximize"}))
    causes = [trial["cause"] for trial in results["trials"]]
    assert causes[1:3] == ["TimeoutError: too slow\nby far", "it called exit(3)"]
    assert causes[4] == "value is nan at step 1"
    assert "must be a number, not 'good'" in causes[5]
    assert "logged no finite value" in causes[6]
    assert results["best"]["all"]["value"] == 7
    assert "traceback.txt" in Run(results["trials"][1]["run_id"]).list_files()


def test_any_value_is_a_choice_and_arrives_as_written():
    Path("echo.py").write_text("def run(params, report):\n    return len(repr(params))\n")
    Path("e.yaml").write_text(
        "function: echo:run\nobjective: {direction: minimize}\ntrials: 99\nparams: {w: null}\n"
        "search: {x: [1, true, 1.0, '1', null, [64, 32], {a: 1}, no, 010, 1e-5]}"
    )
    expected = [1, True, 1.0, "1", None, [64, 32], {"a": 1}, "no", "010", 1e-5]
    results = fsqa.run_study("e.yaml")
    assert sorted(map(repr, tried(results))) == sorted(map(repr, expected))
    for trial in results["trials"]:
        assert trial["value"] == len(repr({"w": None} | trial["params"]))


def test_a_range_of_whole_numbers_gives_whole_numbers():
    search = {"x": {"low": 0, "high": 1}, "n": {"low": 1, "high": 9}, "r": {"low": 1, "high": 9.0}}
    [trial] = fsqa.run_study(study(search=search, trials=1))["trials"]
    assert [type(value) for value in trial["params"].values()] == [float, int, float]


@pytest.mark.slow
def test_kills_change_nothing_and_torch_is_never_imported(monkeypatch):
    path = script(trials=9)
    whole = fsqa.run_study(path, ["name=whole"])
    Path("steps").unlink()
    monkeypatch.setenv("DIE_AT", "7 18")
    for _ in range(2):
        cli("study", "run", path, status=-signal.SIGKILL)
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = cli("study", "run", path, "--json")
    assert outcomes(json.loads(done.stdout)) == outcomes(whole)
    assert " torch\n" not in done.stderr
    assert not fsqa.reproduce_run(whole["best"]["all"]["run_id"])["differences"]


@pytest.mark.slow
def test_workers_run_a_callable_with_its_repeats():
    offset = 0.5

    def train(params, report):
        return {"error": params["x"] + offset * params["seed"]}

    results = fsqa.run_study(study(train, trials=4, repeats=2), workers=2)
    assert [t["values"] for t in results["trials"]] == [[x, x + 0.5] for x in tried(results)]


def test_changed_code_or_data_stops_a_study_and_warm_start_carries_its_best():
    Path("rows.csv").write_text("1")
    path = script(trials=6, pruner="none", params={"data": "rows.csv"})
    first = fsqa.run_study(path)
    Path("train.py").write_text(SCRIPT + "# A comment changes nothing.\n")
    assert outcomes(fsqa.run_study(path)) == outcomes(first)
    Path("rows.csv").write_text("2")
    assert "params.data: was" in refusal(fsqa.run_study, path)
    Path("helper.py").write_text("def distance(x):\n    return abs(x - 0.35) + 10\n")
    assert "the function's code: was" in refusal(fsqa.run_study, path)

    second = fsqa.run_study(path, ["name=g", "warm_start=f", "seed=1"])
    best = sorted(first["trials"], key=lambda trial: trial["value"])[:3]
    assert tried(second)[:3] == [trial["params"]["x"] for trial in best]
    assert second["best"]["all"]["value"] > 10
    assert "there is no 'nope'" in refusal(fsqa.run_study, path, ["name=h", "warm_start=nope"])

    compared = fsqa.compare_studies("f", "g")
    assert compared["settings"]["seed"] == [0, 1]
    assert compared["progress"]["f"][-1]["best"] == first["best"]["all"]["value"]
    assert "Progress against cost" in cli("study", "compare", "f", "g").stdout


def test_a_callable_is_fingerprinted_with_its_helpers_and_constants():
    def made(helper, scale):
        cell = f"S = {{'k': [{scale}]}}\nclass H:\n  def h(self, x): return {helper}\n"
        cell += "def f(p, r): return {'error': S['k'][0] * H().h(p['x'])}"
        exec(cell, notebook := {})
        return study(notebook["f"], trials=1)

    fsqa.run_study(made("x", 1))
    fsqa.run_study(made("x", 1))
    for changed in (made("-x", 1), made("x", 2)):
        assert "the function's code" in refusal(fsqa.run_study, changed)


def test_a_changed_search_keeps_its_trials():
    def train(params, report):
        return {"error": params["x"] + params["y"]}

    def run(search, **params):
        return fsqa.run_study(study(train, search=search, params=params, sampler="grid"))

    run({"x": [1, 2]}, y=5)
    assert tried(run({"x": [3, 2, 1]}, y=5)) == [1, 2, 3]
    assert tried(run({"x": [3, 4]}, y=5)) == [1, 2, 3, 4]
    results = run({"x": [3, 4], "y": [5, 0]})
    assert [trial["value"] for trial in results["trials"]] == [6, 7, 8, 9, 3, 4]
    assert results["changes"][0]["settings"] == {"search.x": ["[1, 2]", "[3, 2, 1]"]}
    assert [change["trials"] for change in results["changes"]] == [2, 3, 4]
    assert "params.y" in refusal(run, {"x": [3, 4]}, y=1)
    assert "objective" in refusal(
        fsqa.run_study, study(train, objective=ERROR | {"direction": "maximize"})
    )


@pytest.mark.parametrize("sampler", ["tpe", "gp"])
def test_a_sampler_learns_from_trials_of_a_narrower_range(sampler):
    def run(high, trials):
        search = {"x": {"low": 0.0, "high": high}}
        return fsqa.run_study(study(search=search, trials=trials, sampler=sampler, pruner="none"))

    first = tried(run(0.2, 6))
    later = tried(run(0.6, 14))
    assert later[:6] == first
    assert min(abs(x - 0.3) for x in later) < 0.08


def test_several_objectives_under_a_constraint():
    points = {"a": (1, 9, 0), "b": (2, 5, 0), "c": (3, 6, 0), "d": (4, 1, 0), "e": (0, 0, 99)}

    def train(params, report):
        return dict(zip(("error", "seconds", "memory"), points[params["x"]], strict=True))

    settings = {"objective": [ERROR, {"metric": "seconds", "direction": "minimize"}]}
    settings |= {"search": {"x": list(points)}, "constraints": {"memory": {"max": 50}}}
    results = fsqa.run_study(study(train, **settings))
    assert sorted(tried(results)[number] for number in results["pareto"]) == ["a", "b", "d"]
    assert [t["values"] for t in results["trials"]] == [[*points[x][:2]] for x in tried(results)]
    assert results["best"]["all"]["params"] == {"x": "a"}
    shown = cli("study", "show", "f").stdout
    assert "The Pareto set" in shown and "outside a constraint" in shown
    with pytest.raises(fsqa.FsqaError, match="met the constraints"):
        fsqa.run_study(
            study(train, **settings | {"name": "g", "constraints": {"memory": {"min": 100}}})
        )


def test_a_sampler_keeps_to_a_constraint():
    def train(params, report):
        return {"error": -params["x"], "size": params["x"]}

    results = fsqa.run_study(study(train, trials=30, constraints={"size": {"max": 0.5}}))
    assert 0.4 < results["best"]["all"]["params"]["x"] <= 0.5
    assert sum(x <= 0.6 for x in tried(results)[15:]) > 9


def test_pruning_spares_a_trial_that_is_better_in_another_objective():
    def train(params, report):
        for step in range(1, 6):
            report(step, gain=params["x"] * step, size=params["x"])

    objective = [
        {"metric": "gain", "direction": "maximize"},
        {"metric": "size", "direction": "minimize"},
    ]
    grid = {"search": {"x": list(range(9, 0, -1))}, "sampler": "grid"}
    assert fsqa.run_study(study(train, objective=objective, **grid))["pareto"] == list(range(9))


def test_a_trial_that_was_interrupted_at_its_end_is_judged_afresh(monkeypatch):
    monkeypatch.setattr("fsqa.study.trial._SAVE_SECONDS", 0)
    stops = [KeyboardInterrupt]

    def train(params, report):
        for step, value in enumerate([(1, 2, 9), (3, 4, 5)][params["x"]]):
            report(step, value=value)
        if params["x"] and stops:
            raise stops.pop()

    settings = study(
        train, search={"x": [0, 1]}, sampler="grid", objective={"direction": "maximize"}
    )
    with pytest.raises(KeyboardInterrupt):
        fsqa.run_study(settings)
    assert [trial["state"] for trial in fsqa.run_study(settings)["trials"]] == ["COMPLETE"] * 2


def test_a_function_that_only_failed_can_be_mended():
    settings = {"search": {"x": [1, 2, 3]}, "params": {"weights": {0: 1, 1: 5}}}
    with pytest.raises(fsqa.FsqaError, match="3 failed trials"):
        fsqa.run_study(study(lambda params, report: params["typo"], **settings))
    mended = study(lambda params, report: {"error": params["x"] * params["weights"][1]}, **settings)
    assert sorted(trial["value"] for trial in fsqa.run_study(mended)["trials"][3:]) == [5, 10, 15]


def test_patience():
    results = fsqa.run_study(study(lambda params, report: {"error": 1}, patience=3))
    assert len(results["trials"]) == 4


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"function": "gone.py:f"}, "no such file"),
        ({"function": "train.py:trian"}, "did you mean 'train'"),
        ({"function": "train.py"}, "expected FILE.py:NAME"),
        ({"function": "nowhere:f"}, "ModuleNotFoundError"),
        ({"function": lambda params: 0}, "(params, report)"),
        ({"objective": {"metric": "error"}}, "objective.direction"),
        ({"objective": [ERROR, {"metric": "s"}]}, "objective[1].direction"),
        ({"search": {"x": [object()]}}, "cannot be recorded"),
        ({"project": "other"}, "a study of a function has none"),
        ({"constraints": {"s": {}}}, "give min, max or both"),
    ],
)
def test_refusals(settings, cause):
    script()
    assert cause in refusal(fsqa.run_study, study(**settings))


class Unloadable(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input: list[float], params=None):
        return model_input


@pytest.mark.filterwarnings("ignore")
def test_any_logged_model_is_registered_and_promoted_by_its_objective(monkeypatch):
    def train(params, report):
        mlflow.pyfunc.log_model(name="model", python_model=Unloadable(), pip_requirements=[])
        return {"error": params["x"] + 0.1 * params.get("seed", 0)}

    def promotion(name, x, **settings):
        settings |= {"search": {"x": [x]}, "register": "m", "promote": True}
        return fsqa.run_study(study(train, name=name, **settings))["promotion"]

    monkeypatch.delattr("mlflow.pyfunc.load_model")
    assert "no champion" in promotion("a", 1.0)["summary"]
    assert not promotion("b", 2.0)["promoted"]
    weak = promotion("c", 0.9)
    assert weak["promoted"] and "weak evidence" in weak["summary"]
    assert promotion("d", 0.75, repeats=3)["objections"] == [
        "It is not clearly better than the champion."
    ]
    assert promotion("e", 0.1, repeats=3)["objective"]["gain"]["low"] > 0
    assert fsqa.rollback_model("m") == {"name": "m", "version": 3, "previous": 5}
    for name, x in (("hard", 0.2), ("easy", 0.0)):
        Path(f"{name}.csv").write_text(name)
        decision = promotion(name, x, params={"dev": f"{name}.csv"})
    assert decision["objections"] == ["It was scored on other data than the champion was."]
    assert "another library" in refusal(fsqa.load_model, "models:/m@champion")
    plain = fsqa.run_study(study(trials=1))["best"]["all"]["run_id"]
    assert "logged no model" in refusal(fsqa.register_model, plain, "m")


@pytest.mark.slow
def test_the_templates_run():
    for template in ("function", "project"):
        path = fsqa.init_study(f"my-{template}", template=template)
        assert 0 < fsqa.run_study(path, ["trials=1"])["best"]["all"]["value"] < 1


@pytest.mark.slow
def test_optuna_dashboard_opens_the_storage():
    fsqa.run_study(study(trials=4))
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = ["optuna-dashboard", storage_url(), "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command) as server:
        try:
            eventually(lambda: answers(f"{url}/api/studies"))
            [found] = requests.get(f"{url}/api/studies", timeout=30).json()["study_summaries"]
            trials = requests.get(f"{url}/api/studies/{found['study_id']}", timeout=30).json()[
                "trials"
            ]
        finally:
            server.terminate()
    assert [trial["params"][0]["name"] for trial in trials] == ["x"] * 4
    assert len(trials[0]["intermediate_values"]) == 3
