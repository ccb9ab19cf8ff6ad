// c = a @ b for row-major float16 matrices, accumulated in float32. This is CUTLASS's multistage kernel, which runs
// on sm_80 and later. It uses mma.sync, and so not the wgmma and TMA that cuBLAS and Triton can use on sm_90.
#include <cutlass/gemm/device/gemm.h>

using Half = cutlass::half_t;
using Rows = cutlass::layout::RowMajor;
using Gemm = cutlass::gemm::device::Gemm<
    Half, Rows, Half, Rows, Half, Rows, float, cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80,
    cutlass::gemm::GemmShape<128, 128, 32>,  // a block's tile
    cutlass::gemm::GemmShape<64, 64, 32>,    // a warp's
    cutlass::gemm::GemmShape<16, 8, 16>,     // an instruction's
    cutlass::epilogue::thread::LinearCombination<Half, 8, float, float>,
    cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<8>,
    4>;  // stages

// n and k are multiples of 8, for 128-bit accesses.
extern "C" const char* run_gemm(const Half* a, const Half* b, Half* c, int m, int n, int k, cudaStream_t stream) {
  if (n % 8 || k % 8) return "n and k must be multiples of 8";
  const Gemm::Arguments arguments({m, n, k}, {a, Rows(k)}, {b, Rows(n)}, {c, Rows(n)}, {c, Rows(n)}, {1.0f, 0.0f});
  cutlass::Status status = Gemm::can_implement(arguments);
  if (status == cutlass::Status::kSuccess) status = Gemm()(arguments, nullptr, stream);
  return status == cutlass::Status::kSuccess ? nullptr : cutlass::cutlassGetStatusString(status);
}
