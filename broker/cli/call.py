"""`stockade call`, as click declares it."""

import click

from broker.cli.flags import agent_flags
from broker.cli.one_call import make_call
from broker.cli.tools import complete_tool


@click.command()
@click.argument("tool", required=False, shell_complete=complete_tool)
@click.argument("arguments", metavar="[JSON]", required=False)
@click.option("--from-reply", is_flag=True, help="Find the call in a model's reply on stdin; fence the result as data.")
@click.option("--json", "as_json", is_flag=True, help="Print the whole MCP result.")
@click.option("--wait", is_flag=True, help="Wait for a long call to end. Otherwise it becomes a job after 50 s.")
@agent_flags
def call(
    tool: str | None,
    arguments: str | None,
    from_reply: bool,
    as_json: bool,
    wait: bool,
    name: str | None,
    flags: dict[str, object],
) -> None:
    """Make one call and print its result.

    \b
    stockade call Cat '{"path": "README.md", "limit": 20}'
    stockade call Write - < arguments.json
    stockade call --from-reply < reply.txt

    `stockade tools TOOL` shows a tool's arguments. A call that needs approval asks on the terminal. Without one it
    prints an id for `stockade approve`; make the same call again afterwards.

    Exits with 0; with 1 if the result is an error; with 2 if no call could be made. A job that is still running counts
    as 0, so scripts that act on a test's result need --wait.
    """
    if from_reply == (tool is not None):
        raise click.UsageError("Give either a tool's name or --from-reply. `stockade tools` lists the tools.")
    make_call(tool, arguments, name, flags, from_reply=from_reply, as_json=as_json, wait=wait)
