"""A value is refused unless it would arrive as it was sent, as far as its classes and its receiver's annotation tell."""

import functools
from collections import deque
from typing import Any

from ._annotations import Reader, reader
from ._values import SCALARS, LossyValue, Mismatch, as_json, difference, encode, fields_of, is_generic, key_text, lossy

_SEQUENCES = (list, tuple, deque)
_SETS = (set, frozenset)


def sendable(value: object, read: Reader | None = None, *, may_mismatch: bool = False) -> Any:
    """Its JSON, as dicts, lists and scalars. `read` is how its receiver will read that, where this is known.

    With `may_mismatch`, what the receiver cannot read at all is left for it to report. So is a dict, which names no type.
    """
    if type(value) in SCALARS:
        return value
    if type(value) is dict and _is_flat(value):
        return value.copy()
    written = as_json(value)
    if _is_plain(value):
        return written
    if read:
        try:
            got = read(written)
        except Mismatch as mismatch:
            if not (may_mismatch or isinstance(value, dict)):
                raise LossyValue(f"this {type(value).__name__} does not fit its receiver: {mismatch}") from None
        else:
            if difference(value, got) is None:
                return written
            if (path := _loss(value, got)) is not None:
                raise lossy(value, path)
    _check_round_trip(value, written, may_mismatch)
    return written


def _is_flat(fields: dict[Any, Any]) -> bool:
    """Most payloads are, and need no more than this one look."""
    for key, item in fields.items():
        if type(key) is not str or type(item) not in SCALARS:
            return False
    return True


def _is_plain(value: Any) -> bool:
    """Whether it has only dicts, lists and scalars, and so no class that could be lost."""
    kind = type(value)
    if kind is not dict and kind is not list:
        return kind in SCALARS
    for item in value.values() if kind is dict else value:
        if type(item) not in SCALARS and not _is_plain(item):
            return False
    return True


def _loss(sent: Any, got: Any, *, in_dict: bool = False) -> str | None:
    """The path to what has become something else, or `None`.

    It is no loss that a value arrives as its own JSON, nor that plain JSON is built into what the receiver asks for.
    A dict is the receiver's to pick from and to convert, so only the records in it count.
    """
    if _is_plain(sent):
        return None
    if (fields := fields_of(sent)) is not None:
        if _class_of(got) is not _class_of(sent):
            return None if fields_of(got) is None and as_json(got) == as_json(sent) else ""
        parts = [(f".{name}", item, getattr(got, name, None)) for name, item in fields.items()]
    elif getattr(type(got), "__pydantic_root_model__", False):
        parts = [("", sent, got.root)]
    elif isinstance(sent, dict):
        in_dict = True
        entries = _entries(got)
        parts = [(".*", item, entries[text]) for key, item in sent.items() if (text := key_text(key)) in entries]
    elif isinstance(sent, _SEQUENCES) and isinstance(got, _SEQUENCES):
        parts = [(f"[{place}]", *pair) for place, pair in enumerate(zip(sent, got, strict=False))]
    elif isinstance(sent, _SEQUENCES + _SETS) and isinstance(got, _SEQUENCES + _SETS):
        # A set has no places to pair its items by.
        by_json = {encode(as_json(item)): item for item in got}
        parts = [(".*", item, by_json.get(encode(as_json(item)))) for item in sent]
    else:
        return None if in_dict else difference(sent, got, as_plain=True)
    for step, one, other in parts:
        if (path := _loss(one, other, in_dict=in_dict)) is not None:
            return step + path
    return None


def _class_of(value: object) -> type:
    """pydantic makes a class of each `Page[int]`."""
    return getattr(type(value), "__pydantic_generic_metadata__", {}).get("origin") or type(value)


def _entries(got: Any) -> dict[str, Any]:
    """Of a dict or a record, by the keys that they can have in JSON."""
    if isinstance(got, dict):
        return {key_text(key): item for key, item in got.items()}
    entries = fields_of(got) or {}
    for name, field in getattr(type(got), "__pydantic_fields__", {}).items():
        if name in entries and isinstance(field.validation_alias, str):
            entries[field.validation_alias] = entries[name]
    return entries


@functools.lru_cache(maxsize=1024)
def _reader_of(kind: type) -> Reader | None:
    try:
        return reader(kind)
    except TypeError:
        # No work can name this class, so whoever takes the job reads its JSON in a way of their own.
        return None


def _check_round_trip(value: Any, written: Any, may_mismatch: bool) -> None:
    kind: type = type(value)
    if kind in SCALARS:
        return
    if (fields := fields_of(value)) is not None:
        if read := _reader_of(kind):
            try:
                path = difference(value, read(written))
            except Mismatch as mismatch:
                if may_mismatch:
                    return
                raise LossyValue(f"this {kind.__name__} does not fit its own annotations: {mismatch}") from None
            if path is not None:
                raise lossy(value, path)
        if not read or is_generic(value):
            _check_round_trip(fields, as_json(fields), may_mismatch)
    elif isinstance(value, dict):
        for pair in zip(value.values(), written.values(), strict=True):
            _check_round_trip(*pair, may_mismatch)
    elif isinstance(value, list | tuple):
        for pair in zip(value, written, strict=True):
            _check_round_trip(*pair, may_mismatch)
    elif isinstance(value, set | frozenset):
        for item in value:
            _check_round_trip(item, as_json(item), may_mismatch)
