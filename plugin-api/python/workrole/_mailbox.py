"""Hands a value from any thread to a coroutine."""

import asyncio
import weakref
from collections import deque
from contextlib import suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class _Arrivals:
    """Of one event loop. Waking that costs a system call, so all that arrives meanwhile shares one."""

    def __init__(self) -> None:
        self.values: deque[tuple[asyncio.Future[Any], object]] = deque()
        self.is_due = False

    def hand_out(self) -> None:
        self.is_due = False
        while self.values:
            future, value = self.values.popleft()
            if not future.done():
                future.set_result(value)


_ARRIVALS: "weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Arrivals]" = weakref.WeakKeyDictionary()


class Mailbox(Generic[T]):
    """The coroutine that makes it gets the first value that is put."""

    __slots__ = ("_arrivals", "_future")

    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self._future: asyncio.Future[T] = loop.create_future()
        self._arrivals = _ARRIVALS.get(loop) or _ARRIVALS.setdefault(loop, _Arrivals())

    def put(self, value: T) -> None:
        arrivals = self._arrivals
        arrivals.values.append((self._future, value))
        if not arrivals.is_due:
            arrivals.is_due = True
            with suppress(RuntimeError):  # The loop is closed, so nobody waits.
                self._future.get_loop().call_soon_threadsafe(arrivals.hand_out)

    def get(self) -> "asyncio.Future[T]":
        return self._future
