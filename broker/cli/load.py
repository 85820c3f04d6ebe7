"""`stockade load`."""

import math
import resource
import shlex
import signal
from pathlib import Path
from typing import TYPE_CHECKING

import click

from broker.cli.tables import print_table
from protocol.errors import SetupError
from protocol.text import one_line, size

if TYPE_CHECKING:
    from broker.load.report import LoadReport

_POSITIVE = click.FloatRange(0, min_open=True)
_OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.command(context_settings={"show_default": True})
@click.option("--agents", type=click.IntRange(1, 1000), default=4, help="How many agents attach.")
@click.option("--mix", metavar="NAME|FILE", default="mixed", help="`mixed`, `cat`, `git-status`, or a TOML file.")
@click.option("--transport", type=click.Choice(["stdio", "http"]), default="stdio")
@click.option("--concurrency", type=click.IntRange(1, 10_000), default=4, help="Calls in flight for each agent.")
@click.option("--rate", type=_POSITIVE, help="Instead: calls a second in all, timed from when each was due.")
@click.option("--duration", type=_POSITIVE, help="Seconds to run.  [default: 10]")
@click.option("--calls", type=click.IntRange(1), help="Instead: how many calls to make.")
@click.option("--warm-up", type=click.IntRange(0), default=1000, help="Calls to make before measuring.")
@click.option("--server", metavar="COMMAND", help="Drive this stdio MCP server instead. {root} is the workspace.")
@click.option("--chaos", is_flag=True, help="Kill the test daemon's workers at random, and then the daemon.")
@click.option("--kills", type=click.IntRange(1), default=20, help="With --chaos: how many, spread over the run.")
@click.option("--json", "json_file", type=_OUTPUT, help="Write the figures to this file.")
@click.option("--chart", type=_OUTPUT, help="Write a chart to this SVG file.")
def load(
    agents: int,
    mix: str,
    transport: str,
    concurrency: int,
    rate: float | None,
    duration: float | None,
    calls: int | None,
    warm_up: int,
    server: str | None,
    chaos: bool,
    kills: int,
    json_file: Path | None,
    chart: Path | None,
) -> None:
    """Load-test a throwaway daemon, or another MCP server.

    It works in a throwaway workspace and checks every reply. Your own daemon and files are not touched. Rates and
    percentiles are of the calls that were served; those refused as `busy` are counted apart. Exits with 1 if a call
    failed, was lost or was answered wrongly, if a tool's calls were all refused, or if a file was damaged.

    \b
    A mix in TOML:
      [[call]]
      tool = "Cat"
      weight = 3
      arguments = { path = "{root}/src/file{k}.txt" }  # {k} is 0 to 7; {n} is the call's number
      expect = ["file {k} ends"]
    """
    import msgspec
    import uvloop
    from rich.console import Console
    from rich.progress import Progress

    from broker.load.chart import bar_chart
    from broker.load.driver import Pace
    from broker.load.mix import read_mix
    from broker.load.run import run_load

    if not all(map(math.isfinite, (rate or 0, duration or 0))):
        raise click.UsageError("--rate and --duration take finite numbers.")
    if duration and calls:
        raise click.UsageError("Give --duration or --calls, not both.")
    if server and (chaos or transport == "http"):
        raise click.UsageError("--server drives a stdio server, and never kills it. Leave out --chaos and --transport.")
    for path in filter(None, (json_file, chart)):
        if not path.parent.is_dir():
            raise SetupError(f"The folder {path.parent} does not exist. Create it, or write elsewhere.")
    try:
        command = shlex.split(server or "")
    except ValueError as error:
        raise click.UsageError(f"--server: {error}.") from None
    if command and "/" in command[0]:
        command[0] = str(Path(command[0]).absolute())  # the server starts in the workspace
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65_536), most_files))
    for number in (signal.SIGTERM, signal.SIGHUP):  # the test's daemon has a session of its own, and would stay
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)

    console = Console(stderr=True)
    with Progress(console=console, transient=True, refresh_per_second=4, disable=not console.is_terminal) as progress:
        bar = progress.add_task("Starting and warming up", total=1)
        report = uvloop.run(
            run_load(
                read_mix(mix),
                Pace(concurrency=concurrency, rate=rate, calls=calls, seconds=None if calls else duration or 10),
                agents=agents,
                warm_up=warm_up,
                http=transport == "http",
                server=command,
                kills=kills if chaos else 0,
                on_progress=lambda share, done: progress.update(bar, completed=share, description=f"{done:,} calls"),
            )
        )
    _print(report)
    if json_file:
        json_file.write_bytes(msgspec.json.format(msgspec.json.encode(report)) + b"\n")
    if chart:
        panels = {
            f"{tool}: latency in ms, at {it.rate:,.0f} calls/s": {"p50": it.p50_ms, "p95": it.p95_ms, "p99": it.p99_ms}
            for tool, it in report.tools.items()
            if it.p50_ms is not None and it.p95_ms is not None and it.p99_ms is not None
        }
        chart.write_text(bar_chart(panels))
    raise SystemExit(0 if report.passed else 1)


def _print(report: "LoadReport") -> None:
    from broker.load.driver import REFUSALS

    print_table(
        ("Tool", "Served", "Served/s", "p50 ms", "p95 ms", "p99 ms", "Memory", "Refused", "Errors"),
        [
            (
                tool,
                f"{it.served:,}",
                f"{it.rate:,.0f}",
                *("-" if latency is None else f"{latency:.2f}" for latency in (it.p50_ms, it.p95_ms, it.p99_ms)),
                size(it.memory_bytes) if it.memory_bytes else "-",
                f"{it.refused:,}",
                ", ".join(f"{count:,} {kind}" for kind, count in it.errors.items() if kind not in REFUSALS) or "none",
            )
            for tool, it in (*report.tools.items(), ("All", report.total))
        ],
    )
    if chaos := report.chaos:
        before, after = chaos.daemon_before, chaos.daemon_after
        click.echo(
            f"\nKilled {chaos.kills} workers. The daemon at rest, before and after: {size(before['memory'])} and "
            f"{size(after['memory'])}; {before['descriptors']} and {after['descriptors']} descriptors."
        )
        click.echo(
            f"Killed the daemon {chaos.undo.daemon_kills} times around a command that overwrites files, "
            f"{chaos.undo.during_checkpoints} of them during a checkpoint. Files lost: {len(chaos.undo.lost_files)}."
        )
    if refused := report.total.refused:
        click.echo(
            f"\n{refused:,} calls were refused, and are in no rate or percentile. Refusing them took time from the "
            "rest, so lower --concurrency or --rate to find the most that the server can do."
        )
    if report.passed:
        click.echo("\nEvery call was answered once, and no reply was wrong.")
        return
    click.secho("\nThe test failed.", fg="red")
    unmeasured = [f"No call of {tool} was served." for tool in report.unmeasured]
    if not (unmeasured or report.total.served):
        unmeasured = ["No call was served."]
    for line in (*unmeasured, *report.examples, *(f"{name} is damaged" for name in report.damaged_files)):
        click.echo(f"  {one_line(line)}")
    if report.processes_left:
        click.echo(f"  Processes were left: {report.processes_left}")
