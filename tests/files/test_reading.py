import base64
import io
import os
import random
import socket
import unicodedata

import pytest
from PIL import ExifTags, Image

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)
PROSE = {
    "cp1252": "Le café coûte 3 € — très cher.\nGrößenänderung “quoted”\n",
    "cp1251": "Привет, мир! Это обычный текст на русском языке.\nВторая строка этого файла.\n",
    "koi8-r": "Привет, мир! Это обычный текст на русском языке.\nВторая строка этого файла.\n",
    "cp1253": "Καλημέρα κόσμε, αυτό είναι ένα απλό κείμενο.\nΗ δεύτερη γραμμή του αρχείου.\n",
    "cp1250": "Příliš žluťoučký kůň úpěl ďábelské ódy, řekl děda.\nZažil jsem něco, čemu člověk těžko uvěří.\n",
    "cp1255": "שלום עולם, זהו טקסט פשוט בעברית.\nזאת השורה השנייה של הקובץ.\n",
    "cp1256": "مرحبا بالعالم، هذا نص بسيط باللغة العربية.\nهذا هو السطر الثاني من الملف.\n",
    "cp932": "# これは日本語のコメントです。\nname = '設定ファイルを読み込む'\n",
    "euc_jp": "# これは日本語のコメントです。\nname = '設定ファイルを読み込む'\n",
    "gb18030": "# 这是一个中文的注释，用来说明这个文件。\nname = '我们在这里读取配置'\n",
    "big5": "# 這是一個中文的註解，用來說明這個檔案。\nname = '我們在這裡讀取設定'\n",
    "cp949": "# 이것은 한국어로 된 주석입니다.\nname = '설정 파일을 읽는다'\n",
    **dict.fromkeys(
        ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"],
        "first line: naïve 😀\n\tsecond line has ਊ and ਁ, whose code units hold the byte of a line feed\n",
    ),
}


def numbered(lines, first=1):
    return "".join(f"{number}\t{line}\n" for number, line in enumerate(lines, first))


@pytest.mark.parametrize("codec", PROSE)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_in_any_encoding(here, codec, newline):
    lines = PROSE[codec].splitlines()
    here.add({"f": PROSE[codec].replace("\n", newline).encode(codec)})
    assert here.ok("Cat", path="f").text == numbered(lines)
    assert here.ok("Cat", path="f", offset=-1).text == here.ok("Cat", path="f", offset=2).text == numbered(lines[1:], 2)


@pytest.mark.parametrize("text", ["café\n", "é", "a\u00a0b\n", "Müller;Straße\n", "ação, coração\n"])
def test_a_little_western_text_is_not_taken_for_another_script(here, text):
    result = here.add({"f": text.encode("cp1252")}).ok("Cat", path="f")
    assert result.text == numbered([text.strip("\n")])
    assert "CP1252 (a guess)" in result.remarks and "`encoding`" in result.remarks


@pytest.mark.parametrize("start", ["BMI,age", "MZ", "ID3 tags", "~{ab~}", "\x1b[31m"])
def test_utf_8_is_text_however_it_starts(here, start):
    assert here.add({"f": f"{start}\r\né\r\n"}).ok("Cat", path="f", offset=2).text == "2\té\n"


def test_an_encoding_can_be_named_declared_or_found_late(here):
    here.add({"a": "ş\n".encode("cp1254"), "b": "# coding: cp1254\nş\n".encode("cp1254")})
    here.add({"c": b"plain\n" * 50_000 + "café\n".encode("cp1252")})
    assert here.ok("Cat", path="a", encoding="cp1254").text == "1\tş\n"
    assert here.ok("Cat", path="b", offset=2).text == "2\tş\n"
    assert here.ok("Cat", path="c", offset=-1).text == "50001\tcafé\n"
    for unusable in ("nonsense", "hex", "rot13", "utf-7", "idna", "unicode_escape"):
        assert "not supported" in here.refused("invalid", "Cat", path="a", encoding=unusable)
    assert here.ok("Cat", path="a", encoding="utf-32").text


def test_bad_bytes_and_control_characters_are_marked(here):
    here.add({"f": "é ok é\n".encode() + b"bad \xff\n\x1b[31mred\rback\n"})
    assert "(a guess)" in (remarks := here.ok("Cat", path="f").remarks) and "`encoding`" in remarks
    assert here.ok("Cat", path="f", encoding="utf-8").text == numbered(["é ok é", r"bad \xff", r"\x1b[31mred\x0dback"])
    assert here.add({"h": "a,b\n" * 20 + "c\0\n"}).ok("Cat", path="h", offset=-1).text == "21\tc\\x00\n"
    assert here.add({"g": b"a \xff\n"}).ok("Cat", path="g", encoding="utf-8").text == "1\ta \\xff\n"


