// The same elements under another shape, or in another order of axes.
#include "operators/integers.h"
#include "operators/layout.h"
#include "operators/shape_rules.h"

namespace oarlock {
namespace {

using WithCarrier = std::array<Meta, 2>;

template <class Parameter>
struct Reshaping {
  static void grad(Gradient& g) { g.set("X", g.op("reshape_backward", {g.of("Out"), g.value("XShape")})); }
  template <class Device, class T>
  static void run(Device& device, In<T> x, Parameter /*parameter*/, Out<T> out) {
    device.copy(out.data(), x.data(), x.size());
  }
};

// A size of 0 keeps the input's, and one size of -1 takes what is left.
struct Reshape : Reshaping<const Ints&> {
  static constexpr auto schema = "reshape2(X: T, shape: ints = [], Shape: any?, ShapeTensor: any[]?) -> Out, XShape";
  static WithCarrier infer(const Meta& x, const Ints& listed, const Meta* whole, MetaList parts) {
    Shape shape = expected_ints(listed, whole, parts);
    if (!is_computed(whole, parts)) return {reshaped(x, shape), shape_carrier(x)};
    for (int axis = 0; axis < shape.rank(); ++axis)
      shape[axis] = shape[axis] == 0 ? x.dim(axis) : std::max(shape[axis], kUnknown);
    return {x.with_shape(at_least_one_axis(shape)), shape_carrier(x)};
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, const Ints& listed, const Variable* whole, VariableList parts,
                  Variable& out) {
    if (is_computed(whole, parts)) out.dense().reset(reshaped(x.meta(), actual_ints(device, listed, whole, parts)));
    device.copy(out.tensor().mutable_data<T>(), x.data(), x.size());
  }
  static Meta reshaped(const Meta& x, const Shape& asked) {
    Shape shape = at_least_one_axis(asked);
    int open = -1;
    for (int axis = 0; axis < asked.rank(); ++axis) {
      require(asked[axis] >= 0 || (asked[axis] == -1 && open < 0), "the shape {} may have one negative size, -1",
              asked);
      if (asked[axis] == 0) shape[axis] = x.dim(axis);
      if (asked[axis] == -1) shape[open = axis] = 1;
    }
    const int64_t have = x.count();
    const int64_t given = shape.count();
    const bool known = have != kUnknown && given != kUnknown;
    require(!known || (open < 0 ? have == given : given > 0 && have % given == 0),
            "{} elements do not fit the shape {}", have, asked);
    if (open >= 0) shape[open] = known ? have / given : kUnknown;
    return x.with_shape(shape);
  }
};
OARLOCK_REGISTER_OP(Reshape, float, double, int32_t, int64_t, bool);

struct Squeeze : Reshaping<const Ints&> {
  static constexpr auto schema = "squeeze2(X: T, axes: ints = []) -> Out, XShape";
  static WithCarrier infer(const Meta& x, const Ints& axes) {
    Axes dropped;
    for (const int64_t axis : axes) {
      require(compatible(x.dim(axis), 1), "axis {} has size {}, not 1", axis, x.dim(axis));
      dropped.set(x.shape.axis(axis));
    }
    Shape shape;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (axes.empty() ? x.shape[axis] != 1 : !dropped[axis]) shape.push_back(x.shape[axis]);
    }
    return {x.with_shape(at_least_one_axis(shape)), shape_carrier(x)};
  }
};
OARLOCK_REGISTER_OP(Squeeze, float, double, int32_t, int64_t, bool);

// Axes are inserted one after the other.
struct Unsqueeze : Reshaping<const Ints&> {
  static constexpr auto schema = "unsqueeze2(X: T, axes: ints) -> Out, XShape";
  static WithCarrier infer(const Meta& x, const Ints& axes) {
    Shape shape = x.shape;
    for (const int64_t axis : axes) shape = with_axis(shape, axis, 1);
    return {(shape.rank() > 0 && shape[0] == 1 ? x.without_lod() : x).with_shape(shape), shape_carrier(x)};
  }
};
OARLOCK_REGISTER_OP(Unsqueeze, float, double, int32_t, int64_t, bool);

struct Flatten : Reshaping<int64_t> {
  static constexpr auto schema = "flatten2(X: T, axis: int = 1) -> Out, XShape";
  static WithCarrier infer(const Meta& x, int64_t axis) {
    require(axis >= 0 && axis <= x.rank(), "the axis must be from 0 to {}, but is {}", x.rank(), axis);
    return {x.with_shape({x.shape.count(0, axis), x.shape.count(axis, x.rank())}), shape_carrier(x)};
  }
};
OARLOCK_REGISTER_OP(Flatten, float, double, int32_t, int64_t, bool);

struct ReshapeBackward {
  static constexpr auto schema = "reshape_backward(Grad: T, XShape: any) -> Out";
  static Meta infer(const Meta& grad, const Meta& carrier) {
    const Shape shape = carried_shape(carrier);
    require(compatible(grad.count(), shape.count()), "the gradient does not fit the shape {}", shape);
    return grad.with_shape(shape);
  }
  template <class Device, class T>
  static void run(Device& device, In<T> grad, const Variable& /*carrier*/, Out<T> out) {
    device.copy(out.data(), grad.data(), grad.size());
  }
};
OARLOCK_REGISTER_OP(ReshapeBackward, float, double);

struct Transpose {
  static constexpr auto schema = "transpose2(X: T, axis: ints) -> Out, XShape";
  static WithCarrier infer(const Meta& x, const Ints& order) {
    Axes seen;
    Shape shape;
    for (const int64_t axis : order) {
      seen.set(x.shape.axis(axis));
      shape.push_back(x.dim(axis));
    }
    require(seen.count() == order.size() && shape.rank() == x.rank(), "the order must name each axis once");
    return {Meta{x.dtype, shape}, shape_carrier(x)};
  }
  static void grad(Gradient& g) {
    const Ints& order = g.attribute_as<Ints>("axis");
    const Shape any{std::span(order)};
    Ints inverse(order.size());
    for (int at = 0; at < any.rank(); ++at) inverse[any.axis(order[at])] = at;
    g.set("X", g.op("transpose2", {g.of("Out")}, {{"axis", inverse}}));
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, const Ints& order, Out<T> out) {
    Strided view;
    for (const int64_t axis : order) view.add_axis(x.dim(axis), stride(x.shape(), x.shape().axis(axis)));
    copy_strided(device, out.data(), x.data(), view);
  }
};
OARLOCK_REGISTER_OP(Transpose, float, double, int32_t, int64_t, bool);

}  // namespace
}  // namespace oarlock
