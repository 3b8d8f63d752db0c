"""Candidates by text and model, in SQLite, so that each text is read by the model once."""

import json
import logging
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path

from filelock import FileLock
from sqlite_utils import Database

from fsqa import progress
from fsqa.data.examples import digest
from fsqa.models.qa.augment.masked_lm import Candidate

log = logging.getLogger(__name__)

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
    with progress.bar("augmenting", sum(map(len, keys))) as advance:
        pending = list(keys)
        for at in range(0, len(pending), _TEXTS_PER_COMMIT):
            chunk = {keys[text]: text for text in pending[at : at + _TEXTS_PER_COMMIT]}
            # Held while the model runs: workers that want the same texts wait and read them.
            with FileLock(f"{path}.lock"):
                try:
                    found |= _read_or_add(path, chunk, propose)
                except sqlite3.DatabaseError, json.JSONDecodeError, TypeError:
                    log.warning("the cache %s is damaged, and is being made again", path)
                    path.unlink(missing_ok=True)
                    found |= _read_or_add(path, chunk, propose)
            advance(sum(map(len, chunk.values())))
    return found


def _read_or_add(
    path: Path, texts: dict[str, str], propose: Callable[[Sequence[str]], Candidates]
) -> Candidates:
    """`texts` are by key."""
    with closing(Database(path)) as db:
        table = db.table("candidates")
        rows = table.rows_where(f"key in ({', '.join('?' * len(texts))})", list(texts))
        found = {texts[r["key"]]: [Candidate(*c) for c in json.loads(r["found"])] for r in rows}
        if missing := {key: text for key, text in texts.items() if text not in found}:
            found |= propose(list(missing.values()))
            new = ({"key": key, "found": json.dumps(found[t])} for key, t in missing.items())
            table.insert_all(new, pk="key")
    return found
