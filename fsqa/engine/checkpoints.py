"""Pretrained models: finding them, pinning them to a revision, and loading them safely."""

import hashlib
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from huggingface_hub.utils import HFValidationError, disable_progress_bars
from safetensors import SafetensorError
from transformers import AutoTokenizer, PreTrainedModel
from transformers.utils import logging as transformers_logging

from fsqa.engine.tokenizer import Tokenizer
from fsqa.errors import InputError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    """A model's files. `source` finds them again, and `revision` says that they are the same."""

    source: str
    revision: str
    folder: Path = field(compare=False)
    on_hub: bool = False


def hub_checkpoint(name: str, revision: str | None = None) -> Checkpoint:
    """Downloads `HUB_ID` or `HUB_ID@REVISION`, unless it is in the cache."""
    repository, _, pinned = name.partition("@")
    revision = revision or pinned or None
    try:
        cached = try_to_load_from_cache(repository, "config.json", revision=revision)
        if not cached:
            log.info("downloading %s", repository)
        with nullcontext() if sys.stderr.isatty() and not cached else disable_progress_bars():
            files = snapshot_download(
                repository,
                revision=revision,
                allow_patterns=["*.json", "*.safetensors", "*.txt", "*.model"],
                ignore_patterns=["*/*"],
            )
    except LocalEntryNotFoundError:
        raise InputError(
            f"model {name!r}: not a folder, not downloaded yet, and not to be had from the Hub; "
            "check the name and the network"
        ) from None
    except (HfHubHTTPError, HFValidationError):
        raise InputError(f"model {name!r}: no such folder, and no such model on the Hub") from None
    return Checkpoint(repository, Path(files).name, Path(files), on_hub=True)


def folder_checkpoint(source: str, folder: Path, revision: str | None = None) -> Checkpoint:
    """A folder's revision is a hash of its weights."""
    total = hashlib.sha256()
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    found = total.hexdigest()[:40]
    if revision not in (None, found):
        raise InputError(f"the base model {source} has changed since it was trained on")
    return Checkpoint(source, found, folder)


def load_pretrained(auto_class: Any, checkpoint: Checkpoint) -> tuple[PreTrainedModel, bool]:
    """The model in fp32, and whether its head came with the checkpoint."""
    with _loading(checkpoint):
        model, info = auto_class.from_pretrained(
            checkpoint.folder,
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    missing = [name for name in info["missing_keys"] if "pooler" not in name]
    prefix = "" if model.base_model is model else f"{model.base_model_prefix}."
    if lost := [name for name in missing if name.startswith(prefix)]:
        raise InputError(f"model {checkpoint.source!r}: its weights lack {min(lost)}")
    return model, not missing


def load_tokenizer(checkpoint: Checkpoint) -> Tokenizer:
    with _loading(checkpoint):
        return Tokenizer(AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=False))


def save_pretrained(model: PreTrainedModel, tokenizer: Tokenizer, folder: Path) -> None:
    with _quiet():
        model.save_pretrained(folder)
        tokenizer.pretrained.save_pretrained(folder)


@contextmanager
def _loading(checkpoint: Checkpoint) -> Iterator[None]:
    if not any(checkpoint.folder.glob("*.safetensors")):
        raise InputError(
            f"model {checkpoint.source!r}: has no safetensors weights, and pickles are never loaded"
        )
    try:
        with _quiet():
            yield
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"model {checkpoint.source!r}: cannot be loaded: {cause}") from None


@contextmanager
def _quiet() -> Iterator[None]:
    """transformers reports each unused or new head at length; the callers check what matters."""
    level = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    hook = transformers_logging.set_tqdm_hook(
        lambda factory, args, kwargs: factory(*args, **kwargs | {"disable": True})
    )
    try:
        yield
    finally:
        transformers_logging.set_verbosity(level)
        transformers_logging.set_tqdm_hook(hook)
