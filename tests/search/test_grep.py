import os
import unicodedata

import pytest

from tests.harness import make_repository, write_tree

PROJECT = {
    ".gitignore": "build/\n*.log\n",
    "src/app.py": "import os\n\n    needle = 1\n",
    "src/web/page.ts": "const needle = 2\n",
    ".github/ci.yml": "needle: 3\n",
    "build/out.py": "needle\n",
    "debug.log": "needle\n",
    "node_modules/pkg/index.js": "needle\n",
    ".venv/lib/site.py": "needle\n",
    ".venv/.gitignore": "*\n",
}
VISIBLE = [".github/ci.yml", "src/app.py", "src/web/page.ts"]


def test_matches_are_sorted_and_keep_their_indent(desk):
    desk.write(PROJECT)
    assert desk.lines("Grep", pattern="needle") == [
        ".github/ci.yml:1:needle: 3",
        "src/app.py:3:    needle = 1",
        "src/web/page.ts:1:const needle = 2",
    ]
    assert desk.lines("Grep", pattern="o", path="src/app.py") == ["src/app.py:1:import os"]
    assert desk.lines("Grep", pattern="e", path="src", mode="count") == ["src/app.py:1", "src/web/page.ts:1"]
    assert desk.lines("Grep", pattern="needle|^$", path="src", invert=True) == ["src/app.py:1:import os"]


def test_a_long_answer_names_each_file_once_but_not_in_a_pipe(desk):
    line = "needle " + "x" * 100
    desk.write({"a.txt": f"{line}\n" * 10, "b.txt": f"before\n{line}\n" * 10})
    assert desk.lines("Grep", pattern="needle", path="a.txt") == [f"a.txt:{n}:{line}" for n in range(1, 11)]
    shown = [row.removesuffix(line) for row in desk.lines("Grep", pattern="needle", before=1)]
    assert shown[:2] + shown[9:15] == ["a.txt:1:", "2:", "10:", "--", "1-before", "b.txt:2:", "3-before", "4:"]
    steps = [{"tool": "Grep", "args": {"pattern": "needle"}}, {"tool": "Sort", "pipe": True}]
    assert "\n".join(desk.lines("RunChain", steps=steps)).count(".txt:") == 20


def test_no_line_of_a_clipped_answer_can_be_taken_for_another_files(desk):
    desk.write(dict.fromkeys(["a.txt", "b.txt"], f"needle {'x' * 300}\nafter\n" * 100))
    head, tail = "\n".join(desk.lines("Grep", pattern="needle", after=1, limit=200)).split(" bytes left out …]\n")
    assert all(row.startswith(("a.txt:", "a.txt-")) for row in head.splitlines()[:-1])
    assert tail and all(row.startswith(("b.txt:", "b.txt-")) for row in tail.splitlines())


@pytest.mark.parametrize("name", ["12", "001-init.sql", "12:30.log"])
def test_a_name_cannot_be_taken_for_a_line_number(desk, name):
    desk.write({name: "needle\n" * 400})
    assert desk.lines("Grep", pattern="needle", limit=1) == [f"{name}:1:needle"]
    assert desk.lines("Grep", pattern="needle", limit=1, before=1) == [f"./{name}:1:needle"]
    assert desk.lines("Grep", pattern="needle", limit=400)[:2] == [f"./{name}:1:needle", "2:needle"]


def test_ignored_folders_are_skipped_unless_asked_for(desk):
    desk.write(PROJECT)
    assert desk.lines("Grep", pattern="needle", mode="files", include="**/*") == VISIBLE
    assert len(desk.lines("Grep", pattern="needle", ignored=True)) == 7
    for folder in ("node_modules", ".venv", "build"):
        assert len(desk.lines("Grep", pattern="needle", path=folder)) == 1
    (desk.folder / ".gitignore").unlink()
    assert desk.lines("Grep", pattern="needle", mode="files") == sorted([*VISIBLE, "build/out.py", "debug.log"])


