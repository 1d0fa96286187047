"""Turns an annotation into the shape that reads it, or refuses it by name."""

import dataclasses
import inspect
import typing
from collections import abc
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Any, NamedTuple, TypeVar, get_args, get_origin
from uuid import UUID

from ._hints import (
    QUALIFIERS,
    bind_variables,
    evaluate,
    field_hints,
    hint_name,
    module_names,
    names_in,
    qualifiers,
    substitute,
)
from ._pydantic import Adapter, adapter_of, is_constraint, is_for_pydantic, is_pydantics
from ._shapes import (
    Alias,
    Anything,
    Choice,
    Collection,
    FixedTuple,
    Map,
    PydanticType,
    Record,
    Scalar,
    Shape,
    TextType,
    Unknown,
)
from ._unions import Union
from ._values import SCALARS

Reader = Callable[[Any], Any]

_COLLECTIONS: dict[object, type] = {tuple: tuple, set: set, frozenset: frozenset, abc.Set: set, abc.MutableSet: set}
_COLLECTIONS |= dict.fromkeys([list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable], list)


class _Scope(NamedTuple):
    """Where an annotation stands."""

    names: dict[str, Any]
    owner: object = None
    """What `Self` means."""


def reader(hint: object, names: dict[str, Any] | None = None) -> Reader:
    """`names` resolve the parts that are text. Raises `TypeError` for what no JSON can be read as."""
    builder = _Builder()
    try:
        shape = builder.shape(hint, _Scope(names or {}))
        for union in builder.unions:
            union.check()
    except NameError as error:
        raise TypeError(
            f"{error}; a payload's types must exist when it is read, not only under TYPE_CHECKING"
        ) from None
    except (AttributeError, SyntaxError) as error:
        raise TypeError(f"{hint_name(hint)} is not a type: {error}") from None
    except RecursionError:
        raise TypeError(f"{hint_name(hint)} never ends; let it contain itself only inside a container") from None
    return shape.read


def reader_in(what: str, function: Callable[..., Any], hint: object) -> Reader:
    """Of one annotation of a function. The others may name what is imported only for a type checker."""
    try:
        return reader(hint, names_in(function))
    except TypeError as error:
        raise TypeError(f"{what}: {error}") from None


def item_in(what: str, function: Callable[..., Any], hint: Any) -> Any:
    """What a function's `list[T]` says of one item. The exceptions that a chunk may give in its place are left out."""
    try:
        hint = evaluate(Any if hint is inspect.Signature.empty else hint, names_in(function))
    except (NameError, AttributeError, SyntaxError) as error:
        raise TypeError(f"{what}: {error}") from None
    while get_origin(hint) is typing.Annotated or hasattr(hint, "__value__"):
        hint = get_args(hint)[0] if get_origin(hint) is typing.Annotated else hint.__value__
    if hint is not Any and _COLLECTIONS.get(get_origin(hint) or hint) is not list:
        raise TypeError(f"{what}: with `chunk` it is a list, as in list[{hint_name(hint)}]")
    item = next(iter(get_args(hint)), Any)
    members = get_args(item) if get_origin(item) in (UnionType, typing.Union) else [item]
    values = [it for it in members if not (isinstance(it, type) and issubclass(it, BaseException))]
    return typing.Union[tuple(values)] if values else Any  # noqa: UP007


