"""Records what a release stores and what it offers, for the tests beside this file to hold every later version to.

It imports the release's own modules, so run it in a checkout of that release, with that checkout's Python:

    PYTHONPATH=. .venv/bin/python /path/to/record.py /path/to/tests/compatibility/releases/VERSION

A recording is made once and never edited.
"""

import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

import click
import msgspec

from broker.cli.app import app
from broker.policy.keys import AGENT_KEYS
from catalog import registry, shapes
from catalog.options import Options
from protocol.limits import Limits
from protocol.outcome import Status
from tests.catalog import samples
from tests.front.wire import LEGACY, Http, Serve
from tests.harness import Daemon, write_tree

PLACE = Path("/tmp/stockade-recorded")
"""As long as a name from `mkdtemp`, so that a test can put its own in its place, even inside a binary journal."""

SECTION = """
root = "{place}/workspace"
read_root = ["{place}/manuals"]
write-root = "{place}/output"
approve = "ask"
levels = ["readonly", "dir", "container"]
permissions = [
    "file:read", "file:write", "system:exec", "network:http", "git:write", "git:remote", "git:force", "packages",
    "forge", "docker",
]
toolsets = "all"
allow_host = ["docs.example.com", "*.example.org:8443"]
allow_command = ["printenv"]
forward = [5432]
expose = [".env"]
pass_env = ["DEPLOY_TOKEN"]
host_caches = false
env = {{ GREETING = "hello from ${{HOME}}" }}
"""

CUSTOM_TOOLS = {
    "tools/show.toml": """version = 1
name = "Show"
description = "Print an argument of each type."
program = ["no-such-printf", "printf"]
install = "Install coreutils."
access = "run"
permission = "system:exec"
ok_exit_codes = [0, 1]
slow = false
exclusive = true
budget = 4096
argv = [
    "%s|", "{{", "{source}", "{target}", "--glob={glob}", "{ref}", "{package}", "{name}", "{ticket}", "{colour}",
    "--text={text}", "{rest}", "}}",
]

[args]
source = { type = "read_path", list = true, description = "Files." }
target = { type = "write_path", optional = true, description = "A file." }
glob = { type = "glob", default = "*.md", description = "A pattern." }
ref = { type = "git_ref", default = "HEAD~1", description = "A revision." }
package = { type = "package", default = "left-pad@1", description = "A package." }
name = { type = "name", default = "a.b", description = "A name." }
ticket = { type = "pattern", pattern = "T[0-9]+", default = "T7", description = "A ticket." }
colour = { type = "choice", choices = ["red", "green"], default = "red", description = "A colour." }
text = { type = "text", default = "two words", description = "Any text." }
rest = { type = "pass_through", list = true, optional = true, description = "Anything." }
""",
    "tools/order.toml": """name = "Order"
description = "Sort lines."
program = "sort"
access = "read"
argv = [["{reverse}", "--reverse"], "--key={field}"]
stdin = "lines"

[args]
lines = { type = "content", description = "The lines." }
field = { type = "integer", min = 1, max = 9, default = 1, description = "The field, from 1 to 9." }
reverse = { type = "boolean", description = "Largest first." }
""",
    "tools/deploy.toml": """version = 1
name = "Deploy"
description = "Print a variable, and reach nothing."
program = "printenv"
access = "remote"
argv = ["STAGE", ["--", "{url}"], ["--", "{share}"]]

[args]
url = { type = "url", optional = true, description = "Where to." }
share = { type = "number", min = 0, max = 1, optional = true, description = "From 0 to 1." }

[grants]
reads = ["~/.deploy"]
caches = ["~/.cache/deploy"]
network = true
hosts = ["api.example.com"]
env = { STAGE = "staging" }
secret_paths = ["~/.deploy-key"]
secret_variables = ["DEPLOY_TOKEN"]
""",
}

MIX = """version = 1
files = { "notes.txt" = "hello\\n" }

[[call]]
tool = "Cat"
weight = 3
arguments = { path = "{root}/notes.txt" }
expect = ["hello"]

[[call]]
tool = "Edit"
arguments = { path = "ledgers/{k}.txt", old = "END", new = "{n}\\nEND" }
ledger = "ledgers/{k}.txt"
"""

# Between them, these write every kind of step and of state that a journal holds.
CHANGES = [
    ("Edit", {"path": "notes.md", "old": "first", "new": "second"}),
    ("Write", {"path": "new/deep/café.txt", "content": "new\n"}),
    ("Mv", {"source": "old.txt", "destination": "moved.txt"}),
    ("Chmod", {"paths": ["run.sh"], "mode": "755"}),
    ("Rm", {"paths": ["tree"], "recursive": True}),
    ("Write", {"path": "regretted.txt", "content": "x"}),
    ("Undo", {}),
]


def configuration():
    limits = msgspec.structs.asdict(Limits()) | {"memory_bytes": "2 GiB", "timeout_s": "2m", "undo_age_s": "36500d"}
    section = SECTION.format(place=PLACE)
    assert set(re.findall(r"^(\w+) =", section.replace("-root", "_root"), re.M)) == AGENT_KEYS.keys() - {"token_sha256"}
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in limits.items())
    return f"# The user's own comment.\nversion = 1\n\n[defaults]{section}\n[agents.writer]{section}\n[limits]\n{lines}"


def succeed(daemon, *args):
    done = daemon.cli(*args)
    assert done.returncode == 0, done
    return done.stdout


