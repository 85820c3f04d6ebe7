"""YAML and TOML to JSON, and JSON back to YAML."""

import json
import re
import tomllib
from functools import cache
from typing import Any

from catalog.context import Context
from protocol.errors import Failed, OverLimit
from protocol.text import quoted, size

# YAML 1.2's core schema. PyYAML's 1.1 reads the key `on` as true, the country `NO` as false, and `22:22` as 1342.
_CORE = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(?:0|[1-9][0-9]*)|0x[0-9a-fA-F]+|0o[0-7]+",
    "float": r"[-+]?(?:(?:\.[0-9]+|[0-9]+\.[0-9]*)(?:[eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": r"<<",
}
_TAG = "tag:yaml.org,2002:"


@cache
def _loader() -> Any:
    """The pure-Python loader: libyaml overflows the stack on deep nesting."""
    import yaml

    def untagged(loader: Any, node: yaml.Node) -> Any:
        """A tag such as `!Ref` or `!!python/object` is dropped, never obeyed."""
        if isinstance(node, yaml.MappingNode):
            return loader.construct_mapping(node, deep=True)
        return loader.construct_sequence(node, deep=True) if isinstance(node, yaml.SequenceNode) else node.value

    loader: Any = type("Loader", (yaml.SafeLoader,), {"yaml_implicit_resolvers": {}})
    for name, pattern in _CORE.items():
        loader.add_implicit_resolver(_TAG + name, re.compile(rf"(?:{pattern})\Z"), None)
    loader.add_constructor(f"{_TAG}int", lambda _, node: int(node.value, 0))
    for tag in (None, f"{_TAG}binary", f"{_TAG}timestamp", f"{_TAG}set"):
        loader.add_constructor(tag, untagged)
    return loader


def as_json(source: str, path: str, most: int, ctx: Context) -> bytes:
    """One line for each document."""
    import yaml

    is_toml = path.endswith((".toml", "uv.lock", "Cargo.lock", "poetry.lock", "Pipfile"))
    data = bytearray()
    try:
        for document in [tomllib.loads(source)] if is_toml else yaml.load_all(source, _loader()):
            # Aliases let a few lines stand for gigabytes.
            for piece in json.JSONEncoder(default=str).iterencode(document):
                data += piece.encode()
                if len(data) > most:
                    raise OverLimit(f"{quoted(path)} grows past {size(most)} as its aliases are expanded. Use Grep.")
            data += b"\n"
            ctx.check()
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        cause = str(error).replace('"<unicode string>", ', "")
        raise Failed(f"{quoted(path)} is not valid {'TOML' if is_toml else 'YAML'}: {cause}") from None
    return bytes(data)


def as_yaml(results: list[Any]) -> str:
    """Strings and numbers come one a line, as they are; `---` parts the rest."""
    import yaml

    if not any(isinstance(result, dict | list) for result in results):
        return "".join(f"{result if isinstance(result, str) else json.dumps(result)}\n" for result in results)
    return yaml.safe_dump_all(results, sort_keys=False, allow_unicode=True, width=1_000_000)
