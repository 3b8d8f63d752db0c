"""Making the server's requests into jobs for the model."""

import asyncio
import threading
from bisect import bisect_right
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate, islice
from typing import Any

from fsqa.models import Model
from fsqa.serving.requests import Asked, answer_requests
from fsqa.serving.turns import Turns

Rows = list[dict[str, Any]]

# About two windows. A row costs something however short it is.
_SMALL_CHARACTERS, _CHARACTERS_PER_ROW = 3000, 50
_LARGE_AT_ONCE = 16


class Batcher:
    """Runs each large request as a job of its own, and the small ones that wait as one job."""

    def __init__(self, model: Model) -> None:
        self._model, self._turns = model, Turns()
        self._small: list[tuple[list[Asked], int, asyncio.Future[Rows]]] = []
        self._batching: asyncio.Task[None] | None = None
        # Apart, so that large requests cannot take up the small ones' thread.
        self._threads = {False: ThreadPoolExecutor(_LARGE_AT_ONCE), True: ThreadPoolExecutor(1)}

    async def get(self, asked: list[Asked], characters: int) -> Rows:
        if (size := characters + _CHARACTERS_PER_ROW * len(asked)) > _SMALL_CHARACTERS:
            return await self._job(asked, small=False)
        self._small.append((asked, size, answer := asyncio.get_running_loop().create_future()))
        if not self._batching or self._batching.done():
            self._batching = asyncio.create_task(self._run_batches())
        return await answer

    async def _run_batches(self) -> None:
        while waiting := [request for request in self._small if not request[2].done()]:
            sizes = list(accumulate(size for _, size, _ in waiting))
            count = bisect_right(sizes, 2 * _SMALL_CHARACTERS)
            self._small = waiting[count:]
            await self._run_batch(waiting[:count])

    async def _run_batch(self, batch: list[tuple[list[Asked], int, asyncio.Future[Rows]]]) -> None:
        try:
            rows = iter(
                await self._job([one for asked, _, _ in batch for one in asked], small=True)
            )
        except Exception as error:
            if len(batch) > 1:  # Only the request that is at fault may fail.
                for request in batch:
                    await self._run_batch([request])
            elif not batch[0][2].done():
                batch[0][2].set_exception(error)
            return
        for asked, _, answer in batch:
            own = list(islice(rows, len(asked)))
            if not answer.done():
                answer.set_result(own)

    async def _job(self, asked: list[Asked], *, small: bool) -> Rows:
        work, abandoned = partial(answer_requests, self._model, asked), threading.Event()
        try:
            job = self._threads[small].submit(self._turns.run, work, abandoned)
            return await asyncio.wrap_future(job)
        finally:
            abandoned.set()
