"""A multitask model on disk: a manifest, a transformers folder, and the heads."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file

from fsqa.engine.checkpoints import Checkpoint, save_pretrained
from fsqa.engine.devices import Runtime
from fsqa.engine.integrity import reading
from fsqa.engine.manifest import read_seen, write_manifest
from fsqa.multitask.heads import Head
from fsqa.multitask.model import MultitaskModel, load_encoder

KIND = "multitask"


def save_multitask(model: MultitaskModel, folder: Path) -> None:
    save_pretrained(model.encoder.model, model.tokenizer, folder / "encoder")
    save_file(model.head.state_dict(), folder / "heads.safetensors")
    content = {"heads": [asdict(head) for head in model.heads], "max_length": model.max_length}
    write_manifest(folder, KIND, content, model.seen)


def load_multitask(folder: Path, manifest: dict[str, Any], runtime: Runtime) -> MultitaskModel:
    checkpoint = Checkpoint(str(folder), "", folder / "encoder")
    encoder, tokenizer = load_encoder(checkpoint, runtime, check=False)
    heads = [Head(**head) for head in manifest["heads"]]
    model = MultitaskModel(encoder, tokenizer, heads, manifest["max_length"])
    with reading(folder / "heads.safetensors") as path:
        model.head.load_state_dict(load_file(path))
    model.seen = read_seen(folder)
    return model
