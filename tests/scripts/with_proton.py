import sys

from spin import alternate, buffer

if "late" not in sys.argv:
    import triton.profiler

x = buffer()
alternate(x, 5)
import triton.profiler  # noqa: E402

triton.profiler.start(sys.argv[1])
alternate(x, 5)
triton.profiler.finalize()
with open(sys.argv[1] + ".hatchet") as file:
    print("proton saw spin:", "spin" in file.read())
