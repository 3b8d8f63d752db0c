"""A mixture on disk: a manifest, each expert's trained tensors, and perhaps the base."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from safetensors import numpy as numpy_files
from safetensors.torch import load_file, save_file
from torch import Tensor

from fsqa.answering.answerer import settings_from_json, settings_to_json
from fsqa.answering.decoding import Decoding
from fsqa.answering.gate import LearnedGate
from fsqa.engine.devices import Runtime
from fsqa.engine.manifest import read_seen, reading, write_manifest
from fsqa.engine.pretrained import Pretrained, save_pretrained
from fsqa.models.qa.expert import Baseline, Expert
from fsqa.models.qa.mixture import Mixture
from fsqa.models.qa.reader import Base, load_base
from fsqa.params import Windowing

KIND = "qa"
_GATE = "gate.safetensors"


def save_mixture(mixture: Mixture, folder: Path, *, with_base: bool) -> None:
    """Saves it. Without the base, the manifest's source and revision find that again."""
    base, experts = mixture.base, mixture.experts
    folder.mkdir(parents=True, exist_ok=True)
    if with_base:
        save_pretrained(base.reader.module, base.tokenizer, folder / "base")
    entries = []
    for index, expert in enumerate(experts):
        weights = f"expert-{index}.safetensors" if expert.run_id else None
        if weights:
            save_file({k: v.detach() for k, v in expert.reader.trained().items()}, folder / weights)
        entries.append(
            {
                **settings_to_json(expert),
                "run_id": expert.run_id,
                "trained_on": expert.trained_on,
                "weights": weights,
                "frozen": expert.reader.encoder.frozen,
                "baseline": expert.baseline and expert.baseline.to_json(),
                "untrained": expert.untrained and asdict(expert.untrained),
            }
        )
    content = {
        "base": {"source": base.source, "revision": base.revision, "included": with_base}
        | {"decoding": asdict(base.decoding), "answers_questions": base.answers_questions},
        "experts": entries,
        **routing_to_json(mixture),
    }
    if mixture.learned:
        arrays = {"weights": mixture.learned.weights, "bias": mixture.learned.bias}
        numpy_files.save_file(arrays, folder / _GATE)
    write_manifest(folder, KIND, content, mixture.seen)


def routing_to_json(mixture: Mixture) -> dict[str, Any]:
    """Experts go by their place in `mixture.experts`."""
    experts = mixture.experts
    return {
        "windowing": {name: getattr(mixture.windowing, name) for name in Windowing.model_fields},
        "routes": {domain: experts.index(expert) for domain, expert in mixture.routes.items()},
        "fallback": experts.index(mixture.fallback) if mixture.fallback else None,
        "gate": mixture.gate,
        "gate_domains": mixture.learned and mixture.learned.domains,
    }


def load_mixture(
    folder: Path,
    manifest: dict[str, Any],
    runtime: Runtime,
    find_base: Callable[[str, str], Base] | None = None,
) -> Mixture:
    """Loads it. `find_base` is for a folder that does not include its base."""
    source, revision = manifest["base"]["source"], manifest["base"]["revision"]
    if find_base and not manifest["base"]["included"]:
        base = find_base(source, revision)
    else:
        base = load_base(Pretrained(source, revision, folder / "base"), runtime, check=False)
        # A bare encoder is saved with the random head that it was given.
        answers_questions = manifest["base"].get("answers_questions", True)
        decoding = Decoding.from_json(manifest["base"]["decoding"])
        base = replace(base, decoding=decoding, answers_questions=answers_questions)
    experts = [
        Expert(
            **settings_from_json(entry),
            reader=base.reader.variant(
                entry["frozen"], entry["weights"] and _read(folder / entry["weights"])
            ),
            run_id=entry["run_id"],
            trained_on=entry["trained_on"],
            baseline=entry["baseline"] and Baseline.from_json(entry["baseline"]),
            untrained=entry["untrained"] and Decoding.from_json(entry["untrained"]),
        )
        for entry in manifest["experts"]
    ]
    routes = {domain: experts[index] for domain, index in manifest["routes"].items()}
    fallback = None if manifest["fallback"] is None else experts[manifest["fallback"]]
    domains = manifest["gate_domains"]
    with reading(folder / _GATE) as path:
        learned = LearnedGate(domains, **numpy_files.load_file(path)) if domains else None
    windowing, seen = Windowing(**manifest["windowing"]), read_seen(folder)
    return Mixture(base, windowing, routes, fallback, seen, manifest["gate"], learned)


def _read(path: Path) -> dict[str, Tensor]:
    with reading(path):
        return load_file(path)
