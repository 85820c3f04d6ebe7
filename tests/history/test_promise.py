"""Random programs, jobs, file tools and git tools, with too little room: Undo restores all that it had to keep."""

import inspect
import random

from tests.harness import git, make_repository
from tests.history.test_properties import KINDS, SEEDS, contents, operations, perform, some_path

LIMITS = "[limits]\nundo_bytes = 40000\nundo_change_bytes = 20000\ncheckpoint_bytes = 50000\n"
PROGRAM_KINDS = [kind for kind in KINDS if kind not in ("link", "fifo")]


def refs(root):
    asked = ("for-each-ref",), ("stash", "list", "--format=%H"), ("remote", "-v"), ("branch", "--show-current")
    return [git(root, *command) for command in asked]


def some_call(rng, top):
    path, other = (some_path(rng, top).replace("\udcff", "") for _ in range(2))
    name = rng.choice(["one", "two"])
    steps = operations(rng, top, rng.randint(1, 6), PROGRAM_KINDS)
    steps = [(kind, path, other, data * 4 if len(data) > 4 else data, mode) for kind, path, other, data, mode in steps]
    program = {"code": f"{inspect.getsource(perform)}\nperform({steps!a})"}
    return rng.choice(
        [
            *[("PythonRun", program)] * 5,
            *[("PythonRun", {**program, "background": True})] * 2,
            ("Write", {"path": path, "content": rng.randbytes(rng.choice([2, 6000])).hex(), "mode": "overwrite"}),
            ("Rm", {"paths": [path], "recursive": True}),
            ("Mv", {"source": path, "destination": other, "overwrite": True}),
            ("GitCommit", {"message": "Work", "paths": [str(top)], "all": False}),
            ("GitCommit", {"message": "Work", "all": True, "allow_empty": True}),
            ("GitStash", {"untracked": True}),
            ("GitStash", {"action": rng.choice(["drop", "pop"])}),
            ("GitBranch", {"name": name, "action": rng.choice(["create", "delete"]), "force": True}),
            ("GitSwitch", {"branch": name, "create": rng.random() < 0.5}),
            ("GitTag", {"name": name, "delete": rng.random() < 0.5}),
            ("GitReset", {"ref": "HEAD~1", "mode": "hard"}),
            ("GitClean", {"ignored": True}),
            (
                "GitRemote",
                {"name": name, "action": rng.choice(["add", "set_url"]), "url": f"https://{rng.random()}.invalid"},
            ),
        ]
    )


def test_what_undo_cannot_restore_was_disposable_or_approved(own_daemon, tmp_path):
    own_daemon.configure(LIMITS)
    seen = set()
    for seed in SEEDS[: max(len(SEEDS) // 2, 1)]:
        rng = random.Random(seed)
        root = make_repository(tmp_path / str(seed), {".gitignore": "*.o\n", "top/a": "a"})
        top, agent = root / "top", own_daemon.connect(root, "--hands-free", approve=None)
        for _ in range(4):
            perform(operations(rng, top, 10, PROGRAM_KINDS))
        for number in range(6):
            (top / f"large{number}").write_bytes(rng.randbytes(12_000))
        outputs = set()  # what commands made and git ignores
        for turn in range(40):
            top.mkdir(exist_ok=True)
            before, (tool, arguments), is_approved = (
                (contents(top), refs(root)),
                some_call(rng, top),
                rng.random() < 0.1,
            )
            result = agent.call(tool, **arguments, no_undo=is_approved)
            if result.status == "approval_required":
                own_daemon.cli("approve", result.facts["approval"], check=True)
                result = agent.call(tool, **arguments, no_undo=is_approved)
            while result.status == "running":
                result = agent.call("JobWait", job=result.facts["job"])
            assert "bug in Stockade" not in result.all, result
            after = contents(top), refs(root)
            if not tool.startswith(("Write", "Rm", "Mv")):
                outputs |= {name for name in after[0] if ".o" in name and after[0][name] != before[0].get(name)}
            elif tool == "Mv":
                outputs |= (
                    after[0].keys() - before[0].keys() if outputs & (before[0].keys() - after[0].keys()) else set()
                )
            if after == before:
                continue
            undone = agent.call("Undo")
            if undone.status != "ok":
                assert (contents(top), refs(root)) == after, (seed, turn, undone)
                seen.add(undone.status)
                undone = agent.call("Undo", force=True)
            assert undone.status == "ok" and refs(root) == before[1], (seed, turn, tool, result, undone)
            now = contents(top)
            if differing := {name for name in {*now, *before[0]} if now.get(name) != before[0].get(name)}:
                assert undone.facts.get("incomplete"), (seed, turn, tool, result, undone, differing)
                assert is_approved or differing <= outputs, (seed, turn, tool, result, undone, differing)
                seen.add("approved" if is_approved else "disposable")
            elif rng.random() < 0.7:
                agent.call("Undo", change=undone.facts["change"], force=True)
        agent.close()
    assert {"conflict", "approved"} <= seen
