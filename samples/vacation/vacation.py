"""A request for a vacation, which waits for a manager's decision and tells the employee of each step.

workrole run vacation.py
"""

import logging
from dataclasses import dataclass

from workrole import Context, Job, Notice, OnTimeout, Workflow, work, workflow

log = logging.getLogger(__name__)


@dataclass
class Request:
    employee: str
    wait: str
    """How long the manager has, such as "3 days"."""
    on_timeout: OnTimeout


@dataclass
class Decision:
    approved: bool


@dataclass
class Outcome:
    approved: bool
    answered: bool
    """False if the workflow went on without a decision."""


@workflow
def vacation(flow: Workflow, request: Request) -> Outcome:
    flow.notify(notice, request.employee)

    flow.step(
        "reserve",
        lambda: calendar(flow.context, flow.key, "reserved"),
        compensate=lambda _: Job(release, flow.key),
    )

    decision = flow.signal("decision", Decision, timeout=request.wait, on_timeout=request.on_timeout)
    approved = decision is not None and decision.approved

    if approved:
        flow.step("book", lambda: calendar(flow.context, flow.key, "booked"))
    else:
        flow.step("decline", lambda: calendar(flow.context, flow.key, "free"))
    return Outcome(approved, answered=decision is not None)


@work(name="vacation-release")
def release(ctx: Context, request: str) -> None:
    """Undoes `reserve`, when the request times out or is cancelled."""
    calendar(ctx, request, "free")


@work(name="vacation-notice", concurrency=1)
def notice(ctx: Context, notice: Notice) -> None:
    """Only logs, so that the sample needs no mail server. `mail.toml` sends real mail instead."""
    log.info("to %s: %s", notice.to, notice.subject)


def calendar(ctx: Context, request: str, days: str) -> None:
    """The store's state stands in for the company's calendar. Setting an entry twice does no harm, as a step requires."""
    ctx.write_state(f"calendar/{request}", days)
