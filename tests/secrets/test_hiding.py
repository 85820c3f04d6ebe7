"""The usual secrets are hidden by default, and what merely looks like one stays usable."""

import json
import os
import shlex
import subprocess

import pytest

from tests.git.servers import http_remote
from tests.git.support import ALL_PERMISSIONS, User
from tests.harness import PATIENCE, eventually, git, make_repository, write_tree
from tests.lasting.support import sh
from tests.own.support import WAIT
from tests.secrets.support import KEY, VALUE, save, seen
from tests.toolchains.registries import Registry

CERTIFICATE = "-----BEGIN CERTIFICATE-----\nMIIBpublic\n-----END CERTIFICATE-----\n"
SETTINGS = ("prod.env", ".dev.vars", ".env~", ".envrc", "api/.env.local", ".env copy")
HIDDEN = {
    **dict.fromkeys(SETTINGS, f"export API_KEY={VALUE}\n"),
    **dict.fromkeys(("id_rsa", "server.pem", "deploy", "keys/github_ed25519", "id_rsa.bak", "tls.key"), KEY),
    "chain.pem": CERTIFICATE * 40 + KEY,
    "windows": "\ufeff" + KEY.replace("\n", "\r\n"),
    "project-0123456789ab.json": json.dumps({"type": "service_account", "private_key": KEY}, indent=2),
    ".npmrc": f"//registry.example.invalid/:_authToken={VALUE}\n",
    ".pypirc": f"[pypi]\npassword = {VALUE}\n",
    ".netrc": f"machine example.invalid login me password {VALUE}\n",
    "credentials.json": json.dumps({"client_secret": VALUE}),
    "terraform.tfstate": json.dumps({"resources": [{"password": VALUE}]}),
    "config/master.key": VALUE,
    ".aws/credentials": f"[default]\naws_secret_access_key = {VALUE}\n",
}
READABLE = {
    "ca.pem": CERTIFICATE,
    "id_rsa.pub": "ssh-ed25519 AAAApublic me\n",
    "web/.npmrc": "save-exact=true\n//registry.example.invalid/:_authToken=${NPM_TOKEN}\n",
    "web/.envrc": "use flake\n",
    "example.env": "API_KEY=yours\n",
    ".env.d.ts": "declare const API_KEY: string\n",
    "keys.py": f'TEST_KEY = """\n{KEY}"""\n',
    "Makefile": "all:\n",
}


@pytest.fixture
def agent(connect, root):
    return connect(root, "--allow-command=sh")


def test_the_usual_secrets_are_not_read_searched_or_staged(agent, root):
    make_repository(root, {".gitignore": "seen.txt\n"})
    write_tree(root, HIDDEN | READABLE)
    assert {name: agent.call("Cat", path=name).status for name in HIDDEN | READABLE} == {
        **dict.fromkeys(HIDDEN, "denied"),
        **dict.fromkeys(READABLE, "ok"),
    }
    assert agent.ok("Grep", pattern="madeUp").count("\n") <= 2 and "keys.py" in agent.ok("Grep", pattern="madeUp")
    printed = seen(agent, f"cat {shlex.join(HIDDEN)}")
    assert "madeUp" not in printed and printed.count("Permission denied") == len(HIDDEN) - len(SETTINGS) - 1
    agent.ok("GitAdd", paths=["."])
    assert set(git(root, "diff", "--staged", "--name-only").split()) == READABLE.keys()


def test_a_file_is_hidden_for_as_long_as_it_holds_a_secret(agent, root):
    for content, status in (("fund=false\n", "ok"), (HIDDEN[".npmrc"], "denied"), ("audit=false\n", "ok")):
        write_tree(root, {".npmrc": content, "deploy": KEY if status == "denied" else "notes"})
        assert [agent.call("Cat", path=name).status for name in (".npmrc", "deploy")] == [status] * 2


