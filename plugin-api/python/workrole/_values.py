"""Values as JSON, with nothing lost on the way. No error quotes a value or a key, which may be private."""

import dataclasses
import json
from collections import deque
from datetime import date, time
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import NoneType
from typing import Any
from uuid import UUID

from ._pydantic import adapter_of, is_pydantics

SCALARS = frozenset({NoneType, bool, int, float, str})

encode = json.JSONEncoder(allow_nan=False, check_circular=False, ensure_ascii=False, separators=(",", ":")).encode


class Mismatch(ValueError):
    """JSON that is not what an annotation asks for. Its path grows as it passes outwards."""

    def __init__(self, rule: str, path: str = "") -> None:
        super().__init__(rule)
        self.path = path

    def __str__(self) -> str:
        return f"{self.path.lstrip('.')}: {self.args[0]}" if self.path else str(self.args[0])


class LossyValue(ValueError):
    """A value that can be written, but would not be read as what it is."""


def dumps(value: object) -> str:
    return plain_dumps(as_json(value))


def plain_dumps(value: object) -> str:
    """Quicker, for what has only dicts, lists and scalars."""
    text = encode(value)
    # Python's escape of a lone surrogate is also JSON's.
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def as_json(value: object) -> Any:
    """A copy that has only dicts, lists and scalars."""
    try:
        return _plain(value)
    except RecursionError:
        raise ValueError("a value that contains itself, or is nested so deep, cannot be written as JSON") from None


def _plain(value: Any) -> Any:
    kind = type(value)
    if kind in SCALARS:
        return value
    if kind is dict:
        return _object(value)
    if kind is list:
        return [item if type(item) in SCALARS else _plain(item) for item in value]
    if is_pydantics(kind):
        return _from_pydantic(value)
    if dataclasses.is_dataclass(kind):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID | Decimal | PurePath):
        return str(value)
    if isinstance(value, set | frozenset):
        # In one order, so that equal sets are equal JSON.
        return sorted(map(_plain, value), key=encode)
    if isinstance(value, dict):
        return _object(value)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, str | int | float):
        return json.loads(encode(value))
    raise TypeError(f"{kind.__name__} cannot be written as JSON; give a dict, a list or a dataclass")


def _object(value: dict[Any, Any]) -> dict[str, Any]:
    written = {
        key if type(key) is str else key_text(key): item if type(item) in SCALARS else _plain(item)
        for key, item in value.items()
    }
    if len(written) < len(value):
        raise ValueError('two keys of a dict are the same in JSON, as 1 and "1" are; use keys of one type')
    return written


def key_text(key: object) -> str:
    written = _plain(key)
    if type(written) not in SCALARS:
        raise TypeError(f"{type(key).__name__} cannot be a key in JSON; give a list of pairs")
    return written if type(written) is str else encode(written)


def _from_pydantic(value: Any) -> Any:
    """pydantic's writing is not always the inverse of its reading, so each form is tried out."""
    kind: type = type(value)
    adapter = adapter_of(kind)
    path = None
    try:
        for form in adapter.forms(value):
            try:
                path = difference(value, adapter.read(encode(form)), as_plain=True)
            except ValueError as error:
                path = adapter.fault(error, form)[0] if hasattr(error, "errors") else ""
            if path is None:
                return form
    except ValueError:
        raise TypeError(f"pydantic cannot write this {kind.__name__} as JSON") from None
    raise lossy(value, path or "")


def lossy(value: object, path: str) -> LossyValue:
    return LossyValue(
        f"{type(value).__name__}{path} would not arrive as it was sent; give it a type that JSON keeps, which is not a "
        "secret, an excluded field, a subclass of its annotation or a date under `Any`, or send a dict"
    )


def fields_of(value: Any) -> dict[str, Any] | None:
    """Of a dataclass or a pydantic model."""
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if is_pydantics(type(value)) and hasattr(type(value), "model_fields"):
        return {name: getattr(value, name, None) for name in type(value).model_fields}
    return None


def is_generic(value: object) -> bool:
    return bool(getattr(type(value), "__parameters__", ()))


def difference(sent: Any, got: Any, *, as_plain: bool = False, in_generic: bool = False) -> str | None:
    """The path to where they differ, or `None`. With `as_plain`, a value's own JSON counts as that value.

    So it does in a generic class, since what a type variable stands for is not known until it meets an annotation.
    `==` would not do: it passes over some fields and classes, and tells apart two spellings of one instant.
    """
    is_loose = as_plain or in_generic
    if is_loose and type(got) is not type(sent) and type(got) in (*SCALARS, list, dict):
        try:
            sent = _plain(sent)
        except (TypeError, ValueError):
            return ""
    if (fields := fields_of(sent)) is not None:
        if type(got) is not type(sent):
            return ""
        in_generic = is_generic(sent)
        parts = [(f".{name}", item, getattr(got, name, None)) for name, item in fields.items()]
        parts.append(("", getattr(sent, "__pydantic_extra__", None), getattr(got, "__pydantic_extra__", None)))
    elif isinstance(sent, dict) and isinstance(got, dict) and len(sent) == len(got):
        arrived = {key_text(key): (key, item) for key, item in got.items()}
        parts = []
        for key, item in sent.items():
            if not (entry := arrived.get(key_text(key))):
                return ""
            # JSON has only text for keys.
            parts += [(".*", item, entry[1])] if is_loose else [(".*", key, entry[0]), (".*", item, entry[1])]
    elif isinstance(sent, list | tuple | deque) and isinstance(got, list | tuple | deque) and len(sent) == len(got):
        parts = [(f"[{place}]", *pair) for place, pair in enumerate(zip(sent, got, strict=True))]
    elif is_loose and isinstance(sent, set | frozenset) and sent != got:
        return difference(_plain(sent), _plain(got))
    else:
        return None if _is_same(sent, got) else ""
    for step, one, other in parts:
        if (path := difference(one, other, as_plain=as_plain, in_generic=in_generic)) is not None:
            return step + path
    return None


def _is_same(sent: Any, got: Any) -> bool:
    if isinstance(sent, date | time) and isinstance(got, date | time):
        return sent.isoformat() == got.isoformat()
    if isinstance(sent, Decimal) and isinstance(got, Decimal) and sent.is_nan():
        return got.is_nan()
    if isinstance(sent, Enum) and isinstance(got, Enum):
        return sent is got
    return bool(sent == got) and isinstance(sent, bool) == isinstance(got, bool)
