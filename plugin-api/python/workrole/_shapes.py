"""What an annotation asks of JSON. Each shape checks decoded JSON, and builds the value that it stands for."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from ._pydantic import Adapter
from ._values import Mismatch, as_json, dumps, encode


class Shape:
    def read(self, value: Any) -> Any:
        raise NotImplementedError


def _expect(value: object, kind: type) -> Any:
    if type(value) is not kind:
        raise Mismatch(f"expected {kind.__name__}, not {type(value).__name__}".replace("NoneType", "None"))
    return value


def _within(step: str | int, read: Callable[[Any], Any], value: object) -> Any:
    try:
        return read(value)
    except Mismatch as mismatch:
        mismatch.path = (f"[{step}]" if isinstance(step, int) else f".{step}") + mismatch.path
        raise


def _construct(name: str, make: Callable[[Any], Any], value: object) -> Any:
    """The maker's own words could quote the value."""
    try:
        return make(value)
    except (ValueError, TypeError, AttributeError, ArithmeticError, LookupError, AssertionError):
        raise Mismatch(f"this {type(value).__name__} is not {name}") from None


class Anything(Shape):
    def read(self, value: Any) -> Any:
        return value


class Unknown(Anything):
    """A part of a type that pydantic reads, of which nothing is known here."""


@dataclass
class Scalar(Shape):
    kind: type

    def read(self, value: Any) -> Any:
        if type(value) is self.kind:
            return value
        if self.kind is not float or type(value) is not int:
            return _expect(value, self.kind)
        if (number := _construct("a float", float, value)) != value:
            raise Mismatch("a float would round this int; annotate it as `int | float`")
        return number


@dataclass
class TextType(Shape):
    """A class that is written as a string."""

    kind: Any

    def read(self, value: Any) -> Any:
        name = f"a {self.kind.__name__}"
        if self.kind is Decimal and type(value) in (int, float):
            if type(value) is float and len(Decimal(str(value)).as_tuple().digits) > 15:
                raise Mismatch("a number of over 15 digits may have been rounded; send a Decimal as text")
            value = str(value)
        if type(value) is not str:
            raise Mismatch(f"this {type(value).__name__} is not {name}")
        return _construct(name, getattr(self.kind, "fromisoformat", self.kind), value)


class Choice(Shape):
    """A `Literal` or an enum. `otherwise` makes what is no listed member, such as a sum of flags."""

    def __init__(self, name: str, members: list[Any], otherwise: Callable[[Any], Any] | None = None) -> None:
        self.name, self.otherwise = name, otherwise
        self.members = {encode(as_json(member)): member for member in members}
        if len(self.members) < len({(type(member), member) for member in members}):
            raise TypeError("two of its values are the same in JSON")

    def read(self, value: Any) -> Any:
        if (text := repr(value) if type(value) is float else dumps(value)) in self.members:
            return self.members[text]
        if self.otherwise and type(value) is not bool:
            return _construct(self.name, self.otherwise, value)
        raise Mismatch(f"this {type(value).__name__} is not {self.name}")


@dataclass(eq=False)
class Collection(Shape):
    kind: type
    item: Shape

    def read(self, value: Any) -> Any:
        items = [_within(place, self.item.read, item) for place, item in enumerate(_expect(value, list))]
        return items if self.kind is list else _construct(f"a {self.kind.__name__}", self.kind, items)


@dataclass(eq=False)
class FixedTuple(Shape):
    """A tuple with a type for each place, or a `NamedTuple`."""

    kind: Any
    items: list[Shape] = field(default_factory=list)

    def read(self, value: Any) -> Any:
        least = len(self.items) - len(getattr(self.kind, "_field_defaults", ()))
        if not least <= len(_expect(value, list)) <= len(self.items):
            raise Mismatch(f"expected {len(self.items)} items, not {len(value)}")
        items = [_within(place, self.items[place].read, item) for place, item in enumerate(value)]
        return tuple(items) if self.kind is tuple else self.kind(*items)


@dataclass(eq=False)
class Map(Shape):
    """A dict."""

    key: Shape
    item: Shape

    def read(self, value: Any) -> Any:
        given = _expect(value, dict)
        table = {_within("*", self._key, key): _within("*", self.item.read, item) for key, item in given.items()}
        if len(table) < len(given):
            raise Mismatch("two of its keys stand for the same value")
        return table

    def _key(self, text: str) -> Any:
        try:
            return self.key.read(text)
        except Mismatch:
            pass
        if self.key == Scalar(int):
            return _construct("a whole number", int, text)
        return _construct("a key of the annotated type", lambda text: self.key.read(json.loads(text)), text)


@dataclass(eq=False)
class Record(Shape):
    """A dataclass; or a `TypedDict`, whose kind is `dict`."""

    kind: Any
    fields: dict[str, Shape] = field(default_factory=dict)
    required: list[str] = field(default_factory=list)
    always_written: set[str] = field(default_factory=set)
    set_later: set[str] = field(default_factory=set)
    """Fields with `init=False`."""
    other_names: set[str] = field(default_factory=set)
    """Under which pydantic may write or read a field."""
    keeps_extras: bool = False

    def read(self, value: Any) -> Any:
        given = _expect(value, dict)
        for name in self.required:
            if name not in given:
                raise Mismatch(f"missing field `{name}`")
        values = {}
        try:
            for name, shape in self.fields.items():
                if name in given:
                    values[name] = shape.read(given[name])
        except Mismatch as mismatch:
            mismatch.path = f".{name}{mismatch.path}"
            raise
        return values if self.kind is dict else _construct(f"a valid {self.kind.__name__}", self._make, values)

    def _make(self, values: dict[str, Any]) -> Any:
        if not self.set_later:
            return self.kind(**values)
        made = self.kind(**{name: value for name, value in values.items() if name not in self.set_later})
        for name in self.set_later & values.keys():
            object.__setattr__(made, name, values[name])
        return made


@dataclass(eq=False)
class Alias(Shape):
    """An alias, which exists before what it stands for, since that may contain it."""

    target: Shape = field(default_factory=Unknown)

    def read(self, value: Any) -> Any:
        return self.target.read(value)


@dataclass(eq=False)
class PydanticType(Shape):
    """What pydantic reads. `outline` serves to tell it from the other members of a union."""

    adapter: Adapter
    outline: Shape = field(default_factory=Unknown)
    reads_outline: bool = False
    """The outline makes the value, and pydantic only checks its constraints."""

    def read(self, value: Any) -> Any:
        made = self.outline.read(value) if self.reads_outline else None
        try:
            return self.adapter.inner.validate_python(made) if self.reads_outline else self.adapter.read(dumps(value))
        except ValueError as error:
            if not hasattr(error, "errors"):
                raise
            path, rule = self.adapter.fault(error, value)
        raise Mismatch(rule, path)
