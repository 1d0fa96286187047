"""Runs one work in a unit test, with no host.

outcome = run(deposit, 500, state={"balance": 100})
assert outcome.state == {"balance": 600} and outcome.jobs == [("receipt", 500)]
"""

import asyncio
import base64
import inspect
import json
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from ._context import AsyncContext, Context, Message
from ._errors import Conflict, Error
from ._payloads import sendable
from ._runner import Work, setup_arguments
from ._values import dumps
from ._work import DEFINED, surrounded

__all__ = ["Outcome", "run", "run_async"]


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


class _Host:
    def __init__(self, state: Mapping[str, Any], calls: Mapping[str, Callable[[Any], Any]]) -> None:
        self.outcome, self.calls = Outcome(state=json.loads(dumps(dict(state)))), calls
        self.versions = dict.fromkeys(state, 1)

    def report(self, run: int, fraction: float, message: str) -> None:
        self.outcome.progress.append((fraction, message))

    def ask(self, run: int, request: Message) -> Future[Any]:
        [(kind, body)], answer = json.loads(dumps(request)).items(), Future[Any]()
        answer.set_result(json.loads(dumps(getattr(self, kind)(body))))
        return answer

    def read(self, request: Message) -> Message:
        value = self.outcome.state.get(request["key"])
        encoded = None if value is None else base64.b64encode(dumps(value).encode()).decode()
        return {"value": encoded, "version": self.versions.get(request["key"], 0)}

    def call(self, request: Message) -> Any:
        queue = request["job"]["queue"]
        if queue not in self.calls:
            raise Error(f"nothing answers {queue!r}; give the test calls={{{queue!r}: function}}")
        return self.calls[queue](request["job"]["payload"])

    def commit(self, effects: Message) -> list[Message]:
        outcome = self.outcome
        for write in effects.get("writes", []):
            key, version = write["key"], self.versions.get(write["key"], 0)
            if write["expect"] not in (None, version):
                raise Conflict(f"the state {key!r} has the version {version}", "conflict")
            if write["value"] is None:
                outcome.state.pop(key, None)
                self.versions.pop(key, None)
            else:
                outcome.state[key], self.versions[key] = json.loads(base64.b64decode(write["value"])), version + 1
        outcome.jobs += [(job["queue"], job["payload"]) for job in effects.get("jobs", [])]
        outcome.workflows += [(it["job"]["queue"], it["key"], it["job"]["payload"]) for it in effects.get("starts", [])]
        outcome.signals += [(it["workflow"], it["key"], it["name"], it["data"]) for it in effects.get("signals", [])]
        outcome.closed_batches += [close["batch"] for close in effects.get("closes", [])]
        return [{"id": len(outcome.jobs) + len(outcome.workflows), "created": True}]


async def run_async(
    work: Callable[..., Any],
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
    """Raises what the work raises. `setup` stands in for the work's own, and `calls` answer those to their queues."""
    definition = next((it for it in DEFINED if inspect.unwrap(it.run) is inspect.unwrap(work)), None)
    if not definition:
        raise TypeError(f"{work!r} is not a work; mark it with @work")
    definition.read_annotations()
    host, is_async, made = _Host(state or {}, calls or {}), inspect.iscoroutinefunction(work), []
    if definition.setup:
        value = setup() if setup else definition.setup(*setup_arguments(definition, dict(settings or {})))
        made.append(await value if inspect.iscoroutine(value) else value)
    about = {"id": 1, "job": 1, "attempt": attempt, "of": definition.options.get("attempts", 10)}
    about |= {"group": group, "batch": batch, "meta": meta or {}}
    context = (AsyncContext if is_async else Context)(host, definition.name, about)
    arrived = json.loads(dumps(sendable(payload)))
    arguments = Work(definition.name, definition, is_async, tuple(made)).arguments(arrived)
    with surrounded(context):
        result = await work(context, *arguments) if is_async else await asyncio.to_thread(work, context, *arguments)
    host.outcome.result = json.loads(dumps(result))
    host.commit(context._attached() or {})
    return host.outcome


def run(work: Callable[..., Any], payload: object = None, **keywords: Any) -> Outcome:
    """`run_async`, for a test that is a plain `def`."""
    return asyncio.run(run_async(work, payload, **keywords))
