"""A SQLite file's tables: their schema, size and first rows. No file is made or changed, not even a `-shm`."""

import contextlib
import os
import sqlite3
import threading
import time
from typing import Any, BinaryIO
from urllib.parse import quote

from catalog.fs.isolation import isolated
from catalog.fs.reading import visible
from catalog.viewing.ranges import Range
from protocol.outcome import Outcome, Status
from protocol.text import decode, one_line, quoted, some

_SAMPLE_ROWS = 3
_TABLE_ROWS = 20
_MOST_ROWS = 10_000
_MOST_COLUMNS = 100
_SAMPLE_WIDTH = 60
_TABLE_WIDTH = 500
_LONGEST_SCHEMA = 4000
_LOCK_S = 2
_QUERY_S = 1
_ENOUGH_S = 4

_TABLES = (
    r"SELECT name, type, sql FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' "
    r"ESCAPE '\' ORDER BY name"
)
_COMPANIONS = "SELECT sql FROM sqlite_master WHERE tbl_name = ? AND type IN ('index', 'trigger') AND sql NOT NULL"
_CAUSES = {
    "SQLITE_BUSY": "is locked by a program that is writing to it. Try again.",
    "SQLITE_READONLY_ROLLBACK": "has an unfinished transaction, which the next program to open it will roll back.",
    "SQLITE_READONLY_RECOVERY": "is being recovered by a program that has just opened it. Try again.",
}


def show_database(file: BinaryIO, wanted: Range, budget: int) -> Outcome:
    """`wanted` counts tables, or the rows of the table that is its `symbol`."""
    return isolated(lambda: _show(file, wanted, budget), file.name)


def _show(file: BinaryIO, wanted: Range, budget: int) -> Outcome:
    try:
        database = _Database(file)
        return database.table(wanted, budget) if wanted.symbol else database.overview(wanted, budget)
    except (sqlite3.Error, UnicodeError) as error:
        cause = _CAUSES.get(getattr(error, "sqlite_errorname", ""), f"cannot be read: {_reason(error)}.")
        return Outcome(status=Status.FAILED, notes=(f"The SQLite database {quoted(file.name)} {cause}",))


def _connect(file: BinaryIO) -> sqlite3.Connection:
    """Left to itself, even a reader would create the `-wal` and `-shm` files."""
    path = os.path.realpath(file.name)
    has_log, has_index = (os.path.isfile(path + suffix) for suffix in ("-wal", "-shm"))
    uses_log = os.pread(file.fileno(), 1, 19) == b"\2"
    if has_log and not has_index:
        options = "vfs=unix-none"  # nobody has it open, so the log is indexed in memory, without locks
    else:
        options = "immutable=1" if uses_log and not has_log else "readonly_shm=1"
    connection = sqlite3.connect(f"file:{quote(os.fsencode(path))}?mode=ro&{options}", _LOCK_S, uri=True)
    connection.text_factory = decode
    if has_log and not has_index:
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    # No function with an effect is defined here, so the schema can be trusted. Otherwise SQLite 3.40 would call one
    # with `json_extract` malformed.
    connection.execute("PRAGMA trusted_schema = ON")
    # On a read-only connection this only passes over definitions that need a newer SQLite.
    connection.execute("PRAGMA writable_schema = ON")
    connection.execute("PRAGMA cell_size_check = ON")
    connection.execute("PRAGMA temp_store = MEMORY")
    return connection


