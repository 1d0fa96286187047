"""Notes the tasks, threads and programs that a run starts, since its retry must not begin beside them.

Python has no event for any of these, so the methods that start them are wrapped. Nothing is killed here: what a run
has started may be a pool or a browser that others use by now, so the host replaces the whole process instead.
"""

import asyncio
import functools
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextvars import ContextVar
from multiprocessing.process import BaseProcess
from types import FrameType
from typing import Any, NamedTuple


class Started(NamedTuple):
    is_running: Callable[[], bool]
    # A library's helper, most likely. It counts only for a run that was cancelled, and so could not wait for it.
    is_daemon: bool = False
    # Brings `is_running` up to date. It waits for the run's end, since it would take an exit status from asyncio.
    poll: Callable[[], object] | None = None


class Leftovers:
    """What one run has started."""

    __slots__ = ("_next_sweep", "_started")

    def __init__(self) -> None:
        self._started: set[Started] = set()
        self._next_sweep = 0

    def add(self, started: Started) -> None:
        self._started.add(started)
        if len(self._started) > self._next_sweep:
            self._sweep()

    def any_running(self, with_daemons: bool) -> bool:
        for started in self._started.copy():
            if started.poll:
                started.poll()
        self._sweep()
        return any(with_daemons or not it.is_daemon for it in self._started.copy())

    def _sweep(self) -> None:
        self._started -= {it for it in self._started.copy() if not it.is_running()}
        self._next_sweep = 2 * len(self._started)


OWNER: ContextVar[Leftovers | None] = ContextVar("workrole-owner", default=None)

APPLICATION: set[str] = set()
"""The top-level packages that define works. They are no libraries, wherever they are installed."""


def _as_owner(owner: Leftovers | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = OWNER.set(owner)
    try:
        return function(*args, **kwargs)
    finally:
        OWNER.reset(token)


def _wrap(cls: type, name: str, in_run: Callable[..., Any]) -> None:
    """Inside a run, `in_run` is called in the method's place, with the run's `Leftovers` and the method."""
    original = getattr(cls, name)

    @functools.wraps(original)
    def method(self: object, /, *args: Any, **kwargs: Any) -> Any:
        if owner := OWNER.get():
            return in_run(owner, original, self, *args, **kwargs)
        return original(self, *args, **kwargs)

    setattr(cls, name, method)


def _make_thread(
    _: Leftovers, init: Callable[..., None], thread: threading.Thread, /, *args: Any, **kwargs: Any
) -> None:
    # It would inherit the flag of the runner's thread, and is to be a daemon only by its author's choice.
    init(thread, *args, **kwargs | {"daemon": bool(kwargs.get("daemon"))})


def _start_thread(owner: Leftovers, start: Callable[..., None], thread: Any, /) -> None:
    thread.run = functools.partial(_as_owner, owner, thread.run)
    start(thread)
    owner.add(Started(thread.is_alive, thread.daemon))


def _open_program(owner: Leftovers, init: Callable[..., None], program: Any, /, *args: Any, **kwargs: Any) -> None:
    init(program, *args, **kwargs)
    owner.add(Started(lambda: program.returncode is None, poll=program.poll))


def _start_process(owner: Leftovers, start: Callable[..., None], process: BaseProcess, /) -> None:
    def is_running() -> bool:
        try:
            return process.is_alive()
        except (ValueError, AssertionError):  # It is closed, or this is a forked child.
            return False

    start(process)
    owner.add(Started(is_running))


def _submit(owner: Leftovers, submit: Callable[..., Any], pool: object, task: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Also what `asyncio.to_thread` and `run_in_executor` come to. The task is the run's, and the pool's workers not."""
    if isinstance(pool, ThreadPoolExecutor):
        task = functools.partial(_as_owner, owner, task)
    future: Future[Any] = _as_owner(None, submit, pool, task, *args, **kwargs)
    owner.add(Started(lambda: not future.done()))
    return future


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_of_application(frame: FrameType | None) -> bool:
    if not frame or (package := _package(frame)) == "workrole":
        return False
    path = frame.f_code.co_filename
    is_library = package in sys.stdlib_module_names or "site-packages" in path or "dist-packages" in path
    return package in APPLICATION or not is_library


def _create_task(owner: Leftovers, create: Callable[..., Any], loop: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A task that a library makes of its own code may serve a pool for ever, and so is like a daemon."""
    maker: FrameType | None = sys._getframe(2)
    while maker and _package(maker) == "asyncio":
        maker = maker.f_back
    task = create(loop, *args, **kwargs)
    is_own = _is_of_application(maker) or _is_of_application(getattr(task.get_coro(), "cr_frame", None))
    owner.add(Started(lambda: not task.done() and loop.is_running(), is_daemon=not is_own))
    return task


def track_leftovers(modules_with_works: Iterable[str]) -> None:
    APPLICATION.update(it.partition(".")[0] for it in modules_with_works)
    _wrap(asyncio.BaseEventLoop, "create_task", _create_task)
    _wrap(threading.Thread, "__init__", _make_thread)
    _wrap(threading.Thread, "start", _start_thread)
    _wrap(subprocess.Popen, "__init__", _open_program)
    _wrap(BaseProcess, "start", _start_process)
    _wrap(ThreadPoolExecutor, "submit", _submit)
    _wrap(ProcessPoolExecutor, "submit", _submit)