@pytest.mark.parametrize(
    ("include", "expected"),
    [
        ("*.py", ["src/app.py"]),
        ("*.{py,ts}", VISIBLE[1:]),
        (["*.yml", "page.*"], [VISIBLE[0], VISIBLE[2]]),
        ("src/**/*.ts", ["src/web/page.ts"]),
        ("src/", VISIBLE[1:]),
        (["!web", "!*.yml"], ["src/app.py"]),
        ("*.log", []),
    ],
)
def test_include(desk, include, expected):
    desk.write(PROJECT)
    assert desk.lines("Grep", pattern="needle", mode="files", include=include) == expected


def test_git_hidden_files_and_the_outside_are_never_searched(connect, root, outside):
    make_repository(root, {"a.txt": "token\n", ".env.test": "token tracked\n"})
    write_tree(root, {".git/note": "token\n", ".env": "token=1\n", "sub/.env.local": "token=2\n"})
    write_tree(root, {".env.example": "token=\n"})
    write_tree(outside, {"b.txt": "token\n"})
    (root / "out").symlink_to(outside)
    (root / "alias").symlink_to(".env")
    for flags in ((), ("--expose", ".env")):
        agent = connect(root, *flags)
        for level in ("readonly", "container"):
            result = agent.call("Grep", pattern="token", mode="files", ignored=True, include="*", sandbox=level)
            assert (result.text.split(), result.remarks) == ([".env.example", ".env.test", "a.txt"], "")
        for path in (".env", "alias", "out", "../proj-old"):
            assert agent.call("Grep", pattern="token", path=path).status == "denied"
    assert agent.call("Grep", pattern="token", include="../proj-old/*").status == "denied"


def test_the_limit_is_a_total(desk):
    desk.write({f"{number}.txt": "hit\n" * 60 for number in range(5)})
    result = desk.call("Grep", pattern="hit", limit=70)
    assert (result.status, len(result.text.splitlines()), result.facts["truncated"]) == ("ok", 70, True)
    assert "limit" in result.remarks
    assert len(desk.lines("Grep", pattern="hit")) == 100
    assert not desk.call("Grep", pattern="hit", limit=300).facts["truncated"]


def test_context(desk):
    desk.write({"a": "1\nhit\n3\n4\n5\n6\nhit\n"})
    assert desk.lines("Grep", pattern="hit", context=1) == ["1-1", "a:2:hit", "3-3", "--", "6-6", "a:7:hit"]
    assert desk.lines("Grep", pattern="hit", context=1, limit=1) == ["1-1", "a:2:hit", "3-3"]


def test_before_and_after_each_outrank_context(desk):
    desk.write({"a": "1\n2\nhit\n4\n5\n", "b": "0\nhit\n"})
    assert desk.lines("Grep", pattern="hit", path="a", after=2) == ["a:3:hit", "4-4", "5-5"]
    assert desk.lines("Grep", pattern="hit", before=1) == ["2-2", "a:3:hit", "--", "1-0", "b:2:hit"]
    assert desk.lines("Grep", pattern="hit", path="a", context=2, after=0) == ["1-1", "2-2", "a:3:hit"]
    assert desk.lines("Grep", pattern="hit", paths=["a", "b"], before=1, limit=1) == ["2-2", "a:3:hit"]
    assert desk.lines("Grep", pattern="hit", after=1, mode="count") == ["a:1", "b:1"]
    piped = desk.pipe(("Grep", {"pattern": "hit", "paths": ["a", "b"], "after": 1}), ("Head", {}))
    assert "a:3:hit\na-4-4\nb:2:hit\n" in piped.text


