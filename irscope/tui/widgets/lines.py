"""Every list and pane builds on rows that are drawn on demand, under a cursor."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from irscope.render.terminal.spans import Spans
from irscope.text import printable
from irscope.tui.widgets.fitted import Fitted
from irscope.tui.widgets.roles import Roles

_MARGIN_ROWS = 2
_PAN_COLUMNS = 12


class Lines(ScrollView, Fitted, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "step(1)", show=False),
        Binding("up,k", "step(-1)", show=False),
        Binding("pagedown,ctrl+f", "page(1)", show=False),
        Binding("pageup,ctrl+b", "page(-1)", show=False),
        Binding("ctrl+d", "page(0.5)", show=False),
        Binding("ctrl+u", "page(-0.5)", show=False),
        Binding("home,g", "edge(False)", show=False),
        Binding("end,G", "edge(True)", show=False),
        Binding("right,l", "sideways(1)", show=False),
        Binding("left,h", "sideways(-1)", show=False),
        Binding("enter", "choose", show=False),
    ]

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self.cursor = 0
        self.row_count = 0
        self.query_text = ""
        self.ground = Style()

    # What a subclass supplies

    def draw(self, row: int, width: int) -> Strip:
        raise NotImplementedError

    def copy_text(self) -> str:
        raise NotImplementedError

    def search(self, query: str) -> None:
        raise NotImplementedError

    def moved(self) -> None:
        """The user has moved the cursor."""

    def action_choose(self) -> None:
        """Answer Enter or a double click."""

    def top_of(self, row: int) -> int:
        """Say how far down a row starts, which differs from its number below one that wraps."""
        return row

    def row_at(self, y: int) -> int:
        return y

    # Drawing

    def set_extent(self, rows: int, width: int = 0) -> None:
        self.row_count = rows
        self.cursor = max(min(self.cursor, rows - 1), 0)
        size = Size(width, self.top_of(rows))
        if size != self.virtual_size and self.is_attached and self.styles.auto_dimensions:
            # While a layout is pending, Textual keeps the height that it cached for the old rows.
            self.call_after_refresh(self.refresh, layout=True)
        self.virtual_size = size
        self.refresh()

    @cached_property
    def look(self) -> Callable[[str], Style]:
        return self.app.query_one(Roles).look

    def row_style(self, row: int) -> Style:
        if row != self.cursor:
            return self.ground
        return self.ground + self.look("cursor" if self.has_focus else "resting")

    def paint(self, spans: Spans, base: Style) -> Strip:
        return Strip([Segment(printable(text), base + self.look(role)) for text, role in spans if text])

    def render_lines(self, crop: Region) -> list[Strip]:
        self.ground = self.rich_style  # once a frame, since Textual walks every ancestor for it
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        row, width = y + self.scroll_offset.y, self.view.width
        if row >= self.row_count:
            return Strip.blank(width, self.ground)
        return self.draw(row, width).adjust_cell_length(width, self.row_style(row))

    # Moving

    def place_cursor(self, row: int, centre: bool = False) -> None:
        self.cursor = max(min(row, self.row_count - 1), 0)
        self.reveal(centre)
        self.refresh()

    def move_to(self, row: int, centre: bool = False) -> None:
        self.place_cursor(row, centre)
        self.moved()

    def reveal(self, centre: bool = False) -> None:
        top, height = self.scroll_offset.y, self.view.height
        if height <= 0:
            return
        margin = min(_MARGIN_ROWS, (height - 1) // 2)
        start, end = self.top_of(self.cursor), self.top_of(self.cursor + 1)
        wanted = min(max(min(top, start - margin), end + margin - height), start)
        if wanted != top:
            self.scroll_to(
                y=max(start - height // 3, min(end - height, start)) if centre else wanted, animate=False, force=True
            )

    def refit(self) -> None:
        self.reveal(centre=True)

    def action_step(self, rows: int) -> None:
        self.move_to(self.cursor + rows)

    def action_page(self, pages: float) -> None:
        rows = round(pages * self.view.height)
        self.scroll_to(y=self.scroll_offset.y + rows, animate=False)
        self.move_to(self.row_at(max(self.top_of(self.cursor) + rows, 0)))

    def action_edge(self, last: bool) -> None:
        self.move_to(self.row_count - 1 if last else 0)

    def action_sideways(self, direction: int) -> None:
        self.scroll_to(x=self.scroll_offset.x + direction * _PAN_COLUMNS, animate=False, force=True)

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is None or (row := self.row_at(offset.y + self.scroll_offset.y)) >= self.row_count:
            return
        self.cursor = row  # without scrolling, which would spoil a double click
        self.refresh()
        self.moved()
        if event.chain == 2:
            self.action_choose()
