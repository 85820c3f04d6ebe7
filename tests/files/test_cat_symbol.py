"""Cat's `symbol`."""

import pytest

SOURCE = """import a


class Shop:
    # Größe
    @property
    def price(self):
        return 1

    def open(self):
        pass

    @price.setter
    def price(self, value):
        pass


class Door:
    def open(self):
        return 2
"""


def numbers(result):
    return [int(row.split("\t")[0]) for row in result.text.splitlines() if row]


@pytest.mark.parametrize(("codec", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_a_definition_comes_with_its_comments_decorators_and_overloads(here, codec, newline):
    here.add({"a.py": SOURCE.replace("\n", newline).encode(codec)})
    result = here.ok("Cat", path="a.py", symbol="Shop.price")
    assert result.text.startswith("5\t    # Größe\n6\t    @property\n") and numbers(result) == [5, 6, 7, 8, 13, 14, 15]
    here.refused("conflict", "Edit", path="a.py", lines="11", new="x")
    here.ok("Edit", path="a.py", lines="8", new="        return 3")
    assert here["a.py"] == SOURCE.replace("return 1", "return 3").replace("\n", newline).encode(codec)


def test_several_matches_are_shown_if_short_and_else_listed(here):
    here.add({"a.py": SOURCE, "b.py": SOURCE + "        a\n" * 100})
    result = here.ok("Cat", path="a.py", symbol="open")
    assert numbers(result) == [10, 11, 19, 20] and "Shop.open (10-11), Door.open (19-20)" in result.remarks
    assert "Shop.open (10-11), Door.open (19-120)" in here.refused("failed", "Cat", path="b.py", symbol="open")


def test_no_match_names_what_there_is(here):
    here.add({"a.py": SOURCE, "a.lua": "def a; end\n"})
    assert "Nearest: Shop.price (5-8)" in here.refused("failed", "Cat", path="a.py", symbol="Shop.prize")
    assert "It has Door.open (19-20)." in here.refused("failed", "Cat", path="a.py", symbol="Door.zzz")
    assert "Grep" in here.refused("invalid", "Cat", path="a.lua", symbol="a")


def test_a_long_definition_is_read_in_parts_and_piped_whole(here):
    here.add({"a.ts": "let a;\nclass A {\n" + "  method() { return 'some text'; }\n" * 1200 + "}\nlet b;\n"})
    first = here.ok("Cat", path="a.ts", symbol="A")
    assert f"offset={(offset := numbers(first)[-1] + 1)}." in first.remarks
    assert numbers(first) + numbers(here.ok("Cat", path="a.ts", symbol="A", offset=offset)) == list(range(2, 1204))
    assert numbers(here.ok("Cat", path="a.ts", symbol="A", limit=2)) == [2, 3]
    here.pipe(("Cat", {"path": "a.ts", "symbol": "A"}), ("Write", {"path": "b"}))
    assert here["b"] == here["a.ts"][7:-7]
