"""The transport to a `workrole pipe` child, which opens the store itself."""

import contextvars
import itertools
import os
import weakref
from collections.abc import Mapping, Sequence
from contextlib import closing
from queue import SimpleQueue
from typing import Any

from ._child import Child, Deliver, Response, starting_lock
from ._frames import Message, framed
from ._mailbox import Mailbox


def _or_raise(response: Response | Exception) -> Response:
    if isinstance(response, Exception):
        raise response
    return response


class Pipe:
    """Starts its child when it is first needed, and again after that has died or this process has forked."""

    def __init__(
        self, arguments: Sequence[str] = (), variables: Mapping[str, str] | None = None, folder: str | None = None
    ) -> None:
        self._arguments, self._variables, self._folder = arguments, variables or {}, folder or os.getcwd()
        self._child: Child | None = None
        self._finalizer: Any = None
        self._numbers = itertools.count(1)

    def child(self) -> Child:
        if (child := self._child) and child.is_usable():
            return child
        with starting_lock():
            if not (self._child and self._child.is_usable()):
                # In a context of its own, or a run that first uses the client would count as having left the child.
                self._child = contextvars.Context().run(Child, self._arguments, self._variables, self._folder)
                if self._finalizer:
                    self._finalizer.detach()
                self._finalizer = weakref.finalize(self, self._child.hang_up)
                # The application's own exit handlers may still enqueue, and the exit closes the pipe anyway.
                self._finalizer.atexit = False
            return self._child

    def request(self, method: str, path: str, body: Message | None, wait: float) -> Response:
        child = self.child()
        if child.is_mid_message():
            # The rest of that message comes only once the handler has returned.
            with closing(Pipe(self._arguments, self._variables, self._folder)) as spare:
                return spare.request(method, path, body, wait)
        is_enqueue = method == "POST" and path == "jobs"
        if is_enqueue and (response := child.request_aside(next(self._numbers), method, path, body)):
            return response
        responses: SimpleQueue[Response | Exception] = SimpleQueue()
        child, number = self._send(method, path, body, responses.put)
        try:
            return _or_raise(responses.get())
        finally:
            child.forget(number)

    async def request_async(self, method: str, path: str, body: Message | None, wait: float) -> Response:
        responses: Mailbox[Response | Exception] = Mailbox()
        child, number = self._send(method, path, body, responses.put)
        try:
            return _or_raise(await responses.get())
        finally:
            child.forget(number)

    def _send(self, method: str, path: str, body: Message | None, deliver: Deliver) -> tuple[Child, int]:
        number = next(self._numbers)
        frame = framed({"request": {"id": number, "method": method, "path": path, "body": body}})
        # The first child may have died while it was idle.
        for _ in range(2):
            if (child := self.child()).request(number, frame, deliver):
                return child, number
        child.wait()
        raise child.error()

    def close(self) -> None:
        if child := self._child:
            child.hang_up()
            child.wait()
