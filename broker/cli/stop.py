"""`stockade pause`, `stockade resume` and `stockade stop`."""

from collections.abc import Callable
from typing import Any

import click

from broker.client.requests import NotRunning, request, stop_daemon
from broker.store.audit_files import unwritten_warning
from broker.store.home import Home
from protocol.text import one_line

_reason = click.option("--reason", metavar="TEXT", help="What the agent is told.")


def _targets(command: Callable[..., Any]) -> Callable[..., Any]:
    agents = click.option("--agent", "agents", multiple=True, metavar="NAME", help="This agent. Repeatable.")
    jobs = click.option("--job", "jobs", multiple=True, metavar="JOB", help="This job or running call. Repeatable.")
    return agents(jobs(command))


@click.command()
@_targets
@_reason
def pause(agents: tuple[str, ...], jobs: tuple[str, ...], reason: str | None) -> None:
    """Freeze an agent's commands, or one job, until `stockade resume`.

    Their time limits stand still, and a paused agent's new calls wait.
    """
    _steer(agents, jobs, "paused", reason, "Paused")


@click.command()
@_targets
def resume(agents: tuple[str, ...], jobs: tuple[str, ...]) -> None:
    """Let a paused or stopped agent, or a paused job, go on."""
    _steer(agents, jobs, "running", None, "Resumed")


@click.command()
@_targets
@_reason
def stop(agents: tuple[str, ...], jobs: tuple[str, ...], reason: str | None) -> None:
    """Stop an agent, a job, or with no option the daemon.

    A stopped agent's commands end, and its calls are refused until `stockade resume`. Its work stays.

    When the daemon stops, calls in progress end as worker_lost. Attached stdio agents start a new daemon with their
    next request. A daemon that is suspended or does not answer is ended too.
    """
    if agents or jobs or reason is not None:
        _steer(agents, jobs, "stopped", reason, "Stopped")
        return
    home = Home.current()
    try:
        click.echo(f"Stopped the daemon (pid {stop_daemon(home)}).")
    except NotRunning:
        click.echo("No daemon is running.")
    if warning := unwritten_warning(home):
        click.echo(f"stockade: {one_line(warning)}", err=True)


def _steer(agents: tuple[str, ...], jobs: tuple[str, ...], state: str, reason: str | None, done: str) -> None:
    if not (agents or jobs):
        raise click.UsageError("Give --agent NAME or --job JOB. `stockade status` lists them.")
    for kind, target in (*(("agent", name) for name in agents), *(("job", job) for job in jobs)):
        # An agent stays held without a daemon, so resuming one may take a new daemon.
        order = {kind: target, "state": state, "reason": reason or ""}
        link, name = request(Home.current(), "steer", order, start=kind == "agent" and state == "running")
        link.close()
        can_resume = state == "paused" or (kind, state) == ("agent", "stopped")
        way_on = f" `stockade resume --{kind} {name}` lets it go on." if can_resume else ""
        click.echo(one_line(f"{done} {kind} {name}.{way_on}"))
