// What has changed in a model's hash tables since the checkpoint that is being served.
#pragma once

#include "framework/scope.h"
#include "io/saved_state.h"

namespace oarlock::serving {

// The changed rows are read and checked first, and held in memory without their optimizer state. Applying them then
// needs no disk, and no second copy of a table.
class TableDelta {
 public:
  // Whether deltas alone lead from the checkpoint with this id to `saved`, for each of the tables.
  static bool leads_from(const std::string& id, const SavedState& saved, std::span<const Transfer> tables);

  // Throws if a delta is damaged, holds NaN or an infinity, does not fit its table, or needs more than `most_bytes`.
  TableDelta(const std::string& id, SavedState& saved, std::vector<Transfer> tables, const Scope& scope,
             size_t most_bytes);

  // Nothing may look rows up meanwhile. Only a lack of memory can make it fail, and the tables are then unusable.
  void apply();

 private:
  class Collector;
  struct Change {
    const Variable* table;
    std::vector<std::vector<std::byte>> blocks;
  };

  std::vector<Change> changes_;
};

}  // namespace oarlock::serving
