"""fsqa's side of the rows that time a part of a command."""

from dataclasses import replace
from itertools import chain

import numpy as np

import fsqa
from benchmarks.measure import forward_flops, timed
from fsqa.answering.decoding import Decoding
from fsqa.answering.windows import cut_windows
from fsqa.data.questions import read_questions
from fsqa.engine.devices import choose_runtime
from fsqa.engine.learner import Learner
from fsqa.engine.sparse_backward import skip_zero_rows
from fsqa.models.cache import ModelCache
from fsqa.models.qa.expert import Expert
from fsqa.models.qa.task import QaTask
from fsqa.params import ExpertParams
from fsqa.params.types import DISTILBERT_READER

MODEL = DISTILBERT_READER


def epoch(path, count, layers, exact=False):
    """The second of two, so that a trunk is in the cache."""
    params = ExpertParams(train=path, lr=3e-5)
    base = ModelCache().base(MODEL, choose_runtime(params))
    windows = cut_windows(read_questions(path).examples[:count], base.tokenizer, params)
    # Every window, as the baseline has, though by default fsqa would skip some.
    every = max(map(len, windows))
    task = QaTask(
        [[group] for group in windows], [], [], params.batch_size, Decoding(), False, every
    )
    reader, batches = base.student(layers, 0), task.batches(np.random.default_rng(0))
    if is_sparse := reader.encoder.runtime.device.type == "cpu" and not exact:
        task.gradient_floor = params.gradient_floor
        skip_zero_rows(reader.encoder.trained_modules())
    learner, losses = Learner(reader, task, params), []
    reader.use_dropout(True)

    def train():
        terms = [learner.step(next(batches), params.lr)[0] for _ in range(task.steps_per_pass)]
        losses.append(float(sum(terms) / len(terms)))

    seconds = [timed(train) for _ in range(2)]
    encoder, lengths = reader.encoder, [len(window.tokens) for window in chain(*windows)]
    trained = round(encoder.trained_share(encoder.frozen) * encoder.depth)
    flops = 3 * trained * forward_flops(encoder.model.config, lengths)
    return {"seconds": seconds[1], "losses": losses, "flops": None if is_sparse else flops}


def predict(path, count, precision="auto"):
    model = fsqa.load_model(MODEL, precision=precision).model
    routes = {
        name: Expert(name, reader=model.base.student("auto", 0), run_id=name) for name in "abc"
    }
    model = replace(model, routes=routes)
    examples = read_questions(path).examples[:count]
    examples = [replace(example, domain="abc"[at % 3]) for at, example in enumerate(examples)]
    weights = {p.data_ptr(): p.nbytes for e in model.experts for p in e.reader.module.parameters()}
    windows = chain(*cut_windows(examples, model.base.tokenizer, model.windowing))
    config = model.base.reader.encoder.model.config
    return {
        "seconds": timed(model.predict, examples),
        "weights": sum(weights.values()),
        "flops": config.num_hidden_layers * forward_flops(config, [len(w.tokens) for w in windows]),
    }
