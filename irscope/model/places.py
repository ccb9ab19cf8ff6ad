"""Names places in source code."""

from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Location:
    file: str
    line: int


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    function: str = ""

    @property
    def location(self) -> Location:
        return Location(self.file, self.line)
