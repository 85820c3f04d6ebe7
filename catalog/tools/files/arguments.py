"""Arguments that several file tools take."""

import os
from typing import Annotated, Protocol

from catalog.rules import Name, Obvious, PathRule, Scope, WritePath
from protocol.levels import Access

EncodingName = Annotated[str | None, Name, Obvious("Such as cp1250, if detection is wrong.")]
DryRun = Annotated[bool, Obvious("Only show the diff.")]
Overwrite = Annotated[bool, Obvious("Replace an existing file.")]


class DestinationRule(PathRule):
    """Keeps a closing `/`, which says that a folder is meant even if there is none yet."""

    def check(self, value: str, scope: Scope) -> str:
        checked = super().check(value, scope)
        if not self.follow and os.path.isdir(os.path.join(scope.cwd, checked)):
            WritePath.check(value, scope)  # behind a link, it is that folder which changes and must be locked
        return checked + "/" * value.endswith("/")


class _MayBeDry(Protocol):
    @property
    def dry_run(self) -> bool: ...


def read_if_dry(args: _MayBeDry) -> Access:
    return Access.READ if args.dry_run else Access.WRITE
