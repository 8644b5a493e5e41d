// For kernels that take a tensor and sparse rows alike.
#pragma once

#include "framework/op.h"

namespace oarlock {

inline void require_elements(const Meta& x) {
  require(x.kind != VarKind::kResource, "{} stands where a tensor or sparse rows are needed", x);
}

// Gives `out` the ids of `x`, if that is sparse, and returns the values to be filled.
template <class T, class Device>
Out<T> values_like(Device& device, const Variable& x, Variable& out) {
  require_elements(x.meta());
  if (x.kind() == VarKind::kRows) {
    const auto count = static_cast<int64_t>(x.ids().size());
    out.reset_rows(x.meta(), count);
    device.copy(out.mutable_ids().data(), x.ids().data(), count);
    if (x.is_distinct()) out.mark_distinct();
  }
  return Out<T>(out.tensor());
}

// `x` with each id once: itself if it is dense or has no repeats, and otherwise held in `spare`.
template <class T, class Device>
const Variable& merged(Device& device, Variable& spare, const Variable& x) {
  require_elements(x.meta());
  if (x.kind() != VarKind::kRows || x.is_distinct()) return x;
  device.template merge_rows<T>(spare, x);
  return spare;
}

}  // namespace oarlock
