// Applies an optimizer's rule to a parameter and its accumulators, for a dense or a sparse gradient.
//
// A rule is `rule(gradient, state...)` on single elements, so an element's bits depend on nothing but its own history:
// not on threads, nor on how a parameter is cut among servers. It is made by `make_rule()` on the device, where the
// learning rate lies: see AtRate. The CPU walks through blocks of elements, and a GPU gives each element a thread.
#pragma once

#include "operators/host_access.h"
#include "operators/sparse.h"

namespace oarlock {

// An input that the kernel reaches through its in-place output.
using Updated = const Variable&;

// What a sparse gradient does to the rows that it does not name.
enum class OtherRows {
  kRest,
  kSeeZero,
  kFade,  // They see zero, and that changes nothing while their accumulators are zero too.
};

// Makes the rule `step(rate(), gradient, state...)`. It is a class because nvcc lets no lambda return another.
template <class Rate, class Step>
class AtRate {
 public:
  AtRate(const Rate& rate, const Step& step) : rate_(rate), step_(step) {}

  template <class T>
  struct Rule {
    T rate;
    Step step;
    template <class... State>
    HOST_DEVICE void operator()(T gradient, State&... state) const {
      step(rate, gradient, state...);
    }
  };
  HOST_DEVICE auto operator()() const { return Rule<decltype(rate_())>{rate_(), step_}; }

 private:
  Rate rate_;
  Step step_;
};

template <class T>
struct Given {
  In<T> rate;
  HOST_DEVICE T operator()() const { return rate[0]; }
};

// Makes a rule that needs no rate.
template <class Rule>
struct Plainly {
  Rule rule;
  HOST_DEVICE Rule operator()() const { return rule; }
};
template <class Rule>
Plainly(Rule) -> Plainly<Rule>;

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
void with_gradient(const Rule rule, int64_t count, const T* __restrict gradient, State* __restrict... state) {
  for (int64_t i = 0; i < count; ++i) rule(gradient[i], state[i]...);
}

template <class T, class Rule, class... State>
[[gnu::always_inline]] inline void with_zeros(const Rule rule, int64_t count, State* __restrict... state) {
  for (int64_t i = 0; i < count; ++i) rule(T{0}, state[i]...);
}

template <class Device, class MakeRule, class T, class... State>
void dense(Device& device, const MakeRule& make_rule, In<T> gradient, State*... state) {
  device.map((gradient.size() + kBlock - 1) / kBlock,
             [=](int64_t block) {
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
             [=](int64_t block) {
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
             [=](int64_t block) {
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
             [=](int64_t block) {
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

#ifdef OARLOCK_GPU
// Applies the rule to one element of each array.
template <class T, class MakeRule, size_t kArrays>
struct ElementUpdate {
  MakeRule make_rule;
  T* arrays[kArrays];

  HOST_DEVICE void operator()(T gradient, int64_t at) const {
    apply(gradient, at, std::make_index_sequence<kArrays>());
  }
  template <size_t... kIndex>
  HOST_DEVICE void apply(T gradient, int64_t at, std::index_sequence<kIndex...> /*indices*/) const {
    make_rule()(gradient, arrays[kIndex][at]...);
  }
};

// Rows that share an id are summed on the way, so the host need not learn how many ids differ.
template <class T, class Step>
void on_gpu(Gpu& gpu, Variable& spare, const Variable& gradient, OtherRows others, const Step& step) {
  const In<T> values(gradient.tensor());
  if (gradient.kind() != VarKind::kRows)
    return gpu.map(values.size(), [=] HOST_DEVICE(int64_t i) { step(values[i], i); });
  const int64_t height = gradient.meta().dim(0);
  const int64_t width = values.columns();
  require_indices(gpu, gradient.ids(), height, "row");
  const SortedIds sorted = gpu.sort(gradient.ids(), height);
  if (others == OtherRows::kRest) {
    return gpu.map_2d(sorted.count, width, [=] HOST_DEVICE(int64_t i, int64_t j) {
      if (sorted.begins_run(i)) step(sorted.add_run(T{0}, i, values.data(), width, j), sorted.ids[i] * width + j);
    });
  }
  int32_t* runs = workspace<int32_t>(spare, height);
  gpu.fill(runs, height, -1);
  gpu.map(sorted.count, [=] HOST_DEVICE(int64_t i) {
    if (sorted.begins_run(i)) runs[sorted.ids[i]] = static_cast<int32_t>(i);
  });
  gpu.map_2d(height, width, [=] HOST_DEVICE(int64_t row, int64_t j) {
    step(runs[row] < 0 ? T{0} : sorted.add_run(T{0}, runs[row], values.data(), width, j), row * width + j);
  });
}
#endif

}  // namespace update_detail

#ifdef OARLOCK_GPU
template <class T, OtherRows kOthers, class MakeRule, class... State>
void update(Gpu& gpu, Variable& spare, const Variable& gradient, const MakeRule& make_rule, State... state) {
  const update_detail::ElementUpdate<T, MakeRule, sizeof...(State)> step{make_rule, {state.all()...}};
  update_detail::on_gpu<T>(gpu, spare, gradient, kOthers, step);
}
#endif

// `gradient` must have each id once: see `merged`.
template <class T, OtherRows kOthers, class MakeRule, class... State>
void update(Cpu& device, Variable& spare, const Variable& gradient, const MakeRule& make_rule, State... state) {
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
    device.map(values.rows(), [=](int64_t i) { places[ids[i]] = static_cast<int32_t>(i); });
    update_detail::all_rows(device, make_rule, places, height, values, state.all()...);
  }
}

// The same for a gradient as it arrives.
template <class T, OtherRows kOthers, class Device, class MakeRule, class... State>
void merge_and_update(Device& device, Context& context, const Variable& gradient, const MakeRule& make_rule,
                      State... state) {
  const Variable& taken = Device::kIsGpu ? gradient : merged<T>(device, context.scratch[0], gradient);
  update<T, kOthers>(device, context.scratch[1], taken, make_rule, state...);
}

}  // namespace oarlock