def test_a_tracked_key_and_a_builds_copy_of_it_stay_readable(agent, root):
    make_repository(root, {"tests/server.pem": KEY})
    write_tree(root, {"build/server.pem": KEY, "mine/server.pem": KEY.replace("0000", "1111")})
    statuses = [agent.call("Cat", path=f"{folder}/server.pem").status for folder in ("tests", "build", "mine")]
    assert statuses == ["ok", "ok", "denied"]


def test_keys_that_the_agent_makes_stay_usable_until_the_user_replaces_them(own_daemon, root):
    agent = own_daemon.connect(root, "--allow-command=sh")
    make = "openssl genpkey -algorithm ed25519 -out test.key && ssh-keygen -q -t ed25519 -N '' -f id_ed25519"
    assert sh(agent, make).status == "ok"
    agent.ok("Write", path="written.pem", content=KEY)
    agent.ok("Mv", source="test.key", destination="moved.key")
    own_daemon.close()
    agent = own_daemon.connect(root, "--allow-command=sh")
    for name in ("moved.key", "id_ed25519", "written.pem"):
        assert "PRIVATE KEY" in agent.ok("Cat", path=name)
    assert sh(agent, "openssl pkey -in moved.key -pubout && ssh-keygen -y -f id_ed25519").status == "ok"
    agent.ok("Rm", paths=["written.pem"])
    write_tree(root, {"moved.key": KEY})
    assert agent.call("Cat", path="moved.key").status == "denied" and "madeUp" not in seen(agent, "cat moved.key")


def test_a_key_that_a_script_makes_is_left_to_commands(agent, root):
    script = "rm -f a.key; openssl genpkey -algorithm ed25519 -out a.key; sleep 0.4; openssl pkey -in a.key -pubout"
    write_tree(root, {"certs.sh": script})
    assert "Only commands" in sh(agent, ". ./certs.sh").remarks
    assert sh(agent, "set -e; . ./certs.sh").status == "ok" and "PRIVATE KEY" in seen(agent, "cat *.key")
    assert agent.call("Cat", path="a.key").status == "denied"


@pytest.mark.parametrize("background", [False, True])
def test_a_key_that_the_user_brings_while_a_command_runs_is_hidden(agent, root, background):
    os.utime(write_tree(root.parent, {"downloaded": KEY}) / "downloaded", (1, 1))
    running = agent.start("PythonRun", code=WAIT + "# id_rsa", background=background)
    eventually((root / "started").exists)
    (root.parent / "downloaded").rename(root / "id_rsa")
    write_tree(root, {"pasted.pem": KEY, "go": ""})
    if (result := running.result(PATIENCE)).status == "running":
        agent.call("JobWait", job=result.facts["job"])
    assert [agent.call("Cat", path=name).status for name in ("id_rsa", "pasted.pem")] == ["denied"] * 2
    assert "madeUp" not in seen(agent, "cat id_rsa" + " pasted.pem" * background)


def test_the_hide_setting_takes_patterns(connect, agent, root):
    make_repository(root, {"config/prod.yml": f"password: {VALUE}\n", "config/dev.yml": "", ".gitignore": "seen.txt"})
    write_tree(root, {"private/a/notes.md": VALUE, "dump.sql": VALUE, "schema.sql": ""})
    patterns = ("config/prod.yml", "private", "*.sql", "!schema.sql")
    careful = connect(root, "--allow-command=sh", *(f"--hide={pattern}" for pattern in patterns))
    write_tree(root, {"later.sql": VALUE})
    hidden = ("config/prod.yml", "private/a/notes.md", "dump.sql", "later.sql")
    assert {careful.call("Cat", path=name).status for name in hidden} == {"denied"}
    assert VALUE not in seen(careful, f"cat {' '.join(hidden)}")
    careful.ok("Write", path="mine.sql", content="select 1")
    assert {careful.call("Cat", path=name).status for name in ("config/dev.yml", "schema.sql", "mine.sql")} == {"ok"}
    careful.ok("GitAdd", paths=["."])
    assert git(root, "diff", "--staged", "--name-only").split() == ["mine.sql", "schema.sql"]
    assert {agent.call("Cat", path=name).status for name in hidden} == {"ok"}


