// Ops over images that have no weights: padding, and functions of neighbouring channels.
#include <cmath>

#include "framework/op.h"
#include "operators/gradient_rules.h"
#include "operators/shape_rules.h"
#include "operators/windows.h"

namespace oarlock {
namespace {

// Images as [outer, channels, inner], whichever way they are laid out.
struct ChannelAxis {
  int64_t channels;
  int64_t inner;

  ChannelAxis(const Meta& x, int axis) : channels(x.dim(axis)), inner(x.shape.count(axis + 1, 4)) {}
  HOST_DEVICE int64_t of(int64_t element) const { return element / inner % channels; }
};

int channel_axis(const Meta& x, const std::string& format) {
  require_images(x, format == "NHWC" ? "NCHW" : format);
  return format == "NHWC" ? 3 : 1;
}

// One axis of a padded image.
struct Margins {
  int64_t before;
  int64_t size;
  int64_t after;
  bool constant;
  bool reflect;  // Or else the edge is repeated.

  HOST_DEVICE int64_t total() const { return size == kUnknown ? kUnknown : before + size + after; }
  // Where a padded position takes its value from: -1 for the constant.
  HOST_DEVICE int64_t source(int64_t padded) const {
    const int64_t at = padded - before;
    if (at >= 0 && at < size) return at;
    if (constant) return -1;
    if (reflect) return at < 0 ? -at : 2 * (size - 1) - at;
    return at < 0 ? 0 : size - 1;
  }
  // The padded positions whose source may be `at`: its own, and the margins.
  HOST_DEVICE int64_t candidates() const { return constant ? 1 : 1 + before + after; }
  HOST_DEVICE int64_t candidate(int64_t at, int64_t i) const {
    return i == 0 ? before + at : i <= before ? i - 1 : size + i - 1;
  }
};

struct Padding {
  int first_axis;
  int64_t inner;
  Margins rows;
  Margins columns;

