"""A step, in a workflow or in a job."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ._annotations import Reader
from ._errors import Later, Permanent, StepFailed, Unavailable
from ._frames import Message, truncated
from ._job import Job, as_message
from ._journal import IS_INSIDE_STEP, Branch
from ._outcomes import failed_end
from ._saved import annotated_reader, from_saved, to_saved
from ._transaction import AsyncTransaction, Transaction, abort_transaction, open_transaction, save_step, sqlstate
from ._values import Mismatch

Compensate = Callable[[Any], Job] | None

_SAVED_ELSEWHERE = "WR001"


async def step(
    branch: Branch, name: str, function: Callable[[], Any], compensate: Compensate, connection: object, was: str | None
) -> Any:
    if not callable(function):
        raise Permanent(f"the step {name!r} got a {type(function).__name__}; give it a function, as in `lambda: f(x)`")
    require_function(name, compensate)
    journal = branch.journal
    read = annotated_reader(function)
    request: Message = {"op": "step", "name": name, "was": was}
    transaction = None
    if connection is not None:
        transaction = open_transaction(connection, AsyncTransaction if journal.is_async else Transaction)
        request["transaction"] = True
    answer = await branch.ask(request)
    if answer["is"] == "run":
        try:
            answer = await _run(branch, function, read, compensate)
        finally:
            if transaction and not answer.get("ticket"):
                with suppress(Exception):
                    await journal.call(abort_transaction, transaction)
    if transaction and (ticket := answer.get("ticket")):
        try:
            await journal.call(save_step, transaction, ticket, answer.get("schema"))
        except Exception as error:
            # The function must not go on as if the step had failed, since the next run may find it saved.
            journal.halt(Later(0) if sqlstate(error) == _SAVED_ELSEWHERE else error)
            branch.abandon()
    return await value_of(branch, answer, lambda saved: from_saved(saved, read))


async def _run(branch: Branch, function: Callable[[], Any], read: Reader | None, compensate: Compensate) -> Message:
    journal = branch.journal
    raised = None
    try:
        token = IS_INSIDE_STEP.set(True)
        branch.is_in_step = True
        try:
            result = await journal.call(function)
        finally:
            IS_INSIDE_STEP.reset(token)
            branch.is_in_step = False
        end = _success(result, read, compensate)
    except BaseException as error:
        raised = error
        if branch.is_stopped:
            end = {"how": "cancelled"}
        else:
            journal.has_failed_step = True
            end = failed_end(error)
        if isinstance(journal.final_error, Unavailable):
            # An outage in another branch has stopped it, and must use none of its attempts.
            end = failed_end(journal.final_error)
    if branch.is_stopped:
        branch.send({"op": "step_end"} | end)
        branch.abandon()
    answer = await branch.ask({"op": "step_end"} | end)
    if raised and not journal.is_workflow:
        raise raised
    if raised:
        journal.raised[answer.get("step")] = raised
    return answer


def _success(result: object, read: Reader | None, compensate: Compensate) -> Message:
    try:
        saved = to_saved(result, read)
    except (TypeError, ValueError, RecursionError) as error:
        raise Permanent(f"the result is not JSON: {error}") from None
    try:
        # What cannot be read back would park the instance for good.
        value = from_saved(saved, read)
    except Mismatch as mismatch:
        raise Permanent(f"the result does not fit the annotation of its function: {mismatch}") from None
    return {"how": "done", "result": saved, "compensate": compensation(compensate, value)}


def require_function(name: str, compensate: object) -> None:
    """Before the effect, which nothing could undo."""
    if compensate is not None and not callable(compensate):
        raise Permanent(f"`compensate` of {name!r} must be a function of the result, as in `lambda result: Job(...)`")


def compensation(compensate: Compensate, value: object) -> Message | None:
    try:
        return as_message(compensate(value)) if compensate else None
    except Exception as error:
        # Not to be retried, since what it would undo has happened.
        raise Permanent(f"its compensation cannot be made: {error}") from error


async def value_of(branch: Branch, answer: Message, read: Reader | None) -> Any:
    """What the function gets of a step or a wait that has ended."""
    if answer["is"] == "error":
        raise StepFailed(answer["error"], answer.get("step"))
    if answer["is"] == "timeout":
        return None
    try:
        return read(answer.get("value")) if read else answer.get("value")
    except Mismatch as mismatch:
        error = truncated(f"the saved result does not fit: {mismatch}")
    await branch.ask({"op": "unfit", "step": answer.get("step"), "error": error})
    branch.abandon()
