from typing import Annotated

from catalog.context import Context
from catalog.rules import Between, Doc, ReadPath
from catalog.spec import Args
from catalog.tools.files import files
from catalog.tools.files.cat import small_and_plain
from catalog.viewing.excerpts import show
from catalog.viewing.ranges import Range
from protocol.errors import Failed
from protocol.levels import Access
from protocol.limits import KIB
from protocol.outcome import Outcome, Status
from protocol.text import one_line, quoted

_LEAST_SHARE = KIB


class ReadManyArgs(Args, frozen=True):
    paths: Annotated[tuple[str, ...], ReadPath, Doc("The files.")]
    limit: Annotated[int | None, Between(1, 1_000_000), Doc("Most lines of each.")] = None


@files.native(access=Access.READ, budget=96 * KIB)
def read_many(args: ReadManyArgs, ctx: Context) -> Outcome:
    """Read several text files in one call, as Cat would. One that cannot be read does not stop the others."""
    sections: list[str] = []
    notes: list[str] = []
    room, failures, truncated = ctx.budget, 0, False
    for index, path in enumerate(args.paths):
        left = len(args.paths) - index
        if room < 2 * _LEAST_SHARE and index:
            notes.append(f"There was no room for {left:,} more, from {quoted(path)} on. Ask for them in another call.")
            truncated = True
            break
        heading = f"==> {one_line(path)} <==\n"
        # Most files are small, so one may take half of what is left.
        share = max(room // left, room // 2 if left > 1 else 0, _LEAST_SHARE) - len(heading.encode()) - 1
        try:
            text = None if ctx.piped else small_and_plain(path, args.limit, share, ctx, is_part=True)
            outcome = Outcome(text) if text else show(path, ctx, Range(limit=args.limit), None, max(share, 100))
        except (Failed, OSError) as error:
            failures += 1
            notes.append(str(error) if isinstance(error, Failed) else f"{quoted(path)}: {error.strerror}.")
            continue
        sections.append(heading + (outcome.text or "").removesuffix("\n") + "\n")
        room -= len(sections[-1].encode()) + 1
        truncated |= outcome.truncated
        notes += [f"{one_line(path)}: {note}" for note in (*outcome.notes, *["Cat shows it."] * bool(outcome.image))]
    status = Status.FAILED if failures == len(args.paths) or (failures and ctx.piped) else Status.OK
    return Outcome(None if ctx.piped else "\n".join(sections), status, tuple(notes), truncated=truncated)
