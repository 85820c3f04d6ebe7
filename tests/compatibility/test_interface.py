"""All that the first release offered is still accepted. `record.py` took the lists from that release."""

import json
import subprocess
import sys
from pathlib import Path

import click
import pytest

from broker.cli.app import app
from catalog import registry
from protocol.errors import CallError
from protocol.outcome import Status
from tests.catalog.samples import scope_for
from tests.front.wire import ERAS, Http, Serve
from tests.harness import PATIENCE

OFFERED = json.loads((Path(__file__).parent / "releases/0.1.0/offered.json").read_text())


def parse(words):
    """As the command line does, but without running the command."""
    command, context = app, click.Context(app)
    while isinstance(command, click.Group):
        _, command, words = command.resolve_command(context, words)
    command.make_context("stockade", words, parent=context)


def test_every_command_and_flag_is_accepted():
    refused = {}
    for line in [*OFFERED["command_lines"], "status --no-such-flag"]:
        try:
            parse(line.split())
        except click.UsageError as error:
            refused[line] = error.message
    assert list(refused) == ["status --no-such-flag"], refused


def test_stdio_takes_every_flag_at_once(connect, root, outside):
    """It has a parser of its own, and the daemon checks the values."""
    flags = {
        "--agent": "every-flag",
        "--root": root,
        "--read-root": outside,
        "--write-root": outside,
        "--approve": "local",
        "--levels": "readonly,dir,container",
        "--permissions": "file:read,file:write,system:exec,network:http,git:write,git:remote,git:force,packages,forge",
        "--toolsets": ",".join(OFFERED["toolsets"]),
        "--allow-host": "example.com:443",
        "--allow-command": "printenv",
        "--forward": 5432,
        "--expose": ".env",
        "--pass-env": "DEPLOY_TOKEN",
    }
    assert flags.keys() == {line.split()[1] for line in OFFERED["command_lines"] if line.startswith("stdio ")}
    agent = connect(outside, *(f"{flag}={value}" for flag, value in flags.items()), approve=None)
    assert agent.ok("Exec", command="pwd") == f"{root}\n"


@pytest.mark.parametrize("start", [["-m", "broker"], ["-c", "from broker.cli import main; main()"]])
@pytest.mark.parametrize("flag", ["--version", "-V", "-h"])
def test_the_entry_points_start(start, flag):
    done = subprocess.run([sys.executable, "-I", *start, flag], capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0 and "stockade " in done.stdout, done


def test_every_tool_is_listed_with_every_argument(daemon):
    listed = json.loads(daemon.cli("tools", "--format", "json").stdout)
    arguments = {(tool["name"], key) for tool in listed for key in tool["inputSchema"]["properties"]}
    assert {(name, key) for name, call in OFFERED["calls"] for key in call} - arguments == set()


def test_every_argument_choice_and_bound_is_accepted(root):
    refused = []
    for name, call in [*OFFERED["calls"], ["Ls", {"no_such_argument": 1}]]:
        try:
            registry.load()[name].read(call, scope_for(root))
        except CallError as error:
            refused.append((name, call, str(error)))
    assert [call for _, call, _ in refused] == [{"no_such_argument": 1}], refused


def test_every_status_remains():
    assert set(OFFERED["statuses"]) <= set(Status)


def test_every_route_metric_and_key_of_the_status_remains(own_daemon, root):
    web = Serve(own_daemon)
    token = web.token(root)
    for era in ERAS:
        client = Http(web.url, token, era).greet()
        for path in "/mcp", "/mcp/":
            status, messages = client.post(client.call_message("Ls"), path=path)
            assert status == 200 and messages[-1]["result"]["_meta"]["stockade/run"]["status"] == "ok"
    for path in "/healthz", "/readyz":
        assert client.post(None, method="GET", path=path) == (200, ["ok\n"])
    status, (metrics,) = client.post(None, method="GET", path="/metrics")
    assert status == 200 and [name for name in OFFERED["metrics"] if f"# TYPE {name} " not in metrics] == []
    assert set(OFFERED["status_keys"]) <= own_daemon.status().keys()
