"""Gathering a run's small writes, each of which would be a request or a transaction."""

import threading
from collections.abc import Sequence
from contextlib import suppress

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

# The longest that a write is held back.
_SECONDS = 2


class Batch:
    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self._client, self._run_id = client, run_id
        self._metrics: list[Metric] = []
        self._params: list[Param] = []
        self._tags: dict[str, RunTag] = {}
        self._lock = threading.RLock()
        self._timer: threading.Timer | None = None

    def add(
        self, metrics: Sequence[Metric], params: Sequence[Param], tags: Sequence[RunTag]
    ) -> None:
        with self._lock:
            self._metrics += metrics
            self._params += params
            self._tags |= {tag.key: tag for tag in tags}
            if not self._timer:
                self._timer = threading.Timer(_SECONDS, self._try_to_write)
                self._timer.start()
            elif not self._timer.is_alive():  # Its write failed, and the caller has to know.
                self.write()

    def write(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
                tags = list(self._tags.values())
                self._client.log_batch(self._run_id, self._metrics, self._params, tags, True)
                self._metrics, self._params, self._tags, self._timer = [], [], {}, None

    def _try_to_write(self) -> None:
        with suppress(Exception):
            self.write()
