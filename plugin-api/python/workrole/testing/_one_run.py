"""Runs one work in a unit test, with no engine around it. The program still judges all that it asks for.

outcome = run(deposit, 500, state={"balance": 100})
assert outcome.state == {"balance": 600} and outcome.jobs == [("receipt", 500)]
"""

import asyncio
import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Concatenate, TypedDict, Unpack, overload

from .._calling import PreparedWork, require_success, setup_arguments
from .._chunks import Chunk
from .._client import escaped
from .._context import AsyncContext, Context
from .._errors import Conflict, Error
from .._frames import Message
from .._handles import Handle, P, Q, Work
from .._hooks import inside_arounds
from .._outcomes import written_result
from .._payloads import sendable
from .._values import dumps
from .._work import DEFINED, Definition
from ._host import TestHost


@dataclass
class Outcome:
    """What a run has done, at once or with its success. Every value has been through JSON."""

    result: Any = None
    state: dict[str, Any] = field(default_factory=dict)
    jobs: list[tuple[str, Any]] = field(default_factory=list)
    """Each one's queue and payload."""
    workflows: list[tuple[str, str, Any]] = field(default_factory=list)
    """Each one's name, key and input."""
    signals: list[tuple[str, str, str, Any]] = field(default_factory=list)
    """Each one's workflow, key, name and data."""
    closed_batches: list[str] = field(default_factory=list)
    progress: list[tuple[float, str]] = field(default_factory=list)
    emitted: list[Any] = field(default_factory=list)


class _EmptyHost(TestHost):
    def __init__(self) -> None:
        self._open([], {"config": ""})


class _Recorder:
    """Answers a run from a real store, which no work serves."""

    def __init__(self, store: TestHost, state: Mapping[str, Any], calls: Mapping[str, Callable[[Any], Any]]) -> None:
        self._store, self._request, self._calls = store, store.client.request, calls
        self._outcome = Outcome()
        self._keys = dict.fromkeys(state)
        self._jobs: dict[int, tuple[str, Any]] = {}
        self._is_in_step = False
        for key, value in state.items():
            store.write_state(key, value)

    def outcome(self, result: object) -> Outcome:
        self._outcome.result = result
        self._outcome.jobs = list(self._jobs.values())
        self._outcome.state = {key: it for key in self._keys if (it := self._store.state(key)) is not None}
        return self._outcome

    def as_enqueued(self, payload: object, definition: Definition, options: Message) -> Any:
        """The payload as a run would get it. Raises for a job that no enqueue could add."""
        written = sendable(payload, definition.read_payload)
        job = {"queue": definition.name.strip("<>"), "payload": written, "options": {"written": options}}
        self._request("POST", "check", {"effects": {"jobs": [job]}})
        return json.loads(dumps(written))

    def report(self, run: int, fraction: float, message: str) -> None:
        self._outcome.progress.append((fraction, message))

    def ask(self, run: int, request: Message, deliver: Callable[[Message], object] | None) -> int:
        [(kind, body)] = json.loads(dumps(request)).items()
        answer: Message
        try:
            answer = {"Ok": json.loads(dumps(getattr(self, kind)(body)))}
        except Error as error:
            answer = {"Err": {"message": str(error), "conflict": isinstance(error, Conflict)}}
        if deliver:
            deliver(answer)
        return 0

    def ignore(self, number: int) -> None: ...
    def withdraw(self, run: int, number: int) -> None: ...

    def read(self, request: Message) -> Any:
        return self._request("POST", "test/read-state", request)

    def call(self, request: Message) -> Any:
        self._request("POST", "check", {"effects": {"jobs": [request["job"]]}})
        queue = request["job"]["queue"]
        if queue not in self._calls:
            raise Error(f"nothing answers {queue!r}; give the test calls={{{queue!r}: function}}")
        return self._calls[queue](request["job"]["payload"])

    def emit(self, request: Message) -> None:
        self._request("POST", "check", {"emitted": [request["value"]]})
        self._outcome.emitted.append(request["value"])

    def cancel(self, request: Message) -> bool:
        if not self._request("POST", "jobs/cancel", request)["count"]:
            return False
        self._jobs = {id: job for id, job in self._jobs.items() if self._store.client.job(id)["state"] != "cancelled"}
        return True

    def journal(self, request: Message) -> Message:
        """One attempt has no saved steps, so each runs."""
        if request["op"] == "step" and self._is_in_step:
            raise Error(f"the step {request['name']!r} is inside or beside another; run one after the other")
        self._is_in_step = request["op"] == "step"
        return {"is": "run"} if self._is_in_step else {"is": "value", "value": request.get("result")}

    def commit(self, effects: Message) -> list[Message]:
        self._request("POST", "check", {"effects": effects})
        for write in effects.get("writes", []):
            self._request("POST", "test/write-state", write)
            self._keys[write["key"]] = None
        for cancel in effects.get("cancels", []):
            self.cancel(cancel)
        added = [self._enqueue(job) for job in effects.get("jobs", [])]
        for close in effects.get("closes", []):
            self._request("POST", f"batches/{escaped(close['batch'])}/close", {})
            self._outcome.closed_batches.append(close["batch"])
        added += [self._start(it["job"]["queue"], it["key"], it["job"]["payload"]) for it in effects.get("starts", [])]
        # The instances that these are for are in some other store.
        self._outcome.signals += [
            (it["workflow"], it["key"], it["name"], it["data"]) for it in effects.get("signals", [])
        ]
        return added

    def _enqueue(self, job: Message) -> Message:
        options = job.get("options", {}).get("written", {})
        added = self._request("POST", "jobs", {"queue": job["queue"], "payload": job["payload"]} | options)
        # A duplicate has left the holder of its key as it was, or replaced its payload.
        self._jobs[added["id"]] = (job["queue"], self._store.client.job(added["id"])["payload"])
        return dict(added)

    def _start(self, name: str, key: str, input: object) -> Message:
        added = self._request("POST", "workflows", {"name": name, "key": key, "input": input})
        if added["created"]:
            self._outcome.workflows.append((name, key, input))
        return dict(added)


