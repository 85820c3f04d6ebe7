import os
import random
import re
import shutil
import subprocess

import pytest

from tests.files.places import picture
from tests.harness import git, make_repository, write_tree

CODE = "import os\n\ndef one():\n    return 1\n\ndef two():\n    return 1\n"
FIXED = "import os\n\ndef one():\n    return 1\n\ndef two():\n    return 2\n"
BODY = " def two():\n-    return 1\n+    return 2\n"
HEAD = "--- a/m.py\n+++ b/m.py\n"

SPELLINGS = {
    "wrong counts": f"{HEAD}@@ -6,9 +6,1 @@\n{BODY}",
    "wrong line": f"{HEAD}@@ -60,2 +60,2 @@\n{BODY}",
    "no numbers": f"{HEAD}@@ ... @@\n{BODY}",
    "no hunk header": f"{HEAD}{BODY}",
    "no last newline": f"{HEAD}@@\n{BODY[:-1]}",
    "blank context without its space": f"{HEAD}@@\n     return 1\n\n{BODY}\n\n",
    "context without its space": f"{HEAD}@@\n{BODY[1:]}",
    "trailing space": f"{HEAD}@@\n def two():  \n-    return 1\n+    return 2\n",
    "line number settles a tie": f"{HEAD}@@ -7 +7 @@\n-    return 1\n+    return 2\n",
    "no prefixes, with times": f"--- m.py.orig\t2024-01-01 10:00:00\n+++ m.py\t2024-01-01 10:00:01\n@@\n{BODY}",
    "same prefix twice": f"--- a/m.py\n+++ a/m.py\n@@\n{BODY}",
    "fenced in prose": f"Here:\n- a fix\n```diff\n{HEAD}@@\n{BODY}```\n- it returns 2\n+ more\n",
    "prose after": f"{HEAD}@@\n{BODY}\nThat fixes it.\n",
    "CRLF": f"{HEAD}@@\n{BODY}".replace("\n", "\r\n"),
    "CR alone": f"{HEAD}@@\n{BODY}".replace("\n", "\r"),
    "a last line of spaces": f"{HEAD}@@\n{BODY}   \n",
    "an unfinished last line of spaces": f"{HEAD}@@ -6,2 +6,2 @@\n{BODY}\n   ",
    "spaces after prose": f"{HEAD}@@\n{BODY}\nThat fixes it.\n  \n",
    "a blank line beyond the counts": f"```\n{HEAD}@@ -6,2 +6,2 @@\n{BODY} \n   \n```\n",
    "mail": f"Subject: x\n---\n m.py | 2 +-\ndiff --git a/m.py b/m.py\n{HEAD}@@ -6,2 +6,2 @@\n{BODY}-- \n2.4\n",
    "begin patch": "*** Begin Patch\n*** Update File: m.py\n@@ def two():\n-    return 1\n+    return 2\n*** End Patch",
    "one heading under another": "*** Update File: m.py\n@@ def one():\n@@ def\n-    return 1\n+    return 2\n",
    "two sections": f"{HEAD}@@\n{BODY.replace('2', '3')}{HEAD}@@\n-    return 3\n+    return 2\n",
}


def test_a_last_line_of_one_space_is_context(here):
    here.add({"m.py": CODE}).ok("Patch", patch=f"{HEAD}@@\n-    return 1\n+    return 2\n \n")
    assert here["m.py"] == CODE.replace("1", "2", 1).encode()


@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16"])
def test_a_piped_patch_as_windows_saves_it(here, codec):
    here.add({"m.py": CODE, "fix": f"{HEAD}@@\n{BODY}".replace("\n", "\r\n").encode(codec)})
    here.pipe(("Cat", {"path": "fix"}), ("Patch", {}))
    assert here["m.py"] == FIXED.encode()


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_diffs_as_models_write_them(here, spelling):
    here.add({"m.py": CODE}).ok("Patch", patch=SPELLINGS[spelling])
    assert here.picture().keys() == {"m.py"} and here["m.py"] == FIXED.encode()


def test_hunks_without_a_header_need_a_path(here):
    here.add({"m.py": CODE, "fix.diff": SPELLINGS["no numbers"]})
    assert "`path`" in here.refused("invalid", "Patch", patch=f"@@\n{BODY}")
    here.ok("Patch", patch=f"@@\n{BODY}", path="m.py")
    assert here["m.py"] == FIXED.encode()
    here.ok("Undo")
    here.pipe(("Cat", {"path": "fix.diff"}), ("Patch", {}))
    assert here["m.py"] == FIXED.encode()


