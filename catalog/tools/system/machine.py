"""Questions about the machine: its programs, its disks and its clock."""

import os
from typing import Annotated

from catalog.context import Context, Finished
from catalog.rules import Between, Doc, Grammar, ReadPath, Text
from catalog.spec import Args, Command
from catalog.tools.system import system
from protocol.errors import Invalid
from protocol.levels import Access
from protocol.outcome import Outcome, Status
from protocol.text import decode, one_line, quoted, size

ProgramName = Grammar("a program's name, without a folder", r"[\w.][\w.+@-]*")
Zone = Grammar("a time zone, such as `UTC` or `Europe/Paris`", r"\w[\w+-]*(?:/[\w+-]+)*")
_COREUTILS = "Install the `coreutils` package."


class WhichArgs(Args, frozen=True):
    names: Annotated[tuple[str, ...], ProgramName, Doc("Programs to look for.")]


@system.procedure(access=Access.READ, project_programs=True)
def which(args: WhichArgs, ctx: Context) -> Outcome:
    """Show where programs are, as commands find them: the project's own first, then PATH."""
    found = {name: ctx.which(name) for name in args.names}
    text = "".join(f"{name}: {one_line(path or 'not found')}\n" for name, path in found.items())
    return Outcome(text, facts={"found": sum(path is not None for path in found.values())})


class DuArgs(Args, frozen=True):
    path: Annotated[str, ReadPath, Doc("File or folder.")] = "."
    depth: Annotated[int, Between(0, 20), Doc("Levels to itemise, 0 to 20.")] = 1
    apparent: Annotated[bool, Doc("Count the files' lengths, not the disk space that they take.")] = False
    limit: Annotated[int, Between(1, 10_000), Doc("Most entries to show.")] = 40


@system.procedure(access=Access.READ, programs=("du",), install=_COREUTILS)
def du(args: DuArgs, ctx: Context) -> Outcome:
    """Show what takes up disk space, largest first. Ignored folders count too."""
    flags = ["--all", "--null", "--block-size=1", "--dereference-args", f"--max-depth={args.depth}"]
    done = ctx.run([*flags, *(["--apparent-size"] if args.apparent else []), "--", args.path], capture=True)
    records = (record.partition(b"\t") for record in done.output.split(b"\0")[:-1])
    rows = sorted(((int(count), os.fsdecode(path)) for count, _, path in records), key=lambda row: (-row[0], row[1]))
    notes = [decode(done.errors[:2000]).strip()] if done.errors else []
    if cut := len(rows) > args.limit or not done.complete:
        notes.append(f"Showing the largest {args.limit:,} of {len(rows):,} entries. Raise `limit`, or lower `depth`.")
    text = "".join(f"{size(count):>10}  {one_line(path.removeprefix('./'))}\n" for count, path in rows[: args.limit])
    return Outcome(text, Status.OK if rows else Status.FAILED, tuple(notes), truncated=cut)


class DfArgs(Args, frozen=True):
    path: Annotated[str, ReadPath, Doc("Any path on the disk.")] = "."


@system.native(access=Access.READ)
def df(args: DfArgs, ctx: Context) -> Outcome:
    """Show the size and free space of the disk that holds a path."""
    disk = os.statvfs(args.path)
    total, free = disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize
    used = total - disk.f_bfree * disk.f_frsize
    text = f"{size(total)} in all, {size(used)} used, {size(free)} free ({used / (used + free or 1):.0%} full)\n"
    if disk.f_files:
        text += f"{disk.f_files:,} inodes, {disk.f_favail:,} free\n"
    return Outcome(text, facts={"total_bytes": total, "free_bytes": free})


class DateArgs(Args, frozen=True):
    when: Annotated[str, Text, Doc("A time other than now: `2031-03-01 12:00Z`, `3 days ago`, `@1700000000`.")] = ""
    format: Annotated[str, Text, Doc("A strftime format, such as `%s` or `%F`. By default ISO 8601.")] = ""
    timezone: Annotated[str, Zone, Doc("Such as `UTC` or `Europe/Paris`. By default the user's.")] = ""


def _explain_date(args: DateArgs, done: Finished, ctx: Context) -> None:
    if done.exit_code and args.when:
        raise Invalid(f"when: {quoted(args.when)} is not a time. Write it like `2031-03-01 12:00` or `3 days ago`.")


@system.command(access=Access.READ, programs=("date",), install=_COREUTILS, summarise=_explain_date)
def date(args: DateArgs) -> Command:
    """Show the date and time, or convert one to another format or zone."""
    # `date` takes a zone that it does not know for UTC, and says nothing.
    if args.timezone not in ("", "UTC") and not os.path.isfile(f"/usr/share/zoneinfo/{args.timezone}"):
        raise Invalid(
            f"timezone: {quoted(args.timezone)} is not in /usr/share/zoneinfo (the `tzdata` package). "
            "Use a name like `Europe/Paris`."
        )
    argv = [f"--date={args.when or 'now'}", f"+{args.format}" if args.format else "--iso-8601=seconds"]
    return Command(argv, env={"TZ": args.timezone} if args.timezone else None)
