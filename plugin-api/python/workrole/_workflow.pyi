# Python's types cannot say "the same methods, to be awaited", so each stands in both classes.

from collections.abc import Awaitable, Callable, Iterable, Iterator
from datetime import datetime
from typing import Any, Generic, Literal, NoReturn, Protocol, TypeAlias, TypedDict, TypeVar, Unpack, overload

from typing_extensions import TypeForm

from ._context import AsyncContext, BaseContext, Context
from ._handles import Handle, NoPayload, P, Q, R, Target
from ._job import Duration, Job, JobOptions, OnTimeout
from ._records import EndedBatch, Notice

_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)
_U = TypeVar("_U")
_V = TypeVar("_V")
_Branch: TypeAlias = Callable[[Workflow], _T]
_AsyncBranch: TypeAlias = Callable[[AsyncWorkflow], Awaitable[_T]]

class _List(Protocol[_T_co]):
    """Which no tuple is, so that mypy has one overload to go by."""

    def __iter__(self) -> Iterator[_T_co]: ...
    def clear(self) -> None: ...

class _Renamed(TypedDict, total=False):
    was: str | None
    """The name that it had before."""

class _Timed(_Renamed, Generic[_T], total=False):
    compensate: Callable[[_T], Job] | None
    timeout: Duration | None
    deadline: Duration | None
    """When a wait that reminds terminates."""
    reminder: Job | None

class _Wait(_Timed[_T], total=False):
    on_timeout: Literal["terminate", "remind"]

class _WaitOrNone(_Timed[_T]):
    on_timeout: OnTimeout
    """With "continue", the wait gives `None` at its timeout."""

class _Detached(TypedDict, total=False):
    detached: bool

class _Call(_Wait[_T], JobOptions): ...
class _CallOrNone(_WaitOrNone[_T], JobOptions): ...
class _Child(_Wait[_T], _Detached): ...
class _ChildOrNone(_WaitOrNone[_T], _Detached): ...
class _Enqueue(_Renamed, JobOptions): ...

class _Shared:
    key: str
    """The business key that the instance was started with."""
    def __init__(self, context: BaseContext, *, is_async: bool) -> None: ...
    def notify(self, queue: str | Handle[Notice, Notice, Any], to: str) -> None:
        """From here on, the queue gets a `Notice` for each step, reminder, timeout and ending."""

class Workflow(_Shared):
    """One instance, as a `def` sees it. The function runs again from the top whenever the instance wakes, and each
    finished call then gives what it has saved. A name that is reached again, as in a loop, is a new step, and `was` is
    the name that a call has had before."""
    @property
    def context(self) -> Context:
        """For use inside a step: state, cancellation and progress."""
    def step(
        self,
        name: str,
        function: Callable[[], _T],
        *,
        compensate: Callable[[_T], Job] | None = None,
        transaction: object = None,
        was: str | None = None,
    ) -> _T:
        """Runs the function and saves its result. An error is retried, and the last raises `StepFailed`.

        `compensate` makes of the result the job that undoes it. With the connection of an open `transaction` on the store's
        database, the step is saved in that.
        """
    def sleep(self, name: str, duration: Duration, *, was: str | None = None) -> None:
        """Waits, with no slot. The timer is fixed when the wait first starts."""
    def sleep_until(self, name: str, time: datetime, *, was: str | None = None) -> None:
        """Waits until a time, which needs its zone."""
    @overload
    def signal(self, name: str, type: TypeForm[R] = ..., **options: Unpack[_Wait[R]]) -> R:
        """Waits for a signal, and gives its data. One that does not fit `type` is rejected, and the wait goes on.

        After a `timeout`, `on_timeout` decides: "terminate" ends the instance, "continue" gives `None`, and "remind"
        enqueues the `reminder` and waits on, until the `deadline`. `compensate` is as for a step.
        """
    @overload
    def signal(self, name: str, type: TypeForm[R] = ..., **options: Unpack[_WaitOrNone[R]]) -> R | None: ...
    @overload
    def call(self, name: str, queue: NoPayload[R], **options: Unpack[_Call[R]]) -> R: ...
    @overload
    def call(self, name: str, queue: NoPayload[R], **options: Unpack[_CallOrNone[R]]) -> R | None: ...
    @overload
    def call(self, name: str, queue: Target[P, Q, R], payload: P | Q, **options: Unpack[_Call[R]]) -> R:
        """Enqueues a job, and gives its result. If it ends up dead, this raises `StepFailed`.

        It takes the options of `signal`, and the `JobOptions`.
        """
    @overload
    def call(
        self, name: str, queue: Target[P, Q, R], payload: P | Q, **options: Unpack[_CallOrNone[R]]
    ) -> R | None: ...
    @overload
    def child(self, name: str, workflow: NoPayload[R], key: str, **options: Unpack[_Child[R]]) -> R: ...
    @overload
    def child(self, name: str, workflow: NoPayload[R], key: str, **options: Unpack[_ChildOrNone[R]]) -> R | None: ...
    @overload
    def child(self, name: str, workflow: Target[P, Q, R], key: str, input: P | Q, **options: Unpack[_Child[R]]) -> R:
        """Starts an instance, and gives its result. Unless it is `detached`, it ends with this wait.

        It takes the options of `signal` too.
        """
    @overload
    def child(
        self, name: str, workflow: Target[P, Q, R], key: str, input: P | Q, **options: Unpack[_ChildOrNone[R]]
    ) -> R | None: ...
    @overload
    def enqueue(self, name: str, queue: NoPayload[Any], **options: Unpack[_Enqueue]) -> None: ...
    @overload
    def enqueue(self, name: str, queue: Target[P, Q, Any], payload: P | Q, **options: Unpack[_Enqueue]) -> None:
        """Enqueues a job exactly once, and goes on."""
    def batch(
        self, name: str, jobs: Iterable[Job], *, fail_fast: bool = False, was: str | None = None
    ) -> EndedBatch[None]:
        """Runs any number of jobs as one step. With `fail_fast`, the first dead one fails it and cancels the rest."""
    @overload
    def all(self, name: str, branches: tuple[_Branch[_T], _Branch[_U]], *, was: str | None = None) -> tuple[_T, _U]: ...
    @overload
    def all(
        self, name: str, branches: tuple[_Branch[_T], _Branch[_U], _Branch[_V]], *, was: str | None = None
    ) -> tuple[_T, _U, _V]: ...
    @overload
    def all(self, name: str, branches: _List[_Branch[_T]], *, was: str | None = None) -> list[_T]:
        """Runs the branches side by side, and gives their results, or raises the error of the first that has one."""
    @overload
    def first(self, name: str, branches: tuple[_Branch[_T], ...], *, was: str | None = None) -> tuple[int, _T]: ...
    @overload
    def first(self, name: str, branches: Iterable[_Branch[_T]], *, was: str | None = None) -> tuple[int, _T]:
        """Gives the index and the result of the branch that ends first, and cancels the others."""
    def emit(self, value: object) -> None:
        """Appends a value to the instance's stream, for its followers. It is no step, and a replay emits nothing again."""
    def patched(self, name: str) -> bool:
        """False for an instance that had passed this place before the code changed, and true for all others."""
    def restart(self, input: object = None) -> NoReturn:
        """Goes on from the top, with this input and an empty history."""

