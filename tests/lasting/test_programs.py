"""Real programs that keep their state in HOME, and that Stockade has no entry for."""

import shutil
import subprocess
from pathlib import Path

from tests.harness import git, make_repository, write_tree
from tests.lasting.support import GET, says, start_job
from tests.network.servers import Site, make_certificate
from tests.toolchains.registries import Registry

POETRY_PROJECT = """
[tool.poetry]
package-mode = false
[tool.poetry.dependencies]
python = "^3.8"
tiny = "1.0"
[[tool.poetry.source]]
name = "own"
url = "{url}/simple"
"""
GRADLE_BUILD = """
repositories {{ maven {{ url "{url}"; if (it.hasProperty("allowInsecureProtocol")) allowInsecureProtocol = true }} }}
configurations {{ wanted }}
dependencies {{ wanted "own:tiny:1@txt" }}
task show {{ doLast {{ println configurations.wanted.singleFile.text }} }}
"""
HOOKS = """
- {id: shout, name: shout, language: script, entry: shout, files: txt}
- {id: stage, name: stage, language: system, entry: git add b.txt, always_run: true, stages: [manual]}
"""


def test_poetry_runs_what_it_installed(attach, root, tmp_path):
    with Registry(tmp_path / "index") as registry:
        registry.add_wheel("tiny", "1.0", "print('tiny is here')")
        write_tree(root, {"pyproject.toml": POETRY_PROJECT.format(url=registry.url)})
        agent = attach(f"--allow-host={registry.address}")
        agent.ok("Exec", command="poetry", args=["install"])
    assert "tiny is here" in agent.ok("Exec", command="poetry", args=["run", "python", "-c", "import tiny"])
    assert not (root / ".venv").exists()
    for other in (agent.call("PythonRun", code="print()"), agent.call("Pytest")):
        assert "Exec `poetry run`" in other.remarks, other


def test_a_program_that_a_command_installed_in_home_is_asked_about(daemon, connect, root, env):
    agent = connect(
        root, "--allow-command=sh", env=env | {"PATH": f"{env['HOME']}/.local/bin:/usr/bin"}, approve="local"
    )
    assert agent.call("Exec", command="greet").status == "denied"
    says(agent, "mkdir -p ~/.local/bin; cp /bin/echo ~/echo; ln -s ~/echo ~/.local/bin/greet")
    daemon.cli("approve", agent.call("Exec", command="greet", args=["hello"]).facts["approval"])
    assert agent.ok("Exec", command="greet", args=["hello"]) == "hello\n"


def test_pre_commit_checks_what_is_staged_and_shares_its_environments_with_hooks(attach, root, env, tmp_path):
    hooks = write_tree(
        tmp_path / "hooks",
        {"shout": '#!/bin/sh\n(cd "${0%/*}"; git log -1 --format=%s) && cat "$@" && ! grep -q bad "$@"\n'},
    )
    (hooks / "shout").chmod(0o755)
    revision = git(make_repository(hooks, {".pre-commit-hooks.yaml": HOOKS}), "rev-parse", "HEAD").strip()
    config = f"repos: [{{repo: {hooks}, rev: '{revision}', hooks: [{{id: shout, verbose: true}}, {{id: stage}}]}}]"
    make_repository(root, {".pre-commit-config.yaml": config, "a.txt": "", "b.txt": "", ".vscode/settings.json": ""})
    subprocess.run(["pre-commit", "install"], cwd=root, env=env, check=True)
    write_tree(root, {"a.txt": "staged\n"})
    git(root, "add", "a.txt")
    write_tree(root, {"a.txt": "staged\nbad\n", "b.txt": "bad\n"})
    agent, status = attach(f"--read-root={hooks}"), git(root, "status", "--short")

    def run(*args):
        return agent.call("Exec", command="pre-commit", args=["run", *args])

    cold, warm = run(), run()
    assert cold.status == warm.status == "ok" and "staged\n" in warm.text and not warm.remarks, (cold, warm)
    assert "Initializing" in cold.text and "Initializing" not in warm.text
    assert run("--all-files").status == "failed"
    assert "Use GitAdd" in run("stage", "--hook-stage=manual", "--all-files").remarks
    write_tree(root, {".vscode/settings.json": "{}"})
    assert "`.vscode/settings.json`" in run().remarks
    write_tree(root, {".vscode/settings.json": ""})
    assert git(root, "status", "--short") == status and (root / "a.txt").read_text() == "staged\nbad\n"
    committed = agent.ok("GitCommit", message="Staged")
    assert "Passed" in committed and "Initializing" not in committed


