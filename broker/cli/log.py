"""`stockade log`."""

import json
import os
import sys
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import Any

import click
import msgspec

from broker.cli.flags import moment
from broker.store.audit_files import VERSION, current_path, read_lines, unwritten_warning
from broker.store.call_text import exec_line, pairs, short
from broker.store.home import Home
from protocol.errors import SetupError
from protocol.outcome import Status
from protocol.text import one_line

Record = dict[str, Any]

_COLOURS = {"ok": "green", "running": "green", "approval_required": "yellow"}
_MOST_REASON = 400
_DECODER = msgspec.json.Decoder(Record)


@click.command()
@click.option("--agent", multiple=True, metavar="NAME", help="Only this agent's lines.")
@click.option("--tool", multiple=True, metavar="NAME", help="Only calls of this tool.")
@click.option(
    "--status",
    multiple=True,
    type=click.Choice([s.value for s in Status]),
    metavar="STATUS",
    help="Only calls that ended so, such as ok, failed or denied.",
)
@click.option("--kind", multiple=True, metavar="KIND", help="Only lines of this kind, such as call or connection.")
@click.option("--errors", is_flag=True, help="Only calls that did not succeed.")
@click.option("--since", type=moment, metavar="WHEN", help="From this age (15m, 2h, 7d) or local time on.")
@click.option("--until", type=moment, metavar="WHEN", help="Up to this age or local time.")
@click.option(
    "-n", "--last", type=click.IntRange(0), metavar="N", help="Only the last N lines.  [default: all; 10 with -f]"
)
@click.option("-f", "--follow", is_flag=True, help="Go on printing lines as they are written.")
@click.option("--json", "as_json", is_flag=True, help="Print whole records, one JSON object a line.")
def log(
    errors: bool,
    since: datetime | None,
    until: datetime | None,
    last: int | None,
    follow: bool,
    as_json: bool,
    **wanted: tuple[str, ...],
) -> None:
    """Show the audit log, oldest first. It needs no daemon. Filters may be repeated."""
    if errors:
        wanted["status"] += tuple(status.value for status in Status if status.is_error)
    wanted = {key: values for key, values in wanted.items() if values}

    def matches(line: bytes) -> Record | None:
        record = _decoded(line)
        if not record or any(record.get(key) not in values for key, values in wanted.items()):
            return None
        return None if (since and _time(record) < since) or (until and _time(record) > until) else record

    def tail(newest_first: Iterator[bytes]) -> list[bytes]:
        return list(islice(filter(matches, newest_first), 10 if last is None else min(last, sys.maxsize)))[::-1]

    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    path = current_path(home := Home.current())
    if warning := unwritten_warning(home):
        click.echo(f"stockade: {one_line(warning)}", err=True)
    try:
        for line in read_lines(path, follow=follow, tail=tail if follow or last is not None else None):
            if line is None:
                sys.stdout.flush()
            elif record := matches(line):
                print(json.dumps(record, separators=(",", ":")) if as_json else _line(record, colour))
    except BrokenPipeError:
        raise  # click ends quietly on it, as `stockade log | head` expects
    except OSError as error:
        raise SetupError(f"Cannot show the audit log: {error}.") from None


def _decoded(line: bytes) -> Record | None:
    if not line.strip():
        return None
    try:
        record = _DECODER.decode(line)
        if record["v"] > VERSION:
            raise SetupError("The audit log has lines from a newer Stockade. Upgrade to read them.")
        _time(record)
    except (ValueError, KeyError, TypeError):
        click.echo("stockade: skipped a damaged line, such as a crash leaves.", err=True)
        return None
    return record


def _time(record: Record) -> datetime:
    return datetime.fromisoformat(record["time"])


def _line(record: Record, colour: bool) -> str:
    start = f"{_time(record).astimezone():%Y-%m-%d %H:%M:%S}  {one_line(str(record.get('agent', '-')))}"
    if record.get("kind") != "call":
        rest = {
            key: value for key, value in record.items() if key not in ("v", "time", "kind", "agent") and value != ""
        }
        return f"{start}  [{one_line(str(record.get('kind')))}]  {pairs(rest)}"
    tool, status, reason = (str(record.get(key, "")) for key in ("tool", "status", "reason"))
    arguments = record.get("arguments") or {}
    what = (
        f"$ {one_line(command)}"
        if (command := record.get("command") or exec_line(tool, arguments))
        else pairs(arguments)
    )
    tool, status, reason = one_line(tool), one_line(status), one_line(reason.replace("\n", " "))
    if colour:
        status = click.style(status, fg=_COLOURS.get(status, "red"))
    approval = None if record.get("approval") in (None, "not_needed") else f"approval:{record['approval']}"
    facts = one_line(" ".join(filter(None, (record.get("level"), approval, f"{record.get('duration_ms', 0):.1f}ms"))))
    line = f"{start}  {tool}  {status}  {facts}  {what}".rstrip()
    return f"{line}  # {short(reason, _MOST_REASON)}" if reason else line
