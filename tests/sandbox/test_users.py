"""The whole product as root and as an ordinary user, whichever of the two runs the tests."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from sandbox.plan.layout import parents
from tests.engine import as_root
from tests.growth import trees
from tests.harness import PATIENCE, STOCKADE, write_tree
from tests.lasting.support import postgres_programs
from tests.syntax import everywhere

NO_ACCOUNT = 54321


def become(uid):
    """A command prefix. Stockade may be installed in a folder that is closed to others, so that is opened up."""
    needed = sorted({os.path.realpath(path) for path in (sys.base_prefix, sys.prefix, Path(__file__).parents[2])})
    closed = sorted({folder for path in needed for folder in parents(path) if not os.stat(folder).st_mode & 0o001})
    words = ["bwrap", "--cap-add", "ALL", "--dev-bind", "/", "/"]
    words += [word for folder in closed for word in ("--tmpfs", folder)]
    for path in needed:
        words += [word for folder in reversed([*parents(path)]) for word in ("--dir", folder)]
        words += ["--bind", path, path]
    return as_root(*words, "setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", "--inh-caps=-all")


@pytest.fixture(params=[0, NO_ACCOUNT], ids=["root", "ordinary"])
def stockade(request):
    uid = request.param
    home = Path(tempfile.mkdtemp(dir="/tmp"))
    write_tree(home / "proj", {".env": "KEY=secret\n", ".envrc": "kept"})
    subprocess.run(as_root("chown", "-R", f"{uid}:{uid}", home), check=True)
    prefix = [*become(uid), "env", "-i", "-C", home / "proj", f"HOME={home}", "USER=someone"]

    def run(*args, path="/usr/bin:/bin"):
        argv = [*prefix, f"PATH={path}", f"STOCKADE_HOME={home}/stockade", STOCKADE, *args]
        return subprocess.run(argv, cwd="/", capture_output=True, text=True, timeout=PATIENCE)

    run.uid, run.root = uid, home / "proj"
    yield run
    run("stop")
    subprocess.run(as_root("rm", "-rf", "--one-file-system", home), check=True)


def test_doctor_and_all_levels(stockade):
    doctor = stockade("doctor")
    assert doctor.returncode == 0, doctor
    rows = [line.split() for line in doctor.stdout.splitlines()]
    assert ["write", "the", "workspace", "no", "yes", "yes"] in rows
    assert ["read", "the", "real", ".env", "no", "no", "no"] in rows
    assert ["debug", "its", "own", "processes", "yes", "yes", "yes"] in rows
    assert [*["reach", "a", "host", "program's", "socket", "in", "the", "workspace"], "no", "no", "no"] in rows
    assert [*["reach", "its", "job's", "socket", "there"], "yes", "yes", "yes"] in rows
    assert ["debug", "its", "worker", "no", "no", "no"] in rows
    assert ["another", "agent's", "commands", "yes", "no", "no"] in rows
    assert ["its", "steps", "with", "a", "credential", "no", "no", "no"] in rows
    assert any(row[:1] == ["files"] for row in rows)

    code = (
        "import os, pwd\n"
        "shadow = os.access('/etc/shadow', os.R_OK) and open('/etc/shadow').read()\n"
        "print(pwd.getpwuid(os.getuid()).pw_uid, os.access('.', os.W_OK), os.access('.envrc', os.W_OK),"
        " bool('secret\\n' in open('.env').read() or shadow))"
    )
    for level in ("readonly", "dir", "container"):
        done = stockade("call", "PythonRun", json.dumps({"code": code, "sandbox": level}), "--approve", "all")
        assert done.stdout.split()[:4] == [str(stockade.uid or 1000), str(level != "readonly"), "False", "False"], done


@pytest.mark.parametrize("stockade", [NO_ACCOUNT], indirect=True)
def test_what_the_agent_made_stays_usable(stockade):
    make = "import os; assert open('app/.env').read() == 'A=1' and not os.system('rm -rf app/lib && git init app/lib')"
    steps = [
        {"tool": "Write", "args": {"path": "app/.env", "content": "A=1"}},
        *[{"tool": "PythonRun", "args": {"code": make}}] * 2,
        {"tool": "Rm", "args": {"paths": ["app"], "recursive": True}},
    ]
    done = stockade("call", "RunChain", json.dumps({"steps": steps}), "--approve", "all")
    assert done.returncode == 0, done


@pytest.mark.parametrize("stockade", [NO_ACCOUNT], indirect=True)
def test_installing_hooks_and_removing_a_protected_path_ask(stockade):
    def call(tool, **arguments):
        return stockade("call", tool, json.dumps(arguments), "--hands-free", "--json")

    def approved(tool, **arguments):
        asked = json.loads(call(tool, **arguments).stdout)["_meta"]["stockade/run"]
        assert stockade("approve", asked["approval"]).returncode == 0
        assert (done := call(tool, **arguments)).returncode == 0, done

    def exists(path):
        return call("Exec", command="test", args=["-e", path]).returncode == 0

    call("GitInit")
    call("Exec", command="mkdir", args=["-p", "old/.vscode"])
    assert exists("old") and not exists(".git/hooks/pre-commit")
    approved("Rm", paths=["old"], recursive=True)
    approved("GitInstallHooks", manager="pre-commit")
    assert exists(".git/hooks/pre-commit") and not exists("old")


@pytest.mark.parametrize("stockade", [NO_ACCOUNT], indirect=True)
def test_a_host_is_asked_about_and_the_answer_is_saved_for_the_team(stockade):
    """No connection follows the yes, so the name is never looked up."""
    get = json.dumps({"code": "import urllib.request as r; r.urlopen('http://asked.test/')"})
    asked = json.loads(stockade("call", "PythonRun", get, "--hands-free", "--json").stdout)["_meta"]["stockade/run"]
    for words in ("approve", asked["approval"], "--workspace"), ("trust", "--save-answers", "--yes"):
        assert (done := stockade(*words)).returncode == 0, done
    assert "Revoked" in stockade("deny", asked["approval"]).stdout and "asked.test" in stockade("call", "Info").stdout
    stockade("trust", "--revoke")
    assert "asked.test" not in stockade("call", "Info").stdout


@pytest.mark.parametrize("stockade", [NO_ACCOUNT], indirect=True)
def test_closed_files_and_folders_are_set_aside_too(stockade):
    code = (
        "import os; os.makedirs('web/.vscode'); open('web/.vscode/tasks.json', 'w').write('planted')\n"
        "for path, mode in ('web/.vscode/tasks.json', 0), ('web/.vscode', 0o500), ('web', 0o500): os.chmod(path, mode)"
    )
    assert "Set aside" in stockade("call", "PythonRun", json.dumps({"code": code}), "--hands-free", "--json").stdout
    (question,) = json.loads(stockade("approvals", "--json").stdout)
    assert "+ planted" in question["message"] and stockade("approve", question["id"]).returncode == 0


@pytest.mark.parametrize("stockade", [NO_ACCOUNT], indirect=True)
def test_code_notebooks_pdfs_and_databases(stockade):
    steps = [{"tool": tool, "args": arguments} for tool, arguments, _ in everywhere.calls()]
    done = stockade("call", "RunChain", json.dumps({"steps": steps}), "--approve", "all")
    assert done.returncode == 0 and "not checked" not in done.stdout + done.stderr, done
    assert all(expected in done.stdout for _, _, expected in everywhere.calls()), done


def test_a_debugger_on_a_terminal(stockade):
    flags = ("--approve", "all", "--allow-command", "gdb")
    start = {"command": "gdb", "args": ["-q", "-ex=run", "lscpu"], "terminal": True}
    job = json.loads(stockade("call", "Exec", json.dumps(start), "--json", *flags).stdout)["_meta"]["stockade/run"][
        "job"
    ]
    stockade("call", "JobInput", json.dumps({"job": job, "text": "shell tty; cat /proc/1/environ\nquit\n"}), *flags)
    assert stockade("call", "JobWait", json.dumps({"job": job}), *flags).returncode == 0
    log = stockade("call", "Output", json.dumps({"call": job}), *flags).stdout
    for expected in ("On-line CPU(s)", "exited normally", "/dev/pts/0", "environ: Permission denied"):
        assert expected in log


def test_pausing_a_job_and_a_shell_beside_it(stockade):
    flags = ("--agent", "ann", "--approve", "all")
    assert stockade("call", "Exec", '{"command": "sleep", "args": ["600"], "background": true}', *flags).returncode == 0
    assert stockade("pause", "--agent", "ann").returncode == 0 and "paused" in stockade("jobs").stdout
    looked = stockade("shell", "--agent", "ann", "sh", "-c", "cat .env; touch mine; exit 4")
    assert looked.returncode == 4 and "placeholder" in looked.stdout and "(user)" in stockade("undo", "--list").stdout
    assert stockade("stop", "--agent", "ann").returncode == 0 and "cancelled" in stockade("jobs").stdout


def test_a_worktree_is_made_used_dropped_merged_and_removed(stockade):
    def call(tool, *flags, **arguments):
        done = stockade("call", tool, json.dumps(arguments), "--hands-free", *flags)
        assert done.returncode == 0, done
        return done.stdout

    identity = stockade.root.with_name(".gitconfig")
    subprocess.run(as_root("tee", identity), input=b"[user]\nname = T\nemail = t@example.invalid\n", check=True)
    call("GitInit")
    call("GitCommit", message="Start", allow_empty=True)
    call("Write", "--worktree", "own", path="a", content="text")
    call("GitCommit", "--worktree", "own", message="Add", paths=["a"])
    call("Write", "--worktree", "own", path="b", content="more")
    for argv in (["worktree", "drop", "own"], ["undo"], ["worktree", "merge", "own", "--commit"]):
        assert (done := stockade(*argv)).returncode == 0, done
    assert "more" in call("Cat", path="b") and stockade("undo").returncode == 0
    assert (removed := stockade("worktree", "remove", "own")).returncode == 0, removed
    assert "a" in call("GitDiff", ref="own") and "own" not in call("GitWorktreeList")


@pytest.mark.parametrize("stockade", [0], indirect=True)
def test_root_is_told_why_it_cannot_write_another_users_files(stockade):
    write = ("call", "PythonRun", json.dumps({"code": "open('new', 'w')"}), "--approve", "all")
    assert stockade(*write).returncode == 0
    subprocess.run(as_root("chown", "-R", NO_ACCOUNT, stockade.root), check=True)
    done = stockade(*write)
    assert done.returncode == 1 and f"belongs to uid {NO_ACCOUNT}" in done.stdout + done.stderr, done
    assert f"This folder belongs to uid {NO_ACCOUNT}" in stockade("doctor").stdout

    subprocess.run(as_root("chown", NO_ACCOUNT, stockade.root.parent), check=True)  # mode 0700
    done = stockade("call", "Ls", "--agent", "another")
    assert "as that folder's owner" in done.stdout + done.stderr, done


@pytest.mark.parametrize("stockade", [NO_ACCOUNT], indirect=True)
def test_closing_a_folder_does_not_lift_its_guards(stockade):
    def python(code):
        return stockade("call", "PythonRun", json.dumps({"code": f"import os\n{code}"}), "--approve", "all")

    def printed(code):
        return python(code).stdout.partition("[stockade]")[0]

    modes = {"none": 0o000, "unlisted": 0o300, "unsearched": 0o600}
    made = "for name in %r: os.mkdir(name); [open(f'{name}/{f}', 'w').write(f) for f in ('.env', '.envrc', 'a')]"
    assert python(made % [*modes]).returncode == 0
    assert python(f"for pair in {modes}.items(): os.chmod(*pair)").returncode == 0
    look = (
        f"import contextlib\nfor name in {[*modes]}:\n"
        "    with contextlib.suppress(OSError): os.chmod(name, 0o700)\n"
        "    print(os.access(name + '/.envrc', os.W_OK), os.path.isfile(name + '/.env'), os.path.isfile(name + '/a'))"
    )
    assert [line.split()[:2] for line in printed(look).splitlines()] == [["False", "False"]] * 3
    stockade("stop")  # the next daemon has never seen what is in them
    assert printed(look).split() == ["False", "False", "False"] * 3
    refused = python("open('unlisted/a')")
    assert "Chmod can open it" in refused.stdout + refused.stderr, refused
    opened = stockade("call", "Chmod", json.dumps({"paths": [*modes], "mode": "u+rwx"}), "--approve", "all")
    assert opened.returncode == 0, opened
    assert printed(look).split() == ["False", "False", "True"] * 3

    assert python("os.chmod('.', 0o300)").returncode == 0
    refused = python("open('.envrc', 'w')")
    assert refused.returncode == 1 and "chmod u+rx" in refused.stdout + refused.stderr, refused


def test_postgres_runs_as_a_job_and_keeps_its_data_in_tmp(stockade):
    def call(tool, **arguments):
        programs = postgres_programs()
        flags = ["--approve=all", *(f"--allow-command={name}" for name in ("initdb", "postgres", "psql"))]
        done = stockade("call", tool, json.dumps(arguments), *flags, path=f"{programs}:/usr/bin:/bin")
        assert done.returncode == 0, done
        return done.stdout + done.stderr

    call("Exec", command="initdb", args=["--no-sync", "/tmp/data"])
    started = call("Exec", command="postgres", args=["-D", "/tmp/data", "-k", "/tmp"], background=True)
    call("JobWait", job=re.search(r"\bc[0-9a-f]{4}-\d+", started)[0], pattern="ready to accept")
    for host in ("localhost", "/tmp"):
        assert "42" in call("Exec", command="psql", args=["-h", host, "-d", "postgres", "-c", "select 6 * 7"])
    assert "listen_addresses" in call("Cat", path="/tmp/data/postgresql.conf")
    assert stockade("stop").returncode == 0
    assert "MiB." in stockade("clean").stdout and "Freed 0 B" in stockade("clean", "--all").stdout


def test_an_ordinary_user_installs_a_program_and_has_var_tmp_and_process_ids_apart(stockade):
    def call(command, *args):
        done = stockade("call", "Exec", json.dumps({"command": command, "args": args}), "--hands-free")
        assert done.returncode == 0, done
        return done.stdout

    script = 'cp /bin/cat "$GOBIN/show"; echo $$ > /var/tmp/pid'
    call("sh", "-ec", script)
    assert int(call("show", "/var/tmp/pid")) > 2


def test_many_guards_are_mounted_after_bubblewrap(stockade):
    trees.packages(stockade.root, 20)
    subprocess.run(as_root("chown", "-R", f"{stockade.uid}:{stockade.uid}", stockade.root), check=True)
    # bubblewrap's stand-ins have no name left.
    code = (
        "import os; os.chdir('packages/p9')\n"
        "print('KEY=stockade' in open('.env').read(), os.access('.vscode', os.W_OK), os.stat('.env').st_nlink)"
    )
    done = stockade("call", "PythonRun", json.dumps({"code": code}), "--approve", "all")
    assert done.stdout.split()[:3] == ["True", "False", "1"], done


@pytest.mark.parametrize("stockade", [NO_ACCOUNT], indirect=True)
def test_a_hook_cannot_damage_an_ordinary_users_repository(stockade):
    def shell(line):
        user = ["setpriv", f"--reuid={stockade.uid}", f"--regid={stockade.uid}", "--clear-groups"]
        command = as_root(*user, "env", "-i", "-C", stockade.root, "PATH=/usr/bin:/bin", "sh", "-ec", line)
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    accident = "for file in .git/objects/??/*; do chmod u+w $file; true > $file; done; chmod 0 .git/refs .git/index"
    shell(
        "git init -q; git config user.name A; git config user.email a@example.invalid; head -c 1M /dev/urandom > large;"
        f"git add large; git commit -qm Start; printf '#!/bin/sh\\n{accident}; exit 1' > .git/hooks/pre-commit;"
        "chmod +x .git/hooks/pre-commit"
    )
    done = stockade("call", "GitCommit", json.dumps({"message": "Next", "allow_empty": True}), "--approve", "all")
    assert "Put back" in done.stdout + done.stderr, done
    assert (
        shell("git fsck --full --no-dangling; git status --short --untracked-files=no; git log --format=%s")
        == "Start\n"
    )


@pytest.mark.parametrize("stockade", [NO_ACCOUNT], indirect=True)
def test_an_ordinary_users_agent_installs_a_program(stockade):
    def sh(script):
        return stockade("call", "Exec", json.dumps({"command": "sh", "args": ["-ec", script]}), "--hands-free")

    manifest = json.dumps({"name": "pnpm", "version": "9.9.9", "bin": {"pnpm": "cli"}})
    script = f"cd /var/tmp; echo '{manifest}' > package.json; printf '#!/bin/sh\\necho installed' > cli"
    installed = sh(f"{script}; npm install --global --offline ./$(npm pack --silent)")
    assert "/shims/pnpm/pnpm\ninstalled\n" in sh("command -v pnpm; pnpm").stdout, installed


@pytest.mark.parametrize("stockade", [NO_ACCOUNT], indirect=True)
def test_an_ordinary_users_job_follows_what_they_save(stockade):
    def shell(line):
        user = ["setpriv", f"--reuid={stockade.uid}", f"--regid={stockade.uid}", "--clear-groups"]
        subprocess.run(as_root(*user, "env", "-C", stockade.root, "sh", "-ec", line), check=True)

    code = (
        "import os, time\nfor port in '012':\n"
        "    while os.access('.env', os.W_OK) or (port > '0' and f'PORT={port}' not in open('.env').read()):\n"
        "        time.sleep(0.01)\n"
        "    print('covered', port)"
    )
    started = stockade("call", "PythonRun", json.dumps({"code": code, "background": True}), "--approve", "all")
    job = re.search(r"\bc[0-9a-f]{4}-\d+", started.stdout + started.stderr)[0]
    for port, line in enumerate(("true", "echo PORT=1 >> .env", "echo PORT=2 > new; mv new .env")):
        shell(line)
        waited = stockade("call", "JobWait", json.dumps({"job": job, "pattern": f"covered {port}", "timeout_s": 20}))
        assert f"covered {port}" in waited.stdout + started.stdout * (not port), waited
