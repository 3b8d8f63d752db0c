"""Confidences, alternatives, and the file of each question's outcome."""

import csv
import json
from itertools import combinations
from pathlib import Path
from statistics import fmean

import numpy as np
import pandas as pd
import pytest
from conftest import SAMPLE, cli, close, refusal, sample, with_gaps

import fsqa
from fsqa.answering.calibration import fitted_weights, logistic

DEV = SAMPLE / "dev"


def test_a_fit_finds_the_true_weights_and_a_few_examples_do_not_throw_it():
    rng, truth, start = np.random.default_rng(0), (-1.0, 0.5, 0.3), (0, 1, 0)
    figures = rng.normal(0, 2, (4000, 2)).tolist()
    scores = [float(rng.random() < logistic(truth, x)) for x in figures]
    assert fitted_weights(figures, scores, start) == pytest.approx(truth, abs=0.1)
    assert logistic(fitted_weights([[0, 0]] * 3, [1.0] * 3, start), [0, 0]) < 0.85


def test_confidence_is_calibrated_in_each_domain(quick, composed):
    for model in (composed, fsqa.train_expert(**quick)["run_id"]):
        fsqa.evaluate(model, DEV, output="out.jsonl")
        means = pd.read_json("out.jsonl", lines=True).groupby("domain")[["f1", "confidence"]].mean()
        assert list(100 * means.confidence) == pytest.approx(list(means.f1), abs=6)


def test_a_blank_is_as_sure_as_blanks_are_right(quick):
    trained = quick | {"train": with_gaps(), "dev": with_gaps("dev"), "train_layers": "all"}
    fsqa.evaluate(fsqa.train_expert(**trained)["run_id"], with_gaps("dev"), output="out.json")
    blanks = [row for row in json.loads(Path("out.json").read_text()) if not row["answer"]]
    sure, right = (fmean(row[name] for row in blanks) for name in ("confidence", "f1"))
    assert 100 * sure == pytest.approx(right, abs=10)


@pytest.mark.parametrize("gate", ["domain", "learned"])
def test_alternatives_are_distinct_and_unsure_answers_are_withheld(composed, gate):
    model = fsqa.load_model(composed, gate)
    asked = [*sample("dev"), fsqa.Example("", " ".join(e.context for e in sample("dev")[::32]))]
    plain, ranked = model.predict(asked), model.predict(asked, top_k=3)
    for example, row in zip(asked, ranked, strict=True):
        spans = [row, *row.pop("alternatives")]
        assert all(example.context[one["start"] : one["end"]] == one["answer"] for one in spans)
        assert 1 < len({one["answer"].lower() for one in spans}) == len(spans) <= 3
        assert all(
            a["end"] <= b["start"] or b["end"] <= a["start"] for a, b in combinations(spans, 2)
        )
    assert ranked == close(plain)
    least = float(np.median([row["confidence"] for row in plain]))
    for row, kept in zip(plain, model.predict(asked, min_confidence=least), strict=True):
        blank = {"answer": "", "start": 0, "end": 0}
        assert kept == (row if row["confidence"] >= least else row | blank)
    assert "from 0 to 1" in refusal(model.predict, asked, min_confidence=80)


def test_evaluate_writes_each_question_and_shows_what_a_threshold_buys(composed):
    said = cli("evaluate", composed, "--data", DEV, "--output", "out.csv").stdout
    assert "percent answered" in said
    with Path("out.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    golds = [(e.question, list(e.answers)) for e in sample("dev")]
    assert [(row["question"], json.loads(row["answers"])) for row in rows] == golds
    for line in fsqa.evaluate(composed, DEV, output="out.csv")["thresholds"]:
        kept = [float(r["f1"]) for r in rows if float(r["confidence"]) >= line["min_confidence"]]
        assert (line["answered"], line["f1"]) == pytest.approx((100 * len(kept) / 96, fmean(kept)))
    pd.read_csv("out.csv").assign(notes="mine").to_csv("out.csv", index=False)
    assert "not an earlier output" in refusal(fsqa.evaluate, composed, DEV, output="out.csv")


def test_a_classifier_reads_a_plain_table_and_is_calibrated(multitask):
    run = fsqa.train_smart(**multitask)["run_id"]
    assert "choose from topic, match" in refusal(fsqa.evaluate, run, "match-dev.csv")
    plain = fsqa.evaluate(run, "match-dev.csv", task="match", output="out.csv")
    whole = fsqa.evaluate(run, "tasks.yaml")["metrics"]
    assert plain["metrics"]["match/accuracy"] == whole["match/accuracy"]
    everything = plain["thresholds"][0]
    assert everything["confidence"] == pytest.approx(everything["accuracy"], abs=0.05)

    one = {"topic": {"kind": "classification", "train": pd.read_csv("topic-train.csv")}}
    model = fsqa.load_model(fsqa.train_smart(**multitask | {"tasks": one})["run_id"])
    texts = pd.DataFrame({"Body": [e.context for e in sample("test")[::30]]})
    rows = model.predict(texts, columns="text=Body", top_k=3)
    assert rows[0]["prediction"] == model.predict(text=texts.Body[0])[0]["prediction"]
    for row in rows:
        assert sum(one["confidence"] for one in (row, *row["alternatives"])) == pytest.approx(
            1, 0.1
        )
    assert model.predict(text="x", min_confidence=1)[0]["prediction"] is None
    assert "has no 'text'" in refusal(model.predict, texts)
