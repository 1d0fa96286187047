"""An application's way to a store: the commands as routes of the HTTP API, over a pipe or over HTTP."""

import asyncio
import logging
import os
import re
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from typing import Any, Generic, Protocol, Self, TypedDict, TypeVar, Unpack, overload
from urllib.parse import quote

from ._child import Response
from ._commands import (
    Command,
    Coro,
    GivesBool,
    GivesEnqueued,
    GivesId,
    GivesNone,
    Producer,
    ignore_answer,
    typed_result,
)
from ._errors import Error, accepted
from ._following import RETRY_DELAY, WAIT, Cursor, Event
from ._frames import Message
from ._handles import AnyTarget, NoPayload, P, Q, R, Target, name_of, payload_reader
from ._http import Http
from ._job import Duration, Enqueued, Job, as_body, keywords
from ._own_store import OwnStore
from ._payloads import sendable
from ._pipe import Pipe
from ._values import as_json

GivesRecord = TypeVar("GivesRecord")
GivesAllEnqueued = TypeVar("GivesAllEnqueued")

# The fields that a path does not take are the body.
_ROUTES = {
    "enqueue": ("POST", "jobs"),
    "enqueue_many": ("POST", "jobs/batch"),
    "call": ("POST", "calls"),
    "job": ("GET", "jobs/{id}"),
    "cancel": ("POST", "jobs/cancel"),
    "cancel_job": ("POST", "jobs/{id}/cancel"),
    "retry_job": ("POST", "jobs/{id}/retry"),
    "close_batch": ("POST", "batches/{batch}/close"),
    "start_workflow": ("POST", "workflows"),
    "workflow": ("GET", "workflows/{name}/{key}"),
    "signal": ("POST", "workflows/{name}/{key}/signal"),
    "cancel_workflow": ("POST", "workflows/{name}/{key}/cancel"),
    "fork_workflow": ("POST", "workflows/{name}/{key}/fork"),
    "retry_workflow": ("POST", "workflows/{name}/{key}/retry"),
}


class Transport(Protocol):
    """Takes plain JSON, and gives a status and a body. The host may hold the request for `wait` seconds on purpose."""

    def request(self, method: str, path: str, body: Message | None, wait: float) -> Response: ...
    async def request_async(self, method: str, path: str, body: Message | None, wait: float) -> Response: ...
    def close(self) -> None: ...


class CallOptions(TypedDict, total=False):
    timeout: Duration
    """A minute by default."""
    priority: int | None
    attempts: int | None
    group: str | None
    meta: Mapping[str, str] | None


def escaped(part: object) -> str:
    return quote(str(part), safe="")


def _route_of(command: Command[Any]) -> tuple[str, str, Message | None, float]:
    """The arguments of `Transport.request`."""
    method, path = _ROUTES[command.name]
    if command.name == "enqueue":
        return method, path, as_body(command.fields["job"]), 0
    body = as_json(command.fields)
    if "{" in path:
        path = re.sub(r"\{(\w+)\}", lambda field: escaped(body.pop(field[1])), path)
    if method == "GET":
        return method, path, None, 0
    wait = _longest_wait(body["timeout"]) if "timeout" in body else 0
    return method, path, body, wait


def _longest_wait(timeout: str) -> float:
    """Seconds for the socket, which are never fewer than the host reads. It holds a request for an hour at most."""
    units = {"ms": 0.001, "s": 1, "m": 60}
    parts = re.findall(r"([0-9]+(?:\.[0-9]+)?)\s*(ms|s|m|)", timeout.lower())
    return float(min(3600, sum(float(number) * units.get(unit, 3600) for number, unit in parts)))


def call_command(queue: object, payload: object, options: Mapping[str, Any]) -> Command[Any]:
    fields = {"queue": name_of(queue), "payload": sendable(payload, payload_reader(queue)), "timeout": "60s"}
    fields |= keywords(options, CallOptions.__annotations__)
    read = typed_result(queue)
    return Command("call", fields, lambda answer: read(answer["result"]))


def _all_enqueued(answer: Message) -> list[Enqueued]:
    return [Enqueued(*pair) for pair in zip(answer["ids"], answer["created"], strict=True)]


