"""Locks on paths, each covering all beneath it, granted in order of arrival."""

import asyncio
from collections.abc import Iterable

from sandbox.plan.layout import parents


class Claim:
    def __init__(self, paths: Iterable[str]) -> None:
        self.paths = frozenset(paths)
        self._covering = {*self.paths, *(folder for path in self.paths for folder in parents(path))}
        self.granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.blockers = 0
        self.blocked: list[Claim] = []
        self.released = False

    def overlaps(self, other: "Claim") -> bool:
        return not (self.paths.isdisjoint(other._covering) and other.paths.isdisjoint(self._covering))


class PathLocks:
    def __init__(self) -> None:
        # Only the latest claim on each set of paths: it waits for the earlier ones, so it stands for them.
        self._latest: dict[frozenset[str], Claim] = {}

    def claim(self, paths: Iterable[str]) -> Claim:
        """Await its `granted`, and `release` it whether or not that came."""
        claim = Claim(paths)
        for earlier in self._latest.values():
            if claim.overlaps(earlier):
                earlier.blocked.append(claim)
                claim.blockers += 1
        self._latest[claim.paths] = claim
        if not claim.blockers:
            claim.granted.set_result(None)
        return claim

    def release(self, claim: Claim) -> None:
        claim.released = True
        # One that gave up while waiting keeps its place until its turn, so that those behind it still wait.
        finished = [] if claim.blockers else [claim]
        while finished:
            claim = finished.pop()
            if self._latest.get(claim.paths) is claim:
                del self._latest[claim.paths]
            for later in claim.blocked:
                later.blockers -= 1
                if later.blockers:
                    continue
                if later.released:
                    finished.append(later)
                elif not later.granted.done():
                    later.granted.set_result(None)
