#include "framework/row_store.h"

namespace oarlock {
namespace {

constexpr size_t kBlockBytes = size_t{64} << 20;

// Once more ids have gone than the shard holds, writing it anew is the smaller delta. That also bounds the list.
void bound(ShardChanges& changes, int64_t rows) {
  constexpr int64_t kAlwaysListed = 64;
  if (changes.everything || std::ssize(changes.removed) > rows + kAlwaysListed) changes = {.everything = true};
}

}  // namespace

RowStore::RowStore(int64_t floats, int shards)
    : floats_(floats),
      stride_(record::bytes(floats)),
      block_bits_(static_cast<int>(std::bit_width(std::max(kBlockBytes / stride_, kChunkRows))) - 1) {
  // Unequal first sizes keep the indexes from all growing in the same step.
  for (int shard = 0; shard < shards; ++shard) shards_.push_back({IdIndex(index_memory_, 32 + shard % 16)});
}

size_t RowStore::bytes() const {
  size_t total = chunks_.size() * (kChunkRows * stride_ + sizeof(Chunk) + sizeof(uint32_t)) + bytes_aside();
  for (const Shard& shard : shards_) {
    total += shard.index.bytes() + shard.free.capacity() * sizeof(Slot) +
             (shard.recent.removed.capacity() + shard.unsaved.removed.capacity()) * sizeof(int64_t);
  }
  return total;
}

void RowStore::add_chunk(Shard& shard) {
  const size_t first = chunks_.size() * kChunkRows;
  require(first + kChunkRows < kNoSlot, "one process can hold at most 2^32 rows of a hash table");
  if (first >> block_bits_ == blocks_.size()) {
    // Pages that are never touched cost nothing.
    starts_.push_back(blocks_.emplace_back(std::make_unique<Buffer>(stride_ << block_bits_))->data());
  }
  shard.chunks.push_back(static_cast<uint32_t>(chunks_.size()));
  chunks_.emplace_back();
  for (size_t i = kChunkRows; i-- > 0;) shard.free.push_back(static_cast<Slot>(first + i));
}

void RowStore::set_aside(Slot slot) {
  for (RowCut& cut : cuts_) {
    const size_t chunk = slot / kChunkRows;
    if (chunk >= cut.pending.size() || (cut.pending[chunk] & bit(slot)) == 0) continue;
    std::vector<std::byte>& records = cut.shards[shard_of(record::id(at(slot)), shards())].set_aside;
    records.insert(records.end(), at(slot), at(slot) + stride_);
    cut.bytes_aside += stride_;
    cut.pending[chunk] &= ~bit(slot);
  }
}

std::byte* RowStore::change(Slot slot) {
  set_aside(slot);
  chunks_[slot / kChunkRows].recent |= bit(slot);
  return address(slot);
}

std::byte* RowStore::insert(int64_t id) {
  Shard& shard = shards_[shard_of(id, shards())];
  shard.index.make_room();
  if (shard.free.empty()) add_chunk(shard);
  const Slot slot = shard.free.back();
  shard.free.pop_back();
  shard.index.insert(hash(id), slot);
  Chunk& chunk = chunks_[slot / kChunkRows];
  chunk.live |= bit(slot);
  chunk.recent |= bit(slot);
  ++size_;
  std::memcpy(address(slot), &id, sizeof(id));
  return address(slot);
}

void RowStore::remove(Slot slot) {
  set_aside(slot);
  const int64_t id = record::id(at(slot));
  Shard& shard = shards_[shard_of(id, shards())];
  shard.free.push_back(slot);
  shard.index.erase(hash(id), slot);
  chunks_[slot / kChunkRows].live &= ~bit(slot);
  --size_;
  ++removals_;
  if (shard.recent.everything) return;
  shard.recent.removed.push_back(id);
  bound(shard.recent, shard.index.size());
}

void RowStore::clear() {
  for (int shard = 0; shard < shards(); ++shard) {
    shards_[shard].recent = {.everything = true};
    for_each(shard, [&](Slot slot) { remove(slot); });
  }
}

RowCut& RowStore::begin_cut(bool only_changes) {
  RowCut cut{.serial = ++last_cut_, .pending = std::vector<uint64_t>(chunks_.size())};
  for (Chunk& chunk : chunks_) chunk.unsaved |= std::exchange(chunk.recent, 0);
  for (Shard& shard : shards_) {
    const ShardChanges recent = std::exchange(shard.recent, {});
    shard.unsaved.everything |= recent.everything;
    shard.unsaved.removed.insert(shard.unsaved.removed.end(), recent.removed.begin(), recent.removed.end());
    bound(shard.unsaved, shard.index.size());
    cut.shards.push_back({only_changes ? shard.unsaved : ShardChanges{}});
    const bool all = !only_changes || shard.unsaved.everything;
    for (const uint32_t i : shard.chunks) cut.pending[i] = all ? chunks_[i].live : chunks_[i].live & chunks_[i].unsaved;
  }
  return cuts_.emplace_back(std::move(cut));
}

void RowStore::read_cut(RowCut& cut, int shard, int64_t floats, size_t limit, std::vector<std::byte>& records) const {
  const size_t size = record::bytes(floats);
  limit += records.size();
  RowCut::Shard& part = cut.shards[shard];
  while (!part.set_aside.empty() && records.size() < limit) {
    const auto last = part.set_aside.end() - static_cast<ptrdiff_t>(stride_);
    records.insert(records.end(), last, last + static_cast<ptrdiff_t>(size));
    part.set_aside.erase(last, part.set_aside.end());
    cut.bytes_aside -= stride_;
  }
  if (part.set_aside.empty()) part.set_aside.shrink_to_fit();

  // The rows of a delta lie far apart, so they are listed first and then fetched ahead of their turn.
  std::vector<Slot> slots;
  const std::vector<uint32_t>& chunks = shards_[shard].chunks;
  while (part.next_chunk < chunks.size() && records.size() + slots.size() * size < limit) {
    const uint32_t chunk = chunks[part.next_chunk];
    if (chunk >= cut.pending.size() || cut.pending[chunk] == 0) {
      ++part.next_chunk;
      continue;
    }
    slots.push_back(static_cast<Slot>(chunk * kChunkRows + std::countr_zero(cut.pending[chunk])));
    cut.pending[chunk] &= cut.pending[chunk] - 1;
  }
  constexpr size_t kAhead = 32;
  for (size_t i = 0; i < slots.size(); ++i) {
    if (i + kAhead < slots.size()) Cpu::prefetch(at(slots[i + kAhead]), static_cast<int64_t>(size));
    records.insert(records.end(), at(slots[i]), at(slots[i]) + size);
  }
}

void RowStore::mark_saved(uint64_t serial) {
  // A later cut has mixed its changes in. Keeping them all makes the next delta larger, but still right.
  if (serial != last_cut_) return;
  for (Chunk& chunk : chunks_) chunk.unsaved = 0;
  for (Shard& shard : shards_) shard.unsaved = {};
}

void RowStore::end_cut(const RowCut& cut) {
  cuts_.remove_if([&](const RowCut& each) { return &each == &cut; });
}

size_t RowStore::bytes_aside() const {
  size_t total = 0;
  for (const RowCut& cut : cuts_) total += cut.bytes_aside;
  return total;
}

}  // namespace oarlock
