"""The first syntax error in JSON, TOML or YAML. A message holds no position, so that two can be compared."""

import json
import os
import re
from collections.abc import Iterator
from itertools import cycle
from typing import NamedTuple

from catalog.fs.isolation import isolated
from catalog.syntax.errors import SyntaxProblem
from protocol.text import toml_hint

_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_TAKES_COMMENTS = (
    r"(?:\.jsonc|\.code-workspace|/(?:[tj]sconfig[^/]*|\.[^/]*rc|\.?devcontainer|deno|turbo|tslint|typedoc|rush"
    r"|api-extractor|appsettings[^/]*|\.vscode/[^/]*)\.json)$"
)
# Helm, Jinja and ERB, where they keep a file from being YAML. A quoted "{{ name }}" and `${{ name }}` do not.
_TEMPLATE = r"(?m)(?:^|[:-] )[ \t]*+\{\{|\{%|<%|\{\{-? *\.(?:Values|Release|Chart)\b"
_DEEPEST = 200
_TAME_TOML = 32_000


class _Collection(NamedTuple):
    is_key: Iterator[bool]
    """For each of its nodes in turn."""
    keys: set[object]


def without_comments(source: str) -> str:
    """JSON as tsconfig.json and editors' settings have it, with spaces for comments and trailing commas."""

    def blank(match: re.Match[str]) -> str:
        is_open = match[0].startswith("/*") and not match[0].endswith("*/")
        return match[0] if match[1] or is_open else re.sub(r"[^\n]", " ", match[0])

    source = re.sub(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)", blank, source, flags=re.DOTALL)
    return re.sub(rf"{_STRING}|,(?=\s*+[]}}])", blank, source)


def json_errors(path: str, text: str, before: str) -> list[SyntaxProblem]:
    """Comments and trailing commas pass where the file's name allows them, or it had some `before`."""
    problems = _json_errors(text)
    if problems and (re.search(_TAKES_COMMENTS, os.path.abspath(path)) or without_comments(before) != before):
        return _json_errors(without_comments(text))
    return problems


def _json_errors(text: str) -> list[SyntaxProblem]:
    try:
        json.loads(text if text.strip() else "0", parse_int=str)
    except json.JSONDecodeError as error:
        return [SyntaxProblem(error.lineno, error.colno, error.msg.removesuffix(" at").removesuffix(" starting"))]
    return []


def toml_errors(path: str, text: str, _before: str) -> list[SyntaxProblem]:
    import tomllib

    def errors() -> list[SyntaxProblem]:
        try:
            tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            message, _, place = str(error).rpartition(" (at ")
            line, column = map(int, re.findall(r"\d+", place) or (text.rstrip("\n").count("\n") + 1, 1))
            return [SyntaxProblem(line, column, message + toml_hint(text, str(error)))]
        return []

    # The parts of a dotted key take it quadratic time and memory.
    is_tame = len(text) < _TAME_TOML and all(line.count(".") < _DEEPEST for line in text.split("\n"))
    return errors() if is_tame else isolated(errors, path, cpu_s=2)


def yaml_errors(_path: str, text: str, _before: str) -> list[SyntaxProblem]:
    """Nothing is built from the text, so any tag will do. A template has no errors."""
    import yaml

    try:
        problems = _misused_names(text)
    except yaml.MarkedYAMLError as error:
        is_unclosed = error.context_mark and re.search("quoted scalar|flow (seq|map)|simple key", error.context or "")
        mark = error.context_mark if is_unclosed else error.problem_mark
        message = " ".join(filter(None, (error.problem, error.context)))
        problems = [SyntaxProblem(mark.line + 1, mark.column + 1, message)] if mark else []
    except yaml.reader.ReaderError as error:
        problems = [SyntaxProblem(text.encode().count(b"\n", 0, error.position) + 1, 1, error.reason)]
    return [] if problems and re.search(_TEMPLATE, text) else problems


def _misused_names(text: str) -> list[SyntaxProblem]:
    """Parses it all, and finds what only the order of events shows: an alias without an anchor, or a repeated key."""
    import yaml

    anchors: set[str | None] = set()
    nesting: list[_Collection] = []
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.DocumentStartEvent):
            anchors.clear()
        elif isinstance(event, yaml.CollectionEndEvent):
            nesting.pop()
        elif isinstance(event, yaml.NodeEvent):
            message = ""
            if isinstance(event, yaml.AliasEvent) and event.anchor not in anchors:
                message = f"the alias `*{event.anchor}` has no anchor"
            anchors.add(event.anchor)
            is_key = next(nesting[-1].is_key) if nesting else False
            if is_key and isinstance(event, yaml.ScalarEvent) and event.value != "<<":
                if (key := (event.value, event.tag, bool(event.style))) in nesting[-1].keys:
                    message = f"the key `{event.value}` is repeated"
                nesting[-1].keys.add(key)
            if message and event.start_mark:
                return [SyntaxProblem(event.start_mark.line + 1, event.start_mark.column + 1, message)]
            if isinstance(event, yaml.CollectionStartEvent):
                nesting.append(_Collection(cycle((isinstance(event, yaml.MappingStartEvent), False)), set()))
                if len(nesting) > _DEEPEST:
                    raise RecursionError("libyaml takes quadratic time on deep nesting")
    return []
