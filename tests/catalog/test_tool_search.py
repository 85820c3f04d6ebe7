"""ToolSearch, on what agents ask for."""

import json

import pytest

from broker.agents.ranking import rank
from catalog import registry
from catalog.toolset import TOOLSETS
from tests.harness import write_tree

TOOLS = registry.load()
PYTHON_UNDER_GIT = {name for name, toolset in TOOLSETS.items() if not toolset.markers} | {"python", "git"}
ASKED = {
    "replace text in many files": "Sed",
    "rename a variable across the project": "Sed",
    "who last changed this line": "GitBlame",
    "create a pull request": "GhPrCreate",
    "why did CI fail on my PR": "GhPrChecks",
    "stash my changes": "GitStash",
    "squash commits": "GitRebase",
    "delete a branch": "GitBranch",
    "list branches": "GitBranchList",
    "find the commit that introduced a bug": "GitBisect",
    "clone a repository": "GitClone",
    "make a script executable": "Chmod",
    "create a directory": "Mkdir",
    "create a symlink": "Ln",
    "unzip an archive": "ZipExtract",
    "extract a tar.gz": "TarExtract",
    "download a file": "Download",
    "curl an API endpoint": "HttpRequest",
    "count lines in a file": "Wc",
    "compare two files": "Diff",
    "parse json": "Jq",
    "read a value from a yaml file": "Yq",
    "sha256 of a file": "Checksum",
    "disk usage": "Du",
    "find large files": "Find",
    "type check python": "Mypy",
    "format python code": "RuffFormat",
    "list installed python packages": "PipList",
    "create a virtualenv": "PythonVenv",
    "run the tests": "Pytest",
    "run rust tests": "CargoTest",
    "kill a background process": "JobStop",
    "send input to a running process": "JobInput",
    "show the directory tree": "Tree",
    "read multiple files at once": "ReadMany",
    "what files did I change": "Changes",
    "show container logs": "DockerLogs",
    "git cherry-pick": "GitCherryPick",
    "replace old_name with new_name in all python files": "Sed",
    "download https://example.org/data.csv": "Download",
    "undo my last commit": "GitReset",
    "view the end of a file": "Tail",
    "list the classes in a file": "Outline",
    "where is a function defined": "Symbol",
    "structural search and replace": "Rewrite",
    "edit a notebook cell": "Notebook",
    "undo my last edit": "Undo",
    "fix lint errors": "RuffCheck",
    "install a python package": "PipInstall",
    "show staged changes": "GitDiff",
    "unstage a file": "GitRestore",
    "find files named *.py": "Glob",
    "what time is it": "Date",
}
NOT_OFFERED = [
    "send an email",
    "deploy to kubernetes",
    "resize a photo",
    "post a message to slack",
    "translate this to French",
    "terraform apply",
    "query a postgres database",
    "ssh into a machine",
    "the",
    "???",
]


def fitting(query):
    return [match.tool.spec.name for match in rank(TOOLS.values(), query, PYTHON_UNDER_GIT) if match.fits]


@pytest.mark.parametrize("query", ASKED)
def test_the_tool_that_was_meant_comes_first(query):
    assert fitting(query)[:1] == [ASKED[query]]


@pytest.mark.parametrize("query", NOT_OFFERED)
def test_nothing_fits(query):
    assert fitting(query) == []


def test_names_find_those_tools_alone():
    assert all(fitting(name) == [name] for name in TOOLS)
    assert fitting("git_stash") == ["GitStash"] and fitting("Sed, Changes") == ["Sed", "Changes"]


def test_the_answer_has_the_schemas_that_fit_or_says_that_none_does(root, agent):
    found = agent.call("ToolSearch", query="who last changed this line")
    assert json.loads(found.text)["name"] == "GitBlame" and "Also: " in found.remarks
    nothing = agent.call("ToolSearch", query="send an email")
    assert (nothing.status, nothing.text) == ("ok", "") and "No tool that you can use fits" in nothing.remarks
    barred = agent.call("ToolSearch", query="DockerPs")
    assert barred.text == "" and "DockerPs fits, but" in barred.remarks
    write_tree(root, {"go.mod": "module m\n"})
    assert json.loads(agent.ok("ToolSearch", query="run the tests", limit=1))["name"] == "GoTest"
