// Maps of how two sequences match, step by step, without padding. The maps of a batch lie in one column, and each is a
// sequence of it: [channels, steps of the first, steps of the second], flattened.
#include <algorithm>

#include "framework/convolution.h"
#include "operators/gradient_rules.h"
#include "operators/sequences.h"

namespace oarlock {
namespace {

constexpr int64_t kMostSize = int64_t{1} << 20;  // Of a number of channels, a kernel, a stride or a k.

void require_size(int64_t size, std::string_view name) {
  require(size > 0 && size < kMostSize, "{} must be positive and below 2^20, but is {}", name, size);
}

void require_pairs(const Meta& first, const Meta& second, std::string_view slots) {
  for (const Meta* each : {&first, &second}) require_sequences(*each, slots);
  require(compatible(first.sequences(), second.sequences()), "{} must hold equally many sequences", slots);
}

class Maps {
 public:
  Maps(const Meta& first, const Meta& second, int64_t channels, int64_t row_stride = 1, int64_t column_stride = 1)
      : rows(Spans::of(first)), columns(Spans::of(second)), offsets{0} {
    for (int64_t i = 0; i < count(); ++i) {
      rows.lengths[i] = (rows.lengths[i] + row_stride - 1) / row_stride;
      columns.lengths[i] = (columns.lengths[i] + column_stride - 1) / column_stride;
      offsets.push_back(offsets.back() + Shape{channels, rows.lengths[i], columns.lengths[i]}.count());
    }
  }
  int64_t count() const { return rows.count(); }
  bool is_empty(int64_t i) const { return offsets[i] == offsets[i + 1]; }
  Meta column(DType dtype) const { return with_sequences({dtype, {0, 1}}, offsets); }

