"""The numbered lines or cells that an agent was shown, on which its edits by number rest."""

from msgspec import Struct


class Shown(Struct, frozen=True, array_like=True, gc=False):
    path: str
    """Resolved."""
    stamp: str
    """The version of the file. An empty one forgets all that was shown of it before."""
    rows: str | None = None
    """Lines that each start with a number and a tab. None if they are the whole file and the call's own text."""
