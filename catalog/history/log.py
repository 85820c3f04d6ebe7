"""The changes of one history, in order. A change is known by a token, and gets its number once it has ended."""

import os
import time
from collections.abc import Iterable, Iterator

from msgspec import msgpack

from catalog.fs.trees import lineage
from catalog.history.database import Database
from catalog.history.model import Action, Entry, Header, Step

_Row = tuple[Action, bytes, Entry, Entry, bytes, bool, bool]
"""A step, with its paths as bytes: a name need not be text."""

_encode = msgpack.Encoder().encode
_decode_header, _decode_row = msgpack.Decoder(Header).decode, msgpack.Decoder(_Row).decode
_OF_NUMBER = "token = (SELECT token FROM changes WHERE number = ?)"


class Log:
    def __init__(self, database: Database, age_s: float) -> None:
        self._database = database
        self._age_s = age_s

    def add(self, token: str, header: Header, steps: Iterable[Step] = ()) -> None:
        """Store a change's header, and more of its steps."""
        row = (token, header.number or None, header.call, _encode(header))
        self._database.run("REPLACE INTO changes VALUES (?, ?, ?, ?)", *row)
        self._database.run_many(
            "INSERT INTO steps VALUES (?, ?, ?)", ((token, step.needs, _encode_step(step)) for step in steps)
        )

    def finish(self, token: str, header: Header, steps: Iterable[Step] = ()) -> None:
        """Give it the next number, unless it has one."""
        header.number = header.number or self.last_number + 1
        self._database.set_number("last", max(header.number, self.last_number))
        self.add(token, header, steps)

    def drop(self, token: str) -> None:
        self._database.run("DELETE FROM steps WHERE token = ?", token)
        self._database.run("DELETE FROM changes WHERE token = ?", token)

    @property
    def last_number(self) -> int:
        return self._database.number("last")

    def headers(self) -> Iterator[Header]:
        """Newest first, without those that have expired."""
        undone, below, expiry = set[int](), self.last_number + 1, time.time() - self._age_s
        query = "SELECT header FROM changes WHERE number < ? ORDER BY number DESC LIMIT 100"
        while page := [_decode_header(header) for (header,) in self._database.run(query, below)]:
            for header in page:
                header.is_undone, below = header.number in undone, header.number
                if not (header.is_undone or header.is_interrupted):
                    undone.update(header.undoes)
                if header.time >= expiry:
                    yield header

    def of_call(self, call: str) -> dict[str, Header]:
        """A command's latest few changes by token, oldest first. A job can have any number."""
        query = "SELECT token, header FROM changes WHERE call != '' AND call = ? ORDER BY number DESC LIMIT 3"
        return {token: _decode_header(header) for token, header in reversed(self._database.run(query, call))}

    def unfinished(self) -> dict[str, Header]:
        rows = self._database.run("SELECT token, header FROM changes WHERE number IS NULL")
        return {token: _decode_header(header) for token, header in rows}

    def steps(self, change: int | str) -> list[Step]:
        """By its number or its token."""
        which = _OF_NUMBER if isinstance(change, int) else "token = ?"
        return self._steps(f"SELECT step FROM steps WHERE {which} ORDER BY rowid", change)

    def steps_under_way(self) -> list[Step]:
        return [step for token in self.unfinished() for step in self.steps(token)]

    def lost_steps(self, number: int) -> list[Step]:
        """Those whose old content was never saved, or has since given way."""
        is_lost = "needs IS NOT NULL AND NOT EXISTS (SELECT 1 FROM chunks WHERE key = needs)"
        return self._steps(f"SELECT step FROM steps WHERE {_OF_NUMBER} AND {is_lost} ORDER BY rowid", number)

    def trim(self, room: int) -> list[int]:
        """Drop the changes that have expired, and those whose steps alone overfill `room`: output, then the oldest.

        Returns the numbers that stay, oldest first. The newest always does.
        """
        rows = self._database.run(
            "SELECT token, header, (SELECT total(length(step) + 80) FROM steps WHERE steps.token = changes.token) "
            "FROM changes WHERE number IS NOT NULL ORDER BY number DESC"
        )
        changes = [(token, _decode_header(header), size) for token, header, size in rows]
        kept = [header for _, header, _ in changes[:1]]
        for token, header, size in sorted(changes[1:], key=lambda change: change[1].is_output):
            if header.time < time.time() - self._age_s or (room := room - size) < 0:
                self.drop(token)
            else:
                kept.append(header)
        self._database.set_number("oldest", int(min((header.time for header in kept), default=time.time())))
        return sorted(header.number for header in kept)

    def _steps(self, query: str, change: int | str) -> list[Step]:
        rows = (_decode_row(row) for (row,) in self._database.run(query, change))
        return [Step(row[0], os.fsdecode(row[1]), row[2], row[3], os.fsdecode(row[4]), *row[5:]) for row in rows]


def _encode_step(step: Step) -> bytes:
    return _encode((step.action, os.fsencode(step.path), step.before, step.after, os.fsencode(step.source), *step[5:]))


class Touched:
    """The paths of some steps, to ask whether another step's order among them matters."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self._paths = {path for step in steps for path in step.paths}
        self._above = {folder for path in self._paths for folder in lineage(path)}

    def is_at_or_above(self, path: str) -> bool:
        return bool(self._paths) and not self._paths.isdisjoint(lineage(path))

    def overlaps(self, step: Step) -> bool:
        return any(path in self._above or self.is_at_or_above(path) for path in step.paths)
