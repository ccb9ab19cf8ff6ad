"""A card over the screen: the help, the run's facts, or a choice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen

from irscope.tui.widgets.card import Card, Entry


class Sheet(ModalScreen[object]):
    """Its result is the target of the chosen entry, or None."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q,question_mark,backspace", "dismiss", "close"),
        Binding("n", "walk(1)", "next"),
        Binding("N", "walk(-1)", show=False),
    ]

    def __init__(self, title: str, entries: Sequence[Entry]) -> None:
        super().__init__()
        self.card = Card(entries)
        self.card.border_title = title
        has_targets = any(entry.target is not None for entry in entries)
        self.card.border_subtitle = "n next · Enter goes there · Esc closes" if has_targets else "Esc closes"

    def compose(self) -> ComposeResult:
        yield self.card

    def action_walk(self, direction: int) -> None:
        self.card.walk(direction)

    def on_card_chosen(self, event: Card.Chosen) -> None:
        self.dismiss(event.target)

    def on_click(self, event: events.Click) -> None:
        if event.widget is self:
            self.dismiss()
