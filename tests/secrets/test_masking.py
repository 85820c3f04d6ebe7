"""No known value reaches the agent, the user's prompt or the log, and no mask reaches a file."""

import json
import sys

import pytest

from catalog.tools.search.hits import WIDTH
from tests.harness import eventually, git, make_repository, write_tree

KEY = "sk_test_51Hq7ZpX2mVb9RtYw4KdLs8NcE3uJf6A"
OTHER = "Zk3pQ9vLm2Xw7RtYHh8sD4nBc6Ue1GaK"
PHRASE = "correct-horse-battery-staple"
MASK = "[masked:STRIPE_KEY]"
COMPOSE = "image: shop-db\nPOSTGRES_PASSWORD: shop-db\n"


def assert_no_part(text, *values):
    for value in values or (KEY.removeprefix("sk_test_"),):
        assert not [part for at in range(len(value) - 4) if (part := value[at : at + 5]) in text], text


@pytest.fixture
def project(root):
    make_repository(root, {"compose.yaml": COMPOSE, "README.md": "Hello\n"})
    env = f"STRIPE_KEY={KEY}\nDB_PASSWORD=shop-db\nADMIN_PASSWORD={PHRASE}\nPIN_KEY=4711\n"
    return write_tree(root, {".env": env, "server.log": f"started\ncharge with {KEY} failed\nbye\n"})


@pytest.fixture
def agent(connect, project):
    return connect(project, "--hands-free")


@pytest.mark.parametrize("path", ["server.log", ".next/standalone/.env"])
def test_a_copy_of_a_value_is_masked_for_every_reader(agent, project, path):
    write_tree(project, {path: f"before\nSTRIPE_KEY={KEY}\n"})
    assert agent.ok("Exec", command="grep", args=["STRIPE", path]) == f"STRIPE_KEY={MASK}\n"
    coloured = agent.ok("Exec", command="grep", args=["--color=always", "X2mVb9RtYw4Kd", path])
    assert MASK in coloured
    for result in (agent.call("Cat", path=path), agent.call("Grep", pattern="STRIPE", path=path)):
        assert MASK in result.text or (result.status == "denied" and path != "server.log")
        assert_no_part(result.all)


def test_a_value_in_the_users_stash_is_masked(agent, project):
    git(project, "stash", "push", "--include-untracked")
    git(project, "stash", "apply")
    assert f"charge with {MASK} failed" in agent.ok("GitShow", ref="stash@{0}^3")
    shown = agent.ok("Exec", command="git", args=["show", "stash@{0}^3:.env"])
    assert shown == f"STRIPE_KEY={MASK}\nDB_PASSWORD=shop-db\nADMIN_PASSWORD=[masked:ADMIN_PASSWORD]\nPIN_KEY=4711\n"


def test_only_the_uncommitted_value_of_a_tracked_env_is_masked(connect, root):
    committed = f"APP_SECRET={OTHER}\nSTRIPE_KEY=\n"
    agent = connect(make_repository(root, {".env": committed}))
    assert OTHER in agent.ok("Cat", path=".env")
    (root / ".env").write_text(f"APP_SECRET={OTHER}\nSTRIPE_KEY={KEY}\n")
    assert agent.ok("Cat", path=".env") == f"1\tAPP_SECRET={OTHER}\n2\tSTRIPE_KEY={MASK}\n"
    assert f"STRIPE_KEY={MASK}" in agent.ok("Grep", pattern="STRIPE", path=".env")
    assert f"+STRIPE_KEY={MASK}" in agent.ok("GitDiff")
    git(root, "commit", "--all", "--message=By accident")
    assert f"+STRIPE_KEY={MASK}" in agent.ok("GitShow")


def test_a_staged_value_is_not_a_committed_one(agent, project):
    git(project, "add", "server.log")
    assert MASK in agent.ok("Cat", path="server.log")


@pytest.mark.parametrize("tool", ["Cat", "Exec"])
def test_a_committed_value_is_left_alone_from_the_first_call(agent, tool):
    arguments = {"path": "compose.yaml"} if tool == "Cat" else {"command": "cat", "args": ["compose.yaml"]}
    assert agent.ok(tool, **arguments).count("shop-db") == 2


