"""python -m benchmarks.draws DATA OUT

Few-shot draws from two domains outside RobustQA, as OUT/oodomain_train and OUT/oodomain_val.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from fsqa.data.questions import read_questions
from fsqa.data.squad import squad_document

# Each domain's file, and its questions in train and in val.
SOURCES = {"newsqa": ("mrqa/NewsQA.jsonl.gz", 100, 160), "covid": ("other/covid-qa.json", 60, 80)}
# Leaves out COVID-QA's longer papers, which take two cores hours.
CHARACTERS = 16_000


def draw(path, sizes, seed):
    """The two sides share no passage."""
    examples = [e for e in read_questions(str(path)).examples if e.spans]
    rng = np.random.default_rng(seed)
    passages = list(dict.fromkeys(e.context for e in examples if len(e.context) < CHARACTERS))
    rng.shuffle(passages)
    for side, size in enumerate(sizes):
        own = set(passages[side::2])
        pool = [e for e in examples if e.context in own]
        yield [pool[at] for at in sorted(rng.permutation(len(pool))[:size])]


if __name__ == "__main__":
    data, out = map(Path, sys.argv[1:])
    for domain, (file, *sizes) in SOURCES.items():
        for split, examples in zip(("train", "val"), draw(data / file, sizes, 0), strict=True):
            (folder := out / f"oodomain_{split}").mkdir(parents=True, exist_ok=True)
            document = squad_document([replace(e, domain=domain) for e in examples])
            (folder / f"{domain}.json").write_text(json.dumps(document))
