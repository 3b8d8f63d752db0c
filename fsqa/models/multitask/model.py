"""An encoder whose first token's state feeds every task's head."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoModel

from fsqa.data.columns import mended, text_of
from fsqa.data.examples import Seen
from fsqa.data.texts import TextExample, load_split, read_tasks, read_texts, require_labels
from fsqa.engine.cpu_layers import CheapDropout
from fsqa.engine.devices import Runtime, upload
from fsqa.engine.encoder import Encoder, wrap_encoder
from fsqa.engine.manifest import read_seen, reading, write_manifest
from fsqa.engine.network import Network
from fsqa.engine.packing import Pack, Tokens
from fsqa.engine.pretrained import Pretrained, load_pretrained, load_tokenizer, save_pretrained
from fsqa.engine.stock import require_stock_outputs
from fsqa.engine.task import Evaluation
from fsqa.engine.tokenizer import Tokenizer
from fsqa.errors import InputError, require_known
from fsqa.models import FindBase
from fsqa.models.multitask.heads import Columns, Head, score_rows
from fsqa.params import FileOptions, Gate
from fsqa.stats.comparison import Rows
from fsqa.stats.wording import USUAL_LABEL

log = logging.getLogger(__name__)

_HEAD_DROPOUT = 0.1


def load_encoder(
    pretrained: Pretrained, runtime: Runtime, *, check: bool = True
) -> tuple[Encoder, Tokenizer]:
    """Loads an encoder, and with `check` refuses one that fsqa would run wrongly."""
    model, _ = load_pretrained(AutoModel, pretrained)
    if model.config.is_encoder_decoder:
        raise InputError(f"model {pretrained.source!r}: not an encoder")
    # Many checkpoints have no trained pooler, so none is used.
    model.pooler = None
    tokenizer = load_tokenizer(pretrained)
    if check:
        one, other = require_stock_outputs(
            pretrained.source, model, tokenizer, lambda outputs: outputs.last_hidden_state
        )
        if torch.allclose(one[0], other[0], atol=1e-5):
            raise InputError(
                f"model {pretrained.source!r}: its first token does not see the rest of the text, "
                "as in any decoder, so every text would get one label; use an encoder such as BERT"
            )
    return wrap_encoder(model, runtime), tokenizer


def usual_label_rows(
    heads: Sequence[Head], examples: Sequence[TextExample]
) -> list[dict[str, Any]]:
    """The evaluation rows of always giving each task's commonest label, or its mean."""
    by_task = {head.task: head for head in heads}
    return [
        {"id": e.id, "task": e.task, "prediction": by_task[e.task].usual}
        | {"score": 1.0 if by_task[e.task].labels else None, "label": e.label, "key": e.key}
        for e in examples
    ]


