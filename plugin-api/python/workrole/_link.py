"""The connection to the host. Any thread may send."""

import itertools
import os
import socket
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from ._context import Message
from ._errors import Conflict, Error
from ._values import dumps

_MESSAGE_BYTES = 64 << 20


def storable(text: object) -> str:
    """The host reads no lone surrogate, and keeps no more than this."""
    return str(text)[: 16 << 10].encode(errors="backslashreplace").decode()


class Link:
    def __init__(self, port: int, key: str) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port), timeout=None)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.sendall(key.encode())
        self._unsent: deque[bytes] = deque()
        self._sending = threading.RLock()
        self._rings: SimpleQueue[None] = SimpleQueue()
        self._has_rung = False
        self._numbers = itertools.count()
        self._asked: dict[int, Future[Any]] = {}
        self._progress: dict[int, Message] = {}
        self.is_forked = False
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._leave)
        threading.Thread(target=self._write, name="workrole-writer", daemon=True).start()

    def _leave(self) -> None:
        """A forked child has copies of the unsent messages and of the lock, and must use neither."""
        self.is_forked = True
        self._socket.close()

    def read(self) -> Iterator[list[bytes]]:
        """The messages that have arrived together, until the host hangs up."""
        buffer = bytearray()
        with suppress(ConnectionError):
            while chunk := self._socket.recv(1 << 18):
                buffer += chunk
                start, messages = 0, []
                while (end := start + 4 + int.from_bytes(buffer[start : start + 4], "little")) <= len(buffer):
                    messages.append(bytes(buffer[start + 4 : end]))
                    start = end
                del buffer[:start]
                yield messages

    def send(self, message: Message) -> None:
        """Leaves with whatever else has gathered by the time that the writer has its turn."""
        if self.is_forked:
            raise Error("a forked process cannot reach the host; use the context in the work's own process")
        body = dumps(message).encode()
        if len(body) > _MESSAGE_BYTES:
            raise ValueError("it exceeds 64 MiB; enqueue the jobs one by one instead")
        self._unsent.append(len(body).to_bytes(4, "little") + body)
        if not self._has_rung:
            self._has_rung = True
            self._rings.put(None)

    def flush(self) -> None:
        with self._sending, suppress(OSError):
            self._socket.sendall(b"".join([self._unsent.popleft() for _ in range(len(self._unsent))]))

    def _write(self) -> None:
        while True:
            self._rings.get()
            self._has_rung = False
            self.flush()

    def ask(self, run: int, request: Message) -> Future[Any]:
        number, answer = next(self._numbers), Future[Any]()
        self._asked[number] = answer

        def forget(_: object) -> None:
            del self._asked[number]
            if answer.cancelled():
                self.send({"forget": {"id": run, "ask": number}})

        answer.add_done_callback(forget)
        try:
            self.send({"ask": {"id": run, "ask": number, "request": request}})
        except BaseException:
            answer.cancel()
            raise
        return answer

    def answered(self, number: int, answer: Message) -> None:
        if (future := self._asked.get(number)) and future.set_running_or_notify_cancel():
            if refusal := answer.get("Err"):
                message = refusal["message"]
                future.set_exception(Conflict(message, "conflict") if refusal.get("conflict") else Error(message))
            else:
                future.set_result(answer["Ok"])

    def report(self, run: int, fraction: float, message: str) -> None:
        """Only the latest waits for `send_all_progress`, however often a loop calls it."""
        self._progress[run] = {"fraction": fraction, "message": storable(message)}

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
