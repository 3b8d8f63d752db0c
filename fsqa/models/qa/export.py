"""A mixture's experts as plain transformers folders, each with a card on how to decode."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fsqa.engine.pretrained import save_pretrained
from fsqa.models.qa.expert import Expert
from fsqa.models.qa.mixture import Mixture

_CARD = """---
library_name: transformers
pipeline_tag: question-answering
---
# An extractive reader

Load it with `AutoModelForQuestionAnswering`. Its settings are in `../experts.json`, under
`experts` and this folder's name. Taking the argmax of the logits often gives another answer than
fsqa does. For fsqa's own answers with no torch, use `fsqa model export --format onnx`.

1. {reading} Cut it into windows of {max_length} tokens, question first, that share {overlap}.
2. A span from token i to token j of the passage scores
   `start_logits[i] + end_logits[j] + length_prior[j - i]`, and has at most {longest} tokens.
3. {choosing}
4. {abstaining}
"""
_EXPECTED_F1 = """\
Take a softmax over the best 256 spans of all windows. Answer with the one whose overlap
   F1 with the others, in characters and weighted by that softmax, is highest."""
_THRESHOLD = """Give no answer where `null_score - best_span_score > {:.4f}`, which is transformers'
   `null_score_diff_threshold`. The first is the lowest `start_logits[0] + end_logits[0]` of any
   window, and the second is the likeliest span's, without the prior. `null_threshold` in
   `experts.json` is the same number with the opposite sign."""


def export_experts(mixture: Mixture, folder: Path) -> list[str]:
    """Writes each expert as a transformers folder, and experts.json to say how they are used."""
    names = {}
    for expert in mixture.experts:
        name = re.sub(r"[^\w-]+", "_", expert.name)[:80]
        while (folder / name).exists():
            name += "_"
        save_pretrained(expert.reader.module, mixture.tokenizer, folder / name)
        (folder / name / "README.md").write_text(_card(mixture, expert), encoding="utf-8")
        names[expert] = name
    index = {
        "domains": {domain: names[expert] for domain, expert in mixture.routes.items()},
        "other_domains": mixture.fallback and names[mixture.fallback],
        "max_length": mixture.windowing.max_length,
        "overlap": mixture.windowing.overlap,
        "experts": {name: _settings(expert) for expert, name in names.items()},
    }
    (folder / "experts.json").write_text(json.dumps(index, indent=2), encoding="utf-8")
    return list(names.values())


def _settings(expert: Expert) -> dict[str, Any]:
    threshold = expert.decoding.null_threshold
    return asdict(expert.decoding) | {
        "max_answer_length": len(expert.decoding.length_prior),
        "null_score_diff_threshold": None if threshold is None else -threshold,
    }


def _card(mixture: Mixture, expert: Expert) -> str:
    budget, threshold = expert.decoding.context_budget, expert.decoding.null_threshold
    selecting = f"Of a passage over {budget} tokens, fsqa reads the best sentences by BM25.\n  "
    least_risky = expert.decoding.decoder == "expected_f1"
    return _CARD.format(
        reading=selecting if budget else "Read the whole passage.",
        max_length=mixture.windowing.max_length,
        overlap=mixture.windowing.overlap,
        longest=len(expert.decoding.length_prior),
        choosing=_EXPECTED_F1 if least_risky else "Answer with the best span of any window.",
        abstaining="It always answers." if threshold is None else _THRESHOLD.format(-threshold),
    )
