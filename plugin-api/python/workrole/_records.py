"""The payloads that the host writes itself."""

from dataclasses import dataclass
from typing import Generic

from ._handles import P


@dataclass(frozen=True)
class DeadJob(Generic[P]):
    """What a work's `compensate` queue gets when one of its jobs is dead."""

    id: int
    queue: str
    payload: P
    error: str


@dataclass(frozen=True)
class EndedBatch(Generic[P]):
    """What a batch's last job gets, and what `flow.batch` gives. Jobs that expired count as `cancelled`."""

    batch: str
    done: int
    dead: int
    cancelled: int
    data: P


@dataclass(frozen=True)
class Notice:
    """What the queue of `flow.notify` gets. There is no `step` for what befalls the whole instance."""

    to: str
    subject: str
    body: str
    workflow: str
    key: str
    event: str
    step: str | None = None
