"""A value arrives as it was sent, or is refused before any job exists."""

import dataclasses
import enum
import json
import os
import random
import sys
import typing
import unittest
from collections import abc
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, NotRequired, Self, TypedDict, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import typing_extensions
from workrole import Client, work
from workrole._annotations import reader
from workrole._payloads import sendable
from workrole._values import Mismatch, dumps
from workrole.testing import run

T = TypeVar("T")
Size = enum.Enum("Size", {"SMALL": "s", "LARGE": 2, "SQUARE": (1, 1)})
Rights = enum.Flag("Rights", "READ WRITE")
UserId = NewType("UserId", int)


@dataclass
class Refund:
    order: int


@dataclass
class PartRefund(Refund):
    cents: int = 0


@dataclass
class Cancellation:
    order: int


@dataclass
class Box(Generic[T]):
    item: T
    inner: Self | None = None


@dataclass
class Refunds(Box[Refund]):
    stamp: float = field(init=False, default_factory=random.random)


class Pair(NamedTuple):
    left: int
    right: date | None = None


class Types:
    """Draws annotations from a seed, each with a function that draws its values."""

    def __init__(self, seed):
        self.random, self.count = random.Random(seed), 0
        pick, zones = self.random.choice, [None, UTC, timezone(timedelta(hours=-3.5))]
        texts = ["", "a", "é\0😀", "1", "2030-01-01", "null", "s"]
        values = {
            None: [None],
            bool: [True, False],
            int: [0, 1, 2, -(2**70), 2**53 + 1],
            float: [0.0, 1.0, -0.1, 1e300, 2.0**60],
            str: texts,
            UserId: [7],
            Literal["a", 1, True]: ["a", 1, True],
            Size: list(Size),
            Rights: [Rights.READ, Rights.READ | Rights.WRITE],
            date: [date(2030, 1, 1)],
            datetime: [datetime(2030, 1, 1, tzinfo=zone) for zone in zones],
            time: [time(12, 0, 0, 7, tzinfo=zone) for zone in zones],
            UUID: [UUID(int=7)],
            Decimal: [Decimal(1), Decimal("0.10"), Decimal("1234567890.1234567890123")],
            Path: [Path("a/b"), Path("1")],
        }
        self.scalars = [(hint, lambda some=some: pick(some)) for hint, some in values.items()]

    def some(self, draw):
        return [draw() for _ in range(self.random.randrange(3))]

    def draw(self, depth):
        if depth == 0:
            return self.random.choice(self.scalars)
        kind = self.random.choice([self.container, self.union, self.union_of_records, self.record])
        return kind(depth - 1)

    def container(self, depth):
        (hint, draw), (other, draw_other), (key, draw_key) = self.draw(depth), self.draw(0), self.draw(0)
        return self.random.choice(
            [
                (list[hint], lambda: self.some(draw)),
                (abc.Sequence[hint], lambda: self.some(draw)),
                (tuple[hint, ...], lambda: tuple(self.some(draw))),
                (tuple[hint, other], lambda: (draw(), draw_other())),
                (set[key], lambda: set(self.some(draw_key))),
                (frozenset[key], lambda: frozenset(self.some(draw_key))),
                (dict[key, hint], lambda: dict(self.some(lambda: (draw_key(), draw())))),
                (Box[hint], lambda: Box(draw(), Box(draw()))),
            ]
        )

    def union(self, depth, member=None):
        members = [(member or self.draw)(depth) for _ in range(self.random.randrange(2, 4))]
        return typing.Union[tuple(hint for hint, _ in members)], lambda: self.random.choice(members)[1]()  # noqa: UP007

    def union_of_records(self, depth):
        return self.union(depth, self.record)

    def record(self, depth):
        """They have few names of fields, so that the members of a union often share some."""
        self.count += 1
        name, kind = f"Record{self.count}", self.random.choice(["dataclass", "TypedDict", "model", "pydantic"])
        shared = (int, lambda: 1)
        fields = {
            it: self.random.choice([shared, self.draw(depth)])
            for it in self.random.sample("abc", self.random.randrange(1, 4))
        }
        hints, last = {it: hint for it, (hint, _) in fields.items()}, list(fields)[-1]
        if kind == "TypedDict":
            made = typing_extensions.TypedDict(name, hints | {last: NotRequired[hints[last]]})
        else:
            default = {"default_factory": fields[last][1]} if self.random.random() < 0.5 else {}
            if kind == "model":
                parts = {it: (hint, pydantic.Field(**default) if it == last else ...) for it, hint in hints.items()}
                made = pydantic.create_model(name, **parts)
            else:
                parts = [(it, hint, field(**default) if it == last else field()) for it, hint in hints.items()]
                made = dataclasses.make_dataclass(name, parts)
                made = pydantic.dataclasses.dataclass(made) if kind == "pydantic" else made
        return made, lambda: made(**{it: draw() for it, (_, draw) in fields.items()})


