"""Each annotation of a recent Python or of pydantic loads and reads its JSON, or is refused by its name."""

import sys
import types

import pytest
from workrole._handles import result_reader
from workrole._work import DEFINED

PRELUDE = """
import collections, collections.abc, dataclasses, datetime, decimal, enum, fractions, ipaddress, pathlib, re, uuid
import annotated_types, pydantic, typing_extensions
from typing import *
from workrole import work

type Tree = int | list[Tree]
type Pair[T] = tuple[T, T]
type Row[*Ts] = tuple[*Ts]
type Late = list[Defined]
type Short = Annotated[str, pydantic.Field(max_length=3)]
Id = NewType("Id", int)

@dataclasses.dataclass
class Box[T]:
    item: T

@dataclasses.dataclass(slots=True, kw_only=True)
class Defined:
    n: Final[int] = 1
    shared: ClassVar[int] = 0
    next: "Self | None" = None

class Frozen(TypedDict):
    id: typing_extensions.ReadOnly[int]
    note: NotRequired[typing_extensions.ReadOnly[str]]

class Wrapped[T](TypedDict):
    item: T

class Named[T](NamedTuple):
    item: T

class Page[T](pydantic.BaseModel):
    items: list[T]

class Color(enum.StrEnum):
    RED = enum.auto()

class Drawable(Protocol):
    def draw(self) -> None: ...

if TYPE_CHECKING:
    from somewhere import Missing
"""

READ = [
    ("Tree", [1, [2]], "[1, [2]]"),
    ("Pair[float]", [1, 2], "(1.0, 2.0)"),
    ("Row[int, str]", [1, "a"], "(1, 'a')"),
    ("Late", [{}], "[Defined()]"),
    ("Short | None", "abc", "'abc'"),
    ("Box[Pair[Id]]", {"item": [1, 2]}, "Box((1, 2))"),
    ("Box", {"item": [1]}, "Box([1])"),
    ("Defined", {"next": {"n": 2}}, "Defined(next=Defined(n=2))"),
    ("Frozen", {"id": 1}, "{'id': 1}"),
    ("Wrapped[Color]", {"item": "red"}, "{'item': Color.RED}"),
    ("Named[datetime.date]", ["2030-01-02"], "Named(datetime.date(2030, 1, 2))"),
    ("Page[Defined]", {"items": [{}]}, "Page[Defined](items=[Defined()])"),
    ("Optional[List['Defined']]", [{}], "[Defined()]"),
    ("Union[int, 'Defined']", {}, "Defined()"),
    ("Annotated[int, 'a note']", 1, "1"),
    ("Annotated[list[int], annotated_types.MinLen(1)]", [1], "[1]"),
    ("LiteralString", "a", "'a'"),
    ("typing_extensions.Literal['a', 1, None]", None, "None"),
    ("typing_extensions.Any", [1], "[1]"),
    ("tuple[()]", [], "()"),
    ("collections.abc.Mapping[Id, frozenset[Color]]", {"1": ["red"]}, "{1: frozenset([Color.RED])}"),
    ("pydantic.HttpUrl", "https://example.com/", "pydantic.HttpUrl('https://example.com/')"),
    ("pydantic.JsonValue", {"a": [1]}, "{'a': [1]}"),
    ("pydantic.UUID4", "9b2f6c1e-8f0a-4c5b-9d3e-1a2b3c4d5e6f", "uuid.UUID('9b2f6c1e-8f0a-4c5b-9d3e-1a2b3c4d5e6f')"),
    ("pydantic.conint(gt=0)", 1, "1"),
    ("pydantic.AwareDatetime", "2030-01-02T00:00:00Z", "datetime.datetime(2030, 1, 2, tzinfo=datetime.UTC)"),
    ("pydantic.RootModel[list[int]]", [1], "pydantic.RootModel[list[int]]([1])"),
    ("pydantic.SkipValidation[int]", "a", "'a'"),
    ("pydantic.StrictInt", 1, "1"),
]
REFUSED = [
    ("bytes", "bytes"),
    ("list[datetime.timedelta]", "timedelta"),
    ("Callable[[int], int]", "Callable"),
    ("type[int]", "type"),
    ("Drawable", "Drawable"),
    ("Never", "Never"),
    ("Iterator[int]", "Iterator"),
    ("collections.deque[int]", "deque"),
    ("collections.defaultdict[str, int]", "defaultdict"),
    ("re.Pattern[str]", "Pattern"),
    ("fractions.Fraction", "Fraction"),
    ("ipaddress.IPv4Address", "IPv4Address"),
    ("tuple[int, *tuple[str, ...]]", "tuple"),
    ("tuple[int, Unpack[tuple[str, ...]]]", "tuple"),
    ("AnyStr", "bytes"),
    ("'Missing'", "Missing"),
    ("'list[Missing]'", "Missing"),
    ("'datetime.Nothing'", "Nothing"),
    ("'not an annotation'", "not an annotation"),
    ("7", "7"),
    ("[int]", "int"),
    *[("list[Missing]", "Missing"), ("Missing | None", "Missing")] * (sys.version_info >= (3, 14)),
]


@pytest.fixture(params=["", "from __future__ import annotations"])
def load(request, monkeypatch):
    def load(hint):
        module = types.ModuleType("annotated")
        monkeypatch.setitem(sys.modules, "annotated", module)
        context = "Missing" if sys.version_info >= (3, 14) else "'Missing'"
        source = f"{request.param}{PRELUDE}\n@work\ndef echo(ctx: {context}, payload: {hint}) -> {hint}: ..."
        exec(compile(source, "annotated.py", "exec"), vars(module))  # noqa: S102
        DEFINED[-1].read_annotations()
        return module

    return load


@pytest.mark.parametrize(("hint", "json", "expected"), READ)
def test_it_is_read(load, hint, json, expected):
    module = load(hint)
    for read in DEFINED[-1].read_payload, result_reader(module.echo):
        assert read(json) == eval(expected, vars(module))


@pytest.mark.parametrize(("hint", "name"), REFUSED)
def test_it_is_refused_by_its_name(load, hint, name):
    with pytest.raises(TypeError, match=f"the payload of 'echo': .*{name}"):
        load(hint)
