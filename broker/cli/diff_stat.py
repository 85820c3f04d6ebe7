"""`stockade diff --stat`: how many lines each file of a readable patch gains and loses."""

import math

from broker.ui.patch_files import files_of

_WIDTH = 40


def diff_stat(patch: str) -> str:
    """As git shows it. The patch's names are already safe for a terminal."""
    files: dict[str, tuple[int, int, bool]] = {}
    for file in files_of(patch):
        name = file.name if file.old_name == file.name else f"{file.old_name} => {file.name}"
        added, removed, is_binary = files.get(name, (0, 0, False))  # a file that became a link has two entries
        files[name] = (added + file.added, removed + file.removed, is_binary or "\nBinary file" in file.header)
    if not files:
        return ""
    most, room = max(added + removed for added, removed, _ in files.values()), min(max(map(len, files)), 60)
    scale, lines = min(1, _WIDTH / max(most, 1)), []
    for name, (added, removed, is_binary) in files.items():
        bar = "+" * math.ceil(added * scale) + "-" * math.ceil(removed * scale)
        count = "Bin" if is_binary else str(added + removed)
        lines.append(f" {name:{room}} | {count:>{max(len(str(most)), 3)}} {bar}".rstrip())
    added, removed = (sum(counts[index] for counts in files.values()) for index in (0, 1))
    total = (
        f"{_counted(len(files), 'file')} changed, {_counted(added, 'insertion')}(+), {_counted(removed, 'deletion')}(-)"
    )
    return "".join(f"{line}\n" for line in (*lines, f" {total}"))


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