def test_a_folder_moved_into_node_modules_keeps_its_secret_across_a_restart(own_daemon, root):
    write_tree(root, {"app/.env": f"API_KEY={VALUE}\n", "app/deploy": KEY, "node_modules/a": "public"})
    assert sh(own_daemon.connect(root, "--allow-command=sh"), "mv app node_modules/").status == "ok"
    own_daemon.close()
    agent = own_daemon.connect(root, "--allow-command=sh")
    printed = seen(agent, "cat node_modules/a node_modules/app/.env node_modules/app/deploy")
    assert "public" in printed and "API_KEY=" in printed and "madeUp" not in printed
    assert agent.call("Cat", path="node_modules/app/deploy").status == "denied"


def test_variables_that_pack_others_are_withheld(connect, root):
    packed = dict.fromkeys(("DIRENV_DIFF", "__MISE_DIFF", "__MISE_SESSION"), "eJxmadeUp")
    printed = seen(connect(root, "--allow-command=sh", env={**packed, "COLOUR": "blue"}), "env")
    assert "COLOUR=blue" in printed and "madeUp" not in printed


def test_a_login_in_gits_config_is_hidden_and_still_works(connect, root, tmp_path):
    user, served = User(tmp_path / "home"), tmp_path / "served"
    seed = user.repository(served / "seed", {"a.txt": "one\n"})
    for name in ("project.git", "library.git"):
        user.git(served, "clone", "--quiet", "--bare", seed, name)
    with http_remote(served, user) as server:
        (user.home / ".git-credentials").unlink()
        url = f"http://user:{server.secret}@{server.address}/project.git"
        user.git(root, "clone", "--quiet", url, ".")
        user.git(root, "submodule", "--quiet", "add", "../library.git")
        user.git(root, "commit", "--quiet", "--message=Library")
        user.git(root, "submodule", "--quiet", "deinit", "--all")
        subprocess.run(["rm", "-r", root / ".git/modules"], check=True)
        user.git(root, "config", "remote.origin.pushurl", url.removesuffix(".git"))
        user.git(root, "config", "http.https://example.invalid/.extraheader", f"Authorization: Bearer {VALUE}")
        write_tree(root, {".git/hooks/pre-push": "#!/bin/sh\n(echo $@; cat .git/config) > hook.txt\n"})
        (root / ".git/hooks/pre-push").chmod(0o755)
        flags = ("--allow-host", server.address, "--allow-command=sh", "--permissions", ALL_PERMISSIONS)
        agent = connect(root, *flags, env=user.env)
        agent.ok("GitSubmodule", action="update")
        agent.ok("GitPush")
        assert user.git(served / "project.git", "rev-parse", "main") == user.git(root, "rev-parse", "HEAD")
    agent.ok("Cp", source=".git/config", destination="copy.txt")
    texts = [agent.ok("Cat", path=".git/config"), (root / "copy.txt").read_text(), (root / "hook.txt").read_text()]
    texts += [seen(agent, script) for script in ("git remote -v", "git -C library config --list", "cat .git/config")]
    for text in texts:
        assert f"@{server.address}/" in text and server.secret not in text and VALUE not in text
    assert [user.git(root / top, "remote", "get-url", "origin").count(server.secret) for top in (".", "library")] == [
        1,
        1,
    ]


def test_an_npmrc_with_a_token_still_lets_installs_work(connect, root, tmp_path):
    with Registry(tmp_path / "registry", f"Bearer {VALUE}") as registry:
        registry.add_npm("private", "1.0.0", {"index.js": ""})
        npmrc = f"registry={registry.url}/\nsave-exact=true\naudit=false\n//{registry.address}/:_authToken={VALUE}\n"
        write_tree(root, {"package.json": "{}", ".npmrc": npmrc})
        agent = connect(root, "--allow-host", registry.address, "--allow-command=sh")
        agent.ok("NpmInstall", packages=["private"])
    assert json.loads((root / "package.json").read_text())["dependencies"] == {"private": "1.0.0"}
    assert VALUE not in seen(agent, "cat .npmrc")


