"""What a run knows of itself, and what it can ask of the host."""

import asyncio
import base64
import json
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, Unpack

from ._errors import Cancelled
from ._job import Duration, Enqueued, JobOptions, as_message, duration_text
from ._values import dumps

Message = dict[str, Any]

CURRENT: ContextVar["BaseContext | None"] = ContextVar("workrole", default=None)


class Host(Protocol):
    def ask(self, run: int, request: Message) -> Future[Any]: ...
    def report(self, run: int, fraction: float, message: str) -> None: ...


class State(NamedTuple):
    """A record in the store. One that is absent has the value `None` and the version 0."""

    value: Any
    version: int


def _write(key: str, value: object, if_version: int | None) -> Message:
    encoded = None if value is None else base64.b64encode(dumps(value).encode()).decode()
    return {"writes": [{"key": key, "value": encoded, "expect": if_version}]}


def _close(batch: str, then: str | None, data: object) -> Message:
    return {"closes": [{"batch": batch, "then": None if then is None else as_message(then, data, {})}]}


def _start(name: str, key: str, input: object) -> Message:
    return {"starts": [{"key": key, "job": as_message(name, input, {})}]}


def _signal(name: str, key: str, signal: str, data: object) -> Message:
    return {"signals": [{"workflow": name, "key": key, "name": signal, "data": data}]}


def _call(queue: str, payload: object, timeout: Duration, options: JobOptions) -> Message:
    return {"call": {"job": as_message(queue, payload, options), "timeout": duration_text(timeout)}}


class BaseContext:
    """What needs no answer from the host. A method that ends in `_on_success` takes effect in the same commit as the
    run's success, and so exactly once."""

    def __init__(self, host: Host, work: str, run: Message) -> None:
        self._host, self._run = host, run
        self._is_cancelled = False
        self._on_cancel: set[Callable[[], object]] = set()
        self._effects: Message = {}
        self._versions_read: set[tuple[str, int]] = set()
        self.work = work
        self.job_id: int | None = run.get("job")
        self.attempt: int = run.get("attempt", 1)

    @property
    def is_last_attempt(self) -> bool:
        return bool(self.attempt >= self._run.get("of", 1))

    @property
    def group(self) -> str | None:
        return self._run.get("group")

    @property
    def batch(self) -> str | None:
        return self._run.get("batch")

    @property
    def meta(self) -> Mapping[str, str]:
        return dict(self._run.get("meta", {}))

    @property
    def cancelled(self) -> bool:
        """Whether the run should stop. It has two seconds, and then its process is replaced."""
        return self._is_cancelled

    def progress(self, fraction: float, message: str = "") -> None:
        """From 0 to 1, for `jobs show` and the dashboard."""
        self._host.report(self._run["id"], min(float(fraction), 1) if fraction > 0 else 0, message)

    def enqueue_on_success(self, queue: str, payload: object = None, **options: Unpack[JobOptions]) -> None:
        self._attach({"jobs": [as_message(queue, payload, options)]})

    def write_state_on_success(self, key: str, value: object, *, if_version: int | None = None) -> None:
        """If a version that this run has read has changed by then, the job runs again with no attempt used."""
        # A second write to a key replaces the first, whose version check would otherwise defeat its own.
        earlier = self._effects.setdefault("writes", {}).get(key, {})
        expected = earlier.get("expect") if if_version is None else if_version
        self._effects["writes"][key] = _write(key, value, expected)["writes"][0]

    def close_batch_on_success(self, batch: str, then: str | None = None, data: object = None) -> None:
        self._attach(_close(batch, then, data))

    def start_workflow_on_success(self, name: str, key: str, input: object = None) -> None:
        self._attach(_start(name, key, input))

    def signal_on_success(self, name: str, key: str, signal: str, data: object = None) -> None:
        self._attach(_signal(name, key, signal, data))

    def _attach(self, effects: Message) -> None:
        # A copy, since the caller may go on to change what it gave.
        for kind, added in json.loads(dumps(effects)).items():
            self._effects.setdefault(kind, []).extend(added)

    def _attached(self) -> Message | None:
        if not self._effects:
            return None
        writes = list(self._effects.get("writes", {}).values())
        fresh = all(it["expect"] is None or (it["key"], it["expect"]) in self._versions_read for it in writes)
        return self._effects | {"writes": writes, "fresh": fresh}

    def _state(self, key: str, stored: Message) -> State:
        self._versions_read.add((key, stored["version"]))
        return State(stored["value"] and json.loads(base64.b64decode(stored["value"])), stored["version"])

    def _cancel(self) -> None:
        self._is_cancelled = True
        for tell in self._on_cancel.copy():
            tell()


