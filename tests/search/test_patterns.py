"""A pattern means the same in every tool, and ignore rules mean what they do to git."""

import os
import random
import subprocess
import time

import pytest

from tests.harness import git, make_repository, write_tree

FOLDERS = ["a", "b", "i", "[id]", ".c", "é", "a b", "{a,b}"]
FILES = ["a.py", "b.py", "ab", "B.ts", "i.ts", "[id].ts", ".d", "é.py", "7", "!x", "#y", "e ", "*", "x\\y"]
PARTS = [
    *FOLDERS,
    *FILES,
    *("*", "*", "*", "**", "**", "?", "??", "*.py", "*.{py,ts}", "a*", "*b*", "[a-b]*", "[!a]*", "[id].*", "?.py"),
    *("[[:print:]]", "[[:upper:]]*", "[[:digit:]]", "[^[:alpha:]]*", r"\[id\]", r"\!x", r"\#y", "e\\ ", r"\*", "[a"),
]
STARS = "*a" * 12 + "*b"


def random_tree(rng):
    names = ("/".join([*rng.choices(FOLDERS, k=rng.randrange(4)), rng.choice(FILES)]) for _ in range(70))
    return dict.fromkeys(names, "x\n")


def random_pattern(rng, start):
    parts = rng.choices(PARTS, k=rng.choice([1, 1, 1, 2, 2, 3]))
    return rng.choice(["", "", "", start]) + "/".join(parts) + rng.choice(["", "", "", "/"])


def lines(here, tool, **arguments):
    return {line for line in here.ok(tool, **arguments).text.split("\n") if line}


def files_in(listing):
    return {name for line in listing if not (name := line.split("\t")[0]).endswith("/")}


def grepped(here, include=(), path="."):
    return lines(here, "Grep", pattern="^x", mode="files", include=include, path=path, limit=1000)


def edited(here, include=(), path="."):
    diff = lines(here, "Sed", pattern="^x", replacement="y", paths=[path], include=include, dry_run=True)
    return {line.removeprefix("+++ b/") for line in diff if line.startswith("+++ ")}


@pytest.mark.parametrize("seed", range(4))
def test_the_tools_agree_on_what_a_pattern_selects(here, seed):
    rng = random.Random(seed)
    tree = random_tree(rng)
    here.add({f"top/{name}": text for name, text in tree.items()})
    here.ok("TarCreate", path="all.tar", sources=["top"])
    here.ok("ZipCreate", path="all.zip", sources=["top"])
    everything = {f"top/{name}" for name in tree}
    some = 0
    for _ in range(15):
        pattern = random_pattern(rng, "top/").replace("!x", "?x")  # a leading `!` is tried below
        pattern = pattern if "/" not in pattern.rstrip("/") else f"top/{pattern.removeprefix('top/')}"
        files = set() if pattern.endswith("/") else lines(here, "Glob", pattern=pattern, path="top")
        folders = lines(here, "Glob", pattern=pattern.rstrip("/") + "/")
        inside = {name for name in everything if name.startswith(tuple(folders))}
        some += bool(files | inside)

        assert files_in(lines(here, "Find", name=pattern, path="top")) == files, pattern
        selected = inside if pattern.endswith("/") else files
        assert grepped(here, pattern, "top") == edited(here, pattern, "top") == selected, pattern
        for tool, archive in (("TarList", "all.tar"), ("ZipList", "all.zip")):
            assert files_in(lines(here, tool, path=archive, include=pattern)) == files | inside, pattern

        rest, both = everything - files - inside, ["*", f"!{pattern}"]
        assert grepped(here, both) - {"all.tar", "all.zip"} == edited(here, both) == rest, pattern
        assert lines(here, "Glob", pattern=f"!{pattern}") & everything == rest, pattern
        assert files_in(lines(here, "TarList", path="all.tar", include=both)) == rest, pattern
    assert some >= 5