def test_several_paths(desk):
    desk.write({**PROJECT, "blob": b"\x7fELF\0\0\0needle\n" + bytes(500), "wide": "needle\n".encode("utf-16")})
    (desk.folder / "alias").symlink_to("src/app.py")
    found = desk.lines("Grep", pattern="needle", path="wide", paths=["src/web", "debug.log"])
    assert found == ["debug.log:1:needle", "src/web/page.ts:1:const needle = 2", "wide:1:needle"]
    overlapping = ["src/app.py", "src", "./src/web/", "alias", "src"]
    assert desk.lines("Grep", pattern="needle", paths=overlapping, mode="count") == [f"{p}:1" for p in VISIBLE[1:]]
    assert desk.lines("Grep", pattern="needle", paths=["src", ".github"], include="*.yml", mode="files") == VISIBLE[:1]
    cut = desk.call("Grep", pattern="needle", paths=["wide", "debug.log", "src"], limit=2)
    assert len(cut.text.splitlines()) == 2 and cut.facts["truncated"]
    mixed = desk.call("Grep", pattern="needle", paths=["blob", "wide"])
    assert mixed.text == "wide:1:needle\n" and "Not searched: `blob`" in mixed.remarks
    assert "`missing` does not exist" in desk.call("Grep", pattern="x", paths=["src", "missing"]).remarks
    assert desk.call("Grep", pattern="secret", paths=["src", str(desk.outside)]).status == "denied"


@pytest.mark.parametrize("pattern", ["--files", "-e", "=x", "$(touch x)", "a(b", "C:\\new", "f(x)\n  [y]"])
def test_literal_patterns_arrive_as_sent(desk, pattern):
    desk.write({"a": f"x\n{pattern}\n"})
    assert desk.lines("Grep", pattern=pattern, literal=True)[0] == f"a:2:{pattern.splitlines()[0]}"


def test_expressions(desk):
    desk.write({"a": "Foo bar\r\nfoo baz\r\n"})
    assert desk.lines("Grep", pattern="bar$") == ["a:1:Foo bar"]
    assert len(desk.lines("Grep", pattern="^foo", ignore_case=True)) == 2
    assert desk.lines("Grep", pattern="oo (?!bar)") == ["a:2:foo baz"]
    assert desk.lines("Grep", pattern=r"bar\nfoo") == ["a:1:Foo bar", "a:2:foo baz"]
    broken = desk.call("Grep", pattern="foo(")
    assert broken.status == "invalid" and "literal" in broken.remarks
    nothing = desk.call("Grep", pattern="absent")
    assert (nothing.status, nothing.text.strip()) == ("ok", "") and "No match" in nothing.remarks
    assert "does not exist" in desk.call("Grep", pattern="x", path="missing").remarks


def test_other_encodings(desk):
    line = "le café est prêt\r\n"
    encodings = ("cp1252", "utf-16", "utf-8", "utf-8-sig")
    desk.write({name: line.encode(name) for name in encodings})
    for pattern in ("café", "est"):
        assert desk.lines("Grep", pattern=pattern) == [f"{name}:1:le café est prêt" for name in encodings]
    desk.write({"bare": line.encode("utf-16-le"), "wide": line.encode("utf-32"), "mac": "x\rle café\r"})
    desk.write({"nfd": unicodedata.normalize("NFD", line), "sjis": ("これは日本語の文章です。\n" * 5).encode("cp932")})
    desk.write({"latin": b"# coding: latin-1\ncaf\xe9\n"})
    for name, number in (("bare", 1), ("wide", 1), ("nfd", 1), ("mac", 2), ("latin", 2)):
        assert desk.ok("Grep", pattern="café", path=name).startswith(f"{name}:{number}:")
    assert desk.lines("Grep", pattern="日本語", mode="count") == ["sjis:5"]
    assert "UTF-16" in desk.call("Grep", pattern="est", include="bare").remarks


def test_a_giant_line_is_cut_around_the_match(desk):
    desk.write({"min.js": "é" * 500_000 + "needle()" + "y" * 500_000 + "\n", "early.js": "needle" + "z" * 100_000})
    lines = desk.lines("Grep", pattern="needle")
    assert len(lines) == 2 and all("needle" in line and len(line) < 600 and "\\x" not in line for line in lines)


