"""The calls of a workflow's function, each as requests to the journal. Their types are in `_workflow.pyi`."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any

from ._annotations import Reader
from ._context import BaseContext
from ._errors import Permanent
from ._frames import Message, truncated
from ._handles import name_of, result_reader, type_reader
from ._job import Duration, Job, as_message, duration_text
from ._journal import Branch, Journal
from ._outages import as_outage
from ._outcomes import failed_end
from ._payloads import sendable
from ._records import EndedBatch
from ._steps import Compensate, compensation, require_function, step, value_of
from ._values import Mismatch, as_json, plain_dumps

# A batch is sent in parts of at most this size.
_PART_JOBS = 5000
_PART_CHARACTERS = 1 << 20
_WAIT_OPTIONS = ("timeout", "on_timeout", "deadline", "reminder", "compensate", "was")

SUSPENDED = object()
"""In place of a result. It is no exception, so that `@around` takes a wait for no failure."""


class Flow:
    def __init__(self, context: BaseContext, *, is_async: bool) -> None:
        self._journal = context._journal = Journal(context, is_async=is_async, is_workflow=True)
        self.key: str = context._info["key"]

    @property
    def context(self) -> BaseContext:
        return self._journal.branch().context

    def step(
        self,
        name: str,
        function: Callable[[], Any],
        *,
        compensate: Compensate = None,
        transaction: object = None,
        was: str | None = None,
    ) -> Any:
        return self._journal.perform(name, step, name, function, compensate, transaction, was)

    def sleep(self, name: str, duration: Duration, *, was: str | None = None) -> Any:
        return self._ask({"op": "sleep", "name": name, "was": was, "delay": duration_text(duration)})

    def sleep_until(self, name: str, time: datetime, *, was: str | None = None) -> Any:
        if time.utcoffset() is None:
            raise Permanent(f"the time of {name!r} has no time zone; give it one, as with `tzinfo=UTC`")
        return self._ask({"op": "sleep_until", "name": name, "was": was, "at": max(0, round(time.timestamp() * 1000))})

    def signal(self, name: str, type: object = Any, **options: Any) -> Any:
        if unknown := options.keys() - _WAIT_OPTIONS:
            raise TypeError(f"unknown option {unknown.pop()!r}; use {', '.join(_WAIT_OPTIONS)}")
        return self._wait({"op": "signal", "name": name}, None if type is Any else type_reader(type), options)

    def call(self, name: str, queue: Any, payload: object = None, **options: Any) -> Any:
        wait_options = {option: options.pop(option) for option in _WAIT_OPTIONS if option in options}
        request = {"op": "call", "name": name, "job": as_message(Job(queue, payload, **options))}
        return self._wait(request, result_reader(queue), wait_options)

    def child(
        self, name: str, workflow: Any, key: str, input: object = None, *, detached: bool = False, **options: Any
    ) -> Any:
        wait_options = {option: options.pop(option) for option in _WAIT_OPTIONS if option in options}
        job = as_message(Job(workflow, input, **options))
        request = {"op": "child", "name": name, "key": as_json(key), "job": job, "detached": detached}
        return self._wait(request, result_reader(workflow), wait_options)

    def enqueue(self, name: str, queue: Any, payload: object = None, *, was: str | None = None, **options: Any) -> Any:
        return self._ask({"op": "enqueue", "name": name, "was": was, "job": as_message(Job(queue, payload, **options))})

    def batch(self, name: str, jobs: Iterable[Job], *, fail_fast: bool = False, was: str | None = None) -> Any:
        request = {"op": "batch", "name": name, "was": was, "fail_fast": fail_fast}
        return self._journal.perform(name, _batch, request, jobs)

    def all(self, name: str, branches: Iterable[Callable[[Any], Any]], *, was: str | None = None) -> Any:
        request = {"op": "all", "name": name, "was": was}
        kind = tuple if isinstance(branches, tuple) else list
        return self._journal.perform(name, _all, request, self._branch_functions(name, branches), kind)

    def first(self, name: str, branches: Iterable[Callable[[Any], Any]], *, was: str | None = None) -> Any:
        request = {"op": "first", "name": name, "was": was}
        return self._journal.perform(name, _first, request, self._branch_functions(name, branches))

    def emit(self, value: object) -> Any:
        return self._journal.perform("emit", Branch.emit, sendable(value))

    def patched(self, name: str) -> Any:
        return self._ask({"op": "patched", "name": name})

    def restart(self, input: object = None) -> Any:
        request = {"op": "restart", "input": sendable(input, self.context._read_payload)}
        return self._journal.perform("restart", _ask_for_value, request)

    def notify(self, queue: object, to: str) -> None:
        self._journal.branch().notify(name_of(queue), to)

    def _branch_functions(self, name: str, branches: Iterable[Callable[[Any], Any]]) -> list["_BranchFunction"]:
        functions = list(branches)
        if not all(map(callable, functions)):
            raise Permanent(f"each branch of {name!r} must be a function, as in `lambda flow: flow.call(...)`")
        return [_BranchFunction(self, function) for function in functions]

    def _ask(self, request: Message) -> Any:
        return self._journal.perform(request["name"], _ask_for_value, request)

    def _wait(self, request: Message, read: Reader | None, options: dict[str, Any]) -> Any:
        compensate = options.pop("compensate", None)
        require_function(request["name"], compensate)
        for option, value in options.items():
            if value is None:
                continue
            if option in ("timeout", "deadline"):
                request[option] = duration_text(value)
            elif option == "reminder":
                request[option] = as_message(value)
            else:
                request[option] = value
        if compensate or (read and request["op"] == "signal"):
            request["offer"] = True
        return self._journal.perform(request["name"], _wait, request, read, compensate)

    async def _drive(self, function: Callable[..., Any], arguments: Callable[[], tuple[object, ...]]) -> Any:
        """One run of the workflow's function."""
        journal, root = self._journal, self._journal.root
        try:
            result = await journal.call(function, self, *await _input(root, arguments))
        except BaseException as error:
            if not root.is_stopped and (outage := as_outage(error)):
                journal.halt(outage)
            # Once it is stopped, whatever the function has made of that does not count.
            if not root.is_stopped or root.context.cancelled:
                raise
        finally:
            await journal.close()
        journal.conclude()
        return SUSPENDED if root.is_stopped else result


