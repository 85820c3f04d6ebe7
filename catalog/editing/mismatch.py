"""Why a piece of text was not found in a file: the nearest text, and how it differs."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from difflib import SequenceMatcher, get_close_matches

from catalog.fs.diffs import common_prefix
from catalog.fs.names import appearance
from catalog.fs.reading import visible
from protocol.text import quoted

_SHOWN_LINES = 12
_WIDTH = 240
_NEARLY: tuple[tuple[str, Callable[[str], str]], ...] = (
    ("It differs only in white space.", lambda line: "".join(line.split())),
    ("It differs in characters that only look alike.", lambda line: "".join(_look(line).split())),
    ("It differs in case.", lambda line: "".join(_look(line).casefold().split())),
    ("It has bytes that Cat only marks: choose text beside them.", lambda line: "".join(visible(line).split())),
)
_NAMES = {" ": "a space", "\t": "a tab", "\r": "a carriage return", "": "the end of the line"}


def explain(text: str, wanted: str) -> str:
    """Sentences for an error. Both texts end their lines with LF."""
    lines, parts = text.split("\n"), wanted.strip("\n").split("\n")
    if all(re.match(r" *\d+\t", part) for part in parts):
        return "Leave out the line numbers that Cat puts before each line."
    first, remark = _nearest(lines, parts)
    if first is None:
        return "Nothing in the file is close to it. Read the file again with Cat."
    window = lines[first : first + len(parts)]
    for index, (line, part) in enumerate(zip(window, parts, strict=False)):
        fits = line.endswith(part) if index == 0 else line.startswith(part) if index == len(parts) - 1 else False
        if not (line == part or fits or (len(parts) == 1 and part in line)):
            break
    else:
        remark, part = "The lines around it differ: look at the line breaks that begin and end your text.", line
    top = max(0, index - _SHOWN_LINES // 2)
    focus = max(0, line.find(part.strip()[:20]) - 40) if len(line) > _WIDTH else 0
    shown = [
        f"{first + at + 1}\t{visible(one[focus if at == index else 0 :][:_WIDTH])}"
        for at, one in enumerate(window[top : top + _SHOWN_LINES], top)
    ]
    detail = (
        f"On line {first + index + 1}, {_difference(line[focus:], part, is_first=index == 0)}." if part != line else ""
    )
    return "\n".join([" ".join(filter(None, ["The nearest text follows.", remark, detail])), *shown])


def basic_syntax_hint(pattern: str) -> list[str]:
    """For a regular expression that matched nothing, and may be written for plain grep or sed."""
    if found := re.search(r"(?<!\\)\\(\||\{(?=\d)|\((?=.*[*+].*\\\)))", pattern):
        return [f"Unlike in plain grep and sed, `{found[0]}` is the character itself. The operator is `{found[1]}`."]
    if re.search(r"(?<![\\\[])\$\w", pattern):
        return [r"Unlike in plain grep and sed, `$` means the end of a line even before a name. The character is `\$`."]
    return []


def _nearest(lines: list[str], parts: list[str]) -> tuple[int | None, str]:
    for remark, simplify in _NEARLY:
        whole, wanted = "\n".join(map(simplify, lines)), "\n".join(map(simplify, parts))
        if wanted.strip() and (at := whole.find(wanted)) >= 0:
            return whole.count("\n", 0, at), remark
    # Each line that the file does have votes for where the text would start.
    places: dict[str, list[int]] = {part.strip(): [] for part in parts if part.strip()}
    for number, line in enumerate(lines):
        if line.strip() in places:
            places[line.strip()].append(number)
    votes: Counter[int] = Counter()
    for index, part in enumerate(parts[:200]):
        for number in places.get(part.strip(), [])[:200]:
            votes[max(0, number - index)] += len(part.strip())
    if votes:
        return votes.most_common(1)[0][0], ""
    longest = max(parts, key=len)
    stripped = [line.strip()[:_WIDTH] for line in lines[:20_000]]
    close = get_close_matches(longest.strip()[:_WIDTH], set(stripped), 1, 0.5)
    return (max(0, stripped.index(close[0]) - parts.index(longest)) if close else None), ""


def _look(line: str) -> str:
    return line if line.isascii() else unicodedata.normalize("NFKC", appearance(line))


def _folded(text: str) -> str:
    """Without differences of case or width, and of the same length."""
    return "".join(unicodedata.normalize("NFKC", character).casefold()[0] for character in text)


def _difference(line: str, part: str, *, is_first: bool) -> str:
    line, part = line[:2000], part[:2000]
    start = 0
    if is_first and part[:1].strip():  # the text may begin in the middle of a line
        whole, piece = _folded(line), _folded(part)
        block = SequenceMatcher(None, whole, piece, autojunk=False).find_longest_match()
        guess = max(block.a - block.b, 0)
        starts = [at for at, character in enumerate(whole[: block.a + 1]) if character == piece[0]]
        start = min(starts, key=lambda at: abs(at - guess), default=guess)
    at = common_prefix(line[start:], part)
    place = f"after {quoted(part[max(0, at - 30) : at])}" if part[:at].strip() else "at the start"
    return f"{place}, the file has {_name(line[start + at : start + at + 1])} where you have {_name(part[at : at + 1])}"


def _name(character: str) -> str:
    if character in _NAMES:
        return _NAMES[character]
    if character.isascii() or not unicodedata.name(character, ""):
        return quoted(character)
    return f"U+{ord(character):04X} ({unicodedata.name(character).lower()})"
