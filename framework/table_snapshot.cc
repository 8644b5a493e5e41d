// A hash table to and from blocks.
#include <mutex>

#include "framework/hash_table.h"

namespace oarlock {
namespace {

constexpr size_t kBlockBytes = size_t{1} << 20;

void append(std::vector<std::byte>& block, const void* bytes, size_t size) {
  block.insert(block.end(), static_cast<const std::byte*>(bytes), static_cast<const std::byte*>(bytes) + size);
}

std::string listed(const Names& names) {
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : ", ") + name;
  return text;
}

}  // namespace

std::unique_ptr<TableSnapshot> HashTable::snapshot(SnapshotKind kind) {
  return std::make_unique<TableSnapshot>(shared_from_this(), kind);
}

TableSnapshot::TableSnapshot(std::shared_ptr<HashTable> table, SnapshotKind kind)
    : table_(std::move(table)), kind_(kind) {
  const std::unique_lock lock(table_->mutex_);
  TableSpec spec = table_->spec_;
  if (kind == SnapshotKind::kWeights) {
    spec.state.clear();
    spec.state_values.clear();
    spec.scored = false;
  }
  const BlockHead head;
  const std::string described = spec.to_bytes();
  append(block_, &head, sizeof(head));
  append(block_, &table_->step_, sizeof(int64_t));
  append(block_, described.data(), described.size());
  row_count_ = table_->rows_.size();
  rows_ = &table_->rows_.begin_cut(kind == SnapshotKind::kDelta);
  if (kind != SnapshotKind::kWeights) candidates_ = &table_->candidates_.begin_cut(kind == SnapshotKind::kDelta);
}

TableSnapshot::~TableSnapshot() {
  const std::unique_lock lock(table_->mutex_);
  table_->rows_.end_cut(*rows_);
  if (candidates_ != nullptr) table_->candidates_.end_cut(*candidates_);
  table_->room_.notify_all();
}

std::span<const std::byte> TableSnapshot::next() {
  if (position_ < 0) {
    position_ = 0;
    return block_;
  }
  const int shards = table_->rows_.shards();
  for (; position_ < 2 * shards; ++position_) {
    const int shard = position_ / 2;
    const bool rows = position_ % 2 == 0;
    // Another part's shard is empty here, and a delta must not say that it is to be emptied.
    if (shard % table_->parts_ != table_->part_ || (!rows && candidates_ == nullptr)) continue;
    RowStore& store = rows ? table_->rows_ : table_->candidates_;
    const BlockHead head{
        .content = rows ? BlockHead::kRows : BlockHead::kCandidates,
        .shard = static_cast<uint16_t>(shard),
        .shards = static_cast<uint16_t>(shards),
        .floats = static_cast<uint32_t>(kind_ == SnapshotKind::kWeights ? table_->spec_.width : store.floats()),
    };
    if (fill_block(store, rows ? *rows_ : *candidates_, head)) return block_;
  }
  return {};
}

bool TableSnapshot::fill_block(RowStore& store, RowCut& cut, BlockHead head) {
  // Only writers, who are shut out, look at a cut beside its own reader.
  const std::shared_lock lock(table_->mutex_);
  ShardChanges& changes = cut.shards[head.shard].changes;
  head.replaces = std::exchange(changes.everything, false) ? 1 : 0;
  head.removed = static_cast<uint32_t>(std::min(changes.removed.size(), kBlockBytes / sizeof(int64_t)));
  const size_t remaining = changes.removed.size() - head.removed;
  block_.clear();
  append(block_, &head, sizeof(head));
  append(block_, changes.removed.data() + remaining, head.removed * sizeof(int64_t));
  changes.removed.resize(remaining);
  // An id may have been removed and then have come back, so all removals go first.
  if (remaining == 0) store.read_cut(cut, head.shard, head.floats, kBlockBytes, block_);
  table_->room_.notify_all();
  return head.replaces != 0 || block_.size() > sizeof(head);
}

void TableSnapshot::mark_saved() {
  if (kind_ == SnapshotKind::kWeights) return;
  const std::unique_lock lock(table_->mutex_);
  table_->rows_.mark_saved(rows_->serial);
  table_->candidates_.mark_saved(candidates_->serial);
}

void HashTable::mark_saved() { snapshot(SnapshotKind::kWhole)->mark_saved(); }

void HashTable::clear() {
  const std::unique_lock lock(mutex_);
  rows_.clear();
  candidates_.clear();
  step_ = 0;
  incoming_.reset();
}

void HashTable::apply(const TableBlock& block) {
  const std::unique_lock lock(mutex_);
  if (block.head.content == BlockHead::kOpening) return open_stream(block);
  require<IoError>(incoming_.has_value(), "the stored hash table lacks its opening block");
  RowStore& store = block.head.content == BlockHead::kRows ? rows_ : candidates_;
  require<IoError>(block.head.floats == (&store == &rows_ ? incoming_->row_floats() : 1),
                   "a block of a hash table does not fit its opening block");
  const auto [first, last] = block.shard_range(store.shards());
  for (int shard = first; block.head.replaces != 0 && shard < last; ++shard) {
    store.for_each(shard, [&](Slot slot) {
      if (shard_of(record::id(store.at(slot)), block.head.shards) == block.head.shard) store.remove(slot);
    });
  }
  for (size_t at = 0; at < block.removed.size(); at += sizeof(int64_t)) {
    if (const Slot slot = store.find(record::id(&block.removed[at])); slot != kNoSlot) store.remove(slot);
  }
  apply_records(block, store);
}

void HashTable::open_stream(const TableBlock& block) {
  const TableSpec& stored = *block.spec;
  require(stored.width == spec_.width, "the stored hash table has the width {}, but this one has {}", stored.width,
          spec_.width);
  require(stored.state == spec_.state || stored.state.empty() || spec_.state.empty(),
          "the stored hash table has the accumulators {}, but this one has {}", listed(stored.state),
          listed(spec_.state));
  incoming_ = stored;
  spec_.initializer.random = stored.initializer.random;  // New ids get what they would have got without the restart.
  step_ = std::max(step_, block.step);                   // In async mode the parts' steps differ a little.
}

void HashTable::apply_records(const TableBlock& block, RowStore& store) {
  const size_t stride = record::bytes(block.head.floats);
  const auto record_at = [&](size_t i) { return &block.records[i * stride]; };
  const bool same = &store == &candidates_ || (incoming_->state == spec_.state && incoming_->scored == spec_.scored);
  const int64_t shared = spec_.width * (1 + std::min(std::ssize(incoming_->state), std::ssize(spec_.state)));
  constexpr size_t kScoreBytes = 2 * sizeof(float);
  store.find_each(
      block.record_count(), [&](size_t i) { return record::id(record_at(i)); }, store.floats(),
      [&](size_t i, Slot slot) {
        const int64_t id = record::id(record_at(i));
        if (!owns(id)) return;
        std::byte* row = slot != kNoSlot ? store.change(slot) : same ? store.insert(id) : insert(id);
        std::memcpy(row, record_at(i), same ? stride : record::bytes(shared));
        if (!same && spec_.scored && incoming_->scored) {
          std::memcpy(row + record::bytes(store.floats()) - kScoreBytes, record_at(i) + stride - kScoreBytes,
                      kScoreBytes);
        }
      });
}

}  // namespace oarlock
