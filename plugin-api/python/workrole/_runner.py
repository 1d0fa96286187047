"""The plugin's end of the protocol. One thread reads, so that a work which blocks keeps no other from its cancel."""

import asyncio
import contextvars
import inspect
import json
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

from ._calling import PreparedWork, call_in_arounds, call_in_arounds_async, replay, setup_arguments
from ._context import CURRENT, AsyncContext, BaseContext, Context
from ._django import with_django_cleanup, with_django_cleanup_async
from ._errors import StepFailed
from ._flow import SUSPENDED
from ._frames import Message, truncated
from ._hooks import AROUND, ON_FAILURE, Listeners
from ._leftovers import OWNER, Leftovers
from ._link import Link
from ._outcomes import failed_end, failed_step, refuse_coroutine, written_result
from ._stalls import TICK, Stalls
from ._threads import THREADS, LoopThreads
from ._values import as_json, dumps
from ._work import Definition, Function


class Run:
    __slots__ = ("context", "leftovers", "stalled_before", "stalls")

    def __init__(self, context: BaseContext, stalls: Stalls, leftovers: Leftovers | None) -> None:
        self.context = context
        # Of the event loop or of the threads, whichever it needs.
        self.stalls = stalls
        self.stalled_before = stalls.total()
        # A constructor has none, since what it starts is the process's.
        self.leftovers = leftovers


def _returned(context: BaseContext, result: object, is_probe: bool) -> Message:
    if context._journal:
        context._journal.conclude()
    if result is SUSPENDED:
        return {"how": "suspended"}
    if context._chunk and not context.cancelled:
        return {"how": "done", "outcomes": context._chunk.successes(result, context._read_result)}
    return {"how": "done", "result": bool(result) if is_probe else result}


_LEVEL = 3
_LEVEL_OF_WORKFLOWS = 4
_LEVEL_OF_CHUNKS = 5


def _level_of(definition: Definition) -> int:
    """The oldest protocol in which a host can run it."""
    if definition.takes_chunks:
        return _LEVEL_OF_CHUNKS
    return _LEVEL_OF_WORKFLOWS if definition.kind == "workflow" else _LEVEL


