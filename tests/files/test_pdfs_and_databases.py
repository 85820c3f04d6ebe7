"""Cat of a PDF and of a SQLite database."""

import re
import shutil
import sqlite3
import subprocess
import sys
import zlib
from contextlib import closing

import pytest
from PIL import Image


def pdf(*pages, trailer=b"", annotations=(), has_form=True):
    """A page is its lines of text, or a compressed content stream. Every page has the annotations."""
    objects = [b"<</Type/Catalog/Pages 2 0 R>>", b"", b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>"]
    first = 4 + 2 * len(pages)
    added = b" ".join(b"%d 0 R" % number for number, _ in enumerate(annotations, first))
    if annotations and has_form:
        fields = b" ".join(b"%d 0 R" % number for number, one in enumerate(annotations, first) if b"/FT" in one)
        objects[0] = b"<</Type/Catalog/Pages 2 0 R/AcroForm<</Fields[%s]>>>>" % fields
    for page in pages:
        is_packed = isinstance(page, bytes)
        data = page if is_packed else f"BT/F 4 Tf 5 TL 9 9000 Td {''.join(f'({line}) {chr(39)} ' for line in page)}ET"
        data = data if is_packed else data.encode()
        objects.append(b"<</Length %d%s>>stream\n%s\nendstream" % (len(data), b"/Filter/FlateDecode" * is_packed, data))
        objects.append(
            b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 9100]/Resources<</Font<</F 3 0 R>>>>/Contents %d 0 R"
            b"/Annots[%s]>>" % (len(objects), added)
        )
    kids = b" ".join(b"%d 0 R" % number for number in range(5, len(objects) + 1, 2))
    objects[1] = b"<</Type/Pages/Count %d/Kids[%s]>>" % (len(pages), kids)
    objects += [b"<</Type/Annot/Rect[0 0 90 20]%s>>" % one for one in annotations]
    body, table = b"%PDF-1.4\n", b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, one in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(body)
        body += b"%d 0 obj\n%s\nendobj\n" % (number, one)
    end = b"trailer<</Root 1 0 R/Size %d%s>>\nstartxref\n%d\n%%%%EOF\n" % (len(objects) + 1, trailer, len(body))
    return body + table + end


ANNOTATIONS = {
    b"/Subtype/Widget/FT/Tx/T(name)/V<FEFF005A006F00EB>": "[Field name: Zoë]",
    b"/Subtype/Widget/FT/Tx/T(phone)": "[Field phone, empty]",
    b"/Subtype/Widget/FT/Btn/T(agreed)/V/Yes/AS/Yes/AP<</N<</Yes 3 0 R>>>>": "[Field agreed: Yes]",
    b"/Subtype/Text/T(Bo)/Contents(Ask legal\\rfirst)": "[Note by Bo: Ask legal\nfirst]",
    b"/Subtype/FreeText/Contents(Paid)": "[FreeText: Paid]",
    b"/Subtype/StrikeOut/QuadPoints[0 8999 99 8999 0 8994 99 8994]": '[StrikeOut of "one"]',
    b"/Subtype/Link/A<</S/URI/URI(https://example.invalid/a)>>": "[Link: https://example.invalid/a]",
    b"/Subtype/Link/Dest[5 0 R/Fit]": None,
    b"/Subtype/Popup": None,
}


@pytest.mark.parametrize("has_form", [True, False])
def test_form_fields_and_annotations_follow_a_pages_text(here, has_form):
    here.add({"a": pdf(["one", "two"], annotations=ANNOTATIONS, has_form=has_form)})
    expected = ["--- page 1 of 1 ---", "one", "two", *filter(None, ANNOTATIONS.values()), ""]
    assert here.ok("Cat", path="a").text == "\n".join(expected)


def test_a_scan_with_a_form_is_shown_with_its_values(here):
    field = b"/Subtype/Widget/FT/Ch/Ff 2097152/T(days)/Opt[(Mon)(Tue)(Wed)]/V[(Mon)(Wed)]"
    result = here.add({"a": pdf([], annotations=[field])}).ok("Cat", path="a")
    assert "[Field days: Mon, Wed]" in result.text and "Page 1 is shown as an image" in result.remarks


