"""Each entry point's parameters. The CLI, MLproject, study files and the docs all read these."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from fsqa.errors import located, suggest


class Strict(BaseModel):
    """Settings that a user writes: an unknown key is an error, and an empty value is unset."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in values:
            if key not in known:
                raise ValueError(f"unknown key {key!r}; {suggest(str(key), known)}")
        # MLproject has no optional parameters, so an empty string stands for one left out.
        return {key: value for key, value in values.items() if value not in ("", None)}

    @classmethod
    def parse(
        cls, values: dict[str, Any], root: Path | None = None, source: str = "", key: str = ""
    ) -> Self:
        """Checks `values`, taking relative paths from `root`. Errors name `source` and `key`."""
        with located(source, key):
            return cls.model_validate(values, context=root)


def split_paths(text: str, root: Path = Path()) -> list[Path]:
    """The existing paths in a comma-separated list. A comma may also be part of a name."""
    pieces, paths = text.split(","), []
    while pieces:
        for count in range(len(pieces), 0, -1):
            name = ",".join(pieces[:count]).strip()
            path = (root / Path(name).expanduser()).absolute()
            if name and path.exists():
                break
        else:
            raise ValueError(f"no such file or folder: {path}")
        paths.append(path)
        del pieces[:count]
    return paths


def _joined(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value) if isinstance(value, Path | int) else value


def _absolute_paths(text: str, info: ValidationInfo) -> str:
    return ",".join(map(str, split_paths(text, info.context or Path())))


def _absolute_if_folder(text: str, info: ValidationInfo) -> str:
    folder = (info.context or Path()) / Path(text).expanduser()
    return str(folder.absolute()) if folder.is_dir() else text


def _count_or(*words: str, least: int) -> PlainValidator:
    def check(value: Any) -> int | str:
        if value in words:
            return str(value)
        if str(value).isdecimal() and int(value) >= least:
            return int(value)
        raise ValueError(f"must be {', '.join(words)} or a number from {least} up, not {value!r}")

    return PlainValidator(check)


Text = Annotated[str, BeforeValidator(_joined)]
Paths = Annotated[Text, AfterValidator(_absolute_paths)]
ModelName = Annotated[Text, AfterValidator(_absolute_if_folder)]


class Hardware(Strict):
    device: str = Field(
        "auto",
        pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$",
        description="cpu, mps, cuda or cuda:N. auto takes CUDA, else MPS, else the CPU.",
    )
    precision: Literal["auto", "fp32", "bf16"] = Field(
        "auto", description="auto is bf16 on a GPU that has it, and fp32 elsewhere."
    )


class Training(Hardware):
    model: ModelName = Field(
        "distilbert/distilbert-base-uncased-distilled-squad",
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
    train_layers: Annotated[int | str, _count_or("auto", "all", least=0)] = Field(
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

    def with_lr(self, trained_share: float) -> Self:
        """Settles an unset rate: a few top layers want one that would wreck the whole model."""
        return self.model_copy(update={"lr": self.lr or (2e-4 if trained_share <= 0.5 else 3e-5)})


class Augmentation(Strict):
    augment_count: int = Field(
        0, ge=0, le=100, description="Copies of each training question, one word changed in each."
    )
    augment_mode: Literal["cosine", "softmax"] = Field(
        "cosine", description="Rank replacements by embedding similarity, or by probability."
    )
    augment_model: ModelName = Field(
        "distilbert/distilbert-base-uncased",
        description="The masked language model that proposes replacements.",
    )
    augment_passes: int = Field(
        8, ge=0, description="Mask every Nth word at once. 0 masks one at a time: exact and slow."
    )


class TrainData(Strict):
    train: Paths = Field(description="Training questions: files or folders, comma-separated.")
    domain: Text | None = Field(None, description="Keep this domain only. Unset, all of them.")


class QaData(TrainData):
    dev: Paths | None = Field(
        None, description="Questions that choose the epoch. Unset, a quarter of train, by passage."
    )
    test: Paths | None = Field(None, description="Questions scored once, for the kept weights.")
    holdout: float = Field(
        0, ge=0, lt=1, description="Share of dev to set aside as test, by passage."
    )

    @model_validator(mode="after")
    def _one_test_set(self) -> Self:
        if self.test and self.holdout:
            raise ValueError("give test or holdout, not both")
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


class EntryPoint(Strict):
    entry_point: ClassVar[str]


class AugmentParams(Hardware, Augmentation, TrainData, EntryPoint):
    """Write training questions and copies of them, each with one word replaced."""

    entry_point = "augment"

    augment_count: int = Field(
        3, ge=0, le=100, description=Augmentation.model_fields["augment_count"].description
    )
    output: Text | None = Field(
        None, description="The SQuAD JSON file to write. Unset, it is only logged on the run."
    )


class ExpertParams(Windowing, Augmentation, Training, QaData, EntryPoint):
    """Fine-tune a reader on one domain, or on several together."""

    entry_point = "train-expert"

    batch_size: int = Field(16, ge=1, description="Windows in an optimiser step.")
    max_answer_length: Annotated[int | str, _count_or("auto", least=1)] = Field(
        "auto", description="In tokens. auto covers 99% of the training answers, and at least 30."
    )


class ComposeParams(Hardware, EntryPoint):
    """Choose the best expert for each domain, and log them as one model."""

    entry_point = "compose-moe"

    experts: Text | None = Field(None, description="Run ids of train-expert, comma-separated.")
    study: Text | None = Field(None, description="Take the winners of this study instead.")
    dev: Paths | None = Field(
        None, description="Questions that choose among the experts. Unset, the experts' own."
    )
    test: Paths | None = Field(
        None, description="Questions scored once, for the mixture. Without dev, the experts' own."
    )
    gate: Literal["auto", "domain"] = Field(
        "auto", description="How a question finds its expert. Both use its domain label."
    )

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.experts) == bool(self.study):
            raise ValueError("give either experts or study")
        return self


ENTRY_POINTS: dict[str, type[EntryPoint]] = {
    params.entry_point: params for params in (AugmentParams, ExpertParams, ComposeParams)
}
