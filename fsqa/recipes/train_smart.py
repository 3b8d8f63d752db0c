"""The `train-smart` recipe: fine-tuning one encoder on classification and regression tasks."""

from functools import reduce
from operator import or_

import torch

from fsqa.data.texts import TaskData, load_tasks, read_tasks
from fsqa.engine.checkpoint import BestEpoch
from fsqa.engine.devices import choose_runtime
from fsqa.engine.loop import TRAIN_METRICS
from fsqa.errors import require_known
from fsqa.models.multitask.heads import Head, main_metric, metric_names
from fsqa.models.multitask.model import MultitaskModel, usual_label_rows
from fsqa.models.multitask.task import RoundRobin
from fsqa.params import SmartParams
from fsqa.recipes.execution import Prepared, Trial
from fsqa.recipes.training import Setup, Trainer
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

    def set_up(self, prepared: Prepared[SmartParams], run: Run, trial: Trial | None) -> Setup:
        params, runtime = prepared.params, choose_runtime(prepared.params)
        tasks, start = self._tasks(params), self._untrained(params)
        frozen = start.encoder.frozen_for(params.train_layers, adapting=False)
        model = start.fork(frozen)
        run.log_json("tasks.json", {name: task.spec.model_dump() for name, task in tasks.items()})
        tokens = self.cache.once(
            ("tokens", self.cache.pretrained(params.model), params.tasks, model.max_length),
            lambda: {
                (name, use): model.tokenize(getattr(task, use).examples)
                for name, task in tasks.items()
                for use in ("train", "dev")
            },
        )
        task = RoundRobin(model, tasks, tokens)
        # The heads are random, so epoch 0 is shared only by the trials with one seed.
        key = ("epoch 0", id(tokens), runtime, params.seed)

        def model_of(best: BestEpoch) -> MultitaskModel:
            trained = start.variant(frozen, best.tensors)
            trained.seen = reduce(or_, (task.seen for task in tasks.values()))
            return trained

        return Setup(model, task, self.cache.once(key, lambda: task.evaluate(model)), model_of)

    def baseline(self, prepared: Prepared[SmartParams]) -> DevBaseline:
        heads = self._heads(prepared.params)
        return DevBaseline(USUAL_LABEL, usual_label_rows(heads, prepared.examples("dev")))

    def _tasks(self, params: SmartParams) -> dict[str, TaskData]:
        seen = self.cache.seen(params.model)
        return self.cache.once(
            ("tasks", params.tasks, seen), lambda: load_tasks(params.tasks, seen)
        )

    def _heads(self, params: SmartParams) -> list[Head]:
        tasks = self._tasks(params).items()
        return self.cache.once(("heads", params.tasks), lambda: [Head.fitted(*t) for t in tasks])

    def _untrained(self, params: SmartParams) -> MultitaskModel:
        """The model to start from. After an earlier run of the same tasks, its heads carry on."""
        encoder, tokenizer, earlier = self.cache.encoder(params.model, choose_runtime(params))
        torch.manual_seed(params.seed)
        heads, max_length = self._heads(params), params.max_length or min(encoder.max_length, 512)
        model = MultitaskModel(encoder, tokenizer, heads, max_length)
        if earlier and earlier.heads == heads:
            model.head.load_state_dict(earlier.head.state_dict())
        return model
