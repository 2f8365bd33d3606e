"""Results of earlier jobs, within a fixed number of bytes."""

from collections import OrderedDict

# What Python spends on an entry besides the value's own bytes.
_ENTRY_BYTES = 256


class ResultCache:
    """Drops the result that was used longest ago."""

    def __init__(self, capacity_bytes: int) -> None:
        self._capacity = capacity_bytes
        self._used = 0
        self._entries: OrderedDict[bytes, bytes] = OrderedDict()

    def get(self, key: bytes) -> bytes | None:
        if key in self._entries:
            self._entries.move_to_end(key)
        return self._entries.get(key)

    def put(self, key: bytes, value: bytes) -> None:
        if key in self._entries or len(value) + _ENTRY_BYTES > self._capacity:
            return
        self._entries[key] = value
        self._used += len(value) + _ENTRY_BYTES
        while self._used > self._capacity:
            _, dropped = self._entries.popitem(last=False)
            self._used -= len(dropped) + _ENTRY_BYTES
