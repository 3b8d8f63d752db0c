"""Tiny models and data, built on the spot, and a fresh store for each test."""

import csv
import gc
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import requests
import torch
import transformers
from hypothesis import settings
from tokenizers import ByteLevelBPETokenizer

import fsqa
from fsqa.data.examples import Example
from fsqa.data.questions import read_questions
from fsqa.engine.devices import Runtime
from fsqa.engine.pretrained import from_folder
from fsqa.models.qa.reader import load_base
from fsqa.study.spec import SHIPPED
from fsqa.study.storage import Storage
from fsqa.tracking import store
from fsqa.tracking.sqlite import create_database

gc.set_threshold(50_000)  # As the command line does.
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent
SAMPLE = SHIPPED / "quickstart"
CPU = Runtime(torch.device("cpu"))
DOMAINS = ["incidents", "parcels", "recipes"]
# With these a tiny reader clearly beats its base.
ENOUGH_TRAINING = {"epochs": 6, "batch_size": 8, "train_layers": "all"}

SIZES = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
CONFIGS = {
    "distilbert": {"hidden_dim": 64},
    "bert": {"intermediate_size": 64},
    "roberta": {"intermediate_size": 64, "type_vocab_size": 1, "max_position_embeddings": 514},
    "electra": {"intermediate_size": 64, "embedding_size": 16},
    "albert": {"intermediate_size": 64, "embedding_size": 16},
    "deberta-v2": {"intermediate_size": 64, "relative_attention": True, "position_buckets": 16}
    | {"position_biased_input": False, "pos_att_type": ["p2c", "c2p"], "share_att_key": True},
    "deberta": {"intermediate_size": 64, "relative_attention": True},
    "modernbert": {"intermediate_size": 64, "local_attention": 8, "pad_token_id": 0}
    | dict.fromkeys(("bos_token_id", "cls_token_id", "eos_token_id", "sep_token_id"), 2),
    "ernie": {"intermediate_size": 64},
    "mpnet": {"intermediate_size": 64, "pad_token_id": 1},
}


def sample(split="train"):
    return read_questions(str(SAMPLE / split)).examples


def with_gaps(split="train"):
    """The recipes, and for every other question one that its passage does not answer."""
    asked = [e for e in sample(split) if e.domain == "recipes"]
    unanswerable = ["RCA?", "ETA?"]
    return asked + [
        Example(unanswerable[at % 2], e.context, f"none-{at}", e.domain, ("",))
        for at, e in enumerate(asked[::2])
    ]


def example(question, context, answer, **fields):
    start = context.index(answer)
    spans = ((start, start + len(answer)),)
    return Example(question, context, answers=(answer,), spans=spans, **fields)


def _tokenizer(architecture):
    examples = [e for split in ("train", "dev", "test") for e in sample(split)]
    texts = [text for e in examples for text in (e.question, e.context)]
    if architecture == "roberta":
        bpe = ByteLevelBPETokenizer()
        special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
        bpe.train_from_iterator(texts, 900, 1, show_progress=False, special_tokens=special)
        model = json.loads(bpe.to_str())["model"]
        return transformers.RobertaTokenizer(model["vocab"], [*map(tuple, model["merges"])])
    words = {word.strip(".,?").lower() for text in texts for word in text.split()}
    letters = "abcdefghijklmnopqrstuvwxyz0123456789"
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    vocabulary += sorted(words | {*letters, *".,?[]'"} | {f"##{letter}" for letter in letters})
    return transformers.BertTokenizer({word: at for at, word in enumerate(vocabulary)})


