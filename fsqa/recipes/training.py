"""The steps of a training run, whichever kind of model it trains."""

import logging
import math
from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from fsqa.data.examples import digest
from fsqa.data.files import list_files
from fsqa.data.splits import Split
from fsqa.data.texts import TextSplit
from fsqa.engine.checkpoint import BestEpoch
from fsqa.engine.devices import choose_runtime
from fsqa.engine.loop import refit
from fsqa.engine.task import EpochReport, Evaluation
from fsqa.errors import Pruned
from fsqa.models import Model
from fsqa.models.costs import latencies_ms, size_mb
from fsqa.params import DATA_PARAMS, Hardware, Training
from fsqa.params.types import split_paths
from fsqa.projects.snapshot import files_under
from fsqa.recipes.built_in import BuiltIn, log_base, log_data, log_test
from fsqa.recipes.cross_validation import Setup, best_epoch, cross_validate
from fsqa.recipes.execution import (
    LATENCY,
    SIZE,
    Config,
    Prepared,
    Result,
    Step,
    Trial,
    stored_params,
)
from fsqa.registry.logged_models import log_model
from fsqa.stats.comparison import Rows, corrected_gains
from fsqa.tracking.attempts import RunCheckpointer
from fsqa.tracking.runs import Run, safe_key
from fsqa.tracking.scores import (
    CORRECTED_GAINS,
    OUT_OF_FOLD,
    epoch_scores,
    log_answers,
    log_examples,
    scores_file,
)
from fsqa.tracking.weights import DROPPED, WEIGHTS, has_model

log = logging.getLogger(__name__)


_MODELS = ("model", "augment_model")
_TIMED = 5
_TESTED_ON = "fsqa.tested_on"


