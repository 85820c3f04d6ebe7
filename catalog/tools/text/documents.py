"""YAML and TOML to JSON, and JSON back to YAML."""

import json
import re
import tomllib
from collections.abc import Iterator
from functools import cache
from typing import Any

from catalog.context import Context
from protocol.errors import Failed, OverLimit
from protocol.text import quoted, size, some, toml_hint

# YAML 1.2's core schema. PyYAML's 1.1 reads the key `on` as true, the country `NO` as false, and `22:22` as 1342.
_CORE = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(?:0|[1-9][0-9]*)|0x[0-9a-fA-F]+|0o[0-7]+",
    "float": r"[-+]?(?:(?:\.[0-9]+|[0-9]+\.[0-9]*)(?:[eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": r"<<",
}
_TAG = "tag:yaml.org,2002:"
_FALSE_SPACE = r"(?m)^ *(?:- +)?(?:-|[\w.-]+:)?[\u00a0\u202f\u3000]"


@cache
def _loader() -> Any:
    """The pure-Python loader: libyaml overflows the stack on deep nesting."""
    import yaml

    def untagged(loader: Any, node: yaml.Node) -> Any:
        """A tag such as `!Ref` or `!!python/object` is dropped, never obeyed."""
        loader.dropped_tags += [node.tag.replace(_TAG, "!!")]
        if isinstance(node, yaml.MappingNode):
            return loader.construct_mapping(node, deep=True)
        return loader.construct_sequence(node, deep=True) if isinstance(node, yaml.SequenceNode) else node.value

    def compose_mapping_node(loader: Any, anchor: Any) -> Any:
        node, keys = yaml.SafeLoader.compose_mapping_node(loader, anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in keys:
                    loader.repeated_keys += [f"{quoted(key.value, 40)} (line {key.start_mark.line + 1})"]
                keys.add(key.value)
        return node

    members = {"yaml_implicit_resolvers": {}, "compose_mapping_node": compose_mapping_node}
    loader: Any = type("Loader", (yaml.SafeLoader,), members)
    for name, pattern in _CORE.items():
        loader.add_implicit_resolver(_TAG + name, re.compile(rf"(?:{pattern})\Z"), None)
    loader.add_constructor(f"{_TAG}int", lambda _, node: int(node.value, 0))
    for tag in (None, f"{_TAG}binary", f"{_TAG}timestamp", f"{_TAG}set"):
        loader.add_constructor(tag, untagged)
    return loader


def _yaml_documents(source: str, notes: list[str]) -> Iterator[Any]:
    loader = _loader()(source)
    loader.dropped_tags, loader.repeated_keys = [], []
    while loader.check_data():
        yield loader.get_data()
    if tags := [quoted(tag, 40) for tag in dict.fromkeys(loader.dropped_tags)]:
        notes.append(f"Values are shown without their tags: {some(tags, 5)}.")
    if loader.repeated_keys:
        notes.append(f"Of a key that is repeated, only the last value counts: {some(loader.repeated_keys, 5)}.")


def _false_spaces(source: str) -> list[str]:
    """Text pasted from a web page may have these as indentation, or after a key."""
    if not (found := re.search(_FALSE_SPACE, source)):
        return []
    line = source.count("\n", 0, found.start()) + 1
    return [f"Line {line} has U+{ord(found[0][-1]):04X}, which looks like a space but is read as text."]


def as_json(source: str, path: str, most: int, ctx: Context, notes: list[str]) -> bytes:
    """One line for each document."""
    import yaml

    is_toml = path.lower().endswith((".toml", "uv.lock", "cargo.lock", "poetry.lock", "pipfile"))
    data, hints = bytearray(), _false_spaces(source)
    try:
        for document in [tomllib.loads(source)] if is_toml else _yaml_documents(source, notes):
            # Aliases let a few lines stand for gigabytes.
            for piece in json.JSONEncoder(default=str).iterencode(document):
                data += piece.encode()
                if len(data) > most:
                    raise OverLimit(f"{quoted(path)} grows past {size(most)} as its aliases are expanded. Use Grep.")
            data += b"\n"
            ctx.check()
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        message = str(error).replace('"<unicode string>", ', "")
        cause = "\n".join([message + toml_hint(source, message) * is_toml, *hints])
        raise Failed(f"{quoted(path)} is not valid {'TOML' if is_toml else 'YAML'}: {cause}") from None
    notes += hints
    if not data:
        notes.append(f"{quoted(path)} holds no document.")
    return bytes(data)


def as_yaml(results: list[Any]) -> str:
    """Strings and numbers come one a line, as they are; `---` parts the rest."""
    import yaml

    if not any(isinstance(result, dict | list) for result in results):
        return "".join(f"{result if isinstance(result, str) else json.dumps(result)}\n" for result in results)
    return yaml.safe_dump_all(results, sort_keys=False, allow_unicode=True, width=1_000_000)