def test_a_link_that_leads_out_makes_no_secret_known(daemon, root, outside):
    write_tree(outside, {".env": f"THEIR_KEY={VALUE}\n"})
    (root / ".env").symlink_to(outside / ".env")
    assert "THEIR_KEY" not in daemon.cli("secrets", cwd=root).stdout
    assert "THEIR_KEY" in daemon.cli("secrets", "--read-root", outside, cwd=root).stdout


def test_stockade_secrets_lists_names_and_no_value(daemon, root):
    write_tree(root, {"id_rsa": KEY, "test.env": f"OTHER={VALUE}"})
    save(root / ".env", f"PORT=3000\nAPI_KEY={VALUE}\n")
    flags = ("--secret=API_KEY@api.example.invalid", "--secret=TYPO@api.example.invalid", "--expose=test.env")
    options = {"cwd": root, "env": {**daemon.env, "MY_TOKEN": VALUE}}
    found = json.loads(daemon.cli("secrets", "--json", *flags, **options).stdout)
    assert [(file["path"], file["commands_get"].split()[-1], file["names"]) for file in found["files"]] == [
        (".env", "stand-in", ["API_KEY"]),
        ("id_rsa", "error", []),
        ("test.env", "--expose", ["OTHER"]),
    ]
    assert {"name": "MY_TOKEN", "commands_get": "nothing"} in found["variables"]
    assert [one["from"][0].split(":")[0] for one in found["bound"]] == [".env", "nowhere"]
    table = daemon.cli("secrets", *flags, **options).stdout
    assert all(word in table for word in ("id_rsa", "MY_TOKEN", "api.example.invalid")) and "madeUp" not in table


def test_a_folder_of_keys_can_be_exposed_to_commands(connect, root):
    write_tree(root, {"certs/a.key": KEY, "certs/ca/b.key": KEY, "certs.key": KEY})
    agent = connect(root, "--allow-command=sh", "--expose=certs")
    assert seen(agent, "grep -l madeUp certs.key certs/*.key certs/*/*.key 2>/dev/null").split() == [
        "certs/a.key",
        "certs/ca/b.key",
    ]
    assert agent.call("Cat", path="certs/a.key").status == "denied"


def test_undo_gives_a_remote_back_with_its_login(agent, root):
    url = f"https://me:{VALUE}@example.invalid/a.git"
    git(make_repository(root, {}), "remote", "add", "origin", url)
    agent.ok("GitRemote", action="remove", name="origin")
    agent.ok("Undo")
    assert git(root, "remote", "get-url", "origin").strip() == url


def test_above_a_monorepos_root_a_file_is_hidden_unless_exposed(connect, root):
    write_tree(make_repository(root, {"web/a": ""}), dict.fromkeys((".env", "prod.env"), f"KEY={VALUE}\n"))
    agent = connect(root / "web", "--allow-command=sh", "--expose=../.env")
    assert seen(agent, "grep -ls madeUp ../.env ../prod.env") == "../.env\n"


def test_a_remotes_token_is_not_overwritten_by_its_placeholder(agent, root):
    git(make_repository(root, {}), "remote", "add", "origin", f"https://{VALUE}@example.invalid/a.git")
    shown = seen(agent, "git remote get-url origin").strip()
    assert agent.call("GitRemote", action="set_url", name="origin", url=shown.replace("a.git", "b.git")).status != "ok"
    assert VALUE in git(root, "remote", "get-url", "origin")
    agent.ok("GitRemote", action="set_url", name="origin", url="https://example.invalid/b.git")
