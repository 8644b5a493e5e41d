// A stand-in for a GPU, which refuses what a real one would get wrong, or get right only by luck:
//
// - Its memory faults when host code touches it, and fresh memory is poisoned.
// - Work runs as late as it may: when the host waits for it.
// - A kernel's threads run in shuffled order. Each of their accesses is checked: for host memory, for the bounds of
//   allocations, for alignment, and for races.
//
// It stands in for framework/cuda/ alone. All that lies above Stream is what runs on a real GPU.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <string>

#include "tests/stand_in/launch.h"
#include "tests/stand_in/memory.h"

namespace oarlock::stand_in {

class StandInStream final : public Stream {
 public:
  std::byte* allocate(size_t size) override;
  void release(std::byte* block, size_t size) noexcept override;
  void confirm() override;
  void queue(const Kernel& kernel, int64_t count, const void* body);

  // These are in libraries.cc.
  void multiply(const Gemm& product) override;
  void sort(uint64_t* sorted_keys, int32_t* sorted_values, const uint64_t* keys, const int32_t* values, int32_t count,
            int bits) override;
  void sum_before(int64_t* sums, const int64_t* terms, int32_t count) override;
  void convolve(ConvolutionPass pass, const Convolution& shape, DType dtype, void* result, const void* first,
                const void* second) override;

  std::byte* allocate_pinned(size_t size) override;
  void copy_from_pinned(void* to, const void* pinned, size_t size) override;
  void copy_to_pinned(void* pinned, const void* from, size_t size) override;
  void mark(int chunk) override;
  void wait_for(int chunk) override;
  void wait() override;

 private:
  void run_until(size_t end);
  void require_live(const void* address, size_t size) const;

  Memory memory_;
  std::deque<std::function<void()>> queue_;
  size_t done_ = 0;  // How much has left the queue.
  std::array<size_t, kChunks> marks_{};
};

// What tests may read, through the library's `stand_in_counts`.
struct Counts {
  int64_t kernels = 0;
  int64_t waits = 0;
  int64_t bytes_up = 0;
  int64_t bytes_down = 0;
};

}  // namespace oarlock::stand_in
