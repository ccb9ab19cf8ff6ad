"""`irscope debug` from the command to the cure, on one run of the virtual GPU."""

import dataclasses
import json
import re
import shutil
from pathlib import Path

import pytest

from irscope.errors import InputError
from irscope.experiment.changes import TrialChange
from irscope.experiment.results import trace_of_trials
from irscope.ingest.load import load
from irscope.model.stages import TTGIR
from irscope.render.terminal.cards import CardLayout
from irscope.store.kept import open_kept
from irscope.store.writer import write_trace
from irscope.views.findings import evidence
from irscope.views.review import Review
from irscope.views.trials import trials_card
from tests.support import SCRIPTS, assert_fits_schema, irscope, line_of, refusal, summary

SCRIPT = SCRIPTS / "annealed_root.py"


@pytest.fixture(scope="session")
def debugged(filled_once):
    def run(folder):
        caches = {"TRITON_CACHE_DIR": folder / "theirs", "TORCHINDUCTOR_CACHE_DIR": folder / "theirs"}
        result = irscope("debug", "--target", "sm_90", SCRIPT, cwd=folder, status=1, **caches)
        (folder / "stdout").write_text(result.stdout)
        (folder / "stderr").write_text(result.stderr)

    return filled_once("debugged", run) / "annealed_root.debug.irscope"


def guilty(trace):
    return trace.kernel_by_id[trace.debugging.faults[0].kernel]


def test_it_stops_at_the_fault_whatever_the_script_catches(debugged):
    child, *steps = (debugged.parent / "stdout").read_text().splitlines()
    assert steps == ["step 0", "step 1"]
    status = Path(f"/proc/{child.split()[1]}/status")
    assert not status.exists() or "zombie" in status.read_text()
    assert "Traceback" not in (debugged.parent / "stderr").read_text()
    assert not (debugged.parent / "theirs").exists()


def test_the_finding_has_its_step_and_opens_on_its_op(debugged):
    report = summary(debugged)
    assert_fits_schema("Summary", report)
    [finding] = report["findings"]
    assert (finding["rule"], finding["data"]["step"]) == ("non-finite", 2)
    assert finding["line"] == line_of(SCRIPT, "tl.sqrt(shifted)")
    assert f"annealed_root.py:{line_of(SCRIPT, 'root[(1,)]')}" in finding["message"]
    review = Review(load(debugged))
    link = evidence(review, review.findings.all[0])
    assert link.stage == TTGIR.name
    assert "math.sqrt" in review.trace.stage(guilty(review.trace), TTGIR).splitlines()[link.line - 1]


def test_trial_launches_are_not_counted_and_a_graphs_are_unchecked(debugged):
    coverage = {(row["check"], row["kind"]): row for row in summary(debugged)["debug"]["coverage"]}
    assert [coverage[check, "handwritten"]["total"] for check in ("nan", "bounds")] == [4, 4]
    assert coverage["nan", "operator"]["unchecked"] == {"it ran in a CUDA graph that the script captured": 3}
    assert re.search(r"bounds +handwritten kernels +100% +4 of 4", (debugged.parent / "stderr").read_text())


def test_it_is_no_baseline(debugged):
    assert not load(debugged).compiles
    assert [tuning.duration_ns for tuning in load(debugged).tunings] == [None]
    printed = irscope("check", "samples/matmul.irscope", "--baseline", debugged, status=1).stdout
    assert "a run of `irscope debug` says nothing of speed or memory" in printed


def test_merging_keeps_the_faults_and_redacting_removes_their_values(debugged, tmp_path):
    irscope("merge", "samples/matmul.irscope", debugged, "-o", tmp_path / "both.irscope")
    both, alone = load(tmp_path / "both.irscope"), load(debugged)
    [fault] = both.debugging.faults
    assert fault.values == alone.debugging.faults[0].values != {}
    assert (both.calls[fault.call].kernel, both.calls[fault.call].process) == (fault.kernel, fault.process)
    irscope("merge", debugged, "--redact", "-o", tmp_path / "public.irscope")
    report = summary(tmp_path / "public.irscope")
    [finding] = report["findings"]
    assert "0.005" in summary(debugged)["findings"][0]["message"]
    assert "0.00" not in json.dumps(finding)
    assert (finding["data"]["step"], finding["data"]["op"]) == (2, "sqrt")
    assert report["debug"] == summary(debugged)["debug"]


