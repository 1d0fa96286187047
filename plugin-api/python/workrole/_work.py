"""The decorators, which leave a function as it is and note how to run it."""

import inspect
import sys
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypedDict, TypeVar, Unpack, overload

from ._annotations import Reader, reader
from ._job import Duration, keywords

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)


class WorkOptions(TypedDict, total=False):
    """All but the first three mean what they do in `workrole.toml`, which overrides them."""

    name: str
    """By default the function's."""
    setup: Function
    """Runs once in each process, with the work's settings if it has a parameter. The work's last parameter gets what
    it returns, and works with the same `setup` and settings share that."""
    template: bool
    """It does not run itself; the configuration makes works from it."""
    priority: int
    concurrency: int
    global_concurrency: int
    rate: str
    group_concurrency: int
    group_rate: str
    ordered: bool
    timeout: Duration
    attempts: int
    backoff: Duration
    poll: Duration
    compensate: str
    schedule: str
    timezone: str
    once_per_store: str


def _signature(function: Function) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        import annotationlib

        # An annotation needs no quotes there, even if it names what only a type checker imports.
        return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    return inspect.signature(function)


def _parameters(function: Function) -> list[Any]:
    """The annotations of those that are given by position."""
    parameters = _signature(function).parameters.values()
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return [Any if it.annotation is it.empty else it.annotation for it in parameters if it.kind in positional]


def _reader(what: str, function: Function, hint: object) -> Reader:
    """Resolves only this annotation, since the others may name what is imported only for a type checker."""
    function = inspect.unwrap(function)
    module = inspect.getmodule(function)
    variables = {it.__name__: it for it in getattr(function, "__type_params__", ())}
    try:
        return reader(hint, (vars(module) if module else {}) | variables)
    except TypeError as error:
        raise TypeError(f"{what}: {error}") from None


class Definition:
    def __init__(self, kind: str, run: Function, has_work: Function | None, options: Mapping[str, Any]) -> None:
        self.kind, self.run, self.has_work = kind, run, has_work
        self.options = keywords(options, WorkOptions.__annotations__)
        # Of a manifest that it cannot read, the host says only where, so the types are told here.
        for option, value in self.options.items():
            wanted = WorkOptions.__annotations__[option]
            if wanted in (int, str, bool) and not isinstance(value, wanted):
                raise TypeError(f"the option {option} must be {wanted.__name__}, not {type(value).__name__}")
        self.name: str = self.options.pop("name", None) or run.__name__
        self.setup: Function | None = self.options.pop("setup", None)
        self.template: bool = self.options.pop("template", False)
        self.read_payload: Reader | None = None
        self.read_settings: Reader | None = None

    def read_annotations(self) -> None:
        """Only once the modules are whole, since an annotation may name what comes later in one."""
        # A decorator above ours has wrapped the function since, and must not be passed over.
        outer = getattr(inspect.getmodule(self.run), getattr(self.run, "__name__", ""), None)
        if callable(outer) and inspect.unwrap(outer, stop=lambda inner: inner is self.run) is self.run:
            self.run = outer
        parameters, least = _parameters(self.run), 2 if self.setup else 1
        if not least <= len(parameters) <= least + (self.kind == "queue"):
            wanted = ["ctx", *["payload"] * (self.kind == "queue"), *["state"] * bool(self.setup)]
            raise TypeError(f"the work {self.name!r} must take ({', '.join(wanted)})")
        if len(parameters) > least:
            self.read_payload = _reader(f"the payload of {self.name!r}", self.run, parameters[1])
        if self.setup and (settings := _parameters(self.setup)):
            self.read_settings = _reader(f"the settings of {self.name!r}", self.setup, settings[0])

    def describe(self) -> dict[str, object]:
        return {"name": self.name, "kind": self.kind, "template": self.template, "options": self.options}


DEFINED: list[Definition] = []
AROUND: list[Callable[[Any], AbstractContextManager[None]]] = []


def around(function: F) -> F:
    """Wraps every run of this process: a plain `def` that takes the context, and has one `yield` where the work runs.

    It may fail a run or change its error, and cannot make a success of one that has failed.
    """
    if AROUND or not inspect.isgeneratorfunction(function):
        raise TypeError("@around goes on one plain `def` of a program, which has a `yield` where the work runs")
    AROUND.append(contextmanager(function))
    return function


@contextmanager
def surrounded(context: object) -> Iterator[None]:
    failure: BaseException | None = None
    with AROUND[0](context) if AROUND else nullcontext():
        try:
            yield
        except BaseException as error:
            failure = error
            raise
    if failure:
        raise failure


def _define(kind: str, function: F | None, has_work: Function | None, options: Mapping[str, Any]) -> Any:
    def define(function: F) -> F:
        if not callable(function):
            raise TypeError(f"give a work's name as a keyword, as in name={function!r}")
        DEFINED.append(Definition(kind, function, has_work, options))
        return function

    return define if function is None else define(function)


@overload
def work(function: F, /) -> F: ...
@overload
def work(**options: Unpack[WorkOptions]) -> Callable[[F], F]: ...
def work(function: Any = None, /, **options: Any) -> Any:
    """A queue work: `(ctx)` or `(ctx, payload)`, as `def` or `async def`. What it returns is the job's result.

    A payload that does not fit its annotation fails the attempt.
    """
    return _define("queue", function, None, options)


def polled(*, has_work: Function, **options: Unpack[WorkOptions]) -> Callable[[F], F]:
    """A work that runs whenever `has_work`, which takes the same parameters, gives true."""
    return typing.cast(Callable[[F], F], _define("work", None, has_work, options))


@overload
def one_time(function: F, /) -> F: ...
@overload
def one_time(**options: Unpack[WorkOptions]) -> Callable[[F], F]: ...
def one_time(function: Any = None, /, **options: Any) -> Any:
    """A work that runs once as the host starts, before any other kind."""
    return _define("one-time", function, None, options)
