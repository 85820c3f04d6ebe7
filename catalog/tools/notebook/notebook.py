from typing import Annotated, Literal
from zlib import crc32

from catalog.context import Context
from catalog.fs import views
from catalog.fs.diffs import unified
from catalog.history.change import Change
from catalog.rules import Between, Content, Doc, Grammar, ReadPath
from catalog.spec import Args
from catalog.tools.notebook import notebooks
from catalog.tools.notebook.cells import Cell, NotebookFile
from catalog.tools.notebook.choice import KnownCells, find, remember
from catalog.tools.notebook.display import CellDisplay, Room
from catalog.viewing.base64_runs import MARK, runs_in, without_base64
from protocol.errors import Invalid
from protocol.levels import Access
from protocol.limits import MIB
from protocol.outcome import Outcome
from protocol.text import one_line

_WHOLE = Room(MIB, MIB, 2 * MIB)
_CellName = Grammar("a cell's number or id, such as `3` or `#a1b2`", r"#?[\w-]{1,64}")


class NotebookArgs(Args, frozen=True):
    path: Annotated[str, ReadPath, Doc("The .ipynb file.")]
    action: Annotated[Literal["show", "replace", "insert", "delete"], Doc("`insert` adds after `cell`.")] = "show"
    cell: Annotated[str | None, _CellName, Doc("Number or #id; 0 is the top. Shown whole, with its image.")] = None
    source: Annotated[str | None, Content, Doc("The cell's new text.")] = None
    type: Annotated[Literal["code", "markdown", "raw"] | None, Doc("Its new type.")] = None
    offset: Annotated[int, Between(1, 10**9), Doc("First cell to list.")] = 1
    image: Annotated[int, Between(1, 10**6), Doc("Which of the cell's images.")] = 1

    def __post_init__(self) -> None:
        if self.action in ("show", "delete") and self.source:
            raise Invalid("`source` goes with action=replace or action=insert.")
        if self.action in ("replace", "delete") and not self.cell:
            raise Invalid(f"Name the `cell` to {self.action}.")
        if self.source is None and (self.action == "insert" or (self.action == "replace" and not self.type)):
            raise Invalid("The argument `source` is missing. Give the cell's whole text.")


def _edits(args: NotebookArgs) -> bool:
    return args.action != "show"


def _preview(args: NotebookArgs, ctx: Context) -> str:
    edit = _CellEdit(args, ctx)
    return "\n".join([edit.summary, *edit.notes, edit.diff])


@notebooks.native(
    access=Access.WRITE,
    access_for=lambda args: Access.WRITE if _edits(args) else Access.READ,
    everyday=True,
    writes_anywhere=True,  # `path` is a ReadPath, so that a notebook which cannot be written can be shown
    goes_by_numbers=_edits,
    preview=_preview,
)
def notebook(args: NotebookArgs, ctx: Context) -> Outcome:
    """Show a Jupyter notebook's cells and outputs, or edit one cell."""
    if not _edits(args):
        return _show(args, ctx)
    edit = _CellEdit(args, ctx)
    document = edit.file.document
    with Change(ctx, f"Notebook {args.action} in {args.path}") as change:
        change.notes += (*document.notes, *edit.notes)
        document.save(change)
    data = document.data
    remember(edit.written, document.path, views.stamp(len(data), crc32(data), 0), ctx)
    return change.outcome(f"{edit.summary}\n{edit.diff if args.action == 'replace' else ''}")


def _show(args: NotebookArgs, ctx: Context) -> Outcome:
    file = NotebookFile.load(args.path, ctx)
    outcome, known = _one_cell(find(args.cell, file), args.image) if args.cell else _listing(file, args.offset, ctx)
    if not ctx.piped:
        ctx.saw(file.document.path, file.stamp)
        remember(known, file.document.path, file.stamp, ctx)
    outcome.notes = (*file.document.notes, *outcome.notes)
    return outcome


def _one_cell(cell: Cell, image: int) -> tuple[Outcome, list[Cell]]:
    display = CellDisplay(cell, _WHOLE)
    outcome = Outcome(display.text, truncated=display.is_clipped)
    if display.pictures or image > 1:
        picture = display.picture(image)
        more = ["`image` chooses another."] * (len(display.pictures) > 1)
        outcome.image, outcome.notes = picture.image, (picture.text or "", *picture.notes, *more)
    return outcome, [cell]


