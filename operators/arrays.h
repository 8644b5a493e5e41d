// What the ops on tensor arrays share.
#pragma once

#include "framework/op.h"
#include "operators/host_access.h"
#include "operators/shape_rules.h"

namespace oarlock {

inline constexpr int64_t kMostItems = 1'000'000;

inline void require_array(const Meta& meta) {
  require(meta.kind == VarKind::kArray, "an array is needed, but this is {}", meta);
}

// Leaves the first size open, so that the executor does not size a result by the array's first item.
inline void start_array(Variable& array, const Meta& item) {
  array.reset_array({item.dtype, with_size(at_least_one_axis(item.shape), 0, kUnknown), item.lod_level});
}

template <class Device>
size_t item_index(Device& device, In<int64_t> index) {
  require(index.size() == 1, "an array's index must be one number, but is {}", index.meta());
  const int64_t place = to_host(device, index.data());
  require(place >= 0 && place < kMostItems, "the index {} is outside [0, {}), which an array can hold", place,
          kMostItems);
  return place;
}

inline const Tensor& item_of(const Variable& array, size_t index) {
  require(index < array.items().size(), "the array has {} items, so none at index {}", array.items().size(), index);
  const Variable& item = array.items()[index];
  require(item.kind() == VarKind::kTensor, "nothing has been written at index {} of the array", index);
  return item.tensor();
}

}  // namespace oarlock
