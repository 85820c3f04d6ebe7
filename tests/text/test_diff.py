def test_files(desk):
    desk.write({"a": b"one\ntwo\n", "b": b"one\ntw\xff\n", "c": b"one\r\ntwo\r\n", "d": "one\ntwo\n".encode("utf-16")})
    assert desk.lines("Diff", old="a", new="b") == ["--- a", "+++ b", "@@ -1,2 +1,2 @@", " one", "-two", "+tw\\xff"]
    assert "No differences" in desk.call("Diff", old="a", new="a").remarks
    assert "line endings" in desk.call("Diff", old="a", new="c").remarks
    assert "No differences" in desk.call("Diff", old="a", new="c", ignore_whitespace=True).remarks
    assert "same text" in desk.ok("Diff", old="a", new="d")
    assert "-two" in desk.pipe(("Head", {"path": "a", "lines": 1}), ("Diff", {"old": "a"})).text


def test_binary_and_huge_files_are_compared_without_a_diff(desk):
    desk.write({"a": b"\x7fELF\0\0\1" + bytes(57), "b": b"\x7fELF\0\0\2" + bytes(57)})
    desk.write({"c": "x\n" * 9_000_000, "d": "x\nx\ny\n"})
    assert "from byte 7: binary (application/x-executable" in desk.ok("Diff", old="a", new="b")
    assert "from line 3" in desk.ok("Diff", old="c", new="d")


def test_folders(desk):
    for side in ("old", "new"):
        desk.write({f"{side}/{name}": f"{side}-{name}\n" for name in ("f", ".env", "node_modules/x")})
        desk.write({f"{side}/same": "1\n", f"{side}/{side}-only/x": ""})
    (desk.folder / "old/link").symlink_to(desk.outside / "secret.txt")
    (desk.folder / "new/link").symlink_to("same")
    result = desk.call("Diff", old="old", new="new")
    assert "+new-f" in result.text and "Only in new: new-only\n" in result.text and "is a link to" in result.text
    assert not any(text in result.text for text in ("-.env", "node_modules", "outside secret", "only/x"))
    assert "hidden" in result.remarks
    assert desk.call("Diff", old="old", new="new/f").status == "invalid"
