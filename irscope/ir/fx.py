"""Reads a printed FX graph: the source line that torch names above each run of nodes, and what each node takes."""

from __future__ import annotations

import re
from dataclasses import dataclass

from irscope.model import Frame

_ORIGIN = re.compile(r"(.+?):(\d{1,9}) in ([^,\s]+)(?:, code: (.*))?")
_NODE = re.compile(r"\s+(\w+)(?:: \"[^\"]*\")? = ")
_FUNCTION = re.compile(r"torch\.ops\.\w+\.(\w+)|(?:\w+\.)*(\w+)\(|\w+(\[)")
_SUBGRAPH = re.compile(r"^ +class \w+\(", re.MULTILINE)
_NAME = re.compile(r"(?<![\w.'])\w+(?![\w.(']| = )")


@dataclass(frozen=True)
class FxLine:
    node: str | None = None  # the node that the line defines
    origin: Frame | None = None
    code: str = ""  # of the origin, when the graph was printed
    function: str = ""  # that the node calls, such as `view`; empty for an operator such as `+`


def lines(text: str) -> list[FxLine]:
    result = []
    origin, code = None, ""
    for line in text.split("\n"):
        if line.lstrip().startswith("# ") and (match := _ORIGIN.match(line.partition(" File: ")[2])):
            origin, code = Frame(match[1], int(match[2]), match[3]), match[4] or ""
        elif not line.strip() or line.lstrip().startswith(("return ", "# No stacktrace")):
            origin, code = None, ""
        node = _NODE.match(line)
        called = _FUNCTION.match(line, node.end()) if node else None
        function = (called[1] or called[2] or "getitem") if called else ""
        result.append(FxLine(node[1] if node else None, origin, code, function))
    return result


def inputs(text: str) -> dict[str, list[str]]:
    """Gives the nodes that each node takes, but for the graph's own inputs."""
    taken: dict[str, list[str]] = {}
    for line in text.split("\n"):
        if node := _NODE.match(line):
            taken[node[1]] = [name for name in _NAME.findall(line[node.end() :].partition(";")[0]) if name in taken]
    return taken


def neighbours(text: str) -> dict[str, set[str]]:
    """Gives the nodes that each node takes or is taken by."""
    near: dict[str, set[str]] = {}
    for node, taken in inputs(text).items():
        near[node] = set(taken)
        for name in taken:
            near.setdefault(name, set()).add(node)
    return near


def scopes(text: str) -> list[str]:
    """Splits the outer graph from each subgraph, since a name is unique only within one."""
    return _SUBGRAPH.split(text)
