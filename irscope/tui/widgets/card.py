"""A panel paints cards as the summary prints them. A line may lead somewhere, or open the rest of its card."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import ClassVar

from rich.style import Style
from textual.binding import Binding, BindingType
from textual.strip import Strip

from irscope.render.terminal.cards import CardLayout
from irscope.render.terminal.drawings import area_rows
from irscope.render.terminal.spans import TerminalLine
from irscope.tui.messages import Visit
from irscope.tui.widgets.lines import Lines
from irscope.views.parts import Card, Link, Text, Tone
from irscope.views.sorting import Order, orders

# Key help and choices among lines of code are no views, so they bring their own lines for a width.
Content = Card | Callable[[int], Sequence[TerminalLine]]


def note(words: str, tone: Tone = "muted") -> list[Card]:
    return [Card("note", "", [Text(words, tone)])]


def _words(line: TerminalLine) -> str:
    return line.uncut or line.text


class CardPanel(Lines):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "unfold", show=False),
        Binding("s", "sort(False)", show=False),
        Binding("S", "sort(True)", show=False),
    ]

    def __init__(self, cards: Sequence[Content] = (), id: str | None = None) -> None:
        super().__init__(id)
        self.cards = cards
        self.overflow_hint = ""
        self.lines: list[TerminalLine] = []
        self._owners: list[Content] = []  # of each line
        self._unfolded: set[int] = set()  # by the identity of the card, as is the next
        self._laid_out: dict[int, Sequence[TerminalLine]] = {}
        self._orders: dict[int, Order] = {}  # by the identity of the table
        self._toggled: set[int] = set()  # by the identity of the row of a tree
        self._width = self._chart_rows = 0

    def show(self, cards: Sequence[Content]) -> None:
        self.cards, self._unfolded, self._laid_out, self._orders = cards, set(), {}, {}
        self._toggled = set()
        self._lay_out()
        self.place_cursor(0)

    def show_error(self, error: str) -> None:
        self.show(note(error, "error"))

    def grow(self, cards: Sequence[Content]) -> None:
        """Shows the same cards and more, and keeps the cursor on its line."""
        line = self.lines[self.cursor] if self.cursor else None
        self.cards = cards
        self._lay_out()
        self.place_cursor(next((row for row, other in enumerate(self.lines) if other is line), self.cursor))

    def refit(self) -> None:
        self._lay_out()
        super().refit()

    def _lay_out(self) -> None:
        if (self._width, self._chart_rows) != (room := (self.view.width, area_rows(self.view.height))):
            (self._width, self._chart_rows), self._laid_out = room, {}
        self.lines, self._owners = [], []
        for card in self.cards if self._width > 0 else ():
            if id(card) not in self._laid_out:
                layout = CardLayout(
                    self._width,
                    id(card) in self._unfolded,
                    interactive=True,
                    orders=self._orders,
                    toggled=self._toggled,
                    chart_rows=self._chart_rows,
                )
                self._laid_out[id(card)] = layout.cards([card]) if isinstance(card, Card) else card(self._width)
            lines = self._laid_out[id(card)]
            self.lines += [TerminalLine(), *lines] if self.lines and lines else lines
            self._owners += [card] * (len(self.lines) - len(self._owners))
        self.set_extent(len(self.lines))
        if self.overflow_hint:
            self.border_subtitle = self.overflow_hint if len(self.lines) > self.view.height else ""

    def row_style(self, row: int) -> Style:
        return super().row_style(row) if self.has_focus else self.ground

    def draw(self, row: int, width: int) -> Strip:
        return self.paint(self.lines[row].spans, self.row_style(row))

    def copy_text(self) -> str:
        return _words(self.lines[self.cursor]) if self.lines else ""

    def search(self, query: str) -> None:
        """It looks in what is folded too, and unfolds the first card that has the words there."""
        self.query_text = query
        if not query:
            return
        for card in self.cards if self._match() is None else ():
            if isinstance(card, Card) and query.lower() in repr(card.blocks).lower():
                self._set_unfolded(card, True)
                break
        self.place_cursor(self.cursor if (row := self._match()) is None else row)

    def _match(self) -> int | None:
        return next(
            (row for row, line in enumerate(self.lines) if self.query_text.lower() in _words(line).lower()), None
        )

    def _set_unfolded(self, card: Content, unfolded: bool) -> None:
        (self._unfolded.add if unfolded else self._unfolded.discard)(id(card))
        self._laid_out.pop(id(card), None)
        self._lay_out()

    def action_unfold(self) -> None:
        if self.lines and (branch := self.lines[self.cursor].branch):
            self._toggled ^= {id(branch)}
            self._laid_out.pop(id(self._owners[self.cursor]), None)
            self._lay_out()
        elif self.lines:
            card = self._owners[self.cursor]
            self._set_unfolded(card, id(card) not in self._unfolded)
            rows = [row for row, owner in enumerate(self._owners) if owner is card]
            self.place_cursor(min(self.cursor, max(rows, default=0)))

    def action_sort(self, reverse: bool) -> None:
        """Sort the table at the cursor, or else the next one. After its last column it is as it came."""
        rows = (*range(self.cursor, len(self.lines)), *range(self.cursor))
        nearest = next(((row, table) for row in rows if (table := self.lines[row].table) and orders(table)), None)
        if nearest is None:
            self.notify("This panel has no table to sort.")
            return
        row, table = nearest
        now, choices = self._orders.pop(id(table), None), orders(table)[::2]
        if now and reverse:
            self._orders[id(table)] = Order(now.column, not now.descending)
        elif later := [order for order in choices if now is None or order.column > now.column]:
            self._orders[id(table)] = later[0]
        self._laid_out.pop(id(self._owners[row]), None)
        self._lay_out()
        self.place_cursor(next(at for at, line in enumerate(self.lines) if line.table is table), centre=True)

    def action_choose(self) -> None:
        if self.link:
            self.post_message(Visit(self.link))
        elif self.lines and (self.lines[self.cursor].unfolds or self.lines[self.cursor].branch):
            self.action_unfold()

    @property
    def link(self) -> Link | None:
        return self.lines[self.cursor].link if self.lines else None

    def walk(self, direction: int) -> None:
        """Go to the first line of the next link."""
        links = [None, *(line.link for line in self.lines)]
        ahead = range(self.cursor + direction, len(self.lines) if direction > 0 else -1, direction)
        starts = (row for row in ahead if links[row + 1] and links[row + 1] is not links[row])
        self.place_cursor(next(starts, self.cursor), centre=True)

    def go_to_first_link(self, may_scroll: bool = True) -> None:
        lines = self.lines if may_scroll else self.lines[: self.view.height]
        self.place_cursor(next((row for row, line in enumerate(lines) if line.link), 0))
