import json

from tests.harness import eventually, write_tree

PROJECT = """
name: somebody-else
include: [parts/side.yaml]
x-common: &common {init: false, stop_grace_period: 0s}
services:
  app:
    <<: *common
    build: {context: ., network: none}
    command: [sh, -c, 'echo "$$GREETING $$FROM_FILE $$PRICE"; cat /run/secrets/key /w/.env; sleep 600']
    environment: {GREETING: "${WORD:-hi}", PRICE: "$${HOME}", BUILDKIT_NO_CLIENT_TOKEN: null}
    env_file: app.env
    volumes: [".:/w", "data:/data", "./made:/made"]
    ports: ["8080:80"]
    secrets: [key]
    restart: unless-stopped
  extra: {image: absent, profiles: [never], privileged: true}
volumes: {data: {}}
secrets: {key: {file: parts/key.txt}}
"""


def test_a_project_from_up_to_down(agent, engine, root):
    side = {"image": engine.image, "command": ["sleep", "600"], "stop_grace_period": "0s", "volumes": ["./in$$ner:/i"]}
    write_tree(root, {"compose.yaml": PROJECT, "Dockerfile": f"FROM {engine.image}\n", "app.env": "FROM_FILE=file\n"})
    write_tree(root, {"parts/side.yaml": json.dumps({"services": {"side": side}}), "parts/key.txt": "the key\n"})
    result = agent.call("ComposeUp", variables={"WORD": "hello"}, wait=True)
    assert result.status == "ok" and "not restarted" in result.remarks, result
    assert "`.env` is hidden" in result.remarks
    eventually(lambda: "the key" in agent.ok("ComposeLogs", services="app", sandbox="readonly"))
    logs = agent.ok("ComposeLogs")
    assert "hello file ${HOME}" in logs and "hunter2" not in logs
    listed = agent.ok("ComposePs", sandbox="readonly")
    assert "proj-app-1" in listed and "proj-side-1" in listed and "127.0.0.1:8080->80" in listed
    assert (root / "made").is_dir() and (root / "parts/in$ner").is_dir()

    app = json.loads(engine.docker("inspect", "proj-app-1"))[0]
    writable = {mount["Destination"]: mount["RW"] for mount in app["Mounts"]}
    assert not writable["/w/.git"] and not writable["/w/sub/.vscode"]
    assert {"/w/parts", "/w/parts/in$ner", "/w/parts/key.txt", "/w/made"} <= writable.keys()
    assert "BUILDKIT" not in str(app["Config"]["Env"])
    assert agent.ok("DockerExec", container="proj-app-1", command=["cat", "/w/README"]) == "hello\n"

    (root / "compose.yaml").write_text("no longer: [valid")
    agent.ok("ComposeDown", volumes=True)
    assert not engine.docker("ps", "--all", "--quiet")
    assert "proj_data" not in engine.docker("volume", "ls")


def refused_projects(outside):
    """What each adds to the service, and to the top of the file."""
    settings = [
        {"privileged": True},
        {"pid": "host"},
        {"network_mode": "host"},
        {"cap_add": ["SYS_ADMIN"]},
        {"devices": ["/dev/zero:/dev/other"]},
        {"security_opt": ["seccomp=unconfined"]},
        {"volumes_from": ["container:other"]},
        {"logging": {"driver": "syslog"}},
        {"deploy": {"resources": {"reservations": {"devices": [{"capabilities": ["gpu"]}]}}}},
        *({"volumes": [f"{source}:/w"]} for source in (outside, "./out", "./.git", "./.env", "${WHERE:-..}")),
        *({"env_file": path} for path in (".env", "out/vars", "${WHERE:-.env}")),
        {"extends": {"file": "out/base.yaml", "service": "base"}},
        {"extends": {"file": "wide.yaml", "service": "base"}},
        {"build": str(outside)},
        {"build": {"context": ".", "dockerfile": "out/vars"}},
        {"build": {"context": ".", "network": "host"}},
        {"build": {"context": ".", "additional_contexts": {"other": str(outside)}}},
    ]
    yield from ((service, {}) for service in settings)
    door = {"driver_opts": {"type": "none", "o": "bind", "device": str(outside)}}
    for volume in (door, {"external": True, "name": "foreign"}, {"name": "foreign"}, {"name": str(outside)}):
        yield {"volumes": ["vol:/v"]}, {"volumes": {"vol": volume}}
    for network in ({"external": True, "name": "host"}, {"driver": "macvlan"}, {"name": "container:other"}):
        yield {"networks": ["n"]}, {"networks": {"n": network}}
    for secret in ({"file": ".env"}, {"file": "out/vars"}, {"environment": "HOME"}):
        yield {"secrets": ["s"]}, {"secrets": {"s": secret}}
    for include in ("out/base.yaml", "wide.yaml", {"path": "fine.yaml", "env_file": ".env"}):
        yield {}, {"include": [include]}


