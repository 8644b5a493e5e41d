// The few ways in which a kernel's host code meets device memory.
//
// `find_first` and `to_host` make the host wait for a GPU. The `require_*` functions do not: a GPU
// skips the rest of the step, and the error comes when the host next waits.
#pragma once

#include <array>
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

// Cuts one spare variable into arrays of these sizes.
template <class T, size_t kCount>
std::array<T*, kCount> workspaces(Variable& spare, const int64_t (&sizes)[kCount]) {
  int64_t total = 0;
  for (const int64_t size : sizes) total += size;
  std::array<T*, kCount> arrays{workspace<T>(spare, total)};
  for (size_t i = 1; i < kCount; ++i) arrays[i] = arrays[i - 1] + sizes[i - 1];
  return arrays;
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

// Holds for an index that is neither in [0, bound) nor exempt. No index lies within an unknown bound.
class IsOutside {
 public:
  IsOutside(int64_t bound, const int64_t* exempt)
      : bound_(std::max<int64_t>(bound, 0)), has_exempt_(exempt != nullptr), exempt_(exempt != nullptr ? *exempt : 0) {}
  HOST_DEVICE bool operator()(int64_t index) const {
    return static_cast<uint64_t>(index) >= static_cast<uint64_t>(bound_) && !(has_exempt_ && index == exempt_);
  }

 private:
  int64_t bound_;
  bool has_exempt_;
  int64_t exempt_;
};

// `what` is a literal.
template <class Device>
void require_indices(Device& device, std::span<const int64_t> indices, int64_t bound, std::string_view what,
                     const int64_t* exempt = nullptr) {
  require_none(device, indices, IsOutside(bound, exempt), [=](int64_t position, int64_t index) {
    fail("the {} {} at position {} is outside [0, {})", what, index, position, bound);
  });
}

}  // namespace oarlock