class Trainer[T: Training](BuiltIn[T]):
    # Whether a run on its own logs a model that stands alone, and not only what it trained.
    logs_standalone = False

    @abstractmethod
    def set_up(
        self, prepared: Prepared[T], run: Run, trial: Trial | None, fold: int | None
    ) -> Setup: ...

    @abstractmethod
    def folds(self, params: T) -> int:
        """How many folds it has, which is 0 without cross-validation."""

    @abstractmethod
    def pool(self, params: T, folds: list[Rows]) -> Evaluation:
        """The scores over several folds' rows, in the order of the dev examples."""

    @abstractmethod
    def data_paths(self, params: T) -> list[str | None]:
        """The lists of data files that its parameters name."""

    @abstractmethod
    def score_untrained(self, params: T, fold: int | None) -> Evaluation:
        """Epoch 0 on one fold, or on dev."""

    @abstractmethod
    def untrained_model(self, params: T) -> Model:
        """The base as a model to time, which shares only its weights and its trunk cache."""

    @abstractmethod
    def require_screenable(self, params: T) -> None:
        """Refuses a base whose epoch 0 would say nothing about it."""

    def epoch_zero(self, params: T) -> Evaluation:
        """On dev, or pooled over the folds."""
        folds = [self.score_untrained(params, n).rows for n in range(self.folds(params))]
        return self.pool(params, [*folds]) if folds else self.score_untrained(params, None)

    def run(self, prepared: Prepared[T], run: Run, trial: Trial | None) -> Result:
        params, runtime = prepared.params, choose_runtime(prepared.params)
        log_base(run, self.cache.pretrained(params.model), runtime)
        log_data(run, prepared.splits("train", "dev"))
        with torch.random.fork_rng(devices=[]):  # Training seeds the process's generator.
            fit = self._fit_folds if self.folds(params) else self._fit
            setup, best, logger = fit(prepared, run, trial)
        result = Result(run, {trial.metric: logger.curve} if trial else {})
        run.log_metrics(
            {SIZE: size_mb(setup.network.module)} | logger.unlogged(best.report), params.epochs
        )
        log_answers(run, "dev", prepared.examples("dev"), best.report.dev.rows)
        if trial and not trial.keeps(result):
            run.set_tags({DROPPED: "true"})
            return result
        model = setup.model_of(best)
        if not trial or LATENCY in trial.other_metrics:
            latency = fmean(latencies_ms(model, prepared.examples("dev"), _TIMED))
            run.log_metrics({LATENCY: latency}, params.epochs)
        if self.logs_standalone and not trial:
            log_model(run, model)
        else:
            with run.logging_folder(WEIGHTS) as folder:
                model.save(folder, standalone=False)
        if not trial:
            self._test(prepared, run, model)
        return result

    def _fit(
        self, prepared: Prepared[T], run: Run, trial: Trial | None
    ) -> tuple[Setup, BestEpoch, EpochLogger]:
        params, setup = prepared.params, self.set_up(prepared, run, trial, None)
        logger = EpochLogger(run, params, trial)
        return setup, setup.train(params, logger, RunCheckpointer(run)), logger

    def _fit_folds(
        self, prepared: Prepared[T], run: Run, trial: Trial | None
    ) -> tuple[Setup, BestEpoch, EpochLogger]:
        """Cross-validates, and then trains on all the examples up to the epoch that did best."""
        params = prepared.params
        setups = [partial(self.set_up, prepared, run, trial, n) for n in range(self.folds(params))]
        reports = cross_validate(run, params, setups, partial(self.pool, params), trial)
        if not reports:
            untrained = self.epoch_zero(params)
            reports = [EpochReport(0, untrained.named("dev"), untrained)]
        logger = EpochLogger(run, params, trial and Trial(trial.metric))
        for report in reports:
            logger(report)
        best, setup = best_epoch(reports, params), self.set_up(prepared, run, trial, None)
        refit(setup.network, setup.task, params, best.epoch)
        baseline = (trial and trial.baseline) or self.baseline(prepared)
        assert baseline
        run.log_table(scores_file("base/dev"), [*map(dict, baseline.rows)])
        log_examples(run, "dev", prepared.examples("dev"))
        run.set_tags({OUT_OF_FOLD: baseline.name})
        if not trial:
            keepable = reports[-1:] if params.keep_epoch == "last" else reports
            run.log_json(
                CORRECTED_GAINS, corrected_gains(baseline.rows, [r.dev.rows for r in keepable])
            )
        return setup, BestEpoch(best, setup.network.snapshot()), logger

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
        log_examples(run, "dev", prepared.examples("dev"))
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
        # A run that this process made has no past.
        history = (lambda key: {}) if run.created else run.history
        self._logged = {key: history(key) for key in ("train/loss", params.select_by)}
        self.curve = history(trial.metric) if trial and trial.metric else {}
        latest = {} if run.created else run.fetch().data.metrics
        self._best = {key: value for key, value in latest.items() if key.startswith("best/")}

    def unlogged(self, kept: EpochReport) -> dict[str, float]:
        """The kept epoch's `best/` metrics, unless those are the ones that were last logged."""
        return {} if _as_best(kept) == self._best else _as_best(kept)

    def __call__(self, report: EpochReport) -> None:
        epoch, metrics = report.epoch, report.metrics
        if any(past.get(epoch) != metrics.get(key) for key, past in self._logged.items()):
            self._run.log_table(epoch_scores(epoch), report.dev.rows)
            key, params = self._params.select_by, self._params
            record = self._best.get(safe_key(f"best/{key}"), -math.inf)
            if params.keep_epoch == "last" or metrics.get(key, -math.inf) > record:
                self._best = _as_best(report)
            # At every epoch, so that a running or a pruned trial has a score too.
            self._run.log_metrics(metrics | self._best, epoch)
            shown = (f"{key} {metrics[key]:.4g}" for key in self._logged if key in metrics)
            log.info("epoch %d  %s", epoch, "  ".join(shown))
        if self._trial and self._trial.metric in metrics:
            self.curve[epoch] = value = metrics[self._trial.metric]
            # Epoch 0 says nothing about a configuration.
            step = Step(epoch, value, self._params.epochs, metrics.get("train/task_loss"))
            if epoch and self._trial.report(step):
                raise Pruned(f"pruned after epoch {epoch}")


def _as_best(report: EpochReport) -> dict[str, float]:
    named = {"best/epoch": report.epoch} | report.dev.named("best/dev")
    return {safe_key(key): value for key, value in named.items()}
