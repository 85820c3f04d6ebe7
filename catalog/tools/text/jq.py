"""Jq, and Yq on top of it."""

import json
import re
from collections.abc import Callable
from itertools import islice
from typing import Annotated

from catalog.context import Context, Finished
from catalog.fs.reading import TextFile
from catalog.rules import Doc, Keys, Text
from catalog.spec import Args
from catalog.syntax.data import without_comments
from catalog.tools.text import text
from catalog.tools.text.awk import Identifier
from catalog.tools.text.streams import LONGEST_LINE, Source, plain_file, text_of
from protocol.errors import Denied, Invalid, OverLimit
from protocol.levels import Access
from protocol.limits import MIB
from protocol.outcome import Outcome, Status
from protocol.text import decode, quoted, size

Filter = Annotated[str, Text, Doc("A jq filter, such as `.items[] | .name`.")]
Raw = Annotated[bool, Doc("Print strings without quotes.")]
Slurp = Annotated[bool, Doc("Read all the documents into one array.")]
Variables = Annotated[dict[str, str] | None, Keys(Identifier), Text, Doc("Strings for the filter, as $name.")]

_INSTALL = "Install the `jq` package."
# `import` and `include` must come first in a program, so any definition in front rules them out.
_PRELUDE = 'def modulemeta: error("modules are not available"); '
_MOST_JSON = 16 * MIB  # jq needs ten times a document's size
_MOST_YAML = 4 * MIB
_LONG_INTEGER = re.compile(rb"(?<![\w.\"])(?:\d{16,}|\d(?:\.\d+)?e\+\d\d)")


class JqArgs(Args, frozen=True):
    filter: Filter = "."
    path: Source = None
    raw: Raw = False
    compact: Annotated[bool, Doc("One line for each result.")] = False
    slurp: Slurp = False
    sort_keys: Annotated[bool, Doc("Sort objects' keys.")] = False
    stream: Annotated[bool, Doc("Feed the filter [path, leaf] events, for a document too large to load.")] = False
    variables: Variables = None


@text.procedure(access=Access.READ, programs=("jq",), install=_INSTALL)
def jq(args: JqArgs, ctx: Context) -> Outcome:
    """Query JSON or JSON Lines in a file or the pipe."""
    switches = {
        "--raw-output": args.raw,
        "--compact-output": args.compact,
        "--slurp": args.slurp,
        "--sort-keys": args.sort_keys,
        "--stream": args.stream,
    }
    argv = [*(flag for flag, on in switches.items() if on), *_program(args.filter, args.variables)]
    printed = _Printed(ctx.emit)
    with text_of(args.path, ctx) as source:
        if source.size > _MOST_JSON and (args.slurp or not (args.stream or _is_json_lines(source))):
            raise OverLimit(
                f"{quoted(source.path)} is {size(source.size)}, and at most {size(_MOST_JSON)} is loaded at once. "
                'Without `slurp`, set `stream` and filter events: `select(.[0][-1] == "name") | .[1]`.'
            )
        with plain_file(source, by_lines=False) as path:
            done = ctx.run([*argv, path], consume=printed.take)
        if _is_malformed(done) and not printed.length and source.size <= _MOST_JSON:
            strict = without_comments("".join(source.chunks())).encode(errors="surrogateescape")
            again = ctx.run(argv, stdin=strict, consume=printed.take)
            if not _is_malformed(again):
                source.notes.append("This is not strict JSON: comments and trailing commas were ignored.")
            done = again
        if re.search(r"[:,[]\s*-?(?:NaN|Infinity)\s*[]},]", next(source.chunks())):
            source.notes.append("JSON has no NaN or Infinity, so jq prints null and the largest number for them.")
        if not source.size:
            source.notes.append(f"{quoted(source.path)} is empty.")
        return _conclude(done, printed, source, ctx)


