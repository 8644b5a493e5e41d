// An embedding table without a size: rows by raw 64-bit id, with their optimizer state beside them.
// Admission and eviction work per virtual shard and go by (step, id), so the rows that it keeps depend neither on the
// number of servers nor on a restart. All methods are thread-safe. Make it with std::make_shared.
#pragma once

#include <condition_variable>
#include <shared_mutex>

#include "framework/row_store.h"
#include "framework/state.h"
#include "framework/table_block.h"

namespace oarlock {

class TableSnapshot;

// One step's new values, for distinct ids.
struct TableUpdate {
  std::span<const int64_t> ids;
  const float* before = nullptr;  // The weights as they were read.
  const float* weights = nullptr;
  std::span<const float* const> state;
  const int64_t* usage = nullptr;  // Shows and clicks for each id. Null counts one show.
};

struct ShrinkRule {
  int64_t max_idle_steps = -1;  // Drops rows that more steps than this have not used. -1 for none.
  // Multiplies shows and clicks by `decay`, then drops rows whose weighted sum of them is below `min_score`.
  float decay = 1;
  float min_score = 0;
  float show_weight = 0.1F;
  float click_weight = 1;
};

class HashTable : public Resource, public std::enable_shared_from_this<HashTable> {
 public:
  // A server is one of `parts`, and holds the shards whose number leaves the remainder `part`.
  explicit HashTable(TableSpec spec, int part = 0, int parts = 1);
  // The table in a variable. Throws if it holds something else.
  static HashTable& in(const Variable& variable);

  const TableSpec& spec() const { return spec_; }
  int64_t size() const;
  size_t bytes() const;
  int64_t step() const;

  // Changes nothing. An absent id gives zeros, except in training a table that admits every id: there, its first value.
  void lookup(std::span<const int64_t> ids, float* rows, bool training) const;
  // The first half of an update: weights and accumulators, with first values for absent ids.
  void read(std::span<const int64_t> ids, float* weights, std::span<float* const> state) const;
  // The second half. Counts a step, admits and evicts. Every part must be given every step, even with no ids.
  void write(const TableUpdate& update);

  // Sets weights, past the admission rule. New rows get fresh accumulators. Of repeated ids the last counts.
  void assign(std::span<const int64_t> ids, const float* rows);
  int64_t shrink(const ShrinkRule& rule);  // Returns the number of rows dropped.
  // Appends about `limit` rows of a shard from `position`, which starts at 0. Returns the next, or -1 at the end.
  int64_t scan(int shard, int64_t position, int64_t limit, std::vector<int64_t>& ids, std::vector<float>& rows) const;

  // Take it between steps. Updates go on, and wait only while a fifth of the table is set aside for snapshots.
  std::unique_ptr<TableSnapshot> snapshot(SnapshotKind kind);
  // A restore is `clear`, then the blocks. Ids of other parts are passed over. Accumulators and scores that only one
  // side has are dropped, or start afresh. The next delta holds the whole table, unless `mark_saved` follows.
  void clear();
  void apply(const TableBlock& block);
  void mark_saved();

  // Empty if rows, accumulators, counters and steps are all equal; else one of the differences.
  std::string difference(const HashTable& other) const;

 private:
  friend class TableSnapshot;

  std::unique_lock<std::shared_mutex> lock_for_change();
  bool owns(int64_t id) const { return shard_of(id, rows_.shards()) % parts_ == part_; }
  void first_weights(int64_t id, float* weights) const;
  std::byte* insert(int64_t id);
  bool admit(int64_t id, int64_t shows);
  uint32_t idle_steps(const std::byte* record) const { return static_cast<uint32_t>(step_) - record::step(record); }
  void evict();
  void keep_newest(RowStore& store, int shard, int64_t limit);
  void open_stream(const TableBlock& block);
  void apply_records(const TableBlock& block, RowStore& store);

  TableSpec spec_;
  int part_;
  int parts_;
  mutable std::shared_mutex mutex_;
  std::condition_variable_any room_;  // A snapshot has let go of rows.
  int64_t step_ = 0;
  RowStore rows_;
  RowStore candidates_;                // Ids not yet admitted, with their counts.
  std::optional<TableSpec> incoming_;  // Of the stream that is being applied.
};

class TableSnapshot {
 public:
  TableSnapshot(std::shared_ptr<HashTable> table, SnapshotKind kind);
  ~TableSnapshot();
  TableSnapshot(const TableSnapshot&) = delete;
  TableSnapshot& operator=(const TableSnapshot&) = delete;

  int64_t row_count() const { return row_count_; }  // Of the table, even in a delta.
  std::span<const std::byte> next();                // A block, valid until the next call. Empty at the end.
  void mark_saved();

 private:
  bool fill_block(RowStore& store, RowCut& cut, BlockHead head);

  std::shared_ptr<HashTable> table_;
  SnapshotKind kind_;
  RowCut* rows_ = nullptr;
  RowCut* candidates_ = nullptr;
  int64_t row_count_ = 0;
  int position_ = -1;  // The opening block, then rows and candidates of each shard.
  std::vector<std::byte> block_;
};

}  // namespace oarlock
