"""The `train-smart` entry point."""

from functools import reduce
from operator import or_

import torch

from fsqa.data.texts import TaskData, load_tasks
from fsqa.engine.devices import choose_runtime
from fsqa.engine.loop import train
from fsqa.errors import require_known
from fsqa.jobs import recording
from fsqa.jobs.context import Context
from fsqa.jobs.survey import Survey, require_readable
from fsqa.jobs.workbench import Workbench
from fsqa.multitask.heads import Head
from fsqa.multitask.model import MultitaskModel, usual_label_rows
from fsqa.multitask.saved import save_multitask
from fsqa.multitask.scores import main_metric, metric_names
from fsqa.multitask.task import RoundRobin
from fsqa.params import SmartParams
from fsqa.stats.wording import USUAL_LABEL
from fsqa.tracking.models import WEIGHTS, log_model
from fsqa.tracking.results import DevBaseline
from fsqa.tracking.runs import Run
from fsqa.tracking.slots import RunKeeper


def train_smart(params: SmartParams, context: Context) -> Run:
    bench, runtime = context.bench, choose_runtime(params)
    survey, data = survey_smart(params, bench), _data(params, bench)
    start = _untrained(params, bench)
    frozen = start.encoder.frozen_for(params.train_layers, adapting=False)
    model = start.fork(frozen)
    params = params.with_lr(model.encoder.trained_share)
    checkpoint = bench.checkpoint(params.model)

    with context.tracked(
        params, [checkpoint.revision, *survey.digests(), str(survey.settings)]
    ) as run:
        recording.record_base(run, checkpoint, runtime)
        recording.record_data(run, survey.without_test())
        run.log_json("tasks.json", {name: task.spec.model_dump() for name, task in data.items()})
        tokens = bench.once(
            ("tokens", checkpoint, params.tasks, model.max_length),
            lambda: {
                (name, use): model.tokenize(getattr(task, use).examples)
                for name, task in data.items()
                for use in ("train", "dev")
            },
        )
        task = RoundRobin(model, data, tokens)
        # The heads are random, so epoch 0 is shared only by the trials with one seed.
        key = ("epoch 0", id(tokens), runtime, params.seed)
        untrained = bench.once(key, lambda: task.evaluate(model))
        listeners = [recording.epoch_recorder(run, params.select_by), *context.listeners]
        kept = train(model, task, params, listeners, untrained, RunKeeper(run))

        best = start.variant(frozen, kept.tensors)
        best.seen = reduce(or_, (task.seen for task in data.values()))
        recording.record_best(run, kept)
        if context.is_trial:
            with run.logging_folder(WEIGHTS) as folder:
                save_multitask(best, folder)
        else:
            recording.record_test(run, best, survey, bench)
            log_model(run, best)
    return run


def survey_smart(params: SmartParams, bench: Workbench) -> Survey:
    """Loads the data and the model, and refuses the settings that they cannot meet."""
    data = _data(params, bench)
    heads = _heads(params, bench)
    dev_metrics = [f"dev/{name}" for name in metric_names(heads)]
    require_known("select_by", params.select_by, dev_metrics)
    encoder, tokenizer, _ = bench.encoder(params.model, choose_runtime(params))
    texts = {name: [e.texts[0] for e in task.train.examples] for name, task in data.items()}
    require_readable(tokenizer, texts)
    encoder.require_fit(params.max_length or 0)
    encoder.frozen_for(params.train_layers, adapting=False)
    splits = {
        f"{use}/{name}": split
        for name, task in data.items()
        for use in ("train", "dev", "test")
        if (split := getattr(task, use))
    }
    metrics = [*dev_metrics, *(f"train/{main_metric(head)}" for head in heads)]
    sizes = {f"tasks.{name}.batch_size": task.spec.batch_size for name, task in data.items()}
    return Survey(splits, metrics, settings=sizes)


def smart_baseline(params: SmartParams, bench: Workbench) -> DevBaseline:
    examples = [example for task in _data(params, bench).values() for example in task.dev.examples]
    return DevBaseline(USUAL_LABEL, usual_label_rows(_heads(params, bench), examples))


def _data(params: SmartParams, bench: Workbench) -> dict[str, TaskData]:
    earlier = bench.seen(params.model)
    return bench.once(("tasks", params.tasks, earlier), lambda: load_tasks(params.tasks, earlier))


def _heads(params: SmartParams, bench: Workbench) -> list[Head]:
    data = _data(params, bench).items()
    return bench.once(("heads", params.tasks), lambda: [Head.fitted(*task) for task in data])


def _untrained(params: SmartParams, bench: Workbench) -> MultitaskModel:
    """From an earlier run of the same tasks, the heads carry on too."""
    encoder, tokenizer, earlier = bench.encoder(params.model, choose_runtime(params))
    torch.manual_seed(params.seed)
    heads = _heads(params, bench)
    model = MultitaskModel(
        encoder, tokenizer, heads, params.max_length or min(encoder.max_length, 512)
    )
    if earlier and earlier.heads == heads:
        model.head.load_state_dict(earlier.head.state_dict())
    return model
