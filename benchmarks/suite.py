"""python -m benchmarks.suite LABELLED TEST WORKSPACE [OPTION of `fsqa fit`...]

Runs `fsqa fit` on LABELLED, and then scores each stage on TEST. Both are folders with a file for
each domain. Nothing is chosen on TEST. A WORKSPACE in which the fit has finished is only scored.
"""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean

import pandas as pd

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


def gap_between_halves(answers):
    scores = answers.sort_values("confidence").f1.to_numpy()
    return scores[len(scores) // 2 :].mean() - scores[: len(scores) // 2].mean()


def main(labelled, test, workspace, *options):
    labelled, tests = (
        Path(labelled).absolute(),
        {f.stem: f for f in Path(test).absolute().iterdir()},
    )
    Path(workspace).mkdir(exist_ok=True)
    os.chdir(workspace)
    results = fit(labelled, options)
    domains = list(results["best"])
    settings = fsqa.run_study(results["file"], dry_run=True)["params"]

    def row(title, scores):
        cells = [f"{score:.1f}" for score in (*scores, fmean(scores))]
        print(f"| {title} | {' | '.join(cells)} |", flush=True)

    def tested(model, domain, output=None):
        precision = settings.get("precision")
        return fsqa.evaluate(model, tests[domain], precision=precision, output=output)["metrics"][
            "f1"
        ]

    def untrained(model, domain):
        if model == chosen and domain in results["base_kept"]:
            return fitted[domain]
        run = fsqa.train_expert(**settings | {"domain": domain, "model": model, "epochs": 0})
        return tested(run["run_id"], domain)

    print(f"{results['minutes']:.1f} minutes, {results['peak_gb']:.1f} GB at the peak")
    print(f"The base was kept for: {', '.join(results['base_kept'])}\n")
    print(f"| | {' | '.join(domains)} | mean |\n" + "| --- " * (len(domains) + 2) + "|")
    row("corrected score", [results["best"][domain]["corrected"] for domain in domains])
    fitted = {domain: tested("models:/suite/1", domain, f"{domain}.jsonl") for domain in domains}
    row("`fit`", list(fitted.values()))
    answers = [pd.read_json(f"{domain}.jsonl", lines=True) for domain in domains]
    row("its mean confidence", [100 * table.confidence.mean() for table in answers])
    row("F1 of its surer half, less the other's", [*map(gap_between_halves, answers)])
    pooled = pd.concat(answers)
    chosen = next(base["model"] for base in results["screen"] if base["outcome"] == CHOSEN)
    for model in dict.fromkeys([chosen, results["screen"][0]["model"]]):
        row(f"{model}, untrained", [untrained(model, domain) for domain in domains])
    print(
        f"\nOver all {len(pooled)} questions: F1 {pooled.f1.mean():.1f}, confidence "
        f"{100 * pooled.confidence.mean():.1f}, between the halves {gap_between_halves(pooled):.1f}"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
