"""What is Python's own in a workflow. `tests/tests/languages/durable.rs` has what all languages share."""

import asyncio
import enum
import sys
import threading
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

import pydantic
import pytest
from workrole import AsyncWorkflow, Error, Job, Permanent, StepFailed, Workflow, work, workflow
from workrole._hooks import AROUND, around
from workrole._saved import from_saved, to_saved
from workrole._values import Mismatch
from workrole.testing import TestHost, run


class Size(enum.Enum):
    SMALL = "s"


@dataclass
class Hold:
    id: uuid.UUID
    at: datetime


class Card(pydantic.BaseModel):
    number: int


HOLD = Hold(uuid.UUID(int=7), datetime(2030, 1, 1, tzinfo=UTC))
VALUES = [HOLD, [Card(number=4)], (1, "a"), {Size.SMALL: {Decimal("0.10")}}, {"$python": "os:system", "value": 1}, None]


@work
def hold(ctx) -> Hold:
    return HOLD


@pytest.fixture
def play():
    """Starts a function as a workflow, and gives the host."""
    hosts = []

    def play(function, input=None):
        hosts.append(TestHost(hold, workflow(name="it", attempts=2, backoff="1s")(function)))
        hosts[-1].start("it", "key", input)
        return hosts[-1]

    yield play
    for host in hosts:
        host.close()


def ending(host):
    instance = host.workflow("it", "key")
    return instance["state"], instance["error"] or instance["result"]


def test_results_keep_their_types_through_a_replay(play):
    seen = []

    def annotated() -> list[Hold]:
        return [HOLD]

    def function(flow: Workflow, card: Card):
        values = [flow.step("lambda", lambda it=value: it) for value in VALUES]
        values += [flow.step("def", partial(annotated), compensate=lambda holds: Job("undo", holds[0].id))]
        values += [card, flow.call("call", hold), flow.signal("card", Card)]
        seen.append(values)
        if flow.signal("again"):
            raise ValueError("no")

    host = play(function, Card(number=1))
    host.signal("it", "key", "card", {"number": "x"})
    host.signal("it", "key", "card", Card(number=2))
    host.advance("1h")
    host.signal("it", "key", "again", True)
    assert len(seen) > 1
    assert all(values == [*VALUES, [HOLD], Card(number=1), HOLD, Card(number=2)] for values in seen)
    host.advance("1h")
    assert host.enqueued("undo") == [str(HOLD.id)]
    done = {it["step"]: it["data"] for it in host.workflow("it", "key")["history"] if it["event"] == "done"}
    assert done["def"] == [{"id": str(HOLD.id), "at": "2030-01-01T00:00:00+00:00"}]


def test_a_saved_class_imports_nothing_new_and_yields_to_an_annotation():
    pytest.raises(Mismatch, from_saved, {"$python": "this:s", "value": 1}, None).match("there is no class")
    assert "this" not in sys.modules
    pytest.raises(Mismatch, from_saved, {"$python": "subprocess:Popen", "value": ["true"]}, None)
    moved = to_saved(Card(number=3), None) | {"$python": "old:Card"}
    assert from_saved(moved, Card.model_validate) == Card(number=3)


def test_a_saved_result_that_no_longer_fits_parks_the_instance(play):
    def step():
        return 7

    def function(flow):
        flow.step("count", step)
        flow.signal("go")

    host = play(function)
    host.advance("1h")
    step.__annotations__["return"] = Hold
    host.signal("it", "key", "go")
    state, error = ending(host)
    assert state == "parked" and "count" in error and "expected dict, not int" in error


async def forgets_await(flow: AsyncWorkflow):
    flow.sleep("cool-off", "1h")
    await flow.step("pay", pytest.fail)


async def forgets_the_last_await(flow):
    return flow.step("pay", pytest.fail)


async def forgets_await_in_a_branch(flow):
    async def side(flow):
        flow.sleep("cool-off", "1h")

    await flow.all("both", [lambda flow: flow.signal("go"), side])


async def gives_coroutines(flow):
    await flow.all("both", [flow.signal("go")])


def local_class(flow):
    @dataclass
    class Local: ...

    flow.step("odd", lambda: Local())


