"""Arguments for any tool, made from its rules alone."""

import itertools
import socket
from typing import NamedTuple

from catalog import rules, shapes
from catalog.confinement import Confinement
from protocol.errors import CallError
from protocol.limits import Limits
from protocol.workspace import Workspace

_RESERVED = socket.socket()
_RESERVED.bind(("127.0.0.1", 0))
DEAD_END = f"http://127.0.0.1:{_RESERVED.getsockname()[1]}"
"""A port that is ours, and takes no connection."""

# Tried in turn against a rule of any kind, so that a new grammar rarely needs anything here.
CANDIDATES = ("a.txt", "main", "1", "644", "a=b", "a/b", "1:1", "1d", "./a.txt", "a.txt:/a", "true", "0" * 64, "0" * 40)
CANDIDATES += ("/a", DEAD_END, "A <a@example.invalid>")


def scope_for(root):
    return rules.Scope(Confinement(Workspace(root=str(root))), str(root), ("true",), Limits())


class Slot(NamedTuple):
    """A place where a tool takes a string, however deep in lists, maps and structs."""

    key: str
    rule: rules.Rule
    wrap: object  # makes the argument's value from the string

    def __repr__(self):
        return self.key


def sample(shape, root):
    if isinstance(shape, shapes.Flag):
        return True
    if isinstance(shape, shapes.Number):
        return min(max(1, shape.rule.least), shape.rule.most)
    if isinstance(shape, shapes.Many):
        return [sample(shape.item, root)]
    if isinstance(shape, shapes.Map):
        return {sample(shape.key, root): sample(shape.item, root)}
    if isinstance(shape, shapes.Opaque):
        return {}
    if isinstance(shape, shapes.Record):
        return accepted(shape, root, {})
    for value in getattr(shape.rule, "values", CANDIDATES):
        if reads(shape, value, root):
            return value
    raise AssertionError(f"No candidate satisfies {shape.rule}. Add one to CANDIDATES.")


def reads(shape, value, root):
    try:
        shape.read(value, scope_for(root))
    except CallError:
        return False
    return True


def accepted(record, root, given):
    """`given`, with as few other arguments as make a valid call; or with the required ones if none do."""
    base = {key: sample(field.shape, root) for key, field in record.fields.items() if field.required} | given
    choices = [
        (key, value)
        for key, field in record.fields.items()
        if key not in given
        for value in getattr(getattr(field.shape, "rule", None), "values", None) or [sample(field.shape, root)]
    ]
    for count in range(4):
        for extra in itertools.combinations(choices, count):
            if reads(record, arguments := base | dict(extra), root):
                return arguments
    return base


def slots(record, root):
    def walk(shape, wrap):
        if isinstance(shape, shapes.String):
            yield shape.rule, wrap
        elif isinstance(shape, shapes.Many):
            yield from walk(shape.item, lambda value: wrap([value]))
        elif isinstance(shape, shapes.Map):
            yield from walk(shape.item, lambda value: wrap({sample(shape.key, root): value}))
            yield from walk(
                shape.key, lambda value: wrap({value if isinstance(value, str) else "\0": sample(shape.item, root)})
            )
        elif isinstance(shape, shapes.Record):
            for key, field in shape.fields.items():
                yield from walk(field.shape, lambda value, key=key: wrap({**sample(shape, root), key: value}))

    return [
        Slot(key, rule, wrap)
        for key, field in record.fields.items()
        for rule, wrap in walk(field.shape, lambda value: value)
    ]
