// Sums, means, products and extremes over some axes.
#include <limits>

#include "operators/broadcast.h"
#include "operators/scalar_math.h"
#include "operators/shape_rules.h"
#include "operators/term.h"

namespace oarlock {
namespace {

Axes folded_axes(const Shape& shape, const Ints& dims, bool all) {
  Axes axes;
  if (all) return axes.set();
  require(!dims.empty(), "no axis is given");
  for (const int64_t dim : dims) axes.set(shape.axis(dim));
  return axes;
}

Shape folded_shape(const Shape& shape, Axes axes, bool keep) {
  Shape rest;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!axes[axis] || keep) rest.push_back(axes[axis] ? 1 : shape[axis]);
  }
  return at_least_one_axis(rest);
}

struct Reduction {
  static Meta infer(const Meta& x, const Ints& dims, bool keep, bool all) {
    const Axes axes = folded_axes(x.shape, dims, all);
    return (axes[0] ? x.without_lod() : x).with_shape(folded_shape(x.shape, axes, keep));
  }
  // Repeats a result, or its gradient, along the folded axes.
  static std::string spread(Gradient& g, const std::string& folded, bool divide = false) {
    const Attributes attributes = {
        {"dim", g.attribute("dim")}, {"reduce_all", g.attribute("reduce_all")}, {"divide", divide}};
    return g.op("reduce_backward", {folded, g.value("X")}, attributes);
  }
};

// `Self::combine` joins two elements, and `Self::identity` is the result of none.
template <class Self>
struct Folding : Reduction {
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> input, const Ints& dims, bool /*keep*/, bool all,
                  Out<T> out) {
    const Fold fold(input.shape(), folded_axes(input.shape(), dims, all));
    const T* x = fold.arrange(device, context.scratch[0], input.data());
    const Lines lines = fold.lines;
    device.reduce(
        out.data(), out.size(), lines.extent, Self::template identity<T>(),
        [=] HOST_DEVICE(int64_t i, int64_t j) { return x[lines.at(i, j)]; },
        [] HOST_DEVICE(T a, T b) { return Self::combine(a, b); });
  }
};

template <class Device, class T>
void divide_all(Device& device, T* values, int64_t count, int64_t divisor) {
  device.map(count, [=] HOST_DEVICE(int64_t i) { values[i] /= static_cast<T>(divisor); });
}

struct ReduceSum : Folding<ReduceSum> {
  static constexpr auto schema =
      "reduce_sum(X: T, dim: ints = [0], keep_dim: bool = false, reduce_all: bool = false) -> Out";
  template <class T>
  static T identity() {
    return 0;
  }
  template <class T>
  static HOST_DEVICE T combine(T a, T b) {
    return wrapping_sum(a, b);
  }
  static void grad(Gradient& g) { g.set("X", spread(g, g.of("Out"))); }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, const Ints& dims, bool /*keep*/, bool all, Out<T> out) {
    if constexpr (std::is_integral_v<T>)
      Folding::run<Device, T>(device, context, x, dims, false, all, out);
    else
      sum_axes(device, context.scratch[0], out.data(), x.data(), Fold(x.shape(), folded_axes(x.shape(), dims, all)));
  }
};
OARLOCK_REGISTER_OP(ReduceSum, float, double, int32_t, int64_t);

struct ReduceMean : Reduction {
  static constexpr auto schema =
      "reduce_mean(X: T, dim: ints = [0], keep_dim: bool = false, reduce_all: bool = false) -> Out";
  static void grad(Gradient& g) { g.set("X", spread(g, g.of("Out"), true)); }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, const Ints& dims, bool /*keep*/, bool all, Out<T> out) {
    const Fold fold(x.shape(), folded_axes(x.shape(), dims, all));
    require(std::is_floating_point_v<T> || fold.lines.extent > 0, "an empty axis of integers has no mean");
    ReduceSum::run<Device, T>(device, context, x, dims, false, all, out);
    divide_all(device, out.data(), out.size(), fold.lines.extent);
  }
};
OARLOCK_REGISTER_OP(ReduceMean, float, double, int32_t, int64_t);

struct Mean {
  static constexpr auto schema = "mean(X: T) -> Out";
  static constexpr auto layer = "(x, name)";
  static Meta infer(const Meta& x) { return {x.dtype, {1}}; }
  static void grad(Gradient& g) {
    g.set("X", g.op("reduce_backward", {g.of("Out"), g.value("X")}, {{"reduce_all", true}, {"divide", true}}));
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, Out<T> out) {
    ReduceMean::run<Device, T>(device, context, x, {}, false, true, out);
  }
};
OARLOCK_REGISTER_OP(Mean, float, double);

struct ReduceProduct : Folding<ReduceProduct> {
  static constexpr auto schema =
      "reduce_prod(X: T, dim: ints = [0], keep_dim: bool = false, reduce_all: bool = false) -> Out";
  template <class T>
  static T identity() {
    return 1;
  }
  template <class T>
  static HOST_DEVICE T combine(T a, T b) {
    return wrapping_product(a, b);
  }
  // The product of the other elements. Zeros are counted apart, since they cannot be divided out.
  static void grad(Gradient& g) {
    const auto over_line = [&](const char* type, const Term& term) {
      return Term(g, spread(g, term.through(type, g.attributes())));
    };
    const Term x = value_of(g, "X");
    const Term is_zero = 1 - x.through("sign").through("abs");
    const Term nonzero = x + is_zero;
    const Term no_other_zero = 1 - (over_line("reduce_sum", is_zero) - is_zero).through("sign");
    g.set("X", Term(g, spread(g, g.of("Out"))) * over_line("reduce_prod", nonzero) / nonzero * no_other_zero);
  }
};
OARLOCK_REGISTER_OP(ReduceProduct, float, double, int32_t, int64_t);

