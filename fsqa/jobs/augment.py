"""The `augment` entry point, and the same augmentation for training."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

from fsqa import folders
from fsqa.data.examples import Example
from fsqa.data.files import list_files
from fsqa.data.splits import load_labelled, trainable
from fsqa.data.squad import squad_document
from fsqa.engine.devices import Runtime, choose_runtime
from fsqa.errors import InputError
from fsqa.jobs.context import Context
from fsqa.jobs.recording import record_data
from fsqa.jobs.workbench import Workbench
from fsqa.params import Augmentation, AugmentParams
from fsqa.qa.augment.cache import Candidates, cached_candidates
from fsqa.qa.augment.copies import Copy, make_copies
from fsqa.qa.augment.masked_lm import MaskedLm
from fsqa.tracking.runs import Run

log = logging.getLogger(__name__)


def augment(params: AugmentParams, context: Context) -> Run:
    train = trainable(load_labelled(params.train, params.domain))
    runtime = choose_runtime(params)
    output = _writable(params.output, params.train) if params.output else None
    with context.tracked(params) as run:
        record_data(run, {"train": train})
        copies = augment_examples(train.examples, params, runtime, context.bench, run)
        everything = [*train.examples, *(copy.example for group in copies for copy in group)]
        document = squad_document(everything)
        run.log_json("augmented.json", document)
        if output:
            output.write_text(json.dumps(document), encoding="utf-8")
            log.info("wrote %d questions to %s", len(everything), output)
    return run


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
    run.log_table("replacements.json", changes)
    run.log_metrics({"augment/copies": len(changes), "augment/short_of_copies": short})
    return copies


def _writable(output: str, train: str) -> Path:
    path = Path(output).expanduser().absolute()
    if path.exists() and any(path.samefile(source) for source in list_files(train)):
        raise InputError(f"output: {path} is a training file, and would be overwritten")
    if path.is_dir():
        raise InputError(f"output: {path} is a folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
