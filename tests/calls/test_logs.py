"""Storing and clipping output."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from broker.calls.paging import clip, page
from broker.store.output import Log
from protocol.text import as_output, one_line

CAPACITY = 300_000


def log_of(folder, data):
    log = Log(str(folder), CAPACITY)
    log.append(data)
    return log


@settings(max_examples=60)
@given(st.lists(st.integers(0, 200_000), max_size=8), st.integers(0, 900_000), st.integers(0, 400_000), st.booleans())
def test_a_log_returns_the_bytes_that_were_written_there(tmp_path, sizes, offset, count, disk_works):
    log, whole = Log(str(tmp_path if disk_works else tmp_path / "missing"), CAPACITY), b""
    for number, size in enumerate(sizes):
        log.append(data := (bytes(range(number, 251)) * (size // 200 + 1))[:size])
        whole += data
    assert log.size == len(whole) and log.stored <= CAPACITY
    end = min(offset + count, log.gap.start) if log.gap and offset < log.gap.stop else offset + count
    assert log.read(offset, count) == whole[offset:end]
    assert log.last(1000) == whole[-1000:]


@given(st.lists(st.sampled_from(["a", "é", "日", "🙂", "\n"]), min_size=1, max_size=9), st.integers(1000, 1100))
def test_clipping_and_paging_never_split_a_character(tmp_path, pieces, budget):
    whole = "".join(pieces) * 1200
    log = log_of(tmp_path, whole.encode())
    text, omitted = clip(log, 0, budget)
    assert len(text.encode()) <= budget and "\\x" not in text
    assert text.startswith(whole.encode()[: omitted.start].decode())
    assert text.endswith(whole.encode()[omitted.stop :].decode())
    offset, pages = 0, []
    while offset < log.size:
        text, offset = page(log, offset, budget)
        pages.append(text)
    assert "".join(pages) == whole


@given(st.binary(min_size=1, max_size=30))
def test_any_bytes_fit_the_budget(tmp_path, data):
    assert len(clip(log_of(tmp_path, data * 900), 0, 1024)[0].encode()) <= 1024


@given(
    st.lists(st.sampled_from(["\x1b", "[", "0m", "]", "\x07", "\r", "\n", " ", "[stockade]", "\x9b", "\udcff", "é"]))
)
def test_shown_text_is_inert(pieces):
    text = as_output("".join(pieces))
    assert not re.search(r"[\x1b\x07\x9b]|\r(?!\n)|^ *\[stockade\]", text, re.MULTILINE)
    assert text.encode().decode() == text
    assert one_line("".join(pieces)).isprintable()