def build_tiny(folder, architecture, head):
    tokenizer, sizes = _tokenizer(architecture), SIZES | CONFIGS[architecture]
    config = transformers.AutoConfig.for_model(
        architecture, vocab_size=len(tokenizer), initializer_range=0.2, **sizes
    )
    torch.manual_seed(0)
    getattr(transformers, f"AutoModel{head}").from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a random model: `tiny("bert", "ForMaskedLM")`. An empty head is a bare one."""
    root = tmp_path_factory.mktemp("models")

    def build(architecture="distilbert", head="ForQuestionAnswering"):
        if not (folder := root / f"{architecture}{head}").exists():
            build_tiny(folder, architecture, head)
        return folder

    return build


@pytest.fixture(scope="session")
def tiny_base(tiny):
    return lambda *kind: load_base(from_folder("tiny", tiny(*kind)), CPU)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("FSQA_CACHE", str(tmp_path / "cache"))
    for name in ("FSQA_HOME", "FSQA_STORAGE", "MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def empty_stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("empty")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FSQA_HOME", str(folder))
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        create_database(folder / "mlflow.db", lambda db: store._create_tables(db, folder))
        Storage().optuna.engine.dispose()
    return folder


@pytest.fixture
def home(empty_stores, tmp_path):
    """The current folder, with empty stores copied in, since making them takes seconds."""
    shutil.copytree(empty_stores, tmp_path, dirs_exist_ok=True)
    return tmp_path


@pytest.fixture
def quick(tiny, home):
    """Parameters with which train-expert learns something in a moment."""
    return {
        "model": str(tiny()),
        "train": str(SAMPLE / "train"),
        "dev": str(SAMPLE / "dev"),
        "augment_model": str(tiny("distilbert", "ForMaskedLM")),
        "epochs": 2,
        "lr": 0.01,
    }


@pytest.fixture
def study_file(quick, home):
    def write(params=None, **settings):
        shared = {name: value for name, value in quick.items() if name != "lr"}
        study = {
            "name": "s",
            "params": shared | (params or {}),
            "search": {"lr": {"low": 1e-3, "high": 3e-2, "log": True}},
            "trials": 2,
        }
        (home / "study.yaml").write_text(json.dumps(study | settings))
        return home / "study.yaml"

    return write


def cli(*arguments, status=0, **options):
    """Runs the program in a new process."""
    command = [sys.executable, "-m", "fsqa", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


@contextmanager
def started(*arguments, program="fsqa", **options):
    """The program running in the background. What is left of it at the end is killed."""
    command = [sys.executable, "-m", program, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes, **options) as process:
        try:
            yield process
        finally:
            children = psutil.Process(process.pid).children(True) if process.poll() is None else []
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            process.kill()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def answers(url):
    try:
        return requests.get(url, timeout=5).ok
    except requests.ConnectionError:
        return False


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)
    return result


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def outcomes(results):
    return [
        (t["domain"], t["number"], t["state"], t["params"], t["value"]) for t in results["trials"]
    ]


def refusal(function, *arguments, **options):
    with pytest.raises(fsqa.InputError) as caught:
        function(*arguments, **options)
    return str(caught.value)


def task_files(folder):
    """A binary, a three-way and a regression task about the sample, as a tasks file's mapping."""
    for split in ("train", "dev"):
        examples = sample(split)[::3]
        tables = {
            "topic": [("Text", "label"), *((e.context, e.domain) for e in examples)],
            "match": [("id", "a", "b", "same")],
            "length": [("text", "words"), *((e.context, len(e.context)) for e in examples)],
        }
        for at, e in enumerate(examples):
            other = examples[at * 7 % len(examples)]
            tables["match"].append(
                (f"m{at}", e.question, other.context, float("How" in e.question))
            )
        for name, rows in tables.items():
            with (folder / f"{name}-{split}.csv").open("w", newline="") as file:
                csv.writer(file).writerows(rows)
    settings = {
        "topic": {"kind": "classification", "batch_size": 4},
        "match": {"kind": "classification", "text": ["a", "b"], "label": "same", "batch_size": 6},
        "length": {"kind": "regression", "label": "words", "batch_size": 3},
    }
    return {
        name: task | {use: str(folder / f"{name}-{use}.csv") for use in ("train", "dev")}
        for name, task in settings.items()
    }


@pytest.fixture
def multitask(tiny, home):
    """Parameters with which train-smart learns something in a moment."""
    (home / "tasks.yaml").write_text(json.dumps({"tasks": task_files(home)}))
    return {"model": str(tiny("bert", "")), "tasks": "tasks.yaml", "epochs": 2, "lr": 0.003}


@pytest.fixture
def composed(quick):
    enough = quick | ENOUGH_TRAINING
    experts = [fsqa.train_expert(**enough, domain=domain)["run_id"] for domain in DOMAINS]
    result = fsqa.compose_moe(experts=experts)
    assert result["metrics"]["gate/dev_accuracy"] == 1
    return result["run_id"]


def close(rows):
    def near(row):
        figures = {name: pytest.approx(row[name], abs=1e-4) for name in ("score", "confidence")}
        others = {"alternatives": close(row["alternatives"])} if "alternatives" in row else {}
        return row | figures | others

    return [near(row) for row in rows]
