// Convolution as matrix products. A tile of output pixels is unfolded at a time, so the unfolded input never leaves the
// cache, and a tile runs on through the batch, so small images fill the product's vectors too.
#include "framework/convolution_parts.h"
#include "framework/product_parts.h"

namespace oarlock {
namespace convolution {
namespace {

using product::blocks;

// Some output pixels of one group.
template <class T>
class Tile {
 public:
  Tile(const Convolution& shape, int64_t group, int64_t first_pixel, int64_t pixels)
      : shape_(shape), group_(group), first_pixel_(first_pixel), pixels_(pixels) {}

  void forward(T* output, const T* input, const T* filter, const Finish<T>& finish) {
    workshop_.cpu.matmul(sums_, Matrix<T>{filter + filter_offset(), filters_, depth_}, unfolded(input));
    for_each_output_run(
        [&](int64_t at, T* sums, int64_t count, int64_t index) { finish_run(output, at, sums, count, index, finish); });
  }

  void add_to_input_grad(T* input_grad, const T* output_grad, const T* filter) {
    const Matrix<T> grad = gathered(output_grad);
    const Matrix<T> weights{filter + filter_offset(), filters_, depth_};
    workshop_.cpu.matmul(block_, flipped(by_window_ ? grad : weights), by_window_ ? weights : grad);
    unfolding_.fold_and_add(input_grad + input_offset(), block_);
  }

  // Writes the gradient of this group's filters.
  void find_filter_grad(T* filter_grad, const T* output_grad, const T* input) {
    workshop_.cpu.matmul(filter_grad, gathered(output_grad), flipped(unfolded(input)));
  }

 private:
  static Matrix<T> flipped(const Matrix<T>& x) { return {x.data, x.rows, x.columns, !x.transposed}; }
  int64_t filter_offset() const { return group_ * filters_ * depth_; }
  int64_t input_offset() const { return group_ * (shape_.channels / shape_.groups) * shape_.input_pixels(); }

  // [depth, pixels].
  Matrix<T> unfolded(const T* input) {
    if (unfolding_.is_padded()) std::fill_n(block_, depth_ * pixels_, T{0});
    unfolding_.unfold(block_, input + input_offset());
    return by_window_ ? Matrix<T>{block_, pixels_, depth_, true} : Matrix<T>{block_, depth_, pixels_};
  }

  // [filters, pixels].
  Matrix<T> gathered(const T* output) {
    for_each_output_run([&](int64_t at, T* sums, int64_t count, int64_t) { Cpu::copy_row(sums, output + at, count); });
    return {sums_, filters_, pixels_};
  }

  // Calls body(place in the output, place in the sums, length, filter).
  template <class Body>
  void for_each_output_run(const Body& body) {
    const int64_t plane = shape_.output_pixels();
    for (int64_t done = 0; done < pixels_;) {
      const int64_t image = (first_pixel_ + done) / plane;
      const int64_t pixel = (first_pixel_ + done) % plane;
      const int64_t count = std::min(plane - pixel, pixels_ - done);
      for (int64_t i = 0; i < filters_; ++i) {
        const int64_t filter = group_ * filters_ + i;
        body((image * shape_.filters + filter) * plane + pixel, sums_ + i * pixels_ + done, count, filter);
      }
      done += count;
    }
  }

