"""The virtual GPU: its targets, its values, and what it says when it has none."""

import os
import shutil

import pytest

from irscope.targets import TARGETS
from tests.support import SCRIPTS, irscope, named, release, summary

pytestmark = pytest.mark.slow

CASES = ["streams", "generators", "training", "autocast", "attention", "flex", "dynamic_shapes", "max_autotune"]
CASES += ["benchmarks", "profiler"]
FEATURES = ["recurrent", "given_a_dtype", "given_a_number", "sparse", "nested", "nested_attention"]
FEATURES += [
    "without_cpu_kernels",
    "lazy",
    "checked_values",
    "stale_memory",
    "enlarged",
    "pinned",
    "laid_out_as_on_cuda",
    "only_on_cuda",
    "synchronised_batch_norm",
]
VALUES = [
    "bf16 arithmetic",
    "bf16 bitcast",
    "bf16 atomic",
    "bf16 dot",
    "libdevice",
    "float arguments",
    "loop counter",
    "benchmark loop",
]


def trace(tmp_path, *words, target="sm_90", status=0, **variables):
    output = tmp_path / f"{target}.irscope"
    result = irscope("trace", "--target", target, "--op-map", "none", "-o", output, *words, status=status, **variables)
    return result, summary(output)


def correct(names):
    return "".join(f"{name} correct\n" for name in names)


def test_ordinary_scripts_run_and_leave_the_users_caches_alone(tmp_path):
    theirs = {
        "TRITON_CACHE_DIR": tmp_path / "theirs",
        "TORCHINDUCTOR_CACHE_DIR": tmp_path / "theirs",
        "HOME": tmp_path / "theirs",
    }
    result, report = trace(tmp_path, SCRIPTS / "ordinary.py", *CASES, **theirs)
    assert result.stdout == correct(CASES), result.stderr
    assert report["run"]["warnings"] == [] and not (tmp_path / "theirs").exists()
    [in_f32] = [finding for finding in report["findings"] if "Give flex attention bf16" in finding["message"]]
    [flex] = [kernel for kernel in report["kernels"] if kernel["id"] == in_f32["kernel"]]
    # torch 2.9 leaves flex attention out of its template's name.
    assert flex["launches"] and ("flex_attention" if release("torch") > (2, 9) else "triton_tem_") in flex["name"]
    assert (in_f32["rule"], in_f32["severity"]) == ("no-tensor-core", "warning")
    assert not any(one["winner"] or one["time_ns"] for tuning in report["tunings"] for one in tuning["candidates"])


@pytest.mark.parametrize("values", ["on", "off"])
def test_what_runs_on_the_cpu_runs_on_the_virtual_gpu(tmp_path, values):
    result, report = trace(tmp_path, "--values", values, SCRIPTS / "torch_features.py", values, *FEATURES)
    assert result.stdout == correct(FEATURES)
    missing = [warning.split()[0] for warning in report["run"]["warnings"] if "no values" in warning]
    assert missing == ([] if values == "on" else ["aten.multinomial.default", "aten.binary_cross_entropy.default"])


@pytest.mark.skipif(
    release("torch") == (2, 9), reason="its ldexp has no such kernel, and torch crashes if it is called"
)
def test_a_kernel_of_torchs_own_that_is_skipped_is_named(tmp_path):
    (tmp_path / "main.py").write_text(
        "import torch\nx = torch.ones(4, device='cuda')\ntorch.cuda._sleep(10)\n"
        "torch.ops.aten.ldexp.Tensor._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, x, x.int())\n"
        "negate = torch.cuda.jiterator._create_jit_fn('template <typename T> T negate(T x) { return -x; }')\n"
        "assert negate(x).shape == x.shape\n"
    )
    _, report = trace(tmp_path, tmp_path / "main.py")
    assert f"kernel negate at {tmp_path}/main.py:6 has no values" in report["run"]["warnings"][1]
    assert f"one of torch's ops at {tmp_path}/main.py:4 has no values" in report["run"]["warnings"][0]


