"""Finding the file that a caller means when its name only looks like the one given."""

import os
import unicodedata

from catalog.confinement import locate, relative
from catalog.context import Context
from protocol.errors import Failed
from protocol.text import one_line, quoted

_PLAIN = {
    **dict.fromkeys(map(ord, "\u2018\u2019\u02bc"), "'"),
    **dict.fromkeys(map(ord, "\u201c\u201d"), '"'),
    **dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2014\u2212"), "-"),
    **dict.fromkeys(map(ord, "\u00a0\u202f\u205f\u3000"), " "),
    **dict.fromkeys(range(0x2000, 0x200B), " "),
    **dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff")),
}
_MOST_COMPARED = 5000


def shown(path: str, ctx: Context) -> str:
    """An absolute path as results show it: relative to `cwd`, on one line."""
    return one_line(relative(path, ctx.cwd))


def appearance(text: str) -> str:
    """Equal for texts that a reader cannot tell apart."""
    return unicodedata.normalize("NFC", text).translate(_PLAIN)


def existing(path: str, ctx: Context, notes: list[str] | None = None, *, follow: bool = True) -> str:
    """`path` if it exists, else its one look-alike (`notes` is told). Raises Failed, with similar names.

    A look-alike has passed `confinement.read`. With `follow` off, a dangling link exists.
    """
    found = meant(path, ctx, notes, follow=follow)
    if os.path.exists(found) or (not follow and os.path.lexists(found)):
        return found
    raise Failed(_explain(found, ctx))


def meant(path: str, ctx: Context, notes: list[str] | None = None, *, follow: bool = True) -> str:
    """Like `existing`, for a path that may be new: parts without a look-alike stay as given."""
    if os.path.lexists(path):
        return path
    given = locate(path, ctx.cwd).entry
    found, missing = _split_missing(given)
    for part in missing:
        wanted = _key(part)
        alike = [name for name in _names(found, ctx) if _key(name) == wanted]
        found = os.path.join(found, alike[0] if len(alike) == 1 else part)
    if found == given:
        return path
    found = relative(ctx.confinement.read(found, ctx.cwd, follow=follow).entry, ctx.cwd)
    if notes is not None:
        notes.append(f"{quoted(path)} was taken to mean the look-alike name {found!a}.")
    return found


def case_twins(path: str, ctx: Context) -> list[str]:
    """Names beside the resolved `path` that differ from it only in case."""
    folder, name = os.path.split(path)
    return [other for other in _names(folder, ctx) if other != name and other.casefold() == name.casefold()]


def _key(name: str) -> str:
    """Listings mark bytes that are not text, so the marked spelling finds the name too."""
    return name if name.isascii() and name.isprintable() else appearance(one_line(name))


def _split_missing(path: str) -> tuple[str, list[str]]:
    missing: list[str] = []
    while not os.path.lexists(path):
        path, name = os.path.split(path)
        missing.insert(0, name)
    return path, missing


def _names(folder: str, ctx: Context) -> list[str]:
    try:
        return os.listdir(folder) if ctx.confinement.contains(os.path.realpath(folder)) else []
    except OSError:
        return []


def _explain(path: str, ctx: Context) -> str:
    import difflib

    folder, missing = _split_missing(locate(path, ctx.cwd).entry)
    if not missing:
        return f"{quoted(path)} is a link to {quoted(os.readlink(folder))}, which does not exist."
    if not os.path.isdir(folder):
        return f"{quoted(path)} does not exist: {quoted(relative(folder, ctx.cwd))} is not a folder."
    if not os.access(folder, os.X_OK):
        return f"{quoted(path)} cannot be reached: permission to enter {quoted(relative(folder, ctx.cwd))} is denied."
    names = sorted(_names(folder, ctx))
    wanted = _key(missing[0]).casefold().strip()
    close = [name for name in names if _key(name).casefold().strip() == wanted]
    close = close or difflib.get_close_matches(missing[0], names[:_MOST_COMPARED], cutoff=0.7)
    paths = [relative(os.path.join(folder, name, *missing[1:]), ctx.cwd) for name in close[:3]]
    if "\\" in path and os.path.lexists(slashed := ctx.confinement.read(path.replace("\\", "/"), ctx.cwd).entry):
        paths = [relative(slashed, ctx.cwd)]
    if paths:
        return f"{quoted(path)} does not exist. Did you mean {' or '.join(map(quoted, paths))}?"
    if any(character in path for character in "*?~$"):
        return f"{quoted(path)} does not exist. Paths are literal: wildcards, `~` and variables are not expanded."
    return f"{quoted(path)} does not exist. Ls or Glob shows what does."
