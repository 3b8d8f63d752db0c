"""python -m benchmarks.pruning LCBENCH [tuning|held-out]

The default search against others, on YAHPO Gym's surrogate of LCBench's real learning curves.
Rules are chosen on the tasks of the `tuning` half, and reported on the other.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import optuna

from fsqa.recipes.execution import Step
from fsqa.study.pruning import Pruner
from fsqa.study.sampling import Proposer
from fsqa.study.space import build_space
from fsqa.study.spec import Spec

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

EPOCHS = range(4, 53, 4)
# In whole trainings' worth of epochs.
BUDGETS, SEEDS = (5, 20), 3
SEARCH = {
    "batch_size": {"low": 16, "high": 512, "log": True},
    "learning_rate": {"low": 1e-4, "high": 0.1, "log": True},
    "momentum": {"low": 0.1, "high": 0.99},
    "weight_decay": {"low": 1e-5, "high": 0.1},
    "num_layers": {"low": 1, "high": 5},
    "max_units": {"low": 64, "high": 1024, "log": True},
    "max_dropout": {"low": 0.0, "high": 1.0},
}


def by_optuna(curve_of, seed):
    """Yields each trial's accuracies, as far as it ran. Optuna's TPE and median pruner."""
    sampler = optuna.samplers.TPESampler(seed=seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    while trial := study.ask():
        config = {
            name: (trial.suggest_int if type(r["low"]) is int else trial.suggest_float)(name, **r)
            for name, r in SEARCH.items()
        }
        yield followed(study, trial, curve_of(config), lambda *_, trial=trial: trial.should_prune())


def by_fsqa(pruner):
    def search(curve_of, seed):
        spec = Spec.parse(
            {"name": "s", "function": "f", "search": SEARCH, "seed": seed, "pruner": pruner}
        )
        space = build_space(spec, lambda name, value, place: value, {}, lambda config: True)
        study = optuna.create_study(direction="maximize")
        proposer = Proposer(spec, space, lambda trial: trial.user_attrs["config"])
        rule = Pruner(pruner, study, fine_tuning=False)
        while True:
            config = proposer.propose(history := study.get_trials(deepcopy=False))
            (trial := study.ask()).set_user_attr("config", config)

            def prunes(step, history=history):
                return rule.should_prune(history, study.get_trials(deepcopy=False)[-1], step)

            yield followed(study, trial, curve_of(config), prunes)

    return search


def followed(study, trial, curve, prunes):
    for at, (epoch, accuracy) in enumerate(zip(EPOCHS, curve, strict=True), 1):
        trial.report(accuracy, epoch)
        if at < len(curve) and prunes(Step(epoch, accuracy)):
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
            return curve[:at]
    study.tell(trial, curve[-1])
    return curve


def best_within_budgets(trials):
    """The best final accuracy of the trials that ran to their end within each budget."""
    spent, ends = 0, []
    while spent < BUDGETS[-1] * len(EPOCHS):
        spent += len(curve := next(trials))
        ends += [(spent, curve[-1])] if len(curve) == len(EPOCHS) else []
    return [max(last for cost, last in ends if cost <= budget * len(EPOCHS)) for budget in BUDGETS]


def main(folder, half="held-out"):
    import onnxruntime

    surrogate = onnxruntime.InferenceSession(Path(folder, "model.onnx"))
    numbers = json.loads(Path(folder, "encoding.json").read_text())["OpenML_task_id"]
    tasks = json.loads(Path(folder, "config_space.json").read_text())["hyperparameters"][0][
        "choices"
    ]

    def curves(task):
        def curve_of(config):
            settings = np.array([[epoch, *config.values()] for epoch in EPOCHS], np.float32)
            inputs = {
                "x_cat": np.full((len(EPOCHS), 1), numbers[task], np.int32),
                "x_cont": settings,
            }
            return surrogate.run(None, inputs)[0][:, 1].tolist()

        return curve_of

    searches = {"Optuna's default": by_optuna} | {
        f"`{p}`": by_fsqa(p) for p in ("none", "median", "auto")
    }
    print("| search | " + " | ".join(f"after {b}" for b in BUDGETS) + " |\n| --- | --- | --- |")
    for name, search in searches.items():
        runs = [(t, int(t) + n) for t in tasks[half != "tuning" :: 2] for n in range(SEEDS)]
        means = np.mean([best_within_budgets(search(curves(t), seed)) for t, seed in runs], 0)
        print(f"| {name} | " + " | ".join(f"{mean:.1f}" for mean in means) + " |", flush=True)


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    main(*sys.argv[1:])
