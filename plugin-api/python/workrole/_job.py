"""A job's options, as each road takes them."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple, TypedDict

from ._payloads import sendable

Duration = timedelta | float | str
"""A number is seconds, and text is like "500ms", "90s" or "2h 30m"."""

_UNITS = {
    name: length
    for names, length in [
        ("ms millis msec", 1),
        ("s sec secs second seconds", 1000),
        ("m min mins minute minutes", 60_000),
        ("h hr hour hours", 3_600_000),
        ("d day days", 86_400_000),
        ("w week weeks", 604_800_000),
    ]
    for name in names.split()
}
_PART = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([a-zA-Z]+)\s*")
_LONGEST = 100 * 366 * 86_400_000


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


def millis(duration: Duration) -> int:
    total = -1.0
    if isinstance(duration, timedelta):
        total = duration.total_seconds() * 1000
    elif type(duration) in (int, float):
        total = float(duration) * 1000
    elif isinstance(duration, str) and duration and not _PART.sub("", duration):
        parts = _PART.findall(duration)
        if all(unit.lower() in _UNITS and unit != "M" for _, unit in parts):
            total = sum(float(number) * _UNITS[unit.lower()] for number, unit in parts)
    if not 0 <= total <= _LONGEST:
        raise ValueError(f'{duration!r} is not a duration of up to 100 years; write it like "90s", "2h 30m" or 1.5')
    return round(total)


def checked(options: Mapping[str, Any], types: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that are `None`, and with durations in milliseconds."""
    given = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        if name not in types:
            raise TypeError(f"unknown option {name!r}; use {', '.join(types)}")
        if types[name] == Duration:
            given[name] = millis(value)
        elif types[name] in (int, str, bool, datetime) and not isinstance(value, types[name]):
            raise TypeError(f"the option {name} must be {types[name].__name__}, not {type(value).__name__}")
        elif types[name] is int and not -(2**31) <= value < 2**31:
            raise ValueError(f"the option {name} must fit in 32 bits")
    return given


def _job_options(options: Mapping[str, Any]) -> dict[str, Any]:
    given = checked(options, JobOptions.__annotations__)
    if "at" in given and (given["at"].tzinfo is None or "delay" in given):
        raise ValueError("`at` needs its time zone, and no `delay` beside it")
    if given.get("on_duplicate", "keep") not in ("keep", "replace"):
        raise ValueError(f'{given["on_duplicate"]!r} is not a rule for duplicates; use "keep" or "replace"')
    if "meta" in given:
        given["meta"] = dict(given["meta"])
        if not all(isinstance(value, str) for value in given["meta"].values()):
            raise TypeError("the values of meta must be str")
    return given


def as_text(options: Mapping[str, Any]) -> dict[str, Any]:
    """For HTTP and SQL."""
    given = _job_options(options)
    return given | {name: f"{given[name]}ms" for name in given.keys() & {"delay", "expires", "keep_key"}}


def as_message(queue: str, payload: object, options: Mapping[str, Any]) -> dict[str, Any]:
    """For the plugin protocol."""
    rest = _job_options(options)
    job = {"queue": queue, "payload": sendable(payload)}
    job |= {"priority": rest.pop("priority", 0), "delay": rest.pop("delay", 0)}
    job |= {"key": rest.pop("key", None), "at": round(rest.pop("at").timestamp() * 1000) if "at" in rest else None}
    if rest.pop("on_duplicate", None) == "replace":
        rest["replace"] = True
    return job | {"options": rest} if rest else job
