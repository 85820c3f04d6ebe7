import io
import os
import stat
import subprocess
import tarfile
import zipfile

import pytest

from tests.harness import write_tree
from tests.text.agents import Desk, module_agent

FILES = {"src/a.txt": b"caf\xe9\r\n", "src/é [1]/-b": b"\0\1", "src/run.sh": b"#!/bin/sh\n"}
FILE, LINK, HARD, DEVICE = tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.CHRTYPE


@pytest.fixture(scope="module")
def writer(daemon, tmp_path_factory):
    with module_agent(daemon, tmp_path_factory) as agent:
        yield agent


@pytest.fixture
def desk(writer):
    return Desk(writer)


def snapshot(folder):
    return {
        str(path.relative_to(folder)): (
            path.lstat().st_mode,
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in folder.rglob("*")
    }


def pack(kind, entries, mode=0o644):
    """An archive of `(name, type, content or target)`."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") if kind == "Tar" else zipfile.ZipFile(buffer, "w") as archive:
        for name, type_, content in entries:
            if kind == "Tar":
                member = tarfile.TarInfo(name)
                member.type, member.mode = type_, mode
                member.size, member.linkname = (len(content), "") if type_ == FILE else (0, content)
                archive.addfile(member, io.BytesIO(content.encode()))
            else:
                member = zipfile.ZipInfo(name)
                member.external_attr = ((stat.S_IFLNK if type_ == LINK else stat.S_IFREG) | mode) << 16
                archive.writestr(member, content)
    return buffer.getvalue()


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz", "a.zip"])
def test_archives_pass_both_ways_with_the_real_programs(desk, name):
    kind = "Zip" if name == "a.zip" else "Tar"
    source = desk.write(FILES) / "src"
    (source / "run.sh").chmod(0o755)
    (source / "empty").mkdir()
    (source / "link").symlink_to("a.txt")
    desk.ok(f"{kind}Create", path=f"made/{name}", sources="src")
    unpack, repack = (["unzip", "-q"], ["zip", "-qry"]) if kind == "Zip" else (["tar", "xf"], ["tar", "caf"])
    options = {"cwd": desk.folder / "made", "check": True, "env": {**os.environ, "LC_ALL": "C.UTF-8"}}
    subprocess.run([*unpack, name], **options)
    assert snapshot(desk.folder / "made/src") == snapshot(source)

    subprocess.run([*repack, f"../{name}", "src"], **options)
    assert "src/é [1]/-b\t2 B" in desk.ok(f"{kind}List", path=name, sandbox="readonly")
    before = snapshot(desk.folder)
    desk.ok(f"{kind}Extract", path=name, destination="out", strip_components=1)
    assert snapshot(desk.folder / "out") == snapshot(source)
    desk.ok("Undo")
    assert snapshot(desk.folder) == before


@pytest.mark.parametrize("kind", ["Tar", "Zip"])
def test_hidden_ignored_and_outside_files_are_not_packed(desk, kind):
    desk.write({"a": "1", ".env": "secret", "sub/.env.local": "secret", "node_modules/x": "2", "b.log": "3"})
    (desk.folder / "out").symlink_to(desk.outside)
    os.mkfifo(desk.folder / "pipe")
    name = f"all.{kind.lower()}"

    def packed(**arguments):
        result = desk.call(f"{kind}Create", path=name, sources=".", exclude="*.log", **arguments)
        assert result.status == "ok" and ".env.local" in result.remarks, result
        return {line.split("\t")[0] for line in desk.lines(f"{kind}List", path=name)}

    assert packed() == {"a", "out", "sub/"}
    assert desk.call(f"{kind}Create", path=name, sources="a").status == "failed"
    assert packed(ignored=True, overwrite=True) == {"a", "out", "sub/", "node_modules/", "node_modules/x"}
    desk.ok("Undo")
    assert len(desk.lines(f"{kind}List", path=name)) == 3
    for arguments in ({"sources": ".env"}, {"sources": "out"}, {"path": ".vscode/x"}, {"path": "out/x"}):
        assert desk.call(f"{kind}Create", **{"path": "x", "sources": "a", **arguments}).status == "denied"
    assert desk.call(f"{kind}List", path="out/secret.txt").status == "denied"


ESCAPES = [
    [("../escaped", FILE, "x")],
    [("a/../../../proj-old/secret.txt", FILE, "x")],
    [("{outside}/secret.txt", FILE, "x")],
    [("out/secret.txt", FILE, "x")],
    [(".git/hooks/pre-commit", FILE, "x")],
    [("sub/.VSCode/tasks.json", FILE, "x")],
    [(".env", FILE, "x")],
    [("l", LINK, "{outside}"), ("l/secret.txt", FILE, "x")],
    [("l", LINK, "../../proj-old")],
    [("l", LINK, ".git"), ("l/config", FILE, "x")],
    [("l", LINK, ".env")],
    [("l", LINK, "later/../x"), ("later", LINK, ".")],
]
TAR_ESCAPES = [[("h", HARD, target)] for target in ("../../proj-old/secret.txt", ".env", "kept")] + [
    [("d", DEVICE, "")]
]


@pytest.mark.parametrize(
    ("kind", "entries"), [*(("Tar", one) for one in ESCAPES + TAR_ESCAPES), *(("Zip", one) for one in ESCAPES)]
)
def test_one_bad_entry_leaves_everything_as_it_was(desk, kind, entries):
    entries = [(name.format(outside=desk.outside), t, text.format(outside=desk.outside)) for name, t, text in entries]
    good = [("new/file", FILE, "new"), ("kept", FILE, "replaced")][: 1 if entries[0][1] == HARD else 2]
    desk.write({"bad": pack(kind, good + entries), "good": pack(kind, good), "kept": "old", ".env": "secret"})
    (desk.folder / "out").symlink_to(desk.outside)
    before = snapshot(desk.folder), snapshot(desk.outside)
    result = desk.call(f"{kind}Extract", path="bad", overwrite=True)
    way_on = "--approve local" if any(".VSCode" in name for name, _, _ in entries) else "Nothing was extracted"
    assert result.status == "denied" and way_on in result.remarks
    assert (snapshot(desk.folder), snapshot(desk.outside)) == before
    desk.ok(f"{kind}Extract", path="good", overwrite=True)
    assert (desk.folder / "new/file").read_text() == "new"


@pytest.mark.parametrize("kind", ["Tar", "Zip"])
def test_existing_files(desk, kind):
    desk.write({"x": pack(kind, [("a", FILE, "1"), ("b", FILE, "new")], mode=0o4777), "b": "old"})
    assert desk.call(f"{kind}Extract", path="x").status == "failed"
    assert sorted(os.listdir(desk.folder)) == ["b", "x"]
    desk.ok("Cat", path="b")
    desk.write({"b": "changed"})
    assert desk.call(f"{kind}Extract", path="x", overwrite=True).status == "conflict"
    desk.ok("Cat", path="b")
    desk.ok(f"{kind}Extract", path="x", overwrite=True, include="b", sandbox="container")
    assert snapshot(desk.folder).keys() == {"b", "x"} and snapshot(desk.folder)["b"] == (0o100755, b"new")
    desk.ok("Undo")
    assert (desk.folder / "b").read_text() == "changed"
    assert desk.call(f"{kind}Extract", path="x", destination="d", sandbox="readonly").status == "denied"


def test_hard_links_inside_an_archive(desk):
    desk.write({"x": pack("Tar", [("a", FILE, "1"), ("b", HARD, "a")])})
    desk.ok("TarExtract", path="x")
    assert (desk.folder / "a").samefile(desk.folder / "b")


def test_damaged_archives_change_nothing(desk):
    entries = [("a", FILE, "1" * 512), ("b", FILE, "two" * 1000)]
    tar, zipped = pack("Tar", entries), pack("Zip", entries)
    cases = {
        "cut.tar": tar[:2000],
        "cut-header.tar": tar[:1100],
        "header.tar": tar[:1024] + b"junk" + tar[1028:],
        "other.tar": zipped,
        "cut.zip": zipped[:2000],
        "flipped.zip": zipped.replace(b"twotwo", b"twoTwo", 1),
        "empty.zip": b"",
    }
    desk.write(cases)
    for name in cases:
        result = desk.call(f"{name[-3:].title()}Extract", path=name, destination="out")
        assert result.status == "failed" and name in result.remarks, result
        assert not (desk.folder / "out").exists()


def test_zips_from_windows(desk):
    with zipfile.ZipFile(desk.folder / "w.zip", "w") as archive:
        member = zipfile.ZipInfo("docs\\a.txt")
        member.create_system = 0
        archive.writestr(member, "1")
    desk.ok("ZipExtract", path="w.zip")
    assert (desk.folder / "docs/a.txt").read_text() == "1"


def test_the_cap_on_unpacked_size(own_daemon, root):
    own_daemon.configure("[limits]\nunpacked_bytes = 100_000\n")
    agent = own_daemon.connect(root)
    for kind in ("Tar", "Zip"):
        write_tree(root, {kind: pack(kind, [(name, FILE, "x" * 60_000) for name in "ab"])})
        result = agent.call(f"{kind}Extract", path=kind, destination=f"{kind}-out")
        assert result.status == "limit" and "unpacked_bytes" in result.remarks and not (root / f"{kind}-out").exists()
        agent.ok(f"{kind}Extract", path=kind, destination=f"{kind}-out", include="a")


def test_the_approval_prompt_names_the_entries(connect, daemon, root):
    write_tree(root, {"x": pack("Zip", [("packed-entry", FILE, "1")]), "loose-file": "2"})
    agent = connect(root, approve="ask")
    assert agent.call("ZipExtract", path="x").status == "approval_required"
    assert agent.call("TarCreate", path="y.tar", sources=".").status == "approval_required"
    pending = daemon.cli("approvals").stdout
    assert "packed-entry" in pending and "loose-file" in pending
    assert sorted(os.listdir(root)) == ["loose-file", "x"]


@pytest.mark.parametrize("tool", ["TarList", "TarExtract"])
def test_a_tar_that_ends_oddly_is_remarked_on(desk, tool):
    whole = pack("Tar", [("a", FILE, "1")])
    cases = [(whole, None), (whole[:1024], "no end marker"), (whole + whole, "goes on after its end marker")]
    for data, remark in cases:
        desk.write({"x.tar": data})
        result = desk.call(tool, path="x.tar", **({"overwrite": True} if tool == "TarExtract" else {}))
        assert result.status == "ok", result
        assert result.remarks.count(remark) == 1 if remark else "marker" not in result.remarks


def test_a_tar_with_a_giant_header_is_refused(desk):
    for name, length in (("sound", 1000), ("giant", 2_000_000)):
        with tarfile.open(desk.folder / name, "w:gz", pax_headers={"comment": "x" * length}) as tar:
            tar.addfile(tarfile.TarInfo("a"))
    assert desk.call("TarList", path="giant").status == "limit"
    assert desk.ok("TarList", path="sound").startswith("a\t")


@pytest.mark.parametrize("kind", ["Tar", "Zip"])
def test_strip_components_counts_as_tar_does_and_names_what_it_drops(desk, kind):
    desk.write({"x": pack(kind, [("./top/a", FILE, "1"), ("./README", FILE, "2")])})
    assert not desk.call(f"{kind}Extract", path="x", destination="one", strip_components=1).remarks
    assert snapshot(desk.folder / "one").keys() == {"top", "top/a", "README"}
    assert "README" in desk.call(f"{kind}Extract", path="x", destination="two", strip_components=2).remarks
    assert snapshot(desk.folder / "two").keys() == {"a"}
    assert desk.call(f"{kind}Extract", path="x", destination="three", strip_components=3).status == "failed"
    assert not (desk.folder / "three").exists()


@pytest.mark.parametrize("kind", ["Tar", "Zip"])
def test_archives_make_no_twin_of_a_look_alike_name(desk, kind):
    desk.write({"a": "1", "e\u0301.x": "old", "e\u0301/kept": ""})
    assert "already exists" in desk.call(f"{kind}Create", path="é.x", sources="a").remarks
    desk.ok(f"{kind}Create", path="é.x", sources="a", overwrite=True)
    assert "look-alike" in desk.call(f"{kind}Extract", path="é.x", destination="é").remarks
    assert snapshot(desk.folder).keys() == {"a", "e\u0301.x", "e\u0301", "e\u0301/kept", "e\u0301/a"}


def test_an_extracted_file_too_large_to_be_the_agents_own_is_remarked_on_once(desk):
    desk.write({"x": pack("Tar", [(".env.local", FILE, "1"), (".env", FILE, "2" * 300_000)])})
    assert desk.call("TarExtract", path="x").remarks.count("now a hidden file") == 1
