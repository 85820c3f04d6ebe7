"""Why a call failed, in a line or two for the user."""

import re

from broker.store.output import Log
from protocol.history import CHANGED_MEANWHILE
from protocol.limits import KIB
from protocol.outcome import Outcome, Status
from protocol.text import decode, printable

_SEARCHED_BYTES = 8 * KIB
_COMPLAINT = re.compile(
    r"(error|exception|fatal)(\[\w+\]| \w+\d)?:|^(FAIL|panic)|panicked|not found|denied|no such|cannot", re.IGNORECASE
)
# What build tools add after the program that knew the cause.
_AFTERWORD = re.compile(r"g?make(\[\d+\])?: \*\*\* \[|error: could not compile|npm (error|ERR!) A complete log")


def cause_of(outcome: Outcome, log: Log | None) -> str:
    """Empty unless it failed. A program's own words are searched for the last line that complains."""
    if not outcome.status.is_error:
        return ""
    note = next((note for note in outcome.notes if not note.startswith(CHANGED_MEANWHILE)), "")
    if outcome.status is not Status.FAILED or (note and not outcome.exit_code):
        return note
    said = outcome.text[-_SEARCHED_BYTES:] if outcome.text else decode(log.last(_SEARCHED_BYTES)) if log else ""
    lines = [line for line in map(str.strip, printable(said).splitlines()) if line][::-1]
    complaints = (line for line in lines if _COMPLAINT.search(line) and not _AFTERWORD.match(line))
    line = next(complaints, lines[0] if lines else "")
    code = f"Exit code {outcome.exit_code}{':' if line else '.'}" if outcome.exit_code else ""
    return "\n".join(filter(None, (f"{code} {line}".strip(), note)))
