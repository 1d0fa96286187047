"""The real engine, in a `workrole pipe --test` child. The works run in the test's own process."""

import contextvars
import importlib
import inspect
import sys
import threading
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, Self, Unpack, overload

from .._child import Child
from .._client import Client, escaped
from .._commands import identity, typed_result
from .._context import state_write, stored_state
from .._errors import Error
from .._frames import Message, framed
from .._handles import AnyTarget, NoPayload, P, Q, R, Target, name_of
from .._job import Duration, JobOptions, duration_text
from .._link import Link
from .._own_store import TEST_STORES
from .._pipe import Pipe
from .._runner import Runner
from .._work import DEFINED, Definition

Code = ModuleType | str | Callable[..., Any]


def _modules_in_reach(module: ModuleType) -> set[str]:
    """It, and those with works that it imports. A host would serve the same, and no works of other tests."""
    with_works = {getattr(it.run, "__module__", "") for it in DEFINED}
    reached, pending = {module.__name__}, [module]
    while pending:
        for value in list(vars(pending.pop()).values()):
            # By `type`, since a lazy object may do anything when it is asked for its class.
            if issubclass(type(value), ModuleType):
                found = {it for it in with_works if f"{it}.".startswith(f"{value.__name__}.")}
            elif issubclass(type(value), type | type(_modules_in_reach)):
                found = with_works & {value.__module__}
            else:
                continue
            pending += [sys.modules[name] for name in found - reached if name in sys.modules]
            reached |= found
    return reached


def _definitions(given: Sequence[Code]) -> list[Definition]:
    by_name = {} if given else {it.name: it for it in DEFINED}
    for code in given:
        if callable(code):
            found = [it for it in DEFINED if inspect.unwrap(it.run) is inspect.unwrap(code)]
        else:
            modules = _modules_in_reach(importlib.import_module(code) if isinstance(code, str) else code)
            found = [it for it in DEFINED if getattr(it.run, "__module__", "") in modules]
        if not found:
            raise TypeError(f"{code!r} has no works; mark a function with @work or @workflow")
        by_name |= {it.name: it for it in found}
    for definition in by_name.values():
        definition.read_annotations()
    return list(by_name.values())


class _OneChild(Pipe):
    """Another child would have neither the store nor the works."""

    def child(self) -> Child:
        if self._child and not self._child.is_usable():
            raise Error("this TestHost has ended", "unavailable")
        return super().child()


