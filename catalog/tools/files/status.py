import os
import stat
import time
from typing import Annotated

from catalog.context import Context
from catalog.fs.names import existing
from catalog.fs.reading import NotText, kind_of, open_text
from catalog.fs.views import CHECKED_BYTES
from catalog.rules import Doc, ReadEntry
from catalog.spec import Args
from catalog.tools.files import files
from protocol.errors import Denied, Failed, Invalid
from protocol.levels import Access
from protocol.outcome import Outcome, Status
from protocol.text import one_line


class StatArgs(Args, frozen=True):
    paths: Annotated[tuple[str, ...], ReadEntry, Doc("Files, links or folders.")]


@files.native(access=Access.READ, name="Stat")
def stat_(args: StatArgs, ctx: Context) -> Outcome:
    """Show kind, size, mode and time, and for text its encoding, line endings and number of lines."""
    lines: list[str] = []
    notes: list[str] = []
    for given in args.paths:
        try:
            path = existing(given, ctx, notes, follow=False)
        except Failed as missing:
            notes.append(str(missing))
        else:
            lines.append(f"{one_line(path)}: {', '.join(_facts(path, ctx))}\n")
    return Outcome("".join(lines), Status.OK if lines else Status.FAILED, tuple(notes))


def _facts(path: str, ctx: Context) -> list[str]:
    entry = ctx.confinement.read(path, ctx.cwd, follow=False).entry
    status = os.lstat(entry)
    if ctx.confinement.is_hidden(entry):
        return ["hidden file"]
    if stat.S_ISLNK(status.st_mode):
        try:
            target = ctx.confinement.read(path, ctx.cwd).target
            reached = _facts(target, ctx) if os.path.exists(target) else ["which does not exist"]
        except (Denied, Invalid):
            reached = ["which tools cannot open"]
        return [f"link to {one_line(os.readlink(entry))}", *reached]
    facts = [kind_of(status.st_mode), f"mode {stat.S_IMODE(status.st_mode):03o}"]
    facts.append(time.strftime("modified %Y-%m-%dT%H:%M:%SZ", time.gmtime(status.st_mtime)))
    if stat.S_ISREG(status.st_mode):
        facts.insert(1, f"{status.st_size} bytes")
        facts += [f"{status.st_nlink} hard links"] * (status.st_nlink > 1)
        facts += _content(path, ctx) if status.st_size else []
    return facts + ["protected"] * ctx.confinement.is_protected(entry)


def _content(path: str, ctx: Context) -> list[str]:
    try:
        with open_text(path, ctx) as text:
            sample = next(text.chunks())
            crlf, lf = sample.count("\r\n"), sample.count("\n")
            endings = "CR" if text.newline == "\r" else "LF" if not crlf else "CRLF" if crlf == lf else "mixed"
            facts = [text.encoding.described]
            facts += [f"{endings} line endings"] * (text.newline in sample)
            if text.size <= CHECKED_BYTES:
                facts.append(f"{(count := text.count_lines())} line{'s' * (count != 1)}")
            return facts
    except NotText as binary:
        return [f"binary ({binary.format.media_type})"]
    except PermissionError:
        return ["not readable"]
