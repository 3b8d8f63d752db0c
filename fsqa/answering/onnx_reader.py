"""Answering from an ONNX export. The export's predict.py runs its own copy of this."""

import argparse
import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tokenizers

from fsqa.answering.answerer import Answerer, ExpertSettings, settings_from_json
from fsqa.answering.gate import LearnedGate
from fsqa.answering.options import OPTION_NAMES, AnswerOptions, require_fields
from fsqa.answering.spans import Floats
from fsqa.answering.tokens import TextEncoder, Tokens
from fsqa.data.examples import Example, plain_example
from fsqa.errors import InputError

# ONNX Runtime reads this when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

SETTINGS, TOKENIZER, GATE, TRUNK = "reader.json", "tokenizer.json", "gate.npz", "trunk.onnx"


class _Sizes(NamedTuple):
    max_length: int
    overlap: int


@dataclass(frozen=True, eq=False, kw_only=True)
class _Expert(ExpertSettings):
    graph: str


class OnnxReader(Answerer[_Expert]):
    def __init__(self, folder: Path) -> None:
        import onnxruntime

        settings = json.loads((folder / SETTINGS).read_bytes())
        experts = [_Expert(**settings_from_json(e), graph=e["graph"]) for e in settings["experts"]]
        self.routes = {domain: experts[at] for domain, at in settings["routes"].items()}
        self.fallback = None if settings["fallback"] is None else experts[settings["fallback"]]
        self.windowing, self.gate = _Sizes(**settings["windowing"]), settings["gate"]
        domains, self._warned = settings["gate_domains"], set()
        self.learned = LearnedGate(domains, **np.load(folder / GATE)) if domains else None
        self._tokenizer = TextEncoder(tokenizers.Tokenizer.from_file(str(folder / TOKENIZER)))
        self._has_trunk = (folder / TRUNK).exists()
        options = onnxruntime.SessionOptions()
        # Each graph has threads of its own, which must not spin while another runs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = cache(
            lambda name: onnxruntime.InferenceSession(
                folder / name, options, ["CPUExecutionProvider"]
            )
        )

    @property
    def tokenizer(self) -> TextEncoder:
        return self._tokenizer

    def logits(self, experts: Sequence[_Expert], sequences: Sequence[Tokens]) -> list[Floats]:
        """One window at a time, since in int8 an answer would depend on the rest of its batch."""
        found: list[Floats] = []
        for sequence in sequences:
            ids, types = (np.array([part], np.int64) for part in (sequence.ids, sequence.types))
            inputs: dict[str, Any] = {"input_ids": ids, "token_type_ids": types}
            if self._has_trunk:
                inputs["hidden"] = self._run(TRUNK, inputs)
            each = [self._run(expert.graph, inputs) for expert in experts]
            found += [*np.stack(each, 2)]
        return found

    def _run(self, graph: str, inputs: Mapping[str, Any]) -> Floats:
        session = self._session(graph)
        return session.run(None, {arg.name: inputs[arg.name] for arg in session.get_inputs()})[0]

    def ask(
        self, requests: Sequence[Any], first_id: int = 0, **options: Any
    ) -> list[dict[str, Any]]:
        """A row for each dict of `question`, `context`, and perhaps `domain` and `id`."""
        settings = AnswerOptions().updated(options)
        examples = [_example(request, str(n)) for n, request in enumerate(requests, first_id)]
        return [settings.applied(row) for row in self.predict(examples, settings.top_k)]


def _example(request: Any, default_id: str) -> Example:
    # Rows come from files here, so they may have any other columns.
    require_fields(request, ("question", "context"))
    name, domain = ("" if (v := request.get(key)) is None else str(v) for key in ("id", "domain"))
    return plain_example(
        request["question"], request["context"], name.strip() or default_id, domain
    )


def main(reader: OnnxReader) -> None:
    parser = argparse.ArgumentParser(description="Answers the JSON Lines on stdin.")
    parser.add_argument("--top-k", type=int, help="Give up to this many distinct answers.")
    parser.add_argument("--min-confidence", type=float, help="Withhold answers that are less sure.")
    options = {name: getattr(parser.parse_args(), name) for name in OPTION_NAMES}
    lines = (item for item in enumerate(sys.stdin.buffer, 1) if item[1].strip())
    for count, (number, line) in enumerate(lines):
        try:
            [row] = reader.ask([json.loads(line)], count, **options)
        except (ValueError, InputError) as error:
            parser.exit(2, f"error: line {number}: {error}\n")
        print(json.dumps(row), flush=True)
