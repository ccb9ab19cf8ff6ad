"""The nodes of a call, where the names in Inductor's comment are shared or missing."""

import re
from collections import ChainMap
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from irscope.analysis.graph.provenance import Provenance
from irscope.ir import fx
from irscope.store.reader import read_trace
from irscope.views.pages import kernel_pages
from irscope.views.review import Review
from tests.support import ROOT, SCRIPTS, irscope, line_of

RECORDINGS = ROOT / "tests" / "recordings"
GPT2 = RECORDINGS / "peaks" / "gpt2-gpu.irscope"


def origins(trace, backward):
    provenance = Provenance(trace)
    programs = [(graph, program) for graph, program in provenance.programs() if program.backward == backward]
    return [origin for pair in programs for origin in provenance.origins(*pair).values()]


def without_notes(trace):
    """A graph that was compiled outside any trace has none."""
    graphs = [
        replace(graph, programs=tuple(replace(program, fusion_notes=None) for program in graph.programs))
        for graph in trace.graphs
    ]
    return replace(trace, graphs=graphs)


@pytest.mark.slow
def test_checkpoints_that_share_names_keep_their_own_lines(tmp_path):
    script = SCRIPTS / "checkpointed.py"
    irscope("trace", "--target", "sm_90", "--values", "off", "--op-map", "none", script, cwd=tmp_path)
    trace = read_trace(tmp_path / "checkpointed.irscope")
    order = ["outer function", "outer matmul", "first matmul", "first function", "middle matmul"]
    expected = [[line_of(script, f"# {name}")] for name in (*order, "second function", "second matmul")]
    for traced in (trace, without_notes(trace)):
        assert [[line.line for line in origin.lines] for origin in origins(traced, False)] == expected


@pytest.mark.slow
def test_library_calls_in_a_checkpoint_have_their_lines_without_the_buffers_nodes(tmp_path):
    script = SCRIPTS / "checkpointed_attention.py"
    irscope("trace", "--target", "sm_90", "--values", "off", "--op-map", "none", script, cwd=tmp_path)
    trace = read_trace(tmp_path / "checkpointed_attention.irscope")
    calls = [origin for origin in origins(without_notes(trace), False) if origin.step.kind == "extern"]
    expected = [[line_of(script, f"# {name}")] for name in ("attention", "inner layer", "outer layer")]
    assert [[line.line for line in origin.lines] for origin in calls] == expected

    review = Review(trace)
    pages = {kernel.name: page for kernel in trace.kernels for page in kernel_pages(review, kernel) if page.key == "fx"}
    [graph] = [page.load() for name, page in pages.items() if "cos" in name]
    outer = line_of(script, "# outer layer")
    assert [graph.places[number - 1].line for number in graph.own] == [outer, outer + 1]


def test_a_recomputed_node_is_not_taken_for_the_backward_graphs_node_of_that_name():
    trace = without_notes(read_trace(GPT2))
    gelus = [origin for origin in origins(trace, True) if "tanh_backward" in origin.step.name]
    assert [origin.modules[-1] for origin in gelus] == [f"transformer.h.{n}.mlp.act" for n in reversed(range(6))]
    # The activation and its two linear layers are all outside the model's own file.
    files = {line.file.rpartition("/")[2] for origin in gelus for line in origin.lines}
    assert files == {"activations.py", "pytorch_utils.py"}


def test_a_forward_kernel_has_no_line_of_its_functions_backward():
    trace = read_trace(RECORDINGS / "compile_pairs" / "cache_bypass-fixed.irscope")
    lines = {line for origin in origins(trace, False) for line in origin.lines}
    texts = {trace.source(line.file).split("\n")[line.line - 1].strip() for line in lines}
    assert "return x * x * x" in texts and not any("gradient" in text for text in texts)


def test_backward_calls_get_their_lines_from_comments_as_torch_2_9_writes_them():
    trace = read_trace(GPT2)
    listed = origins(trace, True)
    forward = {name for graph in trace.graphs for group in graph.nodes for name in group.names}

    def forward_only(match):
        return ", ".join(name for name in match[0].split(", ") if name in forward)

    keys = {trace.sources[origin.program.file] for origin in listed}
    texts = {key: re.sub(r"(?<=Source Nodes: \[)[^\]]*", forward_only, trace.texts[key]) for key in keys}
    found = origins(replace(trace, texts=ChainMap(texts, trace.texts)), True)
    assert sum(not origin.step.nodes for origin in found) > len(found) / 4
    for theirs, ours in zip(listed, found, strict=True):
        # Inductor also lists what leads to a kernel's inputs, so only a library call must agree in full.
        assert ours.lines == theirs.lines if ours.step.kind == "extern" else set(ours.lines) & set(theirs.lines)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.sets(st.integers(0, 9)), max_size=10))
def test_the_inputs_of_a_printed_graph_are_those_it_was_built_with(choices):
    names = ["mul", "dim", "mul_1", "x", "ops", "default", "cuda", "sum_1", "add", "torch"]
    built = {names[at]: [names[i] for i in sorted(chosen) if i < at] for at, chosen in enumerate(choices)}
    text = "".join(
        f"    {name}: \"f32\" = torch.ops.aten.mul.default([{', '.join(taken)}], dim = 1, type = 'cuda');  x = None\n"
        for name, taken in built.items()
    )
    assert fx.inputs(text) == built
    assert all(name in fx.neighbours(text)[other] for name, taken in built.items() for other in taken)
