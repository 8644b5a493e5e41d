// Fluid's broadcasting: the operand of lower rank is laid against the other from `axis` on (-1: against its end), and
// then a size of 1 stretches on either side.
#pragma once

#include "operators/layout.h"

namespace oarlock {

// The shape padded with ones to `rank` axes.
Shape aligned(const Shape& shape, int rank, int64_t axis);
Meta broadcast(const Meta& x, const Meta& y, int64_t axis);

// The elements of `x` stretched to the shape `to`: a copy in `spare` unless they already fill it.
template <class Device, class T>
const T* stretched(Device& device, Variable& spare, In<T> x, const Shape& to, int64_t axis) {
  if (x.size() == to.count()) return x.data();
  T* copy = workspace<T>(spare, to.count());
  copy_strided(device, copy, x.data(), broadcast_view(aligned(x.shape(), to.rank(), axis), to));
  return copy;
}

// out = function(x, y), for any pair of shapes.
template <class Device, class T, class R, class Function>
void map_pairs(Device& device, Context& context, In<T> x, In<T> y, int64_t axis, Out<R> out, const Function& function) {
  const T* a = stretched(device, context.scratch[0], x, out.shape(), axis);
  const T* b = stretched(device, context.scratch[1], y, out.shape(), axis);
  device.map(out.size(), [=] HOST_DEVICE(int64_t i) { out[i] = function(a[i], b[i]); });
}

}  // namespace oarlock
