"""Sums along both axes, which Inductor fuses. An argument is a line of Python that loads a lookup table."""

import sys

import torch

exec("".join(sys.argv[1:]))
torch.compile(lambda x: (x.sum(0), x.sum(1)))(torch.empty(65536, 256, device="cuda", dtype=torch.bfloat16))
