"""The Python SDK's own client, and the job that it must be able to do through Stockade."""

import contextlib

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.front.wire import MODERN
from tests.harness import PATIENCE, Result, git, make_repository


@contextlib.asynccontextmanager
async def over_stdio(daemon, root, era, approve="all", **options):
    arguments = ["stdio", "--approve", approve]
    server = StdioServerParameters(command=daemon.command, args=arguments, env=daemon.env, cwd=root)
    async with _client(server, era, options) as client:
        yield client


@contextlib.asynccontextmanager
async def over_http(serve, root, era, approve="all", **options):
    headers = {"Authorization": f"Bearer {serve.token(root, '--approve', approve)}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=PATIENCE, trust_env=False) as http,
        _client(streamable_http_client(serve.url, http_client=http), era, options) as client,
    ):
        yield client


def connect(transport, serve, root, era, **options):
    return (
        over_http(serve, root, era, **options)
        if transport == "http"
        else over_stdio(serve.daemon, root, era, **options)
    )


@contextlib.asynccontextmanager
async def _client(server, era, options):
    async with Client(server, mode="auto" if era == MODERN else "legacy", **options) as client:
        assert client.protocol_version == era
        yield client


async def call(client, tool, /, **arguments):
    result = await client.call_tool(tool, arguments)
    return Result(result.model_dump(by_alias=True, exclude_none=True))


def make_buggy_project(root):
    make_repository(
        root,
        {
            ".gitignore": "__pycache__/\n.pytest_cache/\n",
            "pyproject.toml": '[project]\nname = "stats"\nversion = "1"\n',
            "stats.py": "def mean(values):\n    return sum(values) / (len(values) + 1)\n",
            "test_stats.py": "from stats import mean\n\n\ndef test_mean():\n    assert mean([2, 4]) == 3\n",
        },
    )


async def fix_the_bug(client, root):
    listed = {tool.name for tool in (await client.list_tools()).tools}
    assert listed >= {"Grep", "Cat", "Edit", "Pytest", "GitDiff", "GitAdd", "GitCommit"}
    assert client.instructions

    failing = await call(client, "Pytest")
    assert failing.status == "failed" and "test_mean" in failing.text, failing
    assert "stats.py:1:" in (await call(client, "Grep", pattern="def mean")).text
    assert "len(values) + 1" in (await call(client, "Cat", path="stats.py")).text
    edit = await call(client, "Edit", path="stats.py", old="(len(values) + 1)", new="len(values)")
    assert edit.status == "ok", edit
    passing = await call(client, "Pytest")
    assert passing.status == "ok" and "1 passed" in passing.text, passing
    assert "+    return sum(values) / len(values)" in (await call(client, "GitDiff")).text
    assert (await call(client, "GitAdd", paths=["stats.py"])).status == "ok"
    commit = await call(client, "GitCommit", message="Fix the mean")
    assert commit.status == "ok", commit

    assert git(root, "log", "-1", "--format=%s", "--name-only").split() == ["Fix", "the", "mean", "stats.py"]
    assert git(root, "status", "--porcelain") == ""