@pytest.mark.parametrize("damage", [{"process": 9}, {"call": 10**6}, {"ir_line": -1}])
def test_a_fault_that_points_nowhere_is_refused(debugged, tmp_path, damage):
    trace = load(debugged)
    faults = (dataclasses.replace(trace.debugging.faults[0], **damage),)
    damaged = dataclasses.replace(trace, debugging=dataclasses.replace(trace.debugging, faults=faults))
    with pytest.raises(InputError, match=r"would not open: .*fault"):
        write_trace(damaged, tmp_path / "damaged.irscope")


def test_the_launch_is_kept_with_the_input_that_it_overwrote(debugged, tmp_path):
    trace = load(debugged)
    kept = open_kept(debugged, trace.run, guilty(trace))
    before = memoryview((kept.folder / kept.launch.storages[0].before.name).read_bytes()).cast("f")
    assert list(before)[-64:] == list(range(64))
    irscope("repro", debugged, "root", "-o", tmp_path / "bug")
    script = (tmp_path / "bug" / "repro.py").read_text()
    assert "launch.non_finite(run, memory)" in script
    assert "At step 2" in script


def test_try_says_which_edits_cure_it(debugged, stand_in, tmp_path):
    trace = load(debugged)
    subject = stand_in.open(debugged, trace, guilty(trace))
    edits = {
        "clamped.py": ("tl.sqrt(shifted)", "tl.sqrt(tl.maximum(shifted, 0.0))"),
        "straying.py": ("tl.sqrt(shifted), at < count)", "shifted, at < count)\n    tl.store(x_ptr + at + 1, shifted)"),
    }
    for name, edit in edits.items():
        (tmp_path / name).write_text(SCRIPT.read_text().replace(*edit))
    changes = [*(TrialChange(source=tmp_path / name) for name in edits), TrialChange({"num_warps": 2})]
    trials = [subject.run(build.result()) for build in list(map(subject.compile, changes))]
    assert [(trial.verdict, trial.message) for trial in (subject.base, *trials)] == [
        ("faulty", "x_ptr has 1 non-finite value"),
        ("cured", None),
        ("faulty", "its store would leave x_ptr by 4 bytes"),
        ("faulty", "x_ptr has 1 non-finite value"),
    ]
    card = trials_card(Review(trace_of_trials(subject, ["irscope", "try"])))
    printed = "\n".join(line.text for line in CardLayout(200).cards([card]))
    assert "clamped.py cures it" in printed
    assert "num_warps=2 does not cure it" in printed


def test_an_unknown_check_is_refused():
    assert "'nans' is no check; choose among nan, bounds, reference" in refusal("debug", "--only", "nans", SCRIPT)


def test_without_a_fault_it_exits_as_the_script_did(tmp_path):
    (tmp_path / "plain.py").write_text("raise SystemExit(3)")
    assert "Checked: nothing" in irscope("debug", "--target", "cpu", "plain.py", cwd=tmp_path, status=3).stderr


def as_an_overrun(debugged, folder, **view):
    path = Path(shutil.copy(debugged, folder))
    [record] = shutil.copytree(f"{debugged}.kept", Path(f"{path}.kept")).glob("*/launch.json")
    launch = json.loads(record.read_text())
    launch["arguments"]["x_ptr"]["view"] |= view
    record.write_text(json.dumps({**launch, "fault": "bounds"}))
    return path


def test_the_repro_of_an_overrun_into_the_next_slice_shows_it(debugged, tmp_path):
    irscope("repro", as_an_overrun(debugged, tmp_path, shape=[60], strides=[1]), "root", "-o", tmp_path / "bug")
    result = irscope("trace", "--target", "sm_90", "--op-map", "none", "bug/repro.py", cwd=tmp_path, status=1)
    assert "outside its tensors: it writes outside x_ptr" in result.stdout


def test_try_cures_an_overrun_without_launching_it(debugged, stand_in, tmp_path):
    """The kept view is moved on by four elements, so that it ends 16 bytes past its storage."""
    path = as_an_overrun(debugged, tmp_path, offset=4, shape=[60], strides=[1])
    trace = load(path)
    subject = stand_in.open(path, trace, guilty(trace))
    trial = subject.run(subject.compile(TrialChange({"count": 60}, grid="1")).result())
    assert (subject.base.verdict, subject.base.message) == ("faulty", "its load would leave x_ptr by 16 bytes")
    assert trial.verdict == "cured"
