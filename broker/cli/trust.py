"""`stockade trust`."""

import os
import shutil
import sys

import click

from broker.cli.flag_table import FLAGS
from broker.policy.document import decode, read_bytes
from broker.policy.editing import TomlEditor
from broker.policy.rewrite import encoded_like, replace
from broker.policy.roots import Roots, refuse_planted_link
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
@click.option("--save-answers", is_flag=True, help="Add the hosts and programs kept for this workspace to the file.")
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
    found = {file.path: file for file in files.at(places)}
    if save_answers:
        top = roots.checkout(root) or roots.checked("--root", root)
        found.pop(path := f"{top}/{TEAM_FILE}", None)
        _save_answers(files, roots, path, kept_settings(home, root) or kept_settings(home, top), yes)
    elif not found:
        raise SetupError(
            f"There is no {TEAM_FILE} here or at the top of this checkout, or it is empty. "
            "`--save-answers` starts one. One that appeared while an agent's command ran is in `stockade approvals`."
        )
    for file in found.values():
        _show(file, roots)
        if file.is_trusted:
            click.echo("It is trusted already.")
        elif file.grants():
            _ask_and_trust(file, "Trust it", yes)


def _ask_and_trust(file: TeamFile, question: str, yes: bool) -> None:
    if not yes and not sys.stdin.isatty():
        raise SetupError("Nothing was trusted, since there is no terminal to ask on. Give --yes.")
    # A long list can push the keys before it off the screen.
    if not (yes or click.confirm(f"{question}, with its {', '.join(file.grants())}?")):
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
            if path:
                refuse_planted_link(f"{key} in {TEAM_FILE}", roots.absolute(one, folder), [folder])
            if key.startswith(("read_", "write_", "client_")) and os.path.exists(path):
                roots.checked(f"{key} in {TEAM_FILE}", path, or_file=key.startswith("client_"))
            click.echo(
                one_line(f"    {path or one}{' (not on this machine)' * bool(path and not os.path.exists(path))}")
            )


def _save_answers(files: TeamFiles, roots: Roots, path: str, kept: dict[str, list[str]], yes: bool) -> None:
    """The new content is trusted before it is written, so running jobs lose no grant, and it is not set aside."""
    if not kept:
        raise SetupError("No host or program is kept for this workspace. `stockade approve ID --workspace` keeps one.")
    old = read_bytes(path) or b""
    had, editor = files.parse(path, old).section, TomlEditor(path, decode(path, old))
    editor.update((), {key: list(dict.fromkeys([*getattr(had, key), *values])) for key, values in kept.items()})
    _show(file := files.parse(path, new := encoded_like(old, editor.text())), roots)
    _ask_and_trust(file, "Save and trust it", yes)
    if (read_bytes(path) or b"") != old:
        raise SetupError(f"{one_line(path)} changed while you were asked, so nothing was saved. Run this again.")
    replace(path, new, in_workspace=True)
    click.echo(one_line(f"Saved in {path}: {', '.join(one for values in kept.values() for one in values)}."))