def lies(flow):
    def step() -> int:
        return "seven"

    flow.step("odd", step)


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize(
    ("function", "words"),
    [
        (forgets_await, "'cool-off' is never awaited"),
        (forgets_the_last_await, "'pay' is never awaited"),
        (forgets_await_in_a_branch, "'cool-off' is never awaited"),
        (gives_coroutines, "each branch of 'both' must be a function"),
        (local_class, "give the step a `def` with a return annotation"),
        (lies, "expected int, not str"),
        (lambda flow: flow.step("pay", 7), "give it a function"),
        (lambda flow: flow.step("pay", partial(asyncio.sleep, 0)), "make the caller `async def`"),
        (lambda flow: flow.step("odd", object), "the result is not JSON"),
        (lambda flow: flow.step("odd", int, compensate=lambda n: ("undo", n)), "expected a Job"),
        (lambda flow: flow.step("odd", pytest.fail, compensate=Job("undo")), "must be a function of the result"),
        (lambda flow: flow.call("odd", "nobody", compensate=Job("undo")), "must be a function of the result"),
        (lambda flow: flow.step(17, int), "name must be a str, not int"),
        (lambda flow: flow.step("odd", int, transaction="connection"), "str is not a connection"),
        (lambda flow: flow.context.enqueue_on_success("a"), "use `flow.enqueue`"),
        (lambda flow: flow.sleep("nap", "soon"), '"soon" is not a duration'),
        (lambda flow: flow.sleep_until("then", datetime.min), "has no time zone"),
        (lambda flow: flow.batch("many", (Job("a", 1 / n) for n in [1, 0])), "ZeroDivisionError"),
    ],
)
def test_a_mistake_fails_the_instance_in_plain_words(play, function, words):
    state, error = ending(play(function))
    assert state == "failed" and words in error, error


@pytest.mark.parametrize("is_async", [False, True])
def test_nothing_swallows_a_suspension_and_around_sees_no_error(play, is_async):
    errors, ran = [], []

    def wrapper(ctx):
        try:
            yield
        except BaseException as error:  # noqa: BLE001
            errors.append(error)

    def blocking(flow):
        for call in [partial(flow.sleep, "nap", "1 day"), partial(flow.step, "after", lambda: ran.append(1))]:
            try:
                call()
            except BaseException:  # noqa: BLE001, S110
                pass
        return len(ran)

    async def awaiting(flow):
        await asyncio.gather(flow.sleep("nap", "1 day"), return_exceptions=True)
        await asyncio.gather(flow.step("after", lambda: ran.append(1)), return_exceptions=True)
        return len(ran)

    around(wrapper)
    try:
        host = play(awaiting if is_async else blocking)
        assert (ending(host), ran) == (("waiting", None), [])
        host.advance("25h")
    finally:
        AROUND.pop()
    assert (ending(host), errors) == (("done", 1), [])


@pytest.mark.parametrize("is_async", [False, True])
def test_the_step_of_a_loser_is_cancelled(play, is_async):
    began, ended = threading.Event(), []

    def blocking(flow):
        def slow():
            began.set()
            try:
                flow.context.sleep(600)
            finally:
                ended.append(flow.context.cancelled)

        return flow.first("race", [lambda _: flow.step("slow", slow), lambda _: flow.step("quick", began.wait)])

    async def awaiting(flow):
        async def slow():
            began.set()
            try:
                await asyncio.sleep(600)
            finally:
                ended.append(flow.context.cancelled)

        quick = partial(asyncio.to_thread, began.wait)
        return await flow.first("race", [lambda _: flow.step("slow", slow), lambda _: flow.step("quick", quick)])

    assert (ending(play(awaiting if is_async else blocking)), ended) == (("done", [1, True]), [True])


def test_many_branches_within_branches(play):
    def inner(n, flow):
        return sum(flow.all("inner", [lambda flow: flow.step("n", lambda: n), lambda flow: flow.signal(f"s{n % 2}")]))

    host = play(lambda flow: flow.all("outer", [partial(inner, n) for n in range(20)]) + flow.all("none", []))
    for n in range(20):
        host.signal("it", "key", f"s{n % 2}", 100)
    assert ending(host) == ("done", [100 + n for n in range(20)])