class YqArgs(Args, frozen=True):
    filter: Filter = "."
    path: Source = None
    json: Annotated[bool, Doc("Print JSON, one line for each result, instead of YAML.")] = False
    slurp: Slurp = False
    variables: Variables = None


@text.procedure(access=Access.READ, programs=("jq",), install=_INSTALL)
def yq(args: YqArgs, ctx: Context) -> Outcome:
    """Query YAML, or a .toml file, with a jq filter. Comments are not kept."""
    from catalog.tools.text import documents

    argv = ["--compact-output", *(["--slurp"] if args.slurp else []), *_program(args.filter, args.variables)]
    with text_of(args.path, ctx) as source:
        if source.size > _MOST_YAML:
            raise OverLimit(f"{quoted(source.path)} is {size(source.size)}; Yq reads {size(_MOST_YAML)}. Use Grep.")
        content = "".join(source.chunks()).replace(source.newline, "\n")
        data = documents.as_json(content, source.path, _MOST_JSON, ctx, source.notes)
        results = bytearray()
        printed = _Printed(ctx.emit if args.json else results.extend, None if args.json else _MOST_YAML)
        done = ctx.run(argv, stdin=data, consume=printed.take)
        if not args.json and len(results) > _MOST_YAML:
            raise OverLimit(f"The result is larger than {size(_MOST_YAML)}. Narrow the filter, or set `json`.")
        ctx.emit(documents.as_yaml([json.loads(line) for line in results.splitlines()]).encode())
        return _conclude(done, printed, source, ctx)


class _Printed:
    """Passes jq's output on, and watches it for numbers that a double cannot hold."""

    def __init__(self, emit: Callable[[bytes], None], most: int | None = None) -> None:
        self.length = 0
        self.has_long_integer = False
        self._emit = emit
        self._most = most

    def take(self, data: bytes) -> bool:
        if self.length < MIB and _LONG_INTEGER.search(data):
            self.has_long_integer = True
        self.length += len(data)
        self._emit(data)
        return self._most is None or self.length <= self._most


def _program(source: str, variables: dict[str, str] | None) -> list[str]:
    if re.match(r"\s*(import|include|module)\b", source):
        raise Denied("filter: modules are other files, which are not read. Put their definitions in the filter.")
    named = [item for name, value in (variables or {}).items() for item in ("--arg", name, value)]
    return ["--monochrome-output", *named, _PRELUDE + (source.strip() or ".")]


def _is_malformed(done: Finished) -> bool:
    return bool(re.search(rb"(?m)^(?:jq: (?:error \(at [^\n]*\): )?)?parse error", done.errors))


def _is_json_lines(source: TextFile) -> bool:
    try:
        first = [json.loads(line) for line in islice(source.lines(longest=LONGEST_LINE), 2) if line.strip()]
    except (ValueError, RecursionError):
        return False
    return bool(first)


def _conclude(done: Finished, printed: _Printed, source: TextFile, ctx: Context) -> Outcome:
    errors = re.sub(r"\(at [^\n]*?:(\d+)\)", r"(at line \1)", decode(done.errors[:4000]).replace(_PRELUDE, "")).strip()
    if done.exit_code == 3 and "compile error" in errors:
        raise Invalid("filter: " + errors.replace(" (Unix shell quoting issues?)", ""))
    notes = source.notes
    if _is_malformed(done):
        start = quoted(next(source.chunks()).lstrip(), 40)
        errors = f"{quoted(source.path)} is not valid JSON: {errors}. It starts with {start}."
    if printed.has_long_integer and re.match(rb"jq-1\.[56]", ctx.run(["--version"], capture=True).output):
        notes.append("This jq rounds integers above 2^53, such as 64-bit ids. Check them with Grep, or install jq 1.7.")
    # Jq's status is that of the last input alone.
    failed = done.exit_code != 0 or "jq: error" in errors
    status = Status.FAILED if failed else Status.OK
    return Outcome(None, status, (*notes, *filter(None, [errors])), exit_code=done.exit_code or None)
