// A GPU's vector math, matrix product and convolution.
#include <cmath>
#include <optional>

#include "framework/gpu/gpu.h"

namespace oarlock {
namespace {

template <class T>
HOST_DEVICE T evaluate(Function function, T x) {
  if (function == Function::kExp) return std::exp(x);
  if (function == Function::kLog) return std::log(x);
  if (function == Function::kTanh) return std::tanh(x);
  return 1 / (1 + std::exp(-x));
}

// Whether as much padding after the image as before it gives these windows.
bool is_even(const Slide& slide) {
  const int64_t unused = slide.padding - slide.padding_after();
  return slide.padding >= 0 && unused >= 0 && unused < slide.stride;
}

// The same convolution, of an image that holds its own padding.
Convolution without_padding(Convolution shape) {
  for (Slide* slide : {&shape.rows, &shape.columns}) {
    slide->input += slide->padding + slide->padding_after();
    slide->padding = 0;
  }
  return shape;
}

// Pixel (y, x) of `to` is pixel (y - down, x - right) of `from`, or zero if there is none.
template <class T>
void shift(Gpu& gpu, T* to, const Convolution& target, const T* from, const Convolution& source, int64_t down,
           int64_t right) {
  const int64_t width = target.columns.input;
  gpu.map_2d(target.batch * target.channels, target.input_pixels(), [=] HOST_DEVICE(int64_t plane, int64_t pixel) {
    const int64_t y = pixel / width - down;
    const int64_t x = pixel % width - right;
    const bool inside = source.rows.contains(y) && source.columns.contains(x);
    to[plane * target.input_pixels() + pixel] =
        inside ? from[plane * source.input_pixels() + y * source.columns.input + x] : T{0};
  });
}

// An array in the middle of a tensor goes through a copy, since cuDNN picks its algorithm without seeing addresses.
template <class T>
void run_aligned(Gpu& gpu, ConvolutionPass pass, const Convolution& shape, T* result, const T* first, const T* second) {
  const std::array<int64_t, 3> counts = operand_counts(pass, shape);
  std::array<const T*, 3> arrays{result, first, second};
  std::array<std::optional<Temporary<T>>, 3> copies;
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (reinterpret_cast<uintptr_t>(arrays[i]) % 16 == 0) continue;
    T* copy = copies[i].emplace(gpu.stream(), counts[i]).data();
    if (i > 0) gpu.copy(copy, arrays[i], counts[i]);
    arrays[i] = copy;
  }
  gpu.stream().convolve(pass, shape, dtype_of<T>(), const_cast<T*>(arrays[0]), arrays[1], arrays[2]);
  gpu.copy(result, arrays[0], counts[0]);
}

template <class T>
void run_pass(Gpu& gpu, ConvolutionPass pass, const Convolution& shape, T* result, const T* first, const T* second) {
  if (shape.batch == 0) return;
  const bool even = is_even(shape.rows) && is_even(shape.columns);
  const Convolution plain = even ? shape : without_padding(shape);
  const int64_t largest = std::ranges::max(operand_counts(pass, plain));
  require(largest < int64_t{1} << 31, "a convolution on a GPU takes fewer than 2^31 elements, not {}", largest);
  const auto run = [&](T* out, const T* a, const T* b) { run_aligned(gpu, pass, plain, out, a, b); };
  if (even) return run(result, first, second);

  const Temporary<T> padded(gpu.stream(), plain.batch * plain.channels * plain.input_pixels());
  if (pass == ConvolutionPass::kBackwardInput) {
    run(padded.data(), first, second);
    return shift<T>(gpu, result, shape, padded.data(), plain, -shape.rows.padding, -shape.columns.padding);
  }
  const T*& image = pass == ConvolutionPass::kForward ? first : second;
  shift(gpu, padded.data(), plain, image, shape, shape.rows.padding, shape.columns.padding);
  image = padded.data();
  run(result, first, second);
}

}  // namespace

template <class T>
void Gpu::apply(Function function, T* out, const T* in, int64_t count) {
  map(count, [=] HOST_DEVICE(int64_t i) { out[i] = evaluate(function, in[i]); });
}

template <class T>
void Gpu::matmul(T* out, const Matrix<T>& a, const Matrix<T>& b, T alpha, T beta, const ProductBatch& batch) {
  const int64_t m = a.transposed ? a.columns : a.rows;
  const int64_t k = a.transposed ? a.rows : a.columns;
  const int64_t n = b.transposed ? b.rows : b.columns;
  require(k == (b.transposed ? b.columns : b.rows), "the inner sizes of a matrix product differ");
  if (m == 0 || n == 0 || batch.count == 0) return;
  if (k == 0) {
    const int64_t step = batch.out_step;
    return map_2d(batch.count, m * n, [=] HOST_DEVICE(int64_t i, int64_t j) {
      out[i * step + j] = beta == 0 ? 0 : beta * out[i * step + j];
    });
  }
  // Read by columns, each matrix is its own transpose, and out' = b' * a'.
  stream_.multiply({dtype_of<T>(),
                    b.transposed,
                    a.transposed,
                    n,
                    m,
                    k,
                    alpha,
                    b.data,
                    b.columns,
                    a.data,
                    a.columns,
                    beta,
                    out,
                    n,
                    {batch.count, batch.b_step, batch.a_step, batch.out_step}});
}

template <class T>
void convolve(Gpu& gpu, const Convolution& shape, T* output, const T* input, const T* filter) {
  run_pass(gpu, ConvolutionPass::kForward, shape, output, input, filter);
}

template <class T>
void convolve_backward_input(Gpu& gpu, const Convolution& shape, T* input_grad, const T* output_grad, const T* filter) {
  run_pass(gpu, ConvolutionPass::kBackwardInput, shape, input_grad, output_grad, filter);
}

template <class T>
void convolve_backward_filter(Gpu& gpu, const Convolution& shape, T* filter_grad, const T* output_grad,
                              const T* input) {
  if (shape.batch == 0) gpu.fill(filter_grad, shape.filters * shape.depth(), T{0});
  run_pass(gpu, ConvolutionPass::kBackwardFilter, shape, filter_grad, output_grad, input);
}

#define OARLOCK_MATH_PRIMITIVES(T)                                                              \
  template void Gpu::apply(Function, T*, const T*, int64_t);                                    \
  template void Gpu::matmul(T*, const Matrix<T>&, const Matrix<T>&, T, T, const ProductBatch&); \
  template void convolve(Gpu&, const Convolution&, T*, const T*, const T*);                     \
  template void convolve_backward_input(Gpu&, const Convolution&, T*, const T*, const T*);      \
  template void convolve_backward_filter(Gpu&, const Convolution&, T*, const T*, const T*)
OARLOCK_MATH_PRIMITIVES(float);
OARLOCK_MATH_PRIMITIVES(double);

}  // namespace oarlock
