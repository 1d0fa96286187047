"""Commands inside the application's own PostgreSQL transaction, so that they commit or roll back with it."""

import importlib
import inspect
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ._commands import Command, Coro, Producer, ignore_answer
from ._errors import Permanent
from ._frames import Message
from ._job import Enqueued
from ._sealing import seal, seal_async, values_of
from ._values import dumps

_ASK_KEYS: Command[str | None] = Command("encryption_keys", {}, lambda answer: answer["keys"])
_UNENCRYPTED: set[str] = set()
"""The schemas that had no keys when they were last asked. A command for one skips that round trip, and is written so
that it does nothing if the store has been encrypted since."""


class _SqlCall(NamedTuple):
    function: str
    arguments: list[str | None]
    columns: tuple[str, ...] = ()
    """The names of what it gives."""


def _sql_call(command: Command[Any], sealed: Message | None) -> _SqlCall:
    def text(value: object) -> str:
        return str(sealed["value"]) if sealed else dumps(value)

    match command:
        case Command("enqueue", {"job": job}):
            options = job.options | {"meta": sealed["meta"]} if sealed else job.options
            return _SqlCall("enqueue_job", [job.queue, text(job.payload), dumps(options)], ("id", "created"))
        case Command("close_batch", it):
            return _SqlCall("close_batch", [it["batch"], it["then"], text(it["data"])])
        case Command("start_workflow", it):
            return _SqlCall("start_workflow", [it["name"], it["key"], text(it["input"])], ("id",))
        case Command("signal", it):
            return _SqlCall("signal", [it["name"], it["key"], it["signal"], text(it["data"])])
        case Command("encryption_keys"):
            return _SqlCall("encryption_keys", [], ("keys",))
        case _:
            return _SqlCall(command.name, list(command.fields.values()))


class _Statement:
    """Each driver binds text in the same way, but for how it marks the place."""

    def __init__(
        self, schema: str, command: Command[Any], sealed: Message | None = None, *, if_plain: bool = False
    ) -> None:
        self._schema, self._read = schema, command.read
        self._condition = f' WHERE "{schema}".encryption_keys() IS NULL' if if_plain else ""
        self._function, arguments, self._columns = _sql_call(command, sealed)
        self.values = {f"p{place}": value for place, value in enumerate(arguments, 1)}

    def sql(self, mark: str) -> str:
        types = ["text", "text", "jsonb"] if self._function == "enqueue_job" else ["text"] * len(self.values)
        binds = [f"CAST(CAST({mark.format(place)} AS text) AS {kind})" for place, kind in enumerate(types, 1)]
        return f'SELECT * FROM "{self._schema}".{self._function}({", ".join(binds)}){self._condition}'

    def for_psycopg(self) -> tuple[str, Mapping[str, Any]]:
        return self.sql("%(p{})s"), self.values

    def for_sqlalchemy(self) -> tuple[Any, Mapping[str, Any]]:
        return importlib.import_module("sqlalchemy").text(self.sql(":p{}")), self.values

    def read(self, row: Any) -> Any:
        cells = row.values() if isinstance(row, Mapping) else row
        return self._read(dict(zip(self._columns, cells, strict=False)) or None)


class _Abort(_Statement):
    """Always fails. PostgreSQL then commits nothing of the transaction, whatever the application catches."""

    def __init__(self) -> None:
        self.values = {}

    def sql(self, mark: str) -> str:
        return "DO $$ BEGIN RAISE 'a step has not succeeded, so its transaction must not commit'; END $$"


class _BaseTransaction:
    def __init__(
        self, connection: Any, *, schema: str = "workrole", config: str | os.PathLike[str] | None = None
    ) -> None:
        """`config` is the file with the `encryption_keys`, if the command line would not find that."""
        if not re.fullmatch(r"(?!pg_)[a-z0-9_]{1,63}", schema):
            raise ValueError(
                f"{schema!r} is not a schema's name; use 1 to 63 lower-case letters, digits and `_`, "
                "and do not start with `pg_`"
            )
        if not (hasattr(connection, "cursor") or hasattr(connection, "execute")):
            raise TypeError(f"{type(connection).__name__} is not a connection; give the one that has the transaction")
        if hasattr(connection, "fetchrow") and hasattr(connection, "acquire"):
            raise TypeError("asyncpg's pool has no transaction; give the connection of `pool.acquire()`")
        # A connection of asyncpg's pool is a proxy, whose methods only give coroutines.
        is_async = hasattr(connection, "fetchrow") or inspect.iscoroutinefunction(getattr(connection, "execute", None))
        if is_async != isinstance(self, AsyncTransaction):
            raise TypeError(
                f"this {type(connection).__name__} does not suit {type(self).__name__}; an async connection needs "
                "AsyncTransaction, or a step in an `async def`, and any other Transaction, or a step in a `def`"
            )
        self._connection, self._schema = connection, schema
        self._config = None if config is None else os.fspath(config)

    def _keys_in(self, row: Any) -> str | None:
        keys: str | None = _Statement(self._schema, _ASK_KEYS).read(row)
        if keys:
            _UNENCRYPTED.discard(self._schema)
        else:
            _UNENCRYPTED.add(self._schema)
        return keys


