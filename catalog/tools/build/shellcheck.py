from typing import Annotated, Literal

from catalog.flags import flags
from catalog.reports import compilers
from catalog.reports.report import summary
from catalog.rules import Doc, Grammar, ReadPath
from catalog.spec import Args, Argv
from catalog.tools.build import build
from protocol.levels import Access


class ShellcheckArgs(Args, frozen=True):
    paths: Annotated[tuple[str, ...], ReadPath, Doc("Scripts to check.")]
    severity: Annotated[Literal["error", "warning", "info", "style"], Doc("The least that is reported.")] = "style"
    shell: Annotated[Literal["sh", "bash", "dash", "ksh"] | None, Doc("Default: what the first line says.")] = None
    exclude: Annotated[tuple[str, ...], Grammar("a code, such as SC2086", r"(?:SC)?\d+"), Doc("Codes to skip.")] = ()


@build.command(
    access=Access.READ,
    programs=("shellcheck",),
    install="Install ShellCheck.",
    project_programs=False,
    summarise=summary(compilers.parse_shellcheck),
)
def shellcheck(args: ShellcheckArgs) -> Argv:
    """Lint shell scripts. Answers with the count, then each finding with its file and line."""
    options = flags(format="gcc", severity=args.severity, shell=args.shell, exclude=",".join(args.exclude))
    return [*options, "--", *args.paths]
