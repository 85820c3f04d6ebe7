import base64
import hashlib
import os

import pytest

from tests.harness import write_tree

TABLE = "pear\t10\tvert\ncafé\t9\tbrûlé\ncafé\t9\tbrûlé\napple\t-1.5\trouge\n"
ROWS = TABLE.splitlines()
CASES = [
    ("Head", {"lines": 1}, ROWS[:1]),
    ("Tail", {"lines": 2}, ROWS[2:]),
    ("Tail", {"from_line": 2}, ROWS[1:]),
    ("Tail", {"lines": 0}, []),
    ("Sort", {}, sorted(ROWS)),
    ("Sort", {"order": "numeric", "field": 2, "delimiter": "\\t", "unique": True}, [ROWS[3], ROWS[1], ROWS[0]]),
    ("Uniq", {"count": True, "only": "repeated"}, [f"      2 {ROWS[1]}"]),
    ("Cut", {"fields": "3,1"}, ["vert\tpear", "brûlé\tcafé", "brûlé\tcafé", "rouge\tapple"]),
    ("Cut", {"characters": "3-4"}, ["ar", "fé", "fé", "pl"]),
    ("Tr", {"characters": "éa-c", "to": "EA-C"}, [row.translate(str.maketrans("éabc", "EABC")) for row in ROWS]),
    ("Awk", {"program": '$3 == "brûlé" { n += $2; w = length($1) } END { print n, w }'}, ["18 4"]),
    ("Bat", {"ranges": ["4:4"]}, [f"   4 {ROWS[3]}"]),
]
READERS = {
    **{tool: {"path": "in", **arguments} for tool, arguments, _ in CASES},
    **{tool: {"path": "in"} for tool in ("Jq", "Yq")},
    "Wc": {"paths": "in"},
}
ANY_FILE = {
    "Base64": {"path": "in"},
    "Hexdump": {"path": "in"},
    "Checksum": {"paths": "in"},
    "Diff": {"old": "in", "new": "in"},
}


