"""Lets requests that arrive together share one pass through the model."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from experiments.tasks.protocols import Prediction

BATCH_INPUTS = 128
MAX_WAITING_INPUTS = 1024
MAX_WAITING_BYTES = 64_000_000


class QueueFull(Exception):
    pass


class _Waiting(NamedTuple):
    inputs: Sequence[Any]
    size: int  # in bytes
    answer: asyncio.Future[list[Prediction]]


class Batcher:
    """No request waits for company. A batch is what has gathered while the last one was computed."""

    def __init__(self, predict: Callable[[Sequence[Any]], list[Prediction]]) -> None:
        self._predict = predict
        self._thread = ThreadPoolExecutor(1)
        self._queue: deque[_Waiting] = deque()
        self._inputs = 0
        self._bytes = 0
        self._working: asyncio.Task[None] | None = None

    async def answer(self, inputs: Sequence[Any], size: int) -> list[Prediction]:
        if self._inputs + len(inputs) > MAX_WAITING_INPUTS or self._bytes + size > MAX_WAITING_BYTES:
            raise QueueFull
        waiting = _Waiting(inputs, size, asyncio.get_running_loop().create_future())
        self._queue.append(waiting)
        self._inputs += len(inputs)
        self._bytes += size
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work())
        return await waiting.answer

    async def _work(self) -> None:
        while self._queue:
            batch: list[_Waiting] = []
            before = self._inputs
            while self._queue and before - self._inputs < BATCH_INPUTS:
                batch.append(self._queue.popleft())
                self._inputs -= len(batch[-1].inputs)
                self._bytes -= batch[-1].size
            outcomes = await asyncio.get_running_loop().run_in_executor(self._thread, self._outcomes, batch)
            for waiting, outcome in zip(batch, outcomes, strict=True):
                if waiting.answer.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    waiting.answer.set_exception(outcome)
                else:
                    waiting.answer.set_result(outcome)

    def _outcomes(self, batch: Sequence[_Waiting]) -> list[list[Prediction] | Exception]:
        """A request that fails costs the others nothing but time."""
        try:
            answers = iter(self._predict([each for waiting in batch for each in waiting.inputs]))
        except Exception as error:
            if len(batch) == 1:
                return [error]
            return [*self._outcomes(batch[: len(batch) // 2]), *self._outcomes(batch[len(batch) // 2 :])]
        return [[next(answers) for _ in waiting.inputs] for waiting in batch]