class Runner:
    def __init__(self, link: Link, definitions: list[Definition], on_hello: Callable[[str], None]) -> None:
        self._link, self._definitions, self._on_hello = link, definitions, on_hello
        self._by_name = {definition.name: definition for definition in definitions}
        self._works: dict[int, PreparedWork] = {}
        self._runs: dict[int, Run] = {}
        # The runs that have ended, each with the test of whether something that it started goes on.
        self._lingering: dict[int, Callable[[], bool]] = {}
        self._loop_stalls, self._thread_stalls = Stalls(), Stalls()
        self._states: dict[tuple[Function, str], object] = {}
        self._building: dict[Function, threading.Lock] = {}
        self._loop = asyncio.new_event_loop()
        self._listeners = Listeners(self._loop)
        self._has_hung_up = False
        self._starting: list[Any] = []
        self._tasks: set[asyncio.Task[None]] = set()

    def serve(self) -> None:
        """Until the host hangs up."""
        threading.Thread(target=self._listen, name="workrole-reader", daemon=True).start()
        threading.Thread(target=self._tick, name="workrole-clock", daemon=True).start()
        asyncio.set_event_loop(self._loop)
        self._tick_loop()
        self._loop.run_forever()

    def clean_up(self) -> None:
        """For a process that goes on after `serve`."""
        for task in (tasks := asyncio.all_tasks(self._loop)):
            task.cancel()
        if tasks:
            self._loop.run_until_complete(asyncio.wait(tasks, timeout=2))
        self._loop.close()

    def _tick(self) -> None:
        while not self._has_hung_up:
            time.sleep(TICK)
            self._thread_stalls.tick()
            self._link.send_all_progress()
            for run, is_running in self._lingering.copy().items():
                if not is_running():
                    del self._lingering[run]
                    self._link.send({"settled": {"id": run}})

    def _tick_loop(self) -> None:
        self._loop_stalls.tick()
        self._loop.call_later(TICK, self._tick_loop)

    def _listen(self) -> None:
        try:
            for messages in self._link.read():
                for message in self._decoded(messages):
                    self._receive(message)
                if self._starting:
                    self._loop.call_soon_threadsafe(self._create_tasks, self._starting)
                    self._starting = []
        except BaseException:
            traceback.print_exc()
        self._has_hung_up = True
        self._link.close()
        for run in list(self._runs.values()):
            run.context._cancel()
        sys.stdout.flush()
        # So that `atexit` runs. The host ends a process that lingers.
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _decoded(self, messages: list[bytes]) -> list[Message]:
        try:
            # One call for all costs far less than one for each.
            return list(json.loads(b"[%b]" % b",".join(messages)))
        except ValueError as error:
            if len(messages) > 1:
                return [decoded for message in messages for decoded in self._decoded([message])]
            # Python reads no integer of over 4,300 digits.
            if not (found := re.match(rb'\{"(run|answer)":\{"\w+":(\d+)', messages[0])):
                raise
            if found[1] == b"answer":
                self._link.answered(int(found[2]), {"Err": {"message": str(error)}})
            else:
                # For a job that has its run to itself, this is a failure.
                self._link.send({"end": {"id": int(found[2]), "how": "split", "error": str(error)}})
            return []

    def _receive(self, message: Message) -> None:
        [(kind, body)] = message.items()
        if kind == "answer":
            self._link.answered(body["ask"], body["answer"])
        elif kind in ("run", "has_work"):
            self._start(body, is_probe=kind == "has_work")
        elif kind == "cancel" and (running := self._runs.get(body["id"])):
            self._cancel(body["id"], running)
        elif kind in ("check", "prepare"):
            context = Context(self._link, body.get("name", body["uses"]), body)
            run = self._runs[body["id"]] = Run(context, self._thread_stalls, None)
            construct = partial(self._construct, body, kind == "check")
            THREADS.add(partial(contextvars.Context().run, self._run, run, construct))
        elif kind == "failure":
            THREADS.add(partial(contextvars.Context().run, self._notify_of_failure, body))
        elif kind == "hello":
            self._on_hello(body["log"])
            self._loop.set_default_executor(LoopThreads(body["slots"]))
            works = as_json([it.describe() for it in self._definitions])
            level = max(map(_level_of, self._definitions), default=_LEVEL)
            self._link.send({"manifest": {"needs": level, "works": works, "on_failure": bool(ON_FAILURE)}})

    def _notify_of_failure(self, info: Message) -> None:
        with_django_cleanup(partial(self._listeners.notify, info))
        self._link.send({"heard": {"id": info["id"]}})

    def _cancel(self, number: int, run: Run) -> None:
        stalled = max(0, round((run.stalls.total() - run.stalled_before) * 1000))
        self._link.send({"cancelling": {"id": number, "stalled": stalled}})
        run.context._cancel()

    def _construct(self, info: Message, only_check: bool) -> None:
        definition = self._by_name[info["uses"]]
        arguments = setup_arguments(definition, info["settings"])
        if only_check:
            return
        state = (self._state(definition.setup, info["settings"], arguments),) if definition.setup else ()
        self._works[info["work"]] = PreparedWork(
            info["name"], definition, inspect.iscoroutinefunction(definition.run), state
        )

    def _state(self, setup: Function, settings: object, arguments: tuple[object, ...]) -> object:
        """Works with the same `setup` and settings share it."""
        key = (setup, dumps(settings))
        with self._building.setdefault(setup, threading.Lock()):
            if key not in self._states:
                state = setup(*arguments)
                if inspect.iscoroutine(state):
                    state = asyncio.run_coroutine_threadsafe(state, self._loop).result()
                self._states[key] = state
            return self._states[key]

    def _start(self, run: Message, is_probe: bool) -> None:
        if not (work := self._works.get(run["work"])):
            self._link.send({"end": {"id": run["id"], "how": "unavailable", "error": "it is not constructed"}})
            return
        function, is_async = work.definition.run, work.is_async
        if is_probe and (has_work := work.definition.has_work):
            function, is_async = has_work, inspect.iscoroutinefunction(has_work)
        context = (AsyncContext if is_async else Context)(self._link, work.name, run)
        context._read_payload, context._read_result = work.definition.read_payload, work.definition.read_result
        stalls = self._loop_stalls if is_async else self._thread_stalls
        added = self._runs[run["id"]] = Run(context, stalls, Leftovers())

        def call() -> Any:
            if work.definition.kind == "workflow":
                return replay(work, context, run.get("payload"))
            return work.call(function, context, run.get("payload"))

        body: Callable[[], Any] = call
        if AROUND and not is_probe:
            body = partial(call_in_arounds_async if is_async else call_in_arounds, context, call)
        if is_async:
            self._starting.append(self._run_async(added, body, is_probe))
        else:
            THREADS.add(partial(contextvars.Context().run, self._run, added, body, is_probe))

    def _create_tasks(self, coroutines: list[Any]) -> None:
        for task in map(self._loop.create_task, coroutines):
            self._tasks.add(task)
            task.add_done_callback(self._tasks.remove)

    def _run(self, run: Run, call: Callable[[], Any], is_probe: bool = False) -> None:
        context = run.context
        CURRENT.set(context)
        OWNER.set(run.leftovers)
        try:
            result = None if context.cancelled else with_django_cleanup(call)
            refuse_coroutine(result)
            end = _returned(context, result, is_probe)
        except BaseException as error:
            end = self._raised(context, error)
        self._end(run, end)

    async def _run_async(self, run: Run, call: Callable[[], Any], is_probe: bool) -> None:
        context = run.context
        CURRENT.set(context)
        OWNER.set(run.leftovers)
        if task := asyncio.current_task():
            context._on_cancel.add(partial(self._loop.call_soon_threadsafe, task.cancel))
        try:
            result = None if context.cancelled else await with_django_cleanup_async(call)
            end = _returned(context, result, is_probe)
        except BaseException as error:
            end = self._raised(context, error)
        self._end(run, end)

    def _raised(self, context: BaseContext, error: BaseException) -> Message:
        journal = context._journal
        original = journal.raised.get(error.step) if journal and isinstance(error, StepFailed) else None
        self._listeners.remember(context._run_id, original or error)
        for job in context._chunk.fitting if context._chunk else ():
            self._listeners.remember(job["id"], error)
        end = failed_end(error)
        if journal and journal.is_workflow:
            end["step"] = failed_step(error)
        return end

    def _end(self, run: Run, end: Message) -> None:
        context = run.context
        number = context._run_id
        del self._runs[number]
        self._link.send_progress(number)
        if chunk := context._chunk:
            for job in chunk.contexts:
                self._link.send_progress(job._run_id)
            for own, failed in chunk.errors.items():
                self._listeners.remember(own, failed)
            end["outcomes"] = end.get("outcomes", []) + chunk.failures()
        # The retry of a step that has failed waits for the leftovers, as that of a job does.
        has_failed_step = context._journal is not None and context._journal.has_failed_step
        if context.cancelled:
            self._send_failure(run, {"how": "cancelled"})
        elif end["how"] == "done" or (end["how"] == "suspended" and not has_failed_step):
            self._send_success(run, end)
        else:
            self._send_failure(run, end)

    def _send_success(self, run: Run, end: Message) -> None:
        context, chunk = run.context, run.context._chunk
        if context._effects:
            end["effects"] = context._attached()
        elif end["how"] == "done" and not chunk and end["result"] is None:
            self._link.send_done(context._run_id)
            return
        end["id"] = context._run_id
        try:
            end["result"] = written_result(end.get("result"), context._read_result)
            self._link.send({"end": end})
        except Exception as error:
            self._listeners.remember(context._run_id, error)
            how = "split" if chunk and len(chunk.jobs) > 1 else "permanent"
            self._send_failure(run, {"how": how, "error": truncated(f"the outcome cannot be sent: {error}")})

    def _send_failure(self, run: Run, end: Message) -> None:
        """While something that the run has started lingers, the host holds the job's retry back."""
        number = run.context._run_id
        if not (run.leftovers and run.leftovers.any_running(run.context.cancelled)):
            self._link.send({"end": end | {"id": number, "lingers": False}})
            return
        is_running = partial(run.leftovers.any_running, run.context.cancelled)
        self._link.send({"end": end | {"id": number, "lingers": True}})
        self._lingering[number] = is_running
