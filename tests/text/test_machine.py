import shutil
import time


def test_which(desk):
    desk.write({".venv/bin/own-tool": "#!/bin/sh\n"})
    (desk.folder / ".venv/bin/own-tool").chmod(0o755)
    own, sort, absent = desk.lines("Which", names=["own-tool", "sort", "no-such-tool"])
    assert own == f"own-tool: {desk.folder}/.venv/bin/own-tool"
    assert sort.endswith("/bin/sort") and absent == "no-such-tool: not found"
    assert desk.call("Which", names="/etc/passwd").status == "invalid"


def test_du(desk):
    desk.write({"node_modules/big": "x" * 3 * 2**20, "small": "x" * 2048})
    (desk.folder / "out").symlink_to(desk.outside)
    rows = [line.split() for line in desk.lines("Du", apparent=True)]
    assert rows[1:3] == [["3", "MiB", "node_modules"], ["2", "KiB", "small"]]
    assert desk.call("Du", limit=1).facts["truncated"]
    assert desk.call("Du", path="missing").status == "failed"
    assert desk.call("Du", path="out").status == "denied"


def test_df(desk):
    assert desk.call("Df").facts["total_bytes"] == shutil.disk_usage(desk.folder).total
    assert desk.call("Df", path="/").status == "denied"


def test_date(desk):
    before = int(time.time())
    assert before <= int(desk.ok("Date", format="%s")) <= time.time()
    assert desk.ok("Date", when="@0", timezone="Asia/Tokyo") == "1970-01-01T09:00:00+09:00\n"
    assert desk.ok("Date", format="--set=x") == "--set=x\n"
    for arguments in ({"timezone": "Mars/Olympus"}, {"timezone": "../../etc/passwd"}, {"when": "soonish"}):
        assert desk.call("Date", **arguments).status == "invalid"
