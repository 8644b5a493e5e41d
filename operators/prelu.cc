// A ReLU whose slope below zero is learned: one for all elements, one for each channel, or one for each of a sample.
#include "operators/gradient_rules.h"
#include "operators/layout.h"
#include "operators/shape_rules.h"

namespace oarlock {
namespace {

// X as [samples, slopes, the elements that share a slope].
Lines slopes_of(const Shape& x, const std::string& mode) {
  if (mode == "all") return {1, 1, x.count()};
  if (mode == "channel") return Lines::along(x, 1);
  require(mode == "element", "mode must be 'all', 'channel' or 'element', not '{}'", mode);
  return {x[x.axis(0)], x.count(1, x.rank()), 1};
}

struct Prelu {
  static constexpr auto schema = R"(prelu(X: T, Alpha: T, mode: string = "all") -> Out)";
  static Meta infer(const Meta& x, const Meta& alpha, const std::string& mode) {
    const int64_t count = slopes_of(x.shape, mode).extent;
    require(compatible(alpha.count(), count), "in the mode '{}', Alpha must hold {} slopes", mode, count);
    return x;
  }
  static void grad(Gradient& g) {
    const Names gradients =
        g.op_outputs("prelu_backward", {g.value("X"), g.value("Alpha"), g.of("Out")}, g.attributes());
    set_each(g, {"X", "Alpha"}, gradients);
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> alpha, const std::string& mode, Out<T> out) {
    scale_negative(device, slopes_of(x.shape(), mode), x, alpha, x, out);
  }
  template <class Device, class T>
  static void scale_negative(Device& device, const Lines& lines, In<T> signs, In<T> alpha, In<T> values, Out<T> out) {
    const int64_t n = lines.inner;
    device.map(
        lines.outer * lines.extent,
        [=] HOST_DEVICE(int64_t i) {
          const T slope = alpha[i % alpha.size()];
          for (int64_t at = i * n; at < (i + 1) * n; ++at) out[at] = values[at] * (signs[at] > 0 ? 1 : slope);
        },
        n);
  }
};
OARLOCK_REGISTER_OP(Prelu, float, double);

struct PreluBackward {
  static constexpr auto schema = "prelu_backward(X: T, Alpha: T, Grad: T, mode: string) -> OfX, OfAlpha";
  static std::array<Meta, 2> infer(const Meta& x, const Meta& alpha, const Meta& grad, const std::string& mode) {
    require_gradient(grad, x.shape);
    return {Prelu::infer(x, alpha, mode), alpha};
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> alpha, In<T> grad, const std::string& mode, Out<T> of_x,
                  Out<T> of_alpha) {
    const Lines lines = slopes_of(x.shape(), mode);
    Prelu::scale_negative(device, lines, x, alpha, grad, of_x);
    device.sum_rows(of_alpha.data(), lines.extent, lines.count(), [=] HOST_DEVICE(int64_t slope, int64_t line) {
      const int64_t at = lines.at(line, slope);
      return x[at] > 0 ? 0 : grad[at] * x[at];
    });
  }
};
OARLOCK_REGISTER_OP(PreluBackward, float, double);

}  // namespace
}  // namespace oarlock