class MultitaskModel(Network):
    kind: ClassVar[str] = "multitask"
    required_fields: ClassVar[tuple[str, str]] = ("task", "text")
    optional_field: ClassVar[str] = "text_pair"
    output_types: ClassVar[dict[str, str | None]] = {
        "id": "string",
        "task": "string",
        "prediction": None,
        "score": "double",
    }

    def __init__(
        self, encoder: Encoder, tokenizer: Tokenizer, heads: list[Head], max_length: int
    ) -> None:
        """The heads start at random, from torch's generator."""
        linear = nn.Linear(encoder.model.config.hidden_size, sum(head.width for head in heads))
        nn.init.normal_(linear.weight, std=0.02)
        nn.init.zeros_(linear.bias)
        head = nn.Sequential(CheapDropout(_HEAD_DROPOUT), linear)
        super().__init__(nn.ModuleDict({"encoder": encoder.model, "head": head}), encoder, head)
        self.tokenizer, self.heads, self.max_length = tokenizer, heads, max_length
        self.columns = Columns(heads, encoder.runtime.device)
        self.tasks = {head.task: at for at, head in enumerate(heads)}
        self.seen = Seen()

    def top(self, hidden: Tensor, pack: Pack) -> Tensor:
        """[B, all heads' widths]."""
        return self.head(self.encoder.top(hidden, pack, pack.starts))

    def head_of(self, task: str) -> Head:
        require_known("task", task, self.tasks)
        return self.heads[self.tasks[task]]

    def tokenize(self, examples: Sequence[TextExample]) -> list[Tokens]:
        """A pair is one sequence. Past `max_length`, the longer text loses its end first."""
        encoded = self.tokenizer.encode(text for example in examples for text in example.texts)
        sequences, cut = [], 0
        for example in examples:
            if len(example.texts) != (count := self.head_of(example.task).texts):
                wanted = "a pair of texts" if count == 2 else "a single text"
                raise InputError(f"the task {example.task} takes {wanted}")
            parts = [encoded[text].ids for text in example.texts]
            room, lengths = (
                self.max_length - self.tokenizer.special_count(count),
                [*map(len, parts)],
            )
            if sum(lengths) > room:
                cut += 1
                longest = max(room // count, room - min(lengths))
                parts = [part[:longest] for part in parts]
            sequences.append(self.tokenizer.join(*parts)[0])
        if cut:
            log.warning("%d of %d texts were cut to %d tokens", cut, len(examples), self.max_length)
        return sequences

    def predict(self, examples: Sequence[TextExample]) -> list[dict[str, Any]]:
        """`score` is the label's probability, and None for regression."""
        return self._rows(examples, self._run(examples, self.tokenize(examples)))

    def evaluate(
        self, examples: Sequence[TextExample], sequences: Sequence[Tokens] | None = None
    ) -> Evaluation:
        """`sequences` are the examples' tokens, where the caller has them."""
        found = self._rows(examples, self._run(examples, sequences or self.tokenize(examples)))
        rows = [r | {"label": e.label, "key": e.key} for r, e in zip(found, examples, strict=True)]
        return Evaluation(score_rows(self.heads, rows), rows)

    def baseline(
        self, examples: Sequence[TextExample], find_base: FindBase
    ) -> tuple[str, Evaluation]:
        rows = usual_label_rows(self.heads, examples)
        return USUAL_LABEL, Evaluation(score_rows(self.heads, rows), rows)

    def defend(self, challenger: Self, examples: Sequence[TextExample]) -> tuple[Rows, set[str]]:
        """For a task that it lacks, the usual label stands in."""
        known = [example for example in examples if example.task in self.tasks]
        guesses = dict(zip(known, self.predict(known), strict=True)) if known else {}
        usual = zip(examples, usual_label_rows(challenger.heads, examples), strict=True)
        return [row | guesses.get(e, {}) for e, row in usual], self.tasks.keys() - challenger.tasks

    def configured(self, gate: Gate | None, abstain: bool | None) -> Self:
        return self

    def example(self, request: Mapping[str, Any], default_id: str) -> TextExample:
        fields = ("task", "text", "text_pair", "id")
        task, text, pair, name = (mended(text_of(request.get(key), key)) for key in fields)
        return TextExample(task, (text, pair) if pair else (text,), id=name or default_id)

    def sample_request(self) -> dict[str, str]:
        pair = "A test." if self.heads[0].texts == 2 else ""
        return {"task": self.heads[0].task, "text": "A test.", "text_pair": pair}

    def read_labelled(
        self, data: str, splits: Sequence[str], files: FileOptions
    ) -> list[TextExample]:
        examples = []
        for name, spec in read_tasks(data).items():
            use = next((use for use in splits if getattr(spec, use)), splits[0])
            split, labels = load_split(name, spec, use), self.head_of(name).labels
            if bool(labels) != (spec.kind == "classification"):
                raise InputError(f"{data}: tasks.{name}.kind: the model's task is not {spec.kind}")
            if labels:
                require_labels(split, set(labels))
            examples += split.examples
        return examples

    def read_unlabelled(
        self, data: str, given: Mapping[str, str], split: str, files: FileOptions
    ) -> Iterable[TextExample]:
        if given.keys() - {"task"}:
            raise InputError("for a multitask model give either --data, or --task and --text")
        tasks = read_tasks(data)
        for name in (names := list(given.values() or tasks)):
            self.head_of(name)
            require_known(f"{data}: tasks", name, tasks)
        return (example for name in names for example in read_texts(name, tasks[name], split))

    def save(self, folder: Path, *, standalone: bool = True) -> None:
        save_pretrained(self.encoder.model, self.tokenizer, folder / "encoder")
        save_file(self.head.state_dict(), folder / "heads.safetensors")
        content = {"heads": [asdict(head) for head in self.heads], "max_length": self.max_length}
        write_manifest(folder, self.kind, content, self.seen)

    def export(self, folder: Path) -> list[str]:
        self.save(folder)
        return ["encoder"]

    @classmethod
    def load(cls, folder: Path, manifest: dict[str, Any], runtime: Runtime) -> Self:
        pretrained = Pretrained(str(folder), "", folder / "encoder")
        encoder, tokenizer = load_encoder(pretrained, runtime, check=False)
        heads = [Head(**head) for head in manifest["heads"]]
        model = cls(encoder, tokenizer, heads, manifest["max_length"])
        with reading(folder / "heads.safetensors") as path:
            model.head.load_state_dict(load_file(path))
        model.seen = read_seen(folder)
        return model

    def _run(self, examples: Sequence[TextExample], sequences: Sequence[Tokens]) -> list[Any]:
        device = self.encoder.runtime.device
        tasks = upload([self.tasks[example.task] for example in examples], device)
        found = torch.empty(len(examples), 2, device=device)
        for indices, outputs in self.infer(sequences, "classifying"):
            rows = upload(indices, device)
            found[rows] = self.columns.predictions(outputs, tasks[rows])
        return found.tolist()

    def _rows(self, examples: Sequence[TextExample], found: list[Any]) -> list[dict[str, Any]]:
        heads = (self.head_of(example.task) for example in examples)
        return [
            {"id": example.id, "task": example.task, "prediction": head.label(predicted)}
            | {"score": probability if head.labels else None}
            for example, head, (predicted, probability) in zip(examples, heads, found, strict=True)
        ]
