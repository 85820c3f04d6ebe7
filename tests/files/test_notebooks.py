"""Notebook, and Cat of a notebook. An edit must leave the very bytes that nbformat would write."""

import base64
import io
import json
import random
import re

import nbformat
import pytest
from nbformat import v4
from PIL import Image


def png(side):
    Image.frombytes("L", (side, side), random.Random(side).randbytes(side * side)).save(data := io.BytesIO(), "PNG")
    return base64.b64encode(data.getvalue()).decode()


def sample(minor=5):
    outputs = [
        v4.new_output("stream", text="10%\r50%\r100%\n" + "".join(f"row {n}\n" for n in range(1000))),
        *(v4.new_output("display_data", {"image/png": png(n), "text/plain": "<Figure size 1>"}) for n in (40, 50)),
        v4.new_output("display_data", {"text/html": f'<img src="data:image/png;base64,{png(30)}">'}),
        v4.new_output("error", ename="E", evalue="", traceback=["\x1b[0;31mKeyError\x1b[0m: 'k'"]),
    ]
    cells = [
        v4.new_markdown_cell("# Größe 日本\ntext", id="intro", attachments={"a.png": {"image/png": png(20)}}),
        v4.new_code_cell("plot()", id="plot", execution_count=7, outputs=outputs, metadata={"x": 1e-05}),
        v4.new_code_cell("x = 1\ny = 2", id="last"),
    ]
    book = v4.new_notebook(cells=cells)
    if minor < 5:
        book.nbformat_minor = minor
        for cell in book.cells:
            del cell["id"]
    return book


def saved(book):
    return nbformat.writes(book) + "\n"


def shown(here, text=None):
    here.add({"n.ipynb": text or saved(sample())}).ok("Notebook", path="n.ipynb")
    return here


def edit(here, action, **arguments):
    return here.ok("Notebook", path="n.ipynb", action=action, **arguments)


def refused(here, status, action, **arguments):
    return here.refused(status, "Notebook", path="n.ipynb", action=action, **arguments)


def test_cells_and_outputs_are_shown_short_and_one_cell_whole(here):
    text = here.add({"n.ipynb": saved(sample())}).ok("Notebook", path="n.ipynb").text
    assert "--- 1 markdown #intro ---\n# Größe 日本\ntext\n[attachment a.png: image 1, image/png" in text
    assert "--- 2 code #plot In[7] ---\nplot()\n[stdout]\n100%\nrow 0\n" in text and "[error]\nKeyError: 'k'\n" in text
    assert "row 999" in text and "row 500" not in text and "iVBOR" not in text and len(text) < 2000
    result = here.ok("Notebook", path="n.ipynb", cell=2, image=2)
    assert "row 500" in result.text and "iVBOR" not in result.all
    assert [block["data"] for block in result.raw["content"] if block["type"] == "image"] == [png(50)]
    refused(here, "invalid", "show", cell="plot", image=3)


def test_a_long_notebook_is_listed_in_parts(here):
    book = v4.new_notebook(cells=[v4.new_code_cell(f"é{n} " * 300) for n in range(30)])
    first = here.add({"n.ipynb": saved(book)}).ok("Notebook", path="n.ipynb")
    offset = first.text.count("\n--- ") + 1
    assert f"Go on with offset={offset}." in first.remarks
    refused(here, "conflict", "delete", cell=30)
    assert here.ok("Notebook", path="n.ipynb", offset=offset).text.count("\n--- ") == 31 - offset
    edit(here, "delete", cell=30)


@pytest.mark.parametrize("form", ["one line", "broken", "list"])
def test_cat_leaves_out_base64_and_keeps_line_numbers(here, form):
    book, lines = json.loads(saved(sample())), base64.encodebytes(base64.b64decode(png(120))).decode()
    del book["cells"][1]["outputs"][0]
    forms = {"one line": png(120), "broken": lines, "list": lines.splitlines(True)}
    book["cells"][1]["outputs"][0]["data"]["image/png"] = forms[form]
    result = here.add({"n.ipynb": (text := json.dumps(book, indent=1))}).ok("Cat", path="n.ipynb")
    assert len(result.text) < 2500 and "iVBOR" not in result.text and "Notebook" in result.remarks
    assert result.text.endswith(f"\n{len(text.splitlines())}\t}}\n")
    here.pipe(("Cat", {"path": "n.ipynb"}), ("Write", {"path": "copy"}))
    assert here["copy"] == here["n.ipynb"]


