"""What a run knows of itself, and what it can ask of the host."""

import base64
import copy
import json
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar, Unpack, overload

from . import _commands as commands
from ._annotations import Reader
from ._chunks import Chunk
from ._commands import Command, Coro, GivesBool, GivesEnqueued, GivesId, GivesNone, Producer, T
from ._errors import Cancelled, Permanent, refusal
from ._frames import Message
from ._handles import AnyTarget, NoPayload, P, Q, R, Target, name_of
from ._job import Duration, Enqueued, Job, JobOptions, as_message, duration_text
from ._journal import Branch, Journal
from ._mailbox import Mailbox
from ._payloads import sendable
from ._steps import step
from ._values import as_json, dumps, plain_dumps

GivesState = TypeVar("GivesState")

CURRENT: ContextVar["BaseContext | None"] = ContextVar("workrole", default=None)


class Host(Protocol):
    def ask(self, run: int, request: Message, deliver: Callable[[Message], object] | None) -> int: ...
    def ignore(self, number: int) -> None: ...
    def withdraw(self, run: int, number: int) -> None: ...
    def report(self, run: int, fraction: float, message: str) -> None: ...


class State(NamedTuple):
    """A record in the store. One that is absent has the value `None` and the version 0."""

    value: Any
    version: int


def state_write(key: str, value: object, if_version: int | None) -> Message:
    encoded = None if value is None else base64.b64encode(plain_dumps(sendable(value)).encode()).decode()
    return {"key": key, "value": encoded, "expect": if_version}


def stored_state(stored: Message) -> State:
    return State(json.loads(base64.b64decode(stored["value"])) if stored.get("value") else None, stored["version"])


def _as_effects(command: Command[Any]) -> Message | None:
    """`None` for a command that is a request of its own."""
    match command:
        case Command("enqueue", {"job": job}):
            return {"jobs": [as_message(job)]}
        case Command("close_batch", {"batch": batch, "then": then, "data": data}):
            return {"closes": [{"batch": batch, "then": None if then is None else as_message(Job(then, data))}]}
        case Command("start_workflow", {"name": name, "key": key, "input": input}):
            return {"starts": [{"key": key, "job": {"queue": name, "payload": input}}]}
        case Command("signal", {"name": name, "key": key, "signal": signal, "data": data}):
            return {"signals": [{"workflow": name, "key": key, "name": signal, "data": data}]}
        case Command("write", write):
            return {"writes": [write]}
        case _:
            return None


def _as_request(command: Command[Any]) -> Message:
    effects = _as_effects(command)
    return dict(as_json({"commit": effects} if effects else {command.name: command.fields}))


def _read(command: Command[Any], request: Message, answer: Message) -> Any:
    if refused := answer.get("Err"):
        raise refusal(refused["message"], "conflict" if refused.get("conflict") else "failed")
    # A commit gives a list of what it has added.
    if "commit" in request:
        return command.read(answer["Ok"][0] if answer["Ok"] else None)
    return command.read(answer["Ok"])


def _call(queue: Any, payload: object, timeout: Duration, options: JobOptions) -> Command[Any]:
    fields = {"job": as_message(Job(queue, payload, **options)), "timeout": duration_text(timeout)}
    return Command("call", fields, commands.typed_result(queue))


