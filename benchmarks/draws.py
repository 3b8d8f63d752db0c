"""python -m benchmarks.draws DATA OUT

Few-shot draws from two domains outside RobustQA, as OUT/oodomain_train and OUT/oodomain_val,
and a larger OUT/oodomain_test from NewsQA.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from fsqa.data.questions import read_questions
from fsqa.data.writers import squad_document

# Each domain's file, and its questions in train, in val and in test.
SOURCES = {
    "newsqa": ("mrqa/NewsQA.jsonl.gz", 100, 160, 600),
    "covid": ("other/covid-qa.json", 60, 80),
}
# Leaves out COVID-QA's longer papers, which take two cores hours.
CHARACTERS = 16_000


def draw(path, sizes, seed):
    """No two splits share a passage. Test takes those that train and val did not draw."""
    examples = [e for e in read_questions(str(path)).examples if e.spans]
    rng = np.random.default_rng(seed)
    passages = list(dict.fromkeys(e.context for e in examples if len(e.context) < CHARACTERS))
    rng.shuffle(passages)
    unused = set(passages)
    for size, own in zip(sizes, (set(passages[::2]), set(passages[1::2]), unused), strict=False):
        pool = [e for e in examples if e.context in own]
        drawn = [pool[at] for at in sorted(rng.permutation(len(pool))[:size])]
        unused -= {e.context for e in drawn}
        yield drawn


if __name__ == "__main__":
    data, out = map(Path, sys.argv[1:])
    for domain, (file, *sizes) in SOURCES.items():
        drawn = draw(data / file, sizes, 0)
        for split, examples in zip(("train", "val", "test"), drawn, strict=False):
            (folder := out / f"oodomain_{split}").mkdir(parents=True, exist_ok=True)
            document = squad_document([replace(e, domain=domain) for e in examples])
            (folder / f"{domain}.json").write_text(json.dumps(document))