@pytest.mark.parametrize("content", ["a", "a\n", "\n", "\n\n", "a\n\nb", "  é\t%s %d\n", "x\n" * 1499, "x\n" * 1500])
def test_the_short_path_agrees_with_the_general_one(here, content):
    here.add({"f": content})
    expected = numbered(content.splitlines())
    assert here.ok("Cat", path="f").text == here.ok("Cat", path="f", encoding="utf-8").text == expected


def test_ranges(here):
    here.add({"f": "".join(f"line {n}\n" for n in range(1, 101)), "empty": ""})
    middle = here.ok("Cat", path="f", offset=10, limit=2)
    assert middle.text == "10\tline 10\n11\tline 11\n"
    assert "of 100" in middle.remarks and "offset=12" in middle.remarks
    assert here.ok("Cat", path="f", offset=-2, limit=1).text == "99\tline 99\n"
    assert here.ok("Cat", path="f", offset=-500).text == here.ok("Cat", path="f", offset=0).text
    assert "ends at line 100" in here.ok("Cat", path="f", offset=101).remarks
    assert "empty" in here.ok("Cat", path="empty").remarks


def test_a_long_file_is_paged_without_gaps(here):
    lines = [f"{n} 日本語 {'é' * (n % 50)}" for n in range(6000)]
    here.add({"f": "\r\n".join(lines)})
    seen = ""
    while (result := here.ok("Cat", path="f", offset=seen.count("\n") + 1)).facts["truncated"]:
        assert len(result.text.encode()) <= 32_000
        seen += result.text
    assert seen + result.text == numbered(lines)


def test_a_giant_line_is_cut_and_can_be_read_on(here):
    here.add({"f": "first\n" + "é" * 3_000_000 + "END\nlast\n"})
    result = here.ok("Cat", path="f")
    assert result.text.endswith("more characters]\n3\tlast\n") and len(result.text) < 10_000
    assert "offset=2, column=6401" in result.remarks
    assert here.ok("Cat", path="f", offset=2, column=2_999_999).text == "2\tééEND\n3\tlast\n"


def images(result):
    blocks = [block for block in result.raw["content"] if block["type"] == "image"]
    return [(block["mimeType"], base64.b64decode(block["data"])) for block in blocks]


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def noise(width, height):
    return Image.frombytes("RGB", (width, height), random.Random(0).randbytes(3 * width * height))


def test_images_come_back_as_images_and_other_binaries_are_described(here):
    here.add({"shot.dat": PNG, "a.zip": b"PK\3\4" + bytes(5000)})
    assert images(here.ok("Cat", path="shot.dat")) == [("image/png", PNG)]
    assert "application/zip" in (text := here.ok("Cat", path="a.zip").text) and len(text) < 200


@pytest.mark.parametrize(
    ("make", "shown_size"),
    [
        (lambda: saved(Image.new("P", (1280, 12_000)), "PNG"), (213, 2000)),
        (lambda: saved(Image.new("CMYK", (9000, 90)), "JPEG"), (2000, 20)),
        (lambda: saved(noise(1200, 1200), "PNG", compress_level=0), (800, 800)),
    ],
    ids=["tall", "wide", "heavy"],
)
def test_an_image_that_models_would_refuse_is_scaled_down(here, make, shown_size):
    result = here.add({"f": make()}).ok("Cat", path="f")
    [(media_type, data)] = images(result)
    shown = Image.open(io.BytesIO(data))
    assert (shown.size, shown.get_format_mimetype()) == (shown_size, media_type)
    assert len(base64.b64encode(data)) < 5_000_000 and "scaled down" in result.remarks


