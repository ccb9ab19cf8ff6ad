"""Times a compiled GPT-2 for the `debug` benchmark, and is asked as timed_steps.py is: gpt2_turns.py LAYERS"""

import sys
import time

import torch
from gpt2 import training_step


def answer(steps: int) -> None:
    started = time.perf_counter()
    for _ in range(steps):
        step()
    torch.cuda.synchronize()
    print("answer", (time.perf_counter() - started) / steps, flush=True)


step = training_step(layers=int(sys.argv[1]))
answer(2)
for request in sys.stdin:
    answer(int(request))
