"""Writes a kept launch as a folder that runs without irscope."""

from __future__ import annotations

import math
import os
import shutil
import textwrap
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from irscope import text
from irscope.errors import InputError
from irscope.model import Scalar
from irscope.model.kept import KeptLaunch
from irscope.model.trials import CACHE_WORDS
from irscope.store.files import behind_links
from irscope.store.kept import Kept, write_launch
from irscope.transform.noise import with_noise

SCRIPT = "repro.py"
_REPLAY = Path(__file__).with_name("replay.py")
_TEMPLATE = '''\
"""Runs one launch of the Triton kernel in kernel.py, {purpose}."""

{about}

import sys
from pathlib import Path

from replay import Launch

launch = Launch(Path(__file__).parent)
memory = launch.{memory}()
{tensors}arguments = launch.arguments(memory)
arguments |= {plain}
options = {options}
grid = {grid}

kernel = launch.compile(arguments, options)
run = launch.runner(kernel, arguments, grid)
{check}
sys.exit({status})
'''
_TIMING = """

for cache, state in {caches}.items():
    time = launch.time_us(run, memory, cache)
    print(f"time with {{state}}:", "unknown" if time is None else f"{{time:.2f}} us")"""
_FAULT_CHECKS = {
    "nan": """
wrong = launch.non_finite(run, memory)
print("NaNs and infinities written:", wrong or "none")""",
    "bounds": """
wrong = launch.strays(run, memory)
print("outside its tensors:", "; ".join(wrong) or "no write, and no read that changes an output")""",
}
_CHECK = """\
errors = launch.errors(memory, launch.outputs)  # 1 is the tolerance
wrong = [name for name, error in errors.items() if error > 1]
print("outputs:", f"WRONG in {', '.join(wrong)}" if wrong else "equal within tolerance" if errors else "equal")"""


def write_repro(kept: Kept, folder: Path, noise: bool, finding: str | None = None) -> tuple[KeptLaunch, list[str]]:
    """The folder appears whole or not at all. The list names the run's data that `noise` had to leave as it is."""
    target = behind_links(folder)
    partial = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"cannot write {folder}: it exists, and is no empty folder")
        partial.mkdir(parents=True)
        if folder.exists():
            shutil.copymode(folder, partial)
        launch, unchanged = with_noise(kept, partial) if noise else (kept.launch, [])
        if finding and not noise:  # it quotes values
            launch = replace(launch, notes=(*launch.notes, *textwrap.wrap(f"irscope debug: {finding}", 116)))
        # The paths of this machine are of no use to whoever gets the folder.
        launch = replace(launch, sources=tuple(replace(source, original=None) for source in launch.sources))
        for file in launch.files:
            if not (partial / file.name).exists():
                shutil.copyfile(kept.folder / file.name, partial / file.name)
        write_launch(partial, launch)
        shutil.copyfile(_REPLAY, partial / _REPLAY.name)
        (partial / SCRIPT).write_text(_script(launch, noise, unchanged), encoding="utf-8")
        os.replace(partial, target)
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror}") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return launch, unchanged


def _script(launch: KeptLaunch, noise: bool, unchanged: list[str]) -> str:
    versions = " and ".join(f"{name} {version}" for name, version in launch.versions.items())
    took = f", where it took {launch.time_ns / 1000:.2f} us" if launch.time_ns else ""
    about = [f"{launch.name} was kept on {launch.target} with {versions}{took}.", *launch.notes]
    about += ["Its floating-point inputs are replaced by noise, and its integer inputs by other integers."] * noise
    about += [f"These stay as they were: {'; '.join(unchanged)}."] * bool(unchanged)
    width = max(map(len, launch.views), default=0)
    tensors = [
        f"{path:{width}}  {view.dtype}{list(view.shape)}, strides {list(view.strides)}, in storage {view.storage}"
        + f" from element {view.offset}" * bool(view.offset)
        for path, view in launch.views.items()
    ]
    why = "the inputs are noise" if noise else "none were recorded"
    check = _CHECK if launch.has_outputs else f'print("outputs: not checked, since {why}")'
    timing = "" if launch.fault else _TIMING.format(caches=_literal(CACHE_WORDS))
    return _TEMPLATE.format(
        about=_comments(about).rstrip(),
        tensors=_comments(tensors),
        plain=_literal(launch.plain),
        options=_literal(launch.options),
        grid=launch.grid,
        purpose="and shows its fault" if launch.fault else "checks its outputs and prints its time",
        memory="padded_memory" if launch.fault == "bounds" else "memory",
        check=_FAULT_CHECKS.get(launch.fault or "") or f"run()\n\n{check}{timing}",
        status="1 if wrong else 0" if launch.has_outputs or launch.fault in _FAULT_CHECKS else 0,
    )


def _comments(lines: list[str]) -> str:
    return "".join(f"# {text.printable(' '.join(line.splitlines()))}\n" for line in lines)


def _literal(values: Mapping[Any, Scalar]) -> str:
    items = [
        f"{name!r}: " + (f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value))
        for name, value in values.items()
    ]
    lines = [""]
    for item in items:
        lines += [""] * (len(lines[-1]) + len(item) > 100)
        lines[-1] += f" {item},"
    return f"{{{', '.join(items)}}}" if len(lines) == 1 else "{\n" + "".join(f"   {line}\n" for line in lines) + "}"
