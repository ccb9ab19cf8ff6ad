"""The app on real traces."""

import re
from dataclasses import replace

from irscope import text
from irscope.analysis.places import break_place
from irscope.ingest.load import load
from irscope.store.texts import MemoryTexts, text_keys
from irscope.store.writer import write_trace
from irscope.views.marks import SYMBOLS
from irscope.views.parts import ToKernel
from irscope.views.review import Review
from irscope.views.run import headline
from tests.support import SAMPLES


def converting(review):
    return next(kernel for kernel in review.ranking.kernels if review.facts.of(kernel).conversions)


async def test_n_reaches_the_costliest_conversion_on_a_small_screen(view):
    async with view("matmul", (80, 24)) as user:
        assert headline(user.review.facts) in user.screen
        conversion = user.review.facts.of(converting(user.review)).conversions[0]
        await user.press("2", "n")
        source, ir = user.panes
        assert (source.line, ir.line) == (conversion.location.line, conversion.ir_line)
        assert "ttg.convert_layout" in user.screen and "tl.store" in user.screen
        assert conversion.headline in user.screen and conversion.why in user.strip
        await user.press("escape")
        assert "Kernels by time" in user.screen


async def test_the_cursor_is_linked_in_every_direction(view):
    async with view("matmul", (250, 40)) as user:
        await user.open(converting(user.review))
        source, ir, sass = user.panes
        assert [pane.page.key for pane in user.panes] == ["python", "ttgir", "sass"]
        await user.press("tab", "tab", "/")
        await user.type("tl.dot")
        await user.press("enter")
        assert "tl.dot" in source.copy_text() and source.place == ir.place == sass.place
        await user.press("tab", "tab", "/")
        await user.type("STG")
        await user.press("enter")
        assert "tl.store" in source.copy_text() and source.place == ir.place == sass.place
        await user.press("[")
        assert sass.page.key == "ptx" and "tl.store" in source.copy_text() and sass.place == source.place
        await user.click("LLVM")
        assert source.page.key == "llir"


async def test_an_op_map_links_a_conversion_to_its_own_instructions(view, tmp_path):
    trace, texts = load(SAMPLES / "transpose.irscope"), MemoryTexts()
    for key in text_keys(trace):
        texts.adopt(key, trace.texts)
    kernel = converting(Review(trace))
    line = Review(trace).facts.of(kernel).conversions[0].ir_line
    ops = [line if " STS" in code else 0 for code in trace.stage(kernel, "sass").split("\n")]
    mapped = replace(kernel, op_map={"sass": texts.add(" ".join(map(str, ops))), "ptx": texts.add("0")})
    kernels = tuple(mapped if one is kernel else one for one in trace.kernels)
    write_trace(replace(trace, kernels=kernels, texts=texts), tmp_path / "mapped.irscope")
    async with view(tmp_path / "mapped.irscope", (250, 30)) as user:
        await user.visit(ToKernel(mapped.id))
        _, ir, sass = user.panes
        assert ir.line == line and sass.linked == {number for number, op in enumerate(ops, 1) if op}
        assert "linked by op" in user.screen and f"{len(sass.linked)} STS" in user.strip
        assert "whole source line" not in user.strip


async def test_noise_aliases_values_back_and_copy(view):
    async with view("matmul") as user:
        await user.press("2", "n")
        ir, start = user.panes[1], user.panes[1].line
        assert "loc(" not in ir.copy_text()
        assert "#mma = #ttg.nvidia_mma" in user.strip
        await user.press("x")
        assert "loc(" in ir.copy_text() and ir.line == start
        made, _, _, read = ir.copy_text().split()[:4]
        await user.press("D")
        assert ir.copy_text().split()[0] == read
        await user.press("b")
        assert ir.line == start
        await user.press("u", "y")
        assert made in user.app.clipboard and ir.line > start
        await user.press("D")
        assert "Definitions" in user.screen
        await user.press("j", "enter")
        assert ir.line == start


async def test_tuning_candidates_and_durations(view):
    async with view("matmul", (180, 70)) as user:
        [tuning] = user.review.trace.tunings
        winner = next(one for one in tuning.candidates if one.winner)
        kernel = user.review.trace.kernel_by_id[winner.kernel]
        await user.open(kernel)
        assert re.search(
            f"★ winner {text.duration(winner.time_ns)} .* {user.review.names.variant(kernel)}", user.details
        )
        assert next(one.refused for one in tuning.candidates if one.refused) in user.details
        assert f"registers {kernel.registers}" in user.details
        assert sum(user.review.facts.durations.histogram(kernel).counts) == kernel.totals.timed


async def test_sort_filter_and_a_library_kernel(view):
    async with view("transformer") as user:
        await user.press("2", "s")
        outline = user.app.tab.outline
        counts = [
            user.review.facts.steps.usage.launches(node.value.subject) for node, guide in outline.rows if not guide
        ]
        assert counts == sorted(counts, reverse=True)
        await user.press("/")
        await user.type("library")
        await user.press("enter")
        assert {kernel.origin for node, _ in outline.rows for kernel in node.value.subject} == {"library"}
        kernel = outline.current.value.subject[0]
        assert kernel.symbol in user.details
        assert user.panes[0].place == user.review.facts.source_line(kernel)
        await user.press("escape")
        assert any(node.value.subject[0].origin == "inductor" for node, _ in outline.rows)


