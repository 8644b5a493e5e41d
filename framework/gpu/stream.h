// One GPU: its memory, and one queue of work. This is all that a back end implements, besides `launch`; the primitives
// of gpu.h are written over it. Nothing here waits for the work unless it says so.
#pragma once

#include <array>
#include <cstdint>

#include "framework/convolution.h"
#include "framework/gpu_memory.h"
#include "framework/meta.h"

namespace oarlock {

// What the first check to fail found. It lies in the GPU's memory.
struct Failure {
  int64_t check = 0;  // Counted from 1.
  int64_t position = 0;
  alignas(8) std::byte value[8] = {};
};

// Several products at once: how many, and the distance in elements from each one's matrices to the next one's. Operands
// may be shared, with a distance of 0.
struct ProductBatch {
  int64_t count = 1;
  int64_t a_step = 0;
  int64_t b_step = 0;
  int64_t out_step = 0;
};

// c[m, n] = alpha * op(a)[m, k] * op(b)[k, n] + beta * c, as BLAS has it: column-major. No size is 0.
struct Gemm {
  DType dtype;
  bool transpose_a;
  bool transpose_b;
  int64_t m, n, k;
  double alpha;
  const void* a;
  int64_t lda;
  const void* b;
  int64_t ldb;
  double beta;
  void* c;
  int64_t ldc;
  ProductBatch batch;
};

// The operands are those of the function of the same name in convolution.h, in its order.
enum class ConvolutionPass { kForward, kBackwardInput, kBackwardFilter };

// The numbers of elements in the result and the two operands.
inline std::array<int64_t, 3> operand_counts(ConvolutionPass pass, const Convolution& shape) {
  const int64_t input = shape.batch * shape.channels * shape.input_pixels();
  const int64_t output = shape.batch * shape.filters * shape.output_pixels();
  const int64_t filter = shape.filters * shape.depth();
  if (pass == ConvolutionPass::kForward) return {output, input, filter};
  if (pass == ConvolutionPass::kBackwardInput) return {input, output, filter};
  return {filter, output, input};
}

// Call its own methods only while holding `turn`.
class Stream : public GpuMemory {
 public:
  // Only a back end defines this one. It comes first, so that the class's vtable lies there too.
  void copy(void* to, const void* from, size_t size) final;
  void upload(void* to, const void* from, size_t size) final;
  void download(void* to, const void* from, size_t size) final;

  // Throws if something has gone wrong that shows without waiting.
  virtual void confirm() = 0;

  virtual void multiply(const Gemm& product) = 0;
  // A stable sort by the keys' lowest `bits`. `count` is positive, and no two arrays overlap.
  virtual void sort(uint64_t* sorted_keys, int32_t* sorted_values, const uint64_t* keys, const int32_t* values,
                    int32_t count, int bits) = 0;
  // sums[i] is the sum of the terms before i. `count` is positive.
  virtual void sum_before(int64_t* sums, const int64_t* terms, int32_t count) = 0;
  // The batch is not empty, each array is aligned to 16 bytes and has fewer than 2^31 elements, and the output has the
  // size that follows from as much padding after the image as before it.
  virtual void convolve(ConvolutionPass pass, const Convolution& shape, DType dtype, void* result, const void* first,
                        const void* second) = 0;

  // That of the runner whose turn it is, or null. Once it holds a failure, kernels that were launched with it do
  // nothing. The four above do run, so they may write garbage, but they take no index from memory.
  const Failure* guard = nullptr;

 protected:
  // Copies go through a ring of pinned chunks, so the host fills one while the GPU still reads the others.
  static constexpr int kChunks = 8;
  static constexpr size_t kChunkSize = size_t{4} << 20;

  virtual std::byte* allocate_pinned(size_t size) = 0;  // For good.
  virtual void copy_from_pinned(void* to, const void* pinned, size_t size) = 0;
  virtual void copy_to_pinned(void* pinned, const void* from, size_t size) = 0;
  virtual void mark(int chunk) = 0;
  virtual void wait_for(int chunk) = 0;  // For the work before its last mark, if it has one.
  virtual void wait() = 0;               // For all work.

 private:
  std::byte* stage(size_t size);

  std::byte* ring_ = nullptr;
  int chunk_ = 0;
  size_t used_ = 0;  // Of that chunk.
};

// Queues body(i) for each i below `count`, which is positive. The body is copied as bytes. Each back end defines this
// in a header that its build includes before every source.
template <class Body>
void launch(Stream& stream, int64_t count, const Body& body);

// Uninitialised memory for the work that is queued while this lives.
template <class T>
class Temporary {
 public:
  Temporary(GpuMemory& memory, int64_t count)
      : memory_(memory), size_(static_cast<size_t>(count) * sizeof(T)), block_(memory.allocate(size_)) {}
  ~Temporary() {
    if (!memory_.turn.is_inherited()) memory_.release(block_, size_);
  }
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;

  T* data() const { return reinterpret_cast<T*>(block_); }

 private:
  GpuMemory& memory_;
  size_t size_;
  std::byte* block_;
};

}  // namespace oarlock