def _transport(url: str | None, token: str | None, schema: str | None, config: str | None) -> Transport:
    if url and url.lower().startswith(("http://", "https://")):
        if schema or config:
            raise ValueError("a host has its own `schema` and `config`; give those only with a store")
        return Http(url, token)
    if token:
        raise ValueError('a `token` is for a host; give its address too, like "http://127.0.0.1:8080"')
    if url is not None and re.fullmatch(r"|[\w.-]+:\d+/?", url):
        raise ValueError(f'{url!r} names no store; give a file, a postgres:// URL, or a host like "http://host:8080"')
    if not (url or schema or config):
        return OwnStore()
    # Not as arguments, which other users can read.
    variables = {"WORKROLE_STORE": url, "WORKROLE_SCHEMA": schema, "WORKROLE_CONFIG": config}
    return Pipe(variables={name: value for name, value in variables.items() if value})


class _Commands(
    Producer[GivesEnqueued, GivesId, GivesRecord, GivesNone],
    Generic[GivesEnqueued, GivesAllEnqueued, GivesId, GivesRecord, GivesBool, GivesNone],
):
    def __init__(
        self,
        url: str | os.PathLike[str] | None = None,
        token: str | None = None,
        *,
        schema: str | None = None,
        config: str | os.PathLike[str] | None = None,
    ) -> None:
        """`url` is a SQLite file, a `postgres://` URL, or the address of a host that runs with `--listen`, whose token
        is by default `WORKROLE_TOKEN`. Without it, the store is the one that the command line would take."""
        store = None if url is None else os.fspath(url)
        file = None if config is None else os.fspath(config)
        self._transport = _transport(store, token, schema, file)
        self._warns = True

    def _read(self, command: Command[Any], answer: Any) -> Any:
        if self._warns and (warning := answer.get("warning")):
            logging.getLogger("workrole").warning("%s", warning)
        return command.read(answer)

    def enqueue_many(self, jobs: Iterable[Job]) -> GivesAllEnqueued:
        """Up to 1,000, which are stored all or none."""
        return self._run(Command("enqueue_many", {"jobs": [as_body(job) for job in jobs]}, _all_enqueued))

    def job(self, id: int) -> GivesRecord:
        """As `jobs show --json` prints it."""
        return self._run(Command("job", {"id": id}))

    def cancel(self, queue: AnyTarget, key: str) -> GivesBool:
        """Cancels the unfinished job that has this key, and tells whether there was one."""
        return self._run(Command("cancel", {"queue": name_of(queue), "key": key}, lambda it: it["count"] > 0))

    def cancel_job(self, id: int) -> GivesNone:
        """Cancels an unfinished job. One that is running is asked to stop."""
        return self._run(Command("cancel_job", {"id": id}, ignore_answer))

    def retry_job(self, id: int, *, fresh: bool = False) -> GivesNone:
        """If it is `fresh`, its saved steps run again too."""
        return self._run(Command("retry_job", {"id": id, "fresh": fresh}, ignore_answer))

    def workflow(self, name: AnyTarget, key: str) -> GivesRecord:
        """As `workflow show --json` prints it."""
        return self._run(Command("workflow", {"name": name_of(name), "key": key}))

    def cancel_workflow(self, name: AnyTarget, key: str) -> GivesNone:
        """Cancels an instance, and runs its compensations."""
        return self._run(Command("cancel_workflow", {"name": name_of(name), "key": key}, ignore_answer))

    def retry_workflow(self, name: AnyTarget, key: str) -> GivesNone:
        """Takes a failed or timed-out instance on from the step that ended it."""
        return self._run(Command("retry_workflow", {"name": name_of(name), "key": key}, ignore_answer))

    def fork_workflow(self, name: AnyTarget, key: str, from_step: str, as_key: str) -> GivesId:
        """Starts a new instance with the history before that step, and gives its id."""
        fields = {"name": name_of(name), "key": key, "from": from_step, "as": as_key}
        return self._run(Command("fork_workflow", fields, lambda answer: answer["id"]))


