"""A pane shows one page of code, with its gutter, its marks and the lines linked to another pane's cursor."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment, Segments
from rich.style import Style
from textual import events
from textual.content import Content
from textual.message import Message
from textual.scrollbar import ScrollBarRender
from textual.strip import Strip

from irscope.model import Location
from irscope.render.terminal.spans import Span, fit
from irscope.render.terminal.wrapping import wrap
from irscope.text import one_line
from irscope.tui.background import in_background
from irscope.tui.document import Document, DocumentRows
from irscope.tui.widgets.lines import Lines
from irscope.tui.widgets.switch import clicked_title, switch
from irscope.views.line_links import place_of
from irscope.views.marks import SYMBOLS, TONES, Mark, by_line
from irscope.views.pages import Page
from irscope.views.phrases import PHRASES

_HEAT_COLUMNS = 6
_REGISTER_COLUMNS = 5
HANG = 6  # columns by which the rest of a line is indented
_MOST_PIECES = 16  # a constant can have megabytes


class LineBreaks:
    """Long lines break, so that a narrow terminal still shows all of an op."""

    def __init__(self, texts: Sequence[str] = (), room: int = 0) -> None:
        """With no room given, no line is broken."""
        self.room = room if room > 2 * HANG else 0
        self._starts = [_starts(text, room) for text in texts] if self.room else []
        self._tops = [0, *accumulate(map(len, self._starts))]

    def starts(self, row: int) -> list[int]:
        """Return the column at which each piece of a row starts."""
        return self._starts[row] if self.room else [0]

    def top_of(self, row: int) -> int:
        last = min(row, len(self._starts))
        return self._tops[last] + row - last

    def row_at(self, y: int) -> int:
        return bisect_right(self._tops, y) - 1 + max(y - self._tops[-1], 0)


def _starts(text: str, room: int) -> list[int]:
    starts, end = [0], room
    while end < len(text) and len(starts) < _MOST_PIECES:
        starts.append(text.rfind(" ", (starts[-1] + end) // 2, end) + 1 or end)
        end = starts[-1] + room - HANG
    return starts


class MarkedBar(ScrollBarRender):
    """This scroll bar shows the marks. For a bar of some height, `ticks` gives the symbol and style of each cell."""

    def __init__(self, ticks: Callable[[int], Mapping[int, tuple[str, Style]]], **options: Any) -> None:
        super().__init__(**options)
        self._ticks = ticks

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for bar in super().__rich_console__(console, options):
            assert isinstance(bar, Segments)
            cells = list(bar.segments)
            for index, (symbol, style) in self._ticks(len(cells)).items():
                under = cells[index].style or Style()
                ground = Style(bgcolor=under.color if under.reverse else under.bgcolor, meta=under.meta)
                cells[index] = Segment(symbol, ground + style)
            yield Segments(cells, new_lines=True)


class Pane(Lines):
    @dataclass
    class Moved(Message):
        pane: Pane

    @dataclass
    class Loaded(Message):
        pane: Pane

    @dataclass
    class Entered(Message):
        pane: Pane

    @dataclass
    class PageClicked(Message):
        pane: Pane
        index: int

    def __init__(self) -> None:
        super().__init__()
        self.pages: Sequence[Page] = ()
        self.page: Page | None = None
        self.document: Document | None = None
        self.rows = DocumentRows([], [], 0)
        self.linked: frozenset[int] = frozenset()
        self.matches: list[int] = []
        self.is_pending = False
        self.wraps = True  # MLIR only: its types come last on a line, and the layouts are in them
        self._breaks = LineBreaks()
        self._kept_column = 0  # the sideways scroll that the last page left, which a narrower one must allow too
        self._notice: Span = "", "muted"

    def on_mount(self) -> None:
        self.vertical_scrollbar.renderer = partial(MarkedBar, self._ticks)  # type: ignore[misc,assignment]

    @property
    def line(self) -> int:
        return self.rows.numbers[self.cursor] if self.rows.numbers else 0

    @property
    def place(self) -> Location | None:
        return place_of(self.document.listing, self.line) if self.document else None

    @property
    def marked_rows(self) -> dict[int, Mark]:
        return self.document.marked_rows if self.document else {}

    # Loading

    def open(self, page: Page, noise: bool, line: int | None = None, keeps_column: bool = False) -> None:
        """The old page stays in view until the new one is ready."""

        def read() -> Document | None:
            listing = page.load()
            return Document(listing, noise) if listing else None

        self.page, self.is_pending = page, True
        self._label()
        show = partial(self._show, page, line, keeps_column)
        in_background(self, "page", read, show, partial(self.say, role="error"))

    def say(self, words: str, role: str = "muted") -> None:
        """Shows words in place of code."""
        self.workers.cancel_node(self)
        self._notice = words, role
        self._replace(None)
        self.post_message(self.Loaded(self))

    def _show(self, page: Page, line: int | None, keeps_column: bool, document: Document | None) -> None:
        if document is None:
            self.say(PHRASES["no_source_file"].format(file=page.start.file if page.start else page.title))
            return
        self._kept_column = self.scroll_offset.x if keeps_column else 0
        self._replace(document)
        self.scroll_to(self._kept_column, 0, animate=False, force=True)
        marked = [number for number, marks in document.marks.items() if marks[0].kind != "remark"]
        first = min(document.listing.own or marked, default=document.hottest or document.first_placed)
        self.place_cursor(self.rows.nearest(line or (page.start.line if page.start else first)), centre=True)
        self.call_after_refresh(self.reveal, True)
        self.post_message(self.Loaded(self))
        # Inductor's output quotes its kernels, and they read better as code than as strings.
        if document.needs_context and not page.quotes_code:
            in_background(self, "colour", document.colour_whole, lambda _: self.refresh())

    def _replace(self, document: Document | None) -> None:
        self.document, self.is_pending, self.linked = document, False, frozenset()
        self.rows = document.rows if document else DocumentRows([], [], 0)
        self._find_matches()
        self.break_lines()
        self.vertical_scrollbar.refresh()
        self._label()

    def break_lines(self) -> None:
        wraps = self.wraps and self.document is not None and self.document.values is not None
        self._breaks = LineBreaks(self.rows.texts, self.view.width - self._gutter_width if wraps else 0)
        width = max(self.rows.width + self._gutter_width + 1, self._kept_column and self._kept_column + self.view.width)
        self.set_extent(len(self.rows.numbers), 0 if self._breaks.room else width)

    def top_of(self, row: int) -> int:
        return self._breaks.top_of(row)

    def row_at(self, y: int) -> int:
        return self._breaks.row_at(y)

    def _label(self) -> None:
        keys = [page.key for page in self.pages]
        has_page = self.page is not None and self.page.key in keys
        current = keys.index(self.page.key) if self.page and has_page else 0
        width = self.outer_size.width - 6
        titles = [
            (self.page if self.page and self.page.of_pass and at == current else page).title
            for at, page in enumerate(self.pages)
        ]
        self.border_title = switch(titles, current, width) if has_page else ""
        title = one_line(self.document.listing.title) if self.document and self.page and self.page.start else ""
        self.border_subtitle = Content(fit(title, min(cell_len(title), max(width, 0))))

    def refit(self) -> None:
        self._label()
        self.break_lines()
        super().refit()
        self.call_after_refresh(self.reveal, True)

    # Drawing

    @property
    def _gutter_width(self) -> int:
        columns = self._heat_width + self._registers_width
        return len(str(self.rows.numbers[-1])) + 5 + columns if self.rows.numbers else 0

    @property
    def _registers_width(self) -> int:
        return _REGISTER_COLUMNS if self.document and self.document.listing.registers else 0

    @property
    def _heat_width(self) -> int:
        return _HEAT_COLUMNS if self.document and self.document.listing.heat else 0

    def row_style(self, row: int) -> Style:
        is_linked = self.rows.numbers[row] in self.linked
        if row == self.cursor and (self.has_focus or is_linked or not self.linked):
            return super().row_style(row)
        return self.ground + self.look("linked") if is_linked else self.ground

    def render_line(self, y: int) -> Strip:
        if self.document:
            row, width = self.row_at(y + self.scroll_offset.y), self.view.width
            if row >= self.row_count:
                return Strip.blank(width, self.ground)
            piece = y + self.scroll_offset.y - self.top_of(row)
            return self.draw(row, width, piece).adjust_cell_length(width, self.row_style(row))
        rows = [(), *(line.spans for line in wrap([(" ", "plain")], [self._notice], self.view.width - 1))]
        strip = self.paint(rows[y] if y < len(rows) else (), self.ground)
        return strip.adjust_cell_length(self.view.width, self.ground)

    def draw(self, row: int, width: int, piece: int = 0) -> Strip:
        assert self.document
        line, base, left = self.rows.numbers[row], self.row_style(row), self.scroll_offset.x
        symbols = list({SYMBOLS[mark.kind]: TONES[mark.kind] for mark in self.document.marks.get(line, ())}.items())[:2]
        heat, digits = self.document.listing.heat.get(line), self._gutter_width - self._heat_width - 2 - len(symbols)
        gauge, digits = self.document.listing.registers.get(line), digits - self._registers_width
        gutter = [
            (f"{heat.label[-5:]:>5}{heat.cost.symbol}", f"heat{heat.cost.level}")
            if heat
            else (" " * self._heat_width, "plain"),
            (f"{gauge.pressure.live:>3}{gauge.symbol:1}", gauge.tone) if gauge else ("", "plain"),
            ("│" if gauge else "│".rjust(_REGISTER_COLUMNS)[: self._registers_width], "muted"),
            *symbols,
            (f"{line:>{digits}}", "strong" if row == self.cursor else "comment"),
            ("▶ " if row == self.cursor else "┃ " if line in self.linked else "  ", "link"),
        ]
        code = self._highlight(self.paint(self.document.spans(row), base), self.rows.texts[row])
        starts, room = self._breaks.starts(row), max(width - self._gutter_width, 1)
        if piece:
            gutter = [
                (rule := "│".rjust(self._heat_width + _REGISTER_COLUMNS) * bool(self._registers_width), "muted"),
                (("┃ " if line in self.linked else "  ").rjust(self._gutter_width - len(rule)), "link"),
                ("↪ ".rjust(HANG), "comment"),
            ]
        left = starts[piece] if self._breaks.room else left
        if piece + 1 < len(starts):
            return Strip.join([self.paint(gutter, base), code.crop(left, starts[piece + 1])])
        right = left + room - HANG * bool(piece)
        shown = [code.crop(left, right)]
        if code.cell_length > right:
            shown = [code.crop(left, right - 1), self.paint([("…", "muted")], base)]
        return Strip.join([self.paint(gutter, base), *shown])

    @property
    def cut_off(self) -> str:
        """Return the end of the cursor's line, where the pane is too narrow for it."""
        code, room = self.copy_text(), self.view.width - self._gutter_width
        return code[code.rfind(" ", 0, room) + 1 :] if len(code) > room > 0 and not self._breaks.room else ""

    def _highlight(self, code: Strip, text: str) -> Strip:
        if not self.query_text:
            return code
        pieces, done = [], 0
        for match in re.finditer(re.escape(self.query_text), text, re.IGNORECASE):
            start = cell_len(text[: match.start()])
            if start > self.scroll_offset.x + self.view.width:
                break
            pieces += [code.crop(done, start), self.paint([(match[0], "match")], self.ground)]
            done = start + cell_len(match[0])
        return Strip.join([*pieces, code.crop(done, code.cell_length)])

    def _ticks(self, height: int) -> dict[int, tuple[str, Style]]:
        if height <= 0:
            return {}
        scale = height / max(self.top_of(self.row_count), height)
        cells = by_line(
            list({(int(self.top_of(row) * scale), Mark(mark.kind, "")) for row, mark in self.marked_rows.items()})
        )
        return {cell: (SYMBOLS[marks[0].kind], self.look(TONES[marks[0].kind])) for cell, marks in cells.items()}

    # Moving

    def moved(self) -> None:
        self.post_message(self.Moved(self))

    def action_choose(self) -> None:
        self.post_message(self.Entered(self))

    def go_to(self, line: int) -> None:
        self.move_to(self.rows.nearest(line), centre=True)

    def link(self, lines: Sequence[int], follow: bool, keeps_cursor: bool = True) -> None:
        """Highlights `lines`. To follow them is to put the cursor on one: a marked one if there is one."""
        self.linked = frozenset(lines)
        if follow and self.document and not (keeps_cursor and self.line in self.linked):
            marked = [line for line in self.document.marks if line in self.linked]
            rows = (self.rows.row_of(line) for line in marked or lines)
            if (row := next((row for row in rows if row is not None), None)) is not None:
                self.place_cursor(row, centre=True)
        self.refresh()

    def walk(self, rows: Sequence[int], direction: int) -> None:
        """Go to the next of `rows` after the cursor or before it, going round at the ends."""
        ahead = bisect_right(rows, self.cursor) if direction > 0 else bisect_left(rows, self.cursor) - 1
        self.move_to(rows[ahead % len(rows)], centre=True)
        self._reveal_match()

    def search(self, query: str) -> None:
        if query != self.query_text:
            is_narrower = bool(self.query_text) and self.query_text in query
            self.query_text = query
            self._find_matches(self.matches if is_narrower else None)
        if self.matches and self.cursor not in self.matches:
            self.walk(self.matches, 1)
        else:
            self._reveal_match()
            self.move_to(self.cursor)

    def _find_matches(self, among: Sequence[int] | None = None) -> None:
        query = self.query_text.lower()
        lowered = self.document.lowered if self.document and query else ()
        rows = range(len(lowered)) if among is None else among
        self.matches = [row for row in rows if query in lowered[row]]

    def _reveal_match(self) -> None:
        if self.matches and (column := self.copy_text().lower().find(self.query_text.lower())) >= 0:
            room = self.view.width - self._gutter_width - len(self.query_text)
            self.scroll_to(x=0 if column <= room else column - room // 2, animate=False, force=True)

    def copy_text(self) -> str:
        return self.rows.texts[self.cursor] if self.rows.texts else ""

    def on_click(self, event: events.Click) -> None:
        if (index := clicked_title(event)) is not None:
            self.post_message(self.PageClicked(self, index))
