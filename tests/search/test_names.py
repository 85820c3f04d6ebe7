import os
import time

import pytest

FILES = {
    ".gitignore": "dist/\n",
    "setup.py": "",
    "src/a.py": "x" * 5000,
    "src/deep/b.py": "",
    "app/[id]/$slug (copy).tsx": "",
    "dist/c.py": "",
    "node_modules/pkg/d.py": "",
    ".venv/e.py": "",
    ".git/f.py": "",
}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"pattern": "*.py"}, ["setup.py", "src/a.py", "src/deep/b.py"]),
        ({"pattern": "./*.py"}, ["setup.py"]),
        ({"pattern": "src/*.py"}, ["src/a.py"]),
        ({"pattern": "**/b.{py,js}", "path": "src"}, ["src/deep/b.py"]),
        ({"pattern": "src/*/"}, ["src/deep/"]),
        ({"pattern": "app/[id]/*.tsx"}, ["app/[id]/$slug (copy).tsx"]),
        ({"pattern": "node_modules/**/*.py"}, ["node_modules/pkg/d.py"]),
        ({"pattern": "[c-f].py", "ignored": True}, [".venv/e.py", "dist/c.py", "node_modules/pkg/d.py"]),
        ({"pattern": "*.rs"}, []),
    ],
)
def test_glob(desk, arguments, expected):
    desk.write(FILES)
    assert desk.lines("Glob", **arguments) == expected


def test_glob_says_when_it_stopped(desk):
    desk.write(FILES)
    result = desk.call("Glob", pattern="*.py", limit=2)
    assert len(result.text.splitlines()) == 2 and result.facts["truncated"]
    assert not desk.call("Glob", pattern="*.py", limit=3).facts["truncated"]


def test_nothing_outside_is_listed(desk):
    desk.write({"secret.txt": ""})
    (desk.folder / "out").symlink_to(desk.outside)
    assert desk.lines("Glob", pattern="**/secret.txt") == ["secret.txt"]
    assert desk.lines("Glob", pattern="out/*") == []
    for pattern in ("../../proj-old/*", f"{desk.outside}/*", "{..,x}/*"):
        assert desk.call("Glob", pattern=pattern).status == "denied"
    assert desk.call("Find", path="out").status == "denied"


def test_find(desk):
    desk.write(FILES)
    (desk.folder / "link").symlink_to("src/a.py")
    os.utime(desk.folder / "setup.py", (0, time.time() - 3 * 86_400))

    def find(**arguments):
        return [line.split("\t")[0] for line in desk.lines("Find", **arguments)]

    assert find(min_size="4k") == ["src/a.py"]
    assert desk.ok("Find", min_size=5000).startswith("src/a.py\t4.9 KiB\t2")
    assert find(name="*.py", max_size="1KiB") == ["setup.py", "src/deep/b.py"]
    assert find(older_than="2d") == ["setup.py"]
    assert find(name="*.py", newer_than="1h") == ["src/a.py", "src/deep/b.py"]
    assert find(type="link") == ["link"]
    assert find(type="folder", depth=1) == ["app/", "src/"]
    assert desk.call("Find", newer_than="yesterday").status == "invalid"
    assert desk.call("Find", path="setup.py").status == "failed"
