"""Pretrained models: finding them, pinning them to a revision, and loading them safely."""

import json
import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import constants, snapshot_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from huggingface_hub.utils import HFValidationError, disable_progress_bars
from safetensors import SafetensorError
from transformers import AutoTokenizer, PreTrainedModel
from transformers.utils import logging as transformers_logging

from fsqa.data.examples import digest
from fsqa.data.files import file_digest
from fsqa.engine.manifest import require_digests
from fsqa.engine.tokenizer import Tokenizer
from fsqa.errors import InputError

log = logging.getLogger(__name__)

_WEIGHTS = ("*.safetensors",)
_VOCABULARY = ("tokenizer.json", "vocab.*", "merges.txt", "*.model")

# The Hub reads its switch on import, which may have been before fsqa set it.
constants.HF_HUB_DISABLE_TELEMETRY |= os.environ.get("HF_HUB_DISABLE_TELEMETRY") == "1"
# A mirror's settings may ask for decades, which overflows the wait for a connection.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)


@dataclass(frozen=True)
class Pretrained:
    """A model's files. `source` finds them again, and `revision` says that they are the same."""

    source: str
    revision: str
    folder: Path = field(compare=False)
    on_hub: bool = False


def from_hub(name: str, revision: str | None = None) -> Pretrained:
    """Downloads `HUB_ID` or `HUB_ID@REVISION`. If it is in the cache, the Hub is not asked."""
    repository, _, pinned = name.partition("@")
    fetch = partial(
        snapshot_download,
        repository,
        revision=revision or pinned or None,
        allow_patterns=["*.json", "*.safetensors", "*.txt", "*.model"],
        ignore_patterns=["*/*"],
    )
    try:
        files = None
        with suppress(LocalEntryNotFoundError):
            files = Path(fetch(local_files_only=True))
        # Another program may have fetched only the weights, or only the tokenizer.
        if not (files and all(_matching(files, kinds) for kinds in (_WEIGHTS, _VOCABULARY))):
            log.info("downloading %s", repository)
            with nullcontext() if sys.stderr.isatty() else disable_progress_bars():
                files = Path(fetch())
    except LocalEntryNotFoundError:
        raise InputError(
            f"model {name!r}: not a folder, not downloaded yet, and not to be had from the Hub; "
            "check the name and the network"
        ) from None
    except HfHubHTTPError, HFValidationError:
        raise InputError(f"model {name!r}: no such folder, and no such model on the Hub") from None
    # The Hub's cache names each large file by its digest.
    blobs = {path.name: path.resolve().name for path in _matching(files, _WEIGHTS)}
    digests = {name: blob for name, blob in blobs.items() if re.fullmatch("[0-9a-f]{64}", blob)}
    require_digests(files, digests, f"run `hf download {repository} --force-download`")
    return Pretrained(repository, files.name, files, on_hub=True)


def from_folder(source: str, folder: Path, revision: str | None = None) -> Pretrained:
    """A local model, whose revision is a hash of its weights, configuration and vocabulary."""
    files = _matching(folder, (*_WEIGHTS, "config.json", *_VOCABULARY))
    found = digest([file_digest(path) for path in files])
    if revision not in (None, found):
        raise InputError(f"the base model {source} has changed since it was trained on")
    return Pretrained(source, found, folder)


def _matching(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return sorted(path for pattern in patterns for path in folder.glob(pattern) if path.is_file())


def load_pretrained(auto_class: Any, pretrained: Pretrained) -> tuple[PreTrainedModel, bool]:
    """The model in fp32, and whether its head was pretrained too."""
    with _loading(pretrained):
        model, info = auto_class.from_pretrained(
            pretrained.folder,
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    missing = [name for name in info["missing_keys"] if "pooler" not in name]
    prefix = "" if model.base_model is model else f"{model.base_model_prefix}."
    if lost := [name for name in missing if name.startswith(prefix)]:
        raise InputError(f"model {pretrained.source!r}: its weights lack {min(lost)}")
    return model, not missing


def load_tokenizer(pretrained: Pretrained) -> Tokenizer:
    with _loading(pretrained):
        return Tokenizer(AutoTokenizer.from_pretrained(pretrained.folder, trust_remote_code=False))


def save_pretrained(model: PreTrainedModel, tokenizer: Tokenizer, folder: Path) -> None:
    with _quiet():
        model.save_pretrained(folder)
        tokenizer.pretrained.save_pretrained(folder)


@contextmanager
def _loading(pretrained: Pretrained) -> Iterator[None]:
    try:
        if not _has_only_safetensors(pretrained.folder):
            raise InputError(
                f"model {pretrained.source!r}: has no safetensors weights, "
                "and pickles are never loaded"
            )
        with _quiet():
            yield
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"model {pretrained.source!r}: cannot be loaded: {cause}") from None


def _has_only_safetensors(folder: Path) -> bool:
    """Also checks the files that its JSON names, since transformers would load any of them."""
    names = [path.name for path in _matching(folder, _WEIGHTS)]
    for path in _matching(folder, ("config.json", "*.safetensors.index.json")):
        settings = json.loads(path.read_bytes())
        names += settings.get("weight_map", {}).values()
        names += filter(None, [settings.get("transformers_weights")])
    return bool(names) and all(name.endswith(".safetensors") for name in names)


@contextmanager
def _quiet() -> Iterator[None]:
    """Silences transformers' long report on unused and new heads, which callers check."""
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
