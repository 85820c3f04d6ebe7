"""How much of each path the history covers, and what git makes of it."""

import os
from collections.abc import Iterable, Sequence

from catalog.context import Context
from catalog.fs.globs import Wildcards
from catalog.fs.ignores import IgnoreRules
from catalog.fs.tracked import Tracked
from catalog.fs.trees import lineage
from catalog.history.model import Entry, Scope
from protocol.workspace import DEPENDENCY_FOLDERS, is_within, open_checkouts

_VERSION_CONTROL = frozenset({".git", ".hg", ".svn"})
DISPOSABLE_NAMES = DEPENDENCY_FOLDERS - _VERSION_CONTROL
INSTALLED_NAMES = frozenset({"node_modules", ".pnpm-store", ".venv", "site-packages"})
"""Those among them that do not come back by themselves, so that their removal is worth naming."""


class Coverage:
    def __init__(self, ctx: Context, disposable: Sequence[str], opened: Iterable[str] = ()) -> None:
        """`disposable` has the user's patterns, and `opened` the protected files that a checkout may change."""
        roots = ctx.workspace.writable_roots
        self.roots = [root for root in roots if not any(root != other and is_within(root, other) for other in roots)]
        """The writable roots, less those inside another."""
        self._tracked = Tracked()
        self.index_files = self._tracked.index_files
        """Those of git's that were asked, each with its inode and time."""
        self._ctx = ctx
        self._disposable = Wildcards(disposable) if disposable else None
        self._checkouts = open_checkouts(ctx.confinement.protected)
        self._on_the_way = {top.rsplit("/", up)[0] for top in self._checkouts for up in (1, 2)}
        """Protected folders that are entered only for the checkouts and opened files in them."""
        self._opened = set(opened)
        above = (folder for path in self._opened for folder in lineage(os.path.dirname(path)))
        self._on_the_way.update(filter(ctx.confinement.is_protected, above))
        self._rules: dict[str, IgnoreRules | None] = {}

    def root_of(self, path: str) -> str | None:
        return next((root for root in self.roots if is_within(path, root)), None)

    def is_guarded(self, path: str) -> bool:
        """Undo could not write it. The folders above it are known not to be guarded."""
        confinement = self._ctx.confinement
        if path in self._on_the_way or path in self._checkouts or path in self.roots:
            return False
        if path in self._opened:
            return confinement.is_hidden(path)
        if path in confinement.own_gitdirs:  # commands can change and remove these
            return False
        folder = path.rpartition("/")[0]
        if folder in self._on_the_way or confinement.has_protected_name(path) or path in confinement.protected:
            return True
        # No command can change the agent's own `.env`, and the user may add a secret before its content is stored.
        return path in confinement.own_files or confinement.is_hidden(path)

    def scope_of(self, folder: str, old: Entry) -> Scope:
        """Dependency and cache folders are disposable, unless git would add what is in them."""
        name = folder.rpartition("/")[2]
        # A folder that is covered stays so. Otherwise one stray tag would leave all the work in it unprotected.
        may_be_cache = not (old.is_folder and old.scope is Scope.WHOLE and not self.is_ignored(folder, True))
        is_cache = may_be_cache and os.path.lexists(f"{folder}/CACHEDIR.TAG")
        if folder in self.roots or not (name in DISPOSABLE_NAMES or is_cache):
            return Scope.WHOLE
        if name not in DISPOSABLE_NAMES and os.path.lexists(f"{folder}/pyvenv.cfg"):
            return Scope.WHOLE  # people keep source beside that file, and `site-packages` goes by its name
        has_rules = self.root_of(self._tracked.index_for(folder)[0])  # those above a root cannot be seen
        would_add = has_rules and name != "__pycache__" and not self._matches_rule(f"{folder}/\0", False)
        return Scope.WHOLE if would_add else Scope.DISPOSABLE

    def tracked_in(self, folder: str) -> list[str]:
        """The names in a folder that git tracks, or tracks anything beneath."""
        index = self._tracked.index_for(folder)[1]
        if not (index and index.may_have_folder(os.path.basename(folder)) and folder in index.paths):
            return []
        return [name for name in os.listdir(folder) if f"{folder}/{name}" in index.paths]

    def tracked_dependency_folders(self) -> list[str]:
        indexes = filter(None, (self._tracked.index_for(f"{root}/\0")[1] for root in self.roots))
        having = (index for index in indexes if any(map(index.may_have_folder, DISPOSABLE_NAMES)))
        return [path for index in having for path in index.paths if path.rpartition("/")[2] in DISPOSABLE_NAMES]

    def is_named_disposable(self, path: str) -> bool:
        if not (self._disposable and (root := self.root_of(path))):
            return False
        return any(self._disposable.matches(one[len(root) + 1 :], one != path) for one in lineage(path) if one > root)

    def is_ignored(self, path: str, is_folder: bool) -> bool:
        return self._matches_rule(path, is_folder) and not self._tracked.has(path)

    def is_repository_data(self, path: str) -> bool:
        return not _VERSION_CONTROL.isdisjoint(path[len(self.root_of(path) or path) :].split("/"))

    def _matches_rule(self, path: str, is_folder: bool) -> bool:
        if path in self.roots:
            return False
        rules = self._rules_in(os.path.dirname(path))
        return rules is None or rules.ignores(path, is_folder)

    def _rules_in(self, folder: str) -> IgnoreRules | None:
        """None if the folder itself is ignored. The checkout above a worktree usually ignores it whole."""
        unknown = []
        for above in lineage(folder):
            if above in self._rules:
                break
            unknown.append(above)
            if above in self.roots or above in self._checkouts:
                break
        for one in reversed(unknown):
            is_top = one in self.roots or one in self._checkouts
            rules = IgnoreRules() if is_top else self._rules[os.path.dirname(one)]
            self._rules[one] = None if rules is None or rules.ignores(one, True) else rules.within(one, self._ctx)
        return self._rules[folder]
