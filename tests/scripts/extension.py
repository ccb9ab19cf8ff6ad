"""A `load_inline` extension: two instantiations of one template, and a kernel that spills. Each runs 5 times."""

import ctypes
import os
import tempfile

import torch
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
template <typename T> __device__ __forceinline__ T plus_one(T value) {
  return value + 1;
}

template <typename T, int FACTOR> __global__ void scale(T* x, int n) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < n) x[index] = plus_one(x[index] * FACTOR);
}

// Two blocks of 1024 threads leave 32 registers for 64 values.
__global__ void __launch_bounds__(1024, 2) crowded(float* x, int steps) {
  float values[64];
  x += blockIdx.x * 64 * 1024 + threadIdx.x;
#pragma unroll
  for (int j = 0; j < 64; ++j) values[j] = x[j * 1024];
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
#pragma unroll
    for (int j = 0; j < 64; ++j) values[j] = 0.5f * (values[j] + values[(j + 1) % 64]);
  }
#pragma unroll
  for (int j = 0; j < 64; ++j) x[j * 1024] = values[j];
}

extern "C" int launch(float* floats, int* integers, float* ones, int n) {
  scale<float, 2><<<n / 256, 256>>>(floats, n);
  scale<int, 3><<<n / 256, 256>>>(integers, n);
  crowded<<<n / (64 * 1024), 1024>>>(ones, 32);
  return cudaGetLastError();
}
"""

if __name__ == "__main__":
    os.environ["TORCH_CUDA_ARCH_LIST"] = "{}.{}+PTX".format(*torch.cuda.get_device_capability())
    with tempfile.TemporaryDirectory() as folder:  # gone before the first launch
        options = {"extra_cuda_cflags": ["-lineinfo"], "is_python_module": False, "no_implicit_headers": True}
        library = ctypes.CDLL(load_inline("inline_kernels", "", SOURCE, build_directory=folder, **options))
    n = 1 << 20
    tensors = [torch.ones(n, device="cuda", dtype=dtype) for dtype in (torch.float32, torch.int32, torch.float32)]
    for _ in range(5):
        assert library.launch(*(ctypes.c_void_p(one.data_ptr()) for one in tensors), n) == 0
    assert [one.cpu().unique().tolist() for one in tensors] == [[63], [364], [1]]
    print("extension: correct")
