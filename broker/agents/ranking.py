"""Which tools fit what an agent asks ToolSearch for."""

import math
import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from broker.agents import vocabulary
from catalog.registry import Tool

# How much a word counts, by where the tool has it.
_IN_NAME, _IN_PURPOSE, _IN_THE_REST, _IN_ARGUMENTS = 1.0, 0.75, 0.45, 0.3
_AS_SYNONYM = 0.8
_LEAST_FIT = 0.37
_OF_ANOTHER_PROJECT = 0.8
_VALUE = re.compile(r"\S*(\w[_/]\w|://|\*)\S*")
"""An identifier, a path, a pattern or an address: what the tool is wanted for, not what it does."""
_ENDING = re.compile(r"(?<=\w{3})(ing|ed|es|(?<!s)s|e)$")


class Match(NamedTuple):
    tool: Tool
    score: float
    fits: bool
    """Whether it accounts for enough of what was asked."""


def _stems(text: str) -> list[str]:
    """`GitTagList` is three words, and `dependencies` is the same as `dependency`."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub("Git(Hub|Lab)|(Java|Type)Script", lambda m: m[0].lower(), text))
    words = [word for word in re.findall(r"[^\W_]+\+*", text.lower()) if word not in _FILLERS]
    return [re.sub(r"(\w)\1$", r"\1", _ENDING.sub("", re.sub("ie[sd]$", "y", word))) for word in words]


_FILLERS = frozenset(vocabulary.FILLERS.split())
_SYNONYMS = {stem: group for group in map(_stems, vocabulary.SYNONYMS.splitlines()) for stem in group}


@lru_cache(1024)
def _words_of(tool: Tool) -> dict[str, float]:
    spec = tool.spec
    purpose, _, rest = spec.description.partition(". ")
    arguments = [
        f"{name} {field.doc} {' '.join(field.shape.schema().get('enum', ()))}"
        for name, field in tool.record.fields.items()
    ]
    places = {
        _IN_ARGUMENTS: " ".join(arguments),
        _IN_THE_REST: f"{rest} {spec.toolset} {' '.join(spec.programs)}",
        _IN_PURPOSE: purpose,
        _IN_NAME: f"{spec.name} {spec.name.lower()} {vocabulary.ALSO_CALLED.get(spec.name, '')}",
    }
    return {stem: weight for weight, text in places.items() for stem in _stems(text)}


def _strength(stem: str, words: dict[str, float]) -> float:
    return max([words.get(stem, 0), *(_AS_SYNONYM * words.get(other, 0) for other in _SYNONYMS.get(stem, ()))])


def rank(tools: Iterable[Tool], query: str, toolsets: Collection[str]) -> list[Match]:
    """Best first, and those of the project's `toolsets` before their like. Tools' names find those tools alone."""
    by_name = {tool.spec.name.lower(): tool for tool in tools}
    if tool := by_name.get(re.sub(r"[\W_]", "", query.lower())):
        return [Match(tool, 1, True)]
    names = re.findall(r"\w+", query)
    if names and all(name.lower() in by_name and name[0].isupper() for name in names):
        return [Match(by_name[name.lower()], 1, True) for name in dict.fromkeys(names)]
    asked = list(dict.fromkeys(_stems(_VALUE.sub("", query)) or _stems(query)))
    strengths = {tool: [_strength(stem, _words_of(tool)) for stem in asked] for tool in by_name.values()}
    # A rare word says most. One that no tool has counts most, against all of them.
    rarities = [
        math.log(1 + len(strengths) / max(sum(column), 0.1)) for column in zip(*strengths.values(), strict=True)
    ]
    meant = {other for stem in asked for other in _SYNONYMS.get(stem, [stem])}
    matches = []
    for tool, found in strengths.items():
        if any(found):
            fit = sum(strength * rarity for strength, rarity in zip(found, rarities, strict=True)) / sum(rarities)
            name = _stems(tool.spec.name)
            unasked = sum(stem not in meant for stem in name) / max(len(name), 1)
            score = fit * (1 - 0.15 * unasked) * (1 if tool.spec.toolset in toolsets else _OF_ANOTHER_PROJECT)
            matches.append(Match(tool, score, fit >= _LEAST_FIT))
    return sorted(matches, key=lambda match: (not match.fits, -match.score, not match.tool.spec.everyday))
