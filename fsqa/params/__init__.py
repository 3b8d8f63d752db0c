"""Each entry point's parameters. The CLI, MLproject, study files and the docs all read these."""

import re
from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from fsqa.errors import suggest
from fsqa.params.tasks import Tasks
from fsqa.params.types import (
    DEFAULT_MODELS,
    CopyCount,
    Encoding,
    ModelName,
    Paths,
    Strict,
    Text,
    count_or,
    with_default,
)

Gate = Literal["auto", "domain", "learned"]
Pooling = Literal["first", "mean"]


class Hardware(Strict):
    device: str = Field(
        "auto",
        pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$",
        description="cpu, mps, cuda or cuda:N. auto takes CUDA, else MPS, else the CPU.",
    )
    precision: Literal["auto", "fp32", "bf16", "fp16"] = Field(
        "auto",
        description="auto is bf16 on a CUDA GPU that has it, fp16 on one such as a T4, else fp32.",
    )

    @property
    def needs_fp32(self) -> bool:
        return False


class Regularisation(Hardware):
    smart_lambda: float = Field(0, ge=0, description="Weight of the smoothness term. 0 is off.")
    smart_epsilon: float = Field(
        1e-5, gt=0, description="The most that the perturbation moves any one value."
    )
    smart_iterations: int = Field(1, ge=1, description="Ascent steps that find the perturbation.")
    smart_dropout: Literal["fresh", "shared"] = Field(
        "fresh", description="Whether perturbed passes draw new dropout masks or reuse the clean."
    )
    bregman_mu: float = Field(0, ge=0, description="Weight of the Bregman term. 0 is off.")
    bregman_beta: float = Field(0.99, gt=0, lt=1, description="The teacher's momentum.")

    @property
    def needs_fp32(self) -> bool:
        """Near 1, bf16's values are 0.008 apart, so a smaller perturbation is rounded away.

        That matters only with shared dropout. Fresh masks move the outputs far more than it does.
        """
        is_faint = self.smart_epsilon < 0.01 and self.smart_dropout == "shared"
        return self.smart_lambda > 0 and is_faint

    @model_validator(mode="after")
    def _epsilon_survives(self) -> Self:
        if self.precision in ("bf16", "fp16") and self.needs_fp32:
            raise ValueError(
                f"{self.precision} rounds away a smart_epsilon under 0.01, which is all that "
                "shared dropout measures; use precision auto"
            )
        return self


class Training(Regularisation):
    model: ModelName = Field(
        DEFAULT_MODELS["reader"],
        description="The model to start from: a Hub id, a folder, a run id or models:/NAME@ALIAS.",
    )
    lr: float | None = Field(
        None,
        gt=0,
        description="Peak learning rate, which then falls linearly. "
        "Unset, 2e-4 if at most half of the layers train, else 3e-5.",
    )
    epochs: int = Field(4, ge=0, description="Epochs to train. 0 only scores the model.")
    steps_per_epoch: int | None = Field(
        None, ge=1, description="Optimiser steps between scorings. Unset, one pass over the data."
    )
    train_layers: Annotated[int | str, count_or("auto", "all", least=0)] = Field(
        "auto",
        description="How many top layers train; all adds the embeddings. "
        "auto is the top third of a trained reader, and all of a bare encoder.",
    )
    warmup: float = Field(
        0.1, ge=0, le=1, description="Share of the steps over which the learning rate rises."
    )
    weight_decay: float = Field(0.01, ge=0, description="AdamW's decay, on matrices only.")
    seed: int = Field(
        0, ge=0, lt=2**32, description="Seeds the data order, dropout and any new head."
    )
    select_by: str = Field("dev/f1", description="The dev metric whose best epoch is kept.")
    keep_epoch: Literal["best", "last"] = Field(
        "best", description="Keep the weights of the best epoch by select_by, or of the last."
    )

    def with_lr(self, trained_share: float) -> Self:
        """Settles an unset rate: a few top layers want one that would wreck the whole model."""
        return self.model_copy(update={"lr": self.lr or (2e-4 if trained_share <= 0.5 else 3e-5)})


