"""Which member of a union was sent. JSON names no class, so it is the one that would be written just as it has come."""

import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import PurePath
from types import NoneType
from typing import Any, NamedTuple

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
from ._values import SCALARS, Mismatch, as_json, difference, dumps

_FIX = "give each class a field like `kind: Literal['refund']`, or keep only one of them"


@dataclass(eq=False)
class Union(Shape):
    members: list[Shape]
    names: list[str]

    def read(self, value: Any) -> Any:
        if value is None and Scalar(NoneType) in self.members:
            return None
        mismatches: list[Mismatch] = []
        for group in self._candidates(value):
            fits = []
            for place in group:
                try:
                    fits.append((self.names[place], self.members[place].read(value)))
                except Mismatch as mismatch:
                    mismatches.append(mismatch)
            if fits:
                return _closest(value, fits)
        if len(mismatches) == 1:
            raise mismatches[0]
        raise Mismatch(f"expected {' | '.join(self.names)}, not this {type(value).__name__}")

    def _candidates(self, value: Any) -> list[list[int]]:
        """The members to try, in groups, the likeliest first.

        A record is left out if another knows more of the fields. Otherwise a `PartRefund` with a bad amount would
        pass for a whole `Refund`.
        """
        places = [place for place, member in enumerate(self.members) if member != Scalar(NoneType)]
        if len(places) == 1 or type(value) is not dict:
            return [places]
        # For each member: how many of the value's fields it does not know, and whether the value lacks one of its own.
        dropped: dict[int, int] = {}
        lacking: dict[int, bool] = {}
        for place in places:
            if not isinstance(record := _outline(self.members[place]), Record):
                lacking[place] = False
            elif _has_tags(value, record):
                known = record.fields.keys() | record.other_names
                lacking[place] = not (record.other_names or record.always_written <= value.keys())
                if not record.keeps_extras:
                    dropped[place] = len(value.keys() - known)
        fewest_dropped = min(dropped.values(), default=0)
        kept = [place for place in lacking if dropped.get(place, 0) <= fewest_dropped]
        return [[place for place in kept if not lacking[place]], [place for place in kept if lacking[place]]]

    def check(self) -> None:
        """Refuses members that JSON cannot tell apart."""
        for (name, one), (other_name, other) in itertools.combinations(zip(self.names, self.members, strict=True), 2):
            if _relation(one, other, set()) is _Relation.AMBIGUOUS:
                raise TypeError(
                    f"{name} and {other_name} can be the same in JSON, so one could arrive as the other; {_FIX}"
                )


def _outline(shape: Shape) -> Shape:
    while isinstance(shape, Alias | PydanticType):
        shape = shape.target if isinstance(shape, Alias) else shape.outline
    return shape


def _has_tags(value: dict[str, Any], record: Record) -> bool:
    """A field with one possible value is a tag. One with several may just have gained a value in newer code."""
    for name in record.fields.keys() & value.keys():
        tag = _outline(record.fields[name])
        if isinstance(tag, Choice) and len(tag.members) == 1 and dumps(value[name]) not in tag.members:
            return False
    return True


def _closest(given: Any, fits: list[tuple[str, Any]]) -> Any:
    if len(fits) == 1:
        return fits[0][1]
    ranked = sorted(((_distance(given, made), name, made) for name, made in fits), key=lambda fit: fit[0])
    _, name, best = ranked[0]
    for distance, other_name, other in ranked[1:]:
        if not any(distance) and difference(best, other) is not None:
            raise Mismatch(f"it is a {name} as much as a {other_name}; {_FIX}")
    return best


class _Distance(NamedTuple):
    """Between JSON and the value that was made of it, in fields. The first counts most."""

    dropped: int
    added: int
    converted: int


def _distance(given: Any, made: Any) -> _Distance:
    try:
        changes = list(_changes(given, as_json(made)))
    except (TypeError, ValueError):
        # It cannot be written, so it came from another language.
        return _Distance(dropped=0, added=0, converted=1)
    return _Distance(changes.count("dropped"), changes.count("added"), changes.count("converted"))


def _changes(given: Any, written: Any) -> Iterator[str]:
    if type(given) is type(written) is dict:
        yield from ("dropped" for _ in given.keys() - written.keys())
        yield from ("added" for _ in written.keys() - given.keys())
        for key in given.keys() & written.keys():
            yield from _changes(given[key], written[key])
    elif type(given) is type(written) is list and len(given) == len(written):
        for pair in zip(given, written, strict=True):
            yield from _changes(*pair)
    elif type(given) is not type(written) or given != written:
        yield "converted"


