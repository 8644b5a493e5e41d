// The CPU's primitives on rows that are picked by id.
#include <bit>

#include "framework/cpu.h"
#include "framework/random.h"

namespace oarlock {
namespace {

// How many rows ahead a table is prefetched: enough to hide one miss to memory.
constexpr int64_t kAhead = 32;

void require_row(int64_t id, int64_t height) {
  require(id >= 0 && id < height, "the id {} is outside a table of {} rows", id, height);
}

}  // namespace

template <class T>
void Cpu::gather_rows(T* out, int64_t out_stride, const T* table, int64_t height, int64_t width,
                      std::span<const int64_t> ids, const int64_t* padding) {
  const auto count = static_cast<int64_t>(ids.size());
  split(count, width, [=](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      if (i + kAhead < count && ids[i + kAhead] >= 0 && ids[i + kAhead] < height && width > 0) {
        prefetch(table + ids[i + kAhead] * width, width * sizeof(T));
      }
      if (padding != nullptr && ids[i] == *padding) {
        std::fill_n(out + i * out_stride, width, T{0});
      } else {
        require_row(ids[i], height);
        copy_row(out + i * out_stride, table + ids[i] * width, width);
      }
    }
  });
}

template <class T>
void Cpu::scatter_add_rows(T* table, int64_t height, int64_t width, std::span<const int64_t> ids, const T* rows) {
  for (const int64_t id : ids) require_row(id, height);
  for (size_t i = 0; i < ids.size() && width > 0; ++i) {
    if (i + kAhead < ids.size()) prefetch(table + ids[i + kAhead] * width, width * sizeof(T));
    add_row(table + ids[i] * width, rows + i * width, width);
  }
}

Cpu::Groups Cpu::group(std::span<const int64_t> ids, int64_t bound) {
  const auto count = static_cast<int64_t>(ids.size());
  require(count < (int64_t{1} << 30), "a batch may hold fewer than 2^30 ids, but this one has {}", count);
  const uint64_t mask = std::bit_ceil(2 * ids.size() + 2) - 1;
  const bool direct = static_cast<uint64_t>(bound) <= mask;
  buckets_.reset(DType::kInt32, {static_cast<int64_t>(mask + 1)});
  distinct_.reset(DType::kInt64, {count});
  places_.reset(DType::kInt32, {count});
  auto* buckets = buckets_.mutable_data<int32_t>();
  auto* distinct = distinct_.mutable_data<int64_t>();
  auto* places = places_.mutable_data<int32_t>();
  std::fill_n(buckets, mask + 1, -1);

  int32_t found = 0;
  for (int64_t i = 0; i < count; ++i) {
    uint64_t at = (direct ? ids[i] : mix(ids[i])) & mask;
    while (buckets[at] >= 0 && distinct[buckets[at]] != ids[i]) at = (at + 1) & mask;
    if (buckets[at] < 0) {
      distinct[found] = ids[i];
      buckets[at] = found++;
    }
    places[i] = buckets[at];
  }
  return {{distinct, static_cast<size_t>(found)}, {places, ids.size()}};
}

template <class T>
void Cpu::merge_rows(Variable& merged, const Variable& rows) {
  const Groups groups = group(rows.ids(), rows.meta().dim(0));
  merged.reset_rows(rows.meta(), static_cast<int64_t>(groups.distinct.size()));
  std::ranges::copy(groups.distinct, merged.mutable_ids().begin());
  const int64_t width = rows.meta().shape.count(1, rows.meta().rank());
  const T* values = rows.tensor().data<T>();
  T* sums = merged.tensor().mutable_data<T>();
  std::fill_n(sums, merged.tensor().count(), T{0});
  for (size_t i = 0; i < groups.place.size(); ++i) add_row(sums + groups.place[i] * width, values + i * width, width);
  merged.mark_distinct();
}

std::span<const int64_t> Cpu::nonzero_rows(Tensor& spare, std::initializer_list<const Tensor*> tables,
                                           std::span<const int64_t> except) {
  const int64_t height = (*tables.begin())->shape()[0];
  if ((*tables.begin())->count() == 0) return {};
  const int64_t word_count = (height + 63) / 64;
  spare.reset(DType::kInt64, {word_count + height});  // Pages that are never touched cost nothing.
  const std::span words(reinterpret_cast<uint64_t*>(spare.mutable_data<int64_t>()), word_count);
  std::ranges::fill(words, 0);
  for (const Tensor* table : tables) {
    table->buffer()->nonzero_rows().add_to(words, table->bytes(), table->byte_size() / height);
  }
  for (const int64_t row : except) words[row >> 6] &= ~(uint64_t{1} << (row & 63));
  int64_t* const rows = spare.mutable_data<int64_t>() + word_count;
  int64_t* end = rows;
  for (int64_t i = 0; i < word_count; ++i) {
    for (uint64_t word = words[i]; word != 0; word &= word - 1) *end++ = i * 64 + std::countr_zero(word);
  }
  return {rows, end};
}

#define OARLOCK_ROW_PRIMITIVES(T)                                                                                    \
  template void Cpu::gather_rows(T*, int64_t, const T*, int64_t, int64_t, std::span<const int64_t>, const int64_t*); \
  template void Cpu::scatter_add_rows(T*, int64_t, int64_t, std::span<const int64_t>, const T*);                     \
  template void Cpu::merge_rows<T>(Variable&, const Variable&)
OARLOCK_ROW_PRIMITIVES(float);
OARLOCK_ROW_PRIMITIVES(double);
OARLOCK_ROW_PRIMITIVES(int32_t);
OARLOCK_ROW_PRIMITIVES(int64_t);

}  // namespace oarlock
