"""The commands that a client, a run and a transaction share, each written once.

A class of commands is generic in what they give, which is a value for code that blocks and a coroutine for code that
awaits. A subclass has one method, `_run`, that takes a command down its road.
"""

from collections.abc import Callable, Coroutine
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar, Unpack, overload

from ._errors import Error
from ._frames import Message
from ._handles import AnyTarget, NoPayload, P, Q, Target, name_of, payload_reader, result_reader
from ._job import Enqueued, Job, JobOptions
from ._payloads import sendable
from ._values import Mismatch

T = TypeVar("T")
GivesEnqueued = TypeVar("GivesEnqueued")
GivesId = TypeVar("GivesId")
GivesBatch = TypeVar("GivesBatch")
GivesNone = TypeVar("GivesNone")
GivesBool = TypeVar("GivesBool")

Coro: TypeAlias = Coroutine[Any, Any, T]


def identity(answer: Any) -> Any:
    return answer


def ignore_answer(answer: object) -> None:
    return None


class Command(NamedTuple, Generic[T]):
    name: str
    fields: Message
    read: Callable[[Any], Any] = identity
    """Makes of the answer what the caller gets."""


def _enqueued(answer: Message) -> Enqueued:
    return Enqueued(answer["id"], answer["created"])


def enqueue(job: Job) -> Command[Any]:
    return Command("enqueue", {"job": job}, _enqueued)


def close_batch(batch: str, then: object, data: object) -> Command[Any]:
    queue = None if then is None else name_of(then)
    read = None if then is None else payload_reader(then)
    # The data arrives inside an `EndedBatch`.
    ended = sendable({"batch": batch, "done": 0, "dead": 0, "cancelled": 0, "data": data}, read)
    return Command("close_batch", {"batch": batch, "then": queue, "data": ended["data"]})


def start_workflow(name: object, key: str, input: object) -> Command[Any]:
    fields = {"name": name_of(name), "key": key, "input": sendable(input, payload_reader(name))}
    return Command("start_workflow", fields, lambda answer: answer["id"])


def send_signal(name: object, key: str, signal: str, data: object) -> Command[Any]:
    return Command(
        "signal", {"name": name_of(name), "key": key, "signal": signal, "data": sendable(data)}, ignore_answer
    )


def typed_result(handle: object) -> Callable[[Any], Any]:
    """It is made before the job is sent, so that an annotation which cannot be read has no effect."""
    read = result_reader(handle) or identity

    def result(value: Any) -> Any:
        try:
            return read(value)
        except Mismatch as mismatch:
            raise Error(f"the result of {name_of(handle)!r} does not fit: {mismatch}") from None

    return result


class Producer(Generic[GivesEnqueued, GivesId, GivesBatch, GivesNone]):
    def _run(self, command: Command[T]) -> T:
        raise NotImplementedError

    @overload
    def enqueue(self, queue: NoPayload[Any], **options: Unpack[JobOptions]) -> GivesEnqueued: ...
    @overload
    def enqueue(self, queue: Target[P, Q, Any], payload: P | Q, **options: Unpack[JobOptions]) -> GivesEnqueued: ...
    def enqueue(self, queue: AnyTarget, payload: object = None, **options: Unpack[JobOptions]) -> GivesEnqueued:
        """Adds a job. With a `key` that an unfinished job has, it gives that one instead."""
        command: Command[GivesEnqueued] = enqueue(Job(queue, payload, **options))
        return self._run(command)

    def close_batch(self, batch: str, then: AnyTarget | None = None, data: object = None) -> GivesBatch:
        """Once all its jobs have ended, the queue `then` gets an `EndedBatch` with their counts and `data`."""
        command: Command[GivesBatch] = close_batch(batch, then, data)
        return self._run(command)

    @overload
    def start_workflow(self, name: NoPayload[Any], key: str) -> GivesId: ...
    @overload
    def start_workflow(self, name: Target[P, Q, Any], key: str, input: P | Q) -> GivesId: ...
    def start_workflow(self, name: AnyTarget, key: str, input: object = None) -> GivesId:
        """Gives the instance's id. Starting a key again changes nothing."""
        command: Command[GivesId] = start_workflow(name, key, input)
        return self._run(command)

    def signal(self, name: AnyTarget, key: str, signal: str, data: object = None) -> GivesNone:
        """The instance keeps it until a wait of that name takes it."""
        command: Command[GivesNone] = send_signal(name, key, signal, data)
        return self._run(command)