def test_a_schema_with_json_functions_or_newer_syntax_is_read(here):
    with closing(sqlite3.connect(here / "a.db")) as database:
        database.executescript("""
            CREATE TABLE events (body TEXT, kind AS (body ->> 'kind'), CHECK (json_valid(body)));
            CREATE INDEX by_user ON events (json_extract(body, '$.user'));
            CREATE VIEW keys AS SELECT key FROM events, json_each(body);
            CREATE VIEW newer AS SELECT 1;
            INSERT INTO events VALUES ('{"user": 1, "kind": "login"}');
        """)
        assert "| 'login'" in here.ok("Cat", path="a.db").text
        assert "'user'\n'kind'" in here.ok("Cat", path="a.db", symbol="keys").text
        database.executescript("""
            PRAGMA writable_schema = ON;
            UPDATE sqlite_master SET sql = 'CREATE VIEW newer AS SYNTAX OF THE FUTURE' WHERE name = 'newer';
        """)
    before = here.picture()
    assert "| 'login'" in here.ok("Cat", path="a.db").text and here.picture() == before


def test_a_pdf_is_read_by_page(here):
    here.add({"a": pdf(["one", "two"], [], ["three"])})
    result = here.ok("Cat", path="a")
    assert result.text == "--- page 1 of 3 ---\none\ntwo\n--- page 3 of 3 ---\nthree\n"
    assert "without text, as in a scan: 2." in result.remarks
    assert "offset=2" in here.ok("Cat", path="a", limit=1).remarks
    assert here.ok("Cat", path="a", offset=-1).text == "--- page 3 of 3 ---\nthree\n"
    assert "ends at page 3" in here.ok("Cat", path="a", offset=4).remarks
    assert here.ok("Cat", path="a", encoding="latin-1").text.startswith("1\t%PDF-1.4\n")
    assert "three" in here.ok("ReadMany", paths=["a"]).text


def test_following_the_notes_reads_all_of_a_long_pdf(here):
    pages = [[f"w{page}x{line} " + "word " * 8 for line in range(lines)] for page, lines in enumerate([400, 1500, 400])]
    here.add({"a.pdf": pdf(*pages)})
    text, place = "", {"offset": 1}
    while place:
        result = here.ok("Cat", path="a.pdf", **place)
        assert len(result.text) <= 32_000
        text += re.sub("--- page.*\n", "", result.text)
        place = dict(re.findall(r"(offset|column)=(\d+)", result.remarks))
    assert "".join(text.split()) == "".join(line for page in pages for line in page).replace(" ", "")


def test_a_scan_is_shown_as_an_image(here):
    Image.new("RGB", (300, 400), "red").save(here / "scan.pdf")
    result = here.ok("Cat", path="scan.pdf")
    assert [block["mimeType"] for block in result.raw["content"] if block["type"] == "image"] == ["image/jpeg"]


