"""A workflow opens the connection for a step's transaction outside that step, where an error would fail the instance."""

import traceback

from ._errors import Unavailable
from ._transaction import sqlstate

_DRIVERS = {"asyncpg", "django", "psycopg", "psycopg2", "psycopg_pool", "sqlalchemy"}
_CLASSES = {"InterfaceError", "OperationalError", "TimeoutError"}
# The connection, the login, the server's resources, and a shutdown.
_SQLSTATES = ("08", "28", "53", "57")


def as_outage(error: BaseException) -> Unavailable | None:
    """For an error which says that a connection is refused or lost. One that is raised from it is the author's own decision, and stands."""
    if not _is_outage(error):
        return None
    reason = "".join(traceback.format_exception_only(error)).rstrip()
    outage = Unavailable(f"a connection has failed outside a step: {reason}")
    outage.__cause__ = error
    return outage


def _is_outage(error: BaseException) -> bool:
    if isinstance(error, OSError):
        # asyncpg passes on the socket's errors, and the `TimeoutError` of a pool.
        modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__))
        return isinstance(error, ConnectionError) or any(str(it).startswith("asyncpg.") for it in modules)
    classes = {it.__name__ for it in type(error).__mro__ if it.__module__.partition(".")[0] in _DRIVERS}
    return bool(classes and (classes & _CLASSES or (sqlstate(error) or "").startswith(_SQLSTATES)))
