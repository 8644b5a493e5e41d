// Indices, sizes and bounds that a program computes, in tensors of int32 or int64.
#pragma once

#include "framework/op.h"
#include "operators/host_access.h"

namespace oarlock {

inline void require_integers(const Meta& meta) {
  require(meta.kind == VarKind::kTensor && (meta.dtype == DType::kInt32 || meta.dtype == DType::kInt64),
          "{} stands where int32 or int64 is needed", meta);
}

// The elements on the device: the variable's own, or a wider copy in `spare`.
template <class Device>
std::span<const int64_t> as_int64(Device& device, Variable& spare, const Variable& integers) {
  require_integers(integers.meta());
  if (integers.meta().dtype == DType::kInt64) return In<int64_t>(integers.tensor()).span();
  const In<int32_t> narrow(integers.tensor());
  auto* wide = workspace<int64_t>(spare, narrow.size());
  device.map(narrow.size(), [=] HOST_DEVICE(int64_t i) { wide[i] = narrow[i]; });
  return {wide, static_cast<size_t>(narrow.size())};
}

// Fluid gives an op a few integers, such as a shape, in one of three ways: `listed` in an attribute, as one `whole`
// tensor, or as `parts` of one element each. With either of the last two the attribute only tells shape rules what to
// expect, and the kernel sizes the result.
template <class Whole, class Parts>
bool is_computed(const Whole* whole, const Parts& parts) {
  return whole != nullptr || !parts.empty();
}

// For a shape rule. Those that cannot be known yet are -1.
inline Shape expected_ints(const Ints& listed, const Meta* whole, MetaList parts) {
  int64_t count = parts.empty() ? std::ssize(listed) : std::ssize(parts);
  for (const Meta* part : parts) {
    require_integers(*part);
    require(compatible(part->count(), 1), "{} stands where one integer is needed", *part);
  }
  if (parts.empty() && whole != nullptr) {
    require_integers(*whole);
    require(whole->count() != kUnknown || !listed.empty(), "the length of {} must be known", *whole);
    if (whole->count() != kUnknown) count = whole->count();
  }
  if (count == std::ssize(listed)) return Shape(listed);
  Shape unknown;
  for (int64_t i = 0; i < count; ++i) unknown.push_back(kUnknown);
  return unknown;
}

// For a kernel, whose shape rule has called expected_ints.
template <class Device>
Shape actual_ints(Device& device, const Ints& listed, const Variable* whole, VariableList parts) {
  if (!is_computed(whole, parts)) return Shape(listed);
  Shape values;
  const auto read = [&](const Tensor& tensor) {
    for (int64_t i = 0; i < tensor.count(); ++i) {
      values.push_back(tensor.dtype() == DType::kInt32 ? to_host(device, tensor.data<int32_t>() + i)
                                                       : to_host(device, tensor.data<int64_t>() + i));
    }
  };
  if (parts.empty()) read(whole->tensor());
  for (const Variable* part : parts) read(part->tensor());
  return values;
}

}  // namespace oarlock
