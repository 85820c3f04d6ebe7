"""Where an excerpt is sound, parsing the whole file would have reported nothing."""

import contextlib
import inspect
import random
import re

from catalog.syntax.errors import problems_of
from catalog.syntax.excerpt import excerpts
from catalog.syntax.languages.scripting import PYTHON

BITS = [
    *('"""', '"', "(", ")", "\\", "\n", "    ", "\t", "#", "else:", "try:\n", "@a\n", "global self\n", "pass\n"),
    *("nonlocal self\n", "class A:\n", "from a import *\n", "\n\ndef g(): pass\n\n", "\n\n    def g(): pass\n\n"),
]


def changed(text, chance):
    lines = text.split("\n")
    at = chance.randrange(len(lines))
    line, end = lines[at], at + chance.randint(1, 4)
    column = chance.choice([chance.randint(0, len(line)), len(re.match(" *", line)[0])])
    lines[at:end] = chance.choice(
        [
            [],
            [one.removeprefix("    ") for one in lines[at:end]],
            [line[:column] + chance.choice(BITS) + line[column:], *lines[at + 1 : end]],
            [chance.choice(lines), *lines[at:end]],
        ]
    )
    return "\n".join(lines)


def test_a_sound_excerpt_hides_no_new_error():
    chance, old, spared = random.Random(0), inspect.getsource(contextlib), 0
    for _ in range(800):
        both = excerpts(old, new := changed(old, chance))
        if both and not any(problems_of(PYTHON, one) for one in both):
            spared += 1
            assert not problems_of(PYTHON, new), both
    assert spared > 80