def test_a_copy_looks_like_the_image(here):
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    frames = [Image.new("RGB", (4, 4), colour) for colour in ("red", "blue")]
    here.add(
        {
            "turned": saved(Image.new("RGB", (4000, 100)), "JPEG", exif=turned),
            "deep": saved(Image.new("I;16", (4, 4), 0x8000), "TIFF"),
            "moving": saved(frames[0], "GIF", save_all=True, append_images=frames[1:]),
        }
    )
    results = [here.ok("Cat", path=name) for name in ("turned", "deep", "moving")]
    turned, deep, moving = (Image.open(io.BytesIO(images(result)[0][1])) for result in results)
    assert (turned.size, deep.getpixel((0, 0)), moving.getpixel((0, 0))) == ((50, 2000), (128,) * 3, (255, 0, 0))
    assert "first frame" in results[2].remarks


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP", "BMP"])
def test_a_cut_image_is_described(here, kind):
    whole = saved(noise(64, 64), kind)
    assert images(here.add({"f": whole}).ok("Cat", path="f"))
    for length in (100, len(whole) // 2, len(whole) - 14):
        result = here.add({"f": whole[:length]}).ok("Cat", path="f")
        assert "damaged" in result.text and not images(result), length


def test_an_image_too_large_to_decode_is_described(here):
    result = here.add({"f": saved(Image.new("1", (10_000, 10_000)), "PNG")}).ok("Cat", path="f")
    assert "too many pixels" in result.text and not images(result)


def test_special_files_are_refused_with_the_cause(here, monkeypatch):
    os.mkfifo(here / "pipe")
    (here / "folder").mkdir()
    (here / "dangling").symlink_to("gone")
    monkeypatch.chdir(here.folder)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("socket")
    causes = {"pipe": "named pipe", "folder": "is a folder", "socket": "is a socket", "dangling": "link to `gone`"}
    for name, cause in causes.items():
        assert cause in here.refused("failed", "Cat", path=name)
        assert cause in here.refused("failed", "Edit", path=name, old="a", new="b")
    assert "named pipe" in here.refused("failed", "Write", path="pipe", content="", mode="overwrite")
    assert "named pipe" in here.refused("failed", "Cp", source="pipe", destination="copy")


@pytest.mark.parametrize(
    ("real", "typed"),
    [
        (unicodedata.normalize("NFD", "résumé/é.txt"), "résumé/é.txt"),
        ("Screenshot 9.41\u202fAM.txt", "Screenshot 9.41 AM.txt"),
        ("Ann\u2019s notes.txt", "Ann's notes.txt"),
        (os.fsdecode(b"caf\xe9.txt"), r"caf\xe9.txt"),
    ],
)
def test_names_that_only_look_alike_are_found(here, real, typed):
    here.add({real: "one\n"})
    result = here.ok("Cat", path=typed)
    assert result.text == "1\tone\n" and "look-alike" in result.remarks
    assert "look-alike" in here.refused("failed", "Write", path=typed, content="twin\n")
    here.ok("Edit", path=typed, old="one", new="two")
    assert here[real] == b"two\n"
    assert "4 bytes" in here.ok("Stat", paths=[typed]).text
    here.ok("Rm", paths=[typed])
    assert not (here / real).exists()
    here.ok("Undo")
    assert here[real] == b"two\n"


def test_a_missing_name_is_explained(here):
    here.add({"README.md": "x", "src/main.py": "x"})
    assert "Did you mean `README.md`" in here.refused("failed", "Cat", path="readme.md")
    assert "Did you mean `src/main.py`" in here.refused("failed", "Cat", path="Src/main.py")
    assert "Did you mean `src/main.py`" in here.refused("failed", "Cat", path="src\\main.py")
    assert "is not a folder" in here.refused("failed", "Cat", path="README.md/x")
    assert "wildcards" in here.refused("failed", "Rm", paths=["*"])
    assert "`README.md` is beside it" in here.ok("Write", path="readme.md", content="").remarks


def test_a_look_alike_is_confined_too(here, outside):
    (outside / "secret").write_text("secret")
    (here / "a\u00a0b").symlink_to(outside / "secret")
    assert "outside" in here.refused("denied", "Cat", path="a b")


def test_read_many_shares_its_budget_and_reports_failures(here):
    here.add({"big": "line\n" * 100_000, "a": "é\n".encode("cp1252"), "b": "two\n"})
    result = here.ok("ReadMany", paths=["big", "a", "gone", "b"])
    assert result.text.endswith("==> a <==\n1\té\n\n==> b <==\n1\ttwo\n")
    assert "`gone` does not exist" in result.remarks and "big: Lines 1-" in result.remarks
    here.refused("failed", "ReadMany", paths=["gone"])


def test_pipes_carry_bytes(here):
    data = bytes(range(256)) * 1000
    here.add({"blob": data, "text": b"a\r\nb\xe9\r\nc\r\n"})
    here.pipe(("Cat", {"path": "blob"}), ("Write", {"path": "copy"}))
    here.pipe(("Cat", {"path": "text", "offset": 2, "limit": 1}), ("Write", {"path": "line"}))
    here.pipe(("ReadMany", {"paths": ["line", "text"]}), ("Write", {"path": "joined"}))
    assert (here["copy"], here["line"], here["joined"]) == (data, b"b\xe9\r\n", here["line"] + here["text"])


def test_stat(here, outside):
    here.add({"a": "é\r\nb\r\n".encode("cp1252"), "d/x": PNG})
    (here / "a").chmod(0o750)
    (here / "out").symlink_to(outside)
    result = here.ok("Stat", paths=["a", "d", "d/x", "out", "gone"])
    text, folder, image, link = result.text.splitlines()
    assert text.startswith("a: file, 6 bytes, mode 750") and text.endswith("(a guess), CRLF line endings, 2 lines")
    assert "folder" in folder and "image/png" in image and "cannot open" in link and "`gone`" in result.remarks
