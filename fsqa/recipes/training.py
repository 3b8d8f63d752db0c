"""The steps of a training run, whichever kind of model it trains."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch

from fsqa.data.examples import digest
from fsqa.data.files import list_files
from fsqa.data.splits import Split
from fsqa.data.texts import TextSplit
from fsqa.engine.checkpoint import BestEpoch
from fsqa.engine.devices import choose_runtime
from fsqa.engine.loop import train
from fsqa.engine.network import Network
from fsqa.engine.task import EpochReport, Evaluation, Task
from fsqa.errors import Stopped
from fsqa.models import Model
from fsqa.params import DATA_PARAMS, Hardware, Training
from fsqa.params.types import split_paths
from fsqa.projects.snapshot import files_under
from fsqa.recipes.built_in import BuiltIn, log_base, log_data, log_test
from fsqa.recipes.execution import Config, Prepared, Result, Step, Trial, stored_params
from fsqa.registry.logged_models import log_model
from fsqa.tracking.attempts import RunCheckpointer
from fsqa.tracking.runs import Run
from fsqa.tracking.scores import epoch_scores
from fsqa.tracking.weights import WEIGHTS, has_model

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Training)

_MODELS = ("model", "augment_model")
_TESTED_ON = "fsqa.tested_on"


@dataclass(frozen=True)
class Setup:
    network: Network
    task: Task
    # Epoch 0's scores, where they are known already.
    untrained: Evaluation | None
    # Makes the model from the epoch that was kept.
    model_of: Callable[[BestEpoch], Model]


class Trainer(BuiltIn[T]):
    # Whether a run on its own logs a model that stands alone, and not only what it trained.
    logs_standalone = False

    @abstractmethod
    def set_up(self, prepared: Prepared[T], run: Run, trial: Trial | None) -> Setup: ...

    @abstractmethod
    def data_paths(self, params: T) -> list[str | None]:
        """The lists of data files that its parameters name."""

    def run(self, prepared: Prepared[T], run: Run, trial: Trial | None) -> Result:
        params, runtime = prepared.params, choose_runtime(prepared.params)
        log_base(run, self.cache.pretrained(params.model), runtime)
        log_data(run, prepared.splits("train", "dev"))
        epochs = EpochLogger(run, params, trial)
        with torch.random.fork_rng(devices=[]):  # Training seeds the process's generator.
            setup = self.set_up(prepared, run, trial)
            best = train(
                setup.network, setup.task, params, epochs, setup.untrained, RunCheckpointer(run)
            )
        model, epoch = setup.model_of(best), best.report.epoch
        run.log_metrics({"best/epoch": epoch} | best.report.dev.named("best/dev"), epoch)
        if self.logs_standalone and not trial:
            log_model(run, model)
        else:
            with run.logging_folder(WEIGHTS) as folder:
                model.save(folder, standalone=False)
        if not trial:
            self._test(prepared, run, model)
        return Result(run, epochs.curve)

    def publish(self, run: Run, data: Config) -> None:
        """Scores a trial on the test set in `data`, which it never saw, and logs its model."""
        prepared = self.prepare(self.parse(stored_params(run) | data, f"run {run.id}"))
        tests = digest([split.digest for split in prepared.splits("test").values()])
        if run.tags.get(_TESTED_ON) != tests:
            model = self.cache.model(run.id, choose_runtime(prepared.params))
            self._test(prepared, run, model)
            if not has_model(run):
                log_model(run, model)
            run.set_tags({_TESTED_ON: tests})

    def _test(self, prepared: Prepared[T], run: Run, model: Model) -> None:
        if examples := prepared.examples("test"):
            log_data(run, prepared.splits("test"))
            log_test(run, model, examples, self.cache.base_finder(choose_runtime(prepared.params)))

    def fingerprint(self, params: T) -> dict[str, Any]:
        values = params.model_dump(exclude={*DATA_PARAMS, *Hardware.model_fields})
        # A moved folder is the same model, and a moved alias is another.
        for name in values.keys() & _MODELS:
            if name == "model" or Path(values[name]).is_absolute():
                values[name] = self.cache.pretrained(values[name]).revision
        return {**self.prepare(params).digests} | {f"params.{k}": v for k, v in values.items()}

    def local_files(self, params: T) -> dict[Path, list[Path]]:
        models = (Path(getattr(params, name, "")) for name in _MODELS)
        found = {path: files_under(path) for path in models if path.is_absolute()}
        paths = (
            path for names in filter(None, self.data_paths(params)) for path in split_paths(names)
        )
        # Each worker fetches a URL for itself.
        return found | {p: [*map(Path, list_files(str(p)))] for p in paths if isinstance(p, Path)}

    def digests(self, params: T, data: Mapping[str, Split | TextSplit]) -> dict[str, Any]:
        used = {f"{use} data": s.digest for use, s in data.items() if not use.startswith("test")}
        return used | {"params.model": self.cache.pretrained(params.model).revision}


class EpochLogger:
    """Logs each epoch on the run, and reports it to the study.

    A resumed run may pass through epochs that it had logged before. On another device or thread
    count they come out otherwise, and only then are they logged again.
    """

    def __init__(self, run: Run, params: Training, trial: Trial | None = None) -> None:
        self._run, self._params, self._trial = run, params, trial
        self._logged = {key: run.history(key) for key in ("train/loss", params.select_by)}
        self.curve = run.history(trial.metric) if trial and trial.metric else {}

    def __call__(self, report: EpochReport) -> None:
        epoch, metrics = report.epoch, report.metrics
        if any(past.get(epoch) != metrics.get(key) for key, past in self._logged.items()):
            self._run.log_table(epoch_scores(epoch), report.dev.rows)
            self._run.log_metrics(metrics, epoch)
            shown = (f"{key} {metrics[key]:.4g}" for key in self._logged if key in metrics)
            log.info("epoch %d  %s", epoch, "  ".join(shown))
        if self._trial and self._trial.metric in metrics:
            self.curve[epoch] = value = metrics[self._trial.metric]
            # Epoch 0 says nothing about a configuration.
            step = Step(epoch, value, self._params.epochs, metrics.get("train/task_loss"))
            if epoch and self._trial.report(step):
                raise Stopped(f"pruned after epoch {epoch}")
