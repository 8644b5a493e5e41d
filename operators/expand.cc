// Repeating an array along its axes.
#include "operators/integers.h"
#include "operators/layout.h"
#include "operators/shape_rules.h"

namespace oarlock {
namespace {

// How many copies of `tile` lie along an axis of `whole`.
int64_t copies(const Shape& tile, const Shape& whole, int axis) {
  return tile[axis] == 0 ? 0 : whole[axis] / tile[axis];
}

void require_tiling(const Shape& tile, const Shape& whole) {
  require(tile.rank() == whole.rank(), "{} cannot be repeated to {}: the ranks differ", tile, whole);
  for (int axis = 0; axis < tile.rank(); ++axis) {
    require(tile[axis] == kUnknown || whole[axis] == kUnknown || copies(tile, whole, axis) * tile[axis] == whole[axis],
            "{} cannot be repeated to {}", tile, whole);
  }
}

template <class Device, class T>
void repeat(Device& device, In<T> tile, Out<T> whole) {
  Strided view;
  for (int axis = 0; axis < tile.shape().rank(); ++axis) {
    view.add_axis(copies(tile.shape(), whole.shape(), axis), 0);
    view.add_axis(tile.dim(axis), stride(tile.shape(), axis));
  }
  copy_strided(device, whole.data(), tile.data(), view);
}

void repeat_gradient(Gradient& g) { g.set("X", g.op("expand_backward", {g.of("Out"), g.value("X")})); }

struct Expand {
  static constexpr auto schema =
      "expand(X: T, expand_times: ints = [], ExpandTimes: any?, expand_times_tensor: any[]?) -> Out";
  static Meta repeated(const Meta& x, const Shape& times, int64_t least) {
    require(times.rank() == x.rank(), "expand_times needs one number for each axis, but is {}", times);
    Shape shape;
    for (int axis = 0; axis < x.rank(); ++axis) {
      require(times[axis] >= least, "expand_times cannot be negative, but is {}", times);
      shape.push_back(Shape{times[axis], x.shape[axis]}.count());
    }
    return (x.rank() > 0 && times[0] == 1 ? x : x.without_lod()).with_shape(shape);
  }
  static Meta infer(const Meta& x, const Ints& listed, const Meta* whole, MetaList parts) {
    return repeated(x, expected_ints(listed, whole, parts), is_computed(whole, parts) ? kUnknown : 0);
  }
  static void grad(Gradient& g) { repeat_gradient(g); }
  template <class Device, class T>
  static void run(Device& device, In<T> x, const Ints& listed, const Variable* whole, VariableList parts,
                  Variable& out) {
    if (is_computed(whole, parts)) out.dense().reset(repeated(x.meta(), actual_ints(device, listed, whole, parts), 0));
    repeat(device, x, Out<T>(out.tensor()));
  }
};
OARLOCK_REGISTER_OP(Expand, float, double, int32_t, int64_t, bool);

struct ExpandAs {
  static constexpr auto schema = "expand_as(X: T, target_tensor: any) -> Out";
  static constexpr auto layer = "(x, target_tensor, name)";
  static Meta infer(const Meta& x, const Meta& target) {
    require_dense(target, "target_tensor");
    require_tiling(x.shape, target.shape);
    return {x.dtype, target.shape};
  }
  static void grad(Gradient& g) { repeat_gradient(g); }
  template <class Device, class T>
  static void run(Device& device, In<T> x, const Variable& /*target*/, Out<T> out) {
    repeat(device, x, out);
  }
};
OARLOCK_REGISTER_OP(ExpandAs, float, double, int32_t, int64_t, bool);

struct ExpandBackward {
  static constexpr auto schema = "expand_backward(Grad: T, X: T) -> Out";
  static Meta infer(const Meta& grad, const Meta& x) {
    require_tiling(x.shape, grad.shape);
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> grad, In<T> /*x*/, Out<T> out) {
    if (out.size() == 0) return;
    Shape tiled;  // Each axis as two: that of the copies, then that of one copy.
    Axes summed;
    for (int axis = 0; axis < out.shape().rank(); ++axis) {
      if (const int64_t count = copies(out.shape(), grad.shape(), axis); count != 1) {
        tiled.push_back(count);
        summed.set(tiled.rank() - 1);
      }
      if (out.dim(axis) != 1) tiled.push_back(out.dim(axis));
    }
    sum_axes(device, context.scratch[0], out.data(), grad.data(), Fold(tiled, summed));
  }
};
OARLOCK_REGISTER_OP(ExpandBackward, float, double);

}  // namespace
}  // namespace oarlock
