import contextlib
import os
import re
from typing import Annotated

from catalog.context import Context, Finished
from catalog.flags import flags
from catalog.reports import compilers, gotest
from catalog.reports.endings import brief_if_ok
from catalog.reports.report import answer_with, summary
from catalog.reports.running import JsonLines, has_option, run
from catalog.rules import Content, Doc, Name, PassThrough, ReadPath, Text, WritePath
from catalog.spec import Args, Argv, Command
from catalog.tools.ecosystem import MoreOptions, PackageOrPath, folders_up
from catalog.tools.go import go
from protocol.errors import Failed
from protocol.grants import NO_GRANTS
from protocol.levels import Access
from protocol.limits import MIB
from protocol.outcome import Outcome

Package = PackageOrPath(
    "a package, such as `./...`, `./cmd/x` or `net/http`", r"\w[\w.~+/-]*(?:@[\w.+<>=/-]+)?", suffix=r"/\.\.\."
)
Packages = Annotated[tuple[str, ...], Package, Doc("Such as `./...` or `./cmd/x`.")]
Tags = Annotated[tuple[str, ...], Name, Doc("Build tags.")]

_NOT_SOURCE = re.compile(r"vendor|testdata|node_modules|[._].*")


class PackagesArgs(Args, frozen=True):
    packages: Packages = ("./...",)
    tags: Tags = ()
    args: MoreOptions = ()

    def argv(self) -> Argv:
        return [*flags(tags=",".join(self.tags)), *self.args, *self.packages]


class GoBuildArgs(PackagesArgs, frozen=True):
    output: Annotated[str | None, WritePath, Doc("Where to put the program.")] = None


@go.command(
    access=Access.RUN, summarise=summary(compilers.parse_findings, is_build=True), everyday=True, only_checks=True
)
def go_build(args: GoBuildArgs) -> Argv:
    """Compile Go packages. Answers with the count, then each error with its file and line."""
    return ["build", *flags(o=args.output), *args.argv()]


@go.command(access=Access.RUN, summarise=summary(compilers.parse_findings), everyday=True, only_checks=True)
def go_vet(args: PackagesArgs) -> Argv:
    """Find likely mistakes with go vet."""
    return ["vet", *args.argv()]


class GoGenerateArgs(PackagesArgs, frozen=True):
    run: Annotated[str | None, Text, Doc("Only directives that match this regular expression.")] = None


@go.command(access=Access.RUN, summarise=lambda args, finished, ctx: brief_if_ok(finished, ctx))
def go_generate(args: GoGenerateArgs) -> Argv:
    """Run the project's //go:generate directives."""
    return ["generate", "-x", *flags(run=args.run), *args.argv()]


class GoTestArgs(PackagesArgs, frozen=True):
    run: Annotated[str | None, Text, Doc("Only tests that match this regular expression.")] = None
    race: Annotated[bool, Doc("Detect data races.")] = False
    cover: Annotated[bool, Doc("Report coverage.")] = False
    fresh: Annotated[bool, Doc("Run even the tests whose result is cached.")] = False


def _module(ctx: Context) -> tuple[str, str]:
    """The name of the module that `cwd` is in, and its folder."""
    for folder in folders_up(ctx):
        with contextlib.suppress(OSError), open(f"{folder}/go.mod", errors="replace") as file:
            if match := re.search(r'^module\s+"?([^\s"]+)', file.read(MIB), re.MULTILINE):
                return match[1], folder
    return "", ""


def _run_with_events(args: GoTestArgs, command: Command, ctx: Context) -> Outcome:
    """The log gets the text that the events carry, which is that of `go test -v`."""
    if has_option(args.args, "-json", "--json"):
        return run(command, ctx).outcome()
    results = gotest.Results(*_module(ctx))

    def take(line: bytes) -> bytes:
        results.add(event := gotest.event_of(line))
        return event.output.encode()

    finished = run(command, ctx, ["test", "-json", *command.argv[2:]], JsonLines(take))
    with_log = any(option.startswith(("-v", "-list")) for option in args.args)
    return answer_with(results.report(), finished, ctx, with_log=with_log)


@go.command(access=Access.RUN, run_and_report=_run_with_events, everyday=True, only_checks=True)
def go_test(args: GoTestArgs) -> Argv:
    """Run Go's tests. Answers with the counts, then each failure with its file and line."""
    options = flags(tags=",".join(args.tags), run=args.run, race=args.race, cover=args.cover)
    # A flag that go does not know ends the list of packages, so they come first.
    return ["test", "-v", *options, *(["-count=1"] if args.fresh else []), *args.packages, *args.args]


class GoRunArgs(Args, frozen=True):
    package: Annotated[str, Package, Doc("A main package or a .go file.")] = "."
    args: Annotated[tuple[str, ...], PassThrough, Doc("The program's arguments.")] = ()
    tags: Tags = ()
    stdin: Annotated[str | None, Content, Doc("Its standard input.")] = None


@go.command(access=Access.RUN, everyday=True)
def go_run(args: GoRunArgs) -> Command:
    """Compile and run a Go program."""
    argv = ["run", *flags(tags=",".join(args.tags)), args.package, *args.args]
    return Command(argv, stdin=None if args.stdin is None else args.stdin.encode())


class GoFmtArgs(Args, frozen=True):
    paths: Annotated[tuple[str, ...], ReadPath, Doc("Files or folders, less vendor and testdata.")] = (".",)
    check: Annotated[bool, Doc("Change nothing: show the diff, and fail if there is one.")] = False


def _own_sources(path: str) -> list[str]:
    """gofmt walks into the folders that `./...` leaves out, so a folder that holds one is taken apart."""
    if not os.path.isdir(path):
        return [path]
    with os.scandir(path) as scan:
        entries = {os.path.normpath(entry.path): entry for entry in sorted(scan, key=lambda entry: entry.name)}
    folders = [name for name, entry in entries.items() if entry.is_dir(follow_symlinks=False)]
    own = [name for name in folders if not _NOT_SOURCE.fullmatch(entries[name].name)]
    parts = [part for name in own for part in _own_sources(name)]
    if parts == folders:
        return [path]
    return [name for name, entry in entries.items() if name.endswith(".go") and entry.is_file()] + parts


def _fail_on_a_diff(args: GoFmtArgs, finished: Finished, ctx: Context) -> Outcome:
    """Older versions exit 0 whatever they find."""
    return finished.outcome(ok=() if args.check and finished.output else (0,))


@go.command(
    access=Access.WRITE,
    access_for=lambda args: Access.READ if args.check else Access.WRITE,
    programs=("gofmt",),
    grants=NO_GRANTS,
    summarise=_fail_on_a_diff,
    everyday=True,
)
def go_fmt(args: GoFmtArgs) -> Argv:
    """Format Go with gofmt, and list the files that it changed."""
    sources = [source for path in args.paths or ["."] for source in _own_sources(path)]
    if not sources:
        raise Failed("There are no Go files here. To format those in vendor or testdata, name that folder.")
    return [*(["-d"] if args.check else ["-l", "-w"]), "--", *sources]