async def test_an_inductor_kernel_is_linked_with_its_model_lines_nodes_and_output_code(view):
    async with view("transformer") as user:
        review = user.review
        kernel, origin = next(
            (kernel, origin)
            for kernel in review.ranking.kernels
            for origin in review.graphs.origins(review.ranking.calls(kernel))
            if kernel.origin == "inductor" and not origin.program.backward
        )
        await user.visit(ToKernel(kernel.id))
        model, generated = user.panes
        assert [page.key for page in model.pages][:4] == ["model", "fx", "inductor", "python"]
        assert {line.line for line in origin.lines} <= model.linked
        assert review.names.where(origin.lines[0]) in user.details
        await user.click("FX Inductor")
        named = {model.document.listing.lines[line - 1].split(":")[0].strip() for line in model.linked}
        assert named & set(origin.step.nodes)
        await user.click("Inductor Python")
        generated.go_to(kernel.location.line + 3)
        await user.settle()
        assert model.page.key == "inductor" and model.place == generated.place

        line = next(line for line in review.facts.model_lines if len(line.kernels) > 1)
        await user.visit(ToKernel(next(iter(line.kernels)), line.location))
        assert user.panes[0].place == line.location and text.duration(line.time_ns) in user.strip
        await user.press("enter", "enter")
        assert user.app.tab.outline.current.key == max(line.kernels, key=line.kernels.get)


async def test_the_palette_finds_a_kernel_and_the_panes_rearrange(view):
    async with view("matmul") as user:
        await user.press("ctrl+p")
        await user.type("matmul_k stages")
        await user.press("enter")
        assert user.app.tab.outline.current.value.subject[0].name == "matmul_kernel"
        await user.press("p")
        first, second, third = user.panes
        assert first.region.y == second.region.y == third.region.y
        await user.press("v")
        assert first.region.x == second.region.x == third.region.x
        await user.press("z")
        assert [bool(pane.region) for pane in user.panes] == [False, True, False]


async def test_a_graph_break_stands_beside_its_source(view):
    async with view("transformer") as user:
        [site] = user.review.trace.breaks
        await user.press("3")
        source, fx = user.panes
        assert source.place == break_place(site) and f"✂◇{source.line:>3}" in user.screen
        [found] = user.review.graphs.breaks
        assert f"cost {found.cost.headline if found.cost else 'unknown'}" in user.details
        assert f"ends graph {found.before[0].id}" in user.details and f"resumes in {found.after[0].id}" in user.details
        assert all(" ".join(words.split()) in user.details for words in (site.reason, site.explanation, *site.hints))
        await user.press("enter", "k", "k", "k")
        assert fx.page.key == "fx" and fx.linked and fx.place == source.place
        await user.press("escape", "k")
        assert fx.page.title == "Backward code"
        await user.click("? help")
        assert "Open the source line" in user.screen


async def test_no_color_keeps_the_cursor_and_marks(view, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with view("matmul") as user:
        await user.press("2", "n")
        ir = user.panes[1]
        assert ir.row_style(ir.cursor).reverse
        assert f"{SYMBOLS[ir.marked_rows[ir.cursor].kind]}{ir.line:>5}▶" in user.screen


async def test_ttgir_is_whole_at_120_columns_and_the_strip_ends_a_longer_line(view):
    async with view("matmul", (120, 36)) as user:
        await user.press("2", "n")
        ir = user.panes[1]
        assert "convert_layout" in ir.copy_text() and ir.copy_text() in user.screen
        row = next(row for row, code in enumerate(ir.rows.texts) if " = ttng.warp_group_dot " in code)
        ir.move_to(row)
        await user.settle()
        code = ir.copy_text()
        assert len(code) > 120 and all(word in user.screen for word in code.split())


async def test_a_kernels_card_leads_to_a_conversions_instructions_its_picture_and_its_caller(view):
    async with view("transpose") as user:
        kernel = converting(user.review)
        change, caller = user.review.facts.of(kernel).conversions[0], user.review.ranking.calls(kernel)[0].caller
        await user.visit(ToKernel(kernel.id, caller))
        assert (user.panes[0].page.key, user.panes[0].place) == ("caller", caller)
        for words in ("its SASS", "Picture:"):
            user.app.tab.card.search(words)
            user.app.tab.card.focus()
            await user.press("enter")
            sass = user.panes[1]
            assert sass.page.key == "sass" and sass.document.listing.ops[sass.line - 1] == change.ir_line
        assert user.app.screen.grids.change.ir_line == change.ir_line


async def test_a_pane_that_is_measured_before_its_layout_still_shows_its_cursor(view):
    """Textual then takes it for one that was there already, and sends it no `Resize`."""
    async with view("matmul", (80, 24)) as user:
        await user.open(converting(user.review))
        ir = user.panes[1]
        assert "ttg.convert_layout" in ir.copy_text() and not ir.region
        user.app.screen.set_focus(ir)
        user.app.tab.add_class("-reading")
        user.app.stylesheet.update(user.app.tab)
        user.app.screen._compositor.update_widgets({ir})
        assert ir.region
        assert "ttg.convert_layout" in await user.still_screen()
