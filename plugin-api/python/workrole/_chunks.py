"""Many jobs in one run: their payloads, their contexts and their outcomes."""

from collections.abc import Callable, Mapping, Sized
from typing import TYPE_CHECKING, Any

from ._annotations import Reader
from ._errors import Permanent
from ._frames import Message
from ._outcomes import failed_end, written_result
from ._values import Mismatch

if TYPE_CHECKING:
    from ._context import BaseContext


class Chunk:
    def __init__(self, jobs: list[Message]) -> None:
        self.jobs = jobs
        # Those whose payloads the work gets.
        self.fitting: list[Message] = []
        # Only of a work that has asked for them.
        self.contexts: list[Any] = []
        # By the numbers that the host has given the jobs.
        self.errors: dict[int, BaseException] = {}

    def payloads(self, read: Callable[[object], object]) -> list[object]:
        """One that does not fit fails alone."""
        payloads = []
        for job in self.jobs:
            try:
                payloads.append(read(job.get("payload")))
                self.fitting.append(job)
            except Exception as error:
                self.errors[job["id"]] = error
        return payloads

    def contexts_under(self, run: "BaseContext") -> list[Any]:
        if not self.contexts:
            self.contexts = [type(run)(run._host, run.work, job) for job in self.fitting]
            for context in self.contexts:
                run._on_cancel.add(context._cancel)
                context._is_cancelled = run._is_cancelled
        return self.contexts

    def require_one_each(self, outcomes: object) -> None:
        rule = "give one for each, in order"
        if not isinstance(outcomes, Sized) or isinstance(outcomes, str | bytes | Mapping | set | frozenset):
            given = "None" if outcomes is None else type(outcomes).__name__
            raise Mismatch(f"the work gave {given}, and not a list of outcomes for its payloads; {rule}")
        if len(outcomes) != len(self.fitting):
            raise Mismatch(f"the work gave {len(outcomes)} outcomes for {len(self.fitting)} payloads; {rule}")

    def successes(self, outcomes: Any, read: Reader | None) -> list[Message]:
        """The ends of the jobs that have succeeded. The others' outcomes join `errors`."""
        self.require_one_each(outcomes)
        ends = []
        for place, (job, outcome) in enumerate(zip(self.fitting, outcomes, strict=True)):
            if isinstance(outcome, BaseException):
                self.errors[job["id"]] = outcome
                continue
            try:
                end = {"id": job["id"], "how": "done", "result": written_result(outcome, read)}
            except Exception as error:
                self.errors[job["id"]] = Permanent(f"the outcome cannot be sent: {error}")
                continue
            if self.contexts and (effects := self.contexts[place]._attached()):
                end["effects"] = effects
            ends.append(end)
        return ends

    def failures(self) -> list[Message]:
        return [failed_end(error) | {"id": number} for number, error in self.errors.items()]
