"""A mixture as ONNX graphs, with the code that answers from them: one trunk, and a top for each."""

import json
import logging
import re
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import distribution, version
from pathlib import Path
from sysconfig import get_python_version
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fsqa import progress
from fsqa.answering import onnx_reader
from fsqa.answering.answerer import settings_to_json
from fsqa.errors import InputError
from fsqa.folders import PACKAGE
from fsqa.models.qa.mixture import Mixture
from fsqa.models.qa.reader import Reader
from fsqa.models.qa.storage import routing_to_json

# `fsqa.answering` and all that it imports of fsqa, which the export holds under this name.
_COPY = "reader"
_MODULES = ("answering/*.py", "data/examples.py", "errors.py", "interrupts.py", "progress.py")
_NEEDED = ("numpy", "onnxruntime", "tokenizers")
# Small, and used only for long passages and the learned gate. The export carries their builds.
_CARRIED = ("mmh3", "pystemmer", "sentencex")

_PREDICT = f'''"""Answers the JSON Lines on stdin. See README.md."""

import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
sys.path += [str(FOLDER), str(FOLDER / "libraries")]

from {_COPY}.answering.onnx_reader import OnnxReader, main  # noqa: E402

if __name__ == "__main__":
    main(OnnxReader(FOLDER))
'''
_README = """# An extractive reader in ONNX

It gives the answers of the fsqa model that it was exported from, in {precision}, with no torch.
It needs Python {python} or later.

```sh
pip install -r requirements.txt
echo '{{"question": "Who pays?", "context": "The buyer pays."}}' | python predict.py
```

Each line in has `question`, `context`, and perhaps `domain` and `id`. Each line out has `id`,
`answer`, `start`, `end`, `score`, `expert` and `confidence`, which estimates the answer's F1 from
0 to 1. `--top-k K` adds `alternatives`, and `--min-confidence P` withholds unsure answers.

In Python, with this folder on `sys.path`:

```python
from predict import FOLDER, OnnxReader

OnnxReader(FOLDER).ask([{{"question": "Who pays?", "context": "The buyer pays."}}])
```

| file | holds |
| --- | --- |
| `trunk.onnx`, `top-N.onnx` | The layers that the experts share, if any, and each one's own |
| `reader.json`, `gate.npz` | Routing, decoding and confidence settings, and the learned gate |
| `reader/` | fsqa's code for routing, sentence selection, windows and decoding |
| `libraries/` | The exporting machine's builds of {carried}, for where they are not installed |
"""


def export_onnx(mixture: Mixture, folder: Path, *, int8: bool) -> None:
    folder.mkdir(parents=True)
    experts, encoder = mixture.experts, mixture.base.reader.encoder
    # A lone set of weights is quickest as one graph.
    owners = {e: e if e.run_id else next(o for o in experts if not o.run_id) for e in experts}
    graphs = {owner: f"top-{at}.onnx" for at, owner in enumerate(dict.fromkeys(owners.values()))}
    frozen = min(expert.reader.encoder.frozen for expert in experts)
    splits = len(graphs) > 1 and frozen and encoder.layers
    layer = min(frozen, encoder.depth) - 1 if splits else None
    parts = {name: _Part(owner.reader, layer, "logits") for owner, name in graphs.items()}
    if layer is not None:
        parts[onnx_reader.TRUNK] = _Part(experts[0].reader, layer, "hidden")
    for name in progress.each("exporting", list(parts)):
        _write_graph(parts[name], mixture, folder / name)
        if int8:
            _quantize(folder / name)

    entries = [settings_to_json(expert) | {"graph": graphs[owners[expert]]} for expert in experts]
    settings = json.dumps(routing_to_json(mixture) | {"experts": entries})
    (folder / onnx_reader.SETTINGS).write_text(settings, encoding="utf-8")
    mixture.tokenizer.backend.save(str(folder / onnx_reader.TOKENIZER))
    if gate := mixture.learned:
        np.savez_compressed(folder / onnx_reader.GATE, weights=gate.weights, bias=gate.bias)
    _write_code(folder, "int8" if int8 else "fp32")


class _Part(nn.Module):
    """The stock forward pass up to a layer's input, `hidden`, or from there on to the `logits`.

    Each runs the whole model. Tracing then drops the layers that its output does not depend on.
    """

    def __init__(self, reader: Reader, layer: int | None, output: str) -> None:
        super().__init__()
        self.model: Any = reader.module
        self.output = output
        self.layer = None if layer is None else reader.encoder.layers[layer]
        self.takes_types = reader.encoder.takes_types

    def forward(self, ids: Tensor, types: Tensor, hidden: Tensor | None = None) -> Tensor:
        found = []

        def swap(_: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            found.append(inputs[0])
            return inputs if hidden is None else (hidden, *inputs[1:])

        with (self.layer or nn.Identity()).register_forward_pre_hook(swap):
            outputs = self.model(ids, **{"token_type_ids": types} if self.takes_types else {})
        if self.output == "hidden":
            return found[0]
        return torch.stack([outputs.start_logits, outputs.end_logits], 2)


def _write_graph(part: _Part, mixture: Mixture, path: Path) -> None:
    # As long as can be, so that tracing takes any branch that only long inputs do.
    ids = torch.full(
        (1, mixture.windowing.max_length), mixture.tokenizer.backend.encode("a").ids[1]
    )
    inputs = {"input_ids": ids, "token_type_ids": torch.zeros_like(ids)}
    if part.layer is not None and part.output == "logits":
        inputs["hidden"] = torch.zeros(*ids.shape, part.model.config.hidden_size)
    try:
        with _as_stock(part.model), warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(
                part.eval(),
                tuple(inputs.values()),
                path,
                input_names=list(inputs),
                output_names=[part.output],
                dynamic_axes={name: {1: "tokens"} for name in (*inputs, part.output)},
                dynamo=False,
            )
    except RuntimeError as error:
        raise InputError(
            f"model {mixture.base.source!r}: cannot be written as ONNX ({str(error)[:200]}); "
            "use --format transformers"
        ) from None


@contextmanager
def _as_stock(model: Any) -> Iterator[None]:
    before = model.config._attn_implementation
    model.set_attn_implementation("eager")
    try:
        yield
    finally:
        model.set_attn_implementation(before)


def _quantize(path: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    logging.disable(logging.WARNING)  # It advises on the root logger.
    try:
        # Without `reduce_range`, products saturate on processors that lack VNNI.
        quantize_dynamic(
            path, path, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True
        )
    finally:
        logging.disable(logging.NOTSET)


def _write_code(folder: Path, precision: str) -> None:
    for path in (path for pattern in _MODULES for path in PACKAGE.glob(pattern)):
        (copy := folder / _COPY / path.relative_to(PACKAGE)).parent.mkdir(
            parents=True, exist_ok=True
        )
        code = re.sub(r"(?m)^from fsqa\b", f"from {_COPY}", path.read_text(encoding="utf-8"))
        copy.write_text(code, encoding="utf-8")
    (folder / _COPY / "__init__.py").touch()
    for file in (file for name in _CARRIED for file in distribution(name).files or ()):
        if ".." not in file.parts and file.suffix != ".pyc" and file.name != "direct_url.json":
            (copy := folder / "libraries" / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file.locate(), copy)
    texts = {
        "predict.py": _PREDICT,
        "README.md": _README.format(
            precision=precision, carried=", ".join(_CARRIED), python=get_python_version()
        ),
        "requirements.txt": "".join(f"{n}=={version(n)}\n" for n in (*_NEEDED, *_CARRIED)),
    }
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")
