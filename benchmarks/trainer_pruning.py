"""python -m benchmarks.trainer_pruning WORKSPACE FILE...

Records a dozen whole learning curves of train-expert on each file of questions, and replays them in
many orders under each pruning rule. A WORKSPACE that has the curves is only replayed.
"""

import os
import sys
from pathlib import Path

import numpy as np
import optuna
from optuna.trial import TrialState, create_trial

import fsqa
from fsqa.study.pruning import make_pruner
from fsqa.study.results import open_study, searches_of
from fsqa.study.sampling import scratch_study

ORDERS = 200
RULES = {
    "`none`": make_pruner("none", fine_tuning=True),
    "Optuna's default": optuna.pruners.MedianPruner(),
    "`auto`, as for a trainer": make_pruner("auto", fine_tuning=True),
    "`auto`, as for your own code": make_pruner("auto", fine_tuning=False),
}


def recorded(files):
    params = {"train": [*map(str, files)], "epochs": 4, "precision": "bf16"}
    rates = [float(f"{rate:.2g}") for rate in np.geomspace(2e-5, 1e-3, 12)]
    study = {"name": "curves", "params": params, "for_each": "domain", "search": {"lr": rates}}
    fsqa.run_study(study | {"sampler": "grid", "pruner": "none", "keep": 1})
    return {name: s.trials for name, s in searches_of(*open_study("curves", None)).items()}


def replayed(rule, trials):
    """The epochs trained, and the best score of the trials that ran to their end."""
    shown, epochs = [], 0
    study = scratch_study(shown, ["maximize"])
    for whole in trials:
        shown.append(trial := create_trial(state=TrialState.RUNNING, user_attrs=whole.user_attrs))
        for step, value in sorted(whole.intermediate_values.items()):
            trial.intermediate_values[step], epochs = value, epochs + 1
            if step < whole.last_step and rule.prune(study, trial):
                trial.state = TrialState.PRUNED
                break
        else:
            trial.state, trial.value = TrialState.COMPLETE, whole.value
    return epochs, max(trial.value for trial in shown if trial.state == TrialState.COMPLETE)


def main(workspace, *files):
    files = [Path(file).absolute() for file in files]
    Path(workspace).mkdir(exist_ok=True)
    os.chdir(workspace)
    curves = recorded(files)
    print(f"| rule | {' | '.join(curves)} |\n" + "| --- " * (len(curves) + 1) + "|")
    for name, rule in RULES.items():
        rng, cells = np.random.default_rng(0), []
        for trials in curves.values():
            orders = ([trials[at] for at in rng.permutation(len(trials))] for _ in range(ORDERS))
            cells.append(
                "{:.0f} epochs, {:.1f}".format(*np.mean([replayed(rule, o) for o in orders], 0))
            )
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    fsqa.tune_process()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    main(*sys.argv[1:])
