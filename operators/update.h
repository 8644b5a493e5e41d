// Applies an optimizer's rule to a parameter and its accumulators, for a dense or a sparse gradient.
//
// A rule is `rule(gradient, state...)` on single elements, so an element's bits depend on nothing but its own history:
// not on threads, nor on how a parameter is cut among servers. It is made by `make_rule()` on the device, where the
// learning rate lies.
#pragma once

#include "operators/host_access.h"
#include "operators/sparse.h"

namespace oarlock {

// What a sparse gradient does to the rows that it does not name.
enum class OtherRows {
  kRest,
  kSeeZero,
  kFade,  // They see zero, and that changes nothing while their accumulators are zero too.
};

inline void require_like_parameter(const Meta& parameter, std::initializer_list<const Meta*> others) {
  for (const Meta* other : others) {
    require(compatible(parameter.shape, other->shape),
            "the gradient and the accumulators must have the parameter's shape {}, but one is {}", parameter.shape,
            other->shape);
  }
}

inline void require_scalars(std::initializer_list<const Meta*> scalars) {
  for (const Meta* scalar : scalars) {
    require(compatible(scalar->count(), 1), "a learning rate or a power of beta must be one number, not {}", *scalar);
  }
}

namespace update_detail {

inline constexpr int64_t kBlock = 2048;  // Elements that share one making of the rule.
inline constexpr int64_t kRowsAhead = 32;

template <class Rule, class T, class... State>
HOST_DEVICE void with_gradient(const Rule rule, int64_t count, const T* __restrict gradient,
                               State* __restrict... state) {
  for (int64_t i = 0; i < count; ++i) rule(gradient[i], state[i]...);
}

template <class T, class Rule, class... State>
[[gnu::always_inline]] HOST_DEVICE inline void with_zeros(const Rule rule, int64_t count, State* __restrict... state) {
  for (int64_t i = 0; i < count; ++i) rule(T{0}, state[i]...);
}

template <class Device, class MakeRule, class T, class... State>
void dense(Device& device, const MakeRule& make_rule, In<T> gradient, State*... state) {
  device.map((gradient.size() + kBlock - 1) / kBlock,
             [=] HOST_DEVICE(int64_t block) {
               const int64_t at = block * kBlock;
               const int64_t left = gradient.size() - at;
               with_gradient(make_rule(), left < kBlock ? left : kBlock, gradient.data() + at, (state + at)...);
             },
             kBlock);
}

template <class Device, class MakeRule, class T, class... State>
void named_rows(Device& device, const MakeRule& make_rule, const int64_t* ids, In<T> gradient, State*... state) {
  constexpr int64_t kRows = 64;
  const int64_t width = gradient.columns();
  const int64_t count = gradient.rows();
  device.map((count + kRows - 1) / kRows,
             [=] HOST_DEVICE(int64_t block) {
               const auto rule = make_rule();
               for (int64_t i = block * kRows; i < count && i < (block + 1) * kRows; ++i) {
                 if (i + kRowsAhead < count)
                   (Device::prefetch(state + ids[i + kRowsAhead] * width, width * sizeof(T)), ...);
                 with_gradient(rule, width, gradient.data() + i * width, (state + ids[i] * width)...);
               }
             },
             kRows * width);
}

template <class T, class Device, class MakeRule, class... State>
void fading_rows(Device& device, const MakeRule& make_rule, const int64_t* ids, int64_t count, int64_t width,
                 State*... state) {
  constexpr int64_t kRows = 256;
  device.map((count + kRows - 1) / kRows,
             [=] HOST_DEVICE(int64_t block) {
               const auto rule = make_rule();
               const int64_t first = block * kRows;
               const int64_t rows = first + kRows < count ? kRows : count - first;
               if (ids[first + rows - 1] - ids[first] == rows - 1) {  // The ids rise, so these rows are neighbours.
                 return with_zeros<T>(rule, rows * width, (state + ids[first] * width)...);
               }
               for (int64_t i = first; i < first + rows; ++i) {
                 if (i + kRowsAhead < count)
                   (Device::prefetch(state + ids[i + kRowsAhead] * width, width * sizeof(T)), ...);
                 with_zeros<T>(rule, width, (state + ids[i] * width)...);
               }
             },
             kRows * width);
}

template <class Device, class T, class... Accumulator>
std::span<const int64_t> rows_in_motion(Device& device, Variable& spare, std::span<const int64_t> except,
                                        Update<T> /*parameter*/, Accumulator... accumulators) {
  return device.nonzero_rows(spare.dense(), {&accumulators.tensor()...}, except);
}

// One sweep over the table, in long runs of rows that have no gradient. `places` gives the others' rows in `gradient`.
template <class Device, class MakeRule, class T, class... State>
void all_rows(Device& device, const MakeRule& make_rule, const int32_t* places, int64_t height, In<T> gradient,
              State*... state) {
  const int64_t width = gradient.columns();
  const int64_t rows = std::max<int64_t>(1, kBlock / width);
  device.map((height + rows - 1) / rows,
             [=] HOST_DEVICE(int64_t block) {
               const auto rule = make_rule();
               const int64_t end = (block + 1) * rows < height ? (block + 1) * rows : height;
               for (int64_t row = block * rows; row < end; ++row) {
                 const int64_t first = row;
                 while (row < end && places[row] < 0) ++row;
                 with_zeros<T>(rule, (row - first) * width, (state + first * width)...);
                 if (row == end) break;
                 with_gradient(rule, width, gradient.data() + places[row] * width, (state + row * width)...);
               }
             },
             rows * width);
}

}  // namespace update_detail

// `gradient` must have each id once: see `merged`.
template <class T, OtherRows kOthers, class Device, class MakeRule, class... State>
void update(Device& device, Variable& spare, const Variable& gradient, const MakeRule& make_rule, State... state) {
  const In<T> values(gradient.tensor());
  if (gradient.kind() != VarKind::kRows) return update_detail::dense(device, make_rule, values, state.all()...);
  const int64_t height = gradient.meta().dim(0);
  const int64_t* ids = gradient.ids().data();
  require_indices(device, gradient.ids(), height, "row");
  if (values.columns() == 0) return;
  if constexpr (kOthers == OtherRows::kFade) {
    const std::span<const int64_t> others = update_detail::rows_in_motion(device, spare, gradient.ids(), state...);
    update_detail::fading_rows<T>(device, make_rule, others.data(), std::ssize(others), values.columns(),
                                  state.rows(others)...);
  }
  if constexpr (kOthers != OtherRows::kSeeZero) {
    update_detail::named_rows(device, make_rule, ids, values, state.rows(gradient.ids())...);
  } else {
    int32_t* places = workspace<int32_t>(spare, height);
    device.fill(places, height, -1);
    device.map(values.rows(), [=] HOST_DEVICE(int64_t i) { places[ids[i]] = static_cast<int32_t>(i); });
    update_detail::all_rows(device, make_rule, places, height, values, state.all()...);
  }
}

// The same for a gradient as it arrives.
template <class T, OtherRows kOthers, class Device, class MakeRule, class... State>
void merge_and_update(Device& device, Context& context, const Variable& gradient, const MakeRule& make_rule,
                      State... state) {
  update<T, kOthers>(device, context.scratch[1], merged<T>(device, context.scratch[0], gradient), make_rule, state...);
}

}  // namespace oarlock