def test_a_new_file_without_dev_null_and_a_byte_order_mark_in_the_diff(here):
    here.add({"marked": "\ufeffa\nb\n"})
    here.ok(
        "Patch", patch="--- a/new\n+++ b/new\n@@ -0,0 +1 @@\n+x\n--- a/marked\n+++ b/marked\n@@\n-\ufeffa\n+\ufeffc\n"
    )
    assert (here["new"], here["marked"].decode()) == (b"x\n", "\ufeffc\nb\n")


def test_removed_and_added_lines_that_look_like_a_header(here):
    here.add({"q.sql": "a\n-- old\nb\n"}).ok("Patch", path="q.sql", patch="@@\n a\n--- old\n+++ new\n b\n")
    assert here["q.sql"] == b"a\n++ new\nb\n"


@pytest.mark.parametrize(
    ("status", "section", "cause"),
    [
        ("failed", f"{HEAD}@@\n-\treturn 1\n+x\n", "a space where you have a tab"),
        ("failed", f"{HEAD}@@ -40 +40 @@\n-    return 1\n+x\n", "lines 4, 7"),
        ("failed", f"{HEAD}@@\n-import sys\n+import os\n", "applied already"),
        ("failed", f"{HEAD}@@\n-import os\n+a\n@@\n-import os\n+b\n", "same lines"),
        ("failed", "--- /dev/null\n+++ b/m.py\n@@\n+x\n", "already exists"),
        ("failed", "--- a/m.py\n+++ /dev/null\n@@\n-import os\n", "does not list"),
        ("failed", "--- a/gone\n+++ b/gone\n@@\n-x\n+y\n", "does not exist"),
        ("failed", "--- a/typo\n+++ b/typo\n@@ -7,0 +8 @@\n+x\n", "does not exist"),
        ("failed", "*** Update File: m.py\n@@ def two():\n-import os\n+x\n", "only above `def two():`"),
        ("invalid", "*** Add File: n.py\nx = 1\n", "`x = 1` for `n.py` lacks the `+`"),
        ("invalid", "--- /dev/null\n+++ b/n.py\n@@\n+def f():\n    return 1\n", "lacks the `+`"),
        ("invalid", "--- /dev/null\n+++ b/n.md\n@@\n+# List\n- item\n", "`- item`"),
        ("invalid", f"{HEAD}@@ -1 +1,2 @@\n-import os\n+import re\nimport sys\n", "`import sys`"),
        ("failed", "--- /dev/null\n+++ b/m.py/inner\n@@\n+x\n", "not a folder"),
        ("denied", "--- /dev/null\n+++ b/../../escaped\n@@\n+x\n", "outside"),
        ("denied", "--- /dev/null\n+++ b/.git/hooks/pre-commit\n@@\n+x\n", "protected"),
        ("denied", "diff --git a/m.py b/.envrc\nrename from m.py\nrename to .envrc\n", "protected"),
        ("invalid", "diff --git a/l b/l\nnew file mode 120000\n--- /dev/null\n+++ b/l\n@@\n+/etc\n", "link"),
    ],
)
def test_one_bad_section_stops_all(here, status, section, cause):
    here.add({"m.py": CODE, "first": "a\n"})
    good = "--- a/first\n+++ b/first\n@@\n-a\n+b\n--- /dev/null\n+++ b/new/file\n@@\n+x\n"
    assert cause in here.refused(status, "Patch", patch=good + section)
    here.ok("Patch", patch=good)
    assert (here["first"], here["new/file"]) == (b"b\n", b"x\n")


