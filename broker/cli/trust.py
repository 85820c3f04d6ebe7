"""`stockade trust`."""

import os
import shutil
import sys

import click

from broker.cli.flag_table import FLAGS
from broker.policy.document import decode, read_bytes
from broker.policy.editing import TomlEditor
from broker.policy.rewrite import encoded_like, replace
from broker.policy.roots import Roots
from broker.policy.standing import kept_settings
from broker.policy.team_files import PATH_KEYS, TeamFile, TeamFiles, team_places
from broker.store.home import Home
from protocol.errors import SetupError
from protocol.protected import TEAM_FILE
from protocol.text import one_line

_MEANINGS = {
    "allow_host": "A host that tools may reach, even if its name leads to a private address.",
    "client_read": "More for a confined client, its hooks and its MCP servers to read.",
    "client_write": "More for a confined client, its hooks and its MCP servers to write.",
    "host_caches": "Commands use your own package caches, and can change what your builds outside trust.",
    "env": "Variables for HTTP agents. ${NAME} is the daemon's variable.",
    "hide": "Exceptions to the file's own hidden files.",
    "protect": "Exceptions to the file's own protected paths.",
    "permissions": "Permissions that agents do not have by default.",
}


@click.command()
@click.option("--root", metavar="DIR", default=".", type=click.Path(exists=True, file_okay=False), help="The project.")
@click.option("--yes", is_flag=True, help="Trust it without being asked, as in a script.")
@click.option(
    "--save-answers", is_flag=True, help="First add the hosts and programs kept for this workspace to the file."
)
@click.option("--revoke", is_flag=True, help="Take back your trust in every content of the file.")
def trust(root: str, yes: bool, save_answers: bool, revoke: bool) -> None:
    """Show what a project's stockade.toml would allow, and trust that very content.

    Until then the file grants nothing, and only its restrictions hold. A changed file must be trusted again.
    """
    home, root = Home.current(), os.path.realpath(root)
    files, roots, places = TeamFiles(home), Roots(home), team_places(root)
    if revoke:
        for place in places:
            shutil.rmtree(files.records_of(place), ignore_errors=True)
        click.echo(f"No {TEAM_FILE} here is trusted now.")
        return
    files.require_readable(places)
    if save_answers:
        _save_answers(home, files, root, roots.checkout(root) or roots.checked("--root", root))
    if not (found := files.at(places)):
        raise SetupError(f"There is no {TEAM_FILE} here or at the top of this checkout. `--save-answers` starts one.")
    for file in found:
        _show(file, roots)
        if file.is_trusted:
            click.echo("It is trusted already.")
        elif file.grants():
            if not yes and not sys.stdin.isatty():
                raise SetupError("Nothing was trusted, since there is no terminal to ask on. Give --yes.")
            if not (yes or click.confirm("Trust it?")):
                raise SystemExit(1)
            file.trust()
            click.echo("Trusted. It holds from each agent's next call.")


def _show(file: TeamFile, roots: Roots) -> None:
    grants, folder = file.grants(), os.path.dirname(file.path)
    click.secho(one_line(f"{file.path} {'allows:' if grants else 'only restricts, so it needs no trust.'}"), bold=True)
    for key, value in grants.items():
        values = [f"{name}={text}" for name, text in value.items()] if isinstance(value, dict) else value
        meaning = _MEANINGS.get(key) or FLAGS[f"--{key.replace('_', '-')}"][1].partition("  [")[0]
        click.echo(f"  {key}: {meaning.removesuffix(' Repeatable.')}")
        for one in map(str, values if isinstance(values, list | tuple) else [values] * (values is not True)):
            path = os.path.realpath(roots.absolute(one, folder)) if key in PATH_KEYS else ""
            if key.startswith(("read_", "write_", "client_")) and os.path.exists(path):
                roots.checked(f"{key} in {TEAM_FILE}", path, or_file=key.startswith("client_"))
            click.echo(
                one_line(f"    {path or one}{' (not on this machine)' * bool(path and not os.path.exists(path))}")
            )


def _save_answers(home: Home, files: TeamFiles, root: str, top: str) -> None:
    path = f"{top}/{TEAM_FILE}"
    if not (kept := kept_settings(home, root) or kept_settings(home, top)):
        raise SetupError("No host or program is kept for this workspace. `stockade approve ID --workspace` keeps one.")
    before = files.at([path])
    old = read_bytes(path) or b""
    editor = TomlEditor(path, decode(path, old))
    had = {key: getattr(before[0].section, key) if before else () for key in kept}
    editor.update((), {key: list(dict.fromkeys([*had[key], *values])) for key, values in kept.items()})
    files.parse(path, new := encoded_like(old, editor.text()))
    replace(path, new)
    if not before:
        os.chmod(path, 0o644)
    click.echo(one_line(f"Saved in {path}: {', '.join(one for values in kept.values() for one in values)}."))