def _listing(file: NotebookFile, offset: int, ctx: Context) -> tuple[Outcome, list[Cell]]:
    count = file.count
    room = _WHOLE if ctx.piped else Room(ctx.budget // 3, min(1200, ctx.budget // 8), min(3000, ctx.budget // 4))
    texts, known, notes = [f"{count:,} cell{'s' * (count != 1)}{_kernel(file)}\n"], [], []
    left, is_clipped, has_pictures = ctx.budget - len(texts[0].encode()), False, False
    for cell in map(file.cell, range(offset, count + 1)):
        ctx.check()
        display = CellDisplay(cell, room)
        if (left := left - len(display.text.encode())) < 0 and cell.number > offset and not ctx.piped:
            notes.append(f"Cells {offset}-{cell.number - 1} of {count:,}. Go on with offset={cell.number}.")
            break
        texts.append(display.text)
        known += [cell] * display.has_whole_source
        is_clipped, has_pictures = is_clipped or display.is_clipped, has_pictures or bool(display.pictures)
    is_cut = bool(notes) or is_clipped
    if is_clipped or has_pictures:
        notes.append("`cell` shows one cell whole, with its image.")
    return Outcome("".join(texts), notes=tuple(notes), truncated=is_cut), known


def _kernel(file: NotebookFile) -> str:
    spec = metadata.get("kernelspec") if isinstance(metadata := file.metadata, dict) else None
    return f", kernel {one_line(str(spec['name'])[:60])}" if isinstance(spec, dict) and "name" in spec else ""


class _CellEdit:
    """One edit, made in memory."""

    def __init__(self, args: NotebookArgs, ctx: Context) -> None:
        ctx.confinement.write(args.path, ctx.cwd)
        self.file = NotebookFile.load(args.path, ctx, creates=args.action == "insert")
        self.notes: list[str] = []
        self.written: list[Cell] = []
        """The cell that the agent now knows. Its number is 0 if that could also mean another cell."""
        self._known = KnownCells(self.file, ctx)
        before = after = ""
        if args.action == "insert":
            self.summary, after = self._insert(args), args.source or ""
        else:
            cell = self._known.choose(args.cell or "", discards=True)
            before = cell.source
            if args.action == "delete":
                self.file.delete(cell)
                self.summary = f"Deleted cell {cell.number}." + self._shift(cell.number)
            else:
                self.summary, after = self._replace(cell, args), self.written[0].source
        texts = [text and without_base64(text).removesuffix("\n") + "\n" for text in (before, after)]
        self.diff = unified(texts[0], texts[1], "", "").split("\n", 2)[2]

    def _insert(self, args: NotebookArgs) -> str:
        count = after = self.file.count
        if args.cell:
            after = 0 if args.cell == "0" else self._known.choose(args.cell, discards=False).number
        new = self.file.insert(after, args.type or "code", args.source or "")
        self.written = [new if after == count and not self._known.was_shown(new.number) else new._replace(number=0)]
        return f"Inserted {new.type} cell {new.number} (#{new.id})." + self._shift(after)

    def _replace(self, cell: Cell, args: NotebookArgs) -> str:
        kind, source = args.type or cell.type, cell.source if args.source is None else _restored(args.source, cell)
        if (kind, source) == (cell.type, cell.source):
            raise Invalid("The cell is like that already, so there is nothing to change.")
        new = self.file.replace(cell, kind, source)
        self.written = [new if self._known.has_its_number(cell) else new._replace(number=0)]
        lost = [key for key in ("outputs", "attachments") if cell.fields.get(key) and not new.fields.get(key)]
        self.notes += [f"Its {key} are removed." for key in lost]
        return f"Changed {kind} cell {new.number} (#{new.id})."

    def _shift(self, number: int) -> str:
        return " Later cells have new numbers, but the same ids." * (number < self.file.count)


def _restored(source: str, cell: Cell) -> str:
    """With the base64 that the agent was shown only a mark for, such as an image within Markdown."""
    runs, (first, *pieces) = runs_in(cell.source), source.split(MARK)
    if not (runs and pieces):
        return source
    if len(runs) != len(pieces):
        raise Invalid(f"source: The cell has {len(runs)} of `{MARK}`. Keep all of them or none, or use Edit.")
    return first + "".join(run + piece for run, piece in zip(runs, pieces, strict=True))
