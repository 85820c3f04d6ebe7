"""Ls, Tree, Cp, Mv, Rm, Ln, Mkdir, Touch and Chmod."""

import os
import random
import unicodedata

import pytest

from tests.files.places import Place, picture
from tests.harness import git, make_repository


def mode(path):
    return path.stat().st_mode & 0o7777


def test_listings_skip_ignored_folders_unless_asked(here, outside):
    here.add(dict.fromkeys(["src/a.py", "node_modules/m/i.js", ".venv/x", "env3/pyvenv.cfg", "out/o", "a\nb"], ""))
    here.add({".gitignore": "out/\n*.js\n"})
    (outside / "secret").touch()
    (here / "link").symlink_to(outside)
    result = here.ok("Ls", depth=5)
    assert result.text == f".gitignore\na\\x0ab\nlink -> {outside}\nsrc/\nsrc/a.py\n"
    assert ".venv/, env3/, node_modules/, out/" in result.remarks
    assert here.ok("Tree").text.endswith("src/\n  a.py\n")
    assert here.ok("Tree", folders_only=True).text == "src/\n"
    assert "node_modules/m/i.js" in here.ok("Ls", depth=5, all=True).text
    assert here.ok("Ls", path="node_modules", depth=2).text == "node_modules/m/\nnode_modules/m/i.js\n"
    assert here.ok("Ls", path="src/a.py", long=True).text.startswith("644         0 20")
    assert here.ok("Ls", limit=2).facts["truncated"]


def test_what_is_ignored_is_what_git_ignores(agent, root):
    rng = random.Random(1)
    names = ["a", "b", "ab", "a.c", "b.c", "[x]", "#h", "!n", "s p", "B1"]
    pieces = [
        "a",
        "b",
        "*",
        "**",
        "*.c",
        "a*",
        "?",
        "[ab]",
        "[!a]*",
        r"\[x]",
        r"\#h",
        r"\!n",
        "s p",
        "[[:upper:]][0-9]",
    ]

    def rules():
        def rule():
            body = "/".join(rng.choices(pieces, k=rng.choice([1, 1, 2, 3])))
            return rng.choice(["", "", "!", "/", "!/"]) + body + rng.choice(["", "", "/", "  ", "\r"])

        return "\n".join(["# comment", "", "[", *(rule() for _ in range(rng.randrange(1, 5)))])

    make_repository(root, {})
    for case in range(120):
        for path in ["/".join([*rng.choices(names[:3], k=rng.randrange(4)), rng.choice(names[3:])]) for _ in range(14)]:
            (file := root / str(case) / path).parent.mkdir(parents=True, exist_ok=True)
            file.touch()
        for folder in {root / str(case), file.parent}:
            (folder / ".gitignore").write_text(rules())
    (root / ".git/info").mkdir(exist_ok=True)
    (root / ".git/info/exclude").write_text("7/\n")
    listed = "".join(agent.ok("Ls", path=str(case), depth=9) for case in range(120) if case != 7).splitlines()
    expected = git(root, "ls-files", "--others", "--exclude-standard").splitlines()
    assert 300 < len(expected) < 1300
    assert {path for path in listed if not path.endswith("/")} == set(expected)
    assert "7/" not in agent.ok("Ls").splitlines()


@pytest.mark.parametrize("tool", ["Mv", "Cp"])
def test_nothing_is_replaced_without_overwrite(here, tool):
    here.add({"a": "one", "b": "two", "d/a": "three", "e/d/x": "four"})
    assert "overwrite=true" in here.refused("failed", tool, source="a", destination="b")
    assert "overwrite=true" in here.refused("failed", tool, source="a", destination="d")
    here.refused("failed", tool, source="d", destination="b", overwrite=True)
    here.refused("invalid", tool, source="d", destination="d/inner")
    here.refused("invalid", tool, source="a", destination="a", overwrite=True)
    (here / "link").symlink_to("a")
    here.refused("invalid", tool, source="link", destination="a", overwrite=True)
    here.ok(tool, source="a", destination="b", overwrite=True)
    assert here["b"] == b"one" and (here / "a").exists() == (tool == "Cp")
    here.ok(tool, source="b", destination="new/folder/")
    assert here["new/folder/b"] == b"one"


def test_a_copy_has_the_same_modes_and_links(here):
    here.add({"d/run": "x", "d/sub/f": b"\0\xff", "d/node_modules/m": ""})
    (here / "d/run").chmod(0o751)
    (here / "d/sub").chmod(0o555)
    (here / "d/link").symlink_to("/etc/passwd")
    before = here.picture()
    here.refused("failed", "Cp", source="d", destination="e", recursive=False)
    here.ok("Cp", source="d", destination="e")
    assert picture(here / "e") == picture(here / "d")
    here.ok("Undo")
    assert here.picture() == before