template <bool kAll>
struct Quantifier : Folding<Quantifier<kAll>> {
  template <class T>
  static T identity() {
    return kAll;
  }
  static HOST_DEVICE bool combine(bool a, bool b) { return kAll ? a && b : a || b; }
};

struct ReduceAll : Quantifier<true> {
  static constexpr auto schema =
      "reduce_all(X: T, dim: ints = [0], keep_dim: bool = false, reduce_all: bool = false) -> Out";
};
OARLOCK_REGISTER_OP(ReduceAll, bool);

struct ReduceAny : Quantifier<false> {
  static constexpr auto schema =
      "reduce_any(X: T, dim: ints = [0], keep_dim: bool = false, reduce_all: bool = false) -> Out";
};
OARLOCK_REGISTER_OP(ReduceAny, bool);

template <bool kLargest>
struct Extreme : Folding<Extreme<kLargest>> {
  static Meta infer(const Meta& x, const Ints& dims, bool keep, bool all) {
    Meta out = Reduction::infer(x, dims, keep, all);
    require(x.count() != 0 || out.count() <= 0, "an empty axis has no extreme");
    return out;
  }
  // As in Fluid, each of several equal extremes gets the whole gradient.
  static void grad(Gradient& g) {
    const std::string extreme = Reduction::spread(g, g.value("Out"));
    g.set("X", g.op("extreme_backward", {g.value("X"), extreme, Reduction::spread(g, g.of("Out"))}));
  }
  template <class T>
  static T identity() {
    using Limits = std::numeric_limits<T>;
    if constexpr (Limits::has_infinity) return kLargest ? -Limits::infinity() : Limits::infinity();
    return kLargest ? Limits::lowest() : Limits::max();
  }
  template <class T>
  static HOST_DEVICE T combine(T a, T b) {
    return (kLargest ? a < b : b < a) || is_nan(b) ? b : a;
  }
};

struct ReduceMax : Extreme<true> {
  static constexpr auto schema =
      "reduce_max(X: T, dim: ints = [0], keep_dim: bool = false, reduce_all: bool = false) -> Out";
};
OARLOCK_REGISTER_OP(ReduceMax, float, double, int32_t, int64_t);

struct ReduceMin : Extreme<false> {
  static constexpr auto schema =
      "reduce_min(X: T, dim: ints = [0], keep_dim: bool = false, reduce_all: bool = false) -> Out";
};
OARLOCK_REGISTER_OP(ReduceMin, float, double, int32_t, int64_t);

struct CumulativeSum {
  static constexpr auto schema = "cumsum(X: T, axis: int = -1, exclusive: bool = false, reverse: bool = false) -> Out";
  static constexpr auto layer = "(x, axis=None, exclusive=None, reverse=None)";
  static Meta infer(const Meta& x, int64_t axis) {
    x.shape.axis(axis);
    return x;
  }
  static void grad(Gradient& g) {
    Attributes mirrored = g.attributes();
    mirrored["reverse"] = !g.attribute_as<bool>("reverse");
    g.set("X", g.op("cumsum", {g.of("Out")}, mirrored));
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, int64_t axis, bool exclusive, bool reverse, Out<T> out) {
    const Lines lines = Lines::along(x.shape(), axis);
    device.map(
        lines.count(),
        [=] HOST_DEVICE(int64_t line) {
          T total = 0;
          for (int64_t j = 0; j < lines.extent; ++j) {
            const int64_t at = lines.at(line, reverse ? lines.extent - 1 - j : j);
            const T before = total;
            total = wrapping_sum(total, x[at]);
            out[at] = exclusive ? before : total;
          }
        },
        lines.extent);
  }
};
OARLOCK_REGISTER_OP(CumulativeSum, float, double, int32_t, int64_t);

struct ReduceBackward {
  static constexpr auto schema =
      "reduce_backward(Grad: T, X: T, dim: ints = [], reduce_all: bool, divide: bool) -> Out";
  static Meta infer(const Meta& grad, const Meta& x, const Ints& dims, bool all) {
    require(compatible(grad.count(), Reduction::infer(x, dims, false, all).count()), "Grad is not a fold of X");
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> grad, In<T> /*x*/, const Ints& dims, bool all, bool divide, Out<T> out) {
    const Shape kept = folded_shape(out.shape(), folded_axes(out.shape(), dims, all), true);
    copy_strided(device, out.data(), grad.data(), broadcast_view(kept, out.shape()));
    if (divide && out.size() > 0) divide_all(device, out.data(), out.size(), out.size() / grad.size());
  }
};
OARLOCK_REGISTER_OP(ReduceBackward, float, double);

struct ExtremeBackward {
  static constexpr auto schema = "extreme_backward(X: T, Extreme: T, Grad: T) -> Out";
  static Meta infer(const Meta& x, const Meta& extreme, const Meta& grad) {
    require_gradient(extreme, x.shape);
    require_gradient(grad, x.shape);
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, In<T> extreme, In<T> grad, Out<T> out) {
    device.map(x.size(), [=] HOST_DEVICE(int64_t i) { out[i] = x[i] == extreme[i] ? grad[i] : 0; });
  }
};
OARLOCK_REGISTER_OP(ExtremeBackward, float, double);

}  // namespace
}  // namespace oarlock
