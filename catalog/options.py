"""The arguments that tools take besides their own."""

import re
from typing import Annotated

from msgspec.structs import force_setattr

from catalog.rules import Between, Keys, Rule, Scope, Text, sendable
from catalog.spec import Args, Body, Spec
from protocol.errors import Denied, Invalid
from protocol.levels import Access, Level
from protocol.text import quoted

IGNORED = frozenset({"wait_for_previous"})
"""Arguments that clients add by themselves."""

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_.]{0,255}")
_HARMLESS_GIT = re.compile(r"GIT_(AUTHOR|COMMITTER)_(NAME|EMAIL|DATE)")
_BLOCKED = re.compile(
    r"""
    (LD|DYLD|GIT|SSH|GPG|BASH_FUNC|XDG|STOCKADE|MALLOC)_.* | (.*_)?(PROXY|PAGER|EDITOR|ASKPASS|BROWSER)
    | PATH | HOME | SHELL | ENV | BASH_ENV | SHELLOPTS | IFS | PS4 | PROMPT_COMMAND | ZDOTDIR | VISUAL
    | LESSOPEN | LESSCLOSE | GCONV_PATH | GLIBC_TUNABLES | LOCPATH | NLSPATH | HOSTALIASES | GNUPGHOME
    | PYTHONHOME | PYTHONSTARTUP | PERL5OPT | RUBYOPT | OPENSSL_(CONF|ENGINES|MODULES) | SSLKEYLOGFILE
    | RIPGREP_CONFIG_PATH | DOCKER_(HOST|CONFIG|CONTEXT)
    """,
    re.VERBOSE | re.IGNORECASE,
)
_INERT = re.compile(r"LANG|LANGUAGE|LC_[A-Z]+|TZ|NO_COLOR|COLUMNS|GOOS|GOARCH|" + _HARMLESS_GIT.pattern)


class VariableRule(Rule):
    def check(self, value: str, scope: Scope) -> str:
        if not _VARIABLE.fullmatch(value):
            raise Invalid(f"{quoted(value)} is not a variable's name.")
        if _BLOCKED.fullmatch(value) and not _HARMLESS_GIT.fullmatch(value):
            raise Denied(f"{quoted(value)} makes programs load, run or redirect something, so a call cannot set it.")
        return value


class FolderRule(Rule):
    def check(self, value: str, scope: Scope) -> str:
        return sendable(scope.confinement.read(scope.confinement.in_own_tmp(value), scope.cwd).target, value)


class Options(Args, frozen=True):
    cwd: Annotated[str, FolderRule()] = ""
    sandbox: Level | None = None
    envs: Annotated[dict[str, str] | None, Keys(VariableRule()), Text] = None
    isolated_env: bool = False
    timeout_s: Annotated[float | None, Between(0.01, 86_400)] = None
    background: bool = False
    publish: Annotated[tuple[int, ...], Between(1, 65_535)] = ()
    terminal: bool = False
    no_undo: bool = False

    def __post_init__(self) -> None:
        if self.terminal:  # only a job can be typed into
            force_setattr(self, "background", True)


NO_OPTIONS = Options()

EXPLANATION = (
    "Every tool takes `cwd` (the root by default), and `sandbox` picks a level: readonly, dir or container. "
    "Commands also take `envs`, `isolated_env` (without the user's variables), `timeout_s`, `background` (return a "
    "job at once), `terminal` (a job on a tty, for JobInput) and `publish` (a job's ports to open on the host)."
)


def options_of(spec: Spec) -> tuple[str, ...]:
    names = ["cwd", "sandbox"]
    if spec.starts_commands:
        names += ["envs", "isolated_env", "timeout_s", "background"]
        if spec.access is Access.RUN and spec.body is not Body.DAEMON:
            names += ["publish", "terminal"]
    if spec.access is not Access.READ and spec.body is not Body.BUILTIN:
        names.append("no_undo")
    return tuple(name for name in names if name not in spec.args.__struct_encode_fields__)


def listed_options(spec: Spec) -> tuple[str, ...]:
    """Those that `tools/list` repeats for a tool, since a model reaches for them there."""
    if spec.access is Access.RUN:
        return ("cwd", "envs", "timeout_s", "background", "publish", "terminal")
    return ("cwd",) if spec.git_folders else ()


def only_inert(envs: dict[str, str]) -> dict[str, str]:
    """No block-list is complete, so only these pass beside a credential, or into a call that needs no approval."""
    return {name: value for name, value in envs.items() if _INERT.fullmatch(name)}


def require_inert(envs: dict[str, str], because: str) -> None:
    if others := sorted(envs.keys() - only_inert(envs).keys()):
        raise Denied(f"envs: this call {because}, so it cannot set {quoted(others[0])}. Leave it out.")
