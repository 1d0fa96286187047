"""Resolves annotations, whatever the version of Python: text, type variables, and the fields of generic classes."""

import inspect
import sys
import typing
from collections.abc import Callable, Sequence
from types import NoneType
from typing import Any, TypeVar, TypeVarTuple, get_args, get_origin

# By name, since `typing_extensions` has its own, and older Pythons lack some.
QUALIFIERS = ("Required", "NotRequired", "ReadOnly", "Final")


def names_in(function: Callable[..., Any]) -> dict[str, Any]:
    function = inspect.unwrap(function)
    module = inspect.getmodule(function)
    variables = {it.__name__: it for it in getattr(function, "__type_params__", ())}
    return (vars(module) if module else {}) | variables


def signature(function: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        import annotationlib

        # An annotation needs no quotes there, even if it names what only a type checker imports.
        return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    return inspect.signature(function)


def hint_name(hint: object) -> str:
    if hint is NoneType:
        return "None"
    return hint.__name__ if isinstance(hint, type) else repr(hint).replace("typing.", "")


def module_names(definition: object) -> dict[str, Any]:
    module = sys.modules.get(getattr(definition, "__module__", ""))
    return vars(module) if module else {}


def evaluate(text: object, names: dict[str, Any]) -> Any:
    def holder() -> None: ...

    holder.__annotations__ = {"value": text}
    # Without locals of its own, `List["Item"]` would keep the first meaning that it has had in any module.
    return typing.get_type_hints(holder, names, {}, include_extras=True)["value"]


def substitute(hint: Any, variables: dict[Any, Any]) -> Any:
    """With types in the place of its type variables."""
    if isinstance(hint, TypeVar):
        return variables.get(hint, hint)
    if get_origin(hint) and (own := getattr(hint, "__parameters__", ())):
        runs = [variables.get(it, it) if isinstance(it, TypeVarTuple) else [variables.get(it, it)] for it in own]
        return hint[tuple(it for run in runs for it in run)]
    return hint


def bind_variables(parameters: Sequence[Any], types: Sequence[Any]) -> dict[Any, Any]:
    """A `*Ts` stands for all the types that the other parameters leave."""
    for place, parameter in enumerate(parameters):
        if types and isinstance(parameter, TypeVarTuple):
            end = len(types) - (len(parameters) - place - 1)
            types = [*types[:place], types[place:end], *types[end:]]
    return dict(zip(parameters, types, strict=False))


def _variables(hint: Any) -> dict[Any, dict[Any, Any]]:
    """What the type variables stand for in a class and in each of its bases."""
    kind = get_origin(hint) or hint
    own = bind_variables(getattr(kind, "__parameters__", ()), get_args(hint))
    found = {kind: own}
    for base in getattr(kind, "__dict__", {}).get("__orig_bases__", getattr(kind, "__bases__", ())):
        if get_origin(base) is not typing.Generic:
            found = _variables(substitute(base, own)) | found
    return found


def field_hints(hint: Any) -> dict[str, Any]:
    kind, variables = get_origin(hint) or hint, _variables(hint)
    try:
        hints = typing.get_type_hints(kind, include_extras=True)
    except NameError:
        # Python 3.12 does not look among the parameters of a `class Box[T]`.
        parameters = {it.__name__: it for base in variables for it in getattr(base, "__type_params__", ())}
        hints = typing.get_type_hints(kind, localns=parameters, include_extras=True)
    # Bases come first, so a field is filled by the class that has declared it.
    owners: dict[str, Any] = {}
    for base in variables:
        for name in getattr(base, "__dataclass_fields__", None) or getattr(base, "__annotations__", ()):
            owners.setdefault(name, base)
    return {name: substitute(it, variables[owners.get(name, kind)]) for name, it in hints.items()}


def qualifiers(hint: Any) -> set[str]:
    name = getattr(get_origin(hint), "_name", None)
    if name in QUALIFIERS or get_origin(hint) is typing.Annotated:
        return {str(name)} | qualifiers(get_args(hint)[0])
    return set()
