"""Launches before, inside, between and after the script's own profilers: 80 of each binary in all."""

import json

import torch
from spin import alternate, buffer
from torch.profiler import ProfilerActivity, profile, schedule

BOTH = [ProfilerActivity.CPU, ProfilerActivity.CUDA]


def durations(profiler):
    return sorted(event.device_time for event in profiler.events() if event.name == "spin")


x = buffer()
alternate(x, 10)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    alternate(x, 5)
with profile(activities=BOTH) as first:
    alternate(x, 5)
    graph.replay()
    x.neg_()  # inside the profiler
alternate(x, 10)
with profile(activities=BOTH, schedule=schedule(wait=1, warmup=1, active=1, repeat=1)) as second:
    for _ in range(3):
        alternate(x, 10)
        second.step()
with profile(activities=[ProfilerActivity.CPU]):
    alternate(x, 10)
alternate(x, 5)
graph.replay()
x.mul_(0.5)  # library kernel
print(json.dumps([durations(first), durations(second)]))
