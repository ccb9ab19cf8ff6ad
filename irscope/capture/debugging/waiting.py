"""Holds work until its scans are done, with all that it read and wrote, so that a guilty launch still has its inputs.

Where the script is about to overwrite such a tensor, the host does not wait for a GPU that is behind, but copies it.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from irscope.capture.debugging.checker import CHECKER
from irscope.capture.debugging.operands import Operand, storage_of
from irscope.capture.debugging.scans import Scan, are_finite
from irscope.capture.debugging.work import OperatorCall, Work, viewed_in, with_tensors
from irscope.capture.target import TARGET

MOST_WAITING, MOST_BYTES = 512, 8 << 30
LARGEST_COPY = 256 << 20  # a larger one would take longer than the GPU idles after a wait
FREE_SHARE = 8  # what waits may keep this fraction of the GPU's free memory from the script
ASK_EVERY = 128  # launches, how much is free


@dataclass(eq=False, slots=True)
class Done:
    """This work has been queued. Its operands are the floating-point ones."""

    work: Work
    read: list[Operand]
    written: list[Operand]
    is_scaled: bool
    scans: Sequence[Scan]
    scans_before: Sequence[Scan] = ()  # of what an operator updates in place, where that may not be finite
    was_finite: bool | None = None  # as they found it
    versions: dict[Any, _Version] = field(default_factory=dict)  # by storage


@dataclass(eq=False, slots=True)
class _Version:
    """This is the content of a storage between two writes."""

    size: int
    last_user: Done
    copy: Any = None  # once it has been overwritten


class Waiting:
    def __init__(self, on_finite: Callable[[Done], None], on_suspect: Callable[[Done], None]) -> None:
        """Each work goes to one of the two, in the order in which it was queued."""
        self._on_finite, self._on_suspect = on_finite, on_suspect
        self.lock = threading.RLock()  # backward runs on threads of its own
        self._queue: deque[Done] = deque()
        self._current: dict[Any, _Version] = {}
        self._bytes = self._room = self._added = 0

    def add(self, done: Done, storages: Iterable[Any], needs_values: bool = True) -> None:
        with self.lock:
            self._queue.append(done)
            for storage in storages:
                if version := self._current.get(storage):
                    version.last_user = done
                else:
                    version = _Version(storage.nbytes(), done, None if needs_values else storage)
                    self._bytes += version.size
                    if needs_values:
                        self._current[storage] = version
                done.versions[storage] = version
            if self._added % ASK_EVERY == 0:
                device = done.written[0].tensor.device
                free = torch.cuda.mem_get_info(device)[0] // FREE_SHARE if TARGET.is_real_gpu else MOST_BYTES
                self._room = min(free, MOST_BYTES)
            self._added += 1
            while len(self._queue) > MOST_WAITING or self._bytes > self._room:
                self._finish_oldest()

    def before_writing(self, storages: Iterable[Any], saved: Mapping[int, Any] | None = None) -> bool:
        """Say whether work on them still waits. `saved` has copies that were just made, by the original's address."""
        is_waiting = False
        with self.lock:
            for storage in storages:
                if not (version := self._current.get(storage)):
                    continue
                copy = saved.get(storage.data_ptr()) if saved else None
                is_large = copy is None and version.size > min(LARGEST_COPY, self._room - self._bytes)
                if is_large or all(map(Scan.is_done, version.last_user.scans)):
                    while storage in self._current:
                        self._finish_oldest()
                    continue
                if copy is None:
                    with CHECKER.unseen():
                        copy = storage.clone()
                self._current.pop(storage).copy, is_waiting = copy, True
        return is_waiting

    def settle(self) -> None:
        with self.lock:
            while self._queue:
                self._finish_oldest()

    def _finish_oldest(self) -> None:
        done = self._queue.popleft()
        versions, done.versions = done.versions, {}
        for storage, version in versions.items():
            if version.last_user is done:
                self._bytes -= version.size
                if version.copy is None:
                    del self._current[storage]
        if done.scans_before:
            done.was_finite = are_finite(done.scans_before)
        if are_finite(done.scans):
            self._on_finite(done)
            return
        copies = {storage: version.copy for storage, version in versions.items() if version.copy is not None}
        with CHECKER.unseen():
            for device in {copy.device for copy in copies.values() if copy.is_cuda and TARGET.is_real_gpu}:
                torch.cuda.synchronize(device)  # they may have been made on another stream
            # FSDP frees a parameter by shrinking its storage.
            if all(copies.get(operand.storage, operand.storage).nbytes() for operand in done.read + done.written):
                self._on_suspect(_as_it_was(done, copies))


def _as_it_was(done: Done, copies: Mapping[Any, Any]) -> Done:
    """A launch's inputs are as before it, and all else as just after it."""
    work = done.work

    def moved(operand: Operand, copy: Any) -> Operand:
        return operand if copy is None else operand._replace(tensor=viewed_in(copy, operand.tensor))

    def as_then(tensor: Any) -> Any:
        copy = copies.get(storage_of(tensor))
        return tensor if copy is None else viewed_in(copy, tensor)

    written = [moved(operand, copies.get(operand.storage)) for operand in done.written]
    if isinstance(work, OperatorCall):
        read = [moved(operand, copies.get(operand.storage)) for operand in done.read]
        work.args = with_tensors(work.args, as_then)
    else:
        work.saved = {storage.data_ptr(): copy for storage, copy in copies.items()} | work.saved
        read = [moved(operand, work.saved.get(operand.storage.data_ptr())) for operand in done.read]
    return replace(done, read=read, written=written)