class TestHost:
    """A host with a store of its own in memory. Works run only inside `run_until_idle`, and the methods that say so.

    It takes modules, their names, and single works; with none, it serves all that have been imported. A later work
    replaces an earlier one of its name, which is how to give a double. `config` is the text of a `workrole.toml`.

    `store` is the URL of a new PostgreSQL database, for code that enqueues or saves a step in its own transaction.
    `plugins` names the `[plugin.NAME]` programs of `config` to start, for works in another language.
    """

    __test__ = False  # For pytest, which goes by the name.

    def __init__(self, *modules: Code, config: str = "", store: str | None = None, plugins: Sequence[str] = ()) -> None:
        names = [plugins] if isinstance(plugins, str) else list(plugins)
        self._open(_definitions(modules), {"config": config, "store": store, "plugins": names})

    def _open(self, definitions: list[Definition], options: Message) -> None:
        self._readers: dict[int, Callable[[Any], Any]] = {}
        self._serving: threading.Thread | None = None
        self.client = Client()
        """For all the rest: batches, schedules, limits, cancelling and retrying."""
        self.client._transport = pipe = _OneChild(["--test"])
        # A queue with no work is usual here.
        self.client._warns = False
        child = pipe.child()
        child.send(framed({"test": options}))
        notice = child.notices.get()
        if address := notice.get("connect"):
            link = Link(address["port"], address["key"])
            TEST_STORES[link] = pipe
            runner = Runner(link, definitions, on_hello=lambda level: None)
            self._serving = threading.Thread(target=contextvars.Context().run, args=[_serve, runner], daemon=True)
            self._serving.start()
            notice = child.notices.get()
        if "ready" not in notice:
            self.close()
            raise child.error()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the host and forgets its store, as the end of a `with` does."""
        self.client.close()
        if self._serving:
            self._serving.join()

    @overload
    def enqueue(self, queue: NoPayload[Any], **options: Unpack[JobOptions]) -> int: ...
    @overload
    def enqueue(self, queue: Target[P, Q, Any], payload: P | Q, **options: Unpack[JobOptions]) -> int: ...
    def enqueue(self, queue: AnyTarget, payload: object = None, **options: Unpack[JobOptions]) -> int:
        """Adds a job and gives its id. Nothing runs yet."""
        id = self.client.enqueue(queue, payload, **options).id
        self._readers[id] = lambda result: typed_result(queue)(result)
        return id

    def run_until_idle(self) -> None:
        """Runs all that is due, and all that this makes due."""
        self.client.request("POST", "test/run-until-idle", {})

    def advance(self, by: Duration) -> None:
        """Lets time pass, and runs until idle at each retry, timer and tick on the way."""
        self.client.request("POST", "test/advance", {"by": duration_text(by)})

    def result(self, id: int) -> Any:
        """Of a job that is done, with its type if a handle has enqueued it. Otherwise an `Error` says why not."""
        return self._readers.get(id, identity)(self.client.request("GET", f"test/jobs/{id:d}/result")["result"])

    @overload
    def call(self, queue: NoPayload[R], **options: Unpack[JobOptions]) -> R: ...
    @overload
    def call(self, queue: Target[P, Q, R], payload: P | Q, **options: Unpack[JobOptions]) -> R: ...
    def call(self, queue: AnyTarget, payload: object = None, **options: Unpack[JobOptions]) -> Any:
        """Enqueues a job, runs until idle, and gives its result."""
        id = self.enqueue(queue, payload, **options)
        self.run_until_idle()
        return self.result(id)

    def emitted(self, id: int) -> list[Any]:
        """The JSON of each value that a job or an instance has emitted so far, in all its attempts."""
        return list(self.client.request("GET", f"test/jobs/{id:d}/emitted"))

    def enqueued(self, queue: AnyTarget) -> list[Any]:
        """The JSON of each payload that the queue has had, oldest first. The queue needs no work."""
        return list(self.client.request("GET", f"test/queues/{escaped(name_of(queue))}/enqueued"))

    @overload
    def start(self, name: NoPayload[Any], key: str) -> dict[str, Any]: ...
    @overload
    def start(self, name: Target[P, Q, Any], key: str, input: P | Q) -> dict[str, Any]: ...
    def start(self, name: AnyTarget, key: str, input: object = None) -> dict[str, Any]:
        """Starts an instance, runs until idle, and gives the instance as it then stands."""
        self.client.start_workflow(name, key, input)
        self.run_until_idle()
        return self.workflow(name, key)

    def signal(self, name: AnyTarget, key: str, signal: str, data: object = None) -> dict[str, Any]:
        """Signals an instance, runs until idle, and gives the instance as it then stands."""
        route = f"workflows/{escaped(name_of(name))}/{escaped(key)}/signal"
        self.client.request("POST", route, {"signal": signal, "data": data, "wait": "0s"})
        self.run_until_idle()
        return self.workflow(name, key)

    def workflow(self, name: AnyTarget, key: str) -> dict[str, Any]:
        """An instance, with its `state`, `result`, `error` and `history`."""
        return self.client.workflow(name, key)

    def state(self, key: str) -> Any:
        """The value of a record, or `None`."""
        return stored_state(self.client.request("POST", "test/read-state", {"key": key})).value

    def write_state(self, key: str, value: object) -> None:
        """Sets a record, for the works to find."""
        self.client.request("POST", "test/write-state", state_write(key, value, None))


def _serve(runner: Runner) -> None:
    runner.serve()
    runner.clean_up()
