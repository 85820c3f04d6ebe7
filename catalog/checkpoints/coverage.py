"""Which paths a checkpoint covers, and which of those git ignores."""

import os

from catalog.context import Context
from catalog.fs.ignores import IgnoreRules
from protocol.workspace import DEPENDENCY_FOLDERS, PROTECTED_NAMES, TEMPORARY, is_within, open_checkouts

_GENERATED_MARKS = ("CACHEDIR.TAG", "pyvenv.cfg")


class Coverage:
    def __init__(self, ctx: Context) -> None:
        roots = ctx.workspace.writable_roots
        self.roots = [root for root in roots if not any(root != other and is_within(root, other) for other in roots)]
        """The writable roots, less those inside another."""
        self._ctx = ctx
        self._checkouts = open_checkouts(ctx.confinement.protected)
        self._on_the_way = {top.rsplit("/", up)[0] for top in self._checkouts for up in (1, 2)}
        """Protected folders that are entered only for the checkouts in them."""
        self._rules: dict[str, IgnoreRules | None] = {}

    def root_of(self, path: str) -> str | None:
        return next((root for root in self.roots if is_within(path, root)), None)

    def is_never_covered(self, path: str, is_folder: bool) -> bool:
        """By its name."""
        if path in self._on_the_way:
            return False
        name = path.rpartition("/")[2]
        if is_folder and name in DEPENDENCY_FOLDERS:
            return True
        return name.startswith(TEMPORARY) or name.casefold() in PROTECTED_NAMES

    def is_guarded(self, path: str) -> bool:
        """Undo could not write it. The folders above it are known not to be guarded."""
        if path in self._on_the_way or path in self._checkouts:
            return False
        if os.path.dirname(path) in self._on_the_way:
            return True
        confinement = self._ctx.confinement
        # No command can change the agent's own `.env`, and the user may add a secret before its content is stored.
        return path in confinement.protected or path in confinement.own_files or confinement.is_hidden(path)

    def is_generated(self, folder: str) -> bool:
        """Whether it says of itself that it is a cache or a virtual environment."""
        return any(os.access(f"{folder}/{mark}", os.F_OK) for mark in _GENERATED_MARKS)

    def is_ignored(self, path: str, is_folder: bool) -> bool:
        if path in self.roots:
            return False
        rules = self._rules_in(os.path.dirname(path))
        return rules is None or rules.ignores(path, is_folder)

    def _is_top(self, folder: str) -> bool:
        """Whether ignore rules begin here. The checkout above usually ignores its worktrees whole."""
        return folder in self.roots or folder in self._checkouts

    def _rules_in(self, folder: str) -> IgnoreRules | None:
        """None if the folder itself is ignored."""
        unknown = []
        above = folder
        while above not in self._rules:
            unknown.append(above)
            if self._is_top(above):
                break
            above = os.path.dirname(above)
        for one in reversed(unknown):
            if self._is_top(one):
                self._rules[one] = IgnoreRules().within(one, self._ctx)
            else:
                rules = self._rules[os.path.dirname(one)]
                self._rules[one] = None if rules is None or rules.ignores(one, True) else rules.within(one, self._ctx)
        return self._rules[folder]
