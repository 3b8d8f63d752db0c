"""python -m benchmarks.sweeping [TRIALS]

What a study itself costs, on a function that reports ten steps and does nothing else.
"""

import json
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.measure import run

FUNCTION = """
def train(params, report):
    for step in range(10):
        report(step, error=(params["x"] - 0.3) ** 2 + params["y"] + 1 / (step + 1))
"""
BY_HAND = """
import sys, mlflow, optuna
from train import train

def objective(trial):
    params = {name: trial.suggest_float(name, 0, 1) for name in "xy"}
    errors = []

    def report(step, error):
        errors.append(error)
        mlflow.log_metric("error", error, step)
        trial.report(error, step)

    with mlflow.start_run(nested=True):
        mlflow.log_params(params)
        train(params, report)
    return errors[-1]

with mlflow.start_run():
    optuna.create_study(storage="sqlite:///optuna.db").optimize(objective, int(sys.argv[1]))
"""
# Nothing is pruned on either side, so that both log the same steps.
STUDY = {
    "function": "train.py:train",
    "search": {name: {"low": 0.0, "high": 1.0} for name in "xy"},
    "objective": {"metric": "error", "direction": "minimize"},
    "pruner": "none",
}


def prepared(folder, trials):
    files = {"train.py": FUNCTION, "by_hand.py": BY_HAND}
    for name, text in (files | {"s.yaml": json.dumps(STUDY | {"trials": trials})}).items():
        Path(folder, name).write_text(text)
    return folder


def whole_process(trials, *command):
    with TemporaryDirectory() as folder:
        return run(*command, folder=prepared(folder, trials)).seconds


def at_length(trials):
    import optuna

    with TemporaryDirectory() as folder:
        run("-m", "fsqa", "study", "run", "s.yaml", folder=prepared(folder, trials))
        study = optuna.load_study(study_name="s", storage=f"sqlite:///{folder}/.fsqa/optuna.db")
        starts = [t.datetime_start.timestamp() for t in study.trials]
        first, last = 10 * (starts[100] - starts[0]), 10 * (starts[-1] - starts[-101])
        print(f"A trial takes {first:.0f} ms in the first hundred and {last:.0f} ms in the last")
        for command in (["show"], ["report"], ["export", "--output", "s.db"]):
            took = run("-m", "fsqa", "study", *command, "s", folder=folder).seconds
            print(f"{command[0]}: {took:.1f} s")


if __name__ == "__main__":
    if sys.argv[1:]:
        at_length(int(sys.argv[1]))
    else:
        sides = ["-m", "fsqa", "study", "run", "s.yaml"], ["by_hand.py", "200"]
        rounds = [[whole_process(200, *side) for side in sides] for _ in range(3)]
        ours, theirs = map(median, zip(*rounds, strict=True))
        print(f"200 trials: fsqa {ours:.1f} s, by hand {theirs:.1f} s, {theirs / ours:.2f}x")
