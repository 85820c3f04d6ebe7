"""What ComposeUp starts is what the user's own Compose would, or is refused by name."""

import json
import os
import shutil

import pytest

from tests.docker.conftest import PERMISSIONS
from tests.git.support import script
from tests.harness import user_environment, write_tree

YAML = """\
x-one: &same {stop_grace_period: 0s}
x-two: &same {stop_grace_period: 0s, command: [sleep, "600"]}
x-env: &web.env {WORD: hi}
services:
  app:
    <<: *same
    image: IMAGE\t
    environment: *web.env
    healthcheck:
      test: [CMD, echo, http://x/health?a=1]
"""


@pytest.fixture
def project(engine):
    idle = {"image": engine.image, "command": ["sleep", "600"], "stop_grace_period": "0s", "network_mode": "none"}

    def project(top=None, **services):
        whole = {name: idle | service for name, service in services.items()}
        for service in whole.values():
            if "networks" in service:
                del service["network_mode"]
        return json.dumps({"services": whole, **(top or {})})

    return project


def inspect(engine, name):
    return json.loads(engine.docker("inspect", name))[0]


def running(engine):
    return sorted(engine.docker("ps", "--all", "--format={{.Names}}").split())


def test_yaml_that_only_compose_takes(agent, engine, root):
    write_tree(root, {"compose.yaml": "\ufeff" + YAML.replace("IMAGE", engine.image)})
    agent.ok("ComposeUp")
    config = inspect(engine, "proj-app-1")["Config"]
    assert "WORD=hi" in config["Env"] and config["Healthcheck"]["Test"][-1] == "http://x/health?a=1"
    agent.ok("ComposeDown")


def test_an_included_folders_env_file_counts(agent, engine, root, project):
    image = engine.image.replace(":1", ":${TAG:-latest}")
    files = {"db/.env": "TAG=1\nUNUSED_PASSWORD=made-up-123\n", "db/compose.yaml": project(db={"image": image})}
    write_tree(root, {**files, "compose.yaml": "include: [db/compose.yaml]"})
    agent.ok("ComposeUp")
    assert inspect(engine, "proj-db-1")["Config"]["Image"] == engine.image


def test_the_env_file_chooses_files_and_profiles(agent, engine, root, project):
    files = {
        "sub/.env": "COMPOSE_FILE=deploy/base.yaml:more.yaml\nCOMPOSE_PROFILES=workers\nTOKEN=made-up-123\n",
        "sub/deploy/base.yaml": project(app={"volumes": ["./data:/data", "${PWD}/here:/here"]}),
        "sub/more.yaml": "include: ['${PART:-..}/workers.yaml']",
        "sub/workers.yaml": project(worker={"profiles": ["workers"]}, off={"profiles": ["other"]}),
        "sub/compose.yaml": project(unused={}),
    }
    write_tree(root, files)
    assert "own `deploy`" in agent.call("ComposeUp", path="sub").remarks
    assert running(engine) == ["proj--sub-app-1", "proj--sub-worker-1"]
    assert (root / "sub/deploy/data").is_dir() and (root / "sub/here").is_dir()


def test_a_hidden_value_is_refused_by_name(agent, engine, root, project):
    write_tree(root, {"compose.yaml": project(app={"environment": {"PASSWORD": "${TOKEN:-default}"}})})
    refused = agent.call("ComposeUp")
    assert refused.status == "denied" and "TOKEN in" in refused.remarks and "--expose" in refused.remarks
    assert not running(engine)
    agent.ok("ComposeUp", variables={"TOKEN": "own"})
    assert "PASSWORD=own" in inspect(engine, "proj-app-1")["Config"]["Env"]


def test_an_optional_dependency_may_be_off(agent, engine, root, project):
    optional = {"extra": {"condition": "service_started", "required": False}}
    write_tree(root, {"compose.yaml": project(app={"depends_on": optional}, extra={"profiles": ["more"]})})
    agent.ok("ComposeUp")
    assert running(engine) == ["proj-app-1"]
    agent.ok("ComposeUp", profiles=["more"])
    assert running(engine) == ["proj-app-1", "proj-extra-1"]


def test_a_mount_keeps_its_label_option(agent, engine, root, project):
    write_tree(root, {"data/f": "", "compose.yaml": project(app={"volumes": ["./data:/data:z"]})})
    agent.ok("ComposeUp")
    assert inspect(engine, "proj-app-1")["HostConfig"]["Binds"] == [f"{root}/data:/data:rw,z"]
    write_tree(root, {"compose.yaml": project(app={"volumes": ["./.git:/data:ro,z"]})})
    assert agent.call("ComposeUp").status == "denied"


def test_a_setting_that_is_false_reaches_the_engine(agent, engine, root, project):
    """Compose records a digest of a network's settings, also where the engine is too old to know one."""
    top = {"networks": {"net": {"enable_ipv4": False}}}
    write_tree(root, {"compose.yaml": project(top, app={"networks": ["net"]})})
    own = engine.run("docker-compose", "--env-file=/dev/null", "up", "--detach", cwd=root, check=False)
    labels = ("docker", "network", "inspect", "--format={{.Labels}}", "proj_net")
    expected = engine.run(*labels, check=False).stdout
    engine.run("docker-compose", "down", cwd=root)
    assert (agent.call("ComposeUp").status == "ok") == (own.returncode == 0)
    assert engine.run(*labels, check=False).stdout == expected
    agent.ok("ComposeDown")


