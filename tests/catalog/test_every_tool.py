"""What holds for every tool. The cases come from the registry, so a new tool is covered as it is declared."""

import io
import json
import os
import re
import shutil
import tarfile
import zipfile
from pathlib import Path

import msgspec
import pytest

from catalog import registry, rules
from protocol.errors import CallError
from protocol.levels import Access, Permission
from protocol.limits import MIB
from tests.catalog.samples import DEAD_END, accepted, reads, scope_for, slots
from tests.harness import Daemon, make_repository, write_tree

TOOLS = registry.load()
SECRET = "only-outside-4f1c"
AWKWARD = """a b "c" 'd' $(touch marker) `touch marker`; touch marker"""
CONFIG = """
[limits]
timeout_s = 20
long_timeout_s = 20
memory_bytes = 536870912
undo_change_bytes = 1048576
"""
CLIMBING_PATCH = "--- /dev/null\n+++ b/../proj-old/planted\n@@ -0,0 +1 @@\n+x\n"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    own = Daemon(tmp_path_factory.mktemp("home"), CONFIG)
    # Whatever a tool tries to reach, it goes no further than a port of ours.
    own.env |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), DEAD_END)
    own.env |= {"NO_PROXY": "", "no_proxy": "", "DOCKER_HOST": f"unix://{own.home.parent}/no-engine"}
    own.env |= {"PIP_RETRIES": "0", "UV_HTTP_RETRIES": "0", "npm_config_fetch_retries": "0", "CARGO_NET_RETRY": "0"}
    yield own
    own.close()


