"""This screen draws two layouts of one tensor: who holds each element before and after, and what moves."""

from __future__ import annotations

from functools import partial
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.message import Message
from textual.screen import ModalScreen
from textual.strip import Strip

from irscope import text
from irscope.analysis.kernel.facts import LayoutChange
from irscope.analysis.kernel.layouts.picture import LayoutPicture, Move, PictureCell, layout_picture
from irscope.render.terminal.spans import Span, cut
from irscope.tui.background import in_background
from irscope.tui.widgets.bars import Keys
from irscope.tui.widgets.card import CardPanel
from irscope.tui.widgets.lines import Lines
from irscope.tui.widgets.roles import tint
from irscope.views.layouts import picture_caption, picture_words, why_no_picture
from irscope.views.line_details import element_journey
from irscope.views.parts import Card, Facts, Text, filled

_MOVE_SIGNS: dict[Move, str] = {"across": "•", "warp": "'", "thread": " "}
_LEVELS = ("lane", "warp", "register")
_BLOCK = 32  # cells are computed in squares of this side, as they come into view
_HEAD_ROWS = 2
_LABEL_COLUMNS = 5


class LayoutGrids(Lines):
    """Both grids pan together under one cursor. Zoomed out, they show every `stride`-th row and column."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("m,space,tab", "level", "lane/warp/register"),
        Binding("minus", "zoom(2)", "zoom", key_display="- +"),
        Binding("plus,equals_sign", "zoom(0.5)", show=False),
        Binding("H", "sideways(-16)", show=False),
        Binding("L", "sideways(16)", show=False),
    ]

    class Changed(Message):
        pass

    def __init__(self, change: LayoutChange, whole: LayoutPicture) -> None:
        super().__init__()
        self.change, self.whole, self.words = change, whole, picture_words(whole)
        self.styles.max_height = whole.rows + _HEAD_ROWS + 2  # so that the legend stays near a small tile
        self.level, self.stride = _LEVELS[0], 1
        self.row = self.column = self.top = self.left = 0
        self._blocks: dict[tuple[int, int], LayoutPicture | None] = {}
        self._asked: set[tuple[int, int]] = set()

    def cell(self, row: int, column: int) -> PictureCell | None:
        block = self._blocks.get((row // _BLOCK, column // _BLOCK))
        return block.cells[row - block.top][column - block.left] if block else None

    @property
    def _digits(self) -> int:
        return len(str(max(getattr(grid, f"{self.level}s") for grid in (self.whole.source, self.whole.result)) - 1))

    @property
    def _room(self) -> tuple[int, int]:
        """Count the rows and columns of cells that fit."""
        columns = (self.view.width // 2 - _LABEL_COLUMNS) // (self._digits + 1)
        return max(self.view.height - _HEAD_ROWS, 1), max(columns, 1)

    @property
    def window(self) -> tuple[range, range]:
        rows, columns = self._room
        return (
            range(self.top, self.whole.rows, self.stride)[:rows],
            range(self.left, self.whole.columns, self.stride)[:columns],
        )

    def point(self, row: int, column: int) -> None:
        stride, (rows, columns) = self.stride, self._room
        self.row, self.top = _follow(row, self.top, rows, self.whole.rows, stride)
        self.column, self.left = _follow(column, self.left, columns, self.whole.columns, stride)
        shown_rows, shown_columns = self.window
        wanted = {(down // _BLOCK, across // _BLOCK) for down in shown_rows for across in shown_columns}
        if (missing := wanted - self._blocks.keys()) and missing != self._asked:
            self._asked = missing
            in_background(self, "cells", partial(self._compute, missing), lambda _: self.point(self.row, self.column))
        self.refresh()
        self.post_message(self.Changed())

    def _compute(self, blocks: set[tuple[int, int]]) -> None:
        for down, across in blocks:
            self._blocks[down, across] = layout_picture(self.change, _BLOCK, _BLOCK, down * _BLOCK, across * _BLOCK)

    def render_line(self, y: int) -> Strip:
        spans = [*self._half(y, False), *self._half(y, True)]
        return self.paint(spans, self.ground).adjust_cell_length(self.view.width, self.ground)

    def _half(self, y: int, is_result: bool) -> list[Span]:
        (rows, columns), width, digits = self.window, self.view.width // 2, self._digits
        if y == 0:
            return [(cut(f" {self.words.after if is_result else self.words.before}", width), "heading")]
        if y == 1:
            ruler = "".join(str(column).ljust(4 * (digits + 1)) for column in columns[::4])
            return [((" " * _LABEL_COLUMNS + ruler).ljust(width)[:width], "comment")]
        if y - _HEAD_ROWS >= len(rows):
            return []
        row = rows[y - _HEAD_ROWS]
        spans = [(f"{row:>{_LABEL_COLUMNS - 1}} ", "strong" if row == self.row else "comment")]
        for column in columns:
            if (cell := self.cell(row, column)) is None:
                spans.append((" " * (digits + 1), "plain"))
                continue
            owner = cell.result if is_result else cell.source
            sign = _MOVE_SIGNS[cell.move] if is_result else " "
            is_cursor = (row, column) == (self.row, self.column)
            spans.append((f"{getattr(owner, self.level):>{digits}}{sign}", "match" if is_cursor else tint(owner.warp)))
        return [*spans, (" " * (width - _LABEL_COLUMNS - len(columns) * (digits + 1)), "plain")]

    def refit(self) -> None:
        self.point(self.row, self.column)
        super().refit()

    def action_step(self, rows: int) -> None:
        self.point(self.row + rows * self.stride, self.column)

    def action_sideways(self, direction: int) -> None:
        self.point(self.row, self.column + direction * self.stride)

    def action_edge(self, last: bool) -> None:
        self.point(self.whole.rows * last, self.whole.columns * last)

    def action_level(self) -> None:
        self.level = _LEVELS[(_LEVELS.index(self.level) + 1) % len(_LEVELS)]
        self.point(self.row, self.column)

    def action_zoom(self, factor: float) -> None:
        rows, columns = self._room
        if factor < 1 or rows * self.stride < self.whole.rows or columns * self.stride < self.whole.columns:
            self.stride = max(int(self.stride * factor), 1)
            self.point(self.row, self.column)

    def on_click(self, event: events.Click) -> None:
        event.prevent_default()
        if offset := event.get_content_offset(self):
            across = (offset.x % (self.view.width // 2) - _LABEL_COLUMNS) // (self._digits + 1)
            self.point(self.top + (offset.y - _HEAD_ROWS) * self.stride, self.left + across * self.stride)

    def on_mouse_scroll_down(self) -> None:
        self.action_step(2)

    def on_mouse_scroll_up(self) -> None:
        self.action_step(-2)

    def copy_text(self) -> str:
        return f"{self.change.source_layout} -> {self.change.result_layout}"


def _follow(cursor: int, start: int, room: int, total: int, stride: int) -> tuple[int, int]:
    """Along one axis, keep the cursor inside the tensor and find the start of a window that holds it."""
    last = (total - 1) // stride
    at = max(min(cursor // stride, last), 0)
    first = max(min(start // stride, at, last + 1 - room), at + 1 - room, 0)
    return at * stride, first * stride


class PictureScreen(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q,b,backspace", "dismiss", "close"),
        Binding("y", "app.copy(False)", "copy layouts"),
    ]

    def __init__(self, change: LayoutChange, where: str) -> None:
        super().__init__()
        self._change, self._where = change, where
        whole = layout_picture(change, 1, 1)
        self.grids = LayoutGrids(change, whole) if whole else None
        self.legend = CardPanel()
        self.legend.can_focus = False

    def compose(self) -> ComposeResult:
        if self.grids:
            self.grids.border_title = Content(text.one_line(f"{self._where} · {self._change.headline}"))
            yield self.grids
        else:
            layouts = Facts([("from", self._change.source_layout), ("to", self._change.result_layout)])
            self.legend.show([Card("legend", why_no_picture(self._change), [layouts])])
        yield self.legend
        yield Keys()

    def on_mount(self) -> None:
        self.set_focus(self.grids)

    def on_layout_grids_changed(self) -> None:
        grids = self.grids
        assert grids
        caption = text.joined(picture_caption(grids.whole, *grids.window), self._change.element)
        grids.border_subtitle = Content(text.one_line(caption))
        moves = (
            " ".join([sign, *grids.words.legend[move]])
            for move, sign in _MOVE_SIGNS.items()
            if grids.whole.shares[move]
        )
        cell = grids.cell(grids.row, grids.column)
        blocks = filled(
            Text(element_journey(cell) if cell else "", "strong"),
            Text("   ".join(words.strip() for words in moves)),
            f"A number is the {grids.level} that holds the element, and a colour is its warp.",
            self._change.why,
        )
        self.legend.show([Card("legend", "", blocks)])
