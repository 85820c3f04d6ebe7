"""Rewriting package managers' config files value by value. Comments go, since people keep old tokens in them."""

import re
import tomllib
from collections.abc import Callable
from typing import Any
from xml.etree import ElementTree

Visit = Callable[[str, str], str | None]
"""Given a key and its value, returns the value to keep, or None to drop the key."""

_PIP_ASSIGNMENT = re.compile(r"([\w-]+)(\s*[=:]\s*)(.*)")
# npm's keys hold colons (`//host/:_authToken=x`), and yarn's end at a space.
_ASSIGNMENT = re.compile(r"""("[^"]*"|[^\s=]+?)(\s*=\s*|:\s+|:$|:(?=\w+://)|\s+|$)(.*)""")


class Unreadable(Exception):
    """The file is not in its format, so nobody can say where its secrets are."""


def rewrite(path: str, content: bytes, visit: Visit) -> bytes:
    if path.endswith(".xml"):
        return _xml(content, visit)
    text = content.decode("utf-8-sig", "surrogateescape")
    if path.endswith((".toml", "cargo/config")):
        text = _toml(text, visit)
    elif path.endswith((".yml", ".yaml")):
        text = _yaml(text, visit)
    else:
        text = _lines(text, visit)
    return text.encode("utf-8", "surrogateescape")


def _lines(text: str, visit: Visit) -> str:
    """pip's, npm's, yarn's and Go's formats. Only pip's has sections, and values that go on in indented lines."""
    kept = []
    key, depth, dropped, is_pips = "", 0, False, False
    for line in text.splitlines():
        body = line.strip()
        indent = line[: len(line) - len(line.lstrip())]
        if not body or body[0] in "#;":
            continue
        if is_pips and key and len(indent) > depth and not body.startswith("//"):
            if not dropped and (value := visit(key, body)) is not None:
                kept.append(indent + value)
        elif section := re.match(r"\[[^\]]*\]", body):
            key = ""
            is_pips = True
            kept.append(section[0])
        elif match := (is_pips and _PIP_ASSIGNMENT.fullmatch(body)) or _ASSIGNMENT.fullmatch(body):
            key, depth = match[1].strip('"'), len(indent)
            # For npm, a comment needs no space before it. Other formats' URLs may hold these characters.
            comment = r"\s*[#;].*" if key.startswith("//") and not match[3].startswith(("'", '"')) else r"\s+[#;].*"
            value = visit(key, re.sub(comment, "", match[3]))
            dropped = value is None
            if value is not None:
                kept.append(indent + match[1] + match[2] + value)
    return "".join(line + "\n" for line in kept)


def _tree(key: str, node: Any, visit: Visit) -> Any:
    if isinstance(node, dict):
        pairs = ((name, _tree(str(name), child, visit)) for name, child in node.items())
        return {name: child for name, child in pairs if child is not None}
    if isinstance(node, list):
        items = [item for child in node if (item := _tree(key, child, visit)) is not None]
        return items if items or not node else None
    if isinstance(node, str):
        return visit(key, node)
    return node if isinstance(node, bool) or visit(key, str(node)) is not None else None


def _toml(text: str, visit: Visit) -> str:
    import tomlkit

    try:
        return tomlkit.dumps(_tree("", tomllib.loads(text), visit))
    except (ValueError, RecursionError) as error:
        raise Unreadable from error


def _yaml(text: str, visit: Visit) -> str:
    import yaml

    try:
        return yaml.safe_dump(_tree("", yaml.safe_load(text) or {}, visit), sort_keys=False)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise Unreadable from error


def _xml(content: bytes, visit: Visit) -> bytes:
    """Maven's settings. Servers exist to hold credentials and proxies are out of reach, so both go whole."""
    try:
        top = ElementTree.fromstring(content)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise Unreadable from error
    for element in top.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {name: value for name, value in element.attrib.items() if "}" not in name}
    for parent in list(top.iter()):
        for child in list(parent):
            if child.tag in ("servers", "proxies"):
                parent.remove(child)
            elif not len(child) and child.text:
                child.text = visit(child.tag, child.text.strip())
                if child.text is None:
                    parent.remove(child)
    return ElementTree.tostring(top, encoding="unicode").encode()