class BaseContext:
    """What needs no answer from the host. A method that ends in `_on_success` takes effect in the same commit as the
    run's success, and so exactly once."""

    def __init__(self, host: Host, work: str, info: Message) -> None:
        self._host, self._info = host, info
        self._run_id: int = info["id"]
        self._is_cancelled = False
        self._on_cancel: set[Callable[[], object]] = set()
        self._effects: Message = {}
        self._versions_read: set[tuple[str, int]] = set()
        self._journal: Journal | None = None
        # Of the work's own annotations, for what it sends under them.
        self._read_payload: Reader | None = None
        self._read_result: Reader | None = None
        self._chunk = Chunk(info["chunk"]) if "chunk" in info else None
        self.work = work
        self.job_id: int | None = info.get("job")
        self.attempt: int = info.get("attempt", 1)

    @property
    def is_last_attempt(self) -> bool:
        """Whether the job is dead if this run fails."""
        return bool(self.attempt >= self._info.get("of", 1))

    @property
    def jobs(self) -> Sequence[Self]:
        """In a work with `chunk`, a context for each payload's job, in the same order. Otherwise there are none."""
        return self._chunk.contexts_under(self) if self._chunk else ()

    @property
    def group(self) -> str | None:
        """The job's group. Follow-ups do not inherit it."""
        return self._info.get("group")

    @property
    def batch(self) -> str | None:
        """The batch that counts the job."""
        return self._info.get("batch")

    @property
    def meta(self) -> Mapping[str, str]:
        """The strings that were enqueued beside the payload."""
        return dict(self._info.get("meta", {}))

    @property
    def cancelled(self) -> bool:
        """Whether the run should stop. It has two seconds, and then its process is replaced."""
        return self._is_cancelled

    def progress(self, fraction: float, message: str = "") -> None:
        """From 0 to 1, for `jobs show` and the dashboard."""
        self._host.report(self._run_id, min(float(fraction), 1) if fraction > 0 else 0, message)

    @overload
    def enqueue_on_success(self, queue: NoPayload[Any], **options: Unpack[JobOptions]) -> None: ...
    @overload
    def enqueue_on_success(self, queue: Target[P, Q, Any], payload: P | Q, **options: Unpack[JobOptions]) -> None: ...
    def enqueue_on_success(self, queue: AnyTarget, payload: object = None, **options: Unpack[JobOptions]) -> None:
        """Adds a job in the commit that records this run's success."""
        self._attach(_as_effects(commands.enqueue(Job(queue, payload, **options))))

    def write_state_on_success(self, key: str, value: object, *, if_version: int | None = None) -> None:
        """If a version that this run has read has changed by then, the job runs again with no attempt used."""
        self._require_one_outcome()
        # A second write to a key replaces the first, whose version check would otherwise defeat its own.
        earlier = self._effects.setdefault("writes", {}).get(key, {})
        self._effects["writes"][key] = state_write(
            key, value, earlier.get("expect") if if_version is None else if_version
        )

    def close_batch_on_success(self, batch: str, then: AnyTarget | None = None, data: object = None) -> None:
        """Closes a batch in the commit that records this run's success."""
        self._attach(_as_effects(commands.close_batch(batch, then, data)))

    @overload
    def start_workflow_on_success(self, name: NoPayload[Any], key: str) -> None: ...
    @overload
    def start_workflow_on_success(self, name: Target[P, Q, Any], key: str, input: P | Q) -> None: ...
    def start_workflow_on_success(self, name: AnyTarget, key: str, input: object = None) -> None:
        """Starts an instance in the commit that records this run's success."""
        self._attach(_as_effects(commands.start_workflow(name, key, input)))

    def signal_on_success(self, name: AnyTarget, key: str, signal: str, data: object = None) -> None:
        """Sends a signal in the commit that records this run's success."""
        self._attach(_as_effects(commands.send_signal(name, key, signal, data)))

    def cancel_on_success(self, queue: AnyTarget, key: str) -> None:
        """It comes before the jobs of `enqueue_on_success`, so one of those can take the key."""
        self._attach({"cancels": [{"queue": name_of(queue), "key": key}]})

    def _require_one_outcome(self) -> None:
        if self._chunk:
            raise TypeError("a chunk has an outcome for each job; make this call on one of `ctx.jobs`")
        if self._journal and self._journal.is_workflow:
            raise Permanent("a workflow has no one outcome, and so no `_on_success` calls; use `flow.enqueue`")

    def _attach(self, effects: Message | None) -> None:
        self._require_one_outcome()
        # A copy, since the caller may go on to change what it gave.
        for kind, added in json.loads(dumps(effects)).items():
            self._effects.setdefault(kind, []).extend(added)

    def _attached(self) -> Message | None:
        if not self._effects:
            return None
        writes = list(self._effects.get("writes", {}).values())
        fresh = all(it["expect"] is None or (it["key"], it["expect"]) in self._versions_read for it in writes)
        return self._effects | {"writes": as_json(writes), "fresh": fresh}

    def _cancel(self) -> None:
        self._is_cancelled = True
        for callback in self._on_cancel.copy():
            callback()

    def _for_branch(self) -> Self:
        """A copy, which can be cancelled alone. Its maker passes the run's cancel on."""
        part = copy.copy(self)
        part._on_cancel = set()
        return part


