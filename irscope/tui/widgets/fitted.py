"""A widget whose content depends on its room learns of each change here."""

from __future__ import annotations

from textual.geometry import Size
from textual.widget import Widget


class Fitted(Widget):
    """It measures itself after every layout.

    `Resize` alone would not do. Textual sends none if any hidden widget is measured between a change of style and the
    layout that follows, since that layout then finds nothing new.
    """

    _fitted_to = Size()

    @property
    def view(self) -> Size:
        return self.scrollable_content_region.size

    def refit(self) -> None:
        """Adapt to a new size, or to coming into view."""
        raise NotImplementedError

    def on_mount(self) -> None:
        self.screen.screen_layout_refresh_signal.subscribe(self, lambda _: self._measure(), immediate=True)

    def on_resize(self) -> None:
        self._measure()  # the app's first layout is not signalled

    def _measure(self) -> None:
        before, self._fitted_to = self._fitted_to, self.view
        if self._fitted_to != before and self.region:
            self.call_next(self.refit)
