"""Loading models, and keeping what a process has loaded or worked out for its later trials."""

import gc
import os
import re
from collections.abc import Callable, Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from fsqa.answering.decoding import Answer, Decoding
from fsqa.answering.windows import Window, cut_windows
from fsqa.data.examples import Seen
from fsqa.data.questions import Reading, read_questions
from fsqa.data.splits import Split, Splits, load_splits
from fsqa.engine.devices import Runtime
from fsqa.engine.encoder import Encoder
from fsqa.engine.manifest import SAVED_INSIDE, read_manifest, read_seen
from fsqa.engine.pretrained import Pretrained, from_folder, from_hub
from fsqa.engine.tokenizer import Tokenizer
from fsqa.engine.trunk_cache import TrunkCache
from fsqa.errors import DamagedFile, InputError
from fsqa.folders import locate
from fsqa.models import FindBase, Model
from fsqa.models.loading import load_saved
from fsqa.models.multitask.model import MultitaskModel, load_encoder
from fsqa.models.qa.model import QaModel, plain_reader
from fsqa.models.qa.reader import Base, Reader, find_answers, load_base
from fsqa.params import FileOptions, QaData, Windowing
from fsqa.params.types import require_hub_name

MEMORY_SHARE = 0.4
RUN_ID = re.compile(r"[0-9a-f]{32}")


