"""Reading a diff by file, and marking the files that run outside the sandbox."""

import html
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from broker.ui.patch_files import files_of
from broker.ui.patches import coloured
from broker.ui.rendering import visible
from broker.ui.run_outside import why_run_outside
from catalog.history import git_patch
from catalog.history.git_patch import Blob


@pytest.mark.parametrize(
    ("path", "kind"),
    [
        ("Makefile", "build script"),
        ("web/vite.config.ts", "build script"),
        ("crates/a/build.rs", "build script"),
        ("web/package.json", "manifest"),
        ("requirements-dev.txt", "manifest"),
        (".github/workflows/test.yml", "CI"),
        (".husky/pre-commit", "git hook"),
        ("deploy/Dockerfile.prod", "container or deployment"),
        ("tests/conftest.py", "Python start-up"),
        ("app/.vscode/tasks.json", "editor or agent settings"),
        ("scripts/release.sh", "script"),
        ("src/cart.py", ""),
        ("makefiles/README.md", ""),
        (".github/ISSUE_TEMPLATE/bug.md", ""),
    ],
)
def test_files_that_run_outside_are_known_by_name(path, kind):
    assert why_run_outside(path) == kind


def test_names_and_contents_cannot_pose_as_other_files():
    def file(text, mode=0o100644):
        return Blob(mode, text.encode())

    posing = "diff --git a/x b/x\n-- a/x\n++ b/x\n@@ -1 +1 @@\nrename from y\n"
    entries = [
        git_patch.changed("a b/c b/a", file(posing), file(""), exact=False),
        git_patch.changed("new\nfile mode 100755", Blob(), file(posing), exact=False),
        git_patch.changed("tool", file("x"), file("x", 0o100755), exact=False),
        git_patch.renamed("Makefile", "notes b/old", exact=False),
    ]
    found = [(it.name, it.state, it.added, it.removed, it.runs_outside) for it in files_of(b"".join(entries).decode())]
    assert found == [
        ("a b/c b/a", "", 0, 5, ""),
        ("new\\x0afile mode 100755", "new", 5, 0, ""),
        ("tool", "", 0, 0, "script"),
        ("notes b/old", "renamed", 0, 0, "build script"),
    ]


@settings(max_examples=150)
@given(
    st.text("<>&\"'/*#\\ \t`${}=ab1\u202e\u200b\x1b\r"), st.sampled_from(["a.py", "a.html", "a.json", "Makefile", "a"])
)
def test_colouring_shows_each_character_and_adds_only_spans(text, name):
    [_, line] = coloured(f"@@ -0,0 +1 @@\n+{text}.", name)
    bare = re.sub(r'<span class="\w+">|</span>', "", str(line.html))
    assert "<" not in bare and html.unescape(bare) == visible(f"{text}.") and bare.isascii()
