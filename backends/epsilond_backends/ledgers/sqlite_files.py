"""Notices when the files that SQLite has open are no longer the ones at the ledger's path.

SQLite goes on writing to a file that was replaced or deleted, and the next start would not find
those charges.
"""

import os
import sqlite3
from pathlib import Path

from epsilond_backends.ledgers.interface import HistoryLost


class OpenFiles:
    """The database, its write-ahead log and the log's index, as `keeper` found them.

    While that connection is open, no server deletes the log, and no other file can take the inode
    of any of the three.
    """

    def __init__(self, path: Path, keeper: sqlite3.Connection) -> None:
        self._keeper = keeper
        keeper.execute("PRAGMA schema_version").fetchall()  # The first read opens the log.
        real = path.resolve()
        self._files = {name: os.stat(name) for name in (str(path), f"{real}-wal", f"{real}-shm")}
        self._written = self._log_size = 0
        self.edition = 0
        """Rises whenever the files may have been overwritten in place."""

    def check(self) -> None:
        database, log, _ = (self._stat(name) for name in self._files)
        # A checkpoint looks the same, so this alone is no alarm.
        if database.st_ctime_ns != self._written or log.st_size < self._log_size:
            self.edition += 1
        self._written, self._log_size = database.st_ctime_ns, log.st_size

    def close(self) -> None:
        self._keeper.close()

    def _stat(self, name: str) -> os.stat_result:
        try:
            found = os.stat(name)
        except (FileNotFoundError, NotADirectoryError):
            raise HistoryLost(f"{name!r} was moved or deleted") from None
        if not os.path.samestat(found, self._files[name]):
            raise HistoryLost(f"{name!r} was replaced by another file")
        return found
