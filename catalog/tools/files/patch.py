import os
from collections import Counter
from typing import Annotated, NamedTuple

from catalog.confinement import locate, relative
from catalog.context import Context
from catalog.editing import hunks
from catalog.editing.document import Document, Span
from catalog.editing.patches import FilePatch, parse
from catalog.editing.tallies import Tally, changed_lines, is_short, tallied
from catalog.fs.diffs import NOTHING
from catalog.fs.encoding import unicode_form
from catalog.fs.names import meant, shown
from catalog.history.change import Change
from catalog.rules import Content, Doc, WritePath
from catalog.spec import Args
from catalog.tools.files import files
from catalog.tools.files.arguments import DryRun, read_if_dry
from protocol.errors import Denied, Failed, Invalid, NeedsConsent
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.text import quoted
from protocol.workspace import TEMPORARY, is_within


class PatchArgs(Args, frozen=True):
    patch: Annotated[str | None, Content, Doc("A unified diff; omit in a pipe. Line counts need not be right.")] = None
    path: Annotated[str | None, WritePath, Doc("The file, if the diff names none.")] = None
    dry_run: DryRun = False


class _Target(NamedTuple):
    document: Document
    source: str | None
    path: str | None
    """The names before and after, with links left as they are."""
    mode: int | None

    def diff(self, ctx: Context) -> str:
        old, new = (shown(name, ctx) if name else NOTHING for name in (self.source, self.path))
        mode = f"new mode {self.mode:o} for {new}\n" if self.mode and (self.source or self.mode & 0o111) else ""
        return mode + self.document.diff(old, new)

    def tally(self, ctx: Context) -> Tally:
        names = " -> ".join(shown(name, ctx) for name in dict.fromkeys((self.source, self.path)) if name)
        fate = " (new)" if self.source is None else " (removed)" if self.path is None else ""
        mode = f" (mode {self.mode:o})" if self.mode and (self.source or self.mode & 0o111) else ""
        diff = self.diff(ctx)
        return Tally(self.path or self.source or "", f"{names}{fate}{mode}: {changed_lines(diff)}", diff)


def _preview(args: PatchArgs, ctx: Context) -> str:
    if args.patch is None and ctx.stdin is None:
        return "Apply the previous step's output as a patch."
    return "".join(target.diff(ctx) for target in _plan(args, ctx, []))


@files.native(access=Access.WRITE, access_for=read_if_dry, everyday=True, writes_anywhere=True, preview=_preview)
def patch(args: PatchArgs, ctx: Context) -> Outcome:
    """Apply a diff that changes, creates, deletes or renames files: all of it or none."""
    notes: list[str] = []
    targets = _plan(args, ctx, notes)
    notes += [note for target in targets for note in target.document.notes]
    tallies = [target.tally(ctx) for target in targets]
    diff = "".join(one.diff for one in tallies)
    if args.dry_run:
        return Outcome(diff, notes=(*notes, "Dry run: nothing was written."))
    names = [shown(target.path or target.source or "", ctx) for target in targets]
    with Change(ctx, f"Patch {', '.join(names)}") as change:
        change.notes += notes
        for target in targets:
            _apply(target, change)
        for folder in {os.path.dirname(one.source) for one in targets if one.source and one.source != one.path}:
            _remove_if_emptied(folder, change)
    if is_short(change, tallies):
        return change.outcome(diff)
    headline = f"Patched {len(tallies):,} file{'s' * (len(tallies) > 1)}."
    return tallied(change, headline, tallies)


def _apply(target: _Target, change: Change) -> None:
    document, source, path, mode = target
    if path is None:
        change.remove(source or "")
    elif source is None:
        change.write(path, document.data, mode=mode)
    else:
        if document.is_changed:
            document.save(change)
        if mode:
            change.chmod(source, mode)
        if path != source:
            change.rename(source, path)


def _remove_if_emptied(folder: str, change: Change) -> None:
    """As `patch` and `git apply` do, since a diff cannot name a folder."""
    ctx = change.ctx
    while folder != ctx.cwd and is_within(folder, ctx.cwd) and folder not in ctx.workspace.writable_roots:
        if not (os.access(folder, os.R_OK) and os.access(os.path.dirname(folder), os.W_OK)):
            return
        if ctx.confinement.is_protected(folder):  # the user was not asked about that
            return
        if not all(name.startswith(TEMPORARY) for name in os.listdir(folder)):  # removed files wait under such names
            return
        change.remove(folder)
        folder = os.path.dirname(folder)


def _plan(args: PatchArgs, ctx: Context, notes: list[str]) -> list[_Target]:
    if args.patch is None and ctx.stdin is None:
        raise Invalid("The argument `patch` is missing. Give a unified diff.")
    form = unicode_form(piped := ctx.stdin or b"")  # PowerShell saves `git diff` as UTF-16
    text = piped.decode(form.codec, form.errors if form.unit == 1 else "replace") if args.patch is None else args.patch
    targets: list[_Target] = []
    if args.path and os.path.isdir(args.path):
        raise Invalid(
            f"path: {quoted(args.path)} is a folder. For the folder that the diff's names start at, use `cwd`."
        )
    sections = parse(text, args.path, notes)
    _strip_trees(sections, ctx)
    by_path: dict[str | None, _Target] = {}
    vacated: set[str | None] = set()
    for file in sections:
        old, new = _names(file, args.path if len(sections) == 1 else None, ctx, notes)
        earlier = by_path.get(ctx.confinement.write(old, ctx.cwd).entry) if old else None
        if earlier and old == new and not (file.mode or file.copies):
            hunks.apply(earlier.document, file.hunks)
            continue
        target = _target(file, old, new, vacated, ctx)
        if earlier or (target.path and target.path in by_path):
            raise Invalid(f"The patch creates, moves or deletes {quoted(new or old or '')} twice. Keep one section.")
        targets.append(target)
        by_path[target.path] = target
        if target.path != target.source:
            vacated.add(target.source)
    if not any(one.document.is_changed or one.source != one.path or one.mode for one in targets):
        raise Invalid("The patch changes nothing: it adds and removes no line. Start those lines with `+` and `-`.")
    return targets


