"""`stockade shell`."""

import os
import subprocess
import termios

from broker.client.escapes import DrawingOnly
from tests.harness import PATIENCE, eventually, write_tree
from tests.network.servers import free_port
from tests.steering.support import OnTerminal, calls_of, done, is_frozen, start

SH = ("--allow-command", "sh")


def test_it_sees_what_the_agent_sees(daemon, connect, root, outside):
    write_tree(root, {".env": "API_KEY=made-up-7f3a9c1e5b2d\n", "sub/page": "served"})
    write_tree(outside, {"manual": "shown\n"})
    (hidden := root.parent / "hidden").write_text("unseen")
    agent, port = connect(root, "--agent", "host", "--read-root", outside, *SH, env={"ITS_OWN": "set"}), free_port()
    agent.ok("Exec", command="sh", args=["-c", "echo home >~/note; echo tmp >/tmp/note"])
    job = agent.call("PythonRun", module="http.server", args=[str(port)], background=True).facts["job"]
    assert agent.call("JobWait", job=job, pattern="Serving").facts["matched"]
    look = f"pwd; cat ~/note /tmp/note ../.env {outside}/manual {hidden} 2>&1; echo $ITS_OWN"
    look += f"; curl -s localhost:{port}/sub/page"
    seen = done(daemon, "shell", "--", "sh", "-c", look, cwd=root / "sub", input="")
    assert seen == agent.ok("Exec", command="sh", args=["-c", look], cwd="sub")
    assert all(word in seen for word in ("home", "tmp", "placeholder", "shown", "set", "served"))
    assert "unseen" not in seen and "made-up" not in seen
    done(daemon, "call", "Ls", "--agent", "host", cwd=root)
    assert done(daemon, "shell", "--root", root, "printenv", "ITS_OWN", input="") == "set\n"


def test_streams_and_status_are_the_commands(daemon, connect, root):
    connect(root, "--agent", "piper")
    data, shell = os.urandom(3_000_000), ("shell", "--agent", "piper")
    ended = daemon.cli(*shell, "sh", "-c", "cat; echo apart >&2; exit 42", input=data, text=False)
    assert (ended.returncode, ended.stdout == data, ended.stderr) == (42, True, b"apart\n")
    assert daemon.cli(*shell, input="kill -9 $$").returncode == 137
    missing = daemon.cli(*shell, "no-such-program", input="")
    assert missing.returncode == 127 and "no-such-program" in missing.stderr
    cut = subprocess.run(
        ["sh", "-c", '"$@" yes | head -1', "sh", daemon.command, *shell],
        env=daemon.env, input=b"", capture_output=True, timeout=PATIENCE,
    )  # fmt: skip
    assert cut.stdout == b"y\n"
    mistyped = daemon.cli("shell", "--agent", "pipre", "true", cwd=root)
    assert mistyped.returncode == 2 and "pipre" in mistyped.stderr
    connect(root, "--agent", "second")
    assert "--agent" in daemon.cli("shell", "true", cwd=root).stderr


def test_what_the_user_changes_is_the_users(daemon, connect, root):
    agent = connect(root, "--agent", "absent-minded")
    agent.ok("Write", path="its", content="x")
    done(daemon, "stop", "--agent", "absent-minded")
    done(daemon, "shell", "sh", "-c", "echo mine >mine", cwd=root, input="")
    done(daemon, "resume", "--agent", "absent-minded")
    assert "(user)" in done(daemon, "undo", "--list", cwd=root).splitlines()[0]
    assert "mine" not in done(daemon, "diff", "--agent", "absent-minded", cwd=root)
    assert "echo mine" in done(daemon, "log", "--agent", "(user)")
    agent.ok("Undo")
    assert os.listdir(root) == ["mine"]
    done(daemon, "undo", cwd=root)
    assert os.listdir(root) == []


def test_a_paused_job_has_no_share_in_it(daemon, connect, root):
    agent = connect(root, "--agent", "sharing", *SH)
    job = start(agent, "echo its >its; echo up; read word; echo more >more")
    agent.call("JobWait", job=job, pattern="up")
    done(daemon, "pause", "--agent", "sharing")
    eventually(lambda: is_frozen(daemon, "sharing"))
    done(daemon, "shell", "sh", "-c", "echo mine >mine", cwd=root, input="")
    done(daemon, "resume", "--agent", "sharing")
    agent.ok("JobInput", job=job, text="\n")
    agent.ok("JobWait", job=job)
    its = done(daemon, "diff", "--agent", "sharing", cwd=root)
    assert "+its" in its and "+more" in its and "mine" not in its


def test_a_reviewers_shell_cannot_write_and_no_agent_can_open_one(daemon, connect, root):
    connect(root, "--agent", "only-reads", "--levels", "readonly")
    writer = connect(root, "--agent", "would-like-one", *SH)
    assert daemon.cli("shell", "--agent", "only-reads", "touch", "a", input="").returncode == 1
    done(daemon, "shell", "--agent", "would-like-one", "touch", "a", input="")
    assert writer.call("Exec", command="true", shell_of="only-reads").status == "invalid"
    assert daemon.cli("call", "Ls", "--agent", "(user)", cwd=root).returncode == 2


