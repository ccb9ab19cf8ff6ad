"""How much a trace may ask of its reader. docs/format.md gives the same figures."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, field

from irscope.errors import InputError

MAX_FILE_BYTES = 16 << 30
MAX_INFLATED_BYTES = 128 << 20  # of one text or one part; a large model's output code is 20 MB
MAX_LAUNCH_CHUNKS = 1 << 10


class TooLarge(InputError):
    pass


@dataclass
class Allowance:
    """A total that grows with the bytes really stored, so that a large trace opens and a small bomb does not."""

    what: str
    free: int
    per_stored_byte: int
    _spent: int = 0
    _counted: set[object] = field(default_factory=set)

    def spend(self, item: object, amount: int, stored_bytes: int) -> None:
        """An item that is read again costs nothing more."""
        if item not in self._counted:
            spent = self._spent + amount - stored_bytes * self.per_stored_byte
            if spent > self.free:
                limit = f"{self.free:,} and {self.per_stored_byte} for each stored byte"
                raise TooLarge(f"the trace holds more {self.what} than the limit of {limit}")
            self._spent = spent
            self._counted.add(item)

    def reserve(self, amount: int, stored_bytes: int) -> int:
        """For a writer: how many bytes to store for an item. None earns credit, since a reader may skip any."""
        excess = max(amount - stored_bytes * self.per_stored_byte, 0)
        if self._spent + excess > self.free:
            return -(-amount // self.per_stored_byte)
        self._spent += excess
        return stored_bytes


class Allowances:
    """Real traces have about 6 inflated bytes, 1 JSON value or half a launch for each stored byte."""

    def __init__(self) -> None:
        self.bytes = Allowance("inflated bytes", 128 << 20, 64)
        self.values = Allowance("JSON values", 4_000_000, 16)
        self.launches = Allowance("launches", 1 << 23, 4)


def count_values(data: bytes) -> int:
    """No fewer than the JSON holds, without parsing it."""
    return sum(map(data.count, b",[{"))


def inflate(body: bytes, limit: int = MAX_INFLATED_BYTES) -> bytes:
    inflater = zlib.decompressobj()
    try:
        data = inflater.decompress(body, limit + 1)
    except (zlib.error, TypeError) as error:
        raise InputError(f"the trace is corrupt: {error}") from error
    if len(data) > limit:
        raise TooLarge(f"a part of the trace inflates past the limit of {limit >> 20} MiB")
    if not inflater.eof:
        raise InputError("a part of the trace is cut short")
    return data
