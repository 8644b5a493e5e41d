// Arithmetic on pairs of elements, with broadcasting.
#include <cmath>
#include <type_traits>

#include "operators/broadcast.h"
#include "operators/scalar_math.h"
#include "operators/sparse.h"

namespace oarlock {
namespace {

// What the gradient rules of this family are written in.
class PairGradient {
 public:
  explicit PairGradient(Gradient& g) : g_(g), axis_{{"axis", g.attribute("axis")}} {}

  std::string pair(const std::string& type, const std::string& a, const std::string& b) {
    return g_.op(type, {a, b}, axis_);
  }
  std::string times(const std::string& a, const std::string& b) { return pair("elementwise_mul", a, b); }
  std::string negated(const std::string& a) { return g_.op("scale", {a}, {{"scale", -1.0}}); }
  // Takes the gradient of an operand as stretched to the result.
  void set(std::string_view slot, const std::string& stretched) {
    // Fluid's own programs may name no X for the gradient of a sum. It then has the result's shape.
    g_.set(slot, g_.has(slot) ? pair("broadcast_backward", stretched, g_.value(slot)) : stretched);
  }
  // The gradient goes to X where `first` exceeds `second`, and elsewhere to Y.
  void choose(std::string_view first, std::string_view second) {
    const std::string arriving = g_.of("Out");
    const std::string to_x = times(arriving, pair("choice_backward", g_.value(first), g_.value(second)));
    set("X", to_x);
    set("Y", pair("elementwise_sub", arriving, to_x));
  }

 private:
  Gradient& g_;
  Attributes axis_;
};

template <class Self>
struct Pairwise {
  static constexpr OpTraits traits{.rowwise = true};
  static constexpr bool kHot = false;  // Worth loops of its own for a row or a column as Y.
  static constexpr bool kDivides = false;

  static Meta infer(const Meta& x, const Meta& y, int64_t axis) { return broadcast(x, y, axis); }

  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<T> y, int64_t axis, Out<T> out) {
    if constexpr (Self::kDivides && std::is_integral_v<T>) {
      const int64_t zero = find_first(device, y.size(), [=] HOST_DEVICE(int64_t i) { return y[i] == 0; });
      require(zero == y.size(), "integer division by zero, at position {} of Y", zero);
    }
    if constexpr (Self::kHot && std::is_floating_point_v<T>) {
      if (x.size() == out.size() && y.size() < out.size() && run_flat(device, x, y, axis, out)) return;
    }
    map_pairs(device, context, x, y, axis, out, [] HOST_DEVICE(T a, T b) { return Self::of(a, b); });
  }

  // False unless Y is one row, one column or one number.
  template <class Device, class T>
  static bool run_flat(Device& device, In<T> x, In<T> y, int64_t axis, Out<T> out) {
    const Strided view = broadcast_view(aligned(y.shape(), out.shape().rank(), axis), out.shape());
    if (view.rank > 2) return false;
    const int64_t n = view.columns();
    if (view.column_step() == 1) {
      device.map_2d(view.rows(), n,
                    [=] HOST_DEVICE(int64_t i, int64_t j) { out[i * n + j] = Self::of(x[i * n + j], y[j]); });
    } else {
      device.map_2d(view.rows(), n,
                    [=] HOST_DEVICE(int64_t i, int64_t j) { out[i * n + j] = Self::of(x[i * n + j], y[i]); });
    }
    return true;
  }
};

struct Add : Pairwise<Add> {
  static constexpr auto schema = "elementwise_add(X: T, Y: T, axis: int = -1) -> Out";
  static constexpr bool kHot = true;
  template <class T>
  static HOST_DEVICE T of(T a, T b) {
    return wrapping_sum(a, b);
  }
  static void grad(Gradient& g) {
    PairGradient p(g);
    p.set("X", g.of("Out"));
    p.set("Y", g.of("Out"));
  }
};
OARLOCK_REGISTER_OP(Add, float, double, int32_t, int64_t);

struct Subtract : Pairwise<Subtract> {
  static constexpr auto schema = "elementwise_sub(X: T, Y: T, axis: int = -1) -> Out";
  template <class T>
  static HOST_DEVICE T of(T a, T b) {
    return wrapping_difference(a, b);
  }
  static void grad(Gradient& g) {
    PairGradient p(g);
    p.set("X", g.of("Out"));
    p.set("Y", p.negated(g.of("Out")));
  }
};
OARLOCK_REGISTER_OP(Subtract, float, double, int32_t, int64_t);

struct Multiply : Pairwise<Multiply> {
  static constexpr auto schema = "elementwise_mul(X: T, Y: T, axis: int = -1) -> Out";
  static constexpr bool kHot = true;
  template <class T>
  static HOST_DEVICE T of(T a, T b) {
    return wrapping_product(a, b);
  }
  static Meta infer(const Meta& x, const Meta& y, int64_t axis) {
    if (x.kind != VarKind::kRows) return broadcast(x, y, axis);
    require(compatible(y.count(), 1), "sparse rows can be multiplied by one number only, but Y is {}", y);
    return x;
  }
  static void grad(Gradient& g) {
    PairGradient p(g);
    p.set("X", p.times(g.of("Out"), g.value("Y")));
    p.set("Y", p.times(g.of("Out"), g.value("X")));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, const Variable& x, In<T> y, int64_t axis, Variable& out) {
    Pairwise::run<Device, T>(device, context, In<T>(x.tensor()), y, axis, values_like<T>(device, x, out));
  }
};
OARLOCK_REGISTER_OP(Multiply, float, double, int32_t, int64_t);

// Integers round towards zero. The processor would trap on the least integer over -1.
template <class T>
HOST_DEVICE T quotient(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b == -1) return wrapping_difference(T{0}, a);
  }
  return a / b;
}

