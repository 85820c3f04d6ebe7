"""Taking out of a log what the report above it has told already."""

import re
from collections import defaultdict
from collections.abc import Sequence

# How runners and compilers start to tell of a failure. What a test prints by itself has none of these.
_NAMES_A_FAILURE = re.compile(r"(?i)\b(fail(ed)?|error|warning)\b|^ *(not ok |\d+\) |[✖✕×●❯] |--> |_+ .* _+$|---- )")
_HEADING = re.compile(
    r"=+ (FAILURES|ERRORS|short test summary info) =+|failures:|✖ failing tests:|The following tests FAILED:"
    r"|⎯+ Failed \w+ \d+ ⎯+|Summary of all failing tests|test at \S+:\d+|\d+ failing"
)
# What reports leave out of a failure: the frames, the rules and the advice of the runner itself.
_TRIMMED = re.compile(r"\s+(at |\d+: |❯ .*:\d+:\d+$)|note: (Some details|run with `RUST_)|-+ Captured |⎯+\[\d+/\d+\]⎯")
_VARIES = re.compile(r"^\s*(not ok \d+|\d+\)|\d+ - )|\(?[\d.]+ ?m?s(ec)?\b\)?|\w*\.\.\.$|\d+/\d+ Test +#\d+")
_WORD = re.compile(r"[^\W_]+")
_PHRASE = re.compile(r"\w\W+\w|:$")  # a lone word may be a test's own output
_FILLER = frozenset(
    {"fail", "failed", "error", "test", "at", "of", "setup", "teardown", "collecting", "stdout", "cmake"}
)
_MAKE_FAILED = re.compile(
    r"g?make(?:\[(?P<level>\d+)\])?: \*\*\* "
    r"(?:(?P<waits>Waiting for unfinished)|(?P<passes_on>\[.*\] Error 2$)|\[.*[ /](?P<object>[^ /]+)\.o\] Error 1$)?"
)
_FAILED_SOURCE = re.compile(r"(?:\S*/)?(([^/:\s]+)\.\w+):[\d:]+ (?:fatal )?error")
_DISTINCTIVE = 12

INSTANTIATION = re.compile(
    r"(?P<path>\S.*?):(?: In (?:instantiation|substitution) of "
    r"|(?P<line>\d+):(?:\d+:)?   (?:recursively )?required (?:from|by|for) )"
)
"""A step on GCC's way into a template. The steps come before the error, and alone name the line that caused it."""


def without_repeats(lines: Sequence[str], told: Sequence[str], cwd: str) -> list[str]:
    """`told` has the text that was shown for each problem.

    A repeat starts at a line that was shown, or that names a failure in no other words than one problem's. It goes on
    over stack frames and indented lines that add no word. So a failure that no parser knew stays.
    """
    if not told:
        return list(lines)
    shown = {line.strip() for text in told for line in text.split("\n")}
    sources = {name for text in told if (match := _FAILED_SOURCE.match(text)) for name in match.groups()}
    holders: defaultdict[str, int] = defaultdict(int)  # for each word, a bit for each problem that has it
    for index, text in enumerate(told):
        for word in _WORD.findall(text.lower()):
            holders[word] |= 1 << index

    def adds_nothing(line: str) -> bool:
        problems = -1
        for word in set(_WORD.findall(_VARIES.sub("", line).lower())) - _FILLER:
            problems &= holders.get(word, 0)
        return bool(problems)

    kept = []
    in_repeat, depth, deepest_make = False, None, 0
    for original in lines:
        line = original[:1000].replace(f"file://{cwd}/", "").replace(f"{cwd}/", "")
        text, indent = line.strip(), len(line) - len(line.lstrip())
        if make := _MAKE_FAILED.match(line):
            # Make tells again that a source did not compile, and so does each make above that one.
            level, below = int(make["level"] or 0), deepest_make
            deepest_make = max(level, below) if level else 0
            is_echo = make["waits"] or make["object"] in sources or (make["passes_on"] and level < below)
            kept += [] if is_echo else [original]
            in_repeat, depth = False, None
        elif INSTANTIATION.match(line) or (depth is not None and (indent > depth or not text)):
            continue
        elif _HEADING.fullmatch(text) or (_NAMES_A_FAILURE.search(line) and adds_nothing(line)):
            in_repeat, depth = True, indent if text.startswith("not ok ") else None  # TAP indents all of a failure
        elif text in shown and (in_repeat or len(text) >= _DISTINCTIVE):
            in_repeat, depth = True, None
        elif in_repeat and (
            _TRIMMED.match(line) or not _WORD.search(text) or (indent and _PHRASE.search(text) and adds_nothing(line))
        ):
            depth = None
        else:
            in_repeat, depth = False, None
            kept.append(original)
    return kept
