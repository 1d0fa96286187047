"""A job's options, as each road takes them. The host and the SQL functions check them."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple, TypedDict

from ._payloads import sendable

Duration = timedelta | float | str
"""A number is seconds, and text is like "500ms", "90s" or "2h 30m"."""


class JobOptions(TypedDict, total=False):
    """The keywords of every enqueue. `at` needs its time zone."""

    priority: int
    delay: Duration
    at: datetime
    key: str
    group: str
    batch: str
    expires: Duration
    on_duplicate: Literal["keep", "replace"]
    keep_key: Duration
    meta: Mapping[str, str]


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
    return {name: duration_text(value) if types[name] == Duration else value for name, value in given.items()}


def as_text(options: Mapping[str, Any]) -> dict[str, Any]:
    """For HTTP and SQL."""
    given = keywords(options, JobOptions.__annotations__)
    return {name: dict(value) if isinstance(value, Mapping) else value for name, value in given.items()}


def as_message(queue: str, payload: object, options: Mapping[str, Any]) -> dict[str, Any]:
    """For the plugin protocol."""
    job = {"queue": queue, "payload": sendable(payload)}
    return job | {"options": {"written": as_text(options)}} if options else job
