"""Lets small requests share a pass through the model, and keeps large ones from holding them up."""

import asyncio
import bisect
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from experiments.core.cancellation import Cancelled, cancelled_when
from experiments.tasks.protocols import Prediction

Predict = Callable[[Sequence[Any]], list[Prediction]]
# A request's work is reckoned in bytes. It waits only behind those of its own class of size.
INPUT_WORK = 64  # what an input costs besides its text
SIZE_CLASSES = (2**12, 2**16, 2**20)  # their upper bounds, but for the last
BATCH_WORK = 2**13
MAX_WAITING_INPUTS = 1024  # in each class
MAX_WAITING_BYTES = 64_000_000


class QueueFull(Exception):
    pass


class _Waiting(NamedTuple):
    inputs: Sequence[Any]
    size: int  # in bytes
    answer: asyncio.Future[list[Prediction]]

    @property
    def work(self) -> int:
        return self.size + INPUT_WORK * len(self.inputs)


class Batcher:
    """Each class of size has a thread. Even one input can take minutes, and Python's part of that cannot be
    cut into pieces, so the classes take turns as threads do."""

    def __init__(self, predict: Predict) -> None:
        self._lanes = [_Lane(predict) for _ in range(len(SIZE_CLASSES) + 1)]

    def submit(self, inputs: Sequence[Any], size: int) -> asyncio.Future[list[Prediction]]:
        """Cancelling the result drops the request, even if the model has begun on it."""
        waiting = _Waiting(inputs, size, asyncio.get_running_loop().create_future())
        self._lanes[bisect.bisect_left(SIZE_CLASSES, waiting.work)].add(waiting)
        return waiting.answer

    @property
    def is_busy(self) -> bool:
        return any(lane.is_busy for lane in self._lanes)


class _Lane:
    """No request waits for company. A batch is what has gathered while the last one was computed."""

    def __init__(self, predict: Predict) -> None:
        self._predict = predict
        self._thread = ThreadPoolExecutor(1)
        self._queue: deque[_Waiting] = deque()
        self._working: asyncio.Task[None] | None = None

    @property
    def is_busy(self) -> bool:
        return not (self._working is None or self._working.done())

    def add(self, waiting: _Waiting) -> None:
        queue = deque(earlier for earlier in (*self._queue, waiting) if not earlier.answer.cancelled())
        inputs, size = sum(len(one.inputs) for one in queue), sum(one.size for one in queue)
        if inputs > MAX_WAITING_INPUTS or size > MAX_WAITING_BYTES:
            raise QueueFull
        self._queue = queue
        if not self.is_busy:
            self._working = asyncio.create_task(self._work())

    async def _work(self) -> None:
        while batch := self._next_batch():
            outcomes = await asyncio.get_running_loop().run_in_executor(self._thread, self._outcomes, batch)
            for waiting, outcome in zip(batch, outcomes, strict=True):
                if waiting.answer.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    waiting.answer.set_exception(outcome)
                else:
                    waiting.answer.set_result(outcome)

    def _next_batch(self) -> list[_Waiting]:
        batch: list[_Waiting] = []
        room = BATCH_WORK
        while self._queue and (not batch or self._queue[0].work <= room):
            if not (waiting := self._queue.popleft()).answer.cancelled():
                batch.append(waiting)
                room -= waiting.work
        return batch

    def _outcomes(self, batch: Sequence[_Waiting]) -> list[list[Prediction] | Exception]:
        """A request that fails costs the others nothing but time."""
        try:
            with cancelled_when(lambda: all(waiting.answer.cancelled() for waiting in batch)):
                answers = iter(self._predict([given for waiting in batch for given in waiting.inputs]))
        except Cancelled:
            return [[] for _ in batch]
        except Exception as error:
            if len(batch) == 1:
                return [error]
            return [*self._outcomes(batch[: len(batch) // 2]), *self._outcomes(batch[len(batch) // 2 :])]
        return [[next(answers) for _ in waiting.inputs] for waiting in batch]