class AsyncWorkflow(_Shared):
    """What an `async def` gets: the calls of `Workflow`, to be awaited."""
    @property
    def context(self) -> AsyncContext: ...
    @overload
    async def step(
        self,
        name: str,
        function: Callable[[], Awaitable[_T]],
        *,
        compensate: Callable[[_T], Job] | None = None,
        transaction: object = None,
        was: str | None = None,
    ) -> _T: ...
    @overload
    async def step(
        self,
        name: str,
        function: Callable[[], _T],
        *,
        compensate: Callable[[_T], Job] | None = None,
        transaction: object = None,
        was: str | None = None,
    ) -> _T: ...
    async def sleep(self, name: str, duration: Duration, *, was: str | None = None) -> None: ...
    async def sleep_until(self, name: str, time: datetime, *, was: str | None = None) -> None: ...
    @overload
    async def signal(self, name: str, type: TypeForm[R] = ..., **options: Unpack[_Wait[R]]) -> R: ...
    @overload
    async def signal(self, name: str, type: TypeForm[R] = ..., **options: Unpack[_WaitOrNone[R]]) -> R | None: ...
    @overload
    async def call(self, name: str, queue: NoPayload[R], **options: Unpack[_Call[R]]) -> R: ...
    @overload
    async def call(self, name: str, queue: NoPayload[R], **options: Unpack[_CallOrNone[R]]) -> R | None: ...
    @overload
    async def call(self, name: str, queue: Target[P, Q, R], payload: P | Q, **options: Unpack[_Call[R]]) -> R: ...
    @overload
    async def call(
        self, name: str, queue: Target[P, Q, R], payload: P | Q, **options: Unpack[_CallOrNone[R]]
    ) -> R | None: ...
    @overload
    async def child(self, name: str, workflow: NoPayload[R], key: str, **options: Unpack[_Child[R]]) -> R: ...
    @overload
    async def child(
        self, name: str, workflow: NoPayload[R], key: str, **options: Unpack[_ChildOrNone[R]]
    ) -> R | None: ...
    @overload
    async def child(
        self, name: str, workflow: Target[P, Q, R], key: str, input: P | Q, **options: Unpack[_Child[R]]
    ) -> R: ...
    @overload
    async def child(
        self, name: str, workflow: Target[P, Q, R], key: str, input: P | Q, **options: Unpack[_ChildOrNone[R]]
    ) -> R | None: ...
    @overload
    async def enqueue(self, name: str, queue: NoPayload[Any], **options: Unpack[_Enqueue]) -> None: ...
    @overload
    async def enqueue(
        self, name: str, queue: Target[P, Q, Any], payload: P | Q, **options: Unpack[_Enqueue]
    ) -> None: ...
    async def batch(
        self, name: str, jobs: Iterable[Job], *, fail_fast: bool = False, was: str | None = None
    ) -> EndedBatch[None]: ...
    @overload
    async def all(
        self, name: str, branches: tuple[_AsyncBranch[_T], _AsyncBranch[_U]], *, was: str | None = None
    ) -> tuple[_T, _U]: ...
    @overload
    async def all(
        self,
        name: str,
        branches: tuple[_AsyncBranch[_T], _AsyncBranch[_U], _AsyncBranch[_V]],
        *,
        was: str | None = None,
    ) -> tuple[_T, _U, _V]: ...
    @overload
    async def all(self, name: str, branches: _List[_AsyncBranch[_T]], *, was: str | None = None) -> list[_T]: ...
    @overload
    async def first(
        self, name: str, branches: tuple[_AsyncBranch[_T], ...], *, was: str | None = None
    ) -> tuple[int, _T]: ...
    @overload
    async def first(
        self, name: str, branches: Iterable[_AsyncBranch[_T]], *, was: str | None = None
    ) -> tuple[int, _T]: ...
    async def emit(self, value: object) -> None: ...
    async def patched(self, name: str) -> bool: ...
    async def restart(self, input: object = None) -> NoReturn: ...