  const Convolution& shape_;
  int64_t group_;
  int64_t first_pixel_;
  int64_t pixels_;
  int64_t filters_ = shape_.filters / shape_.groups;
  int64_t depth_ = shape_.depth();
  // A filter as wide as its input, as over word vectors, has long runs only this way.
  bool by_window_ = shape_.columns.taps > shape_.columns.output;
  Workshop& workshop_ = Workshop::of_this_thread();
  Unfolding unfolding_{shape_, first_pixel_, pixels_, by_window_, workshop_.runs};
  T* block_ = room<T>(workshop_.block, depth_* pixels_);
  T* sums_ = room<T>(workshop_.sums, filters_* pixels_);
};

// As many as keep a tile in the second-level cache, but enough to pay for reading the filters.
int64_t tile_pixels(const Convolution& shape) {
  constexpr int64_t kPanel = 48;
  constexpr int64_t kCachedElements = 48 << 10;
  const int64_t fitting = kCachedElements / (shape.depth() + shape.filters / shape.groups);
  return std::clamp<int64_t>(fitting / kPanel, 5, 21) * kPanel;
}

int64_t cost_of(const Convolution& shape, int64_t pixels) {
  return pixels * (shape.depth() + shape.filters / shape.groups);
}

}  // namespace
}  // namespace convolution

template <class T>
void convolve_and_finish(Cpu& cpu, const Convolution& shape, T* output, const T* input, const T* filter,
                         const Finish<T>& finish) {
  using namespace convolution;
  if (is_depthwise(shape)) return convolve_depthwise(cpu, shape, output, input, filter, finish);
  const int64_t pixels = shape.batch * shape.output_pixels();
  const int64_t size = tile_pixels(shape);
  const auto one_tile = [&](int64_t task) {
    const int64_t first = task / shape.groups * size;
    Tile<T>(shape, task % shape.groups, first, std::min(size, pixels - first)).forward(output, input, filter, finish);
  };
  cpu.map(blocks(pixels, size) * shape.groups, one_tile, cost_of(shape, size));
}

template <class T>
void convolve(Cpu& cpu, const Convolution& shape, T* output, const T* input, const T* filter) {
  convolve_and_finish(cpu, shape, output, input, filter, Finish<T>{});
}

// Windows overlap, so a task takes whole images.
template <class T>
void convolve_backward_input(Cpu& cpu, const Convolution& shape, T* input_grad, const T* output_grad, const T* filter) {
  using namespace convolution;
  const int64_t size = tile_pixels(shape);
  const int64_t images = std::max<int64_t>(1, size / shape.output_pixels());
  const int64_t group_size = shape.channels / shape.groups * shape.input_pixels();
  const auto some_images = [&](int64_t task) {
    const int64_t group = task % shape.groups;
    const int64_t first = task / shape.groups * images;
    const int64_t last = std::min(shape.batch, first + images);
    for (int64_t image = first; image < last; ++image) {
      std::fill_n(input_grad + (image * shape.groups + group) * group_size, group_size, T{0});
    }
    const int64_t end = last * shape.output_pixels();
    for (int64_t pixel = first * shape.output_pixels(); pixel < end; pixel += size) {
      Tile<T>(shape, group, pixel, std::min(size, end - pixel)).add_to_input_grad(input_grad, output_grad, filter);
    }
  };
  cpu.map(blocks(shape.batch, images) * shape.groups, some_images, cost_of(shape, images * shape.output_pixels()));
}

// A few tasks for each group sum their own tiles, and their sums are added in order.
template <class T>
void convolve_backward_filter(Cpu& cpu, const Convolution& shape, T* filter_grad, const T* output_grad,
                              const T* input) {
  using namespace convolution;
  constexpr int64_t kMostTasks = 8;
  const int64_t pixels = shape.batch * shape.output_pixels();
  const int64_t size = tile_pixels(shape);
  const int64_t tiles = blocks(pixels, size);
  const int64_t parts = std::min(blocks(tiles, 2), blocks(kMostTasks, shape.groups));
  const int64_t weights = shape.filters * shape.depth();
  const int64_t group_weights = weights / shape.groups;
  T* partial = room<T>(Workshop::of_this_thread().partial_filters, 2 * parts * weights);
  const auto one_part = [&](int64_t task) {
    const int64_t part = task / shape.groups;
    T* total = partial + task * group_weights;
    T* term = total + parts * weights;
    for (int64_t tile = part; tile < tiles; tile += parts) {
      Tile<T>(shape, task % shape.groups, tile * size, std::min(size, pixels - tile * size))
          .find_filter_grad(tile == part ? total : term, output_grad, input);
      if (tile != part) Cpu::add_row(total, term, group_weights);
    }
  };
  cpu.map(parts * shape.groups, one_part, cost_of(shape, pixels));
  cpu.sum_columns(filter_grad, 1, parts, weights,
                  [=](int64_t, int64_t part, int64_t i) { return partial[part * weights + i]; });
}

template void convolve_and_finish(Cpu&, const Convolution&, float*, const float*, const float*, const Finish<float>&);
template void convolve_and_finish(Cpu&, const Convolution&, double*, const double*, const double*,
                                  const Finish<double>&);
template void convolve(Cpu&, const Convolution&, float*, const float*, const float*);
template void convolve(Cpu&, const Convolution&, double*, const double*, const double*);
template void convolve_backward_input(Cpu&, const Convolution&, float*, const float*, const float*);
template void convolve_backward_input(Cpu&, const Convolution&, double*, const double*, const double*);
template void convolve_backward_filter(Cpu&, const Convolution&, float*, const float*, const float*);
template void convolve_backward_filter(Cpu&, const Convolution&, double*, const double*, const double*);

}  // namespace oarlock
