"""`stockade jobs`."""

import json
import sys
import time
from typing import Any

import click

from broker.cli.call_tables import CALL_TITLES, call_rows
from broker.cli.tables import print_table
from broker.client.requests import control
from broker.store.home import Home
from protocol.text import one_line

_POLL_S = 0.2


@click.command()
@click.argument("job", required=False)
@click.option("-f", "--follow", is_flag=True, help="Go on printing its output until it ends.")
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
def jobs(job: str | None, follow: bool, as_json: bool) -> None:
    """List the agents' jobs and running calls, or show the output of one.

    The agent still gets all of that output. With --follow, JOB can be left out if only one is running, and the exit
    status is 1 unless it ended well.
    """
    home = Home.current()
    if as_json and (job is not None or follow):
        raise click.UsageError("--json is for the list, so it takes no JOB and no --follow.")
    if job is None:
        calls = [call for agent in control(home, "now") for call in agent["calls"]]
        if not follow:
            _list(calls, as_json)
            return
        running = [call["id"] for call in calls if call["is_job"] and not call["has_ended"]]
        if len(running) != 1:
            raise click.UsageError(f"{len(running)} jobs are running. Give a JOB; `stockade jobs` lists them.")
        job = running[0]
    _show(home, job, follow)


def _list(calls: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(calls))
    elif calls:
        print_table(CALL_TITLES, call_rows(calls))
    else:
        click.echo("No jobs, and no call is running.")


def _show(home: Home, job: str, follow: bool) -> None:
    offset, screen, is_mid_line = 0, None, False
    while True:
        page = control(home, "output", id=job, offset=offset)
        offset, text = page["next_offset"], page["text"]
        if page["skipped"]:
            click.echo(f"stockade: {page['skipped']:,} bytes are no longer kept.", err=True)
        if not page["has_more"] and page["screen"] not in (None, screen):
            text, screen = f"{text}\n--- screen ---\n{page['screen']}\n", page["screen"]
        click.echo(text.encode(), nl=False)
        is_mid_line = not text.endswith("\n") if text else is_mid_line
        if not page["has_more"]:
            if page["has_ended"] or not follow:
                break
            time.sleep(_POLL_S)
    if is_mid_line:
        click.echo()
    if page["summary"]:
        click.echo(page["summary"].removesuffix("\n").encode())
    ending = " ".join([f"{one_line(job)}: {page['state']}.", *page["reason"].splitlines()])
    click.echo(f"stockade: {ending}".encode(), err=True)
    sys.exit(int(follow and page["state"] != "ok"))