  Padding(const Meta& x, const Ints& paddings, const std::string& mode, const std::string& format)
      : first_axis(channel_axis(x, format) == 1 ? 2 : 1), inner(x.shape.count(first_axis + 2, 4)), rows(), columns() {
    require(mode == "constant" || mode == "reflect" || mode == "edge",
            "mode must be 'constant', 'reflect' or 'edge', not '{}'", mode);
    require(paddings.size() == 4, "paddings must hold 4 numbers, not {}", paddings.size());
    for (int i = 0; i < 4; ++i) {
      const int64_t size = x.dim(first_axis + i / 2);
      const int64_t most = mode == "reflect" && size != kUnknown ? size - 1 : INT32_MAX;
      require(paddings[i] >= 0 && paddings[i] <= most, "a padding must be from 0 to {}, not {}", most, paddings[i]);
    }
    rows = {paddings[0], x.dim(first_axis), paddings[1], mode == "constant", mode == "reflect"};
    columns = {paddings[2], x.dim(first_axis + 1), paddings[3], rows.constant, rows.reflect};
  }
  Shape result(const Meta& x) const {
    return with_size(with_size(x.shape, first_axis, rows.total()), first_axis + 1, columns.total());
  }
};

struct Pad2d {
  static constexpr auto schema =
      "pad2d(X: T, paddings: ints = [0, 0, 0, 0], mode: string = \"constant\", pad_value: float = 0, "
      "data_format: string = \"NCHW\") -> Out";
  static constexpr auto layer = "(input, ..., name)";
  static Meta infer(const Meta& x, const Ints& paddings, const std::string& mode, float /*value*/,
                    const std::string& format) {
    return x.with_shape(Padding(x, paddings, mode, format).result(x));
  }
  static void grad(Gradient& g) { g.set("X", g.op("pad2d_backward", {g.value("X"), g.of("Out")}, g.attributes())); }
  template <class Device, class T>
  static void run(Device& device, In<T> x, const Ints& paddings, const std::string& mode, float value,
                  const std::string& format, Out<T> out) {
    const Padding p(x.meta(), paddings, mode, format);
    const int64_t width = p.columns.total() * p.inner;
    device.map_2d(out.size() / width, width, [=] HOST_DEVICE(int64_t line, int64_t j) {
      const int64_t row = p.rows.source(line % p.rows.total());
      const int64_t column = p.columns.source(j / p.inner);
      const int64_t pixel = (line / p.rows.total() * p.rows.size + row) * p.columns.size + column;
      out[line * width + j] = row < 0 || column < 0 ? value : x[pixel * p.inner + j % p.inner];
    });
  }
};
OARLOCK_REGISTER_OP(Pad2d, float, double);

struct Pad2dBackward {
  static constexpr auto schema =
      "pad2d_backward(X: T, Grad: T, paddings: ints, mode: string, data_format: string) -> Out";
  static Meta infer(const Meta& x, const Meta& grad, const Ints& paddings, const std::string& mode,
                    const std::string& format) {
    require_gradient(grad, Padding(x, paddings, mode, format).result(x));
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> grad, const Ints& paddings, const std::string& mode,
                  const std::string& format, Out<T> out) {
    const Padding p(x.meta(), paddings, mode, format);
    const int64_t width = p.columns.size * p.inner;
    device.map_2d(out.size() / width, width, [=] HOST_DEVICE(int64_t line, int64_t j) {
      T sum = 0;
      for (int64_t down = 0; down < p.rows.candidates(); ++down) {
        const int64_t row = p.rows.candidate(line % p.rows.size, down);
        if (p.rows.source(row) != line % p.rows.size) continue;
        for (int64_t across = 0; across < p.columns.candidates(); ++across) {
          const int64_t column = p.columns.candidate(j / p.inner, across);
          const int64_t pixel = (line / p.rows.size * p.rows.total() + row) * p.columns.total() + column;
          if (p.columns.source(column) == j / p.inner) sum += grad[pixel * p.inner + j % p.inner];
        }
      }
      out[line * width + j] = sum;
    });
  }
};
OARLOCK_REGISTER_OP(Pad2dBackward, float, double);

// The largest of each run of `groups` channels.
struct Maxout {
  static constexpr auto schema = "maxout(X: T, groups: int, axis: int = 1) -> Out";
  static constexpr auto layer = "(x, groups, name, axis)";
  static Meta infer(const Meta& x, int64_t groups, int64_t axis) {
    require_images(x);
    require(axis == 1 || axis == 3 || axis == -1, "axis must be 1, 3 or -1, not {}", axis);
    const int64_t channels = x.dim(axis);
    require(groups > 0 && (channels == kUnknown || channels % groups == 0), "{} groups do not divide {} channels",
            groups, channels);
    return x.with_shape(with_size(x.shape, axis, channels == kUnknown ? kUnknown : channels / groups));
  }
  static void grad(Gradient& g) { g.set("X", g.op("maxout_backward", {g.value("X"), g.of("Out")}, g.attributes())); }

