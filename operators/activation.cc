// Functions of one element. Each gives its value, and the gradient at its input from that at its output.
#include <cmath>

#include "framework/op.h"
#include "operators/shape_rules.h"

namespace oarlock {
namespace {

// `Self::of` gives the value, unless the device has it as `Self::kFunction`. Parameters are the op's attributes.
template <class Self, class... Parameters>
struct Unary {
  static constexpr OpTraits traits{.rowwise = true};
  static Meta infer(const Meta& x) { return x; }
  template <class Device, class T>
  static void run(Device& device, In<T> x, Parameters... parameters, Out<T> out) {
    if constexpr (requires { Self::kFunction; }) {
      device.apply(Self::kFunction, out.data(), x.data(), x.size());
    } else {
      device.map(x.size(), [=] HOST_DEVICE(int64_t i) { out[i] = Self::of(x[i], static_cast<T>(parameters)...); });
    }
  }
};

// `Self::back` gives the gradient, from the slot `Self::kNeeds` of the forward op.
template <class Self, class... Parameters>
struct Smooth : Unary<Self, Parameters...> {
  static void grad(Gradient& g) {
    const std::string_view signature = Self::backward;
    const std::string type(signature.substr(0, signature.find('(')));
    g.set("X", g.op(type, {g.value(Self::kNeeds), g.of("Out")}, sizeof...(Parameters) ? g.attributes() : Attributes{}));
  }

  struct Backward {
    static constexpr auto schema = Self::backward;
    static Meta infer(const Meta& value, const Meta& grad) {
      require_gradient(grad, value.shape);
      return value;
    }
    template <class Device, class T>
    static void run(Device& device, In<T> value, In<T> grad, Parameters... parameters, Out<T> out) {
      device.map(out.size(),
                 [=] HOST_DEVICE(int64_t i) { out[i] = Self::back(value[i], grad[i], static_cast<T>(parameters)...); });
    }
  };
};

#define OARLOCK_REGISTER_SMOOTH(Op)       \
  OARLOCK_REGISTER_OP(Op, float, double); \
  OARLOCK_REGISTER_OP(Op::Backward, float, double)

// Nothing flows through a function that is flat almost everywhere.
template <class Self>
struct Stepped : Unary<Self> {
  static void grad(Gradient& g) { g.set("X", g.op("fill_zeros_like", {g.of("Out")})); }
};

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

struct LeakyRelu : Smooth<LeakyRelu, float> {
  static constexpr auto schema = "leaky_relu(X: T, alpha: float = 0.02) -> Out";
  static constexpr auto backward = "leaky_relu_backward(Value: T, Grad: T, alpha: float = 0.02) -> Out";
  static constexpr auto kNeeds = "Out";
  static Meta infer(const Meta& x, float alpha) {
    require(alpha >= 0, "alpha must not be negative, but is {}", alpha);
    return x;
  }
  static HOST_DEVICE auto of(auto x, auto alpha) { return x > 0 ? x : alpha * x; }
  static HOST_DEVICE auto back(auto y, auto dy, auto alpha) { return y > 0 ? dy : alpha * dy; }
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

struct Exp : Unary<Exp> {
  static constexpr auto schema = "exp(X: T) -> Out";
  static constexpr auto kFunction = Function::kExp;
  static void grad(Gradient& g) { g.set("X", g.op("elementwise_mul", {g.of("Out"), g.value("Out")})); }
};
OARLOCK_REGISTER_OP(Exp, float, double);

struct Log : Unary<Log> {
  static constexpr auto schema = "log(X: T) -> Out";
  static constexpr auto kFunction = Function::kLog;
  static void grad(Gradient& g) { g.set("X", g.op("elementwise_div", {g.of("Out"), g.value("X")})); }
};
OARLOCK_REGISTER_OP(Log, float, double);

struct Square : Smooth<Square> {
  static constexpr auto schema = "square(X: T) -> Out";
  static constexpr auto backward = "square_backward(Value: T, Grad: T) -> Out";
  static constexpr auto kNeeds = "X";
  static HOST_DEVICE auto of(auto x) { return x * x; }
  static HOST_DEVICE auto back(auto x, auto dy) { return 2 * x * dy; }
};
OARLOCK_REGISTER_SMOOTH(Square);

struct Sqrt : Smooth<Sqrt> {
  static constexpr auto schema = "sqrt(X: T) -> Out";
  static constexpr auto backward = "sqrt_backward(Value: T, Grad: T) -> Out";
  static constexpr auto kNeeds = "Out";
  static HOST_DEVICE auto of(auto x) { return std::sqrt(x); }
  static HOST_DEVICE auto back(auto y, auto dy) { return dy / (2 * y); }
};
OARLOCK_REGISTER_SMOOTH(Sqrt);

struct Pow : Smooth<Pow, float> {
  static constexpr auto schema = "pow(X: T, factor: float = 1) -> Out";
  static constexpr auto backward = "pow_backward(Value: T, Grad: T, factor: float = 1) -> Out";
  static constexpr auto kNeeds = "X";
  static HOST_DEVICE auto of(auto x, auto factor) { return std::pow(x, factor); }
  static HOST_DEVICE auto back(auto x, auto dy, auto factor) {
    return factor == 0 ? 0 : dy * factor * std::pow(x, factor - 1);
  }
};
OARLOCK_REGISTER_SMOOTH(Pow);

struct Abs : Unary<Abs> {
  static constexpr auto schema = "abs(X: T) -> Out";
  static HOST_DEVICE auto of(auto x) { return std::abs(x); }
  static void grad(Gradient& g) { g.set("X", g.op("elementwise_mul", {g.of("Out"), g.op("sign", {g.value("X")})})); }
};
OARLOCK_REGISTER_OP(Abs, float, double);

struct Cos : Unary<Cos> {
  static constexpr auto schema = "cos(X: T) -> Out";
  static HOST_DEVICE auto of(auto x) { return std::cos(x); }
  static void grad(Gradient& g) {
    const std::string slope = g.op("scale", {g.op("sin", {g.value("X")})}, {{"scale", -1.0}});
    g.set("X", g.op("elementwise_mul", {g.of("Out"), slope}));
  }
};
OARLOCK_REGISTER_OP(Cos, float, double);

struct Sin : Unary<Sin> {
  static constexpr auto schema = "sin(X: T) -> Out";
  static HOST_DEVICE auto of(auto x) { return std::sin(x); }
  static void grad(Gradient& g) { g.set("X", g.op("elementwise_mul", {g.of("Out"), g.op("cos", {g.value("X")})})); }
};
OARLOCK_REGISTER_OP(Sin, float, double);

struct Sign : Stepped<Sign> {
  static constexpr auto schema = "sign(X: T) -> Out";
  static HOST_DEVICE auto of(auto x) { return x > 0 ? 1 : x < 0 ? -1 : x; }
};
OARLOCK_REGISTER_OP(Sign, float, double);

struct Floor : Stepped<Floor> {
  static constexpr auto schema = "floor(X: T) -> Out";
  static HOST_DEVICE auto of(auto x) { return std::floor(x); }
};
OARLOCK_REGISTER_OP(Floor, float, double);

struct Ceil : Stepped<Ceil> {
  static constexpr auto schema = "ceil(X: T) -> Out";
  static HOST_DEVICE auto of(auto x) { return std::ceil(x); }
};
OARLOCK_REGISTER_OP(Ceil, float, double);

}  // namespace
}  // namespace oarlock
