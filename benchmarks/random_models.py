"""python -m benchmarks.random_models TOKENIZER CACHE

Fills a Hub cache with the benchmarks' models at full size and with random weights, for timing on
a machine with no network. TOKENIZER is a folder with any uncased BERT. To use the cache, set
HF_HUB_CACHE=CACHE and HF_HUB_OFFLINE=1.
"""

import sys
from pathlib import Path

import torch
import transformers

from fsqa.params.types import DEFAULT_MODELS, DISTILBERT_READER

# Each configuration's defaults are those of the published model.
MODELS = {
    DISTILBERT_READER: transformers.DistilBertForQuestionAnswering,
    DEFAULT_MODELS["masked LM"]: transformers.DistilBertForMaskedLM,
    "google-bert/bert-base-uncased": transformers.BertModel,
}
REVISION = "0" * 40

if __name__ == "__main__":
    tokenizer, cache = transformers.AutoTokenizer.from_pretrained(sys.argv[1]), Path(sys.argv[2])
    torch.manual_seed(0)
    for name, kind in MODELS.items():
        folder = cache / f"models--{name.replace('/', '--')}"
        (folder / "refs").mkdir(parents=True)  # Fails sooner than replace a real model.
        (folder / "refs/main").write_text(REVISION)
        for part in (kind(kind.config_class()), tokenizer):
            part.save_pretrained(folder / "snapshots" / REVISION)
