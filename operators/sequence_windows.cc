// Ops that slide a window along each sequence, or over an image to make one.
#include <algorithm>

#include "operators/gradient_rules.h"
#include "operators/sequences.h"

namespace oarlock {
namespace {

constexpr int64_t kMostReach = int64_t{1} << 24;  // Of a window, a stride or a padding. No sum of them overflows.

// For each row, the `size` rows from `start` steps after it on: kNoRow where its sequence has none.
Ints windows(const Spans& spans, int64_t start, int64_t size) {
  Ints rows;
  for (int64_t i = 0; i < spans.count(); ++i) {
    for (int64_t step = 0; step < spans.lengths[i]; ++step) {
      for (int64_t at = step + start; at < step + start + size; ++at) {
        rows.push_back(at >= 0 && at < spans.lengths[i] ? spans.firsts[i] + at : kNoRow);
      }
    }
  }
  return rows;
}

// The rows of each window, side by side, times the filter.
struct SequenceConv {
  static constexpr auto schema =
      "sequence_conv(X: T, Filter: T, contextLength: int, contextStart: int = 0, contextStride: int = 1) -> Out";
  static Meta infer(const Meta& x, const Meta& filter, int64_t size, int64_t start, int64_t stride) {
    require_sequences(x, "X");
    require(x.rank() == 2 && filter.rank() == 2 && x.dim(1) != 0, "X and Filter must be matrices, with columns");
    require(stride == 1, "the stride must be 1, as in Fluid, but is {}", stride);
    require(size > 0 && size < kMostReach && start > -kMostReach && start < kMostReach,
            "there is no window of {} steps from step {}", size, start);
    require(compatible(Shape{size, x.dim(1)}.count(), filter.dim(0)), "Filter must have {} x {} rows", size, x.dim(1));
    return x.with_shape({x.dim(0), filter.dim(1)});
  }
  static void grad(Gradient& g) {
    const Names gradients =
        g.op_outputs("sequence_conv_backward", {g.value("X"), g.value("Filter"), g.of("Out")}, g.attributes());
    set_each(g, {"X", "Filter"}, gradients);
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<T> filter, int64_t size, int64_t start,
                  int64_t /*stride*/, Out<T> out) {
    T* wide = workspace<T>(context.scratch[1], x.rows() * filter.rows());
    take_rows(device, context.scratch[0], wide, x.data(), x.rows(), x.columns(),
              windows(Spans::of(x.meta()), start, size));
    device.matmul(out.data(), Matrix<T>{wide, x.rows(), filter.rows()},
                  {filter.data(), filter.rows(), filter.columns()});
  }
};
OARLOCK_REGISTER_OP(SequenceConv, float, double);

struct SequenceConvBackward {
  static constexpr auto schema =
      "sequence_conv_backward(X: T, Filter: T, Grad: T, contextLength: int, contextStart: int) -> XGrad, FilterGrad";
  static std::array<Meta, 2> infer(const Meta& x, const Meta& filter, const Meta& grad, int64_t size, int64_t start) {
    require_gradient(grad, SequenceConv::infer(x, filter, size, start, 1).shape);
    return {x, filter};
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<T> filter, In<T> grad, int64_t size, int64_t start,
                  Out<T> x_grad, Out<T> filter_grad) {
    const Spans spans = Spans::of(x.meta());
    const Matrix<T> arriving{grad.data(), grad.rows(), grad.columns()};
    T* wide = workspace<T>(context.scratch[1], x.rows() * filter.rows());
    take_rows(device, context.scratch[0], wide, x.data(), x.rows(), x.columns(), windows(spans, start, size));
    device.matmul(filter_grad.data(), Matrix<T>{wide, x.rows(), filter.rows(), true}, arriving);
    device.matmul(wide, arriving, {filter.data(), filter.rows(), filter.columns(), true});

    // The rows whose windows hold a row are a window too. The first of them holds it last.
    const Ints mirrored = windows(spans, 1 - size - start, size);
    const int64_t* readers = to_device(device, context.scratch[2], mirrored);
    const int64_t width = x.columns();
    device.sum_columns(x_grad.data(), x.rows(), size, width, [=] HOST_DEVICE(int64_t row, int64_t k, int64_t j) {
      const int64_t reader = readers[row * size + k];
      return reader == kNoRow ? T{0} : wide[(reader * size + size - 1 - k) * width + j];
    });
  }
};
OARLOCK_REGISTER_OP(SequenceConvBackward, float, double);

// Each column looks ahead with weights of its own. X holds sequences, or is [sequences, steps, width].
struct RowConv {
  static constexpr auto schema = "row_conv(X: T, Filter: T) -> Out";
  static Meta infer(const Meta& x, const Meta& filter) {
    require(x.rank() == 2 || x.rank() == 3, "X must be a matrix of sequences, or [sequences, steps, width]");
    if (x.rank() == 2) require_sequences(x, "X");
    require(filter.rank() == 2 && filter.count() != 0 && compatible(filter.dim(1), x.dim(-1)),
            "Filter must be [steps, {}], and not empty", x.dim(-1));
    return x;
  }
  static void grad(Gradient& g) {
    set_each(g, {"X", "Filter"}, g.op_outputs("row_conv_backward", {g.value("X"), g.value("Filter"), g.of("Out")}));
  }
  static Spans spans(const Meta& x) {
    return x.rank() == 2 ? Spans::of(x) : Spans::padded(Ints(x.dim(0), x.dim(1)), x.dim(1));
  }
  // Looks back instead if `mirrored`, with the weights in reverse order.
  template <class Device, class T>
  static void convolve(Device& device, Variable& spare, const Spans& spans, In<T> x, In<T> filter, bool mirrored,
                       Out<T> out) {
    const int64_t size = filter.rows();
    const int64_t width = filter.columns();
    const Ints all = windows(spans, mirrored ? 1 - size : 0, size);
    const int64_t* rows = to_device(device, spare, all);
    device.sum_columns(out.data(), x.size() / width, size, width, [=] HOST_DEVICE(int64_t i, int64_t k, int64_t j) {
      const int64_t row = rows[i * size + k];
      return row == kNoRow ? T{0} : x[row * width + j] * filter(mirrored ? size - 1 - k : k, j);
    });
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<T> filter, Out<T> out) {
    convolve(device, context.scratch[0], spans(x.meta()), x, filter, false, out);
  }
};
OARLOCK_REGISTER_OP(RowConv, float, double);

struct RowConvBackward {
  static constexpr auto schema = "row_conv_backward(X: T, Filter: T, Grad: T) -> XGrad, FilterGrad";
  static std::array<Meta, 2> infer(const Meta& x, const Meta& filter, const Meta& grad) {
    require_gradient(grad, RowConv::infer(x, filter).shape);
    return {x, filter};
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<T> filter, In<T> grad, Out<T> x_grad,
                  Out<T> filter_grad) {
    const Spans spans = RowConv::spans(x.meta());
    RowConv::convolve(device, context.scratch[0], spans, grad, filter, true, x_grad);
    const int64_t size = filter.rows();
    const int64_t width = filter.columns();
    const Ints all = windows(spans, 0, size);
    const int64_t* rows = to_device(device, context.scratch[1], all);
    device.sum_columns(filter_grad.data(), size, x.size() / width, width,
                       [=] HOST_DEVICE(int64_t k, int64_t i, int64_t j) {
                         const int64_t row = rows[i * size + k];
                         return row == kNoRow ? T{0} : x[row * width + j] * grad[i * width + j];
                       });
  }
};
OARLOCK_REGISTER_OP(RowConvBackward, float, double);

// The n-gram that starts at each id.
struct SequenceEnumerate {
  static constexpr auto schema = "sequence_enumerate(X: T, win_size: int, pad_value: int = 0) -> Out";
  static Meta infer(const Meta& x, int64_t size) {
    require_sequences(x, "X");
    require(compatible(x.shape.count(1, x.rank()), 1), "X must hold one id in each row");
    require(size > 0 && size < kMostReach, "there is no window of {} steps", size);
    return x.with_shape({x.dim(0), size});
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, int64_t size, int64_t padding, Out<T> out) {
    const Ints all = windows(Spans::of(x.meta()), 0, size);
    const int64_t* rows = to_device(device, context.scratch[0], all);
    device.map(out.size(),
               [=] HOST_DEVICE(int64_t i) { out[i] = rows[i] == kNoRow ? static_cast<T>(padding) : x[rows[i]]; });
  }
};
OARLOCK_REGISTER_OP(SequenceEnumerate, int32_t, int64_t);

// How patches lie along one axis of an image.
struct Patches {
  int64_t extent;
  int64_t size;
  int64_t stride;
  int64_t before;
  int64_t count;

