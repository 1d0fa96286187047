"""The module that `manage.py workrole` serves: a work for each of Django's queues, beside the project's own works."""

import asyncio
import inspect
import logging
import os
import socket
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

import django
from django.tasks import DEFAULT_TASK_QUEUE_NAME, TaskContext, TaskResultStatus, task_backends
from django.tasks.base import TaskError
from django.tasks.signals import task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json

from .._context import AsyncContext
from .._errors import Later, Permanent, Unavailable
from .._leftovers import APPLICATION
from .._work import work
from ._backend import QUEUES_IN_USE, Backend, Call
from ._tasks import task_named

_WORKER = f"{socket.gethostname()}:{os.getpid()}"
# How long after its enqueue a task may still meet a host with older code.
_DEPLOY = timedelta(hours=1)


def _wait_for_newer_code(call: Call, reason: object) -> None:
    """Puts off a task whose code has not run, with no attempt used. Returns once no deploy can be the cause."""
    age = abs(datetime.now(UTC) - call["enqueued_at"])
    if age < _DEPLOY:
        logging.getLogger("workrole.django").warning("the task waits for a host with newer code: %s", reason)
        raise Later(min(1 + age.seconds // 4, 30))


def _has_refused_arguments(result: Any, error: TypeError) -> bool:
    """Asked only after the call, since a decorator may supply arguments of its own."""
    code = getattr(inspect.unwrap(result.task.func), "__code__", None)
    if any(frame.f_code is code for frame, _ in traceback.walk_tb(error.__traceback__)):
        return False
    try:
        inspect.signature(result.task.func).bind(*_arguments(result), **result.kwargs)
    except TypeError:
        return True
    return False


@contextmanager
def _later_if_refused(call: Call, result: Any) -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        if _has_refused_arguments(result, error):
            _wait_for_newer_code(call, error)
        raise


def _set(result: Any, **fields: object) -> None:
    for name, value in fields.items():
        object.__setattr__(result, name, value)


def _has_finished(ctx: AsyncContext, result: Any, error: BaseException) -> bool:
    """Notes an error, and tells whether it is the task's last."""
    if isinstance(error, Later | Unavailable):
        return False
    path = f"{type(error).__module__}.{type(error).__qualname__}"
    result.errors.append(TaskError(exception_class_path=path, traceback="".join(traceback.format_exception(error))))
    _set(result, status=TaskResultStatus.FAILED, finished_at=timezone.now())
    return ctx.is_last_attempt or isinstance(error, Permanent)


def _arguments(result: Any) -> list[Any]:
    return [TaskContext(task_result=result), *result.args] if result.task.takes_context else list(result.args)


def _succeed(result: Any, value: object) -> None:
    _set(result, _return_value=normalize_json(value), status=TaskResultStatus.SUCCESSFUL, finished_at=timezone.now())


def _run_blocking(sender: type, ctx: AsyncContext, call: Call, result: Any) -> None:
    task_started.send(sender, task_result=result)
    try:
        with _later_if_refused(call, result):
            value = result.task.func(*_arguments(result), **result.kwargs)
        _succeed(result, value)
    except Exception as error:
        if _has_finished(ctx, result, error):
            task_finished.send_robust(sender, task_result=result)
        raise
    # A receiver that fails must not make the task run again.
    task_finished.send_robust(sender, task_result=result)


async def _run_async(sender: type, ctx: AsyncContext, call: Call, result: Any) -> None:
    await task_started.asend(sender, task_result=result)
    try:
        with _later_if_refused(call, result):
            value = await result.task.func(*_arguments(result), **result.kwargs)
        _succeed(result, value)
    except Exception as error:
        if _has_finished(ctx, result, error):
            await task_finished.asend_robust(sender, task_result=result)
        raise
    await task_finished.asend_robust(sender, task_result=result)


def _define(backend: Backend, queue_name: str) -> None:
    async def run_task(ctx: AsyncContext, call: Call) -> Any:
        if not (task := task_named(call["task"])):
            unknown = LookupError(
                f"{call['task']!r} is no task here; mark it with @task, and define it in an app's tasks.py or in one "
                "of the backend's `modules`"
            )
            _wait_for_newer_code(call, unknown)
            raise unknown
        APPLICATION.add(call["task"].partition(".")[0])
        now = timezone.now()
        result = backend.result_of(backend.as_enqueued(task, call), ctx.job_id, call, status=TaskResultStatus.RUNNING)
        _set(result, started_at=now, last_attempted_at=now, worker_ids=[_WORKER] * ctx.attempt)
        if inspect.iscoroutinefunction(task.func):
            await _run_async(type(backend), ctx, call, result)
        else:
            await asyncio.to_thread(_run_blocking, type(backend), ctx, call, result)
        return result.return_value

    work(name=backend.work_name(queue_name), **backend.work_options())(run_task)


def _define_all() -> None:
    django.setup()
    backends = [it for it in task_backends.all() if isinstance(it, Backend)]
    for backend in backends:
        backend.import_tasks()
    for backend in backends:
        in_use = {queue for alias, queue in QUEUES_IN_USE if alias == backend.alias}
        for queue_name in sorted(backend.queues or in_use | {DEFAULT_TASK_QUEUE_NAME}):
            _define(backend, queue_name)


_define_all()
