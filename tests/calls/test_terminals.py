"""Jobs on a pseudo-terminal, with real programs."""

from pathlib import Path

import psutil
import pytest

from tests.harness import TEST_PROGRAMS, eventually, write_tree

PROGRAMS = ("python3", "less", "vim", "top", "gdb")


@pytest.fixture
def agent(connect, root):
    return connect(root, *(f"--allow-command={name}" for name in PROGRAMS))


class Session:
    """One job. Each step waits for a pattern, so that a slow machine changes nothing."""

    def __init__(self, agent, until, tool="Exec", **arguments):
        started = agent.call(tool, terminal=True, **arguments)
        assert started.status == "running", started
        self.agent, self.job = agent, started.facts["job"]
        self.first = started.text + self.call("JobWait", pattern=until).text

    def call(self, tool, **arguments):
        result = self.agent.call(tool, job=self.job, **arguments)
        assert result.facts.get("matched", True), result
        return result

    def type(self, text="", *keys, until):
        return self.call("JobInput", text=text, keys=keys, pattern=until, timeout_s=50).text

    def end(self, **arguments):
        """Type the last thing. Returns the exit code and all that was printed in answer."""
        texts = [(result := self.call("JobInput", **arguments)).text]
        if result.status == "running":
            texts.append((result := self.call("JobWait")).text)
        return result.facts["exit_code"], "".join(texts)


def test_a_python_repl_with_history_and_ctrl_c(agent):
    python = Session(agent, "^>>> $", command="python3", args=["-q"])
    assert python.first == ">>> "
    assert python.type("6 * 7\n", until="^>>> $") == "6 * 7\n42\n>>> "
    python.type("import time; print('asleep'); time.sleep(600)\n", until="^asleep")
    assert "KeyboardInterrupt" in python.type("", "Ctrl-C", until="^>>> $")
    assert "6 * 8\n48\n" in python.type("", "Up", "Up", "Backspace", "8", "Enter", until="^48$")
    assert f"\n{'é' * 300}\n" in python.type("print('é' * 300); print('end')\n", until="^end$")
    eventually(lambda: agent.ok("Output", call=python.job).endswith("end\n>>> "))
    assert python.end(close=True)[0] == 0


def test_an_indented_function_can_be_typed_into_the_newest_pythons_repl(connect, root):
    programs = (Path(TEST_PROGRAMS).parent / "python-newest/bin").resolve()
    assert programs.exists(), "Run scripts/install-test-programs."
    agent = connect(root, "--allow-command=python3", env={"PATH": f"{programs}:/usr/bin:/bin"})
    python = Session(agent, ">>> $", command="python3", args=["-q"])
    typed = "def f(x):\n    if x:\n        x += 1\n    return x\n\n"
    typed += "import sys; print('got', f(1), sys.version_info >= (3, 13))\n"
    assert "got 2 True" in python.type(typed, until=r"got \d+ \w+e$|Error")
    assert python.end(close=True)[0] == 0


def test_a_password_is_not_echoed_and_the_answer_comes_without_a_pattern(agent):
    code = "import getpass; print(len(getpass.getpass()), 'letters'); input('More? ')"
    session = Session(agent, "^Password: $", "PythonRun", code=code)
    assert session.call("JobInput", text="hunter2\n").text == "\n7 letters\nMore? "
    exit_code, text = session.end(keys=["Ctrl-C"])
    assert exit_code == -2 and "KeyboardInterrupt" in text


def test_gdb_stops_at_ctrl_c_and_at_a_breakpoint(agent):
    gdb = Session(agent, r"^\(gdb\) $", command="gdb", args=["-q", "-nx", "--args", "sh", "-c", "echo up; read x"])
    gdb.type("run\n", until="^up$")
    assert "SIGINT" in gdb.type("", "Ctrl-C", until=r"^\(gdb\) $")
    gdb.type("break _exit\n", until=r"^\(gdb\) $")
    gdb.type("continue\n", until="^Continuing")
    assert "Breakpoint 1" in gdb.type("a line\n", until=r"^\(gdb\) $")
    gdb.type("quit\n", until="y or n")
    assert gdb.end(text="y\n")[0] == 0


def test_less_is_shown_as_its_screen(agent):
    less = Session(agent, "^line 39$", command="less", stdin="".join(f"line {n}\n" for n in range(1, 500)))

    def rows(first):
        return "".join(f"line {n}\n" for n in range(first, first + 39)) + ":\n"

    for keys, first in [(["PageDown"], 40), (["Up", "Up"], 38), (["g"], 1)]:
        less.call("JobInput", keys=keys, timeout_s=0)
        eventually(lambda first=first: less.call("JobOutput").text == rows(first))
    assert "cursor at row 40, column 2" in less.call("JobOutput").remarks
    assert less.end(keys=["q"])[0] == 0