class _Relation(IntEnum):
    DISJOINT = 0
    """They are never the same JSON, as far as is known. `_closest` catches the rest."""
    EQUIVALENT = 1
    """Where they are the same JSON, they are the same value."""
    AMBIGUOUS = 2


_Seen = set[tuple[int, int]]
# Of two shapes, the one that comes first here is dealt with first.
_ORDER = (Unknown, Union, Choice, Anything, Scalar, TextType, Collection, FixedTuple, Map, Record)


def _relation(first: Shape, second: Shape, seen: _Seen) -> _Relation:
    one, other = sorted((_outline(first), _outline(second)), key=lambda shape: _ORDER.index(type(shape)))
    if (id(one), id(other)) in seen or one is other:
        return _Relation.EQUIVALENT
    seen = seen | {(id(one), id(other))}
    match one, other:
        case Unknown(), _:
            return _Relation.DISJOINT
        case Union(), _:
            return max(_relation(member, other, seen) for member in one.members)
        case Choice(), _:
            return max((_of_member(*member, other) for member in one.members.items()), default=_Relation.DISJOINT)
        case Anything(), Anything() | Scalar():
            return _Relation.EQUIVALENT
        case Anything(), Collection() | FixedTuple():
            return _relation(Collection(list, one), other, seen)
        case Anything(), Map() | Record():
            return _relation(Map(Scalar(str), one), other, seen)
        case Anything(), TextType():
            return _Relation.AMBIGUOUS
        case (Scalar(), Scalar()) | (TextType(), TextType()) if one == other:
            return _Relation.EQUIVALENT
        case Scalar(), TextType() if one.kind is str:
            return _Relation.AMBIGUOUS
        case TextType(), TextType() if issubclass(one.kind, PurePath) or issubclass(other.kind, PurePath):
            return _Relation.AMBIGUOUS
        case Collection(), Collection():
            # Both may be empty, whatever their items are.
            return max(_of_kinds(one.kind, other.kind), _relation(one.item, other.item, seen))
        case Collection(), FixedTuple():
            return _of_parts(one.kind, other.kind, (_relation(one.item, it, seen) for it in other.items))
        case FixedTuple(), FixedTuple() if len(one.items) == len(other.items):
            pairs = zip(one.items, other.items, strict=True)
            return _of_parts(one.kind, other.kind, (_relation(*pair, seen) for pair in pairs))
        case Map(), Map():
            return _of_maps(one, other, seen)
        case Map(), Record() if _is_text(one.key) or not other.always_written:
            parts = (_relation(one.item, other.fields[name], seen) for name in other.always_written)
            return _of_parts(dict, other.kind, parts)
        case Record(), Record():
            return _of_records(one, other, seen)
    return _Relation.DISJOINT


def _is_text(key: Shape) -> bool:
    return key == Scalar(str) or type(key) is Anything


def _of_kinds(one: type, other: type) -> _Relation:
    return _Relation.EQUIVALENT if one is other else _Relation.AMBIGUOUS


def _of_parts(one: type, other: type, parts: Iterable[_Relation]) -> _Relation:
    """One part that is always apart tells the wholes apart."""
    relation = _of_kinds(one, other)
    for part in parts:
        if part is _Relation.DISJOINT:
            return part
        relation = max(relation, part)
    return relation


def _of_maps(one: Map, other: Map, seen: _Seen) -> _Relation:
    items = _relation(one.item, other.item, seen)
    if items is _Relation.DISJOINT:
        # They share only the empty dict.
        return _Relation.EQUIVALENT
    if _is_text(one.key) != _is_text(other.key):
        return _Relation.AMBIGUOUS
    return max(items, _relation(one.key, other.key, seen))


def _of_member(text: str, member: object, other: Shape) -> _Relation:
    try:
        made = other.read(json.loads(text))
        if dumps(made) != text:
            return _Relation.DISJOINT
    except (TypeError, ValueError):
        return _Relation.DISJOINT
    # A member of a `StrEnum` is equal to its text.
    is_equivalent = made is member or (made == member and not SCALARS.isdisjoint({type(made), type(member)}))
    return _Relation.EQUIVALENT if is_equivalent else _Relation.AMBIGUOUS


def _of_records(one: Record, other: Record, seen: _Seen) -> _Relation:
    for writer, reader in (one, other), (other, one):
        if not (reader.keeps_extras or writer.always_written <= reader.fields.keys()):
            return _Relation.DISJOINT
    shared = [name for name in one.fields if name in other.fields and name in one.always_written | other.always_written]
    # Tags first, which spares a walk through every pair of a recursive union.
    shared.sort(key=lambda name: not isinstance(one.fields[name], Choice))
    return _of_parts(one.kind, other.kind, (_relation(one.fields[it], other.fields[it], seen) for it in shared))
