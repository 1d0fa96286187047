"""A payload is refused unless it would arrive as it was sent, as far as its own classes can tell."""

import functools
from typing import Any

from ._annotations import Reader, reader
from ._values import SCALARS, Misfit, as_json, changed, difference, fields_of, is_generic


def sendable(payload: object) -> Any:
    """Its JSON, as dicts, lists and scalars."""
    written = as_json(payload)
    _try_out(payload, written)
    return written


@functools.lru_cache(maxsize=1024)
def _reader_of(kind: type) -> Reader | None:
    try:
        return reader(kind)
    except TypeError:
        # No work can name this class, so whoever takes the job reads its JSON in a way of their own.
        return None


def _try_out(value: Any, written: Any) -> None:
    kind: type = type(value)
    if kind in SCALARS:
        return
    if (fields := fields_of(value)) is not None:
        if read := _reader_of(kind):
            try:
                path = difference(value, read(written))
            except Misfit as misfit:
                raise ValueError(f"this {kind.__name__} does not fit its own annotations: {misfit}") from None
            if path is not None:
                raise changed(value, path)
        if not read or is_generic(value):
            _try_out(fields, as_json(fields))
    elif isinstance(value, dict):
        for pair in zip(value.values(), written.values(), strict=True):
            _try_out(*pair)
    elif isinstance(value, list | tuple):
        for pair in zip(value, written, strict=True):
            _try_out(*pair)
    elif isinstance(value, set | frozenset):
        for item in value:
            _try_out(item, as_json(item))
