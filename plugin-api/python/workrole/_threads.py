"""Runs what blocks. A thread is woken only while the others are busy, so quick jobs share a few."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from ._django import with_django_cleanup


class LoopThreads(ThreadPoolExecutor):
    """For `asyncio.to_thread`. Python's own has a few threads, so that quick runs would time out behind slow ones."""

    def __init__(self, slots: int) -> None:
        super().__init__(slots + 32, thread_name_prefix="asyncio")

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(with_django_cleanup, partial(fn, *args, **kwargs))


class Threads:
    def __init__(self) -> None:
        self._tasks: deque[Callable[[], None]] = deque()
        self._lock = threading.Lock()
        self._idle: list[threading.Lock] = []
        self._is_waking = False

    def add(self, task: Callable[[], None]) -> None:
        self._tasks.append(task)
        self._wake()

    def _wake(self) -> None:
        if self._is_waking:
            return
        with self._lock:
            if self._is_waking or not self._tasks:
                return
            self._is_waking = True
            if self._idle:
                self._idle.pop().release()
                return
        threading.Thread(target=self._serve, name="workrole-work", daemon=True).start()

    def _serve(self) -> None:
        asleep = threading.Lock()
        asleep.acquire()
        while True:
            self._is_waking = False
            while task := self._next(asleep):
                # This one may block, so someone else must be on the way for the rest.
                self._wake()
                task()
            asleep.acquire()

    def _next(self, asleep: "threading.Lock") -> Callable[[], None] | None:
        with self._lock:
            if self._tasks:
                return self._tasks.popleft()
            self._idle.append(asleep)
            return None


THREADS = Threads()
