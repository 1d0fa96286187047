"""The module that `manage.py workrole` serves: a work for each of Django's queues, beside the project's own works."""

import asyncio
import inspect
import os
import socket
import traceback
from typing import Any

import django
from django.tasks import DEFAULT_TASK_QUEUE_NAME, TaskContext, TaskResultStatus, task_backends
from django.tasks.base import TaskError
from django.tasks.signals import task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json

from .._context import AsyncContext
from .._errors import Later, Permanent, Unavailable
from .._work import work
from ._backend import QUEUES_IN_USE, Backend, Call
from ._tasks import task_named

_WORKER = f"{socket.gethostname()}:{os.getpid()}"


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


def _run_blocking(sender: type, ctx: AsyncContext, result: Any) -> None:
    task_started.send(sender, task_result=result)
    try:
        _succeed(result, result.task.func(*_arguments(result), **result.kwargs))
    except Exception as error:
        if _has_finished(ctx, result, error):
            task_finished.send_robust(sender, task_result=result)
        raise
    # A receiver that fails must not make the task run again.
    task_finished.send_robust(sender, task_result=result)


async def _run_async(sender: type, ctx: AsyncContext, result: Any) -> None:
    await task_started.asend(sender, task_result=result)
    try:
        _succeed(result, await result.task.func(*_arguments(result), **result.kwargs))
    except Exception as error:
        if _has_finished(ctx, result, error):
            await task_finished.asend_robust(sender, task_result=result)
        raise
    await task_finished.asend_robust(sender, task_result=result)


def _define(backend: Backend, queue_name: str) -> None:
    async def run_task(ctx: AsyncContext, call: Call) -> Any:
        if not (task := task_named(call["task"])):
            raise LookupError(
                f"{call['task']!r} is no task here; mark it with @task, and define it in an app's tasks.py or in one "
                "of the backend's `modules`"
            )
        now = timezone.now()
        result = backend.result_of(backend.as_enqueued(task, call), ctx.job_id, call, status=TaskResultStatus.RUNNING)
        _set(result, started_at=now, last_attempted_at=now, worker_ids=[_WORKER] * ctx.attempt)
        if inspect.iscoroutinefunction(task.func):
            await _run_async(type(backend), ctx, result)
        else:
            await asyncio.to_thread(_run_blocking, type(backend), ctx, result)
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
