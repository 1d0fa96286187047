"""A job's options, as each road takes them. The host and the SQL functions check them."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple, TypedDict, Unpack, overload

from ._frames import Message
from ._handles import AnyTarget, NoPayload, P, Q, Target, name_of, payload_reader
from ._payloads import sendable
from ._values import as_json

Duration = timedelta | float | str
"""A number is seconds, and text is like "500ms", "90s" or "2h 30m"."""

OnTimeout = Literal["terminate", "continue", "remind"]
"""What a workflow's wait does once its time has passed."""


class JobOptions(TypedDict, total=False):
    """The keywords of every enqueue. `at` needs its time zone."""

    priority: int
    """Orders the job within its queue; higher runs first."""
    delay: Duration
    """It runs no sooner than this from now."""
    at: datetime
    """It runs no sooner than this time."""
    key: str
    """Only one unfinished job of a queue has it."""
    group: str
    """Whose job it is. A queue's groups take turns."""
    batch: str
    """The batch that counts it."""
    expires: Duration
    """No attempt starts later than this after the enqueue."""
    on_duplicate: Literal["keep", "replace"]
    """What becomes of a waiting job that has the key; `keep` by default."""
    keep_key: Duration
    """The key stays taken this long after the job is done."""
    meta: Mapping[str, str]
    """Strings beside the payload, which follow-ups inherit."""


class Enqueued(NamedTuple):
    """The new job; or, if it was not `created`, the one that has its key."""

    id: int
    created: bool


def duration_text(duration: Duration) -> str:
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    is_number = isinstance(duration, int | float) and not isinstance(duration, bool)
    return f"{duration * 1000:.0f}ms" if is_number else str(duration)


def keywords(options: Mapping[str, Any], types: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that are `None`, and with durations as text."""
    for name in options:
        if name not in types:
            raise TypeError(f"unknown option {name!r}; use {', '.join(types)}")
    given = {name: value for name, value in options.items() if value is not None}
    return {name: _written(value, types[name]) for name, value in given.items()}


def _written(value: Any, kind: object) -> object:
    if kind == Duration:
        return duration_text(value)
    return dict(value) if isinstance(value, Mapping) else value


class Job:
    """A job that is yet to be enqueued: a compensation, a reminder, or one of many."""

    __slots__ = ("options", "payload", "queue")

    @overload
    def __init__(self, queue: NoPayload[Any], **options: Unpack[JobOptions]) -> None: ...
    @overload
    def __init__(self, queue: Target[P, Q, Any], payload: P | Q, **options: Unpack[JobOptions]) -> None: ...
    def __init__(self, queue: AnyTarget, payload: object = None, **options: Unpack[JobOptions]) -> None:
        if isinstance(queue, str):
            self.queue, self.payload = queue, sendable(payload)
        else:
            self.queue, self.payload = name_of(queue), sendable(payload, payload_reader(queue))
        self.options = as_json(keywords(options, JobOptions.__annotations__)) if options else {}

    def __repr__(self) -> str:
        return f"<Job for {self.queue!r}>"


def as_body(job: Job) -> Message:
    """For a route."""
    return {"queue": _checked(job).queue, "payload": job.payload, **job.options}


def as_message(job: Job) -> Message:
    """For the plugin protocol."""
    message = {"queue": _checked(job).queue, "payload": job.payload}
    return message | {"options": {"written": job.options}} if job.options else message


def _checked(job: object) -> Job:
    if not isinstance(job, Job):
        raise TypeError(f'expected a Job, not {type(job).__name__}; write it like Job("queue", payload)')
    return job
