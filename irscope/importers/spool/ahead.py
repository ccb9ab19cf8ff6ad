"""Disassembles a running script's kernels on idle cores, so that its trace finds them in the tools' cache."""

from __future__ import annotations

import json
import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

POLL_SECONDS = 0.5
LOWEST_PRIORITY = 19


@contextmanager
def reading_ahead(folder: Path) -> Iterator[None]:
    """Only for a run without times, which this could disturb."""
    ended = threading.Event()
    thread = threading.Thread(target=_read_ahead, args=(folder, ended), daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()  # not joined: on a busy machine, its priority would keep us waiting


def _read_ahead(folder: Path, ended: threading.Event) -> None:
    with suppress(Exception):  # the work is then done at the end, which reports any failure
        from irscope.importers.spool.kernels import build_kernel
        from irscope.store.texts import MemoryTexts
        from irscope.toolchain.nvidia import Toolchain

        # On Linux this is the one thread's priority, and its children's.
        os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), LOWEST_PRIORITY)
        processes = []
        for event in _events(folder, ended):
            if event["event"] == "process":
                processes = [event]
            elif event["event"] == "kernel":
                tools = Toolchain.find(processes)
                build_kernel(event, lambda key: (folder / "blobs" / key).read_bytes(), MemoryTexts(), {}, tools)


def _events(folder: Path, ended: threading.Event) -> Iterator[Any]:
    done: Counter[Path] = Counter()
    while not ended.wait(POLL_SECONDS):
        for path in folder.glob("*/events.jsonl"):
            with path.open("rb") as file:
                file.seek(done[path])
                for line in file:
                    if ended.is_set() or not line.endswith(b"\n"):
                        break
                    done[path] += len(line)
                    yield json.loads(line)
