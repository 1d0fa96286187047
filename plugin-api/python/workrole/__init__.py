"""Write workrole's works in Python, and enqueue its jobs.

from workrole import Context, work

@work(name="sqrt", priority=50, timeout="10s")
def sqrt(ctx: Context, n: float) -> float:
    return n**0.5

`python3 -m workrole MODULE...` serves the works of those modules to the host that has started it.
"""

import sys

# Before any import that an older Python would fail on. pip checks this too, but a vendored copy never meets pip.
if sys.version_info < (3, 11):  # noqa: UP036
    raise ImportError(f"workrole needs Python 3.11 or later, and {sys.executable} is {sys.version.split()[0]}")

from ._client import Client
from ._context import AsyncContext, Context, State
from ._errors import Cancelled, Conflict, Error, Fatal, Later, Permanent, Unavailable
from ._job import Duration, Enqueued, JobOptions
from ._transaction import AsyncTransaction, Transaction
from ._work import WorkOptions, around, one_time, polled, work

__all__ = [
    "AsyncContext",
    "AsyncTransaction",
    "Cancelled",
    "Client",
    "Conflict",
    "Context",
    "Duration",
    "Enqueued",
    "Error",
    "Fatal",
    "JobOptions",
    "Later",
    "Permanent",
    "State",
    "Transaction",
    "Unavailable",
    "WorkOptions",
    "around",
    "one_time",
    "polled",
    "work",
]