def test_a_real_terminal(daemon, connect, root):
    agent = connect(root, "--agent", "visited", *SH)
    agent.ok("Exec", command="sh", args=["-c", "echo 'touch planted' >~/.bashrc"])
    agent.ok("Exec", command="sh", args=["-c", """echo '"x": "; touch planted; "' >~/.inputrc"""])
    with OnTerminal(daemon, "shell", cwd=root) as terminal:
        terminal.expect("[visited] $")
        terminal.type("echo $(tty) $(stty size)\r")
        terminal.expect("/dev/pts/0 30 100")
        until_resized = 'until test "$(stty size)" = "40 132"; do sleep .05; done'
        terminal.type(f"sh -c 'echo $((1+1))nd; {until_resized}; echo $((1+2))rd; while :; do sleep .05; done'\r")
        terminal.expect("2nd")
        termios.tcsetwinsize(terminal.master, (40, 132))
        terminal.expect("3rd")
        terminal.type("\x03")
        terminal.expect("[visited] $")
        terminal.type("exit 9\r")
        assert terminal.process.wait(PATIENCE) == 9 and termios.tcgetattr(terminal.slave) == terminal.settings
    assert not (root / "planted").exists() and "stty" not in agent.ok("Exec", command="sh", args=["-c", "cat ~/.bash*"])


ORDERS = [
    "\x1b]52;c;?\x07",  # the clipboard
    "\x1b]0;title\x1b\\\x1b[21t",
    "\x1bP$qm\x1b\\",
    "\x1b_Gt=f;L2V0Yw==\x1b\\",
    "\x1b[5i\x05\x1b%@",
]
DRAWING = "\x1b[1;31mé\x1b[0m\x1b[?1049h\x1b(B\x1b7\x1b[2 q\x1b[6n\tend\x07"


def test_a_program_draws_on_the_users_terminal_and_gives_it_no_orders(daemon, root):
    (root / "said").write_text(said := f"[{DRAWING.join(ORDERS)}]")
    with OnTerminal(daemon, "shell", "cat", "said", cwd=root) as terminal:
        terminal.expect(f"[{DRAWING * (len(ORDERS) - 1)}]")
    with OnTerminal(daemon, "shell", "seq", "20000", cwd=root) as terminal:
        terminal.expect("\r\n20000\r\n")
    assert done(daemon, "shell", "cat", "said", cwd=root, input="") == said


def test_no_cut_and_no_disguise_gets_an_order_through():
    said, passed = DRAWING.join(ORDERS).encode(), DrawingOnly()
    assert b"".join(passed(bytes([byte])) for byte in said).decode() == DRAWING * (len(ORDERS) - 1)
    for head in (b"\x1b\0]", b"\x1b\x1b]0;\x07]", b"\x9d", "\x9d".encode(), b"\x1b[2\n1t", b"\x1b]" + b"0" * 9000):
        passed = DrawingOnly()
        assert not {"\x1b", "\x9d"} & set((passed(head) + passed(b"52;c;?\x07.")).decode())


def test_a_job_that_was_handed_its_terminal_does_not_keep_the_users(daemon, connect, root):
    keep = "import socket as s; u = s.socket(s.AF_UNIX, s.SOCK_DGRAM); u.bind('/tmp/u'); print('up', flush=True)"
    keep += "; s.recv_fds(u, 1, 3); print('kept', flush=True); input()"
    give = "import socket as s; u = s.socket(s.AF_UNIX, s.SOCK_DGRAM); u.connect('/tmp/u')"
    give += "; s.send_fds(u, [b'x'], [0, 1, 2]); print('given')"
    agent = connect(root, "--agent", "keeper")
    job = agent.call("PythonRun", code=keep, background=True).facts["job"]
    assert agent.call("JobWait", job=job, pattern="up").facts["matched"]
    with OnTerminal(daemon, "shell", "python3", "-c", give, cwd=root) as terminal:
        terminal.expect("given")
        assert terminal.process.wait(PATIENCE) == 0 and termios.tcgetattr(terminal.slave) == terminal.settings
    assert agent.call("JobWait", job=job, pattern="kept").status == "running"


def test_it_is_no_agent_but_its_home_is_not_cleaned_away(daemon, root):
    script = "echo kept >~/note; echo here; read _; cat ~/note"
    with OnTerminal(daemon, "shell", "sh", "-c", script, cwd=root) as terminal:
        terminal.expect("here")
        assert str(root) not in [agent["root"] for agent in daemon.status()["agents"]]
        assert "is in use" in daemon.cli("clean", "--root", root).stderr
        terminal.type("\r")
        terminal.expect("kept")


def test_it_ends_with_its_command(daemon, connect, root):
    connect(root, "--agent", "left")
    with OnTerminal(daemon, "shell", "sh", "-c", "trap '' HUP; touch made; echo here; sleep 600", cwd=root) as terminal:
        terminal.expect("here")
        assert any("touch made" in call["command"] for call in calls_of(daemon, "(user)"))
    eventually(lambda: not any("touch made" in call["command"] for call in calls_of(daemon, "(user)")))
    assert "made" in done(daemon, "undo", "--list", cwd=root)
