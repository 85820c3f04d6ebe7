"""Rewrite: search and replace by syntax, across files."""

import re
from collections.abc import Iterator
from typing import Annotated

from catalog.context import Context
from catalog.editing.document import Document, Span
from catalog.editing.replacements import Replacements, chosen_files
from catalog.fs.names import shown
from catalog.history.change import Change
from catalog.rules import Content, Doc, WritePath
from catalog.spec import Args
from catalog.syntax import rewriting
from catalog.syntax.languages import language_of, require_language, titles
from catalog.syntax.parser import Parser
from catalog.syntax.patterns import VARIABLE, Unreadable, variable_name
from catalog.tools.code import Include, code
from catalog.tools.code.sources import PassedOver, read_source, refuse_minified
from catalog.tools.files.arguments import DryRun
from protocol.errors import Invalid
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.text import one_line, quoted, some

_LONGEST_PATTERN = 20_000
_MOST_LISTED = 100
_MOST_REASONS = 3


class RewriteArgs(Args, frozen=True):
    pattern: Annotated[
        str,
        Content,
        Doc("One expression, statement or definition. `$A` stands for one node, and `$$$ARGS` for any number."),
    ]
    paths: Annotated[tuple[str, ...], WritePath, Doc("Files, or folders to go through, less what git ignores.")]
    replacement: Annotated[
        str | None, Content, Doc("Code with the pattern's variables. Without it, the matches are only listed.")
    ] = None
    include: Include = ()
    dry_run: DryRun = False

    def __post_init__(self) -> None:
        if not VARIABLE.sub("", self.pattern).strip() or len(self.pattern) > _LONGEST_PATTERN:
            raise Invalid(f"pattern: Give code such as `old($A)`, of at most {_LONGEST_PATTERN:,} characters.")
        known = {name for name in map(variable_name, VARIABLE.finditer(self.pattern)) if name[:1] not in ("", "_")}
        for variable in VARIABLE.finditer(self.replacement or ""):
            if variable_name(variable) not in known:
                raise Invalid(
                    f"replacement: The pattern captures no {quoted(variable[0])}. Use a variable that it names, "
                    r"as in `$A` or `$$$ARGS`, or write `\$` for a dollar sign."
                )