class _Database:
    def __init__(self, file: BinaryIO) -> None:
        self._connection = _connect(file)
        self._tables = self._connection.execute(_TABLES).fetchall()

    def overview(self, wanted: Range, budget: int) -> Outcome:
        count, enough = len(self._tables), time.monotonic() + _ENOUGH_S
        first = max(wanted.offset + count + 1 if wanted.offset < 0 else wanted.offset, 1)
        asked = self._tables[first - 1 :][: wanted.limit]
        sections: list[str] = []
        for name, kind, sql in asked:
            section = self._heading(name, kind, sql)
            if kind == "table":  # a view may take any time
                section += "".join(self._rows(name, 0, _SAMPLE_ROWS, _SAMPLE_WIDTH))
            if (budget := budget - len(section.encode()) - 1) < 0 and sections:
                break
            sections.append(section)
            if time.monotonic() > enough:
                break
        last = first + len(sections) - 1
        if not sections:
            note = f"The SQLite database has {count:,} tables and views. `offset` and `limit` count those."
        elif last < count:
            rest = some([quoted(name, 60) for name, _, _ in self._tables[last:]], 30)
            note = f"Tables {first}-{last} of {count:,}. Go on with offset={last + 1} for {rest}."
        else:
            note = "For more rows of a table or view, name it in `symbol`."
        return Outcome("\n".join(sections), notes=(note,), truncated=len(sections) < len(asked))

    def table(self, wanted: Range, budget: int) -> Outcome:
        found = next((one for one in self._tables if one[0].lower() == (wanted.symbol or "").lower()), None)
        if found is None:
            names = some([quoted(name, 60) for name, _, _ in self._tables], 50) or "none"
            return Outcome(status=Status.FAILED, notes=(f"No table has that name. There are: {names}.",))
        skip = max(wanted.offset - 1, 0)
        if wanted.offset < 0:
            skip = max(self._query(f"SELECT count(*) FROM {_identifier(found[0])}")[0][0] + wanted.offset, 0)
        limit = min(wanted.limit or _TABLE_ROWS, _MOST_ROWS)
        header, *rows = self._rows(found[0], skip, limit + 1, _TABLE_WIDTH) or [""]
        text, shown = self._heading(found[0], found[1], found[2], max(budget // 2, _LONGEST_SCHEMA)) + header, 0
        budget -= len(text.encode())
        for row in rows[:limit]:
            if (budget := budget - len(row.encode())) < 0 and shown:
                break
            text, shown = text + row, shown + 1
        notes = [f"Rows {skip + 1}-{skip + shown}. Go on with offset={skip + shown + 1}."] * (shown < len(rows))
        return Outcome(text, notes=tuple(notes), truncated=shown < len(rows[:limit]))

    def _heading(self, name: str, kind: str, sql: str, longest: int = _LONGEST_SCHEMA) -> str:
        statements = [sql, *(one for (one,) in self._connection.execute(_COMPANIONS, [name]))]
        schema = visible("".join(f"{statement};\n" for statement in statements))
        if len(schema) > longest:
            schema = f"{schema[:longest]}… [{len(schema) - longest:,} more characters]\n"
        return f"--- {one_line(name[:200])}: {self._size(name) if kind == 'table' else kind} ---\n{schema}"

    def _size(self, name: str) -> str:
        try:
            count = self._query(f"SELECT count(*) FROM {_identifier(name)}")[0][0]
        except (sqlite3.Error, UnicodeError) as error:
            with contextlib.suppress(sqlite3.Error, UnicodeError):
                last = self._query(f"SELECT max(_rowid_) FROM {_identifier(name)}")[0][0]
                if isinstance(last, int):
                    return f"rows not counted ({_reason(error)}); the largest rowid is {last:,}"
            return f"rows not counted ({_reason(error)})"
        return f"{count:,} row{'s' * (count != 1)}"

    def _rows(self, name: str, skip: int, limit: int, width: int) -> list[str]:
        """The names of the columns and then the rows, a line each; nothing if there are no rows."""
        table = _identifier(name)
        try:
            columns = [one[0] for one in self._connection.execute(f"SELECT * FROM {table} LIMIT 0").description]
            # Asking only for a blob's length spares reading it.
            values = ", ".join(
                f"CASE typeof({one}) WHEN 'blob' THEN CAST(length({one}) AS BLOB) "
                f"WHEN 'text' THEN substr({one}, 1, {width + 1}) ELSE {one} END"
                for one in map(_identifier, columns[:_MOST_COLUMNS])
            )
            rows = self._query(f"SELECT {values} FROM {table} LIMIT {limit} OFFSET {skip}")
        except (sqlite3.Error, UnicodeError) as error:
            return [f"[The rows cannot be read: {_reason(error)}.]\n"]
        more = [f"[{len(columns) - _MOST_COLUMNS} more columns]"] * (len(columns) > _MOST_COLUMNS)
        header = [one_line(column[:width]) for column in columns[:_MOST_COLUMNS]] + more
        lines = [header, *([_literal(value, width) for value in row] for row in rows)] if rows else []
        return [" | ".join(line) + "\n" for line in lines]

    def _query(self, sql: str) -> list[Any]:
        """Briefly, since a reader can keep a writer waiting."""
        timer = threading.Timer(_QUERY_S, self._connection.interrupt)
        timer.start()
        try:
            return self._connection.execute(sql).fetchall()
        finally:
            timer.cancel()
            timer.join()


def _identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _literal(value: object, width: int) -> str:
    if isinstance(value, bytes):
        digits = value.replace(b"\0", b"").decode()  # a database may keep its text in UTF-16
        return f"<blob of {int(digits):,} bytes>"
    if isinstance(value, str):
        return "'" + one_line(value[:width].replace("'", "''").replace("\n", r"\n")) + "'" + "…" * (len(value) > width)
    return "NULL" if value is None else str(value)


def _reason(error: Exception) -> str:
    is_slow = getattr(error, "sqlite_errorname", "") == "SQLITE_INTERRUPT"
    return f"that takes more than {_QUERY_S} s" if is_slow else one_line(str(error)[:200])
