"""The decorators, which leave a function as it is and note how to run it."""

import functools
import inspect
import typing
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, Concatenate, Protocol, Required, TypedDict, TypeVar, Unpack, overload

from ._annotations import Reader, item_in, reader_in
from ._handles import CHUNKED, NAMES, PAYLOAD_READERS, Parameters, Work
from ._hints import signature
from ._job import Duration, keywords

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)
C = TypeVar("C")
P = TypeVar("P")
R = TypeVar("R")
S = TypeVar("S")


class WorkOptions(TypedDict, total=False):
    """All but the first three mean what they do in `workrole.toml`, which overrides them."""

    name: str
    """By default the function's."""
    setup: Function | None
    """Runs once in each process, with the work's settings if it has a parameter. The work's last parameter gets what
    it returns, and works with the same `setup` and settings share that."""
    template: bool
    """It does not run itself; the configuration makes works from it."""
    priority: int
    """Of the works that are ready, the highest runs first."""
    concurrency: int
    """The most runs at once on one host."""
    global_concurrency: int
    """The most runs at once on all hosts."""
    rate: str
    """The most starts in a period on all hosts, like "100/min"."""
    group_concurrency: int
    """The most runs of one group at once."""
    group_rate: str
    """The most starts of one group in a period."""
    ordered: bool
    """A group's jobs run one at a time, as they were enqueued."""
    timeout: Duration
    """How long one run may take."""
    attempts: int
    """How often a job may fail before it is dead."""
    backoff: Duration
    """The delay after the first failure, which then doubles."""
    poll: Duration
    """How long a no from `has_work` is remembered."""
    compensate: str
    """A queue that gets a `DeadJob` for each job that is dead or has expired."""
    schedule: str
    """A cron expression like "30 2 * * *", or an interval like "10m"."""
    timezone: str
    """The IANA zone of the cron expression."""
    once_per_store: str
    """A version, for which a one-time work runs once in a store."""


class _AllOptions(WorkOptions, total=False):
    chunk: int
    chunk_wait: Duration


def _parameters(function: Function) -> list[Any]:
    """The annotations of those that are given by position."""
    parameters = signature(function).parameters.values()
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return [Any if it.annotation is it.empty else it.annotation for it in parameters if it.kind in positional]


class Definition:
    def __init__(self, kind: str, run: Function, has_work: Function | None, options: Mapping[str, Any]) -> None:
        self.kind, self.run, self.has_work = kind, run, has_work
        self.takes_jobs = kind in ("queue", "workflow")
        self.options = keywords(options, _AllOptions.__annotations__)
        # The host would only say where its manifest cannot be read, so the types are checked here.
        for option, value in self.options.items():
            wanted = _AllOptions.__annotations__[option]
            if wanted in (int, str, bool) and not isinstance(value, wanted):
                raise TypeError(f"the option {option} must be {wanted.__name__}, not {type(value).__name__}")
        self.name: str = self.options.pop("name", None) or run.__name__
        self.setup: Function | None = self.options.pop("setup", None)
        self.template: bool = self.options.pop("template", False)
        self.takes_chunks = kind == "queue" and "chunk" in self.options
        self.read_payload: Reader | None = None
        self.read_settings: Reader | None = None

    def read_annotations(self) -> None:
        """Only once the modules are whole, since an annotation may name what comes later in one."""
        # A decorator above ours has wrapped the function since, and must not be passed over.
        outer = getattr(inspect.getmodule(self.run), getattr(self.run, "__name__", ""), None)
        if callable(outer) and inspect.unwrap(outer, stop=lambda inner: inner is self.run) is self.run:
            self.run = outer
        wanted = self._wanted_parameters()
        count = len(_parameters(self.run))
        may_omit_payload = self.takes_jobs and not self.takes_chunks
        if count != len(wanted) and not (may_omit_payload and count == len(wanted) - 1):
            raise TypeError(f"the work {self.name!r} must take ({', '.join(wanted)})")
        # Otherwise each attempt would do all its work, such as a bulk insert, and only then fail.
        if self.takes_chunks and signature(self.run).return_annotation in (None, "None"):
            raise TypeError(f"the work {self.name!r} has `chunk`, so it gives a list; return a None for each payload")
        self.read_payload = self.payload_reader()
        if self.setup and (settings := _parameters(self.setup)):
            self.read_settings = reader_in(f"the settings of {self.name!r}", self.setup, settings[0])

    def _wanted_parameters(self) -> list[str]:
        if self.kind == "workflow":
            names = ["flow", "input"]
        elif self.kind == "queue":
            names = ["ctx", "payloads" if self.takes_chunks else "payload"]
        else:
            names = ["ctx"]
        return [*names, "state"] if self.setup else names

    def payload_reader(self) -> Reader | None:
        parameters = _parameters(self.run)
        if len(parameters) <= (2 if self.setup else 1):
            return None
        return self._reader(f"the payload of {self.name!r}", parameters[1])

    def _reader(self, what: str, hint: object) -> Reader:
        """For one job."""
        return reader_in(what, self.run, item_in(what, self.run, hint) if self.takes_chunks else hint)

    @functools.cached_property
    def read_result(self) -> Reader | None:
        """How a caller with the handle reads it. A work needs no annotation of its result that can be read."""
        try:
            return self._reader("the result", signature(self.run).return_annotation)
        except Exception:
            return None

    def describe(self) -> dict[str, object]:
        return {"name": self.name, "kind": self.kind, "template": self.template, "options": self.options}


