"""Whole studies, against the usual stack with all layers training and with fsqa's frozen."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import optuna

from benchmarks.measure import Measured, call, run, trials_per_minute
from fsqa.data.questions import read_questions
from fsqa.data.writers import squad_document
from fsqa.params.types import DISTILBERT_READER

RATES = 1e-5, 5e-4
BASELINES = {"the usual stack": False, "the usual stack, with the same layers frozen": True}


def ours(train, dev, trials, epochs, *, seed=0, workers=1, pruner="auto"):
    params = {"train": str(train), "dev": str(dev), "epochs": epochs, "model": DISTILBERT_READER}
    search = {"lr": {"low": RATES[0], "high": RATES[1], "log": True}}
    settings = {"params": params | {"seed": seed}, "search": search, "seed": seed}
    with TemporaryDirectory() as folder:
        Path(folder, "s.yaml").write_text(
            json.dumps(settings | {"trials": trials, "pruner": pruner})
        )
        command = ["study", "run", "s.yaml", "--json", "--workers", workers]
        done = run("-m", "fsqa", *command, folder=folder)
        study = optuna.load_study(study_name="s", storage=f"sqlite:///{folder}/.fsqa/optuna.db")
        done.facts["rate"] = trials_per_minute(study)
    return done


def compared(title, train, dev, trials, epochs):
    """fsqa's side is the median of three seeds."""
    runs = [ours(train, dev, trials, epochs, seed=seed) for seed in range(3)]
    typical = sorted(runs, key=lambda one: one.seconds)[1]
    scores = ", ".join(f"{one.facts['best']['all']['value']:.1f}" for one in runs)
    for name, frozen in BASELINES.items():
        theirs = call("usual_stack.study", train, dev, trials, epochs, RATES, frozen)
        said = "best F1 {}, and {f1:.1f} in {epochs} epochs".format(scores, **theirs.facts)
        yield f"{title}, against {name}", typical, theirs, said


def on_long_passages(path):
    """The first 64 questions train, and the last 64 are dev."""
    examples = read_questions(str(path)).examples
    with TemporaryDirectory() as folder:
        train, dev = Path(folder, "train.json"), Path(folder, "dev.json")
        train.write_text(json.dumps(squad_document(examples[:64])))
        dev.write_text(json.dumps(squad_document(examples[-64:])))
        yield from compared("4 trials of 2 epochs on long passages", train, dev, 4, 2)


def sustained(train, dev, workers):
    """The time that one more trial adds, with nothing pruned on either side."""

    def per_trial(side):
        return Measured(60 / side.facts["rate"], side.peak_bytes), f"{side.facts['rate']:.0f}"

    baselines = {
        name: per_trial(call("usual_stack.study", train, dev, 15, 4, RATES, frozen, False))
        for name, frozen in BASELINES.items()
    }
    for count in workers:
        mine, rate = per_trial(ours(train, dev, 15 * count, 4, workers=count, pruner="none"))
        for name, (theirs, their_rate) in baselines.items():
            title = f"One more trial with --workers {count}, against {name}"
            yield title, mine, theirs, f"{rate} and {their_rate} trials a minute"