class Client(_Commands[Enqueued, list[Enqueued], int, dict[str, Any], bool, None]):
    """It blocks. Any number of threads may share it, and it may be made before a fork.

    An `Error` with the code `uncertain` may have had its effect, and a `key` makes an enqueue safe to repeat.
    """

    @overload
    def call(self, queue: NoPayload[R], **options: Unpack[CallOptions]) -> R: ...
    @overload
    def call(self, queue: Target[P, Q, R], payload: P | Q, **options: Unpack[CallOptions]) -> R: ...
    def call(self, queue: AnyTarget, payload: object = None, **options: Unpack[CallOptions]) -> Any:
        """Gives the job's result, or raises its error."""
        return self._run(call_command(queue, payload, options))

    def follow(self, id: int, *, after: int = 0) -> Iterator[Event]:
        """The job's events: those that it has had, and then each as it happens, until it ends. It resumes after a cut."""
        return self._follow(Cursor(f"jobs/{escaped(id)}", after))

    def follow_workflow(self, name: AnyTarget, key: str, *, after: int = 0) -> Iterator[Event]:
        return self._follow(Cursor(f"workflows/{escaped(name_of(name))}/{escaped(key)}", after))

    def follow_batch(self, name: str, *, after: int = 0) -> Iterator[Event]:
        """Its counts, whenever they change."""
        return self._follow(Cursor(f"batches/{escaped(name)}", after))

    def request(self, method: str, route: str, body: Mapping[str, Any] | None = None, wait: float = 0) -> Any:
        """Any route under `/api/v1`, such as `schedules`. An answer with no content gives `None`."""
        fields = None if body is None else sendable(dict(body))
        return accepted(*self._transport.request(method, route, fields, wait))

    def close(self) -> None:
        """Ends its child process, which the next command would start again. An exit does that too."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _follow(self, cursor: Cursor) -> Iterator[Event]:
        while not cursor.has_ended:
            try:
                page = self.request("GET", cursor.route(), wait=WAIT)
            except Error as error:
                if not cursor.may_resume(error):
                    raise
                time.sleep(RETRY_DELAY)
            else:
                yield from cursor.take(page)

    def _run(self, command: Command[Any]) -> Any:
        return self._read(command, accepted(*self._transport.request(*_route_of(command))))


class AsyncClient(
    _Commands[Coro[Enqueued], Coro[list[Enqueued]], Coro[int], Coro[dict[str, Any]], Coro[bool], Coro[None]]
):
    """The methods of `Client`, to be awaited on any event loop. Cancelling a `call` withdraws its job."""

    @overload
    async def call(self, queue: NoPayload[R], **options: Unpack[CallOptions]) -> R: ...
    @overload
    async def call(self, queue: Target[P, Q, R], payload: P | Q, **options: Unpack[CallOptions]) -> R: ...
    async def call(self, queue: AnyTarget, payload: object = None, **options: Unpack[CallOptions]) -> Any:
        return await self._run(call_command(queue, payload, options))

    def follow(self, id: int, *, after: int = 0) -> AsyncIterator[Event]:
        return self._follow(Cursor(f"jobs/{escaped(id)}", after))

    def follow_workflow(self, name: AnyTarget, key: str, *, after: int = 0) -> AsyncIterator[Event]:
        return self._follow(Cursor(f"workflows/{escaped(name_of(name))}/{escaped(key)}", after))

    def follow_batch(self, name: str, *, after: int = 0) -> AsyncIterator[Event]:
        return self._follow(Cursor(f"batches/{escaped(name)}", after))

    async def request(self, method: str, route: str, body: Mapping[str, Any] | None = None, wait: float = 0) -> Any:
        fields = None if body is None else sendable(dict(body))
        return accepted(*await self._transport.request_async(method, route, fields, wait))

    async def close(self) -> None:
        await asyncio.to_thread(self._transport.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def _follow(self, cursor: Cursor) -> AsyncIterator[Event]:
        while not cursor.has_ended:
            try:
                page = await self.request("GET", cursor.route(), wait=WAIT)
            except Error as error:
                if not cursor.may_resume(error):
                    raise
                await asyncio.sleep(RETRY_DELAY)
            else:
                for event in cursor.take(page):
                    yield event

    async def _run(self, command: Command[Any]) -> Any:  # type: ignore[override]
        return self._read(command, accepted(*await self._transport.request_async(*_route_of(command))))
