// What the ops over sequences share. A sequence is a run of rows: one of a LoD's last level, or the start of a padded
// line.
#pragma once

#include <string_view>
#include <vector>

#include "framework/op.h"
#include "operators/host_access.h"
#include "operators/integers.h"
#include "operators/shape_rules.h"

namespace oarlock {

using Offsets = std::vector<int64_t>;

// Scripts do not always declare their LoD, so a value whose height is still open gets the benefit of the doubt.
void require_sequences(const Meta& x, std::string_view slot);
// For a length, an offset or the like: int32 or int64, one for each sequence.
void require_one_each(const Meta& numbers, int64_t sequences, std::string_view slot);
// Tokens are a column of sequences, or with their lengths [sequences, steps]. Returns the number of sequences.
int64_t check_tokens(const Meta& tokens, const Meta* lengths, std::string_view slot);

// `x` with other rows, which form one level of sequences. The second is for a graph that is being built.
Meta with_sequences(const Meta& x, Offsets offsets);
Meta with_open_sequences(const Meta& x);

// Those of the last level, while a program runs.
const Offsets& offsets_of(const Meta& x);

// Where each sequence lies among the rows, on the host.
struct Spans {
  Ints firsts;
  Ints lengths;

  static Spans of(const Meta& x);
  // Lines of `width` rows. Throws if a length does not fit.
  static Spans padded(Ints lengths, int64_t width);

  int64_t count() const { return std::ssize(lengths); }
  int64_t longest() const;
  Offsets packed_offsets() const;
  Ints rows() const;  // Of all sequences, in order.
};

// The same, for a device's lambda.
struct SpansView {
  const int64_t* firsts;
  const int64_t* lengths;
};

// `memory` must outlive the kernel's call.
template <class Device>
SpansView spans_to_device(Device& device, Variable& spare, const Spans& spans, Ints& memory) {
  memory = spans.firsts;
  memory.insert(memory.end(), spans.lengths.begin(), spans.lengths.end());
  const int64_t* both = to_device(device, spare, memory);
  return {both, both + spans.count()};
}

template <class Device>
Ints integers_to_host(Device& device, const Variable& numbers) {
  require(numbers.kind() == VarKind::kTensor, "{} stands where whole numbers are needed", numbers.meta());
  const Tensor& tensor = numbers.tensor();
  Ints values(tensor.count());
  if (tensor.dtype() != DType::kInt32) {
    to_host(device, values.data(), tensor.data<int64_t>(), tensor.count());
    return values;
  }
  std::vector<int32_t> narrow(tensor.count());
  to_host(device, narrow.data(), tensor.data<int32_t>(), tensor.count());
  std::ranges::copy(narrow, values.begin());
  return values;
}

// Those of `x`: [N, T, ...] if `lengths` is given, and otherwise rows with LoD.
template <class Device>
Spans spans_of(Device& device, const Meta& x, const Variable* lengths) {
  return lengths != nullptr ? Spans::padded(integers_to_host(device, *lengths), x.dim(1)) : Spans::of(x);
}

// Row i of `out` becomes row sources[i] of `x`, or zeros for kNoRow.
inline constexpr int64_t kNoRow = -1;
template <class Device, class T>
void take_rows(Device& device, Variable& spare, T* out, const T* x, int64_t height, int64_t width,
               const Ints& sources) {
  const int64_t padding = kNoRow;
  device.gather_rows(out, width, x, height, width, {to_device(device, spare, sources), sources.size()}, &padding);
}

// The gradient of take_rows, without kNoRow.
template <class Device, class T>
void return_rows(Device& device, Variable& spare, Out<T> out, int64_t height, int64_t width, In<T> grad,
                 const Ints& sources) {
  require(grad.size() == std::ssize(sources) * width, "{} is not the gradient of {} rows", grad.meta(), sources.size());
  device.fill(out.data(), out.size(), T{0});
  device.scatter_add_rows(out.data(), height, width, {to_device(device, spare, sources), sources.size()}, grad.data());
}

}  // namespace oarlock
