"""Sends to the host what `logging` would print, and no more.

An application keeps its levels, filters and redacting formatters on its own handlers, and may replace those at any time.
A handler of ours would bypass the first and be removed by the second. So the host takes the place of the console instead.
"""

import logging
import logging.handlers
import sys
from collections.abc import Iterator
from typing import Any

from ._context import CURRENT
from ._frames import Message, truncated
from ._link import Link

_LEVELS = {"error": logging.ERROR, "warn": logging.WARNING, "info": logging.INFO, "debug": logging.DEBUG, "trace": 1}
_PLAIN = logging.Formatter()
# It is noted on the record, since a `QueueListener` prints on another thread.
_RUN = "_workrole_run"


class _Default(int):
    """A level that the application has not chosen."""


def mark_default_level() -> None:
    """Before the application is imported, so that a `WARNING` of its own can be told from Python's."""
    if logging.root.level == logging.WARNING:
        logging.root.setLevel(_Default(logging.WARNING))


def _reached(logger: logging.Logger) -> Iterator[logging.Logger]:
    yield logger
    if logger.propagate and logger.parent:
        yield from _reached(logger.parent)


def _is_console(handler: logging.Handler) -> bool:
    consoles = (sys.stderr, sys.stdout, sys.__stderr__, sys.__stdout__)
    return isinstance(handler, logging.StreamHandler) and handler.stream in consoles


def _may_redact(handler: logging.Handler) -> bool:
    """Python's own formatter only adds the time, the level and the like, which the host shows anyway."""
    has_own_formatter = handler.formatter is not None and type(handler.formatter) is not logging.Formatter
    return has_own_formatter or type(handler).format is not logging.Handler.format


def forward_logging(link: Link, host_level: str) -> None:
    least = _LEVELS.get(host_level.lower(), logging.CRITICAL)
    if isinstance(logging.root.level, _Default):
        logging.root.setLevel(least)
    original_emit, original_call = logging.StreamHandler.emit, logging.Logger.callHandlers

    def send(record: logging.LogRecord, handlers: list[logging.Handler]) -> None:
        if record.levelno < least:
            return
        try:
            text = next(filter(_may_redact, handlers), _PLAIN).format(record)
            if link.is_forked:
                print(text, file=sys.stderr)
                return
            level = next((name for name, number in _LEVELS.items() if record.levelno >= number), "trace")
            line: Message = {"level": level, "target": truncated(record.name), "message": truncated(text)}
            link.log(line | getattr(record, _RUN, {}))
        except Exception:
            logging.Handler().handleError(record)

    def emit(handler: Any, record: logging.LogRecord) -> None:
        if _is_console(handler):
            send(record, [handler])
        else:
            original_emit(handler, record)

    def call_handlers(logger: logging.Logger, record: logging.LogRecord) -> None:
        if context := CURRENT.get():
            chunk = context._run_id if context._chunk else None
            setattr(record, _RUN, {"work": context.work, "job": context.job_id, "chunk": chunk})
        original_call(logger, record)
        loggers = list(_reached(logger))
        if loggers[-1] is not logging.root:
            return
        handlers = [handler for it in loggers for handler in it.handlers]
        if any(_is_console(it) or isinstance(it, logging.handlers.QueueHandler) for it in handlers):
            return
        # With no console to go by, whatever is kept from a file or a service is kept from the host too.
        for handler in handlers:
            if not (passed := handler.filter(record)):
                return
            if isinstance(passed, logging.LogRecord):
                record = passed
        send(record, handlers)

    logging.lastResort = logging.NullHandler()
    logging.StreamHandler.emit = emit  # type: ignore[method-assign, assignment]
    logging.Logger.callHandlers = call_handlers  # type: ignore[method-assign, assignment]
