// The stored form of a hash table: a stream of blocks of about 1 MiB, applied in order. docs/tables.md gives the bytes.
// The streams of a table's parts may be joined in any order, and a delta's stream follows its base's.
#pragma once

#include <span>
#include <utility>

#include "framework/table_spec.h"

namespace oarlock {

struct BlockHead {
  enum Content : uint8_t {
    kOpening = 0,  // Begins a stream. The step (8 bytes) and the TableSpec follow.
    kRows = 1,     // The removed ids follow, then the records.
    kCandidates = 2,
  };
  static constexpr uint8_t kVersion = 1;

  uint8_t version = kVersion;
  Content content = kOpening;
  uint16_t replaces = 0;  // 1 if the shard's earlier rows are gone.
  uint16_t shard = 0;
  uint16_t shards = 1;
  uint32_t floats = 0;  // In each record.
  uint32_t removed = 0;
};
static_assert(sizeof(BlockHead) == 16);

// A block whose sizes have been checked. It points into the bytes, which need no alignment.
struct TableBlock {
  explicit TableBlock(std::span<const std::byte> bytes);  // Throws IoError if they are malformed.

  BlockHead head;
  std::span<const std::byte> removed;
  std::span<const std::byte> records;
  int64_t step = 0;  // These two belong to an opening block.
  std::optional<TableSpec> spec;

  size_t record_count() const;
  bool is_finite() const;
  // The shards [first, last) that it concerns, of a table that has `shards`. An opening block concerns all.
  std::pair<int, int> shard_range(int shards) const;
};

}  // namespace oarlock
