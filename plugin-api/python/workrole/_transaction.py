"""Enqueues inside the application's own PostgreSQL transaction, so that a job commits or rolls back with it."""

import importlib
from collections.abc import Mapping
from typing import Any, Unpack

from ._job import Enqueued, JobOptions, as_text
from ._payloads import sendable
from ._values import dumps

Statement = tuple[str, dict[str, str | None]]


def _statement(function: str, *arguments: str | None) -> Statement:
    """Each driver binds text in the same way. The names are in psycopg's style."""
    values = {f"p{place}": value for place, value in enumerate(arguments)}
    types = ["text", "text", "jsonb"] if function == "enqueue_job" else ["text"] * len(values)
    binds = [f"CAST(CAST(%({name})s AS text) AS {kind})" for name, kind in zip(values, types, strict=True)]
    return f"SELECT * FROM workrole.{function}({', '.join(binds)})", values


def _enqueue(queue: str, payload: object, options: JobOptions) -> Statement:
    return _statement("enqueue_job", queue, dumps(sendable(payload)), dumps(as_text(options)))


def _for_sqlalchemy(statement: Statement) -> tuple[Any, Mapping[str, Any]]:
    sql, values = statement
    return importlib.import_module("sqlalchemy").text(sql % {name: f":{name}" for name in values}), values


def _cells(row: Any) -> list[Any]:
    return list(row.values() if isinstance(row, Mapping) else row)


class Transaction:
    """Takes a connection of psycopg or Django, or a session or connection of SQLAlchemy. It never commits."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def enqueue(self, queue: str, payload: object = None, **options: Unpack[JobOptions]) -> Enqueued:
        return Enqueued(*self._run(_enqueue(queue, payload, options)))

    def close_batch(self, batch: str, then: str | None = None, data: object = None) -> None:
        self._run(_statement("close_batch", batch, then, dumps(data)))

    def start_workflow(self, name: str, key: str, input: object = None) -> int:
        return int(self._run(_statement("start_workflow", name, key, dumps(input)))[0])

    def signal(self, name: str, key: str, signal: str, data: object = None) -> None:
        self._run(_statement("signal", name, key, signal, dumps(data)))

    def _run(self, statement: Statement) -> list[Any]:
        if not hasattr(self._connection, "cursor"):
            return _cells(self._connection.execute(*_for_sqlalchemy(statement)).fetchone())
        with self._connection.cursor() as cursor:
            cursor.execute(*statement)
            return _cells(cursor.fetchone())


class AsyncTransaction:
    """The same for an async connection of psycopg, or an async session or connection of SQLAlchemy."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    async def enqueue(self, queue: str, payload: object = None, **options: Unpack[JobOptions]) -> Enqueued:
        return Enqueued(*await self._run(_enqueue(queue, payload, options)))

    async def close_batch(self, batch: str, then: str | None = None, data: object = None) -> None:
        await self._run(_statement("close_batch", batch, then, dumps(data)))

    async def start_workflow(self, name: str, key: str, input: object = None) -> int:
        return int((await self._run(_statement("start_workflow", name, key, dumps(input))))[0])

    async def signal(self, name: str, key: str, signal: str, data: object = None) -> None:
        await self._run(_statement("signal", name, key, signal, dumps(data)))

    async def _run(self, statement: Statement) -> list[Any]:
        if not hasattr(self._connection, "cursor"):
            return _cells((await self._connection.execute(*_for_sqlalchemy(statement))).fetchone())
        async with self._connection.cursor() as cursor:
            await cursor.execute(*statement)
            return _cells(await cursor.fetchone())
