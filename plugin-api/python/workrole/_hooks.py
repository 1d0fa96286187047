"""What an application puts around its runs, and how it hears of their failures."""

import asyncio
import inspect
import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from ._errors import Error, Later
from ._frames import Message

F = TypeVar("F", bound=Callable[..., Any])
H = TypeVar("H", bound=Callable[["Failure"], object])

_KEPT_ERRORS = 1000

AROUND: list[Callable[[Any], AbstractContextManager[None]]] = []
ON_FAILURE: list[Callable[["Failure"], object]] = []


def around(function: F) -> F:
    """Wraps every run of this process: a plain `def` that takes the context, and has one `yield` where the work runs.

    It may fail a run or change its error, and cannot make a success of one that has failed. Of several, the first is
    the outermost.
    """
    if not inspect.isgeneratorfunction(function):
        raise TypeError("@around goes on a plain `def` that has a `yield` where the work runs")
    AROUND.append(contextmanager(function))
    return function


@contextmanager
def inside_arounds(context: object) -> Iterator[None]:
    with ExitStack() as stack:
        for wrapper in AROUND:
            stack.enter_context(_never_swallowing(wrapper(context)))
        yield


@contextmanager
def _never_swallowing(wrapper: AbstractContextManager[None]) -> Iterator[None]:
    failure: BaseException | None = None
    with wrapper:
        try:
            yield
        except BaseException as error:
            failure = error
            raise
    if failure:
        raise failure


@dataclass(frozen=True)
class Failure:
    """A run that has failed, as the host has judged it."""

    work: str
    kind: Literal["error", "timeout", "crash", "setup", "unavailable"]
    message: str
    """As the store has it."""
    error: BaseException
    """What the run has raised, if that was in this process. Otherwise an `Error` whose `code` is the kind."""
    job_id: int | None
    attempt: int
    retries: bool
    """False if the job is now dead."""
    group: str | None
    batch: str | None
    meta: Mapping[str, str]


def on_failure(function: H) -> H:
    """Hears once of each run that fails, also by a timeout, a crash or its `setup`. A `def` or an `async def`."""
    ON_FAILURE.append(function)
    return function


class Listeners:
    """The host says when a run has failed, so that each failure is heard once. What it has raised waits here for that."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._raised: dict[int, BaseException] = {}
        self._lock = threading.Lock()

    def remember(self, run: int, error: BaseException) -> None:
        if not ON_FAILURE or isinstance(error, Later):
            return
        with self._lock:
            self._raised[run] = error
            # The host says nothing of a run that was cancelled.
            if len(self._raised) > _KEPT_ERRORS:
                del self._raised[next(iter(self._raised))]

    def notify(self, info: Message) -> None:
        with self._lock:
            raised = self._raised.pop(info["run"], None) if "run" in info else None
        failure = _failure(info, raised)
        for listener in ON_FAILURE:
            try:
                if inspect.iscoroutine(result := listener(failure)):
                    asyncio.run_coroutine_threadsafe(result, self._loop).result()
            except BaseException:
                logging.getLogger("workrole").exception("an @on_failure function has failed")


def _failure(info: Message, raised: BaseException | None) -> Failure:
    kind, message = info["kind"], info["error"]
    if raised is None or kind == "timeout":
        # A run that has timed out was cancelled, and that traceback shows where it stood.
        raised = Error(message, kind).with_traceback(raised.__traceback__ if raised else None)
    return Failure(
        work=info["work"],
        kind=kind,
        message=message,
        error=raised,
        job_id=info.get("job"),
        attempt=info["attempt"],
        retries=info["retries"],
        group=info.get("group"),
        batch=info.get("batch"),
        meta=info.get("meta") or {},
    )