class _Builder:
    def __init__(self) -> None:
        self.unions: list[Union] = []
        # A list, since not every annotation can be hashed.
        self._known: list[tuple[object, Shape]] = []

    def shape(self, hint: Any, scope: _Scope) -> Shape:
        for known, shape in self._known:
            if known == hint:
                return shape
        origin, args = get_origin(hint) or hint, get_args(hint)
        if isinstance(hint, str | typing.ForwardRef):
            text = hint if isinstance(hint, str) else hint.__forward_arg__
            return self._named((text, id(scope.names), scope.owner), evaluate(hint, scope.names), scope)
        if type(origin).__name__ == "TypeAliasType":
            if str(origin.__module__).startswith("pydantic."):
                return PydanticType(_adapter(hint))
            variables = bind_variables(origin.__type_params__, args)
            return self._named(hint, substitute(origin.__value__, variables), _Scope(module_names(origin)))
        if origin is typing.Annotated:
            return self._annotated(hint, scope)
        if getattr(origin, "_name", None) in QUALIFIERS:
            return self.shape(args[0] if args else Any, scope)
        if isinstance(hint, typing.NewType):
            return self.shape(hint.__supertype__, scope)
        if isinstance(hint, TypeVar):
            bound = typing.Union[hint.__constraints__] if hint.__constraints__ else hint.__bound__  # noqa: UP007
            return self.shape(bound or Any, scope)
        if hint is typing.Self and scope.owner:
            return self.shape(scope.owner, scope)
        if hint is Any or hint is object:
            return Anything()
        if hint is None or hint is typing.LiteralString:
            return Scalar(NoneType if hint is None else str)
        if origin in (UnionType, typing.Union):
            union = Union([self.shape(arg, scope) for arg in args], [hint_name(arg) for arg in args])
            self.unions.append(union)
            return union
        if origin is typing.Literal:
            return self._choice(hint, f"one of {args}", list(args), None)
        if isinstance(origin, type) and (made := self._of_class(hint, origin, scope)):
            return made
        raise TypeError(
            f"{hint_name(hint)} cannot be read from JSON; use a dataclass, a pydantic model, a plain type or Any"
        )

    def _of_class(self, hint: Any, kind: Any, scope: _Scope) -> Shape | None:
        args = get_args(hint)
        if kind in SCALARS:
            return Scalar(kind)
        if is_pydantics(kind):
            return self._model(hint, kind)
        if kind in (datetime, date, time, UUID, Decimal) or issubclass(kind, PurePath):
            return TextType(kind)
        if issubclass(kind, Enum):
            return self._choice(hint, f"a {kind.__name__}", list(kind.__members__.values()), kind)
        if kind is tuple and args and args[-1] is not ...:
            if any(getattr(arg, "__unpacked__", False) for arg in args):
                return None
            return FixedTuple(tuple, [self.shape(arg, scope) for arg in args])
        if kind in _COLLECTIONS:
            return Collection(_COLLECTIONS[kind], self.shape(args[0] if args else Any, scope))
        if kind in (dict, abc.Mapping, abc.MutableMapping):
            key, item = (self.shape(arg, scope) for arg in args or (Any, Any))
            if isinstance(key, Collection | FixedTuple | Map | Record | Union):
                raise TypeError(f"the keys of {hint_name(hint)} cannot be read from JSON's text; use a list of pairs")
            return Map(key, item)
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            row, hints = FixedTuple(kind), field_hints(hint)
            self._known.append((hint, row))
            row.items = [self.shape(hints.get(name, Any), _Scope(module_names(kind), hint)) for name in kind._fields]
            return row
        if dataclasses.is_dataclass(kind):
            return self._dataclass(hint, kind)
        if issubclass(kind, dict) and hasattr(kind, "__required_keys__"):
            return self._typed_dict(hint, kind)
        return None

    def _choice(self, hint: object, name: str, members: list[Any], otherwise: Reader | None) -> Shape:
        try:
            return Choice(name, members, otherwise)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{hint_name(hint)} cannot be read from JSON: {error}") from None

    def _named(self, key: object, target: object, scope: _Scope) -> Shape:
        for known, shape in self._known:
            if known == key:
                return shape
        named = Alias()
        self._known.append((key, named))
        named.target = self.shape(target, scope)
        return named

    def _dataclass(self, hint: Any, kind: Any) -> Shape:
        record, hints, scope = Record(kind), field_hints(hint), _Scope(module_names(kind), hint)
        self._known.append((hint, record))
        for name, it in hints.items():
            if isinstance(it, dataclasses.InitVar) and not hasattr(kind, name):
                raise TypeError(
                    f"{hint_name(hint)} cannot be read from JSON, since its InitVar `{name}` is not written"
                )
        for field in dataclasses.fields(kind):
            if not field.init:
                record.set_later.add(field.name)
                record.fields[field.name] = self._if_readable(hints[field.name], scope)
                continue
            record.fields[field.name] = self.shape(hints[field.name], scope)
            if field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING:
                record.required.append(field.name)
        record.fields = {name: it for name, it in record.fields.items() if not isinstance(it, Unknown)}
        record.always_written = set(record.fields)
        return record

    def _typed_dict(self, hint: Any, kind: Any) -> Shape:
        record = Record(dict)
        self._known.append((hint, record))
        for name, it in field_hints(hint).items():
            record.fields[name] = self.shape(it, _Scope(module_names(kind), hint))
            # Its own list misses the marks in annotations that are text.
            marks = qualifiers(it)
            if "Required" in marks or (name in kind.__required_keys__ and "NotRequired" not in marks):
                record.required.append(name)
        record.always_written = set(record.required)
        return record

    def _if_readable(self, hint: object, scope: _Scope) -> Shape:
        known, unions = len(self._known), len(self.unions)
        try:
            return self.shape(hint, scope)
        except (TypeError, NameError):
            del self._known[known:], self.unions[unions:]
            return Unknown()

    def _annotated(self, hint: Any, scope: _Scope) -> Shape:
        inner, *notes = get_args(hint)
        if not (notes := [note for note in notes if is_for_pydantic(note)]):
            return self.shape(inner, scope)
        validated = PydanticType(_adapter(hint))
        if all(map(is_constraint, notes)):
            # pydantic takes the first of two members that fit, so a union is still read here.
            before = len(self.unions)
            outline = self._if_readable(inner, scope)
            if any(sum(it != Scalar(NoneType) for it in union.members) > 1 for union in self.unions[before:]):
                validated.outline, validated.reads_outline = outline, True
        return validated

    def _model(self, hint: Any, kind: Any) -> Shape:
        validated = PydanticType(_adapter(hint))
        self._known.append((hint, validated))
        fields = getattr(kind, "__pydantic_fields__", None) or getattr(kind, "model_fields", None)
        if fields is None or getattr(kind, "__pydantic_root_model__", False):
            if validated.adapter.is_text():
                validated.outline = TextType(kind)
            return validated
        config = getattr(kind, "model_config", None) or getattr(kind, "__pydantic_config__", {})
        record = validated.outline = Record(kind, keeps_extras=config.get("extra") == "allow")
        record.other_names = set(getattr(kind, "model_computed_fields", ()))
        # Its own unions are pydantic's to read, and the enqueue tries them out.
        unions = len(self.unions)
        for name, field in fields.items():
            outline = (
                Unknown() if field.metadata else self._if_readable(field.annotation, _Scope(module_names(kind), hint))
            )
            record.fields[field.alias or name] = outline
            aliases = [name, field.serialization_alias, field.validation_alias]
            record.other_names |= {it for it in aliases if isinstance(it, str) and it != (field.alias or name)}
        del self.unions[unions:]
        record.always_written = set(record.fields)
        return validated


def _adapter(hint: Any) -> Adapter:
    try:
        return adapter_of(hint) if isinstance(hint, type) else Adapter(hint)
    except Exception as error:
        raise TypeError(f"pydantic cannot read {hint_name(hint)}: {str(error).splitlines()[0]}") from None
