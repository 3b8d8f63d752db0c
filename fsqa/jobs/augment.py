"""The `augment` entry point, and the same augmentation for training."""

import json
import logging
import re
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from fsqa import folders
from fsqa.data.examples import Example
from fsqa.data.files import list_files, replacing
from fsqa.data.splits import COPY_SUFFIX, load_labelled, trainable
from fsqa.data.squad import squad_document
from fsqa.engine.devices import Runtime, choose_runtime
from fsqa.jobs.context import Context
from fsqa.jobs.recording import record_data
from fsqa.jobs.workbench import Workbench
from fsqa.params import Augmentation, AugmentParams
from fsqa.qa.augment.cache import Candidates, cached_candidates
from fsqa.qa.augment.copies import Copy, make_copies
from fsqa.qa.augment.masked_lm import MaskedLm
from fsqa.tracking.results import REPLACEMENTS
from fsqa.tracking.runs import Run

log = logging.getLogger(__name__)


def augment(params: AugmentParams, context: Context) -> Run:
    train = trainable(load_labelled(params.train, params.domain, params))
    runtime = choose_runtime(params)
    inputs = list_files(params.train)
    output = replacing(params.output, _is_augmented, inputs) if params.output else nullcontext()
    with output as draft, context.tracked(params) as run:
        record_data(run, {"train": train})
        copies = augment_examples(train.examples, params, runtime, context.bench, run)
        everything = [*train.examples, *(copy.example for group in copies for copy in group)]
        document = squad_document(everything)
        run.log_json("augmented.json", document)
        if draft:
            draft.write_text(json.dumps(document), encoding="utf-8")
            log.info("wrote %d questions to %s", len(everything), params.output)
    return run


def _is_augmented(path: Path) -> bool:
    """Whether the file is laid out as `augment` writes it, and holds a copy of a question."""
    text = path.read_bytes()
    has_copy = re.search(rf'{COPY_SUFFIX}\d+", "question": '.encode(), text)
    return text.startswith(b'{"data": [{"title": ') and bool(has_copy)


def augment_examples(
    examples: Sequence[Example], params: Augmentation, runtime: Runtime, bench: Workbench, run: Run
) -> list[list[Copy]]:
    """Each example's copies. The replacements are logged on `run`."""
    if not params.augment_count:
        return [[] for _ in examples]
    checkpoint = bench.checkpoint(params.augment_model)

    def propose(texts: Sequence[str]) -> Candidates:
        model = bench.once(
            ("masked LM", checkpoint, runtime), lambda: MaskedLm(checkpoint, runtime)
        )
        return model.candidates(texts, params.augment_passes)

    candidates = cached_candidates(
        folders.cache() / folders.AUGMENT_CACHE,
        f"{checkpoint.revision} passes={params.augment_passes} bf16={runtime.bf16}",
        (text for example in examples for text in (example.question, example.context)),
        propose,
    )
    copies = [
        make_copies(example, candidates, params.augment_count, params.augment_mode)
        for example in examples
    ]
    changes = [copy.change for group in copies for copy in group]
    short = sum(len(group) < params.augment_count for group in copies)
    if short:
        log.info("%d of %d questions have too few safe words for every copy", short, len(examples))
    run.set_tags({"fsqa.augment_model.revision": checkpoint.revision})
    run.log_table(REPLACEMENTS, changes)
    run.log_metrics({"augment/copies": len(changes), "augment/short_of_copies": short})
    return copies
