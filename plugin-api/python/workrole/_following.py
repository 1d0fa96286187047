"""Following a job, an instance or a batch, a page at a time. A follower that is slow holds only its page."""

import time
from typing import Any, TypedDict

from ._errors import Error
from ._frames import Message

WAIT = 20
"""Seconds for which the host holds a request, which is under the timeouts of most proxies."""
RETRY_DELAY = 0.5
_RETRY_FOR = 60


class Event(TypedDict):
    """As `jobs follow` prints it."""

    n: int
    """Rises from one event to the next. A follower with `after=n` goes on from here."""
    event: str
    """`emitted`, `progress`, `retrying`, or the last state."""
    data: Any


class Cursor:
    """How far a follower has come."""

    def __init__(self, subject: str, after: int) -> None:
        self._subject, self._after = subject, after
        self._has_begun = False
        self._disconnected_at: float | None = None
        self.has_ended = False

    def route(self) -> str:
        """The first request does not wait, so that a wrong address is soon known."""
        return f"{self._subject}/events?after={self._after:d}&wait={WAIT if self._has_begun else 0}s"

    def take(self, page: Message) -> list[Event]:
        events: list[Event] = page["events"]
        self._has_begun = True
        self._disconnected_at = None
        self.has_ended = page["ended"]
        if events:
            self._after = events[-1]["n"]
        return events

    def may_resume(self, error: Error) -> bool:
        """After a lost connection it tries for a minute, which lets a host restart."""
        self._disconnected_at = self._disconnected_at or time.monotonic()
        is_disconnect = self._has_begun and error.code in ("unavailable", "uncertain")
        return is_disconnect and time.monotonic() - self._disconnected_at < _RETRY_FOR