def test_without_a_repository_every_value_is_masked(connect, root):
    agent = connect(write_tree(root, {".env": f"STRIPE_KEY={KEY}\n", "a.log": KEY}))
    assert agent.ok("Cat", path="a.log") == f"1\t{MASK}\n"


def test_a_value_that_the_user_saves_is_masked_in_the_next_call(agent, project):
    write_tree(project, {"new.log": OTHER})
    assert OTHER in agent.ok("Cat", path="new.log")
    with open(project / ".env", "a") as file:
        file.write(f"NEW_TOKEN={OTHER}\n")
    assert agent.ok("Cat", path="new.log") == "1\t[masked:NEW_TOKEN]\n"


def test_a_login_in_gits_config_is_masked(agent, project):
    write_tree(project, {"ci.log": f"cloning https://someone-else:{OTHER}@example.invalid/x.git\n"})
    assert OTHER in agent.ok("Cat", path="ci.log")
    git(project, "remote", "add", "origin", f"https://someone-else:{OTHER}@example.invalid/x.git")
    assert "https://someone-else:[masked:" in agent.ok("Cat", path="ci.log")
    assert_no_part(agent.call("Exec", command="git", args=["remote", "-v"]).all, OTHER)


def test_a_login_in_the_users_own_git_config_is_masked(connect, root, outside):
    write_tree(outside, {".gitconfig": f'[url "https://me:{OTHER}@example.invalid/"]\ninsteadOf = work:\n'})
    agent = connect(write_tree(root, {"ci.log": OTHER}), env={"HOME": outside, "GIT_CONFIG_GLOBAL": None})
    assert agent.ok("Cat", path="ci.log").startswith("1\t[masked:")


def test_variables_are_masked_if_withheld_passed_or_bound_but_paths_are_not(connect, root, outside):
    values = {"GH_TOKEN": OTHER, "BLOB": KEY, "BOUND": PHRASE, "DB": "mysql://app:Tr0ub4dor3@db.example.invalid/x"}
    env = {**values, "SSH_AUTH_SOCK": outside, "NODE_ENV": "development"}
    flags = ["--pass-env", "BLOB", "--pass-env", "NODE_ENV", "--secret", "BOUND@localhost:9"]
    agent = connect(write_tree(root, {"a": " ".join(map(str, env.values()))}), *flags, env=env)
    assert agent.ok("Cat", path="a").split()[1:] == [
        *("[masked:GH_TOKEN]", "[masked:BLOB]", "[masked:BOUND]", "mysql://app:[masked:DB]@db.example.invalid/x"),
        *(str(outside), "development"),
    ]


@pytest.mark.parametrize("way", ["--expose", "--pass-env"])
def test_a_failing_assertion_does_not_show_the_key_that_the_test_used(connect, project, way):
    source = "open('.env').read().split()[0][11:]" if way == "--expose" else "os.environ['STRIPE_KEY']"
    test = (
        f"import os\n\ndef test_key():\n    key = {source}\n    assert len(key) == 40\n    assert key == 'expected'\n"
    )
    write_tree(project, {"test_key.py": test})
    flags = [way, ".env" if way == "--expose" else "STRIPE_KEY", "--read-root", sys.prefix]
    env = {"PATH": f"{sys.prefix}/bin:/usr/bin:/bin", "STRIPE_KEY": KEY if way == "--pass-env" else None}
    agent = connect(project, *flags, env=env)
    result = agent.call("Pytest")
    assert result.status == "failed" and MASK in result.text and "'expected'" in result.text
    stored = agent.ok("Output", call=result.remarks.split('call="')[1].split('"')[0])
    assert MASK in stored
    assert_no_part(result.all + stored)


