"""Each of Django's queues is one work, whose payload names the task."""

import builtins
import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple, TypedDict

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.tasks import DEFAULT_TASK_BACKEND_ALIAS, TaskResult, TaskResultStatus
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.base import TaskError
from django.tasks.exceptions import TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils import timezone
from django.utils.json import normalize_json

from .._client import Client
from .._errors import Error
from .._handles import type_reader
from .._job import JobOptions
from .._transaction import Transaction
from .._work import WorkOptions
from ._store import Store, existing_config, is_under_test, store_of
from ._tasks import import_project, task_named

_OWN_OPTIONS = ("store", "test_store", "schema", "database", "modules")
_WORK_OPTIONS = [it for it in WorkOptions.__annotations__ if it not in ("name", "setup", "template")]
_STATUSES = {"running": "RUNNING", "done": "SUCCESSFUL", "dead": "FAILED", "cancelled": "FAILED"}

QUEUES_IN_USE: set[tuple[str, str]] = set()
"""The backend and the queue of each task that has been defined."""


class Call(TypedDict):
    task: str
    queue_name: str
    args: list[Any]
    kwargs: dict[str, Any]
    priority: int
    run_after: datetime | None
    enqueued_at: datetime


class _Uncommitted(NamedTuple):
    """The result of a job that no other connection sees yet. It is kept as an `on_commit` hook, which Django drops at
    the commit or at a rollback."""

    result: Any

    def __call__(self) -> None:
        pass


# Django makes a backend for each thread, and they all share one child process.
@functools.cache
def _client(store: Store) -> Client:
    return Client(store.location, schema=store.schema, config=existing_config())


class Backend(BaseTaskBackend):  # type: ignore[misc]
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: Mapping[str, Any]) -> None:
        super().__init__(alias, params)
        for name in self.options:
            if name not in (known := [*_OWN_OPTIONS, *_WORK_OPTIONS]):
                raise ImproperlyConfigured(f"TASKS[{alias!r}] has the unknown option {name!r}; use {', '.join(known)}")
        self._stores: dict[object, Store] = {}
        self._existing: set[Store] = set()

    def store(self) -> Store:
        # Django's test runner renames the databases.
        names = (is_under_test(), *(it["NAME"] for it in connections.settings.values()))
        if names not in self._stores:
            self._stores[names] = store_of(self.options)
        return self._stores[names]

    def work_name(self, queue_name: str) -> str:
        return queue_name if self.alias == DEFAULT_TASK_BACKEND_ALIAS else f"{self.alias}.{queue_name}"

    def work_options(self) -> dict[str, Any]:
        """Django's tasks are not written to be repeated, so one that raises is retried only if the options say so."""
        return {"attempts": 1} | {name: value for name, value in self.options.items() if name not in _OWN_OPTIONS}

    def import_tasks(self) -> None:
        import_project(tuple(self.options.get("modules", ())))

    def validate_task(self, task: Any) -> None:
        super().validate_task(task)
        QUEUES_IN_USE.add((self.alias, task.queue_name))

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.validate_task(task)
        call = Call(
            task=task.module_path,
            queue_name=task.queue_name,
            args=normalize_json(args),
            kwargs=normalize_json(kwargs),
            priority=int(task.priority),
            run_after=task.run_after and _aware(task.run_after),
            enqueued_at=_aware(timezone.now()),
        )
        options = JobOptions(priority=call["priority"])
        if call["run_after"]:
            options["at"] = call["run_after"]
        id = self._producer().enqueue(self.work_name(task.queue_name), call, **options).id
        result = self.result_of(task, id, call)
        if (connection := self._connection()) and connection.in_atomic_block:
            connection.on_commit(_Uncommitted(result))
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        for _, hook, _ in getattr(self._connection(), "run_on_commit", ()):
            if isinstance(hook, _Uncommitted) and hook.result.id == str(result_id):
                return replace(hook.result)
        if not (re.fullmatch(r"[0-9]{1,18}", str(result_id)) and (job := self._job(int(result_id)))):
            raise TaskResultDoesNotExist(result_id)
        try:
            call = type_reader(Call)(job["payload"])
        except ValueError:
            raise TaskResultDoesNotExist(result_id) from None
        self.import_tasks()
        if job["queue"] != self.work_name(call["queue_name"]) or not (task := task_named(call["task"])):
            raise TaskResultDoesNotExist(result_id)
        started = _time(job["started_at"])
        errors = [it["error"] for it in job["errors"]]
        if not errors and job["state"] in ("dead", "cancelled"):
            errors = [job["error"] or "it was cancelled"]
        result = self.result_of(
            self.as_enqueued(task, call),
            job["id"],
            call,
            status=TaskResultStatus(_STATUSES.get(job["state"], "READY")),
            started_at=started,
            last_attempted_at=started,
            finished_at=_time(job["finished_at"]),
            errors=[TaskError(exception_class_path=_class_path(it), traceback=it) for it in errors],
            worker_ids=["workrole"] * (job["attempts"] + (job["state"] == "running")),
        )
        object.__setattr__(result, "_return_value", job["result"])
        return result

    def as_enqueued(self, task: Any, call: Call) -> Any:
        run_after = call["run_after"] and _local(call["run_after"])
        return replace(
            task, backend=self.alias, queue_name=call["queue_name"], priority=call["priority"], run_after=run_after
        )

    def result_of(self, task: Any, id: int | None, call: Call, **later: Any) -> Any:
        times = dict.fromkeys(["started_at", "last_attempted_at", "finished_at"])
        return TaskResult(
            task=task,
            id=str(id),
            enqueued_at=_local(call["enqueued_at"]),
            args=call["args"],
            kwargs=call["kwargs"],
            backend=self.alias,
            **{"status": TaskResultStatus.READY, "errors": [], "worker_ids": []} | times | later,
        )

    def _connection(self) -> Any:
        """Django's own to the store's database, if it has one."""
        database = self.store().database
        return connections[database] if database else None

    def _producer(self) -> Client | Transaction:
        store, connection = self.store(), self._connection()
        if not connection:
            return _client(store)
        schema = store.schema or "workrole"
        if store not in self._existing:
            with connection.cursor() as cursor:
                cursor.execute("SELECT FROM pg_namespace WHERE nspname = %s", [schema])
                is_there = cursor.rowcount > 0
            if not is_there:
                # Opening a store creates it.
                with Client(store.location, schema=schema, config=existing_config()) as client:
                    client.request("GET", "limits")
            self._existing.add(store)
        return Transaction(connection, schema=schema, config=existing_config())

    def _job(self, id: int) -> dict[str, Any] | None:
        try:
            return _client(self.store()).job(id)
        except Error as error:
            if error.code == "not_found":
                return None
            raise


def _aware(time: datetime) -> datetime:
    return time if timezone.is_aware(time) else time.replace(tzinfo=timezone.get_default_timezone())


def _local(time: datetime) -> Any:
    return time if settings.USE_TZ else timezone.make_naive(time, timezone.get_default_timezone())


def _time(text: str | None) -> Any:
    return text and _local(datetime.fromisoformat(text))


def _class_path(error: str) -> str:
    """A traceback's last line, which our errors put first, starts with the class. A timeout or a crash has none."""
    name = re.split(r":|\n", error, maxsplit=1)[0]
    if "\nTraceback" in error or "Exception Group Traceback" in error:
        if isinstance(getattr(builtins, name, None), type):
            return f"builtins.{name}"
        if re.fullmatch(r"\w+(\.\w+)+", name):
            return name
    return "workrole.Error"