def test_a_retry_goes_on_from_the_step_that_an_error_was_raised_from_and_a_fork_from_any(play):
    answers = [Permanent("sold out"), 7]

    def order():
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    def function(flow):
        try:
            return flow.step("order", order)
        except StepFailed as error:
            flow.enqueue("tell", "mail", error.step)
            raise Permanent("cannot order") from error

    host = play(function)
    assert ending(host)[0] == "failed" and host.enqueued("mail") == ["order"]
    host.client.retry_workflow("it", "key")
    host.run_until_idle()
    assert ending(host) == ("done", 7)
    answers.append(8)
    host.client.fork_workflow("it", "key", from_step="order", as_key="other")
    host.run_until_idle()
    assert (host.workflow("it", "other")["result"], ending(host)) == (8, ("done", 7))


def test_a_fresh_retry_runs_saved_steps_again():
    ran = []

    @work(attempts=1)
    def doomed(ctx):
        ctx.step("first", lambda: ran.append(ctx.job_id))
        raise Permanent("no")

    with TestHost(doomed) as host:
        id = host.enqueue(doomed)
        for fresh, runs in [(False, 1), (True, 1), (False, 2)]:
            host.run_until_idle()
            assert len(ran) == runs
            host.client.retry_job(id, fresh=fresh)


def test_a_step_in_a_job_keeps_its_type_and_its_own_error():
    ran = []

    @work(attempts=2, backoff="1s")
    async def resume(ctx):
        first = await ctx.step("first", lambda: ran.append("first") or HOLD)
        try:
            await ctx.step("second", lambda: {2: None}[ctx.attempt])
        except KeyError:
            ran.append("its own error")
            raise
        return first == HOLD

    @work(attempts=1)
    async def forgetful(ctx):
        ctx.step("pay", pytest.fail).close()

    with TestHost(resume, forgetful) as host:
        id = host.enqueue(resume)
        host.advance("1h")
        assert (host.result(id), ran) == (True, ["first", "its own error"])
        pytest.raises(Error, host.call, forgetful).match("'pay' is never awaited")
    assert run(resume, attempt=2).result is True
    pytest.raises(Permanent, run, forgetful).match("'pay' is never awaited")


def ending_after_outage(project, host):
    """A work is backed off by the real clock."""

    def has_ended():
        host.advance("1h")
        return host.workflow("it", "key")["finished_at"]

    project.until(has_ended)
    return ending(host)


@pytest.mark.parametrize("place", ["function", "all", "first"])
def test_an_instance_outlasts_an_outage_outside_its_steps(project, play, place):
    errors = [ConnectionRefusedError("away")]

    def pay(flow):
        if errors:
            raise errors.pop()
        return flow.step("pay", lambda: 7)

    def function(flow):
        flow.step("hold", lambda: 1, compensate=lambda _: Job("undo"))
        if place == "function":
            return pay(flow)
        return getattr(flow, place)("both", [lambda flow: flow.sleep("nap", "1h"), pay])[1]

    host = play(function)
    assert (ending_after_outage(project, host), errors, host.enqueued("undo")) == (("done", 7), [], [])


def test_an_outage_uses_no_attempt_of_the_step_beside_it(project):
    errors, running = [ConnectionRefusedError("away")], asyncio.Event()

    async def connect(flow):
        await flow.step("wait", running.wait)
        if errors:
            raise errors.pop()

    async def slow():
        if not running.is_set():
            running.set()
            await asyncio.Event().wait()
        return 7

    async def function(flow):
        return (await flow.all("both", [lambda flow: flow.step("slow", slow), connect]))[0]

    with TestHost(workflow(name="it", attempts=1)(function)) as host:
        host.start("it", "key")
        assert ending_after_outage(project, host) == ("done", 7)


@pytest.mark.parametrize("kind", [ValueError, TimeoutError, OSError])
def test_an_error_that_is_raised_on_purpose_fails_the_instance_at_once(play, kind):
    def function(flow):
        raise kind("no") from ConnectionRefusedError()

    assert ending(play(function))[0] == "failed"