class Augmentation(Strict):
    augment_count: CopyCount = Field(
        0, description="Copies of each training question, one word changed in each."
    )
    augment_mode: Literal["cosine", "softmax"] = Field(
        "cosine", description="Rank replacements by embedding similarity, or by probability."
    )
    augment_model: ModelName = Field(
        DEFAULT_MODELS["masked LM"],
        description="The masked language model that proposes replacements.",
    )
    augment_passes: int = Field(
        5, ge=0, description="Mask every Nth word at once. 0 masks one at a time: exact and slow."
    )


class FileOptions(Strict):
    encoding: Encoding = Field("utf-8", description="The encoding of text files, such as cp1252.")
    columns: Text | None = Field(
        None, description="Other names or dotted paths for columns: question=Frage,answer=a.b."
    )
    no_answer: Text | None = Field(
        None, description="The answer that marks a question as unanswerable, such as N/A."
    )

    def named_columns(self) -> dict[str, str]:
        pairs = re.split(r",(?=\s*\w+\s*=)", self.columns) if self.columns else ()
        return {k.strip(): v.strip() for k, _, v in (pair.partition("=") for pair in pairs)}

    def file_options(self) -> FileOptions:
        return FileOptions(encoding=self.encoding, columns=self.columns, no_answer=self.no_answer)

    @model_validator(mode="after")
    def _known_columns(self) -> Self:
        known = ["question", "context", "answer", "answer_start", "id", "domain", "is_impossible"]
        known += ["text", "text_pair", "label"]
        for name, column in self.named_columns().items():
            if name not in known:
                raise ValueError(f"columns: there is no {name!r}; {suggest(name, known)}")
            if not column:
                raise ValueError(f"columns: expected {name}=NAME")
        return self


class TrainData(FileOptions):
    train: Paths = Field(description="Training questions: files, folders or URLs, with commas.")
    domain: Text | None = Field(None, description="Keep this domain only. Unset, all of them.")


class Division(Strict):
    holdout: float = Field(
        0, ge=0, lt=1, description="Share of dev, or with folds of train, to set aside as test."
    )
    folds: int | None = Field(
        None,
        ge=2,
        le=100,
        description="Cross-validate over this many folds of train, in place of dev, "
        "and then train on all of it.",
    )


class QaData(Division, TrainData):
    dev: Paths | None = Field(
        None, description="Questions that choose the epoch. Unset, a quarter of train, by passage."
    )
    test: Paths | None = Field(None, description="Questions scored once, for the kept weights.")

    @model_validator(mode="after")
    def _one_division(self) -> Self:
        if self.test and self.holdout:
            raise ValueError("give test or holdout, not both")
        if self.dev and self.folds:
            raise ValueError("give dev or folds, not both; folds can take both files as train")
        return self


class Windowing(Strict):
    max_length: int = Field(384, ge=16, description="Tokens in a window, question included.")
    overlap: int = Field(128, ge=0, description="Passage tokens that neighbouring windows share.")

    @model_validator(mode="after")
    def _windows_advance(self) -> Self:
        if self.max_length - self.overlap < 16:
            raise ValueError(
                f"overlap ({self.overlap}) must be at least 16 under max_length ({self.max_length})"
            )
        return self


class AugmentParams(Hardware, Augmentation, TrainData):
    """Write training questions and copies of them, each with one word replaced."""

    augment_count: CopyCount = with_default(Augmentation, "augment_count", 3)
    output: Text | None = Field(
        None, description="The SQuAD JSON file to write. Unset, it is only logged on the run."
    )


