"""The workflows of `durable.rs`, each as a `def`."""

import math
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Literal, TypedDict

from workrole import Context, Job, OnTimeout, Permanent, Workflow, WorkOptions, work, workflow

QUICK = WorkOptions(attempts=3, backoff="10ms")


def act(flow: Workflow, name: str, was: str | None = None) -> str:
    def run() -> str:
        flow.context.enqueue("ran", name)
        return name.upper()

    return flow.step(name, run, was=was, compensate=undo)


def undo(result: object) -> Job:
    return Job("undo", result)


@work(**QUICK)
def double(ctx: Context, n: int) -> int:
    if n < 0:
        raise Permanent("negative")
    return 2 * n


@work(**QUICK)
def resumable(ctx: Context) -> int:
    def run(name: str, result: int) -> int:
        ctx.enqueue("ran", name)
        if name == "b" and ctx.attempt == 1:
            raise RuntimeError("not yet")
        return result

    return ctx.step("a", partial(run, "a", 1)) + ctx.step("b", partial(run, "b", 2))


@workflow(**QUICK)
def kid(flow: Workflow, n: int) -> int:
    return flow.step("add", lambda: n + 1)


@workflow(**QUICK)
def basics(flow: Workflow, n: int) -> tuple[str, int, int, int, int, int]:
    flow.notify("notices", "ada")
    a = act(flow, "a")
    flow.sleep("nap", "10ms")
    flow.sleep_until("then", datetime(1970, 1, 2, tzinfo=UTC))
    d = flow.call("d", double, n)
    flow.enqueue("tell", "ran", "told")
    c = flow.child("c", kid, f"{flow.key}-kid", d)
    b = flow.batch("b", [Job(double, 1), Job(double, -1)])
    return a, d, c, b.done, b.dead, flow.signal("go", int)


@workflow(**QUICK)
def timed(flow: Workflow, policy: OnTimeout) -> object:
    act(flow, "a")
    if policy == "remind":
        return flow.signal("go", timeout="100ms", on_timeout=policy, reminder=Job("nudge"), deadline="1h")
    return flow.signal("go", timeout="100ms", on_timeout=policy)


@workflow(**QUICK)
def undone(flow: Workflow) -> None:
    def boom() -> None:
        raise Permanent("boom")

    act(flow, "a")
    flow.call("d", double, 2, compensate=undo)
    flow.signal("go", compensate=undo)
    flow.step("boom", boom)


@workflow(**QUICK)
def flaky(flow: Workflow) -> str:
    def attempt() -> str:
        flow.context.enqueue("ran", "try")
        raise RuntimeError("no luck")

    try:
        return flow.step("try", attempt)
    except Exception as error:
        return str(error)


@workflow(**QUICK)
def branches(flow: Workflow) -> list[object]:
    order = []

    def side(place: int, flow: Workflow) -> object:
        value = flow.signal(f"s{place}")
        order.append(place)
        return value

    both = flow.all("set", [partial(side, 0), partial(side, 1)])
    winner, value = flow.first("race", [lambda flow: flow.call("never", "nobody"), lambda flow: flow.signal("fast")])
    flow.signal("end")
    return [both, order, winner, value]


@workflow(**QUICK)
def again(flow: Workflow, n: int) -> int:
    def run() -> None:
        flow.context.enqueue("ran", str(n))

    flow.step("n", run)
    if n < 3:
        flow.restart(n + 1)
    return n


@workflow(**QUICK)
def hasty(flow: Workflow) -> None:
    flow.batch("b", [Job(double, -1), Job("nobody")], fail_fast=True)


@workflow(**QUICK)
def changing(flow: Workflow) -> str:
    version = Path("version").read_text().strip()
    if version == "inserted" or (version == "patched" and flow.patched("p")):
        act(flow, "x")
    act(flow, "b" if version in ("renamed", "was") else "a", was="a" if version == "was" else None)
    flow.signal("go")
    act(flow, "z")
    return version


@workflow(**QUICK)
def careless(flow: Workflow, how: str) -> str:
    if how in ("nested", "together"):
        flow.step("outer", lambda: flow.step("inner", lambda: 1))
    elif how == "not-json":
        flow.step("odd", lambda: math.nan)
    else:
        try:
            flow.signal("go")
        except Exception:
            flow.context.enqueue("ran", "swallowed")
    return "ok"


class Long(TypedDict):
    op: Literal["step", "call", "signal"]
    n: int


@workflow(**QUICK)
def long(flow: Workflow, given: Long) -> int:
    for place in range(given["n"]):
        if given["op"] == "step":
            flow.step("s", partial(int, place))
        elif given["op"] == "call":
            flow.call("c", double, place)
        else:
            flow.signal("s")
    return given["n"]
