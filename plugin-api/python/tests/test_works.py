from __future__ import annotations

import enum
import unittest
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import wraps
from typing import Literal, NotRequired, TypedDict

import pydantic
from workrole import AsyncContext, Conflict, Context, Error, Permanent, work
from workrole._annotations import reader
from workrole._job import duration_text
from workrole._values import Mismatch, dumps
from workrole._work import DEFINED
from workrole.testing import run


class Size(enum.Enum):
    SMALL = "s"


@dataclass
class Order:
    id: int
    at: datetime | None = None
    parts: list[Order] = field(default_factory=list)


class Card(pydantic.BaseModel):
    number: int


class Point(TypedDict):
    x: float
    y: NotRequired[float]


@dataclass
class Odd:
    number: complex


@work(attempts=2)
def deposit(ctx: Context, order: Order) -> Order:
    balance = ctx.state("balance")
    ctx.write_state_on_success("balance", 0, if_version=balance.version)
    ctx.write_state_on_success("balance", balance.value + ctx.call("price", order.id))
    sent = {"n": 1}
    ctx.enqueue_on_success("receipt", sent, group=ctx.group)
    sent["n"] = 2
    ctx.start_workflow("audit", "k", ctx.is_last_attempt)
    ctx.signal_on_success("audit", "k", "paid")
    ctx.close_batch("day")
    ctx.progress(2, "over")
    return order


@work(setup=lambda settings: settings["prefix"])
async def label(ctx: AsyncContext, card: Card, prefix: str) -> str:
    await ctx.write_state("seen", True, if_version=0)
    return f"{prefix}{card.number}"


def doubled(function):
    return wraps(function)(lambda ctx, n: 2 * function(ctx, n))


@doubled
@work
@doubled
def quadruple(ctx: Context, n: int) -> int:
    return n


@work
def do(ctx: Context, code: str):
    return eval(code, {"ctx": ctx})


class Works(unittest.TestCase):
    def test_a_decorator_counts_on_either_side(self):
        self.assertEqual(run(quadruple, 1).result, 4)
        self.assertIs(next(it.run for it in DEFINED if it.name == "quadruple"), quadruple)

    def test_a_work_runs_with_no_host(self):
        outcome = run(deposit, {"id": 7, "more": 1}, state={"balance": 1}, calls={"price": lambda n: n * 2}, attempt=2)
        self.assertEqual(outcome.result, {"id": 7, "at": None, "parts": []})
        self.assertEqual((outcome.state, outcome.jobs), ({"balance": 15}, [("receipt", {"n": 1})]))
        self.assertEqual((outcome.workflows, outcome.signals), ([("audit", "k", True)], [("audit", "k", "paid", None)]))
        self.assertEqual((outcome.closed_batches, outcome.progress), (["day"], [(1, "over")]))

    def test_a_run_is_judged_as_by_a_host(self):
        twice = run(do, "[ctx.enqueue('later', n, key='k').created for n in (1, 2)]")
        self.assertEqual((twice.result, twice.jobs), ([True, False], [("later", 1)]))
        replaced = run(
            do, "ctx.enqueue('a', 1, key='k'), ctx.enqueue_on_success('a', 2, key='k', on_duplicate='replace')"
        )
        self.assertEqual(replaced.jobs, [("a", 2)])
        for code, kind, words in [
            ("ctx.enqueue_on_success('send mail', 1)", Error, "send mail"),
            ("ctx.enqueue('mail', delay='soon')", Error, '"soon" is not a duration'),
            ("ctx.signal('a b', 'k', 'go')", Error, "a b"),
            ("ctx.close_batch('day'), ctx.enqueue('mail', batch='day')", Conflict, "day"),
            ("'x' * (5 << 20)", Permanent, "4 MiB"),
        ]:
            self.assertRaisesRegex(kind, words, run, do, code)
        self.assertRaisesRegex(Error, "soon", run, work(name="hasty", timeout="soon")(lambda ctx: None))

    def test_an_async_work_gets_its_state(self):
        self.assertEqual(run(label, Card(number=4), settings={"prefix": "#"}).result, "#4")
        self.assertEqual(run(label, {"number": 4}, setup=lambda: "no. ").result, "no. 4")
        self.assertRaises(Conflict, run, label, {"number": 4}, setup=str, state={"seen": True})
        self.assertRaisesRegex(Mismatch, "does not fit: number", run, label, {}, setup=str)

    def test_payloads_become_what_their_annotations_name(self):
        noon = datetime(2030, 1, 1, 12, tzinfo=UTC)
        for hint, value, expected in [
            (float, 2, 2.0),
            (float | int, 2**70, 2**70),
            (Decimal, 19.99, Decimal("19.99")),
            (tuple[str, Size], ["a", "s"], ("a", Size.SMALL)),
            (dict[int, set[str]], {"1": ["a"]}, {1: {"a"}}),
            (int | str | None, "a", "a"),
            (Point, {"x": 1}, {"x": 1.0}),
            (Order, {"id": 1, "parts": [{"id": 2, "at": "2030-01-01T12:00:00Z"}]}, Order(1, parts=[Order(2, noon)])),
        ]:
            self.assertEqual(repr(reader(hint)(value)), repr(expected))

    def test_a_misfit_names_the_field_and_never_the_value(self):
        for hint, value, words in [
            (int, True, "expected int, not bool"),
            (Decimal, 1234567890.123456789, "as text"),
            (pydantic.PositiveInt, -5, "greater than 0"),
            (Literal[1], True, "not one of"),
            (Order, {"id": 1, "parts": [{"id": "secret"}]}, "parts[0].id: expected int, not str"),
            (Order, {"id": 1, "at": "secret"}, "at: this str is not a datetime"),
            (Order, {}, "missing field `id`"),
            (dict[str, Size], {"secret": "secret"}, "not a Size"),
            (Card, {"number": "secret"}, "number: Input should be a valid integer"),
        ]:
            with self.assertRaises(Mismatch) as caught:
                reader(hint)(value)
            self.assertIn(words, str(caught.exception))
            self.assertNotIn("secret", str(caught.exception))

    def test_mistakes_are_refused_where_they_are_made(self):
        self.assertRaisesRegex(TypeError, "unknown option 'timeot'", work(timeot="1s"), print)
        self.assertRaisesRegex(TypeError, "must be int", work(priority="high"), print)
        self.assertRaisesRegex(TypeError, "as a keyword", work, "name")
        self.assertRaisesRegex(TypeError, "cannot be read from JSON", reader, Odd)
        self.assertEqual(dumps("é\ud800"), '"é\\ud800"')
        self.assertRaises(ValueError, dumps, float("nan"))

    def test_a_duration_becomes_text(self):
        given = ["2h 30m", 0.25, 2, timedelta(days=1), -1, True]
        texts = ["2h 30m", "250ms", "2000ms", "86400000ms", "-1000ms", "True"]
        self.assertEqual(list(map(duration_text, given)), texts)