class ModelCache:
    def __init__(self, memory_share: float = MEMORY_SHARE) -> None:
        """`memory_share` is how much of a device's free memory the trunk caches may take."""
        self._memory_share = memory_share / int(os.environ.get("FSQA_WORKERS_PER_DEVICE", "1"))
        self._made: dict[Hashable, Any] = {}
        self._trunk_caches: dict[torch.device, list[TrunkCache]] = {}
        # By name. Once found or given, a Hub model's revision does not move.
        self.hub_revisions: dict[str, str] = {}

    def once[T](self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def pretrained(self, name: str, revision: str | None = None) -> Pretrained:
        """The files of anything that MODEL can be."""
        wanted = revision or self.hub_revisions.get(name)
        found = self.once(("pretrained", name, revision), lambda: _find(name, wanted))
        if found.on_hub and not revision:
            self.hub_revisions[name] = found.revision
        return found

    def base(self, name: str, runtime: Runtime, revision: str | None = None) -> Base:
        """A model to train from: a transformers pretrained, or a saved expert on its own base."""
        pretrained = self.pretrained(name, revision)

        def load() -> Base:
            if read_manifest(pretrained.folder):
                base = self._merged(pretrained, runtime)
            else:
                base = load_base(pretrained, runtime, check=not revision)
            self._caching(base.reader.encoder)
            return base

        return self.once(("base", pretrained, runtime), load)

    def base_finder(self, runtime: Runtime) -> FindBase:
        return lambda source, revision: self.base(source, runtime, revision)

    def encoder(
        self, name: str, runtime: Runtime
    ) -> tuple[Encoder, Tokenizer, MultitaskModel | None]:
        """A multitask model's start, and the earlier such model that it is from, if any."""
        pretrained = self.pretrained(name)

        def load() -> tuple[Encoder, Tokenizer, MultitaskModel | None]:
            earlier: Any = read_manifest(pretrained.folder) and self.model(name, runtime)
            if isinstance(earlier, QaModel):
                base = self.base(name, runtime)
                return base.reader.encoder, base.tokenizer, None
            if earlier:
                return self._caching(earlier.encoder), earlier.tokenizer, earlier
            encoder, tokenizer = load_encoder(pretrained, runtime)
            return self._caching(encoder), tokenizer, None

        return self.once(("encoder", pretrained, runtime), load)

    def model(self, name: str, runtime: Runtime) -> Model:
        """A model to predict with."""

        def load() -> Model | None:
            folder = self.pretrained(name).folder
            return load_saved(folder, runtime, self.base_finder(runtime))

        try:
            saved = load()
        except DamagedFile:
            if not _forget_download(name):
                raise
            self._made.pop(("pretrained", name, None), None)
            saved = load()
        return saved or plain_reader(self.base(name, runtime))

    def mixture(self, name: str, runtime: Runtime) -> QaModel:
        if not isinstance(model := self.model(name, runtime), QaModel):
            raise InputError(f"model {name!r} is a multitask model, not a reader")
        return model

    def _caching(self, encoder: Encoder) -> Encoder:
        """The bases that a study searches divide one budget."""
        free = self.once(("memory", device := encoder.runtime.device), encoder.runtime.free_memory)
        (sharing := self._trunk_caches.setdefault(device, [])).append(encoder.cache)
        for cache in sharing:
            cache.budget = int(free * self._memory_share / len(sharing))
        return encoder

    def _merged(self, pretrained: Pretrained, runtime: Runtime) -> Base:
        saved = self.mixture(pretrained.source, runtime)
        if len(saved.experts) > 1:
            raise InputError(
                f"model {pretrained.source!r} is a mixture; give the run of one of its experts"
            )
        [expert], tokenizer = saved.experts, saved.base.tokenizer
        reader = Reader(expert.reader.module, runtime)
        source, revision = pretrained.source, pretrained.revision
        decoding = replace(expert.decoding, null_threshold=None)
        return Base(source, revision, reader, tokenizer, True, saved.seen, decoding)

    def seen(self, name: str, revision: str | None = None) -> Seen:
        pretrained = self.pretrained(name, revision)
        return self.once(("seen", pretrained), lambda: read_seen(pretrained.folder))

    def read(self, paths: str, options: FileOptions) -> Reading:
        return self.once(("read", paths, options), lambda: read_questions(paths, options))

    def splits(self, params: QaData, earlier: Seen) -> Splits[Split]:
        """`earlier` is what the model to be trained has seen already."""
        key = ("splits", *(getattr(params, name) for name in QaData.model_fields), earlier)
        return self.once(key, lambda: load_splits(params, earlier, self.read))

    def windows(
        self,
        base: Base,
        split: Split,
        windowing: Windowing,
        budget: int | None,
        *,
        training: bool = False,
    ) -> list[list[Window]]:
        sizes = windowing.max_length, windowing.overlap, budget
        return self.once(
            ("windows", base.revision, split.digest, sizes, training),
            lambda: cut_windows(
                split.examples, base.tokenizer, windowing, budget, training=training
            ),
        )

    def base_answers(
        self, base: Base, frozen: int, split: Split, windowing: Windowing, decoding: Decoding
    ) -> list[Answer]:
        """The untrained base's answers. On the way, its first `frozen` stages are cached."""
        windows = self.windows(base, split, windowing, decoding.context_budget)
        return self.once(
            ("answers", id(base), id(windows), decoding),
            lambda: find_answers(base.reader.variant(frozen), split.examples, windows, decoding),
        )

    def release(self, encoder: Encoder) -> None:
        """Gives the share of memory of a base that will not be trained to the others."""
        if (cache := encoder.cache) in (sharing := self._trunk_caches[encoder.runtime.device]):
            sharing.remove(cache)
            for other in sharing:
                other.budget += cache.budget // len(sharing)
            cache.budget = 0
            cache.make_room()

    def clear(self) -> None:
        """Gives a GPU's memory back, for other processes to use."""
        self._made.clear()
        self._trunk_caches.clear()
        gc.collect()
        torch.cuda.empty_cache()


def _find(name: str, revision: str | None) -> Pretrained:
    path = Path(name).expanduser().absolute()
    if (folder := locate(path)).is_dir():
        inner = folder / SAVED_INSIDE
        return from_folder(str(path), inner if inner.is_dir() else folder, revision)
    if _is_in_store(name):
        # Imported here so that a folder or a Hub id does not wait for MLflow to load.
        from fsqa.tracking.weights import find_saved

        return from_folder(*find_saved(name), revision)
    try:
        if not revision or Path(name).is_absolute():  # Otherwise it is known to be the Hub's.
            require_hub_name(name, Path())
    except ValueError as error:
        raise InputError(f"model {name!r}: {error}") from None
    return from_hub(name, revision)


def _is_in_store(name: str) -> bool:
    return name.startswith("models:/") or bool(RUN_ID.fullmatch(name))


def _forget_download(name: str) -> bool:
    """Deletes this machine's copy of a model that is on a server. False if there is no such."""
    if not _is_in_store(name):
        return False
    from fsqa.tracking import store, weights

    return store.forget_download(weights.find_saved(name)[1])
