"""A custom tool's `[args.NAME]` tables, as the Struct that a built-in tool would have declared."""

import re
from typing import Annotated, Any, NamedTuple

import msgspec

from broker.policy.document import Mistake, Reader, read_table, table, under
from broker.policy.keys import many, one_of, switch, text
from catalog import rules
from catalog.spec import Args
from protocol.text import quoted

_STRING_RULES: dict[str, rules.Rule] = {
    "text": rules.Text,
    "name": rules.Name,
    "read_path": rules.ReadPath,
    "write_path": rules.WritePath,
    "glob": rules.Glob,
    "git_ref": rules.GitRef,
    "package": rules.PackageSpec,
    "url": rules.Url,
    "content": rules.Content,
    "pass_through": rules.PassThrough,
}
_OTHER_TYPES: dict[str, type] = {"integer": int, "number": float, "boolean": bool}
_NEEDED_KEYS = {"integer": {"min", "max"}, "number": {"min", "max"}, "choice": {"choices"}, "pattern": {"pattern"}}


class Argument(NamedTuple):
    type: str
    is_list: bool
    hint: Any
    default: Any


class _Pattern(rules.Grammar):
    """A user's expression may well match a NUL, which no argument can hold."""

    def check(self, value: str, scope: rules.Scope) -> str:
        return rules.Text.check(super().check(value, scope), scope)


def _number(value: Any) -> float:
    if type(value) not in (int, float) or not abs(value) < 2**53:
        raise Mistake(f"Expected a number, not {quoted(repr(value), 60)}.")
    return value  # type: ignore[no-any-return]


def _pattern(value: Any) -> str:
    try:
        return re.compile(text(value)).pattern
    except (re.error, OverflowError, RecursionError) as error:
        raise Mistake(f"It is not a regular expression: {error}.") from None


_KEYS: dict[str, Reader] = {
    "type": one_of("an argument type", [*_STRING_RULES, *_OTHER_TYPES, "choice", "pattern"]),
    "description": text,
    "list": switch,
    "optional": switch,
    "default": lambda value: value,
    "min": _number,
    "max": _number,
    "choices": many(text, commas=False, least=1),
    "pattern": _pattern,
}


def read_arguments(value: Any) -> dict[str, Argument]:
    arguments = {}
    for name, declared in table(value).items():
        with under(name):
            if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", name):
                raise Mistake("An argument's name is snake_case: small letters, digits and `_`.")
            arguments[name] = _argument(read_table(declared, _KEYS))
    return arguments


def as_struct(tool: str, arguments: dict[str, Argument]) -> type[Args]:
    fields = [(name, argument.hint, argument.default) for name, argument in arguments.items()]
    struct: Any = msgspec.defstruct(f"{tool}Args", fields, bases=(Args,), frozen=True, kw_only=True)
    return struct  # type: ignore[no-any-return]


def _argument(keys: dict[str, Any]) -> Argument:
    kind, is_list = keys.get("type", ""), keys.get("list", False)
    needed = {"type", "description", *_NEEDED_KEYS.get(kind, ())}
    if missing := needed - keys.keys():
        raise Mistake(f"It needs {' and '.join(f'`{key}`' for key in sorted(missing))}.")
    for key in keys.keys() - needed - {"list", "optional", "default"}:
        with under(key):
            raise Mistake(f"It does not apply to the type `{kind}`.")
    if is_list and kind in ("boolean", "content"):
        raise Mistake(f"The type `{kind}` cannot be a list.")

    hint: Any = _OTHER_TYPES.get(kind, str)
    hint = tuple[hint, ...] if is_list else hint
    rule = _rule(kind, keys)
    default: Any = msgspec.NODEFAULT
    if "default" in keys:
        with under("default"):
            default = _default(keys["default"], hint, rule)
    elif kind == "boolean":
        default = False
    elif keys.get("optional"):
        default, hint = ((), hint) if is_list else (None, hint | None)
    doc = rules.Doc(keys["description"])
    return Argument(kind, is_list, Annotated[hint, rule, doc] if rule else Annotated[hint, doc], default)


def _rule(kind: str, keys: dict[str, Any]) -> rules.Rule | None:
    if "min" in keys:
        if keys["min"] > keys["max"]:
            raise Mistake("`min` is above `max`.")
        return rules.Between(keys["min"], keys["max"])
    if kind == "choice":
        return rules.OneOf(*keys["choices"])
    if kind == "pattern":
        return _Pattern(f"of the form `{keys['pattern']}`", keys["pattern"])
    return _STRING_RULES.get(kind)


def _default(value: Any, hint: Any, rule: rules.Rule | None) -> Any:
    try:
        default = msgspec.convert(value, hint)
    except msgspec.ValidationError as error:
        raise Mistake(f"{error}.") from None
    for item in default if isinstance(default, tuple) else [default]:
        if isinstance(rule, rules.OneOf) and item not in rule.values:
            raise Mistake(f"{quoted(item)} is not among the choices.")
        if isinstance(rule, rules.Between) and not rule.least <= item <= rule.most:
            raise Mistake(f"{item} is not between `min` and `max`.")
    return default
