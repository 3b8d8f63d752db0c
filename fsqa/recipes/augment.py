"""The `augment` recipe, and the same augmentation for training."""

import json
import logging
import re
from collections.abc import Sequence
from pathlib import Path

from fsqa import folders
from fsqa.data.examples import Example
from fsqa.data.files import list_files, replacing, require_replaceable
from fsqa.data.splits import COPY_SUFFIX, load_labelled, trainable
from fsqa.data.writers import squad_document
from fsqa.engine.devices import Runtime, choose_runtime
from fsqa.models.cache import ModelCache
from fsqa.models.qa.augment.cache import Candidates, cached_candidates
from fsqa.models.qa.augment.copies import Copy, make_copies
from fsqa.models.qa.augment.masked_lm import MaskedLm
from fsqa.params import Augmentation, AugmentParams
from fsqa.recipes.built_in import BuiltIn, log_data
from fsqa.recipes.execution import Prepared, Result, Trial
from fsqa.tracking.runs import Run
from fsqa.tracking.scores import REPLACEMENTS

log = logging.getLogger(__name__)


class Augment(BuiltIn[AugmentParams]):
    def prepare(self, params: AugmentParams) -> Prepared[AugmentParams]:
        train = trainable(load_labelled(params.train, params.domain, params))
        choose_runtime(params)
        if params.output:
            require_replaceable(params.output, _is_augmented, list_files(params.train))
        return Prepared(**self.described(params), data={"train": train})

    def run(self, prepared: Prepared[AugmentParams], run: Run, trial: Trial | None) -> Result:
        params, examples = prepared.params, prepared.examples("train")
        log_data(run, prepared.data)
        copies = augment_examples(examples, params, choose_runtime(params), self.cache, run)
        examples += [copy.example for group in copies for copy in group]
        run.log_json("augmented.json", document := squad_document(examples))
        if params.output:
            with replacing(params.output, _is_augmented) as draft:
                draft.write_text(json.dumps(document), encoding="utf-8")
            log.info("wrote %d questions to %s", len(examples), params.output)
        return Result(run)


def _is_augmented(path: Path) -> bool:
    """Whether the file is laid out as `augment` writes it, and holds a copy of a question."""
    text = path.read_bytes()
    has_copy = re.search(rf'{COPY_SUFFIX}\d+", "question": '.encode(), text)
    return text.startswith(b'{"data": [{"title": ') and bool(has_copy)


def augment_examples(
    examples: Sequence[Example], params: Augmentation, runtime: Runtime, cache: ModelCache, run: Run
) -> list[list[Copy]]:
    """Each example's copies. The replacements are logged on `run`."""
    if not params.augment_count:
        return [[] for _ in examples]
    pretrained = cache.pretrained(params.augment_model)

    def propose(texts: Sequence[str]) -> Candidates:
        model = cache.once(
            ("masked LM", pretrained, runtime), lambda: MaskedLm(pretrained, runtime)
        )
        return model.candidates(texts, params.augment_passes)

    candidates = cached_candidates(
        folders.cache() / folders.AUGMENT_CACHE,
        f"{pretrained.revision} passes={params.augment_passes} {runtime.precision}",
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
        log.info(
            "%d of %d questions got fewer copies, for lack of safe words", short, len(examples)
        )
    run.set_tags({"fsqa.augment_model.revision": pretrained.revision})
    run.log_table(REPLACEMENTS, changes)
    run.log_metrics({"augment/copies": len(changes), "augment/short_of_copies": short})
    return copies