def _target(file: FilePatch, old: str | None, new: str | None, vacated: set[str | None], ctx: Context) -> _Target:
    path = ctx.confinement.write(new, ctx.cwd).entry if new else None
    if path and (new != old or file.copies) and os.path.lexists(path) and path not in vacated:
        raise Failed(f"Nothing was changed: the patch creates {quoted(new or '')}, which already exists.")
    if old is None:
        document = Document(path or "", b"", ctx)
        content = "".join(f"{text}\n" for hunk in file.hunks for _, text in hunk.lines)
        is_open = bool(file.hunks) and file.hunks[-1].new_ends_open
        document.replace([Span(0, 0, content[:-1] if is_open else content)])
        return _Target(document, None, path, file.mode)
    document = Document.load(old, ctx)
    source = ctx.confinement.write(old, ctx.cwd).entry
    hunks.apply(document, file.hunks)
    if new is None:
        if file.hunks and document.text.strip():
            raise Failed(
                f"Nothing was changed: the patch deletes {quoted(old)}, which has lines that it does not list."
            )
        document.replace_exactly([Span(0, len(document.text), "")])
    mode = file.mode
    if mode and document.status:  # git knows only whether a file is executable
        plain = document.status.st_mode & 0o666
        mode = plain | (plain & 0o444) >> 2 if mode & 0o111 else plain
    if file.copies:
        document.original = ""
        return _Target(document, None, path, mode)
    return _Target(document, source, source if new == old else path, mode)


def _strip_trees(sections: list[FilePatch], ctx: Context) -> None:
    """Take the compared folders off the names, as `patch -p1` does, unless more of the files exist as named."""
    compared = [(file, file.trees) for file in sections if file.trees]
    lead = Counter[tuple[str, str]]()
    for file, trees in compared:
        if file.old != NOTHING:
            inner = file.old.removeprefix(trees[0])
            lead[trees] += _is_here(inner, ctx) - any(_is_here(tree + inner, ctx) for tree in trees)
    for file, trees in compared:
        inner = file.new.removeprefix(trees[1]) if file.old == NOTHING else file.old.removeprefix(trees[0])
        if lead[trees] >= 0:
            name = inner
        elif NOTHING in (file.old, file.new):  # it goes with the other files: in the new folder, if that is here
            name = trees[_is_here(trees[1], ctx)] + inner
        else:
            continue
        file.old, file.new = (NOTHING if side == NOTHING else name for side in (file.old, file.new))
        file.prefixed = False


def _is_here(name: str, ctx: Context) -> bool:
    try:
        return _exists(name, ctx)
    except NeedsConsent:
        raise
    except Denied:
        return False


def _names(file: FilePatch, given: str | None, ctx: Context, notes: list[str]) -> tuple[str | None, str | None]:
    """The file before and after. `given` is the caller's own name for it."""
    old, new = (None if name == NOTHING else name for name in (file.old, file.new))
    if old is None and new is None:
        raise Invalid("A section of the patch names no file.")
    has_prefixes = (old or "a/").startswith("a/") and (new or "b/").startswith("b/")
    if file.prefixed and (has_prefixes or (old and old == new and old[:2] in ("a/", "b/") and not _exists(old, ctx))):
        old, new = old and old[2:], new and new[2:]
    if old and new and locate(old, ctx.cwd).entry == locate(new, ctx.cwd).entry:
        new = old
    if old and new and old != new and not (file.moves or file.copies):
        # `diff x.orig x` means x. Only git's prefixes and a missing new file make it a rename.
        if _exists(new, ctx) and not (has_prefixes and _exists(old, ctx)):
            old = new
        elif not has_prefixes:
            new = old
    if given and len(names := {name for name in (old, new) if name}) == 1:
        if _exists(name := names.pop(), ctx) and _resolved(name, ctx, []) != _resolved(given, ctx, []):
            raise Invalid(f"The diff is for {quoted(name)}, but `path` is {quoted(given)}. Correct one of them.")
        old, new = old and given, new and given
    # A file that is moved to its look-alike is having its name repaired.
    real = old and _resolved(old, ctx, notes)
    other = real if new == old else new and _resolved(new, ctx, notes)
    old, new = real, new if new != old and other == real else other
    is_whole = file.hunks and not any(hunk.old or hunk.line or hunk.headings for hunk in file.hunks)
    if old and old == new and is_whole and not _exists(old, ctx):
        old = None  # a new file, though the header lacks /dev/null
    return old, new


def _resolved(name: str, ctx: Context, notes: list[str]) -> str:
    name = ctx.confinement.in_own_tmp(name, reads=False)
    return meant(relative(ctx.confinement.write(name, ctx.cwd).entry, ctx.cwd), ctx, notes)


def _exists(name: str, ctx: Context) -> bool:
    return os.path.lexists(_resolved(name, ctx, []))