def test_no_cut_of_a_long_line_shows_a_value(agent, project):
    for value, hidden in ((KEY, KEY[8:]), (PHRASE, PHRASE)):
        write_tree(project, {"big.js": "".join(f"{'#' * (6400 - at)}{value}{'#' * 9000}\n" for at in (6, 14, 22))})
        write_tree(project, {"wide.js": "".join(f"{'#' * (WIDTH - at)}{value}{'#' * 99}\n" for at in (6, 14, 22))})
        shown = [agent.ok("Cat", path="big.js"), agent.ok("Grep", pattern="^#", path="wide.js")]
        shown += [agent.ok("Cat", path="big.js", offset=line, column=6401, limit=1) for line in (1, 2, 3)]
        assert all("[masked:" in text and "more characters" in text for text in shown[:1] + shown[2:])
        assert "[masked:" in shown[1]
        assert_no_part("".join(shown), hidden)


def test_stored_output_holds_no_value_at_a_clip_a_chunks_end_or_for_a_search(agent, project):
    write_tree(project, {"many.log": f"{KEY};" * 30_000})
    result = agent.call("Exec", command="cat", args=["many.log"])
    assert result.facts["truncated"]
    assert_no_part(result.all)
    call = result.remarks.split('call="')[1].split('"')[0]
    assert agent.ok("Output", call=call, pattern="sk_|Jf6A") == ""
    assert agent.ok("Output", call=call, offset=(len(MASK) + 1) * 29_999) == f"{MASK};"


def test_a_job_that_pauses_inside_a_value_shows_none_of_it(connect, project):
    agent = connect(project, "--hands-free", "--pass-env", "STRIPE_KEY", env={"STRIPE_KEY": KEY})
    script = 'printf "ready %.20s" "$STRIPE_KEY"; read _; echo "$STRIPE_KEY" | cut -c21-'
    started = agent.call("Exec", command="sh", args=["-c", script], background=True)
    job = started.facts["job"]
    before = started.text + agent.call("JobWait", job=job, pattern="ready").text
    assert before == "ready "
    agent.ok("JobInput", job=job, text="\n")
    assert agent.ok("JobWait", job=job) == f"{MASK}\n"


def test_a_job_keeps_masking_a_value_that_the_user_has_replaced(connect, project):
    agent = connect(project, "--hands-free", "--expose", ".env")
    script = '. ./.env; echo ready; read _; echo "$STRIPE_KEY"'
    job = agent.call("Exec", command="sh", args=["-c", script], background=True).facts["job"]
    agent.call("JobWait", job=job, pattern="ready")
    (project / ".env").write_text(f"STRIPE_KEY={OTHER}\n")
    agent.ok("JobInput", job=job, text="\n")
    assert agent.ok("JobWait", job=job) == f"{MASK}\n"


def test_a_screen_masks_a_value_that_wraps(agent):
    script = r"printf '\033[?1049h\033[1;96H'; sed -n 2p server.log | tr -d '\n'; echo; echo shop-db drawn; read _"
    job = agent.call("Exec", command="sh", args=["-c", script], terminal=True).facts["job"]
    screen = agent.call("JobWait", job=job, pattern="drawn").text
    assert f"charge with {MASK}\n{MASK} failed\nshop-db drawn" in screen
    assert_no_part(screen)


def test_progress_is_masked(agent):
    call = {"name": "Exec", "arguments": {"command": "sh", "args": ["-c", "head -2 server.log; sleep 60"]}}
    running = agent.request("tools/call", {**call, "_meta": {"progressToken": 1}})
    eventually(lambda: MASK in json.dumps(agent.notifications))
    agent.cancel(running)
    assert_no_part(json.dumps(agent.notifications))


def test_pipes_and_files_keep_the_real_value(agent, project):
    steps = [
        {"tool": "Cat", "args": {"path": "server.log"}},
        {"tool": "Exec", "args": {"command": "cat"}, "pipe": True},
        {"tool": "Write", "args": {"path": "copy.log"}, "pipe": True},
        {"tool": "Edit", "args": {"path": "copy.log", "lines": "1", "new": "begun\n"}},
    ]
    agent.ok("RunChain", steps=steps[:3])
    assert (project / "copy.log").read_text() == (project / "server.log").read_text()
    assert MASK in agent.ok("Cat", path="copy.log")
    assert_no_part(agent.ok("RunChain", steps=steps[3:]) + agent.ok("Edit", path="copy.log", old="failed", new="ok"))
    assert (project / "copy.log").read_text() == f"begun\ncharge with {KEY} ok\nbye\n"


