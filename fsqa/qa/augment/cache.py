"""Candidates by text and model, in SQLite, so that each text is read by the model once."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path

from filelock import FileLock
from sqlite_utils import Database

from fsqa import progress
from fsqa.data.examples import digest
from fsqa.qa.augment.masked_lm import Candidate

# Raise this with any change to the guards or the masking, which makes stored candidates stale.
_METHOD = 1
_TEXTS_PER_COMMIT = 32

Candidates = dict[str, list[Candidate]]


def cached_candidates(
    path: Path, model: str, texts: Iterable[str], propose: Callable[[Sequence[str]], Candidates]
) -> Candidates:
    """Calls `propose` for the texts not yet stored under `model`, saving as it goes."""
    keys = {text: digest([_METHOD, model, text]) for text in texts}
    found: Candidates = {}
    with closing(Database(path)) as db, progress.bar("augmenting", sum(map(len, keys))) as advance:
        pending = list(keys)
        for at in range(0, len(pending), _TEXTS_PER_COMMIT):
            chunk = {keys[text]: text for text in pending[at : at + _TEXTS_PER_COMMIT]}
            # Held while the model runs: workers that want the same texts wait and read them.
            with FileLock(f"{path}.lock"):
                table = db.table("candidates")
                marks = ", ".join("?" * len(chunk))
                for row in table.rows_where(f"key in ({marks})", list(chunk)):
                    found[chunk[row["key"]]] = [Candidate(*c) for c in json.loads(row["found"])]
                if missing := [text for text in chunk.values() if text not in found]:
                    found |= propose(missing)
                    rows = ({"key": keys[t], "found": json.dumps(found[t])} for t in missing)
                    table.insert_all(rows, pk="key")
            advance(sum(map(len, chunk.values())))
    return found