class Context(BaseContext):
    """What a `def` gets. Each wait raises `Cancelled` if the run is cancelled meanwhile."""

    def sleep(self, seconds: float) -> None:
        """Like `time.sleep`, but it ends with the run."""
        self._wait(threading.Event(), seconds)
        if self._is_cancelled:
            raise Cancelled

    def enqueue(self, queue: str, payload: object = None, **options: Unpack[JobOptions]) -> Enqueued:
        """The job is on disk at once, whatever becomes of this run."""
        return Enqueued(**self._ask({"commit": {"jobs": [as_message(queue, payload, options)]}})[0])

    def call(self, queue: str, payload: object = None, *, timeout: Duration = 60, **options: Unpack[JobOptions]) -> Any:
        """Gives a job's result, or raises its error. The run holds no slot meanwhile."""
        return self._ask(_call(queue, payload, timeout, options))

    def state(self, key: str) -> State:
        return self._state(key, self._ask({"read": {"key": key}}))

    def write_state(self, key: str, value: object, *, if_version: int | None = None) -> None:
        """`None` deletes the record. Another version than `if_version` raises `Conflict`."""
        self._ask({"commit": _write(key, value, if_version)})

    def close_batch(self, batch: str, then: str | None = None, data: object = None) -> None:
        """Once all its jobs have ended, the queue `then` gets their counts and `data`."""
        self._ask({"commit": _close(batch, then, data)})

    def start_workflow(self, name: str, key: str, input: object = None) -> int:
        return int(self._ask({"commit": _start(name, key, input)})[0]["id"])

    def signal(self, name: str, key: str, signal: str, data: object = None) -> None:
        self._ask({"commit": _signal(name, key, signal, data)})

    def _wait(self, event: threading.Event, seconds: float | None) -> None:
        self._on_cancel.add(event.set)
        if not self._is_cancelled:
            event.wait(seconds)
        self._on_cancel.remove(event.set)

    def _ask(self, request: Message) -> Any:
        # What a run asks as it cleans up is still answered.
        was_cancelled, answer = self._is_cancelled, self._host.ask(self._run["id"], request)
        answered = threading.Event()
        answer.add_done_callback(lambda _: answered.set())
        self._wait(answered, None)
        if not was_cancelled and answer.cancel():
            raise Cancelled
        return answer.result()


class AsyncContext(BaseContext):
    """What an `async def` gets: the methods of `Context`, to be awaited. A cancel is asyncio's own."""

    async def enqueue(self, queue: str, payload: object = None, **options: Unpack[JobOptions]) -> Enqueued:
        return Enqueued(**(await self._ask({"commit": {"jobs": [as_message(queue, payload, options)]}}))[0])

    async def call(
        self, queue: str, payload: object = None, *, timeout: Duration = 60, **options: Unpack[JobOptions]
    ) -> Any:
        return await self._ask(_call(queue, payload, timeout, options))

    async def state(self, key: str) -> State:
        return self._state(key, await self._ask({"read": {"key": key}}))

    async def write_state(self, key: str, value: object, *, if_version: int | None = None) -> None:
        await self._ask({"commit": _write(key, value, if_version)})

    async def close_batch(self, batch: str, then: str | None = None, data: object = None) -> None:
        await self._ask({"commit": _close(batch, then, data)})

    async def start_workflow(self, name: str, key: str, input: object = None) -> int:
        return int((await self._ask({"commit": _start(name, key, input)}))[0]["id"])

    async def signal(self, name: str, key: str, signal: str, data: object = None) -> None:
        await self._ask({"commit": _signal(name, key, signal, data)})

    async def _ask(self, request: Message) -> Any:
        return await asyncio.wrap_future(self._host.ask(self._run["id"], request))