def test_the_last_or_failed_step_of_a_pipe_is_masked(agent):
    failing = {"tool": "Exec", "args": {"command": "sh", "args": ["-c", "cat server.log; exit 1"]}}
    for first in ({"tool": "Cat", "args": {"path": "server.log"}}, failing):
        result = agent.call("RunChain", steps=[first, {"tool": "Exec", "args": {"command": "cat"}, "pipe": True}])
        assert f"charge with {MASK} failed" in result.text


def test_a_write_of_a_mask_is_refused_with_the_way_on(agent, project):
    before = (project / "server.log").read_text()
    line = agent.ok("Cat", path="server.log").splitlines()[1].partition("\t")[2]
    patch = f"--- a/server.log\n+++ b/server.log\n@@ -2 +2 @@\n-{line}\n+{line}!\n"
    write = {"path": "server.log", "content": f"{line}\n", "mode": "overwrite"}
    for tool, arguments in (
        ("Write", write),
        ("Edit", {"path": "server.log", "lines": "2", "new": f"{line}!\n"}),
        ("Edit", {"path": "server.log", "old": line, "new": "gone"}),
        ("Patch", {"patch": patch}),
        ("GitApply", {"patch": patch}),
        ("Exec", {"command": "sed", "args": ["-i", f"2c{line}", "server.log"]}),
        ("RunChain", {"steps": [{"tool": "Write", "args": write}]}),
    ):
        result = agent.call(tool, **arguments)
        assert result.status == "invalid" and MASK in result.remarks and "`lines`" in result.remarks, tool
    assert (project / "server.log").read_text() == before
    agent.ok("Write", path="notes.md", content="[masked] and [masked:UNKNOWN] are only text.\n")
    agent.ok("Edit", path="server.log", lines="2", new="removed\n")
    assert (project / "server.log").read_text() == "started\nremoved\nbye\n"


def test_a_prompt_a_diff_and_the_log_are_masked(daemon, connect, agent, project):
    asking = connect(project, "--agent", "asks-about-a-log", approve="ask")
    assert asking.call("Edit", path="server.log", old="bye", new="end").status == "approval_required"
    prompts = daemon.cli("approvals").stdout
    agent.ok("Edit", path="server.log", old="bye", new="end")
    changes, diff = agent.ok("Changes", diff=True), daemon.cli("diff", cwd=project)
    assert all(f"charge with {MASK} failed" in text for text in (prompts, changes, diff.stdout))
    assert MASK in diff.stderr and f"real in the call: {MASK}" in prompts
    assert agent.call("Cat", path=PHRASE).status == "failed"
    assert [line for line in daemon.audit() if line.get("tool") == "Cat"][-1]["arguments"] == {"path": "[masked]"}
    assert PHRASE not in json.dumps(daemon.audit())


@pytest.mark.parametrize("way", ["text", "keys", "chain", "chain as text"])
def test_what_is_typed_without_echo_stays_out_of_the_log(daemon, agent, way):
    password, name = "zq7wv9xk", f"name-for-{way.replace(' ', '-')}"
    script = 'printf "Name: "; read n; stty -echo; printf "Word: "; read p; stty echo; printf "${#p} letters: "; read _'
    job = agent.call("Exec", command="sh", args=["-c", script], terminal=True).facts["job"]
    agent.call("JobInput", job=job, text=f"{name}\n", pattern="Word: ")
    typed = {"keys": [*password, "Enter"]} if way == "keys" else {"text": f"{password}\n"}
    arguments = {"job": job, "pattern": "letters", **typed}
    if way.startswith("chain"):
        steps = [{"tool": "JobInput", "args": arguments}]
        answer = agent.call("RunChain", steps=steps if way == "chain" else json.dumps(steps))
    else:
        answer = agent.call("JobInput", **arguments)
    assert "8 letters" in answer.text
    agent.ok("JobStop", job=job)
    assert agent.call("JobInput", **arguments).status == "failed"
    logged = json.dumps([line.get("arguments") for line in daemon.audit()])
    assert name in logged and password not in logged.replace('", "', "")


