"""What stands for a queue or a workflow in place of its name, so that a type checker knows its payload and result."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, TypeAlias, TypeVar

from ._annotations import Reader, item_in, reader, reader_in
from ._hints import signature

P_contra = TypeVar("P_contra", contravariant=True)
Q_contra = TypeVar("Q_contra", contravariant=True)
R_co = TypeVar("R_co", covariant=True)
T_co = TypeVar("T_co", covariant=True)
Parameters = ParamSpec("Parameters")

if TYPE_CHECKING:
    import typing_extensions

    # A plain name says nothing of them.
    P = typing_extensions.TypeVar("P", default=Any)
    Q = typing_extensions.TypeVar("Q", default=Any)
    R = typing_extensions.TypeVar("R", default=Any)
else:
    P, Q, R = TypeVar("P"), TypeVar("Q"), TypeVar("R")

NAMES: dict[Callable[..., Any], set[str]] = {}
"""Of each function that is a work or a workflow, under whatever has wrapped it."""

PAYLOAD_READERS: dict[Callable[..., Any], Callable[[], Reader | None]] = {}
"""Of the same functions. Each is made when it is first needed, since an annotation may name what comes later."""

CHUNKED: set[Callable[..., Any]] = set()
"""Those of them that take and give lists. Whoever sends a job still gives one payload, and gets one result."""


class Handle(Protocol[P_contra, Q_contra, R_co]):
    """Names the payload's type twice. From a parameter of `P | Q` mypy infers nothing, so the handle alone decides the
    type, and a literal passes for a `TypedDict` or a `list[float]`."""

    def _types(self, payload: P_contra, again: Q_contra, /) -> R_co: ...


Target: TypeAlias = str | Handle[P, Q, R]
"""A queue or a workflow, by its name or by a handle."""

NoPayload: TypeAlias = str | Handle[None, None, R]
"""One whose payload may be left out, since it takes `None`."""

AnyTarget: TypeAlias = str | Handle[Any, Any, Any]


class Queue(Generic[P_contra, R_co]):
    """`Queue[Review, str]("classify")` stands for that work or workflow, where its code is not imported."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"Queue({self.name!r})"

    if TYPE_CHECKING:

        def _types(self, payload: P_contra, again: P_contra, /) -> R_co: ...


class Work(Protocol[P_contra, R_co, Parameters, T_co]):
    """What a type checker takes a decorated function for: that function, and a handle."""

    __name__: str

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> T_co: ...
    def _types(self, payload: P_contra, again: P_contra, /) -> R_co: ...


def name_of(handle: Any) -> str:
    if isinstance(handle, str):
        return handle
    if isinstance(handle, Queue):
        return handle.name
    if not callable(handle):
        raise TypeError(f"{type(handle).__name__} names no queue; give a name, a Queue, a work or a workflow")
    names = sorted(NAMES.get(inspect.unwrap(handle), ()))
    if not names:
        raise TypeError(f"{handle!r} is not a work; mark it with @work or @workflow, or give a name")
    if len(names) > 1:
        raise TypeError(f"{handle!r} is the work {names[0]!r} and also {names[1]!r}; give the name")
    return names[0]


def payload_reader(handle: Any) -> Reader | None:
    """Of what `name_of` has accepted. `None` where no type is known, or this process cannot make it out."""
    if isinstance(handle, str):
        return None
    try:
        if isinstance(handle, Queue):
            types = typing.get_args(getattr(handle, "__orig_class__", None))
            return type_reader(types[0]) if types else None
        return PAYLOAD_READERS[inspect.unwrap(handle)]()
    except TypeError:
        return None


def result_reader(handle: Any) -> Reader | None:
    """`None` where no type is known, so that the result stays the JSON that it is."""
    if isinstance(handle, str):
        return None
    if isinstance(handle, Queue):
        types = typing.get_args(getattr(handle, "__orig_class__", None))
        return type_reader(types[1]) if types else None
    return _annotated_result(handle)


@functools.lru_cache(maxsize=1024)
def _annotated_result(function: Callable[..., Any]) -> Reader | None:
    hint = signature(function).return_annotation
    if hint is inspect.Signature.empty:
        return None
    what = f"the result of {name_of(function)!r}"
    return reader_in(what, function, item_in(what, function, hint) if inspect.unwrap(function) in CHUNKED else hint)


@functools.lru_cache(maxsize=1024)
def type_reader(hint: Any) -> Reader:
    return reader(hint)
