"""The shipped defaults, with the real models that they download."""

import os
from pathlib import Path

import pytest
from conftest import ROOT

import fsqa
from fsqa.engine.pretrained import from_hub

pytestmark = pytest.mark.slow

DATA = Path(os.environ.get("FSQA_TEST_DATA", ROOT.parent / "shared" / "data"))


def public(path):
    if not (DATA / path).exists():
        pytest.skip(f"needs {path} under the folder that FSQA_TEST_DATA names")
    return DATA / path


def test_a_model_in_the_cache_is_used_without_asking_the_hub(monkeypatch):
    name = "google/bert_uncased_L-2_H-128_A-2"
    first = from_hub(name)
    monkeypatch.delattr("huggingface_hub.HfApi.repo_info")
    assert from_hub(name) == first


def test_the_defaults_adapt_the_reader_to_relation_extraction(home):
    data = public("robustqa")
    result = fsqa.train_expert(
        train=data / "oodomain_train", dev=data / "oodomain_val", domain="relation_extraction"
    )
    base = fsqa.evaluate(result["params"]["model"], data / "oodomain_val/relation_extraction")
    assert base["metrics"]["f1"] == pytest.approx(80.2, abs=1)
    assert result["metrics"]["best/dev/f1"] >= 85
