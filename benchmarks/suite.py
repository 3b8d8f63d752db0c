"""python -m benchmarks.suite DATA WORKSPACE [OPTION of `fsqa fit`...]

Runs `fsqa fit` on DATA/fewshot/labelled, and then scores each stage on DATA/fewshot/test. Nothing
is chosen on those scores. A WORKSPACE in which the fit has finished is only scored.
"""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean

import fsqa
from fsqa.study.plan import CHOSEN


def fit(labelled, options):
    if not (record := Path("fit.json")).exists():
        started = time.perf_counter()
        command = [sys.executable, "-m", "fsqa", "fit", labelled, "--name", "suite", "--json"]
        done = subprocess.run([*command, *options], stdout=subprocess.PIPE, check=True)
        costs = {
            "minutes": (time.perf_counter() - started) / 60,
            "peak_gb": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6,
        }
        record.write_text(json.dumps(json.loads(done.stdout) | costs))
    return json.loads(record.read_text())


def main(data, workspace, *options):
    labelled, test = (Path(data).absolute() / "fewshot" / split for split in ("labelled", "test"))
    Path(workspace).mkdir(exist_ok=True)
    os.chdir(workspace)
    results = fit(labelled, options)
    domains = list(results["best"])
    settings = fsqa.run_study(results["file"], dry_run=True)["params"]
    precision = settings.get("precision")

    def row(title, scores):
        cells = [f"{score:.1f}" for score in (*scores, fmean(scores))]
        print(f"| {title} | {' | '.join(cells)} |", flush=True)

    def tested(model, domain):
        return fsqa.evaluate(model, test / f"{domain}.json", precision=precision)["f1"]

    def untrained(model, domain):
        same = {"train": labelled / f"{domain}.json", "test": None, "model": model, "epochs": 0}
        return "runs:/" + fsqa.train_expert(**settings | same)["run_id"]

    print(f"{results['minutes']:.1f} minutes, {results['peak_gb']:.1f} GB at the peak\n")
    print(f"| | {' | '.join(domains)} | mean |\n" + "| --- " * (len(domains) + 2) + "|")
    row("corrected score", [results["best"][domain]["corrected"] for domain in domains])
    row("`fit`", [tested("models:/suite/1", domain) for domain in domains])
    chosen = next(base for base in results["screen"] if base["outcome"] == CHOSEN)
    for model in (chosen["model"], results["screen"][0]["model"]):
        row(f"{model}, untrained", [tested(untrained(model, d), d) for d in domains])


if __name__ == "__main__":
    main(*sys.argv[1:])
