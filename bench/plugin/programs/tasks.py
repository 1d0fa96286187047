"""The benchmark's no-op and its workflows, in Python."""

from dataclasses import dataclass

from workrole import AsyncWorkflow, Context, work, workflow


@dataclass
class Message:
    n: int
    msg: str


@work(name="bench0-noop")
def noop(ctx: Context, message: Message) -> None:
    pass


async def nothing() -> None:
    pass


@workflow(name="bench0-steps")
async def steps(flow: AsyncWorkflow, count: int) -> int:
    for _ in range(count):
        await flow.step("nothing", nothing)
    return count


@workflow(name="bench0-calls")
async def calls(flow: AsyncWorkflow, count: int) -> int:
    for n in range(count):
        await flow.call("nothing", noop, Message(n, ""))
    return count


@workflow(name="bench0-signals")
async def signals(flow: AsyncWorkflow, count: int) -> int:
    for _ in range(count):
        await flow.signal("go")
    return count
