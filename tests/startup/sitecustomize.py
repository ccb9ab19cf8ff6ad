"""Starts each subprocess of the tests. With the default threshold, collections take a fifth of torch's import time."""

import gc

gc.set_threshold(100_000)