DEFINED: list[Definition] = []


def _define(kind: str, function: F | None, has_work: Function | None, options: Mapping[str, Any]) -> Any:
    def define(function: F) -> F:
        if not callable(function):
            raise TypeError(f"give a work's name as a keyword, as in name={function!r}")
        definition = Definition(kind, function, has_work, options)
        DEFINED.append(definition)
        if definition.takes_jobs and type(inner := inspect.unwrap(function)).__hash__ is not None:
            NAMES.setdefault(inner, set()).add(definition.name)
            PAYLOAD_READERS[inner] = functools.cache(definition.payload_reader)
            if definition.takes_chunks:
                CHUNKED.add(inner)
        return function

    return define if function is None else define(function)


class _ChunkDecorator(Protocol):
    """Tells a type checker the payload and the result of one job."""

    @overload
    def __call__(
        self, function: Callable[Concatenate[C, list[P], Parameters], Coroutine[Any, Any, Sequence[R | Exception]]], /
    ) -> Work[P, R, Concatenate[C, list[P], Parameters], Coroutine[Any, Any, Sequence[R | Exception]]]: ...
    @overload
    def __call__(
        self, function: Callable[Concatenate[C, list[P], Parameters], Sequence[R | Exception]], /
    ) -> Work[P, R, Concatenate[C, list[P], Parameters], Sequence[R | Exception]]: ...


class _WithSetup(WorkOptions, total=False):
    """It excludes `None`, so that `**options` of any `WorkOptions` does not pass for having a `setup`."""

    setup: Required[Function]  # type: ignore[misc]


class _SetupDecorator(Protocol):
    """The last parameter is what `setup` has given, and no payload."""

    @overload
    def __call__(
        self, function: Callable[Concatenate[C, P, S, Parameters], Coroutine[Any, Any, R]], /
    ) -> Work[P, R, Concatenate[C, P, S, Parameters], Coroutine[Any, Any, R]]: ...
    @overload
    def __call__(
        self, function: Callable[Concatenate[C, P, S, Parameters], R], /
    ) -> Work[P, R, Concatenate[C, P, S, Parameters], R]: ...
    @overload
    def __call__(
        self, function: Callable[[C, S], Coroutine[Any, Any, R]], /
    ) -> Work[None, R, [C, S], Coroutine[Any, Any, R]]: ...
    @overload
    def __call__(self, function: Callable[[C, S], R], /) -> Work[None, R, [C, S], R]: ...


class _Decorator(Protocol):
    """Tells a type checker the payload and the result, of a `def` or an `async def`, with a payload or without."""

    @overload
    def __call__(
        self, function: Callable[Concatenate[C, P, Parameters], Coroutine[Any, Any, R]], /
    ) -> Work[P, R, Concatenate[C, P, Parameters], Coroutine[Any, Any, R]]: ...
    @overload
    def __call__(
        self, function: Callable[Concatenate[C, P, Parameters], R], /
    ) -> Work[P, R, Concatenate[C, P, Parameters], R]: ...
    @overload
    def __call__(
        self, function: Callable[[C], Coroutine[Any, Any, R]], /
    ) -> Work[None, R, [C], Coroutine[Any, Any, R]]: ...
    @overload
    def __call__(self, function: Callable[[C], R], /) -> Work[None, R, [C], R]: ...
    @overload
    def __call__(self, *, chunk: int, chunk_wait: Duration = 0, **options: Unpack[WorkOptions]) -> _ChunkDecorator: ...
    @overload
    def __call__(self, **options: Unpack[_WithSetup]) -> _SetupDecorator: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, **options: Unpack[WorkOptions]) -> "_Decorator": ...


def _typed(decorator: Function) -> _Decorator:
    return decorator


@_typed
def work(function: Any = None, /, **options: Any) -> Any:
    """A queue work: `(ctx)` or `(ctx, payload)`, as `def` or `async def`. What it returns is the job's result.

    A payload that does not fit its annotation fails the attempt.

    With `chunk`, it takes a list of up to that many payloads, once they are ready or the oldest has waited
    `chunk_wait`. It gives a result or an exception for each, in order.
    """
    return _define("queue", function, None, options)


@_typed
def workflow(function: Any = None, /, **options: Any) -> Any:
    """A durable function: `(flow)` or `(flow, input)`. A `def` gets a `Workflow`, and an `async def` an `AsyncWorkflow`.

    It runs again from the top whenever its instance wakes, so all that touches the world belongs inside a step.
    """
    return _define("workflow", function, None, options)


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