def test_projects_that_reach_the_host_are_refused(agent, engine, root, outside):
    base = {"image": engine.image, "command": ["true"]}
    write_tree(outside, {"vars": "A=1\n", "base.yaml": json.dumps({"services": {"base": base}})})
    write_tree(root, {"wide.yaml": json.dumps({"services": {"base": {**base, "ipc": "host"}}})})
    write_tree(root, {"fine.yaml": json.dumps({"services": {"base": {**base, "hostname": "${TOKEN}"}}})})
    (root / "out").symlink_to(outside)
    engine.docker("volume", "create", "foreign")

    def up(service, top):
        write_tree(root, {"compose.yaml": json.dumps({"services": {"app": base | service}, **top})})
        return agent.call("ComposeUp")

    for service, top in refused_projects(outside):
        result = up(service, top)
        assert result.status == "denied", (service, top, result)
    write_tree(root, {"compose.override.yaml": "services: {app: {privileged: true}}"})
    assert up({}, {}).status == "denied"
    assert not engine.docker("ps", "--all", "--quiet")
    agent.ok("ComposeUp", files="compose.yaml", sandbox="container")
    assert "proj-app-1" in engine.docker("ps", "--all")


def test_an_exposed_env_file_may_be_used(operator, engine, root):
    service = {"image": engine.image, "command": ["sh", "-c", "echo $$TOKEN ${TOKEN}"], "env_file": ".env"}
    write_tree(root, {"compose.yaml": json.dumps({"services": {"app": service}})})
    agent = operator("--expose", ".env")
    result = agent.call("ComposeUp")
    assert result.status == "ok" and "hidden" not in result.remarks, result
    eventually(lambda: "hunter2 hunter2" in engine.docker("logs", "proj-app-1"))


def test_files_are_found_and_read_as_compose_does(agent, engine, root):
    def project(**services):
        return json.dumps({"services": services})

    idle = {"image": engine.image, "command": ["sleep", "600"], "stop_grace_period": "0s"}
    files = {
        "deploy/compose.yaml": project(app={**idle, "volumes": ["./data:/data"]}),
        "deploy/docker-compose.override.yml": project(side={**idle, "network_mode": "service:app"}),
        "deploy/data/f": "beside the file\n",
    }
    write_tree(root, files)
    agent.ok("ComposeUp", files="deploy/compose.yaml")
    assert agent.ok("DockerExec", container="proj-app-1", command=["cat", "/data/f"]) == "beside the file\n"
    agent.ok("ComposeDown")

    agent.ok("ComposeUp", path="deploy")
    assert agent.ok("DockerExec", container="proj--deploy-side-1", command=["echo", "in"]) == "in\n"
    agent.ok("ComposeDown", path="deploy")


def test_another_folders_project_is_left_alone(agent, engine, outside):
    labels = {"com.docker.compose.project": "proj", "com.docker.compose.project.working_dir": outside}
    engine.docker("create", "--name=theirs", *(f"--label={key}={value}" for key, value in labels.items()), engine.image)
    for tool in ("ComposeDown", "ComposePs", "ComposeLogs"):
        assert agent.call(tool).status == "denied"
        assert agent.call(tool, path=str(outside)).status == "denied"
        assert agent.call(tool, path="sub").status == "ok"
    assert "theirs" in engine.docker("ps", "--all")


def test_a_broken_file_is_explained(agent, root):
    assert "no compose.yaml" in agent.call("ComposeUp").remarks
    write_tree(root, {"compose.yaml": "services: {app: {imagee: x}}"})
    result = agent.call("ComposeUp")
    assert result.status == "failed" and "imagee" in result.text
