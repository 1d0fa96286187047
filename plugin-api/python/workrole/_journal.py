"""A run's requests to the host's journal, which does all the matching, timing and retrying.

Each operation is written once, as a coroutine. For a `def` its waits block the thread instead, so it never yields.
"""

import asyncio
import contextvars
import inspect
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, NoReturn

from ._django import with_django_cleanup
from ._errors import Cancelled, Permanent, Suspended
from ._frames import Message
from ._mailbox import Mailbox
from ._values import as_json

if TYPE_CHECKING:
    from ._context import BaseContext

_STOP: Message = {"Ok": {"is": "stop"}}

BRANCH: ContextVar["Branch | None"] = ContextVar("workrole-branch", default=None)
IS_INSIDE_STEP = ContextVar("workrole-inside", default=False)


def run_sync(operation: Coroutine[Any, Any, Any]) -> Any:
    """The result of a coroutine that never yields."""
    try:
        operation.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("an operation of a `def` has yielded")


class OneShot:
    """Carries one value to code of either kind."""

    __slots__ = ("_box", "put")

    def __init__(self, is_async: bool) -> None:
        self._box: Mailbox[Any] | SimpleQueue[Any] = Mailbox() if is_async else SimpleQueue()
        self.put: Callable[[Any], None] = self._box.put

    async def get(self) -> Any:
        return await self._box.get() if isinstance(self._box, Mailbox) else self._box.get()


class Branch:
    """A line of requests, one after another. That of the function itself has the number 0."""

    def __init__(self, journal: "Journal", context: "BaseContext", number: int) -> None:
        self.journal, self.context, self.number = journal, context, number
        self._is_stopped = False
        self.is_in_step = False
        # How many saved outcomes it has taken since the host last heard from it.
        self._replayed = 0
        self.unawaited: dict[object, str] = {}
        self.on_request: Callable[[Any], None] | None = None
        # The saved outcomes that come next, which the host has sent ahead to save round trips.
        self._ahead: deque[Message] = deque()
        self._waiting: set[OneShot] = set()
        context._on_cancel.add(self.stop)

    @property
    def is_stopped(self) -> bool:
        return self._is_stopped or self.context._is_cancelled

    async def ask(self, request: Message, queue: str | None = None) -> Message:
        """Gives any answer but `stop`."""
        if self.is_stopped:
            self.abandon()
        if self._ahead:
            saved = self._ahead[0]
            if (saved["op"], saved.get("name"), saved.get("queue")) == (request["op"], request.get("name"), queue):
                self._replayed += 1
                return self._ahead.popleft()
        answers = OneShot(self.journal.is_async)
        self._waiting.add(answers)
        number = self._send(request, answers.put)
        try:
            answer = _STOP if self.is_stopped else await answers.get()
        finally:
            self._waiting.remove(answers)
            self.context._host.ignore(number)
        if refused := answer.get("Err"):
            raise Permanent(refused["message"])
        given: Message = answer["Ok"]
        if given["is"] == "stop":
            self._is_stopped = True
            self.abandon()
        self._ahead.extend(given.get("ahead") or ())
        return given

    async def emit(self, value: object) -> None:
        await self.ask({"op": "emit", "value": value})

    def send(self, request: Message) -> None:
        """A request whose answer does not matter."""
        self._send(request, None)

    def notify(self, queue: str, to: str) -> None:
        """It takes no turn, and leaves the saved outcomes alone."""
        if self.is_stopped:
            self.abandon()
        request = {"op": "notify", "branch": self.number, "queue": queue, "to": as_json(to)}
        self.context._host.ask(self.context._run_id, {"journal": request}, None)

    def _send(self, request: Message, deliver: Callable[[Message], None] | None) -> int:
        if self.number:
            request["branch"] = self.number
        if self._replayed:
            request["replayed"] = self._replayed
        if IS_INSIDE_STEP.get():
            request["inside"] = True
        number = self.context._host.ask(self.context._run_id, {"journal": request}, deliver)
        self._replayed = 0
        self._ahead.clear()
        # A branch goes on at once after a value, so it is not yet the next one's turn.
        if self.on_request and request["op"] != "emit":
            self.on_request(None)
            self.on_request = None
        return number

    def stop(self) -> None:
        """From any thread."""
        self._is_stopped = True
        for answers in self._waiting.copy():
            answers.put(_STOP)

    def abandon(self) -> NoReturn:
        """Unwinds the user's code, once the branch is stopped."""
        if self.journal.is_workflow and not self.context.cancelled:
            raise Suspended
        raise self.journal.final_error or Cancelled

    def require_all_awaited(self) -> None:
        for name in self.unawaited.values():
            self.journal.halt(Permanent(f"{name!r} is never awaited; write `await` before it"))
            self.abandon()


