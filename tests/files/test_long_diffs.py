"""Sed and Patch answer a large change with counts, and the call that they name shows its diff."""

import re

from tests.harness import write_tree

FILES = {f"src/m{number:02}.py": "old = 1\nkeep\nprint(old)\n" for number in range(35)}


def test_sed_on_many_files_gives_counts_and_changes_has_the_diff(root, agent):
    write_tree(root, {**FILES, "one.py": "old\n"})
    assert "+new" in agent.ok("Sed", pattern="old", replacement="new", paths=["one.py"])
    arguments = {"pattern": "old", "replacement": "new", "paths": ["src"]}
    assert agent.ok("Sed", **arguments, dry_run=True).count("+new = 1") == 35
    result = agent.call("Sed", **arguments)
    lines = result.text.splitlines()
    assert lines[:2] == ["Replaced 70 matches in 35 files.", "src/m00.py: 2"]
    assert (len(lines), lines[-1]) == (32, "… and 5 more")
    diff = agent.ok("Changes", diff=True, since=re.search(r'Changes\(diff=true, since="(\d+)"\)', result.remarks)[1])
    assert diff.count("+new = 1") == 35 and "one.py" not in diff


def test_patch_counts_lines_and_tells_each_files_fate(root, agent):
    write_tree(root, {"a": "1\n-- 2\n3\n", "b": "gone\n", "c": "moved\n"})
    patch = (
        "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1,3 +1,4 @@\n 1\n--- 2\n+two\n+more\n 3\n"
        "diff --git a/b b/b\ndeleted file mode 100644\n--- a/b\n+++ /dev/null\n@@ -1 +0,0 @@\n-gone\n"
        "diff --git a/c b/d\nrename from c\nrename to d\n"
        "diff --git a/e b/e\nnew file mode 100755\n--- /dev/null\n+++ b/e\n@@ -0,0 +1 @@\n+made\n"
    )
    result = agent.call("Patch", patch=patch)
    rows = ["a: +2 -1", "b (removed): +0 -1", "c -> d: +0 -0", "e (new) (mode 755): +1 -0"]
    assert result.text.splitlines() == ["Patched 4 files.", *rows]
    assert "+two" in agent.ok("Changes", diff=True, since=str(result.facts["change"]))


def test_a_diff_that_changes_cannot_show_is_kept_for_output(root, outside, own_daemon):
    own_daemon.configure("[limits]\nundo_change_bytes = 1000\n")
    agent = own_daemon.connect(root, "--write-root", outside)
    for folder, more in ((root, {"no_undo": True}), (outside, {})):
        write_tree(folder, FILES)
        result = agent.call("Sed", pattern="old", replacement="new", paths=[f"{folder}/src"], **more)
        assert "+new" not in result.text and "Changes" not in result.remarks
        assert agent.ok("Output", call=re.search(r'call="(.+?)"', result.remarks)[1]).count("+new = 1") == 35
        own_daemon.configure("")


def test_ignored_files_are_in_the_diff_too(root, agent):
    write_tree(root, {**FILES, ".gitignore": "src/\n"})
    result = agent.call("Sed", pattern="old", replacement="new", paths=list(FILES))
    assert agent.ok("Changes", diff=True, since=str(result.facts["change"])).count("+new = 1") == 35
