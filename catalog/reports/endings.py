"""A long log cut to its warnings and its last lines."""

import re

from msgspec.structs import replace

from catalog.context import Context, Finished
from protocol.outcome import Outcome
from protocol.text import printable

# Not within a path or an option, such as `src/error.c` or `-Werror`.
WARNS = re.compile(
    r"(?<![\w/.=-])((?i:[a-z]*warnings?|warn|deprecat(ed|ion)|error|fatal)|FAIL(ED)?)(?![\w/=-]|\.\w)|^\(!\)|⚠"
)
LOG_TOO_LONG = "The log is too long to be summarised whole: search it with Output."
_SHORT_LOG = 2000
_LAST_LINES = 10
_ROOM_FOR_LAST_LINES = 800
_ROOM_FOR_WARNINGS = 1500
_LONGEST_LINE = 300


def ending(log: str, also: re.Pattern[str] = WARNS) -> str:
    """A short log is kept whole. Earlier lines that match `also` are kept like warnings."""
    if len(log) <= _SHORT_LOG:
        return log
    lines = log.rstrip("\n").split("\n")
    last = _fitting(lines[: -_LAST_LINES - 1 : -1], _ROOM_FOR_LAST_LINES)[::-1]
    earlier = lines[: -len(last)]
    starts = (line[: 3 * _LONGEST_LINE] for line in earlier)
    warnings = list(dict.fromkeys(line for line in starts if WARNS.search(line) or also.search(line)))
    kept = _fitting(warnings, _ROOM_FOR_WARNINGS)
    unseen = f", {len(warnings) - len(kept):,} of them warnings or errors" * (len(kept) < len(warnings))
    gap = [f"[… {len(earlier) - len(kept):,} lines left out{unseen} …]"] * (len(kept) < len(earlier))
    return "\n".join([*kept, *gap, *last]) + "\n"


def brief_if_ok(finished: Finished, ctx: Context) -> Outcome:
    """The answer of a build or an install that has no report. After a failure it is the whole log."""
    outcome = finished.outcome()
    log = printable(finished.text).replace("\r\n", "\n")
    if finished.exit_code or ctx.piped or (text := ending(log)) == log:
        return outcome
    return replace(outcome, text=text, truncated=True, notes=() if finished.complete else (LOG_TOO_LONG,))


def _fitting(lines: list[str], room: int) -> list[str]:
    kept = []
    for line in lines:
        line = line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + "…"
        if (room := room - len(line) - 1) < 0:
            break
        kept.append(line)
    return kept
