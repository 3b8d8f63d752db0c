"""python -m benchmarks.few_labels DATA WORKSPACE [DRAW...]

Runs `fsqa fit` on 100 labels of each task, and scores it on the task's whole dev file beside a
linear model on all-mpnet-base-v2's embeddings. Finished fits in WORKSPACE are only scored.
"""

import json
import os
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegressionCV
from transformers import AutoModel, AutoTokenizer

import fsqa
from fsqa.data.texts import load_split
from fsqa.engine.pretrained import from_hub
from fsqa.params.tasks import TaskSpec

SST = {"kind": "classification", "text": "sentence", "label": "sentiment"}
SST |= {"train": "minbert/ids-sst-train.csv", "dev": "minbert/ids-sst-dev.csv"}
STS = {"kind": "regression", "text": ["sentence1", "sentence2"], "label": "score"}
STS |= {"train": "glue/STS-B/train.tsv", "dev": "glue/STS-B/dev.tsv"}
TASKS = {"sst5": SST, "sst2": SST, "stsb": STS}
POLARITY = {0: "negative", 1: "negative", 3: "positive", 4: "positive"}


def table(data, task, use):
    examples = load_split(task, TaskSpec.parse(TASKS[task], Path(data)), use).examples
    rows = pd.DataFrame([e.texts for e in examples]).rename(columns={0: "text", 1: "text_pair"})
    rows["label"] = [POLARITY.get(e.label) if task == "sst2" else e.label for e in examples]
    return rows.dropna()


@cache
def encoder():
    folder = from_hub("sentence-transformers/all-mpnet-base-v2").folder
    return AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)


@torch.no_grad()
def embedded(texts, known={}):  # noqa: B006
    tokenizer, model = encoder()
    new = sorted(set(texts) - known.keys(), key=len)
    for at in range(0, len(new), 32):
        inputs = tokenizer(new[at : at + 32], padding=True, return_tensors="pt")
        sums = (model(**inputs).last_hidden_state * inputs.attention_mask[..., None]).sum(1)
        known.update(zip(new[at : at + 32], torch.nn.functional.normalize(sums), strict=False))
    return np.stack([known[text] for text in texts])


def baseline(train, test):
    """Logistic regression with a cross-validated penalty, or for similarity the cosine itself.

    With a hundred labels, a regression on both embeddings does worse than their cosine.
    """
    if "text_pair" in test:
        cosines = (embedded(test.text) * embedded(test.text_pair)).sum(1)
        return np.corrcoef(cosines, test.label)[0, 1]
    model = LogisticRegressionCV(
        alphas=np.logspace(1, -3, 5), cv=3, scoring="accuracy", l1_ratios=[0]
    )
    return model.fit(embedded(train.text), train.label).score(embedded(test.text), test.label)


def fit(name, train):
    if not (record := Path(f"{name}.json")).exists():
        train.to_csv(f"{name}.csv", index=False)
        command, started = (
            [sys.executable, "-m", "fsqa", "fit", f"{name}.csv", "--json"],
            time.time(),
        )
        done = subprocess.run(command, stdout=subprocess.PIPE, check=True)
        record.write_text(json.dumps(json.loads(done.stdout) | {"seconds": time.time() - started}))
    return json.loads(record.read_text())


def main(data, workspace, *draws):
    data = Path(data).absolute()
    Path(workspace).mkdir(exist_ok=True)
    os.chdir(workspace)
    rows = []
    for task in TASKS:
        (test := table(data, task, "dev")).to_csv(f"{task}-test.csv", index=False)
        for draw in draws or range(3):
            train = table(data, task, "train").sample(100, random_state=int(draw))
            results = fit(name := f"{task}-{draw}", train)
            tested = fsqa.evaluate(f"models:/{name}/1", f"{task}-test.csv")["metrics"]["score"]
            row = {"task": task, "fit": tested, "baseline": baseline(train, test)}
            row |= {"corrected": results["best"]["all"]["corrected"], "seconds": results["seconds"]}
            rows.append(row | {"fine-tuned": not results["base_kept"]})
            chosen = [base["model"] for base in results["screen"] if base["outcome"] == "chosen"]
            print(draw, rows[-1], *chosen, flush=True)
    print(pd.DataFrame(rows).groupby("task").mean().round(3))


if __name__ == "__main__":
    main(*sys.argv[1:])
