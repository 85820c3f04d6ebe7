"""The daemon's own readers of git's config and index agree with git."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandbox.git import configfile
from sandbox.git.index import tracked_paths
from sandbox.git.layout import RepositoryPaths
from tests.harness import git, write_tree

VALUE_PIECES = ["a", "é", " ", '"', "#", ";", "=", "[x]", "\\n", "\\t", '\\"', "\\\\", "\\\n"]
HEADERS = ["[core]", "[Core] ", '[remote "Or\\"i.gin"]', "[old.Style]", "# [no]", "; a = 1", "", "  bare"]
assignments = st.lists(st.sampled_from(VALUE_PIECES), max_size=8).map(lambda pieces: "\tKey-1 = " + "".join(pieces))


def as_git_reads(text):
    done = subprocess.run(["git", "config", "--file=-", "--list", "--null"], input=text, capture_output=True)
    return None if done.returncode else done.stdout.decode().split("\0")[:-1]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(HEADERS) | assignments, max_size=6), st.sampled_from(["\n", "\r\n"]))
def test_config_is_read_and_written_as_git_does(lines, ending):
    text = ending.join(["[first]", *lines, ""])
    parsed = configfile.parse(text)
    if (expected := as_git_reads(text.encode())) is not None:
        assert as_git_reads(configfile.render(parsed)) == expected


@pytest.mark.parametrize(("version", "hashes"), [(2, "sha1"), (3, "sha1"), (4, "sha1"), (4, "sha256")])
def test_the_index_is_read_in_every_version(root, version, hashes):
    names = [".vscode/settings.json", "a", "ab", f"deep/{'a' * 200}/one", "deep/two", "é"]
    write_tree(root, dict.fromkeys([*names, "untracked"], ""))
    git(root, "init", "--quiet", f"--object-format={hashes}")
    git(root, "add", *names[1:])
    git(root, "add", *(["--intent-to-add"] if version > 2 else []), names[0])
    git(root, "update-index", f"--index-version={version}")
    repository = RepositoryPaths(str(root), f"{root}/.git", f"{root}/.git")
    assert list(tracked_paths(repository)) == [f"{root}/{name}" for name in names]

    index = root / ".git" / "index"
    index.write_bytes(index.read_bytes()[:200])
    assert next(tracked_paths(repository)) == f"{root}/{names[0]}" and len(list(tracked_paths(repository))) < len(names)
