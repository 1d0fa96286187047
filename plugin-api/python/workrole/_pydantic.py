"""pydantic's types, which its own `TypeAdapter` converts. It is never imported unless the application has done so."""

import functools
import inspect
import sys
from collections.abc import Iterator
from typing import Any

# What an error's words may be filled with: the rule, and nothing of the input.
_RULES = {"gt", "ge", "lt", "le", "multiple_of", "expected", "pattern", "class_name", "field_type", "discriminator"}
_RULES |= {"min_length", "max_length", "actual_length", "max_digits", "decimal_places", "whole_digits"}


def is_pydantics(kind: object) -> bool:
    """Of a class."""
    marks = ("__get_pydantic_core_schema__", "__pydantic_validator__")
    return "pydantic" in sys.modules and isinstance(kind, type) and any(hasattr(kind, mark) for mark in marks)


def is_constraint(note: object) -> bool:
    """Of what stands in `Annotated`: whether it only narrows the type."""
    module = type(note).__module__
    return module == "annotated_types" or (module == "pydantic.fields" and not getattr(note, "discriminator", None))


def is_for_pydantic(note: object) -> bool:
    is_its_own = type(note).__module__.startswith(("pydantic", "annotated_types"))
    return "pydantic" in sys.modules and (is_its_own or hasattr(note, "__get_pydantic_core_schema__"))


class Adapter:
    def __init__(self, hint: object) -> None:
        self.inner = sys.modules["pydantic"].TypeAdapter(hint)
        self._field_names = set(_field_names(dict(self.inner.core_schema)))
        # A field with only a `validation_alias` is written under its name, and pydantic 2.11 can read that.
        self._options = {"by_name": True} if "by_name" in inspect.signature(self.inner.validate_json).parameters else {}

    def read(self, text: str) -> Any:
        return self.inner.validate_json(text, **self._options)

    def forms(self, value: object) -> Iterator[Any]:
        """The ways to write it, the usual one first. A warning would quote the value."""
        for by_alias, round_trip in (True, False), (True, True), (False, True):
            yield self.inner.dump_python(value, mode="json", by_alias=by_alias, round_trip=round_trip, warnings=False)

    def is_text(self) -> bool:
        try:
            return bool(self.inner.json_schema(mode="serialization").get("type") == "string")
        except Exception:
            return False

    def fault(self, error: Any, given: Any) -> tuple[str, str]:
        """The path and the broken rule of a `ValidationError`, with no key or value of what was given."""
        first, path = error.errors()[0], ""
        for step in first["loc"]:
            if isinstance(given, list) and isinstance(step, int):
                path, given = f"{path}[{step}]", given[step] if step < len(given) else None
            elif isinstance(given, dict) and str(step) in given:
                path, given = f"{path}.{step if step in self._field_names else '*'}", given[str(step)]
            elif step in self._field_names:
                path = f"{path}.{step}"
        # Only pydantic's own errors have a `url`.
        is_safe = "url" in first and first.get("ctx", {}).keys() <= _RULES
        return path, first["msg"] if is_safe else first["type"]


@functools.lru_cache(maxsize=1024)
def adapter_of(kind: type) -> Adapter:
    return Adapter(kind)


def _field_names(schema: object) -> Iterator[str]:
    if isinstance(schema, list | tuple):
        for part in schema:
            yield from _field_names(part)
    elif isinstance(schema, dict):
        if isinstance(fields := schema.get("fields"), dict):
            yield from fields
        yield from (schema[key] for key in ("name", "validation_alias") if isinstance(schema.get(key), str))
        yield from _field_names(list(schema.values()))
