// Comparisons and logic. They broadcast as arithmetic does, and give booleans.
#include <functional>

#include "operators/broadcast.h"

namespace oarlock {
namespace {

template <class Test>
struct Predicate {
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
OARLOCK_REGISTER_OP(Equal, float, double, int32_t, int64_t);

struct NotEqual : Predicate<std::not_equal_to<>> {
  static constexpr auto schema = "not_equal(X: T, Y: T, axis: int = -1) -> Out";
};
OARLOCK_REGISTER_OP(NotEqual, float, double, int32_t, int64_t);

struct And : Predicate<std::logical_and<>> {
  static constexpr auto schema = "logical_and(X: T, Y: T, axis: int = -1) -> Out";
};
OARLOCK_REGISTER_OP(And, bool);

struct Or : Predicate<std::logical_or<>> {
  static constexpr auto schema = "logical_or(X: T, Y: T, axis: int = -1) -> Out";
};
OARLOCK_REGISTER_OP(Or, bool);

struct Xor : Predicate<std::not_equal_to<>> {
  static constexpr auto schema = "logical_xor(X: T, Y: T, axis: int = -1) -> Out";
};
OARLOCK_REGISTER_OP(Xor, bool);

struct Not {
  static constexpr auto schema = "logical_not(X: T) -> Out";
  static Meta infer(const Meta& x) { return x; }
  template <class Device, class T>
  static void run(Device& device, In<T> x, Out<T> out) {
    device.map(x.size(), [=] HOST_DEVICE(int64_t i) { out[i] = !x[i]; });
  }
};
OARLOCK_REGISTER_OP(Not, bool);

}  // namespace
}  // namespace oarlock
