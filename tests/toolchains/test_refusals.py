"""Each tool of the five toolsets is refused once. The tests beside this file are the controls."""

import pytest

from catalog.registry import load
from protocol.levels import Access, Permission
from tests.harness import write_tree

TOOLS = {name: tool for name, tool in load().items() if tool.spec.toolset in ("python", "node", "rust", "go", "build")}
INSTALLS = [
    *("PipInstall", "PipUninstall", "UvSync", "UvAdd", "UvRemove", "UvLock"),
    *("NpmInstall", "NpmCi", "NpmUninstall", "PnpmInstall", "YarnInstall"),
    *("CargoFetch", "CargoAdd", "CargoRemove", "CargoUpdate", "GoGet", "GoModTidy"),
]
ONE_OF = {"PythonRun": "code", "NodeRun": "code", "PipInstall": "packages", "UvAdd": "packages", "CargoAdd": "crates"}


def least_arguments(name):
    required = [key for key, field in TOOLS[name].record.fields.items() if field.required]
    return dict.fromkeys(required or filter(None, [ONE_OF.get(name)]), "x")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return write_tree(tmp_path_factory.mktemp("project"), {"x": ""})


def test_no_tool_works_outside_the_root(connect, project, outside):
    assert len(TOOLS) >= 62
    agent = connect(project)
    for name in TOOLS:
        result = agent.call(name, cwd=str(outside), **least_arguments(name))
        assert result.status == "denied" and "outside the workspace" in result.remarks, (name, result)


def test_installs_need_their_permission_and_exclude_each_other(connect, project):
    agent = connect(project, "--permissions", "file:read,file:write,system:exec")
    calls = [(name, least_arguments(name)) for name in (*INSTALLS, "NpmView", "NpmOutdated")]
    calls += [("Npx", {"command": "x", "install": True}), ("UvRun", {"command": "x", "with": ["x"]})]
    for name, arguments in calls:
        result = agent.call(name, **arguments)
        assert result.status == "denied" and Permission.PACKAGES in result.remarks, (name, result)
    assert all(TOOLS[name].spec.exclusive for name in INSTALLS)
    assert agent.ok("PythonRun", code="print(1)") == "1\n"


def test_nothing_that_may_start_project_code_runs_without_system_exec(connect, project):
    agent = connect(project, "--permissions", "file:read,file:write,packages")
    wrappable = ("RuffCheck", "RuffFormat", "CargoFmt", "CargoTree", "GoList", "GoDoc")
    for name in (*wrappable, *(name for name, tool in TOOLS.items() if tool.spec.access is Access.RUN)):
        result = agent.call(name, **least_arguments(name))
        assert result.status == "denied" and Permission.SYSTEM_EXEC in result.remarks, (name, result)
    assert agent.ok("GoFmt") == ""


@pytest.mark.parametrize(
    ("tool", "package", "status"),
    [
        ("PipInstall", "--index-url=http://127.0.0.1", "invalid"),
        ("PipInstall", "name @ https://host.invalid/a.whl", "invalid"),
        ("PipInstall", "../proj-old[test]", "denied"),
        ("NpmInstall", "--global", "invalid"),
        ("NpmInstall", "git+ssh://host.invalid/a", "invalid"),
        ("NpmInstall", "a/../../proj-old", "denied"),
        ("GoGet", "-toolexec=x", "invalid"),
    ],
)
def test_a_package_is_never_an_option_a_url_or_an_outside_path(agent, tool, package, status):
    assert agent.call(tool, packages=[package]).status == status