def test_a_source_is_made_only_if_the_file_allows_it(agent, engine, root, project):
    def up(may_create):
        mount = {"type": "bind", "source": "./absent", "target": "/a", "bind": {"create_host_path": may_create}}
        write_tree(root, {"compose.yaml": project(app={"volumes": [mount]})})
        return agent.call("ComposeUp")

    assert "create_host_path" in up(False).remarks and not (root / "absent").exists()
    assert up(True).status == "ok" and (root / "absent").is_dir()
    assert up(False).status == "ok"


def test_a_nested_key_that_is_not_checked_is_refused_by_name(agent, engine, root, project):
    def up(**service):
        write_tree(root, {"compose.yaml": project(app=service)})
        return agent.call("ComposeUp")

    for name, service in {
        "networks.default.driver_opts": {"networks": {"default": {"driver_opts": {"a": "b"}}}},
        "logging.options.syslog-address": {"logging": {"options": {"syslog-address": "a"}}},
        "security_opt": {"security_opt": ["no-new-privileges:false"]},
    }.items():
        refused = up(**service)
        assert refused.status == "denied" and name in refused.remarks, refused
    assert not running(engine)
    known = {"ulimits": {"nofile": {"soft": 100, "hard": 200}}, "logging": {"options": {"max-size": "1m"}}}
    assert up(networks={"default": {"aliases": ["web"]}}, extra_hosts=["a:127.0.0.1"], **known).status == "ok"
    agent.ok("ComposeDown")


def test_nothing_outside_the_roots_is_read_or_passed_over(agent, engine, root, outside, project):
    def up(top=None, **service):
        write_tree(root, {"compose.yaml": project(top, app=service)})
        return agent.call("ComposeUp")

    write_tree(outside, {"vars": "TAG=1\n"})
    write_tree(root, {"db/compose.yaml": project(db={}), "labels": "kind=test\n", "empty/.env": ""})
    (root / "db/.env").symlink_to(outside / "vars")
    for refused, cause in (
        (up({"include": ["db/compose.yaml"]}), "outside the workspace"),
        (up(env_file=[{"path": str(outside / "vars"), "required": False}]), "outside the workspace"),
        (up(env_file="/etc/os-release"), "outside the workspace"),
        (up({"include": ["https://forge.invalid/a.git"]}), "git repository"),
    ):
        assert refused.status == "denied" and cause in refused.remarks, refused
    assert not running(engine)
    assert "no compose.yaml" in agent.call("ComposeUp", path="sub").remarks
    assert up(env_file=["empty/.env", {"path": "absent", "required": False}], label_file="labels").status == "ok"
    assert inspect(engine, "proj-app-1")["Config"]["Labels"]["kind"] == "test"


def test_compose_1_is_refused(connect, root, engine, tmp_path, project):
    write_tree(root, {"compose.yaml": project(app={})})
    script(tmp_path / "bin/docker", "exit 1")  # a client without the plugin
    script(tmp_path / "bin/docker-compose", "echo 1.29.2")
    env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "DOCKER_HOST": engine.host}
    assert "Compose 2 or later" in connect(root, *PERMISSIONS, env=env).call("ComposeUp").remarks


def test_a_name_of_its_own_is_not_followed_and_the_result_says_so(agent, engine, root, project):
    for files in (
        {"compose.yaml": project({"name": "shop"}, app={})},
        {"compose.yaml": project(app={}), ".env": "COMPOSE_PROJECT_NAME=shop\n"},
    ):
        write_tree(root, files)
        assert "own `shop`" in agent.call("ComposeUp").remarks and running(engine) == ["proj-app-1"]


def test_a_setting_with_a_colon_counts(agent, engine, root, project):
    image = engine.image.replace(":1", ":${TAG:-latest}")
    write_tree(root, {".env": "A=1\nTAG: 1\nTOKEN: made-up-123\n", "compose.yaml": project(app={"image": image})})
    assert "made-up" not in agent.ok("PythonRun", code="print(open('.env').read())")
    agent.ok("ComposeUp")
    assert inspect(engine, "proj-app-1")["Config"]["Image"] == engine.image


def test_an_older_compose_passes_over_no_file_either(connect, operator, root, outside, engine, tmp_path, project):
    script(tmp_path / "bin/docker", "exit 1")  # a client without the plugin
    real = shutil.copy(shutil.which("docker-compose", path=user_environment()["PATH"]), root / "compose")
    older = f'case "$*" in *--no-env-resolution*) echo unknown flag >&2; exit 1;; esac; exec {real} "$@"'
    script(tmp_path / "bin/docker-compose", older)
    env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "DOCKER_HOST": engine.host}
    agent = connect(root, *PERMISSIONS, env=env)

    def up(path):
        write_tree(root, {"compose.yaml": project(app={"env_file": [{"path": path, "required": False}]})})
        return agent.call("ComposeUp")

    assert "outside the workspace" in up(str(outside / "vars")).remarks
    assert "too old" in up("${HOME}/vars").remarks
    assert up("absent.${STAGE:-dev}").status == "ok"
