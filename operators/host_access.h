// The few ways in which a kernel's host code meets device memory. Another device adds its overloads here.
#pragma once

#include <span>
#include <string_view>

#include "framework/cpu.h"

namespace oarlock {

// The least i below `count` for which test(i) holds, or `count`.
template <class Test>
int64_t find_first(Cpu& /*device*/, int64_t count, const Test& test) {
  int64_t i = 0;
  while (i < count && !test(i)) ++i;
  return i;
}

template <class T>
T to_host(Cpu& /*device*/, const T* element) {
  return *element;
}

// Host values, such as sequence offsets, where the device can read them. A device may keep its copy in `spare`.
inline const int64_t* to_device(Cpu& /*device*/, Variable& /*spare*/, std::span<const int64_t> values) {
  return values.data();
}

// The place of the first index that is neither in [0, bound) nor `*exempt`, or their count.
template <class Device>
int64_t find_outside(Device& device, std::span<const int64_t> indices, int64_t bound, const int64_t* exempt) {
  const int64_t* at = indices.data();
  const bool has_exempt = exempt != nullptr;
  const int64_t allowed = has_exempt ? *exempt : 0;
  return find_first(device, std::ssize(indices), [=] HOST_DEVICE(int64_t i) {
    return static_cast<uint64_t>(at[i]) >= static_cast<uint64_t>(bound) && !(has_exempt && at[i] == allowed);
  });
}

template <class Device>
void require_indices(Device& device, std::span<const int64_t> indices, int64_t bound, std::string_view what,
                     const int64_t* exempt = nullptr) {
  const int64_t bad = find_outside(device, indices, bound, exempt);
  if (bad == std::ssize(indices)) return;
  fail("the {} {} at position {} is outside [0, {})", what, to_host(device, &indices[bad]), bad, bound);
}

template <class Device>
void require_rows(Device& device, std::span<const int64_t> ids, int64_t height, const int64_t* padding) {
  const int64_t bad = find_outside(device, ids, height, padding);
  if (bad < std::ssize(ids)) fail("the id {} is outside a table of {} rows", to_host(device, &ids[bad]), height);
}

// Uninitialised working memory in one of an op's spare variables.
template <class T>
T* workspace(Variable& spare, int64_t count) {
  spare.dense().reset(dtype_of<T>(), {count});
  return spare.tensor().mutable_data<T>();
}

}  // namespace oarlock
