// For kernels that take a tensor and sparse rows alike.
#pragma once

#include "framework/op.h"

namespace oarlock {

// Gives `out` the ids of `x`, if that is sparse, and returns the values to be filled.
template <class T, class Device>
Out<T> values_like(Device& device, const Variable& x, Variable& out) {
  if (x.kind() == VarKind::kRows) {
    const auto count = static_cast<int64_t>(x.ids().size());
    out.reset_rows(x.meta(), count);
    device.copy(out.mutable_ids().data(), x.ids().data(), count);
  }
  return Out<T>(out.tensor());
}

// `x` itself if it is dense; otherwise its rows with each id once, held in `spare`.
template <class T, class Device>
const Variable& merged(Device& device, Variable& spare, const Variable& x) {
  require(x.kind() != VarKind::kResource, "{} stands where a tensor or sparse rows are needed", x.meta());
  if (x.kind() != VarKind::kRows) return x;
  device.template merge_rows<T>(spare, x);
  return spare;
}

}  // namespace oarlock