async def _input(branch: Branch, arguments: Callable[[], tuple[object, ...]]) -> tuple[object, ...]:
    try:
        return arguments()
    except Mismatch as mismatch:
        await branch.ask({"op": "unfit", "error": truncated(mismatch)})
        branch.abandon()


async def _ask_for_value(branch: Branch, request: Message) -> Any:
    return await value_of(branch, await branch.ask(request), None)


async def _wait(branch: Branch, request: Message, read: Reader | None, compensate: Compensate) -> Any:
    answer = await branch.ask(request, request["job"]["queue"] if "job" in request else None)
    while answer["is"] == "offer":
        answer = await branch.ask({"op": "step_end"} | _answer_to_offer(answer.get("value"), read, compensate))
    return await value_of(branch, answer, read)


def _answer_to_offer(value: object, read: Reader | None, compensate: Compensate) -> Message:
    """The host offers a value before it saves it, so that its type can be checked and its compensation made."""
    try:
        return {"how": "done", "compensate": compensation(compensate, read(value) if read else value)}
    except Mismatch as mismatch:
        return {"how": "failed", "error": truncated(f"it does not fit: {mismatch}")}
    except Permanent as error:
        return failed_end(error)


async def _batch(branch: Branch, request: Message, jobs: Iterable[Job]) -> Any:
    answer = await branch.ask(request)
    parts = _parts(jobs, answer.get("value"))
    while answer["is"] == "members":
        try:
            part = next(parts)
        except Exception as error:
            part = {"op": "step_end"} | failed_end(error) | {"how": "permanent"}
        answer = await branch.ask(part)
    return await value_of(branch, answer, type_reader(EndedBatch))


def _parts(jobs: Iterable[Job], saved: Any) -> Iterator[Message]:
    part: list[Message] = []
    size = 0
    for job in itertools.islice(jobs, saved, None):
        if len(part) == _PART_JOBS or size >= _PART_CHARACTERS:
            yield {"op": "members", "jobs": part}
            part, size = [], 0
        part.append(as_message(job))
        size += len(plain_dumps(part[-1]))
    yield {"op": "members", "jobs": part, "last": True}


class _BranchFunction:
    """A branch of `all` or `first`, and how it has ended."""

    def __init__(self, flow: Flow, function: Callable[[Any], Any]) -> None:
        self._flow, self._function = flow, function
        self._result: Any = None
        self._error: BaseException | None = None

    async def run(self, branch: Branch) -> None:
        try:
            self._result = await branch.journal.call(self._function, self._flow)
            branch.require_all_awaited()
        except BaseException as error:
            self._error = error
            # The branch must not end by it, since that would be saved.
            if not branch.is_stopped and (outage := as_outage(error)):
                branch.journal.halt(outage)
        if not branch.is_stopped:
            branch.send({"op": "branch_end"})

    def result(self) -> Any:
        if self._error:
            raise self._error
        return self._result


async def _fork(parent: Branch, request: Message, branch_functions: list[_BranchFunction]) -> list[Branch]:
    first = await _ask_for_value(parent, request | {"branches": len(branch_functions)})
    return [
        await parent.journal.start(parent, first + place, function.run)
        for place, function in enumerate(branch_functions)
    ]


async def _all(parent: Branch, request: Message, branch_functions: list[_BranchFunction], kind: type) -> Any:
    await _fork(parent, request, branch_functions)
    await _ask_for_value(parent, {"op": "join"})
    return kind([function.result() for function in branch_functions])


async def _first(parent: Branch, request: Message, branch_functions: list[_BranchFunction]) -> Any:
    branches = await _fork(parent, request, branch_functions)
    winner = await _ask_for_value(parent, {"op": "join"})
    for loser in branches[:winner] + branches[winner + 1 :]:
        loser.context._cancel()
    return winner, branch_functions[winner].result()
