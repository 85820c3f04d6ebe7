"""The list of stashes, which git keeps as the reflog of `refs/stash`."""

import os
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from catalog.tools.git.inside.repository import WorkingRepository

STASH = "stash/"


class Stash(NamedTuple):
    commit: str
    seconds: int
    zone: str
    place: int
    """How many older ones were made in the same second."""
    message: str

    @property
    def value(self) -> str:
        return f"{self.seconds} {self.zone} {self.place} {self.message}"


def stashes(repository: WorkingRepository) -> list[Stash]:
    """The oldest first."""
    if not any(
        os.path.lexists(f"{repository.common}/{name}") for name in ("logs/refs/stash", "refs/stash", "reftable")
    ):
        return []
    shape = ("--no-show-signature", "--date=raw", "--format=%H %gd %gs")
    found: list[Stash] = []
    places: Counter[str] = Counter()
    for record in reversed(repository.records("log", "-z", "--walk-reflogs", *shape, "refs/stash", "--")):
        commit, selector, zone, message = record.split(" ", 3)
        seconds = selector.partition("{")[2]
        found.append(Stash(commit, int(seconds), zone.removesuffix("}"), places[seconds], message))
        places[seconds] += 1
    return found


def set_stashes(repository: WorkingRepository, values: Mapping[str, str]) -> None:
    """Drop those entries whose value is empty, and put the others in their places."""
    present = stashes(repository)
    wanted = [stash for stash in present if STASH + stash.commit not in values]
    returning = [_parse(name, value) for name, value in values.items() if value]
    for stash in sorted(returning, key=lambda it: (it.seconds, it.place)):
        older = sum(it.seconds < stash.seconds for it in wanted)
        wanted.insert(older + min(stash.place, sum(it.seconds == stash.seconds for it in wanted)), stash)

    # Git only adds at the top. Adding comes before dropping, so that no stash is ever off the list.
    surplus = []
    kept = 0
    for position, stash in enumerate(present):
        if kept < len(wanted) and wanted[kept].commit == stash.commit:
            kept += 1
        else:
            surplus.append(position)
    if wanted and not present:  # without its reflog the ref may be there still, and git would then log nothing
        repository.read("update-ref", "-d", "refs/stash")
    for stash in wanted[kept:]:
        store = ("update-ref", "--create-reflog", "-m", stash.message or "stash", "refs/stash", stash.commit)
        repository.read(*store, env={"GIT_COMMITTER_DATE": f"@{stash.seconds} {stash.zone}"})
    if surplus:
        newest = len(stashes(repository)) - 1
        for position in surplus:  # the oldest first, which leaves the others their numbers
            repository.read("stash", "drop", "--quiet", f"stash@{{{newest - position}}}")


def _parse(name: str, value: str) -> Stash:
    seconds, zone, place, message = value.split(" ", 3)
    return Stash(name.removeprefix(STASH), int(seconds), zone, int(place), message)
