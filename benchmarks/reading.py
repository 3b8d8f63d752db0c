"""Loading many questions, in each layout."""

import json
import time
from itertools import cycle, islice
from pathlib import Path

import pandas as pd

from fsqa.data.examples import Example
from fsqa.data.questions import read_questions
from fsqa.data.splits import load_labelled
from fsqa.data.writers import squad_document

LAYOUTS = ("json", "jsonl", "csv", "parquet", "xlsx")


def write(source, count, folder):
    """`count` distinct questions, made by numbering those of `source`."""
    originals = read_questions(source).examples
    examples = [
        Example(e.question, f"{e.context} {at // len(originals)}", str(at), "d", e.answers, e.spans)
        for at, e in enumerate(islice(cycle(originals), count))
    ]
    Path(folder, "q.json").write_text(json.dumps(squad_document(examples)))
    rows = [(e.id, e.question, e.context, e.context[slice(*e.spans[0])]) for e in examples]
    table = pd.DataFrame(rows, columns=["id", "question", "context", "answer"])
    table.to_json(Path(folder, "q.jsonl"), orient="records", lines=True)
    for layout, save in (
        ("csv", table.to_csv),
        ("parquet", table.to_parquet),
        ("xlsx", table.to_excel),
    ):
        save(Path(folder, f"q.{layout}"), index=False)
    return {}


def load(path):
    started = time.perf_counter()
    count = len(load_labelled(path).examples)
    return {"seconds": time.perf_counter() - started, "count": count}
