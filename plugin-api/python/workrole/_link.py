"""The connection to the host. Any thread may send."""

import itertools
import os
import socket
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import SimpleQueue

from ._errors import Error
from ._frames import Message, framed, read_frames, truncated, with_length

_LINKS: "weakref.WeakSet[Link]" = weakref.WeakSet()


def _after_fork() -> None:
    """A forked child has copies of the unsent messages and of the lock, and must use neither."""
    for link in _LINKS:
        link.is_forked = True
        link._socket.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class Link:
    def __init__(self, port: int, key: str) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port), timeout=None)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.sendall(key.encode())
        self._unsent: deque[bytes] = deque()
        self._sending = threading.RLock()
        # True wakes the writer, and False ends it.
        self._writer_wakeups: SimpleQueue[bool] = SimpleQueue()
        self._is_writer_woken = False
        self._numbers = itertools.count()
        self._asked: dict[int, Callable[[Message], object]] = {}
        self._progress: dict[int, Message] = {}
        self.is_forked = False
        _LINKS.add(self)
        threading.Thread(target=self._write, name="workrole-writer", daemon=True).start()

    def read(self) -> Iterator[list[bytes]]:
        """The messages that have arrived together, until the host hangs up."""
        with suppress(ConnectionError):
            yield from read_frames(self._socket.recv)

    def close(self) -> None:
        self._writer_wakeups.put(False)

    def send(self, message: Message) -> None:
        """Leaves with whatever else has gathered by the time that the writer has its turn."""
        self._queue(framed(message))

    def send_done(self, run: int) -> None:
        """Most runs end with no result, and the encoder would take a fifth of such a run's time."""
        self._queue(with_length(b'{"end":{"id":%d,"how":"done","result":null}}' % run))

    def _queue(self, frame: bytes) -> None:
        if self.is_forked:
            raise Error("a forked process cannot reach the host; use the context in the work's own process")
        self._unsent.append(frame)
        if not self._is_writer_woken:
            self._is_writer_woken = True
            self._writer_wakeups.put(True)

    def flush(self) -> None:
        with self._sending, suppress(OSError):
            self._socket.sendall(b"".join([self._unsent.popleft() for _ in range(len(self._unsent))]))

    def _write(self) -> None:
        while self._writer_wakeups.get():
            self._is_writer_woken = False
            self.flush()
        with self._sending:
            self._socket.close()

    def ask(self, run: int, request: Message, deliver: Callable[[Message], object] | None) -> int:
        """`deliver` gets the `Ok` or the `Err`, on the thread that reads."""
        number = next(self._numbers)
        if deliver:
            self._asked[number] = deliver
        try:
            self.send({"ask": {"id": run, "ask": number, "request": request}})
        except BaseException:
            self.ignore(number)
            raise
        return number

    def answered(self, number: int, answer: Message) -> None:
        if deliver := self._asked.pop(number, None):
            deliver(answer)

    def ignore(self, number: int) -> None:
        self._asked.pop(number, None)

    def withdraw(self, run: int, number: int) -> None:
        if self._asked.pop(number, None):
            self.send({"forget": {"id": run, "ask": number}})

    def report(self, run: int, fraction: float, message: str) -> None:
        """Only the latest waits for `send_all_progress`, however often a loop calls it."""
        self._progress[run] = {"fraction": fraction, "message": truncated(message)}

    def send_all_progress(self) -> None:
        for run in self._progress.copy():
            self.send_progress(run)

    def send_progress(self, run: int) -> None:
        if progress := self._progress.pop(run, None):
            self.send({"progress": {"id": run, "progress": progress}})

    def log(self, line: Message) -> None:
        """At once, since the last line before a crash is the one that matters."""
        self.send({"log": line})
        self.flush()