def test_hand_written_kernels_get_the_right_values(tmp_path):
    result, report = trace(tmp_path, SCRIPTS / "kernel_values.py", "cuda")
    assert result.stdout == correct(VALUES) and report["run"]["warnings"] == []
    assert named(report, "increment")[0]["launches"] + named(report, "increment")[-1]["launches"] >= 3003


def test_without_a_compiler_kernels_run_on_cpu_tensors(tmp_path):
    (tmp_path / "bin").mkdir()
    os.symlink(shutil.which("cat"), tmp_path / "bin" / "cat")
    result, report = trace(
        tmp_path, SCRIPTS / "kernel_values.py", "cpu", PATH=tmp_path / "bin", IRSCOPE_CACHE_DIR=tmp_path
    )
    assert result.stdout == correct(VALUES)
    [warning] = report["run"]["warnings"]
    assert warning.endswith("install gcc") and report["run"]["virtual"]
    assert all(len(kernel["stages"]) == 6 for kernel in report["kernels"])


def test_missing_values_are_named_once_and_blamed_for_a_failure(tmp_path):
    (tmp_path / "main.py").write_text(
        "import torch, triton, triton.language as tl\n"
        "@triton.jit\ndef assembly(p):\n"
        "    tl.store(p, tl.inline_asm_elementwise('abs.f32 $0, $1;', '=r,r', [tl.load(p)], tl.float32, True, 1))\n"
        "@triton.jit\ndef endless(p):\n    tl.store(p, 2.0)\n"
        "x = torch.full((1,), -1.0, device='cuda')\n"
        "for _ in range(3):\n    assembly[(1,)](x)\n    endless[(10**8,)](x.clone())\nassert x.item() == 1\n"
    )
    result, report = trace(tmp_path, tmp_path / "main.py", status=1, IRSCOPE_VALUE_SECONDS=1)
    assembly, endless, blame = report["run"]["warnings"]
    assert f"kernel assembly at {tmp_path}/main.py:10 has no values" in assembly and "inline_asm" in assembly
    assert "its 1 s of CPU time" in endless and "probably failed because of those missing values" in blame
    assert result.stderr.count("irscope: kernel assembly") == 1
    assert [kernel["launches"] for kernel in report["kernels"]] == [3, 3]


@pytest.mark.parametrize(
    ("target", "stage", "instruction", "refused"),
    [
        ("sm_80", "ptx", "mma.sync", 0),
        ("sm_100", "ptx", "tcgen05.mma", 0),
        ("sm_120", "sass", "HMMA", 1),
        ("gfx942", "amdgcn", "v_mfma", 1),
    ],
)
def test_each_target_gets_its_own_instructions_and_limits(tmp_path, target, stage, instruction, refused):
    result, report = trace(tmp_path, SCRIPTS / "two_depths.py", target=target)
    assert result.stdout == "[192.0]\n" and report["run"]["target"] == target
    assert instruction in irscope("ir", tmp_path / f"{target}.irscope", "product", "--stage", stage).stdout
    for kernel in report["kernels"]:
        assert kernel["target"] == target and kernel["registers"] > 0 and kernel["spill_bytes"] is not None
        assert bool(kernel["refused"]) == (kernel["shared_bytes"] > TARGETS[target].shared_per_block)
    assert sum(bool(kernel["refused"]) for kernel in report["kernels"]) == refused


def test_constants_that_inductor_folds_have_their_true_values(tmp_path):
    (tmp_path / "main.py").write_text(
        "import torch\n"
        "def masked(x):\n    return torch.where(x > 0, x, torch.full_like(x, -3.0) * 7)\n"
        "torch.compile(masked)(torch.ones(8192, device='cuda'))"
    )
    trace(tmp_path, "--values", "off", tmp_path / "main.py")
    assert "-21.0" in irscope("ir", tmp_path / "sm_90.irscope", "triton_*", "--stage", "python").stdout
