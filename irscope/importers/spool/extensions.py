"""Gives the kernels of the user's own extensions their code."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from irscope.importers.spool.events import ProcessSpool
from irscope.model import Trace
from irscope.store.texts import MemoryTexts
from irscope.toolchain.nvidia import Toolchain


def with_extensions(
    trace: Trace, spools: Sequence[ProcessSpool], folder: Path, texts: MemoryTexts, tools: Toolchain, own: bool
) -> Trace:
    return trace
