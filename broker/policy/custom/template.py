"""A custom tool's `argv`: items with `{name}` in them, and groups of items that come and go together."""

import re
from typing import Any

from broker.policy.custom.arguments import Argument
from broker.policy.document import Mistake, unknown
from catalog.spec import Args
from protocol.errors import Invalid
from protocol.text import quoted

_FIELD = re.compile(r"\{\{|\}\}|\{(\w+)\}")
# What the user wrote in front of a value, if it leaves no doubt that the value is not an option's name.
_SETTLED = re.compile(r"[^-@].*|-[^-].*|--.*=.*", re.DOTALL)
_OWN_SPELLING = ("choice", "pass_through")


class Template:
    def __init__(self, items: Any, arguments: dict[str, Argument]) -> None:
        if not isinstance(items, list):
            raise Mistake('Expected a list, one argument an item, such as `["check", "{path}"]`. There is no shell.')
        self._arguments = arguments
        self._groups = [item if isinstance(item, list) else [item] for item in items]
        self.used = {name for group in self._groups for name in self._checked_names(group)}

    def fill(self, args: Args) -> list[str]:
        argv: list[str] = []
        after_dashes = False
        for group in self._groups:
            for values in _rounds(group, args):
                for item in group:
                    if not self._is_switch(item):
                        argv.append(self._filled(item, values, after_dashes))
                        after_dashes |= item == "--"
        return argv

    def _filled(self, item: str, values: dict[str, Any], after_dashes: bool) -> str:
        filled, end = "", 0
        for match in _FIELD.finditer(item):
            filled, end, name = filled + item[end : match.start()], match.end(), match[1]
            value = str(values[name]) if name else match[0][0]
            kind = self._arguments[name].type if name else None
            if kind and kind not in _OWN_SPELLING:
                # An empty value would leave `-o` to take the next item, or let what follows it lead this one.
                if not value and item != match[0] and filled[:1] in "-" and "=" not in filled:
                    raise Invalid(f"{name}: it cannot be empty.")
                if _could_be_option(filled, value, kind, after_dashes):
                    raise Invalid(f"{name}: {quoted(value)} could be read as an option. Start it another way.")
            filled += value
        return filled + item[end:]

    def _is_switch(self, item: str) -> bool:
        match = _FIELD.fullmatch(item)
        return bool(match and match[1] and self._arguments[match[1]].type == "boolean")

    def _checked_names(self, group: list[Any]) -> list[str]:
        for item in group:
            if not isinstance(item, str) or "\0" in item:
                raise Mistake(f"Expected text in quotes, or a group of such, not {quoted(repr(item), 60)}.")
            for match in _FIELD.finditer(item):
                if match[1]:
                    self._check_field(match[1], item, item[: match.start()], len(group))
        names = _names(group)
        if len({name for name in names if self._arguments[name].is_list}) > 1:
            raise Mistake("A group is repeated for each value of its list, so it can hold only one list.")
        return names

    def _check_field(self, name: str, item: str, before: str, group_size: int) -> None:
        if name not in self._arguments:
            raise Mistake(f"{unknown('an argument', name, self._arguments)} For a plain brace, write it twice.")
        kind = self._arguments[name].type
        if kind == "content":
            raise Mistake(f"`{name}` is content, which only `stdin` can take.")
        if kind == "boolean" and (item != f"{{{name}}}" or group_size == 1):
            raise Mistake(f'A boolean switches a group on. Write `["{{{name}}}", "--its-option"]`.')
        written = _FIELD.sub(lambda match: "" if match[1] else match[0][0], before)
        if before.startswith(("-", "@")) and kind not in _OWN_SPELLING and not _SETTLED.fullmatch(written):
            raise Mistake(f"In {quoted(item)} the value would choose the option. Write `--option={{{name}}}`.")


def _could_be_option(before: str, value: str, kind: str, after_dashes: bool) -> bool:
    if before:
        return not _SETTLED.fullmatch(before)
    if value.startswith("@"):  # many programs read `@file` as more options, even after `--`
        return not (kind == "package" and "/" in value)
    return value.startswith("-") and not after_dashes


def _names(group: list[str]) -> list[str]:
    return [name for item in group for name in _FIELD.findall(item) if name]


def _rounds(group: list[str], args: Args) -> list[dict[str, Any]]:
    """The values for each appearance of a group: none if one is absent, and one for each item of a list."""
    values = {name: getattr(args, name) for name in _names(group)}
    if any(value is None or value is False for value in values.values()):
        return []
    for name, value in values.items():
        if isinstance(value, tuple):
            return [{**values, name: item} for item in value]
    return [values]
