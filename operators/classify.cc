// Softmax, and the losses of a choice among classes.
#include <cmath>

#include "operators/gradient_rules.h"
#include "operators/layout.h"
#include "operators/shape_rules.h"

namespace oarlock {
namespace {

// Fluid's floor on a logit below its line's largest. It keeps each probability above 0, so a loss has a gradient.
constexpr float kLowestLogit = -64;

// Leaves each line's largest logit in `peaks`, and the sum of its shifted exponentials in `totals`.
template <class Device, class T>
void softmax(Device& device, const Lines& lines, In<T> x, Out<T> out, T* peaks, T* totals) {
  device.reduce(
      peaks, lines.count(), lines.extent, -std::numeric_limits<T>::infinity(),
      [=] HOST_DEVICE(int64_t i, int64_t j) { return x[lines.at(i, j)]; },
      [] HOST_DEVICE(T a, T b) { return a < b ? b : a; });
  device.map_2d(lines.count(), lines.extent, [=] HOST_DEVICE(int64_t i, int64_t j) {
    const T shifted = x[lines.at(i, j)] - peaks[i];
    out[lines.at(i, j)] = shifted < kLowestLogit ? kLowestLogit : shifted;
  });
  device.apply(Function::kExp, out.data(), out.data(), out.size());
  device.sum_rows(totals, lines.count(), lines.extent,
                  [=] HOST_DEVICE(int64_t i, int64_t j) { return out[lines.at(i, j)]; });
  device.map_2d(lines.count(), lines.extent,
                [=] HOST_DEVICE(int64_t i, int64_t j) { out[lines.at(i, j)] /= totals[i]; });
}

struct Softmax {
  static constexpr auto schema = "softmax(X: T, axis: int = -1) -> Out";
  static Meta infer(const Meta& x, int64_t axis) {
    x.shape.axis(axis);
    return x;
  }
  static void grad(Gradient& g) {
    g.set("X", g.op("softmax_backward", {g.value("Out"), g.of("Out")}, {{"axis", g.attribute("axis")}}));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, int64_t axis, Out<T> out) {
    const Lines lines = Lines::along(x.shape(), axis);
    T* peaks = workspace<T>(context.scratch[0], 2 * lines.count());
    softmax(device, lines, x, out, peaks, peaks + lines.count());
  }
};
OARLOCK_REGISTER_OP(Softmax, float, double);

struct SoftmaxBackward {
  static constexpr auto schema = "softmax_backward(Softmax: T, Grad: T, axis: int) -> Out";
  static Meta infer(const Meta& y, const Meta& grad) {
    require_gradient(grad, y.shape);
    return y;
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> y, In<T> grad, int64_t axis, Out<T> out) {
    const Lines lines = Lines::along(y.shape(), axis);
    T* dots = workspace<T>(context.scratch[0], lines.count());
    device.sum_rows(dots, lines.count(), lines.extent,
                    [=] HOST_DEVICE(int64_t i, int64_t j) { return y[lines.at(i, j)] * grad[lines.at(i, j)]; });
    device.map_2d(lines.count(), lines.extent, [=] HOST_DEVICE(int64_t i, int64_t j) {
      const int64_t at = lines.at(i, j);
      out[at] = y[at] * (grad[at] - dots[i]);
    });
  }
};
OARLOCK_REGISTER_OP(SoftmaxBackward, float, double);

// One loss for each line. A hard label is a class; a soft one is a weight for each class.
Meta loss_of(const Meta& x, const Meta& label, bool soft, int64_t axis) {
  require_dense(label, "Label");
  const Shape shape = with_size(x.shape, axis, 1);
  if (soft) {
    require(label.dtype == x.dtype && compatible(label.shape, x.shape), "soft labels must be {}", x.without_lod());
    return x.with_shape(shape);
  }
  const bool bare = x.shape.axis(axis) == x.rank() - 1 && compatible(label.shape, shape.slice(0, x.rank() - 1));
  require(label.dtype == DType::kInt64 && (bare || compatible(label.shape, shape)), "the labels must be int64{}",
          shape);
  return x.with_shape(bare ? at_least_one_axis(x.shape.slice(0, x.rank() - 1)) : shape);
}

template <class Device>
In<int64_t> classes(Device& device, const Variable& label, int64_t count, int64_t ignored) {
  const In<int64_t> labels(label.tensor());
  require_indices(device, labels.span(), count, "label", &ignored);
  return labels;
}

// Fluid's stand-in for the logarithm of 0.
template <class T>
HOST_DEVICE T bounded_log(T probability) {
  return probability == 0 ? static_cast<T>(-1e20) : std::log(probability);
}

struct CrossEntropy {
  static constexpr auto schema =
      "cross_entropy(X: T, Label: any, soft_label: bool = false, ignore_index: int = -100) -> Y";
  static Meta infer(const Meta& x, const Meta& label, bool soft) { return loss_of(x, label, soft, -1); }
  static void grad(Gradient& g) {
    g.set("X", g.op("cross_entropy_backward", {g.value("X"), g.value("Label"), g.of("Y")}, g.attributes()));
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, const Variable& label, bool soft, int64_t ignored, Out<T> out) {
    const int64_t n = x.dim(-1);
    if (soft) {
      const In<T> weights(label.tensor());
      device.sum_rows(out.data(), out.size(), n, [=] HOST_DEVICE(int64_t i, int64_t j) {
        return -weights[i * n + j] * bounded_log(x[i * n + j]);
      });
      return;
    }
    const In<int64_t> labels = classes(device, label, n, ignored);
    device.map(out.size(),
               [=] HOST_DEVICE(int64_t i) { out[i] = labels[i] == ignored ? 0 : -bounded_log(x[i * n + labels[i]]); });
  }
};
OARLOCK_REGISTER_OP(CrossEntropy, float, double);

struct CrossEntropyBackward {
  static constexpr auto schema =
      "cross_entropy_backward(X: T, Label: any, Grad: T, soft_label: bool = false, ignore_index: int) -> Out";
  static Meta infer(const Meta& x, const Meta& label, const Meta& grad, bool soft) {
    require_gradient(grad, loss_of(x, label, soft, -1).shape);
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, const Variable& label, In<T> grad, bool soft, int64_t ignored, Out<T> out) {
    const int64_t n = x.dim(-1);
    if (soft) {
      const In<T> weights(label.tensor());
      device.map_2d(grad.size(), n, [=] HOST_DEVICE(int64_t i, int64_t j) {
        out[i * n + j] = weights[i * n + j] == 0 ? 0 : -grad[i] * weights[i * n + j] / x[i * n + j];
      });
      return;
    }
    const In<int64_t> labels(label.tensor());
    device.map_2d(grad.size(), n, [=] HOST_DEVICE(int64_t i, int64_t j) {
      out[i * n + j] = j == labels[i] && j != ignored ? -grad[i] / x[i * n + j] : 0;
    });
  }
};
OARLOCK_REGISTER_OP(CrossEntropyBackward, float, double);

// What Paddle writes for hard labels. It keeps the matched probabilities, and here XShape ends in the 0.
struct CrossEntropy2 {
  static constexpr auto schema = "cross_entropy2(X: T, Label: int64, ignore_index: int = -100) -> Y, MatchX, XShape";
  static std::array<Meta, 3> infer(const Meta& x, const Meta& label) {
    const Meta loss = loss_of(x, label, false, -1);
    return {loss, loss, Meta{x.dtype, joined(x.shape, {0})}};
  }
  static void grad(Gradient& g) {
    refuse_gradients(g, {"MatchX"});
    CrossEntropy::grad(g);
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, const Variable& label, int64_t ignored, Out<T> out, Out<T> matched) {
    CrossEntropy::run<Device, T>(device, x, label, false, ignored, out);
    const In<int64_t> labels(label.tensor());
    const int64_t n = x.dim(-1);
    device.map(out.size(),
               [=] HOST_DEVICE(int64_t i) { matched[i] = labels[i] == ignored ? 0 : x[i * n + labels[i]]; });
  }
};
OARLOCK_REGISTER_OP(CrossEntropy2, float, double);

// Its gradient in Paddle's training programs, which breaks the rule for naming gradient ops.
struct CrossEntropyGrad2 {
  static constexpr auto schema =
      "cross_entropy_grad2(MatchX: T, XShape: any, Label: int64, Y@GRAD: T, ignore_index: int = -100) -> X@GRAD";
  static Meta infer(const Meta& matched, const Meta& carrier, const Meta& label, const Meta& grad) {
    require_dense(carrier, "XShape");
    const Meta x = matched.with_shape(carrier.shape.slice(0, carrier.rank() - 1));
    require_gradient(grad, loss_of(x, label, false, -1).shape);
    require_gradient(grad, matched.shape);
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> matched, const Variable& /*carrier*/, In<int64_t> labels, In<T> grad,
                  int64_t ignored, Out<T> out) {
    const int64_t n = out.dim(-1);
    device.map_2d(grad.size(), n, [=] HOST_DEVICE(int64_t i, int64_t j) {
      out[i * n + j] = j == labels[i] && j != ignored ? -grad[i] / matched[i] : 0;
    });
  }
};
OARLOCK_REGISTER_OP(CrossEntropyGrad2, float, double);

struct SoftmaxWithCrossEntropy {
  static constexpr auto schema =
      "softmax_with_cross_entropy(Logits: T, Label: any, soft_label: bool = false, ignore_index: int = -100, "
      "axis: int = -1) -> Softmax, Loss";
  static std::array<Meta, 2> infer(const Meta& x, const Meta& label, bool soft, int64_t /*ignored*/, int64_t axis) {
    return {x, loss_of(x, label, soft, axis)};
  }
  static void grad(Gradient& g) {
    const std::string y = g.value("Softmax");
    std::string total =
        g.op("softmax_with_cross_entropy_backward", {y, g.value("Label"), g.of("Loss")}, g.attributes());
    if (g.reaches("Softmax")) {
      const std::string through = g.op("softmax_backward", {y, g.of("Softmax")}, {{"axis", g.attribute("axis")}});
      total = g.op("elementwise_add", {total, through});
    }
    g.set("Logits", total);
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, const Variable& label, bool soft, int64_t ignored,
                  int64_t axis, Out<T> y, Out<T> loss) {
    const Lines lines = Lines::along(x.shape(), axis);
    T* peaks = workspace<T>(context.scratch[0], 2 * lines.count());
    T* totals = peaks + lines.count();
    softmax(device, lines, x, y, peaks, totals);
    device.apply(Function::kLog, totals, totals, lines.count());
    const auto surprise = [=] HOST_DEVICE(int64_t i, int64_t j) { return totals[i] - (x[lines.at(i, j)] - peaks[i]); };
    if (soft) {
      const In<T> weights(label.tensor());
      device.sum_rows(loss.data(), lines.count(), lines.extent, [=] HOST_DEVICE(int64_t i, int64_t j) {
        return weights[lines.at(i, j)] == 0 ? 0 : weights[lines.at(i, j)] * surprise(i, j);
      });
      return;
    }
    const In<int64_t> labels = classes(device, label, lines.extent, ignored);
    device.map(lines.count(),
               [=] HOST_DEVICE(int64_t i) { loss[i] = labels[i] == ignored ? 0 : surprise(i, labels[i]); });
  }
};
OARLOCK_REGISTER_OP(SoftmaxWithCrossEntropy, float, double);

struct SoftmaxWithCrossEntropyBackward {
  static constexpr auto schema =
      "softmax_with_cross_entropy_backward(Softmax: T, Label: any, Grad: T, soft_label: bool, ignore_index: int, "
      "axis: int) -> Out";
  static Meta infer(const Meta& y, const Meta& label, const Meta& grad, bool soft, int64_t /*ignored*/, int64_t axis) {
    require_gradient(grad, loss_of(y, label, soft, axis).shape);
    return y;
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> y, const Variable& label, In<T> grad, bool soft,
                  int64_t ignored, int64_t axis, Out<T> out) {
    const Lines lines = Lines::along(y.shape(), axis);
    if (soft) {
      const In<T> weights(label.tensor());
      T* masses = workspace<T>(context.scratch[0], lines.count());
      device.sum_rows(masses, lines.count(), lines.extent,
                      [=] HOST_DEVICE(int64_t i, int64_t j) { return weights[lines.at(i, j)]; });
      device.map_2d(lines.count(), lines.extent, [=] HOST_DEVICE(int64_t i, int64_t j) {
        const int64_t at = lines.at(i, j);
        out[at] = grad[i] * (masses[i] * y[at] - weights[at]);
      });
      return;
    }
    const In<int64_t> labels(label.tensor());
    device.map_2d(lines.count(), lines.extent, [=] HOST_DEVICE(int64_t i, int64_t j) {
      const int64_t at = lines.at(i, j);
      out[at] = labels[i] == ignored ? 0 : grad[i] * (y[at] - static_cast<T>(j == labels[i]));
    });
  }
};
OARLOCK_REGISTER_OP(SoftmaxWithCrossEntropyBackward, float, double);

}  // namespace
}  // namespace oarlock
