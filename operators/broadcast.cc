#include "operators/broadcast.h"

#include "operators/shape_rules.h"

namespace oarlock {

Shape aligned(const Shape& shape, int rank, int64_t axis) {
  if (shape.rank() == rank) return shape;
  const int64_t first = axis == -1 ? rank - shape.rank() : axis;
  int used = shape.rank();
  while (first >= 0 && first > rank - used && used > 0 && shape[used - 1] == 1) --used;  // Trailing ones may overhang.
  require(first >= 0 && first <= rank - used, "the shape {} does not fit into {} axes from axis {} on", shape, rank,
          axis);
  Shape padded;
  for (int at = 0; at < rank; ++at) padded.push_back(at >= first && at < first + used ? shape[at - first] : 1);
  return padded;
}

Meta broadcast(const Meta& x, const Meta& y, int64_t axis) {
  const int rank = std::max(x.rank(), y.rank());
  Shape shape = aligned(x.shape, rank, axis);
  const Shape other = aligned(y.shape, rank, axis);
  for (int at = 0; at < rank; ++at) {
    require(compatible(shape[at], other[at]) || shape[at] == 1 || other[at] == 1,
            "the shapes {} and {} do not broadcast with axis {}", x.shape, y.shape, axis);
    if (shape[at] == 1 || (shape[at] == kUnknown && other[at] != 1)) shape[at] = other[at];
  }
  return (x.rank() == rank ? x : y).with_shape(shape);
}

namespace {

// Sums a result's gradient over the axes along which an operand was stretched.
struct BroadcastBackward {
  static constexpr auto schema = "broadcast_backward(Grad: T, Operand: any, axis: int = -1) -> Out";
  static Meta infer(const Meta& grad, const Meta& operand, int64_t axis) {
    require_dense(operand, "Operand");
    require(compatible(broadcast(grad, operand, axis).shape, grad.shape), "{} is not the gradient of a result of {}",
            grad, operand);
    return operand.with_dtype(grad.dtype);
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> grad, const Variable& /*operand*/, int64_t axis, Out<T> out) {
    const Shape kept = aligned(out.shape(), grad.shape().rank(), axis);
    Axes axes;
    for (int at = 0; at < kept.rank(); ++at) axes[at] = kept[at] == 1;
    sum_axes(device, context.scratch[0], out.data(), grad.data(), Fold(grad.shape(), axes));
  }
};
OARLOCK_REGISTER_OP(BroadcastBackward, float, double);

}  // namespace
}  // namespace oarlock
