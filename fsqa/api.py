"""The entry points as functions. Written by `make generate`; do not edit."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from fsqa.data.tables import Data
from fsqa.recipes import run_recipe


def augment(
    *,
    encoding: str = "utf-8",
    columns: str | None = None,
    no_answer: str | None = None,
    train: Data,
    domain: str | None = None,
    augment_count: int = 3,
    augment_mode: Literal["cosine", "softmax"] = "cosine",
    augment_model: str | Path = "distilbert/distilbert-base-uncased",
    augment_passes: int = 5,
    device: str = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
    output: str | Path | None = None,
) -> dict[str, Any]:
    """Write training questions and copies of them, each with one word replaced.

    Gives the `run_id`, `params` and `metrics`. See `fsqa augment --help`.
    """
    return run_recipe("augment", locals())


def train_expert(
    *,
    encoding: str = "utf-8",
    columns: str | None = None,
    no_answer: str | None = None,
    train: Data,
    domain: str | None = None,
    holdout: float = 0,
    folds: int | None = None,
    dev: Data | None = None,
    test: Data | None = None,
    device: str = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
    smart_lambda: float = 0,
    smart_epsilon: float = 1e-05,
    smart_iterations: int = 1,
    smart_dropout: Literal["fresh", "shared"] = "fresh",
    bregman_mu: float = 0,
    bregman_beta: float = 0.99,
    model: str | Path = "deepset/tinyroberta-squad2",
    lr: float | None = None,
    epochs: int = 4,
    steps_per_epoch: int | None = None,
    train_layers: int | str = "auto",
    warmup: float = 0.1,
    weight_decay: float = 0.01,
    seed: int = 0,
    select_by: str = "dev/f1",
    keep_epoch: Literal["best", "last"] = "best",
    augment_count: int = 0,
    augment_mode: Literal["cosine", "softmax"] = "cosine",
    augment_model: str | Path = "distilbert/distilbert-base-uncased",
    augment_passes: int = 5,
    max_length: int = 384,
    overlap: int = 128,
    batch_size: int = 16,
    answerless_windows: int = 2,
    gradient_floor: float = 0.05,
    max_answer_length: int | str = "auto",
    context_budget: int | str = "auto",
    train_size: int | None = None,
    decoder: Literal["auto", "expected_f1", "likeliest"] = "auto",
    length_prior: Literal["fitted", "short", "none"] = "fitted",
    answer_spans: Literal["text", "tokens"] = "text",
) -> dict[str, Any]:
    """Fine-tune a reader on one domain, or on several together.

    Gives the `run_id`, `params` and `metrics`. See `fsqa train-expert --help`.
    """
    return run_recipe("train-expert", locals())


def compose_moe(
    *,
    encoding: str = "utf-8",
    columns: str | None = None,
    no_answer: str | None = None,
    device: str = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
    experts: str | Sequence[str] | None = None,
    study: str | None = None,
    dev: Data | None = None,
    test: Data | None = None,
    gate: Literal["auto", "domain", "learned"] = "auto",
) -> dict[str, Any]:
    """Choose the best expert for each domain, and log them as one model.

    Gives the `run_id`, `params` and `metrics`. See `fsqa compose-moe --help`.
    """
    return run_recipe("compose-moe", locals())


def train_smart(
    *,
    holdout: float = 0,
    folds: int | None = None,
    device: str = "auto",
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
    smart_lambda: float = 0,
    smart_epsilon: float = 1e-05,
    smart_iterations: int = 1,
    smart_dropout: Literal["fresh", "shared"] = "fresh",
    bregman_mu: float = 0,
    bregman_beta: float = 0.99,
    model: str | Path = "google-bert/bert-base-uncased",
    lr: float | None = None,
    epochs: int = 4,
    steps_per_epoch: int | None = None,
    train_layers: int | str = "auto",
    warmup: float = 0.1,
    weight_decay: float = 0.01,
    seed: int = 0,
    select_by: str = "dev/score",
    keep_epoch: Literal["best", "last"] = "best",
    tasks: str | Path | dict[str, Any],
    max_length: int | None = None,
    pooling: Literal["first", "mean"] | None = None,
    pairs: Literal["joined", "apart", "auto"] | None = None,
    head_start: Literal["probe", "random"] = "probe",
) -> dict[str, Any]:
    """Fine-tune one encoder on classification and regression tasks, with SMART if wanted.

    Gives the `run_id`, `params` and `metrics`. See `fsqa train-smart --help`.
    """
    return run_recipe("train-smart", locals())
