from typing import Annotated, Literal

from catalog.context import Context
from catalog.flags import flags
from catalog.reports import linters
from catalog.reports.report import Problem, Report, answer_with, counted
from catalog.reports.running import JsonLines, as_log, decoded, run
from catalog.rules import Doc, Grammar, ReadPath
from catalog.spec import Args, Argv, Command
from catalog.tools.build import build
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.text import decode


class ShellcheckArgs(Args, frozen=True):
    paths: Annotated[tuple[str, ...], ReadPath, Doc("Scripts to check.")]
    severity: Annotated[Literal["error", "warning", "info", "style"], Doc("The least that is reported.")] = "style"
    shell: Annotated[Literal["sh", "bash", "dash", "ksh"] | None, Doc("Default: what the first line says.")] = None
    exclude: Annotated[tuple[str, ...], Grammar("a code, such as SC2086", r"(?:SC)?\d+"), Doc("Codes to skip.")] = ()


def _run_shellcheck(args: ShellcheckArgs, command: Command, ctx: Context) -> Outcome:
    findings: list[Problem] = []
    remarks: list[bytes] = []

    def take(line: bytes) -> bytes:
        if results := decoded(line, linters.ShellcheckResults):
            findings.extend(problems := results.problems())
            return as_log(problems, ctx).encode()
        remarks.append(line)
        return line

    finished = run(command, ctx, ["--format=json1", *command.argv[1:]], JsonLines(take))
    rest, counts = decode(b"".join(remarks)).strip(), {"errors": len(findings)}
    return answer_with(Report(counted(len(findings), "finding"), findings, rest=rest, counts=counts), finished, ctx)


@build.command(
    access=Access.READ,
    programs=("shellcheck",),
    install="Install ShellCheck.",
    project_programs=False,
    run_and_report=_run_shellcheck,
)
def shellcheck(args: ShellcheckArgs) -> Argv:
    """Lint shell scripts. Answers with the count, then each finding with its file and line."""
    options = flags(format="gcc", severity=args.severity, shell=args.shell, exclude=",".join(args.exclude))
    return [*options, "--", *args.paths]
