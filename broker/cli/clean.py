"""`stockade clean`."""

import os

import click

from broker.cli.tables import print_table
from broker.store.home import Home
from broker.store.lasting import Kind, WorkspaceStore, disk_usage
from protocol.errors import SetupError
from protocol.text import one_line, size


@click.command()
@click.option("--root", type=click.Path(file_okay=False), help="The workspace, if it is not this folder.")
@click.option("--all", "everywhere", is_flag=True, help="Every workspace, those that are gone included.")
@click.option("--only", type=click.Choice([kind.value for kind in Kind]), multiple=True, help="Only this. Repeatable.")
@click.option("--dry-run", is_flag=True, help="Only show the sizes.")
def clean(root: str | None, everywhere: bool, only: tuple[str, ...], dry_run: bool) -> None:
    """Show and free the HOME, /tmp and caches that commands have filled.

    \b
    stockade clean --all --dry-run   what each workspace takes
    stockade clean                   free this workspace's
    stockade clean --only tmp        free its agents' /tmp

    A workspace in which a command or a job is running is left alone. Your own files and Undo's history always are.
    """
    if root and everywhere:
        raise click.UsageError("Give --root or --all, not both.")
    home, kinds = Home.current(), [kind for kind in Kind if kind in only or not only]
    root = os.path.realpath(root or ".")
    stores = WorkspaceStore.all(home) if everywhere else [WorkspaceStore.of(home, root)]
    names = {store: (store.root() or "(not recorded)") if everywhere else root for store in stores}
    sizes = {store: [disk_usage(*store.folders(kind)) for kind in kinds] for store in stores}
    stores = sorted((store for store in stores if any(sizes[store])), key=lambda store: -sum(sizes[store]))
    if not stores:
        click.echo(
            one_line("Nothing is kept." if everywhere else f"Nothing is kept for {root}. --all covers the rest.")
        )
        return
    print_table((*kinds, "workspace"), [(*map(size, sizes[store]), names[store]) for store in stores])
    if dry_run:
        return
    freed, problems = 0, []
    for store in stores:
        try:
            if store.free(kinds):
                freed += sum(sizes[store])
            else:
                problems.append(f"{names[store]} is in use. Stop its jobs, or run `stockade stop`, and try again.")
        except OSError as error:
            problems.append(f"Not all of {names[store]}'s could be removed: {error}")
    click.echo(f"Freed {size(freed)}.")
    if problems:
        raise SetupError("\n".join(map(one_line, problems)))
