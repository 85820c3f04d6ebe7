"""Reading a patch as models write it: counts may be wrong, numbers absent, and prose may surround it.

Besides unified and git diffs, this reads the `*** Begin Patch` form that some models are trained on.
"""

import codecs
import os
import re
from itertools import takewhile

from msgspec import Struct

from catalog.fs.diffs import NOTHING
from protocol.errors import Invalid
from protocol.text import quoted

_NUMBERS = re.compile(r"@@+ *-(\d{1,12})(?:,(\d{1,12}))? +\+\d+(?:,(\d{1,12}))? *@*(.*)")
_DIRECTIVE = re.compile(r"\*\*\* (Add|Update|Delete) File: (.+)")
_GIT_FIELD = re.compile(r"(rename|copy) (from|to) (.+)|(new|new file|deleted file) mode ([0-7]{6})")
_FURNITURE = re.compile(
    r"diff |Index: |index \w+\.\.|={10}|Only in |Common subdirectories: |\*\*\* Begin Patch|```|~~~|</\w+>$|EOF$"
)
# The first second of 1970 in some time zone, as `diff -N` dates the side on which a file is absent.
_EPOCH = re.compile(r"\s(?:1970-01-01|1969-12-31) \d\d:\d\d:\d\d(?:\.0+)?(?: [-+]\d{4})?\s*$")
_FORM = "A patch has `--- a/PATH` and `+++ b/PATH` lines, then hunks that start with `@@`."


class Hunk(Struct):
    lines: list[tuple[str, str]] = []
    """Each with its sign: a space, `-` or `+`."""
    line: int | None = None
    """Where the header puts it, counted from 0."""
    counts: tuple[int, int] | None = None
    headings: list[str] = []
    """The text after its `@@`, and after any directly above it, outermost first."""
    rest: list[str] = []
    """Lines without a sign at its end, which are taken for prose."""
    at_end: bool = False
    old_ends_open: bool = False
    new_ends_open: bool = False

    @property
    def old(self) -> list[str]:
        return [text for sign, text in self.lines if sign != "+"]

    @property
    def missing(self) -> tuple[int, int] | None:
        """How many old and new lines the header still promises."""
        new = sum(sign != "-" for sign, _ in self.lines)
        return self.counts and (self.counts[0] - len(self.old), self.counts[1] - new)


class FilePatch(Struct):
    old: str
    new: str
    """Either may be NOTHING."""
    prefixed: bool = False
    """The names may start with git's `a/` and `b/`."""
    moves: bool = False
    copies: bool = False
    mode: int | None = None
    hunks: list[Hunk] = []
    trees: tuple[str, str] | None = None
    """The two folders that were compared, such as `v1/` and `v2/`, if the header names one path in both."""
    dated_absent: tuple[bool, bool] = (False, False)


def parse(text: str, path: str | None, notes: list[str]) -> list[FilePatch]:
    """`path` is the file for hunks that have no header. `notes` is told of lines that may have been meant for one."""
    parser = _Parser(text, path)
    files = parser.run()
    if prose := [line for line in parser.prose if line.strip() and not _FURNITURE.match(line)]:
        more = f" and {len(prose) - 1:,} more" * (len(prose) > 1)
        notes.append(
            f"The line {quoted(prose[0], 80)}{more} lay outside every hunk, and changed nothing. "
            "An added line starts with `+`, and a context line with a space."
        )
    return files


