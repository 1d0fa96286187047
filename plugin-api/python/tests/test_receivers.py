"""A value is checked on every road, and against its receiver's annotation where that is known."""

import asyncio
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any, Generic, TypedDict, TypeVar

import psycopg
import pydantic
import pytest
from workrole import AsyncClient, EndedBatch, Error, Job, Queue, Transaction, around, work, workflow
from workrole._hooks import AROUND
from workrole.testing import TestHost, run

T = TypeVar("T")
CHANGED = "would not arrive as it was sent"


@dataclass(frozen=True)
class Refund:
    order: int


@dataclass(frozen=True)
class Part(Refund):
    cents: int


class Urgent(Refund):
    pass


@dataclass
class Wrap:
    refund: Refund


@dataclass
class Box(Generic[T]):
    item: T


class Order(TypedDict):
    order: int


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


class Claim(pydantic.BaseModel):
    refund: Refund = pydantic.Field(alias="theRefund")
    at: datetime | None = None


class LateClaim(Claim):
    days: int = 3


PART = Part(17, 500)


@work
def settle(ctx, refund: Refund):
    return repr(refund)


@work
def sum_up(ctx, ended: EndedBatch[Refund]): ...


@workflow
def settling(flow, refund: Refund): ...


@pytest.mark.parametrize(
    ("hint", "sent"),
    [
        (Refund, PART),
        (Refund, Urgent(17)),
        (Refund | None, PART),
        (list[Refund], [Refund(1), PART]),
        (tuple[int, Refund], (1, PART)),
        (set[Refund], {PART}),
        (list[Refund], {PART}),
        (dict[int, Refund], {1: PART}),
        (Box[Refund], Box(PART)),
        (Page[Refund], Page[Part](items=[PART])),
        (pydantic.RootModel[list[Refund]], [PART]),
        (Wrap, {"refund": PART}),
        (Claim, {"theRefund": PART}),
        (Claim, LateClaim(theRefund=Refund(17))),
        (Order, PART),
        (datetime, date(2030, 1, 1)),
    ],
)
def test_what_the_annotation_would_change_is_refused(hint, sent):
    with pytest.raises(ValueError, match=CHANGED):
        Job(Queue[hint, None]("q"), sent)


@pytest.mark.parametrize(
    ("hint", "sent"),
    [
        (Refund, {"order": 17, "added_by_newer_code": date(2030, 1, 1)}),
        (Refund, {"order": "for the work to refuse"}),
        (list[Refund], ({"order": 17, "cents": 500}, Refund(1))),
        (Refund | Part, PART),
        (Any, [PART, date(2030, 1, 1), {1}]),
        (dict[str, int], PART),
        (Order, Refund(17)),
        (Box, Box(PART)),
        (Page[int], Page(items=[1])),
        (Claim, {"theRefund": Refund(17), "at": date(2030, 1, 1)}),
        (list[float], {1, 2}),
        (str, datetime(2030, 1, 1, tzinfo=UTC)),
        ("OnlyForTheTypeChecker", PART),
    ],
)
def test_what_loses_nothing_is_sent_as_it_is_by_name(hint, sent):
    assert Job(Queue[hint, None]("q"), sent).payload == Job("q", sent).payload


def test_a_record_that_the_work_cannot_read_is_refused():
    with pytest.raises(ValueError, match="this Wrap does not fit its receiver: missing field `order`"):
        Job(settle, Wrap(Refund(17)))


def test_the_state_of_a_setup_is_not_taken_for_the_payload():
    @work(setup=lambda: Refund(1))
    def stateful(ctx, state: Refund): ...

    assert Job(stateful, PART).payload == {"order": 17, "cents": 500}


def sends(producer, suffix=""):
    """Each command with a value that it must refuse."""
    for name, *arguments in [
        ("enqueue", settle, PART),
        ("start_workflow", settling, "k", PART),
        ("close_batch", "b", sum_up, PART),
        ("close_batch", "b", "sum_up", Wrap(PART)),
        ("signal", settling, "k", "s", Wrap(PART)),
    ]:
        yield getattr(producer, name + suffix), *arguments


def assert_refused(*calls):
    for function, *arguments in calls:
        with pytest.raises(ValueError, match=CHANGED):
            if asyncio.iscoroutine(given := function(*arguments)):
                asyncio.run(given)


def test_every_road_of_an_application(project, database):
    with TestHost(settle, settling) as host, psycopg.connect(database) as connection:
        for client in host.client, AsyncClient("store.db"):
            schedule = {"queue": "settle", "cron": "0 0 * * *", "payload": Wrap(PART)}
            assert_refused(
                *sends(client), (client.call, settle, PART), (client.request, "PUT", "schedules/s", schedule)
            )
        assert_refused(*sends(Transaction(connection)), (run, settle, PART))
        assert_refused((host.signal, settling, "k", "s", Wrap(PART)), (host.write_state, "k", Wrap(PART)))
        assert host.enqueued(settle) == []
        assert host.call(settle, {"order": 17, "cents": 500}) == "Refund(order=17)"


def test_every_road_of_a_run():
    @work
    def sender(ctx):
        assert_refused(*sends(ctx), *sends(ctx, "_on_success"), (ctx.call, settle, PART))
        assert_refused((ctx.write_state, "k", Wrap(PART)), (ctx.write_state_on_success, "k", Wrap(PART)))
        return "all refused"

    @workflow
    def sending(flow, refund: Refund):
        assert_refused((flow.call, "a", settle, PART), (flow.enqueue, "b", settle, PART))
        assert_refused((flow.child, "c", settling, "k", PART), (flow.restart, PART))
        return "all refused"

    with TestHost(sender, sending) as host:
        assert host.call(sender) == host.start(sending, "k", Refund(17))["result"] == "all refused"


@pytest.mark.parametrize("is_surrounded", [False, True])
@pytest.mark.parametrize(("hint", "result"), [(Refund, PART), (list[Refund], [PART]), (Any, Wrap(PART))])
def test_a_result_that_would_change_is_a_failure(hint, result, is_surrounded, request):
    def give(ctx=None) -> hint:
        return result

    async def give_async(ctx) -> hint:
        return result

    def give_at_the_end(flow) -> hint:
        return result

    def watch(ctx):
        yield
        successes.append(ctx.work)

    successes = []
    if is_surrounded:
        around(watch)
        request.addfinalizer(AROUND.pop)
    works = [work(give), work(give_async), work(lambda ctx: ctx.step("s", give), name="steps")]
    flows = [workflow(give_at_the_end), workflow(lambda flow: flow.step("s", give), name="stepping")]
    with TestHost(*works, *flows) as host:
        for it in works:
            id = host.enqueue(it)
            host.run_until_idle()
            job = host.client.job(id)
            assert job["state"] == "dead" and CHANGED in job["error"]
        for it in flows:
            instance = host.start(it, "k")
            assert instance["state"] == "failed" and CHANGED in instance["error"]
    assert successes == []
    assert_refused((run, give))


def test_a_result_that_only_belies_its_annotation_is_kept_whole():
    @work
    def mistaken(ctx) -> int:
        return PART

    @work
    def unreadable(ctx) -> "OnlyForTheTypeChecker":  # noqa: F821
        return PART

    assert run(work(lambda ctx: Refund(None))).result == {"order": None}
    with TestHost(mistaken, unreadable) as host:
        assert host.call("mistaken") == host.call("unreadable") == {"order": 17, "cents": 500}
        with pytest.raises(Error, match="the result of 'mistaken' does not fit"):
            host.call(mistaken)
