"""`stockade top`."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import click

from broker.cli.call_tables import CALL_TITLES, ENDED_TITLES, call_rows, ended_rows
from broker.client.requests import NotRunning, control
from broker.store.home import Home
from protocol.text import one_line

if TYPE_CHECKING:
    from rich.console import RenderableType

_MOST_ROWS = 8


@click.command()
@click.option(
    "--interval", type=click.FloatRange(0.1, 3600), default=1, show_default=True, help="Seconds between updates."
)
@click.option("--once", is_flag=True, help="Print one picture and exit, as it does in a pipe.")
def top(interval: float, once: bool) -> None:
    """Watch agents, pools, queues, jobs, approvals and recent calls. Ctrl-C ends it."""
    from rich.console import Console
    from rich.live import Live

    home, console = Home.current(), Console(markup=False, highlight=False, emoji=False)
    state = control(home, "status")
    if once or not console.is_terminal:
        console.print(_picture(state, None))
        return
    with Live(_picture(state, None), console=console, screen=True, auto_refresh=False) as live:
        live.refresh()
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                time.sleep(interval)
                try:
                    before, state = state, control(home, "status")
                except NotRunning:
                    live.update("The daemon has stopped. Waiting for the next one.", refresh=True)
                else:
                    live.update(_picture(state, max(0, state["calls"] - before["calls"]) / interval), refresh=True)


def _picture(state: dict[str, Any], rate: float | None) -> "RenderableType":
    from rich.console import Group
    from rich.text import Text

    uptime = timedelta(seconds=int(time.time() - state["started"]))
    pace = "" if rate is None else f" ({rate:,.0f}/s)"
    heading = (
        f"Stockade {state['version']}, pid {state['pid']}, up {uptime}: {state['calls']:,} calls{pace}, "
        f"{len(state['workers'])} workers, {state['worker_crashes']} lost"
    )
    queues = "   ".join(f"{it['lane']} {it['in_flight']} ({it['waiting']} waiting)" for it in state["queues"])
    pools = Counter((it["agent"], it["lane"], it["level"]) for it in state["workers"])
    busy = Counter((it["agent"], it["lane"], it["level"]) for it in state["workers"] if it["state"] == "busy")
    agents = sorted(state["agents"], key=lambda it: -it["in_flight"])
    held = state.get("held", {})
    return Group(
        Text(heading, style="bold"),
        Text(f"Queues: {queues}"),
        *(Text(one_line(state[key]), style="yellow") for key in ("config_problem", "audit_problem") if state[key]),
        *_section(
            ("Approval", "Agent", "Tools"),
            [(it["id"], it["agent"], ", ".join(it["tools"])) for it in state["approvals"]],
        ),
        *_section(
            ("Agent", "State", "Attached", "In flight", "Root"),
            [
                (it["name"], held.get(it["name"], "running"), it["attached"], it["in_flight"], it["root"])
                for it in agents
            ],
        ),
        *_section(
            ("Pool of", "Lane", "Level", "Busy", "Workers"),
            [(*pool, busy[pool], pools[pool]) for pool in sorted(pools, key=lambda pool: -busy[pool])],
        ),
        *_section(CALL_TITLES, call_rows([*state["jobs"], *state.get("running", ())])),
        *_section(("Failed at", *ENDED_TITLES), ended_rows(state.get("failures", []))),
        *_section(("Recent call", *ENDED_TITLES), ended_rows(state["recent"][-_MOST_ROWS:])),
    )


def _section(titles: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterable["RenderableType"]:
    from rich.table import Column, Table
    from rich.text import Text

    if not rows:
        return
    columns = [Column(title, no_wrap=True) for title in titles]
    columns[-1].ratio = 1  # it alone gives way in a narrow window
    table = Table(*columns, box=None, pad_edge=False, expand=True)
    for row in rows[:_MOST_ROWS]:
        table.add_row(*(Text(one_line(str(cell))) for cell in row))
    yield from (Text(), table)
    if len(rows) > _MOST_ROWS:
        yield Text(f"and {len(rows) - _MOST_ROWS} more", style="dim")
