"""Enqueues inside the application's own PostgreSQL transaction, so that a job commits or rolls back with it."""

import importlib
import re
from collections.abc import Mapping
from typing import Any, Unpack

from ._job import Enqueued, JobOptions, as_text
from ._payloads import sendable
from ._values import dumps

Statement = tuple[str, dict[str, str | None]]


def _checked(schema: str) -> str:
    if not re.fullmatch(r"(?!pg_)[a-z0-9_]{1,63}", schema):
        raise ValueError(
            f"{schema!r} is not a schema's name; use 1 to 63 lower-case letters, digits and `_`, and do not start with `pg_`"
        )
    return schema


def _statement(schema: str, function: str, *arguments: str | None) -> Statement:
    """Each driver binds text in the same way. The names are in psycopg's style."""
    values = {f"p{place}": value for place, value in enumerate(arguments)}
    types = ["text", "text", "jsonb"] if function == "enqueue_job" else ["text"] * len(values)
    binds = [f"CAST(CAST(%({name})s AS text) AS {kind})" for name, kind in zip(values, types, strict=True)]
    return f'SELECT * FROM "{schema}".{function}({", ".join(binds)})', values


def _enqueue(schema: str, queue: str, payload: object, options: JobOptions) -> Statement:
    return _statement(schema, "enqueue_job", queue, dumps(sendable(payload)), dumps(as_text(options)))


def _for_sqlalchemy(statement: Statement) -> tuple[Any, Mapping[str, Any]]:
    sql, values = statement
    return importlib.import_module("sqlalchemy").text(sql % {name: f":{name}" for name in values}), values


def _cells(row: Any) -> list[Any]:
    return list(row.values() if isinstance(row, Mapping) else row)


class Transaction:
    """Takes a connection of psycopg or Django, or a session or connection of SQLAlchemy. It never commits."""

    def __init__(self, connection: Any, *, schema: str = "workrole") -> None:
        self._connection = connection
        self._schema = _checked(schema)

    def enqueue(self, queue: str, payload: object = None, **options: Unpack[JobOptions]) -> Enqueued:
        return Enqueued(*self._run(_enqueue(self._schema, queue, payload, options)))

    def close_batch(self, batch: str, then: str | None = None, data: object = None) -> None:
        self._run(_statement(self._schema, "close_batch", batch, then, dumps(data)))

    def start_workflow(self, name: str, key: str, input: object = None) -> int:
        return int(self._run(_statement(self._schema, "start_workflow", name, key, dumps(input)))[0])

    def signal(self, name: str, key: str, signal: str, data: object = None) -> None:
        self._run(_statement(self._schema, "signal", name, key, signal, dumps(data)))

    def _run(self, statement: Statement) -> list[Any]:
        if not hasattr(self._connection, "cursor"):
            return _cells(self._connection.execute(*_for_sqlalchemy(statement)).fetchone())
        with self._connection.cursor() as cursor:
            cursor.execute(*statement)
            return _cells(cursor.fetchone())


class AsyncTransaction:
    """The same for an async connection of psycopg, or an async session or connection of SQLAlchemy."""

    def __init__(self, connection: Any, *, schema: str = "workrole") -> None:
        self._connection = connection
        self._schema = _checked(schema)

    async def enqueue(self, queue: str, payload: object = None, **options: Unpack[JobOptions]) -> Enqueued:
        return Enqueued(*await self._run(_enqueue(self._schema, queue, payload, options)))

    async def close_batch(self, batch: str, then: str | None = None, data: object = None) -> None:
        await self._run(_statement(self._schema, "close_batch", batch, then, dumps(data)))

    async def start_workflow(self, name: str, key: str, input: object = None) -> int:
        return int((await self._run(_statement(self._schema, "start_workflow", name, key, dumps(input))))[0])

    async def signal(self, name: str, key: str, signal: str, data: object = None) -> None:
        await self._run(_statement(self._schema, "signal", name, key, signal, dumps(data)))

    async def _run(self, statement: Statement) -> list[Any]:
        if not hasattr(self._connection, "cursor"):
            return _cells((await self._connection.execute(*_for_sqlalchemy(statement))).fetchone())
        async with self._connection.cursor() as cursor:
            await cursor.execute(*statement)
            return _cells(await cursor.fetchone())
