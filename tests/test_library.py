"""fsqa as a library: its names, and what it leaves alone in the process that imports it."""

import inspect
import json
import subprocess
import sys

import pytest
from conftest import ROOT
from test_projects import plain_project, toy_study

import fsqa
from fsqa.recipes import RECIPES


@pytest.mark.parametrize("name", fsqa.__all__)
def test_each_public_name_is_listed_named_and_documented(name):
    found = getattr(fsqa, name)
    assert name in dir(fsqa) and found.__name__ == name and found.__doc__
    for parameter in (
        inspect.signature(found).parameters.values() if inspect.isfunction(found) else ()
    ):
        assert parameter.kind != parameter.VAR_KEYWORD


@pytest.mark.parametrize("name", RECIPES)
def test_an_entry_points_function_has_its_parameters_as_keywords(name):
    function = getattr(fsqa, name.replace("-", "_"))
    assert list(inspect.signature(function).parameters) == list(RECIPES[name][0].model_fields)


def test_the_package_is_marked_as_typed():
    assert (ROOT / "fsqa/py.typed").exists()


HOST = """
import csv, ctypes, json, logging, os, signal, sys, warnings
os.environ["MLFLOW_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
import mlflow, optuna, sklearn.linear_model, torch
import transformers.models.distilbert.modeling_distilbert

def settings():
    levels = [logging.getLogger(name).level for name in ("", "mlflow", "optuna", "transformers")]
    state = [dict(os.environ), levels, csv.field_size_limit(), signal.getsignal(signal.SIGINT)]
    return [*state, torch.get_rng_state().tolist(), torch.get_num_threads()]

before, load = settings(), ctypes.CDLL
ctypes.CDLL = lambda name, *a, **k: load(name, *a, **k) if name else sys.exit("it opened libc")
import fsqa
fsqa.load_model(fsqa.run_study(sys.argv[1])["model"]["run_id"])
fsqa.check_data("a.csv")
assert settings() == before, [pair for pair in zip(settings(), before) if pair[0] != pair[1]]
"""


@pytest.mark.slow
def test_a_study_leaves_its_host_process_as_it_was(study_file, home):
    (home / "a.csv").write_text(f"question,context\nQ,{'long ' * 50_000}\n")
    path = study_file({"epochs": 1}, register="m")
    done = subprocess.run([sys.executable, "-c", HOST, path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert "A new study" not in done.stderr


@pytest.mark.slow
def test_a_study_of_a_project_does_without_torch(home):
    plain_project(home, "log(x)")
    script = "import fsqa, json, sys; fsqa.run_study('t.yaml'); print(json.dumps([*sys.modules]))"
    toy_study([1])
    assert "torch" not in json.loads(subprocess.check_output([sys.executable, "-c", script]))