def test_a_locked_a_broken_and_an_exploding_pdf_say_so(here):
    lock = b"/ID[(a)(a)]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O(%s)/U(%s)>>" % (b"o" * 32, b"u" * 32)
    packer = zlib.compressobj()
    start, more = (packer.compress(b" " * 2**22) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    bomb = start + more * 500
    here.add({"locked.pdf": pdf(["a"], trailer=lock), "cut.pdf": pdf(["a"])[:60], "bomb.pdf": pdf(bomb, ["fine"])})
    assert "password" in here.refused("failed", "Cat", path="locked.pdf")
    assert "damaged" in here.refused("failed", "Cat", path="cut.pdf")
    assert "another part" in here.refused("limit", "Cat", path="bomb.pdf")
    assert "fine" in here.ok("Cat", path="bomb.pdf", offset=2).text


def database(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


PEOPLE = """
    CREATE TABLE "peo""ple" (id INTEGER PRIMARY KEY, name TEXT, photo BLOB);
    CREATE INDEX by_name ON "peo""ple" (name);
    WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n LIMIT 1500)
    INSERT INTO "peo""ple" SELECT i, 'é' || char(10) || i, iif(i = 1, zeroblob(5000), NULL) FROM n;
"""


@pytest.mark.parametrize("setting", ["journal_mode = DELETE", "journal_mode = WAL", "encoding = 'UTF-16be'"])
def test_a_database_shows_its_tables_and_no_file_changes(here, setting):
    database(here / "a?b#%41.db", f"PRAGMA {setting}; {PEOPLE}")
    before = here.picture()
    text = here.ok("Cat", path="a?b#%41.db").text
    assert text.startswith('--- peo"ple: 1,500 rows ---\nCREATE TABLE') and "CREATE INDEX by_name" in text
    assert text.endswith("photo\n1 | 'é\\n1' | <blob of 5,000 bytes>\n2 | 'é\\n2' | NULL\n3 | 'é\\n3' | NULL\n")
    rows = here.ok("Cat", path="a?b#%41.db", symbol='PEO"PLE', offset=-3, limit=2)
    assert rows.text.endswith("1498' | NULL\n1499 | 'é\\n1499' | NULL\n") and "offset=1500" in rows.remarks
    assert 'peo"ple' in here.refused("failed", "Cat", path="a?b#%41.db", symbol="other")
    assert here.picture() == before


WRITER = """
import sqlite3, sys
connection = sqlite3.connect("a.db", isolation_level=None)
for line in sys.stdin:
    connection.execute(line)
    print(flush=True)
"""


@pytest.fixture
def write(here):
    """From another process, since closing any descriptor of a file drops a process's locks on it."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER], cwd=here.folder, text=True, **pipes) as writer:

        def execute(*statements):
            for statement in statements:
                print(statement, file=writer.stdin, flush=True)
                assert writer.stdout.readline()

        yield execute


def test_a_live_writers_commits_are_seen_in_its_log_and_in_a_copy(here, write):
    write("PRAGMA journal_mode = WAL", "CREATE TABLE t (a)", "INSERT INTO t VALUES (1)")
    write("BEGIN IMMEDIATE", "INSERT INTO t VALUES (2)")
    for name, suffixes in ("bare", ["", "-wal"]), ("crashed", ["", "-wal", "-shm"]):
        for suffix in suffixes:
            shutil.copy(here / f"a.db{suffix}", here / f"{name}.db{suffix}")
    before = here.picture()
    for name in "a.db", "bare.db", "crashed.db":
        assert "t: 1 row " in here.ok("Cat", path=name).text
    assert here.picture() == before
    write("COMMIT")
    assert "t: 2 rows" in here.ok("Cat", path="a.db").text


def test_a_locked_or_damaged_database_says_so(here, write):
    write("CREATE TABLE t (a)", "BEGIN EXCLUSIVE")
    assert "locked" in here.refused("failed", "Cat", path="a.db")
    write("COMMIT")
    assert "t: 0 rows" in here.ok("Cat", path="a.db").text
    here.add({"bad.db": here["a.db"][:100] + b"\xff" * 8092})
    assert "malformed" in here.refused("failed", "Cat", path="bad.db")


def test_a_table_that_cannot_be_counted_still_shows_its_first_rows(here):
    database(here / "a.db", PEOPLE + 'DROP INDEX by_name; UPDATE "peo""ple" SET name = hex(zeroblob(99)) WHERE id > 3')
    data = here["a.db"]
    middle = len(data) // 8192 * 4096
    text = here.add({"a.db": data[:middle] + b"\xff" * 4096 + data[middle + 4096 :]}).ok("Cat", path="a.db").text
    assert "malformed); the largest rowid is 1,500" in text and "3 | 'é\\n3'" in text


def test_endless_views_unknown_modules_and_many_tables_get_a_bounded_answer(here):
    database(
        here / "a.db",
        "BEGIN; CREATE VIEW endless AS WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i FROM n) SELECT max(i) "
        "FROM n; CREATE TABLE long AS SELECT hex(zeroblob(1000000)) a, CAST(x'ff1b' AS TEXT) b;"
        + "".join(f"CREATE TABLE t{number} ({'c' * 200});" for number in range(300))
        + "PRAGMA writable_schema = ON; INSERT INTO sqlite_master VALUES "
        "('table', 'odd', 'odd', 0, 'CREATE VIRTUAL TABLE odd USING absent(a)'); COMMIT;",
    )
    result = here.ok("Cat", path="a.db")
    assert len(result.text) <= 32_000 and "no such module" in result.text and r"'\xff\x1b'" in result.text
    assert "of 303. Go on with offset=" in result.remarks
    assert "takes more than" in here.ok("Cat", path="a.db", symbol="endless").text
