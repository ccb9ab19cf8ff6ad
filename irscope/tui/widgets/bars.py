"""The bars around the tabs are the header, the line in which a search is typed, and the keys that work now."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from rich.cells import cell_len
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Horizontal, Vertical
from textual.content import Content
from textual.style import Style
from textual.widget import Widget
from textual.widgets import Input, Static

from irscope.text import one_line
from irscope.tui.background import in_background
from irscope.tui.widgets.fitted import Fitted
from irscope.tui.widgets.lines import Lines
from irscope.tui.widgets.outline import Outline
from irscope.tui.widgets.switch import clicked_title, switch
from irscope.views.review import Review
from irscope.views.run import headline, notices, script_name

# What a narrow screen leaves to the help, in the order in which they go.
_SPARE_KEYS = ("ctrl+p", "e", "b", "d", "s", "D")
_PADDING = 4  # around the headline and the tabs


class Header(Vertical, Fitted):
    def __init__(self, review: Review, titles: Sequence[str]) -> None:
        super().__init__()
        self._review = review
        self._titles = [f"{number} {title}" for number, title in enumerate(titles, 1)]
        self.words = one_line(script_name(review.run))
        self._headline = Static(Content(self.words), id="headline")
        self._tabs = Static(id="tabs")

    def compose(self) -> ComposeResult:
        yield Container(self._headline, self._tabs, id="top")
        if warnings := notices(self._review.run):
            more = f"i: all {len(warnings)}" if len(warnings) > 1 else "i: more"
            with Horizontal(id="notice"):
                yield Static(Content(f"! {one_line(warnings[0])}"), id="first")
                yield Static(Content(more), id="more")

    def on_mount(self) -> None:
        """The headline reads every launch site, which may be slow or fail."""
        read = partial(headline, self._review.facts)
        self.call_after_refresh(in_background, self, "headline", read, self._show_headline, at_once=True)

    def _show_headline(self, words: str) -> None:
        self.words = one_line(words)
        self._headline.update(Content(self.words))
        self.refit()

    def refit(self) -> None:
        """The tabs get a row of their own if the headline does not fit beside them."""
        needed = cell_len(self.words) + switch(self._titles, 0).cell_length + _PADDING
        self.set_class(needed > self.size.width > 0, "-stacked")

    def show_tab(self, index: int) -> None:
        self._tabs.update(switch(self._titles, index))

    async def on_click(self, event: events.Click) -> None:
        if (index := clicked_title(event)) is not None:
            await self.app.run_action(f"tab({index})")
        elif event.widget is not self._tabs:
            await self.app.run_action("about")


class SearchBar(Input):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,down,up,tab", "submit", "keep"),
        Binding("escape", "cancel", "clear"),
    ]

    def __init__(self) -> None:
        super().__init__(compact=True)
        self._target: Lines | None = None
        self.display = self.can_focus = False

    def open(self, target: Lines) -> None:
        self._target = target
        with self.prevent(Input.Changed):
            self.value = ""
        self.placeholder = "Filter the list" if isinstance(target, Outline) else "Search"
        self.display = self.can_focus = True
        self.screen.set_focus(self)

    def on_input_changed(self, event: Input.Changed) -> None:
        if self._target and event.value == self.value:
            self._target.search(event.value)

    async def action_submit(self) -> None:
        self._close(self.value)

    def action_cancel(self) -> None:
        self._close("")

    def _close(self, query: str) -> None:
        target, self._target = self._target, None
        if target:
            target.search(query)
            self.screen.set_focus(target)

    def on_blur(self) -> None:
        if self.screen.focused is not self:
            self.display = self.can_focus = False


class Keys(Widget):
    """Textual's own footer mounts a widget for each key, which costs every change of focus."""

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.refresh())

    def render(self) -> Content:
        shown: dict[str, Content] = {}
        actions = set()
        for binding in (active.binding for active in self.screen.active_bindings.values()):
            if binding.show and binding.action not in actions:
                actions.add(binding.action)
                key = self.app.get_key_display(binding), "bold $footer-key-foreground"
                words = Content.assemble(key, f" {binding.description}")
                shown[binding.key] = words.stylize(Style.from_meta({"key": binding.key}))
        for spare in _SPARE_KEYS:
            if sum(len(words) + 2 for words in shown.values()) - 2 > self.size.width:
                shown.pop(spare, None)
        return Content("  ").join(shown.values())

    def on_click(self, event: events.Click) -> None:
        if key := event.style.meta.get("key"):
            self.app.simulate_key(key)
