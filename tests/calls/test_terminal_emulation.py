"""What a program's bytes become: a log of lines, or a screen."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from protocol import wire
from protocol.errors import WireError
from protocol.terminal import COLUMNS, ROWS, key_sequence
from workers.terminal.parser import Parser
from workers.terminal.screen import Screen


def play(*pieces):
    """The log and the screen, with a look at the terminal after each piece."""
    log = []
    screen = Screen(log.append, lambda answer: None)
    parser = Parser(screen)
    for piece in pieces:
        parser.feed(piece if isinstance(piece, bytes) else piece.encode())
        screen.log_lines()
    return "".join(log), screen


@pytest.mark.parametrize(
    ("pieces", "log"),
    [
        ([">>> ", "\r\n>>> ", "a", "b\r\n"], ">>> \n>>> ab\n"),
        ([">>> a", "\r\x1b[K>>> \x1b[1;38:5:2mab\x1b[m", "\b"], ">>> ab"),
        (["10%", "\r50%\r90%", "\rdone\r\n"], "10%\n90%\ndone\n"),
        (["pick\r\n> a\r\n  b", "\x1b[A\r  a\r\n> b"], "pick\n> a\n  b\n  a\n> b"),
        (["a\r\nb\r\n", "\x1b[2A", "\x1b[2Bc"], "a\nb\nc"),
        (["$ vi\r\n\x1b[?1049h\x1b[Hhidden", "\x1b[?1049l$ "], "$ vi\n$ "),
        (["same\r\n\x1bcsame\r\n"], "same\nsame\n"),
        (["\x1bPzz\x1b\\\x1b[0%m\x1b[>4;2m\x1b[=1u\x1b[?4n\x1b]8;;url\x1b\\text\x07"], "text"),
        ([b"bad \xff ", "a\u200db e\u0301"], "bad \\xff a\u200db e\u0301"),
    ],
)
def test_lines_reach_the_log_as_they_look(pieces, log):
    assert play(*pieces)[0] == log


@pytest.mark.parametrize(
    ("output", "picture"),
    [
        ("\x1b(0lq\x1b[2bk\x1b(B", "┌───┐"),
        ("a\x1bEb\x1bEc\x1b[2S", "c"),
        ("ac\b\x1b[4hb\x1b[4l", "abc"),
        ("a\x1b[2T", "\n\na"),
        ("a\x1b[3;1Hc\x1b[H\x1b[M", "\nc"),
        ("\t\tb\x1b[2Za", "        a       b"),
        ("a\x1b[sb\x1b[uc\x1b[ud\x1b[3J\x1b[?3h", "ad"),
    ],
)
def test_a_screen_follows_what_xterms_terminfo_promises(output, picture):
    assert play("\x1b[?1049h" + output)[1].picture() == picture


@pytest.mark.parametrize(
    "word", ["น้ำที่นี่", "हिन्दी कुंजी", "தமிழ்", "שָׁלוֹם", "e\u0301", "👩\u200d💻❤\ufe0f", "\ufeffa", "か\u3099"]
)
@pytest.mark.parametrize("indent", [0, *range(COLUMNS - 3, COLUMNS + 1)])
def test_characters_without_width_come_through(word, indent):
    line = "x" * indent + word
    assert play(f"{line}\r\n")[0] == play(*line, "\r\n")[0] == f"{line}\n"


LINES = st.lists(st.tuples(st.text("ab é三", max_size=8), st.integers(1, 40)), min_size=30, max_size=60)


@settings(max_examples=30)
@given(LINES, st.integers(20, 500))
def test_plain_lines_come_through_whole_wherever_they_are_cut(lines, step):
    text = "".join((word * times).rstrip() + "\n" for word, times in lines)
    data = text.replace("\n", "\x1b[0m\r\n").encode()
    assert play(*(data[at : at + step] for at in range(0, len(data), step)))[0] == text


SEQUENCES = st.builds(
    "\x1b[{}{}{}".format,
    st.sampled_from(["", "?"]),
    st.sampled_from(["", "1", "2", "3", "4", "6", "7", "1049", "99999", "5;9", "40;120", "1;2;3"]),
    st.sampled_from([*map(chr, range(0x40, 0x7F))]),
)
OTHERS = st.sampled_from(["\x1b", "\x1b7", "\x1b8", "\x1bM", "\x1b]", "\n", "三" * 70, "x" * 120, "\u0301" * 30])


@given(st.lists(SEQUENCES | OTHERS | st.binary(max_size=8), max_size=40))
def test_any_output_leaves_a_screen_of_bounded_size(pieces):
    log, screen = play(*pieces)
    assert "\x1b" not in log + screen.picture() and len(screen.savepoints) <= 1
    assert (screen.columns, screen.lines) == (COLUMNS, ROWS) and set(screen.buffer) <= set(range(ROWS))
    assert all(len(cell.data) <= 8 for row in screen.buffer.values() for cell in row.values())


def test_the_daemon_takes_no_screen_larger_than_a_terminals():
    def sent(characters):
        return wire.decode_to_daemon(wire.encode([wire.Screen(1, wire.Picture("三" * characters, 1, 1))]))

    assert sent(ROWS * (COLUMNS * 8 + 1))
    with pytest.raises(WireError):
        sent(1_000_000)


def test_keys():
    names = ("ctrl+c", "Ctrl-[", "Alt-B", "F5", "Shift+Tab", "UP", "é", "Ctrl-1", "")
    assert [*map(key_sequence, names)] == ["\x03", "\x1b", "\x1bB", "\x1b[15~", "\x1b[Z", "\x1b[A", "é", None, None]
    assert key_sequence("Up", application_mode=True) == "\x1bOA"
