from __future__ import annotations

import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import numpy as np

from irscope.errors import InputError
from irscope.model import Trace
from irscope.store import columns, consistency, limits, schema
from irscope.store.files import replacing
from irscope.store.fitting import fitted
from irscope.store.reader import read_trace
from irscope.store.texts import text_keys


def write_trace(trace: Trace, path: Path) -> Trace:
    """Writes a file that opens, or none. Gives the trace as stored, with a warning for whatever did not fit."""
    trace, parts = fitted(trace)
    try:
        with replacing(path) as partial:
            with closing(sqlite3.connect(partial)) as database:
                _fill(database, trace, parts)
                database.commit()
            _check(trace, partial, path)
    except sqlite3.OperationalError as error:
        raise InputError(f"cannot write {path}: {error}") from error
    return trace


def _check(trace: Trace, partial: Path, path: Path) -> None:
    """Asks the reader itself, while the spool or the inputs are still there."""
    try:
        consistency.check_launches(trace.launches, len(read_trace(partial).calls))
    except (InputError, ValueError) as error:
        reason = str(error).replace(str(partial), "it")
        raise InputError(f"cannot write {path}, which would not open: {reason}") from error


def _padded(body: bytes, allowance: limits.Allowance, amount: int) -> bytes:
    """A very regular run deflates as well as a bomb. Zeros after the stream, which zlib ignores, pay for its size."""
    return body.ljust(allowance.reserve(amount, len(body)), b"\0")


def _fill(database: sqlite3.Connection, trace: Trace, parts: dict[str, str]) -> None:
    database.executescript(
        f"PRAGMA application_id = {schema.APPLICATION_ID}; PRAGMA user_version = {schema.VERSION};"
        f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {schema.TABLES}"
    )
    allowed = limits.Allowances()
    for name, text in parts.items():
        data = text.encode()
        body = _padded(zlib.compress(data), allowed.values, limits.count_values(data))
        database.execute("INSERT INTO parts VALUES (?, ?)", (name, _padded(body, allowed.bytes, len(data))))
    for key in dict.fromkeys(text_keys(trace)):
        body = trace.texts.compressed(key)
        body = _padded(body, allowed.bytes, len(zlib.decompress(body)))
        database.execute("INSERT INTO texts VALUES (?, ?)", (key, body))
    launches = trace.launches
    for first in range(0, len(launches.call), schema.LAUNCHES_PER_CHUNK):
        chunk = slice(first, first + schema.LAUNCHES_PER_CHUNK)
        steps = np.diff(launches.start_ns[chunk], prepend=0)
        call, *times = map(columns.pack, (launches.call[chunk], steps, launches.duration_ns[chunk]))
        of_times = sum(map(len, times))
        stored = allowed.launches.reserve(schema.LAUNCHES_PER_CHUNK, len(call) + of_times)
        row = first, call.ljust(stored - of_times, b"\0"), *times
        database.execute("INSERT INTO launches VALUES (?, ?, ?, ?)", row)