@pytest.mark.parametrize("seed", range(4))
def test_ignore_rules_agree_with_git(here, seed):
    rng = random.Random(seed)
    tree = random_tree(rng)
    make_repository(here.folder, {"tracked": ""})
    here.add(tree)
    holders = sorted({os.path.dirname(name) for name in tree if name.count("/") == 1})
    some = 0
    for _ in range(10):
        for path in (".git/info/exclude", ".gitignore", f"{rng.choice(holders)}/.gitignore"):
            rules = [rng.choice(["", "", "!"]) + random_pattern(rng, "/") for _ in range(rng.randrange(6))]
            here.add({path: "".join(rule + rng.choice(["\n", "\n", "\r\n", "  \n"]) for rule in rules).encode()})
        asked = "\0".join(f"./{name}" for name in tree).encode()
        answer = subprocess.run(
            ["git", "-c", "core.excludesFile=", "check-ignore", "--no-index", "-z", "--stdin"],
            cwd=here.folder,
            input=asked,
            capture_output=True,
        )
        assert answer.returncode in (0, 1), answer.stderr
        kept = {name for name in tree if f"./{name}" not in answer.stdout.decode().split("\0")}
        some += 0 < len(kept) < len(tree)

        assert grepped(here) & tree.keys() == edited(here) & tree.keys() == kept
        assert lines(here, "Glob", pattern="*") & tree.keys() == kept
        assert lines(here, "Ls", depth=9) & tree.keys() == kept
        for folder in sorted({name.split("/")[0] for name in kept if "/" in name})[:1]:
            assert grepped(here, path=folder) & tree.keys() == {one for one in kept if one.startswith(f"{folder}/")}
    assert some >= 5


ROUTES = ["app/[id]/page.tsx", "app/i/page.tsx", "app/[id]/x.js", "pages/[slug].tsx", "pages/s.tsx", "lib/i/page.tsx"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("app/[id]/page.tsx", ["app/[id]/page.tsx"]),
        ("**/[id]/*.[jt]s", ["app/[id]/x.js"]),
        ("[slug].{ts,tsx}", ["pages/[slug].tsx"]),
        ("lib/[id]/page.tsx", ["lib/i/page.tsx"]),
        ("pages/[[:print:]].tsx", ["pages/s.tsx"]),
    ],
)
def test_brackets_are_text_where_a_name_has_them(here, pattern, expected):
    here.add(dict.fromkeys(ROUTES, "x\n"))
    assert sorted(lines(here, "Glob", pattern=pattern)) == sorted(grepped(here, pattern)) == expected
    here.ok("Sed", pattern="x", replacement="y", paths=["app", "lib", "pages"], include=pattern)
    assert [name for name in ROUTES if here[name] == b"y\n"] == expected
    here.ok("TarCreate", path="rest.tar", sources=["."], exclude=pattern)
    assert files_in(lines(here, "TarList", path="rest.tar")) == set(ROUTES) - set(expected)
    here.ok("ZipCreate", path="all.zip", sources=["."])
    here.ok("ZipExtract", path="all.zip", destination="out", include=pattern)
    assert lines(here, "Glob", pattern="*", path="out") == {f"out/{name}" for name in expected}


def test_sed_edits_only_the_file_that_its_pattern_names(here):
    here.add(dict.fromkeys(ROUTES, "x\n"))
    here.ok("Sed", pattern="x", replacement="y", paths=["."], include="app/[id]/page.tsx")
    assert (here["app/[id]/page.tsx"], here["app/i/page.tsx"]) == (b"y\n", b"x\n")


def test_an_absolute_pattern_means_that_one_place(here):
    here.add({"a.py": "x\n", "sub/a.py": "x\n"})
    assert edited(here, f"{here.folder}/a.py") == grepped(here, f"!{here.folder}/sub") == {"a.py"}


def test_a_pattern_that_names_an_ignored_folder_enters_it(here):
    names = ["dist/a.js", "node_modules/p/a.js", "env/a.js", ".next/a.js"]
    here.add(dict.fromkeys(names, "x\n") | {".gitignore": "dist\n", "env/pyvenv.cfg": "", "env/.gitignore": "*\n"})
    assert lines(here, "Glob", pattern="*.js") == grepped(here, "*.js") == edited(here, "*.js") == set()
    for name in names:
        pattern = f"{name.split('/')[0]}/**/*.js"
        assert lines(here, "Glob", pattern=pattern) == grepped(here, pattern) == edited(here, pattern) == {name}


