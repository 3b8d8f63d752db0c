"""python -m benchmarks.decoding DATA [MODEL [DOMAIN...]]

Trains on each domain of DATA/fewshot/labelled for three epochs, and scores the base and the last
epoch on DATA/fewshot/test with each way of decoding. Nothing is chosen on those scores.
"""

import os
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import fsqa
from fsqa.answering.decoding import FLAT
from fsqa.data.splits import load_labelled
from fsqa.engine.devices import choose_runtime
from fsqa.models.cache import ModelCache
from fsqa.models.qa.lengths import answer_lengths, fitted_prior, up_to
from fsqa.params import Hardware

# Each column's title, whether it is trained, its decoder and its length prior.
WAYS = [
    ("base, likeliest", False, "likeliest", "none"),
    ("base, default", False, "expected_f1", "fitted"),
    ("trained, likeliest, `none`", True, "likeliest", "none"),
    ("trained, likeliest, `short`", True, "likeliest", "short"),
    ("trained, default", True, "expected_f1", "fitted"),
]


def scores(data, model, domain):
    train, test = (
        str(data / "fewshot" / split / f"{domain}.json") for split in ("labelled", "test")
    )
    settings = {"model": model, "epochs": 3, "keep_epoch": "last", "precision": "bf16"}
    settings["context_budget"] = "all"
    # A run needs a dev set. With the last epoch kept it decides nothing, so a short one will do.
    other = data / "robustqa/oodomain_val/relation_extraction"
    run = fsqa.train_expert(train=train, dev=other, **settings)["run_id"]
    mixture = ModelCache(0.8).mixture(run, choose_runtime(Hardware(precision="bf16")))
    [expert], examples = mixture.experts, load_labelled(test).examples
    lengths = answer_lengths(load_labelled(train).examples, mixture.base.tokenizer)
    limit = len(expert.decoding.length_prior)
    priors = {"none": up_to(FLAT, limit), "fitted": expert.decoding.length_prior}
    priors["short"] = fitted_prior(lengths, limit, short=True)
    base = mixture.base.reader.variant(expert.reader.encoder.frozen)
    for _, trained, decoder, prior in WAYS:
        decoding = replace(expert.decoding, decoder=decoder, length_prior=priors[prior])
        one = replace(expert, reader=expert.reader if trained else base, decoding=decoding)
        yield replace(mixture, fallback=one).evaluate(examples).metrics["f1"]


def main(data, model="deepset/tinyroberta-squad2", *domains):
    data, table = Path(data).absolute(), []
    print(f"| | {' | '.join(way[0] for way in WAYS)} |\n" + "| --- " * (len(WAYS) + 1) + "|")
    for domain in domains or sorted(
        path.stem for path in (data / "fewshot/labelled").glob("*.json")
    ):
        with TemporaryDirectory() as home:
            os.environ["FSQA_HOME"] = home
            table.append(list(scores(data, model, domain)))
        print(f"| {domain} | {' | '.join(f'{f1:.1f}' for f1 in table[-1])} |", flush=True)
    print(f"| mean | {' | '.join(f'{f1:.1f}' for f1 in np.mean(table, 0))} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
