"""A checkpoint: all that a run needs to carry on after an epoch, as safetensors and JSON."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from fsqa.engine.learner import Learner
from fsqa.engine.manifest import folder_digests, read_json, reading, require_digests
from fsqa.engine.task import EpochReport, Evaluation

_DIGESTS = "digests.json"


@dataclass(frozen=True)
class BestEpoch:
    """The best epoch on dev, with its weights."""

    report: EpochReport
    tensors: dict[str, Tensor]


@dataclass
class LoopState:
    learner: Learner
    best: BestEpoch
    # The last epoch that is done.
    epoch: int = 0

    def save(self, folder: Path) -> None:
        learner, report = self.learner, self.best.report
        moments = learner.optimizer.state_dict()["state"]
        groups = {
            "kept": self.best.tensors,
            "moments": {f"{i}.{k}": v for i, state in moments.items() for k, v in state.items()},
            "random": {"state": learner.network.encoder.runtime.random_state()},
        } | self._weights()
        for name, tensors in groups.items():
            save_file({k: v.detach() for k, v in tensors.items()}, folder / f"{name}.safetensors")
        notes = [self.epoch, report.epoch, report.metrics, report.dev.metrics]
        (folder / "state.json").write_text(json.dumps(notes))
        (folder / _DIGESTS).write_text(json.dumps(folder_digests(folder)))

    @torch.no_grad()
    def load(self, folder: Path) -> None:
        """Takes on a saved state, or raises `DamagedFile` before it has changed anything."""
        if (folder / _DIGESTS).exists():
            require_digests(folder, read_json(folder / _DIGESTS))
        saved = {}
        for name in ("kept", "moments", "random", *self._weights()):
            with reading(folder / f"{name}.safetensors") as path:
                # Copied, since the file is deleted while the run goes on.
                saved[name] = {k: v.clone() for k, v in load_file(path).items()}
        self.epoch, best, metrics, dev = read_json(folder / "state.json")
        self.best = BestEpoch(EpochReport(best, metrics, Evaluation(dev, [])), saved["kept"])
        for name, weights in self._weights().items():
            for key, tensor in saved[name].items():
                weights[key].copy_(tensor)
        state = self.learner.optimizer.state_dict()
        for key, tensor in saved["moments"].items():
            index, _, name = key.partition(".")
            state["state"].setdefault(int(index), {})[name] = tensor
        self.learner.optimizer.load_state_dict(state)
        runtime, random_state = self.learner.network.encoder.runtime, saved["random"]["state"]
        if random_state.shape == runtime.random_state().shape:
            runtime.set_random_state(random_state)
        else:  # Another kind of device has another generator.
            torch.manual_seed(self.learner.params.seed + self.epoch)

    def _weights(self) -> dict[str, dict[str, Tensor]]:
        teacher = self.learner.teacher
        networks = {"student": self.learner.network} | (
            {"teacher": teacher.network} if teacher else {}
        )
        return {name: dict(network.trained()) for name, network in networks.items()}


class Checkpointer(Protocol):
    """Somewhere to put a `LoopState` that outlives the process."""

    def restore(self, state: LoopState) -> None:
        """Loads the last one saved, if there is one."""

    def offer(self, state: LoopState) -> None:
        """Saves it, if enough time has passed. It is called between epochs."""
