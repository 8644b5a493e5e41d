// A GPU's primitives on rows that are picked by id. Rows that share an id are brought together by a sort, and one
// thread adds them in order, so the sums have the CPU's bits.
#include <bit>

#include "framework/gpu/gpu.h"

namespace oarlock {
namespace {

struct RowProbe {
  const int64_t* ids;
  int64_t height;
  bool has_padding;
  int64_t padding;
  HOST_DEVICE bool is_padding(int64_t i) const { return has_padding && ids[i] == padding; }
  HOST_DEVICE bool is_bad(int64_t i) const { return (ids[i] < 0 || ids[i] >= height) && !is_padding(i); }
  HOST_DEVICE int64_t value(int64_t i) const { return ids[i]; }
};

RowProbe check_rows(Gpu& gpu, std::span<const int64_t> ids, int64_t height, const int64_t* padding) {
  const RowProbe probe{ids.data(), height, padding != nullptr, padding != nullptr ? *padding : 0};
  gpu.check<int64_t>(std::ssize(ids), probe,
                     [=](int64_t, int64_t id) { fail("the id {} is outside a table of {} rows", id, height); });
  return probe;
}

// ranks[i] is the number of distinct ids before position i, for i up to the count.
void rank_first_appearances(Gpu& gpu, const SortedIds& sorted, int64_t* ranks) {
  const Temporary<int64_t> flags(gpu.stream(), sorted.count + 1);
  int64_t* is_first = flags.data();
  gpu.map(sorted.count + 1, [=] HOST_DEVICE(int64_t i) {
    if (i == sorted.count) {
      is_first[i] = 0;
    } else {
      is_first[sorted.positions[i]] = sorted.begins_run(i) ? 1 : 0;
    }
  });
  gpu.stream().sum_before(ranks, is_first, static_cast<int32_t>(sorted.count + 1));
}

void list_groups(Gpu& gpu, const SortedIds& sorted, const int64_t* ranks, int64_t* distinct, int32_t* places) {
  gpu.map(sorted.count, [=] HOST_DEVICE(int64_t first) {
    if (!sorted.begins_run(first)) return;
    const int64_t rank = ranks[sorted.positions[first]];
    const int64_t end = sorted.end_of_run(first);
    distinct[rank] = sorted.ids[first];
    for (int64_t i = first; i < end; ++i) places[sorted.positions[i]] = static_cast<int32_t>(rank);
  });
}

}  // namespace

template <class T>
void Gpu::gather_rows(T* out, int64_t out_stride, const T* table, int64_t height, int64_t width,
                      std::span<const int64_t> ids, const int64_t* padding) {
  const RowProbe rows = check_rows(*this, ids, height, padding);
  map_2d(std::ssize(ids), width, [=] HOST_DEVICE(int64_t i, int64_t j) {
    out[i * out_stride + j] = rows.is_padding(i) ? T{0} : table[rows.ids[i] * width + j];
  });
}

template <class T>
void Gpu::scatter_add_rows(T* table, int64_t height, int64_t width, std::span<const int64_t> ids, const T* rows) {
  check_rows(*this, ids, height, nullptr);
  const SortedIds sorted = sort(ids, height);
  map_2d(sorted.count, width, [=] HOST_DEVICE(int64_t i, int64_t j) {
    if (!sorted.begins_run(i)) return;
    T& sum = table[sorted.ids[i] * width + j];
    sum = sorted.add_run(sum, i, rows, width, j);
  });
}

SortedIds Gpu::sort(std::span<const int64_t> ids, int64_t bound) {
  const int64_t count = std::ssize(ids);
  require(count < (int64_t{1} << 30), "a batch may hold fewer than 2^30 ids, but this one has {}", count);
  if (count == 0) return {};
  sorted_ = std::make_unique<Temporary<int64_t>>(stream_, 2 * count);
  auto* positions = reinterpret_cast<int32_t*>(sorted_->data() + count);
  int32_t* rising = positions + count;
  map(count, [=] HOST_DEVICE(int64_t i) { rising[i] = static_cast<int32_t>(i); });
  const auto bits = static_cast<int>(bound == kUnknown ? 64 : std::bit_width(static_cast<uint64_t>(bound) | 1));
  stream_.sort(reinterpret_cast<uint64_t*>(sorted_->data()), positions, reinterpret_cast<const uint64_t*>(ids.data()),
               rising, static_cast<int32_t>(count), bits);
  return {sorted_->data(), positions, count};
}

Gpu::Groups Gpu::group_sorted(const SortedIds& sorted) {
  if (sorted.count == 0) return {};
  const Temporary<int64_t> ranks(stream_, sorted.count + 1);
  rank_first_appearances(*this, sorted, ranks.data());
  groups_ = std::make_unique<Temporary<int64_t>>(stream_, 2 * sorted.count);
  auto* places = reinterpret_cast<int32_t*>(groups_->data() + sorted.count);
  list_groups(*this, sorted, ranks.data(), groups_->data(), places);
  const int64_t found = to_host(*this, ranks.data() + sorted.count);
  return {{groups_->data(), static_cast<size_t>(found)}, {places, static_cast<size_t>(sorted.count)}};
}

// The bound is only a hint, so all bits are sorted.
Gpu::Groups Gpu::group(std::span<const int64_t> ids, int64_t /*bound*/) { return group_sorted(sort(ids)); }

template <class T>
void Gpu::merge_rows(Variable& merged, const Variable& rows) {
  const SortedIds sorted = sort(rows.ids());
  const Groups groups = group_sorted(sorted);
  merged.reset_rows(rows.meta(), std::ssize(groups.distinct));
  copy(merged.mutable_ids().data(), groups.distinct.data(), std::ssize(groups.distinct));
  const int64_t width = rows.meta().shape.count(1, rows.meta().rank());
  const int32_t* places = groups.place.data();
  const T* values = rows.tensor().data<T>();
  T* sums = merged.tensor().mutable_data<T>();
  map_2d(sorted.count, width, [=] HOST_DEVICE(int64_t i, int64_t j) {
    if (sorted.begins_run(i)) sums[places[sorted.positions[i]] * width + j] = sorted.add_run(T{0}, i, values, width, j);
  });
  merged.mark_distinct();
}

#define OARLOCK_ROW_PRIMITIVES(T)                                                                                    \
  template void Gpu::gather_rows(T*, int64_t, const T*, int64_t, int64_t, std::span<const int64_t>, const int64_t*); \
  template void Gpu::scatter_add_rows(T*, int64_t, int64_t, std::span<const int64_t>, const T*);                     \
  template void Gpu::merge_rows<T>(Variable&, const Variable&)
OARLOCK_ROW_PRIMITIVES(float);
OARLOCK_ROW_PRIMITIVES(double);
OARLOCK_ROW_PRIMITIVES(int32_t);
OARLOCK_ROW_PRIMITIVES(int64_t);

}  // namespace oarlock
