"""The group of commands. Each is imported only when it is used."""

import difflib
import importlib
from typing import Any

import click
from click.shell_completion import get_completion_class

from broker.version import VERSION

# Section: command and its module, in the order that --help shows them.
_SECTIONS = {
    "Connect an agent": {"run": "run", "connect": "connect", "stdio": "stdio", "serve": "serve", "agent": "agent"},
    "Use a team's settings": {"trust": "trust"},
    "Run several agents": {"worktree": "worktree", "jobs": "jobs", "shell": "shell", "pause": "stop", "resume": "stop"},
    "Use the tools yourself": {"call": "call", "tools": "tools"},
    "Stay in control": {"approvals": "approvals", "approve": "approvals", "deny": "approvals", "secrets": "secrets"},
    "Review and rewind": {"diff": "diff", "undo": "undo"},
    "Watch the daemon": {"ui": "ui", "status": "status", "top": "top", "log": "log", "stop": "stop", "clean": "clean"},
    "Check this machine": {"doctor": "doctor", "load": "load", "completion": "app"},
}
_MODULES = {command: module for section in _SECTIONS.values() for command, module in section.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in _MODULES else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would exit with 1, which means that a call failed
            raise SystemExit(130) from None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] == "help":
            if len(args) > 1:
                return self.resolve_command(ctx, [*args[1:], "--help"])
            if not ctx.resilient_parsing:
                click.echo(ctx.get_help())
                ctx.exit()
        if args[0] not in _MODULES and not ctx.resilient_parsing:
            near = difflib.get_close_matches(args[0], _MODULES, n=1)
            ctx.fail(f"No such command {args[0]!r}." + (f" Did you mean {near[0]!r}?" if near else ""))
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name, _load(name).get_short_help_str(100)) for name in names])


def _load(name: str) -> click.Command:
    command: click.Command = getattr(importlib.import_module(f"broker.cli.{_MODULES[name]}"), name)
    return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(VERSION, "-V", "--version", message="%(prog)s %(version)s")
def app() -> None:
    """Typed, sandboxed tools in place of a coding agent's shell.

    \b
    stockade run claude-code  start an agent in this checkout, with these tools for its own
    stockade doctor           check that the sandbox works here
    stockade call Ls          try a tool yourself

    One daemon serves all your agents, and starts when the first one connects. STOCKADE_HOME moves its configuration
    and state into one folder.
    """


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes commands in a shell.

    \b
    bash:  stockade completion bash > ~/.local/share/bash-completion/completions/stockade
    zsh:   stockade completion zsh > ~/.zfunc/_stockade
    fish:  stockade completion fish > ~/.config/fish/completions/stockade.fish

    Make the folder first if it is missing. For zsh, put it on `fpath` before `compinit` runs.
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(app, {}, "stockade", "_STOCKADE_COMPLETE").source())
