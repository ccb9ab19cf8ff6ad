"""Writes a kept launch as a folder that runs without irscope."""

from __future__ import annotations

import math
import os
import re
import shutil
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import as_strided

from irscope import text
from irscope.errors import InputError
from irscope.model import Scalar
from irscope.model.kept import File, KeptLaunch, View
from irscope.store.kept import Kept, write_launch

SCRIPT = "repro.py"
_REPLAY = Path(__file__).with_name("replay.py")
_TEMPLATE = '''\
"""Runs one launch of the Triton kernel in kernel.py, checks its outputs and prints its time."""

{about}

import sys
from pathlib import Path

from replay import Launch

launch = Launch(Path(__file__).parent)
memory = launch.memory()
{tensors}arguments = launch.arguments(memory)
arguments |= {plain}
options = {options}
grid = {grid}

kernel = launch.compile(arguments, options)
run = launch.runner(kernel, arguments, grid)
run()

{check}

for cache, state in {{"warm": "a warm cache", "fed": "inputs just written", "cold": "a cold cache"}}.items():
    time = launch.time_us(run, memory, cache)
    print(f"time with {{state}}:", "unknown" if time is None else f"{{time:.2f}} us")
sys.exit({status})
'''
_CHECK = """\
errors = launch.errors(memory, launch.outputs)  # 1 is the tolerance
wrong = [name for name, error in errors.items() if error > 1]
print("outputs:", f"WRONG in {', '.join(wrong)}" if wrong else "equal within tolerance" if errors else "equal")"""


def write_repro(kept: Kept, folder: Path, noise: bool) -> KeptLaunch:
    """The folder appears whole or not at all."""
    partial = folder.absolute().with_name(f".{folder.absolute().name}.{os.getpid()}")
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"cannot write {folder}: it exists, and is no empty folder")
        partial.mkdir(parents=True)
        launch = _with_noise(kept, partial) if noise else kept.launch
        # The paths of this machine are of no use to whoever gets the folder.
        launch = replace(launch, sources=tuple(replace(source, original=None) for source in launch.sources))
        for file in launch.files:
            if not (partial / file.name).exists():
                shutil.copyfile(kept.folder / file.name, partial / file.name)
        write_launch(partial, launch)
        shutil.copyfile(_REPLAY, partial / _REPLAY.name)
        (partial / SCRIPT).write_text(_script(launch, noise), encoding="utf-8")
        os.replace(partial, folder)
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror}") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return launch


def _with_noise(kept: Kept, folder: Path) -> KeptLaunch:
    """No floating-point value is copied, nor any output. replay.py draws the noise, so it takes no room."""
    storages = []
    for index, storage in enumerate(kept.launch.storages):
        views = [view for view in kept.launch.views.values() if view.storage == index]
        integers = [view for view in views if not re.search("float|complex", view.dtype)]
        before = None if storage.write_only or not integers else storage.before
        if before and integers != views:
            before = _only(integers, kept.folder, folder, before)
        noise = integers != views and not storage.write_only
        storages.append(replace(storage, before=before, after=None, noise=noise))
    return replace(kept.launch, storages=tuple(storages), has_outputs=False)


def _only(views: list[View], source: Path, target: Path, file: File) -> File:
    """A copy of a storage with zeros wherever these views do not reach."""
    data = np.fromfile(source / file.name, np.uint8)
    copy = np.zeros_like(data)
    for view in views:
        width = int(bits[0]) // 8 if (bits := re.search(r"\d\d$", view.dtype)) else 1
        last = view.offset + sum((size - 1) * stride for size, stride in zip(view.shape, view.strides))
        if 0 in view.shape:
            continue
        if min(view.offset, *view.shape, *view.strides, 0) < 0 or (last + 1) * width > len(data):
            raise InputError(f"the kept launch in {source} is damaged: a tensor lies outside its storage")
        layout = (*view.shape, width), (*(stride * width for stride in view.strides), 1)
        as_strided(copy[view.offset * width :], *layout)[...] = as_strided(data[view.offset * width :], *layout)
    copy.tofile(target / file.name)
    return replace(file, crc32=zlib.crc32(copy.data))


def _script(launch: KeptLaunch, noise: bool) -> str:
    versions = " and ".join(f"{name} {version}" for name, version in launch.versions.items())
    took = f", where it took {launch.time_ns / 1000:.2f} us" if launch.time_ns else ""
    about = [f"{launch.name} was kept on {launch.target} with {versions}{took}.", *launch.notes]
    about += ["Its floating-point inputs are replaced by noise."] * noise
    width = max(map(len, launch.views), default=0)
    tensors = [
        f"{path:{width}}  {view.dtype}{list(view.shape)}, strides {list(view.strides)}, in storage {view.storage}"
        + f" from element {view.offset}" * bool(view.offset)
        for path, view in launch.views.items()
    ]
    why = "the inputs are noise" if noise else "none were recorded"
    return _TEMPLATE.format(
        about=_comments(about).rstrip(),
        tensors=_comments(tensors),
        plain=_literal(launch.plain),
        options=_literal(launch.options),
        grid=launch.grid,
        check=_CHECK if launch.has_outputs else f'print("outputs: not checked, since {why}")',
        status="1 if wrong else 0" if launch.has_outputs else 0,
    )


def _comments(lines: list[str]) -> str:
    return "".join(f"# {text.printable(' '.join(line.splitlines()))}\n" for line in lines)


def _literal(values: dict[str, Scalar]) -> str:
    items = [
        f"{name!r}: " + (f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value))
        for name, value in values.items()
    ]
    lines = [""]
    for item in items:
        lines += [""] * (len(lines[-1]) + len(item) > 100)
        lines[-1] += f" {item},"
    return f"{{{', '.join(items)}}}" if len(lines) == 1 else "{\n" + "".join(f"   {line}\n" for line in lines) + "}"
