"""Random programs and file tools on random trees. Undoing them all gives the tree back, byte for byte."""

import inspect
import os
import random

from tests.files.places import picture
from tests.harness import PATIENCE, eventually

NAMES = ["a", "b", "c.o", "sp ace", "é\n"]
KINDS = ["write", "write", "append", "replace", "remove", "rename", "mkdir", "symlink", "link", "chmod", "fifo"]


def perform(operations):
    """Runs both as the agent's program and on the host. An operation that does not fit the tree is passed over."""
    import contextlib
    import os
    import shutil
    from pathlib import Path

    for kind, path, other, data, mode in operations:
        with contextlib.suppress(OSError):
            if os.path.realpath(os.path.dirname(path)) != os.path.abspath(os.path.dirname(path)):
                continue
            if kind in ("write", "append") and (os.path.isfile(path) or not os.path.lexists(path)):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(path, kind[0] + "b") as file:
                    file.write(data)
            elif kind == "replace":
                Path(f"{path}~").write_bytes(data)
                os.replace(f"{path}~", path)
            elif kind == "remove":
                shutil.rmtree(path) if os.path.isdir(path) and not os.path.islink(path) else os.unlink(path)
            elif kind == "rename":
                os.rename(path, other)
            elif kind == "mkdir":
                os.makedirs(path)
            elif kind == "symlink":
                os.symlink(os.path.basename(other), path)
            elif kind == "link" and os.path.isfile(path) and not os.path.islink(path):
                os.link(path, other)
            elif kind == "chmod":
                os.chmod(path, mode)
            elif kind == "fifo":
                os.mkfifo(path)


def some_path(rng, top):
    existing = sorted(picture(top))
    if existing and rng.random() < 0.6:
        return f"{top}/{rng.choice(existing)}"
    return "/".join([str(top), *rng.choices(NAMES, k=rng.randint(1, 3))])


def operations(rng, top, count, kinds=KINDS):
    def one():
        path = some_path(rng, top) + "\udcff" * (rng.random() < 0.05)
        data = rng.randbytes(rng.choice([0, 4, 4, 3000]))
        return rng.choice(kinds), path, some_path(rng, top), data, rng.choice([0o700, 0o755, 0o775])

    return [one() for _ in range(count)]


def act(rng, agent, top, kinds=KINDS):
    """A program or a file tool. Returns the number of its change, if it made one."""
    if rng.random() < 0.65:
        program = f"{inspect.getsource(perform)}\nperform({operations(rng, top, rng.randint(1, 8), kinds)!a})"
        result = agent.call("PythonRun", code=program)
        assert result.status == "ok", result
    else:
        path, other = (some_path(rng, top).replace("\udcff", "") for _ in range(2))
        tool, arguments = rng.choice(
            [
                ("Write", {"path": path, "content": str(rng.random()), "mode": "overwrite"}),
                ("Rm", {"paths": [path], "recursive": True}),
                ("Mv", {"source": path, "destination": other}),
                ("Mkdir", {"paths": [path]}),
                ("Chmod", {"paths": [path], "mode": "750"}),
            ]
        )
        result = agent.call(tool, **arguments)
        assert "bug in Stockade" not in result.all and "nknown argument" not in result.all, result
    return result.facts.get("change")


def contents(top):
    """A picture without the hard links, for comparing one path at a time."""
    return {name: entry[:2] for name, entry in picture(top).items()}


def random_tree(rng, root, seed, kinds=KINDS):
    (root / ".gitignore").write_text("*.o\n")
    (top := root / str(seed)).mkdir()
    for _ in range(4):
        perform(operations(rng, top, 10, kinds))
    return top


SEEDS = range(int(os.environ.get("STOCKADE_TEST_SEEDS", 6)))


def test_undoing_everything_gives_the_tree_back_and_redoing_it_the_result(agent, root):
    for seed in SEEDS:
        rng = random.Random(seed)
        top = random_tree(rng, root, seed)
        pictures = [picture(top)]
        for _ in range(8):
            if act(rng, agent, top):
                pictures.append(picture(top))
            assert picture(top) == pictures[-1], seed
        undos = []
        for earlier in reversed(pictures[:-1]):
            undos.append(undone := agent.call("Undo"))
            assert undone.status == "ok" and picture(top) == earlier, (seed, undone)
        for undone, later in zip(reversed(undos), pictures[1:], strict=True):
            redone = agent.call("Undo", change=undone.facts["change"])
            assert redone.status == "ok" and picture(top) == later, (seed, redone)


