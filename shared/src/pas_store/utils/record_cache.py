"""A persistent map from keys to bytes, in one SQLite file. Every record has a checksum."""

import errno
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Sequence
from itertools import batched
from pathlib import Path

from pas_store.utils.errors import PasError, wrap_write_errors

_KEYS_PER_QUERY = 512
_LOCK_TIMEOUT_SECONDS = 600
_SYSTEM_ERRORS = ("SQLITE_BUSY", "SQLITE_IOERR", "SQLITE_NOMEM")


class RecordCache:
    """A damaged record reads as absent, and a file with a damaged structure is replaced.

    A completed `write` survives SIGKILL, and several processes may use one file.
    """

    def __init__(self, path: Path, write_hint: str = "set PAS_CACHE to another directory") -> None:
        self.path, self._write_hint = path, write_hint
        self.reset_count = 0
        """The number of times that damage discarded every record."""
        self._connection: sqlite3.Connection | None = None

    def read(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """Return the value of each of `keys`, or `None` if it is absent or damaged."""
        values = self._run_transaction(lambda connection: _select_values(connection, keys))
        return list(map(values.get, keys))

    def write(self, items: Iterable[tuple[bytes, bytes]]) -> None:
        """Add or replace the (key, value) `items`."""
        values = dict(items)
        rows = [(key, _compute_checksum(key, value), value) for key, value in values.items()]

        def insert_rows(connection: sqlite3.Connection) -> None:
            connection.executemany("INSERT OR REPLACE INTO records VALUES (?, ?, ?)", rows)
            if _select_values(connection, values) != values:
                raise sqlite3.DatabaseError("its index is damaged")

        self._run_transaction(insert_rows)

    def close(self) -> None:
        """Close the file. The next access opens it again."""
        if self._connection:
            self._connection.close()
            self._connection = None

    def _run_transaction[T](self, function: Callable[[sqlite3.Connection], T]) -> T:
        is_retry = False
        with wrap_write_errors(f"the cache {self.path}", self._write_hint):
            while True:
                try:
                    with self._connect() as connection:
                        return function(connection)
                # SQLite's message for a damaged schema quotes it, and may not be UTF-8.
                except (sqlite3.Error, UnicodeDecodeError) as error:
                    self.close()
                    code = getattr(error, "sqlite_errorname", "")
                    if code == "SQLITE_FULL":
                        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error
                    if is_retry or code.startswith(_SYSTEM_ERRORS):
                        raise PasError(
                            f"Cannot write the cache {self.path}: {error}. Check its free space "
                            f"and its permissions, or {self._write_hint}."
                        ) from error
                    self.path.unlink(missing_ok=True)
                    self.reset_count, is_retry = self.reset_count + 1, True

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(self.path, timeout=_LOCK_TIMEOUT_SECONDS)
            self._connection.execute(
                "CREATE TABLE IF NOT EXISTS records "
                "(key BLOB PRIMARY KEY, checksum INT, value BLOB)"
            )
        return self._connection


def _select_values(connection: sqlite3.Connection, keys: Iterable[bytes]) -> dict[bytes, bytes]:
    return {
        key: value
        for batch in batched(keys, _KEYS_PER_QUERY)
        for key, value, checksum in connection.execute(
            "SELECT CAST(key AS BLOB), CAST(value AS BLOB), checksum FROM records "
            f"WHERE key IN ({','.join('?' * len(batch))})",
            batch,
        )
        if key and value and checksum == _compute_checksum(key, value)
    }


def _compute_checksum(key: bytes, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key))
