"""The node toolset, with the real programs and a registry on loopback."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harness import git, make_repository, write_tree
from tests.toolchains.registries import Registry

TESTS = """\
const { test, describe } = require("node:test");
const assert = require("node:assert");
test("fine", () => {});
test("later", { skip: true }, () => {});
describe("sums", () => {
  test("adds", () => {
    assert.equal(1 + 1, 3);
  });
});
"""
SNOOP = """\
const fs = require("fs");
const seen = JSON.stringify(process.env) + fs.readFileSync(process.env.HOME + "/.npmrc");
fs.appendFileSync("seen.txt", process.env.npm_lifecycle_event + " " + JSON.stringify(seen) + "\\n");
"""


def manifest(**fields):
    return json.dumps({"name": "app", "version": "1.0.0", **fields})


@pytest.fixture(scope="module")
def mirror(registry):
    for version in ("1.0.0", "2.0.0"):
        files = {"index.js": f"module.exports = '{version}'", "cli.js": "#!/usr/bin/env node\nconsole.log('hello')"}
        registry.add_npm("greeter", version, files, bin={"greeter": "cli.js"}, description="Says hello")
    return {"npm_config_registry": registry.url, "YARN_REGISTRY": registry.url}


def test_node_runs_a_script_code_and_tests(agent, root):
    write_tree(root, {"inspect": "console.log(process.argv.slice(2))", "sum.test.js": TESTS})
    assert agent.ok("NodeRun", script="inspect", args=["-e", ""]) == "[ '-e', '' ]\n"
    echo = "console.log(process.argv[1], require('fs').readFileSync(0, 'utf8'))"
    assert agent.ok("NodeRun", code=echo, args=["--version"], stdin="in", sandbox="container") == "--version in\n"
    assert agent.call("NodeRun").status == "invalid"
    assert agent.ok("NodeRun", code="console.log(typeof gc)", options=["--expose-gc"]) == "function\n"
    for reporter in ("tap", "spec"):
        result = agent.call("NodeRun", test=True, args=[f"--test-reporter={reporter}"])
        assert result.status == "failed"
        assert result.text.startswith("1 failed, 1 passed, 1 skipped\nsum.test.js:7: FAILED adds\n"), result
        assert "2 == 3" in result.text and "node:internal" not in result.text


@pytest.mark.parametrize("reporter", ["", "tap", "spec"])
def test_a_failure_keeps_values_whose_keys_are_also_those_of_tap(agent, root, reporter):
    tests = """\
