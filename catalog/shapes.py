"""Reading arguments as clients really send them, and the JSON schema that describes them.

Each annotated type compiles to a Shape, which does both, so that the two cannot drift apart.
"""

import math
import types
from enum import Enum
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import msgspec

from catalog.rules import Doc, Keys, Listed, OneOf, Rule, Scope
from protocol.errors import CallError, Invalid, SpecError
from protocol.text import is_unicode, quoted

_MOST_ITEMS = 10_000
_BOOLS = {"true": True, "false": False, "1": True, "0": False}


class Shape:
    def read(self, value: Any, scope: Scope) -> Any:
        raise NotImplementedError

    def schema(self) -> dict[str, Any]:
        raise NotImplementedError

    def is_absent(self, value: Any) -> bool:
        """Whether a client means "not given". The text `null` does, except where it could be a value."""
        return value is None or value in ("", "null")


def _wrong(expected: str, value: Any) -> Invalid:
    return Invalid(f"Expected {expected}, not {quoted(msgspec.json.encode(value).decode(), 80)}.")


def _unpacked(value: Any, kind: type) -> Any:
    """A list or an object that was sent as JSON text."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        try:
            decoded = msgspec.json.decode(value)
        except (ValueError, RecursionError):
            return value
        if isinstance(decoded, kind):
            return decoded
    return value


class Flag(Shape):
    def read(self, value: Any, scope: Scope) -> bool:
        flag = _BOOLS.get(str(value).lower()) if isinstance(value, str | int) else None
        if flag is None:
            raise _wrong("true or false", value)
        return flag

    def schema(self) -> dict[str, Any]:
        return {"type": "boolean"}


class Number(Shape):
    def __init__(self, kind: type, rule: Rule) -> None:
        self.kind = kind
        self.rule = rule

    def read(self, value: Any, scope: Scope) -> Any:
        if type(value) is not self.kind:
            try:
                number = float(value) if type(value) in (str, int, float) else math.nan
            except (ValueError, OverflowError):
                number = math.nan
            if not math.isfinite(number) or self.kind(number) != number:
                raise _wrong("a whole number" if self.kind is int else "a number", value)
            value = self.kind(number)
        return self.rule.check(value, scope)

    def schema(self) -> dict[str, Any]:
        return {"type": "integer" if self.kind is int else "number", **self.rule.schema()}


class String(Shape):
    def __init__(self, rule: Rule, kind: type = str) -> None:
        self.rule = rule
        self.kind = kind

    def read(self, value: Any, scope: Scope) -> Any:
        if type(value) is int:  # `["-n", 5]`: unlike a float or a bool, it has one spelling
            value = str(value)
        elif type(value) is not str:
            raise _wrong("a string", value)
        elif not is_unicode(value):
            raise Invalid("It holds half of a surrogate pair, which is not text.")
        return self.kind(self.rule.check(value, scope))

    def schema(self) -> dict[str, Any]:
        return {"type": "string", **self.rule.schema()}

    def is_absent(self, value: Any) -> bool:
        return value is None or (value == "" and not self.rule.takes_empty)


class Many(Shape):
    def __init__(self, item: Shape) -> None:
        self.item = item

    def read(self, value: Any, scope: Scope) -> tuple[Any, ...]:
        items = _unpacked(value, list)
        if not isinstance(items, list):
            items = [items]
        if len(items) > _MOST_ITEMS:
            raise Invalid(f"It has more than {_MOST_ITEMS:,} items. Send them in several calls.")
        return tuple([self.item.read(item, scope) for item in items])

    def schema(self) -> dict[str, Any]:
        return {"type": "array", "items": self.item.schema()}

    def is_absent(self, value: Any) -> bool:
        """One string stands for a list of one, so `null` may be a file's name or a pattern."""
        takes_text = isinstance(self.item, String) and not isinstance(self.item.rule, OneOf)
        return super().is_absent(value) and not (takes_text and value == "null")


class Map(Shape):
    def __init__(self, key: Shape, item: Shape) -> None:
        self.key = key
        self.item = item

    def read(self, value: Any, scope: Scope) -> dict[str, Any]:
        pairs = _unpacked(value, dict)
        if not isinstance(pairs, dict) or len(pairs) > _MOST_ITEMS:
            raise _wrong("an object", value)
        return {self.key.read(key, scope): self.item.read(item, scope) for key, item in pairs.items()}

    def schema(self) -> dict[str, Any]:
        return {"type": "object", "additionalProperties": self.item.schema()}


class Deferred:
    """Marks a `dict[str, Any]` of another tool's arguments, which that tool's own rules will check."""


class Opaque(Shape):
    def read(self, value: Any, scope: Scope) -> dict[str, Any]:
        if not isinstance(pairs := _unpacked(value, dict), dict):
            raise _wrong("an object", value)
        return pairs

    def schema(self) -> dict[str, Any]:
        return {"type": "object", "additionalProperties": True}