  Spans rows;
  Spans columns;
  Offsets offsets;
};

// Checks that X holds maps of the sizes that ROW and COLUMN give. False while a graph is built.
bool check_maps(const Meta& x, const Meta& rows, const Meta& columns, int64_t channels) {
  require_size(channels, "the number of channels");
  require_pairs(rows, columns, "ROW and COLUMN");
  if (!rows.lod || !columns.lod) return false;
  const Maps maps(rows, columns, channels);
  require(x.count() == maps.offsets.back() && (!x.lod || x.lod->back() == maps.offsets),
          "each sequence of X must be {} channels of ROW's steps by COLUMN's", channels);
  return true;
}

// out[b, a, j] = in[a, b, j]
template <class Device, class T>
void swap_leading_axes(Device& device, T* out, const T* in, int64_t a, int64_t b, int64_t width) {
  device.map_2d(a * b, width,
                [=] HOST_DEVICE(int64_t i, int64_t j) { out[(i % b * a + i / b) * width + j] = in[i * width + j]; });
}

// Channel t of a map is X W[:, t, :] Y'. Tmp is X W.
struct MatchMatrix {
  static constexpr auto schema = "match_matrix_tensor(X: T, Y: T, W: T, dim_t: int = 1) -> Out, Tmp";
  static std::array<Meta, 2> infer(const Meta& x, const Meta& y, const Meta& weight, int64_t channels) {
    require_size(channels, "dim_t");
    require_pairs(x, y, "X and Y");
    require(x.rank() == 2 && y.rank() == 2 && compatible(weight.shape, {x.dim(1), channels, y.dim(1)}),
            "X and Y must be matrices, and W [width of X, dim_t, width of Y]");
    const Meta products{x.dtype, {Shape{x.dim(0), channels, y.dim(1)}.count(), 1}};
    return {x.lod && y.lod ? Maps(x, y, channels).column(x.dtype) : with_open_sequences(products), products};
  }
  static void grad(Gradient& g) {
    const std::vector<Gradient::Operand> inputs = {g.value("X"),   g.value("Y"), g.value("W"),
                                                   g.value("Tmp"), g.of("Out"),  if_reached(g, "Tmp")};
    set_each(g, {"X", "Y", "W"}, g.op_outputs("match_matrix_tensor_backward", inputs, g.attributes()));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<T> y, In<T> weight, int64_t channels, Out<T> out,
                  Out<T> products) {
    const Maps maps(x.meta(), y.meta(), channels);
    const int64_t n = y.columns();
    device.matmul(products.data(), Matrix<T>{x.data(), x.rows(), x.columns()},
                  {weight.data(), x.columns(), channels * n});
    T* by_step = workspace<T>(context.scratch[0], channels * maps.rows.longest() * maps.columns.longest());
    for (int64_t i = 0; i < maps.count(); ++i) {
      const int64_t height = maps.rows.lengths[i];
      const int64_t width = maps.columns.lengths[i];
      device.matmul(by_step, Matrix<T>{products.data() + maps.rows.firsts[i] * channels * n, height * channels, n},
                    {y.data() + maps.columns.firsts[i] * n, width, n, true});
      swap_leading_axes(device, out.data() + maps.offsets[i], by_step, height, channels, width);
    }
  }
};
OARLOCK_REGISTER_OP(MatchMatrix, float, double);

struct MatchMatrixBackward {
  static constexpr auto schema =
      "match_matrix_tensor_backward(X: T, Y: T, W: T, Tmp: T, Grad: T, TmpGrad: T?, dim_t: int) -> XGrad, YGrad, WGrad";
  static std::array<Meta, 3> infer(const Meta& x, const Meta& y, const Meta& weight, const Meta& products,
                                   const Meta& grad, const Meta* arriving, int64_t channels) {
    const std::array<Meta, 2> results = MatchMatrix::infer(x, y, weight, channels);
    require_gradient(grad, results[0].shape);
    require_gradient(products, results[1].shape);
    if (arriving != nullptr) require_gradient(*arriving, results[1].shape);
    return {x, y, weight};
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<T> y, In<T> weight, In<T> products, In<T> grad,
                  In<T> arriving, int64_t channels, Out<T> x_grad, Out<T> y_grad, Out<T> weight_grad) {
    const Maps maps(x.meta(), y.meta(), channels);
    const int64_t n = y.columns();
    T* by_step = workspace<T>(context.scratch[0], channels * maps.rows.longest() * maps.columns.longest());
    T* of_products = workspace<T>(context.scratch[1], products.size());
    for (int64_t i = 0; i < maps.count(); ++i) {
      const int64_t height = maps.rows.lengths[i] * channels;
      const int64_t width = maps.columns.lengths[i];
      const int64_t in_x = maps.rows.firsts[i] * channels * n;
      const int64_t in_y = maps.columns.firsts[i] * n;
      swap_leading_axes(device, by_step, grad.data() + maps.offsets[i], channels, maps.rows.lengths[i], width);
      device.matmul(of_products + in_x, Matrix<T>{by_step, height, width}, {y.data() + in_y, width, n});
      device.matmul(y_grad.data() + in_y, Matrix<T>{by_step, height, width, true}, {products.data() + in_x, height, n});
    }
    if (arriving) device.map(products.size(), [=] HOST_DEVICE(int64_t i) { of_products[i] += arriving[i]; });
    const Matrix<T> all{of_products, x.rows(), channels * n};
    device.matmul(x_grad.data(), all, {weight.data(), x.columns(), channels * n, true});
    device.matmul(weight_grad.data(), Matrix<T>{x.data(), x.rows(), x.columns(), true}, all);
  }
};
OARLOCK_REGISTER_OP(MatchMatrixBackward, float, double);

// The maps before and after a convolution whose windows are centred on every stride-th place.
class MapConvolution {
 public:
  MapConvolution(const Meta& rows, const Meta& columns, const Convolution& window)
      : before(rows, columns, window.channels),
        after(rows, columns, window.filters, window.rows.stride, window.columns.stride),
        window_(window) {}

  static Convolution window(int64_t channels, int64_t filters, int64_t height, int64_t width, int64_t row_stride,
                            int64_t column_stride) {
    for (const int64_t size : {channels, filters, height, width, row_stride, column_stride}) {
      require_size(size, "each number of channels, kernel size and stride");
    }
    return {1,
            channels,
            filters,
            1,
            {.taps = height, .stride = row_stride, .padding = height / 2},
            {.taps = width, .stride = column_stride, .padding = width / 2}};
  }
  Convolution of(int64_t i) const {
    Convolution shape = window_;
    shape.rows.input = before.rows.lengths[i];
    shape.rows.output = after.rows.lengths[i];
    shape.columns.input = before.columns.lengths[i];
    shape.columns.output = after.columns.lengths[i];
    return shape;
  }

  Maps before;
  Maps after;