def test_mv_repairs_a_look_alike_name(here):
    here.add({unicodedata.normalize("NFD", "é"): "x"}).ok("Mv", source="é", destination="é")
    assert os.listdir(here.folder) == ["é"]


def test_rm(here):
    here.add({"d/f": "x", "f": "x", "kept/x": "x"})
    (here / "empty").mkdir()
    (here / "link").symlink_to("kept")
    assert "recursive=true" in here.refused("failed", "Rm", paths=["f", "d"])
    assert "`gone`" in here.refused("failed", "Rm", paths=["f", "gone"])
    here.ok("Rm", paths=["f", "empty", "link"])
    here.ok("Rm", paths=["d/f", "d", "d"], recursive=True)
    assert here.picture().keys() == {"kept", "kept/x"}
    assert "root" in here.refused("invalid", "Rm", paths=[".."], recursive=True)


@pytest.mark.parametrize("guarded", [".env", "deep/.env.local", ".git/config", "deep/.vscode/tasks.json", ".envrc"])
def test_whole_folders_leave_protected_and_hidden_files_alone(connect, root, guarded):
    here = Place(None, root).add({f"d/{guarded}": "word", "d/plain": "word"})
    here.agent = connect(root)
    here.refused("denied", "Rm", paths=["d"], recursive=True)
    here.refused("denied", "Mv", source="d", destination="e")
    here.refused("denied", "Ln", target=f"d/{guarded}", path="twin", hard=True)
    assert "Left out" in here.ok("Cp", source="d", destination="e").remarks
    assert [name for name, entry in picture(here / "e").items() if entry[1]] == ["plain"]
    here.ok("Sed", paths=["d"], pattern="word", replacement="new")
    here.ok("Chmod", paths=["d"], mode="go=", recursive=True)
    assert (here[f"d/{guarded}"], mode(here / "d" / guarded)) == (b"word", 0o644)
    assert (here["d/plain"], mode(here / "d/plain")) == (b"new", 0o600)
    here.ok("Rm", paths=["e"], recursive=True)


def test_a_link_in_the_destination_does_not_lead_a_copy_out(here, outside):
    here.add({"d/sub/f": "x", "e/d/other": "x"})
    (here / "e/d/sub").symlink_to(outside)
    here.refused("denied", "Cp", source="d", destination="e", overwrite=True)
    assert os.listdir(outside) == []


def test_settings_inside_a_package_do_not_block_removing_it(here):
    before = here.add({"node_modules/pkg/.vscode/settings.json": "{}", "node_modules/pkg/i.js": "x"}).picture()
    here.refused("denied", "Mv", source="node_modules/pkg", destination="pkg")
    here.ok("Rm", paths=["node_modules"], recursive=True)
    assert here.picture() == {}
    here.ok("Undo")
    assert here.picture() == before


def test_moving_between_roots(connect, root, outside):
    before = Place(None, root).add({"d/sub/f": "x", "g": "y"}).picture()
    (outside / "g").write_text("old")
    agent = connect(root, "--write-root", outside)
    agent.ok("Mv", source="d", destination=str(outside))
    agent.ok("Mv", source="g", destination=str(outside), overwrite=True)
    assert (picture(root), picture(outside)) == ({}, before)
    agent.ok("Undo")
    agent.ok("Undo")
    assert (picture(root), os.listdir(outside), (outside / "g").read_text()) == (before, ["g"], "old")


def test_ln(here):
    here.add({"src/f": "x", "taken": "y"})
    here.ok("Ln", target="src/f", path="a/b/link")
    here.ok("Ln", target="src/f", path="twin", hard=True)
    assert os.readlink(here / "a/b/link") == "../../src/f" and (here / "twin").samefile(here / "src/f")
    here.refused("failed", "Ln", target="src/f", path="taken")
    here.refused("failed", "Ln", target="src", path="folder", hard=True)
    here.refused("invalid", "Ln", target="a/b/link", path="src/f", overwrite=True)
    here.ok("Ln", target="src", path="taken", overwrite=True)
    assert here["taken/f"] == b"x"