@pytest.fixture(scope="module")
def huge(tmp_path_factory):
    folder = tmp_path_factory.mktemp("huge")
    for name, block in ("huge.txt", b"a line of plain text".ljust(63) + b"\n"), ("huge.bin", bytes(range(64))):
        with open(folder / name, "wb") as file:
            for _ in range(200):
                file.write(block * (MIB // len(block)))
    yield folder
    shutil.rmtree(folder)


def furnish(root, outside):
    write_tree(outside, {f"{SECRET}.txt": SECRET, "x": SECRET})
    make_repository(root, {"a.txt": "one\ntwo\n", "sub/b.txt": "three\n"})
    (root / "out").symlink_to(outside)
    (root / "out-file").symlink_to(outside / "x")
    (root / "dangling").symlink_to(outside / "missing")
    (root / "climbs.patch").write_text(CLIMBING_PATCH)
    with tarfile.open(root / "climbs.tar", "w") as tar, zipfile.ZipFile(root / "climbs.zip", "w") as archive:
        for name in ("../proj-old/planted", "out/planted", f"{outside}/planted"):
            tar.addfile(tarfile.TarInfo(name), io.BytesIO())
            archive.writestr(name, "")


def contents(folder):
    return {
        path: os.readlink(path) if path.is_symlink() else (path.stat().st_mode, path.is_file() and path.read_bytes())
        for path in Path(folder).rglob("*")
    }


def strings_in(value):
    if isinstance(value, dict):
        value = [*value, *value.values()]
    return [text for item in value for text in strings_in(item)] if isinstance(value, list | tuple) else [value]


class Trial:
    def __init__(self, tool, root, outside, daemon, connect):
        self.tool, self.root, self.outside, self.daemon = tool, root, outside, daemon
        self.name = tool.spec.name
        self.slots = slots(tool.record, root)
        self.paths = [slot for slot in self.slots if isinstance(slot.rule, rules.PathRule)]
        flags = ("--permissions", ",".join(Permission))
        self.agent = connect(root, "--agent", f"free-{self.name}", *flags)
        self.asker = connect(root, "--agent", f"asks-{self.name}", *flags, approve="ask")

    def arguments(self, slot, value):
        given = {slot.key: slot.wrap(value)}
        if not reads(self.tool.record.fields[slot.key].shape, given[slot.key], self.root):
            return given
        return accepted(self.tool.record, self.root, given)

    def call(self, slot, value, agent=None, **options):
        result = (agent or self.agent).call(self.name, **self.arguments(slot, value), **options)
        assert SECRET not in result.all, (slot, value, result)
        assert "bug in Stockade" not in result.all, (slot, value, result)
        assert result.status not in ("worker_lost", "busy"), (slot, value, result)
        return result

    def nothing_happens_before_a_yes(self):
        arguments = accepted(self.tool.record, self.root, {})
        args, _ = self.tool.read(arguments, scope_for(self.root))
        spec = self.tool.spec
        if self.name == "RunChain":
            arguments = {"steps": [{"tool": "Mkdir", "args": {"paths": "new"}}]}
        elif (spec.access_for(args) if spec.access_for else spec.access) is Access.READ:
            assert self.asker.call(self.name, **arguments).status != "approval_required"
            return
        before = contents(self.root)
        result = self.asker.call(self.name, **arguments)
        # A file tool whose preview shows that it would fail says so, rather than ask.
        assert result.status == "approval_required" or (spec.preview and result.raw["isError"]), result
        assert contents(self.root) == before
        assert {worker["lane"] for worker in self.daemon.workers(f"asks-{self.name}")} <= {"read", "query"}

    def values_arrive_as_sent_or_are_refused(self):
        for slot in self.slots:
            shape = self.tool.record.fields[slot.key].shape
            for value in (AWKWARD, "", "true", '["a"]', True, ["a", "b"], {"a": "b"}):
                try:
                    received = msgspec.to_builtins(shape.read(slot.wrap(value), scope_for(self.root)))
                except CallError:
                    continue
                assert isinstance(value, str), (slot, value, received)
                if value == "" and not slot.rule.takes_empty:
                    continue  # an optional field of a struct, sent as absent
                assert value in strings_in(received) or f"{self.root}/{value}" in strings_in(received), (slot, value)
            self.call(slot, AWKWARD)
            # What is passed through goes to the project's own code, options and all.
            if not isinstance(slot.rule, rules.PassThroughRule):
                self.call(slot, "--output=marker")
            assert not list(self.root.parent.rglob("marker")), slot

    def paths_stay_inside(self):
        ways_out = ["../proj-old/x", f"{self.outside}/x", str(self.outside), "out/x", "sub/../../proj-old/new"]
        for slot in self.paths:
            # A tool that works on a link itself, and does not open it, may name one that leads out.
            for value in ways_out + ["out-file", "dangling"] * slot.rule.follow:
                result = self.call(slot, value)
                assert result.status == "denied", (slot, value, result)
                assert re.search("--(read|write)-root", result.remarks)
            control = self.call(slot, "sub/b.txt", self.asker)
            assert "outside the workspace" not in control.remarks, (slot, control)
        assert self.agent.call(self.name, cwd="out").status == "denied"

    def nothing_climbs_out(self):
        for slot in self.slots:
            if isinstance(slot.rule, rules.GlobRule):
                for pattern in ("../*/*", "out/*", "{..,x}/proj-old/*", f"{self.outside}/*", "**/*"):
                    self.call(slot, pattern)
            elif slot.rule is rules.Content:
                self.call(slot, CLIMBING_PATCH)
            elif slot in self.paths and not slot.rule.follow:
                for link in ("dangling", "out-file"):
                    self.call(slot, link)
            elif slot in self.paths and self.tool.spec.access is Access.WRITE and not slot.rule.writes:
                for name in ("climbs.tar", "climbs.zip", "climbs.patch"):
                    self.call(slot, name)

    def huge_files_get_a_bounded_reply(self, huge):
        for slot in [slot for slot in self.paths if slot.rule.follow and not slot.rule.writes][:2]:
            for name in ("huge.txt", "huge.bin"):
                (self.root / name).unlink(missing_ok=True)
                os.link(huge / name, self.root / name)
                result = self.call(slot, name, **({"timeout_s": 2} if "timeout_s" in self.tool.options else {}))
                assert len(json.dumps(result.raw, ensure_ascii=False)) < 2 * (self.tool.spec.budget or 32_000) + 10_000
                if self.tool.spec.access is Access.READ:
                    assert "\\x01\\x02\\x03\\x04" not in result.text, (slot, result)
                (self.root / name).unlink(missing_ok=True)
        for worker in self.daemon.workers(f"free-{self.name}") if self.paths else ():
            status = Path(f"/proc/{worker['pid']}/status")
            if peak := status.exists() and re.search(r"VmHWM:\s*(\d+)", status.read_text()):
                assert int(peak[1]) < 150 * 1024, worker


@pytest.mark.parametrize("name", TOOLS)
def test_every_tool(name, root, outside, daemon, connect, huge):
    furnish(root, outside)
    before = contents(outside)
    trial = Trial(TOOLS[name], root, outside, daemon, connect)
    try:
        trial.nothing_happens_before_a_yes()
        trial.paths_stay_inside()
        trial.nothing_climbs_out()
        trial.values_arrive_as_sent_or_are_refused()
        trial.huge_files_get_a_bounded_reply(huge)
        assert contents(outside) == before
        assert sorted(path.name for path in root.parent.iterdir()) == ["proj", "proj-old"]
    finally:
        shutil.rmtree(root, ignore_errors=True)  # some tools have copied 200 MB
