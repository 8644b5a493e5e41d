// A GPU by way of CUDA, cuBLAS, cuDNN and CUB. Nothing of it is ever destroyed: the driver may be gone by then.
#pragma once

#include <cublas_v2.h>

#include <array>

#include "framework/cuda/launch.h"

namespace oarlock::cuda {

class Convolver;

class CudaStream final : public Stream {
 public:
  explicit CudaStream(int index);
  cudaStream_t activate() const;

  std::byte* allocate(size_t size) override;
  void release(std::byte* block, size_t size) noexcept override;
  void confirm() override;

  void multiply(const Gemm& product) override;
  void sort(uint64_t* sorted_keys, int32_t* sorted_values, const uint64_t* keys, const int32_t* values, int32_t count,
            int bits) override;
  void sum_before(int64_t* sums, const int64_t* terms, int32_t count) override;
  void convolve(ConvolutionPass pass, const Convolution& shape, DType dtype, void* result, const void* first,
                const void* second) override;

 private:
  std::byte* allocate_pinned(size_t size) override;
  void copy_from_pinned(void* to, const void* pinned, size_t size) override;
  void copy_to_pinned(void* pinned, const void* from, size_t size) override;
  void mark(int chunk) override;
  void wait_for(int chunk) override;
  void wait() override;

  int index_;
  cudaStream_t stream_ = nullptr;
  cudaMemPool_t pool_ = nullptr;
  std::array<cudaEvent_t, kChunks> marks_{};
  cublasHandle_t blas_ = nullptr;  // These two are made on first use.
  Convolver* convolver_ = nullptr;
};

}  // namespace oarlock::cuda
