"""The script's profiler starts before CUDA does, and a second one never stops."""

from spin import alternate, buffer
from torch.profiler import ProfilerActivity, profile

with profile(activities=[ProfilerActivity.CUDA]) as first:
    x = buffer()
    alternate(x, 5)
    x.neg_()  # inside the profiler
alternate(x, 5)
x.mul_(0.5)  # library kernel
print(sum(event.name == "spin" for event in first.events()))
profile(activities=[ProfilerActivity.CUDA]).start()
alternate(x, 5)
