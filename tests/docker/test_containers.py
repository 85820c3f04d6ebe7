import json
import subprocess
import sys

import pytest

from tests.harness import eventually, git, write_tree

SLEEP = ["sleep", "600"]
PROBE = """
cat /w/README /w/.env
for path in new .git/config sub/.vscode/tasks.json; do echo x >> /w/$path && echo wrote $path; done
true
"""
EVERY_TOOL = {
    **{tool: {} for tool in ("DockerPs", "DockerImages", "DockerBuild")},
    **{f"Compose{verb}": {} for verb in ("Up", "Down", "Ps", "Logs")},
    **{tool: {"image": "x"} for tool in ("DockerRun", "DockerPull")},
    **{tool: {"containers": "x"} for tool in ("DockerStop", "DockerRm")},
    "DockerLogs": {"container": "x"},
    "DockerInspect": {"name": "x"},
    "DockerExec": {"container": "x", "command": "true"},
}


def test_docker_is_off_until_permitted(connect, root, engine, operator):
    plain = connect(root, "--toolsets", "all", env={"DOCKER_HOST": engine.host})
    assert EVERY_TOOL.keys().isdisjoint(plain.tools())
    for tool, arguments in EVERY_TOOL.items():
        result = plain.call(tool, **arguments)
        assert result.status == "denied" and "docker" in result.remarks, tool
    assert EVERY_TOOL.keys() <= operator("--toolsets", "all").tools().keys()


def test_only_docker_tools_see_the_socket(operator, engine):
    agent = operator("--allow-command", "ls")
    assert "stockade-test/small:1" in agent.ok("DockerImages", name="stockade-test/small")
    listed = agent.call("Exec", command="ls", args=[engine.host.removeprefix("unix://")])
    assert listed.status == "failed" and "No such file" in listed.text


def test_a_missing_engine_is_explained(operator, connect, root, tmp_path):
    agent = connect(root, "--permissions", "docker", env={"DOCKER_HOST": f"unix://{tmp_path}/none.sock"})
    assert "No Docker engine" in agent.call("DockerPs").remarks


def test_a_container_from_start_to_end(agent, engine):
    command = ["sh", "-c", 'echo "ready $WORD"; sleep 600']
    agent.ok(
        "DockerRun", image=engine.image, command=command, name="web", env={"WORD": "a $(b)"}, ports="80", detach=True
    )
    eventually(lambda: agent.ok("DockerLogs", container="web", sandbox="readonly", since="1h") == "ready a $(b)\n")
    listed = agent.ok("DockerPs", sandbox="readonly")
    assert "web" in listed and "127.0.0.1:" in listed
    record = agent.ok("DockerInspect", name="web", sandbox="readonly")
    assert "WORD=***" in json.loads(record)["Config"]["Env"]
    assert agent.ok("DockerInspect", name=engine.image, field="Os") == '"linux"\n'
    assert agent.ok("DockerExec", container="web", command=["cat"], stdin="in", sandbox="container") == "in"
    assert agent.ok("DockerExec", container="web", command=["id", "-u"], user="7", workdir="/tmp") == "7\n"
    assert agent.call("DockerRm", containers="web").status == "failed"
    agent.ok("DockerStop", containers="web", grace_s=0)
    assert "web" not in agent.ok("DockerPs") and "Exited" in agent.ok("DockerPs", all=True, name="we")
    agent.ok("DockerRm", containers="web")
    assert agent.call("DockerInspect", name="web").status == "failed"


def test_no_container_is_left_by_a_failure_or_a_cancel(agent, engine):
    assert agent.call("DockerRun", image=engine.image, command=["sh", "-c", "exit 3"]).facts["exit_code"] == 3
    assert agent.call("DockerRun", image=engine.image, command="absent", detach=True).status == "failed"
    call = agent.start("DockerRun", image=engine.image, command=SLEEP)
    eventually(lambda: engine.docker("ps", "--quiet"))
    agent.cancel(call)
    eventually(lambda: not engine.docker("ps", "--all", "--quiet"))


def test_a_mounted_root_keeps_its_guards(agent, engine, root):
    mounts = [{"source": ".", "target": "/w"}]
    config = (root / ".git/config").read_text()
    output = agent.ok("DockerRun", image=engine.image, command=["sh", "-c", PROBE], mounts=mounts)
    assert "hello" in output and "hunter2" not in output
    assert [line for line in output.splitlines() if line.startswith("wrote")] == ["wrote new"]
    assert (root / ".git/config").read_text() == config and (root / "new").exists()
    agent.ok("DockerRun", image=engine.image, command=SLEEP, mounts=mounts, name="dev", detach=True)
    assert agent.ok("DockerExec", container="dev", command=["cat", "/w/README"]) == "hello\n"
    write_tree(root, {".env.local": "later\n"})
    assert "hidden file" in agent.call("DockerExec", container="dev", command="true").remarks