  // Where in `x` a result comes from: the first of equals, or a NaN.
  template <class T>
  HOST_DEVICE static int64_t winner(const T* x, int64_t result, int64_t groups, int64_t inner) {
    const int64_t first = result / inner * groups * inner + result % inner;
    int64_t best = first;
    for (int64_t at = first + inner; at < first + groups * inner; at += inner) {
      if (x[at] > x[best] || std::isnan(x[at])) best = at;
    }
    return best;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, int64_t groups, int64_t axis, Out<T> out) {
    const int64_t inner = x.shape().count(x.shape().axis(axis) + 1, 4);
    device.map(out.size(), [=] HOST_DEVICE(int64_t i) { out[i] = x[winner(x.data(), i, groups, inner)]; });
  }
};
OARLOCK_REGISTER_OP(Maxout, float, double);

struct MaxoutBackward {
  static constexpr auto schema = "maxout_backward(X: T, Grad: T, groups: int, axis: int) -> Out";
  static Meta infer(const Meta& x, const Meta& grad, int64_t groups, int64_t axis) {
    require_gradient(grad, Maxout::infer(x, groups, axis).shape);
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> grad, int64_t groups, int64_t axis, Out<T> out) {
    const int64_t inner = x.shape().count(x.shape().axis(axis) + 1, 4);
    device.fill(out.data(), out.size(), T{0});
    device.map(grad.size(), [=] HOST_DEVICE(int64_t i) { out[Maxout::winner(x.data(), i, groups, inner)] = grad[i]; });
  }
};
OARLOCK_REGISTER_OP(MaxoutBackward, float, double);

// Local response normalisation: x / base^beta, where base is k + alpha * the sum of squares of the n nearest channels.
struct Lrn {
  static constexpr auto schema =
      "lrn(X: T, data_format: string = \"NCHW\", n: int = 5, k: float = 2, alpha: float = 1e-4, beta: float = 0.75) -> "
      "MidOut, Out";
  static constexpr auto layer = "(input, n, k=1.0, alpha, beta, name, data_format) -> Out";
  static std::array<Meta, 2> infer(const Meta& x, const std::string& format, int64_t n) {
    channel_axis(x, format);
    require(n > 0 && n % 2 == 1, "n must be positive and odd, not {}", n);
    return {x, x};
  }
  static void grad(Gradient& g) {
    refuse_gradients(g, {"MidOut"});
    g.set("X", g.op("lrn_backward", {g.value("X"), g.value("MidOut"), g.of("Out")}, g.attributes()));
  }

  // The first and the last element among the n nearest channels.
  HOST_DEVICE static int64_t first_near(ChannelAxis axis, int64_t i, int64_t n) {
    return i - (axis.of(i) < n / 2 ? axis.of(i) : n / 2) * axis.inner;
  }
  HOST_DEVICE static int64_t last_near(ChannelAxis axis, int64_t i, int64_t n) {
    const int64_t later = axis.channels - 1 - axis.of(i);
    return i + (later < n / 2 ? later : n / 2) * axis.inner;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, const std::string& format, int64_t n, float k, float alpha, float beta,
                  Out<T> base, Out<T> out) {
    const ChannelAxis axis(x.meta(), channel_axis(x.meta(), format));
    device.map(x.size(), [=] HOST_DEVICE(int64_t i) {
      T squares = 0;
      for (int64_t j = first_near(axis, i, n); j <= last_near(axis, i, n); j += axis.inner) squares += x[j] * x[j];
      base[i] = k + alpha * squares;
      out[i] = x[i] * std::pow(base[i], static_cast<T>(-beta));
    });
  }
};
OARLOCK_REGISTER_OP(Lrn, float, double);

struct LrnBackward {
  static constexpr auto schema =
      "lrn_backward(X: T, Base: T, Grad: T, data_format: string, n: int, alpha: float, beta: float) -> Out";
  static Meta infer(const Meta& x, const Meta& base, const Meta& grad, const std::string& format, int64_t n) {
    require_gradient(grad, x.shape);
    require_gradient(grad, base.shape);
    return Lrn::infer(x, format, n)[0];
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> base, In<T> grad, const std::string& format, int64_t n, float alpha,
                  float beta, Out<T> out) {
    const ChannelAxis axis(x.meta(), channel_axis(x.meta(), format));
    const T power = -beta;
    device.map(x.size(), [=] HOST_DEVICE(int64_t i) {
      T through_bases = 0;
      for (int64_t j = Lrn::first_near(axis, i, n); j <= Lrn::last_near(axis, i, n); j += axis.inner) {
        through_bases += grad[j] * x[j] * std::pow(base[j], power - 1);
      }
      out[i] = grad[i] * std::pow(base[i], power) + 2 * power * alpha * x[i] * through_bases;
    });
  }
};
OARLOCK_REGISTER_OP(LrnBackward, float, double);

}  // namespace
}  // namespace oarlock