STYLES = {
    "Jupyter": lambda book: saved(book).encode(),
    "Windows": lambda book: saved(book).replace("\n", "\r\n").encode("utf-8-sig"),
    "escaped": lambda book: json.dumps(json.loads(saved(book)), indent=2).encode(),
    "compact": lambda book: json.dumps(json.loads(saved(book)), separators=(",", ":"), ensure_ascii=False).encode(),
    "one line": lambda book: json.dumps(json.loads(saved(book))).encode(),
}


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("minor", [4, 5])
def test_edits_give_what_the_same_program_would_have_saved(here, style, minor):
    book = sample(minor)
    shown(here, original := STYLES[style](book))

    def check():
        nbformat.validate(json.loads(here["n.ipynb"]))
        assert here["n.ipynb"] == STYLES[style](book)
        here.ok("Notebook", path="n.ipynb")

    assert "outputs are removed" in edit(here, "replace", cell=2, source='print("é\\n")\n\tz\n').remarks
    book.cells[1].update(source='print("é\\n")\n\tz\n', outputs=[], execution_count=None)
    check()
    edit(here, "replace", cell=1, type="code")
    book.cells[0].update(cell_type="code", outputs=[], execution_count=None)
    del book.cells[0]["attachments"]
    check()
    edit(here, "replace", cell=3, type="raw", source="")
    book.cells[2].update(cell_type="raw", source="")
    del book.cells[2]["outputs"], book.cells[2]["execution_count"]
    check()
    for index, place in (0, {"cell": 0}), (2, {"cell": 2}), (5, {}):
        edit(here, "insert", source=f"ü\n{index}", **place)
        book.cells.insert(index, new := v4.new_code_cell(f"ü\n{index}"))
        new.update(id=json.loads(here["n.ipynb"])["cells"][index]["id"]) if minor == 5 else new.pop("id")
        check()
    for number in 6, 3, 1, 1, 1, 1:
        edit(here, "delete", cell=number)
        del book.cells[number - 1]
        check()
    for _ in range(12):
        here.ok("Undo")
    assert here["n.ipynb"] == original


def test_the_first_insert_makes_a_notebook(here):
    edit(here, "insert", type="markdown", source="# New")
    edit(here, "insert", cell=1, source="1")
    book = nbformat.read(here / "n.ipynb", 4)
    assert [cell.source for cell in book.cells] == ["# New", "1"] and here["n.ipynb"].decode() == saved(book)


def test_a_cell_that_moved_or_changed_is_a_conflict_but_new_outputs_are_not(here, other):
    book = sample()
    book.cells[1].outputs, book.cells[0].source = [], "theirs"
    shown(here).add({"n.ipynb": saved(book)})
    refused(here, "conflict", "delete", cell=1)
    refused(here, "conflict", "replace", cell="#intro", source="mine")
    refused(other, "conflict", "delete", cell=2)
    edit(here, "replace", cell=2, source="one")
    edit(here, "replace", cell=2, source="two")
    edit(here, "insert", cell=1, source="new")
    assert "now cell 3" in refused(here, "conflict", "delete", cell=2)
    edit(here, "replace", cell="#plot", source="three")
    refused(here, "conflict", "delete", cell=3)
    assert [one.source for one in nbformat.read(here / "n.ipynb", 4).cells][:3] == ["theirs", "new", "three"]


def test_an_image_within_markdown_survives_a_replacement(here):
    shown(here, saved(v4.new_notebook(cells=[v4.new_markdown_cell(f"old ![](data:image/png;base64,{png(30)})")])))
    source = here.ok("Notebook", path="n.ipynb", cell=1).text.splitlines()[1]
    assert "iVBOR" not in source + edit(here, "replace", cell=1, source=source.replace("old", "new")).all
    assert nbformat.read(here / "n.ipynb", 4).cells[0].source == f"new ![](data:image/png;base64,{png(30)})"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"cells": [\n<<<<<<< HEAD\n', "merge conflict"),
        ('{"cells": [{}', "line 1"),
        ('{"worksheets": [], "nbformat": 3}', "nbconvert"),
        ("[1]", "no notebook"),
        ("[" * 100_000, "JSON"),
    ],
    ids=range(5),
)
def test_what_is_no_notebook_is_named_and_left_alone(here, text, cause):
    here.add({"n.ipynb": text})
    assert cause in refused(here, "failed", "show") and cause in refused(here, "failed", "insert", source="x")


def test_odd_values_in_a_cell_are_shown_anyway(here):
    outputs = [1, {"output_type": "error", "traceback": 2}, {"data": {"image/png": "é"}}, {"output_type": "stream"}]
    here.add({"n.ipynb": json.dumps({"cells": [{"id": [], "source": "\ud800\x1b", "outputs": outputs}, {}]})})
    assert "damaged" in here.ok("Notebook", path="n.ipynb", cell=1).remarks


def test_it_is_listed_beside_notebooks_and_reads_unasked_where_it_may_not_write(root, outside, connect, daemon):
    agent = connect(root, "--read-root", outside, approve="ask")
    assert "Notebook" not in agent.tools()
    for folder in root, outside:
        (folder / "n.ipynb").write_text(saved(sample()))
        assert "plot()" in agent.ok("Notebook", path=str(folder / "n.ipynb"))
    assert "Notebook" in agent.tools()
    insert = {"path": "n.ipynb", "action": "insert", "cell": 1, "source": "new"}
    asked = agent.call("Notebook", **insert)
    assert asked.status == "approval_required"
    daemon.cli("approve", re.search(r"stockade approve (\w+)", asked.all)[1])
    assert "Inserted code cell 2" in agent.ok("Notebook", **insert)
    assert agent.call("Notebook", path=str(outside / "n.ipynb"), action="delete", cell=1).status == "denied"