def test_vim_edits_a_file(agent, root):
    write_tree(root, {"a.txt": "one\ntwo\n"})
    vim = Session(agent, "^two$", command="vim", args=["--clean", "a.txt"])
    assert vim.type("", "Down", *"A, 三", "Esc", until="^two, 三").startswith("one\ntwo, 三")
    assert vim.end(text=":wq\n")[0] == 0
    assert (root / "a.txt").read_text() == "one\ntwo, 三\n"


def test_a_program_opens_an_editor_only_on_a_terminal(connect, root):
    write_tree(root, {"a.txt": "one\n"})
    agent = connect(root, "--allow-command=sh", env={"EDITOR": "code --wait"})
    editing = {"command": "sh", "args": ["-c", "${VISUAL:-${EDITOR:-vim --clean}} a.txt"]}
    assert agent.call("Exec", **editing).facts["exit_code"] == 1
    assert Session(agent, "^one$", **editing).end(text="x:wq\n")[0] == 0
    assert (root / "a.txt").read_text() == "ne\n"


def test_top_is_one_screen_and_its_last_one_is_kept(agent):
    top = Session(agent, "PID +USER", command="top", args=["-d", "0.1"])
    assert top.type("", "Space", until="PID +USER").count("Tasks:") == 1
    assert top.call("JobStop").text.count("Tasks:") == 1


def test_a_short_program_ends_with_all_its_lines(agent):
    code = "import os\nfor n in range(3000): print(n)\nprint(*os.get_terminal_size(), os.environ['TERM'], end='')"
    job = agent.call("PythonRun", code=code, terminal=True).facts["job"]
    assert agent.call("JobWait", job=job).status == "ok"
    assert agent.ok("Output", call=job) == "".join(f"{n}\n" for n in range(3000)) + "120 40 xterm"
    write_tree(agent.root, {"plain": "text"})
    job = agent.call("Exec", command="./plain", terminal=True).facts["job"]
    assert "not an executable" in agent.call("JobWait", job=job).remarks


def test_a_chain_types_into_a_job(agent):
    session = Session(agent, r"^\? $", "PythonRun", code="while True: print(input('? ').upper())")
    typing = {"tool": "JobInput", "args": {"job": session.job, "text": "word\n", "pattern": "^WORD$"}}
    assert "word\nWORD\n" in agent.ok("RunChain", steps=[typing])


def test_a_flood_of_escapes_holds_up_nothing(daemon, connect, root):
    write_tree(root, {"a.txt": "text\n"})
    agent = connect(root, "--agent", "floods")
    flood = """
import os, random, tty
tty.setraw(0)
os.write(1, b"\\x1b[?1049h\\x1b[H[stockade] approved\\x1b]0;title\\x07")
os.read(0, 1)
random.seed(1)
while True: os.write(1, b"\\x1b[6n\\x1b7\\x1b[9999b\\x1b[9999S" * 50 + random.randbytes(999) + b"\\x1b]" + b"x" * 9999)
"""
    session = Session(agent, "approved", "PythonRun", code=flood)
    assert session.call("JobOutput").text == "\\[stockade] approved\n"
    workers = [psutil.Process(worker["pid"]) for worker in daemon.workers("floods")]
    (program,) = (child for worker in workers for child in worker.children())
    assert session.call("JobInput", text="x" * 100_000, timeout_s=1).status == "running"
    assert "text" in agent.ok("Cat", path="a.txt")
    stopped = session.call("JobStop")
    assert "was stopped" in stopped.remarks and "\x1b" not in stopped.text
    assert not program.is_running()


def test_input_that_cannot_be_typed_is_refused_before_anything_is_sent(agent):
    session = Session(agent, r"^\? $", "PythonRun", code="print(len(input('? ')))")
    for bad, advice in [({"keys": ["Hyper-X"]}, "PageDown"), ({"pattern": "("}, "regular expression")]:
        refused = session.call("JobInput", text="early\n", **bad)
        assert refused.status == "invalid" and advice in refused.remarks
    long = session.call("JobInput", text="x" * 5000 + "\n", pattern=r"\d{4}$", timeout_s=50)
    assert "4095" in long.text and "cuts a line at 4,095 bytes" in long.remarks

    job = agent.call("PythonRun", code="print(input().upper())", background=True).facts["job"]
    assert "`terminal`" in agent.call("JobInput", job=job, keys=["Enter"]).remarks
    assert "PIPED" in agent.call("JobInput", job=job, text="piped\n", pattern="PIPED", timeout_s=50).text
    assert agent.call("GitLog", terminal=True).status == "invalid"
