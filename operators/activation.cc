// The activations of networks.
#include <numbers>

#include "operators/scalar_math.h"
#include "operators/unary.h"

namespace oarlock {
namespace {

struct Relu : Smooth<Relu> {
  static constexpr auto schema = "relu(X: T) -> Out";
  static constexpr auto backward = "relu_backward(Value: T, Grad: T) -> Out";
  static constexpr auto kNeeds = "Out";
  static HOST_DEVICE auto of(auto x) { return x < 0 ? 0 : x; }  // A NaN stays one.
  static HOST_DEVICE auto back(auto y, auto dy) { return y > 0 ? dy : 0; }
};
OARLOCK_REGISTER_SMOOTH(Relu);

struct Relu6 : Smooth<Relu6, float> {
  static constexpr auto schema = "relu6(X: T, threshold: float = 6) -> Out";
  static constexpr auto backward = "relu6_backward(Value: T, Grad: T, threshold: float = 6) -> Out";
  static constexpr auto kNeeds = "Out";
  static HOST_DEVICE auto of(auto x, auto top) { return x < 0 ? 0 : x > top ? top : x; }
  static HOST_DEVICE auto back(auto y, auto dy, auto top) { return y > 0 && y < top ? dy : 0; }
};
OARLOCK_REGISTER_SMOOTH(Relu6);

// The larger of x and alpha * x, so an alpha above 1 scales the positive side.
struct LeakyRelu : Smooth<LeakyRelu, float> {
  static constexpr auto schema = "leaky_relu(X: T, alpha: float = 0.02) -> Out";
  static constexpr auto backward = "leaky_relu_backward(Value: T, Grad: T, alpha: float = 0.02) -> Out";
  static constexpr auto kNeeds = "Out";
  static Meta infer(const Meta& x, float alpha) {
    require(alpha >= 0, "alpha must not be negative, but is {}", alpha);
    return x;
  }
  static HOST_DEVICE auto of(auto x, auto alpha) { return (x > 0) == (alpha <= 1) ? x : alpha * x; }
  static HOST_DEVICE auto back(auto y, auto dy, auto alpha) { return (y > 0) == (alpha <= 1) ? dy : alpha * dy; }
};
OARLOCK_REGISTER_SMOOTH(LeakyRelu);

struct Sigmoid : Smooth<Sigmoid> {
  static constexpr auto schema = "sigmoid(X: T) -> Out";
  static constexpr auto backward = "sigmoid_backward(Value: T, Grad: T) -> Out";
  static constexpr auto kNeeds = "Out";
  static constexpr auto kFunction = Function::kSigmoid;
  static HOST_DEVICE auto back(auto y, auto dy) { return dy * y * (1 - y); }
};
OARLOCK_REGISTER_SMOOTH(Sigmoid);

struct Tanh : Smooth<Tanh> {
  static constexpr auto schema = "tanh(X: T) -> Out";
  static constexpr auto backward = "tanh_backward(Value: T, Grad: T) -> Out";
  static constexpr auto kNeeds = "Out";
  static constexpr auto kFunction = Function::kTanh;
  static HOST_DEVICE auto back(auto y, auto dy) { return dy * (1 - y * y); }
};
OARLOCK_REGISTER_SMOOTH(Tanh);

struct Softsign : Smooth<Softsign> {
  static constexpr auto schema = "softsign(X: T) -> Out";
  static constexpr auto backward = "softsign_backward(Value: T, Grad: T) -> Out";
  static constexpr auto kNeeds = "X";
  static HOST_DEVICE auto of(auto x) { return x / (1 + std::abs(x)); }
  static HOST_DEVICE auto back(auto x, auto dy) { return dy / ((1 + std::abs(x)) * (1 + std::abs(x))); }
};
OARLOCK_REGISTER_SMOOTH(Softsign);

struct BoundedRelu : Smooth<BoundedRelu, float, float> {
  static constexpr auto schema = "brelu(X: T, t_min: float = 0, t_max: float = 24) -> Out";
  static constexpr auto backward = "brelu_backward(Value: T, Grad: T, t_min: float = 0, t_max: float = 24) -> Out";
  static constexpr auto kNeeds = "X";
  static HOST_DEVICE auto of(auto x, auto t_min, auto t_max) { return x < t_min ? t_min : x > t_max ? t_max : x; }
  static HOST_DEVICE auto back(auto x, auto dy, auto t_min, auto t_max) { return x > t_min && x < t_max ? dy : 0; }
};
OARLOCK_REGISTER_SMOOTH(BoundedRelu);

struct ThresholdedRelu : Smooth<ThresholdedRelu, float> {
  static constexpr auto schema = "thresholded_relu(X: T, threshold: float = 1) -> Out";
  static constexpr auto layer = "(x, threshold=None)";
  static constexpr auto backward = "thresholded_relu_backward(Value: T, Grad: T, threshold: float = 1) -> Out";
  static constexpr auto kNeeds = "X";
  static HOST_DEVICE auto of(auto x, auto threshold) { return x <= threshold ? 0 : x; }
  static HOST_DEVICE auto back(auto x, auto dy, auto threshold) { return x > threshold ? dy : 0; }
};
OARLOCK_REGISTER_SMOOTH(ThresholdedRelu);

struct Elu : Smooth<Elu, float> {
  static constexpr auto schema = "elu(X: T, alpha: float = 1) -> Out";
  static constexpr auto backward = "elu_backward(Value: T, Grad: T, alpha: float = 1) -> Out";
  static constexpr auto kNeeds = "X";
  static HOST_DEVICE auto of(auto x, auto alpha) { return x > 0 ? x : alpha * std::expm1(x); }
  static HOST_DEVICE auto back(auto x, auto dy, auto alpha) { return x > 0 ? dy : dy * alpha * std::exp(x); }
};
OARLOCK_REGISTER_SMOOTH(Elu);

struct Selu : Smooth<Selu, float, float> {
  static constexpr auto schema =
      "selu(X: T, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772) -> Out";
  static constexpr auto layer = "(x, scale=None, alpha=None, name)";
  static constexpr auto backward =
      "selu_backward(Value: T, Grad: T, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772) -> Out";
  static constexpr auto kNeeds = "Out";
  static Meta infer(const Meta& x, float scale, float alpha) {
    require(scale > 0 && alpha >= 0, "scale must be positive and alpha not negative, but they are {} and {}", scale,
            alpha);
    return x;
  }
  static HOST_DEVICE auto of(auto x, auto scale, auto alpha) { return scale * (x > 0 ? x : alpha * std::expm1(x)); }
  static HOST_DEVICE auto back(auto y, auto dy, auto scale, auto alpha) {
    return dy * (y > 0 ? scale : y + scale * alpha);
  }
};
OARLOCK_REGISTER_SMOOTH(Selu);

struct Softplus : Smooth<Softplus> {
  static constexpr auto schema = "softplus(X: T) -> Out";
  static constexpr auto backward = "softplus_backward(Value: T, Grad: T) -> Out";
  static constexpr auto kNeeds = "X";
  static HOST_DEVICE auto of(auto x) { return softplus(x); }
  static HOST_DEVICE auto back(auto x, auto dy) { return dy * logistic(x); }
};
OARLOCK_REGISTER_SMOOTH(Softplus);

struct SoftRelu : Smooth<SoftRelu, float> {
  static constexpr auto schema = "soft_relu(X: T, threshold: float = 40) -> Out";
  static constexpr auto backward = "soft_relu_backward(Value: T, Grad: T, threshold: float = 40) -> Out";
  static constexpr auto kNeeds = "Out";
  static HOST_DEVICE auto of(auto x, auto threshold) {
    return softplus(x < -threshold ? -threshold : x > threshold ? threshold : x);
  }
  static HOST_DEVICE auto back(auto y, auto dy, auto threshold) {
    return y > softplus(-threshold) && y < softplus(threshold) ? -dy * std::expm1(-y) : 0;
  }
};
OARLOCK_REGISTER_SMOOTH(SoftRelu);

struct LogSigmoid : Smooth<LogSigmoid> {
  static constexpr auto schema = "logsigmoid(X: T) -> Out";
  static constexpr auto backward = "logsigmoid_backward(Value: T, Grad: T) -> Out";
  static constexpr auto kNeeds = "X";
  static HOST_DEVICE auto of(auto x) { return -softplus(-x); }
  static HOST_DEVICE auto back(auto x, auto dy) { return dy * logistic(-x); }
};
OARLOCK_REGISTER_SMOOTH(LogSigmoid);

struct HardSigmoid : Smooth<HardSigmoid, float, float> {
  static constexpr auto schema = "hard_sigmoid(X: T, slope: float = 0.2, offset: float = 0.5) -> Out";
  static constexpr auto backward =
      "hard_sigmoid_backward(Value: T, Grad: T, slope: float = 0.2, offset: float = 0.5) -> Out";
  static constexpr auto kNeeds = "Out";
  template <class T>
  static HOST_DEVICE T of(T x, T slope, T offset) {
    const T line = slope * x + offset;
    return line < 0 ? 0 : line > 1 ? 1 : line;
  }
  // NOLINTNEXTLINE(misc-redundant-expression): it takes y for an integer.
  static HOST_DEVICE auto back(auto y, auto dy, auto slope, auto /*offset*/) { return y > 0 && y < 1 ? dy * slope : 0; }
};
OARLOCK_REGISTER_SMOOTH(HardSigmoid);

struct Swish : Smooth<Swish, float> {
  static constexpr auto schema = "swish(X: T, beta: float = 1) -> Out";
  static constexpr auto backward = "swish_backward(Value: T, Grad: T, beta: float = 1) -> Out";
  static constexpr auto kNeeds = "X";
  static HOST_DEVICE auto of(auto x, auto beta) { return x * logistic(beta * x); }
  template <class T>
  static HOST_DEVICE T back(T x, T dy, T beta) {
    const T gate = logistic(beta * x);
    return dy * gate * (1 + beta * x * (1 - gate));
  }
};
OARLOCK_REGISTER_SMOOTH(Swish);

struct HardSwish : Smooth<HardSwish, float, float, float> {
  static constexpr auto schema = "hard_swish(X: T, threshold: float = 6, scale: float = 6, offset: float = 3) -> Out";
  static constexpr auto backward =
      "hard_swish_backward(Value: T, Grad: T, threshold: float = 6, scale: float = 6, offset: float = 3) -> Out";
  static constexpr auto kNeeds = "X";
  template <class T>
  static HOST_DEVICE T of(T x, T threshold, T scale, T offset) {
    const T gate = x + offset;
    return (gate < 0 ? 0 : gate > threshold ? threshold : gate) * x / scale;
  }
  template <class T>
  static HOST_DEVICE T back(T x, T dy, T threshold, T scale, T offset) {
    const T gate = x + offset;
    return dy * (gate <= 0 ? 0 : gate >= threshold ? threshold : gate + x) / scale;
  }
};
OARLOCK_REGISTER_SMOOTH(HardSwish);

struct Mish : Smooth<Mish, float> {
  static constexpr auto schema = "mish(X: T, threshold: float = 20) -> Out";
  static constexpr auto backward = "mish_backward(Value: T, Grad: T, threshold: float = 20) -> Out";
  static constexpr auto kNeeds = "X";
  // Softplus, or beyond a positive threshold its asymptotes.
  template <class T>
  static HOST_DEVICE T ramp(T x, T threshold) {
    return threshold <= 0 || std::abs(x) <= threshold ? softplus(x) : x > 0 ? x : std::exp(x);
  }
  static HOST_DEVICE auto of(auto x, auto threshold) { return x * std::tanh(ramp(x, threshold)); }
  template <class T>
  static HOST_DEVICE T back(T x, T dy, T threshold) {
    const T gate = std::tanh(ramp(x, threshold));
    const T slope = threshold <= 0 || std::abs(x) <= threshold ? logistic(x) : x > 0 ? 1 : std::exp(x);
    return dy * (gate + x * (1 - gate * gate) * slope);
  }
};
OARLOCK_REGISTER_SMOOTH(Mish);

struct Gelu : Smooth<Gelu, bool> {
  static constexpr auto schema = "gelu(X: T, approximate: bool = false) -> Out";
  static constexpr auto layer = "(x, approximate)";
  static constexpr auto backward = "gelu_backward(Value: T, Grad: T, approximate: bool = false) -> Out";
  static constexpr auto kNeeds = "X";
  static constexpr double kHalfRoot = std::numbers::sqrt2 / 2;
  static constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  static constexpr double kCubic = 0.044715;
  // The standard normal distribution function.
  template <class T>
  static HOST_DEVICE T gate(T x, T approximate) {
    return (1 + (approximate != 0 ? std::tanh(T(kSlope) * x * (1 + T(kCubic) * x * x)) : std::erf(T(kHalfRoot) * x))) /
           2;
  }
  static HOST_DEVICE auto of(auto x, auto approximate) { return x * gate(x, approximate); }
  template <class T>
  static HOST_DEVICE T back(T x, T dy, T approximate) {
    const T p = gate(x, approximate);
    const T density = approximate != 0 ? 2 * p * (1 - p) * (1 + 3 * T(kCubic) * x * x) : std::exp(-x * x / 2) / 2;
    return dy * (p + x * T(kSlope) * density);
  }
};
OARLOCK_REGISTER_SMOOTH(Gelu);

struct ScaledTanh : Smooth<ScaledTanh, float, float> {
  static constexpr auto schema = "stanh(X: T, scale_a: float = 0.67, scale_b: float = 1.7159) -> Out";
  static constexpr auto backward =
      "stanh_backward(Value: T, Grad: T, scale_a: float = 0.67, scale_b: float = 1.7159) -> Out";
  static constexpr auto kNeeds = "X";
  static HOST_DEVICE auto of(auto x, auto scale_a, auto scale_b) { return scale_b * std::tanh(scale_a * x); }
  template <class T>
  static HOST_DEVICE T back(T x, T dy, T scale_a, T scale_b) {
    const T y = std::tanh(scale_a * x);
    return dy * scale_a * scale_b * (1 - y * y);
  }
};
OARLOCK_REGISTER_SMOOTH(ScaledTanh);

struct TanhShrink : Smooth<TanhShrink> {
  static constexpr auto schema = "tanh_shrink(X: T) -> Out";
  static constexpr auto backward = "tanh_shrink_backward(Value: T, Grad: T) -> Out";
  static constexpr auto kNeeds = "X";
  static HOST_DEVICE auto of(auto x) { return x - std::tanh(x); }
  static HOST_DEVICE auto back(auto x, auto dy) { return dy * std::tanh(x) * std::tanh(x); }
};
OARLOCK_REGISTER_SMOOTH(TanhShrink);

struct HardShrink : Smooth<HardShrink, float> {
  static constexpr auto schema = "hard_shrink(X: T, threshold: float = 0.5) -> Out";
  static constexpr auto layer = "(x, threshold=None)";
  static constexpr auto backward = "hard_shrink_backward(Value: T, Grad: T, threshold: float = 0.5) -> Out";
  static constexpr auto kNeeds = "X";
  static HOST_DEVICE auto of(auto x, auto threshold) { return std::abs(x) <= threshold ? 0 : x; }
  static HOST_DEVICE auto back(auto x, auto dy, auto threshold) { return std::abs(x) > threshold ? dy : 0; }
};
OARLOCK_REGISTER_SMOOTH(HardShrink);

struct SoftShrink : Smooth<SoftShrink, float> {
  static constexpr auto schema = "softshrink(X: T, lambda: float = 0.5) -> Out";
  static constexpr auto layer = "(x, alpha=None)";
  static constexpr auto backward = "softshrink_backward(Value: T, Grad: T, lambda: float = 0.5) -> Out";
  static constexpr auto kNeeds = "X";
  static Meta infer(const Meta& x, float lambda) {
    require(lambda >= 0, "the threshold must not be negative, but is {}", lambda);
    return x;
  }
  static HOST_DEVICE auto of(auto x, auto lambda) { return std::abs(x) <= lambda ? 0 : x - std::copysign(lambda, x); }
  static HOST_DEVICE auto back(auto x, auto dy, auto lambda) { return std::abs(x) > lambda ? dy : 0; }
};
OARLOCK_REGISTER_SMOOTH(SoftShrink);

}  // namespace
}  // namespace oarlock