def spelled(value):
    """With every class, which `==` would pass over."""
    if isinstance(value, pydantic.BaseModel) or dataclasses.is_dataclass(value):
        return type(value), spelled(vars(value))
    if isinstance(value, dict):
        return sorted((repr(spelled(key)), spelled(item)) for key, item in value.items())
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(spelled(item)) for item in value)
    if isinstance(value, list | tuple):
        # A tuple may arrive as a list where the annotation allows one.
        return list if type(value) is tuple else type(value), [spelled(item) for item in value]
    return type(value), value.isoformat() if isinstance(value, date | time) else repr(value)


def arriving(hint, value):
    return reader(hint, globals())(json.loads(dumps(sendable(value))))


class RoundTrip(unittest.TestCase):
    def test_every_kind_of_type_nested_and_in_unions(self):
        seeds, arrived = int(os.environ.get("SEEDS", "600")), 0
        for seed in range(seeds):
            hint, draw = Types(seed).draw(seed % 4)
            try:
                read = reader(hint)
            except TypeError as refusal:
                self.assertRegex(str(refusal), "same in JSON|the keys of", f"seed {seed}")
                continue
            for _ in range(5):
                try:
                    sent = draw()
                    text = dumps(sendable(sent))
                except (TypeError, ValueError):
                    continue
                with self.subTest(seed=seed, hint=hint, sent=sent):
                    self.assertEqual(dumps(sendable(sent, read)), text)
                    self.assertEqual(spelled(read(json.loads(text))), spelled(sent))
                arrived += 1
        self.assertGreater(arrived, 0.7 * 5 * seeds, "too much is refused")

    def test_so_it_does_through_a_host(self):
        sent = [Types(seed).draw(0)[1]() for seed in range(100)]
        self.assertEqual(dumps(Client(os.environ["HOST_URL"]).call("echo", sent)), dumps(sent))

    def test_a_datetime_keeps_its_instant_and_offset_so_that_its_zone_can_be_put_back(self):
        berlin = ZoneInfo("Europe/Berlin")
        for fold, offset in (0, "+02:00"), (1, "+01:00"):
            sent = datetime(2030, 10, 27, 2, 30, tzinfo=berlin, fold=fold)
            self.assertEqual(sendable(sent), f"2030-10-27T02:30:00{offset}")
            self.assertEqual(repr(arriving(datetime, sent).astimezone(berlin)), repr(sent))

    def test_a_union_gives_the_member_that_was_sent(self):
        described = Annotated[PartRefund | Refund, pydantic.Field(description="what to give back")]
        for hint in Refund | PartRefund, PartRefund | Refund, described:
            for sent in Refund(17), PartRefund(17), PartRefund(17, 500):
                self.assertEqual(arriving(hint, sent), sent)
        self.assertRaisesRegex(Mismatch, "cents: expected int", reader(Refund | PartRefund), {"order": 1, "cents": "5"})

    def test_a_union_that_json_cannot_tell_apart_is_refused(self):
        for hint in Refund | Cancellation, str | UUID, list[int] | set[int], dict | Refund, pydantic.HttpUrl | str:
            self.assertRaisesRegex(TypeError, "can be the same in JSON", reader, hint)

    def test_a_deep_union_takes_no_more_work_than_its_size(self):
        made = []
        hint, sent = int, 1
        for _ in range(20):
            count = {"__post_init__": lambda it: made.append(it)}
            short = dataclasses.make_dataclass("Short", [("a", hint)], namespace=count)
            long = dataclasses.make_dataclass("Long", [("a", hint), ("b", int, 0)], namespace=count)
            hint, sent = long | short, {"a": sent}
        reader(hint)(sent)
        self.assertEqual(len(made), 20)

    def test_pydantic_values_that_its_usual_dump_would_change(self):
        class Owner(pydantic.BaseModel):
            user_id: int = pydantic.Field(0, serialization_alias="userId")
            team: str = pydantic.Field("", validation_alias="teamName")

        @pydantic.dataclasses.dataclass
        class Page:
            page_size: int = pydantic.Field(10, alias="pageSize")

        class Line(pydantic.BaseModel, extra="forbid"):
            ids: pydantic.Json[list[int]]
            at: datetime = datetime(2030, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=1)

            @pydantic.computed_field
            def size(self) -> int:
                return len(self.ids)

        for sent in Owner(user_id=7, teamName="a"), Page(pageSize=500), Line(ids="[1]"), pydantic.HttpUrl("http://a"):
            self.assertEqual(spelled(arriving(list[type(sent)], [sent])), spelled([sent]))

    def test_what_would_change_is_refused_without_being_quoted(self):
        def model(hint, value, default=...):
            return pydantic.create_model("Model", it=(hint, default))(it=value)

        def record(hint, value):
            return dataclasses.make_dataclass("Record", [("it", hint)])(value)

        cycle = []
        cycle.append(cycle)
        lost = [model(pydantic.SecretStr, "hunter2"), model(str, "hunter2", pydantic.Field("", exclude=True))]
        lost += [pydantic.SecretStr("hunter2"), model(Any, float("nan")), {1: "hunter2", "1": ""}, cycle, b"hunter2"]
        misfit = record(int, "hunter2")
        changed = [record(Refund, PartRefund(1, 2)), misfit, model(Refund, PartRefund(1, 2))]
        changed += [make(dict[str, Any], {"hunter2": date(2030, 1, 1)}) for make in (model, record)]
        changed += [model(str | date, date(2030, 1, 1))]
        client = Client(os.environ["HOST_URL"])
        roads = [
            lambda value: client.enqueue("lost", [value]),
            lambda value: run(work(lambda ctx: ctx.enqueue_on_success("lost", {"a": value}))),
        ]
        as_result = [lambda value: run(work(lambda ctx: value))]
        for place, value in enumerate(lost + changed):
            for road in roads + as_result * (value is not misfit):
                with self.subTest(place), self.assertRaises((TypeError, ValueError)) as caught:
                    road(value)
                self.assertNotIn("hunter2", str(caught.exception))

    def test_a_misfit_quotes_no_key(self):
        class People(pydantic.BaseModel, extra="forbid"):
            ages: dict[str, list[int]] = {}
            names: dict[int, UUID] = {}

        for given, words in [
            ({"ages": {"hunter2": [1, "x"]}}, "ages.*[1]: Input should be a valid integer"),
            ({"names": {"4111": "hunter2"}}, "names.*: uuid_parsing"),
            ({"hunter2": 1}, "*: Extra inputs are not permitted"),
        ]:
            with self.assertRaises(Mismatch) as caught:
                reader(People)(given)
            self.assertTrue(str(caught.exception).startswith(words), caught.exception)