@pytest.mark.parametrize(
    "rest",
    [
        f"# STRIPE_KEY={OTHER}\n".encode(),
        f"# DATABASE_URL=postgres://app:{OTHER}@db.example.invalid/app\n".encode(),
        f"OLD_KEY={OTHER}\nOLD_KEY=\n".encode(),
        f'OLD_KEY="{OTHER}\n'.encode(),
        f"OLD_KEY: {OTHER}\n".encode(),
        f"OLD_KEY={OTHER}\r\n".encode("utf-16-le"),
    ],
    ids=["comment", "url in a comment", "overridden", "open quote", "colon", "appended by PowerShell"],
)
def test_a_key_that_is_not_in_force_is_masked_too(daemon, connect, root, rest):
    prose = "# Your API KEY: required, see the token: https://example.invalid/v2/tokens\n"
    env = f"{prose}STRIPE_KEY={KEY}\n".encode() + rest
    agent = connect(write_tree(root, {".env": env, "a.log": f"{KEY} {OTHER}\n", "notes": prose}))
    shown = agent.ok("Cat", path="a.log")
    assert shown.count("[masked:") == 2 and MASK in shown
    assert_no_part(shown, KEY[8:], OTHER)
    if b"\0" not in rest:
        assert prose in agent.ok("Cat", path="notes")
        names = json.loads(daemon.cli("secrets", "--json", cwd=root).stdout)["files"][0]["names"]
        assert names == ["STRIPE_KEY", *["OLD_KEY"] * rest.startswith(b"OLD_KEY:")]  # Compose reads that one


def test_usual_passwords_and_the_words_in_a_value_do_not_garble_code(connect, root):
    account = f'''{{\n  "type": "service_account",\n  "private_key_id": "{OTHER}"\n}}'''
    env = f"DB_PASSWORD=password\nPG_PASSWORD=postgres\nAUTH=http://localhost:3000\nGOOGLE='{account}'\n"
    code = "from google import service_account\ncheck_password(private_key_id, 'postgresql', 'http://localhost:3000')\n"
    agent = connect(write_tree(root, {".env": env, "app.py": code + OTHER}), "--hands-free")
    assert agent.ok("Exec", command="cat", args=["app.py"]) == f"{code}[masked:GOOGLE]"


def test_a_mask_is_refused_in_the_first_call_after_a_restart(own_daemon, project):
    line = own_daemon.connect(project).ok("Cat", path="server.log").splitlines()[1].partition("\t")[2]
    own_daemon.close()
    result = own_daemon.connect(project).call("Write", path="server.log", content=line, mode="overwrite")
    assert result.status == "invalid" and KEY in (project / "server.log").read_text()


def test_a_value_stays_masked_once_it_has_left_its_file(connect, root):
    make_repository(root, {".env": "STRIPE_KEY=\n"})
    write_tree(root, {".env": f"STRIPE_KEY={KEY}\n", ".env.local": f"OLD_KEY={OTHER}\n", "a.log": OTHER})
    agent = connect(root)
    assert f"-STRIPE_KEY={MASK}" in agent.ok("Write", path=".env", content="STRIPE_KEY=\n", mode="overwrite")
    write_tree(root, {".env.local": "OLD_KEY=\n"})
    assert agent.ok("Cat", path="a.log") == "1\t[masked:OLD_KEY]\n"


@pytest.mark.parametrize(
    ("name", "text"), [(".pgpass", "# live\ndb.invalid:5432:*:me:{}\n"), (".vault-token", "hvs.{}"), ("a.key", "{}\n")]
)
def test_a_value_without_a_name_is_masked(connect, root, name, text):
    agent = connect(write_tree(root, {name: text.format(OTHER[:20])}), "--hands-free", "--expose", name)
    shown = agent.ok("Exec", command="cat", args=[name])
    assert f"[masked:{name}]" in shown
    assert_no_part(shown, OTHER)
