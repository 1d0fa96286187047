"""What `mypy --strict` must know and refuse; `scripts/lint-python` checks it. An `ignore` that is not needed is an error."""

from dataclasses import dataclass
from typing import Any, Literal, TypedDict, assert_type

from workrole import (
    AsyncClient,
    AsyncContext,
    AsyncTransaction,
    AsyncWorkflow,
    Client,
    Context,
    DeadJob,
    EndedBatch,
    Enqueued,
    Job,
    Queue,
    Transaction,
    Workflow,
    work,
    workflow,
)
from workrole.testing import TestHost, run


@dataclass
class Review:
    text: str


class Point(TypedDict):
    place: list[float]
    unit: Literal["m"]


@work(timeout="1s")
def classify(ctx: Context, review: Review) -> str:
    return review.text


@work
async def measure(ctx: AsyncContext, point: Point) -> float:
    return point["place"][0]


@work
def count(ctx: Context) -> int:
    return 1


@work
def clean_up(ctx: Context, ended: DeadJob[Review] | EndedBatch[int]) -> None:
    assert_type(ended.payload if isinstance(ended, DeadJob) else ended.data, Review | int)


@work(setup=lambda: "state")
def refresh(ctx: Context, state: str) -> int:
    return len(state)


@work(setup=lambda: "state", timeout="1s")
async def label(ctx: AsyncContext, review: Review, state: str) -> str:
    return state


def left_out(client: Client, ctx: Context, host: TestHost, flow: Workflow, maybe: Queue[int | None, str]) -> None:
    assert_type(client.call(refresh), int)
    assert_type(client.call(label, Review("")), str)
    assert_type(client.call(maybe), str)
    assert_type(client.call("anything", timeout=1), Any)
    client.enqueue(classify, payload=Review(""))

    client.enqueue(classify)  # type: ignore[arg-type]
    client.enqueue(label, delay="1s")  # type: ignore[arg-type]
    client.call(remote)  # type: ignore[arg-type]
    client.start_workflow(blocking, "key")  # type: ignore[arg-type]
    ctx.call(classify)  # type: ignore[arg-type]
    ctx.enqueue_on_success(classify)  # type: ignore[arg-type]
    ctx.start_workflow_on_success(blocking, "key")  # type: ignore[arg-type]
    Job(classify)  # type: ignore[arg-type]
    host.enqueue(classify)  # type: ignore[arg-type]
    host.call(classify)  # type: ignore[arg-type]
    host.start(blocking, "key")  # type: ignore[arg-type]
    flow.call("name", classify)  # type: ignore[arg-type]
    flow.child("name", blocking, "key")  # type: ignore[arg-type]
    flow.enqueue("name", classify)  # type: ignore[arg-type]


def one_run() -> None:
    run(count)
    run(classify, Review(""), attempt=2)
    run(measure, {"place": [1], "unit": "m"})
    run(embed, ["text"])

    run(classify, "text")  # type: ignore[arg-type]
    run(embed, [7])  # type: ignore[misc]
    run(count, atempt=2)  # type: ignore[call-overload]


remote = Queue[Review, list[int]]("remote")


def producers(client: Client, ctx: Context, jobs: Transaction, host: TestHost) -> None:
    assert_type(classify(ctx, Review("")), str)
    assert_type(client.call(classify, Review("")), str)
    assert_type(client.call(measure, {"place": [1], "unit": "m"}), float)
    assert_type(client.call(count), int)
    assert_type(client.call("anything", {"at": "all"}), Any)
    assert_type(ctx.call(remote, Review(""), timeout="1s"), list[int])
    assert_type(host.call(classify, Review("")), str)
    assert_type(jobs.enqueue(classify, Review(""), key="k"), Enqueued)
    assert_type(client.start_workflow(blocking, "key", Review("")), int)
    assert_type(ctx.step("name", lambda: Review("")), Review)

    client.enqueue(clasify, Review(""))  # type: ignore[name-defined]  # noqa: F821
    client.enqueue(classify, "text")  # type: ignore[arg-type]
    client.enqueue(classify, Review(""), dely="1s")  # type: ignore[call-overload]
    client.enqueue(len, "text")  # type: ignore[call-overload]
    client.call(measure, {"place": [1]})  # type: ignore[typeddict-item]
    client.call(count, 1)  # type: ignore[arg-type]
    client.start_workflow(blocking, "key", 7)  # type: ignore[arg-type]
    jobs.enqueue(remote, 7)  # type: ignore[arg-type]
    ctx.enqueue_on_success(classify, 7)  # type: ignore[arg-type]
    Job(classify, 7)  # type: ignore[arg-type]
    _wrong: int = client.call(classify, Review(""))  # type: ignore[assignment]


