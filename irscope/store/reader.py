from __future__ import annotations

import sqlite3
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from irscope.errors import InputError
from irscope.model import Call, Launches, Run, Trace
from irscope.store import codec, consistency, limits, schema

HEADER_BYTES = 100
_PROBED_BYTES = 1 << 20
_PROBED_TEXTS = 1000
_SQLITE = b"SQLite format 3\0"


def is_trace(header: bytes) -> bool:
    return header.startswith(_SQLITE) and header[68:72] == struct.pack(">I", schema.APPLICATION_ID)


def read_trace(path: Path) -> Trace:
    file = _File(path)
    lists: dict[str, Any] = {name: file.part(name, tuple[kind, ...]) for name, kind in schema.LISTS.items()}  # type: ignore[valid-type]
    run = file.part("run", Run)

    def load_calls() -> tuple[Call, ...]:
        calls: tuple[Call, ...] = file.part("calls", tuple[Call, ...])
        with file.reading("calls"):
            consistency.check_calls(trace, calls)
        return calls

    trace = Trace(
        run=run,
        sources=file.part("sources", dict[str, str]),
        texts=file,
        load_calls=load_calls,
        load_launches=lambda: file.launches(len(trace.calls)),
        **lists,
    )
    with file.reading("records"):
        consistency.check_records(trace)
    file.probe_texts()
    return trace


class _File:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        # Immutable needs no lock, which network file systems may not have.
        address = f"{path.resolve().as_uri()}?mode=ro&immutable=1"
        self._database = sqlite3.connect(address, uri=True, check_same_thread=False)
        self._allowed = limits.Allowances()
        self._size = path.stat().st_size
        if self._size > limits.MAX_FILE_BYTES:
            raise limits.TooLarge(f"{path} is larger than the limit of {limits.MAX_FILE_BYTES >> 30} GiB")
        [(version,)] = self._query("PRAGMA user_version")
        if version > schema.VERSION:
            raise InputError(f"{path} has format {version}, and this irscope reads up to {schema.VERSION}: upgrade it")
        # A stranger's view or generated column would run their SQL.
        made = {sql for (sql,) in self._query("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL LIMIT 10")}
        if made != {statement.strip() for statement in schema.TABLES.split(";")[:-1]}:
            raise self.corrupt("its tables are not irscope's")

    def __del__(self) -> None:
        if hasattr(self, "_database"):
            self._database.close()

    def corrupt(self, reason: object) -> InputError:
        return InputError(f"{self._path} is corrupt or cut short: {reason}")

    def _query(self, sql: str, *parameters: object) -> list[Any]:
        try:
            with self._lock:
                return self._database.execute(sql, parameters).fetchall()
        except (sqlite3.Error, UnicodeError) as error:
            raise self.corrupt(error) from error

    @contextmanager
    def reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError) as error:
            raise self.corrupt(f"its {what} cannot be read ({error})") from error
        except RecursionError as error:
            raise self.corrupt(f"its {what} cannot be read (nested too deeply)") from error

    def _body(self, table: str, column: str, key: str) -> bytes | None:
        # SQLite knows a blob's type and length without reading it.
        body = (
            f"CASE WHEN typeof(body) != 'blob' THEN x'' WHEN length(body) <= {limits.MAX_INFLATED_BYTES} THEN body END"
        )
        rows = self._query(f"SELECT {body} FROM {table} WHERE {column} = ? LIMIT 1", key)
        if rows and rows[0][0] is None:
            raise limits.TooLarge(f"a part of the trace is past the limit of {limits.MAX_INFLATED_BYTES >> 20} MiB")
        return rows[0][0] if rows else None

    def _inflate(self, item: tuple[str, str], body: bytes) -> bytes:
        data = limits.inflate(body)
        self._allowed.bytes.spend(item, len(data), len(body))
        return data

    def part(self, name: str, kind: Any) -> Any:
        body = self._body("parts", "name", name)
        data = b"[]" if body is None else self._inflate(("parts", name), body)
        # Parsed, `{},` takes 25 times its bytes, so values are counted first.
        self._allowed.values.spend(name, limits.count_values(data), len(body or b""))
        with self.reading(name):
            return codec.decode(kind, data.decode())

    def _stored(self, key: str) -> bytes:
        body = self._body("texts", "key", key)
        if body is None:
            raise self.corrupt("a text is missing")
        return body

    def compressed(self, key: str) -> bytes:
        """Checked too, or a merge would carry a bomb past the limits."""
        body = self._stored(key)
        self._inflate(("texts", key), body)
        return body

    def __getitem__(self, key: str) -> str:
        return self._inflate(("texts", key), self._stored(key)).decode(errors="replace")

    def probe_texts(self) -> None:
        """Texts are read on demand. Reading the first few now refuses a bomb before any work is done on it."""
        stored = 0
        for (key,) in self._query("SELECT key FROM texts LIMIT ?", _PROBED_TEXTS):
            try:
                stored += len(self.compressed(key))
            except limits.TooLarge:
                raise
            except InputError:
                return  # one damaged text leaves the rest of the trace readable
            if stored > _PROBED_BYTES:
                return

    def launches(self, call_count: int) -> Launches:
        import numpy as np

        from irscope.store.columns import unpack

        chunks = self._query(
            "SELECT chunk, coalesce(length(call) + length(start) + length(duration), 0) FROM launches LIMIT ?",
            limits.MAX_LAUNCH_CHUNKS + 1,
        )
        room = len(chunks) * schema.LAUNCHES_PER_CHUNK
        if len(chunks) > limits.MAX_LAUNCH_CHUNKS:
            raise limits.TooLarge(
                f"the trace holds more launches than the limit of {room - schema.LAUNCHES_PER_CHUNK:,}"
            )
        self._allowed.launches.spend("all", room, min(sum(stored for _, stored in chunks), self._size))
        columns, filled = np.empty((3, room), np.int64), 0
        with self.reading("launches"):
            for chunk, _ in chunks:
                [row] = self._query("SELECT call, start, duration FROM launches WHERE chunk = ?", chunk)
                call, steps, duration = map(unpack, row)
                columns[:, filled : filled + len(call)] = np.stack([call, np.cumsum(steps), duration])
                filled += len(call)
            # A view of a few launches would keep a whole chunk's 6 MiB alive.
            launches = Launches(*(columns[:, :filled].copy() if 2 * filled < room else columns[:, :filled]))
            consistency.check_launches(launches, call_count)
        return launches
