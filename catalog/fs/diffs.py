"""Unified diffs, made from a file's text before and after, so that what is shown is what happened."""

import re
from collections.abc import Iterator, Sequence

from protocol.text import one_line

NOTHING = "/dev/null"

CONTEXT = 3
_LONGEST_LINE = 2000
_MOST_COMPARED_LINES = 4000
_INVISIBLE = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]|\r(?!\n)"

Difference = tuple[int, int, int, int]
"""A range of old lines, and the range of new lines that replaces it."""


def unified(old: str, new: str, old_name: str, new_name: str, context: int = CONTEXT, *, exact: bool = False) -> str:
    """Either name may be NOTHING. Line endings stay; bad bytes are marked. See `hunks_between` for `exact`."""
    body = re.sub(_INVISIBLE, lambda match: one_line(match[0]), hunks_between(old, new, exact=exact, context=context))
    return f"--- {_label('a/', old_name)}\n+++ {_label('b/', new_name)}\n{body}"


def hunks_between(old: str, new: str, *, exact: bool, context: int = CONTEXT) -> str:
    """A diff without its header. Unless it is `exact`, giant lines are shown in part."""
    start = old.rfind("\n", 0, common_prefix(old, new)) + 1
    end = len(old) - common_suffix(old[start:], new[start:])
    for _ in range(context):
        start = old.rfind("\n", 0, max(start - 1, 0)) + 1
    for _ in range(context + 1):
        end = old.find("\n", end) + 1 or len(old)
    before, after = _lines(old[start:end]), _lines(new[start : end + len(new) - len(old)])
    skipped = old.count("\n", 0, start)
    groups = _groups(differences(before, after), context)
    return "".join(line for group in groups for line in _hunk(group, before, after, skipped, exact, context))


def common_prefix(one: str, other: str) -> int:
    """By halving, since comparing slices is far quicker than stepping through characters."""
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one[low:middle] == other[low:middle] else (low, middle - 1)
    return low


def common_suffix(one: str, other: str) -> int:
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        is_same = one.endswith(other[-middle : len(other) - low], 0, len(one) - low)
        low, high = (middle, high) if is_same else (low, middle - 1)
    return low


def _label(prefix: str, name: str) -> str:
    return one_line(name if name.startswith("/") else prefix + name)


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def differences(old: Sequence[str], new: Sequence[str]) -> list[Difference]:
    first, old_end, new_end = 0, len(old), len(new)
    while first < min(old_end, new_end) and old[first] == new[first]:
        first += 1
    while first < min(old_end, new_end) and old[old_end - 1] == new[new_end - 1]:
        old_end, new_end = old_end - 1, new_end - 1
    if first == old_end == new_end:
        return []
    if old_end - first <= 1 and new_end - first <= 1:
        return [(first, old_end, first, new_end)]
    if old_end + new_end - 2 * first > _MOST_COMPARED_LINES:
        return list(_in_step(old, new))
    from difflib import SequenceMatcher

    codes = SequenceMatcher(None, old[first:old_end], new[first:new_end]).get_opcodes()
    return [(first + a, first + b, first + c, first + d) for tag, a, b, c, d in codes if tag != "equal"]


def _in_step(old: Sequence[str], new: Sequence[str]) -> Iterator[Difference]:
    """Linear where difflib is quadratic: after a difference, go on from the nearest line that both have."""
    at = new_at = 0
    while at < len(old) or new_at < len(new):
        if at < len(old) and new_at < len(new) and old[at] == new[new_at]:
            at, new_at = at + 1, new_at + 1
            continue
        old_seen: dict[str, int] = {}
        new_seen: dict[str, int] = {}
        end, new_end = len(old), len(new)
        for step in range(max(len(old) - at, len(new) - new_at)):
            if at + step < len(old):
                old_seen.setdefault(line := old[at + step], at + step)
                if line in new_seen:
                    end, new_end = at + step, new_seen[line]
                    break
            if new_at + step < len(new):
                new_seen.setdefault(line := new[new_at + step], new_at + step)
                if line in old_seen:
                    end, new_end = old_seen[line], new_at + step
                    break
        yield at, end, new_at, new_end
        at, new_at = end, new_end


def _groups(found: list[Difference], context: int) -> list[list[Difference]]:
    groups: list[list[Difference]] = []
    for difference in found:
        if groups and difference[0] - groups[-1][-1][1] <= 2 * context:
            groups[-1].append(difference)
        else:
            groups.append([difference])
    return groups


def _hunk(
    group: list[Difference], old: list[str], new: list[str], skipped: int, exact: bool, context: int
) -> Iterator[str]:
    lead, trail = min(context, group[0][0]), min(context, len(old) - group[-1][1])
    at, end = group[0][0] - lead, group[-1][1] + trail
    yield f"@@ -{_range(at, end, skipped)} +{_range(group[0][2] - lead, group[-1][3] + trail, skipped)} @@\n"
    for first, stop, new_first, new_stop in group:
        yield from (_line(" ", line, exact) for line in old[at:first])
        removed, added = old[first:stop], new[new_first:new_stop]
        yield from (_line("-", line, exact, added[index : index + 1]) for index, line in enumerate(removed))
        yield from (_line("+", line, exact, removed[index : index + 1]) for index, line in enumerate(added))
        at = stop
    yield from (_line(" ", line, exact) for line in old[at:end])


def _range(start: int, end: int, skipped: int) -> str:
    return f"{skipped + start + 1}" if end - start == 1 else f"{skipped + start + (end > start)},{end - start}"


def _line(sign: str, line: str, exact: bool, counterpart: Sequence[str] = ()) -> str:
    if len(line) > _LONGEST_LINE and not exact:
        start = max(0, common_prefix(line, counterpart[0]) - 100) if counterpart else 0
        end = start + _LONGEST_LINE // 2
        head = f"[{start:,} characters] …" if start else ""
        line = head + (
            f"{line[start:end]}… [{len(line) - end:,} more characters]\n" if end < len(line) else line[start:]
        )
    return sign + line if line.endswith("\n") else f"{sign}{line}\n\\ No newline at end of file\n"
