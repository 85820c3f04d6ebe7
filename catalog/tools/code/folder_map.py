"""A map of a tree that is too large to outline: a line for each folder, the largest first, while there is room."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping

from catalog.fs.globs import lineage
from protocol.text import some

_MOST_ENTRIES = 15


def folder_map(top: str, sizes: Mapping[str, int], room: int) -> list[str]:
    """`sizes` has the bytes of each file, by its path from the folder that is shown as `top`."""
    weight, files = Counter[str](), Counter[str]()
    entries: defaultdict[str, set[str]] = defaultdict(set)
    for path, length in sizes.items():
        above = ""
        for inner in lineage(path):
            entries[above].add(inner)
            files[above] += 1
            weight[inner] += length
            above = inner

    def line(folder: str, most: int) -> str:
        names = [
            inner.removeprefix(f"{folder}/") + (f"/ ({files[inner]:,})" if inner in entries else "")
            for inner in sorted(contents(folder), key=lambda inner: (-weight[inner], inner))
        ]
        return f"{f'{top}/{folder}'.removeprefix('./').rstrip('/') or '.'}/ ({files[folder]:,}): {some(names, most)}"

    def contents(folder: str) -> list[str]:
        """A folder that holds only a folder, as in Java's packages, is passed through."""
        found = []
        for inner in entries[folder]:
            while len(entries.get(inner, ())) == 1 and (only := min(entries[inner])) in entries:
                inner = only
            found.append(inner)
        return found

    lines: dict[str, str] = {}
    ahead = [(0, "")]
    while ahead:
        _, folder = heapq.heappop(ahead)
        # The folder that was asked for gets more: half the room, or all of it if it holds no folder.
        text = line(folder, _MOST_ENTRIES if folder else room // (50 if len(entries) > 1 else 25))
        if (room := room - len(text) - 1) < 0 and lines:
            break
        lines[folder] = text
        for inner in filter(entries.__contains__, contents(folder)):
            # Without the discount, one large branch would crowd out its smaller neighbours.
            heapq.heappush(ahead, (-weight[inner] // 2 ** inner.count("/"), inner))
    return [lines[folder] for folder in sorted(lines, key=lambda folder: folder.split("/"))]