class _Parser:
    def __init__(self, text: str, path: str | None) -> None:
        text = text.removeprefix("\ufeff")
        if text.count("\r\n") == text.count("\n"):
            text = text.replace("\r\n", "\n")
        if "\n" not in text.removesuffix("\n"):
            text = text.replace("\r", "\n")
        # Of the blank lines at the end, only a lone space right after the rest can be told from stray indentation.
        end = text.find("\n", len(text.rstrip()))
        text = text if end < 0 else text[:end] + re.split(r"\n(?! (?:\n|\Z))", text[end:], maxsplit=1)[0]
        self._lines = text.split("\n")
        self._path = path
        self._files: list[FilePatch] = []
        self._hunk: Hunk | None = None
        self.prose: list[str] = []
        self._is_past_fence = False
        self._fence = ""
        self._awaits_names = False

    def run(self) -> list[FilePatch]:
        at = 0
        while at < len(self._lines):
            if self._is_header(at):
                self._names(self._lines[at][4:], self._lines[at + 1][4:])
                at += 1
            elif not self._structure(self._lines[at].rstrip()):
                self._body(self._lines[at])
            at += 1
        for file in self._files:
            for hunk in file.hunks:
                self.prose += hunk.rest
                _drop_padding(hunk)
                _require_signs(file, hunk)
            file.hunks = [hunk for hunk in file.hunks if hunk.lines]
            _mark_absent_side(file)
            if file.old != NOTHING:  # the ending comes from the file
                for hunk in file.hunks:
                    hunk.lines = [(sign, text.removesuffix("\r")) for sign, text in hunk.lines]
            if not (file.hunks or file.moves or file.copies or file.mode or NOTHING in (file.old, file.new)):
                raise Invalid(f"The patch has no hunk for {quoted(file.new)}. {_FORM}")
        if not self._files:
            raise Invalid(f"No change was found in the patch. {_FORM}")
        return self._files

    def _is_header(self, at: int) -> bool:
        first, second, third = [*self._lines[at : at + 3], "", ""][:3]
        if not (first.startswith("--- ") and second.startswith("+++ ")):
            return False
        if self._hunk is None or first[4:].startswith(("a/", NOTHING)) or second[4:].startswith(NOTHING):
            return True
        # Removing `-- x` and adding `++ y` looks just like a header.
        return third.startswith("@@") and self._hunk.missing != (1, 1)

    def _names(self, old: str, new: str) -> None:
        if not self._awaits_names:
            self._begin(FilePatch("", "", prefixed=True))
        file, self._awaits_names = self._files[-1], False
        if not (file.moves or file.copies):
            file.old, file.new = _name(old), _name(new)
            file.trees = _trees(file.old, file.new) or file.trees
            file.dated_absent = bool(_EPOCH.search(old)), bool(_EPOCH.search(new))
        self._open(Hunk())

    def _structure(self, line: str) -> bool:
        if line.startswith("@@"):
            if not self._files:
                if not self._path:
                    raise Invalid(f"A hunk comes before any file's name. {_FORM} Or name the file in `path`.")
                self._begin(FilePatch(self._path, self._path))
            self._open(_hunk(line))
        elif line.startswith("diff --git "):
            names = line[11:]
            old, new = _name(names[: len(names) // 2]), _name(names[len(names) // 2 + 1 :])
            self._begin(FilePatch(old, new, prefixed=True, trees=_trees(old, new)))
            self._awaits_names = True
        elif self._awaits_names and (field := _GIT_FIELD.fullmatch(line)):
            _set(self._files[-1], field)
        elif line == "GIT binary patch" or re.fullmatch("Binary files .* differ", line):
            raise Invalid("The patch changes a binary file, which Patch cannot do. GitApply can.")
        elif directive := _DIRECTIVE.fullmatch(line):
            verb, name = directive.groups()
            self._begin(FilePatch(NOTHING if verb == "Add" else name, NOTHING if verb == "Delete" else name))
            self._open(Hunk())
        elif line.startswith("*** Move to: ") and self._files:
            self._files[-1].new, self._files[-1].moves = line[13:], True
        elif line == "*** End of File" and self._hunk:
            self._hunk.at_end = True
        elif line == "*** End Patch" or (self._fence and line == self._fence):
            self._hunk, self._fence, self._is_past_fence = None, "", True
        elif self._hunk is None and (fence := re.match("```+|~~~+", line)):
            self._fence = fence[0]
        else:
            return False
        return True

    def _body(self, line: str) -> None:
        hunk, sign = self._hunk, line[:1]
        if hunk is None:
            if self._is_past_fence and sign in ("-", "+"):  # the fence may have been context that lost its space
                self.prose.append(line)
            return
        if line.startswith("\\ ") and hunk.lines:
            hunk.old_ends_open |= hunk.lines[-1][0] != "+"
            hunk.new_ends_open |= hunk.lines[-1][0] != "-"
        elif line == "-- " and hunk.missing == (0, 0):  # the signature of `git format-patch`
            self._hunk = None
        elif sign in (" ", "-", "+"):
            # A line without a sign is context that lost its space if the hunk goes on, and prose if it does not.
            hunk.lines += [*((" ", text) for text in hunk.rest), (sign, line[1:])]
            hunk.rest = []
        else:
            hunk.rest.append(line)

    def _begin(self, file: FilePatch) -> None:
        self._files.append(file)
        self._hunk, self._awaits_names, self._is_past_fence = None, False, False

    def _open(self, hunk: Hunk) -> None:
        hunks = self._files[-1].hunks
        if hunks and not hunks[-1].lines:
            hunk.headings[:0] = hunks[-1].headings
        hunks.append(hunk)
        self._hunk, self._awaits_names, self._is_past_fence = hunk, False, False


def _trees(old: str, new: str) -> tuple[str, str] | None:
    """Git's `a/` and `b/` are not such folders: after them, two different paths mean a rename."""
    if NOTHING in (old, new) or (old[:2], new[:2]) == ("a/", "b/") or os.path.normpath(old) == os.path.normpath(new):
        return None
    olds, news = old.split("/"), new.split("/")
    shared = len(os.path.commonprefix([olds[::-1], news[::-1]]))  # noqa: RUF071 - these are lists of parts
    if not 0 < shared < min(len(olds), len(news)):
        return None
    return "/".join(olds[:-shared]) + "/", "/".join(news[:-shared]) + "/"


def _mark_absent_side(file: FilePatch) -> None:
    """Some real files have that date too, so the hunk must also give that side no lines."""
    signs = {sign for hunk in file.hunks for sign, _ in hunk.lines}
    if len(file.hunks) == 1 and not file.hunks[0].line:
        if file.dated_absent[0] and signs == {"+"}:
            file.old = NOTHING
        elif file.dated_absent[1] and signs == {"-"} and (file.hunks[0].counts or (0, 0))[1] == 0:
            file.new = NOTHING


def _drop_padding(hunk: Hunk) -> None:
    """Blank lines after all that the header counts are not context."""
    for _ in range(-max(hunk.missing or (0,))):
        if hunk.lines[-1][0] == " " and not hunk.lines[-1][1].strip():
            hunk.lines.pop()


def _require_signs(file: FilePatch, hunk: Hunk) -> None:
    """Refuse added lines that have plainly lost their `+`: they would be dropped, or lose their first character."""
    rest = list(takewhile(lambda line: not _FURNITURE.match(line), hunk.rest))
    while rest and not rest[-1].strip():
        rest.pop()
    unsigned = rest if hunk.missing == (0, len(rest)) else []
    if file.old == NOTHING:
        strays = [sign.strip() + text for sign, text in hunk.lines if sign != "+"]
        unsigned = strays + (unsigned if hunk.lines else rest)
    if line := next(filter(str.strip, unsigned), None):
        raise Invalid(
            f"Nothing was changed: the line {quoted(line, 80)} for {quoted(file.new)} lacks the `+` that starts each "
            "added line. Add it, or leave the line out."
        )


def _hunk(header: str) -> Hunk:
    if not (match := _NUMBERS.match(header)):
        heading = re.sub(r"^@+ *(\.\.\.)?( *@@+)?|@@+$", "", header).strip()
        return Hunk(headings=[heading] if heading else [])
    counts = int(match[2] or 1), int(match[3] or 1)
    heading = match[4].strip()
    return Hunk(line=max(int(match[1]) - bool(counts[0]), 0), counts=counts, headings=[heading] if heading else [])


def _set(file: FilePatch, field: re.Match[str]) -> None:
    verb, side, name, kind, mode = field.groups()
    if verb:
        file.prefixed, file.trees, file.moves, file.copies = False, None, verb == "rename", verb == "copy"
        file.old, file.new = (_name(name), file.new) if side == "from" else (file.old, _name(name))
    elif not mode.startswith("100"):
        raise Invalid("The patch changes a link or a submodule, which Patch cannot do. Use Ln or GitApply.")
    elif kind == "deleted file":
        file.new = NOTHING
    else:
        file.mode = int(mode, 8) & 0o777
        file.old = NOTHING if kind == "new file" else file.old


def _name(text: str) -> str:
    """Without diff's timestamp or git's quoting."""
    text = re.sub(r"\t.*| +\d{4}-\d\d-\d\d \d\d:\d\d.*", "", text).strip()
    if len(text) > 1 and text[0] == text[-1] == '"':
        try:
            return os.fsdecode(codecs.decode(os.fsencode(text[1:-1]), "unicode_escape").encode("latin-1"))
        except UnicodeError:
            raise Invalid(f"{quoted(text)} is not a file's name as git quotes it.") from None
    return text