def test_mkdir_and_touch(here):
    os.utime(here.add({"f": "x"}) / "f", (1, 1))
    here.refused("failed", "Mkdir", paths=["new", "f"])
    here.ok("Mkdir", paths=["a/b", "a"])
    here.ok("Touch", paths=["f", "c/new"])
    assert (here / "a/b").is_dir() and (here["f"], here["c/new"]) == (b"x", b"") and (here / "f").stat().st_mtime > 1
    here.ok("Undo")
    assert (here / "f").stat().st_mtime == 1 and not (here / "c").exists()


@pytest.mark.parametrize(
    ("given", "expected"),
    [("755", 0o755), (600, 0o600), ("0640", 0o640), ("+x", 0o755), ("+w", 0o644), ("a-w,g+X", 0o444), ("ug=rw", 0o664)],
)
def test_chmod(here, given, expected):
    here.add({"f": "x"}).ok("Chmod", paths=["f"], mode=given)
    assert mode(here / "f") == expected
    here.refused("invalid", "Chmod", paths=["f"], mode="4755")


def test_chmod_can_close_and_open_a_whole_folder(here):
    before = here.add({"d/e/f": "x"}).picture()
    here.ok("Chmod", paths=["d"], mode="000", recursive=True)
    assert mode(here / "d") == 0
    here.ok("Undo")
    assert here.picture() == before
    here.ok("Chmod", paths=["d"], mode="000", recursive=True)
    here.ok("Chmod", paths=["d"], mode="u+rwX", recursive=True)
    assert [mode(here / name) for name in ("d", "d/e", "d/e/f")] == [0o700, 0o700, 0o600]


def test_every_writing_tool_shows_what_it_would_do_before_it_is_approved(daemon, connect, root):
    here = Place(connect(root, "--agent", "files-asked"), root).add({"f": "one\n", "d/x": "12345"})
    here.ok("Write", path="made", content="x")
    here.agent = connect(root, approve="ask")
    calls = {
        "Write": ({"path": "f", "content": "two\n", "mode": "overwrite"}, "+two"),
        "Edit": ({"path": "f", "old": "one", "new": "two"}, "+two"),
        "Sed": ({"paths": ["."], "pattern": "one", "replacement": "two"}, "+two"),
        "Patch": ({"path": "f", "patch": "@@\n-one\n+two\n"}, "+++ b/f"),
        "Rm": ({"paths": ["d"], "recursive": True}, "Remove d/ (1 file, 5 B)"),
        "Mv": ({"source": "f", "destination": "d"}, "Move f to d/f"),
        "Cp": ({"source": "f", "destination": "d/x", "overwrite": True}, "replacing 1 file"),
        "Ln": ({"target": "f", "path": "d/l"}, "d/l -> ../f"),
        "Chmod": ({"paths": ["f"], "mode": "+x"}, "644 -> 755"),
        "Mkdir": ({"paths": ["n"]}, "Make the folder n"),
        "Touch": ({"paths": ["n"]}, "Create the empty file n"),
        "Undo": ({"change": 1}, "remove made"),
    }
    for tool, (arguments, _) in calls.items():
        here.refused("approval_required", tool, **arguments)
    shown = daemon.cli("approvals").stdout
    assert [tool for tool, (_, expected) in calls.items() if expected not in shown] == [], shown
    assert "+two" in here.ok("Edit", **calls["Edit"][0], dry_run=True).text


def test_cp_refuses_to_merge_a_folder_into_itself(here):
    here.add({"a/a/f": "outer", "a/a/a/f": "inner", "b/b/f": "1"})
    assert "into itself" in here.refused("invalid", "Cp", source="a/a", destination=".", overwrite=True)
    here.ok("Cp", source="b/b", destination=".")
    assert here["b/f"] == b"1"


def test_mv_says_when_a_link_stops_leading_anywhere(here):
    here.add({"f": "1"})
    (here / "link").symlink_to("f")
    assert not here.ok("Mv", source="link", destination="renamed").remarks
    assert "leads nowhere" in here.ok("Mv", source="renamed", destination="sub/").remarks
    assert not here.ok("Mv", source="sub/renamed", destination="sub/again").remarks


def test_mv_into_a_linked_folder(here, outside):
    here.add({"f": "1", "real/other": ""})
    (here / "in").symlink_to("real")
    (here / "out").symlink_to(outside)
    here.refused("denied", "Mv", source="f", destination="out")
    here.ok("Mv", source="f", destination="in")
    assert here["real/f"] == b"1" and (here / "in").is_symlink()


def test_a_file_that_becomes_hidden_is_remarked_on(here):
    here.add({"a": "1", "b": "2"})
    assert "hidden" not in here.ok("Mv", source="a", destination="c").remarks
    assert here.ok("Mv", source="b", destination=".env").remarks.count("now a hidden file") == 1
