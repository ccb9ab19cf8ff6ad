"""Reads redacted traces of the `debug` benchmark from an H200. The right answers are the planted programs' own."""

import functools

import pytest

from benchmarks.debug import ANSWERS, answers_in
from tests.support import ROOT, summary

RECORDINGS = ROOT / "tests" / "recordings" / "debug"
PLANTED = sorted(trace.stem for trace in RECORDINGS.glob("*.irscope") if trace.stem in ANSWERS)


@functools.cache
def summary_of(name):
    return summary(RECORDINGS / f"{name}.irscope")


def test_each_check_has_a_recording():
    assert {ANSWERS[name].rule for name in PLANTED} == {"non-finite", "out-of-bounds", "wrong-result"}


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_leads_with_its_rule_line_and_step(name):
    assert answers_in(summary_of(name)) == [ANSWERS[name]]
    assert summary_of(name)["findings"][0]["rule"] == ANSWERS[name].rule


@pytest.mark.parametrize(
    ("name", "phase", "op"),
    [
        ("compiled_angle", "backward", "rsqrt"),  # the gradient of acos(x) is -rsqrt(1 - x * x)
        ("compiled_optimizer", "optimizer", "division"),
    ],
)
def test_a_fused_kernels_fault_has_its_phase_and_op(name, phase, op):
    data = summary_of(name)["findings"][0]["data"]
    assert (data["phase"], data["op"]) == (phase, op)


def test_an_overrun_into_the_next_slice_is_measured_from_the_view():
    """Four programs store 1,024 elements into a row of 1,000."""
    [finding] = summary_of("next_slice")["findings"]
    assert "24 elements (96 B) past the end of its tensor of 1,000 elements" in finding["message"]
    assert finding["data"]["is_in_storage"]


def test_a_skipped_tail_is_counted():
    """63 rows of 96 leave 160 elements after the last whole block of 256."""
    data = summary_of("skipped_tail")["findings"][0]["data"]
    assert (data["cause"], data["count"], data["op"]) == ("unwritten", 63 * 96 % 256, "store")


def test_a_healthy_compiled_model_is_checked_whole_and_says_that_its_graphs_ran_uncaptured():
    report = summary_of("reduce_overhead")
    assert answers_in(report) == []
    rows = [row for row in report["debug"]["coverage"] if row["kind"] == "inductor"]
    assert [row["checked"] == row["total"] > 0 for row in rows] == [True] * 3
    assert "uncaptured" in report["debug"]["notes"][0]


@pytest.mark.parametrize("name", ["gpt2_eager", "scaled_eager"])
def test_masks_and_absorbed_overflows_are_checked_and_raise_no_alarm(name):
    assert summary_of(name)["findings"] == []
    [operators] = [row for row in summary_of(name)["debug"]["coverage"] if row["check"] == "nan"]
    assert operators["checked"] == operators["total"] > 100