def test_arguments_cannot_reach_the_host(agent, operator, engine, root, outside):
    odd = 'a,source=..,"b": $c'
    write_tree(root, {f"{odd}/f": "odd\n"})
    (root / "out").symlink_to(outside)
    engine.docker("volume", "create", "--opt=type=none", "--opt=o=bind", f"--opt=device={outside}", "door")
    engine.docker("volume", "create", "theirs")
    host = engine.docker("network", "inspect", "--format={{.Id}}", "host").strip()

    def run(by=agent, **arguments):
        return by.call("DockerRun", **{"image": engine.image, "command": "true", **arguments})

    agent.ok("Write", path=".env.mine", content="A=1")
    for source in (str(outside), "out", "../proj-old", ".env", ".env.mine", ".git"):
        assert run(mounts=[{"source": source, "target": "/w"}]).status == "denied"
    for volume in ("door", "theirs"):
        assert run(mounts=[{"volume": volume, "target": "/w"}]).status == "denied"
    assert {run(network=network).status for network in ("host", host)} == {"denied"}
    for arguments in (
        {"privileged": True},
        {"image": "--privileged"},
        {"network": "container:x"},
        {"ports": "0.0.0.0:1:1"},
    ):
        assert run(**arguments).status == "invalid"
    assert run(operator("--levels", "readonly"), mounts=[{"source": ".", "target": "/w"}]).status == "denied"
    assert not engine.docker("ps", "--all", "--quiet")

    mounts = [{"source": odd, "target": "/w", "read_only": True}, {"volume": "own", "target": "/v"}]
    assert run(mounts=mounts, command=["sh", "-c", "cat /w/f > /v/f"], network="none").status == "ok"
    assert run(mounts=mounts, command=["cat", "/v/f"], network="none").text == "odd\n"


@pytest.mark.parametrize(
    "flags",
    [
        ["--cap-add=SYS_PTRACE"],
        ["--pid=host"],
        ["--network=host"],
        ["--network=container:on-the-host"],
        ["--device=/dev/zero:/dev/other"],
        ["--security-opt=seccomp=unconfined"],
        ["--volume={outside}:/w:ro"],
        ["--volume={root}:/w:ro"],
        ["--volume={root}/sub:/w"],
    ],
)
def test_exec_enters_only_containers_that_would_pass(agent, engine, root, outside, flags):
    flags = [flag.format(root=root, outside=outside) for flag in flags]
    engine.docker("create", "--name=on-the-host", "--network=host", engine.image)
    engine.docker("create", "--name=wide", *flags, engine.image, *SLEEP)
    assert agent.call("DockerExec", container="wide", command="true").status == "denied"
    engine.docker("run", "--detach", "--name=plain", f"--volume={root}/sub:/w:ro", engine.image, *SLEEP)
    assert agent.ok("DockerExec", container="plain", command=["echo", "--privileged"]) == "--privileged\n"


def test_build(agent, engine, root, outside):
    write_tree(root, {"Dockerfile": f"FROM {engine.image}\nARG WORD\nCOPY . /app\nRUN echo $WORD > /word\n"})
    agent.ok("DockerBuild", tag="built:1", build_args={"WORD": "one"}, offline=True)
    shown = engine.docker("run", "--rm", "built:1", "sh", "-c", "cat /word /app/README /app/.env; true")
    assert shown.startswith("one\nhello\n") and "TOKEN=stockadeplaceholder" in shown and "hunter2" not in shown
    write_tree(outside, {"Dockerfile": "FROM scratch\n"})
    (root / "sub/Dockerfile").symlink_to(outside / "Dockerfile")
    for arguments in ({"path": str(outside)}, {"file": ".env"}, {"path": "sub"}):
        assert agent.call("DockerBuild", **arguments).status == "denied"


def test_pull(agent, engine):
    registry = engine.in_network(sys.executable, "-I", __file__.replace("test_containers", "registry"))
    with subprocess.Popen(registry, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        name = f"127.0.0.1:{server.stdout.readline().strip()}/tiny"
        agent.ok("DockerPull", image=f"{name}:1")
        assert agent.call("DockerPull", image=f"{name}:absent").status == "failed"
    assert f"{name}:1" in agent.ok("DockerImages", sandbox="readonly")


def test_a_mount_shows_no_login_from_gits_config(agent, engine, root):
    git(root, "remote", "add", "origin", "https://me:madeUpMadeUp0123@example.invalid/a.git")
    script = "cat /w/.git/config > /w/config; cat /w/.git/HEAD > /w/HEAD"
    agent.ok("DockerRun", image=engine.image, mounts=[{"source": ".", "target": "/w"}], command=["sh", "-c", script])
    assert (root / "HEAD").read_text() and not (root / "config").read_text()
