// Rows of floats by 64-bit id, in virtual shards. It tracks what changed, and can be cut for a snapshot.
// Not thread-safe: HashTable locks around it.
#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <list>
#include <span>
#include <utility>
#include <vector>

#include "framework/cpu.h"
#include "framework/id_index.h"
#include "framework/table_spec.h"

namespace oarlock {

// A row as it lies in memory and in a block: the id, the low 32 bits of the step that last used it, then floats.
// It is aligned to 4 bytes only.
namespace record {
inline constexpr size_t kHeadBytes = 12;
inline size_t bytes(int64_t floats) { return kHeadBytes + static_cast<size_t>(floats) * sizeof(float); }
template <class T>
T read(const std::byte* at) {
  T value;
  std::memcpy(&value, at, sizeof(value));
  return value;
}
inline int64_t id(const std::byte* record) { return read<int64_t>(record); }
inline uint32_t step(const std::byte* record) { return read<uint32_t>(record + sizeof(int64_t)); }
inline void set_step(std::byte* record, uint32_t step) { std::memcpy(record + sizeof(int64_t), &step, sizeof(step)); }
inline float* values(std::byte* record) { return reinterpret_cast<float*>(record + kHeadBytes); }
inline const float* values(const std::byte* record) { return reinterpret_cast<const float*>(record + kHeadBytes); }
}  // namespace record

// What happened to one shard since some moment, beside the rows that were written.
struct ShardChanges {
  bool everything = false;  // Too much to list: the shard is to be written anew.
  std::vector<int64_t> removed;
};

// The rows of one moment that have yet to be read. One that is about to change is first copied aside.
struct RowCut {
  struct Shard {
    ShardChanges changes;
    std::vector<std::byte> set_aside;
    size_t next_chunk = 0;
  };
  uint64_t serial = 0;
  std::vector<uint64_t> pending;  // A word for each chunk.
  std::vector<Shard> shards;
  size_t bytes_aside = 0;
};

class RowStore {
 public:
  RowStore(int64_t floats, int shards);
  RowStore(const RowStore&) = delete;
  RowStore& operator=(const RowStore&) = delete;

  int64_t floats() const { return floats_; }
  int shards() const { return static_cast<int>(shards_.size()); }
  int64_t size() const { return size_; }
  int64_t size(int shard) const { return shards_[shard].index.size(); }
  size_t bytes() const;

  Slot find(int64_t id) const {
    return shards_[shard_of(id, shards())].index.find(hash(id), [&](Slot slot) { return record::id(at(slot)) == id; });
  }
  // Calls visit(i, find(id_at(i))) for each i in order, with the memory for later ones on its way. It may change the
  // store.
  template <class IdAt, class Visit>
  void find_each(size_t count, const IdAt& id_at, int64_t floats_used, const Visit& visit) const;

  const std::byte* at(Slot slot) const { return address(slot); }
  std::byte* change(Slot slot);
  std::byte* insert(int64_t id);  // Which must be absent. Only the id is set.
  void remove(Slot slot);
  void clear();

  // Calls visit(slot) for the rows of chunks [first, last) of a shard. It may remove the row.
  template <class Visit>
  void for_each(int shard, const Visit& visit, size_t first = 0, size_t last = SIZE_MAX) const;
  size_t chunks(int shard) const { return shards_[shard].chunks.size(); }
  static constexpr size_t kChunkRows = 64;

  // A cut of all rows, or of those changed since the last cut that was marked saved.
  RowCut& begin_cut(bool only_changes);
  // Appends about `limit` bytes of the shard's records, each cut to its first `floats`. None once it is all read.
  void read_cut(RowCut& cut, int shard, int64_t floats, size_t limit, std::vector<std::byte>& records) const;
  void mark_saved(uint64_t serial);
  void end_cut(const RowCut& cut);
  size_t bytes_aside() const;

 private:
  // 64 neighbouring slots of one shard, a bit for each.
  struct Chunk {
    uint64_t live = 0;
    uint64_t recent = 0;   // Written since the last cut.
    uint64_t unsaved = 0;  // Written between the last saved cut and the last cut.
  };
  struct Shard {
    IdIndex index;
    std::vector<uint32_t> chunks;
    std::vector<Slot> free;
    ShardChanges recent{.everything = true};
    ShardChanges unsaved;
  };

  static uint32_t hash(int64_t id) { return static_cast<uint32_t>(mix(id)); }
  static uint64_t bit(Slot slot) { return uint64_t{1} << slot % kChunkRows; }
  std::byte* address(Slot slot) const {
    return starts_[slot >> block_bits_] + (slot & ((Slot{1} << block_bits_) - 1)) * stride_;
  }
  void add_chunk(Shard& shard);
  void set_aside(Slot slot);

  int64_t floats_;
  size_t stride_;
  int block_bits_;  // Rows lie in blocks that never move, so growing copies none.
  int64_t size_ = 0;
  uint64_t removals_ = 0;  // A slot that was found is good until the next.
  std::vector<std::unique_ptr<Buffer>> blocks_;
  std::vector<std::byte*> starts_;
  std::vector<Chunk> chunks_;
  Arena index_memory_;
  std::vector<Shard> shards_;
  std::list<RowCut> cuts_;
  uint64_t last_cut_ = 0;
};

template <class IdAt, class Visit>
void RowStore::find_each(size_t count, const IdAt& id_at, int64_t floats_used, const Visit& visit) const {
  constexpr size_t kAhead = 16;
  const auto used = static_cast<int64_t>(record::bytes(floats_used));
  const uint64_t removals = removals_;
  std::array<Slot, 2 * kAhead> likely;
  for (size_t i = 0; i < count + 2 * kAhead; ++i) {
    if (i < count) shards_[shard_of(id_at(i), shards())].index.prefetch(hash(id_at(i)));
    if (i >= kAhead && i - kAhead < count) {
      const int64_t id = id_at(i - kAhead);
      const Slot slot = shards_[shard_of(id, shards())].index.find(hash(id), [](Slot) { return true; });
      if (slot != kNoSlot) Cpu::prefetch(at(slot), used);
      likely[(i - kAhead) % likely.size()] = slot;
    }
    if (i < 2 * kAhead) continue;
    const int64_t id = id_at(i - 2 * kAhead);
    const Slot slot = likely[i % likely.size()];
    visit(i - 2 * kAhead, slot != kNoSlot && record::id(at(slot)) == id && removals == removals_ ? slot : find(id));
  }
}

template <class Visit>
void RowStore::for_each(int shard, const Visit& visit, size_t first, size_t last) const {
  for (size_t i = first; i < std::min(last, chunks(shard)); ++i) {
    const uint32_t chunk = shards_[shard].chunks[i];
    for (uint64_t live = chunks_[chunk].live; live != 0; live &= live - 1) {
      visit(static_cast<Slot>(chunk * kChunkRows + std::countr_zero(live)));
    }
  }
}

}  // namespace oarlock
