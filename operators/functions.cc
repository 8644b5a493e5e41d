// Mathematical functions of one element.
#include <numbers>

#include "operators/scalar_math.h"
#include "operators/unary.h"

namespace oarlock {
namespace {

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
  static HOST_DEVICE auto of(auto x) { return wrapping_product(x, x); }
  static HOST_DEVICE auto back(auto x, auto dy) { return 2 * x * dy; }
};
OARLOCK_REGISTER_OP(Square, float, double, int32_t, int64_t);
OARLOCK_REGISTER_OP(Square::Backward, float, double);

struct Sqrt : Smooth<Sqrt> {
  static constexpr auto schema = "sqrt(X: T) -> Out";
  static constexpr auto backward = "sqrt_backward(Value: T, Grad: T) -> Out";
  static constexpr auto kNeeds = "Out";
  static HOST_DEVICE auto of(auto x) { return std::sqrt(x); }
  static HOST_DEVICE auto back(auto y, auto dy) { return dy / (2 * y); }
};
OARLOCK_REGISTER_SMOOTH(Sqrt);

struct Pow : Smooth<Pow, float> {
  static constexpr auto layer = "";  // Its factor may be a variable.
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
  template <class T>
  static HOST_DEVICE T of(T x) {
    return x <= 0 ? wrapping_difference(T{0}, x) : x;
  }
  static void grad(Gradient& g) { g.set("X", g.op("elementwise_mul", {g.of("Out"), g.op("sign", {g.value("X")})})); }
};
OARLOCK_REGISTER_OP(Abs, float, double, int32_t, int64_t);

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

struct Round : Stepped<Round> {
  static constexpr auto schema = "round(X: T) -> Out";
  static HOST_DEVICE auto of(auto x) { return std::round(x); }  // Halves go away from zero.
};
OARLOCK_REGISTER_OP(Round, float, double);

struct Reciprocal : Smooth<Reciprocal> {
  static constexpr auto schema = "reciprocal(X: T) -> Out";
  static constexpr auto backward = "reciprocal_backward(Value: T, Grad: T) -> Out";
  static constexpr auto kNeeds = "Out";
  static HOST_DEVICE auto of(auto x) { return 1 / x; }
  static HOST_DEVICE auto back(auto y, auto dy) { return -dy * y * y; }
};
OARLOCK_REGISTER_SMOOTH(Reciprocal);

struct ReciprocalSqrt : Smooth<ReciprocalSqrt> {
  static constexpr auto schema = "rsqrt(X: T) -> Out";
  static constexpr auto backward = "rsqrt_backward(Value: T, Grad: T) -> Out";
  static constexpr auto kNeeds = "Out";
  static HOST_DEVICE auto of(auto x) { return 1 / std::sqrt(x); }
  static HOST_DEVICE auto back(auto y, auto dy) { return -dy * y * y * y / 2; }
};
OARLOCK_REGISTER_SMOOTH(ReciprocalSqrt);

struct Log1p : Smooth<Log1p> {
  static constexpr auto schema = "log1p(X: T) -> Out";
  static constexpr auto layer = "(x, out, name)";
  static constexpr auto backward = "log1p_backward(Value: T, Grad: T) -> Out";
  static constexpr auto kNeeds = "X";
  static HOST_DEVICE auto of(auto x) { return std::log1p(x); }
  static HOST_DEVICE auto back(auto x, auto dy) { return dy / (1 + x); }
};
OARLOCK_REGISTER_SMOOTH(Log1p);

struct Erf : Smooth<Erf> {
  static constexpr auto schema = "erf(X: T) -> Out";
  static constexpr auto backward = "erf_backward(Value: T, Grad: T) -> Out";
  static constexpr auto kNeeds = "X";
  static HOST_DEVICE auto of(auto x) { return std::erf(x); }
  template <class T>
  static HOST_DEVICE T back(T x, T dy) {
    return dy * T(2 * std::numbers::inv_sqrtpi) * std::exp(-x * x);
  }
};
OARLOCK_REGISTER_SMOOTH(Erf);

struct Acos : Smooth<Acos> {
  static constexpr auto schema = "acos(X: T) -> Out";
  static constexpr auto backward = "acos_backward(Value: T, Grad: T) -> Out";
  static constexpr auto kNeeds = "X";
  static HOST_DEVICE auto of(auto x) { return std::acos(x); }
  static HOST_DEVICE auto back(auto x, auto dy) { return -dy / std::sqrt(1 - x * x); }
};
OARLOCK_REGISTER_SMOOTH(Acos);

struct Asin : Smooth<Asin> {
  static constexpr auto schema = "asin(X: T) -> Out";
  static constexpr auto backward = "asin_backward(Value: T, Grad: T) -> Out";
  static constexpr auto kNeeds = "X";
  static HOST_DEVICE auto of(auto x) { return std::asin(x); }
  static HOST_DEVICE auto back(auto x, auto dy) { return dy / std::sqrt(1 - x * x); }
};
OARLOCK_REGISTER_SMOOTH(Asin);

struct Atan : Smooth<Atan> {
  static constexpr auto schema = "atan(X: T) -> Out";
  static constexpr auto backward = "atan_backward(Value: T, Grad: T) -> Out";
  static constexpr auto kNeeds = "X";
  static HOST_DEVICE auto of(auto x) { return std::atan(x); }
  static HOST_DEVICE auto back(auto x, auto dy) { return dy / (1 + x * x); }
};
OARLOCK_REGISTER_SMOOTH(Atan);

}  // namespace
}  // namespace oarlock