def test_odd_files_and_names(desk):
    desk.write({"new\nline": "hit\n", "-rf": "hit\n", "blob": b"\x7fELF\0\0\0hit\n" + bytes(500)})
    desk.write({"late": b"hit\n" + b"x\n" * 100_000 + b"\0hit\n", "bad": "é\n".encode() * 30_000 + b"hit \xff\n"})
    os.mkfifo(desk.folder / "pipe")
    result = desk.call("Grep", pattern="hit")
    assert result.text.splitlines() == ["-rf:1:hit", "bad:30001:hit \\xff", "late:1:hit", "new\\x0aline:1:hit"]
    assert "late" in result.remarks
    assert desk.lines("Grep", pattern="hit", path="-rf") == ["-rf:1:hit"]
    assert "binary (application/" in desk.call("Grep", pattern="hit", path="blob").remarks
    assert "named pipe" in desk.call("Grep", pattern="hit", path="pipe").remarks


def test_pipes_carry_whole_lines_without_a_limit(desk):
    desk.write({"a": "keep 1\ndrop\n" * 500})
    result = desk.pipe(("Grep", {"pattern": "keep", "path": "a"}), ("Grep", {"pattern": "^keep 1$"}), ("Wc", {}))
    assert "500\t1000\t3500\t3500" in result.text


def test_a_pathological_expression_ends(desk):
    desk.write({"a": ("a" * 17 + "!b\n") * 50_000})
    result = desk.call("Grep", pattern=r"^(?=a)(a+)+\1b", timeout_s=0.5)
    assert result.status == "timeout"
    assert desk.lines("Grep", pattern="!b", mode="count") == ["a:50000"]


def test_a_line_too_long_to_hold_is_searched_in_parts(desk):
    # One needle lies across the end of the first part.
    giant = "x" * (2 * 2**20 - 3) + "needle" + "y" * 7_000_000 + "needle tail"
    desk.write({"a": giant + "\nplain\n" + "needle\n" * 2})
    result = desk.call("Grep", pattern="xneedley|^needle$", path="a")
    assert [line[:4] for line in result.text.splitlines()] == ["a:1:", "a:3:", "a:4:"]
    assert "xneedley" in result.text and len(result.text) < 1000 and "in parts" in result.remarks
    assert desk.lines("Grep", pattern="needle", path="a", mode="count") == ["a:3"]
    assert desk.lines("Grep", pattern="needle", path="a", mode="files") == ["a"]
    assert "needle tail" in desk.ok("Grep", pattern="tail", path="a")


def test_no_match_comes_with_its_likely_cause(desk):
    desk.write({"spaces": "10\u00a0kg\n", "plain": "a|b $name\n", "empty": ""})
    assert "no-break" in desk.call("Grep", pattern="10 kg", path="spaces").remarks
    assert desk.lines("Grep", pattern=r"10\skg", path="spaces") == ["spaces:1:10\u00a0kg"]
    assert "The operator is `|`" in desk.call("Grep", pattern=r"10\|kg").remarks
    assert not desk.call("Grep", pattern=r"a\|b", path="plain").remarks
    assert r"The character is `\$`" in desk.call("Grep", pattern="$name").remarks
    assert desk.lines("Grep", pattern=r"\$name") == ["plain:1:a|b $name"]
    assert desk.call("Grep", pattern=r"\$other$", path="plain").remarks.endswith("No match.")
    for path in ("plain", "empty"):
        assert desk.call("Grep", pattern=r"x \|y", path=path, literal=True).remarks.endswith("No match.")


def test_every_file_that_turns_binary_is_named(desk):
    desk.write(dict.fromkeys(["one", "two"], b"hit\n" + b"x\n" * 100_000 + b"\0hit\n"))
    assert "`one`, `two`" in desk.call("Grep", pattern="hit").remarks
