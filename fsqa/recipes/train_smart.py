"""The `train-smart` recipe: fine-tuning one encoder on classification and regression tasks."""

from dataclasses import replace
from functools import reduce
from operator import or_

import torch

from fsqa.data.texts import TaskData, load_tasks, read_tasks
from fsqa.engine.checkpoint import BestEpoch
from fsqa.engine.devices import choose_runtime
from fsqa.engine.loop import TRAIN_METRICS
from fsqa.engine.task import Evaluation
from fsqa.errors import require_known
from fsqa.models.multitask.heads import Head, main_metric, metric_names, score_rows
from fsqa.models.multitask.model import MultitaskModel, usual_label_rows
from fsqa.models.multitask.task import RoundRobin
from fsqa.params import Division, SmartParams
from fsqa.recipes.cross_validation import Setup
from fsqa.recipes.execution import Prepared, Trial
from fsqa.recipes.training import Trainer
from fsqa.stats.comparison import Rows
from fsqa.stats.wording import USUAL_LABEL
from fsqa.tracking.runs import Run
from fsqa.tracking.scores import DevBaseline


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
        rows = [
            dict(r)
            for task in self._tasks(params)
            for fold in folds
            for r in fold
            if r["task"] == task
        ]
        return Evaluation(score_rows(self._heads(params, None), rows), rows)

    def set_up(
        self, prepared: Prepared[SmartParams], run: Run, trial: Trial | None, fold: int | None
    ) -> Setup:
        params, runtime = prepared.params, choose_runtime(prepared.params)
        tasks, start = self._tasks(params, fold), self._untrained(params, fold)
        frozen = start.encoder.frozen_for(params.train_layers, adapting=False)
        model = start.fork(frozen)
        run.log_json("tasks.json", {name: task.spec.model_dump() for name, task in tasks.items()})
        splits = {
            (name, use): getattr(task, use)
            for name, task in tasks.items()
            for use in ("train", "dev")
        }
        tokens = self.cache.once(
            (
                "tokens",
                self.cache.pretrained(params.model),
                model.max_length,
                *(s.digest for s in splits.values()),
                *splits,
            ),
            lambda: {key: model.tokenize(split.examples) for key, split in splits.items()},
        )
        task = RoundRobin(model, tasks, tokens)
        # The heads are random, so epoch 0 is shared only by the trials with one seed.
        key = ("epoch 0", id(tokens), runtime, params.seed)

        def model_of(best: BestEpoch) -> MultitaskModel:
            trained = start.variant(frozen, best.tensors)
            trained.heads = [head.calibrated(best.report.dev.rows) for head in trained.heads]
            trained.seen = reduce(or_, (task.seen for task in tasks.values()))
            return trained

        is_refit = params.folds and fold is None
        untrained = None if is_refit else self.cache.once(key, lambda: task.evaluate(model))
        return Setup(model, task, untrained, model_of)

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
        seen, division = (
            self.cache.seen(params.model),
            Division(holdout=params.holdout, folds=params.folds),
        )
        tasks = self.cache.once(
            ("tasks", params.tasks, seen, division),
            lambda: load_tasks(params.tasks, seen, division),
        )
        return {name: replace(task, **vars(task.fold(fold))) for name, task in tasks.items()}

    def _heads(self, params: SmartParams, fold: int | None = None) -> list[Head]:
        """A fold's heads are fitted on its own examples, but have an output for every label."""
        whole, own = self._tasks(params), self._tasks(params, fold)
        return self.cache.once(
            (
                "heads",
                *(
                    (name, task.train.digest, whole[name].train.digest)
                    for name, task in own.items()
                ),
            ),
            lambda: [
                replace(Head.fitted(name, task), labels=Head.fitted(name, whole[name]).labels)
                for name, task in own.items()
            ],
        )

    def _untrained(self, params: SmartParams, fold: int | None) -> MultitaskModel:
        """The model to start from. After an earlier run of the same tasks, its heads carry on."""
        encoder, tokenizer, earlier = self.cache.encoder(params.model, choose_runtime(params))
        torch.manual_seed(params.seed)
        heads, max_length = (
            self._heads(params, fold),
            params.max_length or min(encoder.max_length, 512),
        )
        model = MultitaskModel(encoder, tokenizer, heads, max_length)
        if earlier and earlier.heads == self._heads(params):
            model.head.load_state_dict(earlier.head.state_dict())
        return model
