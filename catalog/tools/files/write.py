import io
import os
from typing import Annotated, Literal, NamedTuple

from catalog.context import Context
from catalog.fs import trees
from catalog.fs.change import Change, NoUndo, require_current
from catalog.fs.diffs import NOTHING, unified
from catalog.fs.document import EDITABLE_BYTES, encode
from catalog.fs.encoding import UTF8, named
from catalog.fs.names import case_twins, meant
from catalog.fs.reading import CHUNK_BYTES, NotText, TextFile, open_bytes
from catalog.rules import Content, Doc, Name
from catalog.spec import Args
from catalog.tools.files import files
from catalog.tools.files.arguments import DestinationRule
from protocol.errors import Failed, Invalid, OverLimit
from protocol.levels import Access
from protocol.limits import KIB
from protocol.outcome import Outcome
from protocol.text import one_line, quoted, size

_SHOWN_DIFF = 4 * KIB


class WriteArgs(Args, frozen=True):
    path: Annotated[str, DestinationRule(writes=True, follow=True), Doc("The file. Parent folders are made.")]
    content: Annotated[str | None, Content, Doc("The text; omit in a pipe.")] = None
    mode: Annotated[Literal["create", "overwrite", "append"], Doc("`create` refuses an existing file.")] = "create"
    encoding: Annotated[str | None, Name, Doc("Default: the file's own, or UTF-8.")] = None
    keep_newlines: Annotated[bool, Doc("Do not adapt LF to a CRLF file.")] = False
    no_undo: NoUndo = False

    def __post_init__(self) -> None:
        if self.path.endswith("/"):
            raise Invalid(f"path: {quoted(self.path)} names a folder. Add the file's name, or use Mkdir.")


class _Plan(NamedTuple):
    path: str
    data: bytes
    old: os.stat_result | None


def _preview(args: WriteArgs, ctx: Context) -> str:
    if args.content is None and ctx.stdin is None:
        return f"Write the previous step's output to {one_line(args.path)} ({args.mode})."
    plan = _plan(args, ctx, [])
    return _diff(plan, args, ctx) or f"Write {size(len(plan.data))} to {one_line(plan.path)} ({args.mode})."


@files.native(access=Access.WRITE, everyday=True, preview=_preview)
def write(args: WriteArgs, ctx: Context) -> Outcome:
    """Write a whole file, atomically. To change part of one, use Edit."""
    with Change(ctx, f"Write {args.path}", record=not args.no_undo) as change:
        plan = path, data, old = _plan(args, ctx, change.notes)
        if old and args.mode == "append":
            with change.stream(path, based_on=old, seen=True) as file, open_bytes(path, ctx) as source:
                file.writelines(iter(lambda: source.read(CHUNK_BYTES), b""))
                file.write(data)
            report = f"Appended {size(len(data))} to {one_line(path)}."
        else:
            diff = _diff(plan, args, ctx) if old and max(old.st_size, len(data)) < 256 * KIB else ""
            change.write(path, data)
            report = f"{'Overwrote' if old else 'Created'} {one_line(path)} ({size(len(data))})."
            report += f"\n{diff}" if 0 < len(diff) <= _SHOWN_DIFF else ""
    return change.outcome(report)


def _plan(args: WriteArgs, ctx: Context, notes: list[str]) -> _Plan:
    path = meant(args.path, ctx, notes)
    resolved = ctx.confinement.write(path, ctx.cwd).target
    old = trees.status_of(resolved)
    if old:
        open_bytes(path, ctx).close()  # refuses a folder or a special file
        if args.mode == "create":
            name = quoted(path) if path == args.path else f"The look-alike name {path!a}"
            raise Failed(f"{name} already exists. Use Edit to change it, or mode=overwrite to replace it.")
        if args.mode == "overwrite":
            require_current(resolved, ctx)
        if not args.no_undo:
            trees.require_recordable(ctx, trees.weight([old]))
    else:
        notes += [f"{quoted(twin)} is beside it and differs only in case." for twin in case_twins(resolved, ctx)]
    if args.content is not None:
        return _Plan(path, _encoded(args.content, path, old, args, ctx, notes), old)
    if ctx.stdin is None:
        raise Invalid('The argument `content` is missing. For an empty file, pass "".')
    if len(ctx.stdin) > ctx.limits.write_bytes:
        raise OverLimit(f"The input is larger than {size(ctx.limits.write_bytes)} (limits.write_bytes).")
    return _Plan(path, ctx.stdin, old)


def _encoded(
    text: str, path: str, old: os.stat_result | None, args: WriteArgs, ctx: Context, notes: list[str]
) -> bytes:
    """A model sees neither a file's encoding nor its line endings, so it cannot mean to change them."""
    encoding, newline, appends = UTF8, "\n", bool(old and old.st_size and args.mode == "append")
    if old:
        with open_bytes(path, ctx) as file:
            try:
                existing = TextFile(file, path, ctx, args.encoding if appends else None)
                encoding, newline = existing.encoding, _newline(existing, appends)
            except NotText:
                pass
    if args.encoding and not appends:
        encoding = named(args.encoding)
    elif encoding != UTF8:
        notes.append(f"The file's encoding, {encoding.label}, was kept.")
    if newline != "\n" and "\n" in text and "\r" not in text and not args.keep_newlines:
        text = text.replace("\n", newline)
        notes.append(f"The file's {'CR' if len(newline) == 1 else 'CRLF'} line endings were kept.")
    if appends:
        return encode(text, encoding, path)
    return encoding.bom + encode(text.removeprefix("\ufeff") if encoding.bom else text, encoding, path)


def _newline(file: TextFile, appends: bool) -> str:
    if file.newline == "\r":
        return "\r"
    sample = next(file.chunks(file.seek_line(-2) if appends else None))
    return "\r\n" if 2 * sample.count("\r\n") > sample.count("\n") else "\n"


def _diff(plan: _Plan, args: WriteArgs, ctx: Context) -> str:
    """Empty if either side is binary or too large."""
    old = b""
    if plan.old:
        if plan.old.st_size > EDITABLE_BYTES:
            return ""
        with open_bytes(plan.path, ctx) as file:
            old = file.read(EDITABLE_BYTES)
    new = old + plan.data if args.mode == "append" else plan.data
    try:
        before = "".join(TextFile(io.BytesIO(old), plan.path, ctx).chunks())
        after = "".join(TextFile(io.BytesIO(new), plan.path, ctx, args.encoding).chunks())
    except NotText:
        return ""
    return unified(before, after, plan.path if plan.old else NOTHING, plan.path) if before != after else ""
