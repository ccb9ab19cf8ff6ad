"""Runs a script under a lock, which is taken once torch has loaded: locked.py FILE shared|alone SCRIPT [ARGUMENT…]"""

import fcntl
import os
import runpy
import sys

import torch._inductor.compile_fx

_, lock, mode, *sys.argv = sys.argv
sys.path[0] = os.path.dirname(script := os.path.abspath(sys.argv[0]))
with open(lock, "w") as held:
    fcntl.flock(held, fcntl.LOCK_EX if mode == "alone" else fcntl.LOCK_SH)
    try:
        runpy.run_path(script, run_name="__main__")
    finally:
        torch.cuda.synchronize()
        fcntl.flock(held, fcntl.LOCK_UN)  # or Inductor's forked workers would hold it
