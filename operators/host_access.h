// The few ways in which a kernel's host code meets device memory.
//
// `find_first`, `find_outside` and `to_host` make the host wait for a GPU. The `require_*` functions do not: a GPU
// skips the rest of the step, and the error comes when the host next waits.
#pragma once

#include <span>
#include <string_view>

#include "framework/cpu.h"
#ifdef OARLOCK_GPU
#include "framework/gpu/gpu.h"
#endif

namespace oarlock {

// Uninitialised working memory in one of an op's spare variables.
template <class T>
T* workspace(Variable& spare, int64_t count) {
  spare.dense().reset(dtype_of<T>(), {count});
  return spare.tensor().mutable_data<T>();
}

// The least i below `count` for which test(i) holds, or `count`.
template <class Test>
int64_t find_first(Cpu& /*device*/, int64_t count, const Test& test) {
  int64_t i = 0;
  while (i < count && !test(i)) ++i;
  return i;
}

// Calls refuse(i, values[i]), which throws, for the least i at which is_bad(values[i]) holds. A GPU keeps a copy of
// `refuse` for later, so that must capture by value.
template <class T, class Test, class Refuse>
void require_none(Cpu& device, std::span<const T> values, const Test& is_bad, const Refuse& refuse) {
  const int64_t bad = find_first(device, std::ssize(values), [&](int64_t i) { return is_bad(values[i]); });
  if (bad < std::ssize(values)) refuse(bad, values[bad]);
}

template <class T>
T to_host(Cpu& /*device*/, const T* element) {
  return *element;
}

template <class T>
void to_host(Cpu& device, T* to, const T* from, int64_t count) {
  device.copy(to, from, count);
}

// Host values, such as sequence offsets, where the device can read them. A device may keep its copy in `spare`.
inline const int64_t* to_device(Cpu& /*device*/, Variable& /*spare*/, std::span<const int64_t> values) {
  return values.data();
}

// Holds for an index that is neither in [0, bound) nor exempt.
class IsOutside {
 public:
  IsOutside(int64_t bound, const int64_t* exempt)
      : bound_(bound), has_exempt_(exempt != nullptr), exempt_(exempt != nullptr ? *exempt : 0) {}
  HOST_DEVICE bool operator()(int64_t index) const {
    return static_cast<uint64_t>(index) >= static_cast<uint64_t>(bound_) && !(has_exempt_ && index == exempt_);
  }

 private:
  int64_t bound_;
  bool has_exempt_;
  int64_t exempt_;
};

// The place of the first index that is neither in [0, bound) nor `*exempt`, or their count.
template <class Device>
int64_t find_outside(Device& device, std::span<const int64_t> indices, int64_t bound, const int64_t* exempt) {
  const int64_t* at = indices.data();
  const IsOutside is_outside(bound, exempt);
  return find_first(device, std::ssize(indices), [=] HOST_DEVICE(int64_t i) { return is_outside(at[i]); });
}

// `what` is a literal.
template <class Device>
void require_indices(Device& device, std::span<const int64_t> indices, int64_t bound, std::string_view what,
                     const int64_t* exempt = nullptr) {
  require_none(device, indices, IsOutside(bound, exempt), [=](int64_t position, int64_t index) {
    fail("the {} {} at position {} is outside [0, {})", what, index, position, bound);
  });
}

template <class Device>
void require_rows(Device& device, std::span<const int64_t> ids, int64_t height, const int64_t* padding) {
  require_none(device, ids, IsOutside(height, padding),
               [=](int64_t, int64_t id) { fail("the id {} is outside a table of {} rows", id, height); });
}

}  // namespace oarlock