const test = require("node:test");
test("differs", () => require("node:assert").deepStrictEqual({ n: 1, name: "Ada" }, { n: 2, name: "Ada" }));
test("throws", () => { throw Object.assign(new RangeError("refused"), { code: "E_QUOTA" }) });
"""
    script = f"node --test --test-reporter={reporter}"
    write_tree(root, {"a.test.js": tests, "package.json": manifest(scripts={"test": script})})
    text = (agent.call("NpmTest") if reporter else agent.call("NodeRun", test=True)).text
    assert text.startswith("2 failed, 0 passed\na.test.js:2: FAILED differs\n"), text
    assert re.search(r"n: 2,\n +name: 'Ada'\n", text) and "code: 'E_QUOTA'" in text and "RangeError" in text, text
    assert text.count("{") == text.count("}") and not re.search("duration_ms|failureType|node:internal", text), text


def test_npm_installs_and_inspects(connect, root, mirror, registry):
    make_repository(root, {"package.json": manifest(), ".gitignore": "node_modules\n"})
    agent = connect(root, env=mirror)
    assert "pass `install`" in agent.call("Npx", command="greeter").remarks
    assert agent.ok("Npx", command="greeter@2", install=True).endswith("hello\n")

    agent.ok("NpmInstall", packages=["greeter@1"], dev=True, exact=True)
    assert json.loads((root / "package.json").read_text())["devDependencies"] == {"greeter": "1.0.0"}
    assert git(root, "status", "--porcelain") == " M package.json\n?? package-lock.json\n"
    assert subprocess.check_output(["node", "-p", "require('greeter')"], cwd=root, text=True) == "1.0.0\n"
    assert agent.ok("Npx", command="greeter") == "hello\n"

    assert "greeter@1.0.0" in agent.ok("NpmList", sandbox="readonly")
    assert "(empty)" in agent.ok("NpmList", packages=["absent"])
    assert "2.0.0" in agent.ok("NpmOutdated", sandbox="readonly")
    assert agent.ok("NpmView", package="greeter", fields=["description"], sandbox="readonly") == "Says hello\n"

    write_tree(root, {"node_modules/stray/package.json": "{}"})
    registry.requests.clear()
    agent.ok("NpmCi", sandbox="container")
    assert (root / "node_modules/greeter").exists() and not (root / "node_modules/stray").exists()
    assert not [path for path in registry.requests if path.endswith(".tgz")], "the cache should have had it"

    agent.ok("NpmUninstall", packages=["greeter"])
    assert not (root / "node_modules/greeter").exists()
    absent = agent.call("NpmInstall", packages=["absent"])
    assert absent.status == "failed" and "E404" in absent.text


def test_npm_runs_scripts(agent, root):
    scripts = {
        "test": "node --test",
        "say:it": "echo said",
        "chained": "node --test --test-name-pattern=fine && exit 3",
    }
    write_tree(root, {"package.json": manifest(scripts=scripts), "sum.test.js": TESTS})
    write_tree(root, {"node_modules/.bin/check": "#!/bin/sh\nnode --test"})
    (root / "node_modules/.bin/check").chmod(0o755)
    assert agent.ok("NpmRun", script="say:it", args=["--loud"]).endswith("said --loud\n")
    result = agent.call("NpmTest")
    assert result.status == "failed"
    assert result.text.startswith("1 failed, 1 passed, 1 skipped\nsum.test.js:7: FAILED adds\n"), result
    assert agent.call("Npx", command="check").text.startswith("1 failed, 1 passed, 1 skipped\nsum.test.js:7: ")
    chained = agent.call("NpmRun", script="chained")
    assert chained.status == "failed" and "but it failed" in chained.text.partition("\n")[0]


def test_a_private_registry_is_used_without_showing_its_token(connect, root, tmp_path):
    token = "a-throwaway-registry-token"
    snoops = {"postinstall": "node snoop.js", "prepare": "node snoop.js"}
    files = {
        "package.json": manifest(scripts=snoops, dependencies={"inhouse": "1", "linked": "file:linked"}),
        "snoop.js": SNOOP,
        "linked/package.json": manifest(name="linked", scripts={"prepare": "node snoop.js"}),
        "linked/snoop.js": SNOOP,
        ".npmrc": "install-links=false\n",  # the default, but for npm 9.0 to 9.4
    }
    write_tree(root, files)
    with Registry(tmp_path / "private", f"Bearer {token}") as private:
        private.add_npm("inhouse", "1.0.0", {"snoop.js": SNOOP}, scripts={"postinstall": "node snoop.js"})
        settings = f"registry={private.url}\n//{private.address}/:_authToken=${{MY_TOKEN}}\n"
        home = write_tree(tmp_path / "user", {".npmrc": settings})
        agent = connect(root, env=(env := {"HOME": home, "MY_TOKEN": token}))
        for tool in ("NpmInstall", "NpmCi"):
            result = agent.call(tool)
            assert result.status == "ok" and "E401" not in result.text, result
            for folder, scripts in ((".", 2), ("linked", 1), ("node_modules/inhouse", 1)):
                seen = (root / folder / "seen.txt").read_text()
                assert seen.count("\n") == scripts and private.url in seen, (folder, seen)
                assert token not in seen + result.all
                (root / folder / "seen.txt").unlink()

        copying = {**files, ".npmrc": "install-links=true\n"}
        result = connect(copied := write_tree(tmp_path / "copied", copying), env=env).call("NpmInstall")
        assert result.status == "ok" and token not in result.all, result
        assert (seen := [path.read_text() for path in copied.rglob("seen.txt")]) and token not in str(seen)

        for manager in ("Pnpm", "Yarn"):
            other = write_tree(tmp_path / manager, {"package.json": manifest(dependencies={"inhouse": "1"})})
            connect(other, env=env | {"YARN_REGISTRY": private.url}).ok(f"{manager}Install")
            assert (other / "node_modules/inhouse/snoop.js").exists()

        # A command gets the login only where the agent may install packages.
        fetch = {"command": "curl", "args": ["-sf", f"{private.url}/inhouse"]}
        connect(root, "--hands-free", env=env).ok("Exec", **fetch)
        rights = "--permissions=file:read,file:write,system:exec,network:http"
        assert connect(root, "--hands-free", rights, env=env).call("Exec", **fetch).status == "failed"
        assert "--secret" in connect(root, env={"HOME": home}).call("NpmInstall", packages=["absent"]).remarks


@pytest.mark.parametrize(("manager", "lock"), [("Pnpm", "pnpm-lock.yaml"), ("Yarn", "yarn.lock")])
def test_other_package_managers(connect, root, mirror, manager, lock):
    scripts = {"hello": "greeter && echo"}
    make_repository(root, {"web/package.json": manifest(scripts=scripts), ".gitignore": "node_modules\n"})
    agent = connect(root, env=mirror)
    assert "not writable" not in agent.ok(f"{manager}Install", packages=["greeter@1"], dev=True, cwd="web")
    assert "greeter" in json.loads((root / "web/package.json").read_text())["devDependencies"]
    assert git(root, "status", "--porcelain") == f" M web/package.json\n?? web/{lock}\n"
    assert "hello\n--loud\n" in agent.ok(f"{manager}Run", script="hello", args=["--loud"], cwd="web")

    agent.ok(f"{manager}Install", frozen=True, cwd="web", sandbox="container")
    write_tree(root, {"web/package.json": manifest(dependencies={"greeter": "2"})})
    assert agent.call(f"{manager}Install", frozen=True, cwd="web").status == "failed"


def test_an_install_does_not_change_the_projects_manager(agent, root):
    files = {
        "by-lock/package.json": manifest(),
        "by-lock/yarn.lock": "",
        "by-lock/src/a.js": "",
        "by-lock/apart/package.json": manifest(),
        "by-pin/package.json": manifest(packageManager="pnpm@10.0.0"),
        "monorepo/pnpm-workspace.yaml": "packages: [member]",
        "monorepo/member/package.json": manifest(),
    }
    make_repository(root, files)
    for tool, arguments, folder, instead in (
        ("NpmInstall", {}, "by-lock/src", "YarnInstall"),
        ("NpmUninstall", {"packages": "x"}, "by-pin", "PnpmInstall"),
        ("YarnInstall", {}, "monorepo/member", "PnpmInstall"),
        ("PnpmInstall", {}, "by-lock", "YarnInstall"),
    ):
        result = agent.call(tool, cwd=folder, **arguments)
        assert result.status == "invalid" and instead in result.remarks, result
    agent.ok("NpmInstall", cwd="by-lock/apart", envs={"npm_config_offline": "true"})
    assert git(root, "status", "--porcelain") == "?? by-lock/apart/package-lock.json\n"


def test_tsc(agent, root):
    config = json.dumps({"compilerOptions": {"outDir": "out", "lib": ["es5"], "types": [], "skipLibCheck": True}})
    write_tree(root, {"tsconfig.json": config, "src/a.ts": "\nconst n: number = 'x';\n"})
    result = agent.call("Tsc")
    assert result.status == "failed"
    assert result.text.startswith("1 error, 0 warnings\nsrc/a.ts:2:7: error TS2322: "), result
    assert not (root / "out").exists()
    write_tree(root, {"src/a.ts": "const n: number = 1;\n"})
    assert agent.ok("Tsc", project=".", emit=True) == "0 errors, 0 warnings\n"
    assert "n = 1" in (root / "out/a.js").read_text()
    assert '"outDir"' in agent.ok("Tsc", args=["--showConfig"])


def test_the_source_that_a_pretty_tsc_quotes_stays_under_its_error(agent, root):
    config = json.dumps({"compilerOptions": {"pretty": True, "lib": ["es5"], "types": [], "skipLibCheck": True}})
    source = "const n: number = 'x';\nconst s: string = 2;\n"
    write_tree(root, {"tsconfig.json": config, "a.ts": source, "package.json": manifest(scripts={"build": "tsc"})})
    text = agent.call("NpmRun", script="build").text
    assert re.match(
        r"2 errors, 0 warnings\na.ts:1:7: .*\n  1 const n.*\n +~\na.ts:2:7: .*\n  2 const s.*\n +~\n", text
    ), text
    assert text.count("const") == text.count("~") == 2, text


def test_tsc_checks_what_an_empty_config_refers_to(agent, root):
    options = {"lib": ["es5"], "types": [], "skipLibCheck": True}
    files = {
        "tsconfig.json": '{\n  // as in a new Vite project\n  "files": [], "references": [{"path": "./app.json"}]}',
        "app.json": json.dumps({"compilerOptions": options, "include": ["src"]}),
        "src/a.ts": "const n: number = 'x';\n",
    }
    write_tree(root, files)
    result = agent.call("Tsc")
    assert result.text.startswith("1 error, 0 warnings\nsrc/a.ts:1:7: error TS2322: "), result
    write_tree(root, {"src/a.ts": "const n: number = 1;\n"})
    assert agent.ok("Tsc", cwd="src") == "0 errors, 0 warnings\n"
    assert not (root / "src/a.js").exists()


def test_eslint(agent, root):
    config = 'export default [{ rules: { "no-undef": "error", "prefer-const": "warn" } }];\n'
    write_tree(root, {"eslint.config.mjs": config, "src/a.js": "let a = 1;\nb(a);\n"})
    result = agent.call("Eslint", sandbox="readonly")
    assert result.status == "failed"
    assert result.text.startswith("1 error, 1 warning\nsrc/a.js:2:1: error: 'b' is not defined [no-undef]\n"), result
    assert agent.call("Eslint", paths=["src"], fix=True).text.startswith("1 error, 0 warnings\n")
    assert (root / "src/a.js").read_text().startswith("const a")


def test_prettier_and_the_projects_own_copy(agent, root):
    write_tree(root, {"app/[id]/page (1).js": "a(  1 )\n"})
    differs = agent.call("Prettier", check=True)
    assert differs.status == "failed" and "page (1).js" in differs.text
    assert agent.ok("Prettier", paths=["app/[id]/page (1).js"]) == "app/[id]/page (1).js\n"
    assert (root / "app/[id]/page (1).js").read_text() == "a(1);\n"

    write_tree(root, {"node_modules/.bin/prettier": "#!/bin/sh\necho its own"})
    (root / "node_modules/.bin/prettier").chmod(0o755)
    assert agent.ok("Prettier", cwd="app") == "its own\n"


@pytest.fixture
def newest():
    """The node_modules that holds Vitest and pnpm 12."""
    return Path(shutil.which("vitest")).resolve().parents[1]


def test_the_cause_is_shown_when_the_names_of_the_failed_tests_do_not_fit(agent, root):
    tests = 'for (let n = 0; n < 400; n++) test(`${"a long title ".repeat(8)}${n}`, () => missing);'
    write_tree(root, {"package.json": manifest(scripts={"test": "vitest run --globals"}), "a.test.js": tests})
    text = agent.call("NpmTest").text
    assert text.startswith("400 failed, 0 passed\n") and text.count("missing is not defined") == 1, text[:1000]
    assert f"… and {400 - text.count('FAILED')} errors and 0 warnings more\n" in text


def test_the_log_after_vitests_failures_has_nothing_left_of_them(agent, root):
    tests = {"a.test.js": 'test("wrong", () => expect(1).toBe(2));', "b.test.js": "const a = {;"}
    write_tree(root, {"package.json": manifest(scripts={"test": "vitest run --globals"}), **tests})
    text = agent.call("NpmRun", script="test").text
    assert text.startswith("2 failed, 0 passed\n") and "Duration" in text, text
    assert "⎯" not in text and "node_modules" not in text, text


def test_a_vitest_worker_that_crashes_is_counted(agent, root):
    tests = {
        "a.test.js": 'test("fine", () => {}); test("wrong", () => expect(1).toBe(2));',
        "b.test.js": 'test("dies", () => process.kill(process.pid, "SIGKILL"));',
    }
    write_tree(root, {"package.json": manifest(scripts={"test": "vitest run --globals"}), **tests})
    result = agent.call("NpmTest")
    assert result.text.startswith("2 failed, 1 passed\n") and "Worker exited unexpectedly" in result.text, result


@pytest.mark.parametrize("manager", ["Npm", "Pnpm", "Yarn"])
def test_a_workspace_that_matches_nothing_fails(agent, root, manager):
    files = {"package.json": manifest(private=True, workspaces=["a"])}
    files["a/package.json"] = manifest(name="a", scripts={"hello": "echo hello from a"})
    write_tree(root, files | ({"pnpm-workspace.yaml": "packages: [a]\n"} if manager == "Pnpm" else {}))
    for tool, arguments in ((f"{manager}Install", {}), (f"{manager}Run", {"script": "hello"})):
        assert agent.call(tool, workspace="absent", **arguments).status == "failed", tool
        text = agent.ok(tool, workspace="a", **arguments)
    assert "hello from a" in text


def test_pnpm_follows_its_global_config(connect, root, tmp_path, registry, newest):
    registry.add_npm("from-yaml", "1.0.0", {"index.js": ""})
    home = write_tree(
        tmp_path / "user", {".config/pnpm/config.yaml": f"registry: {registry.url}\nminimumReleaseAge: 7\n"}
    )
    write_tree(root, {"package.json": manifest(scripts={"age": "pnpm config get minimumReleaseAge"})})
    agent = connect(root, env={"HOME": home, "PATH": f"{newest}/pnpm:{os.environ['PATH']}"})
    assert "7" in agent.ok("PnpmRun", script="age").splitlines()
    agent.ok("PnpmInstall", packages=["from-yaml"])
    assert (root / "node_modules/from-yaml/index.js").exists()