def test_grep_sees_changes_to_folders_that_it_remembers(here):
    here.add({".gitignore": "a\n", "one/a": "x\n", "one/b": "x\n", "two/c": "x\n", "three/d": "x\n"})
    time.sleep(2.1)  # younger folders are not remembered
    assert grepped(here) == {"one/b", "two/c", "three/d"}
    here.add({"two/.gitignore": "c\n", "three/pyvenv.cfg": ""})
    assert grepped(here) == {"one/b"}
    (here / ".gitignore").write_text("b\n")
    assert grepped(here) == {"one/a"}


def test_an_inner_repository_or_worktree_has_its_own_rules(here):
    make_repository(here.folder, {".gitignore": "*.log\n", "a.log": "x\n"})
    make_repository(here / "inner", {"a.log": "x\n"})
    git(here / "inner", "worktree", "add", "--quiet", "../linked")
    write_tree(here.folder, {"inner/.git/info/exclude": "b\n", "inner/b": "x\n", "linked/b": "x\n"})
    assert grepped(here, path="inner") == edited(here, path="inner") == {"inner/a.log"}
    assert grepped(here, path="linked") == edited(here, path="linked") == {"linked/a.log"}


@pytest.mark.parametrize("pattern", [STARS, "**/a/" * 12 + "b"])
def test_many_stars_do_not_run_into_the_deadline(own_daemon, root, pattern):
    own_daemon.configure("[limits]\ntimeout_s = 20\n")
    agent = own_daemon.connect(root)
    kept, matched = "a/" * 40 + "a" * 200, "a/" * 40 + ("a" * 200 if pattern == STARS else "") + "b"
    write_tree(root, {kept: "x\n", matched: "x\n", ".gitignore": pattern})
    listed = agent.ok("Ls", depth=50).split()
    assert kept in listed and matched not in listed
    (root / ".gitignore").unlink()
    assert agent.ok("Glob", pattern=pattern).split() == [matched]
    assert agent.ok("Grep", pattern="x", include=f"!{pattern}", mode="files").split() == [kept]
    assert "1 file" in agent.ok("Sed", pattern="x", replacement="y", paths=["."], include=pattern)
    agent.ok("TarCreate", path="x.tar", sources=["a"], exclude=pattern)
    assert agent.call("TarList", path="x.tar", include=pattern).facts["entries"] == 0


def test_too_many_alternatives_are_refused(here):
    here.add({"a" * 9: ""})
    assert "1,000" in here.refused("invalid", "Glob", pattern="{a,b}" * 30)
    assert lines(here, "Glob", pattern="{a,b}" * 9) == {"a" * 9}


@pytest.mark.parametrize("version", [2, 4])
def test_a_tracked_file_counts_whatever_a_rule_says(here, version):
    rng = random.Random(version)
    tree = random_tree(rng)
    make_repository(here.folder, {".gitignore": "a/\ni\n*.py\n!b.py\n7\n"})
    here.add(tree)
    git(here.folder, "update-index", f"--index-version={version}")
    seen = []
    for added in ([], rng.sample(sorted(tree), 25)):
        git(here.folder, "update-index", "--add", "--", *added)
        listed = git(here.folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        seen.append(kept := tree.keys() & listed.split("\0"))
        assert grepped(here) & tree.keys() == edited(here) & tree.keys() == kept
        assert lines(here, "Glob", pattern="*") & tree.keys() == lines(here, "Ls", depth=9) & tree.keys() == kept
    assert seen[0] < seen[1] < tree.keys()


def test_an_ignored_folder_is_entered_only_for_what_git_tracks(here):
    make_repository(here.folder, {"dist/js/app.js": "x\n"})
    here.add({".gitignore": "dist\n", "dist/.gitignore": "!*\n", "dist/js/app.map": "x\n", "dist/css/a": "x\n"})
    assert here.ok("Tree").text.split() == [".gitignore", "dist/", "js/", "app.js"]
    assert here.ok("Find", name="app.*").text.split()[::5] == ["dist/js/app.js"]
    here.ok("TarCreate", path="a.tar", sources=["."])
    assert "app.js" in (packed := here.ok("TarList", path="a.tar").text) and "app.map" not in packed
    assert grepped(here, path="dist") >= {"dist/js/app.js", "dist/js/app.map", "dist/css/a"}