class _Rewriting:
    def __init__(self, args: RewriteArgs, ctx: Context, parser: Parser) -> None:
        self._args = args
        self._ctx = ctx
        self._parser = parser
        self._pattern = rewriting.tidy(args.pattern)
        self._words = re.findall(r"\w+", VARIABLE.sub(" ", self._pattern))
        self._passed_over = PassedOver()
        self._read_as: dict[str, str] = {}
        """The kind of node that the pattern is, by language."""
        self._unreadable: dict[str, str] = {}
        self._missed: set[str] = set()
        """Languages that cannot read the pattern, though a file has all its words."""
        self._searched = 0
        self._count = 0
        self._left: dict[str, list[str]] = {}
        """The places of the matches that were left alone, by reason."""
        self._in_macros: list[str] = []
        self._problems: list[str] = []
        self._notes: list[str] = []
        self.replacements = Replacements("Nothing was changed.")

    def listing(self) -> Outcome:
        lines = []
        for path, is_named in self._candidates():
            name = shown(path, self._ctx)
            with self._passed_over.trying(name, path, is_named=is_named):
                found = self._parser.run(rewriting.search, path, read_source(path, self._ctx), self._pattern)
                lines += [f"{name}:{number}:{one_line(text.expandtabs(1))}\n" for number, text in found]
        self._count = len(lines)
        kept = lines if self._ctx.piped else lines[:_MOST_LISTED]
        notes = self.notes()
        if len(kept) < len(lines):
            self._ctx.emit("".join(lines).encode())
            notes.append(f"These are {len(kept)} of {len(lines):,} matches.")
        return Outcome("".join(kept), notes=tuple(notes), facts={"matches": len(lines)})

    def documents(self, *, is_dry: bool) -> Iterator[Document]:
        """The files that change, one at a time. A real change checks their syntax by itself."""
        replacement = rewriting.tidy(self._args.replacement or "")
        for path, is_named in self._candidates():
            name, result = shown(path, self._ctx), None
            with self._passed_over.trying(name, path, is_named=is_named):
                document = Document.load(path, self._ctx)
                result = self._parser.run(rewriting.rewrite, path, document.plain, self._pattern, replacement, is_dry)
            if result is None:
                continue
            for line, why in result.left:
                self._left.setdefault(one_line(why), []).append(f"{name}:{line}")
            document.replace(Span(*edit) for edit in result.edits)
            if document.is_changed:
                self._count += result.replaced
                self._notes += document.notes
                if result.problem:
                    self._problems.append(f"{name}:{result.problem.line} ({one_line(result.problem.message)})")
                self.replacements.add(document, name, result.replaced)
                yield document

    def notes(self) -> list[str]:
        notes = [*self._notes, *self._passed_over.notes]
        if self._problems:
            notes.append(f"The replacement would bring in a syntax error: {some(self._problems, 3)}.")
        for why, places in list(self._left.items())[:_MOST_REASONS]:
            notes.append(f"{len(places):,} match(es) left alone, as {why}: {some(places, 5)}.")
        if more := [place for places in list(self._left.values())[_MOST_REASONS:] for place in places]:
            notes.append(f"{len(more):,} more left alone: {some(more, 5)}.")
        if self._in_macros:
            notes.append(
                f"Patterns do not match inside macros, and {len(self._in_macros):,} line(s) of those look like it: "
                f"{some(self._in_macros, 5)}. Grep and Sed reach them."
            )
        notes += [f"The pattern is not {title}, so those files were passed over." for title in sorted(self._missed)]
        if not self._count and not self._left:
            notes.append(self._why_nothing())
        return notes

    def _why_nothing(self) -> str:
        if not self._read_as:
            return f"No file there is in one of {titles(to_change=True)}. Use Sed or Grep."
        if not self._searched:
            return f"No match: no file has all of the words {some([quoted(word) for word in self._words], 8)}."
        readings = ", ".join(f"`{kind}` in {title}" for title, kind in self._read_as.items())
        return (
            f"No match that differs, in the {self._searched:,} file(s) with the pattern's words. It was read as "
            f"{readings}, and must match such a node whole: `f($A)` has one argument, `f($$$A)` any number, and "
            "neither is `x.f(…)`. Variables are in capitals. Text in comments is never matched; Sed reaches it."
        )

    def _candidates(self) -> Iterator[tuple[str, bool]]:
        """The files that have the pattern's words, in a language that can read it."""
        chosen = chosen_files(self._args.paths, self._args.include, self._ctx, self._notes)
        files = [(path, is_named) for path, is_named in chosen if is_named or language_of(path, to_change=True)]
        for title, path in {require_language(path, to_change=True).title: path for path, _ in files}.items():
            try:
                self._read_as[title] = self._parser.run(rewriting.pattern_kind, path, "", self._pattern)
            except Unreadable as error:
                self._unreadable[title] = str(error)
        if self._unreadable and not self._read_as:
            raise Invalid(
                f"pattern: {'; '.join(f'In {title}, {one_line(why)}' for title, why in self._unreadable.items())}. "
                "Give one whole expression, statement or definition, with `$$$` for what does not matter, as in "
                "`f($A, $$$)`. Sed replaces plain text."
            )
        for path, is_named in files:
            has_words = False
            with self._passed_over.trying(shown(path, self._ctx), path, is_named=is_named):
                text = read_source(path, self._ctx)
                if all(word in text for word in self._words):
                    if not is_named:
                        refuse_minified(text)
                    self._look_in_macros(path, text)
                    has_words = True
            if has_words and (title := require_language(path).title) in self._unreadable:
                self._missed.add(title)
            elif has_words:
                self._searched += 1
                yield path, is_named

    def _look_in_macros(self, path: str, text: str) -> None:
        language = require_language(path)
        if language.macro_text and language.title in self._read_as:
            lines = self._parser.run(rewriting.lines_in_macros, path, text, self._pattern)
            self._in_macros += [f"{shown(path, self._ctx)}:{line}" for line in lines]


def _without_writing(args: RewriteArgs, ctx: Context) -> Outcome:
    with Parser() as parser:
        job = _Rewriting(args, ctx, parser)
        if args.replacement is None:
            return job.listing()
        for _ in job.documents(is_dry=True):
            pass
    return job.replacements.of_dry_run(job.notes())


def _access(args: RewriteArgs) -> Access:
    return Access.READ if args.dry_run or args.replacement is None else Access.WRITE


@code.native(access=Access.WRITE, access_for=_access, preview=lambda args, ctx: _without_writing(args, ctx).text or "")
def rewrite(args: RewriteArgs, ctx: Context) -> Outcome:
    """Structural search and replace in many files, all or none, to refactor calls and other code: `old($A, $$$REST)`
    to `new($$$REST, key=$A)`. It goes by syntax, not types, and ignores layout. For Python, JavaScript, TypeScript,
    Rust, Go, Java, C and C++."""
    if _access(args) is Access.READ:
        return _without_writing(args, ctx)
    title = f"Rewrite {args.pattern[:60]} in {', '.join(args.paths)}"
    with Parser() as parser:
        job = _Rewriting(args, ctx, parser)
        documents = list(job.documents(is_dry=False))
    with Change(ctx, title) as change:
        for document in documents:
            document.save(change)
    return job.replacements.of_change(change, job.notes())
