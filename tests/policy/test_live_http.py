"""Tokens, and news of custom tools, as the official client meets them."""

import asyncio
import re
import shutil
import subprocess
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.harness import PATIENCE, Daemon, eventually, git, is_gone, make_repository, write_tree

MODERN = "2026-07-28"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("http-home"))
    command = [daemon.command, "serve", "--http", "127.0.0.1:0"]
    with subprocess.Popen(command, env=daemon.env, stdout=subprocess.PIPE, text=True) as server:
        try:
            daemon.url = re.search(r"http://\S+", server.stdout.readline())[0]
            yield daemon
        finally:
            server.terminate()


def add(daemon, name, root, *flags):
    return daemon.cli("agent", "add", name, "--root", root, "--approve", "all", *flags).stdout.strip()


@asynccontextmanager
async def over_http(daemon, token, **options):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=PATIENCE, trust_env=False) as http,
        Client(streamable_http_client(daemon.url, http_client=http), **options) as client,
    ):
        yield client


def call(daemon, token, tool, **arguments):
    async def once():
        async with over_http(daemon, token, mode=MODERN) as client:
            return await client.call_tool(tool, arguments)

    result = asyncio.run(once())
    return result.meta["stockade/run"], result.content[0].text


def is_refused(daemon, token):
    return httpx2.post(daemon.url, headers={"Authorization": f"Bearer {token}"}, trust_env=False).status_code == 401


def test_a_token_works_from_the_next_request_and_its_removal_ends_its_jobs(served, root):
    gone, kept = add(served, "gone", root), add(served, "kept", root)
    jobs = [call(served, token, "Exec", command="sleep", args=["600"], background=True)[0] for token in (gone, kept)]
    workers = [worker["pid"] for worker in served.workers("gone")]
    assert not is_refused(served, gone)

    assert served.cli("agent", "remove", "gone").returncode == 0
    assert is_refused(served, gone)
    eventually(lambda: workers and all(map(is_gone, workers)))
    assert call(served, kept, "JobOutput", job=jobs[1]["job"])[0]["status"] == "running"

    again = add(served, "gone", root)
    assert is_refused(served, gone)
    assert call(served, again, "Exec", command="pwd")[1] == f"{root}\n"


def test_an_http_agent_keeps_its_worktree_even_from_a_git_that_cannot_see_it(served, root, outside):
    token = add(served, "apart", make_repository(root, {"a": ""}), "--worktree", "apart")
    folder = call(served, token, "Exec", command="pwd")[1].strip()
    shutil.move(folder, outside / "unseen")
    git(root, "worktree", "prune")
    shutil.move(outside / "unseen", folder)
    assert git(folder, "branch", "--show-current") == "apart\n"
    assert "is working in it" in served.cli("worktree", "remove", "apart").stderr
    served.cli("agent", "remove", "apart")
    assert "Removed" in served.cli("worktree", "remove", "apart").stdout


def test_an_http_agents_environment_and_root_follow_the_file(served, root, outside):
    token = add(served, "moving", root, "--allow-command", "printenv")
    assert call(served, token, "Exec", command="printenv", args=["STAGE"])[0]["status"] == "failed"
    head, _, section = (served.home / "config.toml").read_text().partition("[agents.moving]")
    served.configure(f'{head}[agents.moving]\nenv.STAGE = "test"{section.replace(str(root), str(outside))}')
    assert call(served, token, "Exec", command="printenv", args=["STAGE"])[1] == "test\n"
    assert call(served, token, "Exec", command="pwd")[1] == f"{outside}\n"


@pytest.mark.parametrize("era", ["legacy", MODERN])
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_clients_hear_of_a_new_custom_tool(served, root, transport, era):
    name = f"New{transport}{era[:4]}"
    token = add(served, name, root)

    def declare():
        source = f'name = "{name}"\ndescription = "d"\nprogram = "echo"\nargv = ["hello"]\naccess = "read"'
        write_tree(served.home / "tools", {f"{name}.toml": source})

    async def scenario():
        heard = asyncio.Queue()
        options = {"mode": era, "message_handler": heard.put}
        stdio = StdioServerParameters(command=served.command, args=["stdio"], env=served.env, cwd=root)
        async with Client(stdio, **options) if transport == "stdio" else over_http(served, token, **options) as client:

            async def is_listed():
                return name in [tool.name for tool in (await client.list_tools()).tools]

            assert not await is_listed()
            if era == MODERN:
                async with client.listen(tools_list_changed=True) as changes:
                    declare()
                    await anext(aiter(changes))
            else:
                declare()
                assert (await heard.get()).method == "notifications/tools/list_changed"
            assert await is_listed()
            assert (await client.call_tool(name, {})).content[0].text == "hello\n"

    asyncio.run(asyncio.wait_for(scenario(), 90))
