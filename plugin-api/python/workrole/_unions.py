"""Which member of a union was sent. JSON names no class, so it is the one that would be written just as it has come."""

import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import PurePath
from types import NoneType
from typing import Any

from ._shapes import Anything, Choice, Items, Named, Record, Row, Scalar, Shape, Table, Text, Unknown, Validated
from ._values import SCALARS, Misfit, as_json, difference, dumps

_FIX = "give each class a field like `kind: Literal['refund']`, or keep only one of them"


@dataclass(eq=False)
class Union(Shape):
    members: list[Shape]
    names: list[str]

    def read(self, value: Any) -> Any:
        if value is None and Scalar(NoneType) in self.members:
            return None
        misfits: list[Misfit] = []
        for group in self._candidates(value):
            fits = []
            for place in group:
                try:
                    fits.append((self.names[place], self.members[place].read(value)))
                except Misfit as misfit:
                    misfits.append(misfit)
            if fits:
                return _closest(value, fits)
        if len(misfits) == 1:
            raise misfits[0]
        raise Misfit(f"expected {' | '.join(self.names)}, not this {type(value).__name__}")

    def _candidates(self, value: Any) -> list[list[int]]:
        """The members to try, in groups, the likeliest first.

        A record is left out if another knows more of the fields. Otherwise a `PartRefund` with a bad amount would
        pass for a whole `Refund`.
        """
        places = [place for place, member in enumerate(self.members) if member != Scalar(NoneType)]
        if len(places) == 1 or type(value) is not dict:
            return [places]
        dropped, lacking = {}, {}
        for place in places:
            if not isinstance(record := _outline(self.members[place]), Record):
                lacking[place] = False
            elif _has_tags(value, record):
                known = record.fields.keys() | record.other_names
                lacking[place] = not (record.other_names or record.always_written <= value.keys())
                if not record.keeps_extras:
                    dropped[place] = len(value.keys() - known)
        kept = [place for place in lacking if dropped.get(place, 0) <= min(dropped.values(), default=0)]
        return [[place for place in kept if lacking[place] == lacks] for lacks in (False, True)]

    def check(self) -> None:
        """Refuses members that JSON cannot tell apart."""
        for (name, one), (other_name, other) in itertools.combinations(zip(self.names, self.members, strict=True), 2):
            if _relation(one, other, set()) is _Relation.CONFUSED:
                raise TypeError(
                    f"{name} and {other_name} can be the same in JSON, so one could arrive as the other; {_FIX}"
                )


def _outline(shape: Shape) -> Shape:
    while isinstance(shape, Named | Validated):
        shape = shape.target if isinstance(shape, Named) else shape.outline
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
            raise Misfit(f"it is a {name} as much as a {other_name}; {_FIX}")
    return best


def _distance(given: Any, made: Any) -> tuple[int, ...]:
    """How many fields were dropped, how many added, and how many values converted."""
    try:
        changes = list(_changes(given, as_json(made)))
    except (TypeError, ValueError):
        # It cannot be written, so it came from another language.
        return (0, 0, 1)
    return tuple(changes.count(change) for change in ("dropped", "added", "converted"))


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
    APART = 0
    """They are never the same JSON, as far as is known. `_closest` catches the rest."""
    ALIKE = 1
    """Where they are the same JSON, they are the same value."""
    CONFUSED = 2


_Seen = set[tuple[int, int]]
# Of two shapes, the one that comes first here is dealt with first.
_ORDER = (Unknown, Union, Choice, Anything, Scalar, Text, Items, Row, Table, Record)


def _relation(first: Shape, second: Shape, seen: _Seen) -> _Relation:
    one, other = sorted((_outline(first), _outline(second)), key=lambda shape: _ORDER.index(type(shape)))
    if (id(one), id(other)) in seen or one is other:
        return _Relation.ALIKE
    seen = seen | {(id(one), id(other))}
    match one, other:
        case Unknown(), _:
            return _Relation.APART
        case Union(), _:
            return max(_relation(member, other, seen) for member in one.members)
        case Choice(), _:
            return max((_of_member(*member, other) for member in one.members.items()), default=_Relation.APART)
        case Anything(), Anything() | Scalar():
            return _Relation.ALIKE
        case Anything(), Items() | Row():
            return _relation(Items(list, one), other, seen)
        case Anything(), Table() | Record():
            return _relation(Table(Scalar(str), one), other, seen)
        case Anything(), Text():
            return _Relation.CONFUSED
        case (Scalar(), Scalar()) | (Text(), Text()) if one == other:
            return _Relation.ALIKE
        case Scalar(), Text() if one.kind is str:
            return _Relation.CONFUSED
        case Text(), Text() if issubclass(one.kind, PurePath) or issubclass(other.kind, PurePath):
            return _Relation.CONFUSED
        case Items(), Items():
            # Both may be empty, whatever their items are.
            return max(_of_kinds(one.kind, other.kind), _relation(one.item, other.item, seen))
        case Items(), Row():
            return _of_parts(one.kind, other.kind, (_relation(one.item, it, seen) for it in other.items))
        case Row(), Row() if len(one.items) == len(other.items):
            pairs = zip(one.items, other.items, strict=True)
            return _of_parts(one.kind, other.kind, (_relation(*pair, seen) for pair in pairs))
        case Table(), Table():
            keys = _Relation.ALIKE if _is_text(one.key) == _is_text(other.key) else _Relation.CONFUSED
            items = _relation(one.item, other.item, seen)
            return max(_Relation.ALIKE, items and max(items, keys, _relation(one.key, other.key, seen)))
        case Table(), Record() if _is_text(one.key) or not other.always_written:
            parts = (_relation(one.item, other.fields[name], seen) for name in other.always_written)
            return _of_parts(dict, other.kind, parts)
        case Record(), Record():
            return _of_records(one, other, seen)
    return _Relation.APART


def _is_text(key: Shape) -> bool:
    return key == Scalar(str) or type(key) is Anything


def _of_kinds(one: type, other: type) -> _Relation:
    return _Relation.ALIKE if one is other else _Relation.CONFUSED


def _of_parts(one: type, other: type, parts: Iterable[_Relation]) -> _Relation:
    """One part that is always apart tells the wholes apart."""
    relation = _of_kinds(one, other)
    for part in parts:
        if part is _Relation.APART:
            return part
        relation = max(relation, part)
    return relation


def _of_member(text: str, member: object, other: Shape) -> _Relation:
    try:
        made = other.read(json.loads(text))
        if dumps(made) != text:
            return _Relation.APART
    except (TypeError, ValueError):
        return _Relation.APART
    # A member of a `StrEnum` is equal to its text.
    is_alike = made is member or (made == member and not SCALARS.isdisjoint({type(made), type(member)}))
    return _Relation.ALIKE if is_alike else _Relation.CONFUSED


def _of_records(one: Record, other: Record, seen: _Seen) -> _Relation:
    for writer, reader in (one, other), (other, one):
        if not (reader.keeps_extras or writer.always_written <= reader.fields.keys()):
            return _Relation.APART
    shared = [name for name in one.fields if name in other.fields and name in one.always_written | other.always_written]
    # Tags first, which spares a walk through every pair of a recursive union.
    shared.sort(key=lambda name: not isinstance(one.fields[name], Choice))
    return _of_parts(one.kind, other.kind, (_relation(one.fields[it], other.fields[it], seen) for it in shared))
