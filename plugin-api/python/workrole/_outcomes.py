"""How a run has ended: what `@around` sees of it, and what the host is told."""

import inspect
import traceback
from collections.abc import Iterator
from types import TracebackType

from ._annotations import Reader
from ._errors import Fatal, Later, Permanent, StepFailed, Unavailable
from ._frames import Message, truncated
from ._payloads import sendable
from ._values import Mismatch, plain_dumps

_RESULT_BYTES = 4 << 20


def refuse_coroutine(result: object) -> None:
    if inspect.iscoroutine(result):
        result.close()
        raise Permanent("it gave a coroutine; make it `async def`, and so too each decorator below @work")


def written_result(result: object, read: Reader | None) -> object:
    """The work is done, so a result that only contradicts its annotation is kept. A caller who relies on that is told."""
    return sendable(result, read, may_mismatch=True)


def require_sendable(result: object, read: Reader | None) -> None:
    try:
        size = len(plain_dumps(written_result(result, read)).encode())
    except Exception as error:
        raise Permanent(f"the outcome cannot be sent: {error}") from None
    if size > _RESULT_BYTES:
        raise Permanent(f"the result has {size} bytes, and the limit is 4 MiB; store it elsewhere, and give its name")


def failed_end(error: BaseException) -> Message:
    """The fields of an `end` message. Of the errors in a group, as a `TaskGroup` raises it, the most severe decides."""
    errors = list(_leaves(error))
    laters = [it for it in errors if isinstance(it, Later)]
    if len(laters) == len(errors):
        return {"how": "later", "delay": [it.delay for it in laters], "hold": _widest_hold(laters)}
    for how, kind in ("fatal", Fatal), ("permanent", Permanent), ("unavailable", Unavailable):
        if found := [it for it in errors if isinstance(it, kind)]:
            return {"how": how, "error": truncated(_describe(found[0], error))}
    first = next(it for it in errors if not isinstance(it, Later))
    return {"how": "failed", "error": truncated(_describe(first, error))}


def _widest_hold(laters: list[Later]) -> str | None:
    holds = {later.hold for later in laters}
    if "work" in holds:
        return "work"
    return "group" if "group" in holds else None


def failed_step(error: BaseException | None) -> str | None:
    """The step whose failure this is, or was raised from. `workflow retry` runs that one again."""
    seen = set()
    while error and id(error) not in seen and not isinstance(error, StepFailed):
        seen.add(id(error))
        error = error.__cause__
    return error.step if isinstance(error, StepFailed) else None


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _leaves(member)
    else:
        yield error


def _describe(decisive: BaseException, whole: BaseException) -> str:
    """The reason comes first, since lists show only the start of an error."""
    message = str(decisive) if isinstance(decisive, Permanent | Fatal | Unavailable | Mismatch) else ""
    has_cause = whole.__cause__ is not None or (whole.__context__ is not None and not whole.__suppress_context__)
    if message and decisive is whole and not has_cause:
        return message
    reason = message or "".join(traceback.format_exception_only(decisive)).rstrip()
    if decisive is whole and not has_cause and not whole.__traceback__:
        return reason
    lines = traceback.format_exception(type(whole), whole, _from_the_work(whole.__traceback__), limit=-30)
    return f"{reason}\n{''.join(lines).rstrip()}"


def _from_the_work(frames: TracebackType | None) -> TracebackType | None:
    """Without the frames that have led to the application's code, if it has got that far."""
    first = frames
    while first:
        package = str(first.tb_frame.f_globals.get("__name__")).partition(".")[0]
        if package not in ("workrole", "asyncio", "concurrent", "contextlib"):
            return first
        first = first.tb_next
    return frames