class Transaction(_BaseTransaction, Producer[Enqueued, int, None, None]):
    """Takes a connection of psycopg or Django, or a session or connection of SQLAlchemy. It never commits."""

    def _run(self, command: Command[Any]) -> Any:
        values = values_of(command)
        sealed = None
        if values and self._schema in _UNENCRYPTED:
            statement = _Statement(self._schema, command, if_plain=True)
            if (row := self._fetch(statement)) is not None:
                return statement.read(row)
        if values and (keys := self._keys_in(self._fetch(_Statement(self._schema, _ASK_KEYS)))):
            sealed = seal(values, keys, self._config)
        statement = _Statement(self._schema, command, sealed)
        return statement.read(self._fetch(statement))

    def _fetch(self, statement: _Statement) -> Any:
        connection = self._connection
        if not hasattr(connection, "cursor"):
            return connection.execute(*statement.for_sqlalchemy()).fetchone()
        with connection.cursor() as cursor:
            cursor.execute(*statement.for_psycopg())
            return cursor.fetchone()


class AsyncTransaction(_BaseTransaction, Producer[Coro[Enqueued], Coro[int], Coro[None], Coro[None]]):
    """The same for a connection of asyncpg, an async one of psycopg, or an async session or connection of SQLAlchemy."""

    async def _run(self, command: Command[Any]) -> Any:  # type: ignore[override]
        values = values_of(command)
        sealed = None
        if values and self._schema in _UNENCRYPTED:
            statement = _Statement(self._schema, command, if_plain=True)
            if (row := await self._fetch(statement)) is not None:
                return statement.read(row)
        if values and (keys := self._keys_in(await self._fetch(_Statement(self._schema, _ASK_KEYS)))):
            sealed = await seal_async(values, keys, self._config)
        statement = _Statement(self._schema, command, sealed)
        return statement.read(await self._fetch(statement))

    async def _fetch(self, statement: _Statement) -> Any:
        connection = self._connection
        if hasattr(connection, "fetchrow"):
            return await connection.fetchrow(statement.sql("${}"), *statement.values.values())
        if not hasattr(connection, "cursor"):
            return (await connection.execute(*statement.for_sqlalchemy())).fetchone()
        async with connection.cursor() as cursor:
            await cursor.execute(*statement.for_psycopg())
            return await cursor.fetchone()


def open_transaction(given: Any, kind: type[Transaction | AsyncTransaction]) -> Transaction | AsyncTransaction:
    """For a step, whose effects would otherwise be committed one by one, and so could happen twice."""
    try:
        transaction = given if isinstance(given, kind) else kind(given)
    except TypeError as error:
        raise Permanent(str(error)) from None
    if _commits_each_statement(transaction._connection):
        raise Permanent("the connection of a step has no transaction open; open one around the step")
    return transaction


def _commits_each_statement(connection: Any) -> bool:
    if hasattr(connection, "fetchrow"):  # asyncpg
        return not connection.is_in_transaction()
    if hasattr(connection, "in_atomic_block"):  # Django
        return bool(connection.get_autocommit())
    if hasattr(connection, "cursor"):  # psycopg, for which 0 is idle
        return bool(connection.autocommit) and connection.info.transaction_status == 0
    return False


def save_step(transaction: Transaction | AsyncTransaction, ticket: str, schema: str | None) -> Any:
    """Gives a coroutine if the connection is async."""
    in_schema = type(transaction)(transaction._connection, schema=schema or transaction._schema)
    return in_schema._run(Command("save_step", {"ticket": ticket}, ignore_answer))


def abort_transaction(transaction: Transaction | AsyncTransaction) -> Any:
    """Always raises. It gives a coroutine if the connection is async."""
    return transaction._fetch(_Abort())


def sqlstate(error: BaseException | None) -> str | None:
    """Django and SQLAlchemy wrap the driver's error."""
    while error:
        if code := getattr(error, "sqlstate", None) or getattr(error, "pgcode", None):
            return str(code)
        error = error.__cause__
    return None
