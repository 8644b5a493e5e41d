// What the CPU's ways of convolving share. Each cuts the output into tiles by its shape alone, and gives a tile to one
// thread, so bits do not depend on the number of threads.
#pragma once

#include <vector>

#include "framework/cpu.h"
#include "framework/fused_convolution.h"

namespace oarlock::convolution {

// A stretch of one channel of the input, and where it lies when unfolded.
struct Run {
  int64_t in_block;
  int64_t in_image;
  int64_t length;
};

// One thread's memory. All convolutions share it, so it stays in the cache.
struct Workshop {
  Cpu cpu{1};
  Tensor block;
  Tensor sums;
  Tensor partial_filters;
  std::vector<Run> runs;

  static Workshop& of_this_thread();
};

template <class T>
T* room(Tensor& tensor, int64_t count) {
  tensor.reset(dtype_of<T>(), {count});
  return tensor.mutable_data<T>();
}

// Copies between the input and a block that holds the windows of some output pixels side by side ("im2col"). Pixels
// are counted through the whole batch. The block is [depth, pixels], or [pixels, depth] if `by_window`.
class Unfolding {
 public:
  Unfolding(const Convolution& shape, int64_t first_pixel, int64_t pixels, bool by_window, std::vector<Run>& memory);

  // Whether windows meet padding. `unfold` leaves those places of the block as they are.
  bool is_padded() const { return covered_ < pixels_ * shape_.taps(); }
  // `input` points at a group's first channel in the batch's first image.
  template <class T>
  void unfold(T* block, const T* input) const;
  template <class T>
  void fold_and_add(T* input, const T* block) const;

 private:
  void list_by_tap(int64_t first_pixel);
  void list_by_window(int64_t first_pixel);
  void add(int64_t in_block, int64_t in_row, int64_t column, int64_t length);
  template <class Move>
  void for_each_run(const Move& move) const;

  const Convolution& shape_;
  int64_t pixels_;
  int64_t step_;          // Between a run's elements in the image.
  int64_t channel_step_;  // Between channels in the block.
  int64_t covered_ = 0;
  std::vector<Run>& runs_;
};

// Finishes `count` sums of one filter into output[at], output[at + 1] and so on.
template <class T>
void finish_run(T* output, int64_t at, const T* sums, int64_t count, int64_t filter, const Finish<T>& finish);

// Each channel has one small filter of its own.
bool is_depthwise(const Convolution& shape);
template <class T>
void convolve_depthwise(Cpu& cpu, const Convolution& shape, T* output, const T* input, const T* filter,
                        const Finish<T>& finish);

}  // namespace oarlock::convolution