def test_with_two_agents_and_a_user_an_undo_touches_only_what_its_change_left(connect, root):
    agents = [connect(root, "--agent", name) for name in ("ann", "bob")]
    kinds = [kind for kind in KINDS if kind != "link"]
    outcomes = set()
    for seed in SEEDS:
        rng = random.Random(seed)
        top = random_tree(rng, root, seed, kinds)
        made = []
        for _ in range(10):
            before, agent = contents(top), rng.choice([*agents, None])
            if agent is None:
                perform(operations(rng, top, 2, kinds))
            elif number := act(rng, agent, top, kinds):
                made.append((agent, number, before, contents(top)))
        rng.shuffle(made)
        for agent, number, before, after in made:
            present = contents(top)
            result = agent.call("Undo", change=number)
            outcomes.add(result.status)
            now = contents(top)
            if result.status != "ok":
                assert result.status == "conflict" and now == present, (seed, result)
                if (forced := agent.call("Undo", change=number, force=True)).status == "ok":
                    agent.ok("Undo", change=forced.facts["change"])
                assert contents(top) == present, (seed, forced)
            elif "\nmove " not in result.text:  # a folder is moved back with whatever it now holds
                for name in {*present, *now}:
                    old, left, found, restored = (state.get(name) for state in (before, after, present, now))
                    if not any(entry and entry[0][0] == "d" for entry in (old, left, found, restored)):
                        # A mode is set back whatever the content, which then stays.
                        wanted = (old[0], found[1]) if old and left and found and old[1] == left[1] else old
                        assert restored == (found if old == left else wanted), (seed, name, result)
                        assert restored == found or found == left or old[1] == left[1], (seed, name, result)
    assert outcomes == {"ok", "conflict"}


class Puppet:
    """A command that performs operations when it is told to, until it is told none."""

    def __init__(self, agent, signals):
        self._order = signals / str(len(list(signals.iterdir())))
        self._order.with_suffix(".taken").touch()
        program = (
            f"{inspect.getsource(perform)}\nimport os, time\nwhile True:\n"
            f"    while not os.path.exists(order := {str(self._order)!r}): time.sleep(0.005)\n"
            "    perform(told := eval(open(order).read()))\n    os.unlink(order)\n"
            "    if told is END: break"
        )
        self._call = agent.start("PythonRun", code=f"END = ()\n{program}")
        self.tell([])

    def tell(self, operations):
        self._order.with_suffix(".new").write_text(ascii(operations))
        self._order.with_suffix(".new").rename(self._order)
        eventually(lambda: not self._order.exists())

    def end(self):
        self.tell(())
        assert self._call.result(PATIENCE).status == "ok"


def test_commands_and_file_tools_that_overlap_are_rewound_without_force(connect, tmp_path):
    kinds = [kind for kind in KINDS if kind != "link"]
    for seed in SEEDS[: max(len(SEEDS) // 2, 1)]:
        rng = random.Random(seed)
        (signals := tmp_path / f"root{seed}/.tox").mkdir(parents=True)
        top = random_tree(rng, signals.parent, seed, kinds)
        agent, start, puppets = connect(signals.parent), contents(top), []
        for _ in range(14):
            if not puppets or (len(puppets) < 2 and rng.random() < 0.3):
                puppets.append(Puppet(agent, signals))
            if (choice := rng.random()) < 0.5:
                rng.choice(puppets).tell(operations(rng, top, 3, kinds))
            elif choice < 0.85:
                act(rng, agent, top, kinds)
            else:
                puppets.pop(rng.randrange(len(puppets))).end()
        for puppet in puppets:
            puppet.end()
        rewound = agent.call("Undo", since="1")
        assert contents(top) == start, (seed, rewound, agent.ok("Changes"))
        agent.close()
