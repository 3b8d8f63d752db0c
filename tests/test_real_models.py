"""The shipped defaults, with the real models that they download."""

import os
from pathlib import Path

import pytest
from conftest import DOMAINS, ROOT, SAMPLE

import fsqa

pytestmark = pytest.mark.slow

DATA = Path(os.environ.get("FSQA_TEST_DATA", ROOT.parent / "shared" / "data"))


def public(path):
    if not (DATA / path).exists():
        pytest.skip(f"needs {path} under the folder that FSQA_TEST_DATA names")
    return DATA / path


def test_the_quickstart_learns_something_in_every_domain():
    scores = fsqa.run_study("quickstart")["scores"]
    found = fsqa.evaluate("models:/quickstart@challenger", SAMPLE / "test")["metrics"]
    for domain in DOMAINS:
        assert found[f"{domain}/f1"] == scores[f"test/{domain}/f1"]
        assert found[f"{domain}/f1"] > scores[f"base/test/{domain}/f1"] + 10


def test_the_defaults_adapt_the_reader_to_relation_extraction(home):
    data = public("robustqa")
    result = fsqa.train_expert(
        train=data / "oodomain_train", dev=data / "oodomain_val", domain="relation_extraction"
    )
    base = fsqa.evaluate(result["params"]["model"], data / "oodomain_val/relation_extraction")
    assert base["metrics"]["f1"] == pytest.approx(75.19, abs=0.8)
    assert result["metrics"]["best/dev/f1"] >= 83