class Journal:
    """The branches of one run, and what has stopped them."""

    def __init__(self, context: "BaseContext", *, is_async: bool, is_workflow: bool) -> None:
        self.is_async, self.is_workflow = is_async, is_workflow
        self.root = Branch(self, context, 0)
        self.final_error: Exception | None = None
        """What ends the run, whatever its code makes of it."""
        self.has_failed_step = False
        self.raised: dict[str | None, BaseException] = {}
        """By the code of each step that has failed for good in this run. The function gets only the text."""
        self._branches: dict[Branch, threading.Thread | asyncio.Task[None]] = {}

    def branch(self) -> Branch:
        """That of the caller, whichever `flow` it has used."""
        current = BRANCH.get()
        return current if current and current.journal is self else self.root

    def perform(self, name: str, operation: Callable[..., Coroutine[Any, Any, Any]], *arguments: Any) -> Any:
        """Gives the result to a `def`, and a coroutine to an `async def`."""
        if not isinstance(name, str):
            raise Permanent(f"a step's name must be a str, not {type(name).__name__}; it is the first argument")
        branch = self.branch()
        if not self.is_async:
            return run_sync(operation(branch, *arguments))

        async def awaited() -> Any:
            del branch.unawaited[awaited]
            if branch.unawaited:
                # A `gather` starts the others now, and the host has better words for that.
                await asyncio.sleep(0)
                branch.require_all_awaited()
            return await operation(branch, *arguments)

        branch.unawaited[awaited] = name
        return awaited()

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls the user's code."""
        result = function(*arguments)
        if self.is_async:
            return await result if inspect.isawaitable(result) else result
        if inspect.iscoroutine(result):
            result.close()
            raise Permanent("it gave a coroutine, which a `def` cannot await; make the caller `async def`")
        return result

    def halt(self, final_error: Exception) -> None:
        self.final_error = self.final_error or final_error
        for branch in [self.root, *self._branches]:
            branch.stop()

    async def start(self, parent: Branch, number: int, body: Callable[[Branch], Coroutine[Any, Any, None]]) -> Branch:
        """Returns once the new branch has made its first request, so that branches start in their order."""
        context = parent.context._for_branch()
        started = OneShot(self.is_async)
        branch = Branch(self, context, number)
        branch.on_request = started.put
        parent.context._on_cancel.add(context._cancel)
        if parent.context.cancelled:
            context._cancel()

        async def run() -> None:
            BRANCH.set(branch)
            try:
                await body(branch)
            finally:
                started.put(None)

        def forget(_: object = None) -> None:
            parent.context._on_cancel.discard(context._cancel)
            del self._branches[branch]

        def run_on_thread() -> None:
            try:
                with_django_cleanup(lambda: run_sync(run()))
            finally:
                forget()

        if self.is_async:
            task = self._branches[branch] = asyncio.create_task(run())
            task.add_done_callback(forget)
            context._on_cancel.add(lambda: task.get_loop().call_soon_threadsafe(task.cancel))
        else:
            thread = threading.Thread(target=contextvars.copy_context().run, args=[run_on_thread], daemon=True)
            self._branches[branch] = thread
            thread.start()
        await started.get()
        return branch

    async def close(self) -> None:
        """Cancels the steps that still run, and waits for them, since one that succeeds must be saved to be compensated."""
        while branches := self._branches.copy():
            for branch in branches:
                branch.stop()
                if branch.is_in_step and not branch.context.cancelled:
                    branch.context._cancel()
            for runner in branches.values():
                if isinstance(runner, threading.Thread):
                    runner.join()
                    continue
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([runner])

    def conclude(self) -> None:
        """Raises for code that has returned, and must not count as a success."""
        with suppress(Suspended):
            if not self.root.is_stopped:
                self.root.require_all_awaited()
        if self.final_error:
            raise self.final_error
