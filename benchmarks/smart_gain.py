"""python -m benchmarks.smart_gain DATA WORKSPACE TASK:LABELS...

Does SMART help with few labels? The shipped study `smart` searches its settings, and as many
trials search only the rate of plain training. Each winner is then trained with three new seeds,
and scored on the task's dev file, which chose nothing. WORKSPACE keeps the finished work.
"""

import os
import sys
from pathlib import Path
from statistics import fmean, stdev

import fsqa
from benchmarks.few_labels import TASKS, table
from fsqa.data.settings import read_settings
from fsqa.study.spec import find_study

MODEL = "distilbert/distilbert-base-uncased"
DEV, TRIALS, EPOCHS = 200, 8, 3
RATES = {"low": 3e-5, "high": 1e-3, "log": True}


def drawn(data, task, labels):
    """The task's settings, with its train, dev and test files written here."""
    rows = table(data, task, "train").sample(DEV + labels, random_state=0)
    parts = {"train": rows[DEV:], "dev": rows[:DEV], "test": table(data, task, "dev")}
    for use, part in parts.items():
        part.to_csv(f"{task}-{labels}-{use}.csv", index=False)
    texts = [column for column in rows if column != "label"]
    files = {use: f"{task}-{labels}-{use}.csv" for use in parts}
    return {"kind": TASKS[task]["kind"], "text": texts} | files


def tested(name, params, search):
    """The best trial's settings, and their test scores. Where terms are searched, it has one."""
    study = {"name": name, "entry_point": "train-smart", "params": params, "keep": 1}
    trials = fsqa.run_study(study | {"search": search, "trials": TRIALS})["trials"]
    allowed = [
        trial
        for trial in trials
        if trial["state"] == "COMPLETE"
        and (len(search) == 1 or trial["params"]["smart_lambda"] or trial["params"]["bregman_mu"])
    ]
    best = max(allowed, key=lambda trial: trial["value"])["params"]
    runs = (
        fsqa.run_study(study | {"name": f"{name}-{seed}", "params": params | best, "seed": seed})
        for seed in (1, 2, 3)
    )
    return best, [results["scores"]["test/score"] for results in runs]


def main(data, workspace, *cells):
    data = Path(data).absolute()
    Path(workspace).mkdir(exist_ok=True)
    os.chdir(workspace)
    fsqa.tune_process()
    terms = read_settings(find_study("smart"))["search"]
    for task, labels in (cell.split(":") for cell in cells):
        params = {"model": MODEL, "tasks": {task: drawn(data, task, int(labels))}}
        params |= {"epochs": EPOCHS, "train_layers": 2}
        arms = {"plain": (params, {}), "smart": (params, terms)}
        if int(labels) <= 100:  # Where the heads' start matters most.
            arms["random-heads"] = params | {"head_start": "random"}, {}
        for arm, (fixed, search) in arms.items():
            best, scores = tested(f"{task}-{labels}-{arm}", fixed, search | {"lr": RATES})
            figure = f"{fmean(scores):.3f} ± {stdev(scores):.3f}"
            print(f"| {task} | {labels} | {arm} | {figure} | {best} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
