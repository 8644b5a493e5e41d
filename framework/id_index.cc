#include "framework/id_index.h"

#include <algorithm>

#include "framework/error.h"

namespace oarlock {

void IdIndex::allocate(uint32_t capacity) {
  entries_ = reinterpret_cast<Entry*>(arena_->take(capacity * sizeof(Entry)).data());
  capacity_ = capacity;
  size_ = 0;
  std::fill_n(entries_, capacity, Entry{0, kNoSlot});
}

void IdIndex::make_room() {
  // Between half and three quarters full: 13 bytes a row on average.
  if ((uint64_t{size_} + 1) * 4 <= uint64_t{capacity_} * 3) return;
  require(capacity_ < uint32_t{1} << 31, "a shard of a hash table is full");
  const std::span<Entry> entries(entries_, capacity_);
  allocate(capacity_ + capacity_ / 2);
  for (const Entry& entry : entries) {
    if (entry.slot != kNoSlot) insert(entry.hash, entry.slot);
  }
  arena_->give_back(std::as_writable_bytes(entries));
}

void IdIndex::insert(uint32_t hash, Slot slot) {
  uint32_t at = home(hash);
  while (entries_[at].slot != kNoSlot) at = after(at);
  entries_[at] = {hash, slot};
  ++size_;
}

void IdIndex::erase(uint32_t hash, Slot slot) {
  uint32_t hole = home(hash);
  while (entries_[hole].slot != slot) hole = after(hole);
  // Moves later entries back, so that endless churn leaves no tombstones.
  const auto distance = [&](uint32_t from, uint32_t to) { return to >= from ? to - from : to + (capacity_ - from); };
  for (uint32_t at = after(hole); entries_[at].slot != kNoSlot; at = after(at)) {
    if (distance(home(entries_[at].hash), at) < distance(hole, at)) continue;
    entries_[hole] = entries_[at];
    hole = at;
  }
  entries_[hole].slot = kNoSlot;
  --size_;
}

}  // namespace oarlock
