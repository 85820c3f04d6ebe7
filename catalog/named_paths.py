"""The paths that the user's `hide` and `protect` settings name. Each pattern counts from each root."""

from collections.abc import Callable, Sequence

from catalog.fs.globs import Patterns
from protocol.errors import CallError, SetupError
from protocol.workspace import Workspace

PathTest = Callable[[str], bool]


def hidden_by(patterns: Sequence[str], workspace: Workspace) -> PathTest | None:
    """A test of a file's absolute path. Raises SetupError."""
    return _test("hide", patterns, workspace, Patterns.selects)


def protected_by(workspace: Workspace) -> PathTest | None:
    """A test of a file's or folder's absolute path, to which the folders above it do not matter. Raises SetupError."""
    return _test("protect", workspace.protect, workspace, lambda patterns, path: patterns.matches(path, True))


def _test(
    setting: str, patterns: Sequence[str], workspace: Workspace, selects: Callable[[Patterns, str], bool]
) -> PathTest | None:
    if all(pattern.startswith("!") for pattern in patterns):  # by themselves, these would select all else
        return None
    roots = [f"{root}/" for root in (workspace.root, *workspace.write_roots, *workspace.read_roots)]

    def from_root(pattern: str) -> str:
        start = next((start for start in (*roots, "./") if pattern.startswith(start)), None)
        return f"/{pattern.removeprefix(start)}" if start else pattern

    try:
        compiled = Patterns(map(from_root, patterns), whole_folders=True)
    except CallError as error:
        raise SetupError(f"`{setting}` has a pattern that cannot be used. {error}") from None
    return lambda path: any(path.startswith(root) and selects(compiled, path[len(root) :]) for root in roots)
