"""The `train-smart` recipe: fine-tuning one encoder on classification and regression tasks."""

from dataclasses import replace
from functools import reduce
from itertools import chain
from operator import attrgetter, or_

import torch
from torch import Tensor

from fsqa.data.text_splits import Start, TaskData, load_tasks
from fsqa.data.texts import TextSplit, read_tasks
from fsqa.engine.checkpoint import BestEpoch
from fsqa.engine.devices import choose_runtime
from fsqa.engine.loop import TRAIN_METRICS
from fsqa.engine.manifest import read_manifest
from fsqa.engine.packing import Input
from fsqa.engine.task import Evaluation
from fsqa.errors import InputError, require_known
from fsqa.models.multitask.heads import Head, main_metric, metric_names, score_rows
from fsqa.models.multitask.model import MultitaskModel, usual_label_rows
from fsqa.models.multitask.probe import Probe, fit_probe, readings, start_from
from fsqa.models.multitask.task import RoundRobin
from fsqa.params import Division, SmartParams
from fsqa.recipes.cross_validation import Setup
from fsqa.recipes.execution import Prepared, Trial
from fsqa.recipes.training import Trainer
from fsqa.stats.comparison import Rows
from fsqa.stats.wording import USUAL_LABEL
from fsqa.tracking.runs import Run
from fsqa.tracking.scores import DevBaseline

_SHAPING_EPOCH_0 = {"model", "tasks", "holdout", "folds", "train_layers", "max_length"}
_SHAPING_EPOCH_0 |= {"pooling", "pairs", "head_start"}
# With no frozen trunk to cache, the probe's pass is extra work, and a rough start will do.
_PROBED_BEFORE_FULL_TRAINING = 2000
_HEAD_DROPOUT = 0.1


