// Matrix products, by cuBLAS.
#include "framework/cuda/stream.h"

namespace oarlock::cuda {
namespace {

void check_blas(cublasStatus_t status, const char* doing) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLAS cannot {}: {}", doing, cublasGetStatusString(status));
}

cublasOperation_t operation(bool transpose) { return transpose ? CUBLAS_OP_T : CUBLAS_OP_N; }

template <class T, class Single, class Batched>
cublasStatus_t gemm(Single single, Batched batched, cublasHandle_t handle, const Gemm& p) {
  const cublasOperation_t on_a = operation(p.transpose_a);
  const cublasOperation_t on_b = operation(p.transpose_b);
  const auto alpha = static_cast<T>(p.alpha);
  const auto beta = static_cast<T>(p.beta);
  const auto* a = static_cast<const T*>(p.a);
  const auto* b = static_cast<const T*>(p.b);
  auto* c = static_cast<T*>(p.c);
  if (p.batch.count == 1) return single(handle, on_a, on_b, p.m, p.n, p.k, &alpha, a, p.lda, b, p.ldb, &beta, c, p.ldc);
  return batched(handle, on_a, on_b, p.m, p.n, p.k, &alpha, a, p.lda, p.batch.a_step, b, p.ldb, p.batch.b_step, &beta,
                 c, p.ldc, p.batch.out_step, p.batch.count);
}

}  // namespace

// The default math mode keeps all bits of a float: it never uses TF32.
void CudaStream::multiply(const Gemm& product) {
  activate();
  if (blas_ == nullptr) {
    cublasHandle_t handle = nullptr;
    check_blas(cublasCreate(&handle), "start");
    check_blas(cublasSetStream(handle, stream_), "use a stream");
    blas_ = handle;
  }
  check_blas(product.dtype == DType::kFloat32
                 ? gemm<float>(cublasSgemm_64, cublasSgemmStridedBatched_64, blas_, product)
                 : gemm<double>(cublasDgemm_64, cublasDgemmStridedBatched_64, blas_, product),
             "multiply");
}

}  // namespace oarlock::cuda