@pytest.mark.parametrize("seed", range(8))
def test_what_git_diff_prints_gives_the_same_tree(here, tmp_path, seed):
    rng = random.Random(seed)

    def text(lines, ending):
        return ending.join(lines) + rng.choice([ending, ending, ""])

    names = {"plain": "\n", "with space.txt": "\n", "dir/é.txt": "\n", "dos": "\r\n"}
    lines = {name: rng.choices(["", "a", "b", "-- c", "++ d", "@@", "  e"], k=40) for name in names}
    files = {name: text(lines[name], ending) for name, ending in names.items()}
    files |= {"moved": "".join(f"line {n}\n" for n in range(20)), "deleted": "bye\n", "script": "run\n"}
    repository = make_repository(tmp_path / "repository", files)
    for name, ending in names.items():
        for _ in range(4):
            at = rng.randrange(41)
            lines[name][at : at + rng.randrange(3)] = rng.choices(["x", "", "-- y"], k=rng.randrange(3))
        (repository / name).write_bytes(text(lines[name], ending).encode())
    (repository / "moved").unlink()
    (repository / "deleted").unlink()
    (repository / "script").chmod(0o755)
    (repository / "renamed").write_text(files["moved"] + "more\n")
    (repository / "empty").touch()
    (repository / "added").write_bytes(b"no newline")
    git(repository, "add", "--all")
    git(repository, "diff", "--staged", f"--unified={seed % 4}", "--output=../patch")
    before = here.add(files).picture()
    here.ok("Patch", patch=(tmp_path / "patch").read_bytes().decode())
    assert here.picture() == {name: entry for name, entry in picture(repository).items() if ".git" not in name}
    here.ok("Undo")
    assert here.picture() == before


@pytest.mark.parametrize(
    ("patch", "dropped"),
    [
        (f"{HEAD}@@\n{BODY}def three(): ...\n", "`def three(): ...`"),
        (f"```diff\n{HEAD}@@\n{BODY}```\n+more\n+still more\n```\n", "`+more` and 1 more"),
        (f"```diff\n{HEAD}@@\n{BODY}```\nDone.\n", None),
        (f"{HEAD}@@\n{BODY}\ndiff -u a/n b/n\n--- /dev/null\n+++ b/n\n@@\n+x\n", None),
    ],
)
def test_lines_that_may_have_been_meant_for_a_hunk_are_named(here, patch, dropped):
    remarks = here.add({"m.py": CODE}).ok("Patch", patch=patch).remarks
    assert here["m.py"] == FIXED.encode()
    assert dropped in remarks if dropped else not remarks


def test_path_is_not_ignored_when_the_diff_has_a_name_too(here):
    here.add({"src/m.py": CODE}).ok("Patch", patch=SPELLINGS["no numbers"], path="src/m.py")
    assert here["src/m.py"] == FIXED.encode()
    here.add({"src/m.py": CODE, "m.py": CODE})
    assert "Correct one" in here.refused("invalid", "Patch", patch=SPELLINGS["no numbers"], path="src/m.py")
    assert "`cwd`" in here.refused("invalid", "Patch", patch=SPELLINGS["no numbers"], path="src")
    here.ok("Patch", patch=SPELLINGS["no numbers"], path="./m.py")
    assert (here["m.py"], here["src/m.py"]) == (FIXED.encode(), CODE.encode())


def test_a_patch_makes_no_twin_of_a_look_alike_name(here):
    here.add({"e\u0301/e\u0301": "a\n"})
    assert "already exists" in here.refused("failed", "Patch", patch="*** Add File: é/é\n+x\n")
    here.ok("Patch", patch="*** Add File: é/n\n+x\n*** Update File: é/é\n-a\n+b\n*** Update File: é/é\n-b\n+c\n")
    assert here.picture().keys() == {"e\u0301", "e\u0301/e\u0301", "e\u0301/n"} and here["e\u0301/e\u0301"] == b"c\n"
    here.ok("Patch", patch="*** Update File: e\u0301/e\u0301\n*** Move to: e\u0301/é\n")
    assert here["e\u0301/é"] == b"c\n"


OLD_TREE = {"kept": "1\n2\n", "proj/with space": "a\n", "gone/deep/file": "bye\n", "dated": "x\n", "emptied": "x\n"}
NEW_TREE = {"kept": "1\n3\n", "proj/with space": "b\n", "added.txt": "new\n", "new/é": "dos\r\n", "dated": "w\nx\n"}


