// What defines a hash table: its rows, and its rules for admitting and evicting them.
#pragma once

#include <optional>

#include "framework/initializer.h"

namespace oarlock {

struct TableSpec {
  static constexpr int kMostShards = 256;
  static constexpr size_t kMostState = 8;

  int64_t width = 0;
  Initializer initializer;
  Names state;          // Optimizer accumulators, each as wide as the weights,
  Floats state_values;  // and their first values.
  bool scored = false;  // Rows count their shows and clicks.

  int64_t min_count = 0;       // An id is admitted once it has occurred this often.
  int64_t max_candidates = 0;  // How many ids are counted meanwhile.
  double probability = 1;      // Or by chance, in each step that it occurs in.
  int64_t max_rows = 0;        // 0 for no limit.
  int64_t ttl_steps = 0;       // Likewise.

  // What a `hash_table` op makes; nothing for any other. `fallback_seed` stands in for a seed of 0.
  static std::optional<TableSpec> of(const OpDesc& op, uint64_t fallback_seed);
  std::string to_bytes() const;
  static TableSpec from_bytes(std::string_view bytes);

  Meta meta() const { return {DType::kFloat32, {kUnknown, width}, 0, nullptr, VarKind::kResource}; }
  // Weights, then accumulators, then show and click.
  int64_t row_floats() const { return width * (1 + std::ssize(state)) + (scored ? 2 : 0); }
  // The number of virtual shards: a power of two. Quotas hold per shard, so a table with few rows has few.
  int shards() const;
};

// Stored blocks depend on this.
inline int shard_of(int64_t id, int shards) { return static_cast<int>((mix(id) >> 32) * shards >> 32); }

}  // namespace oarlock