  Patches(const Meta& x, int axis, const Ints& sizes, const Ints& strides, const Ints& paddings)
      : extent(x.dim(2 + axis)), size(sizes[axis]), stride(strides[axis]), before(paddings[axis]), count(kUnknown) {
    const int64_t after = paddings[2 + axis];
    require(size > 0 && stride > 0 && before >= 0 && after >= 0 && std::max({size, stride, before, after}) < kMostReach,
            "kernels and strides must be positive, paddings not negative, and all below 2^24");
    if (extent == kUnknown) return;
    require(size <= before + extent + after, "a patch of {} does not fit a padded side of {}", size,
            before + extent + after);
    count = (before + extent + after - size) / stride + 1;
  }
  // Where element k of a patch lies in the image, or -1.
  HOST_DEVICE int64_t pixel(int64_t patch, int64_t k) const {
    const int64_t at = patch * stride + k - before;
    return at >= 0 && at < extent ? at : -1;
  }
  // The patch whose element k is that pixel, or -1.
  HOST_DEVICE int64_t patch(int64_t pixel, int64_t k) const {
    const int64_t start = pixel + before - k;
    return start >= 0 && start % stride == 0 && start / stride < count ? start / stride : -1;
  }
};

// Each image becomes the sequence of its patches, line by line. Paddings are up, left, down and right.
struct ImageToSequence {
  static constexpr auto schema =
      "im2sequence(X: T, kernels: ints, strides: ints = [1, 1], paddings: ints = [0, 0, 0, 0]) -> Out";
  static Meta infer(const Meta& x, const Ints& sizes, const Ints& strides, const Ints& paddings) {
    require(x.rank() == 4, "X must be [images, channels, height, width]");
    require(sizes.size() == 2 && strides.size() == 2 && paddings.size() == 4,
            "kernels and strides must hold two numbers, and paddings four");
    const Patches down(x, 0, sizes, strides, paddings);
    const Patches across(x, 1, sizes, strides, paddings);
    // The kernel adds the offsets, which a graph that is being built must not have.
    return {x.dtype,
            {Shape{x.dim(0), down.count, across.count}.count(), Shape{x.dim(1), down.size, across.size}.count()},
            1};
  }
  static void grad(Gradient& g) {
    g.set("X", g.op("im2sequence_backward", {g.value("X"), g.of("Out")}, g.attributes()));
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, const Ints& sizes, const Ints& strides, const Ints& paddings,
                  Variable& result) {
    const Patches down(x.meta(), 0, sizes, strides, paddings);
    const Patches across(x.meta(), 1, sizes, strides, paddings);
    Offsets offsets(x.rows() + 1);
    for (int64_t i = 0; i <= x.rows(); ++i) offsets[i] = i * down.count * across.count;
    result.tensor().reset(with_sequences(result.meta(), std::move(offsets)));
    const Out<T> out(result.tensor());
    device.map_2d(out.rows(), out.columns(), [=] HOST_DEVICE(int64_t i, int64_t j) {
      const int64_t line = down.pixel(i / across.count % down.count, j / across.size % down.size);
      const int64_t column = across.pixel(i % across.count, j % across.size);
      const int64_t channel = j / across.size / down.size;
      out(i, j) = line < 0 || column < 0
                      ? 0
                      : x(i / across.count / down.count, (channel * down.extent + line) * across.extent + column);
    });
  }
};
OARLOCK_REGISTER_OP(ImageToSequence, float, double);

struct ImageToSequenceBackward {
  static constexpr auto schema =
      "im2sequence_backward(X: T, Grad: T, kernels: ints, strides: ints, paddings: ints) -> Out";
  static Meta infer(const Meta& x, const Meta& grad, const Ints& sizes, const Ints& strides, const Ints& paddings) {
    require_gradient(grad, ImageToSequence::infer(x, sizes, strides, paddings).shape);
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> grad, const Ints& sizes, const Ints& strides, const Ints& paddings,
                  Out<T> out) {
    const Patches down(x.meta(), 0, sizes, strides, paddings);
    const Patches across(x.meta(), 1, sizes, strides, paddings);
    const int64_t channels = x.dim(1);
    const int64_t area = down.size * across.size;
    device.sum_rows(out.data(), out.size(), area, [=] HOST_DEVICE(int64_t i, int64_t k) {
      const int64_t line = down.patch(i / across.extent % down.extent, k / across.size);
      const int64_t column = across.patch(i % across.extent, k % across.size);
      const int64_t plane = i / across.extent / down.extent;
      return line < 0 || column < 0
                 ? T{0}
                 : grad((plane / channels * down.count + line) * across.count + column, plane % channels * area + k);
    });
  }
};
OARLOCK_REGISTER_OP(ImageToSequenceBackward, float, double);

}  // namespace
}  // namespace oarlock