def record_stored_data(target):
    files = {"notes.md": "first\n", "old.txt": "old\n", "run.sh": "true\n", "tree/a.bin": bytes(range(256))}
    root = write_tree(PLACE / "workspace", files)
    (root / "tree/link").symlink_to("a.bin")
    (root / "tree/twin").hardlink_to(root / "tree/a.bin")
    write_tree(PLACE, {"manuals/guide.txt": "guide\n", "output/result.txt": "result\n", "mix.toml": MIX})
    daemon = Daemon(write_tree(PLACE / "home", CUSTOM_TOOLS), configuration())
    try:
        tokens = {"revoked": succeed(daemon, "agent", "add", "ci", "--root", root, "--approve", "all").strip()}
        tokens["current"] = succeed(daemon, "agent", "rotate", "ci").strip()
        web = Http(Serve(daemon).url, tokens["current"], LEGACY).greet()
        assert web.call("Cat", path="notes.md").status == "ok"
        assert web.call("Cat", path="/etc/passwd").status == "denied"
        assert web.call("Exec", command="false", envs={"API_KEY": "a secret value"}).status == "failed"
        for name, scope, calls in ("writer", "--workspace", CHANGES), ("runner", "--tool", []):
            agent = daemon.connect(root, "--agent", name, approve=None)
            succeed(daemon, "approve", agent.call("Exec", command="true").facts["approval"], scope)
            for tool, arguments in calls:
                agent.ok(tool, **arguments)
        pages = {"metrics": sorted(set(re.findall(r"^# TYPE (stockade_\w+)", metrics(web), re.M)))}
        pages["status_keys"] = sorted(daemon.status())
        succeed(daemon, "stop")  # while the agents are attached, whose approvals would otherwise go with them
        shown = {"tokens": tokens, "agents": json.loads(succeed(daemon, "agent", "list", "--json"))}
    finally:
        daemon.close()
    passing = shutil.ignore_patterns("*.lock", "*.log", "*.pid", "cache", "scratch")
    shutil.copytree(PLACE, target / "stored", ignore=passing)
    write(target / "shown.json", shown)
    return pages


def metrics(web):
    return web.post(None, method="GET", path="/metrics")[1][0]


def values_of(parameter):
    if isinstance(parameter.type, click.Choice):
        return list(parameter.type.choices)
    return {"since": ["2h", "2026-03-01T14:30"], "until": ["15m"], "root": ["."]}.get(parameter.name, ["1"])


def command_lines(command, words):
    """One for each command, each spelling of each flag, and each of a flag's choices."""
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    required = [values_of(each)[0] for each in arguments if each.required]
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from command_lines(command.get_command(context, name), [*words, name])
        return
    yield [*words, *required]
    if arguments:
        yield from (
            [*words, *(values_of(each)[0] for each in arguments[:-1]), last] for last in values_of(arguments[-1])
        )
    for option in (each for each in command.params if isinstance(each, click.Option)):
        for flag in option.opts:
            for value in [[]] if option.is_flag else [[value] for value in values_of(option)]:
                yield [*words, *required, *[flag, *value] * (1 + option.multiple)]


def argument_values(shape, root):
    """Every choice, both bounds of a number, and every member of a nested object."""
    if isinstance(shape, shapes.Many):
        return [[value] for value in argument_values(shape.item, root)]
    if isinstance(shape, shapes.Record):
        return calls_of(shape, root)
    if isinstance(shape, shapes.Number):
        return [shape.rule.least, shape.rule.most]
    return getattr(getattr(shape, "rule", None), "values", None) or [samples.sample(shape, root)]


def calls_of(record, root):
    calls = [samples.accepted(record, root, {})]
    for key, field in record.fields.items():
        calls += [samples.accepted(record, root, {key: value}) for value in argument_values(field.shape, root)]
    return [
        call for number, call in enumerate(calls) if call not in calls[:number] and samples.reads(record, call, root)
    ]


def tool_calls(root):
    options = shapes.Record(Options).fields
    for name, tool in registry.load().items():
        calls = calls_of(tool.record, root)
        assert {key for call in calls for key in call} == tool.record.fields.keys(), name
        calls.append(calls[0] | {key: argument_values(options[key].shape, root)[-1] for key in tool.options})
        for call in calls:
            tool.read(call, samples.scope_for(root))
            yield [name, json.loads(json.dumps(call).replace(samples.DEAD_END, "http://127.0.0.1:1"))]


def write(path, lists):
    """JSON with one item a line."""
    members = [
        f'"{key}": [\n' + ",\n".join(map(json.dumps, value)) + "\n]"
        if isinstance(value, list)
        else f'"{key}": {json.dumps(value)}'
        for key, value in lists.items()
    ]
    path.write_text("{\n" + ",\n".join(members) + "\n}\n")


def main(target):
    target.mkdir(parents=True)
    PLACE.mkdir()
    try:
        offered = record_stored_data(target)
    finally:
        shutil.rmtree(PLACE)
    offered["statuses"] = list(Status)
    offered["toolsets"] = sorted({tool.spec.toolset for tool in registry.load().values()})
    offered["command_lines"] = list(dict.fromkeys(" ".join(words) for words in command_lines(app, [])))
    with tempfile.TemporaryDirectory() as root:
        offered["calls"] = list(tool_calls(root))
    write(target / "offered.json", offered)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
