"""Chooses the one source line to show for a chain of inlined calls, and finds its text and its file's short name."""

from __future__ import annotations

import re

from irscope import paths
from irscope.ir.locations import Chain
from irscope.model import GraphBreak, Kernel, Location, Run, Trace


def place(kernel: Kernel, chain: Chain) -> Location | None:
    """Gives the innermost line in the user's own files or, failing that, in the kernel's own package or file."""
    return nearest([_relocated(kernel, location) for location in chain])


def break_place(site: GraphBreak) -> Location:
    """A break inside a library is placed on the user's nearest line."""
    return nearest([site.location, *(frame.location for frame in reversed(site.stack))]) or site.location


def nearest(innermost_first: list[Location]) -> Location | None:
    users = (location for location in innermost_first if paths.is_users(location.file))
    others = (location for location in innermost_first if not paths.is_machinery(location.file))
    return next(users, None) or next(others, None) or (innermost_first[-1] if innermost_first else None)


def _relocated(kernel: Kernel, location: Location) -> Location:
    for moved in kernel.relocations:
        if location.file == moved.file and moved.first <= location.line <= moved.last:
            location = Location(moved.to_file, location.line + moved.offset)
    return location


def short_path(run: Run, file: str) -> str:
    """Gives a path as people say it: relative to the run, to its package, or to the home folder."""
    if paths.is_generated(file):
        return f"inductor/{file.rpartition('/')[2][:8]}….{file.rpartition('.')[2]}"
    if header := paths.packaged_header(file):
        return header.partition("/include/")[2]
    for marker in ("site-packages/", "dist-packages/"):
        if marker in file:
            return file.rpartition(marker)[2]
    if run.folder and file.startswith(run.folder.rstrip("/") + "/"):
        return file[len(run.folder.rstrip("/")) + 1 :]
    parts = file.split("/")
    home = 2 if file.startswith("/root/") else 3 if file.startswith(("/home/", "/Users/")) and len(parts) > 3 else 0
    return "/".join(["~", *parts[home:]]) if home else file


class Sources:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._lines: dict[str, list[str]] = {}

    def line(self, location: Location | None) -> str:
        """It is empty if the trace lacks it."""
        if location is None:
            return ""
        if location.file not in self._lines:
            self._lines[location.file] = re.split(r"\r\n|\r|\n", self._trace.source(location.file) or "")
        lines = self._lines[location.file]
        return lines[location.line - 1] if 0 < location.line <= len(lines) else ""

    def code(self, location: Location | None) -> str:
        """Gives what stays true of a line when it is moved, indented or commented."""
        return "".join(self.line(location).partition("#")[0].split())
