from typing import Annotated

from catalog.context import Context
from catalog.flags import flags
from catalog.programs import shown
from catalog.reports import compilers, linters
from catalog.reports.report import answer, answer_with, of_diagnostics
from catalog.reports.running import JsonLines, as_log, decoded, run
from catalog.rules import Doc, Grammar, Obvious, ReadPath
from catalog.spec import Args, Argv, Command
from catalog.tools.ecosystem import MoreOptions, Program, may_start_project_code
from catalog.tools.python import python
from catalog.tools.python.environments import find_venv, interpreter
from protocol.grants import NO_GRANTS
from protocol.levels import Access, Level
from protocol.outcome import Outcome
from protocol.text import decode

RuleCode = Grammar("a rule's code or prefix, such as `E501` or `B`", r"[\w,-]+")
Paths = Annotated[tuple[str, ...], ReadPath, Obvious("Files or folders. Default: all.")]

_CONCISE = "--output-format=concise"
_RUFF = Program(programs=("ruff",), install="Install it with PipInstall, or UvAdd in a uv project.")


class RuffCheckArgs(Args, frozen=True):
    paths: Paths = ()
    fix: Annotated[bool, Obvious("Apply the safe fixes.")] = False
    unsafe_fixes: Annotated[bool, Obvious("With `fix`, the others too.")] = False
    select: Annotated[tuple[str, ...], RuleCode, Obvious("Only these rules.")] = ()
    ignore: Annotated[tuple[str, ...], RuleCode, Obvious("Rules to leave out.")] = ()


def _run_ruff(args: RuffCheckArgs, command: Command, ctx: Context) -> Outcome:
    findings: list[linters.RuffFinding] = []
    remarks: list[bytes] = []

    def take(line: bytes) -> bytes:
        if finding := decoded(line, linters.RuffFinding):
            findings.append(finding)
            return as_log([finding.problem()], ctx).encode()
        remarks.append(line)
        return line

    if args.fix:  # the JSON does not say how many were fixed
        remarks.append(run(command, ctx, ["check", "--fix-only", *command.argv[1:]]).output)
    argv = ["--output-format=json-lines" if item == _CONCISE else item for item in command.argv]
    finished = run(command, ctx, argv, JsonLines(take))
    rest = list(dict.fromkeys(decode(b"".join(remarks)).splitlines()))
    for kind, how in (("safe", "`fix`"), ("unsafe", "`fix` and `unsafe_fixes`")):
        if count := sum(finding.fix_is == kind for finding in findings):
            rest.append(f"{count} fixable with {how}.")
    report = of_diagnostics((finding.problem() for finding in findings), rest="\n".join(rest))
    return answer_with(report, finished, ctx)


@python.command(
    **_RUFF,
    access=Access.WRITE,
    also_needs=may_start_project_code,
    grants=NO_GRANTS,
    access_for=lambda args: Access.WRITE if args.fix else Access.READ,
    run_and_report=_run_ruff,
    everyday=True,
)
def ruff_check(args: RuffCheckArgs) -> Argv:
    """Lint Python with ruff."""
    # A project's config can turn fixing on, which a call that only reads must not obey.
    mode = ["--fix"] if args.fix else ["--no-fix", "--no-fix-only", "--no-cache"]
    rules = flags(select=",".join(args.select), ignore=",".join(args.ignore), unsafe_fixes=args.unsafe_fixes)
    return ["check", _CONCISE, *mode, *rules, "--", *args.paths]


class RuffFormatArgs(Args, frozen=True):
    paths: Paths = ()
    check: Annotated[bool, Doc("Change nothing: show the diff, and fail if there is one.")] = False


@python.command(
    **_RUFF,
    access=Access.WRITE,
    also_needs=may_start_project_code,
    grants=NO_GRANTS,
    access_for=lambda args: Access.READ if args.check else Access.WRITE,
)
def ruff_format(args: RuffFormatArgs) -> Argv:
    """Format Python with ruff."""
    return ["format", *flags(diff=args.check, no_cache=args.check), "--", *args.paths]


class MypyArgs(Args, frozen=True):
    paths: Annotated[tuple[str, ...], ReadPath, Doc("Default: what the project's config names, else all.")] = ()
    strict: Annotated[bool, Doc("Turn on every optional check.")] = False
    args: MoreOptions = ()


def _mypy_options(args: MypyArgs) -> list[str]:
    return ["--no-color-output", "--no-pretty", "--error-summary", *flags(strict=args.strict)]


def _preview_mypy(args: MypyArgs, ctx: Context) -> str:
    return shown(Command([*_mypy_options(args), *args.args, *args.paths]), mypy, ctx.cwd, ctx.workspace.root)


@python.procedure(
    access=Access.RUN, programs=("mypy",), install=_RUFF["install"], preview=_preview_mypy, only_checks=True
)
def mypy(args: MypyArgs, ctx: Context) -> Outcome:
    """Check types with mypy. Answers with the count, then each error with its file and line."""
    argv = _mypy_options(args)
    if ctx.level is Level.READONLY:
        argv.append("--cache-dir=/tmp/mypy-cache")
    if (venv := find_venv(ctx)) and ctx.which("mypy") != f"{venv}/bin/mypy":
        argv.append(f"--python-executable={interpreter(ctx)}")
    finished = ctx.run([*argv, *args.args, *args.paths])
    # Only mypy knows whether one of its many config files names what to check.
    if finished.exit_code == 2 and b"Missing target module, package, files, or command" in finished.output:
        finished = ctx.run([*argv, *args.args, "."])
    return answer(compilers.parse_mypy, finished, ctx)