@pytest.mark.parametrize(
    ("encoding", "ending"),
    [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("cp1252", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")],
)
def test_filters_agree_across_encodings_and_endings(desk, encoding, ending):
    desk.write({"-a=b $(x).tsv": TABLE.replace("\n", ending).encode(encoding)})
    for tool, arguments, expected in CASES:
        assert desk.lines(tool, path="-a=b $(x).tsv", **arguments) == expected, tool
    assert desk.lines("Wc", paths="-a=b $(x).tsv")[1].startswith("4\t12\t")


def test_filters_read_the_pipe(desk):
    desk.write({"in": TABLE})
    for tool, arguments, expected in CASES:
        result = desk.pipe(("Head", {"path": "in"}), (tool, arguments))
        assert result.status == "ok" and "\n".join(expected) in result.text, (tool, result)
    assert desk.call("Head").status == "invalid"


def test_pipes_carry_the_bytes_themselves(desk):
    data = "é é\r\n".encode() + b"x" * 70_000 + b"\n\xff\x1b[0m" + b"x" * 2_000_000 + b"\nlast"
    desk.write({"in": data})
    for first in (("Head", {"path": "in"}), ("Tail", {"path": "in"})):
        result = desk.pipe(first, ("Base64", {}), ("Base64", {"decode": True}), ("Checksum", {}))
        assert hashlib.sha256(data).hexdigest() in result.text
    shown = desk.ok("Head", path="in")
    assert "\\xff" in shown and "more characters" in shown and len(shown) < 6000


def test_binaries_are_described(desk):
    desk.write({"in": b"\x89PNG\r\n\x1a\n" + bytes(4000)})
    for tool, arguments in READERS.items():
        result = desk.call(tool, **arguments)
        assert result.status == "failed" and "image/png" in result.remarks and not result.text.strip(), tool


def test_special_and_missing_files_are_explained(desk):
    for make, cause in ((lambda path: None, "does not exist"), (os.mkfifo, "named pipe")):
        make(desk.folder / "in")
        for tool, arguments in (READERS | ANY_FILE).items():
            assert cause in desk.call(tool, **arguments).remarks, tool


@pytest.mark.parametrize("target", [".env", "../../proj-old/secret.txt"])
def test_hidden_and_outside_files_are_refused(desk, target):
    desk.write({".env": "1\n"})
    (desk.folder / "in").symlink_to(target)
    tools = {**READERS, **ANY_FILE, "FileType": {"paths": "in"}}
    assert {desk.call(tool, **arguments).status for tool, arguments in tools.items()} == {"denied"}
    (desk.folder / "in").unlink()
    desk.write({"in": "1\n"})
    assert {desk.call(tool, **arguments).status for tool, arguments in tools.items()} == {"ok"}


def test_at_container(agent, root):
    (root / "a").write_text("1.10\n1.9\n")
    assert agent.ok("Sort", path="a", order="version", reverse=True, sandbox="container") == "1.10\n1.9\n"
    assert agent.ok("Tail", path="a", lines=1, sandbox="container") == "1.9\n"


def test_a_giant_line_is_refused_by_tools_that_would_hold_it(desk):
    desk.write({"in": "x" * 9_000_000})
    for tool in ("Sort", "Uniq", "Cut", "Awk", "Bat"):
        assert desk.call(tool, **READERS[tool]).status == "limit", tool
    assert desk.lines("Wc", paths="in")[1] == "1\t1\t9000000\t9000000\tin"
    assert desk.ok("Tr", path="in", characters="x", squeeze=True) == "x"


def test_cut_reads_quoted_fields(desk):
    desk.write({"a.csv": 'id,name\r\n1,"Doe, ""J""\nJr"\r\n', "open.csv": 'a,"b\n'})
    assert desk.ok("Cut", path="a.csv", fields="2", csv=True) == 'name\n"Doe, ""J""\nJr"\n'
    assert "csv" in desk.call("Cut", path="a.csv", fields="2", delimiter=",").remarks
    assert "delimiter" in desk.call("Cut", path="a.csv", fields="2").remarks
    assert desk.call("Cut", path="open.csv", fields="1", csv=True).status == "failed"
    for arguments in ({}, {"fields": "3-1"}, {"fields": "0"}, {"fields": "1", "delimiter": "::"}):
        assert desk.call("Cut", path="a.csv", **arguments).status == "invalid"


def test_tr(desk):
    desk.write({"a": "a1,,b22\\^]\n"})
    assert desk.ok("Tr", path="a", characters="[:digit:]", delete=True) == "a,,b\\^]\n"
    assert desk.ok("Tr", path="a", characters="a-z", to="\\n", complement=True, squeeze=True) == "a\nb\n"
    assert desk.ok("Tr", path="a", characters="^]\\\\", to="_") == "a1,,b22___\n"
    assert desk.call("Tr", path="a", characters="z-a", to="x").status == "invalid"


@pytest.mark.parametrize(
    "program",
    [
        'BEGIN { system("echo ran" 1) }',
        'BEGIN { "echo ran1" | getline x; print x }',
        'BEGIN { print "echo ran" 1 | "sh" }',
        'BEGIN { getline x < "other"; print x }',
        'BEGIN { ARGV[1] = "other" } { print }',
        '@include "other"',
        '@load "readfile"; BEGIN { print readfile("other") }',
    ],
)
def test_awk_runs_and_opens_nothing_else(desk, program):
    desk.write({"in": "a\n", "other": "ran1 ) (\n"})
    result = desk.call("Awk", program=program, path="in")
    assert result.status in ("failed", "denied") and not any(line.startswith("ran1") for line in result.all.split("\n"))
    assert "ran1 )" not in result.all


def test_awk_variables_arrive_as_sent(desk):
    for value in ("C:\\new", "@/x/", "two\nlines"):
        assert desk.ok("Awk", program="BEGIN { print v }", variables={"v": value}) == f"{value}\n"


def test_bat_obeys_no_config(connect, root):
    write_tree(root, {"in": "a\tb\r\n", "config": "--line-range=9:9\n"})
    envs = {"BAT_CONFIG_PATH": "config", "BAT_OPTS": "--paging=always --pager='echo ran'"}
    agent = connect(root, env=envs)
    assert agent.call("Bat", path="in", envs=envs).status == "denied"
    shown = agent.ok("Bat", path="in", show_all=True)
    assert "␍␊" in shown and "ran" not in shown


def test_base64(desk):
    desk.write({"blob": b"\x89PNG\r\n\x1a\n\xfb\xff" + bytes(20)})
    encoded = desk.ok("Base64", path="blob", url_safe=True).strip()
    assert base64.urlsafe_b64decode(encoded) == (desk.folder / "blob").read_bytes()
    assert "image/png" in desk.ok("Base64", text=encoded, decode=True)
    assert desk.ok("Base64", text="Y2Fm\nw6k", decode=True) == "café"
    assert "`!`" in desk.call("Base64", text="abc!", decode=True).remarks


def test_checksum_hexdump_and_file_type(desk):
    desk.write({"a": b"#!/bin/sh\r\ncaf\xe9\r\n", "z": b"PK\3\4" + bytes(40), "empty": ""})
    digest = hashlib.md5((desk.folder / "a").read_bytes()).hexdigest()
    assert desk.ok("Checksum", paths="a", algorithm="md5", expected=digest.upper()) == f"{digest}  a\n"
    assert desk.call("Checksum", paths="a", expected=digest).status == "failed"
    assert desk.ok("Hexdump", path="a", offset=-4, length=2).split() == ["0000000d", "66", "e9", "|f.|"]
    assert desk.lines("FileType", paths=["a", "z", "empty", "."]) == [
        "a: text, CP1252 (a guess), CRLF line endings, script for `/bin/sh`, 17 B",
        "z: binary, application/zip, 44 B",
        "empty: empty",
        ".: folder",
    ]