@pytest.mark.parametrize(
    ("old", "new", "zone", "only_added"),
    [
        ("old-1/", "old-2/", "UTC", False),
        ("old-1/", "old-2/", "EST5", True),
        ("proj.orig", "proj", "IST-5:30", False),
        ("a", "b", "EST5", False),
    ],
)
def test_a_diff_of_two_folders_applies_as_by_patch_p1(here, tmp_path, old, new, zone, only_added):
    write_tree(tmp_path / old, OLD_TREE)
    write_tree(tmp_path / new, OLD_TREE | {"added.txt": "new\n"} if only_added else NEW_TREE | {"emptied": ""})
    os.utime(tmp_path / old / "dated", (0, 0))
    diff = subprocess.run(["diff", "-ruN", old, new], cwd=tmp_path, env=os.environ | {"TZ": zone}, capture_output=True)
    expected = shutil.copytree(tmp_path / old, tmp_path / "expected")
    subprocess.run(["patch", "-p1", "--binary", "--silent"], cwd=expected, input=diff.stdout, check=True)
    before = here.add(OLD_TREE).picture()
    remarks = here.ok("Patch", patch=diff.stdout.decode()).remarks
    assert re.fullmatch(r"(\[stockade\] The diff: .*)?", remarks)
    assert here.picture() == picture(expected) == picture(tmp_path / new)
    here.ok("Undo")
    assert here.picture() == before


def test_a_diff_of_two_folders_applies_beside_one_of_them(here, tmp_path):
    write_tree(tmp_path / "v1", OLD_TREE)
    write_tree(tmp_path / "v2", NEW_TREE)
    diff = subprocess.run(["diff", "-ruN", "v1", "v2"], cwd=tmp_path, capture_output=True).stdout.decode()
    write_tree(here / "v1", OLD_TREE)
    here.ok("Patch", patch=diff)
    assert os.listdir(here.folder) == ["v1"] and picture(here / "v1") == picture(tmp_path / "v2")


def test_folders_that_a_patch_empties_go_and_come_back(here):
    before = here.add({"a/b/m.py": CODE, "a/c/gone": "", "d/gone": "", "d/stays": ""}).picture()
    deletions = "*** Delete File: a/c/gone\n*** Delete File: d/gone\n"
    here.ok("Patch", patch=f"{deletions}*** Update File: a/b/m.py\n*** Move to: m.py\n@@\n{BODY}")
    assert here.picture().keys() == {"m.py", "d", "d/stays"}
    here.ok("Undo")
    assert here.picture() == before


def test_headers_that_only_resemble_a_diff_of_two_folders(here):
    here.add({"m.py": CODE, "src/m.py": CODE, "one/m.py": CODE})
    here.ok("Patch", patch=f"--- a/src/m.py\n+++ src/m.py\n@@\n{BODY}--- a/one/m.py\n+++ b/two/m.py\n@@\n{BODY}")
    assert (here["m.py"], here["src/m.py"], here["two/m.py"]) == (CODE.encode(), FIXED.encode(), FIXED.encode())


def test_git_diff_with_other_prefixes(here, tmp_path):
    repository = make_repository(tmp_path / "repository", {"m.py": CODE, "gone": "x\n"})
    write_tree(repository, {"m.py": FIXED, "new": "y\n"})
    (repository / "gone").unlink()
    git(repository, "add", "--all")
    git(repository, "-c", "diff.mnemonicPrefix=true", "diff", "--staged", "--output=../patch")
    here.add({"m.py": CODE, "gone": "x\n"}).ok("Patch", patch=(tmp_path / "patch").read_text())
    assert {name: here[name] for name in here.picture()} == {"m.py": FIXED.encode(), "new": b"y\n"}


@pytest.mark.parametrize(
    "header",
    [
        "*** Update File: m.py\n*** Move to: ./m.py\n",
        "*** Update File: ./m.py\n*** Move to: {folder}/m.py\n",
        "*** Update File: m.py\n*** Move to: link/m.py\n",
        "diff --git a/m.py b/./m.py\nrename from m.py\nrename to ./m.py\n",
        "--- a/m.py\n+++ b/./m.py\n",
    ],
)
def test_a_move_to_another_spelling_of_the_same_name_is_an_edit(here, header):
    (here / "link").symlink_to(".")
    here.add({"m.py": CODE, "other": ""})
    for taken in ("*** Update File: m.py\n*** Move to: ./other\n", "diff --git a b\ncopy from m.py\ncopy to ./m.py\n"):
        assert "already exists" in here.refused("failed", "Patch", patch=f"{taken}@@\n{BODY}")
    here.ok("Patch", patch=f"{header.format(folder=here.folder)}@@\n{BODY}")
    assert here["m.py"] == FIXED.encode()
