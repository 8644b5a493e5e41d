// How a model's state is taken out of whatever holds it, and put back: a scope, or the servers of a cluster.
// Saving and loading are written against this, in bounded pieces, so nobody holds a second copy of a table.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "framework/program.h"

namespace oarlock {

struct StateEntry {
  std::string name;
  // A tensor (kTensor); sparse rows (kRows), whose bytes are the ids and then the values; or a hash table (kResource).
  Meta meta;
  int64_t row_count = 0;  // For sparse rows and hash tables.
};

// One consistent cut. It stays as it was taken while training goes on, and may be read from another thread.
// Entries are read one after the other, each once and from its start to its end.
class Snapshot {
 public:
  virtual ~Snapshot() = default;
  // In the order of the names that were asked for.
  virtual const std::vector<StateEntry>& entries() const = 0;
  // The next bytes of an entry, valid until the next call; empty at its end. For a tensor or sparse rows they are a few
  // MiB at most, of whole elements. For a hash table they are one block (see hash_table.h).
  virtual std::span<const std::byte> next(size_t entry) = 0;
  // Says that the snapshot is durable as a checkpoint, so that the next delta counts from it.
  virtual void mark_saved() = 0;
};

// A load in progress. If it is dropped after the first write and before `finish`, the holder refuses to train until it
// is loaded again.
class Restore {
 public:
  virtual ~Restore() = default;
  // Sets bytes of a tensor or of sparse rows, in whole elements. Bytes that are never written keep their values.
  virtual void write(size_t entry, uint64_t offset, std::span<const std::byte> bytes) = 0;
  // The holder's own memory for these bytes, to be filled in place of a `write`, by any thread. Empty if it has none.
  virtual std::span<std::byte> memory_for(size_t /*entry*/, uint64_t /*offset*/, size_t /*size*/) { return {}; }
  // Applies one block to a hash table, which the restore emptied at its start.
  virtual void apply_block(size_t entry, std::span<const std::byte> block) = 0;
  virtual void finish() = 0;
};

enum class SnapshotKind {
  kWhole,
  kDelta,    // Of a hash table, only what changed since the last snapshot that was marked saved. All, after a restore.
  kWeights,  // Of a hash table, no optimizer state and no counters.
};

class StateHolder {
 public:
  virtual ~StateHolder() = default;
  virtual bool holds(const std::string& name) const = 0;
  // Throws if a name has no value.
  virtual std::unique_ptr<Snapshot> snapshot(const Names& names, SnapshotKind kind) = 0;
  virtual std::unique_ptr<Restore> restore(const std::vector<StateEntry>& entries) = 0;
};

}  // namespace oarlock
