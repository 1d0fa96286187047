"""Treats a run as Django treats a request, so that a connection which is broken or too old is replaced."""

import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


def _is_in_use() -> bool:
    # Another thread may be half way through the import.
    return hasattr(sys.modules.get("django.db"), "close_old_connections") and bool(
        sys.modules["django.conf"].settings.configured
    )


def _close_old_connections() -> None:
    if _is_in_use():
        db = sys.modules["django.db"]
        with suppress(db.Error):
            db.close_old_connections()


def with_django_cleanup(call: Callable[[], T]) -> T:
    """Django keeps a connection for each thread, and ours outlive any database."""
    if "django.db" in sys.modules:
        _close_old_connections()
    try:
        return call()
    finally:
        if "django.db" in sys.modules:
            _close_old_connections()


async def with_django_cleanup_async(call: Callable[[], Awaitable[T]]) -> T:
    """As under ASGI, a run's queries get a thread of their own, whose connections end with it."""
    if not _is_in_use():
        return await call()
    db, asgiref = sys.modules["django.db"], sys.modules["asgiref.sync"]
    async with asgiref.ThreadSensitiveContext():
        try:
            return await call()
        finally:
            with suppress(db.Error):
                await asgiref.sync_to_async(db.connections.close_all)()
