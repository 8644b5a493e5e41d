#include "operators/layout.h"

namespace oarlock {

void Strided::add_axis(int64_t size, int64_t step) {
  if (size == 1) return;
  if (rank > 0 && steps[rank - 1] == size * step) {
    sizes[rank - 1] *= size;
    steps[rank - 1] = step;
    return;
  }
  require(rank < Shape::kMaxRank, "this needs more than {} axes", Shape::kMaxRank);
  sizes[rank] = size;
  steps[rank++] = step;
}

int64_t Strided::rows() const {
  int64_t product = columns() == 0 ? 0 : 1;
  for (int axis = 0; axis + 1 < rank; ++axis) product *= sizes[axis];
  return product;
}

Strided broadcast_view(const Shape& from, const Shape& to) {
  Strided view;
  for (int axis = 0; axis < to.rank(); ++axis) view.add_axis(to[axis], from[axis] == 1 ? 0 : stride(from, axis));
  return view;
}

Lines Lines::along(const Shape& shape, int64_t axis) {
  const int at = shape.axis(axis);
  return {shape.count(0, at), shape[at], stride(shape, at)};
}

Fold::Fold(const Shape& shape, Axes axes) {
  bool begun = false;
  bool ended = false;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 1) continue;
    scattered |= axes[axis] && ended;
    begun |= axes[axis];
    ended |= begun && !axes[axis];
    (axes[axis] ? lines.extent : begun ? lines.inner : lines.outer) *= shape[axis];
  }
  if (!scattered) return;
  lines = {lines.count(), lines.extent, 1};
  for (const bool folded : {false, true}) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (axes[axis] == folded) reorder.add_axis(shape[axis], stride(shape, axis));
    }
  }
}

}  // namespace oarlock
