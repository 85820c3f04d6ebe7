"""`stockade diff` and Changes with `diff`, held to the real `git apply`."""

import os
import pty
import random
import shutil
import subprocess

from tests.files.places import picture
from tests.harness import git, write_tree
from tests.history.support import run

ODD_NAMES = ["sp ace", " lead b/x ", 'q"uo\\te', "tab\there", "line\nbreak", "é", "\udcff", "\x1b[2J", "-dash"]


def as_git_sees(folder):
    entries = picture(folder).items()
    return {name: (mode[0], mode[3], content) for name, (mode, content, _) in entries if mode[0] in "-l"}


def require_applies(patch, before, after, scratch):
    """Forwards to a copy of the old tree, and backwards again."""
    (file := scratch / "net.patch").write_bytes(patch)
    expected = as_git_sees(before)
    git(before, "apply", "--allow-empty", file)
    assert as_git_sees(before) == as_git_sees(after)
    git(before, "apply", "--allow-empty", "--reverse", file)
    # In reverse, git does not give a deleted file its mode back.
    assert {name: one[2] for name, one in as_git_sees(before).items()} == {n: one[2] for n, one in expected.items()}


def test_the_patch_holds_every_kind_of_change(daemon, agent, root, outside):
    old = {
        "text": b"".join(b"%d\n" % number for number in range(50)),
        "crlf": b"a\r\nb\r\n",
        "latin": b"caf\xe9\n",
        "unended": b"a\nb",
        "giant": b"x" * 9000 + b"\n",
        "binary": random.Random(0).randbytes(60_000),
        "escape": b"plain\n",
        **dict.fromkeys(["gone", "script", "to-link", "to-folder", "dir/f", "moved/m", "private", "same"], b"old\n"),
        "empty": b"",
        **dict.fromkeys(ODD_NAMES, b"one\n"),
    }
    for name, data in old.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(data)
    (root / "link").symlink_to("text")
    shutil.copytree(root, before := outside / "before", symlinks=True)
    agent.ok("Edit", path="text", old="\n7\n", new="\nseven\n")
    agent.ok("Mv", source="moved", destination="new place")
    agent.ok("Write", path="same", content="other", mode="overwrite")
    agent.ok("PythonRun", code=f"for name in {ODD_NAMES!a}: open(name, 'a').write('two'); open(name + '+', 'w')")
    run(
        agent,
        r"""echo 50 >> text; printf 'c\r\n' >> crlf; printf '\350\n' >> latin; echo >> unended; echo y >> giant
        printf '\0' >> binary; printf '\0\1' > new.bin; printf '\033]0;title\007\n' >> escape; echo old > same
        rm -r gone empty to-link to-folder dir link; ln -s text to-link; ln -s 'no where' link; echo file > dir
        mkdir to-folder; echo in > to-folder/f; chmod +x script; chmod 600 private""",
    )
    done = daemon.cli("diff", cwd=root, text=False)
    assert done.returncode == 0, done.stderr
    assert b"\x1b" not in done.stdout and b"same" not in done.stdout
    assert b"rename from moved/m\n" in done.stdout and b"-7\n+seven\n" in done.stdout
    assert done.stderr.endswith(b"such as permissions: `private`.\n")
    require_applies(done.stdout, before, root, outside)
    assert "GIT binary patch" not in agent.ok("Changes", diff=True)
    saving = {"tool": "Write", "args": {"path": "net.patch"}, "pipe": True}
    agent.ok("RunChain", steps=[{"tool": "Changes", "args": {"exact": True}}, saving])
    assert (root / "net.patch").read_bytes() == done.stdout


def test_a_terminal_gets_colours_and_nothing_that_a_file_says(daemon, agent, root):
    run(agent, r"printf 'a\033[2Jb\rc\302\233d\342\200\256\n' > $(printf 'f\033c')")
    ours, theirs = pty.openpty()
    env = {key: value for key, value in daemon.env.items() if key != "NO_COLOR"}
    done = daemon.cli("diff", cwd=root, env=env, capture_output=False, stdout=theirs, stderr=subprocess.PIPE)
    shown = os.read(ours, 65536).decode()
    os.close(ours), os.close(theirs)
    assert done.returncode == 0, done.stderr
    assert "\x1b[32m+a\\x1b[2Jb\\x0dc\\x9bd\\u202e\x1b[0m" in shown and "\x1b[1m+++ b/f\\x1bc\x1b[0m" in shown
    assert "+a\\x1b[2Jb" in agent.ok("Changes", diff=True)


def test_filters_and_what_is_left_out(daemon, connect, root, outside):
    write_tree(root, {".gitignore": "*.o\n", "shared": "1\n"})
    write_tree(outside, {"theirs": "secret\n"})
    ann, bob = connect(root, "--agent", "ann", "--write-root", outside), connect(root, "--agent", "bob")
    ann.ok("Rm", paths=[str(outside / "theirs")])
    ann.ok("Write", path=".env", content="secret\n")
    (root / ".env").write_text("the user's secret\n")
    run(ann, "echo 2 >> shared; echo built > a.o")
    last = bob.call("Write", path="bobs", content="b\n").facts["change"]
    (root / "shared").write_text("1\n2\nuser\n")
    everyone = bob.call("Changes", diff=True, all_agents=True)
    assert "secret" not in everyone.all and "built" not in everyone.all and "+2\n" in everyone.text
    assert all(name in everyone.remarks for name in ("`.env`", "theirs`", "`a.o`", "another agent to: `shared`"))
    assert "shared" not in bob.ok("Changes", diff=True)
    assert "shared" not in ann.ok("Changes", diff=True, all_agents=True, since=str(last))
    anns = daemon.cli("diff", "--agent", "ann", "--since", "1h", cwd=root).stdout
    assert "b/shared" in anns and "bobs" not in anns
    nothing = daemon.cli("diff", "--since", "2999-01-01", cwd=root)
    assert (nothing.returncode, nothing.stdout, nothing.stderr) == (
        0,
        "",
        f"stockade: There is no net change in {root}.\n",
    )
    assert daemon.cli("diff", "--since", "soon", cwd=root).returncode == 2
    assert bob.call("Changes", since="soon").status == "invalid"