Tree = typing.Union[int, list["Tree"]]  # noqa: UP007
Several = typing_extensions.TypeAliasType("Several", T | list[T], type_params=(T,))


class Row(typing_extensions.TypedDict):
    id: typing_extensions.ReadOnly[int]
    note: "typing_extensions.ReadOnly[NotRequired[str]]"


class Annotations(unittest.TestCase):
    def test_those_that_load(self):
        for hint, sent in [
            (Tree, [1, [2, []]]),
            (Several[date], [date(2030, 1, 1)]),
            (Row, {"id": 1}),
            (Pair, Pair(1, date(2030, 1, 1))),
            (Refunds, Refunds(Refund(1))),
            (Literal[Size.SMALL], Size.SMALL),
            (Annotated[Path, "a note"], Path("a")),
            (typing.Final[typing.LiteralString], "a"),
            (TypeVar("R", bound=Refund), Refund(1)),
            (TypedDict("Functional", {"a-b": UUID}), {"a-b": UUID(int=1)}),
            (pydantic.JsonValue, {"a": [1, None]}),
            (pydantic.AwareDatetime, datetime(2030, 1, 1, tzinfo=UTC)),
            (pydantic.RootModel[list[int]], pydantic.RootModel[list[int]]([1])),
        ]:
            self.assertEqual(spelled(arriving(hint, sent)), spelled(sent))

    def test_the_syntax_of_this_python(self):
        sources = {
            (3, 11): "def w(ctx: 'Absent', it: 'list[int]'): return it",
            (3, 12): "type Nest[T] = T | list[Nest[T]]\ndef w[U: int](ctx, it: Nest[U]): return it",
            (3, 14): "def w(ctx: Absent, it: list[Later]): return it\nLater = int",
        }
        for source in (source for version, source in sources.items() if version <= sys.version_info):
            names = {}
            exec(source, names)  # noqa: S102
            self.assertEqual(run(work(names["w"]), [1]).result, [1])

    def test_the_others_are_refused_by_name(self):
        for hint, name in [
            (bytes, "bytes"),
            (list[timedelta], "timedelta"),
            (abc.Callable[[], int], "Callable"),
            (type[int], "type"),
            (dict[tuple[int, int], int], "the keys of"),
            (tuple[int, *tuple[str, ...]], "tuple"),
            ("Absent", "Absent"),
            (pydantic.create_model("Unfinished", it=("Absent", ...)), "Unfinished"),
        ]:

            def take(ctx, payload): ...

            take.__annotations__["payload"] = hint
            self.assertRaisesRegex(TypeError, f"the payload of 'take': .*{name}", run, work(take))
