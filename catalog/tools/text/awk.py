"""Awk, with no way out: GNU awk's sandbox mode has no system(), pipes, redirections or extensions."""

import re
from typing import Annotated

from catalog.context import Context
from catalog.rules import Doc, Grammar, Keys, Text
from catalog.spec import Args
from catalog.tools.text import text
from catalog.tools.text.streams import Source, finish, plain_file, text_of
from protocol.errors import Denied
from protocol.levels import Access
from protocol.outcome import Outcome

Identifier = Grammar("a variable's name", r"[A-Za-z_][A-Za-z0-9_]*")
# Sandbox mode still obeys @include, and a syntax error would quote the file.
_DIRECTIVE = r"@[\s\\]*(?:ns)?include[\s\\]*\""


class AwkArgs(Args, frozen=True):
    program: Annotated[str, Text, Doc("Such as `$3 > 10 { sum += $3 } END { print sum }`.")]
    path: Source = None
    delimiter: Annotated[str, Text, Doc("The field separator, FS. By default white space.")] = ""
    variables: Annotated[dict[str, str] | None, Keys(Identifier), Text, Doc("Variables to set first.")] = None


@text.procedure(access=Access.READ, programs=("gawk",), install="Install the `gawk` package.")
def awk(args: AwkArgs, ctx: Context) -> Outcome:
    """Run an awk program over a file or the pipe. It cannot start programs, or open other files."""
    if re.search(_DIRECTIVE, args.program):
        raise Denied("program: @include reads other files, which Awk does not. Put their text in `program`.")
    argv = ["--sandbox", *([f"--field-separator={args.delimiter}"] if args.delimiter else [])]
    for name, value in (args.variables or {}).items():
        # Awk reads escapes in a value, and `@/x/` as a regular expression.
        literal = value.replace("\\", "\\\\").replace("\n", "\\n").replace("@", "\\100")
        argv.append(f"--assign={name}={literal}")
    argv += ["--", args.program]
    env = {"LC_ALL": "C.UTF-8", "AWKPATH": "/dev/null", "AWKLIBPATH": "/dev/null"}
    if args.path is None and ctx.stdin is None and "BEGIN" in args.program:
        return ctx.run(argv, env=env, stdin=b"").outcome()
    with text_of(args.path, ctx) as source, plain_file(source) as path:
        return finish(ctx.run([*argv, path], env=env), source)
