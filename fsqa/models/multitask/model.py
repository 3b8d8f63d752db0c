"""An encoder whose pooled states feed every task's head."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from itertools import accumulate
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoModel, PreTrainedModel

from fsqa.data.columns import text_of
from fsqa.data.documents import Documents
from fsqa.data.examples import Seen, mended
from fsqa.data.files import list_files
from fsqa.data.task_guessing import table_columns
from fsqa.data.texts import (
    TextExample,
    is_tasks_file,
    load_split,
    read_tasks,
    read_texts,
    require_labels,
)
from fsqa.engine.cpu_layers import CheapDropout
from fsqa.engine.devices import Runtime, upload
from fsqa.engine.encoder import Encoder, wrap_encoder
from fsqa.engine.manifest import read_seen, reading, write_manifest
from fsqa.engine.network import Network
from fsqa.engine.packing import Apart, Input, Pack
from fsqa.engine.pretrained import Pretrained, load_pretrained, load_tokenizer, save_pretrained
from fsqa.engine.stock import require_stock_outputs
from fsqa.engine.task import Evaluation
from fsqa.engine.tokenizer import Tokenizer
from fsqa.errors import InputError, require_known
from fsqa.models import FindBase
from fsqa.models.multitask.export import model_card, stock_classifier
from fsqa.models.multitask.heads import Columns, Head, score_rows
from fsqa.params import FileOptions, Gate, Pooling
from fsqa.params.tasks import TaskSpec
from fsqa.stats.comparison import Rows
from fsqa.stats.wording import USUAL_LABEL

log = logging.getLogger(__name__)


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


def _unit_scale(states: Tensor) -> Tensor:
    """Sentence encoders are trained on directions, so only that is kept of each row."""
    return nn.functional.rms_norm(states, states.shape[-1:])


class MultitaskModel(Network):
    kind: ClassVar[str] = "multitask"
    required_fields: ClassVar[tuple[str, ...]] = ("text",)
    optional_fields: ClassVar[tuple[str, ...]] = ("task", "text_pair")
    output_types: ClassVar[dict[str, str | None]] = {
        "id": "string",
        "task": "string",
        "prediction": None,
        "score": "double",
        "confidence": "double",
    }

    def __init__(
        self,
        encoder: Encoder,
        tokenizer: Tokenizer,
        heads: list[Head],
        max_length: int,
        pooling: Pooling = "first",
        head_dropout: float = 0,
    ) -> None:
        """The heads start at random, from torch's generator."""
        self.linear = nn.Linear(encoder.model.config.hidden_size, sum(h.width for h in heads))
        nn.init.normal_(self.linear.weight, std=0.02)
        nn.init.zeros_(self.linear.bias)
        head = nn.Sequential(CheapDropout(head_dropout), self.linear)
        super().__init__(nn.ModuleDict({"encoder": encoder.model, "head": head}), encoder, head)
        self.tokenizer, self.heads, self.max_length = tokenizer, heads, max_length
        self.pooling = pooling
        self.columns = Columns(heads, encoder.runtime.device)
        self.tasks = {head.task: at for at, head in enumerate(heads)}
        self.seen = Seen()

    def top(self, hidden: Tensor, pack: Pack) -> Tensor:
        """[B, all heads' widths]."""
        return self.head(self.pooled(hidden, pack))

    def pooled(self, hidden: Tensor, pack: Pack) -> Tensor:
        """[B, hidden]: what the heads read. For a pair read apart, the product of its two."""
        if self.pooling == "first":
            states = self.encoder.top(hidden, pack, pack.starts)
        else:
            states = _unit_scale(pack.pad(self.encoder.top(hidden, pack)).sum(1))
        if not pack.pairs:
            return states[: pack.count]
        places, firsts, seconds = (
            pack.tensor(pack.pairs),
            states[: pack.count],
            states[-len(pack.pairs) :],
        )
        return firsts.index_copy(0, places, _unit_scale(firsts[places]) * _unit_scale(seconds))

    def states(self, examples: Sequence[TextExample]) -> Tensor:
        """`pooled` for each example, on the CPU."""
        found = torch.empty(len(examples), self.encoder.model.config.hidden_size)
        for indices, states in self.infer(
            self.tokenize(examples),
            "encoding",
            lambda pack: self.pooled(self.encoder.trunk(pack), pack),
        ):
            found[indices] = states.cpu()
        return found

    def head_of(self, task: str | None) -> Head:
        """A model with one task needs no name for it."""
        if not task and len(self.heads) > 1:
            raise InputError(f"task: the model has several; choose from {', '.join(self.tasks)}")
        task = task or self.heads[0].task
        require_known("task", task, self.tasks)
        return self.heads[self.tasks[task]]

    def tokenize(self, examples: Sequence[TextExample]) -> list[Input]:
        """Past `max_length` a text loses its end, and in a joined pair the longer does first."""
        encoded = self.tokenizer.encode(text for example in examples for text in example.texts)
        sequences: list[Input] = []
        cut = 0
        for example in examples:
            if len(example.texts) != (head := self.head_of(example.task)).texts:
                wanted = "a pair of texts" if head.texts == 2 else "a single text"
                raise InputError(f"the task {example.task} takes {wanted}")
            parts = [encoded[text].ids for text in example.texts]
            count = 1 if head.apart else head.texts
            longest = room = self.max_length - self.tokenizer.special_count(count)
            if count == 2:
                longest = max(room // 2, room - min(map(len, parts)))
            cut += max(map(len, parts)) > longest
            parts = [part[:longest] for part in parts]
            if head.apart:
                sequences.append(Apart(*(self.tokenizer.join(part)[0] for part in parts)))
            else:
                sequences.append(self.tokenizer.join(*parts)[0])
        if cut:
            log.warning("%d of %d texts were cut to %d tokens", cut, len(examples), self.max_length)
        return sequences

    def describe(self) -> str:
        return f"{self.encoder.model.config.model_type}, trained for {', '.join(self.tasks)}"

    def predict(self, examples: Sequence[TextExample], top_k: int = 1) -> list[dict[str, Any]]:
        """`score` is the label's probability, and `confidence` that calibrated."""
        return self._rows(examples, self.tokenize(examples), top_k)

    def search(self, examples: Sequence[Any], documents: Documents, top_k: int) -> NoReturn:
        raise InputError(
            "documents: only a reader answers from documents, and this is a classifier"
        )

    def outcome(self, example: TextExample, row: Mapping[str, Any]) -> dict[str, Any]:
        texts = dict(zip(("text", "text_pair"), (*example.texts, ""), strict=False))
        found = {name: row[name] for name in ("label", "prediction", "confidence")}
        return {"id": example.id, "task": example.task} | texts | found

    def evaluate(
        self, examples: Sequence[TextExample], sequences: Sequence[Input] | None = None
    ) -> Evaluation:
        """`sequences` are the examples' tokens, where the caller has them."""
        found = self._rows(examples, sequences or self.tokenize(examples))
        rows = [r | {"label": e.label, "key": e.key} for r, e in zip(found, examples, strict=True)]
        return Evaluation(score_rows(self.heads, rows), rows)

    def baseline(
        self, examples: Sequence[TextExample], find_base: FindBase
    ) -> tuple[str, Evaluation]:
        rows = usual_label_rows(self.heads, examples)
        return USUAL_LABEL, Evaluation(score_rows(self.heads, rows), rows)

    def is_comparable(self, other: object) -> bool:
        return isinstance(other, MultitaskModel) and all(
            (ours.texts, bool(ours.labels)) == (theirs.texts, bool(theirs.labels))
            for ours in self.heads
            for theirs in other.heads
            if ours.task == theirs.task
        )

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
        texts = (text, pair) if pair else (text,)
        return TextExample(self.head_of(task).task, texts, id=name or default_id)

    def sample_request(self) -> dict[str, str]:
        pair = "A test." if self.heads[0].texts == 2 else ""
        return {"task": self.heads[0].task, "text": "A test.", "text_pair": pair}

    def read_labelled(
        self, data: str, splits: Sequence[str], files: FileOptions, task: str | None = None
    ) -> list[TextExample]:
        examples = []
        for name, spec in self._specs(data, task, files).items():
            use = next((use for use in splits if getattr(spec, use)), splits[0])
            split, labels = load_split(name, spec, use), self.head_of(name).labels
            if bool(labels) != (spec.kind == "classification"):
                raise InputError(f"{data}: tasks.{name}.kind: the model's task is not {spec.kind}")
            if labels:
                require_labels(split, set(labels))
            examples += split.examples
        return examples

    def read_unlabelled(
        self,
        data: str,
        given: Mapping[str, str],
        split: str,
        files: FileOptions,
        *,
        passages: bool = True,
    ) -> Iterable[TextExample]:
        if given.keys() - {"task"}:
            raise InputError("for a multitask model give either --data, or --task and --text")
        tasks = self._specs(data, given.get("task"), files)
        return (
            example for name, spec in tasks.items() for example in read_texts(name, spec, split)
        )

    def _specs(self, data: str, task: str | None, files: FileOptions) -> dict[str, TaskSpec]:
        """From a tasks file, or for a plain table of one task's texts."""
        if is_tasks_file(data) or data.startswith("{"):
            tasks = read_tasks(data)
            for name in (names := [task] if task else list(tasks)):
                self.head_of(name)
                require_known(f"{data}: tasks", name, tasks)
            return {name: tasks[name] for name in names}
        head = self.head_of(task)
        columns, _ = table_columns(list_files(data)[0], files, head.columns)
        spec = dict.fromkeys(("train", "dev", "test"), data) | {
            "kind": "classification" if head.labels else "regression",
            "text": [columns.get(part, part) for part in ("text", "text_pair")[: head.texts]],
            "label": columns.get("label", "label"),
            "id": columns.get("id"),
            "encoding": files.encoding,
        }
        return {head.task: TaskSpec.parse(spec)}

    def save(self, folder: Path, *, standalone: bool = True) -> None:
        self._save(self.encoder.model, folder)

    def _save(self, encoder: PreTrainedModel, folder: Path) -> None:
        save_pretrained(encoder, self.tokenizer, folder / "encoder")
        save_file(self.head.state_dict(), folder / "heads.safetensors")
        content = {"heads": [asdict(head) for head in self.heads], "max_length": self.max_length}
        write_manifest(folder, self.kind, content | {"pooling": self.pooling}, self.seen)

    def export(self, folder: Path) -> list[str]:
        head, *others = self.heads
        is_stock = not (others or head.apart) and self.pooling == "first"
        classifier = stock_classifier(self, self.tokenizer, head) if is_stock else None
        self._save(classifier or self.encoder.model, folder)
        text = model_card(self.heads, self.max_length, self.pooling, is_classifier=bool(classifier))
        (folder / "encoder/README.md").write_text(text, encoding="utf-8")
        return ["encoder"]

    def export_onnx(self, folder: Path, *, int8: bool) -> None:
        raise InputError("--format onnx is for readers; a classifier takes --format transformers")

    @classmethod
    def load(cls, folder: Path, manifest: dict[str, Any], runtime: Runtime) -> Self:
        pretrained = Pretrained(str(folder), "", folder / "encoder")
        encoder, tokenizer = load_encoder(pretrained, runtime, check=False)
        heads = [Head(**head) for head in manifest["heads"]]
        model = cls(encoder, tokenizer, heads, manifest["max_length"], manifest["pooling"])
        with reading(folder / "heads.safetensors") as path:
            model.head.load_state_dict(load_file(path))
        model.seen = read_seen(folder)
        return model

    def _rows(
        self, examples: Sequence[TextExample], sequences: Sequence[Input], top_k: int = 1
    ) -> list[dict[str, Any]]:
        device, places = self.encoder.runtime.device, [self.tasks[e.task] for e in examples]
        edges = [0, *accumulate(head.width for head in self.heads)]
        tasks, found = upload(places, device), torch.empty(len(examples), edges[-1], device=device)
        for indices, outputs in self.infer(sequences, "classifying"):
            own = upload(indices, device)
            found[own] = self.columns.shares(outputs, tasks[own])
        rows = []
        for example, at, shares in zip(examples, places, found.tolist(), strict=True):
            best, *others = self.heads[at].ranked(shares[edges[at] : edges[at + 1]], top_k)
            row = {"id": example.id, "task": example.task} | best
            rows.append(row | {"alternatives": others} if top_k > 1 else row)
        return rows
