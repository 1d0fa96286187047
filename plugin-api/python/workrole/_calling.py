"""Calls a work's function, for a host and for a test alike."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ._context import BaseContext
from ._errors import Cancelled, Permanent
from ._flow import SUSPENDED
from ._hooks import inside_arounds
from ._journal import run_sync
from ._outcomes import refuse_coroutine, require_sendable
from ._values import Mismatch
from ._work import Definition, Function
from ._workflow import AsyncWorkflow, Workflow


class PreparedWork(NamedTuple):
    """As it is constructed in this process."""

    name: str
    definition: Definition
    is_async: bool
    state: tuple[object, ...]

    def arguments(self, payload: object) -> tuple[object, ...]:
        read = self.definition.read_payload
        try:
            return (read(payload), *self.state) if read else self.state
        except Mismatch as mismatch:
            # Not `Permanent`: in a rolling deploy, the next attempt may meet newer code.
            what = "input" if self.definition.kind == "workflow" else "payload"
            raise Mismatch(f"the {what} does not fit: {mismatch}") from None

    def call(self, function: Function, context: BaseContext, payload: object) -> Any:
        """Gives a coroutine if it is async."""
        if not context._chunk:
            return function(context, *self.arguments(payload))
        if payloads := context._chunk.payloads(lambda one: self.arguments(one)[0]):
            return function(context, payloads, *self.state)
        return asyncio.sleep(0, []) if self.is_async else []


def setup_arguments(definition: Definition, settings: object) -> tuple[object, ...]:
    if not definition.read_settings and settings:
        raise Permanent("it takes no settings; remove them, or give its `setup` a parameter")
    try:
        return (definition.read_settings(settings),) if definition.read_settings else ()
    except Mismatch as mismatch:
        raise Permanent(f"the settings do not fit: {mismatch}") from None


def require_success(context: BaseContext, result: object) -> None:
    """Raises for a run that has returned and still fails, so that `@around` does not take it for a success."""
    refuse_coroutine(result)
    if context.cancelled:
        raise Cancelled("the run has returned after it was cancelled")
    if context._journal:
        context._journal.conclude()
    if context._chunk:
        context._chunk.require_one_each(result)
    elif result is not SUSPENDED:
        require_sendable(result, context._read_result)


def call_in_arounds(context: BaseContext, call: Callable[[], Any]) -> Any:
    with inside_arounds(context):
        result = call()
        require_success(context, result)
        return result


async def call_in_arounds_async(context: BaseContext, call: Callable[[], Any]) -> Any:
    with inside_arounds(context):
        result = await call()
        require_success(context, result)
        return result


def replay(work: PreparedWork, context: BaseContext, input: object) -> Any:
    flow: Any = (AsyncWorkflow if work.is_async else Workflow)(context, is_async=work.is_async)
    run = flow._drive(work.definition.run, partial(work.arguments, input))
    return run if work.is_async else run_sync(run)