 private:
  Convolution window_;
};

#define OARLOCK_WINDOW_ATTRIBUTES                                                                         \
  "InputChannel: int = 1, OutputChannel: int = 1, KernelH: int = 1, KernelW: int = 1, StrideH: int = 1, " \
  "StrideW: int = 1"

// Only Paddle's gradient op reads Col, so it is left empty.
struct VarConv {
  static constexpr auto schema =
      "var_conv_2d(X: T, ROW: any, COLUMN: any, W: T, " OARLOCK_WINDOW_ATTRIBUTES ") -> Out, Col";
  static std::array<Meta, 2> infer(const Meta& x, const Meta& rows, const Meta& columns, const Meta& filter,
                                   int64_t channels, int64_t filters, int64_t height, int64_t width, int64_t row_stride,
                                   int64_t column_stride) {
    const Convolution window = MapConvolution::window(channels, filters, height, width, row_stride, column_stride);
    require(compatible(filter.shape, {filters, window.depth()}), "W must be [{}, {}]", filters, window.depth());
    const bool known = check_maps(x, rows, columns, channels);
    return {known ? MapConvolution(rows, columns, window).after.column(x.dtype) : Meta{x.dtype, {kUnknown, 1}, 1},
            Meta{x.dtype, {0}}};
  }
  static void grad(Gradient& g) {
    const std::vector<Gradient::Operand> inputs = {g.value("X"), g.value("ROW"), g.value("COLUMN"), g.value("W"),
                                                   g.of("Out")};
    set_each(g, {"X", "W"}, g.op_outputs("var_conv_2d_backward", inputs, g.attributes()));
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, const Variable& rows, const Variable& columns, In<T> filter,
                  int64_t channels, int64_t filters, int64_t height, int64_t width, int64_t row_stride,
                  int64_t column_stride, Out<T> out) {
    const MapConvolution all(rows.meta(), columns.meta(),
                             MapConvolution::window(channels, filters, height, width, row_stride, column_stride));
    for (int64_t i = 0; i < all.before.count(); ++i) {
      if (all.before.is_empty(i)) continue;
      convolve(device, all.of(i), out.data() + all.after.offsets[i], x.data() + all.before.offsets[i], filter.data());
    }
  }
};
OARLOCK_REGISTER_OP(VarConv, float, double);

struct VarConvBackward {
  static constexpr auto schema =
      "var_conv_2d_backward(X: T, ROW: any, COLUMN: any, W: T, Grad: T, " OARLOCK_WINDOW_ATTRIBUTES ") -> XGrad, WGrad";
  static std::array<Meta, 2> infer(const Meta& x, const Meta& rows, const Meta& columns, const Meta& filter,
                                   const Meta& grad, int64_t channels, int64_t filters, int64_t height, int64_t width,
                                   int64_t row_stride, int64_t column_stride) {
    require_gradient(
        grad,
        VarConv::infer(x, rows, columns, filter, channels, filters, height, width, row_stride, column_stride)[0].shape);
    return {x, filter};
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, const Variable& rows, const Variable& columns,
                  In<T> filter, In<T> grad, int64_t channels, int64_t filters, int64_t height, int64_t width,
                  int64_t row_stride, int64_t column_stride, Out<T> x_grad, Out<T> filter_grad) {
    const MapConvolution all(rows.meta(), columns.meta(),
                             MapConvolution::window(channels, filters, height, width, row_stride, column_stride));
    T* part = workspace<T>(context.scratch[0], filter.size());
    device.fill(filter_grad.data(), filter.size(), T{0});
    for (int64_t i = 0; i < all.before.count(); ++i) {
      if (all.before.is_empty(i)) continue;
      const T* arriving = grad.data() + all.after.offsets[i];
      convolve_backward_input(device, all.of(i), x_grad.data() + all.before.offsets[i], arriving, filter.data());
      convolve_backward_filter(device, all.of(i), part, arriving, x.data() + all.before.offsets[i]);
      device.map(filter.size(), [=] HOST_DEVICE(int64_t k) { filter_grad[k] += part[k]; });
    }
  }
};
OARLOCK_REGISTER_OP(VarConvBackward, float, double);

// The line of a map for each step of ROW and each channel, in that order.
Spans lines_of(const Maps& maps, int64_t channels) {
  Spans lines;
  for (int64_t i = 0; i < maps.count(); ++i) {
    const int64_t height = maps.rows.lengths[i];
    for (int64_t line = 0; line < height * channels; ++line) {
      lines.firsts.push_back(maps.offsets[i] + (line % channels * height + line / channels) * maps.columns.lengths[i]);
      lines.lengths.push_back(maps.columns.lengths[i]);
    }
  }
  return lines;
}

// For each line and each k, the sum of its k largest values, divided by k. `pos` holds their places, or -1.
struct TopKAverage {
  static constexpr auto schema =
      "sequence_topk_avg_pooling(X: T, ROW: any, COLUMN: any, topks: ints, channel_num: int) -> Out, pos";
  static std::array<Meta, 2> infer(const Meta& x, const Meta& rows, const Meta& columns, const Ints& ks,
                                   int64_t channels) {
    require(!ks.empty() && std::ranges::is_sorted(ks), "topks must hold numbers that never fall");
    for (const int64_t k : ks) require_size(k, "each k");
    check_maps(x, rows, columns, channels);
    return {rows.with_shape({rows.dim(0), channels * std::ssize(ks)}).with_dtype(x.dtype),
            Meta{DType::kInt32, {Shape{rows.dim(0), channels, ks.back()}.count()}}};
  }
  static void grad(Gradient& g) {
    const std::vector<Gradient::Operand> inputs = {g.value("X"), g.value("ROW"), g.value("COLUMN"), g.value("pos"),
                                                   g.of("Out")};
    g.set("X", g.op("sequence_topk_avg_pooling_backward", inputs, g.attributes()));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, const Variable& rows, const Variable& columns,
                  const Ints& ks, int64_t channels, Out<T> out, Out<int32_t> places) {
    const Spans spans = lines_of(Maps(rows.meta(), columns.meta(), channels), channels);
    Ints memory;
    const SpansView lines = spans_to_device(device, context.scratch[0], spans, memory);
    const int64_t* sizes = to_device(device, context.scratch[1], ks);
    const int64_t count = std::ssize(ks);
    const int64_t most = ks.back();
    device.fill(places.data(), places.size(), int32_t{-1});
    device.map(
        spans.count(),
        [=] HOST_DEVICE(int64_t i) {
          const T* line = x.data() + lines.firsts[i];
          int32_t* best = places.data() + i * most;
          for (int64_t j = 0; j < lines.lengths[i]; ++j) {
            int64_t at = j < most ? j : most;
            for (; at > 0 && line[j] > line[best[at - 1]]; --at) {
              if (at < most) best[at] = best[at - 1];
            }
            if (at < most) best[at] = static_cast<int32_t>(j);
          }
          T sum = 0;
          for (int64_t which = 0, k = 0; which < count; ++which) {
            for (; k < sizes[which] && best[k] >= 0; ++k) sum += line[best[k]];
            out[i * count + which] = sum / static_cast<T>(sizes[which]);
          }
        },
        spans.longest());
  }
};
OARLOCK_REGISTER_OP(TopKAverage, float, double);

struct TopKAverageBackward {
  static constexpr auto schema =
      "sequence_topk_avg_pooling_backward(X: T, ROW: any, COLUMN: any, Places: int32, Grad: T, topks: ints, "
      "channel_num: int) -> Out";
  static Meta infer(const Meta& x, const Meta& rows, const Meta& columns, const Meta& places, const Meta& grad,
                    const Ints& ks, int64_t channels) {
    const std::array<Meta, 2> results = TopKAverage::infer(x, rows, columns, ks, channels);
    require_gradient(grad, results[0].shape);
    require_gradient(places, results[1].shape);
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> /*x*/, const Variable& rows, const Variable& columns,
                  In<int32_t> places, In<T> grad, const Ints& ks, int64_t channels, Out<T> out) {
    const Spans spans = lines_of(Maps(rows.meta(), columns.meta(), channels), channels);
    Ints memory;
    const SpansView lines = spans_to_device(device, context.scratch[0], spans, memory);
    const int64_t* sizes = to_device(device, context.scratch[1], ks);
    const int64_t count = std::ssize(ks);
    const int64_t most = ks.back();
    device.fill(out.data(), out.size(), T{0});
    device.map(
        spans.count(),
        [=] HOST_DEVICE(int64_t i) {
          for (int64_t which = 0; which < count; ++which) {
            for (int64_t k = 0; k < sizes[which]; ++k) {
              const int64_t place = places[i * most + k];
              if (place < 0 || place >= lines.lengths[i]) break;
              out[lines.firsts[i] + place] += grad[i * count + which] / static_cast<T>(sizes[which]);
            }
          }
        },
        count * most);
  }
};
OARLOCK_REGISTER_OP(TopKAverageBackward, float, double);

}  // namespace
}  // namespace oarlock
