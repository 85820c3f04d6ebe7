"""The masker alone: whole values, parts of them, and streams."""

import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker.store.masking import MaskedStream, Masker

KEY = "sk_test_51Hq7ZpX2mVb9RtYw4KdLs8NcE3uJf6A"
PHRASE = "correct-horse-battery-staple"
ODD = 'p@ss/"wörd"\\+1'
SECRETS = frozenset({("KEY", KEY), ("PHRASE", PHRASE), ("ODD", ODD), ("SHORT", "s3cr3t")})
MASKER = Masker(SECRETS)


def knowing(value, public=()):
    return Masker(frozenset({("X", value)}), public)


def streamed(chunks, masker=MASKER, **options):
    stream = MaskedStream(**options)
    return b"".join(stream.feed(chunk, masker) for chunk in chunks) + stream.feed(b"", masker, is_last=True)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (f"a={KEY}{KEY}, s3cr3t é\udcff", "a=[masked:KEY][masked:KEY], [masked:SHORT] é\udcff"),
        (f"{ODD} {quote(ODD, '')} {json.dumps(ODD)}", '[masked:ODD] [masked:ODD] "[masked:ODD]"'),
        (f"assert '{PHRASE[:12]}...{PHRASE[-13:]}' == 1", "assert '[masked:PHRASE]...[masked:PHRASE]' == 1"),
        (f"assert '{KEY[:12]}...{KEY[-13:]}' == 1", "assert '[masked:KEY]...[masked:KEY]' == 1"),
        (f"assert '{KEY[:12]}...{KEY[-13:-6]}...", "assert '[masked:KEY]...[masked:KEY]..."),
        (f"'{KEY[:20]}[16 chars]{KEY[-4:]}'", "'[masked:KEY][16 chars][masked:KEY]'"),
        (f"({KEY[15:27]})", "([masked:KEY])"),
    ],
)
def test_values_are_masked_as_programs_print_them(text, shown):
    assert MASKER.text(text) == shown
    assert MASKER.text(shown) is shown


@pytest.mark.parametrize(
    "text", ["STRIPE=sk_test_...", "sk_test_…", "a correct-horse-battery", "horse-battery-staple", "s3cr3", "…", ""]
)
def test_words_and_public_prefixes_are_left_alone(text):
    assert MASKER.text(text) is text


@pytest.mark.parametrize("value", ["", "1", "admin", "secret", "1234567", "-----BEGIN PRIVATE KEY-----", "masked:X"])
def test_a_short_value_is_not_masked(value):
    assert knowing(value).text(f"<{value}>") == f"<{value}>"


@pytest.mark.parametrize("value", [KEY, PHRASE, "hunter2-Xy9", "пароль-секретный", "0123456789012345", KEY[8:] * 9])
@pytest.mark.parametrize(
    ("before", "after"), [("… [9 more characters]", "[9 characters] …"), (" […]", "[…] "), (" [... omitted]", "…")]
)
def test_a_cut_anywhere_leaves_at_most_three_characters(value, before, after):
    masker, public = knowing(value), len("sk_test_") * (value is KEY)
    for at in range(len(value)):
        head, tail = masker.text(f"a={value[:at]}{before}"), masker.text(f"{after}{value[at:]};")
        assert len(head.removeprefix("a=").removesuffix(before).replace("[masked:X]", "")) <= 3 + public
        assert len(tail.removeprefix(after).removesuffix(";").replace("[masked:X]", "")) <= 3


@pytest.mark.parametrize("between", ["\n", "\r\n", r"\n", " "])
def test_a_key_of_several_lines_is_masked_among_line_numbers(between):
    body = ["MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSj", "AgEAAoIBAQC7VJTUt9Us8cKjMzEfYyjiWA4R4/M2"]
    masker = knowing(between.join(["-----BEGIN PRIVATE KEY-----", *body]))
    assert masker.text(f"1\t{body[0]}\n2\t{body[1]}\n") == "1\t[masked:X]\n2\t[masked:X]\n"


def test_a_part_that_a_public_value_shares_is_left_alone():
    header = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9."
    secret, example = f"{header}c2VydmljZQ.Zk3pQ9vLm2Xw7RtY", f"{header}YW5vbg.Hh8sD4nBc6Ue1GaK and {header}.."
    masker = knowing(secret, set(knowing(secret).parts_in(example.encode())))
    assert masker.text(f"{example} {secret}") == f"{example} [masked:X]"


PIECES = st.sampled_from([KEY, PHRASE, ODD, "s3cr3t", "s", "s3", "sk_test_", "correct", "\n", " ", "é", "x" * 30])


@given(st.lists(PIECES, max_size=12), st.integers(1, 50))
def test_a_stream_is_masked_like_its_whole_text_wherever_the_chunks_end(pieces, size):
    data = "".join(pieces).encode()
    chunks = [data[at : at + size] for at in range(0, len(data), size)]
    assert streamed(chunks) == MASKER.mask(data)
    at_a_prompt = streamed(chunks, is_waiting=True)
    assert at_a_prompt.count(b"[masked:") == MASKER.mask(data).count(b"[masked:")
    assert not any(part in at_a_prompt for part in (b"51Hq", b"staple", b"cr3t", b"p@ss"))


@given(st.text(min_size=8, max_size=40), st.text(max_size=60), st.integers(0, 60))
def test_any_value_in_any_text_leaves_valid_text_without_it(value, text, at):
    line = max(value.splitlines(), key=len).strip()
    shown = knowing(value).text(f"{text[:at]}{value}…{value[1:]}{text[at:]}")
    assert len(line) < 8 or line not in shown.replace("[masked:X]", "\n")


def test_a_prompt_is_not_held_back():
    assert MaskedStream(is_waiting=True).feed(b"Name of the files", MASKER) == b"Name of the files"
    assert MaskedStream(is_waiting=True).feed(f"key {KEY}".encode(), MASKER) == b"key [masked:KEY]"