class RunOptions(TypedDict, total=False):
    settings: Mapping[str, Any] | None
    setup: Callable[..., Any] | None
    state: Mapping[str, Any] | None
    calls: Mapping[str, Callable[[Any], Any]] | None
    attempt: int
    group: str | None
    batch: str | None
    meta: Mapping[str, str] | None


_TakesChunks = Work[P, Any, Concatenate[Any, list[P], ...], Any]


@overload
async def run_async(work: Callable[..., Any], **options: Unpack[RunOptions]) -> Outcome: ...
@overload
async def run_async(work: _TakesChunks[P], payload: list[P], **options: Unpack[RunOptions]) -> Outcome: ...
@overload
async def run_async(work: Handle[P, Q, Any], payload: P | Q, **options: Unpack[RunOptions]) -> Outcome: ...
async def run_async(
    work: Any,
    payload: object = None,
    *,
    settings: Mapping[str, Any] | None = None,
    setup: Callable[..., Any] | None = None,
    state: Mapping[str, Any] | None = None,
    calls: Mapping[str, Callable[[Any], Any]] | None = None,
    attempt: int = 1,
    group: str | None = None,
    batch: str | None = None,
    meta: Mapping[str, str] | None = None,
) -> Outcome:
    """Raises what the work raises. `setup` stands in for the work's own, and `calls` answer those to their queues.

    For a work with `chunk`, give a list of payloads. The result is then a list too, with an exception for each failure.
    """
    definition = next((it for it in DEFINED if inspect.unwrap(it.run) is inspect.unwrap(work)), None)
    if not definition:
        raise TypeError(f"{work!r} is not a work; mark it with @work")
    if definition.kind == "workflow":
        raise TypeError(f"{definition.name!r} is a workflow, which needs the engine; test it with a TestHost")
    definition.read_annotations()
    is_async = inspect.iscoroutinefunction(work)
    with _EmptyHost() as store:
        # A test's lambda has no name, and needs none.
        described = definition.describe() | {"name": definition.name.strip("<>")}
        store.client.request("POST", "check", {"works": [described]})
        host = _Recorder(store, state or {}, calls or {})
        made = await _set_up(definition, setup, dict(settings or {}))
        info = {"id": 1, "job": 1, "attempt": attempt, "of": definition.options.get("attempts", 10)}
        info |= {"group": group, "batch": batch, "meta": meta or {}}
        options = {"group": group, "batch": batch, "meta": meta}
        if not definition.takes_chunks:
            payload = host.as_enqueued(payload, definition, options)
        elif isinstance(payload, list) and payload:
            payloads = [host.as_enqueued(one, definition, options) for one in payload]
            jobs = [info | {"id": n + 1, "job": n, "payload": one} for n, one in enumerate(payloads, 1)]
            info = {"id": 1, "attempt": attempt, "of": info["of"], "chunk": jobs}
        else:
            raise TypeError(f"{definition.name!r} has `chunk`; give it a list of one or more payloads")
        context = (AsyncContext if is_async else Context)(host, definition.name, info)
        call = partial(PreparedWork(definition.name, definition, is_async, made).call, work, context, payload)
        with inside_arounds(context):
            result = await (call() if is_async else asyncio.to_thread(call))
            if not context._chunk:
                result = json.loads(dumps(written_result(result, definition.read_result)))
            require_success(context, result)
        if context._chunk:
            return host.outcome(_commit_each(host, context._chunk, result, definition))
        if effects := context._attached():
            host.commit(effects)
        return host.outcome(result)


async def _set_up(definition: Definition, double: Callable[..., Any] | None, settings: Message) -> tuple[object, ...]:
    """The work's last argument, if it has a `setup`."""
    if not definition.setup:
        # A host refuses settings that nothing takes.
        return setup_arguments(definition, settings)
    made = double() if double else definition.setup(*setup_arguments(definition, settings))
    return (await made if inspect.iscoroutine(made) else made,)


def _commit_each(host: _Recorder, chunk: Chunk, outcomes: object, definition: Definition) -> list[object]:
    """Gives each job's result or error."""
    by_number: dict[int, object] = {}
    for end in json.loads(dumps(chunk.successes(outcomes, definition.read_result))):
        by_number[end["id"]] = end["result"]
        if "effects" in end:
            host.commit(end["effects"])
    by_number.update(chunk.errors)
    return [by_number[job["id"]] for job in chunk.jobs]


@overload
def run(work: Callable[..., Any], **options: Unpack[RunOptions]) -> Outcome: ...
@overload
def run(work: _TakesChunks[P], payload: list[P], **options: Unpack[RunOptions]) -> Outcome: ...
@overload
def run(work: Handle[P, Q, Any], payload: P | Q, **options: Unpack[RunOptions]) -> Outcome: ...
def run(work: Any, payload: object = None, **options: Any) -> Outcome:
    """`run_async`, for a test that is a plain `def`."""
    return asyncio.run(run_async(work, payload, **options))
