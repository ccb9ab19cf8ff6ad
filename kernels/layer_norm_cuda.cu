// layer_norm(x + residual), forward and backward. A block holds one row in registers, ITEMS values to a thread.
#include <cuda_bf16.h>
#include <cuda_runtime.h>

__device__ __forceinline__ float load(const float* from) { return *from; }
__device__ __forceinline__ float load(const __nv_bfloat16* from) { return __bfloat162float(*from); }
__device__ __forceinline__ void store(float* to, float value) { *to = value; }
__device__ __forceinline__ void store(__nv_bfloat16* to, float value) { *to = __float2bfloat16(value); }

__device__ __forceinline__ float warp_sum(float value) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(0xffffffffu, value, distance);
  return value;
}

// Every thread of the block calls it, and each gets the sum.
template <int THREADS>
__device__ __forceinline__ float block_sum(float value) {
  value = warp_sum(value);
  if constexpr (THREADS > 32) {
    __shared__ float of_warp[THREADS / 32];
    const int lane = threadIdx.x % 32;
    __syncthreads();  // the previous sum has been read
    if (lane == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = warp_sum(lane < THREADS / 32 ? of_warp[lane] : 0.0f);
  }
  return value;
}

template <typename T, int THREADS, int ITEMS>
__global__ void __launch_bounds__(THREADS) layer_norm_forward(
    const T* __restrict__ x, const T* __restrict__ residual, const T* __restrict__ weight, const T* __restrict__ bias,
    T* __restrict__ y, float* __restrict__ means, float* __restrict__ scales, int width, float eps) {
  const size_t start = size_t(blockIdx.x) * width;
  float values[ITEMS], sum = 0.0f, squares = 0.0f;
#pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    const int column = item * THREADS + threadIdx.x;
    values[item] = column < width ? load(x + start + column) + load(residual + start + column) : 0.0f;
    sum += values[item];
  }
  const float mean = block_sum<THREADS>(sum) / width;
#pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    const int column = item * THREADS + threadIdx.x;
    values[item] = column < width ? values[item] - mean : 0.0f;
    squares += values[item] * values[item];
  }
  const float scale = rsqrtf(block_sum<THREADS>(squares) / width + eps);
#pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    const int column = item * THREADS + threadIdx.x;
    if (column < width) store(y + start + column, values[item] * scale * load(weight + column) + load(bias + column));
  }
  if (threadIdx.x == 0) {
    means[blockIdx.x] = mean;
    scales[blockIdx.x] = scale;
  }
}

// `partial` is [blocks, 2, width]: each block's share of the weight's and the bias's gradients.
template <typename T, int THREADS, int ITEMS>
__global__ void __launch_bounds__(THREADS) layer_norm_backward(
    const T* __restrict__ dy, const T* __restrict__ x, const T* __restrict__ residual, const T* __restrict__ weight,
    const float* __restrict__ means, const float* __restrict__ scales, T* __restrict__ dx, float* __restrict__ partial,
    int rows, int width) {
  float weights[ITEMS], dweight[ITEMS] = {}, dbias[ITEMS] = {};
#pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    const int column = item * THREADS + threadIdx.x;
    weights[item] = column < width ? load(weight + column) : 0.0f;
  }
  for (int row = blockIdx.x; row < rows; row += gridDim.x) {
    const size_t start = size_t(row) * width;
    const float mean = means[row], scale = scales[row];
    float normal[ITEMS], dnormal[ITEMS], sum = 0.0f, projection = 0.0f;
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
      const int column = item * THREADS + threadIdx.x;
      const float gradient = column < width ? load(dy + start + column) : 0.0f;
      const float total = column < width ? load(x + start + column) + load(residual + start + column) : mean;
      normal[item] = (total - mean) * scale;
      dnormal[item] = gradient * weights[item];
      sum += dnormal[item];
      projection += dnormal[item] * normal[item];
      dweight[item] += gradient * normal[item];
      dbias[item] += gradient;
    }
    sum = block_sum<THREADS>(sum) / width;
    projection = block_sum<THREADS>(projection) / width;
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
      const int column = item * THREADS + threadIdx.x;
      if (column < width) store(dx + start + column, (dnormal[item] - sum - normal[item] * projection) * scale);
    }
  }
  float* own = partial + size_t(blockIdx.x) * 2 * width;
#pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    const int column = item * THREADS + threadIdx.x;
    if (column < width) {
      own[column] = dweight[item];
      own[width + column] = dbias[item];
    }
  }
}

template <typename Element, int THREADS, int ITEMS>
struct Config {
  using T = Element;
  static constexpr int threads = THREADS, items = ITEMS;
};

// Calls `launch` with the smallest config that holds a row.
template <typename T, typename Launch>
static const char* dispatch(int width, Launch launch) {
  if (width <= 32) launch(Config<T, 32, 1>{});
  else if (width <= 1024) launch(Config<T, 128, 8>{});
  else if (width <= 4096) launch(Config<T, 512, 8>{});
  else return "a row has more than 4096 elements";
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

extern "C" const char* run_forward(
    const void* x, const void* residual, const void* weight, const void* bias, void* y, float* means, float* scales,
    int rows, int width, float eps, int is_bfloat16, cudaStream_t stream) {
  auto launch = [&](auto config) {
    using C = decltype(config);
    using T = typename C::T;
    layer_norm_forward<T, C::threads, C::items><<<rows, C::threads, 0, stream>>>(
        (const T*)x, (const T*)residual, (const T*)weight, (const T*)bias, (T*)y, means, scales, width, eps);
  };
  return is_bfloat16 ? dispatch<__nv_bfloat16>(width, launch) : dispatch<float>(width, launch);
}

extern "C" const char* run_backward(
    const void* dy, const void* x, const void* residual, const void* weight, const float* means, const float* scales,
    void* dx, float* partial, int blocks, int rows, int width, int is_bfloat16, cudaStream_t stream) {
  auto launch = [&](auto config) {
    using C = decltype(config);
    using T = typename C::T;
    layer_norm_backward<T, C::threads, C::items><<<blocks, C::threads, 0, stream>>>(
        (const T*)dy, (const T*)x, (const T*)residual, (const T*)weight, means, scales, (T*)dx, partial, rows, width);
  };
  return is_bfloat16 ? dispatch<__nv_bfloat16>(width, launch) : dispatch<float>(width, launch);
}