class _Commands(
    BaseContext,
    Producer[GivesEnqueued, GivesId, GivesNone, GivesNone],
    Generic[GivesEnqueued, GivesId, GivesState, GivesBool, GivesNone],
):
    """Each is on disk at once, whatever becomes of this run."""

    def state(self, key: str) -> GivesState:
        """Reads a record that all works share, with its version."""

        def read(stored: Message) -> State:
            self._versions_read.add((key, stored["version"]))
            return stored_state(stored)

        return self._run(Command("read", {"key": key}, read))

    def write_state(self, key: str, value: object, *, if_version: int | None = None) -> GivesNone:
        """`None` deletes the record. Another version than `if_version` raises `Conflict`."""
        return self._run(Command("write", state_write(key, value, if_version)))

    def cancel(self, queue: AnyTarget, key: str) -> GivesBool:
        """Cancels the unfinished job that has this key, and tells whether there was one."""
        return self._run(Command("cancel", {"queue": name_of(queue), "key": key}))

    def emit(self, value: object) -> GivesNone:
        """Appends a value to the job's stream, for its followers. This one seldom waits for the disk."""
        if self._journal and self._journal.is_workflow:
            emitted: GivesNone = self._journal.perform("emit", Branch.emit, sendable(value))
            return emitted
        return self._run(Command("emit", {"value": sendable(value)}, commands.ignore_answer))

    def _step(self, name: str, function: Callable[[], Any], transaction: object, was: str | None) -> Any:
        if not self._journal:
            self._journal = Journal(self, is_async=isinstance(self, AsyncContext), is_workflow=False)
        return self._journal.perform(name, step, name, function, None, transaction, was)


class Context(_Commands[Enqueued, int, State, bool, None]):
    """What a `def` gets. Each wait raises `Cancelled` if the run is cancelled meanwhile."""

    def sleep(self, seconds: float) -> None:
        """Like `time.sleep`, but it ends with the run."""
        cancelled = threading.Event()
        self._on_cancel.add(cancelled.set)
        if not self._is_cancelled:
            cancelled.wait(seconds)
        self._on_cancel.remove(cancelled.set)
        if self._is_cancelled:
            raise Cancelled

    @overload
    def call(self, queue: NoPayload[R], *, timeout: Duration = 60, **options: Unpack[JobOptions]) -> R: ...
    @overload
    def call(
        self, queue: Target[P, Q, R], payload: P | Q, *, timeout: Duration = 60, **options: Unpack[JobOptions]
    ) -> R: ...
    def call(
        self, queue: AnyTarget, payload: object = None, *, timeout: Duration = 60, **options: Unpack[JobOptions]
    ) -> Any:
        """Gives a job's result, or raises its error. The run holds no slot meanwhile."""
        return self._run(_call(queue, payload, timeout, options))

    def step(self, name: str, function: Callable[[], T], *, transaction: object = None, was: str | None = None) -> T:
        """Runs the function and saves its result, which a retry of this job gets without running it.

        With the connection of an open `transaction` on the store's database, the step is saved in that.
        """
        result: T = self._step(name, function, transaction, was)
        return result

    def _run(self, command: Command[Any]) -> Any:
        answers: SimpleQueue[Message | None] = SimpleQueue()
        request = _as_request(command)
        interrupt = partial(answers.put, None)
        # What a run asks as it cleans up is still answered.
        if not self._is_cancelled:
            self._on_cancel.add(interrupt)
            if self._is_cancelled:
                interrupt()
        try:
            number = self._host.ask(self._run_id, request, answers.put)
            answer = answers.get()
        finally:
            self._on_cancel.discard(interrupt)
        if answer is None:
            self._host.withdraw(self._run_id, number)
            raise Cancelled
        return _read(command, request, answer)


class AsyncContext(_Commands[Coro[Enqueued], Coro[int], Coro[State], Coro[bool], Coro[None]]):
    """What an `async def` gets: the methods of `Context`, to be awaited. A cancel is asyncio's own."""

    @overload
    async def call(self, queue: NoPayload[R], *, timeout: Duration = 60, **options: Unpack[JobOptions]) -> R: ...
    @overload
    async def call(
        self, queue: Target[P, Q, R], payload: P | Q, *, timeout: Duration = 60, **options: Unpack[JobOptions]
    ) -> R: ...
    async def call(
        self, queue: AnyTarget, payload: object = None, *, timeout: Duration = 60, **options: Unpack[JobOptions]
    ) -> Any:
        return await self._run(_call(queue, payload, timeout, options))

    @overload
    def step(
        self, name: str, function: Callable[[], Awaitable[T]], *, transaction: object = None, was: str | None = None
    ) -> Coro[T]: ...
    @overload
    def step(
        self, name: str, function: Callable[[], T], *, transaction: object = None, was: str | None = None
    ) -> Coro[T]: ...
    def step(
        self, name: str, function: Callable[[], Any], *, transaction: object = None, was: str | None = None
    ) -> Any:
        """The function is called on the event loop, and what it gives is awaited if it can be."""
        return self._step(name, function, transaction, was)

    async def _run(self, command: Command[Any]) -> Any:  # type: ignore[override]
        answers: Mailbox[Message] = Mailbox()
        request = _as_request(command)
        number = self._host.ask(self._run_id, request, answers.put)
        try:
            return _read(command, request, await answers.get())
        finally:
            self._host.withdraw(self._run_id, number)