class TrainSmart(Trainer[SmartParams]):
    logs_standalone = True

    def prepare(self, params: SmartParams) -> Prepared[SmartParams]:
        tasks, heads = self._tasks(params), self._heads(params)
        metrics = [f"dev/{name}" for name in metric_names(heads)]
        require_known("select_by", params.select_by, metrics)
        encoder, tokenizer, _ = self.cache.encoder(params.model, choose_runtime(params))
        examples = (example for task in tasks.values() for example in task.train.examples)
        tokenizer.require_readable((example.task, example.texts[0]) for example in examples)
        encoder.require_fit(params.max_length or 0)
        frozen = encoder.frozen_for(params.train_layers, adapting=False)
        data = {
            f"{use}/{name}": split
            for name, task in tasks.items()
            for use in ("train", "dev", "test")
            if (split := getattr(task, use))
        }
        sizes = {f"tasks.{name}.batch_size": task.spec.batch_size for name, task in tasks.items()}
        return Prepared(
            **self.described(params.with_lr(encoder.trained_share(frozen))),
            data=data,
            metrics=[*TRAIN_METRICS, *metrics, *(f"train/{main_metric(head)}" for head in heads)],
            digests=self.digests(params, data) | sizes,
        )

    def data_paths(self, params: SmartParams) -> list[str | None]:
        paths = [p for t in read_tasks(params.tasks).values() for p in (t.train, t.dev, t.test)]
        return paths if params.tasks.startswith("{") else [*paths, params.tasks]

    def folds(self, params: SmartParams) -> int:
        return params.folds or 0

    def pool(self, params: SmartParams, folds: list[Rows]) -> Evaluation:
        rows = [dict(r) for name in self._tasks(params) for r in chain(*folds) if r["task"] == name]
        return Evaluation(score_rows(self._heads(params, None), rows), rows)

    def set_up(
        self, prepared: Prepared[SmartParams], run: Run, trial: Trial | None, fold: int | None
    ) -> Setup:
        params, tasks = prepared.params, self._tasks(prepared.params, fold)
        start = self._untrained(params, fold)
        frozen, task = start.encoder.frozen, self._round_robin(start, params, fold)
        run.log_json("tasks.json", {name: task.spec.model_dump() for name, task in tasks.items()})

        def model_of(best: BestEpoch) -> MultitaskModel:
            trained = start.variant(frozen, best.tensors)
            trained.heads = [head.calibrated(best.report.dev.rows) for head in trained.heads]
            trained.seen = reduce(or_, (task.seen for task in tasks.values()))
            return trained

        is_refit = params.folds and fold is None
        untrained = None if is_refit else self.score_untrained(params, fold)
        return Setup(start.fork(frozen), task, untrained, model_of)

    def score_untrained(self, params: SmartParams, fold: int | None) -> Evaluation:
        model = self._untrained(params, fold)
        return self.cache.once(
            ("epoch 0", id(model)), lambda: self._round_robin(model, params, fold).evaluate(model)
        )

    def untrained_model(self, params: SmartParams) -> MultitaskModel:
        # Only its size and speed matter, so no probe is fitted.
        pairs = "joined" if params.pairs == "auto" else params.pairs
        model = self._untrained(
            params.model_copy(update={"head_start": "random", "pairs": pairs}), None
        )
        return model.variant(model.encoder.frozen)

    def require_screenable(self, params: SmartParams) -> None:
        if params.head_start != "probe":
            raise InputError("params.head_start: a screen compares the bases' probes; leave it out")

    def baseline(self, prepared: Prepared[SmartParams]) -> DevBaseline:
        params, folds = prepared.params, []
        for fold in range(params.folds) if params.folds else [None]:
            examples = [e for task in self._tasks(params, fold).values() for e in task.dev.examples]
            folds.append(usual_label_rows(self._heads(params, fold), examples))
        # A regression's mean differs by fold, which would pass for a correlation with the labels.
        means = {head.task: head.usual for head in self._heads(params, None) if not head.labels}
        rows = self.pool(params, [*folds]).rows
        return DevBaseline(
            USUAL_LABEL, [r | {"prediction": means.get(r["task"], r["prediction"])} for r in rows]
        )

    def _tasks(self, params: SmartParams, fold: int | None = None) -> dict[str, TaskData]:
        division = Division(holdout=params.holdout, folds=params.folds)
        earlier = self._earlier_heads(params)
        start = Start(
            self.cache.seen(params.model),
            tuple((head.task, frozenset(head.labels)) for head in earlier.values()),
            params.pairs in ("apart", "auto") or any(head.apart for head in earlier.values()),
        )
        tasks = self.cache.once(
            ("tasks", params.tasks, start, division),
            lambda: load_tasks(params.tasks, start, division),
        )
        return {name: replace(task, **vars(task.fold(fold))) for name, task in tasks.items()}

    def _earlier_heads(self, params: SmartParams) -> dict[str, Head]:
        """By task, where `model` is an earlier run of this recipe."""
        base = self.cache.pretrained(params.model)
        manifest = self.cache.once(("manifest", base), lambda: read_manifest(base.folder)) or {}
        return {head["task"]: Head(**head) for head in manifest.get("heads", ())}

    def _heads(self, params: SmartParams, fold: int | None = None) -> list[Head]:
        """A fold's heads are fitted on its own examples, but have an output for every label."""
        whole, own = self._tasks(params), self._tasks(params, fold)
        digests = ((k, task.train.digest, whole[k].train.digest) for k, task in own.items())
        return self.cache.once(
            ("heads", *digests),
            lambda: [
                replace(Head.fitted(name, task), labels=Head.fitted(name, whole[name]).labels)
                for name, task in own.items()
            ],
        )

    def _round_robin(
        self, model: MultitaskModel, params: SmartParams, fold: int | None
    ) -> RoundRobin:
        tasks = self._tasks(params, fold)

        def tokens_of(name: str, split: TextSplit) -> list[Input]:
            reading = params.model, model.max_length, model.head_of(name).apart
            key = ("tokens", split.digest, *reading)
            return self.cache.once(key, lambda: model.tokenize(split.examples))

        tokens = {
            (name, use): tokens_of(name, getattr(task, use))
            for name, task in tasks.items()
            for use in ("train", "dev")
        }
        return RoundRobin(model, tasks, tokens)

    def _untrained(self, params: SmartParams, fold: int | None) -> MultitaskModel:
        """Epoch 0. It is made once for all the trials that share it, and must not be changed."""
        seed = params.seed if params.head_start == "random" else None
        shaping = params.model_dump(include=_SHAPING_EPOCH_0).values()
        key = ("untrained", choose_runtime(params), seed, fold, *shaping)
        with torch.random.fork_rng(devices=[]):
            return self.cache.once(key, lambda: self._start(params, fold))

    def _start(self, params: SmartParams, fold: int | None) -> MultitaskModel:
        """After an earlier run that read the same tasks in the same way, its heads carry on."""
        encoder, tokenizer, earlier = self.cache.encoder(params.model, choose_runtime(params))
        frozen = encoder.frozen_for(params.train_layers, adapting=False)
        max_length = params.max_length or min(encoder.max_length, 512)
        pooling = params.pooling or (earlier.pooling if earlier else "first")
        # A probe's weights are large, and cancel out only on whole states.
        dropout = 0 if params.head_start == "probe" else _HEAD_DROPOUT

        def build(heads: list[Head]) -> MultitaskModel:
            model = MultitaskModel(encoder, tokenizer, heads, max_length, pooling, dropout)
            return model.variant(frozen)

        # For each task, the ways in which it may be read.
        before = self._earlier_heads(params)
        choices = [readings(h, params.pairs, before.get(h.task)) for h in self._heads(params, fold)]
        if earlier and (earlier.heads, earlier.pooling) == (self._heads(params), pooling):
            heads = [h for own in choices for h in own if h.apart == before[h.task].apart]
            if len(heads) == len(choices):
                (model := build(heads)).head.load_state_dict(earlier.head.state_dict())
                return model
        probes = []
        if params.head_start == "probe" or params.pairs == "auto":
            probes = [
                min(
                    (self._probe(build([head]), params, fold) for head in own),
                    key=attrgetter("loss"),
                )
                for own in choices
            ]
        torch.manual_seed(params.seed)
        model = build([probe.head for probe in probes] or [own[0] for own in choices])
        if params.head_start == "probe":
            start_from(model, probes)
        return model

    def _probe(self, model: MultitaskModel, params: SmartParams, fold: int | None) -> Probe:
        """For a model's one task. Each text is encoded once, whatever folds it is in."""
        [head] = model.heads
        examples = self._tasks(params, fold)[head.task].train.examples
        if not model.encoder.frozen:
            examples = sorted(examples, key=attrgetter("key"))[:_PROBED_BEFORE_FULL_TRAINING]
        reading = params.model, model.encoder.runtime, model.max_length, model.pooling, head.apart
        known: dict[tuple[str, ...], Tensor] = self.cache.once(("states", *reading), dict)
        if new := [example for example in examples if example.texts not in known]:
            known |= zip([example.texts for example in new], model.states(new), strict=True)
        states = torch.stack([known[example.texts] for example in examples])
        return fit_probe(head, states.double().numpy(), examples)
