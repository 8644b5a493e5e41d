// From the hash of an id to the slot of its row: open addressing, 8 bytes an entry.
#pragma once

#include <cstdint>

#include "framework/arena.h"
#include "framework/cpu.h"

namespace oarlock {

using Slot = uint32_t;
inline constexpr Slot kNoSlot = ~Slot{0};

// An entry keeps 32 bits of the hash, which place it, so growing and erasing never touch a row.
class IdIndex {
 public:
  // The arena owns the entries, and must outlive the index.
  IdIndex(Arena& arena, uint32_t first_capacity) : arena_(&arena) { allocate(first_capacity); }

  int64_t size() const { return size_; }
  size_t bytes() const { return capacity_ * sizeof(Entry); }
  // One search in eight runs on into the next cache line.
  void prefetch(uint32_t hash) const { Cpu::prefetch(entries_ + home(hash), 8 * sizeof(Entry)); }

  // The first slot with this hash that `is_wanted`, or kNoSlot.
  template <class Predicate>
  Slot find(uint32_t hash, const Predicate& is_wanted) const {
    for (uint32_t at = home(hash); entries_[at].slot != kNoSlot; at = after(at)) {
      if (entries_[at].hash == hash && is_wanted(entries_[at].slot)) return entries_[at].slot;
    }
    return kNoSlot;
  }

  void make_room();  // For one more. It is the only call that can fail.
  void insert(uint32_t hash, Slot slot);
  void erase(uint32_t hash, Slot slot);

 private:
  struct Entry {
    uint32_t hash;
    Slot slot;
  };

  uint32_t home(uint32_t hash) const { return static_cast<uint32_t>(uint64_t{hash} * capacity_ >> 32); }
  uint32_t after(uint32_t at) const { return at + 1 == capacity_ ? 0 : at + 1; }
  void allocate(uint32_t capacity);

  Arena* arena_;
  Entry* entries_ = nullptr;
  uint32_t capacity_ = 0;
  uint32_t size_ = 0;
};

}  // namespace oarlock
