"""The workflows of `durable.rs`, each as an `async def`."""

import asyncio
import math
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Literal, TypedDict

from workrole import AsyncContext, AsyncWorkflow, Job, OnTimeout, Permanent, WorkOptions, work, workflow

QUICK = WorkOptions(attempts=3, backoff="10ms")


async def act(flow: AsyncWorkflow, name: str, was: str | None = None) -> str:
    async def run() -> str:
        await flow.context.enqueue("ran", name)
        return name.upper()

    return await flow.step(name, run, was=was, compensate=undo)


def undo(result: object) -> Job:
    return Job("undo", result)


@work(**QUICK)
async def double(ctx: AsyncContext, n: int) -> int:
    if n < 0:
        raise Permanent("negative")
    return 2 * n


@work(**QUICK)
async def resumable(ctx: AsyncContext) -> int:
    async def run(name: str, result: int) -> int:
        await ctx.enqueue("ran", name)
        if name == "b" and ctx.attempt == 1:
            raise RuntimeError("not yet")
        return result

    return await ctx.step("a", partial(run, "a", 1)) + await ctx.step("b", partial(run, "b", 2))


@workflow(**QUICK)
async def kid(flow: AsyncWorkflow, n: int) -> int:
    return await flow.step("add", lambda: n + 1)


@workflow(**QUICK)
async def basics(flow: AsyncWorkflow, n: int) -> tuple[str, int, int, int, int, int]:
    flow.notify("notices", "ada")
    a = await act(flow, "a")
    await flow.sleep("nap", "10ms")
    await flow.sleep_until("then", datetime(1970, 1, 2, tzinfo=UTC))
    d = await flow.call("d", double, n)
    await flow.enqueue("tell", "ran", "told")
    c = await flow.child("c", kid, f"{flow.key}-kid", d)
    b = await flow.batch("b", [Job(double, 1), Job(double, -1)])
    return a, d, c, b.done, b.dead, await flow.signal("go", int)


@workflow(**QUICK)
async def timed(flow: AsyncWorkflow, policy: OnTimeout) -> object:
    await act(flow, "a")
    if policy == "remind":
        return await flow.signal("go", timeout="100ms", on_timeout=policy, reminder=Job("nudge"), deadline="1h")
    return await flow.signal("go", timeout="100ms", on_timeout=policy)


@workflow(**QUICK)
async def undone(flow: AsyncWorkflow) -> None:
    async def boom() -> None:
        raise Permanent("boom")

    await act(flow, "a")
    await flow.call("d", double, 2, compensate=undo)
    await flow.signal("go", compensate=undo)
    await flow.step("boom", boom)


@workflow(**QUICK)
async def flaky(flow: AsyncWorkflow) -> str:
    async def attempt() -> str:
        await flow.context.enqueue("ran", "try")
        raise RuntimeError("no luck")

    try:
        return await flow.step("try", attempt)
    except Exception as error:
        return str(error)


@workflow(**QUICK)
async def branches(flow: AsyncWorkflow) -> list[object]:
    order = []

    async def side(place: int, flow: AsyncWorkflow) -> object:
        value = await flow.signal(f"s{place}")
        order.append(place)
        return value

    both = await flow.all("set", [partial(side, 0), partial(side, 1)])
    winner, value = await flow.first(
        "race", [lambda flow: flow.call("never", "nobody"), lambda flow: flow.signal("fast")]
    )
    await flow.signal("end")
    return [both, order, winner, value]


@workflow(**QUICK)
async def again(flow: AsyncWorkflow, n: int) -> int:
    async def run() -> None:
        await flow.context.enqueue("ran", str(n))

    await flow.step("n", run)
    if n < 3:
        await flow.restart(n + 1)
    return n


@workflow(**QUICK)
async def hasty(flow: AsyncWorkflow) -> None:
    await flow.batch("b", [Job(double, -1), Job("nobody")], fail_fast=True)


@workflow(**QUICK)
async def changing(flow: AsyncWorkflow) -> str:
    version = Path("version").read_text().strip()
    if version == "inserted" or (version == "patched" and await flow.patched("p")):
        await act(flow, "x")
    await act(flow, "b" if version in ("renamed", "was") else "a", was="a" if version == "was" else None)
    await flow.signal("go")
    await act(flow, "z")
    return version


@workflow(**QUICK)
async def careless(flow: AsyncWorkflow, how: str) -> str:
    if how == "together":
        await asyncio.gather(*[flow.step(name, lambda: asyncio.sleep(0.05)) for name in "ab"])
    elif how == "nested":
        await flow.step("outer", lambda: flow.step("inner", lambda: 1))
    elif how == "not-json":
        await flow.step("odd", lambda: math.nan)
    else:
        try:
            await flow.signal("go")
        except Exception:
            await flow.context.enqueue("ran", "swallowed")
    return "ok"


class Long(TypedDict):
    op: Literal["step", "call", "signal"]
    n: int


@workflow(**QUICK)
async def long(flow: AsyncWorkflow, given: Long) -> int:
    for place in range(given["n"]):
        if given["op"] == "step":
            await flow.step("s", partial(int, place))
        elif given["op"] == "call":
            await flow.call("c", double, place)
        else:
            await flow.signal("s")
    return given["n"]
