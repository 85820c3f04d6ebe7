"""Which files the `hide` setting names."""

from collections.abc import Callable, Sequence

from catalog.fs.globs import Patterns
from protocol.errors import CallError, SetupError
from protocol.workspace import Workspace


def named_by(patterns: Sequence[str], workspace: Workspace) -> Callable[[str], bool] | None:
    """A test of a file's absolute path. Each pattern counts from each root. Raises SetupError."""
    if all(pattern.startswith("!") for pattern in patterns):  # by themselves, these would select all else
        return None
    roots = [f"{root}/" for root in (workspace.root, *workspace.write_roots, *workspace.read_roots)]

    def from_root(pattern: str) -> str:
        start = next((start for start in (*roots, "./") if pattern.startswith(start)), None)
        return f"/{pattern.removeprefix(start)}" if start else pattern

    try:
        selects = Patterns(map(from_root, patterns), whole_folders=True).selects
    except CallError as error:
        raise SetupError(f"`hide` has a pattern that cannot be used. {error}") from None
    return lambda path: any(path.startswith(root) and selects(path[len(root) :]) for root in roots)
