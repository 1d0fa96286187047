"""A step's result as JSON, so that a replay gives it the type that it had.

The function's return annotation says what to build. A lambda has none, so there a value that JSON would change is saved
with the name of its class: `{"$python": "uuid:UUID", "value": "..."}`.
"""

import functools
import importlib
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ._annotations import Reader, reader_in
from ._errors import Permanent
from ._handles import type_reader
from ._payloads import sendable
from ._values import SCALARS, LossyValue, Mismatch, encode

_TAG = "$python"
_CONTAINERS: dict[str, Callable[[Any], Any]] = {"tuple": tuple, "set": set, "frozenset": frozenset, "dict": dict}
_READERS: dict[tuple[object, object], Reader | None] = {}


def annotated_reader(function: Any) -> Reader | None:
    while isinstance(function, functools.partial):
        function = function.func
    try:
        hint = function.__annotations__["return"]
        # Not by the function, since a closure is a new one in each run.
        key = (function.__module__, hint)
        if key not in _READERS:
            _READERS[key] = _reader(function, hint)
        return _READERS[key]
    except (AttributeError, KeyError, NameError, TypeError):
        return None


def _reader(function: Any, hint: object) -> Reader | None:
    """The value's own classes may still do where its annotation says too little, or cannot be read."""
    if hint not in (Any, object, "Any", "object"):
        with suppress(TypeError):
            return reader_in("the result", function, hint)
    return None


def to_saved(result: object, read: Reader | None) -> Any:
    if result is None or type(result) in (bool, int, str):
        return result
    try:
        saved = _tagged(sendable(result, read, may_mismatch=True) if read else result)
    except LossyValue as error:
        raise Permanent(f"the result cannot be saved: {error}") from None
    # Refuses NaN.
    encode(saved)
    return saved


def from_saved(saved: Any, read: Reader | None) -> Any:
    """Raises `Mismatch`."""
    if type(saved) in SCALARS:
        return read(saved) if read else saved
    if read:
        # So an annotation can be added later, and can follow a class that has moved.
        return read(sendable(_untagged(saved, lambda name, value: value)) if _TAG in encode(saved) else saved)
    return _untagged(saved, lambda name, value: type_reader(_class_named(name))(value))


def _tagged(value: Any) -> Any:
    kind: type = type(value)
    if kind in SCALARS:
        return value
    if kind is list:
        return [_tagged(item) for item in value]
    if kind in (tuple, set, frozenset):
        return {_TAG: kind.__name__, "value": [_tagged(item) for item in value]}
    if isinstance(value, dict):
        if _TAG not in value and all(type(key) is str for key in value):
            return {key: _tagged(item) for key, item in value.items()}
        return {_TAG: "dict", "value": [[_tagged(key), _tagged(item)] for key, item in value.items()]}
    written, name = sendable(value), f"{kind.__module__}:{kind.__qualname__}"
    with suppress(Mismatch, TypeError):
        if _class_named(name) is kind and not getattr(kind, "__parameters__", ()):
            type_reader(kind)(written)
            return {_TAG: name, "value": written}
    raise TypeError(f"a replay could not build this {kind.__name__}; give the step a `def` with a return annotation")


def _untagged(saved: Any, build: Callable[[str, Any], Any]) -> Any:
    if type(saved) is list:
        return [_untagged(item, build) for item in saved]
    if type(saved) is not dict:
        return saved
    if _TAG not in saved:
        return {key: _untagged(item, build) for key, item in saved.items()}
    if container := _CONTAINERS.get(saved[_TAG]):
        return container(_untagged(saved["value"], build))
    try:
        return build(saved[_TAG], saved["value"])
    except TypeError as error:
        raise Mismatch(str(error)) from None


def _class_named(name: str) -> Any:
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    # Libraries load their parts late. Beyond those, what a store says must not import, and so run, any code.
    if not found and module.partition(".")[0] in sys.modules and "__" not in module:
        with suppress(ImportError):
            found = importlib.import_module(module)
    for part in path.split("."):
        found = getattr(found, part, None)
    if not isinstance(found, type):
        raise Mismatch(f"there is no class {name}; import it, or give the step a `def` with a return annotation")
    return found