def test_ccache_stays_warm(attach, root):
    write_tree(root, {"a.c": "int a;\n"})
    agent = attach()
    for _ in range(2):
        agent.ok("Exec", command="ccache", args=["gcc", "-c", "a.c"])
    statistics = dict(line.split() for line in says(agent, "ccache --print-stats").splitlines())
    assert statistics["cache_miss"] == "1"
    assert int(statistics["direct_cache_hit"]) + int(statistics["preprocessed_cache_hit"]) == 1


def test_gradle_fetches_through_the_proxy_and_stays_warm(attach, root, tmp_path):
    with Registry(write_tree(tmp_path / "repository", {"own/tiny/1/tiny-1.txt": "tiny is here"})) as registry:
        pom = "<project><modelVersion>4.0.0</modelVersion><groupId>own</groupId><artifactId>tiny</artifactId>"
        write_tree(registry.folder, {"own/tiny/1/tiny-1.pom": f"{pom}<version>1</version></project>"})
        write_tree(root, {"build.gradle": GRADLE_BUILD.format(url=registry.url), "settings.gradle": ""})
        agent = attach("--allow-host=localhost")  # without a port, so only the proxy leads there
        assert "tiny is here" in finished(agent, "gradle", "--no-daemon", "show")
    assert "tiny is here" in finished(agent, "gradle", "--no-daemon", "--offline", "show")


def test_gradles_wrapper_downloads_its_gradle_once(attach, root, env, tmp_path):
    installed = Path(shutil.which("gradle", path=env["PATH"])).resolve().parent.parent
    shutil.make_archive(tmp_path / "served/gradle", "zip", installed.parent, installed.name)
    write_tree(root, {"build.gradle": 'task show { doLast { println "built" } }', "settings.gradle": ""})
    agent = attach("--allow-host=localhost")
    with Registry(tmp_path / "served") as registry:
        finished(agent, "gradle", "--no-daemon", "wrapper", f"--gradle-distribution-url={registry.url}/gradle.zip")
        assert "built" in finished(agent, "./gradlew", "--no-daemon", "show")
        assert "built" in finished(agent, "./gradlew", "--no-daemon", "show")
    assert registry.requests == ["/gradle.zip"]
    assert not (env["HOME"] / ".gradle").exists()


def finished(agent, command, *args):
    result = agent.call("Exec", command=command, args=args)
    job = result.facts.get("job")
    while result.status == "running":
        result = agent.call("JobWait", job=job)
    assert result.status == "ok", result
    return result.text


def test_a_jvm_uses_the_proxy_and_keeps_the_users_options(attach, root, env, tmp_path):
    wait = 'class Wait { public static void main(String[] a) throws Exception { System.out.println(System.getProperty("user.home") + System.getProperty("own") + " up"); System.in.read(); } }'  # noqa: E501
    write_tree(root, {"Get.java": GET, "Wait.java": wait})
    certificate, store = make_certificate(tmp_path), root / "trusted.p12"
    keytool = [
        "keytool",
        "-importcert",
        "-noprompt",
        "-file",
        certificate,
        "-keystore",
        store,
        "-storepass",
        "changeit",
    ]
    subprocess.run(keytool, check=True, capture_output=True)
    trust = [f"-Djavax.net.ssl.trustStore={store}", "-Djavax.net.ssl.trustStorePassword=changeit"]
    flags = ("--allow-host=localhost", f"--expose={store}")
    agent = attach(*flags, JAVA_TOOL_OPTIONS="-Down=/kept -Dhttps.proxyHost=unreachable.invalid")
    start_job(agent, f"{env['HOME']}/kept up", "Exec", command="java", args=["Wait.java"])
    with Site(certificate=certificate) as site:
        fetched = finished(agent, "java", *trust, "Get.java", site.url)
    assert fetched.endswith("hello") and "hsperfdata" not in fetched


def test_no_note_suggests_opening_the_users_programs_to_commands(attach, env, tmp_path):
    (programs := env["HOME"] / ".local/bin").mkdir(parents=True)
    with Registry(tmp_path / "index") as registry:
        registry.add_wheel("tiny", "1.0", "def main(): print('tiny is here')", script="tiny")
        agent = attach("--allow-command=uv", f"--allow-host={registry.address}", PATH=f"{programs}:{env['PATH']}")
        install = {"command": "uv", "args": ["tool", "install", f"--index-url={registry.url}/simple", "tiny"]}
        refused = agent.call("Exec", **install, envs={"UV_TOOL_BIN_DIR": str(programs)})
        assert "another folder of HOME" in refused.remarks and "--write-root" not in refused.remarks, refused
        agent.ok("Exec", **install)
    assert says(agent, "tiny") == "tiny is here" and not any(programs.iterdir())