class Field(NamedTuple):
    name: str
    shape: Shape
    doc: str
    required: bool
    default: Any
    listed: Listed


class Record(Shape):
    def __init__(self, struct: type[msgspec.Struct]) -> None:
        self.struct = struct
        self.fields = {info.encode_name: _field(struct, info) for info in msgspec.structs.fields(struct)}
        self._required = [key for key, field in self.fields.items() if field.required]
        self._checked_defaults = [
            field
            for field in self.fields.values()
            if isinstance(field.shape, String) and field.shape.rule.checks_default and isinstance(field.default, str)
        ] + [field for field in self.fields.values() if isinstance(field.shape, Many) and field.default]

    def read(self, value: Any, scope: Scope, also: tuple[str, ...] = ()) -> Any:
        """`also` names arguments that were read elsewhere, for the list in an error."""
        if type(value) is not dict and not isinstance(value := _unpacked(value, dict), dict):
            raise _wrong("an object", value)
        values = {}
        for key, given in value.items():
            field = self.fields.get(key)
            if field is None:
                raise Invalid(f"Unknown argument {quoted(key)}. Valid arguments: {', '.join([*self.fields, *also])}.")
            if given is None or (not field.required and field.shape.is_absent(given)):
                continue
            try:
                values[field.name] = field.shape.read(given, scope)
            except CallError as error:
                raise type(error)(f"{key}: {error}") from None
        for key in self._required:
            if values.get(self.fields[key].name, ()) == ():
                raise Invalid(f"The argument `{key}` is missing or empty. {self.fields[key].doc}")
        for field in self._checked_defaults:
            if field.name not in values:
                default = list(field.default) if isinstance(field.default, tuple) else field.default
                values[field.name] = field.shape.read(default, scope)
        return self.struct(**values)

    def schema(self) -> dict[str, Any]:
        properties = {}
        for key, field in self.fields.items():
            properties[key] = described = field.shape.schema()
            if field.doc:
                described["description"] = field.doc
            if not field.required and field.default:
                described["default"] = msgspec.to_builtins(field.default)
        return {"type": "object", "properties": properties} | ({"required": self._required} if self._required else {})


def _field(struct: type, info: msgspec.structs.FieldInfo) -> Field:
    marks: list[Any] = []
    try:
        shape = _compile(info.type, marks)
    except SpecError as error:
        raise SpecError(f"{struct.__name__}.{info.name} {error}") from None
    doc = next((mark for mark in marks if isinstance(mark, Doc)), Doc(""))
    default = None if info.default is msgspec.NODEFAULT else info.default
    return Field(info.name, shape, doc.text, info.required, default, doc.listed)


def _compile(hint: Any, marks: list[Any]) -> Shape:
    """`marks` gathers the annotations met on the way in, so that a list's rule reaches its items."""
    origin, inner = get_origin(hint), get_args(hint)
    if origin is Annotated:
        marks.extend(inner[1:])
        return _compile(inner[0], marks)
    if origin in (Union, types.UnionType) and len(inner) == 2 and type(None) in inner:
        return _compile(next(kind for kind in inner if kind is not type(None)), marks)
    if origin is tuple and inner[1:] == (...,):
        return Many(_compile(inner[0], marks))
    if origin is dict and Deferred in marks:
        return Opaque()
    if origin is dict:
        keys = [mark.rule for mark in marks if isinstance(mark, Keys)]
        return Map(String(_rule(str, keys, "for its keys")), _compile(inner[1], marks))
    if origin is Literal and all(isinstance(value, str) for value in inner):
        return String(OneOf(*inner))
    if hint is bool:
        return Flag()
    if hint is str:
        return String(_rule(hint, marks, "in its type"))
    if hint in (int, float):
        return Number(hint, _rule(hint, marks, "in its type"))
    if isinstance(hint, type) and issubclass(hint, Enum):
        return String(OneOf(*(member.value for member in hint)), hint)
    if isinstance(hint, type) and issubclass(hint, msgspec.Struct):
        return Record(hint)
    raise SpecError(f"has the type {hint}, which clients cannot be told about. Lists are `tuple[X, ...]`.")


def _rule(kind: type, marks: list[Any], where: str) -> Rule:
    rules = [mark for mark in marks if isinstance(mark, Rule)]
    if len(rules) != 1 or kind not in rules[0].kinds:
        raise SpecError(f"needs exactly one rule for {kind.__name__} {where}. See catalog/rules.py.")
    return rules[0]


def rules_in(shape: Shape) -> list[Rule]:
    if isinstance(shape, Record):
        return [rule for field in shape.fields.values() for rule in rules_in(field.shape)]
    if isinstance(shape, Many | Map):
        return rules_in(shape.item)
    return [shape.rule] if isinstance(shape, String | Number) else []