async def async_producers(client: AsyncClient, ctx: AsyncContext, jobs: AsyncTransaction) -> None:
    assert_type(await client.call(classify, Review("")), str)
    assert_type(await client.cancel(classify, "key"), bool)
    assert_type(await ctx.enqueue(classify, Review("")), Enqueued)
    assert_type(await ctx.step("name", lambda: client.call(count)), int)
    await jobs.enqueue(classify, 7)  # type: ignore[arg-type]
    ctx.enqueue(count)  # type: ignore[unused-coroutine]


@workflow
def blocking(flow: Workflow, review: Review) -> bool:
    assert_type(flow.step("name", lambda: review, compensate=lambda it: Job(classify, it)), Review)
    assert_type(flow.signal("name"), Any)
    assert_type(flow.signal("name", Review, timeout="1d", on_timeout="remind", reminder=Job(count)), Review)
    assert_type(flow.signal("name", list[int], timeout="1d", on_timeout="continue"), list[int] | None)
    assert_type(flow.call("name", classify, review, priority=1), str)
    assert_type(flow.call("name", "anything", review), Any)
    assert_type(flow.call("name", count, timeout=5, on_timeout="continue"), int | None)
    assert_type(flow.child("name", awaiting, "key", review), int)
    assert_type(flow.all("name", [lambda _: flow.call("name", count)]), list[int])
    assert_type(flow.all("name", (lambda flow: review, lambda flow: flow.call("name", count))), tuple[Review, int])
    assert_type(flow.first("name", (lambda flow: flow.signal("name", bool),)), tuple[int, bool])

    flow.call("name", classify, 7)  # type: ignore[arg-type]
    flow.signal("name", on_timeout="wait")  # type: ignore[call-overload]
    flow.step("name", lambda: 7, compensate=lambda it: Job(classify, it))  # type: ignore[arg-type]
    flow.notify(classify, "ada")  # type: ignore[arg-type]
    return flow.patched("name")


@workflow(name="other")
async def awaiting(flow: AsyncWorkflow, review: Review) -> int:
    async def fetch() -> Review:
        return review

    assert_type(await flow.step("name", fetch), Review)
    assert_type(await flow.step("name", lambda: 7), int)
    assert_type(await flow.all("name", (lambda _: fetch(), lambda flow: flow.call("name", count))), tuple[Review, int])
    assert_type(await flow.signal("name", bool, timeout="1d", on_timeout="continue"), bool | None)
    flow.sleep("name", "1h")  # type: ignore[unused-coroutine]
    return (await flow.batch("name", [Job(count)])).dead


@work(chunk=64, chunk_wait="200ms", rate="5/s")
def embed(ctx: Context, texts: list[str]) -> list[list[float] | Exception]:
    return [[1.0] for _ in texts]


@work(chunk=64)
async def insert(ctx: AsyncContext, reviews: list[Review]) -> list[int]:
    return [job.attempt for job in ctx.jobs]


def one_of_a_chunk(client: Client) -> None:
    assert_type(client.call(embed, "text"), list[float])
    assert_type(client.call(insert, Review("good")), int)
    client.enqueue(embed, ["text"])  # type: ignore[arg-type]
