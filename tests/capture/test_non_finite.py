import json
import math
import os
import subprocess
import sys

import pytest

from tests.support import ROOT, environment, irscope, line_of, summary

SCRIPT = ROOT / "tests/scripts/non_finite.py"
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["sm_90", "gpu"])
def run(request, tmp_path_factory):
    if request.param == "gpu" and not os.path.exists("/dev/nvidiactl"):
        pytest.skip("needs a GPU")
    trace = tmp_path_factory.mktemp("non_finite") / "run.irscope"
    printed = irscope("debug", "--only", "nan", "--target", request.param, "-o", trace, SCRIPT, status=1).stdout
    return trace, printed, json.loads(printed.splitlines()[0])


@pytest.mark.parametrize(
    ("case", "maker", "operands", "value", "cause", "element", "reached"),
    [
        ("division", "aten::div", [0, 0], "nan", "computed", "1", "host"),
        ("overflow_then_nan", "aten::exp", [100], "inf", "computed", "1", "host"),
        ("cast", "aten::_to_copy", [70000], "inf", "computed", "1", "host"),
        ("in_place_then_overwritten", "aten::sqrt_", [], "nan", "computed", "1", "host"),
        ("beside_a_discarded_one", "aten::log", [-1], "nan", "computed", "0", "host"),
        ("backward", "aten::div", [1, 0], "inf", "computed", "0", "gradient"),
        ("loss", "aten::log", [0], "-inf", "computed", "0", "loss"),
        ("foreach_optimizer", "aten::_foreach_addcdiv_", [], "nan", "computed", "1", "parameter"),
        ("fused_optimizer", "aten::_fused_adam_", [], "nan", "computed", "1", "parameter"),
        ("fully_masked_row", "aten::_softmax", [], "nan", "mask", "1_0", "host"),
        ("masked_target", "aten::nll_loss_forward", [], "inf", "mask", "", "loss"),
        ("host_data", "aten::_to_copy", [], "nan", "host", "1", "loss"),
        ("host_list", "aten::lift_fresh", [], "nan", "host", "1", "host"),
        ("chosen_token", "aten::log", [-1], "nan", "computed", "0", "argmax"),
        ("inference", "aten::layer_norm", [], "nan", "computed", "0", "host"),
        ("forward_overflow_under_scaler", "aten::mul", [4, 30000], "inf", "computed", "1", "loss"),
        ("division_by_zero_under_scaler", "aten::div", [65536, 0], "inf", "computed", "0", "host"),
        ("kernel_in_place", "sqrt", [-0.25], "nan", "computed", "2", "host"),
        ("kernel_in_a_custom_operator", "sqrt", [-9], "nan", "computed", "1", "host"),
        ("operands_overwritten_later", "aten::log", [-1], "nan", "computed", "1", "host"),
        ("kernel_whose_buffers_are_reused", "sqrt", [-9], "nan", "computed", "1", "host"),
        ("resized_output", "aten::log", [-2], "nan", "computed", "1", "host"),
        ("kernel_skips_an_element", "store", [], "nan", "unwritten", "1", "loss"),
        ("unwritten_factor", "aten::mul", [], "nan", "unwritten", "1", "loss"),
        ("unwritten_total", "aten::add_", [], "nan", "unwritten", "0", "loss"),
        ("kernel_beside_unwritten_memory", "sqrt", [-9], "nan", "computed", "6", "host"),
        ("in_place_once_written_in_parts", "aten::log_", [], "nan", "computed", "1", "host"),
        ("buffer_that_was_cleaned_in_parts", "aten::log_", [], "nan", "computed", "0", "host"),
        ("product_onto_unwritten_memory", "aten::addmm", [], "inf", "computed", "0_0", "host"),
    ],
)
def test_the_work_that_made_the_value_is_named(run, case, maker, operands, value, cause, element, reached):
    fault = run[2]["at once"][case]
    assert (fault["op"] or fault["operator"], list(fault["values"].values())) == (maker, operands)
    assert [fault["facts"][name] for name in ("value", "cause", "element", "reached")] == [
        value,
        cause,
        element,
        reached,
    ]


def test_a_nan_from_a_cuda_graph_is_reported_where_it_is_read(run):
    fault = run[2]["at once"]["replayed_graph"]
    assert (fault["operator"], fault["facts"]) == ("aten::_local_scalar_dense", {"value": "nan", "cause": "unchecked"})


def test_harmless_values_are_no_faults(run):
    healthy = {name: fault for name, fault in run[2]["at once"].items() if name.startswith("healthy_")}
    assert len(healthy) == SCRIPT.read_text().count("def healthy_")
    assert healthy == dict.fromkeys(healthy)


def test_the_answers_are_the_same_when_the_gpu_is_behind(run):
    assert run[2]["behind"] == run[2]["at once"]


def test_the_scan_sees_a_view_from_its_first_element_to_its_last(run):
    assert run[2]["misjudged"] == []


def test_the_scans_kernel_in_the_interpreter():
    command = [sys.executable, SCRIPT.with_name("interpreted_scan.py")]
    result = subprocess.run(command, env=environment(TRITON_INTERPRET="1"), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_rank_that_made_it_is_named_and_another_ranks_overflow_is_no_fault(tmp_path):
    script, trace = SCRIPT.with_name("overflowing_rank.py"), tmp_path / "run.irscope"
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    options = ["--only", "nan", "--target", "cpu", "-o", trace]
    printed = irscope("debug", *options, "--", *torchrun, "--nproc-per-node", "2", script, status=1).stdout
    assert not math.isfinite(float(printed.splitlines()[1].split()[1]))
    first = summary(trace)["findings"][0]
    assert (first["data"]["rank"], first["data"]["step"], first["line"]) == (1, 3, line_of(script, "whose gradient"))


def test_a_compiled_graph_runs_again_only_to_find_the_launch_and_the_script_does_not_notice(tmp_path):
    script, trace = SCRIPT.with_name("whole_graph.py"), tmp_path / "run.irscope"
    printed = irscope("debug", "--only", "nan", "--target", "cpu", "-o", trace, script, status=1).stdout
    # Each launch is checked before the first step ends, in a call that is watched, and in a second run.
    assert printed.strip() == "[0, 1, 3, 4, 6] 7.0 True"
    report = summary(trace)
    [finding] = report["findings"]
    assert (finding["data"]["operator"], finding["data"]["step"]) == ("aten::mm", 6)
    assert finding["data"]["reached"] == "host"
    # A C++ kernel stands on each side of the product, in seven steps and two second runs.
    [generated] = [row for row in report["debug"]["coverage"] if row["kind"] == "inductor"]
    assert (generated["checked"], generated["total"]) == (0, 2 * 9)


def test_a_fault_in_backward_stops_the_run_at_its_forward_line(run):
    trace, printed, _ = run
    [finding] = summary(trace)["findings"]
    assert "went on" not in printed
    assert (finding["rule"], finding["line"]) == ("non-finite", line_of(SCRIPT, "whose gradient at 0"))
    assert (finding["data"]["phase"], finding["data"]["module"]) == ("backward", "model.1")
    assert "`aten::div` of 1 and 0 made +inf. It is element [0] of the result, float32[2]." in finding["message"]
