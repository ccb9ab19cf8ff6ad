"""The workspace has two or three panes whose cursors are linked, over a strip that explains the current line."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Vertical
from textual.content import Content
from textual.message import Message

from irscope import text
from irscope.model import STAGES, Kernel, Location
from irscope.render.terminal.spans import TerminalLine, colour_line
from irscope.tui.background import in_background
from irscope.tui.messages import Visit
from irscope.tui.sheet import Sheet
from irscope.tui.widgets.card import CardPanel
from irscope.tui.widgets.fitted import Fitted
from irscope.tui.widgets.pane import Pane
from irscope.views.line_details import absence_words, kernel_choices, line_blocks, line_title
from irscope.views.line_links import linked_lines
from irscope.views.pages import Page, neighbour, pass_page, source_page
from irscope.views.parts import Card, Facts, Link, Text, ToKernel, ToLayouts, filled
from irscope.views.passes import why_no_passes
from irscope.views.review import Review

_LONGEST_REST = 240  # of a line that a pane cuts off


@dataclass
class Followed:
    """A cursor follows this op, which outlasts the stages and passes that lack it until the user moves."""

    op: int
    place: Location | None
    absence: str = ""  # why the cursor is not on it

    @classmethod
    def under_cursor(cls, pane: Pane) -> Followed:
        return cls(pane.document.listing.op_at(pane.line) if pane.document else 0, pane.place)

    def find(self, pane: Pane) -> None:
        """Failing the op, the cursor goes to another of its source line."""
        if pane.document is None:
            return
        listing = pane.document.listing
        self.absence = absence_words(listing, self.op)
        near = listing.lines_from.get(self.place, []) if self.place else []
        pane.link(listing.lines_of_op.get(self.op) or near, follow=True, keeps_cursor=False)


@dataclass(frozen=True)
class PaneSubject:
    """The panes show this. `defaults` has, for each pane, the page keys to try when its wish is not on offer."""

    pages: Sequence[Page] = ()
    defaults: Sequence[Sequence[str]] = ((), (), ())
    kernel: Kernel | None = None
    absence: str = ""  # why there are no pages
    leader: int = 1  # the pane that the others follow at first

    def page(self, key: str) -> Page | None:
        return next((page for page in self.pages if page.key == key), None)


@dataclass(frozen=True)
class Position:
    pages: Sequence[tuple[Page | None, int]]
    leader: int
    followed: Followed | None = None  # the op that the leader is to show


class Workspace(Vertical, Fitted):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("D", "trace_value(False)", "def/use", key_display="D u"),
        Binding("u", "trace_value(True)", show=False),
    ]

    @dataclass
    class MarksEnded(Message):
        direction: int

    @dataclass
    class Jumping(Message):
        """The cursor is leaving `position` by a jump."""

        position: Position

    def __init__(self, review: Review) -> None:
        super().__init__()
        self.review = review
        self.panes = [Pane(), Pane(), Pane()]
        self.panes[2].add_class("-unused")
        self.detail = CardPanel(id="detail")
        self.detail.overflow_hint = "Tab reaches the rest"
        self.subject = PaneSubject()
        self.pane_count = 2
        self.noise = False
        self.leader = self.panes[1]  # the pane that the others follow
        self.wishes: dict[int, str] = {}  # the page that the user chose for a pane
        self._followed: Followed | None = None
        self._is_fresh = True  # the user has not moved since the subject came
        self._when_loaded: Callable[[], None] | None = None

    def compose(self) -> ComposeResult:
        yield Container(*self.panes, id="panes")
        yield self.detail

    @property
    def shown(self) -> list[Pane]:
        return self.panes[: max(min(self.pane_count, len(self.subject.pages)), 1)]

    # Pages

    def show(self, subject: PaneSubject, position: Position | None = None) -> None:
        self.subject, self._is_fresh, self._when_loaded = subject, position is None, None
        taken: list[str] = []
        for index, pane in enumerate(self.panes):
            pane.pages, pane.page = subject.pages, None
            pane.set_class(pane not in self.shown, "-unused")
            page, line = position.pages[index] if position else (None, None)
            if pane in self.shown and (page := page or self._default(index, taken)):
                taken.append(page.key)
                pane.open(page, self.noise, line)
            else:
                pane.say(subject.absence)
        leader = self.panes[(position or subject).leader]
        self._lead(leader if leader in self.shown else self.shown[-1])
        self._followed = position.followed if position else None
        if self._followed:
            self._when_loaded = partial(self._followed.find, self.leader)

    def _default(self, index: int, taken: list[str]) -> Page | None:
        pages = {page.key: page for page in self.subject.pages}
        wanted = [key for key in (*self.subject.defaults[index], *pages) if key not in taken]
        return next((pages[key] for key in (self.wishes.get(index), *wanted) if key in pages), None)

    @property
    def position(self) -> Position:
        pages = [(pane.page, 0 if pane.is_pending else pane.line) for pane in self.panes]
        is_absent = self._followed and self._followed.absence
        return Position(pages, self.panes.index(self.leader), self._followed if is_absent else None)

    def turn(self, pane: Pane, page: Page) -> None:
        """Opens another page at the op, or else the source line, that the cursor is on."""
        self.wishes[self.panes.index(pane)] = page.key
        if pane is self.leader:
            self._carry(pane)
        pane.open(page, self.noise)

    def _carry(self, pane: Pane) -> None:
        if pane.document and not pane.is_pending:
            self._followed = self._followed or Followed.under_cursor(pane)
        if self._followed:
            self._when_loaded = partial(self._followed.find, pane)

    def step_page(self, direction: int) -> None:
        keys = [page.key for page in self.subject.pages]
        if self.leader.page and self.leader.page.key in keys:
            self.turn(self.leader, self.subject.pages[(keys.index(self.leader.page.key) + direction) % len(keys)])

    def step_pass(self, direction: int) -> None:
        """Turn to the neighbouring pass, in the pane that shows a pass or else a stage."""
        kernel = self.subject.kernel
        if kernel is None:
            return
        if (history := self.review.facts.of(kernel).history) is None:
            self.notify(text.one_line(why_no_passes(kernel)), markup=False)
            return
        panes = sorted([self.leader, *reversed(self.shown)], key=lambda pane: not (pane.page and pane.page.of_pass))
        pane = next(
            (pane for pane in panes if pane.page and pane.page.key in STAGES and not pane.page.is_source), panes[0]
        )
        shown = (pane.page.of_pass or pane.page.key) if pane.page else None
        key = neighbour(history, shown, direction)
        page = pass_page(self.review, kernel, key) or self.subject.page(key or "")
        if page is None:
            self.notify("No earlier pass is kept." if direction < 0 else "No later pass is kept. < goes back.")
            return
        self._lead(pane)
        self._carry(pane)
        pane.open(page, self.noise, keeps_column=True)
        if self.has_focus_within:
            pane.focus()

    def _open_file(self, pane: Pane, page: Page, place: Location) -> None:
        pane.open(source_page(self.review, place, self.subject.kernel, page.key, page.title), self.noise)

    def toggle_noise(self) -> None:
        self.noise = not self.noise
        self.show(self.subject, self.position)

    def toggle_wrapping(self) -> None:
        for pane in self.panes:
            pane.wraps = not pane.wraps
            pane.break_lines()
            pane.call_after_refresh(pane.reveal, True)
        self.refit()

    def toggle_third_pane(self) -> None:
        self.pane_count = 5 - self.pane_count
        had_focus = self.has_focus_within
        self.show(self.subject, self.position)
        if had_focus:
            self.leader.focus()

    def on_pane_page_clicked(self, event: Pane.PageClicked) -> None:
        self.turn(event.pane, self.subject.pages[event.index])

    # Linking

    def _lead(self, pane: Pane) -> None:
        if pane is not self.leader:
            self.leader, self._followed = pane, None
        for other in self.panes:
            other.set_class(other is pane, "-leader")

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        if isinstance(event.widget, Pane) and event.widget.has_focus:
            self._lead(event.widget)
            self._link(follow=False)

    def on_pane_moved(self, event: Pane.Moved) -> None:
        self._is_fresh, self._followed = False, None
        self._lead(event.pane)
        self._link()

    def on_pane_loaded(self) -> None:
        if any(pane.is_pending for pane in self.shown):
            return
        if self._when_loaded:
            action, self._when_loaded = self._when_loaded, None
            action()
        self._link()

    def _link(self, follow: bool = True) -> None:
        leader = self.leader
        if leader.is_pending:
            return
        for pane in self.shown:
            if leader.document and pane.document and not pane.is_pending:
                lines = linked_lines(leader.document.listing, leader.line, pane.document.listing)
                if follow and not lines and pane is not leader:
                    self._follow_to_file(pane)
                # No line of a kernel names a model line, but the kernel as a whole does.
                is_whole = not lines and pane.page and leader.page and pane.page.level != leader.page.level
                lines = pane.document.listing.own if is_whole else lines
                pane.link(lines, follow and pane is not leader)
        self._explain(leader)
        self.refresh_bindings()

    def _follow_to_file(self, pane: Pane) -> None:
        """An inlined helper may be in another file than the kernel."""
        place, page, leading = self.leader.place, pane.page, self.leader.page
        if not (place and page and page.start and page.is_source and leading and leading.level == page.level):
            return
        is_elsewhere = place.file != page.start.file and not (leading.start and leading.start.file == place.file)
        if is_elsewhere and place.file in self.review.trace.sources:
            self._open_file(pane, page, place)

    def _explain(self, pane: Pane) -> None:
        """Explain the line at once with what it holds, and again when a worker has counted its instructions."""
        self.workers.cancel_group(self, "detail")
        document, kernel = pane.document, self.subject.kernel
        if document is None:
            self.detail.border_title = ""
            self.detail.show([])
            return
        line, matches = pane.line, text.count(len(pane.matches), "line")
        searching = Text(f"/ {matches} with “{pane.query_text}” · n and N walk them · Esc clears")
        rest = Facts([("…", Text(pane.cut_off[:_LONGEST_REST], "code"))]) if document.values and pane.cut_off else None
        # What is marked on a line matters more than its end, and the strip may have only three rows.
        is_marked = line in document.marks or line in document.listing.heat
        absent = Text(self._followed.absence, "warning") if self._followed and self._followed.absence else None
        listing = document.listing
        passed = Text(text.joined(listing.title, listing.effect), "strong") if listing.op_ids else None
        before = filled(searching if pane.query_text else None, passed, absent, None if is_marked else rest)
        after = filled(rest if is_marked else None)

        def cards(kernel: Kernel | None) -> list[Card]:
            blocks = line_blocks(self.review, document.listing, line, document.aliases(line), kernel)
            return [Card("line", "", before + blocks + after)]

        self.detail.show(cards(None))
        if kernel and (line in document.marks or (kernel.op_map and document.listing.ops)):
            in_background(self, "detail", partial(cards, kernel), self.detail.show)
        linked = [other for other in self.shown if other.page and other.linked and not other.page.is_source]
        stages = (other for other in self.shown if other.page and other.page.key in STAGES and not other.page.is_source)
        lacking = [
            other for other in stages if pane.place and other.document and not (other.linked or other.is_pending)
        ]
        lacking = lacking if pane.page and pane.page.level == "kernel" else []
        counts = {
            other.page.title: len(other.linked) for other in self.shown if other.page and other in (*linked, *lacking)
        }
        by_op = all(other.document and listing.op_at(line) in other.document.listing.lines_of_op for other in linked)
        self.detail.border_title = Content(text.one_line(line_title(self.review, pane.place, counts, by_op)))

    def refit(self) -> None:
        if not self.leader.is_pending:
            self.call_after_refresh(lambda: self._explain(self.leader))

    # Jumps

    def walk(self, direction: int, from_edge: bool = False) -> None:
        """Go to the next match of a search or, without one, the next mark. `from_edge` starts at the first or last."""
        if any(pane.is_pending for pane in self.shown):
            self._when_loaded = partial(self.walk, direction, from_edge)
            return
        if self.leader.query_text and self.has_focus_within:
            if self.leader.matches:
                self.post_message(self.Jumping(self.position))
                self.leader.walk(self.leader.matches, direction)
            return
        level = "kernel" if self.subject.kernel else "model"
        others = (pane for pane in self.shown if pane.page and pane.page.level == level)
        pane = next((pane for pane in (self.leader, *others) if pane.marked_rows), self.leader)
        rows = list(pane.marked_rows)[::direction]
        # A kernel opens on its first mark, which the first key must not skip.
        if not (from_edge or (self._is_fresh and not self.has_focus_within and direction > 0)):
            rows = [row for row in rows if (row - pane.cursor) * direction > 0]
        if rows:
            if not from_edge:
                self.post_message(self.Jumping(self.position))
            pane.move_to(rows[0], centre=True)
            pane.focus()
        elif not from_edge:
            self.post_message(self.MarksEnded(direction))

    def on_pane_entered(self, event: Pane.Entered) -> None:
        """Opens the kernel that a line ran, or offers them if there are several."""
        ids = event.pane.document.listing.kernels.get(event.pane.line, ()) if event.pane.document else ()
        if len(ids) == 1:
            self.post_message(Visit(ToKernel(ids[0])))
        elif ids:
            choices = kernel_choices(self.review, [self.review.trace.kernel_by_id[identity] for identity in ids])
            self.app.push_screen(Sheet("Kernels of this line", [choices], lambda link: self.post_message(Visit(link))))

    def show_layouts(self) -> None:
        """Draw the layouts of the conversion under the cursor, or else of the nearest one."""
        if any(pane.is_pending for pane in self.shown):
            self._when_loaded = self.show_layouts
            return
        candidates = (
            (pane is not self.leader, abs(line - pane.line), mark.ir_line)
            for pane in self.shown
            for line, marks in (pane.document.marks.items() if pane.document else ())
            for mark in marks
            if mark.ir_line
        )
        nearest, kernel = min(candidates, default=None), self.subject.kernel
        if nearest and kernel:
            self.post_message(Visit(ToLayouts(kernel.id, nearest[2])))
        else:
            self.notify("No layout conversion is marked in these panes.")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "trace_value" or bool(self.leader.document and self.leader.document.values)

    def action_trace_value(self, forward: bool) -> None:
        pane, document, kernel = self.leader, self.leader.document, self.subject.kernel
        if not (document and document.values and kernel):
            return

        def go(link: Link | None) -> None:
            if isinstance(link, ToKernel) and link.line:
                self.post_message(self.Jumping(self.position))
                pane.go_to(link.line)

        targets = document.values.uses(pane.line) if forward else document.values.definitions(pane.line)
        width, stage, choices = max((len(name) for name, _ in targets), default=0), document.listing.stage, []
        for name, line in targets:
            code = colour_line(stage.lexer, document.rows.texts[document.rows.nearest(line)].strip())
            link = ToKernel(kernel.id, None, stage.name, line)
            choices.append(TerminalLine([(f"{name:<{width}} {line:>5}  ", "strong"), *code], link))
        if not targets:
            self.notify("Nothing uses a value of this line." if forward else "This line reads no value.")
        elif len({line for _, line in targets}) == 1:
            go(choices[0].link)
        else:
            self.app.push_screen(Sheet("Uses" if forward else "Definitions", [lambda _: choices], go))
