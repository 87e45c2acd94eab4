"""Dynamic batching: whatever has arrived while the engine was busy runs together next. Nothing waits for a timer."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(eq=False)
class _Job(Generic[Item, Result]):
    item: Item
    size: int
    kind: Hashable
    future: Future[Result] = field(default_factory=Future)


class Batcher(Generic[Item, Result]):
    def __init__(self, run: Callable[[list[Item]], list[Result]], capacity: int) -> None:
        """The sizes of the items of one `run` add up to at most the capacity, unless there is only one."""
        self._run, self._capacity = run, capacity
        self._waiting: dict[_Job[Item, Result], None] = {}
        self._lock = threading.Lock()
        self._worker = ThreadPoolExecutor(1, "lowbeam-batcher")

    async def result_for(self, item: Item, size: int, kind: Hashable = None) -> Result:
        """Only items of one kind run together. If this is cancelled while its item waits, that never runs."""
        job: _Job[Item, Result] = _Job(item, size, kind)
        with self._lock:
            self._waiting[job] = None
        try:
            self._worker.submit(self._run_next)
            return await asyncio.wrap_future(job.future)
        finally:
            with self._lock:
                self._waiting.pop(job, None)
            del job  # a failure's traceback holds this frame

    def _run_next(self) -> None:
        batch: list[_Job[Item, Result]] = []
        room = self._capacity
        with self._lock:
            for job in list(self._waiting):
                if not batch or (job.kind == batch[0].kind and job.size <= room):
                    del self._waiting[job]
                    if job.future.set_running_or_notify_cancel():
                        batch.append(job)
                        room -= job.size
        if batch:
            self._finish(batch)

    def _finish(self, batch: list[_Job[Item, Result]]) -> None:
        """A batch that fails is halved until the job at fault is alone."""
        try:
            results = self._run([job.item for job in batch])
        except Exception as error:
            if len(batch) == 1:
                return batch.pop().future.set_exception(error)
        else:
            for job, result in zip(batch, results, strict=True):
                job.future.set_result(result)
            return None
        self._finish(batch[: len(batch) // 2])
        self._finish(batch[len(batch) // 2 :])
