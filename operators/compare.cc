// Comparisons and logic. They broadcast as arithmetic does, and give booleans.
#include <cmath>
#include <functional>

#include "operators/broadcast.h"
#include "operators/sparse.h"

namespace oarlock {
namespace {

template <class Test>
struct Predicate {
  static constexpr auto layer = "(x, y, cond)";
  static constexpr OpTraits traits{.rowwise = true};
  static Meta infer(const Meta& x, const Meta& y, int64_t axis) {
    return broadcast(x, y, axis).with_dtype(DType::kBool);
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, In<T> y, int64_t axis, Out<bool> out) {
    map_pairs(device, context, x, y, axis, out, Test{});
  }
};

struct Less : Predicate<std::less<>> {
  static constexpr auto schema = "less_than(X: T, Y: T, axis: int = -1) -> Out";
  static constexpr auto layer = "(x, y, force_cpu=None, cond)";
};
OARLOCK_REGISTER_OP(Less, float, double, int32_t, int64_t);

struct LessEqual : Predicate<std::less_equal<>> {
  static constexpr auto schema = "less_equal(X: T, Y: T, axis: int = -1) -> Out";
};
OARLOCK_REGISTER_OP(LessEqual, float, double, int32_t, int64_t);

struct Greater : Predicate<std::greater<>> {
  static constexpr auto schema = "greater_than(X: T, Y: T, axis: int = -1) -> Out";
};
OARLOCK_REGISTER_OP(Greater, float, double, int32_t, int64_t);

struct GreaterEqual : Predicate<std::greater_equal<>> {
  static constexpr auto schema = "greater_equal(X: T, Y: T, axis: int = -1) -> Out";
};
OARLOCK_REGISTER_OP(GreaterEqual, float, double, int32_t, int64_t);

struct Equal : Predicate<std::equal_to<>> {
  static constexpr auto schema = "equal(X: T, Y: T, axis: int = -1) -> Out";
};
OARLOCK_REGISTER_OP(Equal, float, double, int32_t, int64_t, bool);

struct NotEqual : Predicate<std::not_equal_to<>> {
  static constexpr auto schema = "not_equal(X: T, Y: T, axis: int = -1) -> Out";
};
OARLOCK_REGISTER_OP(NotEqual, float, double, int32_t, int64_t, bool);

struct And : Predicate<std::logical_and<>> {
  static constexpr auto schema = "logical_and(X: T, Y: T, axis: int = -1) -> Out";
  static constexpr auto layer = "(x, y, out, name)";
};
OARLOCK_REGISTER_OP(And, bool);

struct Or : Predicate<std::logical_or<>> {
  static constexpr auto schema = "logical_or(X: T, Y: T, axis: int = -1) -> Out";
  static constexpr auto layer = "(x, y, out, name)";
};
OARLOCK_REGISTER_OP(Or, bool);

struct Xor : Predicate<std::not_equal_to<>> {
  static constexpr auto schema = "logical_xor(X: T, Y: T, axis: int = -1) -> Out";
  static constexpr auto layer = "(x, y, out, name)";
};
OARLOCK_REGISTER_OP(Xor, bool);

struct Not {
  static constexpr auto schema = "logical_not(X: T) -> Out";
  static constexpr auto layer = "(x, out, name)";
  static Meta infer(const Meta& x) { return x; }
  template <class Device, class T>
  static void run(Device& device, In<T> x, Out<T> out) {
    device.map(x.size(), [=] HOST_DEVICE(int64_t i) { out[i] = !x[i]; });
  }
};
OARLOCK_REGISTER_OP(Not, bool);

struct Where {
  static constexpr auto schema = "where(Condition: bool, X: T, Y: T) -> Out";
  static Meta infer(const Meta& condition, const Meta& x, const Meta& y) {
    require(compatible(condition.shape, x.shape) && compatible(x.shape, y.shape), "the inputs differ in shape");
    return x;
  }
  static void grad(Gradient& g) {
    const std::string zeros = g.op("fill_zeros_like", {g.of("Out")});
    g.set("X", g.op("where", {g.value("Condition"), g.of("Out"), zeros}));
    g.set("Y", g.op("where", {g.value("Condition"), zeros, g.of("Out")}));
  }
  template <class Device, class T>
  static void run(Device& device, In<bool> condition, In<T> x, In<T> y, Out<T> out) {
    device.map(out.size(), [=] HOST_DEVICE(int64_t i) { out[i] = condition[i] ? x[i] : y[i]; });
  }
};
OARLOCK_REGISTER_OP(Where, float, double, int32_t, int64_t);

// Whether any element is of a kind, or with `kNone` whether none is.
template <bool kNan, bool kInfinite, bool kNone>
struct Holds {
  static Meta infer(const Meta& x) {
    require_elements(x);
    return {DType::kBool, {1}};
  }
  template <class Device, class T>
  static void run(Device& device, const Variable& input, Out<bool> out) {
    const In<T> x(input.tensor());
    device.reduce(
        out.data(), 1, x.size(), kNone,
        [=] HOST_DEVICE(int64_t, int64_t j) {
          return ((kNan && std::isnan(x[j])) || (kInfinite && std::isinf(x[j]))) != kNone;
        },
        [] HOST_DEVICE(bool a, bool b) { return kNone ? a && b : a || b; });
  }
};

struct IsNan : Holds<true, false, false> {
  static constexpr auto schema = "isnan(X: T) -> Out";
  static constexpr auto layer = "has_nan(x)";
};
OARLOCK_REGISTER_OP(IsNan, float, double);

struct IsInfinite : Holds<false, true, false> {
  static constexpr auto schema = "isinf(X: T) -> Out";
  static constexpr auto layer = "has_inf(x)";
};
OARLOCK_REGISTER_OP(IsInfinite, float, double);

struct IsFinite : Holds<true, true, true> {
  static constexpr auto schema = "isfinite(X: T) -> Out";
  static constexpr auto layer = "(x)";
};
OARLOCK_REGISTER_OP(IsFinite, float, double);

}  // namespace
}  // namespace oarlock