struct Divide : Pairwise<Divide> {
  static constexpr auto schema = "elementwise_div(X: T, Y: T, axis: int = -1) -> Out";
  static constexpr bool kDivides = true;
  template <class T>
  static HOST_DEVICE T of(T a, T b) {
    return quotient(a, b);
  }
  static void grad(Gradient& g) {
    PairGradient p(g);
    const std::string to_x = p.pair("elementwise_div", g.of("Out"), g.value("Y"));
    p.set("X", to_x);
    p.set("Y", p.negated(p.times(to_x, g.value("Out"))));
  }
};
OARLOCK_REGISTER_OP(Divide, float, double, int32_t, int64_t);

// The remainder has the sign of the divisor.
struct Remainder : Pairwise<Remainder> {
  static constexpr auto schema = "elementwise_mod(X: T, Y: T, axis: int = -1) -> Out";
  static constexpr bool kDivides = true;
  template <class T>
  static HOST_DEVICE T of(T a, T b) {
    T rest = 0;
    if constexpr (std::is_floating_point_v<T>)
      rest = std::fmod(a, b);
    else if (b != -1)
      rest = a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
  }
  static void grad(Gradient& g) {
    PairGradient p(g);
    p.set("X", g.of("Out"));
    const std::string whole = g.op("floor", {p.pair("elementwise_div", g.value("X"), g.value("Y"))});
    p.set("Y", p.negated(p.times(g.of("Out"), whole)));
  }
};
OARLOCK_REGISTER_OP(Remainder, float, double, int32_t, int64_t);

struct FloorDivide : Pairwise<FloorDivide> {
  static constexpr auto schema = "elementwise_floordiv(X: T, Y: T, axis: int = -1) -> Out";
  static constexpr bool kDivides = true;
  template <class T>
  static HOST_DEVICE T of(T a, T b) {
    return quotient(a, b) - ((a < 0) != (b < 0) && Remainder::of(a, b) != 0 ? 1 : 0);
  }
};
OARLOCK_REGISTER_OP(FloorDivide, int32_t, int64_t);

struct Maximum : Pairwise<Maximum> {
  static constexpr auto schema = "elementwise_max(X: T, Y: T, axis: int = -1) -> Out";
  template <class T>
  static HOST_DEVICE T of(T a, T b) {
    return a > b ? a : b;
  }
  static void grad(Gradient& g) { PairGradient(g).choose("X", "Y"); }
};
OARLOCK_REGISTER_OP(Maximum, float, double, int32_t, int64_t);

struct Minimum : Pairwise<Minimum> {
  static constexpr auto schema = "elementwise_min(X: T, Y: T, axis: int = -1) -> Out";
  template <class T>
  static HOST_DEVICE T of(T a, T b) {
    return a < b ? a : b;
  }
  static void grad(Gradient& g) { PairGradient(g).choose("Y", "X"); }
};
OARLOCK_REGISTER_OP(Minimum, float, double, int32_t, int64_t);

struct ChoiceBackward : Pairwise<ChoiceBackward> {
  static constexpr auto schema = "choice_backward(X: T, Y: T, axis: int = -1) -> Out";
  template <class T>
  static HOST_DEVICE T of(T a, T b) {
    return a > b ? 1 : 0;
  }
};
OARLOCK_REGISTER_OP(ChoiceBackward, float, double);

struct Power : Pairwise<Power> {
  static constexpr auto schema = "elementwise_pow(X: T, Y: T, axis: int = -1) -> Out";
  template <class T>
  static HOST_DEVICE T of(T a, T b) {
    if constexpr (std::is_floating_point_v<T>) {
      return std::pow(a, b);
    } else {
      T power = b < 0 && a != 1 && a != -1 ? 0 : 1;  // A fraction rounds towards zero.
      for (; b != 0; b /= 2, a = wrapping_product(a, a)) power = b % 2 != 0 ? wrapping_product(power, a) : power;
      return power;
    }
  }
  static void grad(Gradient& g) {
    PairGradient p(g);
    const std::string x = g.value("X");
    const std::string y = g.value("Y");
    const std::string lowered = p.pair("elementwise_pow", x, g.op("scale", {y}, {{"bias", -1.0}}));
    p.set("X", p.times(p.times(g.of("Out"), y), lowered));
    p.set("Y", p.times(p.times(g.of("Out"), g.op("log", {x})), p.pair("elementwise_pow", x, y)));
  }
};
OARLOCK_REGISTER_OP(Power, float, double, int32_t, int64_t);

}  // namespace
}  // namespace oarlock