class ExpertParams(Windowing, Augmentation, Training, QaData):
    """Fine-tune a reader on one domain, or on several together."""

    batch_size: int = Field(16, ge=1, description="Windows in an optimiser step.")
    answerless_windows: int = Field(
        2, ge=1, description="How many windows without its answer a question trains on in an epoch."
    )
    gradient_floor: float = Field(
        0.05,
        ge=0,
        le=1,
        description="On a CPU, a token's gradient that is under this is rounded at random to it or "
        "to 0, and is then skipped. 0 gives the exact gradient, as SMART's terms and a GPU do.",
    )
    max_answer_length: Annotated[int | str, count_or("auto", least=1)] = Field(
        "auto",
        description="The most tokens in an answer. "
        "auto covers 99% of the training answers, and at least 30.",
    )
    context_budget: Annotated[int | str, count_or("auto", "all", least=1)] = Field(
        "auto",
        description="Passage tokens read per question, from the sentences that match it best. "
        "auto grows for as long as that takes in more of the training answers.",
    )
    train_size: int | None = Field(
        None, ge=1, description="Train on only this many questions of each domain."
    )
    decoder: Literal["auto", "expected_f1", "likeliest"] = Field(
        "auto",
        description="Answer with the span of highest expected F1, or with the likeliest span. "
        "auto is expected_f1, unless select_by is an EM.",
    )
    length_prior: Literal["fitted", "short", "none"] = Field(
        "fitted",
        description="fitted favours answers about as long as the training answers. "
        "short leans to the shorter of those, and applies only from epoch 1.",
    )
    answer_spans: Literal["text", "tokens"] = Field(
        "text",
        description="text makes an answer hold a letter or digit, and keep its accents. "
        "tokens allows any run of tokens, for answers that are symbols.",
    )


class ComposeParams(Hardware, FileOptions):
    """Choose the best expert for each domain, and log them as one model."""

    experts: Text | None = Field(None, description="Run ids of train-expert, comma-separated.")
    study: Text | None = Field(None, description="Take the winners of this study instead.")
    dev: Paths | None = Field(
        None, description="Questions that choose among the experts. Unset, the experts' own."
    )
    test: Paths | None = Field(
        None, description="Questions scored once, for the mixture. Without dev, the experts' own."
    )
    gate: Gate = Field(
        "auto",
        description="How a question finds its expert: by its domain label, by a classifier "
        "learned from the training text, or (auto) by the label where it has one.",
    )

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.experts) == bool(self.study):
            raise ValueError("give either experts or study")
        return self


class SmartParams(Training, Division):
    """Fine-tune one encoder on classification and regression tasks, with SMART if wanted."""

    tasks: Tasks = Field(description="A tasks file (YAML), or the mapping under its `tasks` key.")
    model: ModelName = with_default(Training, "model", DEFAULT_MODELS["encoder"])
    select_by: str = with_default(Training, "select_by", "dev/score")
    max_length: int | None = Field(
        None, ge=8, description="Tokens at which a text is cut. Unset, the model's limit, to 512."
    )
    pooling: Pooling | None = Field(
        None,
        description="What the heads read: the first token's state, or the mean of all, which "
        "suits a sentence encoder. Unset, that of the run that it continues, else first.",
    )
    pairs: Literal["joined", "apart", "auto"] | None = Field(
        None,
        description="Read a pair as one sequence, or each text apart and then multiply their "
        "states. auto takes what the probe does better with. Unset, as for pooling, else joined.",
    )
    head_start: Literal["probe", "random"] = Field(
        "probe",
        description="Start new heads as the probe, a linear model fitted on the frozen encoder, "
        "or at random.",
    )


# Those that say where a trainer's data is, and how it is read and divided.
DATA_PARAMS = {*QaData.model_fields, "tasks"}

# A stored run or study that predates a parameter goes on as it began: with the value given here,
# or else with the default. So a new parameter whose default changes results needs an entry.
_EARLIER_VALUES = {
    "decoder": "likeliest",
    "length_prior": "short",
    "answer_spans": "tokens",
    "context_budget": "all",
    "head_start": "random",
    "gradient_floor": 0.0,
}


def implied_values(params: type[Strict], known: Collection[str]) -> dict[str, Any]:
    """Values for the parameters that a stored run or study, which has the `known` ones, lacks."""
    return {
        name: _EARLIER_VALUES.get(name, field.default)
        for name, field in params.model_fields.items()
        if name not in known and not field.is_required()
    }
